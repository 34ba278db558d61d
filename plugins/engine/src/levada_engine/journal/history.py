"""Lists of runs and of jobs, and the runs' logs."""

from collections.abc import Sequence

from levada_engine.folders import Lock
from levada_engine.journal.database import Database
from levada_engine.journal.rows import Latest, LogLine, Summary
from levada_engine.report import COUNTS

STATUSES = ("running", "succeeded", "failed", "interrupted")
MAX_LOG_LINES = 1000
# What a run is listed under. It is spelt as in the index `runs_by_name`.
_NAME = "coalesce(json_extract(request, '$.session'), job)"
_IS_REAL = "NOT json_extract(request, '$.dry_run')"
LATEST = (
    f"INTO latest SELECT number, {_NAME} FROM runs WHERE id = ? AND parent IS NULL AND {_IS_REAL}"
)
_HAS_FAILED = (
    "latest.number IN (SELECT number FROM runs INDEXED BY runs_of_no_task"
    " WHERE status IN ('failed', 'interrupted') AND parent IS NULL)"
)
# The seconds are those of all attempts. A report may be long, so it is read only for several.
_SUMMARY = (
    "number, id, job, kind, parent, status, started, seconds + CASE WHEN EXISTS"
    " (SELECT 1 FROM attempts WHERE run = id AND attempts.number = 2)"
    " THEN coalesce(json_extract(report, '$.seconds_before'), 0) ELSE 0 END AS seconds,"
    " json_extract(request, '$.session') AS session,"
    f" json_extract(request, '$.dry_run') AS dry_run, {', '.join(COUNTS)}"
)


class History(Database):
    def _notice_deaths(self) -> None:
        for row in self._query("SELECT id FROM runs WHERE status = 'running'"):
            if (lock := Lock(f"run-{row['id']}")).is_held():
                continue
            died = "UPDATE {} SET status = 'interrupted'{} WHERE {} = ? AND status = 'running'"
            with self._transaction() as db:  # No attempt can start or finish meanwhile.
                run = [row["id"]]
                if (
                    not lock.is_held()
                    and db.execute(died.format("runs", ", is_stale = 1", "id"), run).rowcount
                ):
                    db.execute(died.format("attempts", "", "run"), run)
                    newer = f"SELECT 1 FROM latest WHERE name = {_NAME} AND number > runs.number"
                    db.execute(f"INSERT OR REPLACE {LATEST} AND NOT EXISTS ({newer})", run)
                    lock.unlink()

    def _summaries(self, tests: dict[str, object], limit: int, index: str = "") -> list[Summary]:
        source = f"runs INDEXED BY {index}" if index else "runs"
        chosen = f"SELECT number FROM {source} WHERE {' AND '.join(tests) or 1}"
        return self._query(
            f"SELECT {_SUMMARY} FROM runs WHERE number IN ({chosen} ORDER BY number DESC LIMIT ?)"
            " ORDER BY number DESC",
            *tests.values(),
            limit,
        )

    def runs(self, limit: int = 20, **equal: object) -> list[Summary]:
        """Newest first. `equal` filters by column."""
        self._notice_deaths()
        return self._summaries({f"{name} = ?": value for name, value in equal.items()}, limit)

    def listed(
        self,
        limit: int,
        name: str = "",
        statuses: Sequence[str] = STATUSES,
        before: int = 0,
        started: tuple[float, float] | None = None,
        dry_runs: bool = True,
    ) -> list[Summary]:
        """The runs of a job or session, or else all that are no task; newest first.

        `before` is a run's `number`. This does not look for runs that have died.
        """
        among = ", ".join(f"'{status}'" for status in STATUSES if status in statuses)
        tests: dict[str, object] = {}
        before = before or 2**62
        tests |= {f"{_NAME} = ?": name} if name else {"parent IS NULL AND ?": True}
        tests |= {} if dry_runs else {f"{_IS_REAL} AND ?": True}
        if started:
            ends = "SELECT min(+number) AS low, max(+number) AS high FROM runs"
            (span,) = self._query(f"{ends} WHERE started >= ? AND started < ?", *started)
            tests |= {"number >= ?": span["low"], "started >= ?": started[0]}
            tests["started < ?"], before = started[1], min(before, (span["high"] or 0) + 1)
        tests[f"status IN ({among}) AND number < ?"] = before
        return self._summaries(tests, limit, "runs_by_name" if name else "runs_of_no_task")

    def task_runs(self, workflow: str, limit: int) -> list[Summary]:
        """Those that did not succeed come first. Each has the name of its `task`."""
        return self._query(
            f"SELECT {_SUMMARY}, json_extract(request, '$.task') AS task FROM runs WHERE number IN"
            " (SELECT number FROM runs WHERE parent = ? ORDER BY status = 'succeeded', number"
            " LIMIT ?) ORDER BY status = 'succeeded', number",
            workflow,
            limit,
        )

    def job_names(self, limit: int) -> list[str]:
        """Of the jobs and sessions that have run most recently, other than as a task."""
        found = self._query("SELECT name FROM latest ORDER BY number DESC LIMIT ?", limit)
        return [row["name"] for row in found]

    def latest(self, limit: int, skip: int = 0) -> list[Latest]:
        """Each job with the run that ended last, or else its first. Failures come first."""
        return self._query(
            "SELECT name, (SELECT id FROM runs WHERE runs.number = page.number) AS run FROM"
            f" (SELECT name, number, {_HAS_FAILED} AS failed FROM latest"
            " ORDER BY failed DESC, name LIMIT ? OFFSET ?) AS page ORDER BY failed DESC, name",
            limit,
            skip,
        )

    def count_jobs(self) -> tuple[int, int]:
        """How many there are, and of how many the latest run failed."""
        (row,) = self._query(f"SELECT count(*) AS jobs, total({_HAS_FAILED}) AS failed FROM latest")
        return row["jobs"], int(row["failed"])

    def is_latest(self, number: int) -> bool:
        return bool(self._query("SELECT 1 FROM latest WHERE number = ?", number))

    def retire(self, number: int) -> None:
        """Takes a job out of `latest` until it runs again, if this is still its latest run."""
        self._change("DELETE FROM latest WHERE number = ?", number)

    def add_log(self, run: str, lines: Sequence[Sequence[object]]) -> None:
        """Each line is a time, level, step and message. Only a run's last ones are kept."""
        with self._transaction() as db:
            db.executemany("INSERT INTO log VALUES (?, ?, ?, ?, ?)", ((run, *x) for x in lines))
            db.execute(
                "DELETE FROM log WHERE run = ?1 AND rowid <= (SELECT rowid FROM log WHERE run = ?1"
                " ORDER BY rowid DESC LIMIT 1 OFFSET ?2)",
                (run, MAX_LOG_LINES),
            )

    def log(self, run: str, limit: int = MAX_LOG_LINES) -> list[LogLine]:
        """The last lines of a run and of its tasks, oldest first."""
        return self._query(
            "WITH RECURSIVE family (id) AS (SELECT ?1 UNION ALL"
            " SELECT runs.id FROM runs JOIN family ON runs.parent = family.id)"
            " SELECT time, level, step, message, (SELECT json_extract(request, '$.task') FROM runs"
            " WHERE id = run AND id != ?1) AS task FROM log WHERE rowid IN (SELECT rowid FROM log"
            " WHERE run IN family ORDER BY rowid DESC LIMIT ?2) ORDER BY time, rowid",
            run,
            limit,
        )
