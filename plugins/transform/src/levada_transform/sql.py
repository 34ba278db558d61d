"""Runs one query over whole steps."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa
from attrs import frozen

from levada.contract import Context, Need, Selection, Transform
from levada.errors import suggest
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.columns import POSITION, Column, batch_of, distinct_names, match_name, meta_of
from levada_toolkit.forms import SEPARATOR, flatten
from levada_toolkit.values import Sql
from levada_transform.absence import for_want_of, in_doubt, nulls_of, with_absence
from levada_transform.binding import bind
from levada_transform.database import Database, open_database
from levada_transform.lineage import Lineage, Named, Origin
from levada_transform.ordering import valued_names
from levada_transform.rows import Inputs, Output, is_blank, peek, repeatable
from levada_transform.sorting import sorted_by_key, without_order
from levada_transform.strays import named, surveyed
from levada_transform.syntax import Node, Query, find, inside_out, redirection, table_of, walk
from levada_transform.tables import NO_COLUMN, Table
from levada_transform.values import from_sql, is_rewritten_json, outgoing, unpacked


@frozen
class SqlQuery(Transform):
    """Run a SQL query over the steps in `from`, by their names: joins, sorts, aggregates."""

    joins = True
    query: Sql = option(help="One SELECT statement, in DuckDB's dialect.")
    memory_mb: int | None = option(None, help="A fixed limit on DuckDB's memory.", minimum=100)

    def selects(self) -> Selection:
        return Selection(self.query)

    def check(self, context: Context) -> None:
        Query(self.query, ("query",))

    @property
    def depends_on(self) -> Need:
        return "row" if Query(self.query, ("query",)).is_row_by_row() else "all"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        query = Query(self.query, ("query",))
        _resolve_steps(query, list(inputs))
        if len({name.lower() for name in inputs}) < len(inputs):
            raise query.refusal("SQL cannot tell apart steps whose names differ only in case")
        with open_database(context, self.memory_mb) as database:
            chosen = named(
                None if query.orders_by_place() or _merges_unnamed(query) else valued_names(query)
            )
            mixtures, steps = zip(
                *(surveyed(context, b, chosen) for b in inputs.values()), strict=True
            )
            firsts, rests = zip(*map(peek, steps), strict=True)
            taken = {name.lower() for first in firsts for name in flatten(first).schema.names}
            taken |= {name.lower() for first in firsts for name in first.schema.names}
            tables = []
            for number, (name, first) in enumerate(zip(inputs, firsts, strict=True)):
                everything = _reads_everything(query, name)
                table = Table(
                    name, f"_levada_{number}", first, query, mixtures[number], everything, taken
                )
                database.append(table.stored, table.typed_and_carried(next(rests[number])))
                taken |= set(map(str.lower, table.labels))
                tables.append(table)
            result = _Result(database, query, tables)
            unknown = any(map(is_blank, firsts)) and find(query.node, "STAR")
            del first, firsts  # A batch keeps several times its size from going back to the system.
            for table, rest in zip(tables, rests, strict=True):
                table.fill(database, rest)
            for batch in result.batches(context):
                yield batch_of([], 0) if unknown and not batch.num_rows else batch


def _resolve_steps(query: Query, steps: list[str]) -> None:
    """A part of a step, such as `shop.orders`, goes by that name or by just `orders`."""
    parts = [step.rpartition(".")[2] for step in steps]
    for use in query.uses():
        name = table_of(use)
        step, part = match_name(name, steps), match_name(name, parts)
        if not step and not (part and parts.count(part) == 1):
            raise query.refusal(f'"{name}" is not a step in `from`. {suggest(name, steps)}')
        use |= redirection(use, step or steps[parts.index(str(part))])


def _merges_unnamed(query: Query) -> bool:
    """As `SELECT DISTINCT *` and a natural join do."""
    is_natural = any(join["ref_type"] == "NATURAL" for join in find(query.node, "JOIN"))
    merges = find(query.node, "DISTINCT_MODIFIER", "SET_OPERATION_NODE")
    return is_natural or bool(merges and find(query.node, "STAR"))


def _reads_everything(query: Query, step: str) -> bool:
    """Whether the query may use columns that it does not name."""
    uses = find(query.node, "BASE_TABLE")
    aliases = {step.lower(), *(use["alias"].lower() for use in uses)}
    return bool(
        find(query.node, "STAR", "POSITIONAL_REFERENCE", "PIVOT", "SHOW_REF")
        or any(join["ref_type"] == "NATURAL" for join in find(query.node, "JOIN"))
        or any(use["column_name_alias"] for use in uses)
        or any(r["column_names"][-1].lower() in aliases for r in find(query.node, "COLUMN_REF"))
    )


class _Result:
    """The query's columns: in source form where it passes them on, else as DuckDB typed them."""

    def __init__(self, database: Database, query: Query, tables: Sequence[Table]) -> None:
        self._database = database
        names, self._types, self._quotients = bind(database, query, tables)
        self._inferred = any(table.inferred for table in tables)
        shown = _shown(names, query, tables)
        self._query, self._node, self._values = query, deepcopy(query.node), query.values()
        self._origins: list[Origin | None] = [None] * len(names)
        self._position = None
        self._traced = [Named(name) for name in names]
        self._doubtful = _named_after_absent_keys(query, tables)
        self._may_miss = _joins_on(query, self._doubtful)
        rows = Lineage(database, query, tables).carry()
        if rows and len(rows.columns) == len(names) and self._binds(query, len(rows.carriers)):
            self._node, self._position = query.node, rows.position
            self._origins, self._traced = [column.origin for column in rows.columns], rows.columns
        computed = (self._types[index] for index in shown if not self._origins[index])
        for table in tables if any(map(is_rewritten_json, computed)) else ():
            table.guard_json()
        # A field that SQL knew by another name, as it ignores case, gets its own back.
        labels = {
            (label, f.name) for t in tables for label, f in zip(t.labels, t.fields, strict=True)
        }
        own = [
            origin.field.name if origin and (name, origin.field.name) in labels else name
            for name, origin in zip(names, self._origins, strict=True)
        ]
        self._names = dict(zip(shown, distinct_names(own[index] for index in shown), strict=True))

    def _binds(self, query: Query, carriers: int) -> bool:
        """Guards against SQL that the lineage misreads, such as one item of several columns."""
        try:
            types = self._database.relation(query.text(), self._values).types
        except duckdb.Error:
            return False
        return len(types) == len(self._types) + carriers

    def batches(self, context: Context) -> Iterator[pa.RecordBatch]:
        items = [
            origin.carrier
            if (origin := self._origins[i])
            else outgoing(f"#{i + 1}", self._types[i])
            for i in self._names
        ]
        inputs = [origin for i in self._names for origin in self._traced[i].lacking]
        carriers = [name for each in inputs for name in (each.carrier, each.position)]
        more = list(dict.fromkeys(filter(None, [*carriers, self._position])))
        for batch in self._selected(context, ", ".join(items + more) or "NULL"):
            columns = list(map(self._column, self._names, batch.columns))
            carried = dict(zip(more, batch.columns[len(columns) :], strict=False))
            columns = list(map(partial(self._with_absence, carried), self._names, columns))
            if self._position:
                columns.append(Column(pa.field(POSITION, pa.int64()), carried[self._position]))
            yield batch_of(columns, batch.num_rows)

    def _selected(self, context: Context, items: str) -> Iterator[pa.RecordBatch]:
        database, query = self._database, self._query
        apart = without_order(database, query, self._node) if database.is_large else None
        node, key = apart or (self._node, "")
        relation = database.relation(
            f"SELECT {key and key + ','} {items} FROM ({query.text(node)})", self._values
        )
        if not apart:
            return database.batches(relation, may_sort_all=True)
        keyed = database.batches(relation, bool(find(node, "ORDER_MODIFIER", "WINDOW")))
        return (batch.remove_column(0) for batch in sorted_by_key(context, keyed))

    def _with_absence(self, carried: dict[str, pa.Array], index: int, column: Column) -> Column:
        traced = self._traced[index]
        if self._is_doubtful(traced, column.field.name):
            return in_doubt(column)
        if not traced.lacking or (traced.origin and traced.origin.position == self._position):
            return column
        if any(meta_of(each.field).unsure for each in traced.lacking):
            return in_doubt(column)
        rows = pa.arange(0, len(column.values))
        nulls = [
            nulls_of(unpacked(field, carried[carrier]), carried[position] if position else rows)
            for carrier, field, position in traced.lacking
        ]
        return with_absence(column, for_want_of(nulls, column))

    def _is_doubtful(self, traced: Named, name: str) -> bool:
        if self._may_miss:  # All but what comes from the side whose rows are kept.
            return traced.inputs is None or any(
                not self._position or each.position != self._position for each in traced.inputs
            )
        if traced.inputs is not None or (names := self._doubtful) is None:
            return traced.inputs is None
        # Without a name of its own, a column is called after its expression.
        return name.lower() in names or not names.isdisjoint(re.findall(r"\w+", name.lower()))

    def _column(self, index: int, values: pa.Array) -> Column:
        if origin := self._origins[index]:
            return unpacked(repeatable(origin.field).with_name(self._names[index]), values)
        return from_sql(
            self._names[index], values, self._types[index], self._inferred, self._quotients[index]
        )


def _named_after_absent_keys(query: Query, tables: Sequence[Table]) -> set[str] | None:
    """The fields that some records lack, and other names that the query gives them.

    None if it also names columns by their places, so that any may be one of these.
    """
    names = {f.name.lower() for table in tables for f in table.fields if meta_of(f).absence}
    if not names:
        return names
    nodes = list(inside_out(query.node))
    for item in (item for node in nodes for item in node.get("select_list", ())):
        if _used(item) & names:
            names.add((item["alias"] or item.get("column_names", [""])[-1]).lower())
    renames = any(node.get("column_name_alias") or node.get("aliases") for node in walk(query.node))
    by_place = renames or find(query.node, "SET_OPERATION_NODE", "POSITIONAL_REFERENCE", "PIVOT")
    is_used = _used(query.node) & names or find(query.node, "STAR")
    return None if by_place and is_used else names


def _used(node: Node) -> set[str]:
    paths = (ref["column_names"] for ref in find(node, "COLUMN_REF"))
    return {SEPARATOR.join(path[at:]).lower() for path in paths for at in range(len(path))}


def _joins_on(query: Query, names: set[str] | None) -> bool:
    """Whether a row may have found no match for want of one of these."""
    outer = (
        j for j in find(query.node, "JOIN") if j["join_type"] in ("LEFT", "RIGHT", "FULL", "OUTER")
    )
    return names != set() and any(
        names is None
        or join["ref_type"] == "NATURAL"
        or names & {*_used(join.get("condition") or {}), *map(str.lower, join["using_columns"])}
        for join in outer
    )


def _shown(names: list[str], query: Query, tables: Sequence[Table]) -> list[int]:
    """The result's columns, less those that a `*` has only because the query names `a__b`."""
    items = [item for node in walk(query.node) for item in node.get("select_list", ())]
    listed = {(item["alias"] or item.get("column_names", [""])[-1]).lower() for item in items}
    extras = {name for table in tables for name in table.flat_names}

    def is_extra(index: int, name: str) -> bool:
        beside_parent = any(name.startswith(other + SEPARATOR) for other in names)
        wanted = name.lower() in listed and name not in names[index + 1 :]
        return name == NO_COLUMN or (name in extras and beside_parent and not wanted)

    return [index for index, name in enumerate(names) if not is_extra(index, name)]


@hookimpl
def levada_transforms() -> dict[str, Any]:
    return {"sql": SqlQuery}
