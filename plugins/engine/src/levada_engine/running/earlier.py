"""An earlier run of a job, held against the job, its inputs and its targets as they are now."""

import time
from contextlib import suppress
from typing import Any

from levada.contract import StateKeeper
from levada.errors import LevadaError
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal
from levada_engine.report import Report, StepReport
from levada_engine.running.inputs import LIVE, PIPED, version_of
from levada_engine.running.mending import begins_with
from levada_engine.running.sampling import looking
from levada_engine.running.targets import Target

# An API or a database has no version. For this long, the same call is taken to be a retry.
RETRY_SECONDS = 3600


class Earlier:
    def __init__(self, job: Job, run: dict[str, Any]) -> None:
        self.job, self.run, self._report = job, run, Report.from_dict(run["report"])
        self._then = job.at(self._report.now)
        self.touched = [step for step in self._report.steps if step.touched]
        self._deltas: dict[str, bool] = self._report.details.get("deltas", {})
        self._versions: dict[str, dict[str, str]] = self._report.details.get("versions", {})
        self.versions = {each for tables in self._versions.values() for each in tables.values()}

    def _writer(self, step: StepReport) -> Any:
        return self.job.steps[step.name].component

    def would_double(self, step: StepReport) -> bool:
        writers = [self._writer(step), *self.job.steps[step.name].variants.values()]
        return not (self._deltas.get(step.name) or all(writer.repeatable for writer in writers))

    def _is_better_repeated(self, step: StepReport) -> bool:
        """An upsert that commits as it goes, or standard output, loses nothing by a new run."""
        writer = self._writer(step)
        in_one_commit = writer.streaming and writer.resumable
        return writer.repeatable and step.outcome != "committed" and not in_one_commit

    def state_is_behind(self, journal: Journal) -> bool:
        """A lone target that keeps its own state cannot be."""
        apart = any(
            len(self._deltas) > 1 or not isinstance(self._writer(step), StateKeeper)
            for step in self.touched
            if step.name in self._deltas
        )
        if all(map(self._is_better_repeated, self.touched)):
            return False
        refreshed = (
            "SELECT 1 FROM runs WHERE job = ? AND number > ? AND status = 'succeeded'"
            " AND json_extract(request, '$.full_refresh')"
            " AND NOT json_extract(request, '$.dry_run')"
        )
        unfinished = apart and self.run["status"] != "succeeded"
        return unfinished and not journal.query(refreshed, self.job.name, self.run["number"])

    @property
    def has_the_same_dates(self) -> bool:
        return self.job.dated_fingerprint == self._then.dated_fingerprint

    @property
    def asks_the_same(self) -> bool:
        return self.run["fingerprint"] == self.job.fingerprint and self.has_the_same_dates

    def is_the_same_load(self, but_for_deltas: bool = False) -> bool:
        age = time.time() - self.run["ended"]
        if PIPED in self.versions or (LIVE in self.versions and age > RETRY_SECONDS):
            return False
        return self.asks_the_same and not self.has_changed(but_for_deltas)

    def has_changed(self, but_for_deltas: bool = False) -> bool:
        """As far as versions tell."""
        with looking(self._then) as (scope, flow, _):
            for step, tables in self._versions.items():
                context = scope.contexts[step]
                for table in (t for t, version in tables.items() if version not in (LIVE, PIPED)):
                    if (reader := flow.readers(step).get(table)) is None:
                        return True
                    if but_for_deltas and reader.incremental:
                        continue
                    with context.attributing():
                        if version_of(reader, reader.splits(context)) != tables[table]:
                            return True
        return False

    def is_mended(self, journal: Journal | None = None) -> bool:
        """Whether a bad record stopped it, and its source, read anew, begins with what it sent."""
        delivered = self._report.details.get("delivered", {})
        noted = delivered and all(s.is_halfway and s.name in delivered for s in self.touched)
        if not (noted and self.asks_the_same) or PIPED in self.versions:
            return False
        if all(map(self._is_better_repeated, self.touched)) or (self._deltas and not journal):
            return False
        fresh = False
        with suppress(LevadaError):  # An input that is gone is not mended.
            fresh = LIVE in self.versions or self.has_changed()
        return fresh and begins_with(self._then, delivered, journal)

    def is_delivered(self) -> bool:
        """Whether all of its commits went through, so that its input no longer matters."""

        def is_committed(step: StepReport) -> bool:
            writer = self._writer(step)
            can_tell = isinstance(writer, StateKeeper) and writer.streaming and step.touched
            return step.outcome == "committed" or (can_tell and self.is_held(step))

        targets = (step for step in self._report.steps if step.kind == "writer")
        return self.run["status"] == "succeeded" or all(map(is_committed, targets))

    def is_held(self, step: StepReport) -> bool:
        """False if the target is seen to lack that run's records, as when it was dropped since."""
        writer = self._writer(step)
        with looking(self._then) as (scope, flow, ledger):
            target = Target(scope.job.steps[step.name], scope, flow, ledger)
            if isinstance(writer, StateKeeper) and (
                writer.streaming or step.outcome == "committed"
            ):
                target.report.tables = step.tables
                return target.holds_commit(self.run["id"])
            for file in step.details.get("files", ())[:1] if step.outcome == "committed" else ():
                with target.context.attributing():
                    storage = target.context.storage(file["path"], getattr(writer, "storage", None))
                    return file["path"] != "-" and bool(storage.find(target.context, file["path"]))
        return True
