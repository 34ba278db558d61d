"""The reader behind `levada_engine.write`: records that the caller holds."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from attrs import frozen

from levada.contract import Context, Item, Reader, Selection, Split
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.columns import Column, batch_of, columns_of, distinct_names, empty_batch
from levada_toolkit.foreign import interpreted, range_index
from levada_toolkit.projection import needed_columns

_DICTS_PER_BATCH = 16_384


class Held:
    """Keeps the data out of the job's fingerprint and the journal."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __repr__(self) -> str:
        return "<records in memory>"


@frozen
class MemoryReader(Reader):
    """Records that a Python program passes to `levada_engine.write`."""

    records: Any = option(help="Set by `levada_engine.write`.")

    @property
    def fixed_schema(self) -> bool:
        return hasattr(getattr(self.records, "data", None), "__arrow_c_stream__")

    @property
    def is_piped(self) -> bool:
        return True

    def selects(self) -> Selection:
        return Selection("records")

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        if not isinstance(self.records, Held):
            raise LevadaError("the `memory` reader works only through levada_engine.write.")
        data = self.records.data
        if self.fixed_schema:
            yield from self._batches(pa.RecordBatchReader.from_stream(data))
            return
        items = iter([data] if isinstance(data, Mapping) else data)
        while chunk := list(islice(items, 1)):
            if isinstance(chunk[0], pa.RecordBatch):
                yield self._interpreted(chunk[0], [])
                continue
            chunk += islice(items, _DICTS_PER_BATCH)
            if not all(isinstance(record, Mapping) for record in chunk):
                raise LevadaError("records must be Arrow data, a dataframe or dicts.")
            yield chunk

    def _batches(self, stream: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        batches: Iterable[pa.RecordBatch] = stream
        if index := range_index(stream.schema):
            # A table keeps the metadata of its dataframe when rows are taken from it.
            batches = list(stream)
            index = index if len(index.values) == sum(map(len, batches)) else None
        row = 0
        for batch in chain([empty_batch(stream.schema)], batches):
            yield self._interpreted(batch, [index.column(row, len(batch))] if index else [])
            row += len(batch)

    def _interpreted(self, batch: pa.RecordBatch, index: list[Column]) -> pa.RecordBatch:
        columns, needed = columns_of(batch), set(needed_columns(self, batch.schema.names))
        columns = [interpreted(own) if at in needed else own for at, own in enumerate(columns)]
        for field, values in index:
            name = distinct_names([*batch.schema.names, field.name])[-1]
            columns.append(Column(field.with_name(name), values))
        return batch_of(columns, len(batch))


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"memory": MemoryReader}
