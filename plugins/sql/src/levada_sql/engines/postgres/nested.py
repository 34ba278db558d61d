"""Finds the plain values inside arrays, ranges, shapes and composite values."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada_sql.database import Column, text_of
from levada_sql.engines.postgres.copy import MOST_DIMENSIONS, array_literals, holds_json, json_items
from levada_sql.engines.postgres.types import column_of
from levada_toolkit.json import begins, items_of, owners_of, value_texts
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import each, only

_PARTS = """LATERAL (
    SELECT typbasetype, typtypmod, 0 FROM pg_type WHERE oid = used.type AND typtype = 'd'
    UNION ALL SELECT typelem, -1, 0 FROM pg_type WHERE oid = used.type AND typelem <> 0
    UNION ALL SELECT rngsubtype, -1, 0 FROM pg_range WHERE rngtypid = used.type
    UNION ALL SELECT atttypid, atttypmod, attnum FROM pg_type JOIN pg_attribute
        ON attrelid = typrelid WHERE oid = used.type AND attnum > 0 AND NOT attisdropped
    ) AS part(type, mod, place)"""
# For the table `c`: by the name of each type that a user has made, its sort and what it holds.
OWN_TYPES = f"""WITH RECURSIVE used(type) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384
        UNION SELECT part.type FROM used, {_PARTS} WHERE part.type >= 16384)
    SELECT json_object_agg(format_type(used.type, NULL), json_build_array(
        (SELECT typtype FROM pg_type WHERE oid = used.type),
        (SELECT json_agg(format_type(part.type, mod) ORDER BY place) FROM {_PARTS}))) FROM used"""
_BUILT_IN = {
    "ts(multi)?range": "timestamp without time zone",
    "tstz(multi)?range": "timestamp with time zone",
    "date(multi)?range": "date",
    "point|line|lseg|box|path|polygon|circle": "double precision",
}
_QUOTED = r'"((?:[^"\\]|\\.|"")*)"'
_ELEMENT = lazy(rf'{_QUOTED}|([^\s,;{{}}"][^,;{{}}]*)', re.DOTALL)
_BOUND = lazy(rf'{_QUOTED}|([^\s,{{}}()<>\[\]"][^,{{}}()<>\[\]]*)', re.DOTALL)
_FIELD = lazy(rf"(?:{_QUOTED}|([^,]*)),", re.DOTALL)


def with_parts(column: Column, own: Mapping[str, Any]) -> Column:
    """`own` is the answer to OWN_TYPES."""
    sort, held = own.get(re.sub(r"\([^()]*\)$", "", column.declared), ("", None))
    if column.base == "array":
        sort, held = "", [column.declared.removesuffix("[]")]
    if sort == "b":  # An extension's.
        return evolve(column, opaque=True)
    held = held or [part for name, part in _BUILT_IN.items() if re.fullmatch(name, column.declared)]
    parts = tuple(with_parts(column_of(column.name, declared), own) for declared in held)
    return parts[0] if sort == "d" else evolve(column, parts=parts, is_record=sort == "c")


def _holds(column: Column, wanted: Callable[[Column], bool]) -> bool:
    return any(_holds(part, wanted) for part in column.parts) if column.parts else wanted(column)


def leaves(
    column: Column, values: pa.Array, wanted: Callable[[Column], bool]
) -> Iterator[tuple[Column, pa.Array, pa.Array]]:
    """Each `wanted` type that it is or holds, with the texts of that type, and the row of each."""
    if not _holds(column, wanted):
        return
    texts = text_of(values)
    if not column.parts:
        yield column, texts, pa.arange(0, len(texts))
    for place, part in enumerate(column.parts):
        if _holds(part, wanted):
            for held, owners in _held(column, place, texts):
                for leaf, found, rows in leaves(part, held, wanted):
                    yield leaf, found, owners.take(rows)


def _held(column: Column, place: int, texts: pa.Array) -> Iterator[tuple[pa.Array, pa.Array]]:
    """What the texts have for one of the column's parts, and the row of each."""
    if column.base == "array":
        lists, rows = json_items(texts, column), pa.arange(0, len(texts))
        texts = array_literals(only(lists.is_null(), texts), column)
        for _ in range(MOST_DIMENSIONS):
            raw, rows = lists.values, rows.take(owners_of(lists))
            if holds_json(column):
                yield raw, rows
                break
            items = value_texts(only(pc.invert(inner := begins(raw, "[")), raw))
            yield only(pc.invert(pc.match_substring_regex(items, "^(?i:null)?$")), items), rows
            if not inner.true_count:
                break
            lists = items_of(only(inner, raw))
    if texts.null_count < len(texts):
        lists = each(texts, partial(_split, column, place), pa.list_(pa.string()))
        yield lists.flatten(), pc.list_parent_indices(lists)


def _split(column: Column, place: int, text: str) -> list[str]:
    """What a text has for one of the column's parts. The server refuses a malformed one."""
    if column.is_record:
        found = _FIELD.findall(f"{text.strip()[1:-1]},")[place : place + 1]
    elif column.base == "array":
        found = _ELEMENT.findall(re.sub(r"^\s*(\[[-\d:]+\])+=", "", text))
    else:
        found = _BOUND.findall(text)
    items = (bare.strip() or re.sub(r'\\(.)|"(")', r"\1\2", quoted) for quoted, bare in found)
    return [item for item in items if item.upper() not in ("", "NULL")]
