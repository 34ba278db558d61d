"""DuckDB's types, as its catalogue writes them."""

import re
from collections.abc import Iterator
from functools import cache

import duckdb
import pyarrow as pa

from levada.shape import Kind
from levada_duckdb.opening import scratch
from levada_sql.database import (
    Column,
    Values,
    all_fit,
    decimal_size,
    declaration,
    digits_needed,
    is_uuid,
    native_type,
    needs_nanoseconds,
)
from levada_toolkit.columns import kind_of, kind_of_type, marked

SCHEME = "duckdb"
NESTED = ("list", "array", "struct", "tuple", "map", "union")
_MOST_DIGITS = 38
# Arrow holds exactly the values of these. A new column gets the first that will do.
_ARROW = {
    "TINYINT": pa.int8(),
    "UTINYINT": pa.uint8(),
    "SMALLINT": pa.int16(),
    "USMALLINT": pa.uint16(),
    "INTEGER": pa.int32(),
    "UINTEGER": pa.uint32(),
    "BIGINT": pa.int64(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "VARCHAR": pa.string(),
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIME_NS": pa.time64("ns"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
    "TIMESTAMPTZ_NS": pa.timestamp("ns", "UTC"),
}
# These travel as text.
_TEXTUAL: dict[str, Kind] = {
    **dict.fromkeys(("hugeint", "uhugeint", "bignum"), "integer"),
    **dict.fromkeys(("json", "variant"), "json"),
    **dict.fromkeys(("uuid", "enum", "bit", "interval", "geometry", '"null"'), "text"),
    "time with time zone": "text",
}


def column_of(name: str, declared: str) -> Column:
    base = declared.partition("(")[0].lower()
    if declared.endswith("]"):
        base = "list" if declared.endswith("[]") else "array"
    if arrow := _ARROW.get(declared):
        return Column(name, declared, base, kind_of_type(arrow), arrow)
    if base == "decimal":
        arrow = pa.decimal128(*map(int, re.findall(r"\d+", declared)))
        return Column(name, declared, base, "decimal", arrow)
    if base in NESTED and (parts := members(declared)):
        return Column(name, declared, base, "json", writable=all(c.writable for c in parts))
    if base in _TEXTUAL:
        return Column(name, declared, base, _TEXTUAL[base])
    return Column(name, declared, "unknown", writable=False)


@cache
def members(declared: str) -> tuple[Column, ...]:
    """A list's item, a map's key and value, or the members of a struct, tuple or union."""
    if (parsed := _parsed(declared)) is None:
        return ()
    parts = [(n, str(t)) for n, t in parsed.children if isinstance(t, duckdb.sqltypes.DuckDBPyType)]
    named = enumerate(parts[parsed.id == "union" :], 1)  # A union's first child is its tag.
    return tuple(column_of(name or f"element{n}", part) for n, (name, part) in named)


def _parsed(declared: str) -> duckdb.sqltypes.DuckDBPyType | None:
    try:
        with scratch() as connection:
            return connection.sqltype(declared)
    except duckdb.Error:
        return None


def own_type(field: pa.Field) -> str | None:
    """The type of a field that comes from DuckDB. A file can say anything, so it is parsed."""
    native = native_type(field, SCHEME)
    if not native or native == '"NULL"' or not column_of("", native).writable:
        return None
    return native if native in _ARROW or str(_parsed(native)) == native else None


def type_for(field: pa.Field, values: Values) -> str:
    """One that holds every value of a field."""
    kind = kind_of(field)
    if kind == "integer" and not pa.types.is_integer(field.type):
        if needed := digits_needed(field, values):
            return "HUGEINT" if needed[0] <= _MOST_DIGITS else "BIGNUM"
    elif kind == "decimal":
        if size := decimal_size(field, values, _MOST_DIGITS):
            return "DECIMAL({},{})".format(*size)
        return "DOUBLE" if all_fit(field, values, pa.float64()) else "VARCHAR"
    elif kind in ("time", "timestamp") and needs_nanoseconds(field, values):
        return "TIME_NS" if kind == "time" else f"TIMESTAMP{'TZ' * bool(field.type.tz)}_NS"
    return (
        "JSON"
        if kind == "json"
        else "UUID"
        if is_uuid(field)
        else declaration(field, values, _ARROW)
    )


def wider(column: Column) -> Iterator[pa.Field]:
    """A field for each type that takes a column's values unchanged, narrowest first."""
    arrow, scale = column.arrow, getattr(column.arrow, "scale", 0)
    steps = []
    if column.kind == "integer":
        steps = ["BIGINT"] * (arrow not in (None, pa.uint64())) + ["HUGEINT"] * bool(arrow)
        steps.append("BIGNUM")
    if column.kind in ("integer", "decimal") and arrow:
        steps += [f"DECIMAL(38,{places})" for places in (10, 18, 28) if places >= scale]
    elif column.kind == "float":
        steps = ["DOUBLE"]
    elif column.kind == "time":
        steps = ["TIME_NS"]
    elif column.kind in ("date", "timestamp") and getattr(arrow, "unit", "") != "ns":
        zoned = getattr(arrow, "tz", None)
        steps = ["TIMESTAMPTZ_NS"] if zoned else ["TIMESTAMP", "TIMESTAMP_NS"]
    for declared in steps:
        field = pa.field("", column_of("", declared).arrow or pa.decimal128(38, 0))
        yield marked(field, native=f"{SCHEME}:{declared}")
    if column.kind not in ("binary", "json"):
        yield pa.field("", pa.string())
