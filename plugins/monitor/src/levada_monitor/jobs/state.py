"""The page on which a job's state is seen, its cursor set, and the state reset."""

from collections.abc import Mapping

from starlette.responses import Response

from levada.errors import LevadaError
from levada_engine import Request
from levada_monitor import launching
from levada_monitor.jobs import prompts
from levada_monitor.states import Change, States, gist_of
from levada_monitor.web import Visit


def state(visit: Visit) -> Response:
    path, form = visit.job_file(), visit.form
    request = Request(file=str(path), profile=form.get("profile") or None)
    asked = prompts.questions(request)
    questions = [question for question in asked if question.kind != "file"]
    held = prompts.held_back(questions, form, {}, visit.folder.passwords.get(path, {}))
    request, variables = prompts.answered(request, questions, form, held)
    is_answered = all(q.name in held or form.get(q.name) for q in questions if q.required)
    states: States | None = None
    change, refusal, error = None, "", ""
    if is_answered and not visit.is_hurried:
        try:
            if change := _change(form):
                states = launching.state(request, change, path.parent, variables)
        except LevadaError as failure:
            change, refusal = None, str(failure)
        try:
            states = states if change else launching.state(request, None, path.parent, variables)
        except LevadaError as failure:
            states, error = [], str(failure)
    return visit.page(
        "state",
        400 if refusal else 200,
        form=form,
        questions=questions,
        states=states,
        seen=gist_of(states or []),
        is_pending=is_answered and visit.is_hurried,
        change=change,
        refusal=refusal,
        error=error,
        **prompts.carried(held),
    )


def _change(form: Mapping[str, str]) -> Change | None:
    if form.get("action") != "change":
        return None
    table, cursor, seen = (form.get(name, "") for name in ("table", "cursor", "seen"))
    if form.get("verb") == "reset":
        return Change("reset", table or None, "", seen)
    if form.get("verb") != "set":
        raise LevadaError("choose what is to be done.")
    if not cursor.strip():
        raise LevadaError("type the cursor to read from.")
    if not table and "has_tables" in form:
        raise LevadaError("choose the table whose cursor is to be set.")
    return Change("set", table or None, cursor, seen)
