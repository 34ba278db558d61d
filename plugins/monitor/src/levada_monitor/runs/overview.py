"""The first page: how each job stands."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from starlette.responses import Response

from levada_engine import Journal
from levada_monitor.graph import worst_of
from levada_monitor.runs.tasks import tasks_of
from levada_monitor.web import Visit, see

JOBS_A_PAGE, RUNS_A_TREND = 50, 20
_RUNS_FOR_A_RHYTHM, _SHORTEST_RHYTHM_SECONDS = 6, 50


def overview(visit: Visit) -> Response:
    journal, skip = visit.journal, visit.number("skip")
    total, failed = journal.count_jobs()
    jobs = [_standing(journal, **each) for each in journal.latest(JOBS_A_PAGE, skip)]
    return visit.page("overview", jobs=jobs, total=total, failed=failed, skip=skip)


def retire(visit: Visit) -> Response:
    visit.journal.retire(visit.run()["number"])
    return see("/")


def _standing(journal: Journal, name: str, run: str) -> dict[str, Any]:
    last = dict(journal.run(run))
    trend = journal.listed(RUNS_A_TREND, name, dry_runs=False)[::-1]
    success: Mapping[str, Any] | None = last
    if last["status"] != "succeeded":
        found = journal.listed(1, name, ["succeeded"], dry_runs=False)
        success = journal.run(found[0]["id"]) if found else None
    running = [each for each in trend if each["status"] == "running"]
    return {
        "name": name,
        "last": last,
        "success": success,
        "trend": trend,
        "running": running,
        "cursors": _cursors(success) | _cursors(last),
        "tasks": _by_name(tasks_of(last)),
        "missed_rhythm": None if running else _missed_rhythm([each["started"] for each in trend]),
    }


def _cursors(run: Mapping[str, Any] | None) -> dict[str, Any]:
    """By table, and in a workflow by task too."""
    report = run["report"] if run else {}
    own = {
        f"{step['name'].rpartition('/')[0]} {table}".strip(): position
        for step in report.get("steps", ())
        for table, position in step.get("cursors", {}).items()
    }
    return own | dict(report.get("details", {}).get("cursors_since", {}))


def _by_name(entries: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each task as its worst slice, with the counts of all."""
    tasks = defaultdict(list)
    for entry in entries:
        tasks[entry["name"]].append(entry)
    return [
        worst_of(slices)
        | {name: sum(each.get(name, 0) for each in slices) for name in ("written", "rejected")}
        | {"slices": len(slices)}
        for slices in tasks.values()
    ]


def _missed_rhythm(starts: Sequence[float]) -> float | None:
    """The seconds between the runs of a job that ran by the clock, and has fallen silent."""
    if len(starts) < _RUNS_FOR_A_RHYTHM:
        return None
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    usual = statistics.median(gaps)
    regular = sum(abs(gap - usual) <= usual / 10 for gap in gaps)
    is_scheduled = usual >= _SHORTEST_RHYTHM_SECONDS and regular >= 0.7 * len(gaps)
    # By the longest gap, as a job may rest at night or at the weekend.
    return usual if is_scheduled and time.time() - starts[-1] > max(gaps) + usual else None
