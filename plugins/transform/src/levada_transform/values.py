"""Columns on their way into DuckDB and out of it, with nothing rounded."""

from collections.abc import Collection, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from levada.errors import LevadaError
from levada_toolkit.columns import (
    Column,
    distinct_names,
    is_settled,
    json_field,
    kind_of,
    marked,
    meta_of,
    text_field,
)
from levada_toolkit.dates import ticks_of
from levada_toolkit.forms import as_typed, children_of, is_expanded, native_text, simplified, whole
from levada_toolkit.json import as_array, without_nulls
from levada_transform.division import quotient_column
from levada_transform.long_numbers import is_too_wide
from levada_transform.rows import is_empty
from levada_transform.spellings import by_value

# Up to 18 digits DuckDB keeps products in 64 bits, where those of everyday amounts overflow.
_LEAST_DIGITS = 19
_WIDE_INTEGERS = ("HUGEINT", "UHUGEINT", "BIGNUM")
_AS_TEXT = (*_WIDE_INTEGERS, "BIT", "TIME WITH TIME ZONE")


def labels(fields: Sequence[pa.Field], query_names: Collection[str]) -> list[str]:
    """SQL ignores case, so of `Id` and `id` the one that the query spells keeps its name."""
    # A name that needs trimming yields to one that does not.
    names = (field.name.strip() + " " * (field.name not in query_names) for field in fields)
    return distinct_names(names, ignore_case=True)


def for_sql(column: Column, query_names: Collection[str]) -> pa.Array:
    """The values as SQL sees them: typed, with an object as a struct and an array as JSON."""
    field, meta = column.field, meta_of(column.field)
    if is_empty(field):
        return pa.nulls(len(column.values))
    if children := children_of(column):
        names = labels([child.field for child in children], query_names)
        own = without_nulls(whole(column).values) if is_expanded(field) else column.values
        members = [for_sql(simplified(child), query_names) for child in children]
        return pa.StructArray.from_arrays(members, names, mask=own.is_null())
    if pa.types.is_nested(field.type):
        return column.values
    if meta.kind == "integer" and not is_settled(field):  # An earlier expression's result.
        return column.values.cast(pa.decimal128(38, 0))
    if is_too_wide(field):
        return by_value(column)
    field, values = as_typed(column)
    arrow = field.type
    if kind_of(field) == "json":
        return pa.ExtensionArray.from_storage(pa.json_(), values)
    if pa.types.is_decimal128(arrow):
        digits = max(meta_of(field).digits or arrow.precision, _LEAST_DIGITS)
        return values.view(pa.decimal128(digits, arrow.scale))
    if pa.types.is_interval(arrow) or arrow == pa.duration("ns"):
        return native_text(values)
    return values


def outgoing(reference: str, type_: DuckDBPyType) -> str:
    """SQL for a result's column in a type that Arrow takes from DuckDB exactly."""
    if is_rewritten_json(type_):
        return f"to_json({reference})"
    return f"CAST({reference} AS VARCHAR)" if str(type_) in _AS_TEXT else reference


def is_rewritten_json(type_: DuckDBPyType) -> bool:
    """Whether a result's column has JSON within it, which is parsed on the way out."""
    return _holds_json(type_) and str(type_) != "JSON"


def _holds_json(type_: DuckDBPyType) -> bool:
    if type_.id in ("list", "array", "struct", "map", "union"):
        inner = (child for _, child in type_.children if isinstance(child, DuckDBPyType))
        return type_.id == "union" or any(map(_holds_json, inner))
    return str(type_) in ("JSON", "VARIANT")


def from_sql(
    name: str, values: pa.Array, type_: DuckDBPyType, inferred: bool, is_quotient: bool
) -> Column:
    """A result's column. Its type is `inferred` if it follows from types that were."""
    if is_quotient:
        return quotient_column(name, values)
    if _holds_json(type_):
        try:
            msgspec.json.decode(as_array(values) if len(values) else b"[]", type=msgspec.Raw)
        except msgspec.DecodeError as error:  # DuckDB allows NaN and trailing commas.
            raise LevadaError(f'"{name}" holds a value that is not JSON ({error}).') from None
        return Column(json_field(name), pc.utf8_trim(values, " \t\r\n"))
    if str(type_) in _WIDE_INTEGERS:  # The engine finds the narrowest type that holds them all.
        return Column(text_field(name, kind="integer"), values)
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        _refuse_infinity(name, values)
    field = pa.field(name, values.type)
    return simplified(Column(marked(field, inferred=True) if inferred else field, values))


def _refuse_infinity(name: str, values: pa.Array) -> None:
    """DuckDB hands it over as the largest number, which would be written as some far date."""
    counts = ticks_of(values)
    if pc.max(pc.abs(counts)).as_py() == 2 ** (values.type.bit_width - 1) - 1:
        raise LevadaError(f'"{name}" holds an infinite date. Cast it to VARCHAR, or use NULL.')


def _opaque(arrow: pa.DataType) -> pa.DataType:
    """A type of the same layout whose values DuckDB hands back bit for bit."""
    types = pa.types
    if isinstance(arrow, pa.BaseExtensionType):
        return _opaque(arrow.storage_type)
    if types.is_struct(arrow):
        return pa.struct({f"c{index}": _opaque(field.type) for index, field in enumerate(arrow)})
    if types.is_map(arrow):
        return pa.list_(_opaque(pa.struct([arrow.key_field, arrow.item_field])))
    if types.is_large_list(arrow):
        return pa.large_list(_opaque(arrow.value_type))
    if types.is_list(arrow) or types.is_fixed_size_list(arrow):
        return pa.list_(_opaque(arrow.value_type), getattr(arrow, "list_size", -1))
    if types.is_temporal(arrow) or types.is_decimal(arrow) or types.is_float16(arrow):
        widths = {32: pa.int32(), 64: pa.int64()}
        return widths.get(arrow.bit_width, pa.binary(arrow.byte_width))
    return arrow


def packed(column: Column) -> pa.Array:
    """A column in source form, for DuckDB to carry along without reading it."""
    opaque = _opaque(column.field.type)
    return column.values if opaque == column.field.type else column.values.view(opaque)


def unpacked(field: pa.Field, values: pa.Array) -> Column:
    if values.null_count == len(values):
        return Column(field, pa.nulls(len(values), field.type))
    return Column(field, values.cast(_opaque(field.type)).view(field.type))
