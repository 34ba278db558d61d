"""Holds a job's last run against the job, its inputs and its targets as they are now."""

import json
from contextlib import suppress
from typing import Any, Literal

from levada.contract import StateKeeper
from levada.errors import LevadaError
from levada.secrets import redact
from levada_engine.folders import spool_of
from levada_engine.jobs.mapping import Job, digest
from levada_engine.jobs.selection import credentials_of
from levada_engine.journal import Journal, Run
from levada_engine.report import Report, StepReport
from levada_engine.resume.decision import Asked, Input, LastRun
from levada_engine.running.context import StepContext
from levada_engine.running.inputs import LIVE, PIPED, outline_of, version_of
from levada_engine.running.looking import looking
from levada_engine.running.spool import is_broken_off
from levada_engine.state.needs import needs_deletes, tells_deletes

CREDENTIALS = "credentials"  # In a spool: a digest of those that it was read with.


def credentials_digest(job: Job, run: str) -> str:
    return digest(run, list(map(credentials_of, job.steps.values())))


def last_run(journal: Journal, job: Job) -> Run | None:
    request = job.request
    if request.named_run:
        return journal.find(request.named_run)
    run = None if request.task or request.dry_run else _latest(journal, job)
    return run if run and (request.resume or journal.is_unfinished(run)) else None


def _latest(journal: Journal, job: Job) -> Run | None:
    request = job.request
    run = journal.last_run(request.now, fingerprint=job.fingerprint)
    if run and journal.is_unfinished(run):
        return run
    alike = {"job": job.name, "profile": request.profile}
    edited = journal.last_run(request.now, **alike, params=redact(job.params))
    if not (run or edited):
        edited = journal.last_run(request.now, **alike)
    newer = edited and not edited["parent"] and (not run or edited["number"] > run["number"])
    if edited and newer and (journal.is_unfinished(edited) or edited["format"] == 1):
        return edited
    return run


def report_of(run: Run, job: Job) -> Report:
    """With what format 1 kept elsewhere, or left to the job."""
    report = Report.from_dict(run["report"])
    for step in report.steps if run["format"] == 1 else ():
        step.versions = report.details.get("versions", {}).get(step.name, {})
        if step.kind == "writer" and (now := job.steps.get(step.name)) and now.kind == "writer":
            step.is_delta = bool(report.details.get("deltas", {}).get(step.name))
            step.repeatable = step.is_delta or now.component.repeatable
            step.commit = [f"commit:{digest(run['job'], step.name, run['fingerprint'])}", run["id"]]
    _follow_renames(report, job)
    return report


def _follow_renames(report: Report, job: Job) -> None:
    """Of the steps of one kind, those whose names are gone are those whose names are new."""
    old = {step.name for step in report.steps}
    for kind in {step.kind for step in report.steps}:
        gone = (s for s in report.steps if s.kind == kind and s.name not in job.steps)
        new = (name for name, step in job.steps.items() if step.kind == kind and name not in old)
        for step, name in zip(gone, new, strict=False):
            step.name = name


def facts_of(run: Run, job: Job, journal: Journal, asked: Asked) -> LastRun:
    report, request = report_of(run, job), job.request
    touched = [step for step in report.steps if step.touched]
    status: Literal["running", "unfinished", "succeeded"] = "succeeded"
    if run["status"] == "running":
        status = "running"
    elif journal.is_unfinished(run) or request.reopens(run["request"]):
        status = "unfinished"
    params = redact(json.loads(json.dumps(job.params, default=str)))
    then = job.at(report.now) if job.dates else job
    dated = {name for name in params if then.params[name] != job.params[name]}
    same_job = run["fingerprint"] == job.fingerprint
    if run["format"] == 1:
        same_job = [step["name"] for step in run["report"]["steps"]] == list(job.steps)
    logins = {
        login.digest for name, login in job.logins.items() if job.steps[name].kind == "reader"
    }
    same_params = all(redact(report.params.get(n)) == params[n] for n in params.keys() - dated)
    last = LastRun(
        run["id"],
        status,
        left=", ".join(step.left for step in touched),
        would_double=bool(request.task) or any(not step.repeatable for step in touched),
        same_job=same_job,
        same_params=same_params
        if run["format"] == 1
        else same_job or (same_params and report.masked_params == job.masked_params),
        same_account=all(s.login in logins for s in report.steps if s.login and s.kind == "reader"),
        is_logged=not request.task and _is_logged(touched),
        same_dates=then.dates == job.dates,
    )
    if asked in ("run", "start over") or status == "running":
        return last
    saved = spool_of(run["id"]) / CREDENTIALS
    return last._replace(
        same_credentials=not saved.exists()
        or saved.read_text() == credentials_digest(job, run["id"]),
        input=input_since(report, then, run["format"] == 1) if same_job else "changed",
        is_delivered=same_job and _is_delivered(report, then),
        hit_reject_limit=bool(report.rejected and report.exit_code == 1),
        replayable=saved.exists(),
        needs_one_read=_deletes_by_absence(job) and is_broken_off(saved.parent),
        superseded_by=journal.successor(run) if asked == "resume" else journal.superseded_by(run),
    )


def _deletes_by_absence(job: Job) -> bool:
    def parts(kind: str) -> list[Any]:
        steps = (step for step in job.steps.values() if step.kind == kind)
        return [each for step in steps for each in (step.component, *step.variants.values())]

    is_blind = all(each.incremental and not tells_deletes(each) for each in parts("reader"))
    return any(map(needs_deletes, parts("writer"))) and not is_blind


def _is_logged(touched: list[StepReport]) -> bool:
    """A file is known by its run instead, and the logs of a run that got to its end are closed."""
    logged = all(step.repeatable or (step.loads and not step.files) for step in touched)
    return logged and any(step.is_halfway for step in touched)


def input_since(report: Report, job: Job, lasting: bool) -> Input:
    """As far as versions tell. What an incremental source gains belongs to its next run."""
    versions = {version for step in report.steps for version in step.versions.values()}
    is_touched = False
    with looking(job) as (_, flow, _), suppress(LevadaError):  # An input that is gone.
        for step in report.steps:
            for table, version in step.versions.items():
                if version in (LIVE, PIPED):
                    continue
                if (reader := flow.readers(step.name).get(table)) is None:
                    return "changed"
                if reader.incremental:
                    versions.add(LIVE)
                    continue
                splits = flow.listing(step.name, table)
                if version_of(reader, splits, lasting) != version:
                    if not (outline := step.outlines.get(table)) or outline != outline_of(splits):
                        return "changed"
                    is_touched = True
        if is_touched:
            return "touched"
        return "piped" if PIPED in versions else "live" if LIVE in versions else "same"
    return "changed"


def _is_delivered(report: Report, job: Job) -> bool:
    with looking(job) as (scope, _, _):
        steps = (step for step in report.steps if step.kind == "writer")
        return all(not s.lacks_last_read and is_held(s, scope.contexts[s.name]) for s in steps)


def is_held(step: StepReport, context: StepContext) -> bool:
    """Whether a target has what a run committed, and has not been dropped or emptied since."""
    writer = context.definition.component
    with context.attributing():
        if step.commit and step.touched and isinstance(writer, StateKeeper):
            # The table with the most rows, as an empty one forgets its state.
            table = max(step.tables, key=step.tables.__getitem__, default="")
            keeper = context.definition.variants.get(table, writer)
            return bool(keeper.read_state(context, table, step.commit[0]) == step.commit[1])
        for file in step.files[:1] if step.outcome == "committed" else ():
            storage = context.storage(file["path"], writer.storage_options)
            return file["path"] != "-" and bool(storage.find(context, file["path"]))
    return step.outcome == "committed"
