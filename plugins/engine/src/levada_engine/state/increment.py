"""One incremental table, read once for all of its feeds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from levada.contract import Json, Reader, Reject, Split
from levada.errors import JobError
from levada.shape import Incremental
from levada_engine.report import Position
from levada_engine.running.context import StepContext
from levada_engine.running.inputs import stored_name
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import Records, records_of
from levada_engine.running.scratch import Scratch
from levada_engine.running.source import Reading
from levada_engine.running.spool import Spool
from levada_engine.state.cursor import is_time, point
from levada_engine.state.digests import DIGEST, digests_of, names_of
from levada_engine.state.feeds import FeedState
from levada_engine.state.index import Flags, Segment
from levada_engine.state.model import OpenEnd
from levada_toolkit.columns import POSITION, empty_batch, match_name
from levada_toolkit.file_reader import FILE_NAME
from levada_toolkit.projection import without

Read = Callable[[Sequence[Split], str], Reading]
_REST_SECONDS = 15 * 60  # A file that has not changed for so long is taken to be whole.


class Increment:
    """By itself it serves a table that is read for the new records of another."""

    def __init__(self, reader: Reader, table: str, context: StepContext, ledger: Ledger) -> None:
        self.reader, self.table, self.context, self.ledger = reader, table, context, ledger
        self.feeds: list[FeedState] = []
        self.looked_up = False  # Whether a step needs all of its records, and keeps no state.
        self.reading: Reading
        self.valid = Flags()  # The rows that are wanted at all.
        self.rejected = 0
        self._digests: dict[object, Scratch] = {}

    @property
    def needs_all(self) -> bool:
        return self.looked_up or not self.feeds or any(feed.need != "row" for feed in self.feeds)

    def first_since(self) -> Json:
        """The cursor from which `select` will ask for records."""
        return None

    def position(self, feed: FeedState) -> Position | None:
        """For people to see how far the feed has come."""
        if mark := feed.progress.cursor:
            time = float(point(mark.value)) if is_time(mark.value) else None
            return Position(cursor=mark.cursor, time=time)
        if files := len(feed.progress.files):
            return Position(cursor=f"{files:,} file{'s' * (files > 1)}", time=None)
        return None

    def select(self, splits: Sequence[Split], read: Read) -> None:
        """Reads, and tells each feed which rows are new to it."""
        self._take(read(splits, "read"))
        for feed in self.feeds:
            feed.new = self.valid
            if not feed.upserts:
                self._index_contents(feed)

    def _index_contents(self, feed: FeedState, repeats: bool = True) -> None:
        segments = feed.progress.segments if repeats else []
        fresh = self.valid.unless(feed.known(feed.progress, segments, self.contents))
        self._deliver(feed, fresh)

        def finish() -> None:
            self._note_delivered(feed, fresh)
            feed.compact(lambda _: False)

        feed.on_finish = finish

    def _note_delivered(self, feed: FeedState, fresh: Flags) -> None:
        feed.add(Segment(0), ((each, None, None) for each in fresh.chosen(self.contents())))

    def _take(self, reading: Reading) -> None:
        if reading.cut_short and (appending := [f for f in self.feeds if not f.upserts]):
            raise JobError(
                f"reading was cut short ({reading.cut_short}), so the cursor cannot move, and "
                f"later runs would never get to the rest. Nothing was added to "
                f"{appending[0].context.report.where}. Raise that limit, or leave it out."
            )
        self.reading, self._digests = reading, {}
        self.valid = Flags(b"\1" * (reading.records.rows or 0))
        for feed in self.feeds:
            feed.fields = self._names(empty_batch(reading.records.schema))

    def _rejects_of(self, batch: pa.RecordBatch, reasons: dict[int, str]) -> list[Reject]:
        """Without the excluded fields, which may be secrets."""
        return self.ledger.rejects_of(without(batch, self.reader.exclude)[0], reasons)

    def _reject(self, batch: pa.RecordBatch, reasons: dict[int, str]) -> None:
        if reasons:
            self.rejected += len(reasons)
            self.ledger.reject(self.context.step, self.table, self._rejects_of(batch, reasons))

    def _names(self, batch: pa.RecordBatch) -> list[str]:
        return names_of(without(batch, self.reader.exclude)[0], [FILE_NAME])

    def contents(self, names: Sequence[str] = (), wanted: Flags | None = None) -> Scratch:
        """Each row's digest, over some fields or all; null for rows that are not wanted."""

        def digests(batch: pa.RecordBatch, mask: pa.Array) -> pa.Array:
            kept = without(batch, self.reader.exclude)[0]
            return digests_of(kept, names or self._names(batch), mask)

        return self._each_row(("contents", *names), wanted, digests)

    def _each_row(
        self,
        what: tuple[str, ...],
        wanted: Flags | None,
        digests: Callable[[pa.RecordBatch, pa.Array], pa.Array],
    ) -> Scratch:
        wanted = self.valid if wanted is None else wanted
        if (key := (what, hash(bytes(wanted)))) not in self._digests:
            found = self._digests[key] = self.context.scratch()
            for each in self.reading.records.mapped(wanted.mask, digests, DIGEST):
                self.context.sleep(0)
                found.add(each)
        return self._digests[key]

    def _deliver(self, feed: FeedState, fresh: Flags) -> None:
        """Of the rows that are new to an appending feed, those that no other has delivered."""
        feed.new = fresh
        if not any(fresh):
            return
        for other in () if feed.starts_over else feed.others():
            near = feed.near(other, other.segments)
            known = feed.known(other, near, lambda names=(): self._hashed(feed, names))
            feed.new = feed.new.unless(known)
        if elsewhere := fresh.count(1) - feed.new.count(1):
            feed.context.note(
                f'{elsewhere:,} records of "{feed.name}" are left out, as another selection has '
                "delivered them already."
            )
        feed.delivered = self.context.scratch()
        for digests in feed.new.chosen(self._hashed(feed)):
            feed.delivered.add(digests)

    def _hashed(self, feed: FeedState, names: Sequence[str] = ()) -> Scratch:
        return self.contents(names)

    def rows_for(self, feed: FeedState | None) -> Flags:
        """Those that go into the transforms on a feed's way."""
        return feed.new if feed and feed.need == "row" else self.valid

    def variant(self, feed: FeedState | None) -> str:
        """Alike for two feeds that are due the same records in the same order."""
        rows = xxh3_64_hexdigest(self.rows_for(feed))
        return f"{self.reading.records.spool.path.name}{rows}{self.is_sorted_for(feed)}"

    def records(
        self, feed: FeedState | None, spool: Callable[[str], Spool], depth: int | None
    ) -> Records:
        """Settled anew, so that their types owe nothing to those that are left out."""
        if all(self.rows_for(feed)) and not self.is_sorted_for(feed):
            return self.reading.records
        return records_of(self._batches(feed), False, partial(spool, "new"), depth)

    def _batches(self, feed: FeedState | None) -> Iterator[pa.RecordBatch]:
        return self.reading.records.chosen(self.rows_for(feed).mask)

    def is_sorted_for(self, feed: FeedState | None) -> bool:
        return False

    def stay(self) -> None:
        """A table that was read for these records has been cut short."""
        for feed in self.feeds:
            feed.on_finish = lambda: None

    def positions(self) -> Scratch:
        return self._each_row(("positions",), Flags(b"\1" * len(self.valid)), _positions)

    def new_contents(self, feed: FeedState) -> Iterator[pa.RecordBatch]:
        """The position and the digest of each new row."""
        pieces = zip(*map(feed.new.chosen, (self.positions(), self._hashed(feed))), strict=True)
        return (pa.record_batch(list(p), [POSITION, "digest"]) for p in pieces if len(p[0]))

    def missing_from(self, feed: FeedState, positions: pa.Array) -> Flags:
        """The new rows that are neither at these positions nor rejected."""
        ended = pa.concat_arrays([positions, self._rejected(feed)])
        pieces = (pc.is_in(each, ended) for each in self.positions() if len(each))
        return feed.new.unless(Flags.of(pieces))

    def _rejected(self, feed: FeedState) -> pa.Array:
        return self.ledger.rejected_by(step.name for step in feed.route.steps)

    @property
    def used(self) -> Flags:
        """The rows that some step gets."""
        used = self.valid if self.needs_all else Flags(len(self.valid))
        for feed in self.feeds:
            used = used.either(feed.new)
        return used

    def _hold_back_open_ends(self) -> None:
        """A last record that may be half written waits until its file is seen to rest."""
        end, reading = 0, self.reading
        for feed in (feed for feed in self.feeds if not feed.progress.trusted):
            self._check_waiting(feed)
            self._check_taken(feed)
        open_ends: dict[str, OpenEnd] = {}
        for split, rows in zip(reading.splits, reading.rows or (), strict=False):
            end += rows
            age = self.reader.unterminated_for(self.context, split) if rows and self.feeds else None
            if age is None:
                continue
            first = self._digest_at(end - rows) if rows > 1 else ""
            now = open_ends[name := stored_name(split.name)] = OpenEnd(split.version or "", first)
            before = [
                f.progress.open_ends[name] for f in self.feeds if name in f.progress.open_ends
            ]
            # One that is written anew for each run would never be seen to rest.
            is_whole = any(b.version == now.version or b.first not in ("", first) for b in before)
            if not (is_whole or age > _REST_SECONDS or all(map(self._is_mended_later, self.feeds))):
                open_ends[name] = OpenEnd(now.version, first, self._digest_at(end - 1))
                self.valid[end - 1] = 0
                self.context.warn(
                    f"{name} has just changed and ends without a line break, so it may still be "
                    "growing. Its last record is left for the next run."
                )
            elif isinstance(self.reader.incremental, Incremental):
                taken = self._digest_at(end - 1), self._digest_at(end - 1, self._leading_fields())
                open_ends[name] = OpenEnd(now.version, first, "", taken)
        for feed in self.feeds:
            feed.progress.open_ends = open_ends

    def _check_waiting(self, feed: FeedState) -> None:
        """The file of a record that was left must be read again, under whichever name."""
        for name, left in feed.progress.open_ends.items():
            names = (stored_name(split.name) for split in self.reading.splits)
            if not left.waiting or (not left.first and name in names):
                continue
            if not self._has([left.first, left.waiting]):
                raise JobError(
                    f"the last record of {name} was left for this run, as it had no line break "
                    "after it, but that file is gone or has been replaced. Put it back under any "
                    "name, or go on without that record after `levada state adopt FILE`."
                )

    def _check_taken(self, feed: FeedState) -> None:
        """A cursor would append a record again whose last field has grown."""
        for name, end in feed.progress.open_ends.items() if not feed.upserts else ():
            if not (end.taken and (leading := self._leading_fields())):
                continue
            if not self._has(end.taken[:1]) and self._has(end.taken[1:], leading):
                feed.part_ways(f"the last record that was taken from {name} has grown since")

    def _leading_fields(self) -> list[str]:
        names = [n for n in self.reading.records.schema.names if n not in (FILE_NAME, POSITION)]
        return names[:-1]

    def _has(self, digests: Iterable[str], names: Sequence[str] = ()) -> bool:
        wanted = pa.array([bytes.fromhex(each) for each in digests if each], DIGEST)
        return any(pc.is_in(each, wanted).true_count for each in self.contents(names))

    def _digest_at(self, row: int, names: Sequence[str] = ()) -> str:
        wanted = Flags(len(self.valid))
        wanted[row] = 1
        return pa.concat_arrays(list(wanted.chosen(self.contents(names, wanted))))[0].as_py().hex()  # type: ignore[no-any-return]

    def _is_mended_later(self, feed: FeedState) -> bool:
        """Whether the whole record would take the place of one whose last field is cut short."""
        last = [n for n in self.reading.records.schema.names if n not in (FILE_NAME, POSITION)][-1]
        keys = [*feed.route.writer.record_keys, *self.reader.keys]
        cursor = isinstance(self.reader.incremental, Incremental) and self.reader.incremental.field
        is_plain = (
            keys and feed.route.writer.upserts and not (feed.route.transforms or self.reader.fields)
        )
        return bool(is_plain) and not match_name(last, [*keys, cursor or ""])


def _positions(batch: pa.RecordBatch, _: pa.Array) -> pa.Array:
    return batch[POSITION]
