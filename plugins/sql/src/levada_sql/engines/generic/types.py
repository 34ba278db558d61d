"""Between SQLAlchemy's generic types and Arrow's."""

from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from levada.shape import Kind
from levada_sql.database import (
    Column,
    Values,
    decimal_size,
    decimal_type,
    integer_bits,
    needs_nanoseconds,
    time_unit,
)
from levada_toolkit.columns import kind_of

_KEY_CHARACTERS = 255
_MOST_DIGITS = 38
_TYPES: dict[Kind, tuple[Any, pa.DataType]] = {
    "boolean": (sa.Boolean, pa.bool_()),
    "integer": (sa.Integer, pa.int64()),
    "float": (sa.Float, pa.float64()),
    "decimal": (sa.Numeric, None),
    "timestamp": (sa.DateTime, None),
    "date": (sa.Date, pa.date32()),
    "time": (sa.Time, pa.time64("us")),
    "binary": ((sa.LargeBinary, sa.BINARY, sa.VARBINARY), pa.binary()),
    "json": (sa.JSON, None),
    "text": (object, pa.string()),
}


def column_of(name: str, type_: Any, declared: str, **more: Any) -> Column:
    kind, arrow = next((k, arrow) for k, (cls, arrow) in _TYPES.items() if isinstance(type_, cls))
    bare = declared.upper()
    if kind == "decimal" and type_.precision:
        arrow = decimal_type(type_.precision, type_.scale or 0)
    elif kind == "float" and bare == "REAL":
        arrow = pa.float32()
    elif kind == "text":
        more["length"] = getattr(type_, "length", None)
        if isinstance(type_, sa.Enum):
            more["labels"] = tuple(type_.enums)
        elif hasattr(type_, "values") or not isinstance(type_, sa.String):
            more["length"] = None  # That of a set's longest member, or a number of bits.
    elif kind in ("time", "timestamp"):
        given = getattr(type_, "precision", getattr(type_, "fsp", 6) or 0)
        more["places"] = places = 6 if given is None else given
        zone = "UTC" if type_.timezone or "OFFSET" in bare else None
        arrow = arrow or pa.timestamp(time_unit(places), zone)
    return Column(name, declared, bare.partition("(")[0].lower(), kind, arrow, **more)


def type_for(field: pa.Field, values: Values, keys: int, dialect: sa.Dialect) -> Any:
    """Text for whatever the dialect's generic types are not known to hold exactly."""
    kind = kind_of(field)
    text = sa.Unicode(_KEY_CHARACTERS) if keys else sa.UnicodeText()
    if field.type == pa.string() or needs_nanoseconds(field, values):
        return text
    if kind == "integer" and integer_bits(field) <= 64:
        return sa.BigInteger()
    if kind in ("integer", "decimal"):
        size = dialect.supports_native_decimal and decimal_size(field, values, _MOST_DIGITS)
        return sa.Numeric(*size) if size else text
    if kind in ("time", "timestamp"):
        zoned = bool(getattr(field.type, "tz", None))
        made = sa.Time() if kind == "time" else sa.DateTime(timezone=zoned)
        declared = made.compile(dialect)
        exact = (
            "TIME ZONE" in declared
            or "OFFSET" in declared
            or (declared == "TIMESTAMP" and not zoned)
        )
        return made if exact else text
    simple = {"boolean": sa.Boolean, "float": sa.Double, "date": sa.Date, "binary": sa.LargeBinary}
    return simple[kind]() if kind in simple else text


def bound_as(column: Column) -> Any:
    """JSON is bound as the text that it already is."""
    if column.kind in ("json", "text", "integer", "float", "decimal"):
        return None
    if column.kind == "timestamp":
        # Oracle's drivers send a plain DateTime without its fraction.
        bound = sa.TIMESTAMP if column.base.startswith("timestamp") else sa.DateTime
        return bound(timezone=bool(column.arrow.tz))
    return sa.LargeBinary() if column.kind == "binary" else _TYPES[column.kind][0]()
