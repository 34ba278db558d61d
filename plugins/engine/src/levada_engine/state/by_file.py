"""`incremental: true`. A file is known by its records; its name and version only save reading."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs
from xxhash import xxh3_128

from levada.contract import Split
from levada.errors import JobError
from levada_engine.running.inputs import lasting_part, stored_name
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.digests import DIGEST, bytes_of, hashed
from levada_engine.state.feeds import FeedState
from levada_engine.state.increment import Increment, Read
from levada_engine.state.index import Flags, Segment
from levada_engine.state.model import LoadedFile, Progress

_IN_DATA_SET = re.compile(r"(=[^/]*/|(^|/)(part-|data_)\d)[^/]*$")


class _File:
    """The digests of one file's records, among those of all that were read."""

    def __init__(self, split: Split, start: int, rows: int, pieces: "_Pieces") -> None:
        self.name, self.version = stored_name(split.name), str(split.version)
        self.start, self.rows, self._pieces = start, rows, pieces
        self.first = self.digest(1) if rows else ""

    def digests(self, skip: int = 0, rows: int | None = None) -> Iterator[pa.Array]:
        return self._pieces.between(
            self.start + skip, self.start + (self.rows if rows is None else rows)
        )

    def digest(self, rows: int) -> str:
        """Of its first records, in order."""
        whole = xxh3_128()
        for digests in self.digests(0, rows):
            whole.update(bytes_of(digests))
        return whole.hexdigest()[:24]

    def begins_with(self, known: LoadedFile) -> bool:
        fits = known.first == self.first and 0 < known.rows <= self.rows
        return fits and known.digest == self.digest(known.rows)


class _Pieces:
    def __init__(self, digests: Scratch) -> None:
        self._digests, self._held = digests, (-1, pa.nulls(0, DIGEST))
        self._ends = list(accumulate(map(len, digests)))

    def between(self, start: int, end: int) -> Iterator[pa.Array]:
        for number, (first, last) in enumerate(zip([0, *self._ends], self._ends, strict=False)):
            if max(first, start) < min(last, end):
                if self._held[0] != number:
                    self._held = number, self._digests[number]
                yield self._held[1][max(start - first, 0) : end - first]


class FileIncrement(Increment):
    def select(self, splits: Sequence[Split], read: Read) -> None:
        if any(split.version is None for split in splits):
            raise JobError(
                "`incremental: true` needs files with a version; "
                "for other sources give `incremental: {field: NAME}`."
            )
        for feed in self.feeds:
            if feed.progress.field or feed.progress.cursor:
                feed.progress, feed.unindexed = Progress(), not feed.upserts
        due = [s for s in splits if self.needs_all or any(_is_due(s, feed) for feed in self.feeds)]
        self._take(reading := read(due, "files"))
        self._hold_back_open_ends()
        assert reading.rows is not None
        pieces, starts = _Pieces(self.contents()), accumulate(reading.rows, initial=0)
        files = [
            _File(split, start, self.valid.count(1, start, start + rows), pieces)
            for split, start, rows in zip(due, starts, reading.rows, strict=False)
        ]
        waiting = {f.name for f, rows in zip(files, reading.rows, strict=True) if f.rows < rows}
        for feed in self.feeds:
            self._choose(feed, files, {stored_name(split.name) for split in splits}, waiting)

    def _choose(
        self, feed: FeedState, files: list[_File], listed: set[str], waiting: set[str]
    ) -> None:
        loaded, feed.order = feed.progress.files, Decimal
        feed.new, fresh = Flags(len(self.valid)), list[tuple[_File, int, Flags]]()
        grown = {f.name for f in files if f.name in loaded and f.begins_with(loaded[f.name])}
        # What has left its name may have moved to another.
        left = {f.name for f in files} - grown | loaded.keys() - listed
        movable: dict[str, list[str]] = {}
        for name in sorted(left & loaded.keys()):
            movable.setdefault(loaded[name].first, []).append(name)
        origins = {name: loaded[name] for name in grown}
        for file in (file for file in files if file.name not in grown):
            names = movable.get(file.first, [])
            if name := next((n for n in names if file.begins_with(loaded[n])), ""):
                names.remove(name)
                origins[file.name] = loaded.pop(name)
        number = max((known.number for known in (*loaded.values(), *origins.values())), default=0)
        for file in files:
            known = origins.get(file.name) or loaded.get(file.name)
            own = known.number if known and known.number else (number := number + 1)
            rows = Flags(b"\1" * file.rows)
            if known and file.name in origins:
                rows[: known.rows] = bytes(known.rows)
            elif known and known.rows > 0 and not feed.upserts:
                rows = self._unknown_rows(feed, file, known)
            had = self._had(feed, file, known)
            feed.new[file.start + had : file.start + file.rows] = rows[had:]
            fresh.append((file, own, rows))
            version = "" if file.name in waiting else file.version
            is_open = bool(version) and file.name in feed.progress.open_ends
            loaded[file.name] = LoadedFile(
                version, own, file.rows, file.first, file.digest(file.rows), is_open
            )
        if not feed.upserts:
            self._follow_rewrites(feed, files, listed)
        if feed.resends:
            feed.new = self.valid
        feed.on_finish = partial(self._finish, feed, fresh)

    def _follow_rewrites(self, feed: FeedState, files: list[_File], listed: set[str]) -> None:
        """In a data set, compacting or replacing moves records to files of other names."""
        loaded, beside = feed.progress.files, dict[str, list[_File]]()
        for file in (file for file in files if _IN_DATA_SET.search(file.name)):
            beside.setdefault(posixpath.dirname(file.name), []).append(file)
        for name in sorted(loaded.keys() - listed) if beside else ():
            if _IN_DATA_SET.search(name) and (own := beside.get(posixpath.dirname(name))):
                known = loaded.pop(name)
                spans = [slice(file.start, file.start + file.rows) for file in own]
                new = Flags(b"".join(feed.new[span] for span in spans))
                pieces = new.chosen(piece for file in own for piece in file.digests())
                is_known = iter(self._delivered(feed, pieces, known))
                for span in spans:
                    feed.new[span] = bytes(flag and not next(is_known) for flag in feed.new[span])

    def _delivered(self, feed: FeedState, pieces: Iterable[pa.Array], known: LoadedFile) -> Flags:
        """Which of these digests that file had."""
        digests = self.context.scratch()
        for piece in pieces:
            digests.add(_within(known.number, piece))
        near = (
            s for s in feed.progress.segments if int(s.low or 0) <= known.number <= int(s.high or 0)
        )
        delivered = (index.read(feed.shelf, segment) for segment in near)
        return index.match(digests, delivered, self.context.scratch)

    def _had(self, feed: FeedState, file: _File, known: LoadedFile | None) -> int:
        """How many of its first records the target has, though not through this feed's index."""
        if known and known.rows < 0:
            unchanged = lasting_part(file.version) == known.version
            feed.unindexed |= not (unchanged or feed.upserts)
            return file.rows if unchanged else 0
        had = 0
        for other in () if feed.upserts or feed.starts_over else feed.others():
            namesake = [other.files[file.name]] if file.name in other.files else []
            for each in other.files.values() if feed.is_first else namesake:
                had = max(had, each.rows if file.begins_with(each) else 0)
        return had

    def _unknown_rows(self, feed: FeedState, file: _File, known: LoadedFile) -> Flags:
        """Of a file that was edited or written anew."""
        found = self._delivered(feed, file.digests(), known)
        last = known.rows - 1
        was_cut = known.is_open and file.rows > last and all(found[:last]) and not found[last]
        if was_cut and not feed.progress.trusted:
            feed.part_ways(f"the last record that was taken from {file.name} has grown since")
        return Flags(b"\1" * file.rows).unless(found)

    def _finish(self, feed: FeedState, fresh: list[tuple[_File, int, Flags]]) -> None:
        for file, _, rows in fresh if feed.dropped else ():
            if any(dropped := Flags((feed.dropped or b"")[file.start : file.start + file.rows])):
                rows[:] = rows.unless(dropped)  # It is read again, as a file that was edited.
                known = feed.progress.files[file.name]
                feed.progress.files[file.name] = structs.replace(known, version="", digest="")
        fresh = [] if feed.upserts else fresh
        pieces = (
            (_within(number, digests), None, str(number))
            for file, number, rows in fresh
            for digests in rows.chosen(file.digests())
            if len(digests)
        )
        feed.progress.trusted = False
        low = min((number for _, number, rows in fresh if any(rows)), default=0)
        feed.add(Segment(0, low=str(low)), pieces)
        feed.compact(lambda _: False)


def _is_due(split: Split, feed: FeedState) -> bool:
    known = feed.progress.files.get(stored_name(split.name))
    return not known or known.version != split.version or known.rows < 0


def _within(number: int, digests: pa.Array) -> pa.Array:
    """Equal records of two files are two records."""
    marked = pc.binary_join_element_wise(b"%d" % number, digests.cast(pa.binary()), b" ")
    return hashed(marked.to_pylist())
