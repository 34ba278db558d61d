"""An unfinished load leaves, for each target table, the set of records that arrived."""

import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import takewhile
from typing import Any, TypeVar

import msgspec
import pyarrow as pa

from levada.contract import Json
from levada_engine.jobs.mapping import digest
from levada_engine.resume.kinship import is_renewed, is_rival, may_be_kin
from levada_engine.resume.model import MIRROR, Doubt, LoadLog, LoadName
from levada_engine.running.context import Busy, Scope, StepContext
from levada_engine.state import index
from levada_engine.state.index import SEGMENT_ROWS, Segment
from levada_engine.state.model import HEAD, Head, head_of, stored
from levada_engine.state.shelves import Overtaken, Shelf
from levada_engine.state.stores import Exchange

T = TypeVar("T")
BEAT_SECONDS, LEASE_SECONDS = 1.0, 6.0
_SMALL_SEGMENTS = 32
_LOGS = msgspec.json.Decoder(LoadLog)
BUSY = "another run is already delivering the same records to this target. Let it end."


def log_of(shelf: Shelf, key: str) -> LoadLog | None:
    return msgspec.convert(shelf.get(f"load:{key}"), LoadLog | None)


def segments_of(log: LoadLog) -> list[Segment]:
    return [*log.arrived, *(segment for doubt in log.doubts for segment in doubt.segments)]


def finish(shelf: Shelf, key: str, keep: bool, also: Callable[[Head], None] | None = None) -> None:
    """A log that it is to `keep` serves the next call, should this one die at its very end."""
    spent: list[str] = []

    def change(old: Json) -> Json:
        head = head_of(old)
        if also:
            also(head)
        if head.loads.get(key) == MIRROR:
            return stored(head)
        listed = head.loads.pop(key, None) is not None
        spent[:] = [head.finished] if keep else [key]
        if keep and listed:
            head.finished = key
        spent[:] = [each for each in spent if each and each not in (head.finished, *head.loads)]
        return stored(head)

    shelf.swap(HEAD, change)
    for each in spent:
        if (log := log_of(shelf, each)) and (each == key or not log.owner):
            shelf.swap(f"load:{each}", lambda _: None)
            shelf.drop(index.keys_of(segments_of(log)))


def _nothing(*_: object) -> None:
    pass


class Load:
    """Safe to use from several threads. Every change to its log is a compare-and-swap."""

    def __init__(
        self, shelf: Shelf, key: str, name: LoadName, scope: Scope, context: StepContext
    ) -> None:
        self.shelf, self.key, self.name, self._context = shelf, key, name, context
        self._scope = scope
        self.log = self._new_log("")
        self.is_listed = self.starts_over = False
        self.others: dict[str, LoadName] = {}  # Unfinished, and maybe this one before an edit.
        self._saved: LoadLog | None = None
        self._lock = threading.RLock()
        self._written, self._text = 0.0, ""  # When and how it was last saved.
        self._former = ""
        self._waiting = deque[tuple[Callable[[], Any], Future[Any]]]()
        self._spent = set[str]()  # Segments that were merged since the last save.

    def _new_log(self, owner: str) -> LoadLog:
        is_refresh = self._scope.job.request.full_refresh
        return LoadLog(self._scope.run, os.urandom(8).hex(), owner=owner, is_refresh=is_refresh)

    def _named(self, revive: Callable[[LoadLog], bool]) -> dict[str, LoadName]:
        head = head_of(self.shelf.get(HEAD))
        alike = [key for key, call in head.loads.items() if call == self.name.call]
        logs = ((key, log_of(self.shelf, key)) for key in filter(None, [*alike, head.finished]))
        return {
            key: log.name for key, log in logs if log and log.name and (key in alike or revive(log))
        }

    def open(self, owner: str, revive: Callable[[LoadLog], bool], start_over: bool) -> None:
        """An `owner` keeps others out until `close`. `revive` may take up a log that finished."""
        named = self._named(revive) if self.name.call else {}
        renewed = (key for key, name in named.items() if is_renewed(name, self.name))
        self.key = self.key if self.key in named else next(renewed, self.key)
        self.others = {k: n for k, n in named.items() if k != self.key and may_be_kin(n, self.name)}
        self._saved = log_of(self.shelf, self.key)
        if owner:
            if not self.is_abandoned(self.key, self._saved):
                raise Busy(BUSY)
            self._store(msgspec.structs.replace(self._saved or self.log, owner=owner))
        head, saved = head_of(self.shelf.get(HEAD)), self._saved
        self.is_listed, self.log.owner = self.key in head.loads, owner
        revived = saved and head.finished == self.key and revive(saved)
        # A refresh that failed goes on; it starts over only from any other load.
        self.starts_over = start_over or (self.log.is_refresh and not (saved and saved.is_refresh))
        if saved and (self.is_listed or revived) and not self.starts_over:
            self.log = msgspec.structs.replace(msgspec.convert(stored(saved), LoadLog), owner=owner)
        elif self.starts_over and self.is_listed and owner:
            self.save()

    def exclude_rivals(self) -> None:
        """Other credentials make another key, so of two such runs the one listed first goes on."""
        self.save()
        for key, name in takewhile(
            lambda each: each[0] != self.key, self._named(lambda _: False).items()
        ):
            log = log_of(self.shelf, key) if is_rival(name, self.name) else None
            if log and log.owner not in ("", self.log.owner) and not self.is_abandoned(key, log):
                raise Busy(BUSY)

    def is_abandoned(self, key: str, log: LoadLog | None) -> bool:
        """An owner on another machine is alive for as long as it goes on writing its log."""
        if not self._scope.journal.hold(f"load-{digest(self.shelf.name, key)}"):
            return False
        if not (log and log.owner) or log.owner.split(":")[0] == self._scope.owner.split(":")[0]:
            return True
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            self._context.sleep(BEAT_SECONDS / 4)
            if log_of(self.shelf, key) != log:
                return False
        return True

    @property
    def has_records(self) -> bool:
        return bool(self.log.arrived or self.log.doubts)

    @property
    def in_doubt(self) -> int:
        with self._lock:
            return sum(segment.rows for doubt in self.log.doubts for segment in doubt.segments)

    def digests(self, segments: Iterable[Segment]) -> Iterator[pa.Array]:
        return (index.read(self.shelf, segment) for segment in segments)

    def take_over(self, key: str, log: LoadLog | None) -> None:
        """Goes on with the log of a load that had another name, when this one's is next saved."""
        if log and not self.starts_over:
            self.log = msgspec.structs.replace(log, owner=self.log.owner)
        self._former = key

    def stands_for(self, key: str) -> bool:
        return key in (self.key, self._former)

    @property
    def is_moving(self) -> bool:
        """Whether it has another name or run than its saved log says."""
        return bool(self._former) or (self.has_records and self.log.last_run != self._scope.run)

    def save(self) -> None:
        with self._lock:
            outdated = index.keys_of(segments_of(self._saved)) if self._saved else set()
            if self.name.call:  # `resolve` knows only the key.
                if self.log.last_run != self._scope.run:
                    own = self.log.run == self._scope.run
                    self.log.inherited = 0 if own else sum(s.rows for s in self.log.arrived)
                self.log.name, self.log.last_run = self.name, self._scope.run
            self._store(self.log)
            if not self.is_listed or self._former:
                self.shelf.swap(HEAD, self._list)
                if self._former:
                    if former := log_of(self.shelf, self._former):
                        outdated |= index.keys_of(segments_of(former))
                    self.shelf.swap(f"load:{self._former}", lambda _: None)
                self.is_listed, self._former = True, ""
            self.shelf.drop((outdated | self._spent) - index.keys_of(segments_of(self.log)))
            self._spent.clear()

    def _list(self, old: Json) -> Json:
        head = head_of(old)
        if self._former not in ("", head.finished) and head.loads.pop(self._former, None) is None:
            raise Overtaken(BUSY)
        head.loads[self.key] = self.name.call
        head.finished = "" if head.finished in (self.key, self._former) else head.finished
        return stored(head)

    def _store(self, log: LoadLog) -> None:
        log.beat = (self._saved.beat if self._saved else 0) + 1
        expected, new = self._saved, msgspec.json.encode(log).decode()

        def check(old: Json) -> None:
            if msgspec.convert(old, LoadLog | None) != expected:
                raise Overtaken(BUSY)

        self.shelf.swap(f"load:{self.key}", Exchange(self._text if expected else None, new, check))
        self._saved, self._text, self._written = _LOGS.decode(new), new, time.monotonic()

    def beat(self) -> None:
        with self._lock:
            if self._saved and self.log.owner and time.monotonic() - self._written > BEAT_SECONDS:
                self._store(msgspec.structs.replace(self._saved))

    def doubt(
        self, digests: Iterable[pa.Array], key: str = "", also: Callable[[Doubt], None] = _nothing
    ) -> Doubt:
        """Before records leave. A `key` that is in doubt already stays the one doubt."""

        def add_doubt() -> Doubt:
            self.log.sent += 1
            # A power cut may set the count back, and another request must not get the same key.
            unique = digest(f"{self.log.id} {self.log.sent}{self.log.owner}")
            new_key = key or str(uuid.UUID(unique, version=4))
            self.log.doubts.append(Doubt(new_key, index.write_all(self.shelf, digests)))
            also(self.log.doubts[-1])
            return self.log.doubts[-1]

        known = (each for each in list(self.log.doubts) if key and each.key == key)
        return next(known, None) or self.change(add_doubt)

    def settle(self, doubt: Doubt, arrived: bool, also: Callable[[], None] = _nothing) -> None:
        def remove_doubt() -> None:
            self.log.doubts.remove(doubt)
            self._add(doubt.segments if arrived else [])
            also()

        self.change(remove_doubt)

    def add(self, digests: Iterable[pa.Array]) -> None:
        self.change(lambda: self._add(index.write_all(self.shelf, digests)))

    def change(self, change: Callable[[], T]) -> T:
        """Group commit: the changes that come during one save all share the next."""
        done = Future[T]()
        self._waiting.append((change, done))
        with self._lock:
            if not done.done():
                group = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    results = [each() for each, _ in group]
                    self.save()
                except BaseException as error:
                    for _, future in group:
                        future.set_exception(error)
                else:
                    for (_, future), result in zip(group, results, strict=True):
                        future.set_result(result)
        return done.result()

    def _add(self, segments: Sequence[Segment]) -> None:
        arrived = self.log.arrived
        arrived += segments
        # Like carries in counting, so that no digest is written more than a few times.
        while len(tail := arrived[-_SMALL_SEGMENTS:]) == _SMALL_SEGMENTS:
            rows = [segment.rows for segment in tail]
            if sum(rows) > 2 * SEGMENT_ROWS or 2 * rows[0] > sum(rows):
                break
            arrived[-_SMALL_SEGMENTS:] = [index.merged(self.shelf, tail, Segment(0))]
            self._spent |= index.keys_of(tail)

    def finish(self, keep: bool, also: Callable[[Head], None] | None = None) -> None:
        with self._lock:
            finish(self.shelf, self.key, keep, also)
            self._saved = None

    def close(self) -> None:
        """Lets the next run in at once."""
        with self._lock:
            if not (self._saved and self.log.owner):
                return
            self.log.owner = ""
            self._store(msgspec.structs.replace(self._saved, owner=""))
            if not (segments_of(self._saved) or self._saved.pinned):
                finish(self.shelf, self.key, keep=False)
