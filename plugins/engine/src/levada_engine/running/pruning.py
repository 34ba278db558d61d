"""Clears up after runs."""

import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from levada.errors import LevadaError
from levada_engine.folders import Lock, home, spool_of, spools
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal, Run

KEEP_SPOOL_DAYS = 7
_swept = deque[str](maxlen=100)  # The workflows of which a task has looked at every spool.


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
    for note in spool_of(run).glob("step-*/.levada-*.tmp"):
        with suppress(OSError, ValueError):
            shutil.rmtree(Path(note.read_text("utf-8", "surrogateescape")) / note.name)
    shutil.rmtree(spool_of(run), ignore_errors=True)


def remove_records(run: str) -> None:
    """Leaves the steps' own folders."""
    paths = list(spool_of(run).glob("*.*"))
    for kind in (".log", ".arrow", ".horizon"):  # In this order, a kill leaves a sound spool.
        for path in (path for path in paths if path.suffix == kind):
            path.unlink()


def forget_versions(run: str) -> None:
    """Those that a file writer's `overwrite` may replace. It notes them as it first begins."""
    for path in spool_of(run).glob("step-*/versions.json"):
        path.unlink()


def _is_old(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > KEEP_SPOOL_DAYS * 86_400


def _is_done_with(run: Run, job: Job, journal: Journal) -> bool:
    if run["status"] == "succeeded" and not journal.is_unfinished(run):
        parent = run["parent"] and journal.find(run["parent"])
        return not (parent and parent["status"] != "succeeded")
    # The user of a backfill may yet come back to another day.
    return (run["fingerprint"], run["request"]["now"]) == (job.fingerprint, job.request.now)


def prune_spools(journal: Journal, job: Job, run: str) -> None:
    """Removes the spools of runs that this one supersedes, and those that nobody came back for."""
    # A workflow keeps its tasks' spools, so to have each task look at all would take ever longer.
    if not (is_swept := job.request.parent in list(_swept)) and job.request.parent:
        _swept.append(job.request.parent)
    folders = spools().glob("levada-*")
    if is_swept:
        folders = (spool_of(each["id"]) for each in journal.runs(fingerprint=job.fingerprint))
    for folder in folders:
        if (other := folder.name.removeprefix("levada-")) == run or not folder.exists():
            continue
        known = journal.find(other)
        with suppress(OSError):
            spent = known and (
                _is_done_with(known, job, journal) or (folder / "confidential").exists()
            )
            if (spent or _is_old(folder)) and (lock := Lock(f"spool-{other}")).acquire():
                remove_spool(other)
                lock.remove()
    for path in () if is_swept else (home() / "locks").glob("*-*"):
        with suppress(OSError):
            if _is_old(path) and (lock := Lock(path.name)).acquire():
                lock.remove()
