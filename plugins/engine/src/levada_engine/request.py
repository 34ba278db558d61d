"""What a caller asks of the engine. It is JSON, so that it can go to another process."""

from typing import Any, Literal

import attrs

from levada_engine.resume.decision import Asked


@attrs.frozen(kw_only=True)
class Request:
    file: str | None = None
    job: dict[str, Any] | None = None  # The job as data; `file` then only says where it is from.
    action: Literal["run", "check", "connect", "release"] = "run"
    params: dict[str, Any] = attrs.Factory(dict)  # Each must be declared or used.
    inherited: dict[str, Any] = attrs.Factory(dict)  # A workflow's parameters, which need not be.
    profile: str | None = None
    bind: dict[str, Any] = attrs.Factory(dict)
    worker: str | None = None  # "local" overrides a session's worker.
    now: str | None = None
    foresee: bool = False  # A check also says, in `details`, what `decide` would make of a run.
    skims: bool = False  # A check does not try the transforms, which takes most of its time.
    dry_run: bool = False
    resume: bool = False
    start_over: bool = False  # A new run, whatever the last one has left unfinished.
    full_refresh: bool = False
    follows: bool = False  # It is one round of `--follow`, so it must take only what is new.
    run: str | None = None  # The id for a new run or, without `earlier`, the run to resume.
    parent: str | None = None  # The workflow run that this one is a task of.
    task: str | None = None  # Its name there.
    earlier: str | None = None  # The last run of that task, or one whose worker was lost.
    hold: bool = False  # What it delivers is noted until the workflow says `release`.
    session: str | None = None  # The session file that led to `file`.
    origin: dict[str, Any] | None = None  # The call as it was made, to repeat it by.

    @property
    def asked(self) -> Asked:
        if self.resume:
            return "retry" if self.task or self.earlier else "resume"
        return "start over" if self.start_over else "run"

    @property
    def new_run(self) -> str | None:
        return None if self.asked == "resume" else self.run

    @property
    def named_run(self) -> str | None:
        """The earlier run that it is about, if it says which."""
        return self.earlier or (self.run if self.asked == "resume" else None)

    def reopens(self, earlier: dict[str, Any]) -> bool:
        """A task is unfinished until its workflow has finished, unless it answered a failure."""
        return bool(self.task and self.asked == "run" and earlier.get("hold", True))

    def to_dict(self) -> dict[str, Any]:
        return attrs.asdict(self)
