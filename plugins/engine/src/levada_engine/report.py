"""What a run did, step by step."""

import os
from contextlib import suppress
from typing import Any, NotRequired, TypedDict

import attrs
from attrs import Factory, define

from levada.errors import LevadaError
from levada.secrets import redact

COUNTS = ("read", "written", "rejected", "filtered", "in_doubt", "deleted")
_GROWING = (list, dict)
_FREE_TEXT = {
    "error",
    "notes",
    "warnings",
    "params",
    "details",
    "where",
    "inputs",
    "stopped",
    "state_store",
    "cursors",
}


class OutputFile(TypedDict):
    """A writer may say more of it."""

    path: str
    bytes: NotRequired[int]
    stamp: NotRequired[str]  # Of a local file as it was published; see `stamp_of`.


class Position(TypedDict):
    """How far an incremental source has been delivered."""

    cursor: str
    time: float | None  # That it stands for, in seconds since 1970.


def stamp_of(found: os.stat_result) -> str:
    """Tells a file from one that has taken its place since."""
    return f"{found.st_ino}-{found.st_size}-{found.st_mtime_ns}"


@define(kw_only=True)
class StepReport:
    name: str
    kind: str  # reader, transform or writer
    component: str
    sources: list[str] = Factory(list)
    where: str = ""
    read: int = 0
    passed: int = 0  # Handed on: to the next step or, by a writer, to its target's staging.
    written: int = 0
    rejected: int = 0
    filtered: int = 0
    in_doubt: int = 0
    deleted: int = 0  # Rows that a writer has removed, marked or closed as its source lost them.
    in_doubt_records: list[str] = Factory(list)
    outcome: str | None = None  # Of a writer: unchanged, committed, partly written or in doubt.
    overwrites: bool = False  # Of a writer: it replaces all that is at `where`.
    replaces_tables: bool = False  # Or all that is there of each of its `tables`.
    mirrors: bool = False  # Of a writer: it deletes there what its source no longer has.
    stopped: list[str] = Factory(list)  # Of a reader: why reading ended.
    cut_short: bool = False
    inputs: list[str] = Factory(list)
    tables: dict[str, int] = Factory(dict)
    seconds: float = 0
    details: dict[str, Any] = Factory(dict)  # The component's own.
    cursors: dict[str, Position] = Factory(dict)  # Of a writer, by source table, once committed.
    # What the next call goes by, should this run not finish.
    versions: dict[str, str] = Factory(dict)  # Of a reader: that of each table's input.
    outlines: dict[str, str] = Factory(dict)  # And a digest of its names and sizes.
    login: str = ""  # A short digest of its credentials.
    is_delta: bool = False  # Of a writer: all of its sources are incremental.
    repeatable: bool = False  # A new run would double nothing.
    commit: list[str] = Factory(list)  # The key and value that it stores with its records.
    loads: dict[str, str] = Factory(dict)  # The keys of its delivery logs, by table.
    written_before: int = 0  # By earlier attempts, of records that this one has not read again.
    is_behind: bool = False  # The source has been read anew since the attempt that committed it.
    is_closed: bool = False  # A rerun could not add to it, so `--resume` leaves it as it is.

    @property
    def files(self) -> list[OutputFile]:
        """Those that a writer's receipt lists. It may use that word for something else."""
        listed: Any = self.details.get("files")
        entries = listed if isinstance(listed, list) else []
        return [each for each in entries if isinstance(each, dict) and "path" in each]  # type: ignore[misc]

    def stamp_files(self) -> None:
        for file in self.files:
            if "stamp" not in file and os.path.isabs(str(file["path"])):
                with suppress(OSError, ValueError):
                    file["stamp"] = stamp_of(os.lstat(file["path"]))

    @property
    def replaced(self) -> set[str]:
        """The places whose earlier records it removes, as far as they are known."""
        if self.overwrites:
            return {self.where}
        return {f'"{table}" at {self.where}' for table in self.tables if self.replaces_tables}

    @property
    def touched(self) -> bool:
        return self.outcome not in (None, "unchanged")

    @property
    def lacks_last_read(self) -> bool:
        return self.is_behind and self.outcome == "committed" and not self.is_closed

    @property
    def is_halfway(self) -> bool:
        return self.outcome in ("partly written", "in doubt")

    @property
    def left(self) -> str:
        """Of a writer: its target, and what became of it."""
        return f"{self.where or self.name} {self.outcome} ({self.written:,} written)"


@define(kw_only=True)
class Report:
    run: str | None = None
    job: str = ""
    kind: str = "mapping"
    status: str = "running"  # Then succeeded or failed; the journal also knows interrupted.
    exit_code: int = 0
    error: str | None = None
    read: int = 0
    written: int = 0
    rejected: int = 0
    filtered: int = 0
    in_doubt: int = 0
    deleted: int = 0
    seconds: float = 0
    seconds_before: float = 0  # Of the run's earlier attempts.
    now: str | None = None
    dry_run: bool = False
    params: dict[str, Any] = Factory(dict)
    profile: str | None = None
    worker: str | None = None
    notes: list[str] = Factory(list)
    warnings: list[str] = Factory(list)
    steps: list[StepReport] = Factory(list)
    state_store: str | None = None  # If the job or LEVADA_STATE names one.
    uses: list[str] = Factory(list)  # Of a check: the parameters that the job declares or names.
    # And what it takes of them: a parameter's name, or a date placeholder with its time zone.
    placeholders: list[list[str]] = Factory(list)
    credential_params: list[str] = Factory(list)  # Of a check: those that hold credentials.
    masked_params: str = ""  # A short digest of the other parameters that are not shown.
    runs_alone: bool = False  # Of a check: whether two runs at once exclude each other.
    details: dict[str, Any] = Factory(dict)  # For other kinds of job, such as a workflow's tasks.

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    @property
    def tasks(self) -> list[dict[str, Any]]:
        """Of a workflow: an entry for each task or slice."""
        return self.details.get("tasks", [])  # type: ignore[no-any-return]

    @tasks.setter
    def tasks(self, entries: list[dict[str, Any]]) -> None:
        self.details["tasks"] = entries

    def add_up(self) -> None:
        for name in COUNTS:
            setattr(self, name, sum(getattr(step, name) for step in self.steps))

    def to_dict(self) -> dict[str, Any]:
        """JSON data, with secrets masked."""
        steps = [_masked(step) for step in self.steps]
        return _masked(self) | {"steps": steps}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Report":
        report = cls(**data)
        report.steps = [StepReport(**step) for step in data.get("steps", ())]
        return report


def _masked(report: Report | StepReport) -> dict[str, Any]:
    values = {}
    for field in attrs.fields(type(report)):
        if isinstance(value := getattr(report, field.name), _GROWING):
            value = value.copy()  # Other threads may be adding to it.
        values[field.name] = redact(value) if value and field.name in _FREE_TEXT else value
    return values


class RunFailed(LevadaError):
    """`report` says what the run touched."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.error)
        self.report, self.exit_code = report, report.exit_code

    def __reduce__(self) -> tuple[Any, ...]:
        return RunFailed, (Report.from_dict(self.report.to_dict()),)
