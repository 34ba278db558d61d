"""The fields that the folders of a data set give to its records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from levada.contract import Context, Entry, Storage
from levada.errors import LevadaError
from levada_toolkit.columns import MAX_COLUMNS, Column
from levada_toolkit.datasets.folders import cells, typed
from levada_toolkit.datasets.layout import OWN_FILE, Layout, Notes
from levada_toolkit.datasets.schema import common_fields
from levada_toolkit.files.lakes import table_root

_WAIT_SECONDS, _PAUSE_SECONDS = 5, 0.1
Values = Mapping[str, str | None]


class Partition(NamedTuple):
    """One field. Its type rests on all folders, whichever of them a run reads."""

    column: Column
    rows: Mapping[str | None, int]  # In `column`, by the text of a folder.
    place: int  # Among the columns, as they were written.

    def of(self, texts: Sequence[str | None]) -> Column:
        rows = pa.array([self.rows[text] for text in texts], pa.int64())
        return Column(self.column.field, self.column.values.take(rows))


def whole_listing(
    context: Context, storage: Storage, path: str, entries: Sequence[Entry]
) -> tuple[Sequence[Entry], list[Layout]]:
    """The files between two loads, never amid one, and the layouts of their data sets."""
    for _ in range(int(_WAIT_SECONDS / _PAUSE_SECONDS)):
        roots = dict.fromkeys(table_root(e.path) for e in entries if OWN_FILE.search(e.path))
        if not roots:
            return entries, []
        notes = dict(_notes(context, storage, list(roots)))
        halfway = next((root for root, each in notes.items() if each.unfinished), "")
        layouts = [] if halfway else [each.layout(context, storage) for each in notes.values()]
        entries, before = storage.find(context, path), entries
        if not halfway and [e.path for e in entries] == [e.path for e in before]:
            return entries, list(filter(None, layouts))
        context.sleep(_PAUSE_SECONDS)
    raise LevadaError(
        f"{halfway or next(iter(roots))} has a load that is only partly in place, so rows may be "
        "missing or doubled. Let the job that writes it end, or run that job again."
    )


def _notes(context: Context, storage: Storage, roots: list[str]) -> Iterator[tuple[str, Notes]]:
    for root in roots:
        with suppress(LevadaError):  # The right to list may end at the given path.
            yield root, Notes.of(context, storage, root)


def partitions(files: Sequence[Values], layouts: Sequence[Layout]) -> dict[str, Partition]:
    texts: dict[str, dict[str | None, int]] = {}
    for name, text in (pair for values in files for pair in values.items()):
        rows = texts.setdefault(name, {})
        rows.setdefault(text, len(rows))
    stated = common_fields(
        [f for f in each.fields if f.name in each.partition_by] for each in layouts
    )
    fields = {field.name: field for field in stated}
    order = [field.name for field in layouts[0].fields] if layouts else []
    found = {}
    for name, rows in texts.items():
        field = fields.get(name)
        values = typed(field, list(rows)) if field else None
        column = cells(name, list(rows)) if values is None else Column(field, values)
        found[name] = Partition(column, rows, order.index(name) if name in order else MAX_COLUMNS)
    return found
