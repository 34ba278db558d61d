"""One table through a run: its version, its state, and the commit that moves both."""

import random
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import IO

from levada.contract import Context, Receipt
from levada.errors import InDoubt, LevadaError
from levada_toolkit.lakes.load import Load
from levada_toolkit.lakes.model import MARK_BITS, Conflict, Version
from levada_toolkit.lakes.options import LoadOptions
from levada_toolkit.lakes.state import FOLDER, Saved, State, saved_of
from levada_toolkit.streams import scratch_file

_ATTEMPTS, _ATTEMPTS_IN_DOUBT = 30, 3
_random = random.SystemRandom()


class Table(ExitStack):
    """It shows one version until `commit` or `abort`, and then looks again."""

    def __init__(
        self, options: LoadOptions, context: Context, latest: Callable[[], Version]
    ) -> None:
        super().__init__()
        self._options, self._context, self._latest = options, context, latest
        self.lock = threading.RLock()
        self._opened: tuple[Version, State, Load] | None = None
        self._is_in_doubt = False  # Whether a commit may yet take effect.
        self.source: str | None = None  # The source's table that it takes.

    @cached_property
    def _scratch(self) -> IO[bytes]:
        return self.enter_context(scratch_file(self._context))

    def _look(self) -> tuple[Version, Saved]:
        version = self._latest()
        while (saved := saved_of(version)) is None:  # A later commit removes it.
            version, mark = self._latest(), version.mark
            if version.mark == mark:
                self._context.warn(
                    f"The state in {version.root}{FOLDER} is gone, so its feeds begin anew."
                )
                return version, Saved()
        return version, saved

    def open(self) -> tuple[Version, State, Load]:
        with self.lock:
            if not self._opened:
                version, saved = self._look()
                load = Load(self._options, self._context, version)
                self._opened = version, State(version, saved, lambda: self._scratch), load
            return self._opened

    def commit(self) -> Receipt:
        """After another writer's commit, the load and its state are applied to that version."""
        version, state, load = self.open()
        marks, doubts = list[int](), 0
        for attempt in range(_ATTEMPTS):
            before, failure = self._is_in_doubt, None
            if load.has_changes or (state.has_changed and version.identity):
                marks.append((version.number + 1) << MARK_BITS | _random.getrandbits(MARK_BITS))
                if not (failure := self._attempt(version, state, load, marks[-1])):
                    return self._end(marks[-1])
            elif not load.draft:
                return self._end(None)
            latest, saved = self._look_after(failure)
            if landed := set(marks).intersection(saved.marks):
                return self._end(landed.pop())
            # No commit on an earlier version can take effect any more.
            has_moved = (latest.identity, latest.label) != (version.identity, version.label)
            self._is_in_doubt = (before or isinstance(failure, InDoubt)) and not has_moved
            if not (failure or has_moved):
                return self._end(None)
            doubts += isinstance(failure, InDoubt)
            if doubts == _ATTEMPTS_IN_DOUBT or not isinstance(failure, Conflict | InDoubt | None):
                break
            self._context.sleep(_random.uniform(0, 0.02 * attempt))
            state.move_to(version := latest, saved)
            load.move_to(latest, has_moved)
        if self._is_in_doubt:
            raise InDoubt(f"{failure} Run it again: that finds out.")
        raise LevadaError(str(failure or f"other writers keep changing {version.name}."))

    def _attempt(self, version: Version, state: State, load: Load, mark: int) -> LevadaError | None:
        load.draft = load.draft or version.draft(version.schema, ())
        state.save(load.draft.store, load.draft.root, mark, load.leaves_no_rows)
        self._is_in_doubt = True
        try:
            load.draft.commit(load.commit_of(mark))
        except LevadaError as error:
            return error
        return None

    def _look_after(self, failure: LevadaError | None) -> tuple[Version, Saved]:
        try:
            return self._look()
        except LevadaError as error:
            if not failure:
                raise
            raise InDoubt(f"{failure} Whether it took effect is not known: {error}") from error

    def _end(self, mark: int | None) -> Receipt:
        """After the commit of `mark`, or without any."""
        if not self._opened:
            return Receipt()
        (_, state, load), self._opened = self._opened, None
        self._is_in_doubt = False
        load.close(discard=mark is None)
        state.clear_up(mark)
        return load.receipt()

    def abort(self) -> None:
        """Raises InDoubt, and leaves every file, if a commit may have taken effect."""
        if self._is_in_doubt:
            self._opened = None
            raise InDoubt("its commit may yet take effect, so its files stay.")
        self._end(None)


class Tables:
    """A writer's transaction. Each table has a commit of its own."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._waiting: list[Table] = []
        self._receipts: list[Receipt] = []

    def join(self, table: Table) -> Table:
        if table not in self._waiting:
            self._waiting.append(table)
        return table

    def commit(self) -> Receipt:
        # The run's own commit id is with the last, where it vouches for all.
        self._waiting.sort(key=lambda table: table.open()[1].has_commit_id)
        try:
            while self._waiting:
                self._receipts.append(self._waiting[0].commit())
                del self._waiting[0]
        except InDoubt as error:
            if self._receipts:
                rows = self._waiting[0].open()[2].receipt().written
                error.receipt = self._total(outcome="in doubt", in_doubt_count=rows)
            for table in self._waiting[1:]:
                table.abort()
            raise
        return self._total()

    def abort(self) -> Receipt | None:
        while self._waiting:
            self._waiting.pop().abort()
        return self._total(outcome="partly written") if self._receipts else None

    def _total(self, **more: object) -> Receipt:
        counts = {
            name: sum(getattr(receipt, name) or 0 for receipt in self._receipts)
            for name in ("written", "filtered", "deleted")
        }
        tables = {
            k: v for each in self._receipts for k, v in each.details.get("tables", {}).items()
        }
        details = {"tables": tables} if tables else {}
        return Receipt(**counts, details=details, **more)  # type: ignore[arg-type]
