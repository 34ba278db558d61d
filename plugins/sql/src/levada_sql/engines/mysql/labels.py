"""The catalogue shows a character beyond U+FFFF, such as an emoji, as `?` in an ENUM or a SET."""

from contextlib import suppress

from attrs import evolve

from levada_sql.database import Column, Database, DatabaseError, Table
from levada_sql.engines.mysql import types

_PROBE = "_levada_labels"


def with_true_labels(db: Database, table: Table) -> Table:
    """Only of a target: a source's transaction can make no temporary table."""
    if not any(types.may_hide_labels(column.declared) for column in table.columns):
        return table
    return evolve(table, columns=[_asked(db, table, column) for column in table.columns])


def _asked(db: Database, table: Table, column: Column) -> Column:
    """A temporary copy of the column gives each label for its number."""
    if not types.may_hide_labels(column.declared):
        return column
    places = range(len(types.labels_of(column.declared)))
    numbers = ", ".join(f"({1 << at if column.base == 'set' else at + 1})" for at in places)
    with suppress(DatabaseError):
        db.execute(
            f"CREATE TEMPORARY TABLE {_PROBE} (n serial PRIMARY KEY) "
            f"SELECT {db.quote(column.name)} AS label FROM {table.sql} LIMIT 0"
        )
        try:
            db.execute(f"INSERT INTO {_PROBE} (label) VALUES {numbers}")
            labels = tuple(row[0] for row in db.rows(f"SELECT label FROM {_PROBE} ORDER BY n"))
        finally:
            db.execute(f"DROP TEMPORARY TABLE {_PROBE}")
        quoted = (label.replace("\\", "\\\\").replace("'", "''") for label in labels)
        declared = "{}('{}')".format(column.base, "','".join(quoted))
        return evolve(column, declared=declared, labels=column.labels and labels)
    return column
