"""One snapshot of an Iceberg table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.manifest import (
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
)
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, Table
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.snapshots import ancestors_of

from levada.errors import LevadaError
from levada_iceberg.catalog import Catalog
from levada_toolkit.lake import MARK_BITS, Version, batches_of, reshaped
from levada_toolkit.threads import ordered_map

MARK = "levada.state"  # A table property, so it outlives compaction and expiry.


class IcebergVersion(Version):
    retypes_partitions = False

    def __init__(self, catalog: Catalog, name: str, snapshot: int | None) -> None:
        self.catalog, self.full_name, self.name = catalog, name, f"Iceberg table {name}"
        self.table: Table | None = catalog.load(name)
        self._snapshot = None
        if (table := self.table) is None:
            return
        self._snapshot = (
            table.current_snapshot() if snapshot is None else table.snapshot_by_id(snapshot)
        )
        if snapshot is not None and not self._snapshot:
            known = ", ".join(str(each.snapshot_id) for each in table.snapshots()[-5:]) or "none"
            raise LevadaError(f"{self.name} has no snapshot {snapshot}. The last are: {known}.")
        self.store, self.root = table.io.store, table.location().rstrip("/") + "/"  # type: ignore[attr-defined]
        self.identity = str(table.metadata.table_uuid)
        self.label = self._snapshot.snapshot_id if self._snapshot else None
        self.number = getattr(table.metadata, "last_sequence_number", 0)  # Format 1 has none.
        self.mark = int(table.properties[MARK]) if MARK in table.properties else None
        self._scan = table.scan(snapshot_id=snapshot)
        self._columns: Schema = self._scan.projection()
        self.schema = pa.schema(
            reshaped(field, pa.Field.remove_metadata) for field in self._columns.as_arrow()
        )
        self.keys = sorted(self._columns.identifier_field_names())

    @cached_property
    def files(self) -> Sequence[FileScanTask]:
        """pyiceberg's own plan does not tell their order."""
        listed = ordered_map(
            lambda each: each.fetch_manifest_entry(self._scan.io), self._manifests, 8
        )
        entries, deletes = defaultdict(list), DeleteFileIndex()
        for entry in sorted(chain.from_iterable(listed), key=_age):
            entries[entry.data_file.content].append(entry)
        data = entries[DataFileContent.DATA]
        for entry in entries[DataFileContent.EQUALITY_DELETES] if data else ():
            if _age(entry)[0] > _age(data[0])[0]:
                raise LevadaError(
                    f"{self.name} has equality deletes, which pyiceberg cannot apply. Compact it "
                    "with the engine that writes it."
                )
        for entry in entries[DataFileContent.POSITION_DELETES]:
            deletes.add_delete_file(entry, entry.data_file.partition)
        pairs = ((_age(entry)[0], entry.data_file) for entry in data)
        return [FileScanTask(f, deletes.for_data_file(age, f, f.partition)) for age, f in pairs]

    @cached_property
    def _manifests(self) -> list[ManifestFile]:
        return self._snapshot.manifests(self._scan.io) if self._snapshot else []

    @property
    def has_rows(self) -> bool:
        data = (each for each in self._manifests if each.content == ManifestContent.DATA)
        return any(each.has_added_files() or each.has_existing_files() for each in data)

    @property
    def is_rolled_back(self) -> bool:
        """The mark is a property, which stays. Its snapshot has it too, until that expires."""
        own = (self.mark or 0) >> MARK_BITS
        for snapshot in ancestors_of(self._snapshot, self._scan.table_metadata):
            if snapshot.summary and (mark := snapshot.summary.get(MARK)):
                return int(mark) != self.mark
            if 0 < (snapshot.sequence_number or 0) < own:
                return True
        return False

    def read(self, file: FileScanTask, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """As pyiceberg's own scan, which holds a whole file in memory."""
        metadata, data = self._scan.table_metadata, file.file
        if data.file_format != FileFormat.PARQUET:
            raise LevadaError(f"{data.file_path} is not Parquet, and Levada reads no other.")
        by_name = {field.name: field for field in self._columns.fields}
        wanted, schema = (
            Schema(*map(by_name.__getitem__, names)),
            pa.schema(map(self.schema.field, names)),
        )
        deleted, start = self._deleted(file), 0
        with self.store.parquet(data.file_path) as parquet:
            held = arrow_io.pyarrow_to_schema(
                parquet.schema_arrow,
                metadata.name_mapping(),
                downcast_ns_timestamp_to_us=metadata.format_version < 3,
                format_version=metadata.format_version,
            )
            constants = arrow_io._get_column_projection_values(
                data, wanted, self._columns, metadata.specs().get(data.spec_id), held.field_ids
            )
            ids = {field.field_id for field in wanted.fields}
            chosen = [at for at, field in enumerate(held.fields) if field.field_id in ids] or [0]
            own = Schema(*(held.fields[at] for at in chosen))
            for batch in batches_of(parquet, [parquet.schema_arrow.names[at] for at in chosen]):
                rows = len(batch)
                batch = arrow_io._to_requested_schema(
                    wanted,
                    own,
                    batch.rename_columns([field.name for field in own.fields]),
                    downcast_ns_timestamp_to_us=metadata.format_version < 3,
                    projected_missing_fields=constants,
                    allow_timestamp_tz_mismatch=True,
                ).cast(schema)
                if deleted is not None:
                    batch = batch.filter(pc.invert(deleted(start, rows)))
                start += rows
                yield batch

    def _deleted(self, file: FileScanTask) -> Any:
        """A function that tells which of some rows are deleted, if any are."""
        found = arrow_io._read_all_delete_files(self._scan.io, [file]).get(file.file.file_path)
        if not found:
            return None
        rows = pa.concat_arrays([chunk.cast(pa.int64()) for each in found for chunk in each.chunks])
        return pc.is_in(pa.arange(0, file.file.record_count), rows).slice

    def own_type(self, arrow: pa.DataType) -> pa.DataType | None:
        return pa.int32() if arrow in (pa.int8(), pa.int16()) else arrow

    def can_retype(self, name: str) -> bool:
        """Such a column is dropped and added, so nothing may refer to it."""
        metadata, field = self._scan.table_metadata, self._columns.find_field(name)
        lists: tuple[Any, ...] = (*metadata.partition_specs, *metadata.sort_orders)
        used = {each.source_id for listed in lists for each in listed.fields}
        return field.field_id not in {*used, *self._columns.identifier_field_ids}


def _age(entry: ManifestEntry) -> tuple[int, str]:
    return entry.sequence_number or 0, entry.data_file.file_path.rpartition("/")[2]
