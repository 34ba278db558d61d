"""The times that a mirror keeps beside the records: when a row was deleted, or a version held."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Stream
from levada.errors import LevadaError
from levada_sql.database import Column
from levada_toolkit.capture import COMMITTED_AT
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import match_name
from levada_toolkit.fit import fit

VALID_FROM, VALID_TO = "_valid_from", "_valid_to"
_INSTANT = pa.timestamp("us", "UTC")
_FINEST = datetime(2000, 1, 1, microsecond=1, tzinfo=UTC)  # For a new column to have room for.


class Stamped:
    """A stream with more fields: VALID_FROM holds the run's instant, and any other is null.

    Where the batches have COMMITTED_AT, the instant moves on with that.
    """

    def __init__(self, stream: Stream, names: Sequence[str], instant: datetime) -> None:
        self._stream, self.instant = stream, instant
        self.tick = timedelta(microseconds=1)
        self._types = dict.fromkeys(names, _INSTANT)
        self._given = [n for name in names if (n := match_name(name, stream.schema.names))]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def schema(self) -> pa.Schema:
        own = [field for field in self._stream.schema if field.name not in self._given]
        return pa.schema([*own, *self._types.items()]) if own else self._stream.schema

    def leave_out(self, name: str) -> None:
        if (found := match_name(name, self._stream.schema.names)) and found not in self._given:
            self._given.append(found)

    def fit(self, types: Mapping[str, pa.DataType]) -> None:
        self._stream.fit({name: to for name, to in types.items() if name not in self._types})
        self._types |= {name: to for name, to in types.items() if name in self._types}

    def instants(self, name: str, rows: int) -> pa.Array:
        """As that field's column takes them."""
        return pa.repeat(self._fitted(name, pa.array([self.instant], _INSTANT))[0], rows)

    def _starts(self, batch: pa.RecordBatch) -> pa.Array:
        if COMMITTED_AT not in batch.schema.names:
            return self.instants(VALID_FROM, batch.num_rows)
        tick, earliest = self.tick // timedelta(microseconds=1), pa.scalar(self.instant, _INSTANT)
        micros = pc.multiply(pc.divide(batch[COMMITTED_AT].view(pa.int64()), tick), tick)
        times = pc.cumulative_max(micros, start=earliest.value).view(_INSTANT)
        self.instant = times[-1].as_py()
        return self._fitted(VALID_FROM, times)

    def _fitted(self, name: str, values: pa.Array) -> pa.Array:
        to = self._types[name]
        if pa.types.is_timestamp(to) and not to.tz:  # It gets the time in UTC.
            values = values.cast(pa.timestamp("us"))
        fitted, misfits = fit(Data(pa.field(name, values.type), values), to)
        if misfits:
            raise LevadaError(f'column "{name}" has to hold a timestamp: {misfits[0]}.')
        return fitted.values

    def scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if names and names[0] in self._types:
            return iter([pa.record_batch([pa.array([_FINEST], _INSTANT)], list(names))])
        return self._stream.scan(names)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._stream:
            batch, rows = batch.drop_columns(self._given), batch.num_rows
            for name, to in self._types.items():
                values = self._starts(batch) if name == VALID_FROM else pa.nulls(rows, to)
                batch = batch.append_column(name, values)
            yield batch


def tick_of(columns: Sequence[Column]) -> timedelta:
    places = min(6 if column.places is None else min(column.places, 6) for column in columns)
    return timedelta(microseconds=10 ** (6 - places))


def next_instant(now: datetime, latest: Sequence[Any], columns: Sequence[Column]) -> datetime:
    """Later than all that a table has, whatever the clock says, and as exact as its columns."""
    tick, epoch = tick_of(columns), datetime(1970, 1, 1, tzinfo=UTC)
    after = [_parsed(each) + tick for each in latest if each is not None]
    return epoch + (max([now, *after]) - epoch) // tick * tick


def _parsed(value: Any) -> datetime:
    try:
        found = datetime.fromisoformat(value.decode() if isinstance(value, bytes) else str(value))
    except ValueError:
        raise LevadaError(f'a version has the time "{value}", which no run can follow.') from None
    return found if found.tzinfo else found.replace(tzinfo=UTC)
