"""What transforms make of new records.

A filter drops records that another selection wants. So where two selections transform differently,
they overlap only in the results that both have made of one source record.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.scratch import Scratch
from levada_engine.state.digests import DIGEST, digests_of, hashed, names_of
from levada_toolkit.columns import POSITION
from levada_toolkit.file_reader import FILE_NAME


def output_digests(records: Iterable[pa.RecordBatch], sources: Scratch) -> Iterator[pa.Array]:
    """Of each record together with its source record, which `sources` has by position."""
    spans = [_span(batch[POSITION]) for batch in sources]
    for batch in (batch for batch in records if batch.num_rows):
        (first, last), origins = _span(batch[POSITION]), pa.nulls(batch.num_rows, DIGEST)
        for number, (low, high) in enumerate(spans):
            if low <= last and first <= high:
                piece = sources[number]
                rows = pc.index_in(batch[POSITION], piece[POSITION])
                origins = pc.coalesce(origins, piece["digest"].take(rows))
        own = digests_of(batch, names_of(batch, [FILE_NAME]))
        pairs = pc.binary_join_element_wise(
            origins.cast("binary"), own.cast("binary"), b"", null_handling="skip"
        )
        # An unchanged record keeps its digest, as in a selection that has no transforms.
        unchanged = pc.equal(origins, own).fill_null(False)
        yield pc.if_else(unchanged, own, hashed(pairs.to_pylist()))


def _span(positions: pa.Array) -> tuple[int, int]:
    return pc.min(positions).as_py(), pc.max(positions).as_py()
