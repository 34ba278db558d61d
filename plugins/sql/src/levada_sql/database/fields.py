"""What a source's field needs of a new column, whatever the engine."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database.model import places_of
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import kind_of, kind_of_type, meta_of
from levada_toolkit.fit import fit

Values = Callable[[], Iterator[pa.Array]]  # A field's values, in an extra pass over the source.
_SPARE_PLACES = 10  # For later loads.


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


def digits_needed(field: pa.Field, values: Values) -> tuple[int, int] | None:
    """Before and after the point, for integers and decimals; None if one is not plain digits."""
    if pa.types.is_integer(field.type):
        return len(str(2**field.type.bit_width)), 0
    if pa.types.is_decimal(field.type):
        precision, scale = meta_of(field).digits or field.type.precision, field.type.scale
        return max(precision - scale, 0), max(scale, 0)
    whole = places = 0
    for texts in values():
        parts = pc.extract_regex(texts, r"^-?(?P<whole>\d+)(?:\.(?P<places>\d+))?$")
        if parts.null_count > texts.null_count:
            return None
        before, after = (pc.max(pc.binary_length(part)).as_py() or 0 for part in parts.flatten())
        whole, places = max(whole, before), max(places, after)
    return whole, places


def decimal_size(field: pa.Field, values: Values, most: int) -> tuple[int, int] | None:
    """A precision of at most `most`, and a scale, that hold the field's numbers."""
    if (declared := declared_digits(field)) and declared[0] <= most:
        return declared
    if (needed := digits_needed(field, values)) is None or sum(needed) > most:
        return None
    whole, places = needed
    roomy = max(_SPARE_PLACES, places + _SPARE_PLACES // 2) if kind_of(field) == "decimal" else 0
    return most, max(places, min(roomy, (most - whole + places) // 2))


def declaration(field: pa.Field, values: Values, types: Mapping[str, pa.DataType]) -> str:
    """The first of these types that holds a field's values, or else the first for text."""
    kind, own = kind_of(field), field.type
    for name, arrow in types.items() if own != pa.string() else ():
        if pa.types.is_decimal(arrow) and kind in ("integer", "decimal"):
            if size := decimal_size(field, values, arrow.precision):
                return "{}({},{})".format(name, *size)
        elif kind_of_type(arrow) != kind:
            continue
        elif kind == "integer":
            signed = pa.types.is_signed_integer(arrow)
            if own == arrow or (signed and integer_bits(field) <= arrow.bit_width):
                return name
        elif kind == "float":
            if own.bit_width <= arrow.bit_width:
                return name
        elif bool(getattr(own, "tz", None)) == bool(getattr(arrow, "tz", None)) and (
            places_of(own) == places_of(arrow) or all_fit(field, values, arrow)
        ):
            return name
    return next(name for name, arrow in types.items() if arrow == pa.string())
