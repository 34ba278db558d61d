"""Sets of delivered records: digests in segments on a shelf, matched in flat memory.

Two records that are equal are still two records, so a digest matches as often as it is there.
"""

import os
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, structs

from levada_engine.running.scratch import Scratch
from levada_engine.state.digests import DIGEST, SIZE, bytes_of, packed
from levada_engine.state.shelves import Shelf

SEGMENT_ROWS = 32_768  # With both digests 1 MB, which every server takes as one value.
INLINE_ROWS = 16
_COUNTED_AT_ONCE = 400_000


class Segment(Struct, frozen=True, omit_defaults=True):
    rows: int
    key: str = ""  # On the shelf; else the digests are in `inline`.
    inline: str = ""
    identity: str = ""  # Which fields a second digest of each record covers, if it has one.
    fields: int = 0  # Which of its feed's lists of fields the records had.
    low: str | None = None  # The range of their cursors.
    high: str | None = None


class Flags(bytearray):
    """A 0 or 1 for each row of a table."""

    @classmethod
    def of(cls, masks: Iterable[pa.Array]) -> "Flags":
        flags = cls()
        for mask in (mask for mask in masks if len(mask)):
            flags += mask.fill_null(False).cast(pa.uint8()).buffers()[1][: len(mask)]
        return flags

    def mask(self, start: int = 0, rows: int | None = None) -> pa.Array:
        data = bytes(self[start : None if rows is None else start + rows])
        return pa.Array.from_buffers(pa.uint8(), len(data), [None, pa.py_buffer(data)]).cast("bool")

    def either(self, other: "Flags") -> "Flags":
        return Flags.of([pc.or_(self.mask(), other.mask())])

    def both(self, other: "Flags") -> "Flags":
        return Flags.of([pc.and_(self.mask(), other.mask())])

    def unless(self, other: "Flags") -> "Flags":
        return Flags.of([pc.and_not(self.mask(), other.mask())])

    def beside(self, pieces: Iterable[pa.Array]) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Each array or batch with its rows' flags."""
        start = 0
        for piece in pieces:
            yield piece, self.mask(start, len(piece))
            start += len(piece)

    def chosen(self, pieces: Iterable[pa.Array]) -> Iterator[pa.Array]:
        if 0 not in self:
            return iter(pieces)
        return (piece.filter(mask) for piece, mask in self.beside(pieces))


def read(shelf: Shelf, segment: Segment, identities: bool = False) -> pa.Array:
    data = packed(b64decode(shelf.require(segment.key) if segment.key else segment.inline))
    return data[segment.rows :] if identities else data[: segment.rows]


def write(shelf: Shelf, like: Segment, contents: pa.Array, identities: pa.Array = None) -> Segment:
    data = bytes_of(contents) + (bytes_of(identities) if like.identity else b"")
    text, key = b64encode(data).decode(), ""
    if len(contents) > INLINE_ROWS:
        shelf.put(key := f"digests:{os.urandom(12).hex()}", text)
    return structs.replace(like, rows=len(contents), key=key, inline="" if key else text)


def write_all(shelf: Shelf, digests: Iterable[pa.Array]) -> list[Segment]:
    """As few segments as hold these digests of contents."""
    segments, held = [], packed(b"")
    for more in digests:
        # Arrow's first allocation in a thread is costly, and a request has only one array.
        held = pa.concat_arrays([held, more]) if len(held) else more
        while len(held) >= SEGMENT_ROWS:
            segments.append(write(shelf, Segment(0), held[:SEGMENT_ROWS]))
            held = held[SEGMENT_ROWS:]
    return [*segments, write(shelf, Segment(0), held)] if len(held) else segments


def merged(shelf: Shelf, segments: Sequence[Segment], like: Segment) -> Segment:
    def joined(identities: bool) -> pa.Array:
        return pa.concat_arrays([read(shelf, segment, identities) for segment in segments])

    return write(shelf, like, joined(False), joined(True) if like.identity else None)


def keys_of(segments: Iterable[Segment]) -> set[str]:
    return {segment.key for segment in segments if segment.key}


def match(
    incoming: Scratch,
    known: Iterable[pa.Array],
    scratch: Callable[[], Scratch],
    matched: Flags | None = None,
) -> Flags:
    """The rows whose digests are known. Those already `matched` have the first claim on them."""
    found = Flags(matched or incoming.rows)
    if incoming.rows <= SEGMENT_ROWS:  # A night's few records, against years of them.
        wanted = pa.concat_arrays([pa.nulls(0, DIGEST), *incoming])
        known = (digests.filter(pc.is_in(digests, wanted)) for digests in known)
    held = scratch()
    for digests in known:
        held.add(digests)
    parts = min(-(-held.rows // _COUNTED_AT_ONCE), 256)
    if held.rows <= SEGMENT_ROWS < incoming.rows:  # A few known ones, against a whole table.
        wanted, among = pa.concat_arrays([pa.nulls(0, DIGEST), *held]), scratch()
        for digests in incoming:
            among.add(pc.if_else(pc.is_in(digests, wanted), digests, pa.scalar(None, DIGEST)))
        incoming = among
    for part in range(parts):
        left = Counter(chain.from_iterable(_share(d, part, parts)[1] for d in held))
        for claimed in (1, 0) if matched else (0,):
            start = 0
            for digests in incoming:
                for row, digest in zip(*_share(digests, part, parts), strict=True):
                    if left.get(digest) and found[start + row] == claimed:
                        left[digest] -= 1
                        found[start + row] = 1
                start += len(digests)
    held.close()
    return found


def _share(digests: pa.Array, part: int, parts: int) -> tuple[list[int], list[bytes]]:
    """The rows and digests that belong to one of so many parts."""
    own = digests.is_valid()
    if parts > 1 and len(digests):
        table = bytes(first % parts == part for first in range(256))
        own = pc.and_(own, Flags(bytes_of(digests)[::SIZE].translate(table)).mask())
    return pc.indices_nonzero(own).to_pylist(), digests.filter(own).cast(pa.binary()).to_pylist()
