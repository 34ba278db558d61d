"""Builds a mapping's components, and reports all of its mistakes together."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import define, evolve

from levada.contract import Writer
from levada.errors import JobError, Problem, suggest
from levada.secrets import MASK, redact
from levada_engine.jobs.connections import find_connections
from levada_engine.jobs.document import at_line, located, merged
from levada_engine.jobs.formats import VERBS, MappingFormat
from levada_engine.jobs.graph import Step, built_steps, connect, name_steps
from levada_engine.jobs.logins import Login, subjects_of
from levada_engine.jobs.placeholders import Placeholders, moment_of
from levada_engine.jobs.selection import as_json, credentials_of, selected_by, selection_of
from levada_engine.request import Request
from levada_toolkit import installed
from levada_toolkit.options import build, override
from levada_toolkit.secrets import is_secret_name, only_these
from levada_toolkit.text import Text, Value
from levada_toolkit.values import zone_named

_OWN_KEYS = {*VERBS, "name", "from", "connection"}
_ANY_DAY = "2000-01-01T00:00:00+00:00"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


@define
class Job:
    name: str
    settings: MappingFormat
    steps: dict[str, Step]
    params: dict[str, Any]
    now: datetime
    folder: Path
    request: Request
    data: dict[str, Any]
    needs_target: bool
    uses: set[str]  # The parameters that it declares or names.
    taken: set[tuple[str, str]]  # The placeholders that its records may depend on.
    secrets: set[str]
    variables: dict[str, str]  # Those of the environment that it reads.
    key_name: str  # For the state keys of format 1: unlike `name`, it is not fit to be shown.

    def at(self, now: str | None) -> "Job":
        return build_job(self.data, evolve(self.request, now=now), self.needs_target)

    @cached_property
    def timeless(self) -> "Job":
        """The job on a fixed day, so that `(%now%)` does not make it a new one each night."""
        return self.at(_ANY_DAY) if self.dates else self

    @cached_property
    def fingerprint(self) -> str:
        """Changes with what decides which records go where; not with a date, secret or speed."""
        request, selected = self.request, list(map(selected_by, self.timeless.steps.values()))
        selected += [login.origin for login in self.logins.values() if login.digest]
        return digest(self.redact(selected), request.dry_run, request.full_refresh, request.task)

    @cached_property
    def logins(self) -> dict[str, Login]:
        return {name: self._login(step) for name, step in self.steps.items()}

    def _login(self, step: Step) -> Login:
        if not (secrets := credentials_of(step)):
            return Login()
        request, values = self.request, self.variables.items()
        called = (request.origin or {}).get("file")
        session = called if called != request.file else None
        return Login(
            digest(secrets)[:4],
            digest(subjects)[:8] if (subjects := subjects_of(secrets)) else "",
            tuple(
                sorted(name for name, text in values if text and any(text in s for s in secrets))
            ),
            digest(step.raw.get("connection"), request.profile)[:8],
            digest(request.task or session)[:8],
            request.file or "",
        )

    def twin_number(self, name: str) -> int:
        """How many earlier steps give the same records to what looks like the same target."""

        def look(step: Step) -> Any:
            return step.component_name, step.inputs, as_json(selection_of(step.component, Writer))

        own, steps = self.steps[name], list(self.steps.values())
        earlier = (step for step in steps[: steps.index(own)] if step.kind == "writer")
        logins = (self.logins[step.name] for step in earlier if look(step) == look(own))
        return sum(not self.logins[name].is_anothers(login) for login in logins)

    @cached_property
    def dates(self) -> list[str]:
        """The values of its date placeholders."""
        found = placeholders_in([step.raw for step in self.steps.values()])
        return [value.text for value in found if value.source == "date"]

    @property
    def credential_params(self) -> list[str]:
        return sorted(name for name, v in self.params.items() if self.redact(str(v)) == MASK)

    @property
    def masked_params(self) -> str:
        """A short digest of the parameters that are not shown, though they may select records."""
        names = sorted(set(filter(is_secret_name, self.params)) - set(self.credential_params))
        return digest([str(self.params[name]) for name in names])[:4] if names else ""

    @property
    def runs_alone(self) -> bool:
        """Whether a second run of the same records, at the same time, would spoil a target."""
        steps = self.steps.values()
        piped = any(step.kind == "reader" and step.component.is_piped for step in steps)
        return not (piped or self.request.dry_run) and any(
            writer.runs_alone
            for step in steps
            if step.kind == "writer"
            for writer in (step.component, *step.variants.values())
        )

    def redact(self, data: Any) -> Any:
        """Masks this job's credentials alone, so that the result is the same in any process."""
        with only_these(self.secrets):
            return redact(data)


class Flawed(JobError):
    """A job with mistakes. `rest` has the steps that could be built, to be checked as well."""

    rest: Job


def placeholders_in(data: Any) -> Iterator[Value]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from placeholders_in(item)
    elif isinstance(data, Text):
        yield from data.values


def placeholders_for(data: dict[str, Any], request: Request) -> Placeholders:
    """The clock and parameters of any job file that has `timezone` and `params`."""
    try:
        zone = zone_named(build(str, data.get("timezone", "UTC")))
    except JobError as error:
        raise JobError(*located(error.under("timezone"), data)) from None
    now = (
        moment_of(request.now, zone, "--now") if request.now else datetime.now(UTC).astimezone(zone)
    )
    placeholders, defaults = Placeholders(now), data.get("params")
    placeholders.declare(
        defaults if isinstance(defaults, dict) else {}, request.inherited | request.params
    )
    return placeholders


def build_job(data: dict[str, Any], request: Request, needs_target: bool = True) -> Job:
    with only_these(secrets := set[str]()):
        job = _build_job(data, request, needs_target, secrets)
    # A copy is named by its addresses, which may hold more than its keys leave out.
    return evolve(job, name=redact(job.name) if "://" in job.name else job.name)


def _build_job(
    data: dict[str, Any], request: Request, needs_target: bool, secrets: set[str]
) -> Job:
    folder = Path(request.file).absolute().parent if request.file else Path.cwd()
    placeholders = placeholders_for(data, request)
    top = dict(data)
    for key in (key for key in data if key not in ("steps", "connections", "profiles", "params")):
        taken = set(placeholders.taken)
        top[key] = placeholders.fill(data[key], (key,))
        if key == "name":  # The same records under another name are no other load.
            placeholders.taken = taken
    if isinstance(errors := top.get("errors"), dict) and "max_reject_ratio" in errors:
        top["errors"] = {"max_rejects": None} | errors
    problems = placeholders.problems
    try:
        settings = build(MappingFormat, top)
    except JobError as error:
        settings = MappingFormat(steps=[])
        problems += error.problems
    problems = located(problems, data)
    raw_steps = data.get("steps")
    if "steps" in data and not (isinstance(raw_steps, list) and raw_steps):
        problems += located([Problem("must be a list of steps.", ("steps",))], data)
    steps = name_steps(raw_steps if isinstance(raw_steps, list) else [], problems)
    for name in request.bind.keys() - steps.keys():
        problems += located(
            [Problem(f"there is no such step. {suggest(name, steps)}", (name,))],
            request.bind,
            "bind",
        )
    uses_connections = request.profile or any(
        "connection" in s.raw or s.name in request.bind for s in steps.values()
    )
    try:
        connections = find_connections(data, folder, request.profile) if uses_connections else {}
    except JobError as error:  # The steps that need a connection cannot be judged.
        raise JobError(*problems, *error.problems) from None
    for step in steps.values():
        try:
            _build_step(step, request.bind.get(step.name, {}), connections, placeholders)
        except JobError as error:
            problems += step.problems(error)
    steps = connect(steps, problems, needs_target)
    declared = data.get("params") or ()
    for name in () if problems else request.params:
        if name not in placeholders.used and name not in declared:
            hint = suggest(name, placeholders.used, "It uses")
            problems.append(at_line(name, f'the job does not use the parameter "{name}". {hint}'))
    name = redact(settings.name) or (str(Path(request.file).resolve()) if request.file else "job")
    job = Job(
        name,
        settings,
        steps,
        placeholders.params,
        placeholders.now,
        folder,
        request,
        data,
        needs_target,
        placeholders.used | set(map(str, declared)),
        # What it declares and never names may be for a plugin, which sees all parameters.
        placeholders.taken | {(str(n), "") for n in declared if n not in placeholders.used},
        secrets,
        placeholders.variables,
        name,
    )
    if problems:
        flawed = Flawed(*problems)
        flawed.rest = evolve(job, steps=built_steps(steps))
        raise flawed
    return job


def _build_step(
    step: Step, bound: Any, connections: dict[str, Any], placeholders: Placeholders
) -> None:
    if not isinstance(bound, dict):
        raise JobError("a binding names an option: step.option=value.")
    own = merged(step.raw, bound)
    own = {key: own[key] for key in (*step.raw, *bound)}  # The step's first line stays first.
    problems: list[Problem] = []
    placeholders.problems = problems
    if "connection" in own:
        name = build(str, placeholders.fill(own["connection"], ("connection",)))
        if name not in connections:
            message = f'there is no connection "{name}". {suggest(name, connections)}'
            raise JobError(*problems or [Problem(message, ("connection",))])
        own = merged(connections[name], own)
    used, placeholders.used = placeholders.used, set()
    step.raw = placeholders.fill(own)
    step.uses = {name for name in placeholders.used if placeholders.sources[name] == "param"}
    placeholders.used |= used
    unfilled = {problem.path for problem in problems}
    try:
        cls = installed.component(step.kind, step.component_name)
        component = build(cls, {k: v for k, v in step.raw.items() if k not in _OWN_KEYS})
    except JobError as error:
        raise JobError(*problems, *(p for p in error.problems if p.path not in unfilled)) from None
    for table, options in component.tables.items() if step.kind == "writer" else ():
        try:
            step.variants[table] = override(component, options)
        except JobError as error:
            problems += error.under("tables", table)
    if problems:
        raise JobError(*problems)
    step.component = component
