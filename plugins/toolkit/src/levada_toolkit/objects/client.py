"""The few requests that an object store's SDK must supply, and how they are repeated."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, NamedTuple, Protocol, TypeVar

from levada.contract import Context
from levada.errors import LevadaError
from levada_toolkit.logs import timed
from levada_toolkit.retry import is_transient_status, retrying

T = TypeVar("T")
# Not `mimetypes`, whose answers differ from machine to machine.
_CONTENT_TYPES = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "txt": "text/plain",
    "json": "application/json",
    "jsonl": "application/x-ndjson",
    "ndjson": "application/x-ndjson",
    "xml": "application/xml",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "gz": "application/gzip",
    "zst": "application/zstd",
    "bz2": "application/x-bzip2",
    "xz": "application/x-xz",
    "zip": "application/zip",
}


class Address(NamedTuple):
    """An object's place: `scheme://bucket/key`."""

    scheme: str
    bucket: str
    key: str

    @classmethod
    def of(cls, url: str) -> "Address":
        """The key is taken as written: it has no escapes, query or fragment."""
        scheme, _, rest = url.partition("://")
        bucket, _, key = rest.partition("/")
        if not bucket or not all(char.isalnum() or char in "._-$" for char in bucket):
            raise LevadaError(f"{url} names no bucket. Write it as {scheme}://BUCKET/KEY.")
        if {".", ".."} & set(key.split("/")):
            # HTTP libraries resolve these, and would reach another object.
            raise LevadaError(f'{url}: a key cannot have "." or ".." between its slashes.')
        return cls(scheme, bucket, key)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}"


class Stored(NamedTuple):
    """One version of an object. The ETag has no quotes."""

    key: str
    size: int
    etag: str
    generation: str | None = None
    metadata: Mapping[str, str] = {}

    @property
    def version(self) -> str:
        return self.generation or self.etag


class Fault(LevadaError):
    """A request that failed. Without a `status` no reply came; if `sent`, it may have been done."""

    def __init__(self, message: str, status: int | None = None, sent: bool = True) -> None:
        super().__init__(message)
        self.status, self.sent = status, sent

    @property
    def is_transient(self) -> bool:
        return self.status is None or is_transient_status(self.status)

    @property
    def is_unanswered(self) -> bool:
        """No reply came, or only a gateway's."""
        return self.status is None or self.status in (502, 504) or self.status >= 520


class Put(NamedTuple):
    """A write that must fail unless it `replaces` that version or, with None, creates the key."""

    address: Address
    file: IO[bytes]
    size: int
    md5: str  # In Base64, for the store to check what arrives; if the client `sends_md5`.
    metadata: dict[str, str]
    replaces: Stored | None
    session: "Session"
    refused_before: bool  # The store turned down this condition, though it was seen to hold.

    @property
    def content_type(self) -> str:
        suffix = self.address.key.rpartition(".")[2].lower()
        return _CONTENT_TYPES.get(suffix, "application/octet-stream")

    @property
    def is_state(self) -> bool:
        """The next run reads it, so it must not go to an archive's storage class."""
        return "_levada" in self.address.key.split("/")

    def look_before(self) -> None:
        """Check the condition in the place of a store that cannot."""
        try:
            found = self.session.stat(self.address)
        except Fault as fault:
            if fault.status != 403 or self.replaces:
                raise Fault(str(fault), fault.status, sent=False) from fault
            found = None
        if (found and found.etag) != (self.replaces and self.replaces.etag):
            raise Fault(f"{self.address} has changed.", 412)

    def blocks(self, size: int, at_most: int) -> Iterator[tuple[int, bytes]]:
        """Numbered from 1, and larger than `size` if there would be too many."""
        self.file.seek(0)
        size = max(size, -(-self.size // at_most))
        return enumerate(iter(lambda: self.file.read(size), b""), 1)


class Client(Protocol):
    """Each method makes its requests once, from any thread, and lets the SDK's errors through."""

    sends_md5: bool

    def stat(self, address: Address) -> Stored:
        """With its metadata."""

    def page(self, prefix: Address, token: str | None) -> tuple[list[Stored], str | None]:
        """Objects whose keys start so, at any depth, and the next page's token."""

    def get(self, address: Address, version: str, start: int, end: int) -> Iterator[bytes]:
        """The bytes of that version from `start` to just before `end`."""

    def put(self, put: Put) -> Stored: ...
    def delete(self, address: Address, version: str) -> None: ...
    def fault(self, error: Exception) -> LevadaError | None:
        """What one of the SDK's errors means: a Fault if it is about a request."""

    def close(self) -> None: ...


class Session:
    """A client, with the run's way of waiting and its limit on retries."""

    def __init__(self, context: Context, client: Client, retries: int) -> None:
        self.client, self._context, self._retries = client, context, retries

    def retried(self, attempt: Callable[[], T], again: Callable[[Fault], bool]) -> T:
        return retrying(
            attempt,
            retries=self._retries,
            sleep=self._context.sleep,
            also=lambda error: isinstance(error, Fault) and again(error),
        )

    @contextmanager
    def faults(self, address: Address) -> Iterator[None]:
        try:
            yield
        except LevadaError:
            raise
        except Exception as error:
            if (meaning := self.client.fault(error)) is None:
                raise
            denied = isinstance(meaning, Fault) and meaning.status in (401, 403)
            advice = " Check the credentials and their permissions." if denied else ""
            meaning.args = (f"{address}: {str(meaning).rstrip('.')}.{advice}",)
            raise meaning from error

    @contextmanager
    def requesting(self, address: Address, method: str) -> Iterator[None]:
        """Like `faults`, around a request that the log shows."""
        with timed("request", lambda: f"{method} {address}", method=method) as facts:
            try:
                with self.faults(address):
                    yield
            except Fault as fault:
                facts |= {"status": fault.status} if fault.status else {}
                raise

    def ask(self, address: Address, request: Callable[[], T], method: str = "GET") -> T:
        """Make a request that is safe to repeat."""
        attempt = self.requesting(address, method)(request)
        return self.retried(attempt, lambda fault: fault.is_transient)

    def stat(self, address: Address) -> Stored | None:
        try:
            return self.ask(address, lambda: self.client.stat(address), "HEAD")
        except Fault as fault:
            if fault.status == 404:
                return None
            raise

    def listing(self, prefix: Address) -> Iterator[Stored]:
        tokens: list[str | None] = [None]
        while True:
            objects, token = self.ask(prefix, lambda: self.client.page(prefix, tokens[-1]))
            yield from objects
            if not token:
                return
            if token in tokens:
                raise LevadaError(f"{prefix}: the store's listing goes round in a loop.")
            tokens.append(token)
