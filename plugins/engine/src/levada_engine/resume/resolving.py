"""`levada resolve`: the user says what became of records in doubt."""

import os
from collections.abc import Iterable

from attrs import evolve

from levada.errors import JobError
from levada_engine.jobs.loading import load_mapping
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal, Run
from levada_engine.report import Report
from levada_engine.request import Request
from levada_engine.resume.facts import report_of
from levada_engine.resume.loads import Load
from levada_engine.resume.model import LoadName
from levada_engine.resume.recounting import recount, recount_workflows
from levada_engine.resume.recovery import recover
from levada_engine.resume.stored_logs import ANY_JOB, store_job
from levada_engine.running.context import Scope
from levada_engine.running.looking import looking
from levada_engine.state.shelves import StoreShelf

_DOUBTS = "doubts"  # Stands for a target in a store. It lists the logs of each run that has one.


def list_doubts(scope: Scope) -> None:
    """In the job's store, so that they can be resolved when this home is gone."""
    steps = [step for step in scope.report.steps if step.in_doubt]
    found = {reference for step in steps for reference in step.loads.values()}
    shelf = StoreShelf(scope.store, scope.contexts[steps[0].name], _DOUBTS)
    for run in filter(None, (scope.run, scope.job.request.parent)):
        shelf.swap(run, lambda old: sorted(found.union(old or ())))


def resolve(name: str, delivered: bool) -> int:
    """The number of records that were in doubt, in a run and its tasks."""
    with Journal() as journal:
        if name != "last" and os.environ.get("LEVADA_STATE") and not journal.find(name):
            count = _resolve_listed(name, delivered, journal)
        else:
            count = _resolve_family(name, delivered, journal)
    if not count:
        raise JobError(f"run {name} has no record in doubt.")
    return count


def _resolve_listed(run: str, delivered: bool, journal: Journal) -> int:
    job = load_mapping(Request(job=ANY_JOB), needs_target=False)
    with looking(job, journal=journal) as (scope, _, _):
        shelf = StoreShelf(scope.store, next(iter(scope.contexts.values())), _DOUBTS)
        if count := _settle(scope, shelf.get(run) or (), delivered):
            shelf.swap(run, lambda _: None)
        return count


def _resolve_family(name: str, delivered: bool, journal: Journal) -> int:
    try:
        first = journal.run(name)
    except JobError as error:
        hint = "For a run of another machine, set LEVADA_STATE to its job's `state`."
        raise JobError(f"{error} {hint}") from None
    if first["status"] == "running":
        raise JobError(f"run {first['id']} is still going.")
    recount(journal)
    runs = (journal.run(member) for member in journal.family(first["id"]))
    count = sum(_resolve(run, delivered, journal) for run in runs if run["kind"] == "mapping")
    recount_workflows(first, journal)
    return count


def _whole_job(run: Run) -> Job:
    request = Request(**run["request"])
    job = None if request.file and os.path.isfile(request.file) else request.job
    return load_mapping(evolve(request, job=job, now=run["report"]["now"]))


def _settle(scope: Scope, references: Iterable[str], delivered: bool) -> int:
    (context,), count = scope.contexts.values(), 0
    for target, _, key in (found.rpartition("/") for found in references if "/" in found):
        log = Load(StoreShelf(scope.store, context, target), key, LoadName(), scope, context)
        log.open(scope.owner, lambda _: False, start_over=False)
        count += log.in_doubt
        for doubt in list(log.log.doubts):
            log.settle(doubt, delivered)
        log.close()
    return count


def _resolve(run: Run, delivered: bool, journal: Journal) -> int:
    report, count = Report.from_dict(run["report"]), 0
    if run["format"] == 1 and any(step.is_halfway for step in report.steps):
        recover(job := _whole_job(run), run, report := report_of(run, job), journal)
    if not any(step.loads for step in report.steps):
        return 0
    with looking(store_job(run, report), journal=journal) as (scope, _, _):
        for step in report.steps:
            if settled := _settle(scope, step.loads.values(), delivered):
                count += settled
                step.written += settled * delivered
                step.in_doubt, step.in_doubt_records = 0, []
                step.outcome = "partly written" if step.written else "unchanged"
    report.add_up()
    journal.save(report)
    return count
