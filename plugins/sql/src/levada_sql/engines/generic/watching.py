"""Counts the rows of a load that triggers delete again, whatever the dialect."""

from levada.errors import LevadaError
from levada_sql.database import Database, Lost, Table, bind, ddl
from levada_sql.engines.postgres import watching as postgres
from levada_sql.engines.sqlite import watching as sqlite

_BY_ENGINE = {"postgresql": postgres.watch, "sqlite": sqlite.watch}
# Whether a table has a trigger, by its quoted name. One of MySQL cannot change its own table.
_TRIGGERS = {
    "mssql": "SELECT 1 FROM sys.triggers WHERE parent_id = OBJECT_ID(",
    "oracle": """SELECT 1 FROM all_triggers WHERE '"' || table_name || '"' = (""",
}


def watch(db: Database, dialect: str, table: Table) -> Lost:
    if dialect in _BY_ENGINE:
        return _BY_ENGINE[dialect](db, table)
    bare = ddl.STANDARD.findall(table.sql)[-1] if dialect == "oracle" else table.sql
    if not (dialect in _TRIGGERS and db.rows(_TRIGGERS[dialect], bind(bare), ")")):
        return lambda _: 0
    before = db.count(table.sql)

    def lost(written: int) -> int:
        if (lacking := max(before + written - db.count(table.sql), 0)) and before:
            raise LevadaError(
                f"{table.sql} has a trigger, and lost {lacking:,} rows during the load. Nothing "
                "tells whether they were its own. Load another table, and move them in `after_sql`."
            )
        return lacking

    return lost
