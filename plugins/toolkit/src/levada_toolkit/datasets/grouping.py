"""Brings the rows of each partition together, in flat memory and with one open file.

Rows are numbered by partition, sorted in runs, and spilled in chunks of one large partition or
several small ones. A range of partitions then takes its share of every run.
"""

import threading
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.threads import ordered_map

RUN_BYTES = 12 << 20
CHUNK_BYTES = 256 << 10
SHARE_BYTES = 4 << 20


def distinct_rows(columns: Sequence[pa.Array]) -> tuple[pa.Array, list[pa.Array]]:
    """A number for each row, and the columns with one row for each number."""
    numbers, distinct = None, list[pa.Array]()
    for column in columns:
        own = column.dictionary_encode("encode")
        if numbers is None:
            numbers, distinct = own.indices, [own.dictionary]
            continue
        size = pa.scalar(max(len(own.dictionary), 1), pa.int64())
        pairs = pc.add(pc.multiply(numbers, size), own.indices).dictionary_encode()
        left = pc.divide(pairs.dictionary, size)
        right = pc.subtract(pairs.dictionary, pc.multiply(left, size))
        numbers = pairs.indices
        distinct = [*(each.take(left) for each in distinct), own.dictionary.take(right)]
    return numbers, distinct


class _Run(NamedTuple):
    groups: Sequence[int]  # Those that it has rows of, in order.
    starts: Sequence[int]  # The first row of each, and then the end.
    cuts: Sequence[int]  # The first row of each chunk, and then the end.
    places: Sequence[int]  # The same in the file.

    def span(self, groups: range) -> tuple[int, int]:
        first, end = (bisect_left(self.groups, each) for each in (groups.start, groups.stop))
        return self.starts[first], self.starts[end]


class Groups:
    """The first column of its batches numbers each row's group, from 0. Rows keep their order."""

    def __init__(self, file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._schema: pa.Schema = None
        self.rows = dict[int, int]()
        self._runs = list(ordered_map(self._spilled, _gathered(batches), 1))
        self._row_bytes = file.tell() / max(sum(self.rows.values()), 1)

    def _spilled(self, batches: list[pa.RecordBatch]) -> _Run:
        run = pa.concat_batches(batches)
        batches.clear()
        order, self._schema = pc.sort_indices(run[0]), run.schema
        counted = pc.run_end_encode(run[0].take(order))
        groups, starts = counted.values.to_pylist(), [0, *counted.run_ends.to_pylist()]
        for group, start, end in zip(groups, starts, starts[1:], strict=False):
            self.rows[group] = self.rows.get(group, 0) + end - start
        run, cuts, size = run.take(order) if groups[1:] else run, [0], run.nbytes
        for start, end in pairwise(starts[1:]):
            if (end - cuts[-1]) * size > CHUNK_BYTES * len(run):
                cuts.append(start)
        cuts.append(len(run))
        sizes = (self._file.write(run[start:end].serialize()) for start, end in pairwise(cuts))
        places = array("q", accumulate(sizes, initial=self._file.tell()))
        return _Run(array("i", groups), array("i", starts), cuts, places)

    def _read(self, groups: range) -> Iterator[pa.RecordBatch]:
        for run in self._runs:
            row, end = run.span(groups)
            while row < end:
                first, batch = self._chunk(run, row)
                yield (batch := batch.slice(row - first, end - row))
                row += len(batch)

    def _chunk(self, run: _Run, row: int) -> tuple[int, pa.RecordBatch]:
        """The one that holds a row, after its own first row."""
        index = bisect_right(run.cuts, row) - 1
        data = pa.allocate_buffer(run.places[index + 1] - run.places[index])
        with self._lock:
            self._file.seek(run.places[index])
            self._file.readinto(data)  # type: ignore[attr-defined]
        return run.cuts[index], pa.ipc.read_record_batch(data, self._schema)

    def shares(self) -> Iterator[list[int]]:
        """The groups in order: many small ones together, and a large one alone."""
        share, size = list[int](), 0.0
        for group in sorted(self.rows):
            own = self.rows[group] * self._row_bytes
            if share and (size + own > SHARE_BYTES or len(share) == 256):
                yield share
                share, size = [], 0
            share.append(group)
            size += own
        if share:
            yield share

    def of(self, share: list[int]) -> Iterator[tuple[int, Callable[[], Iterator[pa.RecordBatch]]]]:
        """Each group of a share, and what gives its batches."""
        groups = range(share[0], share[-1] + 1)
        if len(share) == 1:
            yield share[0], lambda: self._read(groups)
            return
        rows, start = pa.concat_batches(self._read(groups)), 0
        rows = rows.take(pc.sort_indices(rows[0]))
        for group in share:
            yield group, [rows.slice(start, self.rows[group])].__iter__
            start += self.rows[group]


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    held, size = list[pa.RecordBatch](), 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) >= RUN_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held
