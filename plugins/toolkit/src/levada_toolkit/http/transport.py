"""Carries httpx's requests over httpcore, with one deadline for a whole exchange.

httpx's client times each read apart, so a server that drips bytes could hold it for ever.
"""

import re
import ssl
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from levada.errors import LevadaError
from levada.secrets import conceal
from levada_toolkit.retry import Deadline, Transient

_READ_BYTES = 1 << 19  # Each read waits its turn for the interpreter, so few large ones are faster.
_IDLE_SECONDS = 2.0  # Below servers' own limits: a connection closed under a POST leaves a doubt.
_TIMEOUTS = (TimeoutError, httpcore.TimeoutException)
_BREAKS = (httpcore.NetworkError, httpcore.RemoteProtocolError, httpcore.ProxyError)
_REFUSED_CERTIFICATE = re.compile(r"ALERT_(\w*CERTIFICATE\w*|UNKNOWN_CA|HANDSHAKE_FAILURE)")


class Certificate(NamedTuple):
    """A client's, for mutual TLS: the paths of PEM files. The first may hold the key too."""

    file: str
    key_file: str | None = None
    password: str = ""


class Unreached(Transient):
    """No byte of the request left."""


class Unsendable(LevadaError):
    """No byte of the request left, and trying again would not help."""


class Lost(Transient):
    """The request left, and no whole reply came back."""


class TimedOut(Lost):
    """The request left, and its deadline passed."""


class _Stream(httpcore.NetworkStream):
    """A request's head and body leave together, when its reply is awaited."""

    def __init__(self, inner: httpcore.NetworkStream, connection: "_Connection") -> None:
        self._inner, self._connection = inner, connection
        self._unsent: list[bytes] = []

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        deadline, unsent, self._unsent = self._connection.deadline, b"".join(self._unsent), []
        if unsent and not unsent.startswith(b"CONNECT "):  # That only asks a proxy for a tunnel.
            self._connection.has_sent = True
        with suppress(httpcore.WriteError):  # A server may answer and hang up before the end.
            for start in range(0, len(unsent), _READ_BYTES):
                self._inner.write(unsent[start : start + _READ_BYTES], deadline.remaining())
        self._connection.last_read = self._inner.read(_READ_BYTES, deadline.remaining())
        return self._connection.last_read

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._unsent.append(buffer)

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        left = self._connection.deadline.remaining()
        return _Stream(self._inner.start_tls(ssl_context, server_hostname, left), self._connection)

    def close(self) -> None:
        self._inner.close()

    def get_extra_info(self, info: str) -> Any:
        return self._inner.get_extra_info(info)


class _Connection(httpcore.SyncBackend):
    """A connection to one origin, used by one thread at a time."""

    def __init__(self, tls: ssl.SSLContext | None, proxy: httpcore.Proxy | None) -> None:
        self.deadline, self.has_sent = Deadline(0), False  # Both are the current request's.
        self.last_read = b""
        self._maker = httpcore.ConnectionPool(
            tls, proxy, keepalive_expiry=_IDLE_SECONDS, network_backend=self
        )
        self._open: httpcore.ConnectionInterface | None = None

    def send(self, request: httpx.Request, exchange: ExitStack) -> httpcore.Response:
        """The reply, which closes with the `exchange`."""
        address, self.has_sent = _address(request.url), False

        def reply_on(line: httpcore.ConnectionInterface) -> httpcore.Response:
            headers, content = request.headers.raw, request.read() or None
            return exchange.enter_context(
                line.stream(request.method, address, headers=headers, content=content)
            )

        # What is read before the request has left is no reply to it, but the last one's surplus.
        if self._open and self._open.is_idle() and not self._open.has_expired():
            try:
                if (reply := reply_on(self._open)) and self.has_sent:
                    return reply
            except httpcore.RemoteProtocolError:
                if self.has_sent:
                    raise
        self.close()
        self._open = self._maker.create_connection(address.origin)
        return reply_on(self._open)

    def close(self) -> None:
        if self._open:
            self._open.close()

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        return _Stream(super().connect_tcp(host, port, self.deadline.remaining()), self)


class Chunks(httpx.SyncByteStream):
    """The body of a reply."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._chunks)


class DeadlineTransport:
    """Keeps connections open between requests. Safe to use from any thread."""

    def __init__(self, verify: bool | str, option: str, certificate: Certificate | None) -> None:
        self._verify, self._option, self._certificate = verify, option, certificate
        self._idle: dict[tuple[str, bytes], list[_Connection]] = {}
        self._closed = False

    @contextmanager
    def exchange(self, request: httpx.Request, deadline: Deadline) -> Iterator[httpx.Response]:
        """The reply, whose body can be read within the block."""
        url = request.url
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise Unsendable("the request cannot be sent: it has no http:// or https:// address.")
        idle = self._idle.setdefault((url.scheme, url.netloc), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = _Connection(self._tls if url.scheme == "https" else None, _proxy(url))
        connection.deadline = deadline
        try:
            with ExitStack() as exchange:
                with self._explained(url, connection):
                    raw = connection.send(request, exchange)
                body = Chunks(self._body(raw, request, connection))
                reply = httpx.Response(
                    raw.status, headers=raw.headers, stream=body, request=request
                )
                if raw.status == 204 and reply.headers.get("content-length", "0") != "0":
                    exchange.callback(connection.close)  # Its body would begin the next reply.
                yield reply
        finally:
            idle.append(connection)
            if self._closed:
                connection.close()

    def _body(
        self, reply: httpcore.Response, request: httpx.Request, connection: _Connection
    ) -> Iterator[bytes]:
        chunk = b""
        with self._explained(request.url, connection):
            for chunk in reply.iter_stream():
                yield chunk
        if request.method == "GET" and not connection.last_read.endswith(chunk):
            _check_length(request.url, reply, connection.last_read.rpartition(chunk)[2])

    @contextmanager
    def _explained(self, url: httpx.URL, connection: _Connection) -> Iterator[None]:
        """Failures are told apart by whether the request was sent."""
        try:
            yield
        except httpcore.LocalProtocolError as error:
            raise Unsendable(f"the request cannot be sent: {str(error).rstrip('.')}.") from None
        except (*_TIMEOUTS, *_BREAKS) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Unsendable(
                    f"the certificate of {url.host} is not trusted: {error}. "
                    f"For a private authority, set `{self._option}` to its CA file."
                ) from None
            _check_accepted(url, error)  # TLS 1.3 tells only after the request has left.
            why = str(error).rstrip(".") or "timed out"
            if not connection.has_sent:
                raise Unreached(f"cannot connect to {url.netloc.decode()}: {why}") from None
            if isinstance(error, _TIMEOUTS):
                limit = f"timeout_seconds, {connection.deadline.seconds:g}"
                raise TimedOut(f"no whole reply came within {limit}") from None
            raise Lost(f"the reply broke off: {why}") from None
        except ValueError as error:
            kind = LevadaError if connection.has_sent else Unsendable
            raise kind(f"the address of the server or its proxy is bad: {error}") from None

    def close(self) -> None:
        self._closed = True
        for connections in list(self._idle.values()):
            for connection in connections.copy():
                connection.close()

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        tls = self._trusting()
        if certificate := self._certificate:
            try:
                tls.load_cert_chain(*certificate)  # With no password, OpenSSL would prompt for one.
            except OSError as error:
                raise Unsendable(
                    f"the client certificate {certificate.file} cannot be used: {error}. It needs "
                    "its own key, both in PEM, and the password of an encrypted one."
                ) from None
        return tls

    def _trusting(self) -> ssl.SSLContext:
        if isinstance(self._verify, bool):
            return httpx.create_ssl_context(self._verify)
        try:
            return ssl.create_default_context(cafile=self._verify)
        except OSError as error:
            raise Unsendable(f"{self._option}: {self._verify} is not a CA file: {error}.") from None


def _check_length(url: httpx.URL, reply: httpcore.Response, surplus: bytes) -> None:
    """A server that counts characters for bytes cuts off the end, which JSON would show itself."""
    headers = httpx.Headers(reply.headers)
    is_counted = "transfer-encoding" not in headers and "content-encoding" not in headers
    is_more = surplus.strip() and not surplus.startswith(b"HTTP/") and reply.status == 200
    if (
        is_counted
        and is_more
        and not headers.get("content-type", "").startswith("application/json")
    ):
        raise LevadaError(
            f"{url.host} sent more than its Content-Length says, so the end of the reply would be "
            "lost. The server must count that in bytes."
        )


def _check_accepted(url: httpx.URL, error: Exception) -> None:
    if alert := _REFUSED_CERTIFICATE.search(str(error)):
        raise Unsendable(
            f"{url.host} refused the TLS connection ({alert[1].lower().replace('_', ' ')}). "
            "It may want a client certificate, or another one."
        ) from None


def _address(url: httpx.URL) -> httpcore.URL:
    return httpcore.URL(
        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
    )


def _proxy(url: httpx.URL) -> httpcore.Proxy | None:
    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or proxy_bypass(url.netloc.decode()):
        return None
    address = address if "://" in address else f"http://{address}"
    if not address.startswith(("http://", "https://")):
        raise Unsendable("the environment names a proxy that is neither http:// nor https://.")
    try:
        proxy = httpx.Proxy(address)
    except (httpx.InvalidURL, ValueError):  # Its message may quote a part of the password.
        raise Unsendable(
            "the environment names a proxy by a URL that is not valid. Check its port, and that "
            "its password is percent-encoded."
        ) from None
    conceal(proxy.auth[1] if proxy.auth else "")
    return httpcore.Proxy(_address(proxy.url), proxy.raw_auth)
