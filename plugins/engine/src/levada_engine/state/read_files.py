"""The files that a run has read, as the digests of their records."""

from base64 import b64decode, b64encode
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs
from xxhash import xxh3_128

from levada.contract import Split
from levada_engine.running.inputs import stored_name
from levada_engine.running.scratch import Scratch
from levada_engine.state.digests import DIGEST, SIZE, bytes_of, packed
from levada_engine.state.model import LoadedFile

MARK_SIZE = 6  # A mark is the start of a record's digest.
# By the golden ratio, so that they reach each part of a file and no edit has their period.
_SAMPLED = [n * 0.618034 % 1 for n in range(16)]


class ReadFile:
    """The digests of one file's records, among those of all that were read."""

    def __init__(self, split: Split, start: int, rows: int, pieces: "Pieces") -> None:
        self.name, self.version = stored_name(split.name), str(split.version)
        self.start, self.rows, self._pieces = start, rows, pieces
        self.span = slice(start, start + rows)
        self.first = self.digest(1) if rows else ""

    def digests(self, rows: int | None = None) -> Iterator[pa.Array]:
        return self._pieces.between(self.start, self.start + (self.rows if rows is None else rows))

    def digest(self, rows: int) -> str:
        """Of its first records, in order."""
        whole = xxh3_128()
        for digests in self.digests(rows):
            whole.update(bytes_of(digests))
        return whole.hexdigest()[:24]

    def begins_with(self, known: LoadedFile) -> bool:
        fits = known.first == self.first and 0 < known.rows <= self.rows
        return fits and known.digest == self.digest(known.rows)

    def marks(self) -> Iterator[pa.Array]:
        return (pc.binary_slice(digests, 0, MARK_SIZE) for digests in self.digests())

    def sample(self) -> str:
        places, marks, start = {int(self.rows * share) for share in _SAMPLED}, set[bytes](), 0
        for digests in self.digests():
            data, end = bytes_of(digests), start + len(digests)
            offsets = ((place - start) * SIZE for place in places if start <= place < end)
            marks.update(data[offset : offset + MARK_SIZE] for offset in offsets)
            start = end
        return b64encode(b"".join(sorted(marks))).decode()

    def lacking(self, known: LoadedFile) -> LoadedFile:
        """That file, with a sample of only those of its records that this one has not."""
        left = sample_of(known)
        for marks in self.marks():
            left = left.filter(pc.invert(pc.is_in(left, marks)))
        return structs.replace(known, sample=b64encode(b"".join(left.to_pylist())).decode())


def sample_of(*files: LoadedFile) -> pa.Array:
    return packed(b"".join(b64decode(known.sample) for known in files), MARK_SIZE)


class Pieces:
    def __init__(self, digests: Scratch) -> None:
        self._digests, self._held = digests, (-1, pa.nulls(0, DIGEST))
        self._ends = list(accumulate(map(len, digests)))

    def between(self, start: int, end: int) -> Iterator[pa.Array]:
        number = bisect_right(self._ends, start)
        while start < end:
            if self._held[0] != number:
                self._held = number, self._digests[number]
            digests, last = self._held[1], self._ends[number]
            if (first := last - len(digests)) < last:
                yield digests[start - first : end - first]
            start, number = last, number + 1
