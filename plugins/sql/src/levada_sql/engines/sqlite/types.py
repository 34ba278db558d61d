"""SQLite's declared types, which it does not enforce itself."""

import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from levada.shape import Kind
from levada_sql.database import (
    ANY_DECIMAL,
    Column,
    Values,
    all_fit,
    decimal_type,
    declared_digits,
    integer_bits,
    native_type,
    text_of,
)
from levada_toolkit.columns import kind_of, meta_of
from levada_toolkit.strings import cast_or_null, only
from levada_toolkit.threads import ordered_map

# SQLite would turn text such as 1.10 into a number in a column without TEXT in its type.
DECIMAL_TEXT, JSON_TEXT = "DECIMAL_TEXT", "JSON_TEXT"
_FLOAT_DIGITS = 15
_NEW: dict[Kind, str] = {
    "boolean": "BOOLEAN",
    "float": "REAL",
    "date": "DATE",
    "time": "TIME",
    "binary": "BLOB",
    "json": JSON_TEXT,
    "text": "TEXT",
}
# In the order of SQLite's rules of affinity, after the names that say more than those.
_RULES: tuple[tuple[str, Kind, pa.DataType], ...] = (
    (r"^decimal_text$", "decimal", None),
    (r"^json", "json", None),
    (r"^bool(ean)?$", "boolean", pa.bool_()),
    (r"^date$", "date", pa.date32()),
    (r"^time$", "time", pa.time64("us")),
    (r"^(timestamptz|timestamp with time zone)$", "timestamp", pa.timestamp("us", "UTC")),
    (r"^(datetime|timestamp)", "timestamp", pa.timestamp("us")),
    (r"^(interval|point)$", "text", None),
    (r"int", "integer", pa.int64()),
    (r"char|clob|text", "text", pa.string()),
    (r"blob", "binary", pa.binary()),
    (r"real|floa|doub", "float", pa.float64()),
    (r"^(numeric|decimal|number|money)$", "decimal", None),
    (r"", "text", None),
)


def column_of(name: str, declared: str) -> Column:
    base = declared.partition("(")[0].strip().lower()
    sizes = [int(size) for size in re.findall(r"\d+", declared.partition("(")[2])]
    _, kind, arrow = next(rule for rule in _RULES if re.search(rule[0], base))
    if kind == "decimal" and sizes:
        arrow = decimal_type(sizes[0], sizes[1] if len(sizes) > 1 else 0)
    length = sizes[0] if sizes and arrow == pa.string() else None
    return Column(name, declared, base, kind, arrow, length)


def keeps_text(column: Column) -> bool:
    """Whether text that looks like a number stays text in it."""
    return "int" not in column.base and bool(re.search("char|clob|text|blob|^$", column.base))


def strict_name(column: Column) -> str:
    """The type for a new column in a STRICT table, which allows no other names."""
    if column.declared in ("INTEGER", "REAL", "BLOB", "TEXT"):
        return column.declared
    return "TEXT" if "TEXT" in column.declared else "ANY"


def declaration(field: pa.Field, values: Values) -> str:
    kind, meta = kind_of(field), meta_of(field)
    native = native_type(field, "sqlite")
    if native is not None and re.fullmatch(r"[\w ]*(\([-+\d, ]+\))?", native):
        return "" if native.lower() == "any" else native
    if meta.empty and kind == "text":
        return ""  # Without a type, it keeps whatever later loads bring.
    if kind == "timestamp" and pa.types.is_timestamp(field.type):
        return "TIMESTAMPTZ" if field.type.tz else "TIMESTAMP"
    if kind == "integer":
        fits = integer_bits(field) <= 64 or all_fit(field, values, pa.int64())
        return "INTEGER" if fits else DECIMAL_TEXT
    if kind != "decimal":
        return _NEW.get(kind, "TEXT")
    digits = declared_digits(field)
    needed = digits[0] if digits else meta.digits
    if 0 < needed <= _FLOAT_DIGITS or _prints_back(values):
        return "DECIMAL({},{})".format(*digits) if digits else "REAL"
    return DECIMAL_TEXT


def _prints_back(values: Values) -> bool:
    """A float holds 0.10000000000000001, but would give it back as 0.1."""
    for found in ordered_map(lambda part: maybe_inexact(part).drop_null(), values()):
        for text in found:
            if (exact := Decimal(text.as_py())).is_finite() and Decimal(
                repr(float(exact))
            ) != exact:
                return False
    return True


def maybe_inexact(numbers: pa.Array) -> pa.Array:
    """The text of each number, or null where a float is seen to print back as the same number."""

    def digits(texts: pa.Array) -> pa.Array:
        return pc.ascii_trim(pc.replace_substring_regex(texts, r"[eE].*|[-.]", ""), "0")

    texts = text_of(numbers)
    printed = cast_or_null(texts, pa.float64()).cast(pa.string()).fill_null("?")
    bare = pc.ascii_rtrim(texts, "0.")
    if not (differs := pc.not_equal(bare, printed).fill_null(False)).true_count:
        return pa.nulls(len(texts), pa.string())
    # The two are so close that the same digits mean the same number, whatever the spelling.
    other = pc.not_equal(digits(texts.filter(differs)), digits(printed.filter(differs)))
    return only(pc.replace_with_mask(differs, differs, other), texts)


def number_of(text: str) -> int | float | str:
    exact = Decimal(text)
    if exact.is_nan():
        return text
    if -(2**63) <= exact < 2**63 and exact == int(exact):
        return int(exact)
    return float(exact) if Decimal(repr(float(exact))) == exact else text


def would_round(text: str) -> bool:
    return isinstance(number_of(text), str) and not Decimal(text).is_nan()


def is_wrapped(column: Column) -> bool:
    """JSON tells 1 from "1", so that each value of a mixed column keeps its storage class."""
    return column.as_text and column.declared != DECIMAL_TEXT


def wanted(field: pa.Field, column: Column) -> pa.DataType:
    kind = kind_of(field)
    if column.verbatim:
        return pa.json_() if is_wrapped(column) else pa.string() if column.as_text else None
    if not column.base or (kind, column.kind) == ("boolean", "integer"):
        return None
    if kind == column.kind and kind in ("timestamp", "time"):
        return None  # Stored as text, which holds any precision, with or without an offset.
    if column.kind == "decimal" and column.arrow is None:
        return None if kind in ("integer", "decimal", "float") else ANY_DECIMAL
    if column.kind == "json":
        return pa.json_()
    return column.arrow or (None if kind in ("integer", "float") else pa.string())
