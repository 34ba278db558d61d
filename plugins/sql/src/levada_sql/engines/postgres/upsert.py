"""An upsert from a stage in one statement, which looks each key up once."""

import re
from collections.abc import Sequence

from levada_sql.database import Column, Database, DatabaseError, Merge, Refused, Statement

TIMED_OUT = {"57014": "`timeout_seconds` sets the limit.", "55P03": "Another session holds it."}
_KEY_TAKEN = "23505"
# Earlier minor releases could mishandle a row that another session changes, or give a trigger the
# wrong one (CVE-2026-116312).
_SOUND_MERGE = {15: 20, 16: 16, 17: 12, 18: 7}


def at_once(db: Database, upsert: Merge) -> int | None:
    """The rows inserted, or None if it changed nothing."""
    if upsert.table.indirect or upsert.table.policies or any(key.folds for key in upsert.keys):
        return None
    if any(column.defaulted and column.name in upsert.absent for column in upsert.columns):
        return None
    given = {column.name for column in (*upsert.keys, *upsert.changing)}
    # ON CONFLICT makes up a whole row even to update one, which would use up a sequence or fail.
    # MERGE would number new rows in another order than the records'.
    if not all(column.nullable or column.name in given for column in upsert.table.columns):
        return None
    # MERGE is the quicker, but fails if another session adds one of its keys meanwhile.
    major, minor = divmod(db.connection.info.server_version, 10_000)
    has_merge = major >= min(_SOUND_MERGE) and minor >= _SOUND_MERGE.get(major, 0)
    for way in [_merge] * has_merge + [_on_conflict] * (not upsert.absent):
        try:
            with db.attempt():
                return way(db, upsert)
        except DatabaseError as error:
            state = getattr(error.__cause__, "sqlstate", None)
            if state in TIMED_OUT:
                raise
            if isinstance(error, Refused) and state != _KEY_TAKEN:
                break
    return None


def _equated(db: Database, columns: Sequence[Column], left: str, right: str) -> list[str]:
    return [f"{left}{name} = {right}{name}" for name in (db.quote(c.name) for c in columns)]


def _merge(db: Database, upsert: Merge) -> int:
    table, stage, columns, keys, *_ = upsert
    values = (f"{name} = {value}" for name, value in upsert.values(db.quote).items())
    on = _equated(db, keys, "t.", "s.")
    if keys[0].kind == "integer":  # So that a merge join need not walk past all the older rows.
        first = db.quote(keys[0].name)
        ((lowest,),) = db.rows(f"SELECT coalesce(min({first}), 0) FROM {stage}")
        on.append(f"t.{first} >= {lowest}")
    # A hash join would read the whole table, and change its rows in no useful order.
    db.later("SET LOCAL enable_hashjoin = off")
    # Only EXPLAIN ANALYZE, which runs it, tells inserted rows from updated ones.
    plan = db.rows(
        f"EXPLAIN (ANALYZE, TIMING off) MERGE INTO {table.own} AS t "
        f"USING {stage} AS s ON {' AND '.join(on)} "
        f"WHEN MATCHED THEN UPDATE SET {', '.join(values)} "
        f"WHEN NOT MATCHED THEN INSERT ({db.names(columns)}) OVERRIDING SYSTEM VALUE "
        f"VALUES ({db.names(columns, 's.')})"
    )
    db.later("SET LOCAL enable_hashjoin = DEFAULT")
    for (line,) in plan:  # As text, since the JSON for a partitioned table can be malformed.
        if counts := re.fullmatch(r" +Tuples:(?: inserted=(\d+))?(?: updated=\d+)?", line):
            return int(counts[1] or 0)
    raise DatabaseError("MERGE passed over some rows.")


def on_conflict(db: Database, upsert: Merge, insert: Statement) -> Statement:
    """To be followed by a query of `done`, which tells of each row whether it is `new`."""
    changes = ", ".join(_equated(db, upsert.changing, "", "excluded."))
    conflict = f" ON CONFLICT ({db.names(upsert.keys)}) DO UPDATE SET {changes}"
    return "WITH done AS (", *insert, f"{conflict} RETURNING xmax = 0 AS new) "


def _on_conflict(db: Database, upsert: Merge) -> int:
    names = db.names(upsert.columns)
    insert = db.insert_verb.format(table=upsert.table.sql, names=names)
    ((written, inserted),) = db.rows(
        *on_conflict(db, upsert, [f"{insert} SELECT {names} FROM {upsert.stage}"]),
        "SELECT count(*), count(*) FILTER (WHERE new) FROM done",
    )
    if written < upsert.rows:
        raise DatabaseError("ON CONFLICT passed over some rows.")
    return int(inserted)
