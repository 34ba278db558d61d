"""Asks a web source what only a trial can tell, before there is a run."""

import re
from typing import Any

from levada.errors import Interrupted, LevadaError
from levada.registry import registry
from levada_engine.jobs import shorthand
from levada_toolkit import installed
from levada_toolkit.options import options_of
from levada_toolkit.values import scheme_of


def is_web(location: str) -> bool:
    return scheme_of(location) in ("http", "https")


def source_step(location: str, options: dict[str, Any]) -> dict[str, Any]:
    """An address that ends in .json is as often an API's as a file's. Its reply tells which."""
    is_json = is_web(location) and re.split("[?#]", location)[0].lower().endswith(".json")
    apis = installed.claims("reader", "scheme").get(scheme_of(location), []) if is_json else []
    if "read" not in options and len(apis) == 1 and _is_api(location, options, apis[0]):
        options = {"read": apis[0]} | options
    return shorthand.source_step(location, options)


def found_options(step: dict[str, Any]) -> dict[str, Any] | None:
    """What the reader's `connect` finds. Raises LevadaError."""
    from levada_engine.jobs.mapping import build_job
    from levada_engine.request import Request
    from levada_engine.running.looking import looking

    job = {"steps": [step]}
    with looking(build_job(job, Request(job=job), needs_target=False)) as (scope, _, _):
        (context,) = scope.contexts.values()
        found = context.definition.component.connect(context)
        return None if found is None else dict(found)


def _is_api(location: str, options: dict[str, Any], api: str) -> bool:
    def takes_all(reader: str) -> bool:
        return options.keys() <= {"name", *options_of(registry().load("reader", reader))}

    if not takes_all(api) or not takes_all(shorthand.component_for("reader", location)):
        return takes_all(api)
    try:
        return found_options({"read": api, "url": location} | options) is not None
    except Interrupted:
        raise
    except LevadaError:  # The run will meet it too, and say more.
        return False
