"""The record of runs, attempts, rejects and incremental state: one SQLite file."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Any, Self, cast

from levada.errors import JobError, LevadaError
from levada.secrets import MASK, redact
from levada_engine import folders
from levada_engine.folders import Lock, allow_open_files
from levada_engine.journal.formats import MIGRATIONS
from levada_engine.journal.history import LATEST, History
from levada_engine.journal.rejects import Rejects
from levada_engine.journal.rows import Attempt, Run, Summary
from levada_engine.report import COUNTS, Position, Report
from levada_engine.request import Request

KEEP_DAYS = 365
_RUNS_COMPARED = 20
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
# The entry that has taken in a round of `--follow`.
_FOLDED = "SELECT * FROM runs WHERE started = (SELECT started FROM folded WHERE id = ?)"
_SAVE = (
    f"UPDATE runs SET {', '.join(f'{name} = ?' for name in COUNTS)}, seconds = ?, report = ?,"
    " is_stale = 0 WHERE id = ?"
)
# These take a key of the state, its new value and its old one.
_CREATE = "INSERT OR IGNORE INTO state SELECT ?1, ?2 WHERE ?3 IS NULL"
_UPDATE = "UPDATE state SET value = ?2 WHERE key = ?1 AND value = ?3"
_REMOVE = "DELETE FROM state WHERE key = ?1 AND value = ?3"


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def _json(data: object) -> str:
    return json.dumps(data, default=str)


def _saved(report: Report) -> tuple[object, ...]:
    counts = (getattr(report, name) for name in COUNTS)
    return *counts, report.seconds, _json(report.to_dict()), report.run


class Journal(History, Rejects):
    """Safe to share between threads. A run is alive for as long as its journal holds its lock."""

    def __init__(self) -> None:
        super().__init__()
        self._locks: dict[str, Lock] = {}
        self._is_task = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for lock in self._locks.values():
            lock.remove()
        self._close()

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
                " ON CONFLICT (id) DO UPDATE SET status = 'running', cancel = 0, is_stale = 0,"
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
            if request.file and not (request.session or request.parent or request.dry_run):
                # A job that was too flawed to have a name is listed by its file, until it runs.
                db.execute(
                    "DELETE FROM latest WHERE name = ? AND name != ?",
                    (os.path.realpath(request.file), report.job),
                )
            db.execute(f"INSERT OR IGNORE {LATEST}", (run,))
            for table in () if request.parent else ("rejects", "attempts", "runs"):
                db.execute(
                    f"DELETE FROM {table} WHERE {'id' if table == 'runs' else 'run'} IN"
                    " (SELECT id FROM runs WHERE started < ? AND id != ?)",
                    (now - KEEP_DAYS * 86_400, run),
                )

    def save(self, report: Report, durable: bool = False) -> bool:
        """Store the report. True if a stop was asked for.

        What is `durable` outlasts a power cut.
        """
        with self._transaction(durable) as db:
            db.execute(_SAVE, _saved(report))
            asked = db.execute("SELECT cancel FROM runs WHERE id = ? AND cancel", (report.run,))
            return bool(asked.fetchall())

    def stale_runs(self) -> list[str]:
        """Those that died, and whose last reports nobody has corrected. Tasks come first."""
        self._notice_deaths()
        found = self._query("SELECT id FROM runs WHERE is_stale ORDER BY number DESC")
        return [row["id"] for row in found]

    def correct(self, report: Report) -> None:
        """Store the report of a run that has ended, unless another attempt has begun."""
        self._change(f"{_SAVE} AND status != 'running'", *_saved(report))

    def finish(self, report: Report) -> None:
        status = "interrupted" if report.exit_code == 130 else report.status
        saved = _saved(report)
        with self._transaction() as db:
            db.execute(_SAVE, saved)
            db.execute("UPDATE runs SET status = ? WHERE id = ?", (status, report.run))
            db.execute(f"INSERT OR REPLACE {LATEST}", (report.run,))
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

    def successor(self, run: Run, is_alike: Callable[[Run], bool] = lambda _: False) -> str:
        """The later run that has done this one's work, or whose work this one would undo.

        That is one with any parameters for a target that it replaces, or any day for a mirror.
        """
        steps = () if run["request"]["dry_run"] else Report.from_dict(run["report"]).steps
        # A masked name may stand for another place.
        due = [s for s in steps if s.outcome != "committed" and MASK not in s.where]

        def supersedes(other: Run) -> bool:
            is_same = other["fingerprint"] == run["fingerprint"]
            undone = {s.where for s in due if s.overwrites or (s.mirrors and is_same)}
            theirs = () if other["request"]["dry_run"] else Report.from_dict(other["report"]).steps
            return is_alike(other) or any(s.kind == "writer" and s.where in undone for s in theirs)

        listed = self.runs(_RUNS_COMPARED, job=run["job"], status="succeeded")
        later = (self.run(each["id"]) for each in listed if each["number"] > run["number"])
        return self.superseded_by(run) or next((r["id"] for r in later if supersedes(r)), "")

    def note_cursors(self, job: str, params: object, cursors: Mapping[str, Position]) -> None:
        """Beside those of the job's last runs: where they have been put by hand since."""
        for among in ({}, {"status": "succeeded"}):
            if run := self.last_run(None, job=job, params=params, **among):
                now = run["report"].get("details", {}).get("cursors_since", {}) | dict(cursors)
                noted = "json_set(report, '$.details.cursors_since', json(?))"
                self._change(
                    f"UPDATE runs SET report = {noted} WHERE id = ?", _json(now), run["id"]
                )

    def run(self, name: str) -> Run:
        """One run in full, by its id or as `last`."""
        self._notice_deaths()
        found = (
            self._query(_LAST)
            if name == "last"
            else self._query("SELECT * FROM runs WHERE id = ?", name) or self._query(_FOLDED, name)
        )
        if not found:
            raise JobError(f'there is no run "{name}". `levada runs` lists them.')
        run = found[0]
        attempts: list[Attempt] = self._query(
            "SELECT * FROM attempts WHERE run = ? ORDER BY number", run["id"]
        )
        run |= {key: json.loads(run[key]) for key in ("request", "report")}
        # Of a run that was killed or is going, `ended` is the time of its last save.
        last = attempts[-1] if attempts else run
        ended = last.get("ended") or last["started"] + run["seconds"]
        return cast(Run, run | {"attempts": attempts, "ended": ended})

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

    def format_1_calls(self, job: str) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """The parameters and bindings with which a job has run under journal format 1."""
        found = self._query(
            "SELECT DISTINCT json_extract(report, '$.params') AS params,"
            " json_extract(request, '$.bind') AS bind FROM runs WHERE job = ? AND format = 1"
            " AND NOT json_extract(request, '$.dry_run')",
            job,
        )
        return [(json.loads(row["params"]), json.loads(row["bind"])) for row in found]

    def state(self, key: str) -> Any:
        return json.loads(self.state_text(key) or "null")

    def set_state(self, key: str, value: Any) -> None:
        if value is None:
            self._change("DELETE FROM state WHERE key = ?", key)
        else:
            self._change("INSERT OR REPLACE INTO state VALUES (?, ?)", key, _json(value))

    def swap_state(self, key: str, old: str | None, new: str | None, durable: bool = False) -> bool:
        """False if `state_text` is no longer `old`. It takes no function, as workers call it."""
        # One statement each: a writer to an API swaps twice for every request.
        statement = _CREATE if old is None else _REMOVE if new is None else _UPDATE
        with self._transaction(durable) if durable else nullcontext():
            return (old is None and new is None) or self._change(statement, key, new, old) > 0

    def state_text(self, key: str) -> str | None:
        found = self._query("SELECT value FROM state WHERE key = ?", key)
        return found[0]["value"] if found else None
