"""Which fields of a record are the same when its source is read anew."""

from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.records import Records, Streamed
from levada_engine.state.digests import canonical, names_of
from levada_toolkit.columns import Column, columns_of, empty_batch

_SAMPLED = 100


def lasting_fields(records: Records, keys: Sequence[str], now: datetime) -> list[str]:
    """Not the time of the run; nor, where keys tell records apart, links that may be signed."""
    names = names_of(empty_batch(records.schema))
    is_keyed = bool(keys) and set(keys) <= set(names)
    if isinstance(records, Streamed):
        sample = records.first
    elif is_keyed or any(pa.types.is_timestamp(kind) for kind in records.schema.types):
        sample = next(iter(records))
    else:
        return names
    fleeting = {
        column.field.name
        for column in columns_of(sample[:_SAMPLED])
        if _is_now(column.values, now) or (is_keyed and _has_link(column))
    }
    return [name for name in names if name in keys or name not in fleeting] or names


def _is_now(values: pa.Array, now: datetime) -> bool:
    """A round time, as `--now` gives, may as well come from the source."""
    if not (now.microsecond and len(values) and pa.types.is_timestamp(values.type)):
        return False
    stamps = values.cast(pa.timestamp("us", values.type.tz), safe=False).cast(pa.int64())
    exact = pa.scalar(now, pa.timestamp("us", "UTC")).value
    return bool(pc.equal(stamps, exact).true_count == len(values))


def _has_link(column: Column) -> bool:
    return bool(pc.match_substring_regex(canonical(column), r"://\S+\?\S+=").true_count)
