"""The Arrow type for a column that has come in several."""

from collections.abc import Sequence

import pyarrow as pa

from levada_toolkit.columns import meta_of

_UNITS = ("s", "ms", "us", "ns")


def common_type(fields: Sequence[pa.Field]) -> pa.DataType:
    """A type that holds every value of these fields, or None."""
    fields = [field for field in fields if not pa.types.is_null(field.type)] or fields
    found, types = list(dict.fromkeys(field.type for field in fields)), pa.types
    if len(found) == 1:
        return found[0]
    if all(types.is_integer(t) and t != pa.uint64() for t in found):
        return pa.int64()
    if all(map(types.is_decimal, found)):
        scale = max(t.scale for t in found)
        precision = max(t.precision - t.scale for t in found) + scale
        return pa.decimal128(precision, scale) if precision <= 38 else None
    if all(map(types.is_time, found)) or all(map(types.is_duration, found)):
        return max(found, key=lambda t: _UNITS.index(t.unit))
    if all(types.is_timestamp(t) and bool(t.tz) == bool(found[0].tz) for t in found):
        units, zones = {t.unit for t in found}, {t.tz for t in found}
        zone = "UTC" if len(zones) > 1 else zones.pop()
        # Nanoseconds span few years, so beside another unit the values' text decides.
        if len(units) == 1 or "ns" not in units:
            return pa.timestamp(max(units, key=_UNITS.index), zone)
    # A sheet's column is one of dates only because all of its cells are midnights.
    if {*found} == {pa.date32(), pa.timestamp("us")} and all(meta_of(f).inferred for f in fields):
        return pa.timestamp("us")
    if all(map(types.is_list, found)):
        item = _common_field([t.value_field for t in found])
        return item and pa.list_(item)
    if all(types.is_struct(t) and len(set(t.names)) == len(t) for t in found):
        names = dict.fromkeys(name for t in found for name in t.names)
        members = [_common_field([t.field(n) for t in found if n in t.names]) for n in names]
        return pa.struct(members) if all(members) else None
    return None


def _common_field(fields: Sequence[pa.Field]) -> pa.Field:
    typed = [field for field in fields if not pa.types.is_null(field.type)] or fields
    is_alike = all(meta_of(field) == meta_of(typed[0]) for field in typed)
    common = common_type(typed) if is_alike else None
    return None if common is None else typed[0].with_type(common).with_nullable(True)


def has_ticks(arrow: pa.DataType) -> bool:
    """Whether it holds durations or timestamps, which a finer unit may have no room for."""
    inner = (arrow.field(index).type for index in range(arrow.num_fields))
    return pa.types.is_duration(arrow) or pa.types.is_timestamp(arrow) or any(map(has_ticks, inner))
