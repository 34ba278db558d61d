"""The list of runs, and its filters."""

from datetime import date, datetime, time, timedelta

from starlette.exceptions import HTTPException
from starlette.responses import Response

from levada_monitor.web import Visit

# A run that was killed or cancelled has not succeeded either.
STATUSES = {
    "running": ["running"],
    "succeeded": ["succeeded"],
    "failed": ["failed", "interrupted"],
    "interrupted": ["interrupted"],
}
FILTERS = ("job", "status", "since", "until")
RUNS_A_PAGE, TASKS_A_RUN = 50, 10
CHARTS, RUNS_A_CHART = 8, 30
MAX_JOBS = 1000


def listing(visit: Visit) -> Response:
    journal, job, status = visit.journal, visit.asked("job"), visit.asked("status")
    statuses, days = STATUSES.get(status, []) if status else [*STATUSES], _days(visit)
    runs = journal.listed(RUNS_A_PAGE + 1, job, statuses, visit.number("before"), days)
    shown = runs[:RUNS_A_PAGE]
    recent = list(dict.fromkeys(run["session"] or run["job"] for run in shown))
    is_past = shown and (days or visit.asked("before"))
    end = shown[0]["number"] + 1 if is_past else 0
    charts = {
        name: journal.listed(RUNS_A_CHART, name, before=end, dry_runs=False)[::-1]
        for name in recent[:CHARTS]
    }
    workflows = (run["id"] for run in shown if run["kind"] not in ("mapping", "check"))
    return visit.page(
        "runs",
        runs=shown,
        tasks={run: journal.task_runs(run, TASKS_A_RUN + 1) for run in workflows},
        older=shown[-1]["number"] if runs[RUNS_A_PAGE:] else None,
        filters={name: visit.asked(name) for name in FILTERS if visit.asked(name)},
        jobs=sorted({*journal.job_names(MAX_JOBS), *recent, job} - {""}, key=visit.folder.short),
        statuses=STATUSES,
        charts={name: history for name, history in charts.items() if history},
    )


def _days(visit: Visit) -> tuple[float, float] | None:
    """From the start of one day to the end of another, by this machine's clock."""
    since, until = visit.asked("since"), visit.asked("until")

    def midnight(day: str, later: int) -> float:
        within = min(max(date.fromisoformat(day), date(1971, 1, 1)), date(2999, 1, 1))
        return datetime.combine(within + timedelta(later), time()).timestamp()

    try:
        days = midnight(since or "0001-01-01", 0), midnight(until or "9999-01-01", 1)
    except ValueError:
        raise HTTPException(400, "A day in the address must be written like 2026-01-31.") from None
    return days if since or until else None
