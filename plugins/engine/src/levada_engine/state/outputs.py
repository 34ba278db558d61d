"""What transforms make of new records.

A filter drops records that another selection wants. So where two selections transform differently,
they overlap only in the results that both have made of one source record.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.digests import DIGEST, digests_of, hashed, names_of
from levada_engine.state.feeds import FeedState
from levada_engine.state.index import Flags, Segment
from levada_engine.state.model import Progress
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


def delivered_by_others(feed: FeedState, outputs: Scratch) -> Flags:
    """Of equal records, the target has as many as the feed that has met the most."""

    def near(progress: Progress, segments: list[Segment]) -> Iterator[pa.Array]:
        return (index.read(feed.shelf, segment) for segment in feed.near(progress, segments))

    found, scratch, own = Flags(outputs.rows), feed.context.scratch, feed.progress
    if others := [] if feed.starts_over else list(feed.others(alike=False)):
        met, earlier = scratch(), own.outputs if feed.route.transforms else own.segments
        for digests in chain(near(own, earlier), outputs):
            met.add(digests)
        for other in others:
            known = index.match(met, near(other, other.outputs), scratch)
            found = found.either(Flags(known[len(known) - len(found) :]))
    return found


def _span(positions: pa.Array) -> tuple[int, int]:
    return pc.min(positions).as_py(), pc.max(positions).as_py()
