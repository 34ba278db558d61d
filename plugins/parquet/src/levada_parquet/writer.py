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
from levada_parquet.schema import declared, stored
from levada_toolkit.columns import Column, batch_of, columns_of, empty_batch, marked, row_groups
from levada_toolkit.file_writer import TIME_AS_TEXT, FileWriter, TypedFiles
from levada_toolkit.foreign import with_leaves
from levada_toolkit.threads import ahead

Compression = Literal["snappy", "zstd", "gzip", "brotli", "lz4", "none"]
_GROUP_ROWS = 122_880
_FEW_ROWS = 8192  # Such a file has nothing to prepare while another group is encoded.
_GROUP_CELLS = 3_000_000
_GROUP_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 20
# A column gives up its dictionary once that is this large, so unique values cost little hashing.
_DICTIONARY_BYTES = 64 << 10


@frozen
class ParquetWriter(FileWriter, TypedFiles):
    """Write a Parquet file."""

    form: ClassVar[Form] = "nested"
    extensions: ClassVar[tuple[str, ...]] = ("parquet", "pq", "parq")
    compression: Compression = option("snappy", help="How the file's pages are compressed.")
    portable_types: bool = option(
        True, help="In a data set, use types that Spark reads wherever no value changes."
    )

    @property
    def rejects_late(self) -> bool:
        return False

    def fields_of(self, file: IO[bytes]) -> list[pa.Field]:
        options = {"arrow_extensions_enabled": True, "coerce_int96_timestamp_unit": "us"}
        return list(
            map(declared, columns_of(empty_batch(pq.ParquetFile(file, **options).schema_arrow)))
        )

    def portable(self, field: pa.Field) -> pa.Field:
        if not self.portable_types:
            return field
        if pa.types.is_time(field.type):
            return marked(field.with_type(pa.string()), kind="time", native=TIME_AS_TEXT)
        return with_leaves(Column(field, pa.nulls(0, field.type)), _as_spark_reads).field

    def encode(self, context: Context, stream: Stream, file: IO[bytes]) -> None:
        schema = _stored(empty_batch(stream.schema)).schema
        if stream.rows and not schema.names:
            raise LevadaError("the records have no fields, and Parquet cannot hold such rows.")
        # Each page that went straight to a Python file would wait for the GIL.
        sink = pa.BufferedOutputStream(pa.PythonFile(file, "w"), _BUFFER_BYTES)
        try:
            self._encode(schema, stream, sink)
        finally:
            sink.detach()

    def _encode(self, schema: pa.Schema, stream: Stream, sink: pa.NativeFile) -> None:
        writer = pq.ParquetWriter(
            sink,
            schema,
            compression=self.compression,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            store_decimal_as_integer=True,
            write_page_checksum=True,
        )
        # Cut by row count, so that the same records give the same bytes however they were batched.
        most = min(_GROUP_ROWS, _GROUP_CELLS // max(len(schema), 1))
        cut = row_groups(map(_stored, stream), most, _GROUP_BYTES)
        is_small = stream.rows is not None and stream.rows < _FEW_ROWS
        with writer, closing((each for each in cut) if is_small else ahead(cut, 1)) as groups:
            for group in groups:
                writer.write_table(group)
                sink.flush()


def _as_spark_reads(leaf: Column) -> pa.Array:
    arrow = leaf.field.type
    if pa.types.is_timestamp(arrow) and arrow.unit == "ns":
        return pa.nulls(0, pa.timestamp("us", arrow.tz))
    if pa.types.is_decimal256(arrow):
        return pa.nulls(0, pa.decimal128(38, min(arrow.scale, 38 if arrow.precision <= 38 else 20)))
    if pa.types.is_time(arrow) or isinstance(arrow, pa.UuidType):
        return pa.nulls(0, pa.string())
    return leaf.values


def _stored(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch_of(list(map(stored, columns_of(batch))), batch.num_rows)


@hookimpl
def levada_writers() -> dict[str, Any]:
    return {"parquet": ParquetWriter}
