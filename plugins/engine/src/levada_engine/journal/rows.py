"""What the journal's queries return."""

from typing import Any, NotRequired, TypedDict

from levada_engine.report import COUNTS

# The seconds are those of all attempts. A report may be long, so it is read only for several.
SUMMARY = (
    "number, id, job, kind, parent, status, started, seconds + CASE WHEN EXISTS"
    " (SELECT 1 FROM attempts WHERE run = id AND attempts.number = 2)"
    " THEN coalesce(json_extract(report, '$.seconds_before'), 0) ELSE 0 END AS seconds,"
    " CASE WHEN parent IS NULL THEN json_extract(request, '$.session') END AS session,"
    f" json_extract(request, '$.dry_run') AS dry_run, {', '.join(COUNTS)}"
)
# What a task's earlier runs rejected is out of date, unless its cursor has moved past it.
TASKS = (
    "SELECT id FROM runs WHERE parent = ?1 AND (number IN (SELECT max(number) FROM runs"
    " WHERE parent = ?1 GROUP BY coalesce(json_extract(request, '$.task'), id))"
    " OR EXISTS (SELECT 1 FROM json_each(report, '$.steps') WHERE json_extract(value, '$.is_delta')"
    " AND json_extract(value, '$.outcome') = 'committed')) ORDER BY number"
)


class Summary(TypedDict):
    number: int
    id: str
    job: str
    kind: str
    parent: str | None
    status: str  # running, succeeded, failed or interrupted
    started: float
    seconds: float
    read: int
    written: int
    rejected: int
    filtered: int
    in_doubt: int
    deleted: int
    session: NotRequired[str | None]  # In a list of runs.
    dry_run: NotRequired[int]  # 1 or 0, in a list of runs.


class Attempt(TypedDict):
    run: str
    number: int
    started: float
    ended: float | None
    status: str
    error: str | None


class Run(Summary):
    fingerprint: str
    format: int  # The journal's, when its last attempt began.
    request: dict[str, Any]
    report: dict[str, Any]
    attempts: list[Attempt]
    ended: float


class FoundReject(TypedDict):
    rowid: int
    step: str
    table: str
    position: str
    reason: str
    raw: str | None
