"""Describes a DuckDB table, with the constraints that a load has to test by itself."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from attrs import evolve, frozen

from levada_duckdb.types import column_of
from levada_sql.database import UNTYPED, Catalogue, Name, Numbering, Part, Table, bind

_IDENTIFIER = re.compile(r'"((?:[^"]|"")*)"|([^\W\d]\w*)')


class Link(NamedTuple):
    """A foreign key, seen from one of its ends."""

    columns: Sequence[str]
    other: str  # The table at the other end, quoted.
    others: Sequence[str]


@frozen
class DuckDbTable(Table):
    name: Name = Name("")
    checks: Sequence[str] = ()
    unique_keys: Sequence[Sequence[str]] = ()  # Each as its expressions.
    indexed: frozenset[str] = frozenset()  # The columns that a key or an index may depend on.
    to_parents: Sequence[Link] = ()
    to_children: Sequence[Link] = ()
    defaults: dict[str, str] = {}  # Also the expressions of generated columns.


def within(schema: str | None) -> list[Part]:
    """A WHERE clause for a `duckdb_` function."""
    own = " WHERE database_name = current_database() AND "
    return [own, *_same("schema_name", schema or "main")]


def _same(column: str, name: str) -> list[Part]:
    """DuckDB ignores the case of ASCII letters alone."""
    upper = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    folded = name.encode().lower().decode()
    return [f"translate({column}, '{upper}', '{upper.lower()}') = ", bind(folded)]


def listed(
    db: Catalogue, what: str, function: str, name: Name, by: str = "table_name"
) -> list[Any]:
    return db.rows(
        f"SELECT {what} FROM {function}()", *within(name.schema), " AND ", *_same(by, name.table)
    )


def exists(db: Catalogue, name: Name) -> bool:
    return bool(
        listed(db, "1", "duckdb_tables", name) or listed(db, "1", "duckdb_views", name, "view_name")
    )


class Counter(NamedTuple):
    """A sequence."""

    name: Name
    values: range
    cycles: bool
    following: int


def sequence_of(db: Catalogue, table: Name, default: str) -> Counter | None:
    """None unless the default is a call of `nextval`."""
    if not (found := re.fullmatch(r"nextval\('([^']*)'\)", default)):
        return None
    *schemas, own = (a.replace('""', '"') or b for a, b in _IDENTIFIER.findall(found[1]))
    what = r"min_value, max_value, increment_by, cycle, regexp_extract(sql, '.* START (\S+)', 1)"
    for name in (Name(own, schema) for schema in schemas[-1:] or (table.schema, None)):
        for low, high, step, *rest in listed(db, what, "duckdb_sequences", name, "sequence_name"):
            values = range(low, high + 1, step) if step > 0 else range(high, low - 1, step)
            return Counter(name, values, rest[0], int(rest[1]))
    return None


def _numbering(db: Catalogue, table: Name, default: str) -> Numbering | None:
    found = sequence_of(db, table, default)
    return Numbering(db.qualified(found.name), found.values) if found and not found.cycles else None


def describe(db: Catalogue, name: Name) -> DuckDbTable | None:
    if not exists(db, name):
        return None
    what = (
        "column_index, column_name, data_type, is_nullable, is_generated, column_default, comment"
    )
    found = sorted(listed(db, what, "duckdb_columns", name))
    what = "constraint_type, expression, constraint_column_names, referenced_table"
    what += ", referenced_column_names"
    constraints = listed(db, what, "duckdb_constraints", name)
    keys = [parts for kind, _, parts, *_ in constraints if kind in ("PRIMARY KEY", "UNIQUE")]
    primary: list[str] = next((c[2] for c in constraints if c[0] == "PRIMARY KEY"), [])
    what = "referenced_column_names, table_name, constraint_column_names"
    to_children = listed(db, what, "duckdb_constraints", name, "referenced_table")
    creation = "".join(sql for (sql,) in listed(db, "sql", "duckdb_tables", name))
    columns = [
        evolve(
            column_of(column, declared),
            nullable=nullable,
            generated=generated,
            defaulted=default is not None,
            numbering=_numbering(db, name, default or ""),
            folds=declared == "VARCHAR" and " COLLATE " in creation,
            untyped=comment == UNTYPED and not to_children,
            key=primary.index(column) + 1 if column in primary else 0,
        )
        for _, column, declared, nullable, generated, default, comment in found
    ]

    def link(own: list[str], table: str, others: list[str]) -> Link:
        return Link(own, db.qualified(Name(table, name.schema)), others)

    to_parents = [link(*rest) for kind, _, *rest in constraints if kind == "FOREIGN KEY"]
    expressions = []
    indexed = {part for parts in (*keys, *(each.columns for each in to_parents)) for part in parts}
    by_case = {column.name.casefold(): column.name for column in columns}
    for is_unique, parts in listed(db, "is_unique, expressions::VARCHAR[]", "duckdb_indexes", name):
        named = [
            (a.replace('""', '"') or b).casefold() for a, b in _IDENTIFIER.findall(" ".join(parts))
        ]
        used = [by_case[each] for each in named if each in by_case]
        indexed.update(used)
        if is_unique and all(map(_IDENTIFIER.fullmatch, parts)):
            keys.append(used)
        elif is_unique:
            expressions.append(parts)
    own = db.qualified(name)
    return DuckDbTable(
        own,
        columns,
        list(map(frozenset, keys)),
        frozenset(row[3] for row in constraints if row[3]),
        referenced=bool(to_children),
        name=name,
        checks=[expression for kind, expression, *_ in constraints if kind == "CHECK"],
        unique_keys=[list(map(db.quote, parts)) for parts in keys] + expressions,
        indexed=frozenset(indexed),
        to_parents=to_parents,
        to_children=[link(*row) for row in to_children],
        defaults={row[1]: row[5] for row in found if row[5] is not None},
    )
