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
_FIELDS = 32
# `altered`: the same records, though none is as it was. `other`: their keys name other records.
Verdict = Literal["same", "altered", "other", "unknown"]


def anchors_of(
    batch: pa.RecordBatch, keys: pa.Array, cursors: pa.Array, fields: Sequence[str]
) -> list[Anchor]:
    """`keys` are digests. Links are left out, as they may be signed anew for each reply."""
    cells = {}
    for column in (column for column in columns_of(batch) if column.field.name in fields):
        texts = canonical(column)
        if not pc.match_substring(texts, "://").true_count:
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
    """With only the fields that tell these records apart, such as a name but not a status."""
    names = [
        name
        for name in (anchors[0].fields if anchors else ())
        if len({anchor.fields.get(name) for anchor in anchors} - {None}) == len(anchors)
    ]
    return [Anchor(a.key, a.cursor, {n: a.fields[n] for n in names[:_FIELDS]}) for a in anchors]


def verdict(saved: Sequence[Anchor], found: Iterable[Anchor], keyed: bool, strict: bool) -> Verdict:
    """For a read in which no record is as it was delivered.

    Without keys, a record is `found` by its cursor. If `strict`, a key alone proves nothing.
    """
    pairs = [(old, new) for new in found for old in saved if old.key == new.key]
    if not pairs:
        return "unknown"
    if keyed and not (strict and saved[0].fields):
        return "same"
    if any(old.fields.items() & new.fields.items() for old, new in pairs):
        return "same" if keyed or len(saved) == 1 else "altered"
    return "other" if keyed else "unknown"
