"""Takes JSON text apart at each `":`, without copying it."""

from collections.abc import Sequence
from functools import cache, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.json.skeletons.joints import Irregular
from levada_toolkit.strings import as_bytes, bytes_at

MOST_SPACES = 80
_QUOTE, SPACE, _COLON = (pa.scalar(ord(character), pa.uint8()) for character in '" :')
_STRIDE, _UPPER_HALF = 1 << 20, pa.scalar(1 << 32, pa.int64())


class Pieces:
    """`cuts` are the places of each `":`, and a piece runs from one to the next."""

    def __init__(self, data: bytes) -> None:
        self.buffer, places = pa.py_buffer(data), _before_colons(as_bytes(data))
        found = bytes_at(self.buffer, places)
        self.cuts = places.filter(pc.equal(found, _QUOTE))
        for _ in range(MOST_SPACES):  # A key that stands apart from its colon would be missed.
            if not (blank := pc.less_equal(found, SPACE)).true_count:
                return
            places = plus(places.filter(blank), -1)
            if pc.equal(found := bytes_at(self.buffer, places), _QUOTE).true_count:
                break
        raise Irregular

    def __len__(self) -> int:
        return len(self.cuts) - 1

    def spans(self, starts: pa.Array, ends: pa.Array) -> pa.Array:
        """The spans at the even places, and what lies between them at the odd ones."""
        pairs = pc.add(starts, pc.multiply(ends, _UPPER_HALF))
        return strings(pairs, self.buffer)

    def texts(self, starts: pa.Array, ends: pa.Array) -> pa.Array:
        return self.spans(starts, ends).take(pa.arange(0, 2 * len(starts), 2))


def _before_colons(text: pa.Array) -> pa.Array:
    """Filtering a range takes half as long as splitting the text, or as `indices_nonzero`."""
    colons = pc.equal(text[1:], _COLON)
    parts = ((start, colons[start : start + _STRIDE]) for start in range(0, len(colons), _STRIDE))
    return pa.concat_arrays([plus(_range()[: len(p)].filter(p), start) for start, p in parts])


@cache
def _range() -> pa.Array:
    return pa.arange(0, _STRIDE).cast(pa.int32())


@lru_cache
def number(value: int | None) -> pa.Scalar:
    return pa.scalar(value, pa.int32())


def numbers(values: Sequence[int | None]) -> pa.Array:
    return pa.array(values, pa.int32())


def plus(values: pa.Array, more: int) -> pa.Array:
    return pc.add(values, number(more))


def strings(offsets: pa.Array, data: pa.Buffer) -> pa.Array:
    """The offsets are read as int32, so an int64 is two of them."""
    length = len(offsets) * offsets.type.byte_width // 4 - 1
    return pa.Array.from_buffers(pa.string(), length, [None, offsets.buffers()[1], data])
