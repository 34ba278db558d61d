"""Writes Parquet files."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import IO, Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from attrs import frozen

from levada.contract import Context, Form, Stream
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_parquet.schema import stored
from levada_toolkit.columns import batch_of, columns_of, empty_batch
from levada_toolkit.file_writer import FileWriter
from levada_toolkit.threads import ahead

Compression = Literal["snappy", "zstd", "gzip", "brotli", "lz4", "none"]
_GROUP_ROWS = 122_880
_GROUP_CELLS = 3_000_000
_GROUP_BYTES = 32 << 20
# A column gives up its dictionary once that is this large, so unique values cost little hashing.
_DICTIONARY_BYTES = 64 << 10


@frozen
class ParquetWriter(FileWriter):
    """Write a Parquet file."""

    form: ClassVar[Form] = "nested"
    compression: Compression = option("snappy", help="How the file's pages are compressed.")

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        schema = _stored(empty_batch(stream.schema)).schema
        if stream.rows and not schema.names:
            raise LevadaError("the records have no fields, and Parquet cannot hold such rows.")
        writer = pq.ParquetWriter(
            file,
            schema,
            compression=self.compression,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            store_decimal_as_integer=True,
            write_page_checksum=True,
        )
        with writer, closing(ahead(_row_groups(map(_stored, stream), schema), 1)) as groups:
            for group in groups:
                writer.write_table(group)


def _stored(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch_of(list(map(stored, columns_of(batch))), batch.num_rows)


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Cut by row count, so that the same records give the same bytes however they were batched."""
    limit = min(_GROUP_ROWS, _GROUP_CELLS // max(len(schema), 1))
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        while batch.num_rows:
            held.append(batch.slice(0, limit - rows))
            batch = batch.slice(held[-1].num_rows)
            rows, size = rows + held[-1].num_rows, size + held[-1].nbytes
            if rows == limit or size >= _GROUP_BYTES:
                yield pa.Table.from_batches(held).combine_chunks()
                held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


@hookimpl
def levada_writers() -> dict[str, Any]:
    return {"parquet": ParquetWriter}
