"""Finds out whether somebody has deleted rows from the table of an incremental mirror.

The table rightly lacks some of its source's keys, such as those of rejects. Each run saves how many
it leaves so. If the next finds that more of the same keys are lacking, rows have been lost.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.scratch import Scratch
from levada_engine.state.missed import joined, unknown
from levada_toolkit.columns import columns_of, match_name
from levada_toolkit.forms import as_text
from levada_toolkit.matching import unique
from levada_toolkit.strings import rewritten

Keys = Iterable[pa.RecordBatch]  # As text.


class HeldKeys:
    """Those of the table's rows, before the run."""

    def __init__(self, batches: Iterable[pa.RecordBatch], scratch: Callable[[], Scratch]) -> None:
        self._scratch, self._batches = scratch, scratch()
        for batch in filter(len, batches):
            texts = [as_text(column) for column in columns_of(batch)]
            self._batches.add(pa.record_batch(texts, batch.schema.names))

    def lacking(
        self, names: Sequence[str], wanted: Keys, added: Iterable[pa.Array] = (), removed: Keys = ()
    ) -> int:
        """How many of the `wanted` keys have no row, once some are added and others removed."""
        held, listed = self._kept(chain(self._joined(names), added)), self._kept(texts_of(wanted))
        if (left := self._kept(unknown(listed, held))).rows:
            # A column may spell a key in its own way, as it pads a text or lowers a UUID.
            spare = self._kept(map(_loosely, unknown(held, listed)))
            left = self._kept(unknown(map(_loosely, left), spare)) if spare.rows else left
        found = [*left, *texts_of(removed)]
        return len(unique(pa.concat_arrays(found))) if found else 0

    def _joined(self, names: Sequence[str]) -> Iterable[pa.Array]:
        for batch in self._batches:
            if all(own := [match_name(name, batch.schema.names) for name in names]):
                yield joined(batch.select(own).columns)

    def _kept(self, arrays: Iterable[pa.Array]) -> Scratch:
        kept = self._scratch()
        for each in filter(len, arrays):
            kept.add(each)
        return kept


def texts_of(keys: Keys) -> Iterable[pa.Array]:
    return (joined(batch.columns) for batch in keys)


def _loosely(keys: pa.Array) -> pa.Array:
    from levada_engine.comparing.values import by_value

    parts = pc.split_pattern(keys, "\0")
    values = pc.utf8_lower(by_value(pc.utf8_trim(parts.values, '" ')))
    values = rewritten(values, r"[{}]|\b-", "")
    return pc.binary_join(pa.ListArray.from_arrays(parts.offsets, values), "\0")
