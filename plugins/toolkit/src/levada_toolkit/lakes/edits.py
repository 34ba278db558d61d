"""What a load does to the files that a table has. A file with a change is written anew."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Context
from levada_toolkit.columns import Column
from levada_toolkit.lakes.model import Conflict, Version
from levada_toolkit.lakes.values import converted, key_of

CHANGE_TYPE = "_change_type"
_KEYS_AT_ONCE = 1 << 20


class Changes:
    """The rows that a commit inserts, updates and deletes, for a table that keeps a log of them."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file, self._sizes = file, list[int]()

    @property
    def are_kept(self) -> bool:
        return self._file is not None

    def add(self, kind: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self._file and len(batch):
            change = batch.append_column(CHANGE_TYPE, pa.repeat(kind, len(batch)))
            self._schema = change.schema
            self._sizes.append(self._file.write(change.serialize()))
        return batch

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self._file:
            self._file.seek(0)
            for size in self._sizes:
                yield pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), self._schema)


class Edit:
    """An append: it leaves the files alone, unless a column gets another type."""

    def __init__(self, context: Context, version: Version, schema: pa.Schema) -> None:
        self.context, self.version, self.schema = context, version, schema
        self.is_retyped = any(old.type != schema.field(old.name).type for old in version.schema)
        self.changes = Changes(None)
        self.removed: list[Any] = []
        self.inserted = self.updated = self.deleted = 0

    def rows(self) -> Iterator[pa.RecordBatch]:
        """Those to be written. The rest of this object is known once they have all been taken."""
        for file in self.version.files if self.is_retyped else ():
            self.removed.append(file)
            yield from self.read(file)

    def read(self, file: Any, names: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """A file's rows, in the columns that the table is to have."""
        old = self.version.schema
        schema = self.schema if names is None else pa.schema(map(self.schema.field, names))
        held = [name for name in schema.names if name in old.names] or old.names[:1]
        for batch in self.version.read(file, held):
            self.context.sleep(0)
            columns = [
                self._retyped(batch[new.name], new)
                if new.name in held
                else pa.nulls(len(batch), new.type)
                for new in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)

    def _retyped(self, values: pa.Array, new: pa.Field) -> pa.Array:
        if values.type == new.type:
            return values
        if values.null_count == len(values):
            return pa.nulls(len(values), new.type)
        values, misfits = converted(Column(new.with_type(values.type), values), new.type)
        if misfits:
            raise Conflict(f'{self.version.name} has got new values in "{new.name}". Run it again.')
        return values

    def search(
        self, names: Sequence[str], find: Callable[[pa.Array], list[pa.Array]], sought: int
    ) -> Iterator[tuple[Any, list[pa.Array]]]:
        """Each file, with what `find` makes of its keys. That is cheaper for many at once."""
        waiting: list[tuple[Any, int]] = []
        keys = [key_of([pa.nulls(0, self.schema.field(name).type) for name in names])]
        files, total = self.version.files, 0
        for number, file in enumerate(files, 1):
            own = [key_of(batch.columns) for batch in self.read(file, names)]
            waiting.append((file, sum(map(len, own))))
            keys, total = keys + own, total + waiting[-1][1]
            if number == len(files) or total >= max(sought, _KEYS_AT_ONCE):
                keys, own = [keys[0], pa.concat_arrays(keys)], []  # Its pieces are let go.
                found, start = find(keys.pop()), 0
                for each, rows in waiting:
                    yield each, [values.slice(start, rows) for values in found]
                    start += rows
                waiting, total = [], 0


class Overwrite(Edit):
    def rows(self) -> Iterator[pa.RecordBatch]:
        self.removed += self.version.files
        return iter(())


class Replacement(Edit):
    """Removes the rows that have one of the `values` in these columns."""

    def __init__(self, *arguments: Any, names: Sequence[str], values: pa.Array) -> None:
        super().__init__(*arguments)
        self._names, self._values = names, values

    def rows(self) -> Iterator[pa.RecordBatch]:
        values = self._values
        found = self.search(self._names, lambda keys: [pc.is_in(keys, values)], len(values))
        for file, (goes,) in found:
            if not (goes.true_count or self.is_retyped):
                continue
            self.removed.append(file)
            if goes.false_count or self.changes.are_kept:
                for batch, (gone,) in in_step(self.read(file), goes):
                    self.changes.add("delete", batch.filter(gone))
                    yield batch.filter(pc.invert(gone))


def in_step(
    batches: Iterable[pa.RecordBatch], *arrays: pa.Array
) -> Iterator[tuple[pa.RecordBatch, list[pa.Array]]]:
    """Each batch, with its part of some arrays that have an entry for every row."""
    start = 0
    for batch in batches:
        yield batch, [values.slice(start, len(batch)) for values in arrays]
        start += len(batch)
