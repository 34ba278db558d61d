"""Splits a table into files of a limited size.

Only encoding tells how large a file gets, so a part is encoded with an estimated number of rows,
and again with a better number if it came out too large or less than half full. The cuts depend on
the records alone, not on how they were batched, so a repeated export gives the same files.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Protocol, TypeVar

import pyarrow as pa

from levada.contract import Context, Stream
from levada_toolkit.files.staged import Counted

_FIRST_GUESS = 1000
_FILL = 0.95
_MAX_GROWTH = 100
_HELD_BYTES = 32 << 20


class _File(Protocol):
    file: IO[bytes]

    def size(self) -> int: ...
    def finish(self, rows: int | None) -> None: ...


P = TypeVar("P", bound=_File)


class _Backlog:
    """The rows that are in no finished part yet. Those beyond a few batches wait on disk."""

    def __init__(self, stream: Stream, folder: Path) -> None:
        self.stream, self.done, self.rejected = stream, 0, set[int]()
        self._folder, self._names = folder, count()
        self._source: Iterator[pa.RecordBatch] | None = None
        self._batches = deque[tuple[int, pa.RecordBatch | Path]]()
        self._skip = self._held = 0

    @property
    def started(self) -> bool:
        return self._source is not None

    def take(self, rows: int) -> Iterator[pa.RecordBatch]:
        skip, index = self._skip, 0
        while rows and (index < len(self._batches) or self._pull()):
            batch = self._batches[index][1]
            if isinstance(batch, Path):
                batch = pa.ipc.open_stream(batch.read_bytes()).read_next_batch()
            batch = batch.slice(skip, rows)
            rows, skip, index = rows - batch.num_rows, 0, index + 1
            yield batch

    def exceeds(self, rows: int) -> bool:
        return sum(length for length, _ in self._batches) - self._skip > rows or self._pull()

    def drop(self, rows: int) -> None:
        self.done, self._skip = self.done + rows, self._skip + rows
        while self._batches and self._skip >= self._batches[0][0]:
            length, batch = self._batches.popleft()
            self._skip -= length
            if isinstance(batch, Path):
                batch.unlink()
            else:
                self._held -= batch.nbytes

    def _pull(self) -> bool:
        self._source = self._source or (batch for batch in self.stream if batch.num_rows)
        if (batch := next(self._source, None)) is None:
            return False
        if self._held < _HELD_BYTES:
            self._held += batch.nbytes
            self._batches.append((batch.num_rows, batch))
        else:
            path = self._folder / str(next(self._names))
            with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, batch.schema) as spill:
                spill.write_batch(batch)
            self._batches.append((batch.num_rows, path))
        return True


class _Part(Counted):
    """One attempt at a part."""

    def __init__(self, backlog: _Backlog, rows: int) -> None:
        super().__init__(backlog.stream)
        self._backlog, self._wanted = backlog, rows
        if self.rows is not None:
            self.rows = min(rows, self.rows - backlog.done)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._backlog.take(self._wanted):
            self.read += batch.num_rows
            yield batch

    def fit(self, types: Mapping[str, pa.DataType]) -> None:
        if not self._backlog.started:
            super().fit(types)

    def reject(self, reasons: Mapping[int, str]) -> None:
        # An attempt that is thrown away has already rejected what the next one will.
        backlog = self._backlog
        self._rejected.update(reasons)
        rows = {backlog.done + row: reason for row, reason in reasons.items()}
        self._stream.reject({row: rows[row] for row in rows.keys() - backlog.rejected})
        backlog.rejected.update(rows)

    def position(self, row: int) -> str:
        return super().position(self._backlog.done + row)


def write_parts(
    context: Context,
    stage: Callable[[int], P],
    unstage: Callable[[P], None],
    stream: Stream,
    encode: Callable[[Context, Stream, IO[bytes]], None],
    limit: float,
) -> None:
    """Stage parts of at most `limit` bytes. A record that alone is larger gets its own part."""
    with TemporaryDirectory(dir=context.folder()) as folder:
        backlog, rows, number, may_grow = _Backlog(stream, Path(folder)), _FIRST_GUESS, 1, True
        while True:
            staged, part = stage(number), _Part(backlog, rows)
            encode(context, part, staged.file)
            size, more = staged.size(), backlog.exceeds(part.read)
            rows = max(1, int(part.read * min(_FILL * limit / max(size, 1), _MAX_GROWTH)))
            too_large = size > limit and part.read > 1
            if too_large or (may_grow and more and size < limit / 2 and rows > part.read):
                may_grow = may_grow and not too_large
                unstage(staged)
                continue
            staged.finish(part.kept)
            if not more:
                return
            backlog.drop(part.read)
            number, may_grow = number + 1, True
