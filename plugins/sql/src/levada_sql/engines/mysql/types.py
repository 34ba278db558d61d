"""The types of MySQL and MariaDB, as their catalogues write them."""

import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from levada.shape import Kind
from levada_sql.database import (
    Column,
    Values,
    decimal_type,
    declared_digits,
    digits_needed,
    integer_bits,
    native_type,
    needs_nanoseconds,
    time_unit,
)
from levada_toolkit.columns import kind_of

SCHEME = "mysql"
# TIMESTAMP ends in 2038, so instants go into a DATETIME that says what it holds.
UTC = "UTC"
INSTANT = f" COMMENT '{UTC}'"
BOOLEAN = "tinyint(1)"
_EXACT_COLLATIONS = ("_nopad_bin", "_0900_bin")
_KEY_BYTES = 3072
_INDEXED_CHARACTERS = 700  # For all the columns of an index.
_MOST_DIGITS, _MOST_PLACES = 65, 30
# A decimal's precision and scale, and the most places that it is chosen for. The roomy ones allow
# for later loads, without printing thirty places for a price; a row has no room for many of them.
_ROOMY = ((38, 10, 6), (_MOST_DIGITS, _MOST_PLACES, _MOST_PLACES))
_COMPACT = ((13, 4, 4), (18, 9, 9), (27, 18, 18))
_CROWDED = 250  # Columns.
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
_TYPES: dict[str, tuple[Kind, pa.DataType]] = {
    "year": ("integer", pa.int16()),
    "bit": ("integer", pa.uint64()),
    "float": ("float", pa.float32()),
    "double": ("float", pa.float64()),
    "date": ("date", pa.date32()),
    "time": ("time", pa.time64("us")),
    "json": ("json", None),
    "vector": ("json", None),
}
_BINARY = r"(var)?binary|\w*blob|geom\w*|(multi)?(point|linestring|polygon)"
_ONE_BYTE = "latin|cp(8|12)|koi8|greek|hebrew|mac|tis620"  # Character sets.
_LABEL = r"'((?:[^'\\]|''|\\.)*)'"
_ESCAPED = {"\\n": "\n", "\\r": "\r", "\\0": "\0"}
_NATIVE = re.compile(
    rf"\w+(\(\d+(,\d+)?\))?( unsigned)?( zerofill)?({INSTANT})?|(enum|set)\(({_LABEL},?)+\)"
)
_NEW: dict[Kind, str] = {"boolean": BOOLEAN, "date": "date", "time": "time(6)"}


def labels_of(declared: str) -> tuple[str, ...]:
    """Of an ENUM or a SET."""
    found = re.findall(_LABEL, declared)
    return tuple(re.sub(r"''|\\.", lambda m: _ESCAPED.get(m[0], m[0][1]), x) for x in found)


def may_hide_labels(declared: str) -> bool:
    return declared.startswith(("enum(", "set(")) and "?" in declared


def column_of(name: str, declared: str, collation: str | None = None) -> Column:
    base = re.split(r"\W", declared)[0]
    given = re.match(r"\w+\((\d+)(?:,(\d+))?\)", declared)
    first, second = (int(size) for size in given.groups("0")) if given else (0, 0)
    kind, arrow = _TYPES.get(base, ("text", pa.string()))
    limits: dict[str, Any] = {}
    if base in _BITS:
        sign = "u" if "unsigned" in declared else ""
        kind, arrow = "integer", pa.type_for_alias(f"{sign}int{_BITS[base]}")
    elif base == "decimal":
        kind, arrow = "decimal", decimal_type(first, second)
    elif base in ("datetime", "timestamp"):
        zone = "UTC" if base == "timestamp" or declared.endswith(INSTANT) else None
        kind, arrow = "timestamp", pa.timestamp(time_unit(first), zone)
    elif re.fullmatch(_BINARY, base):
        kind, arrow, limits = "binary", pa.binary(), {"size": first or None}
    elif base in ("char", "varchar"):
        limits = {"length": first}
    elif base in ("tinytext", "text"):
        unit = "length" if re.match(_ONE_BYTE, collation or "") else "size"
        limits = {unit: 255 if base == "tinytext" else 65_535}
    elif base == "enum":
        limits = {"labels": labels_of(declared)}
    if kind in ("time", "timestamp"):
        limits = {"places": first}
    textual = re.fullmatch(r"\w*(char|text)|enum|set", base)
    if textual and collation:  # Even the other binary ones ignore spaces at the end.
        limits |= {"collation": collation, "folds": not collation.endswith(_EXACT_COLLATIONS)}
        limits["swaps"] = "\u6661" * collation.startswith("cp932")  # For U+6659.
    return Column(name, declared, base, kind, arrow, **limits)


def wanted(field: pa.Field, column: Column, usual: pa.DataType) -> pa.DataType:
    if (kind_of(field), column.kind) == ("boolean", "integer"):
        return None
    if column.declared == BOOLEAN and kind_of(field) == "text":
        return pa.string()  # It takes both `true` and 5.
    rounding = re.match(r"(?:float|double)\((\d+),(\d+)\)", column.declared)
    if rounding and not column.verbatim:
        return decimal_type(int(rounding[1]), int(rounding[2]))
    return usual


def declaration(field: pa.Field, values: Values, keys: int, width: int, is_mariadb: bool) -> str:
    kind, native = kind_of(field), native_type(field, SCHEME)
    if native and _NATIVE.fullmatch(native) and not may_hide_labels(native):
        unindexable = keys and re.search("text|blob|json", native.partition("(")[0])
        if not unindexable and (is_mariadb or native not in ("uuid", "inet4", "inet6")):
            return native
    text = f"varchar({_KEY_BYTES // 4 // keys})" if keys else "longtext"
    if kind in ("integer", "decimal"):
        return _number(field, values, width) or text
    if kind == "float":
        return "float" if field.type == pa.float32() else "double"
    if kind == "binary":
        return f"varbinary({_KEY_BYTES // keys})" if keys else "longblob"
    if kind == "json":  # MySQL's own JSON type would round long numbers.
        return "json" if is_mariadb and not keys else text
    if field.type == pa.string() or needs_nanoseconds(field, values):
        return text
    if kind == "timestamp":
        return "datetime(6)" + (INSTANT if field.type.tz else "")
    return _NEW.get(kind, text)


def index_prefix(column: Column, parts: int) -> str:
    """An index holds only the start of long values."""
    if not re.fullmatch(r"\w*(char|text|binary|blob)", column.base):
        return ""
    most = _INDEXED_CHARACTERS // parts
    return f"({min(column.length or (column.size or 4 * most) // 4 or 1, most)})"


def is_long_key(keys: Sequence[Column]) -> bool:
    """Whether it may be too long for an ordinary index."""
    unbounded = any(re.search("text|blob|json", column.base) for column in keys)
    return unbounded or sum(4 * (c.length or 0) or c.size or 8 for c in keys) > _KEY_BYTES


def _number(field: pa.Field, values: Values, width: int) -> str | None:
    """None if it has too many digits."""
    if pa.types.is_integer(field.type):
        wide = "bigint" if integer_bits(field) <= 64 else "bigint unsigned"
        return {8: "smallint", 16: "smallint", 32: "int"}.get(integer_bits(field), wide)
    if digits := declared_digits(field):
        fits = digits[0] <= _MOST_DIGITS and digits[1] <= _MOST_PLACES
        return "decimal({},{})".format(*digits) if fits else None
    whole, places = digits_needed(field, values) or (_MOST_DIGITS + 1, 0)
    for precision, scale, most in (*(_COMPACT if width > _CROWDED else ()), *_ROOMY):
        if places <= most and whole <= precision - scale:
            return f"decimal({precision},{scale})"
    fits = places <= _MOST_PLACES and whole + places <= _MOST_DIGITS
    return f"decimal({_MOST_DIGITS},{places})" if fits else None
