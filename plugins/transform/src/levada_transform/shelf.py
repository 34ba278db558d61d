"""Batches on disk, from which any rows can be taken in bounded memory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Context
from levada_toolkit.columns import empty_batch


class Shelf:
    """Keeps batches of one schema, and numbers their rows from 0."""

    def __init__(self, folder: str) -> None:
        self._folder, self._starts = folder, [0]

    def add(self, batch: pa.RecordBatch) -> None:
        self._schema, start = batch.schema, self._starts[-1]
        with pa.OSFile(self._path(len(self._starts) - 1), "wb") as file:
            file.write(batch.serialize())
        self._starts.append(start + batch.num_rows)

    def _path(self, index: int) -> str:
        return os.path.join(self._folder, str(index))

    def take(self, numbers: pa.Array) -> tuple[pa.RecordBatch, pa.Array]:
        """The rows with these numbers, and where among them each is."""
        wanted = numbers.drop_null()
        order = pc.sort_indices(wanted)
        wanted, parts = wanted.take(order), [empty_batch(self._schema)]
        cuts = [pc.less(wanted, start).true_count for start in self._starts]
        for index, (first, end) in enumerate(pairwise(cuts)):
            if first < end:
                # Mapped one at a time, since the pages that were read count until it is closed.
                with pa.memory_map(self._path(index)) as file:
                    batch = pa.ipc.read_record_batch(pa.ipc.read_message(file), self._schema)
                    parts.append(batch.take(pc.subtract(wanted[first:end], self._starts[index])))
        places = pc.inverse_permutation(order.cast(pa.int64())).cast(pa.int64())
        return pa.concat_batches(parts), pc.replace_with_mask(numbers, numbers.is_valid(), places)


@contextmanager
def open_shelf(context: Context) -> Iterator[Shelf]:
    with tempfile.TemporaryDirectory(dir=context.folder()) as folder:
        yield Shelf(folder)
