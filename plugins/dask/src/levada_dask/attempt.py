"""The worker's side. No error leaves here as an exception, as Dask would log its secrets."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self, cast

from attrs import evolve
from distributed import get_client, get_worker

from levada.errors import Interrupted, JobError, LevadaError
from levada.secrets import redact
from levada_dask.channel import DEADLINE_SECONDS, channels, is_assigned
from levada_engine import Journal, Report, Request, execute
from levada_toolkit.logs import message_of

POLL_SECONDS = 1


class Call(NamedTuple):
    """`begin`, `end`, `default_store`, `next_rejects`, or a method of the caller's journal."""

    method: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}


def _outcome(work: Callable[[], Report]) -> Report | LevadaError:
    try:
        return _masked(work())  # type: ignore[no-any-return]
    except JobError as error:
        return JobError(*redact([str(problem) for problem in error.problems]))
    except Exception as error:
        return LevadaError(redact(message_of(error)))


def _masked(value: Any) -> Any:
    """Only this process knows the job's secrets."""
    if isinstance(value, Report):
        return Report.from_dict(value.to_dict())
    return Request(**redact(value.to_dict())) if isinstance(value, Request) else value


async def check(request: Request) -> Report | LevadaError:
    """Off the worker's event loop, and without waiting for a running job to free its thread."""
    return await asyncio.to_thread(_outcome, lambda: execute(evolve(request, worker="local")))


def attempt(key: str) -> None:
    """The request is sent once. So when Dask repeats this task, it finds nothing to run."""
    with closing(CallersJournal(key)) as journal:
        if isinstance(request := journal.replies.receive(POLL_SECONDS), Request):
            journal.calls.send(Call("end", (_outcome(partial(journal.carry_out, request)),)))


class CallersJournal:
    """Stands for the caller's journal, so that a run is the same whichever worker has it."""

    def __init__(self, key: str) -> None:
        self._key, self._client, self._worker = key, get_client(), get_worker().address
        self.calls, self.replies = channels(self._client, key)
        self._turn = threading.Lock()
        self._cursors = count()
        self._lost = False

    def carry_out(self, request: Request) -> Report:
        self._call("begin", self._worker)
        job = request.job or {}
        has_store = "state" in job or os.environ.get("LEVADA_STATE")
        if not has_store and (store := self._call("default_store")):
            request = evolve(request, job=job | {"state": store})
        return execute(evolve(request, worker="local"), None, cast(Journal, self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The caller closes its journal itself."""

    def close(self) -> None:
        self.calls.close()
        self.replies.close()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def rejects(self, run: str, step: str | None = None) -> Iterator[dict[str, Any]]:
        cursor = next(self._cursors)
        while page := self._call("next_rejects", cursor, run, step):
            yield from page

    def _call(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Raises Interrupted once the caller is lost, so that nothing is committed unrecorded."""
        call = Call(method, tuple(map(_masked, arguments)), keywords)
        with self._turn:
            try:
                reply = None if self._lost else self._exchange(call)
            except Exception:
                reply = None
            self._lost = reply is None
        if reply is None:
            raise Interrupted("the process that started the run cannot be reached.")
        value, error = reply
        if error:
            raise error
        return value

    def _exchange(self, call: Call) -> Any:
        self.calls.send(call, self._worker)
        deadline = time.monotonic() + DEADLINE_SECONDS
        while (reply := self.replies.receive(POLL_SECONDS)) is None:
            if time.monotonic() > deadline or not is_assigned(
                self._client, self._key, self._worker
            ):
                break
        return reply
