"""Sends one request, and reads its reply whole or as a stream."""

import gzip
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import cast

import httpx

from levada.errors import LevadaError
from levada.secrets import MASK
from levada_toolkit.http import replay
from levada_toolkit.http.transport import Certificate, Chunks, DeadlineTransport, Lost
from levada_toolkit.logs import timed
from levada_toolkit.retry import Deadline
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.streams import CHUNK_BYTES, file_of

MAX_REPLY_MB = 512
LOGGED_AS = "levada.logged_as"
"""The extension of a request that stands for its URL in logs, if that holds a record's value."""
_INFLATE_BYTES = 1 << 14  # Deflate packs up to a thousand to one.


class TooLarge(LevadaError):
    """A reply past `MAX_REPLY_MB`, or past the `most_mb` that was given to `send`."""


class HttpClient:
    """Sends requests as they are, from any thread: it adds no header and follows no redirect.

    `send(request, seconds)` gives the whole reply, unpacked. `stream(request, deadline)` is a
    context manager for one that is read piece by piece. Call `close()` at the end. `verify` is
    true, false or a CA file, and `option` is its name in messages.
    """

    def __init__(
        self,
        verify: bool | str = True,
        option: str = "verify",
        certificate: Certificate | None = None,
    ) -> None:
        self._transport = DeadlineTransport(verify, option, certificate)

    def send(self, request: httpx.Request, seconds: float, most_mb: int = 0) -> httpx.Response:
        with self.stream(request, Deadline(seconds)) as reply:
            stated, most_mb = reply.headers.get("content-length", ""), most_mb or MAX_REPLY_MB
            limited = partial(_limited, int(stated) if stated.isdecimal() else 0, most_mb)
            if "content-encoding" in reply.headers:
                headers = [p for p in reply.headers.raw if p[0].lower() != b"content-encoding"]
                body = Chunks(limited(content_of(reply)))
                whole = httpx.Response(
                    reply.status_code, headers=headers, stream=body, request=request
                )
            else:
                whole, reply.stream = reply, Chunks(limited(cast(Chunks, reply.stream)))
            whole.read()
        replay.keep(whole)
        return whole

    @contextmanager
    def stream(self, request: httpx.Request, deadline: Deadline) -> Iterator[httpx.Response]:
        if reply := replay.kept(request):
            yield reply
            return
        with (
            timed("request", lambda: _described(request), method=request.method) as facts,
            self._transport.exchange(request, deadline) as reply,
        ):
            facts["status"] = reply.status_code
            yield reply

    def close(self) -> None:
        self._transport.close()


def _limited(least: int, most_mb: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        if max(size := size + len(chunk), least) > most_mb << 20:
            raise TooLarge(f"the reply is larger than {most_mb} MB. Ask for smaller pages.")
        yield chunk


def _described(request: httpx.Request) -> str:
    """A link may bring a signature that nobody has concealed."""
    url = request.url.copy_with(userinfo=b"", query=None, fragment=None)
    query = (f"{n}={MASK if is_secret_name(n) else v}" for n, v in request.url.params.multi_items())
    shown = request.extensions.get(LOGGED_AS) or f"{url}?{'&'.join(query)}".rstrip("?")
    return f"{request.method} {shown}"


def content_of(reply: httpx.Response) -> Generator[bytes, None, None]:
    """The body of a streamed reply, without its Content-Encoding. Raises Lost if it is damaged."""
    codings = reply.headers.get_list("content-encoding", split_commas=True)
    chunks = reply.iter_raw(_INFLATE_BYTES if codings else None)
    for coding in reversed(codings):
        chunks = _unpacked(coding.lower(), chunks)
    try:
        yield from chunks
    except (EOFError, gzip.BadGzipFile, zlib.error, httpx.DecodingError) as error:
        raise Lost(f"the reply broke off: {str(error).rstrip('.')}") from None


def _unpacked(coding: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx stops after gzip's first member, and minds neither that nor deflate cut short."""
    if coding in ("gzip", "x-gzip"):
        with gzip.GzipFile(fileobj=file_of(chunk for chunk in chunks)) as content:
            yield from iter(lambda: content.read1(CHUNK_BYTES), b"")
    elif coding != "deflate":
        headers = {"content-encoding": coding}
        yield from httpx.Response(200, headers=headers, content=chunks).iter_bytes()
    elif first := next(chunks, b""):
        has_header = first[0] & 0x0F == zlib.DEFLATED  # Some servers leave zlib's out.
        inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        yield from map(inflater.decompress, chain([first], chunks))
        if not inflater.eof:
            raise EOFError("its compressed data has no end")


def same_origin(home: httpx.URL, url: httpx.URL) -> bool:
    """Whether credentials for `home` may go to `url`. A step up to TLS on one host is no change."""
    if (home.host, home.port) != (url.host, url.port):
        return False
    return home.scheme == url.scheme or (url.scheme == "https" and url.port is None)
