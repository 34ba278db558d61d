"""What other programs say of Arrow data in its metadata: pandas' index, and extension types."""

import datetime as dt
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_toolkit.columns import Column
from levada_toolkit.strings import concatenated

__all__ = [
    "RangeIndex",
    "UnknownType",
    "interpreted",
    "pandas_metadata",
    "range_index",
    "with_leaves",
]

# What these store is their value as it is usually exchanged.
_AS_STORED = (
    *("arrow.json", "arrow.uuid", "arrow.opaque", "arrow.fixed_shape_tensor"),
    *("arrow.variable_shape_tensor", "geoarrow.", "ogc.wkb", "datasets.", "google:sqlType:"),
)
_WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
# The unit of each period within a day, under its present and its former name.
_UNITS = {"h": "h", "H": "h", "min": "min", "T": "min", "s": "s", "S": "s"}
_UNITS |= {"ms": "ms", "L": "ms", "us": "us", "U": "us", "ns": "ns", "N": "ns"}
_LISTS = {pa.ListType: pa.list_, pa.LargeListType: pa.large_list}
_LISTS |= {pa.ListViewType: pa.list_view, pa.LargeListViewType: pa.large_list_view}
_SAID = b"ARROW:extension:metadata"
_EPOCH_WEEKDAY = dt.date(1970, 1, 1).weekday()


class UnknownType(LevadaError):
    """What such a column stores may mean anything, so it is not passed on as its value."""

    @classmethod
    def of(cls, column: str, kind: str) -> "UnknownType":
        return cls(
            f'column "{column}" has the type {kind}, which Levada does not know. '
            "Leave it out with `exclude`, or write it again in a plain type."
        )


class RangeIndex(NamedTuple):
    """A named index of evenly spaced integers, which pandas stores as no column."""

    name: str
    values: range

    def column(self, first: int, rows: int) -> Column:
        """Its values for the rows from `first`, counted from 0."""
        part = self.values[first : first + rows]
        values = pa.arange(part.start, part.stop, part.step)
        return Column(pa.field(self.name, values.type), values)


def pandas_metadata(schema: pa.Schema) -> dict[str, Any]:
    """What pandas noted of a dataframe; empty for other data."""
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[b"pandas"]))
    return {}


def range_index(schema: pa.Schema) -> RangeIndex | None:
    """The index that only the metadata holds. One without a name merely counts the rows."""
    for index in pandas_metadata(schema).get("index_columns") or ():
        if isinstance(index, dict) and index.get("name") is not None:
            return RangeIndex(
                str(index["name"]), range(index["start"], index["stop"], index["step"])
            )
    return None


def with_leaves(column: Column, convert: Callable[[Column], pa.Array]) -> Column:
    """The column with each of its innermost arrays converted, in the order of its type."""
    field, values = column
    if isinstance(values, pa.ExtensionArray) and values.type.storage_type.num_fields:
        values = values.storage
    if not values.type.num_fields:
        changed = convert(column)
    else:
        changed = _with_children(values, lambda child: with_leaves(child, convert))
    return column if changed is values else Column(field.with_type(changed.type), changed)


def _with_children(values: pa.Array, convert: Callable[[Column], Column]) -> pa.Array:
    arrow, is_struct = values.type, pa.types.is_struct(values.type)
    parts = map(values.field, range(arrow.num_fields)) if is_struct else [values.values]
    old = [Column(arrow.field(index), part) for index, part in enumerate(parts)]
    new = list(map(convert, old))
    if all(one.values is other.values for one, other in zip(old, new, strict=True)):
        return values
    fields, arrays = zip(*new, strict=True)
    if is_struct:
        return pa.StructArray.from_arrays(arrays, fields=fields, mask=values.is_null())
    if pa.types.is_map(arrow):
        changed = pa.map_(*fields[0].type)
    elif pa.types.is_fixed_size_list(arrow):
        changed = pa.list_(fields[0], arrow.list_size)
    else:
        changed = _LISTS[type(arrow)](fields[0])
    buffers = values.buffers()[: arrow.num_buffers]
    return pa.Array.from_buffers(changed, len(values), buffers, -1, values.offset, list(arrays))


def interpreted(column: Column) -> Column:
    """With extension types as the values that they mean. Raises UnknownType."""
    return _interpreted(column, column.field.name)


def _interpreted(column: Column, label: str) -> Column:
    field, values = column
    arrow, metadata = values.type, field.metadata or {}
    if pa.types.is_dictionary(arrow) and isinstance(arrow.value_type, pa.BaseExtensionType):
        return _interpreted(
            Column(field.with_type(arrow.value_type), values.dictionary_decode()), label
        )
    # A type is a class where its library is loaded, and else only a note on its field.
    name = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
    name, stored = getattr(arrow, "extension_name", name), getattr(values, "storage", values)
    is_class = isinstance(arrow, pa.ExtensionType)
    said = arrow.__arrow_ext_serialize__() if is_class else metadata.get(_SAID, "")
    if name == "pandas.period":
        changed = _period_texts(stored.cast(pa.int64()), json.loads(said)["freq"], label)
    elif name == "pandas.interval":
        parts = [*stored.flatten(), pa.repeat(json.loads(said)["closed"], len(stored))]
        changed = pa.StructArray.from_arrays(
            parts, ["left", "right", "closed"], mask=stored.is_null()
        )
    elif name == "arrow.bool8":
        changed = stored.cast(pa.bool_())
    elif name and not name.startswith(_AS_STORED):
        raise UnknownType.of(label, name)
    elif pa.types.is_struct(arrow) or hasattr(arrow, "value_field") or pa.types.is_map(arrow):
        changed = _with_children(values, lambda child: _interpreted(child, label))
    else:
        return column
    if changed is values:
        return column
    return Column(pa.field(field.name, changed.type, field.nullable), changed)


def _period_texts(ordinals: pa.Array, frequency: str, label: str) -> pa.Array:
    """As pandas prints them. An ordinal counts the periods since the one of 1 January 1970."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")

    def days(numbers: pa.Array) -> pa.Array:
        return numbers.cast(pa.int32()).view(pa.date32()).cast(pa.string())

    def divided(numbers: pa.Array, size: int) -> tuple[pa.Array, pa.Array]:
        whole = pc.floor(pc.divide(numbers, float(size))).cast(pa.int64())
        return whole, pc.subtract(numbers, pc.multiply(whole, size))

    if per_year := {"Y": 1, "A": 1, "Q": 4, "M": 12}.get(unit):
        years, part = divided(ordinals, per_year)
        year, part = pc.add(years, 1970).cast(pa.string()), pc.add(part, 1).cast(pa.string())
        year = pc.utf8_lpad(year, 4, "0")
        if unit == "M":
            return concatenated(year, "-", pc.utf8_lpad(part, 2, "0"))
        return concatenated(year, "Q", part) if unit == "Q" else year
    if unit == "W" and (anchor or "SUN") in _WEEKDAYS:
        ends_on = (_WEEKDAYS.index(anchor or "SUN") + 1) % 7
        last = pc.add(pc.multiply(ordinals, 7), ends_on - _EPOCH_WEEKDAY - 1)
        return concatenated(days(pc.subtract(last, 6)), "/", days(last))
    if unit == "B":
        weeks, weekday = divided(pc.add(ordinals, _EPOCH_WEEKDAY), 5)
        return days(pc.add(pc.multiply(weeks, 7), pc.subtract(weekday, _EPOCH_WEEKDAY)))
    if unit == "D":
        return days(ordinals)
    if unit not in _UNITS:
        raise UnknownType.of(label, f"pandas.period[{frequency}]")
    if seconds := {"h": 3600, "min": 60}.get(_UNITS[unit]):
        moments = pc.multiply_checked(ordinals, seconds).view(pa.timestamp("s"))
        return pc.utf8_slice_codeunits(moments.cast(pa.string()), 0, -len(":00"))
    return ordinals.view(pa.timestamp(_UNITS[unit])).cast(pa.string())
