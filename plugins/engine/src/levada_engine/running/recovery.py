"""Whether a call goes on with an earlier run, so that no record is lost or delivered twice."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from levada.contract import StateKeeper
from levada.errors import JobError
from levada.secrets import redact
from levada_engine.jobs.mapping import Job, digest
from levada_engine.journal import Journal, new_run_id
from levada_engine.report import Report, StepReport
from levada_engine.running import history
from levada_engine.running.context import Scope
from levada_engine.running.flow import Flow
from levada_engine.running.inputs import CHANGED, LIVE, PIPED, version_of
from levada_engine.running.ledger import Ledger
from levada_engine.running.targets import Target, is_touched

# An API or a database has no version. For this long, the same call is taken to be a retry.
RETRY_SECONDS = 3600


class Course(NamedTuple):
    """With no `run`, a new one starts."""

    run: dict[str, Any] | None = None
    done: bool = False  # Nothing is left to do: its report stands.
    then_anew: bool = False  # It is an unfinished delta, and the next one follows.


def course_of(journal: Journal, job: Job) -> Course:
    if not job.request.resume:
        run = history.last_run(journal, job)
        return _rerun(journal, _Earlier(job, run)) if run and not job.request.dry_run else Course()
    if (run := history.run_to_resume(journal, job)) is None:
        return Course()
    earlier = _Earlier(job, run)
    if run["status"] != "succeeded" or journal.is_untold(run["id"]):
        history.check_resumable(job, run)
        if not earlier.is_delivered() and earlier.has_changed(bool(earlier.touched)):
            raise JobError(f"the job's input {CHANGED}")
        return Course(run)
    return Course(run, done=True) if job.request.run else _after_success(earlier)


def _after_success(earlier: "_Earlier") -> Course:
    """The call to be resumed may have died before the journal heard of it, or there was none."""
    if not earlier.asks_the_same or earlier.has_changed():
        return Course()
    if not earlier.versions & {LIVE, PIPED}:
        held = all(map(earlier.is_held, earlier.touched))
        return Course(earlier.run, done=True) if held else Course()
    if not any(map(earlier.would_double, earlier.touched)):
        return Course()
    raise JobError(
        f"there is nothing to resume: run {earlier.run['id']} of this job succeeded. "
        "To load its source once more, leave out --resume."
    )


def _rerun(journal: Journal, earlier: "_Earlier") -> Course:
    """A new run, unless it would deliver again what the last one, cut off, has delivered."""
    job, run = earlier.job, earlier.run
    if not earlier.touched or not earlier.was_cut_off(journal):
        return Course()
    try:
        history.check_resumable(job, run)
    except JobError:
        return Course()
    doubled = list(filter(earlier.would_double, earlier.touched))
    if doubled and not job.request.run and earlier.is_the_same_load:
        for step in run["report"]["steps"]:
            if any(s.name == step["name"] and not earlier.is_held(s) for s in doubled):
                step.update(outcome="unchanged", written=0)
                doubled = [s for s in doubled if s.name != step["name"]]
        if doubled:
            return Course(run)
    if earlier.state_is_behind(journal) and not earlier.has_changed(but_for_deltas=True):
        return Course(run, then_anew=True)
    return Course()


class _Earlier:
    def __init__(self, job: Job, run: dict[str, Any]) -> None:
        self.job, self.run, self._report = job, run, Report.from_dict(run["report"])
        self.touched = list(filter(is_touched, self._report.steps))
        self._deltas: dict[str, bool] = self._report.details.get("deltas", {})
        self._versions: dict[str, dict[str, str]] = self._report.details.get("versions", {})
        self.versions = {each for tables in self._versions.values() for each in tables.values()}

    def _writer(self, step: StepReport) -> Any:
        return self.job.steps[step.name].component

    def was_cut_off(self, journal: Journal) -> bool:
        status = self.run["status"]
        if status == "failed":  # In the midst of its commits, and not for good.
            atomic = all(self._writer(step).streaming for step in self.touched)
            return atomic and not self._report.details.get("refused")
        return status == "interrupted" or journal.is_untold(self.run["id"])

    def would_double(self, step: StepReport) -> bool:
        writers = [self._writer(step), *self.job.steps[step.name].variants.values()]
        return not (self._deltas.get(step.name) or all(writer.repeatable for writer in writers))

    def state_is_behind(self, journal: Journal) -> bool:
        """A lone target that keeps its own state cannot be."""
        apart = any(
            len(self._deltas) > 1 or not isinstance(self._writer(step), StateKeeper)
            for step in self.touched
            if step.name in self._deltas
        )
        refreshed = (
            "SELECT 1 FROM runs WHERE job = ? AND number > ? AND status = 'succeeded'"
            " AND json_extract(request, '$.full_refresh')"
            " AND NOT json_extract(request, '$.dry_run')"
        )
        unfinished = apart and self.run["status"] != "succeeded"
        return unfinished and not journal.query(refreshed, self.job.name, self.run["number"])

    @property
    def asks_the_same(self) -> bool:
        """The fingerprint passes over dates, and this does not."""
        jobs = (self.job, self.job.at(self._report.now))
        now, then = (digest(redact([step.raw for step in job.steps.values()])) for job in jobs)
        return self.run["fingerprint"] == self.job.fingerprint and now == then

    @property
    def is_the_same_load(self) -> bool:
        age = time.time() - self.run["attempts"][-1]["started"] - self.run["seconds"]
        if PIPED in self.versions or (LIVE in self.versions and age > RETRY_SECONDS):
            return False
        return self.asks_the_same and not self.has_changed()

    @contextmanager
    def _looking(self) -> Iterator[tuple[Scope, Flow, Ledger]]:
        scope = Scope(self.job.at(self._report.now), new_run_id())
        ledger = Ledger(scope, None)
        try:
            with closing(scope):
                yield scope, Flow(scope, ledger), ledger
        finally:
            history.remove_spool(scope.run)

    def has_changed(self, but_for_deltas: bool = False) -> bool:
        """As far as versions tell."""
        with self._looking() as (scope, flow, _):
            for step, tables in self._versions.items():
                context = scope.contexts[step]
                for table in (t for t, version in tables.items() if version not in (LIVE, PIPED)):
                    if (reader := flow.readers(step).get(table)) is None:
                        return True
                    if but_for_deltas and reader.incremental:
                        continue
                    with context.blamed():
                        if version_of(reader, reader.splits(context)) != tables[table]:
                            return True
        return False

    def is_delivered(self) -> bool:
        """Whether all of its commits went through, so that its input no longer matters."""

        def is_committed(step: StepReport) -> bool:
            writer = self._writer(step)
            can_tell = isinstance(writer, StateKeeper) and writer.streaming and is_touched(step)
            return step.outcome == "committed" or (can_tell and self.is_held(step))

        targets = (step for step in self._report.steps if step.kind == "writer")
        return self.run["status"] == "succeeded" or all(map(is_committed, targets))

    def is_held(self, step: StepReport) -> bool:
        """False if the target is seen to lack that run's records, as when it was dropped since."""
        writer = self._writer(step)
        with self._looking() as (scope, flow, ledger):
            target = Target(scope.job.steps[step.name], scope, flow, ledger)
            if isinstance(writer, StateKeeper) and (
                writer.streaming or step.outcome == "committed"
            ):
                target.report.tables = step.tables
                return target.holds_commit(self.run["id"])
            for file in step.details.get("files", ())[:1] if step.outcome == "committed" else ():
                with target.context.blamed():
                    storage = target.context.storage(file["path"], getattr(writer, "storage", None))
                    return file["path"] != "-" and bool(storage.find(target.context, file["path"]))
        return True
