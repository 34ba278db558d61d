"""Files at http and https addresses."""

import gzip
import hashlib
import ssl
import threading
import time
import zlib
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing, contextmanager
from typing import IO

import httpx
from attrs import frozen

from levada.contract import Condition, Context, Entry, Storage, Upload
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.file_reader import compression_of, limit_expansion
from levada_toolkit.retry import Transient, retrying, untrusted
from levada_toolkit.streams import CHUNK_BYTES, file_of, scratch_file
from levada_toolkit.threads import in_background
from levada_toolkit.values import Location, Pairs

MAX_REDIRECTS = 10
_STRIDE_BYTES = 16 << 10  # What has to arrive within each `timeout_seconds`.
_POLL_SECONDS = 0.1
_PASSING = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, EOFError)


@frozen
class WebStorage(Storage):
    """Files on the web, for reading. Each is downloaded whole, and versioned by its content."""

    headers: Pairs | None = option(None, help="Request headers, sent only to the URL's own origin.")
    verify: bool | Location = option(True, help="A CA file to trust; false trusts any server.")
    timeout_seconds: float = option(30, help="How long a download may stall.", minimum=0.001)
    retries: int = option(3, help="Further attempts after a passing failure.", minimum=0)

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        download = self._download(context, pattern)
        return [Entry(pattern, download.size, download.digest.hexdigest())]

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        return file_of(self._download(context, entry.path).chunks())

    def create(self, context: Context, path: str, condition: Condition) -> Upload:
        raise LevadaError(f"cannot write a file to {path}. To send records, use the `rest` writer.")

    def _download(self, context: Context, url: str) -> "_Download":
        def attempt() -> _Download:
            return _Download(self, url, scratch_file(context)).complete(context)

        return context.shared(
            ("download", url),
            lambda: closing(retrying(attempt, retries=self.retries, sleep=context.sleep)),
        )


class _Download:
    def __init__(self, options: WebStorage, url: str, file: IO[bytes]) -> None:
        self._options, self._url, self._file = options, url, file
        self._shown = url.partition("?")[0]  # A signed link's query is a secret.
        self._lock = threading.Lock()
        self.size, self.digest = 0, hashlib.sha256()

    def complete(self, context: Context) -> "_Download":
        """Watched from outside, as httpx's own timeouts let a server drip bytes for ever."""
        done, seconds = in_background(self._run), self._options.timeout_seconds
        mark, since = 0, time.monotonic()
        try:
            while not wait([done], _POLL_SECONDS).done:
                context.sleep(0)
                if self.size >= mark + _STRIDE_BYTES:
                    mark, since = self.size, time.monotonic()
                elif time.monotonic() - since > seconds:
                    raise Transient(f"{self._shown} stalled for timeout_seconds, {seconds:g}")
            done.result()
        except BaseException:
            self.close()  # The thread ends at its next write.
            raise
        return self

    def chunks(self) -> Generator[bytes, None, None]:
        for offset in range(0, self.size, CHUNK_BYTES):
            with self._lock:
                self._file.seek(offset)
                chunk = self._file.read(CHUNK_BYTES)
            yield chunk

    def close(self) -> None:
        self._file.close()

    def _run(self) -> None:
        with self._explained(), self._client() as client, closing(self._get(client)) as reply:
            for chunk in self._content(reply):
                self.size += self._file.write(chunk)
                self.digest.update(chunk)
                limit_expansion(self._shown, reply.num_bytes_downloaded, self.size)

    def _content(self, reply: httpx.Response) -> Iterator[bytes]:
        # Servers label a .gz file as encoded in transit, but its reader unpacks it.
        if compression_of(self._shown) == "gz":
            yield from reply.iter_raw()
        # httpx stops after gzip's first member, and does not mind one that is cut short.
        elif reply.headers.get("content-encoding", "").lower() == "gzip":
            packed = file_of(chunk for chunk in reply.iter_raw())
            with gzip.GzipFile(fileobj=packed) as content:
                yield from iter(lambda: content.read1(CHUNK_BYTES), b"")
        else:
            yield from reply.iter_bytes()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _PASSING as error:
            if advice := untrusted(error, self._shown, "storage.verify"):
                raise LevadaError(advice) from None
            raise Transient(f"cannot download {self._shown}: {str(error).rstrip('.')}") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, zlib.error) as error:
            raise LevadaError(f"cannot download {self._shown}: {error}") from None

    def _client(self) -> httpx.Client:
        verify = self._options.verify
        return httpx.Client(
            verify=verify
            if isinstance(verify, bool)
            else ssl.create_default_context(cafile=verify),
            timeout=self._options.timeout_seconds,
            headers={"Accept-Encoding": "identity" if compression_of(self._shown) else "gzip"},
        )

    def _get(self, client: httpx.Client) -> httpx.Response:
        home = url = httpx.URL(self._url)
        for _ in range(MAX_REDIRECTS + 1):
            at_home = (url.scheme, url.netloc) == (home.scheme, home.netloc)
            headers = (self._options.headers or Pairs()).flat() if at_home else []
            url = url.copy_with(userinfo=home.userinfo) if at_home else url
            reply = client.send(client.build_request("GET", url, headers=headers), stream=True)
            if reply.status_code == httpx.codes.OK:
                return reply
            reply.close()
            if reply.next_request is None:
                raise self._refusal(reply)
            url = reply.next_request.url
            if home.scheme == "https" and url.scheme != "https":
                raise LevadaError(f"{self._shown} redirects to an address that is not https.")
        raise LevadaError(f"{self._shown} redirects more than {MAX_REDIRECTS} times.")

    def _refusal(self, reply: httpx.Response) -> LevadaError:
        message = f"{self._shown} answered {reply.status_code} {reply.reason_phrase}"
        if reply.status_code in (408, 429, 500, 502, 503, 504):
            pause = reply.headers.get("Retry-After", "")
            return Transient(message, float(pause) if pause.isdecimal() else 0)
        login = reply.status_code in (401, 403)
        return LevadaError(f"{message}.{' Credentials go in `storage.headers`.' * login}")


@hookimpl
def levada_storages() -> dict[str, type[Storage]]:
    return {"http": WebStorage, "https": WebStorage}
