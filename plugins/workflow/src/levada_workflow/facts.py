"""A workflow's last run, as the engine's `decide` takes it. Each task then asks for itself."""

import json
from typing import Any

from levada.secrets import redact
from levada_engine import Journal, LastRun, Report, Request, Run

MAX_TARGETS = 10


def last_run(journal: Journal, job: str, fingerprint: str, request: Request) -> Run | None:
    if named := request.earlier or (request.asked == "resume" and request.run):
        return journal.find(named)
    if request.task or request.dry_run:
        return None
    same = journal.last_run(request.now, job=job, fingerprint=fingerprint)
    if same and (journal.is_unfinished(same) or not request.resume):
        return same
    newest = journal.last_run(request.now, job=job)
    return newest if newest and request.resume and journal.is_unfinished(newest) else same


def facts_of(
    run: Run, journal: Journal, fingerprint: str, params: dict[str, Any], request: Request
) -> LastRun:
    """The journal is asked for each task, as a killed workflow may not have heard of its end."""
    tasks = (journal.run(task) for task in journal.family(run["id"])[1:])
    reports = [Report.from_dict(task["report"]) for task in tasks if task["kind"] == "mapping"]
    left = [step.left for report in reports for step in report.steps if step.touched]
    more = f" and {len(left) - MAX_TARGETS:,} more" if left[MAX_TARGETS:] else ""
    is_unfinished = journal.is_unfinished(run) or request.reopens(run["request"])
    same_now = request.task or request.now == run["request"]["now"]
    same_now = same_now or (request.resume and not request.now)
    return LastRun(
        run["id"],
        "running" if run["status"] == "running" else "unfinished" if is_unfinished else "succeeded",
        left=", ".join(left[:MAX_TARGETS]) + more,
        would_double=bool(left or request.task) or not is_unfinished,
        same_params=run["fingerprint"] == fingerprint or bool(request.task),
        same_dates=bool(same_now)
        and (not is_unfinished or _plain(params) == redact(run["report"]["params"])),
    )


def _plain(params: dict[str, Any]) -> Any:
    return redact(json.loads(json.dumps(params, default=str)))
