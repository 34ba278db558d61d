"""`incremental: true` for a source that keeps its own place, which commits with its records."""

from collections.abc import Sequence
from functools import cached_property

from levada.contract import Json, Split
from levada_engine.state.feeds import FeedState
from levada_engine.state.increment import Increment, Read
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
            feed.new = self.valid
            if not feed.upserts:
                self._index_contents(feed, bookmark.repeats or self._since is None)
            feed.progress.trusted = False
            if not reading.cut_short:
                feed.progress.bookmark = bookmark.place
