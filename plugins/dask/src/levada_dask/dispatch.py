"""The caller's side: sends a job, keeps its journal, and resumes it if its worker is lost."""

import os
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import count, islice
from pathlib import Path
from typing import Any
from uuid import uuid4

from attrs import evolve
from distributed import Client, Future

from levada.errors import Interrupted, JobError, LevadaError
from levada_dask.attempt import POLL_SECONDS, Call
from levada_dask.channel import Channel, channels
from levada_dask.cluster import able_workers, candidates, connect, refusal, workers_of
from levada_engine import Journal, Report, Request
from levada_toolkit.text import Text, literal
from levada_toolkit.threads import to_its_end

MAX_LOSSES = 3
REJECTS_PER_PAGE = 10_000
_sent = count()
Watcher = Callable[[dict[str, Any]], None]


def run_on_cluster(request: Request, watch: Watcher) -> Report:
    stopping = threading.Event()
    try:
        if request.action not in ("run", "release"):
            return next(iter(able_workers(connect(str(request.worker)), request).values()))
        return to_its_end(lambda: _run(request, watch, stopping), stopping)
    except OSError as error:
        raise _unreachable(request, error) from error


def _unreachable(request: Request, error: OSError) -> LevadaError:
    return LevadaError(f"the cluster at {request.worker} does not answer: {error!r}.")


def _run(request: Request, watch: Watcher, stopping: threading.Event) -> Report:
    lost: list[str] = []
    left: Report | None = None  # What the journal knows of a run whose worker was lost.
    while True:
        try:
            attempt = _first_taker(request, watch, stopping)
        except (LevadaError, OSError) as error:
            if left is None:
                raise
            why = _unreachable(request, error) if isinstance(error, OSError) else error
            return _saved(evolve(left, error=f"{left.error} The run could not go on: {why}"))
        if isinstance(report := attempt.outcome, Report):
            report.notes += [f"The worker {worker} was lost; the run went on." for worker in lost]
            return _saved(report) if lost else report
        lost.append(attempt.worker or "that was chosen")
        left = attempt.report or left
        if left and (left.status == "succeeded" or len(lost) == MAX_LOSSES):
            return left
        if len(lost) == MAX_LOSSES:
            raise LevadaError(f"{MAX_LOSSES} workers were lost before they could start the job.")
        if left:
            request = evolve(request, run=None, earlier=left.run, resume=True, start_over=False)


def _saved(report: Report) -> Report:
    with Journal() as journal:
        journal.save(report)
    return report


def _first_taker(request: Request, watch: Watcher, stopping: threading.Event) -> "Attempt":
    """A worker may still refuse: to resume, say, without the record of what was delivered."""
    client = connect(str(request.worker))
    able = candidates(client, request)
    refusals: dict[str, Exception] = {}
    while able:
        with Journal() as journal:
            attempt = Attempt(client, request, journal, watch, stopping)
            attempt.run(able)
        if not isinstance(error := attempt.outcome, LevadaError):
            return attempt
        if not (isinstance(error, JobError) and attempt.worker):
            raise error
        refusals[attempt.worker] = error
        able.remove(attempt.worker)
    raise refusal(refusals)


class Attempt:
    """One Dask task. Its `outcome` stays None if the worker is lost."""

    def __init__(
        self,
        client: Client,
        request: Request,
        journal: Journal,
        watch: Watcher,
        stopping: threading.Event,
    ) -> None:
        self._client, self._request, self._journal = client, request, journal
        self._watch, self._stopping = watch, stopping
        self._cursors: dict[int, Iterator[dict[str, Any]]] = {}
        self._unfinished = False
        self.worker: str | None = None
        self.report: Report | None = None  # As last saved.
        self.outcome: Report | LevadaError | None = None

    def run(self, able: Collection[str]) -> None:
        key = f"levada-{uuid4().hex}"
        with ExitStack() as stack, suppress(OSError):
            calls, replies = (stack.enter_context(closing(c)) for c in channels(self._client, key))
            replies.send(self._request)
            # A lambda travels as its code, so the scheduler needs no Levada to unpack it.
            task = self._client.submit(
                lambda name: __import__("levada_dask.attempt").attempt.attempt(f"levada-{name}"),
                key.removeprefix("levada-"),  # Dask would take the key itself for a dependency.
                key=key,
                workers=sorted(able),
                priority=-next(_sent),  # First come, first served; a worker prefers the newest.
            )
            stack.callback(task.release)
            self._serve(task, calls, replies, able)
        if isinstance(self.outcome, Report):
            self.outcome.worker = self.worker
        elif self.report and self._unfinished:
            if self.report.status == "running":
                why = self.outcome or f"the connection to the worker {self.worker} was lost."
                self.report.status, self.report.exit_code, self.report.error = "failed", 1, str(why)
            self._journal.finish(self.report)

    def _serve(self, task: Future, calls: Channel, replies: Channel, able: Collection[str]) -> None:
        while self.worker or not self._is_cancelled():
            done = task.done()  # Asked first, so that its last message is not missed.
            call = calls.receive(POLL_SECONDS)
            if call is None:
                if done or workers_of(self._client).isdisjoint(
                    [self.worker] if self.worker else able
                ):
                    return
            elif call.method == "end":
                (self.outcome,) = call.arguments
                with suppress(Exception):  # Once the scheduler knows, this worker counts as free.
                    task.result(timeout=POLL_SECONDS)
                return
            else:
                replies.send(self._reply(call), self.worker)
        self.outcome = Interrupted("the run was stopped before a worker was free.")

    def _is_cancelled(self) -> bool:
        return self._stopping.is_set() or self._journal.is_cancelled(self._request.parent or "")

    def _reply(self, call: Call) -> tuple[Any, Exception | None]:
        try:
            return self._answer(call.method, *call.arguments, **call.keywords), None
        except Exception as error:
            return None, error

    def _answer(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        if method == "begin":
            (self.worker,) = arguments
            return None
        if method == "default_store":
            return Text.of(literal(os.environ.get("LEVADA_STATE", "")), folder=Path.cwd())
        if method == "next_rejects":
            cursor, *which = arguments
            rejects = self._cursors.setdefault(cursor, self._journal.rejects(*which))
            return list(islice(rejects, REJECTS_PER_PAGE))
        if method not in ("start", "save", "finish"):
            return getattr(self._journal, method)(*arguments, **keywords)
        report, *rest = arguments
        report.worker = self.worker
        if method == "start":  # The journal keeps the request as the user made it.
            job = None if rest[0].file else rest[0].job
            rest[0] = evolve(rest[0], job=job, worker=self._request.worker)
        stop = getattr(self._journal, method)(report, *rest, **keywords)
        self.report, self._unfinished = report, method != "finish"
        if self._unfinished:
            with suppress(Exception):  # Progress is never a reason for a run to fail.
                self._watch(report.to_dict())
        return stop or self._stopping.is_set()
