"""Finds the records that two ends have alike in about the same place, as most are after a copy."""

from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

KEY = "key"
SOURCE, TARGET, BOTH = range(3)
Batches = Iterator[pa.RecordBatch]
Differ = Callable[[pa.RecordBatch, pa.RecordBatch], pa.Array | None]  # None if no row does.
Sifted = Iterator[tuple[int, pa.RecordBatch]]


def sifted(source: Batches, target: Batches, differ: Differ) -> Sifted:
    """Every record once: under its own end, or with an equal one of the other under BOTH."""
    source, target = filter(len, source), filter(len, target)
    left, right = next(source, None), next(target, None)
    while left and right:
        size = min(len(left), len(right))
        if left[KEY][:size].equals(right[KEY][:size]):
            yield from _compared(left[:size], right[:size], differ)
            left, right = left[size:], right[size:]
        else:
            at = pc.index_in(left[KEY], right[KEY])
            stops = _stops(at, len(right))
            yield from _matched(left[: stops[0]], right[: stops[1]], at[: stops[0]], differ)
            left, right = left[stops[0] :], right[stops[1] :]
        left, right = left or next(source, None), right or next(target, None)
    for end, held, rest in (SOURCE, left, source), (TARGET, right, target):
        yield from [(end, held)] if held else ()
        yield from ((end, batch) for batch in rest)


def _stops(at: pa.Array, size: int) -> tuple[int, int]:
    """The longer rest after the last match stays, to meet the other end's next batch."""
    if at.null_count == len(at):
        return len(at), size
    left, right = pc.indices_nonzero(at.is_valid())[-1].as_py() + 1, pc.max(at).as_py() + 1
    return (left, size) if len(at) - left > size - right else (len(at), right)


def _matched(left: pa.RecordBatch, right: pa.RecordBatch, at: pa.Array, differ: Differ) -> Sifted:
    places = at.drop_null()
    is_spare = pc.inverse_permutation(places, max_index=len(right) - 1).is_null()
    if not len(places) or is_spare.false_count < len(places):  # The source repeats a key.
        yield from ((SOURCE, left), (TARGET, right))
        return
    yield from ((SOURCE, left.filter(at.is_null())), (TARGET, right.filter(is_spare)))
    yield from _compared(left.filter(at.is_valid()), right.take(places), differ)


def _compared(left: pa.RecordBatch, right: pa.RecordBatch, differ: Differ) -> Sifted:
    if (differs := differ(left, right)) is not None:
        yield from ((SOURCE, left.filter(differs)), (TARGET, right.filter(differs)))
        left = left.filter(pc.invert(differs))
    yield BOTH, left
