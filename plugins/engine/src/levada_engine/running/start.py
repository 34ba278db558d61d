"""Starts a mapping: as a new run, or as another attempt at one that did not finish."""

from contextlib import closing

from attrs import evolve

from levada.errors import JobError, LevadaError
from levada_engine.jobs.mapping import Job, digest
from levada_engine.journal import TURNED_AWAY, Journal, Run, new_run_id
from levada_engine.report import Report
from levada_engine.resume import facts
from levada_engine.resume.decision import Decision, Facts, decide
from levada_engine.running import pruning
from levada_engine.running.checks import check_components
from levada_engine.running.context import Scope
from levada_engine.running.runner import Runner, Watcher
from levada_toolkit.logs import working_for


def run_mapping(job: Job, watch: Watcher | None = None, given: Journal | None = None) -> Report:
    """Raises only if the run could not start."""
    with given or Journal() as journal:
        # Two job files may read the same variable, each with its own account's value.
        files = {login.file for login in job.logins.values() if login.digest}
        if job.runs_alone and not journal.hold(f"job-{digest(job.fingerprint, job.dates, *files)}"):
            return _turned_away(job, journal)
        run, known = _facts(job, journal)
        decision = decide(known)
        if decision.action in ("wait", "refuse"):
            raise (LevadaError if decision.action == "wait" else JobError)(decision.why)
        if run and decision.action == "nothing":
            return evolve(Report.from_dict(run["report"]), notes=[decision.why], warnings=[])
        return _attempt(job, journal, run, decision, known, watch)


def foresee(job: Job) -> dict[str, str]:
    with Journal() as journal:
        _, known = _facts(job, journal)
    return decide(known).foreseen(known)


def _facts(job: Job, journal: Journal) -> tuple[Run | None, Facts]:
    asked, run = job.request.asked, facts.last_run(journal, job)
    return run, Facts(asked, run and facts.facts_of(run, job, journal, asked))


def _turned_away(job: Job, journal: Journal) -> Report:
    """It is in the history, but hides no unfinished run from the next call."""
    if job.request.resume:
        raise LevadaError("a run of this job is still going.")
    report = Scope(job, job.request.run or new_run_id()).report
    report.status, report.exit_code = "failed", 1
    report.error = "another run of this job is already loading the same records. Let it end."
    journal.start(report, job.request, TURNED_AWAY)
    journal.finish(report)
    return Report.from_dict(report.to_dict())


def _attempt(
    job: Job,
    journal: Journal,
    run: Run | None,
    decision: Decision,
    known: Facts,
    watch: Watcher | None,
) -> Report:
    request, goes_on = job.request, decision.action in ("finish", "replay")
    earlier = facts.report_of(run, job) if run else None
    then = job.at(earlier.now) if earlier and goes_on else job
    scope = Scope(then, run["id"] if run and goes_on else request.new_run or new_run_id(), journal)
    if known.needs_telling and not request.task:
        (scope.report.warnings if request.start_over else scope.report.notes).append(decision.why)
    if then.dates != job.dates:
        scope.report.notes.append(
            f"Run {scope.run} keeps its dates: `now` is {then.now.isoformat()}."
        )
    with closing(scope), pruning.spool_lock(scope.run), working_for(scope.run):
        if run and goes_on and len(journal.run(scope.run)["attempts"]) != len(run["attempts"]):
            raise LevadaError(f"another call has just taken up run {scope.run}.")
        check_components(scope)
        is_old = run and run["format"] == 1 and (goes_on or run["status"] != "succeeded")
        recovers = decision.action == "finish" or (is_old and not request.start_over)
        if run and earlier and recovers and any(step.touched for step in earlier.steps):
            from levada_engine.resume.recovery import recover

            try:
                recover(job, run, earlier, journal)
            except JobError:
                for step in earlier.steps:
                    step.is_closed = step.touched
                journal.save(earlier)
                raise
        if decision.action == "finish":
            pruning.remove_records(scope.run)
            if request.asked == "run":  # Unlike a retry, it has not lost a race.
                pruning.forget_versions(scope.run)
        earlier = earlier if goes_on else None
        return Runner(scope, journal, earlier, decision, watch, known.needs_logs).run()
