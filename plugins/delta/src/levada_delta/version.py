"""One version of a Delta table, as deltalake finds it in the log."""

import re
from base64 import b85decode
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import UUID

import pyarrow as pa

from levada.contract import Entry
from levada.errors import LevadaError
from levada_delta.log import Log, explained
from levada_delta.rules import Rules, physical
from levada_toolkit.columns import match_name
from levada_toolkit.lake import MARK_BITS, Files, Version, batches_of, reshaped

APPLICATION = "levada"  # Its `txn` action holds the mark, and outlives compaction and checkpoints.
# Z85, in which the log names a deletion vector's file, is base85 with other letters.
_FROM_Z85 = str.maketrans(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


class DataFile(NamedTuple):
    path: str  # As the log spells it.
    size: int
    rows: int | None  # Those that are live.
    partition: pa.StructArray | None  # Of one row.
    deletions: dict[str, Any] | None


class DeltaVersion(Version):
    def __init__(self, store: Files, root: str, number: int | None = None) -> None:
        self.store, self.root, self.name = store, root, f"Delta table {root.rstrip('/')}"
        self.log, self.rules = Log(store, root), Rules()
        if self.log.last < 0:
            return
        self.number = self.label = self.log.last if number is None else number
        if not self.log.first <= self.number <= self.log.last:
            raise LevadaError(
                f"{self.name} has no version {number}. It has {self.log.first} to {self.log.last}."
            )
        from deltalake import DeltaTable

        with explained(self.name):
            self._folder = self.log.folder(self.number)
            self._table = DeltaTable(self._folder, self.number)
            self.rules = Rules.of(self._table)
            self.rules.require_readable(self.name)
            self.mark = self._table.transaction_version(APPLICATION)
        self.identity = self.rules.metadata["id"]
        self._declared = self.rules.declared()
        self.schema = pa.schema(physical(field, "none") for field in self._declared)

    @cached_property
    def files(self) -> Sequence[DataFile]:
        if not self.identity:
            return []
        with explained(self.name):
            adds = pa.table(self._table.get_add_actions())
        found = []
        for batch in adds.to_batches():
            names = batch.schema.names
            wanted = ("path", "size_bytes", "modification_time", "num_records", "deletion_vector")
            for row, add in enumerate(batch.select([n for n in wanted if n in names]).to_pylist()):
                rows, deletions = add.get("num_records"), add.get("deletion_vector")
                rows = rows and rows - (deletions["cardinality"] if deletions else 0)
                partition = batch["partition"][row : row + 1] if "partition" in names else None
                file = DataFile(add["path"], add["size_bytes"], rows, partition, deletions)
                found.append((add["modification_time"], file.path.rpartition("/")[2], file))
        return [file for *_, file in sorted(found, key=lambda each: each[:2])]

    @property
    def has_rows(self) -> bool:
        return any(file.rows != 0 for file in self.files)

    @cached_property
    def is_rolled_back(self) -> bool:
        """RESTORE brings back a version's files, and leaves the marks as they are."""
        own = (self.mark or 0) >> MARK_BITS
        for info in self.log.operations(after=own):
            restored = str((info.get("operationParameters") or {}).get("version"))
            is_later = restored.isdigit() and int(restored) >= own
            if info.get("operation") == "RESTORE" and not is_later:
                return True
        return False

    def _location(self, path: str) -> str:
        return unquote(path) if re.match(r"/|\w+:/", path) else self.root + unquote(path)

    @cached_property
    def _live_rows(self) -> dict[str, pa.Array]:
        """For each file that has a deletion vector, by its location: which rows are live."""
        needed = set()
        for vector in filter(None, (file.deletions for file in self.files)):
            kind, place = vector["storageType"], vector["pathOrInlineDv"]
            if kind == "p" and not place.startswith("file:"):
                raise LevadaError(f"{self.name} has deletion vectors outside its own folder.")
            if kind == "u":
                name = UUID(bytes=b85decode(place[-20:].translate(_FROM_Z85)))
                folder = place[:-20] and f"{place[:-20]}/"
                needed.add(f"{self.root}{folder}deletion_vector_{name}.bin")
        self.log.fetch(self._folder, map(Entry, needed))
        found = {}
        with explained(self.name):
            for batch in pa.RecordBatchReader.from_stream(self._table.deletion_vectors()):
                for uri, live in zip(batch["filepath"], batch["selection_vector"], strict=True):
                    found[self._location(uri.as_py().removeprefix(self._table.table_uri))] = (
                        live.values
                    )
        return found

    def read(self, file: DataFile, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        location, start = self._location(file.path), 0
        schema = pa.schema(map(self.schema.field, names))
        live = self._live_rows[location] if file.deletions else None
        parted = self.rules.metadata["partitionColumns"]
        stored = {
            name: physical(self._declared.field(name), self.rules.mapping)
            for name in names
            if name not in parted
        }
        with self.store.parquet(location) as parquet:
            held = parquet.schema_arrow
            self._require_names(location, held)
            # Case may differ in a file, but a column never takes the values of another.
            free = [name for name in held.names if name not in self.schema.names]
            own = {
                name: field.name if field.name in held.names else match_name(field.name, free)
                for name, field in stored.items()
            }
            for batch in batches_of(parquet, list(filter(None, own.values())) or held.names[:1]):
                columns, rows = [], len(batch)
                for field in schema:
                    if field.name in parted and file.partition is not None:
                        value = file.partition.field(field.name).cast(field.type)[0]
                        columns.append(pa.repeat(value, rows))
                    elif found := own[field.name]:
                        columns.append(batch[found].cast(stored[field.name].type).view(field.type))
                    else:
                        columns.append(pa.nulls(rows, field.type))
                batch = pa.RecordBatch.from_arrays(columns, schema=schema)
                yield batch if live is None else batch.filter(live.slice(start, rows))
                start += rows

    def _require_names(self, location: str, held: pa.Schema) -> None:
        """Columns are found by name, also where the table goes by their ids."""
        if self.rules.mapping == "id":
            names = _by_id([physical(field, "id") for field in self._declared])
            if any(names.get(number, name) != name for number, name in _by_id(held).items()):
                raise LevadaError(
                    f"{location} has other names for its columns than the table's column mapping. "
                    "Rewrite the table with the engine that made it, as by OPTIMIZE."
                )

    def own_type(self, arrow: pa.DataType) -> pa.DataType | None:
        return None if pa.types.is_time(arrow) else arrow

    def can_retype(self, name: str) -> bool:
        return self.rules.can_retype(name)


def _by_id(fields: Any) -> dict[bytes, str]:
    found: list[pa.Field] = []

    def noted(field: pa.Field) -> pa.Field:
        found.append(field)
        return field

    for field in fields:
        reshaped(field, noted)
    key = b"PARQUET:field_id"
    return {field.metadata[key]: field.name for field in found if key in (field.metadata or {})}
