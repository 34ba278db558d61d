"""What the steps of a run share, and each component's view of it."""

import json
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, TypeVar

import pyarrow as pa

from levada.contract import Json, Storage
from levada.errors import Interrupted, JobError, LevadaError
from levada.secrets import conceal
from levada_engine.folders import home, is_makeshift, private, spool_of
from levada_engine.jobs.graph import Step
from levada_engine.jobs.mapping import Job, digest
from levada_engine.journal import Journal
from levada_engine.report import Report, StepReport
from levada_engine.roles import Store
from levada_engine.running.scratch import Scratch
from levada_engine.state.stores import PLUGINS, HomeStore, named_store
from levada_toolkit import installed
from levada_toolkit.deletes import DeletingWriter
from levada_toolkit.logs import log, place, timed, working_for
from levada_toolkit.modes import TableReplacer
from levada_toolkit.options import build
from levada_toolkit.values import scheme_of

T = TypeVar("T")
MAX_MESSAGES = 200


class Busy(LevadaError):
    """Another run keeps this one out."""


class Resources:
    """Things made once for a key, and closed together."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.RLock] = {}

    def get(self, key: Hashable, make: Callable[[], AbstractContextManager[T]]) -> T:
        with self._locks.setdefault(key, threading.RLock()):
            if key not in self._made:
                self._made[key] = self._stack.enter_context(make())
            return self._made[key]  # type: ignore[no-any-return]

    def close(self) -> None:
        self._made.clear()
        self._stack.close()


class Scope:
    """One run of a job, or one look at it that writes nothing."""

    def __init__(self, job: Job, run: str, journal: Journal | None = None) -> None:
        self.job, self.run, self._journal = job, run, journal
        self.attempt = os.urandom(4).hex()
        self.stopping = threading.Event()
        self.resources = Resources()
        state = job.settings.state
        self.report = Report(
            run=run,
            job=job.name,
            now=job.now.isoformat(),
            dry_run=job.request.dry_run,
            params=json.loads(json.dumps(job.params, default=str)),
            masked_params=job.masked_params,
            profile=job.request.profile,
            state_store=str(state.url) if state else os.environ.get("LEVADA_STATE") or None,
        )
        self.contexts = {name: StepContext(self, step) for name, step in job.steps.items()}
        self.report.steps = [context.report for context in self.contexts.values()]

    @cached_property
    def path(self) -> Path:
        return spool_of(self.run)

    def folder(self) -> Path:
        if not os.path.isdir(self.path):
            private(home())
            private(self.path)
        return self.path

    @property
    def journal(self) -> Journal:
        return self._journal or self.resources.get("journal", Journal)

    @cached_property
    def named_store(self) -> Store | None:
        state = self.job.settings.state
        return named_store(state and state.url, state.storage if state else {})

    @property
    def store(self) -> Store:
        if not self.named_store and is_makeshift():
            raise JobError(
                "this job keeps state, and this user has no home for it. Name a place that lasts "
                "in `state` or LEVADA_STATE, or set LEVADA_HOME."
            )
        return self.named_store or HomeStore(self.journal)

    @cached_property
    def owner(self) -> str:
        """This home, wherever it lies, and this attempt."""
        self.journal.swap_state("home", None, f'"{os.urandom(8).hex()}"')
        return f"{self.journal.state('home')}:{self.attempt}"

    def exclude_others(self, name: str) -> None:
        """Until this run ends, from what has this name."""
        if not (self.job.request.dry_run or self.journal.hold(name)):
            raise Busy("another run is already loading the same records into this target.")

    def check_stop(self) -> None:
        if self.stopping.is_set():
            raise Interrupted("the run was stopped.")

    def close(self) -> None:
        self.stopping.set()
        with ExitStack() as stack:
            stack.callback(self.resources.close)
            for context in self.contexts.values():
                stack.callback(context.resources.close)


class StepContext:
    """The contract's Context."""

    log = log

    def __init__(self, scope: Scope, step: Step) -> None:
        job = scope.job
        self._scope, self.definition = scope, step
        self.job, self.run, self.step, self.now = job.name, scope.run, step.name, job.now
        self.params: Mapping[str, Any] = job.params
        self.load: Literal["full", "delta", "refresh"] = "full"
        self.dry_run, self.follows = job.request.dry_run, job.request.follows
        self.concurrency = job.settings.speed.concurrency
        self.resources = Resources()
        self.said: list[tuple[list[str], str]] = []
        self.earlier_tables: dict[str, Callable[[], Iterator[pa.RecordBatch]]] = {}
        self.report = StepReport(
            name=step.name,
            kind=step.kind,
            component=step.component_name,
            sources=[str(link) for link in step.inputs],
            where=step.component.identity() or (step.name if step.kind == "writer" else ""),
            outcome="unchanged" if step.kind == "writer" else None,
            login=job.logins[step.name].digest,
            overwrites=step.kind == "writer" and step.component.overwrites,
            replaces_tables=isinstance(step.component, TableReplacer)
            and step.component.replaces_tables,
            mirrors=isinstance(step.component, DeletingWriter) and step.component.mirrors,
        )

    def folder(self, lasting: bool = False) -> Path:
        if lasting:
            return private(private(home()) / "plugins")
        return private(self._scope.folder() / f"step-{digest(self.step)[:12]}")

    def scratch(self) -> Scratch:
        made = Scratch(self._scope.folder())
        return self._scope.resources.get(made, lambda: closing(made))

    def recall(self, key: str) -> Json:
        return self._scope.store.get(self, PLUGINS, key)

    def remember(self, key: str, value: Json) -> None:
        self._scope.store.swap(self, PLUGINS, key, lambda _: value)

    def storage(self, path: str, options: Mapping[str, Any] | None = None) -> Storage:
        cls = installed.component(
            "storage", scheme_of(path) or ("stdio" if path == "-" else "file")
        )
        try:
            return build(cls, dict(options or {}))  # type: ignore[no-any-return]
        except JobError as error:
            raise JobError(*error.under("storage")) from None

    def open(self, path: str) -> IO[bytes]:
        if not scheme_of(path) and path != "-":
            path = os.path.abspath(self._scope.job.folder / path)
        storage = self.storage(path, self.definition.component.storage_options)
        entries = storage.find(self, path)
        if len(entries) != 1:
            raise LevadaError(f"expected one file at {path}, found {len(entries)}.")
        return storage.open(self, entries[0])

    def note(self, message: str) -> None:
        self._say(self._scope.report.notes, message)

    def warn(self, message: str) -> None:
        self._say(self._scope.report.warnings, message)

    def _say(self, messages: list[str], message: str) -> None:
        if len(messages) < MAX_MESSAGES and message not in messages:
            messages.append(message)
            self.said.append((messages, message))
        elif len(messages) == MAX_MESSAGES:
            messages.append("More messages were left out.")

    def unsay(self, kept: int) -> None:
        """Takes back all but the first of the step's notes and warnings."""
        while self.said[kept:]:
            messages, message = self.said.pop()
            messages.remove(message)

    def conceal(self, secret: str) -> None:
        conceal(secret)

    def sleep(self, seconds: float) -> None:
        self._scope.stopping.wait(max(seconds, 0))
        self._scope.check_stop()

    def shared(
        self, key: Hashable, make: Callable[[], AbstractContextManager[T]], whole_run: bool = False
    ) -> T:
        return (self._scope.resources if whole_run else self.resources).get(key, make)

    def table(self, name: str) -> Iterator[pa.RecordBatch]:
        if name not in self.earlier_tables:
            raise JobError(f'"{name}" is not a table that this source has read before.')
        return self.earlier_tables[name]()

    def announce(self, message: str, *values: object) -> None:
        """Logs in this step's name, from whichever thread."""
        with working_for(place.get()[0], self.step):
            log.info(message, *values)

    @contextmanager
    def attributing(self) -> Iterator[None]:
        """Gives a failure inside this step its place, unless it came from another step."""
        # A transform works in the thread of the target that takes its records.
        run, step = place.get()
        step = step if self.definition.kind == "transform" else self.step
        try:
            with working_for(run, step), timed("step", lambda: self.step, report=self.report):
                yield
        except Exception as error:
            if isinstance(error, LevadaError) and error.step:
                raise
            if isinstance(error, JobError):
                failure: LevadaError = JobError(*self.definition.problems(error))
            elif isinstance(error, LevadaError):
                failure = error
            else:
                why = (
                    str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
                )
                failure = LevadaError(
                    f'step "{self.step}" ({self.definition.component_name}): {why}'
                )
            failure.step = self.step
            if failure is error:
                raise
            raise failure from error
