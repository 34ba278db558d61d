"""A step's dealings with its tap: which streams share a run of it, and the state of each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from levada.contract import Checkpoint, Context, Item, Json, Stopped
from levada.errors import JobError
from levada_singer.catalog import Catalog, method_of, name_of
from levada_singer.process import Tap
from levada_singer.sync import Sync
from levada_toolkit import paths
from levada_toolkit.bookmarks import Bookmark
from levada_toolkit.json import encode

_TIME = re.compile(r"\d{4}-\d\d-\d\d|\b1\d{9}(\d{3})?\b")


class Place(NamedTuple):
    """What is committed with a table's rows."""

    state: str | None = None
    is_exact: bool = False  # Whether the next run begins just after this one's last record.
    version: str | None = None  # The last that the stream has activated.


class Session:
    """Only the tap knows what its state means, so states are never merged.

    Streams that were committed together have one state, and share a run of the tap. One that was
    added later, or whose table was dropped, gets a run of its own.
    """

    def __init__(
        self, tap: Tap, catalog: Catalog, streams: Sequence[str], flag: str, keys: Sequence[str]
    ) -> None:
        self.catalog, self._tap, self._flag, self._keys = catalog, tap, flag, keys
        self._streams = streams
        self._states: dict[str, str | None] = {}
        self._syncs: list[Sync] = []

    def expect(self, stream: str, since: Json) -> None:
        self._states[stream] = Place(*since or ()).state

    def read(self, context: Context, stream: str, since: Json, keeps: bool) -> Iterator[Item]:
        before = Place(*since or ())
        sync = next((each for each in self._syncs if stream in each.unread), None)
        sync = sync or self._start(context, stream, before.state)
        yield from sync.read(stream)
        if stream not in sync.heard and before.state is None:  # As for one that it may not read.
            yield Stopped(f"the tap printed nothing of {stream}", skipped=True)
        if not keeps:
            return
        state = self._tap.config.for_storing(sync.state) if sync.state else before.state
        own, was = (self._part(each, stream) for each in (state, before.state))
        # Without keys or a cursor, equal records are two if the tap goes on from a position.
        is_position = bool(own) and not _TIME.search(own) and stream not in sync.resent
        is_exact = is_position and not (stream in sync.past_state or self.catalog.is_resent(stream))
        repeats = not (is_exact and before.is_exact and own != was)
        version = sync.versions.get(stream, before.version)
        # A version that the tap's state knew has records in earlier runs too.
        is_whole = version != before.version and not re.search(
            rf"\b{re.escape(version or '')}\b", was
        )
        yield Checkpoint(Bookmark(Place(state, is_exact, version), repeats, is_whole))

    def _part(self, state: str | None, stream: str) -> str:
        """What a state says of one stream, as far as the usual layout tells."""
        found = paths.decode(self._tap.config.for_the_tap(state)) if state else None
        if isinstance(found, dict) and isinstance(marks := found.get("bookmarks"), dict):
            found = marks.get(stream) or marks.get(name_of(self.catalog.entries[stream]))
        return encode(found) if found else ""

    def _start(self, context: Context, stream: str, state: str | None) -> Sync:
        states = self._states or dict.fromkeys(self._streams, state)
        is_again = any(stream in each.streams for each in self._syncs)
        streams = [stream] if is_again else [s for s in states if states[s] == state]
        logged = [s for s in states if method_of(self.catalog.entries[s]) == "LOG_BASED"]
        if len({states[each] for each in logged}) > 1:
            raise JobError(
                "its LOG_BASED streams have different states, and a run for some would use up the "
                "log for the others. Start them together with --full-refresh."
            )
        files = {self._flag: self.catalog.selecting(streams)} if self.catalog.is_discovered else {}
        files |= {"state": self._tap.config.for_the_tap(state)} if state else {}
        sync = Sync(context, self._tap, self.catalog, streams, files, self._keys)
        self._syncs.append(context.shared(sync, lambda: closing(sync)))
        return sync
