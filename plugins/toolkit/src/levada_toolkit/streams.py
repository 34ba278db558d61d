"""Binary files made from chunks of bytes, and seekable copies of streams."""

import io
import shutil
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO, Any

from levada.contract import Context

__all__ = ["CHUNK_BYTES", "file_of", "scratch_file"]


CHUNK_BYTES = 1 << 20
"""A good size for one read or write."""


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks, self._left = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(filter(None, self._chunks), b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size

    def close(self) -> None:
        self._chunks.close()
        super().close()


def file_of(chunks: Generator[bytes, None, None]) -> IO[bytes]:
    """A file that reads the chunks one after another. Closing it closes the generator."""
    return io.BufferedReader(_Chunks(chunks))


def scratch_file(context: Context) -> IO[bytes]:
    """A private file without a name, so that not even a killed run leaves it behind."""
    import tempfile

    return tempfile.TemporaryFile(dir=context.folder())


@contextmanager
def seekable(context: Context, file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The file itself if it can seek, or else a copy of it."""
    if file.seekable():
        yield file
        return
    with scratch_file(context) as copy:
        shutil.copyfileobj(file, copy, CHUNK_BYTES)
        copy.seek(0)
        yield copy
