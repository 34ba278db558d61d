"""The form on which the user says what became of a run's records in doubt."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starlette.responses import Response

from levada.errors import LevadaError
from levada_engine import Journal
from levada_monitor import launching
from levada_monitor.jobs.rerun import Repetition
from levada_monitor.web import Visit, see

_RUNS_COMPARED = 20


def heir(journal: Journal, run: dict[str, Any]) -> str | None:
    """The later run that has gone on with this one's delivery logs, and so has its doubts."""

    def logs(run: Mapping[str, Any]) -> set[str]:
        return {log for step in run["report"]["steps"] for log in step.get("loads", {}).values()}

    name = run["request"].get("session") or run["job"]
    listed = journal.listed(_RUNS_COMPARED, name, dry_runs=False) if run["in_doubt"] else []
    later = (journal.run(each["id"]) for each in listed if each["number"] > run["number"])
    return next((each["id"] for each in later if logs(each) & logs(run)), None)


def resolve(visit: Visit) -> Response:
    run, form, error = visit.run(), visit.form, None
    if run["status"] == "running" or not run["in_doubt"] or heir(visit.journal, run):
        return see(f"/runs/{run['id']}")
    first = run
    while first["parent"]:
        first = dict(visit.journal.run(first["parent"]))
    steps = run["report"]["steps"]
    # Only the address of a state store can need a secret, so none of these is required.
    has_store = bool(run["report"].get("state_store")) or run["kind"] != "mapping"
    call = Repetition(first, resume=False) if has_store else None
    questions = [q for q in call.questions if q.kind == "env"] if call else []
    doubts = f"{len(run['attempts'])} {run['in_doubt']}"
    if visit.is_post and form.get("doubts") != doubts:
        error = "the run has gone on since this page was opened, so look at the records again."
    elif visit.is_post and form.get("fate") in ("delivered", "resend"):
        folder, variables = (call.folder, call.answered(form)[1]) if call else (Path(), {})
        try:
            launching.resolve(run["id"], form["fate"] == "delivered", folder, variables)
        except LevadaError as failure:
            error = str(failure)
        else:
            return see(f"/runs/{first['id']}", resolved=form["fate"])
    return visit.page(
        "resolve",
        400 if error else 200,
        run=run,
        targets=[step for step in steps if step["in_doubt"]],
        questions=questions,
        doubts=doubts,
        error=error,
    )
