"""The tasks and attempts of a run, as they are now and not as its last report says."""

import time
from typing import Any


def tasks_of(run: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        task | {"status": _status(task, run), "attempts": with_ends(task["attempts"], run)}
        for task in run["report"]["details"].get("tasks", ())
    ]


def _status(part: dict[str, Any], run: dict[str, Any]) -> str:
    """A dead run's last report still says that its parts are running; a stopped task, failed."""
    died = part["status"] == "running" and run["status"] != "running"
    last = part.get("attempts", [])[-1:]
    was_stopped = part["status"] == "failed" and last and last[0]["status"] == "interrupted"
    return "interrupted" if died or was_stopped else str(part["status"])


def with_ends(attempts: list[dict[str, Any]], run: dict[str, Any]) -> list[dict[str, Any]]:
    """An attempt without an end is drawn until now, or until its run was last heard of."""
    heard = run["attempts"][-1]["started"] + run["seconds"]
    limit = time.time() if run["status"] == "running" else heard
    followers = [attempt["started"] for attempt in attempts[1:]] + [limit]
    return [
        attempt
        | {"status": _status(attempt, run), "is_open": not attempt["ended"]}
        | {"ended": attempt["ended"] or max(attempt["started"], following)}
        for attempt, following in zip(attempts, followers, strict=False)
    ]
