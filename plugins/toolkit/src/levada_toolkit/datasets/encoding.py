"""Turns the rows of one partition into files, by the writer's own `encode`."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import IO, cast

import pyarrow as pa

from levada.contract import Context, Stream
from levada_toolkit.files.compression import compressed
from levada_toolkit.files.staged import Counted

_HELD_BYTES = 8 << 20
_rejecting = threading.Lock()
Batches = Callable[[], Iterable[pa.RecordBatch]]
Encode = Callable[[Context, Stream, IO[bytes]], None]


class Rows(Counted):
    """Some of a stream's rows. If they are `numbered`, a last column says which they are there."""

    def __init__(
        self, stream: Stream, schema: pa.Schema, batches: Batches, rows: int | None, numbered: bool
    ) -> None:
        super().__init__(stream)
        self.schema, self.rows, self._batches, self._numbered = schema, rows, batches, numbered
        self._numbers = pa.chunked_array([], pa.int64())

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._batches():
            self.read += len(batch)
            yield batch.remove_column(len(self.schema)) if self._numbered else batch

    def scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (batch.select(names) for batch in self._batches())

    def fit(self, types: Mapping[str, pa.DataType]) -> None:
        """Its types are the data set's."""

    def _number(self, row: int) -> int:
        if not self._numbered:
            raise RuntimeError("a writer of typed files can reject no rows of a data set")
        if not len(self._numbers):  # Copied, as a column keeps its whole batch in memory.
            last = (pa.concat_arrays(batch.columns[-1:]) for batch in self._batches())
            self._numbers = pa.chunked_array(last)
        return int(self._numbers[row].as_py())

    def reject(self, reasons: Mapping[int, str]) -> None:
        self._rejected.update(reasons)
        with _rejecting:
            self._stream.reject({self._number(row): why for row, why in reasons.items()})

    def position(self, row: int) -> str:
        with _rejecting:
            return self._stream.position(self._number(row))


class Part:
    """An encoder writes to `file`, which compresses into `content` as the suffix says."""

    def __init__(self, folder: str, suffix: str) -> None:
        self.content = cast(IO[bytes], SpooledTemporaryFile(_HELD_BYTES, dir=folder))  # noqa: SIM115
        self._stack, self.rows = ExitStack(), 0
        self.file = self._stack.enter_context(compressed(self.content, f"part.{suffix}"))

    def size(self) -> int:
        self._stack.close()
        return self.content.tell()

    def finish(self, rows: int | None) -> None:
        self.rows = rows or 0
        self._stack.close()

    def discard(self) -> None:
        self._stack.close()
        self.content.close()
