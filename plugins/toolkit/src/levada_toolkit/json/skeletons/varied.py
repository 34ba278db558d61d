"""Records of several skeletons, as when keys are missing or objects are null."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.json.skeletons.joints import (
    MOST_JOINTS,
    PUNCTUATION,
    Irregular,
    Joint,
    Path,
    Place,
    joint_of,
    places_in,
)
from levada_toolkit.json.skeletons.pieces import (
    MOST_SPACES,
    SPACE,
    Pieces,
    number,
    numbers,
    plus,
    strings,
)
from levada_toolkit.strings import bytes_at, offsets_of

_NOT_QUOTES = bytes(byte for byte in range(256) if byte != ord('"'))
_FEW_JOINTS, _SLOWNESS = 256, 16  # Python takes that many times as long over one as a parser.


class Varied:
    """Raises Irregular if there are so many skeletons that a parser is quicker."""

    def __init__(self, pieces: Pieces, first_key: str) -> None:
        self._pieces, self._joints = pieces, _joint_starts(pieces)
        found = pieces.texts(self._joints, pieces.cuts[1:]).view(pa.binary()).dictionary_encode()
        if len(found.dictionary) > MOST_JOINTS:
            raise Irregular
        joints, labels = list(map(joint_of, found.dictionary.to_pylist())), found.indices
        bounds = _record_bounds(joints, labels)
        self.rows, self._firsts = len(bounds) - 1, bounds[:-1]
        self.layouts, self._choices = _layouts(first_key, joints, labels, bounds)
        self._starts = _value_starts(pieces)
        self._plain = pieces.spans(self._starts, pc.max_element_wise(self._starts, self._joints))
        self._plain_firsts = pc.add(self._firsts, self._firsts)

    def values_at(self, path: Path) -> pa.Array:
        places = [layout.get(path) for layout in self.layouts]
        if all(p is None or (p.first == p.last and not p.extra) for p in places):
            twice = self._by_record([place and 2 * place.first for place in places])
            return self._plain.take(pc.add(self._plain_firsts, twice))
        given = zip(*(place or [None] * len(Place._fields) for place in places), strict=True)
        first, last, extra = map(self._by_record, given)
        starts = self._starts.take(pc.add(self._firsts, first))
        ends = pc.add(self._joints.take(pc.add(self._firsts, last)), extra)
        steps = pc.if_else(starts.is_valid(), number(2), number(None))
        spans = self._pieces.spans(starts.drop_null(), ends.drop_null())
        return spans.take(pc.cumulative_sum(steps, start=number(-2), skip_nulls=True))

    def _by_record(self, by_layout: Sequence[int | None]) -> pa.Array | pa.Scalar:
        if len(set(by_layout)) == 1:
            return number(by_layout[0])
        return numbers(by_layout).take(self._choices)


def _joint_starts(pieces: Pieces) -> pa.Array:
    keyless = pc.ascii_rtrim(strings(_from_zero(pieces.cuts), pieces.buffer), _NOT_QUOTES)
    # Each ends in its key's opening quote, which this hands to the front of the next.
    shifted = strings(plus(offsets_of(keyless)[1:], -1), keyless.buffers()[2])
    lengths = pc.binary_length(pc.ascii_rtrim(shifted, PUNCTUATION))
    return pc.add(plus(pieces.cuts[:-1], -1), lengths)


def _value_starts(pieces: Pieces) -> pa.Array:
    starts = plus(pieces.cuts[:-1], len('":'))
    for _ in range(MOST_SPACES):
        if not (blank := pc.less_equal(bytes_at(pieces.buffer, starts), SPACE)).true_count:
            return starts
        starts = pc.add(starts, blank.cast(pa.int32()))
    raise Irregular


def _record_bounds(joints: list[Joint], labels: pa.Array) -> pa.Array:
    """A record ends at a joint that opens an object at the outermost depth."""
    depths = pc.cumulative_sum(numbers([joint.descent for joint in joints]).take(labels))
    outermost = numbers([0 if joint.opens else len(labels) for joint in joints]).take(labels)
    lasts = pc.indices_nonzero(pc.equal(depths, outermost)).cast(pa.int32())
    if not len(lasts) or lasts[-1].as_py() != len(labels) - 1:
        raise Irregular
    return _from_zero(plus(lasts, 1))


def _layouts(
    first_key: str, joints: list[Joint], labels: pa.Array, bounds: pa.Array
) -> tuple[list[dict[Path, Place]], pa.Array]:
    """The distinct ones in the order of their first records, and which one each record has."""
    offsets = pc.multiply(bounds, number(labels.type.byte_width))
    skeletons = strings(offsets, labels.buffers()[1]).view(pa.binary()).dictionary_encode()
    # A record's first key is in the last joint of the one before.
    keys = pa.array([first_key, *(joint.key for joint in joints)], pa.string()).dictionary_encode()
    first_keys = keys.indices.take(_from_zero(plus(labels.take(plus(bounds[1:-1], -1)), 1)))
    kinds = pc.multiply(skeletons.indices, pa.scalar(len(keys), pa.int64()))
    kinds, names = pc.add(kinds, first_keys).dictionary_encode(), keys.dictionary.to_pylist()
    if len(kinds.dictionary) * len(labels) // len(kinds) > len(labels) // _SLOWNESS + _FEW_JOINTS:
        raise Irregular
    distinct = [memoryview(each).cast("i") for each in skeletons.dictionary.to_pylist()]
    layouts = [
        places_in(names[key], tuple(map(joints.__getitem__, distinct[skeleton])))
        for skeleton, key in (divmod(kind, len(keys)) for kind in kinds.dictionary.to_pylist())
    ]
    return layouts, kinds.indices


def _from_zero(values: pa.Array) -> pa.Array:
    return pa.concat_arrays([numbers([0]), values])
