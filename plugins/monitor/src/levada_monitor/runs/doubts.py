"""The form on which the user says what became of a run's records in doubt."""

from pathlib import Path

from starlette.responses import Response

from levada.errors import LevadaError
from levada_monitor import launching
from levada_monitor.jobs.rerun import Repetition
from levada_monitor.web import Visit, see


def resolve(visit: Visit) -> Response:
    run, form, error = visit.run(), visit.form, None
    if run["status"] == "running" or not run["in_doubt"]:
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
