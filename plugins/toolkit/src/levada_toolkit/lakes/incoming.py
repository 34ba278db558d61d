"""The records of a merge: on disk, with one entry in memory for each key."""

import mmap
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Stream
from levada_toolkit.lakes.plan import Plan, Rows
from levada_toolkit.lakes.values import key_of, replaced, rows_where
from levada_toolkit.matching import index_in, unique

_FEW_BATCHES = 8


def _joined(arrays: Sequence[pa.Array], arrow: pa.DataType) -> pa.Array:
    return pa.concat_arrays(arrays) if arrays else pa.nulls(0, arrow)


class Incoming:
    """The records of one key apply in turn. `keys` and `deletes` have an entry for each key."""

    def __init__(
        self,
        plan: Plan,
        parts: Iterable[Rows],
        names: Sequence[str],
        stream: Stream,
        file: IO[bytes],
    ) -> None:
        self._schema, self._unsaid, self._starts = plan.schema, plan.unsaid, [0]
        facts: dict[Any, list[pa.Array]] = defaultdict(list)
        with pa.ipc.new_stream(file, self._schema) as writer:
            for rows in parts:
                writer.write_batch(rows.batch)
                self._starts.append(self._starts[-1] + len(rows.batch))
                found = {"key": key_of([rows.batch[name] for name in names])}
                found |= {"delete": rows.deletes}
                if rows.spellings:
                    found |= {"spelling": key_of(rows.spellings), "number": rows.numbers}
                for name, values in (*found.items(), *(((c,), m) for c, m in rows.absent.items())):
                    facts[name].append(values)
        file.flush()
        self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._batches = list(pa.ipc.open_stream(pa.py_buffer(self._mapped)))
        empty = key_of([pa.nulls(0, self._schema.field(name).type) for name in names])
        keys, deletes = (
            _joined(facts.pop("key", []), empty.type),
            _joined(facts["delete"], pa.bool_()),
        )
        self._all = keys
        self._taken = self._spelt_alike(facts, stream)
        self.count = self._taken.true_count
        self._last, self.keys, self.deletes = None, keys, deletes  # None: each is its key's last.
        if len(unique(keys)) < len(keys):
            is_last = pc.equal(self._last_where(keys, self._taken), pa.arange(0, len(keys)))
            self._last = pc.indices_nonzero(is_last).cast(pa.int64())
            self.keys, self.deletes = keys.take(self._last), deletes.take(self._last)
        # What a key had before a delete, in the table or in this load, is gone.
        deleted = self._last_where(self.keys, deletes)
        self.inherits, self._sources = deleted.is_null(), {}
        for name in (name for name in facts if isinstance(name, tuple)):
            said = self._last_where(self.keys, pc.invert(pa.concat_arrays(facts[name])))
            self._sources[name[0]] = pc.if_else(pc.greater(said, deleted.fill_null(-1)), said, None)
        del self._all

    @property
    def is_partial(self) -> bool:
        return bool(self._sources or self._unsaid)

    def saying(self, columns: Sequence[str | None]) -> pa.Array:
        """The keys that stay, and whose records say something of these columns."""
        kept = pc.invert(self.deletes)
        for name in self._sources.keys() & columns:
            kept = pc.and_(kept, self._sources[name].is_valid())
        return self.keys.filter(kept)

    def _spelt_alike(self, facts: dict[Any, list[pa.Array]], stream: Stream) -> pa.Array:
        """`1.1` and `1.10` are two keys to their source, and one to a column of numbers."""
        if not facts["spelling"]:
            return pa.repeat(True, len(self._all))
        texts, numbers = pa.concat_arrays(facts["spelling"]), pa.concat_arrays(facts["number"])
        first = texts.take(index_in(self._all, self._all))
        alike = pc.equal(texts, first)
        stream.reject(
            {
                numbers[row].as_py(): f'to the table, the key "{texts[row]}" is "{first[row]}"'
                for row in rows_where(pc.invert(alike))
            }
        )
        return alike

    def _last_where(self, keys: pa.Array, mask: pa.Array) -> pa.Array:
        """For each of these keys, its last record among those of the mask."""
        rows = pc.indices_nonzero(pc.and_(mask, self._taken)).cast(pa.int64())[::-1]
        return rows.take(index_in(keys, self._all.take(rows)))

    def _gather(self, rows: pa.Array, names: Sequence[str]) -> pa.RecordBatch:
        """Batch by batch, as Arrow's own `take` would first join them all."""
        order = pc.sort_indices(rows)
        ordered, parts, start = rows.take(order), [], 0
        while start < len(ordered):
            at = bisect_left(self._starts, ordered[start].as_py() + 1)
            end = bisect_left(ordered, self._starts[at], start, key=lambda row: row.as_py())
            inside = pc.subtract(ordered[start:end], self._starts[at - 1])
            parts.append(self._batches[at - 1].select(names).take(inside))
            start = end
        # Records in the table's order are needed once. In any other, their pages would come back.
        if len(parts) <= _FEW_BATCHES and sys.platform != "win32":
            self._mapped.madvise(mmap.MADV_DONTNEED)
        return pa.concat_batches(parts).take(pc.sort_indices(order))

    def rows(self, entries: pa.Array, old: pa.RecordBatch | None = None) -> pa.RecordBatch:
        """What some keys come to, given the rows that the table has for them."""
        last = entries.cast(pa.int64()) if self._last is None else self._last.take(entries)
        columns = []
        given = self._gather(last, self._schema.names)
        inherits = self.inherits.take(entries)
        for name, values in zip(self._schema.names, given.columns, strict=True):
            keeps = inherits if name in self._unsaid else None
            if name in self._sources:
                sources = self._sources[name].take(entries)
                earlier = pc.not_equal(sources, last).fill_null(False)
                if earlier.true_count:
                    others = self._gather(sources.filter(earlier), [name])[0]
                    values = replaced(values, earlier, others)
                keeps = pc.and_(sources.is_null(), inherits)
            if old is not None and keeps is not None and keeps.true_count:
                values = replaced(values, keeps, old[name].filter(keeps))
            columns.append(values)
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)
