"""One version of an object as a file that streams, and can seek."""

import io
import time
from collections.abc import Generator, Iterator
from itertools import chain
from typing import Any

from levada.errors import LevadaError
from levada_toolkit.objects.client import Address, Fault, Session
from levada_toolkit.threads import ahead

SMALL_BYTES = 1 << 20
_INSTANT_SECONDS = 0.1


class ObjectFile(io.RawIOBase):
    """Reading from the start is one request. After a seek, requests grow as reading goes on."""

    def __init__(self, session: Session, address: Address, size: int, version: str) -> None:
        self._session, self._address, self._size, self._version = session, address, size, version
        self._position, self._window = 0, size
        self._chunks: Generator[bytes, None, None] | None = None
        self._chunk = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek to before the start of an object")
        if position != self._position:
            self._close_reply()
            self._position, self._window = position, SMALL_BYTES
        return position

    def readinto(self, buffer: Any) -> int:
        while not self._chunk and self._position < self._size:
            if self._chunks is None:
                end = min(self._size, self._position + max(self._window, len(buffer)))
                self._chunks = self._fetch(self._position, end)
                if end - self._position > 8 * SMALL_BYTES:
                    self._chunks = ahead(self._chunks)
                self._window *= 4
            self._chunk = memoryview(next(self._chunks, b""))
            if not self._chunk:
                self._close_reply()
        count = min(len(buffer), len(self._chunk))
        memoryview(buffer).cast("B")[:count] = self._chunk[:count]
        self._chunk, self._position = self._chunk[count:], self._position + count
        return count

    def close(self) -> None:
        self._close_reply()
        super().close()

    def _close_reply(self) -> None:
        if self._chunks is not None:
            self._chunks.close()
        self._chunks, self._chunk = None, memoryview(b"")

    def _fetch(self, start: int, end: int) -> Generator[bytes, None, None]:
        """Goes on where a broken connection left off; only attempts that bring nothing count."""
        session, address, began = self._session, self._address, time.monotonic()

        def reply() -> Iterator[bytes]:
            chunks = filter(None, session.client.get(address, self._version, start, end))
            if (first := next(chunks, None)) is None:
                raise Fault(f"{address}: the store's reply ended early.")
            return chain([first], chunks)

        while start < end:
            before = start
            try:
                with session.faults(address):
                    for chunk in session.ask(address, reply):
                        start += len(chunk)
                        if start > end:
                            raise LevadaError(f"{address}: the store sent too many bytes.")
                        if start == self._size:
                            self._confirm(began)
                        yield chunk
            except Fault as fault:
                if fault.status in (404, 412, 416):
                    raise self._replaced() from None
                if not fault.is_transient or start in (before, end):
                    raise

    def _confirm(self, began: float) -> None:
        """A reply that is under way goes on with the old bytes, so its end needs another look."""
        if self._size > SMALL_BYTES or time.monotonic() - began > _INSTANT_SECONDS:
            found = self._session.stat(self._address)
            if found is None or found.version != self._version:
                raise self._replaced()

    def _replaced(self) -> LevadaError:
        return LevadaError(
            f"{self._address} was replaced or deleted while it was being read: version "
            f"{self._version} is gone. Run the job again."
        )
