"""Two passes over batches, for what cannot be decided until every record has been seen."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Context


class Replay:
    """Keeps batches of one schema on disk, and numbers their rows from 0."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: pa.RecordBatchStreamWriter = None
        self._rows, self._is_whole = 0, False

    def add(self, batch: pa.RecordBatch) -> pa.Array:
        """The numbers of its rows."""
        if self._writer is None:
            self._writer = pa.ipc.new_stream(self._file, batch.schema)
        self._writer.write_batch(batch)
        self._rows += batch.num_rows
        return pa.arange(self._rows - batch.num_rows, self._rows)

    def again(self) -> Iterator[pa.RecordBatch]:
        if not self._is_whole:
            self._writer.close()
        self._is_whole = True
        self._file.seek(0)
        yield from pa.ipc.open_stream(self._file)

    def beside(
        self, findings: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Each batch again, with the findings about its rows.

        Findings come sorted by their first column, a row's number; they go out with its index.
        """
        more, start = iter(findings), 0
        held = next(more)
        for batch in self.again():
            end = start + batch.num_rows
            while not len(held) or held[0][-1].as_py() < end:
                if (following := next(more, None)) is None:
                    break
                held = pa.concat_batches([held, following])
            count = pc.less(held[0], end).true_count
            found, held = held.slice(0, count), held.slice(count)
            yield batch, found.set_column(0, "row", pc.subtract(found[0], start))
            start = end


@contextmanager
def open_replay(context: Context) -> Iterator[Replay]:
    with tempfile.TemporaryFile(dir=context.folder()) as file:
        yield Replay(file)
