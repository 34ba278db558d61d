"""Moves the unique values that are about to change out of the way of the rows that take them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from levada_sql.database import ROW, Column, Database, DatabaseError, Merge
from levada_sql.load.stage import Stage


def contested(db: Database, stage: Stage, changing: Sequence[Column]) -> list[Column]:
    """None of them if a trigger, a policy or a history could see a value that no record has."""
    table = stage.table
    if table.triggers or table.policies or table.indirect or table.versioned or not db.savepoints:
        return []
    return [column for column in changing if any(column.name in each for each in table.uniques)]


def park(db: Database, stage: Stage, columns: Sequence[Column], on: str) -> int:
    """Returns the number of values that were moved. The merge must then set each of them."""
    parked, absence = 0, stage.plan.absence
    for column in columns:
        name = db.quote(column.name)
        leaving = f"{on} AND (t.{name} <> s.{name} OR s.{name} IS NULL)"
        if column in absence.columns:
            leaving += f" AND NOT ({absence.condition(column)})"
        for spare in _spares(db, stage, column):
            merge = Merge(stage.table, stage.sql, (), stage.matched, (), also={name: spare})
            with suppress(DatabaseError), db.attempt():
                parked += db.execute(db.update_from(merge, leaving))
                break
    return parked


def _spares(db: Database, stage: Stage, column: Column) -> Iterator[str]:
    """Values that no row has. The column's type or a check may refuse any of them."""
    if column.kind in ("integer", "decimal"):
        tops = (
            db.rows(f"SELECT max({db.quote(column.name)}) FROM {rows}")[0][0]
            for rows in (stage.table.sql, stage.sql)
        )
        with suppress(ValueError, ArithmeticError):  # As for NaN, or text in SQLite.
            yield f"{max(int(top or 0) for top in tops) + 1} + s.{ROW}"
    if column.kind in ("integer", "decimal", "float", "text"):
        yield f"-1 - s.{ROW}"
    # A foreign key that follows its parent to null would not follow it back.
    is_tree = any(stage.table.sql.endswith(db.quote(parent)) for parent in stage.table.parents)
    if column.nullable and not (stage.table.referenced or is_tree):
        yield "NULL"
