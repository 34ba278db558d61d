"""`levada resolve`: the user says what became of records in doubt."""

import os
from typing import Any

from attrs import evolve

from levada.errors import JobError
from levada_engine.jobs.loading import load, load_mapping
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal, Run
from levada_engine.report import Report
from levada_engine.request import Request
from levada_engine.resume.facts import report_of
from levada_engine.resume.loads import Load
from levada_engine.resume.model import LoadName
from levada_engine.resume.recovery import recover
from levada_engine.running.looking import looking
from levada_engine.state.shelves import StoreShelf

_ANY_JOB: dict[str, Any] = {"steps": [{"read": "memory", "records": None}]}


def resolve(name: str, delivered: bool) -> int:
    """The number of records that were in doubt, in a run and its tasks."""
    with Journal() as journal:
        first = journal.run(name)
        if first["status"] == "running":
            raise JobError(f"run {first['id']} is still going.")
        runs = (journal.run(member) for member in journal.family(first["id"]))
        count = sum(_resolve(run, delivered, journal) for run in runs if run["kind"] == "mapping")
        if not count:
            raise JobError(f"run {first['id']} has no record in doubt.")
        return count


def _whole_job(run: Run) -> Job:
    request = Request(**run["request"])
    job = None if request.file and os.path.isfile(request.file) else request.job
    return load_mapping(evolve(request, job=job, now=run["report"]["now"]))


def _store_job(run: Run, report: Report) -> Job:
    """One with the same state store, which needs none of the run's other secrets."""
    request, data = Request(**run["request"]), dict(_ANY_JOB)
    if report.state_store and request.file:
        written = load(evolve(request, job=None)).data
        data |= {key: written[key] for key in ("state", "params", "timezone") if key in written}
    elif report.state_store and "***" not in report.state_store:
        data["state"] = report.state_store
    job = Request(file=request.file, job=data, inherited=report.params, now=report.now)
    return load_mapping(job, needs_target=False)


def _resolve(run: Run, delivered: bool, journal: Journal) -> int:
    report, count = Report.from_dict(run["report"]), 0
    if run["format"] == 1 and any(step.is_halfway for step in report.steps):
        recover(job := _whole_job(run), run, report := report_of(run, job), journal)
    if not any(step.loads for step in report.steps):
        return 0
    with looking(_store_job(run, report), journal=journal) as (scope, _, _):
        (context,) = scope.contexts.values()
        for step in report.steps:
            for target, _, key in (found.rpartition("/") for found in step.loads.values()):
                if not target:
                    continue
                shelf = StoreShelf(scope.store, context, target)
                log = Load(shelf, key, LoadName(), scope, context)
                log.open(scope.owner, lambda _: False, start_over=False)
                settled = log.in_doubt
                for doubt in list(log.log.doubts):
                    log.settle(doubt, delivered)
                log.close()
                count += settled
                if settled:
                    step.written += settled * delivered
                    step.in_doubt, step.in_doubt_records = 0, []
                    step.outcome = "partly written" if step.written else "unchanged"
    report.add_up()
    journal.save(report)
    return count
