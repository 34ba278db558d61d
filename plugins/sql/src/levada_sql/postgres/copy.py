"""Arrow columns as the input of COPY: binary where all of them allow it, as it loads faster."""

import re
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.model import Column
from levada_sql.text import tab_separated, text_of, unscaled
from levada_toolkit.json_text import encode as to_json
from levada_toolkit.paths import decode
from levada_toolkit.strings import content, each

_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_DAYS_TO_2000 = 10_957
_GROUP = 10_000  # A numeric is a list of 16-bit digits in this base.
_GROUPS = 4
_NEGATIVE = 0x4000
Pieces = list[pa.Array | bytes]


class Encoded(NamedTuple):
    format: str
    chunks: Sequence[bytes]


def encode(columns: Sequence[Column], arrays: Sequence[pa.Array]) -> Encoded:
    row: Pieces = [struct.pack(">h", len(columns))]
    for column, values in zip(columns, arrays, strict=True):
        if (pieces := _binary(column, values)) is None:
            return Encoded("text", [tab_separated(list(map(_text, columns, arrays)))])
        row += pieces
    rows = pc.binary_join_element_wise(*row, b"", null_handling="skip")
    return Encoded("binary", [_HEADER, content(rows), _TRAILER])


def _big_endian(values: pa.Array) -> pa.Array:
    return pc.binary_reverse(values.view(pa.binary(values.type.bit_width // 8)).cast(pa.binary()))


def _fixed(*parts: pa.Array) -> Pieces:
    """A length, which is -1 for null, and then the parts of each value."""
    length: Any = struct.pack(">i", sum(part.type.bit_width for part in parts) // 8)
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
    """Each value as four digits in base 10,000. The server drops those that are spare."""
    digits = values if values.type == pa.int64() else unscaled(values)
    scale = getattr(values.type, "scale", 0)
    if digits is None:
        return None
    padding = 10 ** (-scale % 4)
    low, high = (bound.as_py() or 0 for bound in pc.min_max(digits).values())
    if (largest := max(-low, high) * padding) >= _GROUP**_GROUPS:
        return None
    packed = size = pc.multiply(pc.abs(digits), padding)
    for group in range(1, _GROUPS):
        if largest >= _GROUP**group:  # Moves this digit and all above it to their own 16 bits.
            shift = (0x10000 - _GROUP) << 16 * (group - 1)
            packed = pc.add(packed, pc.multiply(pc.divide(size, _GROUP**group), shift))
    weight = _GROUPS - 1 + scale // -4
    plus, minus = (
        int.from_bytes(struct.pack(">hhHh", _GROUPS, weight, sign, scale))
        for sign in (0, _NEGATIVE)
    )
    return _fixed(pc.if_else(pc.less(digits, 0), minus, plus), packed)


def _text(column: Column, values: pa.Array) -> pa.Array:
    if column.kind == "binary" and values.type != pa.string():
        return each(values, lambda data: "\\x" + data.hex())
    texts = text_of(values)
    return each(texts, _array_literal) if column.base == "array" else texts


def _array_literal(text: str) -> str:
    """From a JSON array. Anything else is for the server to read as its own spelling."""

    def spelt(item: Any) -> str:
        if isinstance(item, list):
            return "{" + ",".join(map(spelt, item)) + "}"
        if item is None:
            return "NULL"
        inner = item if isinstance(item, str) else to_json(item)
        return '"' + re.sub(r'["\\]', r"\\\g<0>", inner) + '"'

    try:
        found = decode(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(found, list):
        return spelt(found)
    return found if isinstance(found, str) else text
