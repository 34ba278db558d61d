"""The feeds of one target table: found by their selection, and moved by compare-and-swap."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import structs

from levada.contract import Json, Need
from levada.errors import JobError
from levada.shape import Incremental
from levada_engine.running.context import StepContext
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.index import SEGMENT_ROWS, Flags, Segment
from levada_engine.state.model import HEAD, Feed, Head, Progress, Signature, head_of, stored
from levada_engine.state.shelves import Overtaken, Shelf
from levada_engine.state.signature import Relation, Route, differences, find_feed, job_digest

_SMALL_SEGMENTS = 16


class TargetState:
    """The head as a run first saw it."""

    def __init__(
        self, shelf: Shelf, context: StepContext, run: str, expected: list[Signature]
    ) -> None:
        self.shelf, self.context, self._run, self.expected = shelf, context, run, expected
        self.head = head_of(shelf.get(HEAD))
        self.feeds: list[FeedState] = []
        self.foreign, self.job = self.head.foreign, job_digest(context.job)
        self._loaded: dict[str, Progress] = {}

    def progress_of(self, feed: Feed) -> Progress:
        if (key := feed.progress[0]) not in self._loaded:
            self._loaded[key] = self.shelf.load(feed.progress, Progress)
        return self._loaded[key]

    def progress_of_other(self, key: str) -> Progress:
        """Of a feed that another run may have moved on since this one began."""
        try:
            return self.progress_of(self.head.feeds[key])
        except Overtaken:
            self.head.feeds[key] = head_of(self.shelf.get(HEAD)).feeds.get(
                key, self.head.feeds[key]
            )
            return self.progress_of(self.head.feeds[key])

    def compared_with(self, feed: Feed | None) -> set[Segment]:
        """Its segments, if this run has looked at them."""
        seen = self._loaded.get(feed.progress[0]) if feed else None
        return {*seen.segments, *seen.outputs} if seen else set()

    def find(self, signature: Signature) -> tuple[str, Relation] | None:
        """Not one that another source of this run goes on with."""
        feeds = self.head.feeds

        def same(each: Signature) -> str | None:
            found = find_feed(feeds, each, self.job)
            return found[0] if found and found[1] == "same" else None

        taken = set(map(same, self.expected)) - {same(signature)} | {f.key for f in self.feeds}
        return find_feed(
            {key: feeds[key] for key in feeds if key not in taken}, signature, self.job
        )

    def check(self) -> None:
        """Raises if another run has moved one of these feeds."""
        now = head_of(self.shelf.get(HEAD)).feeds
        for feed in self.feeds:
            feed.check(now)

    def stage(self, swap: Callable[[Callable[[Head], None]], None] | None = None) -> None:
        """`swap` makes a change to the head together with one of its own."""
        moved = [feed for feed in self.feeds if feed.finish()]
        entries = {feed.key: feed.entry() for feed in moved}

        def move(head: Head) -> None:
            for feed in moved:
                feed.check(head.feeds)
                feed.check_overlap(head.feeds)
            kept = {key: feed for key, feed in head.feeds.items() if key not in entries}
            head.feeds = kept | entries
            head.upgraded += [feed.upgraded for feed in moved if feed.upgraded]
            head.run = self._run if moved else head.run
            head.foreign |= self.foreign

        def change(old: Json) -> Json:
            move(head := head_of(old))
            return stored(head)

        if swap:
            swap(move)
        elif moved:
            self.shelf.swap(HEAD, change)
        for feed in moved:
            self.shelf.drop(feed.outdated)


class FeedState:
    """One feed through a run. An increment sets `new` and changes `progress`."""

    def __init__(
        self, target: TargetState, route: Route, signature: Signature, need: Need, upserts: bool
    ) -> None:
        self.target, self.route, self.signature = target, route, signature
        self.need, self.upserts = need, upserts
        self.shelf, self.context = target.shelf, target.context
        self.relation: Relation | None
        self.key, self.relation = target.find(signature) or (_new_key(), None)
        self.saved = target.head.feeds.get(self.key)
        self._before = self.saved and target.progress_of(self.saved)
        self.progress = msgspec.convert(stored(self._before or Progress()), Progress)
        self.is_first = self.saved is None  # Whether the target may have its records from others.
        self.is_edited = False  # Whether only its name vouches for it, after an edit.
        self.is_mixed = False  # Whether its target table also gets a source that is read whole.
        self.unindexed = False  # Whether it reads records of which its segments know nothing.
        self.resends = False  # Whether an unfinished load may have overwritten what it knows of.
        self.is_whole = False  # Whether a source that keeps its own place has sent all records.
        self.upgraded = ""
        self.fields: list[str] = []  # Those that the records have now.
        self.order: Callable[[str], Any] = str  # Of cursors.
        self.new = Flags()
        self.high: str | None = None  # The highest cursor among the new records.
        self.reaches: Callable[[str], bool] = lambda _: True  # Tests one against their lowest.
        self.delivered: Scratch | None = None  # Digests of the new records, if it appends.
        self.outputs: Scratch | None = None  # Those of what the transforms have made of them.
        self.dropped: Flags | None = None  # New rows that another day's transforms may pass on.
        # Of a mirror: why these records and the source's keys are not enough, if they are not.
        self.shortfall: Callable[[Iterator[pa.RecordBatch]], str] = lambda _: ""
        self.on_finish: Callable[[], None] = lambda: None
        self.outdated: set[str] = set()
        target.feeds.append(self)

    @property
    def name(self) -> str:
        return self.route.table

    @property
    def is_read_whole(self) -> bool:
        """Another day may select older records."""
        return (self.signature.is_dated or self.progress.drops_by_date) and not self.signature.name

    @property
    def has_other_dates(self) -> bool:
        old, new = self.saved and self.saved.signature, self.signature
        return bool(old and old.digests.dates != new.digests.dates and self.is_read_whole)

    @property
    def starts_over(self) -> bool:
        """Whether the user has asked for records that may have been delivered before."""
        return self.progress.trusted and self.progress.emptied

    def part_ways(self, cause: str = "") -> None:
        """The job selects other records than its feed did. Only an upsert may just begin anew."""
        if self.saved and self.relation == "moved" and self.saved.job != self.target.job:
            self.become_new()  # Another job, which reads the like of that source elsewhere.
            return
        old, new = self.saved.signature if self.saved else self.signature, self.signature
        if old.digests.account != new.digests.account and old.login.digest != new.login.digest:
            self.become_new()  # The same job, run for another account at both ends.
            return
        why = cause or f"the job has changed: {differences(old, self.signature)}"
        where = self.context.report.where or "its target"
        if not self.upserts:
            anew = "`levada state reset FILE` starts again"
            if isinstance(self.route.reader.incremental, Incremental):
                anew = "give `incremental` a new `name`"
            raise JobError(
                f'"{self.name}" cannot go on appending to {where}, as {why}. '
                "If it selects the same records as before, `levada state adopt FILE` goes on from "
                f"the old cursor. If they are others, {anew}."
            )
        self.context.note(f'"{self.name}" is read from the start, as {why}.')
        self.progress = Progress()
        if not self.saved or self.relation == "moved" or self.saved.job != self.target.job:
            self.become_new()  # The old feed may well go on beside this one.

    def rewind(self, why: str) -> None:
        progress = self.progress
        if progress.watermark or progress.watermarks:
            self.context.note(f'"{self.name}" is read from the start, as {why}.')
        progress.watermark, progress.unheld, progress.held, progress.watermarks = None, None, {}, {}

    def become_new(self) -> None:
        self.key, self.relation, self.is_first = _new_key(), None, True
        self.saved, self._before, self.progress = None, None, Progress()

    def others(self, alike: bool = True) -> Iterator[Progress]:
        """The feeds that may have delivered some of the new records.

        Those that are `alike` have delivered each record that they read, as this one would.
        """
        for key, feed in self.target.head.feeds.items():
            if key != self.key and self._may_overlap(feed) and self._is_alike(feed) == alike:
                own = feed.signature.filters.get("incremental")
                comparable = feed.high and own == self.signature.filters.get("incremental")
                if not comparable or self.reaches(str(feed.high)):
                    yield self.target.progress_of_other(key)

    def near(self, other: Progress, segments: Iterable[Segment]) -> list[Segment]:
        """Those of another feed's segments in which the new records can be."""
        comparable = other.field == self.progress.field
        return [s for s in segments if not (comparable and s.high) or self.reaches(s.high)]

    def _is_alike(self, other: Feed) -> bool:
        return other.signature.transforms in ("", self.signature.transforms)

    @property
    def _servers(self) -> set[str]:
        return {self.signature.digests.server, *(self.saved.servers if self.saved else ())}

    def _may_overlap(self, other: Feed) -> bool:
        old, new = other.signature.digests, self.signature.digests
        same_place = old.source == new.source and not self._servers.isdisjoint(other.servers)
        is_anothers = self.signature.login.is_anothers(other.signature.login)
        return old.target == new.target and not is_anothers and (same_place or self.is_first)

    def check(self, feeds: dict[str, Feed]) -> None:
        if self.saved:
            overtaken = feeds.get(self.key) != self.saved
        else:
            added = {key: feed for key, feed in feeds.items() if key not in self.target.head.feeds}
            found = find_feed(added, self.signature, self.target.job)
            overtaken = bool(found and found[1] != "edited")
        if overtaken:
            raise Overtaken

    def check_overlap(self, feeds: dict[str, Feed]) -> None:
        """Another selection may have delivered some of these records meanwhile."""
        for key, feed in feeds.items():
            before, alike = self.target.head.feeds.get(key), self._is_alike(feed)
            own = self.delivered if alike else self.outputs or self.delivered
            if own and key != self.key and feed != before and self._may_overlap(feed):
                now = self.target.progress_of(feed)
                near = self.near(now, now.segments if alike else now.outputs)
                fresh = set(near) - self.target.compared_with(before)
                known = (index.read(self.shelf, segment) for segment in fresh)
                if any(index.match(own, known, self.context.scratch)):
                    raise Overtaken(
                        "another run has just delivered some of the same records to this target, "
                        "so this one stops. Run it again for the others."
                    )

    def known(
        self, progress: Progress, segments: Iterable[Segment], contents: Callable[..., Scratch]
    ) -> Flags:
        """By content. `contents(names)` gives the digests over some fields, or without, all."""
        segments = list(segments)

        def matching(digests: Scratch, among: list[Segment], found: Flags | None = None) -> Flags:
            known = (index.read(self.shelf, segment) for segment in among)
            return index.match(digests, known, self.context.scratch, found)

        found = matching(contents(), segments)
        # A record is the same one when its source has gained a column.
        for number, names in enumerate(progress.fields if not self.upserts else ()):
            older = [segment for segment in segments if segment.fields == number]
            if older and set(names) < set(self.fields) and not all(found):
                found = matching(contents(names), segments, found)
        return found

    def add(self, like: Segment, pieces: Iterable[tuple[pa.Array, pa.Array, str | None]]) -> None:
        """Indexes digests of content and of identity, each with the highest of their cursors."""
        progress, held = self.progress, list[tuple[pa.Array, pa.Array, str | None]]()

        def flush() -> None:
            contents, identities, highs = zip(*held, strict=True)
            if self.fields not in progress.fields:
                progress.fields.append(self.fields)
            high = None if None in highs else max(highs, key=self.order)
            made = structs.replace(like, high=high, fields=progress.fields.index(self.fields))
            second = pa.concat_arrays(identities) if like.identity else None
            progress.segments.append(
                index.write(self.shelf, made, pa.concat_arrays(contents), second)
            )
            held.clear()

        for contents, identities, high in pieces:
            for start in range(0, len(contents), SEGMENT_ROWS):
                part = slice(start, start + SEGMENT_ROWS)
                if sum(len(piece[0]) for piece in held) + len(contents[part]) > SEGMENT_ROWS:
                    flush()
                held.append((contents[part], identities and identities[part], high))
        if held:
            flush()

    def compact(self, is_behind: Callable[[Segment], bool]) -> None:
        """Joins small segments, but none that is behind the watermark with one that is not."""
        self._compact(self.progress.segments, is_behind)

    def _compact(self, segments: list[Segment], is_behind: Callable[[Segment], bool]) -> None:
        groups: dict[object, list[Segment]] = {}
        for segment in segments:
            if segment.rows < SEGMENT_ROWS // 2:
                kind = segment.identity, segment.fields, segment.high is None, is_behind(segment)
                groups.setdefault(kind, []).append(segment)
        for group in (group for group in groups.values() if len(group) > _SMALL_SEGMENTS):
            chosen, rows = [], 0
            for segment in sorted(group, key=lambda segment: segment.rows):
                if (rows := rows + segment.rows) <= SEGMENT_ROWS:
                    chosen.append(segment)
            lows, highs = ([s.low for s in chosen if s.low], [s.high for s in chosen if s.high])
            like = structs.replace(
                chosen[0],
                low=min(lows, key=self.order, default=None),
                high=max(highs, key=self.order, default=None),
            )
            for segment in chosen:
                segments.remove(segment)
            self.outdated |= index.keys_of(chosen)
            segments.append(index.merged(self.shelf, chosen, like))

    def finish(self) -> bool:
        """Writes its new segments. False if nothing about it has changed."""
        self.progress.drops_by_date |= self.dropped is not None
        self.on_finish()
        self.progress.emptied &= self.progress.trusted
        if self.outputs and self.route.transforms:
            made = index.write_all(self.shelf, self.outputs)
            self.progress.outputs += [structs.replace(each, high=self.high) for each in made]
            self._compact(self.progress.outputs, lambda _: False)
        if self.saved is None:
            return self.progress != Progress(self.progress.field) or bool(self.upgraded)
        now = self.progress, self.signature, self.target.job
        return now != (self._before, self.saved.signature, self.saved.job)

    def entry(self) -> Feed:
        if self.saved and (before := self._before):
            self.outdated |= {
                *self.saved.progress,
                *index.keys_of(before.segments + before.outputs),
            }
        self.outdated -= index.keys_of(self.progress.segments + self.progress.outputs)
        highs = [segment.high or "" for segment in self.progress.segments]
        high = max(highs, key=self.order, default=None) if all(highs) else None
        keys = self.shelf.save(self.progress)
        return Feed(self.signature, keys, self.target.job, high, sorted(self._servers))


def _new_key() -> str:
    return os.urandom(6).hex()
