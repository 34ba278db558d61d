"""Describes a MySQL or MariaDB table."""

from attrs import evolve

from levada_sql.database import Database, Name, Part, Table
from levada_sql.engines.mysql import types


def describe(db: Database, name: Name, is_mariadb: bool) -> Table | None:
    def listed(what: str, view: str, *conditions: Part) -> list[tuple[str, ...]]:
        return db.rows(f"SELECT {what} FROM information_schema.{view}", *conditions)

    found = listed(
        "column_name, column_type, collation_name, is_nullable, extra, column_comment",
        "columns",
        *db.about(name),
        " ORDER BY ordinal_position",
    )
    if not found:
        return None
    indexes: dict[str, list[str]] = {}
    unique = " AND non_unique = 0 ORDER BY seq_in_index"
    for index, part in listed("index_name, column_name", "statistics", *db.about(name), unique):
        indexes.setdefault(index, []).append(part)
    primary, own = indexes.get("PRIMARY", []), db.about(name, "constraint_schema")
    checks = listed("check_clause", "check_constraints", *own) if is_mariadb else []
    columns = []
    for column, declared, collation, nullable, extra, comment in found:
        if (f"json_valid({db.quote(column)})",) in checks:  # All that MariaDB's JSON is.
            declared = "json"
        elif comment == types.UTC and declared.startswith("datetime"):
            declared += types.INSTANT
        columns.append(
            evolve(
                types.column_of(column, declared, collation),
                nullable=nullable == "YES",
                generated=" GENERATED" in extra,
                key=primary.index(column) + 1 if column in primary else 0,
            )
        )
    parents = listed("referenced_table_name", "referential_constraints", *own)
    pointing = db.about(name, "unique_constraint_schema", "referenced_table_name")
    links = (
        listed("table_name, delete_rule", "referential_constraints", *pointing) if db.writes else []
    )
    actions = {action for child, action in links if child != name.table}
    return Table(
        db.qualified(name),
        columns,
        [frozenset(parts) for parts in indexes.values()],
        frozenset(parent for (parent,) in parents),
        referenced=bool(actions),
        cascades=bool(actions - {"NO ACTION", "RESTRICT"}),
    )
