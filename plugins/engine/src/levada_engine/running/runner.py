"""Carries one attempt at a run from start to report, and decides the order of commits."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path

from levada.errors import Interrupted, JobError, LevadaError
from levada.secrets import redact
from levada_engine import folders
from levada_engine.jobs.graph import upstream
from levada_engine.journal import Journal
from levada_engine.journal.transcript import Transcript
from levada_engine.report import Report, StepReport
from levada_engine.resume.decision import Decision
from levada_engine.resume.facts import CREDENTIALS, credentials_digest, is_held
from levada_engine.running import pruning
from levada_engine.running.context import Busy, Scope
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.spool import has_progress, writing_the_spool
from levada_engine.running.targets import Target
from levada_toolkit.logs import log, message_of

TICK_SECONDS = 0.5
_LEFT = (
    "outcome",
    "written",
    "written_before",
    "deleted",
    "tables",
    "details",
    "commit",
    "loads",
    "is_delta",
    "repeatable",
    "is_behind",
    "is_closed",
)
Watcher = Callable[[Report], None]


class Runner:
    def __init__(
        self,
        scope: Scope,
        journal: Journal,
        earlier: Report | None,
        decision: Decision,
        watch: Watcher | None,
        needs_logs: bool,
    ) -> None:
        self._scope, self._job, self._report = scope, scope.job, scope.report
        self._journal, self._watch, self._needs_logs = journal, watch, needs_logs
        self._earlier, self._action = earlier, decision.action
        self._started, self._ended = time.monotonic(), threading.Event()
        self._saving = threading.Lock()
        self._ledger = Ledger(scope, journal)
        self._flow = Flow(scope, self._ledger)
        writers = (step for step in self._job.steps.values() if step.kind == "writer")
        self._targets = [Target(step, scope, self._flow, self._ledger) for step in writers]

    def run(self) -> Report:
        report, journal = self._report, self._journal
        for target in self._targets:  # Until this attempt knows better, it is as it was left.
            self._take_over(target.report, _LEFT)
            target.report.is_behind |= self._action == "finish" and target.report.touched
        if self._earlier:
            report.seconds_before = round(self._earlier.seconds_before + self._earlier.seconds, 3)
        journal.start(report, self._job.request, self._job.fingerprint)
        transcript = Transcript(self._scope.run, journal)
        context = copy_context()
        ticker = threading.Thread(target=context.run, args=[self._tick, transcript], daemon=True)
        ticker.start()
        log.info("Run %s of %s began.", report.run, report.job)
        try:
            pruning.prune_spools(journal, self._job, self._scope.run)
            self._move()
            report.status = "succeeded"
        except (Exception, KeyboardInterrupt) as error:
            self._fail(error)
        with _uninterrupted():
            self._ended.set()
            ticker.join()
            closings = [target.close for target in self._targets]
            for close in (*closings, self._scope.close, self._flow.close, self._ledger.close):
                with suppress(Exception):
                    close()
            self._clear_up()
            ending = "was interrupted" if report.exit_code == 130 else report.status
            log.info("Run %s %s.", report.run, ending)
            transcript.close()
            try:
                self._count()
                journal.finish(report)
            except Exception as error:  # Such as a full disk; the caller still gets the truth.
                report.warnings.append(f"The journal could not record the end of the run: {error}")
        return Report.from_dict(report.to_dict())

    @property
    def _has_touched(self) -> bool:
        return any(step.touched for step in self._report.steps)

    def _clear_up(self) -> None:
        report, spool, request = self._report, self._scope.path, self._job.request
        if self._ledger.confidential or report.dry_run:
            needed = False
        elif report.status != "succeeded":
            kept_by_steps = any(map(_has_content, spool.glob("step-*/*")))
            needed = kept_by_steps or any(
                step.touched and (step.loads or step.outcome == "committed" or not step.repeatable)
                for step in report.steps
            )
            needed |= not self._flow.is_local and has_progress(spool)
        elif request.hold:
            pruning.remove_records(self._scope.run)
            needed = any(map(_has_content, spool.glob("step-*/*")))
        else:  # Should the process die before its caller hears, this tells what was delivered.
            is_unreported = folders.unreported is not None and not request.parent
            needed = is_unreported and any(s.touched and not s.repeatable for s in report.steps)
        if not needed:
            pruning.remove_spool(self._scope.run)

    def _take_over(self, step: StepReport, names: tuple[str, ...]) -> None:
        for old in self._earlier.steps if self._earlier else ():
            for name in names if old.name == step.name else ():
                setattr(step, name, getattr(old, name))

    def _pending(self) -> list[Target]:
        """Without those that have a replay's records, or can take no more in this run."""
        pending = []
        for target in self._targets:
            report, writer = target.report, target.step.component
            is_done = self._earlier and target.is_done(self._action == "replay")
            report.is_closed = False
            if is_done:
                self._take_over(report, ("passed", "rejected", "filtered"))
                report.is_behind = False
                if report.outcome != "committed":
                    report.outcome, report.written = "committed", sum(report.tables.values())
                target.context.note(f"{report.where} was already committed by an earlier attempt.")
                continue
            if report.commit and writer.streaming and not is_held(report, target.context):
                report.outcome, report.written = "unchanged", 0
            if report.is_delta:
                if not (report.is_halfway and report.loads):  # Its log will count those again.
                    report.written_before += report.written
                report.outcome, report.written = "unchanged", 0
            report.tables, report.commit = {}, []
            pending.append(target)
        return pending

    def _move(self) -> None:
        scope, request = self._scope, self._job.request
        if targets := self._pending():
            self._deliver(targets)
        else:
            for step in self._report.steps:
                self._take_over(step, ("read", "passed", "rejected", "filtered", "stopped"))
        if doubts := sum(target.report.in_doubt for target in self._targets):
            raise LevadaError(
                f"{doubts:,} of the records may or may not have arrived, and none in doubt is sent "
                "again. All others have been delivered. Look at the target, and say which is "
                f"true: `levada resolve {scope.run} --delivered`, or `--resend`."
            )
        if any(t.report.loads for t in self._targets) and not (request.hold or request.dry_run):
            from levada_engine.resume.planning import release

            for target in self._targets:
                target.close()
            with _uninterrupted():
                release(self._job, self._report, self._journal)

    def _deliver(self, targets: list[Target]) -> None:
        flow, scope, steps, request = self._flow, self._scope, self._job.steps, self._job.request
        if self._earlier:
            done = {target.step.name for target in self._targets if target not in targets}
            self._journal.forget_rejects(scope.run, sorted(steps.keys() - done))
        self._plan(targets)
        for target in targets:
            target.begin()
        with writing_the_spool():
            (scope.folder() / CREDENTIALS).write_text(credentials_digest(self._job, scope.run))
            if self._ledger.confidential:
                (scope.folder() / "confidential").touch()
        needed = {step.name for target in targets for step in upstream(target.step, steps)}
        for target in targets:
            target.scan_keys()
        flow.read_ahead_of_targets(
            [n for n, s in steps.items() if s.kind == "reader" and n in needed]
        )
        for target in targets:
            target.survey()
        self._stage(targets)
        if request.dry_run:
            for target in targets:
                target.abort()
                target.context.note(
                    f"Dry run: {sum(target.report.tables.values()):,} records "
                    f"would go to {target.report.where}."
                )
            return
        for target in targets:
            target.stage_state()
        scope.check_stop()
        with _uninterrupted():
            self._commit(targets)
        if len(targets) == len(self._targets) and not any(t.report.in_doubt for t in targets):
            with suppress(KeyboardInterrupt):  # All is delivered.
                self._tell_sources(is_committed=True)

    def _tell_sources(self, is_committed: bool) -> None:
        if self._flow.increments:
            from levada_engine.state.by_log import subscribers

            for subscriber in subscribers(self._flow.increments.values()):
                subscriber.conclude(is_committed)

    def _plan(self, targets: list[Target]) -> None:
        request = self._job.request
        try:
            for target in targets:
                is_shared = len(self._targets) > 1 or request.hold or self._needs_logs
                target.plan(is_shared, bool(self._earlier), self._action == "look")
        except Busy:
            if not self._earlier:
                self._journal.turn_away(self._scope.run)
            raise
        repeats = self._flow.increments and all(target.report.repeatable for target in targets)
        if request.follows and not repeats:
            raise JobError(
                "--follow would deliver the same records again and again. "
                "Give each source `incremental` or `capture`."
            )
        if self._flow.increments:
            from levada_engine.state.planning import note_lookups

            note_lookups(self._scope, self._flow)

    def _commit(self, targets: list[Target]) -> None:
        # Targets may share a transaction, so the first commit can be that of a later one too.
        for target in targets:
            if target.report.commit:
                target.report.outcome = "in doubt"
        for target in targets:
            target.report.outcome = "in doubt"
            self._save(durable=True)
            target.settle(target.commit())
            target.report.is_behind = False
        with suppress(LevadaError):  # All is delivered. The end of the run tries again, and warns.
            self._save()

    def _stage(self, targets: list[Target]) -> None:
        """Targets that cannot undo their work go last, when all else is known to be sound."""
        steps = self._job.steps

        def is_late(target: Target) -> bool:
            writers = (s for s in upstream(target.step, steps) if s.kind == "writer")
            return any(not step.component.streaming for step in writers)

        late = [target for target in targets if is_late(target)]
        for target in targets:
            if target not in late:
                target.stage()
        for target in late:
            if sum(step.kind == "writer" for step in upstream(target.step, steps)) == 1:
                target.prepare()
        self._ledger.check_limits()
        for target in late:
            target.prepare()
            if not self._report.dry_run:
                target.report.outcome = "in doubt"
                self._save(durable=True)  # What a kill from here on would leave.
            target.stage()
        self._ledger.check_limits()

    def _fail(self, error: BaseException) -> None:
        report = self._report
        self._scope.stopping.set()
        if os.environ.get("LEVADA_DEBUG"):
            import traceback

            print(redact("".join(traceback.format_exception(error))), file=sys.stderr)
        if isinstance(error, KeyboardInterrupt):
            error = Interrupted("the run was interrupted.")
        with _uninterrupted():
            for target in self._targets:
                target.abort()
            if not self._has_touched:
                self._tell_sources(is_committed=False)
            if report.state_store and any(step.in_doubt for step in report.steps):
                from levada_engine.resume.resolving import list_doubts

                with suppress(LevadaError):  # The next run lists them under its own id.
                    list_doubts(self._scope)
        code = error.exit_code if isinstance(error, LevadaError) else 1
        report.status, report.exit_code = "failed", 1 if code == 2 and self._has_touched else code
        report.error = message_of(error)
        if code == 1 and not self._has_touched:
            self._name_the_winner()

    def _name_the_winner(self) -> None:
        """The loser of a race may first meet the other run's rows, as duplicates of its own."""
        for target in self._targets:
            with suppress(Exception):
                if (why := target.overtaken()) and why not in str(self._report.error):
                    self._report.error = f"{why}\n{self._report.error}"

    def _count(self) -> None:
        for step in self._report.steps:
            if step.kind == "reader":
                step.passed = step.read - step.rejected - step.filtered
        self._report.add_up()
        self._report.seconds = round(time.monotonic() - self._started, 3)

    def _save(self, durable: bool = False) -> None:
        with self._saving:
            self._count()
            if self._journal.save(self._report, durable):
                self._scope.stopping.set()

    def _tick(self, transcript: Transcript) -> None:
        while not self._ended.wait(TICK_SECONDS):
            transcript.save()
            try:
                # This also takes the delivery logs of this home to the disk.
                self._save(durable=any(t.report.outcome == "in doubt" for t in self._targets))
                for target in self._targets:
                    target.beat()
                if self._watch:
                    self._watch(self._report)
            except Interrupted:  # A worker has lost its caller.
                self._scope.stopping.set()
            except Exception:  # Progress is never a reason for a run to fail.
                continue


def _has_content(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and path.stat().st_size > 0
    return False


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Lets a commit or a clean-up finish. A second signal still gets through."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore(*_: object) -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    for number in handlers:
        signal.signal(number, restore)
    try:
        yield
    finally:
        restore()
