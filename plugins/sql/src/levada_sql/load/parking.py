"""Moves the unique values that are about to change out of the way of the rows that take them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from levada_sql.database import ROW, Column, Database, DatabaseError, Merge, Name
from levada_sql.load.stage import Stage


def contested(
    db: Database, name: Name, stage: Stage, changing: Sequence[Column]
) -> tuple[list[Column], dict[str, Name]]:
    """Those that may be parked; and by any other, the table on which that would show."""
    table = stage.table
    unique = [column for column in changing if any(column.name in each for each in table.uniques)]
    if not (db.savepoints and unique):
        return [], {}
    is_watched = table.triggers or table.policies or table.indirect or table.versioned
    if is_watched or db.hides_trigger(table, unique[0].name):
        return [], {column.name: name for column in unique}
    found = {c.name: _watcher(db, name, c.name) for c in unique if table.referenced}
    watched = {column: watcher for column, watcher in found.items() if watcher}
    return [column for column in unique if column.name not in watched], watched


def _watcher(db: Database, name: Name, column: str) -> Name | None:
    """A table whose trigger or history would see a value of this column, by any cascade."""
    reached = [(name, column.casefold())]
    for table, own in reached:
        if (followers := db.followers(table)) is None:
            return table
        for each in (each for each in followers if each.follows.casefold() == own):
            if each.is_watched:
                return each.table
            if (step := (each.table, each.column.casefold())) not in reached:
                reached.append(step)
    return None


def why_not_swapped(db: Database, stage: Stage, watched: Mapping[str, Name]) -> dict[int, str]:
    """For each row that is to take a value which another gives up, more on its refusal."""
    found = dict[int, str]()
    for column, watcher in watched.items():
        name = db.quote(column)
        giving = f"FROM {stage.table.own} AS t JOIN {stage.sql} AS s ON {stage.on}"
        differing = f"{giving} WHERE t.{name} <> s.{name}"
        rows = db.rows(f"SELECT s.{ROW}, t.{name}, s.{name} {differing}")
        given_up = {str(old) for _, old, _ in rows}
        why = (
            f'. Rows can trade values of "{column}" only by way of a spare one, which a trigger, '
            f"policy or history of {watcher} would see. Turn that off for this load, or first "
            "load a value that no row has"
        )
        found |= {int(row): why for row, _, new in rows if str(new) in given_up}
    return found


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
