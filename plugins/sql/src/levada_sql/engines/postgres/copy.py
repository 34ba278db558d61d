"""Arrow columns as the input of COPY: binary where all of them allow it, as it loads faster."""

import re
import struct
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import (
    Column,
    Part,
    bind,
    escaped,
    largest,
    tab_separated,
    text_of,
    unscaled,
)
from levada_toolkit.binary import to_hex
from levada_toolkit.json import begins, items_of, valid_json, value_texts, without_nulls
from levada_toolkit.nonfinite import quoted_texts
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import concatenated, joined, only, side_by_side, where

_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_DAYS_TO_2000 = 10_957
_GROUP = 10_000  # A numeric is a list of 16-bit digits in this base.
_GROUPS = 4
_WORD = _GROUP**_GROUPS
_HALF_WORD = _GROUP ** (_GROUPS // 2)
_NEGATIVE = 0x4000
MOST_DIMENSIONS = 6  # Of an array.
# Their binary form means the same on every server. That of others may hold an OID, or has changed.
_PORTABLE = lazy(
    r"(smallint|integer|bigint|numeric|real|double precision|boolean|date|bytea|jsonb?|text|uuid"
    r"|inet|bpchar|character( varying)?|time(stamp)? with(out)? time zone)(\[\])?"
)
Pieces = list[pa.Array | bytes]


class Encoded(NamedTuple):
    format: str
    rows: bytes  # Without the header and the trailer.
    questions: Sequence[Any] = ()  # For the server to test first.


def encode(columns: Sequence[Column], arrays: Sequence[pa.Array]) -> Encoded:
    row: Pieces = [struct.pack(">h", len(columns))]
    for column, values in zip(columns, arrays, strict=True):
        if (pieces := _binary(column, values)) is None:
            return Encoded("text", tab_separated(list(map(_text, columns, arrays))))
        row += pieces
    rows = side_by_side(row, b"", null_handling="replace")
    return Encoded("binary", rows.buffers()[2])


def format_between_servers(columns: Sequence[Column]) -> str:
    """Both ends of a copy come to the same answer, as they have the same types."""
    names = (re.sub(r"\([-\d,]+\)", "", column.declared) for column in columns)
    return "binary" if all(map(_PORTABLE.fullmatch, names)) else "text"


def framed(format: str, rows: Iterable[bytes]) -> Iterable[bytes]:
    return chain([_HEADER], rows, [_TRAILER]) if format == "binary" else rows


def unframed(
    blocks: Iterable[tuple[int, bytearray]],
) -> Iterable[tuple[int, bytearray]]:
    """The rows of a binary COPY. Its header comes with the first, and its trailer as one more."""
    held = None
    for count, block in blocks:
        if held and count:
            yield held
        elif count:
            del block[: len(_HEADER)]
        held = (count, block) if count else held
    if held:
        yield held[0] - 1, held[1][: -len(_TRAILER)]


def as_query(columns: Sequence[Column], arrays: Sequence[pa.Array]) -> list[Part]:
    """The same rows from an array of text for each column, as COPY cannot share a round trip."""
    literals = []
    for texts in map(_text, columns, arrays):
        literals.append(f"{{{joined(_elements(texts), ',').to_pybytes().decode()}}}")
    cells = ", ".join(f"c{n}::{_unsized(column.declared)}" for n, column in enumerate(columns))
    calls = [part for text in literals for part in (", ", "unnest(", bind(text), "::text[])")][1:]
    names = ", ".join(f"c{n}" for n in range(len(columns)))
    return [f" SELECT {cells} FROM ROWS FROM (", *calls, f") AS given({names})"]


def _unsized(declared: str) -> str:
    """A cast to one of these would cut a value that the column refuses."""
    bare = re.sub(r"^character( varying)?(\(\d+\))?(?=\[|$)", "text", declared)
    return re.sub(r"^bit( varying)?(\(\d+\))?(?=\[|$)", "varbit", bare)


def _big_endian(values: pa.Array) -> pa.Array:
    return pc.binary_reverse(values.view(pa.binary(values.type.bit_width // 8)).cast(pa.binary()))


def _fixed(*parts: pa.Array, start: bytes = b"") -> Pieces:
    """A length, which is -1 for null, and then the parts of each value after `start`."""
    size = len(start) + sum(part.type.bit_width for part in parts) // 8
    length: Any = struct.pack(">i", size) + start
    if parts[0].null_count:
        length = pc.if_else(parts[0].is_valid(), length, struct.pack(">i", -1))
    return [length, *map(_big_endian, parts)]


def _variable(values: pa.Array) -> Pieces:
    return [_big_endian(pc.binary_length(values).fill_null(-1)), values.view(pa.binary())]


def _binary(column: Column, values: pa.Array) -> Pieces | None:
    kind, is_text = column.kind, values.type == pa.string()
    if is_text and (column.arrow == pa.string() or column.base in ("json", "enum")):
        return _variable(values)
    if is_text and column.base == "jsonb":  # A version number comes first.
        return _variable(pc.binary_join_element_wise("\x01", values, ""))
    if column.base == "numeric" and not is_text:
        return _numeric(values)
    if is_text or column.arrow is None or kind == "decimal":
        return None
    if kind == "binary":
        return _variable(values.cast(pa.binary()))
    if kind == "timestamp":
        micros = values.cast(pa.timestamp("us", values.type.tz)).view(pa.int64())
        return _fixed(pc.subtract(micros, _DAYS_TO_2000 * 86_400_000_000))
    values = values.cast(pa.int8() if kind == "boolean" else column.arrow)
    if kind == "date":
        values = pc.subtract(values.view(pa.int32()), pa.scalar(_DAYS_TO_2000, pa.int32()))
    return _fixed(values)


def _numeric(values: pa.Array) -> Pieces | None:
    """Each value as the same number of digits in base 10,000. The server drops spare ones."""
    scale = getattr(values.type, "scale", 0)
    padding = 10 ** (-scale % 4)
    digits = values if values.type == pa.int64() else unscaled(values)
    if digits is not None and (most := largest(digits) * padding) < _WORD:
        words = [_packed(pc.multiply(pc.abs(digits), padding), most)]
    elif pa.types.is_decimal128(values.type) and scale >= 0:
        digits = values.view(pa.decimal128(38, 0))
        words = [_packed(word, _WORD - 1) for word in _words(digits, padding)]
    else:
        return None
    count = _GROUPS * len(words)
    plus, minus = (
        struct.pack(">hhHh", count, count - 1 + scale // -4, sign, scale) for sign in (0, _NEGATIVE)
    )
    if not (is_negative := pc.less(digits, pa.scalar(0, digits.type))).true_count:
        return _fixed(*words, start=plus)
    return _fixed(pc.if_else(is_negative, int.from_bytes(minus), int.from_bytes(plus)), *words)


def _packed(numbers: pa.Array, most: int) -> pa.Array:
    """Numbers below _WORD, with 16 bits for each digit in base 10,000."""
    packed = numbers
    for group in range(1, _GROUPS):
        if most >= _GROUP**group:  # Moves this digit and all above it to their own 16 bits.
            shift = (0x10000 - _GROUP) << 16 * (group - 1)
            packed = pc.add(packed, pc.multiply(pc.divide(numbers, _GROUP**group), shift))
    return packed


def _words(numbers: pa.Array, padding: int) -> list[pa.Array]:
    """The size of 128-bit integers times `padding`, in base _WORD, highest first.

    It is a long division of their 32-bit parts, several times as quick as spelling them out.
    """
    sizes, most = pc.abs(numbers), largest(numbers) * padding
    raw = pa.Array.from_buffers(pa.uint32(), 4 * len(sizes), [None, sizes.buffers()[1]])
    parts = [
        pc.multiply(only(sizes.is_valid(), raw.take(pa.arange(place, len(raw), 4))), padding)
        for place in range(4)
        if most >> 32 * place
    ]
    halves = []
    while most:
        rest: Any = 0
        for place in reversed(range(min(len(parts), -(-most.bit_length() // 32)))):
            dividend = pc.add(parts[place], pc.multiply(rest, 1 << 32))
            parts[place] = pc.divide(dividend, _HALF_WORD)
            rest = pc.subtract(dividend, pc.multiply(parts[place], _HALF_WORD))
        halves.append(rest)
        most //= _HALF_WORD
    pairs = zip_longest(halves[::2], halves[1::2], fillvalue=0)
    return [pc.add(low, pc.multiply(high, _HALF_WORD)) for low, high in pairs][::-1]


def _text(column: Column, values: pa.Array) -> pa.Array:
    if column.kind == "binary" and values.type != pa.string():
        return concatenated("\\x", to_hex(values.cast(pa.binary())))
    texts = text_of(values)
    return array_literals(texts, column) if column.base == "array" else texts


def json_items(texts: pa.Array, column: Column) -> pa.Array:
    """Of the texts that are JSON arrays. Floats may be a bare NaN, as Python writes it."""
    has_floats = any(part.kind in ("float", "decimal") for part in column.parts)
    return items_of(quoted_texts(texts) if has_floats else texts)


def holds_json(column: Column) -> bool:
    """Whether an array's elements are JSON, so that "1" is not 1, nor a list a dimension."""
    return any(part.base in ("json", "jsonb") for part in column.parts)


def array_literals(texts: pa.Array, column: Column) -> pa.Array:
    """From JSON arrays. Anything else is for the server to read as its own spelling."""
    found = _literals(json_items(texts, column), 1, holds_json(column))
    strings = only(pc.match_substring_regex(texts, r'^\s*"'), texts)
    return pc.coalesce(found, value_texts(valid_json(strings)), texts)


def _literals(lists: pa.Array, depth: int, is_json: bool = False) -> pa.Array:
    items = _elements((without_nulls if is_json else value_texts)(raw := lists.values))
    if depth <= MOST_DIMENSIONS and not is_json:  # One more is enough for the server to refuse it.
        inner = begins(raw, "[")
        items = where(inner, items, lambda _: _literals(items_of(raw.filter(inner)), depth + 1))
    rows = pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null())
    return concatenated("{", pc.binary_join(rows, ","), "}")


def _elements(texts: pa.Array) -> pa.Array:
    return concatenated('"', escaped(texts, {"\\": "\\\\", '"': '\\"'}), '"').fill_null("NULL")
