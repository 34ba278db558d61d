"""Follows the rows of a load in a table whose triggers may delete them again."""

from collections.abc import Sequence

from levada_sql.database import Database, Lost, Name, Table, bind, ddl

# One trigger may set off another.
DELETING = "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%delete%from%'"


def watch(db: Database, table: Table) -> Lost:
    listing = "SELECT type, name, sql FROM sqlite_master WHERE "
    bare = ddl.unquoted(ddl.STANDARD.findall(table.sql)[-1])
    own = db.rows(listing, "tbl_name = ", bind(bare), " COLLATE NOCASE")
    if not any(kind == "view" for kind, _, _ in own):
        return _followed(db, table, ("INSERT", "UPDATE"))
    triggers = " ".join(sql for kind, _, sql in own if kind == "trigger").lower()
    tables = db.rows(listing, "type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%'")
    named = [Name(name) for _, name, _ in tables if name.lower() in triggers]
    beneath = [_followed(db, each, ("INSERT",), True) for each in db.describe_all(named).values()]
    return lambda written: max((lost(written) for lost in beneath), default=0)


def _followed(db: Database, table: Table, events: Sequence[str], is_beneath: bool = False) -> Lost:
    seen, keys = db.stage_name(), [db.quote(column.name) for column in table.primary] or ["rowid"]
    own, new = (", ".join(f"{alias}.{key}" for key in keys) for alias in ("t", "new"))
    db.execute(f"CREATE TEMP TABLE {seen} ({', '.join(f'k{n}' for n in range(len(keys)))})")
    for event in events:
        db.execute(
            f"CREATE TEMP TRIGGER {seen}_{event} AFTER {event} ON {table.sql} "
            f"BEGIN INSERT INTO {seen} VALUES ({new}); END"
        )

    def lost(written: int) -> int:
        for event in events:
            db.execute(f"DROP TRIGGER {seen}_{event}")
        written = min(written, db.count(seen)) if is_beneath else written
        left = db.count(f"{table.sql} AS t WHERE ({own}) IN (SELECT * FROM {seen})")
        return max(written - left, 0)

    return lost
