"""Reads a table from its feeds' watermarks on, and tells which records are new to each."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from levada.contract import Json, Reader, Split
from levada.errors import JobError
from levada.shape import Incremental
from levada_engine.running.context import StepContext
from levada_engine.running.ledger import Ledger
from levada_engine.running.scratch import Scratch
from levada_engine.state import evidence, index, schema_drift, upgrade
from levada_engine.state.cursor import Cursor
from levada_engine.state.feeds import FeedState
from levada_engine.state.increment import Increment, Read
from levada_engine.state.index import Flags, Segment
from levada_engine.state.keys import (
    has_fields,
    identify,
    is_id,
    likely_keys,
    primary_key,
    stated_keys,
)
from levada_engine.state.model import Anchor, Mark, value_of
from levada_engine.state.ordering import by_cursor
from levada_engine.state.survey import Survey
from levada_engine.state.versions import outdated_rows
from levada_engine.state.watermark import Clock, highest, lowest


class CursorIncrement(Increment):
    def __init__(self, reader: Reader, table: str, context: StepContext, ledger: Ledger) -> None:
        super().__init__(reader, table, context, ledger)
        assert isinstance(reader.incremental, Incremental)
        self.cursor = Cursor(reader, reader.incremental)
        start = reader.incremental.start
        self._start = None if start is None else self.cursor.mark(start)
        self._survey: Survey
        self._clock: Clock
        self._known: dict[FeedState, Flags] = {}  # By content, in the current reading.

    def first_since(self) -> str | None:
        for feed in self.feeds:
            self._prepare(feed)
        return self._since()

    def select(self, splits: Sequence[Split], read: Read) -> None:
        asked = self.first_since()
        undo = self.ledger.noting(self.context.step, self.table)

        def read_again(stage: str) -> Survey:
            undo()
            self._read(splits, read, stage)
            return self._survey

        self._read(splits, read, "read")
        lost = [feed for feed in self.feeds if not self._goes_on(feed)]
        if lost and self._since() != asked:
            read_again("again")
        outdated = None
        if self.feeds and all(feed.need == "all" for feed in self.feeds):
            outdated = outdated_rows(self, self._survey, partial(read_again, "twice"))
        for feed in self.feeds:
            self._choose(feed, feed in lost or feed.has_other_dates)
        if outdated:
            self.valid = self.valid.unless(outdated)
            for feed in self.feeds:
                feed.new = feed.new.both(self.valid)

    def _prepare(self, feed: FeedState) -> None:
        progress, feed.order = feed.progress, self.cursor.order
        if progress.field.lower() not in ("", self.cursor.options.field.lower()) or progress.files:
            ranges = [
                structs.replace(s, low=None, high=None, identity="") for s in progress.segments
            ]
            feed.progress = type(progress)(segments=ranges, fields=progress.fields)
            feed.unindexed = not feed.upserts and bool(progress.files or progress.indexed_from)
        elif progress.cursor:
            self.cursor.beside(progress.cursor)
        if feed.has_other_dates:
            feed.rewind("its dates have changed. `incremental.name` would keep its cursor")

    def _reads_from(self, feed: FeedState, group: str | None = None) -> Mark | None:
        progress = feed.progress
        own = progress.watermarks.get(group or "") if self.reader.cursor_per else progress.watermark
        return highest(self.cursor, [own, progress.start or self._start])

    def _lowest_wanted(self, group: str | None = None) -> Mark | None:
        marks = [self._reads_from(feed, group) for feed in self.feeds]
        return lowest(self.cursor, marks + [self._start] * self.needs_all)

    def _since(self, group: str | None = None) -> str | None:
        return mark.cursor if (mark := self._lowest_wanted(group)) else None

    def _read(self, splits: Sequence[Split], read: Read, stage: str) -> None:
        since: Json = self._since()
        if self.reader.cursor_per:
            groups = {group for feed in self.feeds for group in feed.progress.watermarks}
            since = {"": since} | {group: self._since(group) for group in groups}
        self._take(reading := read([split._replace(since=since) for split in splits], stage))
        self._hold_back_open_ends()
        self._known.clear()
        self._clock, self.rejected = Clock(self.cursor, reading.horizon, reading.seconds), 0
        self._survey = Survey(
            self.cursor, self._clock, self.reader.cursor_per, self.context.scratch()
        )
        saved = next((feed.progress.cursor for feed in self.feeds), None)
        self._survey.take(reading.records, self.valid, saved, self._reject)
        if self.cursor.options.param and not self.reader.cursor_per:
            self._survey.check_filtered(self._lowest_wanted(), self.valid, self.context.warn)
        self.valid = self._survey.reaching(value_of(self._start))

    def _candidates(self, feed: FeedState) -> Flags:
        return self._survey.reaching(value_of(self._reads_from(feed)))

    def _hashed(self, feed: FeedState, names: Sequence[str] = ()) -> Scratch:
        return self.contents(names, self._candidates(feed))

    @property
    def _schema(self) -> pa.Schema:
        return self.reading.records.schema

    def _keys(self, feed: FeedState) -> list[str]:
        return stated_keys(feed, self._schema)

    def _identity(self, feed: FeedState) -> list[str]:
        return self._keys(feed) or likely_keys(self._schema, self.cursor)

    def _identities(self, feed: FeedState, keys: list[str], with_cursor: bool = True) -> Scratch:
        digests = partial(identify, keys, self.cursor if with_cursor or not keys else None)
        what = "identities", str(with_cursor), *keys
        return self._each_row(what, self._candidates(feed), digests)

    def _reaching(self, rows: Flags) -> Callable[[str], bool]:
        """Tells whether a cursor is as high as the lowest of these rows'."""
        low, order = self._survey.lowest(rows), self.cursor.order
        return lambda high: low is not None and order(high) >= order(low)

    def _near(self, feed: FeedState) -> list[Segment]:
        reaches = self._reaching(self._candidates(feed))
        return [s for s in feed.progress.segments if s.high is None or reaches(s.high)]

    def _by_content(self, feed: FeedState) -> Flags:
        progress, known = feed.progress, Flags(len(self.valid))
        if near := self._near(feed):
            known = feed.known(progress, near, partial(self._hashed, feed))
        if progress.format_1 is not None and progress.cursor:
            old = self._candidates(feed).unless(self._survey.reaching(progress.cursor.value, True))
            columns = self._schema.names[:-1]
            known = known.either(upgrade.recognised(feed, old, columns, self._each_row))
        return known

    def _by_identity(self, feed: FeedState, known: Flags) -> Flags:
        """By key and cursor: an append does not take a record again for a change of content."""
        near, wanted = self._near(feed), self._changeable(feed).unless(known)
        if feed.upserts or not any(wanted):
            return known
        found = known
        for identity in sorted({segment.identity for segment in near} - {""}):
            if has_fields(self._schema, keys := identity.split(",")):
                own = (index.read(feed.shelf, s, True) for s in near if s.identity == identity)
                found = index.match(self._identities(feed, keys), own, self.context.scratch, found)
        return known.either(found.both(wanted))

    def _changeable(self, feed: FeedState) -> Flags:
        """The rows whose key and cursor tell who they are."""
        rows, saved, name = self._candidates(feed), feed.progress.cursor, self.cursor.name
        if self._keys(feed) or feed.progress.trusted or self._counts_ids(feed):
            return rows
        if self._identity(feed) == [name] or self.cursor.options.lookback or not saved:
            return Flags(len(rows))
        # These come again only because of the default lookback, which is for late records.
        return rows.unless(self._survey.reaching(saved.value))

    def _counts_ids(self, feed: FeedState) -> bool:
        return self._identity(feed) == [self.cursor.name] and is_id(self.cursor.name)

    def _anchors(self, feed: FeedState, batch: pa.RecordBatch) -> list[Anchor]:
        keys = self._keys(feed)
        digests = identify(keys, None if keys else self.cursor, batch)
        batch, digests = batch.filter(digests.is_valid()), digests.drop_null()
        fields = set(feed.fields) - {*keys, self.cursor.name}
        return evidence.anchors_of(batch, digests, self.cursor.of(batch).texts, sorted(fields))

    def _verdict(self, feed: FeedState, known: Flags) -> evidence.Verdict:
        progress, keys = feed.progress, self._keys(feed)
        if any(known) or not progress.cursor:
            return "same"
        went_back = not any(self._survey.reaching(progress.cursor.value))
        if progress.trusted and not (feed.is_edited and went_back):
            return "same"
        if not progress.anchors:
            return "unknown" if went_back else "same"
        is_counter = keys == [self.cursor.name] or self._counts_ids(feed)
        strict = is_counter or feed.relation == "moved" or feed.has_other_dates
        saved = pa.array([bytes.fromhex(anchor.key) for anchor in progress.anchors], "binary")
        identities = self._identities(feed, keys, with_cursor=False)
        again = Flags.of(pc.is_in(digests.cast("binary"), saved) for digests in identities)
        batches = (b for b in self.reading.records.chosen(again.mask) if b.num_rows)
        found = (anchor for batch in batches for anchor in self._anchors(feed, batch[:1000]))
        verdict = evidence.verdict(progress.anchors, found, bool(keys), strict, went_back)
        if verdict == "unknown" and keys and any(self._by_identity(feed, known)):
            return "other" if strict or went_back else "same"
        return "same" if verdict == "altered" and self._counts_ids(feed) else verdict

    def _goes_on(self, feed: FeedState) -> bool:
        """Whether the source still returns the records that were saved at the cursor."""
        if feed.has_other_dates or self.reading.cut_short:
            return True
        if why := feed.shortfall(self.reading.records.chosen(self._candidates(feed).mask)):
            feed.rewind(why)
            feed.resends = True
            return False
        self._known[feed] = self._by_content(feed)
        verdict = self._verdict(feed, self._known[feed])
        if self.reader.cursor_per and feed.relation != "moved":
            return True  # Those records' parents need not have been read.
        if verdict == "same" or (verdict == "altered" and feed.upserts):
            return not schema_drift.rewinds(feed, self._survey, self._schema, self._known[feed])
        if feed.relation == "moved":
            feed.part_ways()
        else:
            self._refuse(feed, verdict)
            feed.rewind("the source no longer has the records that were saved at its cursor")
        return False

    def _refuse(self, feed: FeedState, verdict: evidence.Verdict, why: str = "") -> None:
        if verdict == "altered" and not feed.upserts:
            raise JobError(
                f'the newest records of "{feed.name}" have come again with other values, so they '
                "would be appended twice. Give the fields that identify a record in the reader's "
                "`keys`, or `exclude` those that change by themselves. If its columns were "
                "altered, `levada state adopt FILE` goes on from the old cursor."
            )
        if verdict != "other" or feed.upserts or feed.has_other_dates:
            return
        if feed.saved and feed.signature.name != feed.saved.signature.name:
            feed.become_new()  # The name is the answer to this very refusal.
        else:
            feed.part_ways(why or "the source has other records under the keys that were delivered")

    def _check_recognised(self, feed: FeedState, known: Flags) -> None:
        """After a migration, the records that an append has delivered may all look new."""
        if any(known) or not any(candidates := self._candidates(feed)):
            return
        old = candidates.unless(self._survey.postdating(feed.progress.cursor))
        why = schema_drift.disguise(feed, self._survey.marks()[0], any(old))
        if why and not (self._keys(feed) and any(self._by_identity(feed, known))):
            self._refuse(feed, "other", why)

    def _choose(self, feed: FeedState, from_the_start: bool) -> None:
        candidates = self._candidates(feed)
        known = (None if from_the_start else self._known.get(feed)) or self._by_content(feed)
        self._check_recognised(feed, known)
        if from_the_start and any(candidates):
            self._refuse(feed, verdict := self._verdict(feed, known))
            if verdict != "same":  # Its keys may come again, for other records.
                forgetting = (structs.replace(s, identity="") for s in feed.progress.segments)
                feed.progress.segments, feed.progress.cursor = list(forgetting), None
        progress = feed.progress
        progress.field = self.cursor.options.field
        if not feed.upserts and progress.indexed_from:
            feed.unindexed |= any(candidates.unless(self._survey.reaching(progress.indexed_from)))
        fresh = candidates.unless(self._by_identity(feed, known))
        if any(fresh):
            feed.reaches, feed.high = self._reaching(fresh), self._survey.highest(fresh)
        if feed.upserts:
            feed.resends |= self._has_lost_a_version(feed, known)
            feed.new = candidates if feed.resends else self._with_later_versions(feed, fresh)
        else:
            self._deliver(feed, fresh)
        if not self.reading.cut_short:
            feed.on_finish = partial(self._finish, feed, fresh, known)

    def _has_lost_a_version(self, feed: FeedState, known: Flags) -> bool:
        """One that the last read met beside its successor, and that was summed or dated later."""
        if feed.need == "all":
            return known.count(1) < sum(segment.rows for segment in feed.progress.segments)
        return self._postdated(feed, known) < feed.progress.postdated

    def _postdated(self, feed: FeedState, rows: Flags) -> int:
        return rows.both(self._survey.postdating(feed.progress.cursor)).count(1)

    def _with_later_versions(self, feed: FeedState, fresh: Flags) -> Flags:
        """A record that comes late must not take the place of a newer version of itself."""
        known = self._candidates(feed).unless(fresh)
        later = known.both(self._survey.reaching(self._survey.lowest(fresh), above=True))
        if not (any(fresh) and any(later)):
            return fresh
        if self._keys(feed) and not feed.route.transforms:
            keys = self._identities(feed, self._keys(feed), with_cursor=False)
            late = fresh.unless(self._survey.reaching(self._survey.highest(known)))
            wanted = pa.chunked_array(late.chosen(keys)).combine_chunks()
            later = later.both(Flags.of(pc.is_in(digests, wanted) for digests in keys))
        return fresh.either(later)

    def _finish(self, feed: FeedState, fresh: Flags, known: Flags) -> None:
        progress, candidates = feed.progress, self._candidates(feed)
        was_format_1, is_changed = progress.format_1 is not None, any(fresh)
        dropped = feed.dropped or Flags(len(fresh))
        fresh, identities = (candidates if was_format_1 else fresh).unless(dropped), None
        if not (feed.upserts or was_format_1) and self._is_known_otherwise(feed):
            fresh = candidates.unless(known).unless(dropped)
        if not feed.upserts and any(fresh):
            identities = self._identities(feed, self._identity(feed))
        self._advance(feed, is_changed)
        progress.format_1, progress.trusted = None, False
        window, hashed = self._candidates(feed), partial(self.contents, (), candidates)
        is_stale = any(fresh) or feed.resends or schema_drift.has_other_columns(feed)
        if not feed.upserts:
            self._extend_index(feed, fresh, hashed, identities)
        elif is_stale or known.count(1) != sum(s.rows for s in progress.segments):
            # Only what the source holds now is what the target holds.
            window = candidates if feed.is_read_whole else window
            hashed = hashed if progress.segments else partial(self.contents, (), window)
            progress.segments, progress.fields = [], []
            progress.indexed_from = value_of(progress.watermark)
            self._index(feed, window.unless(dropped), hashed, None)
        if feed.upserts:
            progress.types = schema_drift.types_of(feed, self._schema)
            progress.postdated = self._postdated(feed, window.unless(dropped))

    def _is_known_otherwise(self, feed: FeedState) -> bool:
        """After an edit, the next run would not know changed records as this one has."""
        own = ",".join(self._identity(feed))
        return feed.progress.trusted or all(s.identity != own for s in self._near(feed))

    def _advance(self, feed: FeedState, is_changed: bool) -> None:
        progress, survey, clock = feed.progress, self._survey, self._clock
        top, counted_back = survey.marks()
        for group, own in survey.tops.items():
            marks = [progress.watermarks.get(group), clock.behind(own)]
            if watermark := highest(self.cursor, marks):
                progress.watermarks[group] = watermark
        if not self.reader.cursor_per:
            clock.advance(progress, top and clock.behind(top, counted_back, survey.oldest()))
        progress.cursor = highest(self.cursor, [top, progress.cursor])
        if top and (is_changed or not progress.anchors or progress.trusted):
            anchors = self._anchors(feed, survey.newest[: evidence.ANCHORS])
            progress.anchors = evidence.telling(anchors)

    def _extend_index(
        self,
        feed: FeedState,
        fresh: Flags,
        hashed: Callable[[], Scratch],
        identities: Scratch | None,
    ) -> None:
        """In separate segments, so that a later run loads only those that it can meet again."""
        progress, window, order = feed.progress, self._candidates(feed), self.cursor.order
        progress.indexed_from = None if feed.unindexed else progress.indexed_from
        future, recent = self._survey.postdated(), fresh.both(window)
        for part in (fresh.unless(window), recent.unless(future), recent.both(future)):
            self._index(feed, part, hashed, identities)
        mark = progress.watermark
        feed.compact(lambda s: bool(mark and s.high and order(s.high) < order(mark.value)))

    def _index(
        self,
        feed: FeedState,
        rows: Flags,
        hashed: Callable[[], Scratch],
        identities: Scratch | None,
    ) -> None:
        if not any(rows):
            return
        rejected = self._rejected(feed)

        def pieces() -> Iterator[tuple[pa.Array, pa.Array, str | None]]:
            seconds = rows.chosen(identities or hashed())
            positions = rows.chosen(self._survey.column("positions"))
            highs = self._survey.extremes(rows, pc.max)
            for own, second, at, high in zip(
                rows.chosen(hashed()), seconds, positions, highs, strict=True
            ):
                # A reject that is mended under the same key and cursor is to come after all.
                yield own, pc.coalesce(pc.if_else(pc.is_in(at, rejected), own, second), own), high

        identity = ",".join(self._identity(feed)) if identities else ""
        feed.add(Segment(0, identity=identity), pieces())

    def is_sorted_for(self, feed: FeedState | None) -> bool:
        """An upsert keeps the last version of a key that it gets."""
        if not (feed and feed.upserts and feed.need == "row") or self._survey.ascending:
            return False
        primary = primary_key(self._schema)
        return bool(feed.route.transforms) or not primary or primary != self._keys(feed)

    def _batches(self, feed: FeedState | None) -> Iterator[pa.RecordBatch]:
        batches = super()._batches(feed)
        if not self.is_sorted_for(feed):
            return batches
        texts = self.rows_for(feed).chosen(self._survey.column("texts"))
        return by_cursor(batches, texts, self.cursor, self.context.scratch)
