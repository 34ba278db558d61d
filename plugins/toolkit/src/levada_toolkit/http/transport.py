"""An httpx transport with one deadline for a whole exchange.

httpx's own times each read apart, so a server that drips bytes could hold it for ever.
"""

import re
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from levada.errors import LevadaError
from levada.secrets import conceal
from levada_toolkit.retry import Deadline, Transient

DEADLINE = "levada.deadline"  # A key of `httpx.Request.extensions`.
_READ_BYTES = 1 << 19  # Each read waits its turn for the interpreter, so few large ones are faster.
_IDLE_SECONDS = 2.0  # Below servers' own limits: a connection closed under a POST leaves a doubt.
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
    def __init__(self, inner: httpcore.NetworkStream, connection: "_Connection") -> None:
        self._inner, self._connection = inner, connection

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._inner.read(_READ_BYTES, self._connection.deadline.remaining())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), _READ_BYTES):
            self._inner.write(
                buffer[start : start + _READ_BYTES], self._connection.deadline.remaining()
            )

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
        self.deadline = Deadline(0)
        self.pool = httpcore.ConnectionPool(
            tls, proxy, keepalive_expiry=_IDLE_SECONDS, network_backend=self
        )

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        return _Stream(super().connect_tcp(host, port, self.deadline.remaining()), self)


class _Body(httpx.SyncByteStream):
    def __init__(self, reply: httpcore.Response, exchange: ExitStack) -> None:
        self._reply, self._exchange = reply, exchange

    def __iter__(self) -> Iterator[bytes]:
        with self._exchange:
            yield from self._reply.iter_stream()

    def close(self) -> None:
        self._exchange.close()


class DeadlineTransport(httpx.BaseTransport):
    """Keeps connections open between requests. Safe to use from any thread."""

    def __init__(self, verify: bool | str, option: str, certificate: Certificate | None) -> None:
        self._verify, self._option, self._certificate = verify, option, certificate
        self._idle: dict[tuple[str, bytes], list[_Connection]] = {}
        self._closed = False

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url, headers = request.url, request.headers.raw
        with ExitStack() as exchange:
            pool = exchange.enter_context(self._lent(url, request.extensions[DEADLINE]))
            reply = exchange.enter_context(
                pool.stream(request.method, _address(url), headers=headers, content=request.read())
            )
            body = _Body(reply, exchange.pop_all())
        return httpx.Response(reply.status, headers=reply.headers, stream=body)

    @contextmanager
    def _lent(self, url: httpx.URL, deadline: Deadline) -> Iterator[httpcore.ConnectionPool]:
        """A connection for one exchange, whose failures are told apart by whether it was sent."""
        idle = self._idle.setdefault((url.scheme, url.netloc), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = _Connection(self._tls if url.scheme == "https" else None, _proxy(url))
        connection.deadline = deadline
        try:
            yield connection.pool
        except (httpcore.LocalProtocolError, httpcore.UnsupportedProtocol) as error:
            raise Unsendable(f"the request cannot be sent: {str(error).rstrip('.')}.") from None
        except (httpcore.ConnectError, httpcore.ConnectTimeout, httpcore.ProxyError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Unsendable(
                    f"the certificate of {url.host} is not trusted: {error}. "
                    f"For a private authority, set `{self._option}` to its CA file."
                ) from None
            _check_accepted(url, error)
            raise Unreached(f"cannot connect to {url.netloc.decode()}: {error}") from None
        except (TimeoutError, httpcore.TimeoutException):
            limit = f"timeout_seconds, {deadline.seconds:g}"
            raise TimedOut(f"no whole reply came within {limit}") from None
        except (httpcore.NetworkError, httpcore.RemoteProtocolError) as error:
            _check_accepted(url, error)  # TLS 1.3 tells only after the handshake.
            raise Lost(f"the reply broke off: {str(error).rstrip('.')}") from None
        finally:
            idle.append(connection)
            if self._closed:
                connection.pool.close()

    def close(self) -> None:
        self._closed = True
        for connections in list(self._idle.values()):
            for connection in connections.copy():
                connection.pool.close()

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
    proxy = httpx.Proxy(address)
    conceal(proxy.auth[1] if proxy.auth else "")
    return httpcore.Proxy(_address(proxy.url), proxy.raw_auth)
