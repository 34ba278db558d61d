"""What the journal's queries return."""

from typing import Any, TypedDict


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
