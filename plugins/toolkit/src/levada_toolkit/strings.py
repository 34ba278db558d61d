"""Whole-column operations on Arrow strings that avoid a Python step per cell."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

__all__ = [
    "FORMULA",
    "are_empty",
    "around",
    "cast_or_null",
    "concatenated",
    "containing",
    "content",
    "content_buffer",
    "each",
    "is_utf8",
    "joined",
    "only",
    "rewritten",
    "shapes",
    "side_by_side",
    "where",
    "without_final_zeros",
]


_GROUP = 16
_FEW = 256
_RARE = 40  # Python finds a character in the time in which Arrow searches so many cells.
_NINES = bytes.maketrans(b"012345678", b"9" * 9)

FORMULA = r"'*(?:[\t\r]|\s*[-=+@＝＋－＠])"
"""The start of text that gets an apostrophe for a spreadsheet: a formula, or one so guarded."""


def content(texts: pa.Array) -> bytes:
    """All the bytes of a string array, end to end."""
    return bytes(content_buffer(texts))


def highest_byte(texts: pa.Array) -> int:
    """Far quicker than a search, it shows that a column holds no letter."""
    data = pa.py_buffer(content_buffer(texts))
    return pc.max(pa.Array.from_buffers(pa.uint8(), data.size, [None, data])).as_py() or 0


def holding(texts: pa.Array, word: bytes, most: int) -> pa.Array:
    """The first cells in which a rare word begins, found far faster than by trying each cell."""
    data, found, at = content(texts), list[int](), -1
    while word[0] in data and len(found) < most and (at := data.find(word, at + 1)) >= 0:
        bounds = _bounds(texts)
        found.append(bisect_right(bounds, bounds[0] + at) - 1)
    return texts.take(pa.array(found, pa.int64()))


def containing(texts: pa.Array, characters: str) -> pa.Array:
    """Which cells have any of these characters. Most columns have none, or have them seldom."""
    data, bits, count = content(texts), bytearray(len(texts) // 8 + 1), 0
    present = [each for each in characters if each.encode() in data]
    for sought in map(str.encode, present):
        bounds, row = _bounds(texts), -1
        while (at := data.find(sought, bounds[row + 1] - bounds[0])) >= 0:
            row = bisect_right(bounds, bounds[0] + at) - 1
            bits[row // 8] |= 1 << row % 8
            if (count := count + 1) > _RARE + row // _RARE:
                return reduce(pc.or_, (pc.match_substring(texts, each) for each in present))
    found = pa.Array.from_buffers(pa.bool_(), len(texts), [None, pa.py_buffer(bits)])
    return only(texts.is_valid(), found) if texts.null_count else found


def offsets_of(texts: pa.Array) -> pa.Array:
    """Where each string begins in the array's buffer, and where the last one ends."""
    buffers = [None, texts.buffers()[1]]
    return pa.Array.from_buffers(pa.int32(), len(texts) + 1, buffers, offset=texts.offset)


def _starts(texts: pa.Array) -> pa.Array:
    """Null where the string is."""
    return pa.Array.from_buffers(pa.int32(), len(texts), texts.buffers()[:2], offset=texts.offset)


def _bounds(texts: pa.Array) -> Any:
    offsets = memoryview(texts.buffers()[1]).cast("B")
    return offsets[texts.offset * 4 : (texts.offset + len(texts) + 1) * 4].cast("i")


def content_buffer(texts: pa.Array) -> Any:
    """The same bytes as `content`, without copying them."""
    if not len(texts) or (data := texts.buffers()[2]) is None:
        return b""
    bounds = _bounds(texts)
    return data[bounds[0] : bounds[-1]]


def as_one_value(data: bytes) -> pa.Array:
    """A binary array over the bytes, without copying them."""
    offsets = pa.py_buffer(struct.pack("=2i", 0, len(data)))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])


def as_bytes(data: bytes) -> pa.Array:
    """An array of the bytes, without copying them."""
    return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)])


def around(data: bytes, byte: bytes) -> tuple[bytes, bytes]:
    """The bytes just before and just after each `byte`, found while other threads run."""
    values = as_bytes(data)
    found = pc.equal(values, pa.scalar(byte[0], pa.uint8()))
    return byte_string(values[:-1].filter(found[1:])), byte_string(values[1:].filter(found[:-1]))


def is_utf8(data: bytes) -> bool:
    """Several times as quick as decoding, and it lets other threads run."""
    try:
        as_one_value(data).cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True


def first_bytes(texts: pa.Array) -> pa.Array:
    """The first byte of each string; none of them may be empty."""
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), pa.uint8())
    return bytes_at(texts.buffers()[2], _starts(texts))


def bytes_at(data: pa.Buffer, places: pa.Array) -> pa.Array:
    """The places must lie within the data: checking them would take as long again."""
    values = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
    return pc.take(values, places, boundscheck=False)


def byte_string(values: pa.Array) -> bytes:
    """An array of bytes without its nulls. Python searches that faster than Arrow is called."""
    values = values.drop_null() if values.null_count else values
    return bytes(values.buffers()[1].slice(values.offset, len(values))) if len(values) else b""


def translated(texts: pa.Array, table: bytes) -> pa.Array:
    """With ASCII characters exchanged by a `bytes.maketrans` table, in one pass over the buffer."""
    valid, offsets, data = texts.buffers()
    changed = pa.py_buffer(data.to_pybytes().translate(table) if data else b"")
    return pa.Array.from_buffers(
        pa.string(), len(texts), [valid, offsets, changed], offset=texts.offset
    )


def as_shapes(texts: pa.Array) -> pa.Array:
    return translated(texts, _NINES)


def shapes(texts: pa.Array) -> pa.Array:
    """The distinct values once every digit is a 9. A million numbers have a handful."""
    found = as_shapes(texts)
    return found[:1] if _are_alike(found) else found.unique().drop_null()


def _are_alike(texts: pa.Array) -> bool:
    """As the shapes of dates are. One comparison of all their bytes beats hashing each."""
    if texts.null_count or len(texts) < _FEW:
        return False
    first, data = content(texts[:1]), content_buffer(texts)
    if len(data) != len(first) * len(texts) or pc.max(pc.binary_length(texts)).as_py() > len(first):
        return False
    return not first or bool(data.equals(pa.py_buffer(first * len(texts))))


def cut_at(texts: pa.Array, places: pa.Array) -> list[pa.Array]:
    """The bytes before and from each cell's own place, which lies within it. None may be null."""
    starts, count = offsets_of(texts), len(texts)
    pairs = pc.add(starts[:-1], pc.shift_left(pc.add(starts[:-1], places).cast(pa.int64()), 32))
    offsets = pa.concat_arrays([pairs, starts[-1:].cast(pa.int64())]).buffers()[1]
    halves = pa.Array.from_buffers(pa.string(), 2 * count, [None, offsets, texts.buffers()[2]])
    return [halves.take(pa.arange(first, 2 * count, 2)) for first in (0, 1)]


def are_empty(texts: pa.Array) -> pa.Array:
    """Compares where each string starts and ends, many times as fast as it would be with ""."""
    if not len(texts):
        return pa.nulls(0, pa.bool_())
    return pc.equal(_starts(texts), offsets_of(texts)[1:])


def joined(texts: pa.Array, separator: str) -> pa.Buffer:
    """The strings, which hold no null, as one buffer."""
    whole = pa.ListArray.from_arrays(pa.array([0, len(texts)], pa.int32()), texts)
    return pc.binary_join(whole, separator)[0].as_buffer()


def side_by_side(parts: Sequence[Any], separator: str | bytes, **nulls: str) -> pa.Array:
    """Joins row by row, in groups: over hundreds of parts at once Arrow is seven times slower."""
    while len(parts) > _GROUP:
        groups = (parts[start : start + _GROUP] for start in range(0, len(parts), _GROUP))
        parts = [pc.binary_join_element_wise(*group, separator, **nulls) for group in groups]
    return pc.binary_join_element_wise(*parts, separator, **nulls)


def concatenated(*parts: pa.Array | str) -> pa.Array:
    """Row by row; null where any part is null."""
    return side_by_side(parts, "")


def only(mask: pa.Array, values: pa.Array) -> pa.Array:
    """The values where `mask` is true, and null elsewhere."""
    if not mask.false_count and not mask.null_count:
        return values
    return pc.if_else(mask, values, pa.scalar(None, values.type))


def where(mask: pa.Array, values: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The values, with `change` applied to just those where `mask` is true."""
    if not mask.true_count:
        return values
    if mask.true_count == len(values):
        return change(values)
    mask = mask.fill_null(False)
    return pc.replace_with_mask(values, mask, change(values.filter(mask)))


def rewritten(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """With each match replaced. To find that a cell has none is far quicker than to replace."""
    found = pc.match_substring_regex(texts, pattern)
    return where(found, texts, lambda part: pc.replace_substring_regex(part, pattern, replacement))


def without_final_zeros(numbers: pa.Array) -> pa.Array:
    """The text of numbers, with `1.5` for `1.50` and `2` for `2.0`."""
    is_padded = pc.match_substring_regex(numbers, r"\.\d*0$")
    return where(is_padded, numbers, lambda part: pc.ascii_rtrim(pc.ascii_rtrim(part, "0"), "."))


def each(values: pa.Array, convert: Callable[[Any], Any], to: pa.DataType = None) -> pa.Array:
    """The slow way, for rare spellings: a Python call for each distinct value that is not null."""
    encoded = values.dictionary_encode()
    converted = [convert(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(converted, to or pa.string()).take(encoded.indices)


def cast_or_null(values: pa.Array, to: pa.DataType) -> pa.Array:
    """Arrow's checked cast, with null for each value that it refuses."""

    def bisected(part: pa.Array) -> list[pa.Array]:
        try:
            return [part.cast(to)]
        except pa.ArrowInvalid:
            if len(part) == 1:
                return [pa.nulls(1, to)]
            return bisected(part[: len(part) // 2]) + bisected(part[len(part) // 2 :])

    try:
        return values.cast(to)
    except pa.ArrowInvalid:
        encoded = values.dictionary_encode()
        return pa.concat_arrays(bisected(encoded.dictionary)).take(encoded.indices)
