"""A workflow's last run, as the engine's `decide` takes it. Each task then asks for itself."""

import json
from collections.abc import Iterable
from typing import Any

from levada.secrets import redact
from levada_engine import Journal, LastRun, Report, Run, StepReport
from levada_workflow.plan import Plan

MAX_TARGETS = 10


def last_run(journal: Journal, job: str, plan: Plan) -> Run | None:
    request = plan.request
    if request.named_run:
        return journal.find(request.named_run)
    if request.task or request.dry_run:
        return None
    same = journal.last_run(request.now, job=job, fingerprint=plan.fingerprint)
    if same and journal.is_unfinished(same):
        return same
    if not request.resume:
        return None
    newest = journal.last_run(request.now, job=job)
    return newest if newest and journal.is_unfinished(newest) else same


def facts_of(run: Run, journal: Journal, plan: Plan) -> LastRun:
    """The journal is asked for each task, as a killed workflow may not have heard of its end."""
    request, params = plan.request, plan.parameters.values
    tasks = (journal.run(task) for task in journal.family(run["id"])[1:])
    reports = [Report.from_dict(task["report"]) for task in tasks if task["kind"] == "mapping"]
    steps = [step for report in reports for step in report.steps]
    left = [step.left for step in steps if step.touched]
    more = f" and {len(left) - MAX_TARGETS:,} more" if left[MAX_TARGETS:] else ""
    is_unfinished = journal.is_unfinished(run) or request.reopens(run["request"])
    same_now = request.task or request.now == run["request"]["now"]
    same_now = same_now or (request.resume and not request.now)
    then = _accounts([*steps, *Report.from_dict(run["report"]).steps])
    now = _accounts(step for task in plan.tasks.values() for step in task.steps)
    return LastRun(
        run["id"],
        "running" if run["status"] == "running" else "unfinished" if is_unfinished else "succeeded",
        left=", ".join(left[:MAX_TARGETS]) + more,
        would_double=bool(left or request.task) or not is_unfinished,
        same_params=run["fingerprint"] == plan.fingerprint or bool(request.task),
        same_dates=bool(same_now)
        and (not is_unfinished or _plain(params) == redact(run["report"]["params"])),
        same_account=now <= then or then <= now,  # One side may know of more tasks or slices.
        superseded_by=journal.successor(run) if request.asked == "resume" else "",
    )


def _accounts(steps: Iterable[StepReport]) -> set[str]:
    return {step.login for step in steps if step.kind == "reader" and step.login}


def _plain(params: dict[str, Any]) -> Any:
    return redact(json.loads(json.dumps(params, default=str)))
