"""Reads Parquet files, a bounded batch at a time."""

import os
from collections.abc import Iterator
from typing import IO, Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq
from attrs import evolve, frozen

from levada.contract import Batch, Context, Item, Reject
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_parquet.schema import invalid_rows, restored
from levada_parquet.writer import Compression
from levada_toolkit.columns import batch_of, columns_of, distinct_names, empty_batch
from levada_toolkit.file_reader import FileReader, compression_of
from levada_toolkit.forms import as_json
from levada_toolkit.json import objects
from levada_toolkit.projection import needed_columns, split_rows

_FIRST_ROWS = 1024
_FIRST_BYTES = 16 << 20
_BATCH_ROWS = 32_768
_BATCH_BYTES = 8 << 20


@frozen
class ParquetReader(FileReader):
    """Read Parquet files."""

    random_access: ClassVar[bool] = True
    extensions: ClassVar[tuple[str, ...]] = ("parquet", "pq")
    compression: Compression | None = option(
        None, help="Not needed for reading: each file names its own."
    )

    @property
    def fixed_schema(self) -> bool:
        # Only a local file is surely one file: Spark names its folders like files.
        return os.path.isfile(self.path) and compression_of(self.path) != "zip"

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        try:
            yield from self._read(file, name)
        except (pa.ArrowException, OSError) as error:
            raise LevadaError(
                f"{name} cannot be read as Parquet: {str(error).strip().rstrip('.')}. "
                "Check that the file is whole and of this format."
            ) from None

    def _read(self, file: IO[bytes], name: str) -> Iterator[Item]:
        parquet = _opened_exactly(file, name)
        schema = parquet.schema_arrow
        names = distinct_names(schema.names)
        chosen = self._chosen(names)
        names, row = [names[index] for index in chosen], 1
        if self.fields or not parquet.metadata.num_rows:  # A wrong field then fails unread.
            yield from _items(empty_batch(schema).select(chosen), names, name, row)
        for batch in _batches(parquet, chosen):
            yield from _items(batch, names, name, row)
            row += batch.num_rows

    def _chosen(self, names: list[str]) -> list[int]:
        """All columns where a field counts them, or names none, so that the error lists them."""
        narrow = self.fields and all(
            not field.position and needed_columns(evolve(self, fields=[field]), names)
            for field in self.fields
        )
        return needed_columns(self, names) if narrow else list(range(len(names)))


def _items(batch: pa.RecordBatch, names: list[str], file: str, first: int) -> Iterator[Item]:
    batch.validate(full=True)  # Arrow's reader takes it on trust that text is UTF-8.
    columns = list(map(restored, columns_of(batch), names))
    batch, origin = batch_of(columns, batch.num_rows), f"{file}, row"
    reasons = {row: why for column in columns for row, why in invalid_rows(column).items()}
    if not reasons:
        yield Batch(batch, origin, first)
        return
    rows = sorted(reasons)
    good, bad = split_rows(batch, rows)
    plain = [as_json(c._replace(field=c.field.remove_metadata())) for c in columns_of(bad)]
    for row, raw in zip(rows, objects(names, plain, len(rows)).to_pylist(), strict=True):
        yield Reject(raw, reasons[row], f"{origin} {first + row}")
    yield Batch(good, origin, [first + row for row in range(len(batch)) if row not in reasons])


def _open(file: IO[bytes], int96_unit: str = "us") -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        pre_buffer=False,
        buffer_size=1 << 16,
        page_checksum_verification=True,
        arrow_extensions_enabled=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _leaves(parquet: pq.ParquetFile) -> list[int]:
    """For each column of the file, the top-level field that it is a part of."""
    return [
        index
        for index, field in enumerate(parquet.schema_arrow)
        for _ in range(_leaf_count(field.type))
    ]


def _leaf_count(arrow: pa.DataType) -> int:
    arrow = getattr(arrow, "storage_type", arrow)
    return sum(_leaf_count(arrow.field(index).type) for index in range(arrow.num_fields)) or 1


def _batches(parquet: pq.ParquetFile, fields: list[int]) -> Iterator[pa.RecordBatch]:
    # By index, since names may repeat or hold dots.
    wanted = set(fields)
    leaves = [leaf for leaf, field in enumerate(_leaves(parquet)) if field in wanted]
    # A dictionary hides how large its values are once repeated, so the last batch is a guide too.
    rows = 0
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        # No value is larger than its row group.
        rows = rows or min(_FIRST_ROWS, _FIRST_BYTES // max(group.total_byte_size, 1)) or 1
        most = _rows_per_batch(group.num_rows, group.total_byte_size)
        for batch in parquet.reader.iter_batches(min(rows, most), [index], leaves, False):
            rows = min(
                _rows_per_batch(batch.num_rows, sum(map(_plain_size, batch.columns))), rows * 32
            )
            parquet.reader.set_batch_size(min(rows, most))
            yield batch


def _plain_size(values: pa.Array) -> int:
    if not isinstance(values, pa.DictionaryArray):
        return int(values.get_total_buffer_size())
    return int(values.dictionary.nbytes * len(values) // max(len(values.dictionary), 1))


def _rows_per_batch(rows: int, size: int) -> int:
    """How many such rows make a batch."""
    return min(max(rows * _BATCH_BYTES // max(size, 1), 1), _BATCH_ROWS)


def _opened_exactly(file: IO[bytes], name: str) -> pq.ParquetFile:
    """Spark's old timestamps overflow as nanoseconds, and may lose digits as microseconds."""
    micros = _open(file)
    old = [index for index, leaf in enumerate(micros.schema) if leaf.physical_type == "INT96"]
    if not old:
        return micros
    fields = sorted(set(map(_leaves(micros).__getitem__, old)))
    finer = wider = False
    pairs = zip(_batches(micros, fields), _batches(_open(file, "ns"), fields), strict=True)
    for coarse, fine in pairs:
        try:
            finer |= not coarse.cast(fine.schema).equals(fine)
        except pa.ArrowInvalid:
            wider = True
    if finer and wider:
        raise LevadaError(
            f"{name} has INT96 timestamps with nanoseconds and others outside the years 1678 to "
            "2261, which no one type holds. Write the file again with microsecond timestamps."
        )
    return _open(file, "ns" if finer else "us")


@hookimpl
def levada_readers() -> dict[str, Any]:
    return {"parquet": ParquetReader}
