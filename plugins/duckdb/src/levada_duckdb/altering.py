"""Widens columns. DuckDB alters no table that has an index, and no column in a constraint."""

import re
from collections.abc import Sequence

from levada.errors import LevadaError
from levada_duckdb.catalogue import DuckDbTable, listed
from levada_sql.database import Column, Database, Name

_OLD = "_levada_old"


def widening(db: Database, table: DuckDbTable, widened: Sequence[Column]) -> list[str]:
    """Statements that make the table anew, with all that belongs to it."""
    if table.to_children:
        raise LevadaError(
            f'column "{widened[0].name}" of {table.sql} is too narrow, and DuckDB cannot change a '
            "table that foreign keys point to. Change it by hand."
        )
    ((creation,),) = listed(db, "sql", "duckdb_tables", table.name)
    old = {column.name: column for column in table.columns}
    values = {name: db.quote(name) for name, column in old.items() if not column.generated}
    for column in widened:
        was, name = old[column.name], values[column.name]
        creation = _retyped(creation, was, column)
        if (
            was.kind == "float" and was.declared != column.declared
        ):  # Through text, so that 0.1 stays 0.1.
            values[column.name] = f"{name}::VARCHAR"
    names = ", ".join(map(db.quote, values))
    return [
        f"CREATE TEMP TABLE {_OLD} AS SELECT {names} FROM {table.sql}",
        f"DROP TABLE {table.sql}",
        creation,
        f"INSERT INTO {table.sql} ({names}) SELECT {', '.join(values.values())} FROM {_OLD}",
        f"DROP TABLE {_OLD}",
        *attached(db, table.name),
    ]


def attached(db: Database, name: Name) -> list[str]:
    """Statements that give a table its indexes, triggers and comments again."""
    table, kinds = db.qualified(name), ("indexes", "triggers")
    comments = [
        (f"TABLE {table}", text) for (text,) in listed(db, "comment", "duckdb_tables", name)
    ]
    comments += [
        (f"COLUMN {table}.{db.quote(column)}", text)
        for column, text in listed(db, "column_name, comment", "duckdb_columns", name)
    ]
    return [
        *(sql for kind in kinds for (sql,) in listed(db, "sql", f"duckdb_{kind}", name)),
        *(f"COMMENT ON {what} IS {literal(text)}" for what, text in comments if text),
    ]


def _retyped(creation: str, old: Column, new: Column) -> str:
    name = re.escape(old.name.replace('"', '""'))
    pattern = rf'((?:\(|, )"?{name}"? ){re.escape(old.declared)}(?=[ ,)])'
    pattern += "([^,]*?) NOT NULL" if new.nullable and not old.nullable else "()"
    changed, count = re.subn(pattern, lambda found: found[1] + new.declared + found[2], creation)
    if count != 1:
        raise LevadaError(f'column "{old.name}" has to become {new.declared}. Change it by hand.')
    return changed


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
