"""What a data set's folder holds: its files, and the record of its columns beside them."""

import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from levada.contract import Context, Entry, Storage
from levada.errors import LevadaError
from levada_toolkit.files.compression import extension_of
from levada_toolkit.files.lakes import (
    is_bookkeeping,
    logs_at,
    partitions_of,
    refuse_tables,
    table_root,
)
from levada_toolkit.globs import STATE_FOLDER

NOTES = f"{STATE_FOLDER}/set/"
LAYOUT, UNFINISHED = f"{NOTES}layout-", f"{NOTES}unfinished-"
# Its time, its load, how many folders of partitions it lies in, and its number.
_OWN_FILE = re.compile(r"/part-\d{8}T\d{6}-[0-9a-f]{12}-(\d+)-\d+\.[^/]*$")
# As Spark, DuckDB, Arrow and Dask name theirs.
_PART = re.compile(r"(part|data)[-_.]\d|(data_)?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}[-_.]")


def root_of(path: str) -> str | None:
    """Of the data set that Levada wrote a file into. That may itself be named like a partition."""
    own = _OWN_FILE.search(path)
    return own and path.rsplit("/", int(own[1]) + 1)[0] + "/"


class Layout(NamedTuple):
    """All columns in their order, with those of the folders."""

    fields: Sequence[pa.Field] = ()
    partition_by: Sequence[str] = ()

    def dumps(self) -> str:
        schema = b64encode(pa.schema(self.fields).serialize()).decode()
        shown = {field.name: str(field.type) for field in self.fields}
        return json.dumps({"partition_by": self.partition_by, "columns": shown, "arrow": schema})

    @classmethod
    def loads(cls, text: str | bytes) -> Self:
        saved = json.loads(text)
        schema = pa.ipc.read_schema(pa.py_buffer(b64decode(saved["arrow"])))
        return cls(list(schema), saved["partition_by"])


class Notes(NamedTuple):
    """The layouts, the newest last, and the loads that are only partly in place."""

    layouts: list[Entry]
    unfinished: list[str]

    @classmethod
    def of(cls, context: Context, storage: Storage, root: str) -> Self:
        found = storage.find(context, root + NOTES)
        return cls(
            [entry for entry in found if entry.path.startswith(root + LAYOUT)],
            [entry.path for entry in found if entry.path.startswith(root + UNFINISHED)],
        )

    def layout(self, context: Context, storage: Storage) -> Layout | None:
        if not self.layouts:
            return None
        with storage.open(context, entry := self.layouts[-1]) as file:
            try:
                return Layout.loads(file.read())
            except (ValueError, KeyError, TypeError, OSError):
                raise LevadaError(f"{entry.path} is damaged. Remove it.") from None


class Contents(NamedTuple):
    """`files` has the values of each one's folders."""

    files: dict[Entry, dict[str, str | None]]
    notes: Notes
    layout: Layout | None

    @classmethod
    def of(cls, context: Context, storage: Storage, root: str, extension: str) -> Self:
        """Raises if readers would take a file for data that a load must leave alone."""
        if os.path.isfile(root[:-1]):
            raise LevadaError(f"{root[:-1]} is a file, and a data set needs a folder.")
        found = {e: e.path[len(root) :] for e in storage.find(context, root)}
        refuse_tables(found.values(), root, to_write=True)
        if (above := table_root(root)) != root or root.endswith("/data/"):
            refuse_tables(logs_at(context, storage, above), root, to_write=True)
        files = {}
        for entry, name in found.items():
            is_alike, values = extension_of(name) == extension, partitions_of(name)
            if is_bookkeeping(name) or not (is_alike or values):
                continue
            if not is_alike or table_root(name) or not (values or _PART.match(name)):
                raise LevadaError(
                    f"{root} holds {name}, which is no part of a data set of .{extension} files. "
                    "Move it away, or give the data set a folder of its own."
                )
            files[entry] = values
        notes = Notes.of(context, storage, root)
        return cls(files, notes, notes.layout(context, storage) if files else None)
