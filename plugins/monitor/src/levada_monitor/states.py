"""A job's state, changed only if it still is what the user has seen."""

from contextlib import suppress
from typing import Any, Literal, NamedTuple

from levada.errors import LevadaError
from levada_engine import Request, digest

States = list[dict[str, Any]]
# These follow the source of a capture, and not what the job has loaded.
_RESTLESS = ("slot_status", "lag_bytes", "lag_seconds", "retained_bytes")


class Change(NamedTuple):
    verb: Literal["set", "reset"]
    table: str | None
    cursor: str
    seen: str  # The gist of the states that were shown.


def gist_of(states: States) -> str:
    return digest([{k: v for k, v in state.items() if k not in _RESTLESS} for state in states])


def states_after(request: Request, change: Change | None) -> States:
    from levada_engine import job_state

    def readable() -> States:
        with suppress(LevadaError):  # A state that cannot be read may still be reset.
            return job_state(request)
        return []

    if not change:
        return job_state(request)
    if gist_of(readable()) != change.seen:
        raise LevadaError("the state is no longer the one that was shown. Look at it again.")
    job_state(request, change.verb, change.table, change.cursor)
    return readable()
