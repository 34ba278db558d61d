"""A checksum of the rows that a writer took, which proves later that its target has just those.

The target can then stand for a spool. Each column is summed, so the rows' order plays no part, and
that costs a small part of what a digest of each row would.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.spool import writing_the_spool
from levada_toolkit.strings import content


class Tally:
    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch] = ()) -> None:
        self.schema, self._lock = schema, threading.Lock()
        self.sums = [0] * (1 + 2 * len(schema))
        for batch in batches:
            self.add(batch)

    @staticmethod
    def covers(schema: pa.Schema) -> bool:
        """Whether it can sum these columns, and find them in a target that ignores case."""
        flat = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_string, pa.types.is_binary)
        are_distinct = len({*map(str.casefold, schema.names)}) == len(schema)
        return are_distinct and all(any(is_a(field.type) for is_a in flat) for field in schema)

    def add(self, batch: pa.RecordBatch, sign: int = 1) -> None:
        """From any thread. With -1, the rows are taken back."""
        columns = [batch[name] for name in self.schema.names]
        found = [len(batch), *(own.null_count for own in columns), *map(_sum, columns)]
        with self._lock:
            self.sums = [so_far + sign * n for so_far, n in zip(self.sums, found, strict=True)]

    def save(self, path: Path) -> None:
        with writing_the_spool():
            path.write_bytes(msgspec.json.encode([bytes(self.schema.serialize()), self.sums]))

    @classmethod
    def saved(cls, path: Path) -> Self | None:
        with suppress(OSError, ValueError, msgspec.DecodeError):  # A power cut may have spoilt it.
            schema, sums = msgspec.json.decode(path.read_bytes(), type=tuple[bytes, list[int]])
            tally = cls(pa.ipc.read_schema(pa.py_buffer(schema)))
            tally.sums = sums
            return tally
        return None


def _sum(values: pa.Array) -> int:
    """Of its bytes, or of its 32-bit words where each value has whole ones."""
    values = values.drop_null() if values.null_count else values
    if not len(values) or pa.types.is_boolean(values.type):
        return int(values.true_count) if len(values) else 0
    if values.type in (pa.string(), pa.binary()):
        data, word = pa.py_buffer(content(values)), pa.uint8()
    else:
        width = values.type.byte_width
        data = values.buffers()[1].slice(values.offset * width, len(values) * width)
        word = pa.uint8() if width % 4 else pa.uint32()
    words = pa.Array.from_buffers(word, len(data) // word.byte_width, [None, data])
    return int(pc.sum(words, min_count=0).as_py())
