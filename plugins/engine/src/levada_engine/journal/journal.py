"""The record of runs, attempts, rejects and incremental state: one SQLite file."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any, Self, cast

from levada.errors import JobError, LevadaError
from levada.secrets import redact
from levada_engine import folders
from levada_engine.folders import Lock, allow_open_files, home, private
from levada_engine.journal.formats import MIGRATIONS
from levada_engine.journal.rows import SUMMARY, TASKS, Attempt, FoundReject, Run, Summary
from levada_engine.journal.search import search_for
from levada_engine.report import COUNTS, Report
from levada_engine.request import Request

KEEP_DAYS = 365
REJECT_FIELDS = ("step", "table", "position", "reason", "raw")
# Stands for the fingerprint of a run that another one kept out. It is nobody's last run.
TURNED_AWAY = ""
_TESTS = {
    "params": "json_extract(report, '$.params') = json(?)",
    "profile": "json_extract(report, '$.profile') IS ?",
}
# By attempts, as a rerun may finish a run that began before others.
_LAST = (
    "SELECT runs.* FROM attempts CROSS JOIN runs ON id = run WHERE parent IS NULL"
    " AND kind != 'check' ORDER BY attempts.rowid DESC LIMIT 1"
)
# These take a key of the state, its new value and its old one.
_CREATE = "INSERT OR IGNORE INTO state SELECT ?1, ?2 WHERE ?3 IS NULL"
_UPDATE = "UPDATE state SET value = ?2 WHERE key = ?1 AND value = ?3"
_REMOVE = "DELETE FROM state WHERE key = ?1 AND value = ?3"


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def _json(data: object) -> str:
    return json.dumps(data, default=str)


class Journal:
    """Safe to share between threads. A run is alive for as long as its journal holds its lock."""

    def __init__(self) -> None:
        self.path = home() / "journal.db"
        self._mutex = threading.RLock()
        self._locks: dict[str, Lock] = {}
        self._is_task = False
        with self._explained("open"):
            private(home())
            if not self.path.exists():
                self.path.touch(0o600)
            self._db = sqlite3.connect(self.path, 30, isolation_level=None, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            self._db.execute("PRAGMA synchronous = NORMAL")
            if self._version() != len(MIGRATIONS):
                self._migrate()

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            why = getattr(error, "strerror", None) or error
            raise LevadaError(f"cannot {verb} the journal {self.path}: {why}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for lock in self._locks.values():
            lock.remove()
        with self._mutex:
            self._db.close()

    def _version(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _migrate(self) -> None:
        lock = Lock("journal")  # Switching to WAL does not wait for other connections.
        lock.acquire(wait_seconds=30)
        try:
            if (version := self._version()) > len(MIGRATIONS):
                raise LevadaError(f"{self.path} was written by a newer Levada. Upgrade this one.")
            self._db.execute("PRAGMA journal_mode = WAL")
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        finally:
            lock.release()

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._mutex, self._explained("use"):
            return [dict(row) for row in self._db.execute(statement, values)]

    @contextmanager
    def _transaction(self, durable: bool = False) -> Iterator[sqlite3.Connection]:
        with self._mutex, self._explained("write"):
            if durable:
                self._db.execute("PRAGMA synchronous = FULL")
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield self._db
            finally:
                if durable:
                    self._db.execute("PRAGMA synchronous = NORMAL")

    def hold(self, name: str) -> bool:
        """Take a lock until this journal is closed; false if another has it."""
        allow_open_files(len(self._locks))
        # Two who ask in the same instant would both be refused without a short wait.
        if name not in self._locks and (lock := Lock(name)).acquire(wait_seconds=0.05):
            self._locks[name] = lock
        return name in self._locks

    def start(self, report: Report, request: Request, fingerprint: str = TURNED_AWAY) -> None:
        """Begin a run, or another attempt at one."""
        run = report.run = report.run or new_run_id()
        asked, now = _json(redact(request.to_dict())), time.time()
        with self._transaction() as db:
            if not (lock := Lock(f"run-{run}")).acquire(wait_seconds=0.5):
                raise LevadaError(f"run {run} is still going.")
            self._locks[run], self._is_task = lock, request.parent is not None
            db.execute(
                "INSERT INTO runs (id, job, kind, parent, fingerprint, status, started, request,"
                " report, format) VALUES (?1, ?2, ?3, ?4, ?5, 'running', ?6, ?7, ?8, ?9)"
                " ON CONFLICT (id) DO UPDATE SET status = 'running', cancel = 0,"
                " job = ?2, fingerprint = ?5, report = ?8, format = ?9",
                (
                    run,
                    report.job,
                    report.kind,
                    request.parent,
                    fingerprint,
                    now,
                    asked,
                    _json(report.to_dict()),
                    len(MIGRATIONS),
                ),
            )
            db.execute(
                "UPDATE attempts SET status = 'interrupted' WHERE run = ? AND ended IS NULL", (run,)
            )
            db.execute(
                "INSERT INTO attempts SELECT ?1, count(*) + 1, ?2, NULL, 'running', NULL"
                " FROM attempts WHERE run = ?1",
                (run, now),
            )
            for table in ("rejects", "attempts", "runs"):
                db.execute(
                    f"DELETE FROM {table} WHERE {'id' if table == 'runs' else 'run'} IN"
                    " (SELECT id FROM runs WHERE started < ? AND id != ?)",
                    (now - KEEP_DAYS * 86_400, run),
                )

    def save(self, report: Report, durable: bool = False) -> bool:
        """Store the report. True if a stop was asked for.

        What is `durable` outlasts a power cut.
        """
        counts = ", ".join(f"{name} = ?" for name in COUNTS)
        values = [getattr(report, name) for name in COUNTS]
        with self._transaction(durable) as db:
            db.execute(
                f"UPDATE runs SET {counts}, seconds = ?, report = ? WHERE id = ?",
                (*values, report.seconds, _json(report.to_dict()), report.run),
            )
            asked = db.execute("SELECT cancel FROM runs WHERE id = ? AND cancel", (report.run,))
            return bool(asked.fetchall())

    def finish(self, report: Report) -> None:
        status = "interrupted" if report.exit_code == 130 else report.status
        self.save(report)
        with self._transaction() as db:
            db.execute("UPDATE runs SET status = ? WHERE id = ?", (status, report.run))
            db.execute(
                "UPDATE attempts SET status = ?, ended = ?, error = ?"
                " WHERE run = ? AND status = 'running'",
                (status, time.time(), redact(report.error), report.run),
            )
        lock = self._locks.pop(report.run or "")
        if status == "succeeded" and folders.unreported is not None and not self._is_task:
            folders.unreported[str(report.run)] = lock
        else:
            lock.remove()

    def is_unfinished(self, run: Summary) -> bool:
        """Also true of a run that succeeded, if its process was killed before it could exit."""
        if run["status"] == "succeeded":
            return Lock(f"run-{run['id']}").was_dropped()
        return bool(run["status"] != "running")

    def cancel(self, run: str) -> None:
        """Ask a run, and a workflow's tasks, to stop, whichever process they are in."""
        self._query("UPDATE runs SET cancel = 1 WHERE id = ?1 OR parent = ?1", run)

    def is_cancelled(self, run: str) -> bool:
        return bool(self._query("SELECT 1 FROM runs WHERE id = ? AND cancel", run))

    def turn_away(self, run: str) -> None:
        self._query("UPDATE runs SET fingerprint = ? WHERE id = ?", TURNED_AWAY, run)

    def _notice_deaths(self) -> None:
        for row in self._query("SELECT id FROM runs WHERE status = 'running'"):
            if (lock := Lock(f"run-{row['id']}")).is_held():
                continue
            died = "UPDATE {} SET status = 'interrupted' WHERE {} = ? AND status = 'running'"
            with self._transaction() as db:  # No attempt can start or finish meanwhile.
                if (
                    not lock.is_held()
                    and db.execute(died.format("runs", "id"), [row["id"]]).rowcount
                ):
                    db.execute(died.format("attempts", "run"), [row["id"]])
                    lock.unlink()

    def killed(self, job: str) -> list[tuple[str, int]]:
        """The attempts that never ended and that nobody was told of, newest first."""
        self._notice_deaths()
        found = self._query(
            "SELECT run, attempts.number FROM runs JOIN attempts ON run = id WHERE job = ?"
            " AND parent IS NULL AND attempts.status = 'interrupted' AND ended IS NULL"
            " AND error IS NULL ORDER BY attempts.started DESC",
            job,
        )
        return [(row["run"], row["number"]) for row in found]

    def explain(self, attempts: Iterable[tuple[str, int]], why: str) -> None:
        for attempt in attempts:
            where = "run = ? AND number = ? AND error IS NULL"
            self._change(f"UPDATE attempts SET error = ? WHERE {where}", why, *attempt)

    def runs(self, limit: int = 20, before: int | None = None, **equal: object) -> list[Summary]:
        """Summaries, newest first. `before` is a run's `number`; `equal` filters by column."""
        self._notice_deaths()
        tests = {f"{name} = ?": value for name, value in equal.items() if value is not None}
        tests |= {"number < ?": before} if before else {}
        where = " AND ".join(tests) or "1"
        statement = f"SELECT {SUMMARY} FROM runs WHERE {where} ORDER BY number DESC LIMIT ?"
        return self._query(statement, *tests.values(), limit)

    def last_run(self, now: str | None, **equal: object) -> Run | None:
        """By its columns, or `params` and `profile`. Each day of a backfill has its own."""
        where = " AND ".join(_TESTS.get(name, f"{name} = ?") for name in equal)
        for test in ["json_extract(request, '$.now') = ?"] * bool(now) + ["? IS NOT 0"]:
            found = self._query(
                f"SELECT id FROM runs WHERE {where} AND {test} AND fingerprint != ?"
                " AND NOT json_extract(request, '$.dry_run') ORDER BY number DESC LIMIT 1",
                *(_json(value) if name == "params" else value for name, value in equal.items()),
                now,
                TURNED_AWAY,
            )
            if found:
                return self.run(found[0]["id"])
        return None

    def superseded_by(self, run: Run) -> str:
        """The newest later run of the same job and day that succeeded, or nothing."""
        found = self._query(
            "SELECT id FROM runs WHERE fingerprint = ? AND number > ? AND +status = 'succeeded'"
            " AND json_extract(request, '$.now') IS ? AND json_extract(request, '$.dry_run') = ?"
            " ORDER BY number DESC LIMIT 1",
            *(run["fingerprint"], run["number"], run["request"]["now"], run["request"]["dry_run"]),
        )
        return found[0]["id"] if found else ""

    def run(self, name: str) -> Run:
        """One run in full, by its id or as `last`."""
        self._notice_deaths()
        found = (
            self._query(_LAST)
            if name == "last"
            else self._query("SELECT * FROM runs WHERE id = ?", name)
        )
        if not found:
            raise JobError(f'there is no run "{name}". `levada runs` lists them.')
        run = found[0]
        attempts: list[Attempt] = self._query(
            "SELECT * FROM attempts WHERE run = ? ORDER BY number", run["id"]
        )
        run |= {key: json.loads(run[key]) for key in ("request", "report")}
        # Of a run that was killed or is going, `ended` is the time of its last save.
        started = attempts[-1]["started"] if attempts else run["started"]
        return cast(Run, run | {"attempts": attempts, "ended": started + run["seconds"]})

    def find(self, run: str) -> Run | None:
        return self.run(run) if self._query("SELECT 1 FROM runs WHERE id = ?", run) else None

    def family(self, run: str) -> list[str]:
        """The run and those of its tasks, in the order in which they started."""
        found = self._query(
            "WITH RECURSIVE family (id, number) AS (SELECT ?, 0 UNION ALL"
            " SELECT runs.id, runs.number FROM runs JOIN family ON runs.parent = family.id)"
            " SELECT id FROM family ORDER BY number",
            run,
        )
        return [member["id"] for member in found]

    def job_names(self, limit: int) -> list[str]:
        """Hops along the index from name to name, where DISTINCT would read every run."""
        found = self._query(
            "WITH RECURSIVE names (job) AS (SELECT min(job) FROM runs UNION ALL"
            " SELECT (SELECT min(job) FROM runs WHERE job > names.job) FROM names"
            " WHERE job IS NOT NULL LIMIT ?) SELECT job FROM names WHERE job IS NOT NULL",
            limit,
        )
        return [row["job"] for row in found]

    def format_1_calls(self, job: str) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """The parameters and bindings with which a job has run under journal format 1."""
        found = self._query(
            "SELECT DISTINCT json_extract(report, '$.params') AS params,"
            " json_extract(request, '$.bind') AS bind FROM runs WHERE job = ? AND format = 1"
            " AND NOT json_extract(request, '$.dry_run')",
            job,
        )
        return [(json.loads(row["params"]), json.loads(row["bind"])) for row in found]

    def forget_rejects(self, run: str, steps: Iterable[str], table: str | None = None) -> None:
        for step in steps:
            where = 'run = ? AND step = ? AND "table" = coalesce(?, "table")'
            self._query(f"DELETE FROM rejects WHERE {where}", run, step, table)

    def reject_rows(self, run: str, start: int = 0) -> range:
        """The rows of the rejects table among which a run's lie, from `start` on."""
        ends = self._query(
            "SELECT (SELECT min(rowid) FROM rejects WHERE run = ?1 AND rowid >= ?2) AS first,"
            " (SELECT max(rowid) FROM rejects WHERE run = ?1) AS last",
            run,
            start,
        )[0]
        return range(ends["first"], ends["last"] + 1) if ends["first"] else range(0)

    def search_rejects(
        self, run: str, rows: range, text: str, limit: int, characters: int
    ) -> list[FoundReject]:
        """Those that hold `text` in any case, with the first `characters` of each record."""
        test, patterns = search_for(text, 6)
        # Reading a stretch of the table in order is faster than a look-up for each of its rows.
        statement = (
            'SELECT rowid, step, "table", position, reason, substr(raw, 1, ?4) AS raw'
            f" FROM rejects NOT INDEXED WHERE rowid BETWEEN ?2 AND ?3 AND ({test}) AND run = ?1"
            " ORDER BY rowid LIMIT ?5"
        )
        return self._query(statement, run, rows.start, rows.stop - 1, characters, limit, *patterns)

    def add_rejects(self, run: str, rejects: Iterable[Sequence[str | None]]) -> None:
        with self._transaction() as db:
            rows = ((run, *reject) for reject in rejects)
            db.executemany("INSERT INTO rejects VALUES (?, ?, ?, ?, ?, ?)", rows)

    def rejects(self, run: str, step: str | None = None) -> Iterator[dict[str, Any]]:
        """A run's rejects in order, and then those of its tasks."""
        columns = ", ".join(f'"{name}"' for name in REJECT_FIELDS)
        statement = f"SELECT {columns} FROM rejects WHERE run = ?1 AND step = coalesce(?2, step)"
        with closing(sqlite3.connect(self.path, 30, check_same_thread=False)) as reading:
            for row in reading.execute(f"{statement} ORDER BY rowid", (run, step)):
                yield dict(zip(REJECT_FIELDS, row, strict=True))
        for task in self.tasks(run):
            yield from self.rejects(task, step)

    def tasks(self, run: str) -> list[str]:
        return [task["id"] for task in self._query(TASKS, run)]

    def state(self, key: str) -> Any:
        return json.loads(self.state_text(key) or "null")

    def set_state(self, key: str, value: Any) -> None:
        if value is None:
            self._change("DELETE FROM state WHERE key = ?", key)
        else:
            self._change("INSERT OR REPLACE INTO state VALUES (?, ?)", key, _json(value))

    def swap_state(self, key: str, old: str | None, new: Any, durable: bool = False) -> bool:
        """False if `state_text` is no longer `old`. It takes no function, as workers call it."""
        # One statement each: a writer to an API swaps twice for every request.
        statement = _CREATE if old is None else _REMOVE if new is None else _UPDATE
        with self._transaction(durable) if durable else nullcontext():
            return (old is None and new is None) or self._change(
                statement, key, _json(new), old
            ) > 0

    def state_text(self, key: str) -> str | None:
        found = self._query("SELECT value FROM state WHERE key = ?", key)
        return found[0]["value"] if found else None

    def _change(self, statement: str, *values: object) -> int:
        with self._mutex, self._explained("write"):
            return self._db.execute(statement, values).rowcount
