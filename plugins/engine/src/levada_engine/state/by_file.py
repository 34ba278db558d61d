"""`incremental: true`. A file is known by its records; its name and version only save reading."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import accumulate, count

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from levada.contract import Split
from levada.errors import JobError
from levada_engine.running.inputs import lasting_part, stored_name
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.digests import hashed
from levada_engine.state.feeds import FeedState
from levada_engine.state.gone_files import Gone, GoneFiles
from levada_engine.state.increment import Increment, Read
from levada_engine.state.index import Flags, Segment
from levada_engine.state.model import LoadedFile, Progress
from levada_engine.state.read_files import Pieces, ReadFile
from levada_toolkit.file_reader import FileReader

_IN_DATA_SET = re.compile(r"(=[^/]*/|(^|/)(part-|data_)\d)[^/]*$")
_FEW = 8  # So many records of a large file may be those of a small one by chance.
_TRIES = 2  # How many files that share records only by chance are compared with a new one.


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
        pieces, starts = Pieces(self.contents()), accumulate(reading.rows, initial=0)
        files = [
            ReadFile(split, start, self.valid.count(1, start, start + rows), pieces)
            for split, start, rows in zip(due, starts, reading.rows, strict=False)
        ]
        waiting = {f.name for f, rows in zip(files, reading.rows, strict=True) if f.rows < rows}
        for feed in self.feeds:
            feed.new, feed.order = Flags(len(self.valid)), Decimal
            if files:
                self._choose(feed, files, {stored_name(split.name) for split in splits}, waiting)
            else:
                feed.on_finish = partial(self._finish, feed, {})

    @property
    def _similar(self) -> str:
        return self.reader.similar_files if isinstance(self.reader, FileReader) else ""

    def _choose(
        self, feed: FeedState, files: list[ReadFile], listed: set[str], waiting: set[str]
    ) -> None:
        loaded, former = feed.progress.files, feed.progress.former
        highest = max((known.number for known in (*loaded.values(), *former.values())), default=0)
        origins, gone = self._trace(feed, files, listed)
        fresh = {file: self._unknown_rows(feed, file, origins.get(file)) for file in files}
        for file, rows in fresh.items():
            had = self._had(feed, file, origins.get(file) or loaded.get(file.name))
            feed.new[file.start + had : file.span.stop] = rows[had:]
        if not (feed.upserts or self._similar == "new"):
            self._follow_rewrites(feed, files, listed, gone)
            for old, heirs in self._heirs(feed, files, gone).items() if self._similar else ():
                _check_last_record(feed, heirs[0], old.known, self._inherit(feed, old, heirs, gone))
        numbers = count(highest + 1)
        for file in files:
            version = "" if file.name in waiting else file.version
            before = None if feed.upserts else loaded.get(file.name)
            if before and before.rows > 0 and not file.begins_with(before):
                former[file.name] = before
            loaded[file.name] = LoadedFile(
                version,
                origins[file].number if file in origins else next(numbers),
                file.rows,
                file.first,
                file.digest(file.rows),
                is_open=bool(version) and file.name in feed.progress.open_ends,
                sample="" if feed.upserts else file.sample(),
            )
        if feed.resends:
            feed.new = self.valid
        feed.on_finish = partial(self._finish, feed, fresh)

    def _trace(
        self, feed: FeedState, files: list[ReadFile], listed: set[str]
    ) -> tuple[dict[ReadFile, LoadedFile], GoneFiles]:
        """The loaded file that each one goes on from, and those that are unaccounted for."""
        loaded = feed.progress.files
        named = {file: loaded[file.name] for file in files if file.name in loaded}
        origins = {file: known for file, known in named.items() if file.begins_with(known)}
        rewritten = [file for file in named if file not in origins]
        loaded.update({file.name: file.lacking(named[file]) for file in rewritten})
        left = sorted(loaded.keys() - listed | {file.name for file in rewritten})
        gone = GoneFiles(feed.progress, left, heeds_names=self._similar != "same")
        if self._similar != "new":
            moved = ((file, gone.renamed_to(file)) for file in files if file not in origins)
            origins |= {file: known for file, known in moved if known}
            edited = ((file, loaded.get(file.name)) for file in rewritten if file not in origins)
            origins |= {file: known for file, known in edited if known and known.number}
        return origins, gone

    def _unknown_rows(self, feed: FeedState, file: ReadFile, known: LoadedFile | None) -> Flags:
        rows = Flags(b"\1" * file.rows)
        if known and not known.dropped and file.begins_with(known):
            rows[: known.rows] = bytes(known.rows)
        elif known and not feed.upserts:
            found = self._delivered(feed, self._marked(file.digests(), known), known)
            _check_last_record(feed, file, known, found)
            return rows.unless(found)
        return rows

    def _had(self, feed: FeedState, file: ReadFile, known: LoadedFile | None) -> int:
        """How many of its first records the target has, though not through this feed's index."""
        if known and known.rows < 0:
            unchanged = lasting_part(file.version) == known.version
            feed.unindexed |= not (unchanged or feed.upserts)
            return file.rows if unchanged else 0
        had = 0
        for other in () if feed.upserts or feed.starts_over else feed.others():
            namesake = [other.files[file.name]] if file.name in other.files else []
            for each in other.files.values() if feed.is_first else namesake:
                had = max(had, each.rows if not each.dropped and file.begins_with(each) else 0)
        return had

    def _follow_rewrites(
        self, feed: FeedState, files: list[ReadFile], listed: set[str], gone: GoneFiles
    ) -> None:
        """In a data set, compacting or replacing moves records to files of other names."""
        loaded, beside = feed.progress.files, dict[str, list[ReadFile]]()
        for file in (file for file in files if _IN_DATA_SET.search(file.name)):
            beside.setdefault(posixpath.dirname(file.name), []).append(file)
        for name in sorted(loaded.keys() - listed) if beside else ():
            if _IN_DATA_SET.search(name) and (heirs := beside.get(posixpath.dirname(name))):
                self._inherit(feed, Gone(name, loaded[name]), heirs, gone)

    def _heirs(
        self, feed: FeedState, files: list[ReadFile], gone: GoneFiles
    ) -> dict[Gone, list[ReadFile]]:
        """The files that repeat most of one that is gone. Only the job can say what they are."""
        heirs: dict[Gone, list[ReadFile]] = {}
        for file, candidates in gone.sampled_in([f for f in files if 1 in feed.new[f.span]]):
            tries = _TRIES
            for each in candidates:
                if shared := self._shared_beyond_chance(feed, file, each.known):
                    if self._similar != "same":
                        raise _two_readings(file, each, shared)
                    heirs.setdefault(each, []).append(file)
                elif not (tries := tries - 1):
                    break
        return heirs

    def _shared_beyond_chance(self, feed: FeedState, file: ReadFile, known: LoadedFile) -> int:
        """How many new records that file had too, if they are most of the smaller one's."""
        digests = self._marked(_new_digests(feed, [file]), known)
        found = self._delivered(feed, digests, known)
        shared, size = found.count(1), min(known.rows - known.dropped, max(digests.rows, 2 * _FEW))
        if shared < 2 or 2 * shared <= size:
            return 0
        # A record that recurs within a file is as likely to recur in another.
        some = next(piece for piece in found.chosen(digests) if len(piece)).unique()

        def times(pieces: Iterable[pa.Array]) -> int:
            return sum(pc.is_in(piece, some).true_count for piece in pieces)

        repeats = max(times(digests), times(_indexed(feed, known))) - len(some)
        return shared if 2 * shared > size + repeats * shared / times(found.chosen(digests)) else 0

    def _inherit(self, feed: FeedState, old: Gone, heirs: list[ReadFile], gone: GoneFiles) -> Flags:
        """Leaves out the records that have moved from that file to these, and says which."""
        gone.forget(old)
        digests = self._marked(_new_digests(feed, heirs), old.known)
        found = self._delivered(feed, digests, old.known)
        is_known = iter(found)
        for file in heirs:
            feed.new[file.span] = bytes(flag and not next(is_known) for flag in feed.new[file.span])
        return found

    def _delivered(self, feed: FeedState, digests: Scratch, known: LoadedFile) -> Flags:
        """Which of these marked digests that file had."""
        return index.match(digests, _indexed(feed, known), self.context.scratch)

    def _marked(self, pieces: Iterable[pa.Array], known: LoadedFile) -> Scratch:
        """As that file's index would hold them."""
        digests = self.context.scratch()
        for piece in pieces:
            digests.add(_within(known.number, piece))
        return digests

    def _finish(self, feed: FeedState, fresh: dict[ReadFile, Flags]) -> None:
        loaded = feed.progress.files
        for file, rows in fresh.items() if feed.dropped else ():
            if some := (dropped := Flags((feed.dropped or b"")[file.span])).count(1):
                rows[:] = rows.unless(dropped)
                loaded[file.name] = structs.replace(loaded[file.name], version="", dropped=some)
        numbered = [] if feed.upserts else [(f, loaded[f.name].number, fresh[f]) for f in fresh]
        pieces = (
            (_within(number, digests), None, str(number))
            for file, number, rows in numbered
            for digests in rows.chosen(file.digests())
            if len(digests)
        )
        feed.progress.trusted = False
        low = min((number for _, number, rows in numbered if any(rows)), default=0)
        feed.add(Segment(0, low=str(low)), pieces)
        feed.compact(lambda _: False)


def _is_due(split: Split, feed: FeedState) -> bool:
    known = feed.progress.files.get(stored_name(split.name))
    return not known or known.version != split.version or known.rows < 0


def _new_digests(feed: FeedState, files: list[ReadFile]) -> Iterator[pa.Array]:
    for file in files:
        yield from Flags(feed.new[file.span]).chosen(file.digests())


def _indexed(feed: FeedState, known: LoadedFile) -> Iterator[pa.Array]:
    """The segments that hold that file's records, among others."""
    for segment in feed.progress.segments:
        if int(segment.low or 0) <= known.number <= int(segment.high or 0):
            yield index.read(feed.shelf, segment)


def _within(number: int, digests: pa.Array) -> pa.Array:
    """Equal records of two files are two records."""
    marked = pc.binary_join_element_wise(b"%d" % number, digests.cast(pa.binary()), b" ")
    return hashed(marked.to_pylist())


def _check_last_record(feed: FeedState, file: ReadFile, known: LoadedFile, found: Flags) -> None:
    last = known.rows - 1
    was_cut = known.is_open and len(found) > last and all(found[:last]) and not found[last]
    if was_cut and not feed.progress.trusted:
        feed.part_ways(f"the last record that was taken from {file.name} has grown since")


def _two_readings(file: ReadFile, gone: Gone, shared: int) -> JobError:
    return JobError(
        f"{file.name} has {shared:,} records that were loaded from {gone.name}, which is gone or "
        "has been rewritten. If they are the same records, as in a file that was renamed and "
        "edited, give the reader `similar_files: same` to add only the others. If it is a new "
        "file, such as the next snapshot, `similar_files: new` adds all of it."
    )
