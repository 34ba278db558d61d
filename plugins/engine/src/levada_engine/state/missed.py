"""Finds out whether a source has keys that its cursor has passed over, as after a restore."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Column
from levada_toolkit.fit import fit
from levada_toolkit.forms import native_text

_AT_ONCE = 2_000_000


def fitted(texts: pa.Array, to: pa.DataType) -> pa.Array:
    """Stored keys as a type; null where it cannot hold them."""
    if to == texts.type:
        return texts
    if pa.types.is_temporal(to):  # Between two SQLite databases, a time travels as JSON.
        texts = pc.ascii_trim(texts, '"')
    return fit(Column(pa.field("", texts.type), texts), to)[0][1]


def joined(arrays: Sequence[pa.Array]) -> pa.Array:
    """One text for each key that is whole."""
    texts = [each if each.type == pa.string() else native_text(each) for each in arrays]
    return (pc.binary_join_element_wise(*texts, "\0") if texts[1:] else texts[0]).drop_null()


def _gathered(arrays: Iterable[pa.Array]) -> Iterator[pa.ChunkedArray]:
    held = list[pa.Array]()
    for each in arrays:
        held.append(each)
        if sum(map(len, held)) >= _AT_ONCE:
            yield pa.chunked_array(held)
            held = []
    yield pa.chunked_array(held, pa.string())


def unknown(listed: Iterable[pa.Array], known: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """A part of each at a time, so `known` is gone through several times."""
    for left in _gathered(listed):
        for some in _gathered(known):
            left = left.filter(pc.invert(pc.is_in(left, some))) if len(left) else left
        yield from filter(len, left.chunks)
