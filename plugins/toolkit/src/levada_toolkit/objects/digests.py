"""A staged file that is hashed as it is written, so that its upload need not wait for that."""

import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from levada_toolkit.threads import in_background

_WORTH_A_THREAD_BYTES = 1 << 18


def _new_hash(name: str) -> Any:
    return hashlib.new(name, usedforsecurity=False)


class HashedFile(io.FileIO):
    def __init__(self, path: Path, algorithms: Sequence[str]) -> None:
        super().__init__(path, "xb")
        self._path, self._hashed = path, 0
        self._hashes = {name: _new_hash(name) for name in algorithms}
        self._pending: list[Future[None]] = []
        self._in_order = True

    def write(self, data: Any) -> int:
        self._in_order &= self.tell() == self._hashed
        count = super().write(data)
        if self._in_order:
            written = bytes(memoryview(data).cast("B")[:count])  # The caller may reuse its buffer.
            self._wait_for_hashes()
            self._hashed += count
            for each in self._hashes.values():
                if count < _WORTH_A_THREAD_BYTES:
                    each.update(written)
                else:
                    self._pending.append(in_background(partial(each.update, written)))
        return count

    def truncate(self, size: int | None = None) -> int:
        self._in_order = False
        return super().truncate(size)

    def digests(self) -> dict[str, bytes]:
        """Of the closed file. One that was not simply written from start to end is read again."""
        self._wait_for_hashes()
        # The size shows what was written past this object, through its descriptor.
        if not self._in_order or self._path.stat().st_size != self._hashed:
            for name in self._hashes:
                with self._path.open("rb") as file:
                    self._hashes[name] = hashlib.file_digest(file, partial(_new_hash, name))
        return {name: each.digest() for name, each in self._hashes.items()}

    def _wait_for_hashes(self) -> None:
        while self._pending:
            self._pending.pop().result()
