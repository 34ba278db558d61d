"""One task, or one slice of a task: its attempts, and its entry in the report."""

import threading
import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from attrs import Factory, define, evolve

from levada.errors import Interrupted, JobError
from levada.secrets import MASK, redact
from levada_engine import Journal, Report, Request, StepReport, digest, execute
from levada_toolkit.logs import message_of
from levada_workflow.conditions import COUNTS
from levada_workflow.plan import PlannedTask
from levada_workflow.slices import Slice

MAX_DELAY_SECONDS = 300


@define(eq=False)
class Unit:
    task: PlannedTask
    part: Slice
    file: str
    status: str = "pending"
    decision: str = "It has not started."
    run: str | None = None
    report: Report | None = None
    error: str | None = None
    attempts: list[dict[str, Any]] = Factory(list)
    resumes: bool = True  # Whether its next attempt may go on with what the last has read.
    queued: bool = False  # Sent to a cluster, and waiting for a worker.

    @property
    def label(self) -> str:
        return self.task.name + (f"[{redact(self.part.value)}]" if self.part.params else "")

    @property
    def name(self) -> str:
        """Unlike its label, it tells apart slices whose values are masked."""
        return self.label + (digest(self.part.value)[:4] if MASK in self.label else "")

    @property
    def counts(self) -> dict[str, int]:
        """What an incremental task wrote in an earlier attempt counts for the tasks after it."""
        report = self.report or Report()
        counts = {name: getattr(report, name) for name in COUNTS}
        return counts | {"written": report.written + sum(s.written_before for s in report.steps)}

    @property
    def touched(self) -> bool:
        return any(step.touched for step in self.steps())

    @property
    def is_closed(self) -> bool:
        """To resume it would leave a target without the newer records. Only a user may ask that."""
        return any(step.is_closed for step in self.steps())

    def is_outdated(self, since: float) -> bool:
        return bool(self.attempts and self.attempts[-1]["started"] < since) and not self.is_closed

    def steps(self) -> list[StepReport]:
        """Its job's steps, named after it. Those of a job that never ran are as checked."""
        first, label = self.task.slices[:1] == [self.part], self.label
        steps = self.report.steps if self.report else self.task.steps if first else []
        return [
            evolve(
                step,
                name=f"{label}/{step.name}",
                stopped=step.stopped if step.cut_short else [],  # The rest would drown the summary.
                sources=[f"{label}/{source}" for source in step.sources],
            )
            for step in steps
        ]

    def entry(self) -> dict[str, Any]:
        options = self.task.options
        return {
            "name": self.task.name,
            "file": self.file,
            "after": options.after,
            "when": options.when,
            "slice": self.part.value,
            "status": "pending" if self.queued else self.status,
            "decision": self.decision,
            "run": self.run if self.report else None,
            **self.counts,
            "error": self.error,
            "attempts": [dict(attempt) for attempt in self.attempts[: -1 if self.queued else None]],
        }

    def _run_ids(self, workflow: str) -> Iterator[str]:
        """Derived, so that a killed workflow finds its tasks' runs whatever it had saved."""
        base = f"{workflow}-{digest(self.task.name, self.part.value)[:10]}"
        return (f"{base}-{number}" if number > 1 else base for number in count(1))

    def recall(self, journal: Journal, workflow: str) -> None:
        """Takes over what earlier attempts of the workflow did."""
        for run in self._run_ids(workflow):
            if (found := journal.find(run)) is None:
                return
            self.run, self.report = run, Report.from_dict(found["report"])
            self.attempts += [
                {key: value for key, value in attempt.items() if key not in ("run", "number")}
                for attempt in found["attempts"]
            ]
            self.report.status, self.status = found["status"], "pending"
            if found["status"] == "succeeded":
                self.status, self.decision = "succeeded", "It succeeded in an earlier attempt."

    def carry_out(self, request: Request, journal: Journal, stopping: threading.Event) -> str:
        """Returns the final status. No attempt after the first starts over."""
        options = self.task.options
        for retry in range(options.retries + 1):
            delay = min(options.retry_delay_seconds * 2 ** min(retry - 1, 30), MAX_DELAY_SECONDS)
            if stopping.wait(delay if retry else 0):
                return "failed" if retry else "pending"
            self.attempts.append(
                {"started": time.time(), "ended": None, "status": "running", "error": None}
            )
            self.queued = self.task.remote
            try:
                self.report = self._attempt(request, journal)
                self.error, code = self.report.error, self.report.exit_code
            except Interrupted:  # Before it began.
                self.attempts.pop()
                return "failed" if retry else "pending"
            except Exception as error:
                why = message_of(error)
                if retry and isinstance(error, JobError):
                    self.attempts.pop()
                    self.error = f"{self.error}\nIt was not retried: {why}"
                    break
                self.error, code = why, getattr(error, "exit_code", 1)
            finally:
                self.queued = False
            status = {0: "succeeded", 130: "interrupted"}.get(code, "failed")
            self.attempts[-1].update(ended=time.time(), status=status, error=self.error)
            if code != 1 or self.is_closed:
                break
        return "failed" if self.error else "succeeded"

    def _attempt(self, request: Request, journal: Journal) -> Report:
        resumes = self.resumes and bool(self.run)
        fresh = next(run for run in self._run_ids(request.parent or "") if not journal.find(run))
        start_over = request.start_over and not resumes
        asked = evolve(request, run=fresh, earlier=self.run, resume=resumes, start_over=start_over)
        try:
            report = execute(asked, self._watch)
        finally:
            if journal.find(fresh):
                self.run, self.resumes = fresh, True
        self.resumes = True  # Not if it could not begin: that leaves an older attempt as the last.
        return report

    def _watch(self, report: Report) -> None:
        if self.queued:
            self.queued, self.attempts[-1]["started"] = False, time.time()
        self.run, self.report, self.resumes = report.run, report, True
