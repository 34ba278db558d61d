"""What earlier runs of a job mean for this one: resuming them, and clearing up after them."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from levada.errors import JobError, LevadaError
from levada_engine.folders import Lock, home, spools
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal

KEEP_SPOOL_DAYS = 7


def last_run(journal: Journal, job: Job) -> dict[str, Any] | None:
    """The newest run of this very job, with the same options and parameters."""
    found = journal.runs(1, job=job.name, fingerprint=job.fingerprint)
    return journal.run(found[0]["id"]) if found else None


def run_to_resume(journal: Journal, job: Job) -> dict[str, Any] | None:
    """None if the job has not run before. It may be one that succeeded."""
    wanted = job.request.run
    named = journal.runs(1, id=wanted) if wanted else journal.runs(1, job=job.name)
    run = None if wanted else last_run(journal, job)
    if named and (
        run is None or (run["status"] == "succeeded" and named[0]["status"] != "succeeded")
    ):
        run = journal.run(named[0]["id"])
    if run is None:
        return None
    if run["status"] == "running":
        raise LevadaError(f"run {run['id']} of this job is still going.")
    if run["status"] == "succeeded" and not wanted and run["fingerprint"] != job.fingerprint:
        return None
    if run["fingerprint"] != job.fingerprint:
        raise JobError(
            f"the job or its parameters have changed since run {run['id']}, so that run cannot be "
            "resumed. Undo the change, or run it anew without --resume."
        )
    return run


def check_resumable(job: Job, run: dict[str, Any]) -> None:
    """Refuses to resume where that could deliver a record twice."""
    attempt = run["report"]["details"].get("attempt")
    for step in run["report"]["steps"]:
        if step["outcome"] not in ("partly written", "in doubt"):
            continue
        writer = job.steps[step["name"]].component
        if not writer.resumable:
            why = "its writer cannot go on from there"
        elif not (writer.streaming or (spools() / f"levada-{run['id']}" / str(attempt)).exists()):
            why = f"the record of what it delivered is not in {spools()}"
        else:
            continue
        raise JobError(
            f"run {run['id']} left {step['where']} {step['outcome']}, and {why}, so it cannot be "
            "resumed. Look at the target before you run the job anew."
        )


@contextmanager
def spool_lock(run: str) -> Iterator[None]:
    """An attempt on a worker can outlive its caller, who holds the run's own lock."""
    lock = Lock(f"spool-{run}")
    if not lock.acquire(wait_seconds=10):
        raise LevadaError(f"an earlier attempt at run {run} is still going.")
    try:
        yield
    finally:
        lock.remove()


def remove_spool(run: str) -> None:
    """Also what its writers have staged elsewhere, of which they leave a note."""
    spool = spools() / f"levada-{run}"
    for note in spool.glob("step-*/.levada-*.tmp"):
        with suppress(OSError, ValueError):
            shutil.rmtree(Path(note.read_text("utf-8", "surrogateescape")) / note.name)
    shutil.rmtree(spool, ignore_errors=True)


def _is_old(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > KEEP_SPOOL_DAYS * 86_400


def prune_spools(journal: Journal, job: Job, run: str) -> None:
    """Removes the spools of runs that this one supersedes, and those that nobody came back for."""
    for folder in spools().glob("levada-*"):
        other = folder.name.removeprefix("levada-")
        with suppress(OSError):
            if other == run or Lock(f"spool-{other}").is_held():
                continue
            known = journal.query("SELECT job, fingerprint, status FROM runs WHERE id = ?", other)
            done = any(
                row["status"] == "succeeded"
                or (row["job"], row["fingerprint"]) == (job.name, job.fingerprint)
                for row in known
            )
            if done or _is_old(folder) or (known and (folder / "confidential").exists()):
                remove_spool(other)
                Lock(f"spool-{other}").remove()
    for path in (home() / "locks").glob("*-*"):
        with suppress(OSError):
            of_a_run = path.name.startswith(("run-", "spool-"))
            if of_a_run and _is_old(path) and (lock := Lock(path.name)).was_dropped():
                lock.remove()
