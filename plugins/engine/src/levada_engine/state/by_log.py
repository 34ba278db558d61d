"""`capture`: a source's log of changes, in which each feed has a place of its own."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Literal, cast

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Json, Reader, Split
from levada.errors import JobError, LevadaError
from levada_engine.jobs.graph import upstream
from levada_engine.jobs.mapping import Job, digest
from levada_engine.jobs.selection import as_json, selection_of
from levada_engine.report import Position
from levada_engine.running.context import StepContext
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import Chosen, Loader, Records, Streamed
from levada_engine.running.spool import Spool
from levada_engine.state.feeds import FeedState
from levada_engine.state.increment import Increment, Read
from levada_engine.state.index import Flags
from levada_engine.state.model import Progress, stored
from levada_engine.state.rejoining import KeysChanged, Rejoining
from levada_engine.state.signature import target_key
from levada_toolkit.capture import (
    LSN,
    OWN_FIELDS,
    UNCHANGED,
    Captured,
    CaptureReader,
    Demand,
    Place,
    Subscription,
    Want,
)
from levada_toolkit.columns import empty_batch
from levada_toolkit.deletes import CHANGE, DeletingWriter

_RESTING_MICROS = 10_000_000  # How long `--follow` leaves the state alone while nothing changes.
_KEEP_CHANGES = ("new log", "log", "upsert")  # The others take a new copy alone.
_LOST = (
    "this version of a row has a large value that the source has overwritten since. With "
    "REPLICA IDENTITY FULL, the log will hold every value"
)
_KEEPS_KEYS = "keeps_keys"  # In a bookmark: its transforms have left every key as it was.


def _place_in(progress: Progress) -> Place | None:
    is_place = isinstance(progress.bookmark, dict) and "subscription" in progress.bookmark
    return msgspec.convert(progress.bookmark, Place) if is_place else None


def audience_of(job: Job, name: str) -> str:
    """By the job's text, and not by the tables that a pattern finds today."""
    steps = job.timeless.steps
    writers = (step for step in steps.values() if step.kind == "writer")
    fed = (step for step in writers if any(each.name == name for each in upstream(step, steps)))
    source = as_json(selection_of(steps[name].component, Reader).source)
    return digest(source, sorted({target_key(step, step.component, "") for step in fed}))


class Subscriber:
    """The tables of one step, which share a subscription."""

    def __init__(self, context: StepContext, job: Job) -> None:
        self._context, self._job, self.tables = context, job, list["LogIncrement"]()

    @cached_property
    def subscription(self) -> Subscription:
        feeds = [feed for table in self.tables for feed in table.feeds]
        # A full refresh has put the progress aside by now, and goes on with the same subscription.
        saved = (_place_in(feed.target.progress_of(feed.saved)) for feed in feeds if feed.saved)
        demands = [table.demand for table in self.tables]
        known = next((place.subscription for place in saved if place), None)
        reader, context = cast(CaptureReader, self.tables[0].reader), self._context
        return reader.subscribe(context, demands, known, audience_of(self._job, context.step))

    @cached_property
    def is_resting(self) -> bool:
        """Once all is read. Saving a place writes to a log too, which may be the source's own."""
        return self._context.follows and all(table.is_quiet for table in self.tables)

    def conclude(self, is_committed: bool) -> None:
        """Neither can change what the run has done to its targets."""
        if "subscription" not in vars(self):
            return
        try:
            with self._context.attributing():
                if not is_committed:
                    self.subscription.abandon()
                elif not self.is_resting:
                    self.subscription.confirm()
        except LevadaError as error:
            self._context.warn(f"The source keeps its log until a later run frees it: {error}")


def subscribers(increments: Iterable[Increment]) -> list[Subscriber]:
    return list({each.subscriber: 0 for each in increments if isinstance(each, LogIncrement)})


class LogIncrement(Increment):
    def __init__(
        self, reader: Reader, table: str, context: StepContext, ledger: Ledger, job: Job
    ) -> None:
        super().__init__(reader, table, context, ledger)
        self.subscriber = context.shared(
            ("subscriber", context.step),
            lambda: nullcontext(Subscriber(context, job)),
            whole_run=True,
        )
        self.subscriber.tables.append(self)
        self.is_quiet = False
        self._wants: dict[FeedState, Want] = {}
        self._copy = Flags()  # The rows of the copy, if there is one.
        self._plain: dict[FeedState, Flags] = {}  # For feeds whose records are no log, their rows.
        self._keeps_keys: dict[FeedState, bool] = {}
        self._as_of = 0.0  # The moment of the source that this run has read, in seconds.

    @cached_property
    def demand(self) -> Demand:
        keys = None
        for feed in self.feeds:
            place, writer, transforms = (
                self._place_of(feed),
                feed.route.writer,
                feed.route.transforms,
            )
            own = [] if transforms else [*(writer.record_keys or self.reader.keys)]
            self._keeps_keys[feed] = bool(place and feed.progress.bookmark.get(_KEEPS_KEYS))
            is_traced = self._keeps_keys[feed] or not transforms
            if not feed.upserts and feed.need != "row":
                raise JobError(
                    f'a step needs all the records of "{self.table}", and an append takes only its '
                    "changes. Use `mode: mirror`, or read the table in a second step."
                )
            if not feed.upserts:
                self._wants[feed] = Want(place, "log" if feed.saved else "new log")
            elif feed.need != "row" or len(feed.target.feeds) > 1 or _has_other_inputs(feed):
                self._wants[feed] = Want(place, "copy")
            elif is_traced and isinstance(writer, DeletingWriter) and keys in (None, own):
                self._wants[feed], keys = (
                    Want(place, _kind_of(writer)),
                    own,
                )
            else:
                self._wants[feed] = Want(place, "copy if changed")
        looked_up = [Want(None, "copy")] * self.looked_up
        return Demand(self.reader, [*self._wants.values(), *looked_up], keys or ())

    def _place_of(self, feed: FeedState) -> Place | None:
        if feed.relation == "moved" and feed.saved and feed.saved.job != feed.target.job:
            feed.become_new()
        dates = feed.saved and feed.saved.signature.digests.dates
        # Another day's transforms may make other rows of the same records.
        if not _place_in(feed.progress) or (feed.upserts and dates != feed.signature.digests.dates):
            feed.progress = Progress()
        return _place_in(feed.progress)

    def select(self, splits: Sequence[Split], read: Read) -> None:
        assert self.subscriber.subscription
        # No other attempt's spool will do, as its tables may be of another moment.
        self._take(reading := read([Split(since=time.time_ns())], "read"))
        found = Captured(*reading.records.spool.parts[0].token)
        place = msgspec.convert(found.place, Place)
        self._as_of = place.as_of / 1e6
        self._copy, self.is_quiet = self._rows_from(found.changes + found.truncates), True
        lost = Flags(len(self.valid))
        for number, (feed, (before, kind)) in enumerate(self._wants.items()):
            starts_over, feed.new = found.starts_over[number], Flags(len(self.valid))
            feed.is_whole = kind == "copy" or (starts_over and kind not in _KEEP_CHANGES)
            if before and found.holds[number] and not feed.is_whole:
                feed.new = self._after(before).unless(self._rows_from(found.changes))
            if starts_over:
                copy = self._rows_from(found.changes) if kind == "log" else self._copy
                feed.new = feed.new.either(copy)
            if feed.is_whole:
                self._plain[feed] = self._copy
            elif feed.upserts:
                lost = lost.either(self._pass_over_gaps(feed, found.unfillable))
                if feed.route.transforms:
                    self._plain[feed] = feed.new.unless(self._where(_is_without_values))
            is_recent = before and 0 <= place.as_of - before.as_of < _RESTING_MICROS
            self.is_quiet &= bool(is_recent) and not (starts_over or any(feed.new))
            feed.is_first = False  # Its copy owes nothing to what the target has.
            feed.on_finish = partial(self._move, feed, before, place)
        self.rejected = lost.unless(self.used).count(1)

    def _pass_over_gaps(self, feed: FeedState, unfillable: Sequence[int] | None) -> Flags:
        """A change that lacks a value is followed by another of its row. Returns the rejects."""
        is_history, due = self._wants[feed].kind == "history", Flags(feed.new)
        if unfillable is None:
            return Flags(len(due))
        if feed.route.transforms or not is_history:
            feed.new = feed.new.both(self._where(lambda batch: batch[UNCHANGED].is_null()))
        for row in unfillable:
            feed.new[row] = 0
        lost = due.unless(feed.new) if is_history else Flags(len(due))
        for batch in self.reading.records.chosen(lost.mask) if any(lost) else ():
            rejects = self._rejects_of(batch, dict.fromkeys(range(len(batch)), _LOST))
            self.ledger.reject(feed.context.step, self.table, rejects)
        return lost

    def _rows_from(self, start: int) -> Flags:
        return Flags(bytes(min(start, len(self.valid))) + b"\1" * (len(self.valid) - start))

    def _where(self, test: Callable[[pa.RecordBatch], pa.Array]) -> Flags:
        return Flags.of(map(test, self.reading.records))

    def _after(self, place: Place) -> Flags:
        if len(self._wants) == 1:  # No other target has asked for older changes.
            return self.valid
        waiting = pa.array(place.waiting, pa.int64())
        return self._where(
            lambda b: pc.or_(pc.greater_equal(b[LSN], place.through), pc.is_in(b[LSN], waiting))
        )

    def _move(self, feed: FeedState, before: Place | None, place: Place) -> None:
        is_same = before and before == msgspec.structs.replace(place, as_of=before.as_of)
        if any(feed.new) or not (is_same or self.subscriber.is_resting):
            feed.progress.bookmark = stored(place) | {_KEEPS_KEYS: self._keeps_keys[feed]}
        feed.progress.trusted = False

    def rows_for(self, feed: FeedState | None) -> Flags:
        return self._plain.get(feed, feed.new) if feed else self._copy

    def variant(self, feed: FeedState | None) -> str:
        return f"{super().variant(feed)}{feed is None or feed in self._plain}"

    def records(
        self, feed: FeedState | None, spool: Callable[[str], Spool], depth: int | None
    ) -> Records:
        chosen = self.reading.records.only(self.rows_for(feed).mask)
        if feed and feed not in self._plain:
            return chosen
        loaders: list[Loader] = [partial(_without_own, load) for load in chosen.loaders()]
        schema = _without_own(partial(empty_batch, chosen.schema)).schema
        return Chosen(schema, chosen.rows or 0, loaders)

    def rejoined(self, feed: FeedState, made: Records, keep: Callable[..., Records]) -> Records:
        """What the transforms have `made`, as a log again, unless the target takes a copy."""
        if self._wants[feed].kind == "copy" or not (feed.upserts and feed.route.transforms):
            return made
        made = keep(made, "made")
        given = self.reading.records.chosen(feed.new.mask)
        joining = Rejoining(given, made, feed.route.writer.record_keys, self._rejected(feed))
        if feed.is_whole:
            self._keeps_keys[feed] = False
            with suppress(KeysChanged):
                deque(joining, maxlen=0)
                self._keeps_keys[feed] = bool(made.rows)
            return made
        try:
            batches = iter(joining)
            joined = keep(Streamed(next(batches), batches), "rejoined")
        except KeysChanged:
            raise LevadaError(
                f'the transforms of "{self.table}" have begun to change its keys, so its deletes '
                "cannot be traced. After `levada run FILE --full-refresh`, each run that finds a "
                "change reads the whole table instead."
            ) from None
        # The writer will count them too, as deletes.
        counted = self.ledger.filtered_by(step.name for step in feed.route.steps[1:])
        self.ledger.count(feed.context.step, filtered=-min(joining.dropped, counted))
        return joined

    @property
    def used(self) -> Flags:
        used = self._copy if self.looked_up else Flags(len(self.valid))
        for feed in self.feeds:
            used = used.either(self._copy if feed.is_whole else feed.new)
        return used

    def position(self, feed: FeedState) -> Position | None:
        moment = datetime.fromtimestamp(self._as_of, UTC)
        return Position(cursor=f"{moment:%Y-%m-%dT%H:%M:%SZ}", time=self._as_of)

    def shown(self, feed: FeedState) -> dict[str, Json]:
        with self.context.attributing():
            return self.subscriber.subscription.describe(_place_in(feed.progress))


def _kind_of(writer: DeletingWriter) -> Literal["history", "mirror", "upsert"]:
    return "history" if writer.keeps_versions else "mirror" if writer.mirrors else "upsert"


def _has_other_inputs(feed: FeedState) -> bool:
    """Whether a row can change without a word in this log. A history keeps what it looked up."""
    writer = feed.route.writer
    is_mirror = isinstance(writer, DeletingWriter) and _kind_of(writer) == "mirror"
    return feed.is_mixed or (is_mirror and any(step.others for step in feed.route.transforms))


def _without_own(load: Loader) -> pa.RecordBatch:
    return load().drop_columns(list(OWN_FIELDS))


def _is_without_values(batch: pa.RecordBatch) -> pa.Array:
    return pc.is_in(batch[CHANGE], pa.array(["delete", "truncate"]))
