"""A digest of the rows that a writer took, which proves later that its target has just those.

The target can then stand for a spool, if it gives its rows back in the order in which they came.
Digesting whole columns costs a small part of what a digest of each row would.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from levada_engine.running.spool import writing_the_spool
from levada_toolkit.strings import content_buffer


class Tallied(NamedTuple):
    schema: pa.Schema
    digest: bytes

    def save(self, path: Path) -> None:
        with writing_the_spool():
            path.write_bytes(msgspec.json.encode([bytes(self.schema.serialize()), self.digest]))

    @classmethod
    def saved(cls, path: Path) -> Self | None:
        with suppress(OSError, ValueError, msgspec.DecodeError):  # A power cut may have spoilt it.
            schema, digest = msgspec.json.decode(path.read_bytes(), type=tuple[bytes, bytes])
            return cls(pa.ipc.read_schema(pa.py_buffer(schema)), digest)
        return None


class Tally:
    """Add the rows in their order. How they are cut into batches plays no part."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._rows = schema, 0
        self._columns = {name: (xxh3_128(), xxh3_128(), xxh3_128()) for name in schema.names}

    @staticmethod
    def covers(schema: pa.Schema) -> bool:
        """Whether it can digest these columns, and find them in a target that ignores case."""
        flat = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_string, pa.types.is_binary)
        are_distinct = len({*map(str.casefold, schema.names)}) == len(schema)
        return are_distinct and all(any(is_a(field.type) for is_a in flat) for field in schema)

    def add(self, batch: pa.RecordBatch) -> None:
        for name, (nulls, lengths, data) in self._columns.items() if len(batch) else ():
            if (values := batch[name]).null_count:
                rows = pa.arange(self._rows, self._rows + len(batch))
                nulls.update(_bytes_of(rows.filter(values.is_null())))
                values = values.drop_null()
            if values.type in (pa.string(), pa.binary()):
                lengths.update(_bytes_of(pc.binary_length(values)))
                data.update(content_buffer(values))
            else:
                data.update(_bytes_of(values))
        self._rows += len(batch)

    def result(self) -> Tallied:
        digests = (each.digest() for column in self._columns.values() for each in column)
        return Tallied(self._schema, xxh3_128(b"".join(digests)).digest())


def _bytes_of(values: pa.Array) -> pa.Buffer | bytes:
    values = values.cast(pa.uint8()) if pa.types.is_boolean(values.type) else values
    width = values.type.byte_width
    return values.buffers()[1].slice(values.offset * width, len(values) * width) if values else b""
