"""The clauses of an ALTER TABLE that adds and widens columns."""

import re
from collections.abc import Iterator, Sequence

from levada_sql.database import Column, Database, Table
from levada_sql.engines.mysql import types

_LITERAL_DEFAULT = re.compile(r"^([^']* DEFAULT )('(?:[^'\\]|''|\\.)*'|0x\w+)")


def changes(
    db: Database, table: Table, added: Sequence[Column], widened: Sequence[Column]
) -> Iterator[tuple[str, str]]:
    """Each change, and what undoes it."""
    for column in added:
        yield f"ADD COLUMN {db.definition(column)}", f"DROP COLUMN {db.quote(column.name)}"
    lines = db.rows(f"SHOW CREATE TABLE {table.sql}")[0][1].split("\n") if widened else []
    for column in widened:  # MODIFY drops whatever it does not repeat, such as a default.
        name = db.quote(column.name)
        was = next(old for old in table.columns if old.name == column.name)
        old = next(line.strip(" ,") for line in lines if line.startswith(f"  {name} "))
        rest = old[len(f"{name} {was.declared.removesuffix(types.INSTANT)}") :]
        if column.nullable and not was.nullable:
            rest = rest.replace(" NOT NULL", " NULL", 1)
        if column.base.endswith(("text", "blob")):  # MySQL takes their default only in brackets.
            rest = _LITERAL_DEFAULT.sub(r"\1(\2)", rest, 1)
        new = db.definition(column) if was.untyped else f"{name} {column.declared}{rest}"
        yield f"MODIFY {new}", f"MODIFY {old}"
