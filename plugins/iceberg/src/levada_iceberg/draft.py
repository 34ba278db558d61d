"""The next snapshot of an Iceberg table: its data files' form, and its commit."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.table import update
from pyiceberg.transforms import Transform, UnknownTransform, VoidTransform, parse_transform
from pyiceberg.typedef import Record

from levada.errors import JobError, LevadaError, Problem, suggest
from levada_iceberg.version import MARK, IcebergVersion
from levada_toolkit.lake import Commit, Draft, Files, flat_name, partition_folders, reshaped

_TRANSFORMED = re.compile(r"(year|month|day|hour)s?\((.+)\)|(bucket|truncate)\((\d+),(.+)\)")


def _columns(schema: pa.Schema) -> Schema:
    return assign_fresh_schema_ids(Catalog._convert_schema_if_needed(schema))


def _refusal(message: str) -> JobError:
    return JobError(Problem(message, ("partition_by",)))


def _partition(text: str, columns: Schema) -> tuple[Any, Transform[Any, Any]]:
    """The column and transform of `country`, `day(ts)` or `bucket(16, id)`."""
    fields = {field.name: field for field in columns.fields}
    name, transform = text, "identity"
    if text not in fields and (call := _TRANSFORMED.fullmatch(text)):
        name, transform = call[2] or call[5], call[1] or f"{call[3]}[{call[4]}]"
    if not (found := flat_name(name, list(fields))):
        raise _refusal(f'there is no field "{name.strip()}". {suggest(name, fields)}')
    parsed, kind = parse_transform(transform), fields[found].field_type
    if not parsed.can_transform(kind) or transform.endswith("[0]"):
        raise _refusal(f"{text} is no partition for a column of the type {kind}.")
    return fields[found], parsed


class WritableVersion(IcebergVersion):
    def draft(self, schema: pa.Schema, partition_by: Sequence[str]) -> Draft:
        return IcebergDraft(self, schema, partition_by)


class IcebergDraft(Draft):
    """A new table is staged in the catalog only once something is written for it."""

    def __init__(
        self, version: IcebergVersion, schema: pa.Schema, partition_by: Sequence[str]
    ) -> None:
        self._version, self._schema, table = version, schema, version.table
        self._new = _columns(schema)
        self._wanted = [_partition(text, self._new) for text in dict.fromkeys(partition_by)]
        if table is None:
            return
        if table.format_version > 2:
            raise LevadaError(f"{version.name} has format version 3, which Levada cannot write.")
        fields = [
            each for each in table.spec().fields if not isinstance(each.transform, VoidTransform)
        ]
        own = [(table.schema().find_column_name(each.source_id), each.transform) for each in fields]
        if partition_by and own != [(field.name, transform) for field, transform in self._wanted]:
            listed = ", ".join(f"{how}({name})".replace("identity", "") for name, how in own)
            how = f"partitioned by {listed}" if own else "not partitioned"
            raise _refusal(f"{version.name} is {how}. Leave it out, or load a new table.")
        if any(isinstance(transform, UnknownTransform) for _, transform in own):
            raise LevadaError(f"{version.name} is partitioned in a way that pyiceberg lacks.")

    @cached_property
    def _transaction(self) -> Any:
        version = self._version
        if version.table is None:
            taken = set(self._schema.names)
            spec = PartitionSpec(
                *(
                    PartitionField(field.field_id, 1000 + at, how, _label(field, how, taken))
                    for at, (field, how) in enumerate(self._wanted)
                )
            )
            return version.catalog.creation(
                version.full_name, schema=self._new, partition_spec=spec
            )
        transaction, old = version.table.transaction(), version.schema
        names, new = (
            self._schema.names,
            dict(zip(self._schema.names, self._new.fields, strict=True)),
        )
        # Few changes of type are allowed, so a column with another type is a new one.
        retyped = [field.name for field in old if field != self._schema.field(field.name)]
        if added := retyped + names[len(old) :]:
            with transaction.update_schema(allow_incompatible_changes=True) as columns:
                for name in retyped:
                    columns.delete_column((name,))
                for name in added:
                    columns.add_column((name,), new[name].field_type, required=new[name].required)
        if retyped:
            with transaction.update_schema() as columns:
                for name in reversed(names):
                    columns.move_first(name)
        return transaction

    @cached_property
    def _metadata(self) -> Any:
        return self._transaction.table_metadata

    @cached_property
    def _stored(self) -> pa.Schema:
        fields = arrow_io.schema_to_pyarrow(self._metadata.schema())
        return pa.schema(reshaped(field, lambda same: same) for field in fields)

    @property
    def root(self) -> str:  # type: ignore[override]
        return str(self._metadata.location).rstrip("/") + "/"

    @property
    def store(self) -> Files:  # type: ignore[override]
        return self._transaction._table.io.store  # type: ignore[no-any-return]

    @property
    def layout(self) -> object:  # type: ignore[override]
        spec = self._metadata.spec()
        return self.root, self._metadata.schema().as_struct(), spec.spec_id, spec.fields

    @property
    def parquet_options(self) -> dict[str, Any]:  # type: ignore[override]
        codec = self._metadata.properties.get("write.parquet.compression-codec", "zstd")
        return {"compression": codec.lower().replace("uncompressed", "none")}

    def partitions(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        schema, found = self._metadata.schema(), {}
        for field in self._metadata.spec().fields:
            if isinstance(field.transform, VoidTransform):
                found[field.name] = pa.nulls(len(batch), pa.int32())
                continue
            name = schema.find_column_name(field.source_id)
            values = arrow_io._get_field_from_arrow_table(batch, name)
            kind = schema.find_type(field.source_id)
            values = getattr(values, "storage", values)
            found[field.name] = field.transform.pyarrow_transform(kind)(values)
        return found

    def data_path(self, name: str, partition: Sequence[pa.Scalar]) -> str:
        spec, schema = self._metadata.spec(), self._metadata.schema()
        texts = {
            field.name: field.transform.to_human_string(kind.field_type, _plain(value))
            for field, kind, value in zip(
                spec.fields, spec.partition_type(schema).fields, partition, strict=True
            )
        }
        folder = self._metadata.properties.get("write.data.path", f"{self.root}data")
        return f"{folder.rstrip('/')}/{partition_folders(texts)}{name}"

    def stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        pairs = zip(batch.columns, self._stored, strict=True)
        arrays = [_writable(values, field.type) for values, field in pairs]
        return pa.RecordBatch.from_arrays(arrays, schema=self._stored)

    @cached_property
    def _measures(self) -> tuple[Any, Any]:
        schema = self._metadata.schema()
        plan = arrow_io.compute_statistics_plan(schema, self._metadata.properties)
        return plan, arrow_io.parquet_path_to_id_mapping(schema)

    def describe(self, path: str, size: int, partition: Sequence[pa.Scalar], footer: Any) -> Any:
        measured = arrow_io.data_file_statistics_from_parquet_metadata(footer, *self._measures)
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=path,
            file_format=FileFormat.PARQUET,
            partition=Record(*map(_plain, partition)),
            file_size_in_bytes=size,
            **measured.to_serialized_dict(),
        )
        file.spec_id = self._metadata.default_spec_id
        return file

    def _add_snapshot(self, commit: Commit) -> None:
        """Even a change of state alone is a snapshot, since only a branch can be asserted."""
        snapshots = self._transaction.update_snapshot({MARK: str(commit.mark)})
        with snapshots.overwrite() if commit.removed else snapshots.merge_append() as snapshot:
            # It is to look in every manifest. Its own filter of partitions fails on a NaN.
            snapshot.delete_by_predicate(AlwaysTrue())
            snapshot._build_delete_files_partition_predicate = lambda: None
            for task in commit.removed:
                snapshot.delete_data_file(task.file)
            for written in commit.added:
                snapshot.append_data_file(written.entry)
        self._transaction.set_properties({MARK: str(commit.mark)})

    def commit(self, commit: Commit) -> None:
        transaction, table = self._transaction, self._version.table
        try:
            self._add_snapshot(commit)
        except Exception as error:  # The catalog has not been asked, so nothing is in doubt.
            raise LevadaError(f"cannot list the files of {self._version.name}: {error}") from error
        requirements: tuple[Any, ...] = (update.AssertCreate(),)
        if table is not None:
            old = table.metadata
            requirements = (
                update.AssertTableUUID(uuid=old.table_uuid),
                update.AssertRefSnapshotId(ref="main", snapshot_id=self._version.label),  # type: ignore[call-arg]
                update.AssertCurrentSchemaId(current_schema_id=old.current_schema_id),  # type: ignore[call-arg]
                update.AssertLastAssignedFieldId(last_assigned_field_id=old.last_column_id),  # type: ignore[call-arg]
                update.AssertDefaultSpecId(default_spec_id=old.default_spec_id),  # type: ignore[call-arg]
            )
        self._version.catalog.commit(transaction._table, requirements, transaction._updates)


def _writable(values: pa.Array, to: pa.DataType) -> pa.Array:
    """An older pyarrow wants a value in a required field even where its struct is null."""
    if "not null" in str(to) and int(pa.__version__.partition(".")[0]) < 27:
        return pa.array(values.to_pylist(), to)
    return values if values.type == to else values.cast(to)


def _label(field: Any, transform: Transform[Any, Any], taken: set[str]) -> str:
    if (kind := str(transform).partition("[")[0]) == "identity":
        return str(field.name)
    names = (f"{field.name}_{kind}{f'_{number}' * (number > 1)}" for number in count(1))
    taken.add(name := next(name for name in names if name not in taken))
    return name


def _plain(value: pa.Scalar) -> Any:
    """As a manifest holds it: dates and times as numbers."""
    return value.value if pa.types.is_temporal(value.type) else value.as_py()
