"""How Levada's columns are stored in a Parquet file, and how they come back."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Column, kind_of, marked, meta_of
from levada_toolkit.file_writer import TIME_AS_TEXT
from levada_toolkit.fit import fit
from levada_toolkit.forms import native_text, simplified
from levada_toolkit.json import valid_json

_NUMBERS = ("integer", "decimal")
_NUMBER = r"^(-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|NaN|-?Infinity)$"
_KIND = b"levada.kind"
_NULLS = "null"  # Its type is a placeholder, as the column has no value.
_TIME = pa.time64("us")


def _types_within(arrow: pa.DataType) -> Iterator[pa.DataType]:
    yield arrow
    for index in range(arrow.num_fields):
        yield from _types_within(arrow.field(index).type)


def _storable(arrow: pa.DataType) -> bool:
    return not any(
        pa.types.is_interval(part)
        or (pa.types.is_struct(part) and not part.num_fields)
        or (pa.types.is_decimal(part) and not 0 <= part.scale <= part.precision)
        for part in _types_within(arrow)
    )


def stored(column: Column) -> Column:
    """A writer's column in a type that Parquet has, without the engine's own metadata."""
    name, kind, values = column.field.name, kind_of(column.field), column.values
    if not _storable(values.type):
        values = native_text(values)
    as_text = values.type == pa.string()
    if as_text and kind == "json":
        values = pa.ExtensionArray.from_storage(pa.json_(), values)
    meta = meta_of(column.field)
    is_spelt = as_text and (kind in _NUMBERS or meta.native == TIME_AS_TEXT)
    metadata = {_KIND: kind} if is_spelt else {_KIND: _NULLS} if as_text and meta.empty else None
    return Column(pa.field(name, values.type, column.field.nullable, metadata), values)


def _kind(field: pa.Field) -> str:
    stated = (field.metadata or {}).get(_KIND, b"") if field.type == pa.string() else b""
    return str(stated.decode(errors="replace"))


def restored(column: Column, name: str) -> Column:
    """A file's column as a reader yields it."""
    field, kind = pa.field(name, column.field.type, column.field.nullable), _kind(column.field)
    if kind in _NUMBERS:
        field = marked(field, kind=kind)
    if kind == "time" and not (times := fit(Column(field, column.values), _TIME)).misfits:
        return Column(field.with_type(_TIME), times.column.values)
    return simplified(Column(field, column.values))


def declared(column: Column) -> pa.Field:
    """A file's column as a writer must get it, to store it in the same way."""
    plain, kind = pa.field(column.field.name, column.field.type), _kind(column.field)
    if kind == "time":
        return marked(plain, kind="time", native=TIME_AS_TEXT)
    if kind == _NULLS or pa.types.is_null(plain.type):
        return marked(plain.with_type(pa.string()), empty=True)
    return restored(column, plain.name).field.with_nullable(True)


def invalid_rows(column: Column) -> dict[int, str]:
    """The rows whose text is not the JSON or the number that the file says it is."""
    field, values = column
    if not field.metadata or (kind := kind_of(field)) == "text":
        return {}
    if kind == "json":
        is_invalid = pc.and_(values.is_valid(), valid_json(values).is_null())
    else:
        is_invalid = pc.invert(pc.match_substring_regex(values, _NUMBER))
    rows = pc.indices_nonzero(is_invalid).to_pylist()
    expected = "JSON" if kind == "json" else "a number"
    return dict.fromkeys(rows, f'column "{field.name}": expected {expected}, as the file declares')
