"""Whole-column operations that work for every type of a table, nested ones too."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.binary import from_hex
from levada_toolkit.columns import Column
from levada_toolkit.columns.native import as_one_key
from levada_toolkit.fit import fit
from levada_toolkit.forms import native_text
from levada_toolkit.json import (
    items_of,
    member_named,
    members_of,
    owners_of,
    quote,
    value_texts,
    without_nulls,
)
from levada_toolkit.lakes.types import is_list
from levada_toolkit.strings import concatenated, only

_UUID = r"^(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$"
_NULL = r"^[ \t\r\n]*null[ \t\r\n]*$"
_TEXT = pa.field("", pa.string())


def rows_where(mask: pa.Array) -> list[int]:
    return pc.indices_nonzero(mask).to_pylist() if mask.true_count else []


def _comparable(values: pa.Array) -> pa.Array:
    """Arrow's own equality lacks nested types, and would take a NaN for a change."""
    arrow = values.type
    is_plain = not (pa.types.is_nested(arrow) or isinstance(arrow, pa.BaseExtensionType))
    if pa.types.is_floating(arrow):
        return values.view(pa.int64() if arrow.bit_width == 64 else pa.int32())
    return values if is_plain else native_text(values)


def differs(old: pa.Array, new: pa.Array) -> pa.Array:
    unequal = pc.not_equal(_comparable(old), _comparable(new))
    return (
        pc.coalesce(unequal, pc.xor(old.is_null(), new.is_null()))
        if unequal.null_count
        else unequal
    )


def key_of(columns: Sequence[pa.Array]) -> pa.Array:
    """One value for each row, which is equal where all columns are. A null equals a null."""
    columns = list(map(as_one_key, columns))
    if len(columns) == 1:
        key = _comparable(columns[0])
    else:
        texts = map(native_text, columns)
        parts = (concatenated(pc.binary_length(t).cast(pa.string()), ":", t) for t in texts)
        key = concatenated(*(part.fill_null("-") for part in parts))
    return key.cast(pa.large_string()) if key.type == pa.string() else key


def replaced(values: Any, mask: pa.Array, others: Any) -> Any:
    """An array or batch, with `others` in the places where `mask` is true."""
    count = len(values)
    places = pc.replace_with_mask(pa.arange(0, count), mask, pa.arange(count, count + len(others)))
    join = pa.concat_arrays if isinstance(values, pa.Array) else pa.concat_batches
    return join([values, others]).take(places)


def out_of_calendar(values: pa.Array) -> list[int]:
    """The rows beyond the years 1 to 9999, which are all that the formats' readers agree on."""
    if not (pa.types.is_date(values.type) or pa.types.is_timestamp(values.type)):
        return []
    kind = date if pa.types.is_date(values.type) else datetime
    low, high = pa.scalar(kind.min, values.type), pa.scalar(kind.max, values.type)
    return rows_where(pc.or_(pc.less(values, low), pc.greater(values, high)))


def is_fitted_here(arrow: pa.DataType) -> bool:
    """Whether `fit` lacks the type."""
    return bool(pa.types.is_nested(arrow) or isinstance(arrow, pa.UuidType))


def converted(column: Column, to: pa.DataType) -> tuple[pa.Array, set[int]]:
    """The values in another type, and the rows that would change. Text may be JSON."""
    if column.values.type == to:
        return column.values, set()
    if not is_fitted_here(to):
        fitted, misfits = fit(column, to)
        return fitted.values, set(misfits)
    texts = native_text(column.values)
    if pa.types.is_nested(to):
        return _from_json(only(pc.invert(pc.match_substring_regex(texts, _NULL)), texts), to)
    digits = pc.replace_substring(only(pc.match_substring_regex(texts, _UUID), texts), "-", "")
    values = pa.ExtensionArray.from_storage(to, from_hex(digits).cast(pa.binary(16)))
    return values, set(rows_where(pc.and_(texts.is_valid(), values.is_null())))


def _from_json(texts: pa.Array, to: pa.DataType) -> tuple[pa.Array, set[int]]:
    """As a nested type."""
    parts = items_of(texts) if is_list(to) else members_of(texts)
    nulls, owners = parts.is_null(), owners_of(parts)
    bad = set(rows_where(pc.and_(texts.is_valid(), nulls)))

    def child(field: pa.Field, raw: pa.Array, rows: pa.Array) -> pa.Array:
        if pa.types.is_nested(field.type):
            values, misfits = _from_json(without_nulls(raw), field.type)
        else:
            values, misfits = converted(Column(_TEXT, value_texts(raw)), field.type)
        misfits |= set() if field.nullable else set(rows_where(values.is_null()))
        bad.update(rows.take(pa.array(misfits, pa.int64())).drop_null().to_pylist())
        return values

    if pa.types.is_struct(to):
        is_known = pc.is_in(parts.keys, pa.array(to.names, pa.string()))
        bad.update(owners.filter(pc.invert(is_known)).to_pylist())
        rows = only(parts.is_valid(), pa.arange(0, len(parts)))
        children = [child(f, member_named(parts, f.name), rows) for f in to]
        return pa.StructArray.from_arrays(children, fields=list(to), mask=nulls), bad
    if is_list(to):
        items = child(to.value_field, parts.values, owners)
        return pa.ListArray.from_arrays(parts.offsets, items, to, mask=nulls), bad
    keys = child(to.key_field, quote(parts.keys), owners)
    items = child(to.item_field, parts.items, owners)
    if keys.null_count:  # Arrow has no such map, not even for a row that is to be dropped.
        is_bad = pc.is_in(pa.arange(0, len(texts)), pa.array(bad, pa.int64()))
        return _from_json(only(pc.invert(is_bad), texts), to)[0], bad
    return pa.MapArray.from_arrays(parts.offsets, keys, items, to, mask=nulls), bad
