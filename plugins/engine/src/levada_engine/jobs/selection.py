"""What a job's components select, as JSON."""

from collections.abc import Mapping
from typing import Any

import attrs

from levada.contract import Component, Reader, Selection, Writer
from levada.secrets import Secret
from levada_engine.jobs.graph import Step
from levada_toolkit.options import given_options
from levada_toolkit.values import Body, Sql

ROLES = {"reader": Reader, "writer": Writer, "transform": object}


def as_json(value: Any, secrets: list[str] | None = None) -> Any:
    """As JSON. Credentials go to `secrets` instead."""
    if isinstance(value, Secret):
        return None if secrets is None else secrets.append(value.reveal())
    if isinstance(value, Sql):
        return as_json(value.normalized(), secrets)
    if isinstance(value, Body):
        return as_json(value.value, secrets)
    if attrs.has(type(value)):
        return as_json(given_options(value), secrets)
    if isinstance(value, Mapping):
        return {str(key): as_json(item, secrets) for key, item in sorted(value.items(), key=str)}
    if isinstance(value, list | tuple):
        return [as_json(item, secrets) for item in value]
    if isinstance(value, int | float | None):
        return value
    # What a program passes in, such as a function, has no text that lasts.
    return type(value).__name__ if callable(value) or " at 0x" in repr(value) else str(value)


def selection_of(component: Component, role: type) -> Selection:
    if selection := component.selects():
        return selection
    options = given_options(component, without=role)
    if role is not Writer:
        return Selection(options)
    # A number may well be tuning, and another target would get every record anew.
    names = {name for name, value in options.items() if isinstance(value, str)}
    return Selection(
        {name: options[name] for name in names},
        {name: options[name] for name in options.keys() - names},
    )


def selected_by(step: Step) -> Any:
    """All that decides which records pass a step. Credentials and tuning do not."""
    component = step.component
    own = [selection_of(each, ROLES[step.kind]) for each in (component, *step.variants.values())]
    shape = given_options(component).keys() & {"fields", "types", "exclude", "incremental"}
    options = {name: given_options(component)[name] for name in shape if step.kind == "reader"}
    return as_json([step.name, step.component_name, step.inputs, own, options])


def credentials_of(step: Step) -> list[str]:
    """Those that may decide whose records it reads or gets. A table or file is the same to all."""
    secrets = list[str]()
    if not (step.kind == "writer" and step.component.keeps_state):
        as_json([step.component, step.component.selects()], secrets)
    return secrets
