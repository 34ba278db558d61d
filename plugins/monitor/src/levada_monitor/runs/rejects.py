"""Pages through a run's rejects, and searches them, a bounded stretch at a time."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from levada_engine import FoundReject, Journal

SECONDS_A_PAGE = 0.1
SHOWN_CHARACTERS = 2000
_ROWS_A_SCAN = 10_000


class Cursor(NamedTuple):
    """The first reject that is yet to be looked at."""

    task: int = 0
    row: int = 0


class Found(NamedTuple):
    rejects: list[FoundReject]
    next: Cursor | None


def find(journal: Journal, run: str, text: str, start: Cursor, most: int) -> Found:
    """Stops at `most` rejects or when its time is up, and says where to go on."""
    deadline, found = time.monotonic() + SECONDS_A_PAGE, list[FoundReject]()
    for task, rejects, row in _scans(journal, run, text, start, most + 1, SHOWN_CHARACTERS):
        for reject in rejects:
            if len(found) == most:
                return Found(found, Cursor(task, reject["rowid"]))
            found.append(reject)
        if time.monotonic() > deadline:
            return Found(found, Cursor(task, row))
    return Found(found, None)


def share_before(journal: Journal, run: str, cursor: Cursor) -> float:
    """About how much of the run's rejects lies before the cursor, from 0 to 1."""
    done = total = 0
    for task, member in enumerate(_members(journal, run)):
        rows = journal.reject_rows(member)
        total += len(rows)
        if rows and task <= cursor.task:
            done += len(rows) if task < cursor.task else max(cursor.row - rows.start, 0)
    return min(done / (total or 1), 1)


def every(journal: Journal, run: str, text: str) -> Iterator[list[dict[str, Any]]]:
    """All that match, whole, in the shape that `levada rejects` prints."""
    for _, rejects, _ in _scans(journal, run, text, Cursor(), 1000, 2**31 - 1):
        yield [{k: v for k, v in reject.items() if k != "rowid"} for reject in rejects]


def _members(journal: Journal, run: str) -> list[str]:
    return [run, *(member for task in journal.tasks(run) for member in _members(journal, task))]


def _scans(
    journal: Journal, run: str, text: str, start: Cursor, limit: int, characters: int
) -> Iterator[tuple[int, list[FoundReject], int]]:
    for task, member in enumerate(_members(journal, run)[start.task :], start.task):
        row = start.row if task == start.task else 0
        while stretch := journal.reject_rows(member, row)[:_ROWS_A_SCAN]:
            found = journal.search_rejects(member, stretch, text, limit, characters)
            row = found[-1]["rowid"] + 1 if len(found) == limit else stretch.stop
            yield task, found, row
