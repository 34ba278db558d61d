"""Records that all have the skeleton of the first, so that their joints need only be compared."""

from array import array
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.json.skeletons.joints import (
    MOST_JOINTS,
    PUNCTUATION,
    Path,
    Place,
    joint_of,
    places_in,
)
from levada_toolkit.json.skeletons.pieces import Pieces, plus, strings
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import byte_string, bytes_at

_CLOSED_ARRAY = lazy(rb"^[\s\[\],]*\]")
_NO_START, _NO_END = b" \t\r\n", b"{[,: \t\r\n"


class Piece(NamedTuple):
    """It has no value of its own if its joint opens an object."""

    lead: bytes
    has_value: bool
    joint: bytes

    @property
    def between_records(self) -> bytes:
        return self.joint[joint_of(self.joint).marks.rindex(b"}") + 1 :]


def first_pieces(data: bytes, at: int, first_key: str) -> list[Piece]:
    """Those of the first record, if the next begins like it and no string looks like a key."""
    found, depth = list[Piece](), 1
    while len(found) < MOST_JOINTS and (end := data.find(b'":', at)) >= 0:
        rest = data[at:end].lstrip()
        value = rest.rpartition(b'"')[0].rstrip(PUNCTUATION)
        # An array is left to the value, as it is empty in some records and null in others.
        text = _CLOSED_ARRAY.sub(b"", rest[len(value) :])
        if b'"' not in text or (joint := joint_of(text)).key is None:
            break
        found.append(Piece(data[at - 2 : end - len(rest)], text != rest, text))
        depth, at = depth + joint.descent, end + 2
        if depth == 1 and joint.opens:
            return found if joint.key == first_key else []
    return []


class Alike(NamedTuple):
    pieces: Pieces
    usual: list[Piece]
    values: list[pa.Array]  # For each usual piece, any value before its joint in every record.
    layouts: list[dict[Path, Place]]
    rows: int

    @classmethod
    def of(cls, pieces: Pieces, first_key: str, usual: list[Piece]) -> "Alike | None":
        if not usual or len(pieces) % len(usual):
            return None
        every, values = strings(pieces.cuts, pieces.buffer).view(pa.binary()), []
        firsts, (lead, *others) = pa.arange(0, len(pieces), len(usual)), {p.lead for p in usual}
        if others or (lead != b'":' and pc.starts_with(every, lead).false_count):
            return None
        for index, (_, has_value, joint) in enumerate(usual):
            found = every[index:].take(firsts)
            if pc.ends_with(found, joint).false_count:
                return None
            if not has_value and found.total_values_length != len(found) * len(lead + joint):
                return None
            values.append(pc.binary_slice(found, len(lead), -len(joint)) if has_value else None)
        if not _are_bare(pieces, usual):
            return None
        layout = places_in(first_key, tuple(joint_of(piece.joint) for piece in usual))
        return cls(pieces, usual, values, [layout], len(pieces) // len(usual))

    def values_at(self, path: Path) -> pa.Array:
        (first, last, extra), usual, cuts = self.layouts[0][path], self.usual, self.pieces.cuts
        if first == last and not extra:
            return self.values[first].view(pa.string())
        starts = cuts.take(pa.arange(first, len(cuts) - 1, len(usual)))
        ends = cuts.take(pa.arange(last + 1, len(cuts), len(usual)))
        return self.pieces.texts(
            plus(starts, len(usual[first].lead)), plus(ends, extra - len(usual[last].joint))
        )


def _are_bare(pieces: Pieces, usual: list[Piece]) -> bool:
    """Else a value has white space around it, or a joint's brace is not the one that it seems."""
    backs = array("i", [len(piece.joint) + 1 if piece.has_value else 0 for piece in usual])
    repeated = pa.py_buffer(backs * (len(pieces) // len(usual)))
    lasts = pc.subtract(
        pieces.cuts[1:], pa.Array.from_buffers(pa.int32(), len(pieces), [None, repeated])
    )
    for places, marks in (plus(pieces.cuts[:-1], len(usual[0].lead)), _NO_START), (lasts, _NO_END):
        if any(map(byte_string(bytes_at(pieces.buffer, places)).__contains__, marks)):
            return False
    return True
