"""`incremental: true` for a source that keeps its own place, which commits with its records."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Json, Split
from levada_engine.state import index
from levada_engine.state.digests import DIGEST
from levada_engine.state.feeds import FeedState
from levada_engine.state.increment import Increment, Read
from levada_engine.state.index import Flags, Segment
from levada_engine.state.keys import identify, stated_keys
from levada_engine.state.model import Progress
from levada_toolkit.bookmarks import Bookmark


class BookmarkIncrement(Increment):
    def first_since(self) -> Json:
        return self._since

    @cached_property
    def _since(self) -> Json:
        """Places have no order, so targets that differ in theirs need all the records."""
        places = list(map(self._place_of, self.feeds))
        return None if self.needs_all or places.count(places[0]) < len(places) else places[0]

    def _place_of(self, feed: FeedState) -> Json:
        if feed.progress.field or feed.progress.files:
            feed.progress, feed.unindexed = Progress(), not feed.upserts
        if feed.relation == "moved" and feed.saved and feed.saved.job != feed.target.job:
            feed.become_new()
        # Nothing shows whether a place means the same to another host or account.
        is_moved = feed.relation == "moved" and not feed.progress.trusted
        if feed.progress.bookmark and (is_moved or feed.has_other_dates):
            why = "its address or a credential has" if is_moved else "its dates have"
            feed.context.note(f'"{feed.name}" is read from the start, as {why} changed.')
            return None
        return feed.progress.bookmark

    def select(self, splits: Sequence[Split], read: Read) -> None:
        self._take(reading := read([split._replace(since=self._since) for split in splits], "read"))
        bookmark = Bookmark(*reading.records.spool.parts[0].token or [self._since])
        for feed in self.feeds:
            feed.new, feed.is_whole = self.valid, bookmark.is_whole or self._since is None
            if not feed.upserts:
                self._index_contents(feed, bookmark.repeats or self._since is None)
            feed.progress.trusted = False
            if not reading.cut_short:
                feed.progress.bookmark = bookmark.place

    def _note_delivered(self, feed: FeedState, fresh: Flags) -> None:
        if not (keys := stated_keys(feed, self.reading.records.schema)):
            super()._note_delivered(feed, fresh)
            return
        like = Segment(0, identity=",".join(keys))
        identities = self._each_row(("keys", *keys), None, partial(identify, keys, None))
        if own := [each for each in feed.progress.segments if each.identity == like.identity]:
            self._forget_versions(feed, own, _joined(fresh.chosen(identities)))
        pieces = zip(fresh.chosen(self.contents()), fresh.chosen(identities), strict=True)
        feed.add(like, ((content, pc.coalesce(key, content), None) for content, key in pieces))

    def _forget_versions(self, feed: FeedState, segments: list[Segment], keys: pa.Array) -> None:
        """A key may return to an earlier value, which is news unless the source still sends it."""
        read = partial(index.read, feed.shelf)
        earlier = {
            segment: read(segment).filter(found)
            for segment in (segments if len(keys) else ())
            if (found := pc.is_in(read(segment, True), keys)).true_count
        }
        versions = _joined(earlier.values())
        sent = _joined(each.filter(pc.is_in(each, versions)) for each in self.contents())
        for segment, own in earlier.items():
            contents, gone = read(segment), own.filter(pc.invert(pc.is_in(own, sent)))
            feed.progress.segments.remove(segment)
            if (kept := pc.invert(pc.is_in(contents, gone))).true_count:
                rest = contents.filter(kept), read(segment, True).filter(kept)
                feed.progress.segments.append(index.write(feed.shelf, segment, *rest))


def _joined(digests: Iterable[pa.Array]) -> pa.Array:
    return pa.concat_arrays([pa.nulls(0, DIGEST), *digests]).drop_null()
