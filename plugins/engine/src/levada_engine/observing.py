"""Starts the observers that the environment asks for, such as telemetry."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from levada.registry import registry
from levada_toolkit import installed
from levada_toolkit.logs import log, observers

_watching: dict[int, ExitStack] = {}


@contextmanager
def observing() -> Iterator[None]:
    variables = list(os.environ)
    asked = {
        name
        for start, names in installed.claims("observer", "variable").items()
        for name in names
        if any(variable.startswith(start) and os.getenv(variable) for variable in variables)
    }
    with ExitStack() as stack:
        spans = []
        for name in sorted(asked):
            try:
                spans.append(stack.enter_context(closing(registry().load("observer", name)())).span)
            except Exception as error:  # Watching is never a reason for a run to fail.
                log.warning("Warning: %s could not be started: %s", name, error)
        before = observers.set(tuple(spans))
        _watching[id(stack)] = stack
        try:
            yield
        finally:
            del _watching[id(stack)]
            observers.reset(before)


def close_observers() -> None:
    """For a process that leaves while a run is stuck."""
    for stack in list(_watching.values()):
        stack.close()
