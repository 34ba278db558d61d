"""The fields by which a record is known again after its content has changed."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada.shape import Field
from levada_engine.running.records import without_position
from levada_engine.state.cursor import Cursor
from levada_engine.state.digests import digests_of
from levada_engine.state.feeds import FeedState
from levada_toolkit.columns import Column, batch_of, columns_of, empty_batch, source_key
from levada_toolkit.projection import Projection
from levada_toolkit.strings import only

OWN_ID = ("id", "_id", "uuid")
_AN_ID = re.compile(r"(?i:(.*[_ .])?(id|seq))|.*[a-z]I[dD]")


def primary_key(schema: pa.Schema) -> list[str]:
    return sorted(source_key(schema))


def stated_keys(feed: FeedState, schema: pa.Schema) -> list[str]:
    """Those that the job or the source names, if any."""
    named = [] if feed.route.transforms else list(feed.route.writer.record_keys)
    keys = (named if feed.upserts else []) or feed.route.reader.keys or primary_key(schema) or named
    return sorted(keys) if has_fields(schema, keys) else []


def likely_keys(schema: pa.Schema, cursor: Cursor) -> list[str]:
    """For records without stated keys: their id, or failing that, the cursor alone."""
    return own_id(schema) or [cursor.name]


def own_id(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if name.lower() in OWN_ID][:1]


def is_id(name: str) -> bool:
    return bool(_AN_ID.fullmatch(name))


def has_fields(schema: pa.Schema, names: Sequence[str]) -> bool:
    try:
        _projection(names).apply(without_position(empty_batch(schema)))
    except LevadaError:
        return False
    return True


def identify(
    keys: Sequence[str], cursor: Cursor | None, batch: pa.RecordBatch, mask: pa.Array = None
) -> pa.Array:
    """Digests of the keys, and of the cursor if one is given. Null where all of them are."""
    keys = [key for key in keys if not cursor or key != cursor.name]
    columns = columns_of(_projection(keys).apply(without_position(batch))[0]) if keys else []
    if cursor:
        columns.append(Column(pa.field("\0", pa.string()), cursor.of(batch).untyped()))
    chosen = batch_of(columns, batch.num_rows)
    digests = digests_of(chosen, chosen.schema.names, mask)
    return only(pc.not_equal(digests, digests_of(chosen, (), None)[0]), digests)


def _projection(keys: Sequence[str]) -> Projection:
    return Projection([Field(name=key) for key in keys])
