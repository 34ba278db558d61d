"""The fields that the folders of a data set give to its records."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import pyarrow as pa

from levada.contract import Context, Entry, Storage
from levada.errors import LevadaError
from levada_toolkit.columns import MAX_COLUMNS, Column, empty_batch, match_name, text_field
from levada_toolkit.datasets.folders import cells, typed
from levada_toolkit.datasets.layout import Layout, Notes, root_of
from levada_toolkit.datasets.schema import common_fields
from levada_toolkit.files.lakes import if_allowed

_WAIT_SECONDS, _PAUSE_SECONDS = 5, 0.1
Values = Mapping[str, str | None]


class Partition(NamedTuple):
    """One field. Its type rests on all folders, whichever of them a run reads."""

    column: Column
    rows: Mapping[str | None, int]  # In `column`, by the text of a folder.
    place: int | None  # Among the columns, if Levada wrote them.

    def is_among(self, names: Sequence[str]) -> bool:
        """Some programs keep it in the files too, and may spell it otherwise there."""
        name = self.column.field.name
        return name in names or (self.place is None and match_name(name, names) is not None)

    def of(self, texts: Sequence[str | None]) -> Column:
        rows = pa.array([self.rows[text] for text in texts], pa.int64())
        return Column(self.column.field, self.column.values.take(rows))


def whole_listing(
    context: Context, storage: Storage, path: str, entries: Sequence[Entry]
) -> tuple[Sequence[Entry], list[Layout]]:
    """The files between two loads, never amid one, and the layouts of their data sets."""
    for _ in range(int(_WAIT_SECONDS / _PAUSE_SECONDS)):
        roots = list(dict.fromkeys(filter(None, (root_of(entry.path) for entry in entries))))
        if not roots:
            return entries, []
        notes = dict(_notes(context, storage, roots))
        halfway = next((root for root, each in notes.items() if each.unfinished), "")
        layouts = [] if halfway else [each.layout(context, storage) for each in notes.values()]
        entries, before = storage.find(context, path), entries
        if not halfway and [e.path for e in entries] == [e.path for e in before]:
            return entries, list(filter(None, layouts))
        context.sleep(_PAUSE_SECONDS)
    raise LevadaError(
        f"{halfway or roots[0]} has a load that is only partly in place, so rows may be "
        "missing or doubled. Let the job that writes it end, or run that job again."
    )


def _notes(context: Context, storage: Storage, roots: list[str]) -> Iterator[tuple[str, Notes]]:
    for root in roots:
        with if_allowed():
            yield root, Notes.of(context, storage, root)


class FolderFields:
    """What the folders and the layouts of one listing say."""

    def __init__(self, files: Sequence[Values], layouts: Sequence[Layout]) -> None:
        texts: dict[str, dict[str | None, int]] = {}
        for name, text in (pair for values in files for pair in values.items()):
            rows = texts.setdefault(name, {})
            rows.setdefault(text, len(rows))
        keys = ([f for f in each.fields if f.name in each.partition_by] for each in layouts)
        stated = {field.name: field for field in common_fields(keys)}
        order = [field.name for field in layouts[0].fields] if layouts else []
        self._inside = [f for each in layouts[:1] for f in each.fields if f.name not in stated]
        self.partitions: dict[str, Partition] = {}
        self.skips = False
        for name, rows in texts.items():
            values = typed(stated[name], list(rows)) if name in stated else None
            column = cells(name, list(rows)) if values is None else Column(stated[name], values)
            is_placed = name in stated and name in order
            self.partitions[name] = Partition(
                column, rows, order.index(name) if is_placed else None
            )

    def added(self, batch: pa.RecordBatch, values: Values) -> pa.RecordBatch:
        """A file's records with the values of its folders."""
        found = []
        for name, text in values.items():
            partition = self.partitions.get(name)
            if not partition or text not in partition.rows:  # As for an archive's member.
                partition = Partition(
                    Column(text_field(name), pa.array([text], "string")), {text: 0}, None
                )
            if not partition.is_among(batch.schema.names):
                place = MAX_COLUMNS if partition.place is None else partition.place
                found.append(
                    (place, partition.column.field, partition.column.values[partition.rows[text]])
                )
        for place, field, value in sorted(found, key=itemgetter(0)):
            batch = batch.add_column(
                min(place, batch.num_columns), field, pa.repeat(value, len(batch))
            )
        return batch

    def lacking(self, names: Collection[str], is_typed: bool) -> Iterator[pa.RecordBatch]:
        """Declares the columns that only skipped files may have."""
        if self.skips and (fields := [field for field in self._inside if field.name not in names]):
            yield empty_batch(
                pa.schema(f if is_typed else pa.field(f.name, pa.null()) for f in fields)
            )
