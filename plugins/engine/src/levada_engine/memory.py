"""The reader behind `levada_engine.write`: records that the caller holds."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import pyarrow as pa
from attrs import frozen

from levada.contract import Context, Item, Reader, Selection, Split
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.columns import empty_batch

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
            stream = pa.RecordBatchReader.from_stream(data)
            yield empty_batch(stream.schema)
            yield from stream
            return
        items = iter([data] if isinstance(data, Mapping) else data)
        while chunk := list(islice(items, 1)):
            if isinstance(chunk[0], pa.RecordBatch):
                yield chunk[0]
                continue
            chunk += islice(items, _DICTS_PER_BATCH)
            if not all(isinstance(record, Mapping) for record in chunk):
                raise LevadaError("records must be Arrow data, a dataframe or dicts.")
            yield chunk


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"memory": MemoryReader}
