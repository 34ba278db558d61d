"""Writes Parquet files."""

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
from levada_toolkit.columns import batch_of, columns_of, empty_batch, row_groups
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
        # Cut by row count, so that the same records give the same bytes however they were batched.
        most = min(_GROUP_ROWS, _GROUP_CELLS // max(len(schema), 1))
        cut = row_groups(map(_stored, stream), most, _GROUP_BYTES)
        with writer, closing(ahead(cut, 1)) as groups:
            for group in groups:
                writer.write_table(group)


def _stored(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch_of(list(map(stored, columns_of(batch))), batch.num_rows)


@hookimpl
def levada_writers() -> dict[str, Any]:
    return {"parquet": ParquetWriter}
