"""JSON as the values of a list, struct, map or union column.

DuckDB's own cast would take each number through a float, and drop the keys that it does not know.
"""

import re
import weakref
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_duckdb import values
from levada_duckdb.types import NESTED, members
from levada_sql.database import Column, text_of
from levada_toolkit.columns import Column as Data
from levada_toolkit.fit import fit
from levada_toolkit.json import (
    begins,
    items_of,
    member_named,
    members_of,
    owners_of,
    quote,
    valid_json,
    value_texts,
    without_nulls,
)
from levada_toolkit.nonfinite import quoted_texts
from levada_toolkit.strings import concatenated, only


class Built(NamedTuple):
    array: pa.Array
    misfits: set[int]  # Their places hold nothing of use.


_checked: dict[tuple[int, str], Built] = {}  # Kept for the writing, for as long as their texts are.


def limits(column: Column, texts: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    built = _checked[id(texts), column.declared] = from_json(column, texts)
    weakref.finalize(texts, _checked.pop, (id(texts), column.declared), None)
    misfits = pa.array(built.misfits, pa.int64())
    wrong = pc.is_in(pa.arange(0, len(texts)), misfits)
    yield wrong, f"JSON that {column.declared[:200]} holds unchanged"


def from_json(column: Column, texts: pa.Array) -> Built:
    if built := _checked.pop((id(texts), column.declared), None):
        return built
    texts = quoted_texts(texts) if takes_nonfinite(column) else texts
    is_null = pc.match_substring_regex(texts, r"^[ \t\r\n]*null[ \t\r\n]*$")
    return _build(column, only(pc.invert(is_null), texts))


def takes_nonfinite(column: Column) -> bool:
    """Whether its text may have a bare NaN. In a member that is JSON, that would be a string."""
    has = partial(re.search, string=column.declared)
    return column.base in NESTED and bool(has("FLOAT|DOUBLE")) and not has(r"\b(JSON|VARIANT)\b")


def _rows(wrong: pa.Array) -> set[int]:
    return set(pc.indices_nonzero(wrong).to_pylist())


def _owners(parts: pa.Array, items: set[int]) -> set[int]:
    return set(owners_of(parts).take(pa.array(items, pa.int64())).to_pylist()) if items else set()


def _build(column: Column, texts: pa.Array) -> Built:
    if column.base not in NESTED:
        return _leaves(column, texts)
    is_list = column.base in ("list", "array")
    parts = items_of(texts) if is_list else members_of(texts)
    array, inner = (_list if is_list else _map if column.base == "map" else _record)(column, parts)
    return Built(array, _rows(pc.and_(texts.is_valid(), parts.is_null())) | inner)


def _list(column: Column, lists: pa.Array) -> Built:
    built = _build(members(column.declared)[0], without_nulls(lists.values))
    misfits = _owners(lists, built.misfits)
    if size := column.declared.rpartition("[")[2][:-1]:
        misfits |= _rows(pc.not_equal(pc.list_value_length(lists), int(size)))
    array = pa.ListArray.from_arrays(lists.offsets, built.array, mask=lists.is_null())
    return Built(array, misfits)


def _map(column: Column, maps: pa.Array) -> Built:
    key, value = members(column.declared)
    keys = from_json(key, maps.keys) if key.base in NESTED else _build(key, quote(maps.keys))
    found = _build(value, without_nulls(maps.items))
    # Two names may be one key, as 1 and 1.0 are.
    pairs = concatenated(owners_of(maps).cast(pa.string()), ":", text_of(keys.array))
    firsts = pc.index_in(pairs, pairs)
    repeats = pc.or_kleene(pairs.is_null(), pc.not_equal(firsts, pa.arange(0, len(pairs))))
    if misfits := _owners(maps, keys.misfits | found.misfits | _rows(repeats)):
        # Arrow takes no null for a key.
        return Built(pa.nulls(len(maps), pa.map_(keys.array.type, found.array.type)), misfits)
    array = pa.MapArray.from_arrays(maps.offsets, keys.array, found.array, mask=maps.is_null())
    return Built(array, misfits)


def _record(column: Column, maps: pa.Array) -> Built:
    """A struct or tuple; or a union, which is an object with one key."""
    parts = members(column.declared)
    names = [part.name for part in parts]
    numbers = pc.index_in(maps.keys, pa.array(names, pa.string()))
    misfits = _owners(maps, _rows(numbers.is_null()))
    given = (without_nulls(member_named(maps, name)) for name in names)
    built = list(map(_build, parts, given))
    arrays = [each.array for each in built]
    if column.base == "union":  # DuckDB casts a struct that starts with the member's number.
        starts = maps.offsets[:-1]
        has_one = pc.equal(pc.subtract(maps.offsets[1:], starts), 1)
        misfits |= _rows(pc.and_not(maps.is_valid(), has_one))
        tags = numbers.take(only(has_one, starts)).cast(pa.uint8())
        arrays, names = [tags, *arrays], [values.UNION_TAG, *names]
    array = pa.StructArray.from_arrays(arrays, names, mask=maps.is_null())
    return Built(array, misfits.union(*(each.misfits for each in built)))


def _leaves(column: Column, raw: pa.Array) -> Built:
    """By the rules for a column of their type."""
    array = texts = valid_json(raw) if column.kind == "json" else value_texts(raw)
    # A number or `true` may look like base64.
    misfits = _rows(pc.invert(begins(raw, '"'))) if column.kind == "binary" else set[int]()
    if column.arrow is not None:
        (_, array), unfit = fit(Data(pa.field("", pa.string()), texts), column.arrow)
        if column.kind in values.TEMPORAL:  # As text, which may also be `infinity`.
            array = pc.coalesce(text_of(array), texts)
        else:
            misfits.update(unfit)
    for wrong, _ in values.limits(column, array):
        misfits |= _rows(wrong)
    return Built(values.encoded(column, array), misfits)
