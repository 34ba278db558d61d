"""What a source's field needs of a new column, whatever the engine."""

import pyarrow as pa

from levada_sql.database.base import Values
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import kind_of, meta_of
from levada_toolkit.fit import fit


def native_type(field: pa.Field, engine: str) -> str | None:
    """The field's own type, if it comes from this engine. Files can say anything here."""
    source, colon, declared = (meta_of(field).native or "").partition(":")
    return declared if colon and source == engine else None


def is_uuid(field: pa.Field) -> bool:
    return (meta_of(field).native or "").lower().rpartition(":")[2] == "uuid"


def all_fit(field: pa.Field, values: Values, to: pa.DataType) -> bool:
    return not any(fit(Data(field, part), to).misfits for part in values())


def needs_nanoseconds(field: pa.Field, values: Values) -> bool:
    if getattr(field.type, "unit", "") != "ns":
        return False
    is_time = kind_of(field) == "time"
    coarser = pa.time64("us") if is_time else pa.timestamp("us", field.type.tz)
    return not all_fit(field, values, coarser)


def integer_bits(field: pa.Field) -> int:
    """The width of the signed integer that it needs; more than 64 if none is enough."""
    if not pa.types.is_integer(field.type):
        return 128
    return int(field.type.bit_width * (1 if pa.types.is_signed_integer(field.type) else 2))


def declared_digits(field: pa.Field) -> tuple[int, int] | None:
    """The precision and scale of a decimal whose source fixes them."""
    if meta_of(field).inferred or not pa.types.is_decimal(field.type) or field.type.scale < 0:
        return None
    return max(field.type.precision, field.type.scale), field.type.scale
