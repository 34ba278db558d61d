"""Whole-column operations that work for every type of a table, nested ones too."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import accumulate
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Column
from levada_toolkit.columns.native import as_one_key
from levada_toolkit.fit import fit
from levada_toolkit.forms import native_text
from levada_toolkit.lakes.types import is_list
from levada_toolkit.strings import concatenated, each

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw] | None)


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
        return _from_json(
            [text if text is None else text.encode() for text in texts.to_pylist()], to
        )
    values = pa.ExtensionArray.from_storage(to, each(texts, _uuid, pa.binary(16)))
    return values, set(rows_where(pc.and_(texts.is_valid(), values.is_null())))


def _uuid(text: str) -> bytes | None:
    with suppress(ValueError):
        return found.bytes if str(found := UUID(text)) == text.lower() else None
    return None


def _from_json(raws: Sequence[Any], to: pa.DataType) -> tuple[pa.Array, set[int]]:
    if not pa.types.is_nested(to):
        texts = pa.array(list(map(_scalar, raws)), pa.string())
        return converted(Column(pa.field("", texts.type), texts), to)
    parts, bad = list[Any](), set[int]()
    for row, raw in enumerate(raws):
        try:
            parts.append(None if raw is None else (_ARRAY if is_list(to) else _OBJECT).decode(raw))
        except msgspec.DecodeError:
            parts.append(None)
            bad.add(row)
    nulls = pa.array([part is None for part in parts], pa.bool_())

    def child(field: pa.Field, items: list[Any], owners: Sequence[int]) -> pa.Array:
        values, misfits = _from_json(items, field.type)
        misfits |= set() if field.nullable else set(rows_where(values.is_null()))
        bad.update(owners[at] for at in misfits if parts[owners[at]] is not None)
        return values

    if pa.types.is_struct(to):
        names, rows = {field.name for field in to}, range(len(parts))
        bad.update(row for row in rows if parts[row] and not parts[row].keys() <= names)
        children = [child(f, [(part or {}).get(f.name) for part in parts], rows) for f in to]
        return pa.StructArray.from_arrays(children, fields=list(to), mask=nulls), bad
    offsets = pa.array([0, *accumulate(len(part or ()) for part in parts)], pa.int32())
    owners = [row for row, part in enumerate(parts) for _ in part or ()]
    if is_list(to):
        items = child(to.value_field, [item for part in parts for item in part or ()], owners)
        return pa.ListArray.from_arrays(offsets, items, to, mask=nulls), bad
    pairs = [pair for part in parts for pair in (part or {}).items()]
    keys = child(to.key_field, [msgspec.json.encode(key) for key, _ in pairs], owners)
    items = child(to.item_field, [item for _, item in pairs], owners)
    if keys.null_count:  # Arrow has no such map, not even for a row that is to be dropped.
        return _from_json([None if r in bad else raw for r, raw in enumerate(raws)], to)[0], bad
    return pa.MapArray.from_arrays(offsets, keys, items, to, mask=nulls), bad


def _scalar(raw: Any) -> str | None:
    text = "null" if raw is None else bytes(raw).decode()
    return msgspec.json.decode(text) if text[0] == '"' or text == "null" else text
