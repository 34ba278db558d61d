"""Reads Parquet files, a bounded batch at a time."""

import os
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, ClassVar, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from attrs import evolve, frozen

from levada.contract import Batch, Context, Item, Reject
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_parquet.schema import invalid_rows, restored
from levada_parquet.stored_types import (
    conversions,
    converted,
    exact_texts,
    leaf_owners,
    leaves_of,
    nanoseconds_past,
)
from levada_parquet.writer import Compression
from levada_toolkit.columns import Column, batch_of, columns_of, distinct_names, empty_batch
from levada_toolkit.file_reader import FileReader
from levada_toolkit.foreign import UnknownType, interpreted, range_index
from levada_toolkit.forms import as_json, is_simple
from levada_toolkit.json import objects
from levada_toolkit.projection import needed_columns, split_rows

_SMALL_BYTES = 256 << 10
_FIRST_ROWS = 1024
_FIRST_BYTES = 16 << 20
_BATCH_ROWS = 32_768
_BATCH_BYTES = 8 << 20
_MOST_MICROS = 2**63 // 1000 - 1  # That still fit as nanoseconds.


@frozen
class ParquetReader(FileReader):
    """Read Parquet files."""

    random_access: ClassVar[bool] = True
    decodes_quickly: ClassVar[bool] = True
    extensions: ClassVar[tuple[str, ...]] = ("parquet", "pq", "parq")
    in_tables: ClassVar[bool] = True
    compression: Compression | None = option(
        None, help="Not needed for reading: each file names its own."
    )

    @property
    def fixed_schema(self) -> bool:
        # Only a local file is surely one file: Spark names its folders like files.
        return os.path.isfile(self.path) and not self.archive_of(self.path)

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        try:
            yield from self._read(context, file, name)
        except (pa.ArrowException, OSError) as error:
            raise LevadaError(
                f"{name} cannot be read as Parquet: {str(error).strip().rstrip('.')}. "
                "Check that the file is whole and of this format."
            ) from None

    def _read(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        parquet = _open(file := _in_memory_if_small(file))
        schema = parquet.schema_arrow
        index = range_index(schema)
        if index and len(index.values) != parquet.metadata.num_rows:
            context.warn(
                f'{name}: its index "{index.name}" is left out, since the file describes it for '
                "another number of rows. Write the file with `index=True`."
            )
            index = None
        names = distinct_names([*schema.names, *([index.name] if index else [])])
        chosen = self._chosen(names)
        names, index = [names[at] for at in chosen], index if len(schema) in chosen else None
        fields, row = [at for at in chosen if at < len(schema)], 0
        try:
            if not (index or self.fields) and _is_as_stored(parquet, schema, names):
                for batch in _batches(parquet, fields):
                    _require_valid(batch.columns)
                    yield Batch(batch.replace_schema_metadata(), f"{name}, row", row + 1)
                    row += len(batch)
                return
            checked = [chosen[at] for at in needed_columns(self, names)]
            for columns, rows in _columns(file, parquet, fields, checked, bool(self.fields)):
                columns += [index.column(row, rows)] if index else []
                yield from _items(columns, rows, names, name, row + 1)
                row += rows
        except UnknownType as error:
            raise LevadaError(f"{name}: {error}") from None

    def _chosen(self, names: list[str]) -> list[int]:
        """All columns where a field counts them, or names none, so that the error lists them."""
        narrow = self.fields and all(
            not field.position and needed_columns(evolve(self, fields=[field]), names)
            for field in self.fields
        )
        return needed_columns(self, names) if narrow else list(range(len(names)))


def _in_memory_if_small(file: IO[bytes]) -> IO[bytes]:
    """Each read from a Python file waits for the GIL."""
    file.seek(0, os.SEEK_END)
    if file.tell() > _SMALL_BYTES:
        return file
    file.seek(0)
    return cast(IO[bytes], pa.BufferReader(file.read()))


def _is_as_stored(parquet: pq.ParquetFile, schema: pa.Schema, names: list[str]) -> bool:
    """Whether it has rows, and none of its columns needs another name, type or check."""
    if not (parquet.metadata.num_rows and names and names == schema.names and is_simple(schema)):
        return False
    if any(field.metadata for field in schema):
        return False
    leaves = list(range(len(names)))
    return not (_int96(parquet, leaves) or conversions(parquet, leaves))


def _int96(parquet: pq.ParquetFile, leaves: list[int]) -> list[int]:
    schema = parquet.schema
    return [leaf for leaf in leaves if schema.column(leaf).physical_type == "INT96"]


def _columns(
    file: IO[bytes], parquet: pq.ParquetFile, fields: list[int], needed: list[int], declare: bool
) -> Iterator[tuple[list[Column], int]]:
    """The columns of each batch, and its rows. With `declare`, the first has none."""
    schema = parquet.schema_arrow
    owned: dict[int, list[int]] = {field: [] for field in fields}
    for leaf, field in enumerate(leaf_owners(schema)):
        owned.get(field, []).append(leaf)
    leaves, used = [leaf for field in fields for leaf in owned[field]], set(needed)
    found = conversions(
        parquet, [leaf for field in fields if field in used for leaf in owned[field]]
    )
    finer = _finer_than_micros(file, parquet, leaves)

    def batches(source: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
        if declare or not source.metadata.num_rows:  # A wrong field then fails unread.
            yield empty_batch(source.schema_arrow).select(fields)
        yield from _batches(source, leaves)

    in_nanos = batches(_open(file, "ns")) if finer else iter(())
    for batch in batches(parquet):
        for leaf, nanos in zip(leaves, leaves_of(next(in_nanos)), strict=True) if finer else ():
            if leaf in finer:
                found[leaf] = partial(exact_texts if finer[leaf] else _finer, nanos=nanos)
        columns = [
            interpreted(converted(column, owned[field], found)) if field in used else column
            for field, column in zip(fields, columns_of(batch), strict=True)
        ]
        yield columns, batch.num_rows


def _finer(micros: pa.Array, nanos: pa.Array) -> pa.Array:
    return nanos


def _require_valid(arrays: list[pa.Array]) -> None:
    """Arrow's reader takes it on trust that text is UTF-8."""
    for values in arrays:
        values.validate(full=True)


def _items(
    columns: list[Column], count: int, names: list[str], file: str, first: int
) -> Iterator[Item]:
    _require_valid([column.values for column in columns])
    columns = list(map(restored, columns, names))
    batch, origin = batch_of(columns, count), f"{file}, row"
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


def _batches(parquet: pq.ParquetFile, leaves: list[int]) -> Iterator[pa.RecordBatch]:
    """Columns are chosen by index, since names may repeat or hold dots."""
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


def _finer_than_micros(
    file: IO[bytes], parquet: pq.ParquetFile, leaves: list[int]
) -> dict[int, bool]:
    """The INT96 leaves that have nanoseconds, and whether each has years beyond their range."""
    if not (old := _int96(parquet, leaves)):
        return {}
    owners = leaf_owners(parquet.schema_arrow)
    fields = {owners[leaf] for leaf in old}
    whole, finer, wider = [leaf for leaf in leaves if owners[leaf] in fields], set(), set()
    for pair in zip(_batches(parquet, whole), _batches(_open(file, "ns"), whole), strict=True):
        for leaf, micros, nanos in zip(whole, *map(leaves_of, pair), strict=True):
            if leaf in old and pc.max(nanoseconds_past(micros, nanos)).as_py():
                finer.add(leaf)
            if leaf in old and pc.greater(pc.abs(micros.view(pa.int64())), _MOST_MICROS).true_count:
                wider.add(leaf)
    return {leaf: leaf in wider for leaf in finer}


@hookimpl
def levada_readers() -> dict[str, Any]:
    return {"parquet": ParquetReader}
