"""Values as a script's column types. Where one would change, the result is null."""

import re
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from levada.shape import FieldType
from levada_dataworks import moments
from levada_toolkit.columns import Column, kind_of, kind_of_type, marked, meta_of
from levada_toolkit.fit import declare
from levada_toolkit.forms import as_text, typed_field, without_exponents
from levada_toolkit.json import begins
from levada_toolkit.strings import cast_or_null, concatenated, only, shapes, where

Type = Literal["string", "long", "double", "boolean", "date", "bytes"]
_DECIMAL = r"^-?(0|[1-9]\d*)(\.\d+)?$"


def plain(values: pa.Array) -> Column:
    return Column(pa.field("", values.type), values)


def is_moment(column: Column) -> bool:
    return kind_of_type(column.field.type) in ("timestamp", "date", "time")


def text_of(column: Column, zone: str, date_format: str | None = None) -> pa.Array:
    kind = kind_of_type(column.field.type)
    if is_moment(column):
        return moments.formatted(column.values, date_format, zone)
    if kind == "binary":
        return cast_or_null(column.values.cast(pa.binary()), pa.string())
    return without_exponents(as_text(column)) if kind == "float" else as_text(column)


def _is_plain_number(column: Column) -> bool:
    """Whether every value is a number as it stands, which the schema alone tells."""
    profile = meta_of(column.field).profile
    odd = profile and profile.traits & {"local", "padded", "minus"}
    comma = profile and "marked" in profile.traits and set(profile.readings) != {"point"}
    return kind_of(typed_field(column.field)) in ("integer", "decimal", "float") and not (
        odd or comma
    )


def is_already(column: Column, to: Type, pattern: str | None) -> bool:
    """Whether the engine has settled every value as this type, in its standard spelling."""
    if to in ("long", "double"):
        whole = typed_field(column.field).type == pa.int64()
        return _is_plain_number(column) and (whole or to == "double")
    profile = meta_of(column.field).profile
    if to != "date" or pattern or not profile or "padded" in profile.traits:
        return False
    return profile.kinds in ({"date"}, {"naive"}, {"instant"}) and set(profile.readings) == {"iso"}


def as_written(column: Column, to: Type) -> pa.Array | None:
    """The text of a column that `is_already` its type, if it needs no parsing and printing."""
    texts = as_text(column)
    if to != "date":
        return without_exponents(texts)
    found = shapes(texts).to_pylist()
    if found == ["9999-99-99"]:
        return concatenated(texts, " 00:00:00")
    return texts if found == ["9999-99-99 99:99:99"] else None


def convert(column: Column, to: Type, pattern: str | None, zone: str) -> Column:
    if to == "date":
        return plain(_moments(column, pattern, zone))
    if to == "long":
        return plain(_longs(column, zone))
    if to == "bytes" and kind_of_type(column.field.type) == "binary":
        return column
    if to == "boolean" and pa.types.is_boolean(column.field.type):
        return column
    texts = text_of(column, zone)
    if to == "double":
        texts = without_exponents(texts)
        if not _is_plain_number(column):
            odd = pc.invert(pc.match_substring_regex(texts, _DECIMAL))
            texts = where(odd, texts, lambda part: _declared(part, "decimal"))
        return Column(marked(pa.field("", pa.string()), kind="decimal"), texts)
    if to == "boolean":
        words = pc.ascii_lower(texts)
        is_word = pc.is_in(words, pa.array(["true", "false"]))
        bits = pc.and_kleene(_numbers(column), pc.is_in(words, pa.array(["0", "1"])))
        return plain(only(pc.or_kleene(is_word, bits), words).cast(pa.bool_()))
    return plain(texts.cast(pa.binary()) if to == "bytes" else texts)


def misfits_of(given: Column, result: pa.Array, name: str, expected: str) -> dict[int, str]:
    """Why each value that a conversion lost is dirty, by row."""
    if result.null_count == given.values.null_count:
        return {}
    texts = as_text(given)
    rows = pc.indices_nonzero(pc.and_(texts.is_valid(), result.is_null()))
    return {
        row: f'column "{name}": expected {expected}, found "{text[:200]}"'
        for row, text in zip(rows.to_pylist(), texts.take(rows).to_pylist(), strict=True)
    }


def _numbers(column: Column) -> pa.Array:
    """Which values are numbers in their source, and not just digits in a text."""
    meta = meta_of(column.field)
    if meta.form == "json":
        return pc.invert(begins(column.values, '"'))
    numeric = meta.form is None and kind_of(column.field) in ("integer", "decimal", "float")
    return pa.repeat(numeric, len(column.values))


def _declared(texts: pa.Array, kind: Literal["integer", "decimal"]) -> pa.Array:
    texts = pc.replace_substring_regex(texts, r"^(\s*[-+]?)\.(\d)", r"\10.\2")
    return declare(plain(texts), FieldType(type=kind)).column.values


def _longs(column: Column, zone: str) -> pa.Array:
    values, kind = column.values, kind_of_type(column.field.type)
    if kind in ("integer", "boolean"):
        return cast_or_null(values, pa.int64())
    if kind in ("timestamp", "date"):
        instants = moments.instants(
            values if kind == "timestamp" else values.cast(moments.CLOCK), zone
        )
        return cast_or_null(instants, pa.timestamp("ms", zone)).cast(pa.int64())
    texts = text_of(column, zone)
    if not all(re.fullmatch("-?9+", shape) for shape in shapes(texts).to_pylist()):
        texts = _declared(texts, "integer")
    return cast_or_null(texts, pa.int64())


def _moments(column: Column, pattern: str | None, zone: str) -> pa.Array:
    values, kind = column.values, kind_of_type(column.field.type)
    if kind == "timestamp":
        return moments.clock_times(values, zone)
    if kind in ("date", "time"):
        return values
    texts = text_of(column, zone)
    found = moments.parsed(texts, pattern, zone)
    if found.null_count == texts.null_count or pattern:
        return found
    # A number counts milliseconds, unless it has the eight digits of yyyyMMdd.
    counts = pc.and_(_numbers(column), pc.not_equal(pc.binary_length(texts), 8))
    return pc.coalesce(
        found, moments.from_milliseconds(_longs(plain(only(counts, texts)), zone), zone)
    )
