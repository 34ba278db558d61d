"""Matches many keys an eighth at a time, as Arrow's hash tables take up to 100 bytes for each."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.memory import gauge

__all__ = ["index_in", "is_in", "unique"]

FEW_KEYS = 1 << 19
_PARTS, _SAMPLES = 8, 1024


def index_in(keys: pa.Array, among: pa.Array) -> pa.Array:
    """Each key's first place among the others, or null."""
    if len(among) <= FEW_KEYS:
        return pc.index_in(keys, among)
    bounds, found = _bounds(among), pa.nulls(len(keys), pa.int32())
    for ours, theirs in zip(_parts(keys, bounds), _parts(among, bounds), strict=True):
        within = pc.index_in(keys.filter(ours), among.filter(theirs))
        places = pc.indices_nonzero(theirs).cast(pa.int32()).take(within)
        found = pc.replace_with_mask(found, ours, places)
    return found


def is_in(keys: pa.Array, among: pa.Array) -> pa.Array:
    """Whether each key is among the others. A null matches a null."""
    return index_in(keys, among).is_valid()


def unique(keys: pa.Array) -> pa.Array:
    """Each key once, in no certain order."""
    if len(keys) <= FEW_KEYS:
        return pc.unique(keys)
    return pa.concat_arrays([pc.unique(keys.filter(part)) for part in _parts(keys, _bounds(keys))])


def _bounds(keys: pa.Array) -> pa.Array:
    sample = keys[:: max(len(keys) // _SAMPLES, 1)].drop_null().sort()
    step = max(len(sample) // _PARTS, 1)
    return sample[step : step * _PARTS : step]


def _parts(keys: pa.Array, bounds: pa.Array) -> Iterator[pa.Array]:
    """Masks of the keys between each two bounds. Nulls are in the first."""
    before = pa.repeat(False, len(keys))
    for bound in bounds:
        gauge.trim()
        below = pc.less(keys, bound).fill_null(True)
        yield pc.and_not(below, before)
        before = below
    yield pc.invert(before)
