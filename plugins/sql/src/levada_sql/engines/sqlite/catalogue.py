"""The columns of a SQLite table."""

import re

from attrs import evolve

from levada_sql.database import Catalogue, Column, bind, listed
from levada_sql.engines.sqlite import types


def columns(db: Catalogue, table: str, schema: str | None = None) -> list[Column]:
    found = db.rows(
        'SELECT name, type, "notnull", pk, hidden, dflt_value FROM pragma_table_xinfo(',
        *listed([table, schema] if schema else [table]),
        ")",
    )
    # Only there is ANY as good as no type. Elsewhere it makes a number of the text 007.
    typeless = (
        "ANY" if any(row[1].upper() == "ANY" for row in found) and is_strict(db, table) else ""
    )
    return [
        evolve(
            types.column_of(name, "" if declared.upper() == typeless else declared),
            nullable=not required,
            key=key,
            generated=bool(hidden),
            defaulted=default is not None,
        )
        for name, declared, required, key, hidden, default in found
        if hidden != 1
    ]


def is_strict(db: Catalogue, table: str) -> bool:
    asking = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = "
    found = db.rows(asking, bind(table), " COLLATE NOCASE")
    return any(re.search(r"(?i)\bSTRICT\b", sql.rpartition(")")[2]) for (sql,) in found)
