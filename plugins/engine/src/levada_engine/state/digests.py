"""A digest for each record, alike whatever other records it was read with.

Stored state holds these digests, so how they are made is part of its format.
"""

from collections.abc import Collection

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from levada_toolkit.columns import POSITION, Column, columns_of, kind_of, meta_of
from levada_toolkit.forms import as_text, value_text, whole
from levada_toolkit.json import begins
from levada_toolkit.strings import content, each, only, side_by_side, where

SIZE = 12
DIGEST = pa.binary(SIZE)
_WORTH_A_KERNEL = 1000
_SPARE_ZEROS = r"^(-?\d+)\.0+$|^(-?\d+\.\d*[1-9])0+$"
_TIME = (
    r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(?:(:\d\d\.\d*[1-9]|:\d[1-9]|:[1-9]0)|:00)?"
    r"\.?0*(?:Z|\+00(?::00)?)?$"
)


def _number(text: str) -> msgspec.Raw:
    return msgspec.Raw(text if "e" in text.lower() else text.rstrip("0").removesuffix("."))


_DECODER = msgspec.json.Decoder(float_hook=_number)
_ENCODER = msgspec.json.Encoder(order="sorted")


def canonical_bytes(text: bytes) -> bytes:
    """JSON that is alike for any order of keys, and for 1 and 1.0."""
    try:
        return _ENCODER.encode(_DECODER.decode(text))
    except (ValueError, RecursionError):
        return text


def canonical_json(text: str) -> str:
    return canonical_bytes(text.encode()).decode()


def json_digests(texts: pa.Array) -> pa.Array:
    """In hexadecimal, of each one's `canonical_bytes`."""
    given = texts.cast(pa.binary()).to_pylist()
    try:
        found = list(map(xxh3_128_hexdigest, map(_ENCODER.encode, map(_DECODER.decode, given))))
    except (ValueError, RecursionError):
        found = list(map(xxh3_128_hexdigest, map(canonical_bytes, given)))
    return pc.binary_slice(pa.array(found, pa.binary()), 0, 2 * SIZE).cast(pa.string())


def canonical(column: Column, loosely: bool = False) -> pa.Array:
    """Each value's text, without what varies with its column's type, such as spare zeros.

    `loosely` is for values that have been through a target, which has its own way to spell them.
    """
    field, values = whole(column)
    form, kind = meta_of(field).form, kind_of(field)
    texts = value_text(column) if meta_of(field).declared else as_text(column)
    if form == "json" or kind == "json":
        raw = values if form == "json" else texts
        nested = begins(raw, "{[").fill_null(False)
        if nested.true_count:
            texts = where(nested, texts, lambda part: each(part, canonical_json))
    if loosely:
        texts = pc.replace_substring_regex(texts, _TIME, r"\1T\2\3")
        for word, digit in (("true", "1"), ("false", "0")):  # Some have no booleans.
            texts = pc.if_else(pc.equal(texts, word), digit, texts)
    if not (loosely or form or kind in ("decimal", "float")) or b"." not in content(texts):
        return texts
    padded = pc.and_(pc.ends_with(texts, "0"), pc.match_substring(texts, "."))
    if form == "json" and not loosely:
        padded = pc.and_not(padded, begins(values, '"'))
    return where(
        padded.fill_null(False),
        texts,
        lambda part: pc.replace_substring_regex(part, _SPARE_ZEROS, r"\1\2"),
    )


def names_of(batch: pa.RecordBatch, without: Collection[str] = ()) -> list[str]:
    return sorted(set(batch.schema.names).difference(without, [POSITION]))


def digests_of(
    batch: pa.RecordBatch,
    names: Collection[str],
    wanted: pa.Array | None = None,
    loosely: bool = False,
) -> pa.Array:
    """Over these fields; null for a row that is not `wanted`. Null and absent are alike."""
    if wanted is not None and wanted.true_count < len(wanted):
        found = digests_of(batch.filter(wanted), names, None, loosely)
        return pc.replace_with_mask(pa.nulls(len(wanted), DIGEST), wanted, found)
    parts: list[pa.Array | str] = [pa.repeat("", batch.num_rows)]
    for column in sorted(columns_of(batch), key=lambda column: column.field.name):
        if column.field.name in names:
            texts, label = canonical(column, loosely), f"\0{column.field.name}\1"
            labels = pa.repeat(label, len(texts)) if texts.null_count else None
            parts += [only(texts.is_valid(), labels).fill_null("") if labels else label]
            parts += [texts.fill_null("")]
    return hashed(side_by_side(parts, "").cast(pa.binary()).to_pylist())


def hashed(values: list[bytes]) -> pa.Array:
    if len(values) < _WORTH_A_KERNEL:
        return packed(b"".join([xxh3_128_digest(value)[:SIZE] for value in values]))
    long = packed(b"".join(map(xxh3_128_digest, values)), 16)
    return pc.binary_slice(long, 0, SIZE).cast(DIGEST)


def packed(data: bytes, size: int = SIZE) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(size), len(data) // size, [None, pa.py_buffer(data)])


def bytes_of(digests: pa.Array) -> bytes:
    """End to end; they hold no null."""
    if not len(digests):
        return b""
    return bytes(digests.buffers()[1][digests.offset * SIZE :][: len(digests) * SIZE])
