"""Starts each task when its turn comes, and keeps the workflow's own run in the journal."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from attrs import evolve

from levada.errors import JobError, LevadaError
from levada.secrets import redact
from levada_engine import (
    Facts,
    Journal,
    Report,
    Request,
    Run,
    decide,
    digest,
    execute,
    new_run_id,
    remove_spool,
)
from levada_toolkit.logs import log, working_for
from levada_toolkit.threads import in_background, to_its_end
from levada_workflow import facts, summary
from levada_workflow.conditions import COUNTS
from levada_workflow.options import Workflow
from levada_workflow.plan import Plan, PlannedTask
from levada_workflow.slices import WHOLE, Slice, listed_files
from levada_workflow.unit import Unit

TICK_SECONDS, POLL_SECONDS = 0.5, 0.1
LOCAL_CONCURRENCY, CLUSTER_CONCURRENCY = 4, 64
_READ_SINCE = "read_since"  # When the last plain rerun began. What a task read before is outdated.
_MANY = 2**40  # With room for the arithmetic of a condition.
_WENT_WELL = dict.fromkeys(COUNTS, 0) | {"status": "succeeded", "read": _MANY, "written": _MANY}
_enclosing: ContextVar[tuple[str, ...]] = ContextVar("workflows", default=())
Watcher = Callable[[dict[str, Any]], None]


def run_workflow(workflow: Workflow, request: Request, watch: Watcher) -> Report:
    path = str(Path(request.file).resolve()) if request.file else workflow.name
    path = path or "workflow"
    if path in (outer := _enclosing.get()):
        raise JobError(f"workflows run each other in a cycle: {' -> '.join([*outer, path])}.")
    entered = _enclosing.set((*outer, path))
    try:
        report = Report(kind="workflow", job=workflow.name or path, profile=request.profile)
        if request.action == "release":
            with Journal() as journal:
                earlier = journal.run(str(request.earlier))
                plan = Plan(workflow, request)
                Runner(plan, Report(run=earlier["id"]), journal, None, earlier, True).release()
            return report
        if request.action == "run":
            with Journal() as journal:
                return _run(workflow, request, report, journal, watch)
        plan = Plan(workflow, request)
        report.status, report.warnings = "succeeded", plan.own_warnings + plan.warnings
        report.uses, report.runs_alone = sorted(plan.uses), plan.runs_alone
        report.placeholders = sorted(map(list, plan.parameters.taken))
        for task in plan.tasks.values():
            report.steps += Unit(task, (task.slices or [WHOLE])[0], "").steps()
        if request.foresee:
            with Journal() as journal:
                _, known = _facts(journal, report.job, plan)
            report.details["decision"] = decide(known).foreseen(known)
        return report
    finally:
        _enclosing.reset(entered)


def _facts(journal: Journal, job: str, plan: Plan) -> tuple[Run | None, Facts]:
    run = facts.last_run(journal, job, plan)
    return run, Facts(plan.request.asked, run and facts.facts_of(run, journal, plan))


def _run(
    workflow: Workflow, request: Request, report: Report, journal: Journal, watch: Watcher
) -> Report:
    plan = Plan(workflow, request)
    dated = digest(report.job, plan.fingerprint, sorted(plan.parameters.values.items()))
    if plan.runs_alone and not (request.parent or journal.hold(f"job-{dated}")):
        raise LevadaError("a run of this workflow is still going, and loads the same records.")
    run, known = _facts(journal, report.job, plan)
    action, why = decide(known)
    if action in ("wait", "refuse"):
        raise (LevadaError if action == "wait" else JobError)(why)
    if run and action == "nothing":
        return evolve(Report.from_dict(run["report"]), notes=[why], warnings=[])
    earlier = run if action in ("finish", "replay") else None
    if earlier and request.resume:
        plan = Plan(workflow, evolve(request, now=earlier["report"]["now"]))
    if known.needs_telling and not request.parent:
        (report.notes if earlier or request.resume else report.warnings).append(why)
    report.warnings += plan.own_warnings
    report.run = earlier["id"] if earlier else request.new_run or new_run_id()
    report.now, report.params = plan.parameters.now.isoformat(), plan.parameters.values
    if then := earlier and Report.from_dict(earlier["report"]):
        report.seconds_before = round(then.seconds_before + then.seconds, 3)
        report.details[_READ_SINCE] = (
            then.details.get(_READ_SINCE, 0) if action == "replay" else time.time()
        )
    report.dry_run, report.worker = request.dry_run, request.worker
    runner = Runner(plan, report, journal, workflow.concurrency, earlier, action == "replay")
    journal.start(report, request, plan.fingerprint)
    with working_for(report.run):
        return runner.run(watch)


class Runner:
    """One thread decides and reports; each job runs in a thread of its own."""

    def __init__(
        self,
        plan: Plan,
        report: Report,
        journal: Journal,
        concurrency: int | None,
        earlier: Run | None,
        skips_succeeded: bool,
    ) -> None:
        self._plan, self._report, self._journal = plan, report, journal
        self._concurrency, self._earlier = concurrency, earlier
        self._skips_succeeded = skips_succeeded
        self._run, self._started = str(report.run), time.monotonic()
        self._undecided = dict(plan.tasks)
        self._ready: dict[bool, deque[Unit]] = {False: deque(), True: deque()}  # By `remote`.
        self._running: dict[Future[str], Unit] = {}
        self._stopping = threading.Event()
        self._answering: set[str] = set()  # The tasks that run because another has failed.
        self._units = {name: self._units_of(task, task.slices) for name, task in plan.tasks.items()}
        summary.update(report, self._units)

    def run(self, watch: Watcher) -> Report:
        to_its_end(lambda: self._schedule(watch), self._stopping)
        summary.conclude(self._report, self._units, self._stopping.is_set())
        if self._report.status == "succeeded" and not self._plan.request.parent:
            self._end()
        self._report.seconds = round(time.monotonic() - self._started, 3)
        try:
            self._journal.finish(self._report)
        except Exception as error:  # Such as a full disk; the caller still gets the truth.
            self._report.warnings.append(f"The journal could not record the end: {error}")
        return self._report

    def _end(self) -> None:
        try:
            self.release()
        except LevadaError as error:
            self._report.status, self._report.exit_code = "failed", 1
            self._report.error = (
                f"every task has succeeded, but a target could not be told so: {error}\n"
                "Run the workflow again; it delivers no record twice."
            )

    def release(self) -> None:
        """Until now, a task that ran again would have been given only what it had missed."""
        for unit in (unit for units in self._units.values() for unit in units):
            if (done := unit.report) and done.status == "succeeded" and not done.dry_run:
                if any(step.loads for step in done.steps):
                    request = self._request_for(unit)
                    execute(evolve(request, action="release", earlier=unit.run, now=done.now))
                remove_spool(str(unit.run))

    def _schedule(self, watch: Watcher) -> None:
        due = 0.0
        while self._advance():
            if (now := time.monotonic()) >= due or self._stopping.is_set():
                self._tick(watch)
                # A report of thousands of slices is saved less often.
                due = now + max(TICK_SECONDS, 20 * (time.monotonic() - now))
            for ended in wait(self._running, POLL_SECONDS, FIRST_COMPLETED).done:
                self._running.pop(ended).status = ended.result()

    def _tick(self, watch: Watcher) -> None:
        with suppress(Exception):  # Progress is never a reason for a run to fail.
            summary.update(self._report, self._units)
            self._report.seconds = round(time.monotonic() - self._started, 3)
            if self._journal.save(self._report):
                self._stopping.set()
            if self._stopping.is_set():  # Each time, for a task that was only just starting.
                self._journal.cancel(self._run)
            watch(self._report.to_dict())

    def _units_of(self, task: PlannedTask, slices: list[Slice]) -> list[Unit]:
        """On resume, also the slices that are no longer listed but have written something."""
        entries = Report.from_dict(self._earlier["report"]).tasks if self._earlier else []
        listed = {str(redact(part.value)) for part in slices}
        gone = [
            Slice(entry["slice"], {task.for_each.as_: entry["slice"]})
            for entry in entries
            if task.for_each and task.over_files and entry["name"] == task.name
            if entry["slice"] not in listed and entry["run"]
        ]
        units = [Unit(task, part, str(task.options.run)) for part in (*gone, *slices)]
        for unit in units if self._earlier else ():
            unit.recall(self._journal, self._run)
        since = self._report.details.get(_READ_SINCE, 0)
        for unit in units[len(gone) :]:
            if not self._skips_succeeded or unit.is_outdated(since):
                unit.status, unit.resumes = "pending", False
        kept = [unit for unit in units[: len(gone)] if unit.status == "succeeded" or unit.touched]
        return kept + units[len(gone) :]

    def _advance(self) -> bool:
        """Starts all that may start. False once nothing is running."""
        while not self._stopping.is_set():
            if task := next(filter(self._is_due, self._undecided.values()), None):
                self._decide(self._undecided.pop(task.name))
            elif ready := next(filter(self._has_room, self._ready.values()), None):
                self._start(ready.popleft())
            else:
                break
        return bool(self._running)

    def _has_room(self, ready: deque[Unit]) -> bool:
        if not ready or self._concurrency:
            return bool(ready) and len(self._running) < (self._concurrency or 0)
        remote = ready[0].task.remote
        busy = sum(unit.task.remote == remote for unit in self._running.values())
        return busy < (CLUSTER_CONCURRENCY if remote else LOCAL_CONCURRENCY)

    def _is_due(self, task: PlannedTask) -> bool:
        return not any(
            name in self._undecided
            or any(unit.status in ("pending", "running") for unit in reversed(self._units[name]))
            for name in task.options.after
        )

    def _decide(self, task: PlannedTask) -> None:
        error = None
        try:
            runs, decision = self._verdict(task)
            if runs and self._answers_a_failure(task):
                self._answering.add(task.name)
            if runs and task.for_each and task.over_files:
                self._list_files(task)
        except Exception as failure:
            runs, decision = False, "It could not start."
            error = str(failure) if isinstance(failure, LevadaError) else repr(failure)
        units = self._units[task.name]
        if not units and not runs:
            units.append(Unit(task, WHOLE, str(task.options.run)))
        for unit in (unit for unit in units if unit.status != "succeeded"):
            unit.decision = decision
            if runs:
                self._ready[task.remote].append(unit)
            else:
                unit.status, unit.error = "failed" if error else "skipped", error

    def _list_files(self, task: PlannedTask) -> None:
        assert task.for_each
        resumed = any(unit.run for unit in self._units[task.name])  # Its files may have moved on.
        for_each = evolve(task.for_each, allow_empty=task.for_each.allow_empty or resumed)
        found = listed_files(for_each, task.slices[0].value, self._plan.parameters)
        self._units[task.name] = self._units_of(task, found)

    def _verdict(self, task: PlannedTask) -> tuple[bool, str]:
        needed = self._units if task.condition else task.options.after
        results = {name: summary.result_of(self._units[name]) for name in needed}
        statuses = {name: results[name]["status"] for name in task.options.after}
        if task.condition is None:
            for name, status in statuses.items():
                if status != "succeeded":
                    return False, f'"{name}" {"failed" if status == "failed" else "was skipped"}.'
            return True, "All before it succeeded." if statuses else "It waits for no task."
        holds, facts = task.condition.decide(results)
        if holds and "failed" in statuses.values() and not task.condition.asks_for_status:
            self._report.warnings.append(
                f'"{task.name}" ran after a failed task, as its `when` asks for no status.'
            )
        seen = f": {facts}" if facts else ""
        return holds, f"`{task.condition.text}` is {'true' if holds else 'false'}{seen}."

    def _answers_a_failure(self, task: PlannedTask) -> bool:
        """Whether it would not run if all had gone well."""
        if task.condition is None:
            return not self._answering.isdisjoint(task.options.after)
        earlier = self._plan.earlier
        results = {name: summary.result_of(self._units[name]) for name in earlier[task.name]}
        failed = {name for name, result in results.items() if result["status"] == "failed"}
        for name, result in results.items():
            if name in failed or (result["status"] == "skipped" and failed & earlier[name]):
                results[name] = _WENT_WELL
        return bool(failed) and not task.condition.decide(results).holds

    def _request_for(self, unit: Unit) -> Request:
        named = (name for name in self._units if f"{name}." in repr(unit.task.options.params))
        results = {name: summary.facts_of(self._units[name]) for name in named}
        return self._plan.request_for(unit.task, unit.part, results)

    def _start(self, unit: Unit) -> None:
        try:
            request = self._request_for(unit)
        except JobError as error:
            unit.status, unit.error = "failed", str(error)
            return
        # One that answers a failure, such as an alert, is due again on the next.
        outer = self._plan.request
        hold = (outer.hold or not outer.parent) and unit.task.name not in self._answering
        name = f"{outer.task}/{unit.name}" if outer.task else unit.name
        request = evolve(request, parent=self._run, task=name, hold=hold)
        unit.file, unit.status = str(request.file), "running"
        log.info("Task %s begins.", unit.label)
        work = partial(unit.carry_out, request, self._journal, self._stopping)
        self._running[in_background(work)] = unit
