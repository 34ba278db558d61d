"""Sorts records by their cursor, in flat memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.records import BATCH_ROWS
from levada_engine.running.scratch import Scratch
from levada_engine.state.cursor import Cursor

_SAMPLED_EVERY = 256
_BYTES_AT_ONCE = 24 << 20


def by_cursor(
    batches: Iterable[pa.RecordBatch],
    texts: Iterable[pa.Array],
    cursor: Cursor,
    scratch: Callable[[], Scratch],
) -> Iterator[pa.RecordBatch]:
    """Stable. `texts` are the batches' cursors; a sample of them cuts the rows into ranges."""
    held, size = scratch(), 0
    for batch in batches:
        held.add(batch)
        size += batch.nbytes
    yield held[0][:0]
    sample = [t for each in texts for t in each[::_SAMPLED_EVERY].to_pylist()]
    sample.sort(key=cursor.order)
    step = max(len(sample) * _BYTES_AT_ONCE // max(size, 1), 1)
    bounds = list({cursor.order(text): text for text in sample[step::step]}.values())
    # An even range lies between two bounds, and an odd one holds the ties at a bound.
    pieces, ranges = scratch(), defaultdict[int, list[int]](list)
    for batch in (batch for batch in held if batch.num_rows):
        values, numbers = cursor.of(batch).values, pa.repeat(0, batch.num_rows)
        for bound in bounds:
            for above in (False, True):
                numbers = pc.add(numbers, cursor.reaches(values, bound, above).cast(pa.int64()))
        for number in numbers.unique().to_pylist():
            ranges[number].append(pieces.count)
            pieces.add(batch.filter(pc.equal(numbers, number)))
    held.close()
    for number, indexes in sorted(ranges.items()):
        if number % 2:
            yield from map(pieces.__getitem__, indexes)
            continue
        batch = pa.concat_batches([pieces[index] for index in indexes])
        rows = pc.array_sort_indices(cursor.of(batch).values)
        for start in range(0, len(rows), BATCH_ROWS):
            yield batch.take(rows[start : start + BATCH_ROWS])
    pieces.close()
