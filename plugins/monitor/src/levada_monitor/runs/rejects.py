"""Pages through a run's rejects, and searches them, a bounded stretch at a time."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from levada_engine import FoundReject, Journal

SECONDS_A_PAGE = 0.1
SHOWN_CHARACTERS = 2000
_ROWS_A_SCAN = 5000


class Cursor(NamedTuple):
    """The first reject that is yet to be looked at."""

    task: int = 0
    row: int = 0
    seen: int = 0  # At least how many come before it.


class Found(NamedTuple):
    rejects: list[dict[str, Any]]  # Each with the name of its `task`, if it has one.
    next: Cursor | None


def find(journal: Journal, run: str, text: str, start: Cursor, most: int) -> Found:
    """Stops at `most` rejects or when its time is up, and says where to go on."""
    deadline, found = time.monotonic() + SECONDS_A_PAGE, list[dict[str, Any]]()
    scans = _scans(journal, run, text, start, most + 1, SHOWN_CHARACTERS)
    for member, at, rejects, following in scans:
        task = journal.run(member)["request"].get("task") if rejects and member != run else None
        for reject in rejects:
            if len(found) == most:
                return Found(found, at._replace(row=reject["rowid"]))
            found.append({**reject, "task": task})
        if following and time.monotonic() > deadline:
            return Found(found, following)
    return Found(found, None)


def every(journal: Journal, run: str, text: str) -> Iterator[list[dict[str, Any]]]:
    """All that match, whole, in the shape that `levada rejects` prints."""
    for _, _, rejects, _ in _scans(journal, run, text, Cursor(), 1000, 2**31 - 1):
        yield [{k: v for k, v in reject.items() if k != "rowid"} for reject in rejects]


def _members(journal: Journal, run: str) -> list[str]:
    return [run, *(member for task in journal.tasks(run) for member in _members(journal, task))]


def _scans(
    journal: Journal, run: str, text: str, start: Cursor, limit: int, characters: int
) -> Iterator[tuple[str, Cursor, list[FoundReject], Cursor | None]]:
    """Each stretch's run, start and matches, and where that run's next stretch starts."""
    seen = start.seen
    for task, member in enumerate(_members(journal, run)[start.task :], start.task):
        at: Cursor | None = Cursor(task, start.row if task == start.task else 0, seen)
        while at:
            found = journal.search_rejects(member, at.row, _ROWS_A_SCAN, text, limit, characters)
            is_full = len(found) == limit
            last, step = (found[-1]["rowid"], 1) if is_full else (at.row, _ROWS_A_SCAN)
            row = journal.reject_after(member, last, step)
            seen += _ROWS_A_SCAN if row and not is_full else len(found)
            following = Cursor(task, row, seen) if row else None
            yield member, at, found, following
            at = following
