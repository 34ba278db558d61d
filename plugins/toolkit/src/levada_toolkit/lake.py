"""The bases of a table format's reader and writer, such as Delta's or Iceberg's.

A format supplies a Version and a Draft. Types, modes, data files, state and retries are here.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import pyarrow as pa
from attrs import frozen

from levada.contract import Batch, Change, Context, Item, Json, Reader, Split, Stream
from levada.errors import JobError, LevadaError, Problem
from levada.options import option
from levada_toolkit.columns import empty_batch, match_name
from levada_toolkit.files.destination import file_name
from levada_toolkit.files.lakes import flat_name
from levada_toolkit.lakes.files import Files, batches_of, partition_folders, place_of
from levada_toolkit.lakes.model import MARK_BITS, Commit, Conflict, Draft, Version, Written
from levada_toolkit.lakes.options import LoadOptions
from levada_toolkit.lakes.output import is_own_file
from levada_toolkit.lakes.table import Table, Tables
from levada_toolkit.lakes.types import reshaped
from levada_toolkit.lookahead import TableByTableWriter
from levada_toolkit.modes import TableMaker, refuse_rows
from levada_toolkit.naming import FIELDS
from levada_toolkit.projection import needed_columns

__all__ = [
    "MARK_BITS",
    "Commit",
    "Conflict",
    "Draft",
    "Files",
    "LakeReader",
    "LakeWriter",
    "Version",
    "Written",
    "batches_of",
    "file_name",
    "flat_name",
    "is_own_file",
    "partition_folders",
    "place_of",
    "reshaped",
]


@frozen
class LakeReader(Reader):
    """Implement `version_at`."""

    storage: dict[str, Any] = option({}, help="Options for the storage, such as credentials.")

    def version_at(self, context: Context, label: int | None) -> Version:
        """Without a label, the version that the options name, or else the latest."""
        raise NotImplementedError

    def __attrs_post_init__(self) -> None:
        if self.incremental is True:
            example = "incremental: {field: updated_at}"
            raise JobError(Problem(f"needs a field, as in `{example}`.", ("incremental",)))

    @property
    def fixed_schema(self) -> bool:
        return True

    def _version(self, context: Context, label: int | None = None) -> Version:
        def opened(label: int | None) -> Version:
            key = ("lake", self.identity(), label)
            return context.shared(key, lambda: nullcontext(self.version_at(context, label)))

        if not (version := opened(None)).identity:
            raise LevadaError(f"there is no {version.name}.")
        return version if label in (None, version.label) else opened(label)

    def connect(self, context: Context) -> None:
        self._version(context)

    def splits(self, context: Context) -> Sequence[Split]:
        version = self._version(context)
        return [Split("", version.label, f"{version.identity} {version.label}")]

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        version, row = self._version(context, split.spec), 1
        names = version.schema.names
        if self.fields and not any(field.position for field in self.fields):
            names = [names[at] for at in needed_columns(self, names)] or names
        yield empty_batch(version.schema).select(names)
        for file in version.files:
            for batch in version.read(file, names):
                yield Batch(batch, f"{self.identity()}, row", row)
                row += len(batch)


@frozen
class LakeWriter(LoadOptions, TableByTableWriter, TableMaker):
    """Implement `place` and `latest`."""

    def place(self, table: str) -> str:
        """The path or name that a table of the source goes to."""
        raise NotImplementedError

    def latest(self, context: Context, place: str) -> Version:
        """The table as it is now. Nothing is created."""
        raise NotImplementedError

    def _table(self, context: Context, table: str) -> Table:
        latest = partial(self.latest, context, place := self.place(table))
        return context.shared(("lake", place), lambda: Table(self, context, latest))

    def connect(self, context: Context) -> None:
        self._table(context, "table").open()

    def begin(self, context: Context) -> Tables:
        if "{table}" not in self.identity() and not self.tables:
            version = self._table(context, "").open()[0]
            if context.load != "delta" and version.has_rows:  # A delta may bring nothing.
                refuse_rows(context, self.mode, version.name)
        return Tables(context)

    def write(self, transaction: Tables, stream: Stream) -> None:
        table = transaction.join(self._table(transaction.context, stream.table))
        if table.source not in (None, stream.table):
            raise JobError(
                f'"{table.source}" and "{stream.table}" would both go to '
                f"{self.place(stream.table)}. Put {{table}} in its name."
            )
        table.source, (version, state, load) = stream.table, table.open()
        self._spare_other_steps(transaction.context, self.place(stream.table), version.name)
        load.stage(stream, state)

    def _spare_other_steps(self, context: Context, place: str, name: str) -> None:
        key = ("lake", self.identity(), place)
        first = context.shared(key, lambda: nullcontext(context.step), whole_run=True)
        is_whole = self.mode in ("replace", "mirror") and not (self.replace_by or self.delete_scope)
        if is_whole and first != context.step:
            raise LevadaError(
                f'the steps "{first}" and "{context.step}" both write {name}, and one would '
                "remove the other's rows. Join their records with `union`."
            )

    def read_back(self, context: Context, table: str) -> Iterator[pa.RecordBatch]:
        version = self._table(context, table).open()[0]
        for file in version.files:
            yield from version.read(file, version.schema.names)

    def would_make(self, context: Context, table: str, schema: pa.Schema) -> bool:
        return not (self.needs_values(schema) or self._table(context, table).open()[0].identity)

    def held_keys(
        self, context: Context, table: str, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        version, state = self._table(context, table).open()[:2]
        recorded, columns = state.get(FIELDS) or {}, version.schema.names
        keys = {n: c for n in names if (c := match_name(recorded.get(n, n), columns))}
        ending = match_name(self.deleted_at_field or "", columns)
        for file in version.files if keys else ():
            for batch in version.read(file, [*keys.values(), *filter(None, [ending])]):
                live = batch.filter(batch[ending].is_null()) if ending else batch
                yield live.select([*keys.values()]).rename_columns([*keys])

    def read_state(self, context: Context, table: str, key: str) -> Json:
        with (found := self._table(context, table)).lock:
            return found.open()[1].get(key)

    def write_state(self, transaction: Tables, table: str, key: str, state: Json) -> None:
        with (found := transaction.join(self._table(transaction.context, table))).lock:
            found.open()[1].put(key, state)

    def update_state(
        self, context: Context, transaction: Tables, table: str, key: str, change: Change
    ) -> None:
        with (found := transaction.join(self._table(context, table))).lock:
            found.open()[1].change(key, change)
