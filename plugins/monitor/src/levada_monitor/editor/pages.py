"""The form's page. Every button sends the whole form, and gets it back changed."""

import re
from collections.abc import Mapping
from pathlib import Path

from starlette.responses import JSONResponse, RedirectResponse, Response

from levada.errors import JobError, LevadaError
from levada.registry import registry
from levada.secrets import redact
from levada_engine import Request
from levada_monitor import launching
from levada_monitor.editor import choosing, files, messages
from levada_monitor.editor.controls import UNSET, flattened
from levada_monitor.editor.draft import Draft
from levada_monitor.editor.endpoints import add_endpoint
from levada_monitor.forecast import Forecast
from levada_monitor.jobs import prompts
from levada_monitor.jobs.folder import named_steps
from levada_monitor.sealing import STORAGE_KEY, sealed, unsealed
from levada_monitor.web import Visit, link


def new_job(visit: Visit) -> Response:
    return _form(visit, Draft(), {})


def open_job(visit: Visit) -> Response:
    return _form(visit, Draft.of(visit.job_file(), visit.folder), {})


def change(visit: Visit) -> Response:
    form, folder = visit.form, visit.folder.path
    draft: Draft = unsealed(form.get("draft", ""))
    action, shown = form.get("action", ""), choosing.ticks(draft)
    # The ticks belong to the endpoints as they were shown, so these are added or removed last.
    unread = draft.take({**form, "action": ""})
    draft.rename(form.get("file", draft.file), folder)
    errors = {name: messages.reworded(message) for name, message in unread.items()}
    preview = draft.preview
    if preview and draft.data["steps"][preview["step"]]["read"] != preview["component"]:
        draft.preview = None
    place = f"preview steps.{preview['step']}" if preview else ""
    try:
        choosing.choose(draft, shown, form)
        for index in range(len(draft.data["steps"])):
            place = f"upload.steps.{index}"
            _take_file(visit, draft, index)
        place = "hide"
        if form.get("hide") and not errors:
            draft.hide(form["hide"])
        place = "save" if action in ("save", "run") else action
        errors = errors or _act(visit, draft, action)
        if not errors and place == "save":
            return _save(visit, draft, action)
    except LevadaError as error:
        errors[place] = messages.reworded(redact(str(error)))
    return _form(visit, draft, errors, unread)


def _take_file(visit: Visit, draft: Draft, index: int) -> None:
    upload, file = visit.uploads.get(f"upload.steps.{index}"), visit.form.get(f"pick.steps.{index}")
    if upload:
        file = files.uploaded(upload, visit.folder.path)
    if file:
        draft.use_file(index, file, visit.folder.path)


def _act(visit: Visit, draft: Draft, action: str) -> dict[str, str]:
    """Returns the errors by control."""
    if action == "curl":
        draft.import_curl(visit.form.get("curl", ""))
    elif action == "parameter":
        if not re.fullmatch(r"\w+", name := visit.form.get("parameter", "").strip()):
            raise JobError("type a name of letters, digits and underscores, such as since.")
        draft.added.append(name)
    elif action == "keep paging":
        choosing.keep_paging(draft)
    elif action.startswith("remove "):
        draft.take({"action": action})
        draft.preview = None if re.search(r"endpoints\.\d+$", action) else draft.preview
    elif action in ("save", "run"):
        return draft.mistakes(visit.folder.path)
    for index, step in enumerate(draft.data["steps"]):
        if action == f"add steps.{index}.endpoints":
            is_named = draft.opened or "name" in step
            add_endpoint(step, list(named_steps(draft.data))[index] if is_named else None)
            draft.preview = None
        elif action in (f"preview steps.{index}", f"count steps.{index}"):
            return _preview(draft, visit.folder.path, index, action.startswith("count"))
    return {}


def _preview(draft: Draft, folder: Path, index: int, count_all: bool) -> dict[str, str]:
    controls = draft.controls()
    inputs = {control.variable: control.name for control in flattened(controls)}
    used = prompts.variables_in([draft.data["steps"][index], draft.data.get("params")])
    if unknown := [name for name in used if not draft.has_value(name)]:
        return {inputs.get(name, f"env.{name}"): "Type this for a preview." for name in unknown}
    try:
        choosing.look(draft, folder, index, count_all)
    except LevadaError as error:
        step = f"steps.{index}"
        return messages.placed(redact(str(error)), draft.data, controls, f"preview {step}", step)
    return {}


def _save(visit: Visit, draft: Draft, action: str) -> Response:
    path = draft.save(visit.folder.path)
    asked = prompts.questions(request := Request(file=str(path)))
    used = {question.subject for question in asked if question.kind == "env"}
    secrets = {name: value for name, value in draft.secrets.items() if name in used}
    visit.folder.passwords[path] = secrets
    onward = link("/job" if action == "save" else "/job/run", file=draft.file)
    lacking = [q for q in asked if q.required and (q.kind != "env" or q.subject not in secrets)]
    if action == "run" and not lacking:
        try:
            run = launching.start(request, path.parent, secrets, Forecast().gist)
        except LevadaError as error:
            raise JobError(f"the job is saved, but nothing ran: {error}") from None
        onward = onward if isinstance(run, Forecast) else link(f"/runs/{run}")
    if "scripted" in visit.form:  # Back is then to lead to the saved job, not to its draft.
        return JSONResponse({"here": link("/job/edit", file=draft.file), "onward": onward})
    return RedirectResponse(onward, 303)


def _form(
    visit: Visit, draft: Draft, errors: Mapping[str, str], unread: Mapping[str, str] = {}
) -> Response:
    asked = prompts.questions(draft.request(visit.folder.path))
    parameters = {q.subject: q.secret for q in asked if q.kind == "param"}
    draft.parameters = dict.fromkeys(draft.added, False) | parameters
    controls = draft.controls()
    for control in flattened(controls):
        control.error = errors.get(control.name, "")
        if control.name in unread:  # It is shown again as it was typed, to be put right.
            control.text = visit.form[control.name]
    offered = {control.variable for control in flattened(controls)}
    draft.asked = [q.subject for q in asked if q.kind == "env" and q.subject not in offered]
    steps = draft.data["steps"]
    with_file = [index for index, step in enumerate(steps) if files.takes_file(step)]
    return visit.page(
        "editor",
        400 if errors else 200,
        draft=draft,
        sealed=sealed(draft),
        storage_key=STORAGE_KEY,
        steps=controls[: len(steps)],
        parameters=controls[len(steps)],
        settings=controls[len(steps) + 1 :],
        ticks=choosing.ticks(draft),
        errors=errors,
        action=visit.form.get("action", ""),
        with_file=with_file,
        files=files.offered(visit.folder) if with_file else [],
        can_import="curl" in registry().names("importer") and not draft.opened,
        UNSET=UNSET,
    )
