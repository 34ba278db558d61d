"""Which transactions a PostgreSQL snapshot cannot see yet."""

from collections.abc import Iterator, Sequence
from itertools import islice

from levada.contract import Horizon
from levada_sql.database import Catalogue, Statement

# A standby lists no transaction of its primary, so each id in the snapshot's span is looked up.
_SNAPSHOT = """
SELECT now(), pg_is_in_recovery(), ARRAY(
    SELECT (x % 4294967296)::text FROM txid_snapshot_xip(s) AS x
    UNION SELECT (x % 4294967296)::text
    FROM generate_series(txid_snapshot_xmin(s), txid_snapshot_xmax(s)) AS x
    WHERE CASE WHEN pg_is_in_recovery() AND x < txid_snapshot_xmax(s)
        THEN txid_status(x) = 'in progress' END)
FROM txid_current_snapshot() AS s
"""
# A sequence stands for the table that owns it, since an id may be drawn long before its insert.
_OPEN = """
WITH locks AS (SELECT * FROM pg_locks)
SELECT l.pid || ' ' || l.virtualxid, a.backend_xid::text, a.xact_start,
    a.datname = current_database(), ARRAY(
        SELECT coalesce(d.refobjid, w.relation)::int8 FROM locks AS w
        LEFT JOIN pg_depend AS d ON d.classid = 'pg_class'::regclass AND d.objid = w.relation
            AND d.refclassid = d.classid AND d.deptype IN ('a', 'i')
        WHERE w.virtualtransaction = l.virtualtransaction AND w.mode = 'RowExclusiveLock')
FROM locks AS l JOIN pg_stat_activity AS a USING (pid)
WHERE l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction
    AND l.pid <> pg_backend_pid() AND (a.usesysid IS NOT NULL OR a.backend_xid IS NOT NULL)
"""
_READ = "SELECT relation::int8 FROM pg_locks WHERE pid = pg_backend_pid() AND relation IS NOT NULL"


class OpenTransactions:
    """To be made right after the snapshot, before any of them has time to end."""

    def __init__(self, db: Catalogue) -> None:
        self._db = db
        snapshot, others = db.together([(_SNAPSHOT,), (_OPEN,)])
        (self._now, self._is_standby, self._unseen), self._open = snapshot.rows[0], others.rows

    def horizons(self, probes: Sequence[Sequence[Statement]]) -> Iterator[Horizon]:
        """For the tables that this connection has locked after each probe."""
        answers = iter(self._db.together([s for probe in probes for s in (*probe, (_READ,))]))
        for probe in probes:
            locks = next(islice(answers, len(probe), None))
            yield self._horizon({relation for (relation,) in locks.rows})

    def _horizon(self, read: set[int]) -> Horizon:
        # Those that no session accounts for are prepared, on the primary, or have just ended.
        writers = set(self._unseen) - {xid for _, xid, *_ in self._open}
        since = self._now
        for name, xid, began, is_here, written in self._open:
            # Without the right to see when one began, any of its times may lie behind the cursor.
            if is_here and (began is None or read.intersection(written)):
                writers.update(filter(None, (name, xid)))
            since = min(since, began) if is_here and began else since
        return Horizon(self._now, None if self._is_standby else since, sorted(writers))
