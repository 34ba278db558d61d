"""Finds the columns that a query only passes on, and has it carry their source form too.

The carriers are extra columns at the end of each SELECT on the way out. They are excluded from
every `*`, so the query means what it meant before.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from levada_toolkit.columns import POSITION, meta_of
from levada_transform.database import Database
from levada_transform.syntax import (
    Node,
    Query,
    ctes_of,
    expression,
    find,
    has_aggregate,
    may_choose_null,
    redirection,
    walk,
)
from levada_transform.tables import Table

_KEEP_LEFT_ROWS = ("INNER", "LEFT", "SEMI", "ANTI")


class Origin(NamedTuple):
    carrier: str
    field: pa.Field
    position: str | None  # The carrier of its own table's positions.


class Named(NamedTuple):
    """A column in a FROM clause or in a result. `merged` ones hide behind a USING column."""

    name: str
    origin: Origin | None = None
    table: str = ""
    merged: bool = False
    inputs: tuple[Origin, ...] | None = None  # All that its value comes from, in one row, if known.

    @property
    def lacking(self) -> tuple[Origin, ...]:
        """Its inputs, if some records lack one of them."""
        inputs = self.inputs or ()
        return inputs if any(meta_of(each.field).absence for each in inputs) else ()


class Rows(NamedTuple):
    columns: list[Named]
    carriers: list[Named]  # All that a `*` would show, by their own names.
    position: str | None = None


class _Opaque(Exception):
    """The columns of this part of the query cannot be told without running it."""


class Lineage:
    def __init__(self, database: Database, query: Query, tables: Sequence[Table]) -> None:
        self._database, self._query = database, query
        self._tables = {table.name.lower(): table for table in tables}
        self._ctes: dict[str, list[Node]] = {}
        for cte in (cte for node in walk(query.node) for cte in ctes_of(node)):
            self._ctes.setdefault(cte["key"].lower(), []).append(cte["value"])
        self._uses = [node["table_name"].lower() for node in find(query.node, "BASE_TABLE")]
        self._count = 0
        self._edits: list[tuple[Node, Node]] = []

    def carry(self) -> Rows | None:
        """Changes the query. None, with the query unchanged, if its columns cannot be traced."""
        try:
            rows = self._select(self._query.node)
        except _Opaque:
            return None
        for node, changes in self._edits:
            node.update(changes)
        return rows

    def _select(self, node: Node) -> Rows:
        if node["type"] != "SELECT_NODE":
            return Rows([Named(column.name) for column in self._untraced(node)], [])
        mark = len(self._edits)
        source = self._from(node["from_table"])
        items = node["select_list"]
        columns = list[Named]()
        for item in items:
            columns += _outputs(item, source.columns, columns)
        if _regroups(node, source) or (any(c.lacking for c in columns) and has_aggregate(items)):
            del self._edits[mark:]
            return Rows([Named(column.name) for column in columns], [])
        for star in (item for item in items if item["class"] == "STAR"):
            hidden = [
                c.name for c in source.carriers if star["relation_name"].lower() in ("", c.table)
            ]
            self._edits.append((star, {"exclude_list": star["exclude_list"] + hidden}))
        for modifier in node["modifiers"]:
            if modifier.get("distinct_on_targets") == []:  # DISTINCT must not look at carriers.
                targets = [expression(str(number + 1)) for number in range(len(columns))]
                self._edits.append((modifier, {"distinct_on_targets": targets}))
        position = None if self._aggregates(node, columns) else source.position
        carriers = [column.origin.carrier for column in columns if column.origin]
        inputs = (origin for column in columns for origin in column.lacking)
        carriers += [name for each in inputs for name in (each.carrier, each.position) if name]
        carriers = list(dict.fromkeys(carriers + ([position] if position else [])))
        self._edits.append((node, {"select_list": items + list(map(expression, carriers))}))
        return Rows(columns, list(map(Named, carriers)), position)

    def _untraced(self, node: Node) -> list[Named]:
        """The columns of a UNION or the like, which are named by its first part."""
        if node["type"] != "SET_OPERATION_NODE" or node["setop_type"] == "UNION_BY_NAME":
            raise _Opaque
        mark = len(self._edits)
        columns = self._select(node["children"][0]).columns
        del self._edits[mark:]
        return columns

    @staticmethod
    def _aggregates(node: Node, columns: list[Named]) -> bool:
        """Without GROUP BY, only a SELECT that passes no column on can be an aggregate."""
        return not any(column.origin for column in columns) and bool(find(node, "FUNCTION"))

    def _from(self, node: Node) -> Rows:
        if node["type"] == "EMPTY":
            return Rows([], [])
        if node["type"] == "JOIN":
            return self._join(node)
        name = node.get("table_name", "").lower()
        if node["type"] == "SUBQUERY":
            rows = self._select(node["subquery"]["node"])
        elif name in self._ctes:
            rows = self._cte(name)
        elif name in self._tables:
            rows = self._table(node, self._tables[name])
        else:
            raise _Opaque
        names = [column.name.lower() for column in rows.columns if column.name]
        if node["column_name_alias"] or len(set(names)) < len(names):
            raise _Opaque
        alias = node["alias"].lower() or name
        columns, carriers = ([c._replace(table=alias) for c in each] for each in rows[:2])
        return Rows(columns, carriers, rows.position)

    def _cte(self, name: str) -> Rows:
        cte, *namesakes = self._ctes[name]
        if namesakes or cte["aliases"] or name in self._tables:
            raise _Opaque
        mark = len(self._edits)
        rows = self._select(cte["query_node"])
        if self._uses.count(name) == 1:
            return rows
        del self._edits[mark:]  # Its other readers would see the carriers.
        return Rows([Named(column.name) for column in rows.columns], [])

    def _table(self, node: Node, table: Table) -> Rows:
        """Reads from a view of the table that has carriers, under names for this use alone."""
        self._count += 1
        view = f"_levada_use_{self._count}"
        stored = {f"{view}_{index}": table.carrier(index) for index in range(len(table.fields))}
        position = f"{view}_position" if POSITION in table.sample.schema.names else None
        origins = [Origin(*pair, position) for pair in zip(stored, table.fields, strict=True)]
        columns = [
            Named(label, origin, inputs=(origin,))
            for label, origin in zip(table.labels, origins, strict=True)
        ]
        stored |= {position: "n"} if position else {}
        items = table.items + [f"{column} AS {carrier}" for carrier, column in stored.items()]
        self._database.run(f"CREATE VIEW {view} AS SELECT {', '.join(items)} FROM {table.stored}")
        self._edits.append((node, redirection(node, view)))
        return Rows(columns, list(map(Named, stored)), position)

    def _join(self, node: Node) -> Rows:
        if node["ref_type"] not in ("REGULAR", "CROSS", "ASOF", "POSITIONAL") or node["alias"]:
            raise _Opaque
        left, mark = self._from(node["left"]), len(self._edits)
        right, kind = self._from(node["right"]), node["join_type"]
        if kind in ("SEMI", "ANTI"):
            del self._edits[mark:]
            return left
        columns, others = list(left.columns), list(right.columns)
        for name in map(str.lower, node["using_columns"]):
            ours, theirs = _index(name, columns), _index(name, others)
            origin = {"INNER": columns[ours].origin, "LEFT": columns[ours].origin}.get(kind)
            origin = others[theirs].origin if kind == "RIGHT" else origin
            columns[ours : ours + 1] = [
                Named(name, origin, inputs=(origin,) if origin else ()),
                columns[ours]._replace(merged=True),
            ]
            others[theirs] = others[theirs]._replace(merged=True)
        keeps = kind in _KEEP_LEFT_ROWS and node["ref_type"] != "POSITIONAL"
        return Rows(
            columns + others, left.carriers + right.carriers, left.position if keeps else None
        )


def _index(name: str, columns: list[Named]) -> int:
    found = [
        i for i, column in enumerate(columns) if column.name.lower() == name and not column.merged
    ]
    if len(found) != 1:
        raise _Opaque
    return found[0]


def _visible(table: str, columns: list[Named]) -> list[Named]:
    return [c for c in columns if (c.table == table.lower() if table else not c.merged)]


def _outputs(item: Node, columns: list[Named], earlier: list[Named]) -> list[Named]:
    if item["class"] == "STAR":
        if item["columns"] or item["expr"] or item["rename_list"] or item["qualified_exclude_list"]:
            raise _Opaque
        if item["relation_name"] and not _visible(item["relation_name"], columns):
            raise _Opaque  # The keys of an object.
        excluded = {name.lower() for name in item["exclude_list"]}
        replaced = {entry["key"].lower(): entry["value"] for entry in item["replace_list"]}
        return [
            Named(column.name, inputs=_inputs(replaced[column.name.lower()], columns, earlier))
            if column.name.lower() in replaced
            else Named(column.name, column.origin, inputs=column.inputs)
            for column in _visible(item["relation_name"], columns)
            if column.name.lower() not in excluded
        ]
    inputs = _inputs(item, columns, earlier)
    if item["class"] != "COLUMN_REF":
        return [Named(item["alias"], inputs=inputs)]
    found = _referred(path := item["column_names"], columns)
    origin = found[0].origin if len(found) == 1 else None
    return [Named(item["alias"] or path[-1], origin, inputs=inputs)]


def _inputs(item: Node, columns: list[Named], earlier: list[Named]) -> tuple[Origin, ...] | None:
    """`earlier` are the items before it, whose names it may use too."""
    if find(item, "WINDOW", "SUBQUERY") or may_choose_null(item):
        return None
    paths = (ref["column_names"] for ref in find(item, "COLUMN_REF"))
    found = [c for path in paths for c in _referred(path, columns) or _referred(path, earlier)]
    if any(column.inputs is None for column in found):
        return None
    return tuple(origin for column in found for origin in column.inputs or ())


def _referred(path: list[str], columns: list[Named]) -> list[Named]:
    first, *rest = path
    table, steps = (first, rest) if rest and _visible(first, columns) else ("", path)
    return [c for c in _visible(table, columns) if c.name.lower() == "__".join(steps).lower()]


def _regroups(node: Node, source: Rows) -> bool:
    """Whether more columns would change the result: it merges rows, or takes them whole."""
    own = {key: value for key, value in node.items() if key not in ("from_table", "cte_map")}
    stars = [s for s in find(own, "STAR") if not any(s is item for item in node["select_list"])]
    tables = {column.table for column in source.columns}
    tables -= {column.name.lower() for column in source.columns}
    everywhere = find([own, node["from_table"]], "COLUMN_REF")
    return bool(
        node["group_expressions"]
        or node["having"]
        or node["aggregate_handling"] != "STANDARD_HANDLING"
        or any(star["columns"] and star["expr"] for star in stars)
        or any(star in stars for star in find(node["select_list"], "STAR"))
        or find(own, "POSITIONAL_REFERENCE")
        or any(ref["column_names"][-1].lower() in tables for ref in everywhere)
    )
