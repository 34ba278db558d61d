"""Cuts JSON records into columns, at every depth at once, with Arrow's kernels.

Thousands of records share a few skeletons, so Python reads only those, and the values are
copied by their offsets. Every key is found, and so is every brace that opens an object with
keys. A closing brace that was missed would leave the last record open, which is checked.
"""

import sys
from collections import defaultdict

from levada_toolkit.columns import MAX_CELLS, Column, expanded, json_field
from levada_toolkit.json.skeletons.alike import Alike, first_pieces
from levada_toolkit.json.skeletons.joints import Irregular, Path, joint_of
from levada_toolkit.json.skeletons.pieces import Pieces
from levada_toolkit.json.skeletons.varied import Varied
from levada_toolkit.patterns import lazy

__all__ = ["Irregular", "cut"]

# Beyond these a parser is quicker: each column has a fixed cost, and arrays it merely skips.
BYTES_FOR_A_PIECE, MOST_PIECES_FOR_A_CELL = 12 << 10, 2
_START = lazy(rb'\[?\s*(\{\s*"(?!:)[^"]*)":')
_END = lazy(rb"\s*\]?\s*")


def cut(data: bytes, deep: bool, most_keys: int) -> tuple[int, list[Column]]:
    """The number of records in a valid array or sequence, and their columns. Raises Irregular."""
    start, end = _START.match(data), data.rfind(b"}") + 1
    if not start or not _END.fullmatch(data, end) or sys.byteorder != "little":
        raise Irregular
    if (first_key := joint_of(start[1]).key) is None:
        raise Irregular
    usual = first_pieces(data, start.end(), first_key)
    if len(data) < len(usual) * BYTES_FOR_A_PIECE:
        raise Irregular
    # With the start of one more record, the last ends like the others.
    following = usual[-1].between_records if usual else b',{"'
    pieces = Pieces(b"".join((memoryview(data)[start.start(1) : end], following, b'":')))
    records = Alike.of(pieces, first_key, usual) or Varied(pieces, first_key)
    paths = dict.fromkeys(p for layout in records.layouts for p in layout if deep or len(p) == 1)
    keys = defaultdict[Path, list[Path]](list)
    for path in paths:
        keys[path[:-1]].append(path)
    if len(keys[()]) > most_keys or records.rows * len(paths) > max(MAX_CELLS, len(data)):
        raise Irregular
    if len(pieces) > records.rows * len(paths) * MOST_PIECES_FOR_A_CELL:
        raise Irregular
    return records.rows, _columns(records, keys, ())


def _columns(records: Alike | Varied, keys: dict[Path, list[Path]], parent: Path) -> list[Column]:
    """No closure, as one that calls itself would keep the block until the next collection."""
    columns = []
    for path in keys[parent]:
        own = Column(json_field(path[-1]), records.values_at(path))
        columns.append(expanded(own, _columns(records, keys, path)) if path in keys else own)
    return columns
