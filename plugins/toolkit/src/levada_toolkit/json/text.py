"""Reads and writes the JSON text of whole columns."""

import datetime as dt
from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.strings import (
    as_one_value,
    byte_string,
    concatenated,
    containing,
    content,
    first_bytes,
    is_utf8,
    joined,
    only,
    side_by_side,
    where,
)

_PLAIN_BYTES = bytes(byte for byte in range(32, 256) if byte not in b'"\\')
_BYTES = {character: pa.scalar(ord(character), pa.uint8()) for character in '"{[n'}
_RAWS = msgspec.json.Decoder(list[msgspec.Raw])
_STRING, _STRINGS = msgspec.json.Decoder(str), msgspec.json.Decoder(list[str])


def encode(value: object) -> str:
    """JSON for a Python value, with every digit of a Decimal."""
    return _ENCODER.encode(value).decode()


def plain(value: object) -> object:
    """For a path, or a subclass of a built-in type, such as dataframe libraries hand out."""
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, dt.date | dt.time):
        return value.isoformat() if value == value else None  # A missing time equals nothing.
    if hasattr(value, "__fspath__") or isinstance(value, str):
        return str(value)
    raise NotImplementedError(f"a value of type {type(value).__name__} has no JSON form")


_ENCODER = msgspec.json.Encoder(decimal_format="number", enc_hook=plain)


def begins(raw: pa.Array, characters: str) -> pa.Array:
    """Whether each JSON text starts with one of these; null where it is absent."""
    first = first_bytes(raw)
    found = [pc.equal(first, _BYTES[character]) for character in characters]
    return found[0] if len(found) == 1 else pc.or_(*found)


def without_nulls(raw: pa.Array) -> pa.Array:
    """JSON's null becomes Arrow's."""
    first = first_bytes(raw)
    return only(pc.not_equal(first, _BYTES["n"]), raw) if b"n" in byte_string(first) else raw


def as_array(raw: pa.Array) -> bytes:
    """The column as one JSON array."""
    filled = raw.fill_null("null") if raw.null_count else raw
    return b"".join((b"[", joined(filled, ","), b"]"))


def _split(data: bytes, separator: bytes) -> pa.Array:
    if not data.isascii() and not is_utf8(data):
        data.decode()  # Skipped values were not checked for being UTF-8.
    return pc.split_pattern(as_one_value(data), separator).values.view(pa.string())


def from_values(values: Sequence[object]) -> pa.Array:
    """The JSON text of each Python value."""
    texts = _split(_ENCODER.encode_lines(values), b"\n")[:-1]  # Twice as quick as a join.
    if len(texts) != len(values):  # A raw value spans lines, but JSON text never holds a bare NUL.
        return _split(b"\0".join(map(_ENCODER.encode, values)), b"\0")
    return texts


def from_pieces(pieces: Sequence[msgspec.Raw]) -> pa.Array:
    """A column of JSON texts, in which an empty piece is absent."""
    texts = from_values(pieces)
    filled = pc.binary_length(texts).cast(pa.bool_())
    if not filled.false_count:
        return texts
    return pa.Array.from_buffers(
        pa.string(), len(texts), [filled.buffers()[1], *texts.buffers()[1:]]
    )


def unquote(raw: pa.Array) -> pa.Array:
    """The text of a column of JSON strings."""
    inner = pc.binary_slice(raw.view(pa.binary()), 1, -1).view(pa.string())
    return where(containing(inner, "\\"), inner, _unescaped)


def _unescaped(texts: pa.Array) -> pa.Array:
    """As one string, unless a text holds the separator too."""
    together = _STRING.decode(b"".join((b'"', joined(texts, r"\u0000"), b'"')))
    if len(found := _split(together.encode(), b"\0")) == len(texts):
        return found
    return pa.array(_STRINGS.decode(as_array(concatenated('"', texts, '"'))), pa.string())


def quote(texts: pa.Array) -> pa.Array:
    """Each text as a JSON string."""
    # The backslash goes first, or it would double the ones that the others bring.
    for byte in sorted(set(content(texts).translate(None, _PLAIN_BYTES)), reverse=True):
        texts = pc.replace_substring(texts, chr(byte), encode(chr(byte))[1:-1])
    return concatenated('"', texts, '"')


def compact(raw: pa.Array) -> pa.Array:
    """The same JSON without white space between its tokens, so each value fits on a line."""

    def minified(nested: pa.Array) -> pa.Array:
        data = as_array(nested)
        tight = msgspec.json.format(data, indent=-1)
        return nested if len(tight) == len(data) else from_pieces(_RAWS.decode(tight))

    data = content(raw)
    spaced = any(space in data for space in (b" ", b"\n", b"\t", b"\r"))
    return where(begins(raw, "{["), raw, minified) if spaced else raw


def objects(
    names: Sequence[str], raws: Sequence[pa.Array], rows: int, keep_absent: bool = True
) -> pa.Array:
    """A JSON object for each row. An absent value is written as null, or else left out."""
    if not names:
        return pa.repeat("{}", rows)
    keys = [f",{encode(name)}:" for name in names]
    if keep_absent or not any(raw.null_count for raw in raws):
        keys[0] = "{" + keys[0][1:]
        parts = [part for pair in zip(keys, raws, strict=True) for part in pair]
        return side_by_side([*parts, "}"], "", null_handling="replace", null_replacement="null")
    members = [concatenated(key, raw) for key, raw in zip(keys, raws, strict=True)]
    body = side_by_side(members, "", null_handling="replace")
    return concatenated("{", pc.utf8_slice_codeunits(body, 1), "}")
