"""A VECTOR is 4-byte floats, packed. It travels as a JSON array of their shortest spellings."""

import json
import struct
from base64 import b64encode
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.strings import concatenated, each


def as_json(packed: pa.Array) -> pa.Array:
    def floats(value: bytes) -> tuple[float, ...]:
        return struct.unpack(f"<{len(value) // 4}f", value)

    texts = each(packed, floats, pa.list_(pa.float32())).cast(pa.list_(pa.string()))
    return concatenated("[", pc.binary_join(texts, ","), "]")


def as_base64(texts: pa.Array) -> pa.Array:
    def packed(text: str) -> str:
        numbers = json.loads(text)
        return b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()

    return each(texts, packed)


def misfits(texts: pa.Array, most: int) -> pa.Array:
    """A number fits if it prints back the same, as a 4-byte float or as the double of that."""

    def is_wrong(text: str) -> bool:
        numbers = json.loads(text, parse_float=Decimal, parse_int=Decimal)
        if not (isinstance(numbers, list) and 0 < len(numbers) <= most):
            return True
        if not all(isinstance(number, Decimal) for number in numbers):
            return True
        held = pa.array(map(float, numbers), pa.float32())
        spellings = zip(numbers, held.cast(pa.string()).to_pylist(), held.to_pylist(), strict=True)
        return any(n not in (Decimal(short), Decimal(repr(long))) for n, short, long in spellings)

    return each(texts, is_wrong, pa.bool_())
