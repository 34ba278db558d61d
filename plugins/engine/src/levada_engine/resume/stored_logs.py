"""Finds a run's delivery logs in its state store, without its source or its targets."""

import os
from typing import Any

from attrs import evolve

from levada.errors import JobError
from levada_engine.jobs.loading import load, load_mapping
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal, Run
from levada_engine.report import Report
from levada_engine.request import Request
from levada_engine.resume.loads import log_of
from levada_engine.running.looking import looking
from levada_engine.state.shelves import StoreShelf

ANY_JOB: dict[str, Any] = {"steps": [{"read": "memory", "records": None}]}


def store_job(run: Run, report: Report) -> Job:
    """One with the same state store, which needs none of the run's other secrets."""
    request, data = Request(**run["request"]), dict(ANY_JOB)
    if report.state_store and request.file and os.path.isfile(request.file):
        written = load(evolve(request, job=None)).data
        data |= {key: written[key] for key in ("state", "params", "timezone") if key in written}
    if report.state_store and "***" not in report.state_store:
        data.setdefault("state", report.state_store)
    elif report.state_store and not ("state" in data or os.environ.get("LEVADA_STATE")):
        raise JobError(f"run {run['id']} kept its state in {report.state_store}. Set LEVADA_STATE.")
    job = Request(file=request.file, job=data, inherited=report.params, now=report.now)
    return load_mapping(job, needs_target=False)


def count_by_logs(run: Run, report: Report, journal: Journal) -> None:
    """A log is written before and after each request, and a report only twice a second."""
    with looking(store_job(run, report), journal=journal) as (scope, _, _):
        (context,) = scope.contexts.values()
        for step in (step for step in report.steps if step.is_halfway):
            places = (found.rpartition("/") for found in step.loads.values() if "/" in found)
            logs = [log_of(StoreShelf(scope.store, context, at), key) for at, _, key in places]
            if not (own := [log for log in logs if log and log.last_run == run["id"]]):
                continue
            arrived = sum(sum(each.rows for each in log.arrived) - log.inherited for log in own)
            step.written = max(step.written, arrived)
            step.in_doubt = sum(s.rows for log in own for each in log.doubts for s in each.segments)
            if step.written and not step.in_doubt:
                step.outcome = "partly written"
    report.add_up()
