"""JSON as the values of a list, struct, map or union column.

DuckDB's own cast would take each number through a float, and drop the keys that it does not know.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_duckdb import values
from levada_duckdb.types import NESTED, members
from levada_sql.database import Column, text_of
from levada_toolkit.columns import Column as Data
from levada_toolkit.fit import fit
from levada_toolkit.strings import cast_or_null


class Built(NamedTuple):
    array: pa.Array
    misfits: set[int]  # Their places hold nothing of use.


class _Number(str):
    """As it was written."""


class _Object(tuple[tuple[str, Any], ...]):
    """Its keys and values in order, with any repeated key."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, object_pairs_hook=_Object)
_INVALID = object()


def limits(column: Column, texts: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    misfits = pa.array(from_json(column, texts).misfits, pa.int64())
    wrong = pc.is_in(pa.arange(0, len(texts)), misfits)
    yield wrong, f"JSON that {column.declared[:200]} holds unchanged"


def from_json(column: Column, texts: pa.Array) -> Built:
    return _build(column, [text and _decoded(text) for text in texts.to_pylist()])


def _decoded(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return _INVALID


def _json(node: Any) -> str:
    if isinstance(node, _Object):
        return "{" + ",".join(f"{_json(key)}:{_json(value)}" for key, value in node) + "}"
    if isinstance(node, list):
        return "[" + ",".join(map(_json, node)) + "]"
    return node if isinstance(node, _Number) else json.dumps(node, ensure_ascii=False)


def _build(column: Column, nodes: Sequence[Any]) -> Built:
    if column.base not in NESTED:
        return _leaves(column, nodes)
    is_list = column.base in ("list", "array")
    misfits = {
        row
        for row, node in enumerate(nodes)
        if node is not None and type(node) is not (list if is_list else _Object)
    }
    nodes = [None if row in misfits else node for row, node in enumerate(nodes)]
    nulls = pa.array([node is None for node in nodes], pa.bool_())
    build = _repeated if is_list or column.base == "map" else _record
    array, inner = build(column, nodes, nulls)
    return Built(array, misfits | inner)


def _repeated(column: Column, nodes: Sequence[Any], nulls: pa.Array) -> Built:
    """A list, an array or a map."""
    owners = [row for row, node in enumerate(nodes) for _ in node or ()]
    items = [item for node in nodes for item in node or ()]
    offsets = pa.array(accumulate((len(node or ()) for node in nodes), initial=0), pa.int32())
    if column.base != "map":
        built = _build(members(column.declared)[0], items)
        misfits = {owners[item] for item in built.misfits}
        if size := column.declared.rpartition("[")[2][:-1]:
            misfits.update(r for r, n in enumerate(nodes) if n is not None and len(n) != int(size))
        return Built(pa.ListArray.from_arrays(offsets, built.array, mask=nulls), misfits)
    key, value = members(column.declared)
    names = [_decoded(name) if key.base in NESTED else name for name, _ in items]
    keys, found = _build(key, names), _build(value, [item for _, item in items])
    misfits = {owners[item] for item in keys.misfits | found.misfits}
    misfits.update(_repeats(zip(owners, text_of(keys.array).to_pylist(), strict=True)))
    if misfits:  # Arrow takes no null for a key.
        return Built(pa.nulls(len(nodes), pa.map_(keys.array.type, found.array.type)), misfits)
    return Built(pa.MapArray.from_arrays(offsets, keys.array, found.array, mask=nulls), misfits)


def _repeats(keys: Iterator[tuple[int, str | None]]) -> Iterator[int]:
    seen = set()
    for row, key in keys:
        if key is None or (row, key) in seen:
            yield row
        seen.add((row, key))


def _record(column: Column, nodes: Sequence[Any], nulls: pa.Array) -> Built:
    """A struct or tuple; or a union, which is an object with one key."""
    parts = {member.name: member for member in members(column.declared)}
    given = [dict(node or ()) for node in nodes]
    misfits = {
        row
        for row, (node, found) in enumerate(zip(nodes, given, strict=True))
        if node is not None
        if len(found) != len(node)
        or found.keys() - parts.keys()
        or (column.base == "union" and len(found) != 1)
    }
    built = [_build(member, [found.get(name) for found in given]) for name, member in parts.items()]
    arrays, names = [each.array for each in built], list(parts)
    if column.base == "union":  # DuckDB casts a struct that starts with the member's number.
        numbers = {name: number for number, name in enumerate(parts)}
        tags = [numbers.get(node[0][0]) if node else None for node in nodes]
        arrays, names = [pa.array(tags, pa.uint8()), *arrays], [values.UNION_TAG, *names]
    array = pa.StructArray.from_arrays(arrays, names, mask=nulls)
    return Built(array, misfits.union(*(each.misfits for each in built)))


def _leaves(column: Column, nodes: Sequence[Any]) -> Built:
    """By the rules for a column of their type."""

    def text(node: Any) -> str | None:
        if node is None or node is _INVALID:
            return None
        return str(node) if isinstance(node, str) and column.kind != "json" else _json(node)

    # Half of a surrogate pair becomes a misfit.
    cells = [cell and cell.encode(errors="surrogatepass") for cell in map(text, nodes)]
    array = texts = cast_or_null(pa.array(cells, pa.binary()), pa.string())
    misfits = {
        row for row in pc.indices_nonzero(texts.is_null()).to_pylist() if nodes[row] is not None
    }
    if column.arrow is not None:
        (_, array), unfit = fit(Data(pa.field("", pa.string()), texts), column.arrow)
        if column.kind in values.TEMPORAL:  # As text, which may also be `infinity`.
            array = pc.coalesce(text_of(array), texts)
        else:
            misfits.update(unfit)
    for wrong, _ in values.limits(column, array):
        misfits.update(pc.indices_nonzero(wrong).to_pylist())
    return Built(values.encoded(column, array), misfits)
