"""The types of new columns."""

from collections.abc import Callable

import pyarrow as pa

from levada_toolkit.columns import Column, kind_of_type
from levada_toolkit.datasets.schema import roomy
from levada_toolkit.forms import simplified

OwnType = Callable[[pa.DataType], pa.DataType | None]
_DIGITS = 38
_UNSIGNED = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}


def is_list(arrow: pa.DataType) -> bool:
    return hasattr(arrow, "value_field") and not pa.types.is_map(arrow)


def reshaped(field: pa.Field, change: Callable[[pa.Field], pa.Field]) -> pa.Field:
    """A field with `change` applied to it and to every field within, and without large types."""
    arrow = field.type
    if pa.types.is_struct(arrow):
        arrow = pa.struct([reshaped(child, change) for child in arrow])
    elif pa.types.is_map(arrow):
        key = reshaped(arrow.key_field, change).with_nullable(False)
        arrow = pa.map_(key, reshaped(arrow.item_field, change))
    elif is_list(arrow):
        arrow = pa.list_(reshaped(arrow.value_field, change))
    else:
        arrow = simplified(Column(field, pa.nulls(0, arrow))).field.type
    return change(field.with_type(arrow))


def new_type(field: pa.Field, own: OwnType) -> pa.DataType:
    """For a column that is made for this field. What the format has no type for is text."""
    is_storable = True

    def stored(inner: pa.Field) -> pa.Field:
        nonlocal is_storable
        found = inner.type if pa.types.is_nested(inner.type) else _usual(inner.type, own)
        if found is not None and pa.types.is_struct(found):
            names = {child.name.casefold() for child in found}
            is_storable &= 0 < len(names) == found.num_fields
        elif found is None or pa.types.is_union(found):
            is_storable = False
        return pa.field(inner.name, found or pa.string())

    found = reshaped(roomy(field), stored).type
    return found if is_storable else pa.string()


def _usual(arrow: pa.DataType, own: OwnType) -> pa.DataType | None:
    kind = kind_of_type(arrow)
    if pa.types.is_unsigned_integer(arrow):
        arrow = _UNSIGNED[arrow.bit_width]
    elif pa.types.is_decimal(arrow):
        digits = max(arrow.precision - min(arrow.scale, 0), arrow.scale)
        return pa.decimal128(digits, max(arrow.scale, 0)) if digits <= _DIGITS else None
    elif kind == "timestamp":
        arrow = pa.timestamp("us", arrow.tz and "UTC")
    elif kind in ("date", "time", "binary"):
        arrow = {"date": pa.date32(), "time": pa.time64("us"), "binary": pa.binary()}[kind]
    elif kind in ("text", "json"):
        is_text = pa.types.is_string(arrow) or pa.types.is_null(arrow)
        return pa.string() if is_text or isinstance(arrow, pa.UuidType) else None
    return own(arrow)
