"""Follows the rows of a load in a table whose triggers may delete them again."""

from collections.abc import Callable

from levada_sql.database import Database, Table


def watch(db: Database, table: Table) -> Callable[[], int]:
    seen, keys = db.stage_name(), [db.quote(column.name) for column in table.primary] or ["rowid"]
    own, new = (", ".join(f"{alias}.{key}" for key in keys) for alias in ("t", "new"))
    db.execute(f"CREATE TEMP TABLE {seen} ({', '.join(f'k{n}' for n in range(len(keys)))})")
    for event in ("INSERT", "UPDATE"):
        db.execute(
            f"CREATE TEMP TRIGGER {seen}_{event} AFTER {event} ON {table.sql} "
            f"BEGIN INSERT INTO {seen} VALUES ({new}); END"
        )

    def survivors() -> int:
        for event in ("INSERT", "UPDATE"):
            db.execute(f"DROP TRIGGER {seen}_{event}")
        return db.count(f"{table.sql} AS t WHERE ({own}) IN (SELECT * FROM {seen})")

    return survivors
