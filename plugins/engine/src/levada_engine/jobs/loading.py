"""Finds out what kind of job a request names."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from attrs import evolve

from levada.errors import JobError, Problem
from levada.registry import registry
from levada_engine.alerts import telling
from levada_engine.jobs.document import as_block, located, merged, parse, read_text
from levada_engine.jobs.formats import SessionFormat
from levada_engine.jobs.mapping import Job, build_job, placeholders_for
from levada_engine.jobs.placeholders import Placeholders
from levada_engine.jobs.places import for_job_at, translated
from levada_engine.request import Request
from levada_toolkit.options import build
from levada_toolkit.text import Text
from levada_toolkit.values import json_value, scheme_of


class Loaded(NamedTuple):
    format: str
    data: dict[str, Any]
    request: Request  # With what a session adds.
    uses: frozenset[str] = frozenset()  # The parameters that a session or a script has used up.


def load(request: Request, sessions: int = 0) -> Loaded:
    if not (request.origin or request.parent):
        written = {"job": json_value(request.job), "bind": json_value(request.bind)}
        call = evolve(request, start_over=False).to_dict()  # Leave to double is given once.
        request = evolve(request, origin=call | written | {"folder": os.getcwd()})
    if request.job is None and scheme_of(request.file or ""):
        request = for_job_at(str(request.file), request)
    if request.job is not None or request.file is None:
        data = as_block(request.job, "a job")
    else:
        path = Path(request.file)
        text = read_text(path)
        if (script := translated(text, path.suffix[1:], request)).job is not None:
            named = request.inherited.keys() & re.findall(r"\$\{?\s*(\w+)", text)
            uses = frozenset(named | request.params.keys())
            return Loaded("steps", script.job, evolve(script, job=None), uses)
        data = as_block(parse(text, path), str(path))
    if alerts := telling.current.get():
        request = alerts.gather(data, request)
    name = next((name for name in registry().names("format") if name in data), "steps")
    # A section whose lines are all commented out.
    data = {key: value for key, value in data.items() if value != "" or key == name}
    data.pop("notify", None)  # It is the caller's business, so a worker needs none of its secrets.
    if name != "session":
        return Loaded(name, data, request)
    if sessions > 8:
        raise JobError(f"{request.file}: sessions name each other in a circle.")
    placeholders = placeholders_for({}, request)
    loaded = load(_bound(data, request, placeholders), sessions + 1)
    return loaded._replace(uses=loaded.uses | placeholders.used)


def _bound(data: dict[str, Any], request: Request, placeholders: Placeholders) -> Request:
    late = ("params", "bind")  # Filled with the mapping's own clock and parameters.
    filled = {k: v if k in late else placeholders.fill(v, (k,)) for k, v in data.items()}
    try:
        if placeholders.problems:
            raise JobError(*placeholders.problems)
        session = build(SessionFormat, filled)
    except JobError as error:
        raise JobError(*located(error.problems, data)) from None
    folder = Path(request.file).parent if request.file else Path()
    file = session.session if scheme_of(session.session) else str(folder / session.session)
    if not (scheme_of(file) or os.path.isfile(file)):
        missing = Problem(f"there is no file {file}.", ("session",))
        raise JobError(*located([missing], data))
    given = {k: v for k, v in request.params.items() if k not in placeholders.used}
    overridden = {k: request.inherited[k] for k in session.params.keys() & request.inherited.keys()}
    return evolve(
        request,
        file=file,
        job=None,
        session=request.session or (request.file and os.path.realpath(request.file)),
        params=data.get("params", {}) | overridden | given,  # As written, with their lines.
        inherited=request.inherited | request.params,
        profile=request.profile or (session.profile and Text.of(session.profile, data["profile"])),
        bind=merged(data.get("bind", {}), request.bind),
        worker=request.worker or session.worker,
    )


def load_mapping(request: Request, needs_target: bool = True) -> Job:
    loaded = load(request)
    if loaded.format != "steps":
        raise JobError(f"{request.file} is a {loaded.format}; this needs a mapping or a session.")
    return build_job(loaded.data, loaded.request, needs_target)
