"""What to ask for before a job runs: parameters, input files and passwords."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from attrs import evolve
from starlette.datastructures import UploadFile

from levada.errors import LevadaError
from levada.secrets import Secret, redact
from levada_engine import Request, find_connections, home, load
from levada_monitor.jobs.folder import Check, check, named_steps, options_for, tasks_of
from levada_monitor.masking import VARIABLE, masked, texts
from levada_monitor.sealing import sealed, unsealed
from levada_toolkit.json import encode
from levada_toolkit.options import members
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.values import json_value

KEEP_UPLOADS_DAYS = 7
MAX_NESTING = 4  # Of workflows, which may name each other in a circle.
_PARAMETER = re.compile(r"(?<!\$)\$\{\s*([^}:]+?)\s*\}|\(%(dateMin|dateMax)")


class Question(NamedTuple):
    kind: str  # param, env, file, password or masked
    subject: Any
    label: str
    hint: str = ""
    default: str = ""
    secret: bool = False
    required: bool = False

    @property
    def name(self) -> str:
        return f"{self.kind}.{self.label}"


def _documents(request: Request, depth: int = 0) -> Iterator[Any]:
    """All job data that a run would fill in: its own, its connections' and its tasks'."""
    with suppress(LevadaError):
        _, data, bound, _ = load(request)
        folder = Path(bound.file).parent if bound.file else Path()
        used = [{k: v for k, v in data.items() if k not in ("connections", "profiles")}, bound.bind]
        yield [*used, bound.params]
        connections = find_connections(data, folder, bound.profile)
        yield [connections.get(text) for name, text in texts(used) if name == "connection"]
        for task in tasks_of(data) if depth < MAX_NESTING else ():
            yield from _documents(_request_of(task, bound), depth + 1)


def variables_in(data: Any) -> list[str]:
    return list(dict.fromkeys(name for _, text in texts(data) for name in VARIABLE.findall(text)))


def about_variables(request: Request, more: list[str]) -> list[Question]:
    return [
        Question("env", name, name, "Leave empty to use the monitor's own.", secret=True)
        if name in os.environ
        else Question("env", name, name, secret=True, required=True)
        for name in dict.fromkeys(variables_in(list(_documents(request))) + more)
    ]


def questions(request: Request, checked: Check | None = None) -> list[Question]:
    checked = checked or check(evolve(request, action="check", skims=True))
    found = about_variables(request, checked.variables)
    try:
        kind, data, bound, _ = load(request)
    except LevadaError:  # A session may need a parameter to say which mapping it is.
        kind, data, bound = "", {}, request
    documents = list(_documents(request))
    uses = [
        (key, m[1] or m[2]) for key, text in texts(documents) for m in _PARAMETER.finditer(text)
    ]
    secret = {name for key, name in uses if is_secret_name(key)}
    declared = data.get("params")
    defaults = (declared if isinstance(declared, dict) else {}) | bound.params
    # A workflow gives its tasks parameters of its own making.
    needed = checked.parameters + [name for _, name in uses if kind == "steps"]
    for name in dict.fromkeys([*defaults, *needed]):
        value = json_value(defaults.get(name, ""))
        text = value if isinstance(value, str) else encode(value)
        hide = name in secret or is_secret_name(name) or redact(masked(text)) != text
        hide |= masked(value) != value
        hint = "Leave empty to use the job's own." if hide and name in defaults else ""
        shown = "" if hide else re.sub("[\r\n]", "", text)  # As an input would send it back.
        found.append(Question("param", name, name, hint, shown, hide, name not in defaults))
    return found + list(_about_sources(request))


def _about_sources(request: Request, tasks: tuple[str, ...] = ()) -> Iterator[Question]:
    """Their subjects are the keys that lead to an option in `bind`."""
    try:
        _, data, bound, _ = load(request)
    except LevadaError:
        return
    for task in tasks_of(data) if len(tasks) < MAX_NESTING else ():
        if "for_each" not in task:
            name = str(task.get("name", Path(str(task.get("run"))).stem))
            yield from _about_sources(_request_of(task, bound), (*tasks, name))
    for name, step in named_steps(data).items():
        binding = bound.bind.get(name)
        given, keys = step | (binding if isinstance(binding, dict) else {}), (*tasks, name)
        options, label = options_for("reader", step.get("read", "")), "/".join(keys)
        if "path" in options:
            usual = f"Leave empty to read {masked(given['path'])}." if "path" in given else ""
            yield Question("file", (*keys, "path"), label, usual)
        for option, field in options.items():
            owner = option.removesuffix("_password")  # Of a key, say, that the step has not.
            is_idle = owner != option and owner in options and owner not in given
            if Secret in (field.type, *members(field.type)) and not (option in given or is_idle):
                hint = field.metadata.get("help", "")
                yield Question("password", (*keys, option), f"{label} {option}", hint, secret=True)


def _request_of(task: dict[str, Any], workflow: Request) -> Request:
    folder = Path(workflow.file or "").parent
    return Request(file=str(folder / str(task.get("run"))), profile=workflow.profile)


def held_back(
    asked: list[Question],
    form: Mapping[str, str],
    uploads: Mapping[str, UploadFile],
    remembered: dict[str, str],
) -> dict[str, str]:
    """The answers that a page cannot show again: passwords, and where each upload is stored.

    The passwords `remembered` from the editor are among them, and follow what the form says.
    """
    held = {
        q.name: remembered[q.subject] for q in asked if q.kind == "env" and q.subject in remembered
    }
    held |= unsealed(form["held"]) if form.get("held") else {}
    held = {name: value for name, value in held.items() if f"forget.{name}" not in form}
    for question in asked:
        if question.kind == "file" and question.name in uploads:
            held[question.name] = str(stored(uploads[question.name], _uploads()))
        elif question.secret and form.get(question.name):
            held[question.name] = form[question.name]
        if (
            question.kind == "env"
            and remembered.pop(question.subject, "")
            and question.name in held
        ):
            remembered[question.subject] = held[question.name]
    return held


def carried(held: dict[str, str]) -> dict[str, Any]:
    """What a page needs to carry these answers, and to say that it has them."""
    names = {name: Path(text).name if name[:5] == "file." else "" for name, text in held.items()}
    return {"sealed": held and sealed(held), "held": names}


def answered(
    request: Request, asked: list[Question], form: Mapping[str, str], held: Mapping[str, str]
) -> tuple[Request, dict[str, str]]:
    """The request with the answers in it, and the variables for its process."""
    params, bind, variables = dict[str, Any](), dict[str, Any](), {}

    def bound(keys: tuple[str, ...], value: str) -> None:
        block = bind
        for key in keys[:-1]:
            block = block.setdefault(key, {})
        block[keys[-1]] = value

    for question in asked:
        text = held.get(question.name, form.get(question.name, question.default))
        if question.kind == "file" and question.name in held:
            bound(question.subject, text)
        elif text == question.default:
            continue
        elif question.kind == "param":
            params[question.subject] = text
        elif question.kind == "env":
            variables[question.subject] = text
        elif question.kind == "password":
            variable = re.sub(r"\W", "_", question.label).upper()
            variables[variable] = text
            bound(question.subject, f"${{env:{variable}}}")
    return evolve(request, params=params, bind=bind), variables


def _uploads() -> Path:
    """An upload is kept for as long as a spool, so that its run can be resumed."""
    uploads = home() / "uploads"
    uploads.mkdir(mode=0o700, exist_ok=True)
    for old in uploads.iterdir():
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > KEEP_UPLOADS_DAYS * 86_400:
                shutil.rmtree(old)
    return uploads


def stored(upload: UploadFile, folder: Path) -> Path:
    """In a new folder within `folder`."""
    # Without what would make it a path, a glob, a placeholder or a hidden file.
    name = re.sub(r"[^\w .()+-]", "_", upload.filename or "").lstrip(".")[-60:] or "input"
    path = Path(mkdtemp(dir=folder), name)
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    return path
