"""Whole columns of bytes, to and from the text that stands for them."""

import binascii
from base64 import b64decode
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.strings import content, each, offsets_of, only

__all__ = ["from_base64", "from_hex", "to_hex"]

_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"


def to_hex(values: pa.Array) -> pa.Array:
    """Two digits in lower case for each byte of a binary array."""
    data = binascii.hexlify(content(values))
    return _cut(values, data, pc.multiply_checked(_offsets(values), 2)).view(pa.string())


def from_hex(texts: pa.Array) -> pa.Array:
    """The bytes of texts that are pairs of hexadecimal digits, and nothing else."""
    if texts.null_count:  # Arrow may keep any bytes in the place of a null.
        return only(texts.is_valid(), from_hex(texts.fill_null("")))
    return _cut(texts, binascii.unhexlify(content(texts)), pc.divide(_offsets(texts), 2))


def from_base64(texts: pa.Array) -> pa.Array:
    """The bytes of each text; null where it is not base64."""
    if pc.match_substring_regex(texts, _BASE64).false_count:
        return each(texts, _decoded, pa.binary())
    cells = map(binascii.a2b_base64, texts.fill_null("").to_pylist())
    return only(texts.is_valid(), pa.array([*cells], pa.binary()))


def _decoded(text: str) -> bytes | None:
    with suppress(ValueError):
        return b64decode(text, validate=True)
    return None


def _offsets(values: pa.Array) -> pa.Array:
    offsets = offsets_of(values) if len(values) else pa.array([0], pa.int32())
    return pc.subtract(offsets, offsets[0])


def _cut(like: pa.Array, data: bytes, offsets: pa.Array) -> pa.Array:
    buffers = [None, offsets.cast(pa.int32()).buffers()[1], pa.py_buffer(data)]
    return only(like.is_valid(), pa.Array.from_buffers(pa.binary(), len(like), buffers))
