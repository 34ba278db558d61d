"""PostgreSQL's types, as its `format_type` writes them."""

import re

import pyarrow as pa

from levada.shape import Kind
from levada_sql.database import (
    Column,
    Values,
    decimal_type,
    declared_digits,
    integer_bits,
    is_uuid,
    needs_nanoseconds,
    time_unit,
)
from levada_toolkit.columns import kind_of

SCHEME = "postgresql"
# The type under any domains, and whether it or its element is an enum, for `a.type` and `a.mod`.
BASE_TYPE = """LATERAL (
    WITH RECURSIVE under(type, mod) AS (
        SELECT a.type, a.mod UNION ALL
        SELECT typbasetype, typtypmod FROM pg_type, under WHERE oid = type AND typtype = 'd')
    SELECT format_type(type, mod) AS declared,
        t.typtype = 'e' OR coalesce(e.typtype = 'e', false) AS is_enum
    FROM under JOIN pg_type t ON t.oid = type LEFT JOIN pg_type e ON e.oid = t.typelem
    WHERE t.typtype <> 'd') AS base"""
_TYPES: dict[str, tuple[Kind, pa.DataType]] = {
    "smallint": ("integer", pa.int16()),
    "integer": ("integer", pa.int32()),
    "bigint": ("integer", pa.int64()),
    "numeric": ("decimal", None),
    "money": ("decimal", pa.decimal128(19, 2)),
    "real": ("float", pa.float32()),
    "double precision": ("float", pa.float64()),
    "boolean": ("boolean", pa.bool_()),
    "date": ("date", pa.date32()),
    "time without time zone": ("time", pa.time64("us")),
    "timestamp without time zone": ("timestamp", None),
    "timestamp with time zone": ("timestamp", None),
    "bytea": ("binary", pa.binary()),
    "json": ("json", None),
    "jsonb": ("json", None),
    "text": ("text", pa.string()),
    "character varying": ("text", pa.string()),
    "character": ("text", pa.string()),
    "bpchar": ("text", pa.string()),
}
# Arrays of these have a JSON form from which they can be made again.
_ELEMENTS = {*_TYPES, "uuid", "interval", "inet", "enum"} - {"json", "jsonb", "money"}
_NEW: dict[Kind, str] = {"boolean": "boolean", "date": "date", "binary": "bytea", "json": "jsonb"}


def column_of(name: str, declared: str, is_enum: bool = False) -> Column:
    element = "enum" if is_enum else re.sub(r"\([-\d,]+\)|\[\]", "", declared)
    if declared.endswith("[]"):
        return Column(name, declared, "array", "json" if element in _ELEMENTS else "text")
    kind, arrow = _TYPES.get(element, ("text", None))
    sizes = [int(size) for size in re.findall(r"-?\d+", declared)] if element in _TYPES else []
    places = length = None
    if kind in ("time", "timestamp"):
        places = sizes[0] if sizes else 6
    if kind == "timestamp":
        arrow = pa.timestamp(time_unit(places or 0), None if "without" in element else "UTC")
    elif kind == "decimal" and sizes:
        arrow = decimal_type(*sizes)
    elif kind == "text" and sizes:
        length = sizes[0]
    size = {"name": 63, '"char"': 1}.get(element)
    return Column(name, declared, element, kind, arrow, length, size, places)


def is_built_in(declared: str) -> bool:
    """Whether every server has it."""
    bare = re.sub(r"\(\d+(,\d+)?\)|\[\]$", "", declared)
    return bare in _TYPES or bare in ("uuid", "interval", "inet")


def declaration(field: pa.Field, values: Values) -> str:
    kind = kind_of(field)
    if kind == "integer":
        return {8: "smallint", 16: "smallint", 32: "integer", 64: "bigint"}.get(
            integer_bits(field), "numeric"
        )
    if kind == "decimal":
        return "numeric({},{})".format(*digits) if (digits := declared_digits(field)) else "numeric"
    if kind == "float":
        return "real" if field.type == pa.float32() else "double precision"
    if kind in ("time", "timestamp"):
        if field.type == pa.string() or needs_nanoseconds(field, values):
            return "text"
        return f"{kind} {'with' if getattr(field.type, 'tz', None) else 'without'} time zone"
    return "uuid" if is_uuid(field) else _NEW.get(kind, "text")
