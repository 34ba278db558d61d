"""The next version of a Delta table: its data files' form, and its commit."""

import json
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import JobError, LevadaError, Problem, suggest
from levada_delta.log import LOG, explained
from levada_delta.rules import missing_within, physical
from levada_delta.texts import partition_text, statistics
from levada_delta.version import APPLICATION, DeltaVersion
from levada_toolkit.columns import kind_of
from levada_toolkit.lake import Commit, Draft, is_own_file, partition_folders

_ROW = "_levada_row"


class WritableVersion(DeltaVersion):
    def draft(self, schema: pa.Schema, partition_by: Sequence[str]) -> Draft:
        return DeltaDraft(self, schema, partition_by)


class DeltaDraft(Draft):
    def __init__(
        self, version: DeltaVersion, schema: pa.Schema, partition_by: Sequence[str]
    ) -> None:
        self._version, self.store, self.root = version, version.store, version.root
        version.rules.require_writable(version.name)
        self._parted = self._partition_columns(schema, list(partition_by))
        if not version.identity:
            self._require_free_folder()
        rules = self._rules = version.rules.with_columns(version.schema, schema, self._parted)
        self._declared = rules.declared()
        self._stored = {field.name: physical(field, rules.mapping) for field in self._declared}
        self._constraints = rules.constraints()
        self.parquet_options = {"compression": "snappy"}
        self.logs_changes = rules.is_on("enableChangeDataFeed")
        self.layout = rules.schema, self._parted, self._constraints, self.logs_changes

    def _partition_columns(self, schema: pa.Schema, wanted: list[str]) -> list[str]:
        own: list[str] = self._version.rules.metadata["partitionColumns"]

        def refusal(message: str) -> JobError:
            return JobError(Problem(message, ("partition_by",)))

        if self._version.identity:
            if wanted not in ([], own):
                how = f"partitioned by {', '.join(own)}" if own else "not partitioned"
                raise refusal(f"{self._version.name} is {how}. Leave it out, or load a new table.")
            return own
        for name in wanted:
            if name not in schema.names:
                raise refusal(f'there is no field "{name}". {suggest(name, schema.names)}')
            if kind_of(schema.field(name)) in ("json", "binary"):
                raise refusal(f'"{name}" is nested or binary, which no partition can be.')
        if {*wanted} == {*schema.names}:
            raise refusal("Delta needs a column that is not among these.")
        return list(dict.fromkeys(wanted))

    def _require_free_folder(self) -> None:
        """No reader of the table would see other files, and a vacuum would delete them."""
        if self.store.find(self.root.rstrip("/")):
            raise LevadaError(f"{self.root.rstrip('/')} is a file, and a Delta table is a folder.")
        names = (entry.path.removeprefix(self.root) for entry in self.store.within(self.root))
        for name in names:
            if not (is_own_file(name) or name.startswith(LOG)):
                raise LevadaError(
                    f"{self.root} is no Delta table, and has other files, such as {name}. "
                    "Name a new or empty folder."
                )

    def violations(self, batch: pa.RecordBatch) -> dict[int, str]:
        found = dict(self._broken_constraints(batch)) if self._constraints else {}
        for field in self._declared:
            rows = missing_within(batch[field.name], field.type)
            found |= dict.fromkeys(rows, f'column "{field.name}" takes no null within it')
        for name in (name for name in self._parted if batch[name].type == pa.string()):
            lost = pc.is_in(batch[name], pa.array(["", "__HIVE_DEFAULT_PARTITION__"]))
            for row in pc.indices_nonzero(lost).to_pylist():
                value = batch[name][row]
                found[row] = f'column "{name}": the partition "{value}" would be read as null'
        return found

    def _broken_constraints(self, batch: pa.RecordBatch) -> Iterator[tuple[int, str]]:
        """deltalake evaluates SQL only on a table."""
        from deltalake import DeltaTable, QueryBuilder, write_deltalake

        with (
            tempfile.TemporaryDirectory(dir=self.store.context.folder()) as folder,
            explained(f"a constraint of {self._version.name}"),
        ):
            write_deltalake(folder, batch.append_column(_ROW, pa.arange(0, len(batch))))
            queries = QueryBuilder().register("records", DeltaTable(folder))
            for name, condition in self._constraints.items():
                query = f"SELECT {_ROW} FROM records WHERE ({condition}) IS NOT TRUE"
                rows = pa.table(queries.execute(query))[_ROW].to_pylist()
                yield from ((row, f"breaks the constraint {name}") for row in rows)

    def default(self, name: str) -> pa.Scalar | None:
        column, now = self._declared.field(name), self.store.context.now.astimezone(UTC)
        sql = (column.metadata or {}).get(b"CURRENT_DEFAULT", b"NULL").decode()
        if sql.upper() == "NULL":
            return None
        with suppress(pa.ArrowException):
            if found := re.fullmatch(r"(?i)(?:(current_date)|current_timestamp|now)(\(\))?", sql):
                return pa.scalar(now.date() if found[1] else now).cast(column.type)
            if found := re.fullmatch(r"(?i)(-?[\d.]+|true|false)|(?:date *)?'([^'\\]*)'", sql):
                return pa.scalar(found[1] or found[2]).cast(column.type)
        raise LevadaError(
            f'{self._version.name}: records lack "{name}", whose default, {sql}, Levada cannot '
            "compute. Give them that field, as with `derive`."
        )

    def partitions(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return {name: batch[name] for name in self._parted}

    def _partition_values(self, partition: Sequence[pa.Scalar]) -> dict[str, str | None]:
        pairs = zip(self._parted, partition, strict=True)
        return {self._stored[name].name: partition_text(value) for name, value in pairs}

    def data_path(self, name: str, partition: Sequence[pa.Scalar]) -> str:
        return self.root + partition_folders(self._partition_values(partition)) + name

    def stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        kept = batch.drop_columns(self._parted)
        fields = [self._stored.get(field.name, field) for field in kept.schema]
        arrays = [values.view(f.type) for f, values in zip(fields, kept.columns, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))

    def describe(self, path: str, size: int, partition: Sequence[pa.Scalar], footer: Any) -> Any:
        return {
            "path": quote(path.removeprefix(self.root), safe="/="),
            "partitionValues": self._partition_values(partition),
            "size": size,
            "stats": statistics(footer),
        }

    def commit(self, commit: Commit) -> None:
        version = self._version
        if commit.removed and self._rules.is_on("appendOnly"):
            raise LevadaError(f"{version.name} has `delta.appendOnly`, and this load changes rows.")
        version.log.append(self._actions(commit))
        number, interval = version.number + 1, self._rules.setting("checkpointInterval", "10")
        if number and interval.isdigit() and not number % max(int(interval), 1):
            version.log.checkpoint()

    def _actions(self, commit: Commit) -> Iterator[dict[str, Any]]:
        version, rules, now = self._version, self._rules, time.time_ns() // 1_000_000
        info = {
            "timestamp": now,
            "operation": "WRITE",
            "operationParameters": {"mode": "Overwrite" if commit.removed else "Append"},
            "isBlindAppend": commit.is_blind,
            "engineInfo": "Levada",
        }
        if rules.is_on("enableInCommitTimestamps"):
            (last,) = version.log.operations(after=version.number - 1)
            info["inCommitTimestamp"] = max(now, last["inCommitTimestamp"] + 1)
        yield {"commitInfo": info}
        if rules.protocol != version.rules.protocol or not version.identity:
            yield {"protocol": rules.protocol}
        if rules.schema != version.rules.schema:
            new = {"id": str(uuid4()), "format": {"provider": "parquet", "options": {}}}
            schema = {"schemaString": json.dumps(rules.schema, separators=(",", ":"))}
            yield {"metaData": new | {"createdTime": now} | rules.metadata | schema}
        yield {"txn": {"appId": APPLICATION, "version": commit.mark, "lastUpdated": now}}
        for file in commit.removed:
            partition = [file.partition.field(name)[0] for name in self._parted]
            remove = {
                "path": file.path,
                "deletionTimestamp": now,
                "dataChange": True,
                "extendedFileMetadata": True,
                "partitionValues": self._partition_values(partition),
                "size": file.size,
            }
            vector = {k: v for k, v in (file.deletions or {}).items() if v is not None}
            yield {"remove": remove | ({"deletionVector": vector} if vector else {})}
        for written in commit.added:
            yield {"add": written.entry | {"modificationTime": now, "dataChange": True}}
        for written in commit.changes:
            entry = {key: value for key, value in written.entry.items() if key != "stats"}
            yield {"cdc": entry | {"dataChange": False}}
