"""Reads back the files that a writer has written, with the reader of their format."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from levada.contract import Batch, Context, Entry, Reject, Split, Storage
from levada.errors import LevadaError
from levada.registry import registry
from levada.shape import Field
from levada_toolkit import installed
from levada_toolkit.columns import batch_of, columns_of, meta_of
from levada_toolkit.datasets.layout import Contents
from levada_toolkit.datasets.schema import conformed, is_same
from levada_toolkit.files.compression import decompressed
from levada_toolkit.files.options import FileOptions
from levada_toolkit.files.typed import TypedFiles
from levada_toolkit.forms import flatten, present_column
from levada_toolkit.json.shredding import python_batch
from levada_toolkit.options import given_options, options_of
from levada_toolkit.settle import Settler
from levada_toolkit.streams import seekable
from levada_toolkit.threads import ordered_map

_MOST_FILES = 1000
_MOST_SEEN = 100_000  # With `evolve`, every file counts. About 30 MB.
_DIALECT = ("storage", "delimiter", "quote", "escape", "encoding", "for_excel")
# The slices of a backfill each ask about the files of all the others. Files with the same fields
# share one list of them, which is also kept under its schema's bytes.
_seen: dict[Entry | bytes, list[pa.Field]] = {}


class StoredFiles:
    def __init__(self, writer: FileOptions, context: Context, storage: Storage) -> None:
        self._writer, self._context, self._storage = writer, context, storage

    def _fields(self, entry: Entry) -> list[pa.Field]:
        assert isinstance(self._writer, TypedFiles)
        with (
            self._storage.open(self._context, entry) as packed,
            decompressed(packed, entry.path) as plain,
            seekable(self._context, plain) as file,
        ):
            try:
                return self._writer.fields_of(file)
            except (pa.ArrowException, OSError) as error:
                raise LevadaError(
                    f"new files take the types of {entry.path}, which cannot be read: "
                    f"{str(error).strip().rstrip('.')}. Move it away."
                ) from None

    def fields(
        self, entries: Sequence[Entry], most: int = _MOST_FILES
    ) -> dict[Entry, list[pa.Field]]:
        """Of the last files, if their format states types."""
        last = entries[-most:] if isinstance(self._writer, TypedFiles) else []
        if len(_seen) > _MOST_SEEN:
            _seen.clear()
        found = {entry: (entry.version and _seen.get(entry)) or [] for entry in last}
        unseen = [entry for entry, own in found.items() if not own]
        for entry, own in zip(unseen, ordered_map(self._fields, unseen, 8), strict=True):
            found[entry] = _seen[entry] = _seen.setdefault(bytes(pa.schema(own).serialize()), own)
        return found

    def names(self, entry: Entry) -> list[str]:
        """Of a file's columns; none if it cannot be read back."""
        if isinstance(self._writer, TypedFiles):
            return [field.name for field in self.fields([entry])[entry]]
        from levada_toolkit.file_reader import EmptyFile

        reader = self.reader(entry.path)
        with suppress(EmptyFile):
            for item in (
                reader.read(self._context, Split(entry.path, list(entry))) if reader else ()
            ):
                batch = item.records if isinstance(item, Batch) else item
                if isinstance(batch, pa.RecordBatch):
                    return list(batch.schema.names)
        return []

    def narrower(self, entries: Sequence[Entry], fields: Iterable[pa.Field]) -> set[Entry]:
        """The files that hold one of these columns in another type."""
        wanted = {field.name: field for field in fields}
        found = self.fields(entries, len(entries)) if wanted else {}
        return {
            e for e, own in found.items() if not all(is_same(f, wanted.get(f.name, f)) for f in own)
        }

    def reader(self, path: str, **options: Any) -> Any:
        """None if none is installed."""
        names = installed.claims("reader", "extension").get(self._writer.part_format)
        if not names or "partition_fields" not in options_of(
            cls := registry().load("reader", names[0])
        ):
            return None
        given = given_options(self._writer).keys() & options_of(cls).keys() & {*_DIALECT}
        return cls(path=path, **{name: getattr(self._writer, name) for name in given}, **options)

    def _read(self, reader: Any, splits: Iterable[Split]) -> Iterator[pa.RecordBatch]:
        for item in (item for split in splits for item in reader.read(self._context, split)):
            self._context.sleep(0)
            if isinstance(item, Reject):
                raise LevadaError(
                    f"{item.position}: {item.reason}. Mend that file, or move it away."
                )
            records = item.records if isinstance(item, Batch) else item
            records = python_batch(records) if isinstance(records, list) else records
            if isinstance(records, pa.RecordBatch):
                yield records

    def batches(
        self, entry: Entry, fields: Sequence[pa.Field], narrow: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """A typed file's rows, in these fields. Unless `narrow`, it may have no others."""
        chosen = [Field(name=field.name) for field in fields] if narrow else None
        reader, names = self.reader(entry.path, fields=chosen), {field.name for field in fields}
        for batch in self._read(reader, [Split(entry.path, list(entry))]):
            for name in () if narrow else set(batch.schema.names) - names:
                if f"/{name}=" not in entry.path:
                    raise LevadaError(f'{entry.path} would lose its column "{name}" if rewritten.')
            yield conformed(batch, fields, entry.path)

    def records(self, root: str) -> Iterator[pa.RecordBatch] | None:
        """All of a data set's, in one schema: text where the files do not state a type."""
        if not Contents.of(self._context, self._storage, root, self._writer.part_format).files:
            return iter(())
        reader = self.reader(root)
        return reader and self._settled(reader, reader.splits(self._context))

    def _settled(self, reader: Any, splits: Sequence[Split]) -> Iterator[pa.RecordBatch]:
        settler = Settler()
        for batch in self._read(reader, splits):
            settler.add(batch)
        settler.settle(lambda: self._read(reader, splits))
        for batch in self._read(reader, splits):
            columns = columns_of(flatten(settler.conform(batch)))
            shown = [
                present_column(c, "text" if meta_of(c.field).form else "typed") for c in columns
            ]
            yield batch_of(shown, len(batch))
