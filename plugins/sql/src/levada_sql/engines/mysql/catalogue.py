"""Describes any number of MySQL or MariaDB tables in a few queries."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from attrs import evolve

from levada.errors import LevadaError
from levada_sql.database import (
    UNBUILT,
    UNTYPED,
    Database,
    Dependent,
    Follower,
    Name,
    Numbering,
    Statement,
    Table,
    listed,
)
from levada_sql.engines.mysql import types
from levada_sql.engines.mysql.labels import with_true_labels


class _Listing(NamedTuple):
    """A query of `information_schema`, and the columns by which its rows belong to a table."""

    what: str
    view: str
    rest: str = ""
    schema: str = "table_schema"
    table: str = "table_name"

    def about(self, db: Database, names: Sequence[Name]) -> Statement:
        return [
            f"SELECT @@lower_case_table_names, {self.table}, {self.what} ",
            f"FROM information_schema.{self.view}",
            *db.about(Name("", names[0].schema), self.schema),
            f" AND {self.table} IN (",
            *listed(name.table for name in names),
            f") {self.rest}",
        ]


_LISTINGS = {
    "columns": _Listing(
        "column_name, column_type, collation_name, is_nullable, extra, column_comment, "
        "column_default",
        "columns",
        "ORDER BY ordinal_position",
    ),
    "uniques": _Listing(
        "index_name, column_name", "statistics", "AND non_unique = 0 ORDER BY seq_in_index"
    ),
    "parents": _Listing(
        "referenced_table_name", "referential_constraints", "", "constraint_schema"
    ),
    "storage": _Listing(
        "engine, transactions, table_type, table_comment, data_length",
        "tables JOIN information_schema.engines USING (engine)",
    ),
}
_OF_MARIADB = {"checks": _Listing("check_clause", "check_constraints", "", "constraint_schema")}
_FOR_WRITING = {
    "children": _Listing(
        "table_name, delete_rule",
        "referential_constraints",
        schema="unique_constraint_schema",
        table="referenced_table_name",
    ),
    "triggers": _Listing("1", "triggers", "", "event_object_schema", "event_object_table"),
}
_TYPES = "SELECT column_name, column_type FROM information_schema.columns"
# MySQL's own stand-in for a missing primary key. It means nothing outside its table.
INVENTED_KEY = "my_row_id bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
_INVENTED_KEY = ("my_row_id", {"auto_increment", "invisible"})


def _numbering(default: str) -> Numbering | None:
    found = re.fullmatch(r"nextval\((`[^`]+`\.`[^`]+`)\)", default)
    return Numbering(found[1], range(2**63)) if found else None


def required(table: Table) -> set[str]:
    return {c.name for c in table.columns if not (c.nullable or c.defaulted or c.generated)}


def followers(db: Database, name: Name) -> list[Follower]:
    """A cascade sets off no trigger, unless a newer MySQL is told otherwise."""
    fires = db.rows(
        "SHOW VARIABLES WHERE variable_name = 'enable_cascade_triggers' AND value = 'ON'"
    )
    found = db.rows(
        "SELECT table_name, constraint_schema, column_name, referenced_column_name "
        "FROM information_schema.referential_constraints JOIN information_schema.key_column_usage "
        "USING (constraint_schema, constraint_name, table_name, referenced_table_name)",
        *db.about(name, "referenced_table_schema", "referenced_table_name"),
        " AND update_rule = 'CASCADE'",
    )
    tables = db.describe_all([Name(*row[:2]) for row in found]) if found else {}

    def is_watched(child: Name, column: str) -> bool:
        if (table := tables.get(child)) is None:
            return bool(fires)
        return table.versioned or bool(
            fires and (table.triggers or db.hides_trigger(table, column))
        )

    links = ((Name(table, schema), own, theirs) for table, schema, own, theirs in found)
    return [Follower(child, own, theirs, is_watched(child, own)) for child, own, theirs in links]


def dependents(db: Database, name: Name) -> list[Dependent]:
    links: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for *link, column, target in db.rows(
        "SELECT table_name, constraint_schema, constraint_name, delete_rule, column_name, "
        "referenced_column_name FROM information_schema.referential_constraints "
        "JOIN information_schema.key_column_usage "
        "USING (constraint_schema, constraint_name, table_name, referenced_table_name)",
        *db.about(name, "referenced_table_schema", "referenced_table_name"),
        " AND delete_rule NOT IN ('NO ACTION', 'RESTRICT') ORDER BY 2, 1",
    ):
        links.setdefault(tuple(link), []).append((column, target))
    return [
        Dependent(Name(*link[:2]), pairs, "CASCADE" in link[3:]) for link, pairs in links.items()
    ]


def describe_all(db: Database, names: Sequence[Name], is_mariadb: bool) -> dict[Name, Table]:
    listings = _LISTINGS | (_OF_MARIADB if is_mariadb else {}) | (_FOR_WRITING if db.writes else {})
    tables = {}
    for schema in dict.fromkeys(name.schema for name in names):
        asked = [name for name in names if name.schema == schema]
        answers = db.together([listing.about(db, asked) for listing in listings.values()])
        # IN may ignore case where the server's names do not.
        fold = str.lower if any(int(row[0]) for row in answers[0].rows[:1]) else str
        facts: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for what, answer in zip(listings, answers, strict=True):
            for row in answer.rows:
                facts[fold(row[1])][what].append(row[2:])
        for name in asked:
            if (found := facts[fold(name.table)])["columns"]:
                table = _table(db, name, found)
                tables[name] = with_true_labels(db, table) if db.writes or db.planned else table
    return tables


def _table(db: Database, name: Name, facts: Mapping[str, list[Any]]) -> Table:
    for engine, transactions, *_ in facts["storage"]:
        if db.writes and transactions != "YES":
            raise LevadaError(
                f"{name} uses {engine}, which cannot undo a failed load. "
                f"Change that with: ALTER TABLE {db.qualified(name)} ENGINE = InnoDB;"
            )
    indexes: dict[str, list[str]] = {}
    for index, part in facts["uniques"]:
        indexes.setdefault(index, []).append(part)
    primary, columns = indexes.get("PRIMARY", []), []
    for column, declared, collation, nullable, extra, comment, default in facts["columns"]:
        if (column, set(extra.lower().replace(",", " ").split())) == _INVENTED_KEY:
            continue
        if (f"json_valid({db.quote(column)})",) in facts["checks"]:  # All that MariaDB's JSON is.
            declared = "json"
        elif comment == types.UTC and declared.startswith("datetime"):
            declared += types.INSTANT
        columns.append(
            evolve(
                types.column_of(column, declared, collation),
                nullable=nullable == "YES",
                generated=" GENERATED" in extra,
                defaulted=default not in (None, "NULL") or "auto_increment" in extra,
                inert="auto_increment" not in extra and "nextval(" not in (default or "").lower(),
                numbering=_numbering(default or ""),
                untyped=comment == UNTYPED,
                key=primary.index(column) + 1 if column in primary else 0,
            )
        )
    actions = {action for child, action in facts["children"] if child != name.table}
    return Table(
        db.qualified(name),
        columns,
        [frozenset(parts) for parts in indexes.values()],
        frozenset(parent for (parent,) in facts["parents"]),
        referenced=bool(actions),
        cascades=bool(actions - {"NO ACTION", "RESTRICT"}),
        triggers=bool(facts["triggers"]) or not facts["storage"],  # A view writes elsewhere.
        indirect=not facts["storage"],
        types={column: declared for column, declared, *_ in facts["columns"]},
        types_query=(_TYPES, *db.about(name)),
        versioned=any(kind == "SYSTEM VERSIONED" for _, _, kind, *_ in facts["storage"]),
        unbuilt=any(UNBUILT in row for row in facts["storage"]),
        size=sum(int(size or 0) for *_, size in facts["storage"]),
    )
