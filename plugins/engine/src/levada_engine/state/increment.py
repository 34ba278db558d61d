"""One incremental table, read once for all of its feeds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from levada.contract import Reader, Split
from levada.errors import JobError
from levada_engine.running.context import StepContext
from levada_engine.running.inputs import stored_name
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import Records, records_of
from levada_engine.running.scratch import Scratch
from levada_engine.running.source import Reading
from levada_engine.running.spool import Spool
from levada_engine.state.digests import DIGEST, digests_of, names_of
from levada_engine.state.feeds import FeedState
from levada_engine.state.index import Flags, Segment
from levada_toolkit.columns import POSITION, empty_batch
from levada_toolkit.file_reader import FILE_NAME
from levada_toolkit.projection import without

Read = Callable[[Sequence[Split], str], Reading]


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

    def select(self, splits: Sequence[Split], read: Read) -> None:
        """Reads, and tells each feed which rows are new to it."""
        self._take(read(splits, "read"))
        for feed in self.feeds:
            feed.new = self.valid
            if not feed.upserts:
                self._index_contents(feed)

    def _index_contents(self, feed: FeedState) -> None:
        fresh = self.valid.unless(feed.known(feed.progress, feed.progress.segments, self.contents))
        self._deliver(feed, fresh)

        def finish() -> None:
            feed.add(Segment(0), ((each, None, None) for each in fresh.chosen(self.contents())))
            feed.compact(lambda _: False)

        feed.on_finish = finish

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

    def _deliver(
        self, feed: FeedState, fresh: Flags, reaches: Callable[[str], bool] = lambda _: True
    ) -> None:
        """Of the rows that are new to an appending feed, those that no other has delivered."""
        feed.new = fresh
        if not any(fresh):
            return
        for other in () if feed.progress.trusted else feed.others(reaches):
            alike = other.field == feed.progress.field
            near = (s for s in other.segments if not (alike and s.high) or reaches(s.high))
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

    def new_positions(self, feed: FeedState) -> pa.Array:
        batches = self.reading.records.chosen(feed.new.mask)
        return pa.concat_arrays([batch[POSITION] for batch in batches])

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
        open_ends: dict[str, str] = {}
        for split, rows in zip(reading.splits, reading.rows or (), strict=False):
            end += rows
            if rows and self.feeds and self.reader.ends_midway(self.context, split):
                open_ends[name := stored_name(split.name)] = version = split.version or ""
                if all(feed.progress.open_ends.get(name) != version for feed in self.feeds):
                    self.valid[end - 1] = 0
                    self.context.note(
                        f"{name} is new and ends without a line break, so it may still be "
                        "growing. Its last record is left for the next run."
                    )
        for feed in self.feeds:
            feed.progress.open_ends = open_ends
