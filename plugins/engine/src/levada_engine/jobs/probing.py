"""Asks a remote source or target what only a trial can tell, before there is a run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from levada.errors import Interrupted, LevadaError
from levada.registry import registry
from levada_engine.jobs import shorthand
from levada_toolkit import installed
from levada_toolkit.file_reader import data_files
from levada_toolkit.options import options_of
from levada_toolkit.values import scheme_of

_TEXTS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xml")


def is_web(location: str) -> bool:
    return scheme_of(location) in ("http", "https")


@contextmanager
def source_step(location: str, options: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An address that ends in .json or .csv may be an API's or a file's. Its reply tells which.

    A run within the block takes the replies that were fetched for that.
    """
    path = re.split("[?#]", location)[0].lower()
    may_be_api = is_web(location) and path.endswith(_TEXTS) and "read" not in options
    apis = installed.claims("reader", "scheme").get(scheme_of(location), []) if may_be_api else []
    if len(apis) != 1:
        yield shorthand.source_step(location, _with_connector("read", location, options))
        return
    from levada_toolkit.http import Replay

    with Replay() as replay:
        with replay.recording(location):
            chosen = {"read": apis[0]} if _is_api(location, options, apis[0]) else {}
        yield shorthand.source_step(location, chosen | options)


def target_step(location: str, options: dict[str, Any], once: bool = False) -> dict[str, Any]:
    return shorthand.target_step(location, _with_connector("write", location, options), once)


def _with_connector(verb: str, location: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options, which name the connector if a remote folder's content shows it."""
    is_remote = scheme_of(location) in registry().names("storage") and not is_web(location)
    if verb in options or not (is_remote and shorthand.may_be_folder(location)):
        return options
    from levada_engine.running.looking import any_context

    log = f"{location.rstrip('/')}/{shorthand.DELTA_LOG}"
    with any_context() as context:
        storage = context.storage(log, options.get("storage"))
        if storage.find(context, log):
            return {verb: "delta"} | options
        if verb == "write":
            return options
        folder = location.rstrip("/") + "/"
        paths = [each.path.removeprefix(folder) for each in storage.find(context, folder)]
    return {verb: shorthand.component_for("reader", location, data_files(paths))} | options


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
    except LevadaError as error:  # The run will meet it too, and say more.
        from levada_toolkit.http import TimedOut
        from levada_toolkit.retry import Transient

        # If the failure passes, only the API's reader would look for further pages.
        cause = error if isinstance(error, Transient) else error.__cause__
        return isinstance(cause, Transient) and not isinstance(cause, TimedOut)
