"""What the journal's queries return."""

from typing import Any, NotRequired, TypedDict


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
    task: NotRequired[str | None]  # In a list of a workflow's runs.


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


class Latest(TypedDict):
    """A job or session, and the run that tells how it stands."""

    name: str
    run: str


class LogLine(TypedDict):
    time: float
    level: str
    step: str | None
    message: str
    task: NotRequired[str | None]  # Of a workflow's log.


class FoundReject(TypedDict):
    rowid: int
    step: str
    table: str
    position: str
    reason: str
    raw: str | None
