"""Loaded files that have left their names, and the files that they may have become."""

import posixpath
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.inputs import lasting_part
from levada_engine.state.model import LoadedFile, Progress
from levada_engine.state.read_files import ReadFile, sample_of

_DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d[-_./]?(?:0[1-9]|1[0-2])(?:[-_./T :]?\d\d)*"
    r"|\d\d?[-_.]?\d\d?[-_.]?20\d\d(?!\d)(?:[-_.T :]\d\d)*|1\d{9})"
)
_LATEST = 8  # Of the files that have had one record, so many are tried.
_MARKS_AT_ONCE = 1_000_000


class Gone(NamedTuple):
    name: str
    known: LoadedFile


class GoneFiles:
    def __init__(self, progress: Progress, left: Iterable[str], heeds_names: bool) -> None:
        self._progress, self._heeds_names = progress, heeds_names
        named = [*progress.former.items(), *((name, progress.files[name]) for name in left)]
        # By number, a file's place in the order of loading.
        self._all = dict.fromkeys(
            sorted((Gone(*each) for each in named if each[1].rows > 0), key=_number)
        )
        self._by_first = defaultdict[str, list[Gone]](list)
        for gone in self._all:
            self._by_first[gone.known.first].append(gone)

    def forget(self, gone: Gone) -> None:
        """Other files stand for it from now on."""
        self._all.pop(gone, None)
        for files in (self._progress.files, self._progress.former):
            if files.get(gone.name) == gone.known:
                del files[gone.name]

    def renamed_to(self, file: ReadFile) -> LoadedFile | None:
        """The one whose records it begins with, which is forgotten."""
        for gone in (alike := self._by_first[file.first]):
            is_other = self._is_of_another_date(file, gone) or self._is_a_stranger(file, gone)
            may_be = not is_other or _has_same_time(file, gone.known)
            if may_be and gone.name != file.name and file.begins_with(gone.known):
                alike.remove(gone)
                self.forget(gone)
                return gone.known
        return None

    def sampled_in(self, files: Sequence[ReadFile]) -> Iterator[tuple[ReadFile, list[Gone]]]:
        """For each, those with which it shares a sampled record, the likeliest first."""
        if not (files and self._all and (shared := self._shared_marks(files))):
            return
        owners = defaultdict[bytes, deque[Gone]](lambda: deque(maxlen=_LATEST))
        for gone in self._all:
            for mark in shared.intersection(sample_of(gone.known).to_pylist()):
                owners[mark].append(gone)
        for file in files:
            marks = {
                mark for each in file.marks() for mark in shared.intersection(each.to_pylist())
            }
            hits = Counter(gone for mark in marks for gone in owners[mark])
            ranked = sorted(hits, key=lambda gone: (hits[gone], _number(gone), gone.name))
            yield file, [gone for gone in ranked[::-1] if self._may_have_become(file, gone)]

    def _shared_marks(self, files: Sequence[ReadFile]) -> set[bytes]:
        sample, shared = sample_of(*(gone.known for gone in self._all)), set[bytes]()
        for marks in _joined(marks for file in files for marks in file.marks()):
            shared.update(marks.filter(pc.is_in(marks, sample)).unique().to_pylist())
        return shared

    def _may_have_become(self, file: ReadFile, gone: Gone) -> bool:
        if self._is_of_another_date(file, gone):  # Unless it looks like an export that only grows.
            return file.rows > gone.known.rows and file.begins_with(gone.known)
        return gone.name != file.name

    def _is_a_stranger(self, file: ReadFile, gone: Gone) -> bool:
        """To what a file held before an earlier rewrite. A rotated file keeps its name's stem."""
        if not self._heeds_names or self._progress.former.get(gone.name) != gone.known:
            return False
        stem = posixpath.basename(gone.name).partition(".")[0]
        return not re.match(rf"{re.escape(stem)}[\W_]", posixpath.basename(file.name))

    def _is_of_another_date(self, file: ReadFile, gone: Gone) -> bool:
        """Whether each name has a date or time that the other lacks."""
        if not self._heeds_names:
            return False
        new, old = _dates(file.name), _dates(gone.name)
        new, old = _finest(new - old), _finest(old - new)
        return _has_other(new, old) and _has_other(old, new)


def _number(gone: Gone) -> int:
    return gone.known.number


@lru_cache(maxsize=1 << 16)
def _dates(name: str) -> frozenset[str]:
    return frozenset(re.sub(r"\D", "", date) for date in _DATE.findall(name))


def _finest(dates: frozenset[str]) -> frozenset[str]:
    """The folder 2026-03 would otherwise stand for each of its days."""
    return frozenset(a for a in dates if not any(b.startswith(a) for b in dates - {a}))


def _has_other(dates: frozenset[str], others: frozenset[str]) -> bool:
    return any(not any(a.startswith(b) or b.startswith(a) for b in others) for a in dates)


def _has_same_time(file: ReadFile, known: LoadedFile) -> bool:
    """A local file keeps it when it is renamed. Other versions may only stand for content."""
    return lasting_part(known.version) == lasting_part(file.version) != file.version


def _joined(pieces: Iterable[pa.Array]) -> Iterator[pa.Array]:
    held, rows = [], 0
    for piece in pieces:
        held.append(piece)
        if (rows := rows + len(piece)) >= _MARKS_AT_ONCE:
            yield pa.concat_arrays(held)
            held, rows = [], 0
    if held:
        yield pa.concat_arrays(held)
