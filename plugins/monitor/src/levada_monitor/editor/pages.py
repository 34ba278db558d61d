"""The form's page. Every button sends the whole form, and gets it back changed."""

import re
from collections.abc import Iterator, Mapping

from starlette.responses import Response

from levada.errors import JobError, LevadaError
from levada.registry import registry
from levada.secrets import redact
from levada_engine import Request
from levada_monitor import launching
from levada_monitor.editor import choosing
from levada_monitor.editor.controls import UNSET, Control
from levada_monitor.editor.draft import Draft
from levada_monitor.forecast import Forecast
from levada_monitor.jobs import prompts
from levada_monitor.masking import masked
from levada_monitor.sealing import sealed, unsealed
from levada_monitor.web import Visit, see


def new_job(visit: Visit) -> Response:
    return _form(visit, Draft(), {})


def open_job(visit: Visit) -> Response:
    return _form(visit, Draft.of(visit.job_file(), visit.folder.path), {})


def change(visit: Visit) -> Response:
    draft: Draft = unsealed(visit.form.get("draft", ""))
    action, shown = visit.form.get("action", ""), choosing.ticks(draft)
    # The ticks belong to the endpoints as they were shown, so these are added or removed last.
    errors = draft.take({**visit.form, "action": ""})
    preview = draft.preview
    if preview and draft.data["steps"][preview["step"]]["read"] != preview["component"]:
        draft.preview = None
    try:
        choosing.choose(draft, shown, visit.form)
        if action.startswith(("add ", "remove ")):
            draft.take({"action": action})
            draft.preview = None if re.search(r"endpoints(\.\d+)?$", action) else draft.preview
        if errors:
            raise JobError("an option above cannot be read.")
        if visit.form.get("hide"):
            draft.hide(visit.form["hide"])
        if response := _act(visit, draft, action):
            return response
    except LevadaError as error:
        errors[action] = redact(str(error))
    return _form(visit, draft, errors)


def _act(visit: Visit, draft: Draft, action: str) -> Response | None:
    folder = visit.folder.path
    if action == "curl":
        draft.import_curl(visit.form.get("curl", ""))
    for index in range(len(draft.data["steps"])):
        if action == f"preview steps.{index}":
            choosing.look(draft, folder, index)
    if action not in ("save", "run"):
        return None
    path = draft.save(folder)
    if action == "save":
        return see("/job", file=draft.file)
    request = Request(file=str(path))
    needed = (question for question in prompts.questions(request) if question.required)
    if any(question.kind != "env" or question.subject not in draft.secrets for question in needed):
        return see("/job/run", file=draft.file)
    run = launching.start(request, path.parent, draft.secrets, Forecast().gist)
    return see("/job/run", file=draft.file) if isinstance(run, Forecast) else see(f"/runs/{run}")


def _all(controls: list[Control]) -> Iterator[Control]:
    for control in controls:
        yield control
        yield from _all(control.children)


def _form(visit: Visit, draft: Draft, errors: Mapping[str, str]) -> Response:
    steps, settings = draft.step_controls(), draft.setting_controls()
    controls = list(_all(steps + settings))
    for control in controls:
        if (
            control.name in errors and control.name in visit.form
        ):  # What could not be read is shown again, to be put right.
            control.text, control.usual = masked(visit.form[control.name]), True
    offered = {control.variable for control in controls}
    needed = prompts.about_variables(draft.request(visit.folder.path), [])
    draft.asked = [question.subject for question in needed if question.subject not in offered]
    names = {control.name for control in controls}
    buttons = {"curl", *(f"preview {step.name}" for step in steps)}
    return visit.page(
        "editor",
        400 if errors else 200,
        draft=draft,
        sealed=sealed(draft),
        steps=steps,
        settings=settings,
        ticks=choosing.ticks(draft),
        errors=errors,
        other_errors=[text for name, text in errors.items() if name not in names | buttons],
        can_import="curl" in registry().names("importer") and not draft.opened,
        UNSET=UNSET,
    )
