"""Whether a source is still the one that a feed's cursor came from."""

from collections.abc import Iterable, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh32_hexdigest

from levada_engine.state.digests import canonical
from levada_engine.state.model import Anchor
from levada_toolkit.columns import columns_of

ANCHORS = 8
_FIELDS, _MANY = 32, 3
_LINK = r"://|\?[\w-]+="
# `altered`: the same records, though none is as it was. `other`: their keys name other records.
Verdict = Literal["same", "altered", "other", "unknown"]


def anchors_of(
    batch: pa.RecordBatch, keys: pa.Array, cursors: pa.Array, fields: Sequence[str]
) -> list[Anchor]:
    """`keys` are digests. Links are left out, as they may be signed anew for each reply."""
    cells = {}
    for column in (column for column in columns_of(batch) if column.field.name in fields):
        texts = canonical(column)
        if not pc.match_substring_regex(texts, _LINK).true_count:
            cells[column.field.name] = texts.to_pylist()
    return [
        Anchor(
            key.hex(),
            cursor,
            {
                name: xxh32_hexdigest(texts[row].encode())
                for name, texts in cells.items()
                if texts[row] is not None
            },
        )
        for row, (key, cursor) in enumerate(zip(keys.to_pylist(), cursors.to_pylist(), strict=True))
    ]


def telling(anchors: list[Anchor]) -> list[Anchor]:
    """With the fields that tell these records apart, such as a name but not a status, if any do."""
    cells = {
        name: [anchor.fields.get(name) for anchor in anchors]
        for name in (anchors[0].fields if anchors else ())
    }
    filled = [name for name in cells if None not in cells[name]]
    names = [name for name in filled if len(set(cells[name])) == len(anchors)] or filled
    return [Anchor(a.key, a.cursor, {n: a.fields[n] for n in names[:_FIELDS]}) for a in anchors]


def verdict(
    saved: Sequence[Anchor], found: Iterable[Anchor], keyed: bool, strict: bool, went_back: bool
) -> Verdict:
    """For a read in which no record is as it was delivered.

    Without keys, a record is `found` by its cursor. If `strict`, a key alone proves nothing.
    """
    pairs = [(old, new) for new in found for old in saved if old.key == new.key]
    if not pairs:
        return "unknown"
    if keyed and not (strict and saved[0].fields):
        return "same"
    tell_apart = len({next(iter(old.fields.values()), "") for old in saved}) == len(saved)
    # One field may agree by chance, among few records, or because it is made from the key.
    agrees = any if tell_apart and not (strict and (went_back or len(saved) < _MANY)) else all
    shared = [
        [new.fields[name] == cell for name, cell in old.fields.items() if name in new.fields]
        for old, new in pairs
    ]
    if any(same and agrees(same) for same in shared):
        return "same" if keyed or len(saved) == 1 else "altered"
    return "other" if keyed or (strict and tell_apart and any(map(any, shared))) else "unknown"
