"""A table that goes to its writer while it is read, with the types seen so far.

Every batch is still profiled. If one changes what the writer was told, the table is spooled and
its writer starts over, so the result is always that of the spool.
"""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa
from msgspec import structs

from levada.contract import Form
from levada.errors import Interrupted, LevadaError
from levada_engine.running.intake import normalised
from levada_engine.running.records import (
    POSITION_FIELD,
    Loader,
    Spooled,
    concatenated,
    spooled,
    with_position,
    without_position,
)
from levada_engine.running.spool import Spool
from levada_toolkit.columns import POSITION, Meta, empty_batch, is_settled, kind_of, marked, meta_of
from levada_toolkit.direct import Encoded, Restart
from levada_toolkit.forms import present
from levada_toolkit.settle import Settler

HEAD_BYTES = 2 << 20  # A table that ends within these is settled in memory, and never restarts.
# A writer is told to expect so many digits before the point, as long as a float holds them all.
_ROOMY_DIGITS, _FLOAT_DIGITS = 9, 15
Batches = Generator[pa.RecordBatch, None, None]


def drain(reading: Iterator[Any]) -> None:
    """A source that is cut off may lose its snapshot, so a reading goes on to its end."""
    deque(reading, 0)


class Settling(NamedTuple):
    """What a table needs on its way from the reader's batches to its records."""

    spool: Callable[[str], Spool]  # By stage.
    flatten_depth: int | None
    shape: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]] | None  # Declared types.


class Undecoded:
    """A table in its writer's own format. Whoever wants batches has to restart it."""

    rows = None

    def __init__(self, encoded: Encoded) -> None:
        settler = Settler()
        settler.add(normalised(empty_batch(encoded.schema)))
        self.schema, self.blocks = settler.settle(list).append(POSITION_FIELD), encoded.blocks

    def loaders(self) -> Iterator[Loader]:
        raise Restart


class Provisional:
    """Can be read once. `rows` is known if the table is small."""

    def __init__(self, read: Callable[[], Batches], settling: Settling, form: Form) -> None:
        """`read` starts at the first row, and takes back what an earlier call has counted."""
        self._read, self._form = read, form
        self._make_spool, self._depth, self._shape = settling
        self.settler = Settler(self._depth)
        self._lock = threading.RLock()  # A writer may iterate on one thread and reject on another.
        self._head, self._rest = deque[pa.RecordBatch](), read()
        self._has_passed = False  # Whether any rows are gone.
        self._spooled: Spooled | None = None
        self.has_restarted = False
        self.rows: int | None = None
        self.head_bytes = 0
        for batch in self._rest:
            self._head.append(batch)
            self.head_bytes += batch.nbytes
            if self.head_bytes >= HEAD_BYTES:
                break
        else:
            self.rows = sum(map(len, self._head))
        self._added = deque(map(self._add, self._head))
        self._latest = self.settler.settle(lambda: map(without_position, self._added))
        told = _roomy(self._latest) if self.rows is None else self._latest
        self.schema = told.append(POSITION_FIELD)
        if self._shape:
            (self.schema,) = (b.schema for b in self._shape(iter([empty_batch(self.schema)])))

    @property
    def is_streamable(self) -> bool:
        """Declared types may need settling again, or reject some of the `rows`."""
        return not self._shape or (self.rows is None and all(map(is_settled, self.schema)))

    def _add(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return with_position(self.settler.add(without_position(batch)), batch[POSITION])

    def _next(self) -> pa.RecordBatch | None:
        with self._lock:
            self._has_passed = True
            self._head.clear()
            if self.has_restarted:
                raise Restart
            if self._added:
                batch = self._added.popleft()
            elif (batch := next(self._rest, None)) is None:
                return None
            else:
                batch = self._add(batch)
                self._hold_to(self.settler.revise(without_position(batch)))
            return with_position(self.settler.conform(without_position(batch)), batch[POSITION])

    def _hold_to(self, settled: pa.Schema) -> None:
        """Restarts unless the writer would have been told the same."""
        told, self._latest = self._latest, settled
        is_same = settled.equals(told, check_metadata=True)
        if not is_same and _outline(settled, self._form) != _outline(told, self._form):
            self.restart()

    def _conformed(self) -> Iterator[pa.RecordBatch]:
        while (batch := self._next()) is not None:
            yield batch

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if not self._shape:
            yield from self._conformed()
            return
        try:
            for batch in self._shape(self._conformed()):
                if not batch.schema.equals(self.schema):
                    self.restart()
                yield batch
        except Interrupted:
            raise
        except LevadaError:
            self.confirm()
            raise

    def confirm(self) -> None:
        """Before failing for values that other types might fit: restarts if those would change."""
        drain(self._conformed())

    def loaders(self) -> Iterator[Loader]:
        return (partial(concatenated, [batch]) for batch in self)

    def restart(self) -> NoReturn:
        self.has_restarted = True
        raise Restart

    def kept(self) -> Spooled:
        """For a writer that has taken no row yet. Restarts if it was told other types."""
        records = self.spooled()
        self._hold_to(self._settled)
        if not records.schema.equals(self.schema):
            self.restart()
        return records

    def spooled(self) -> Spooled:
        """The whole table. If some of it has passed, it is read again."""
        with self._lock:
            if self._spooled is None:
                if self._has_passed:
                    drain(self._rest)
                    self._rest = self._read()
                batches = chain(self._head, self._rest)
                records = spooled(batches, self._make_spool("passed"), self._depth)
                self.settler = records.settler
                self._settled = records.schema.remove(len(records.schema) - 1)
                if self._shape:
                    records = spooled(
                        self._shape(iter(records)), self._make_spool("typed"), self._depth
                    )
                self._spooled = records
                self.close()
            return self._spooled

    def close(self) -> None:
        self._head.clear()
        self._added.clear()
        if not self._rest.gi_running:  # type: ignore[attr-defined]
            self._rest.close()


def _with_digits(settled: pa.Schema, digits: Callable[[int, int], int]) -> pa.Schema:
    """`digits` maps those before and after a column's point to another number before it."""

    def changed(field: pa.Field) -> pa.Field:
        if not (profile := meta_of(field).profile) or field.type != pa.string():
            return field
        readings = {name: (digits(*d), d[1]) for name, d in profile.readings.items()}
        return marked(field, profile=structs.replace(profile, readings=readings))

    return pa.schema(map(changed, settled))


def _roomy(settled: pa.Schema) -> pa.Schema:
    return _with_digits(
        settled, lambda whole, places: max(whole, min(_ROOMY_DIGITS, _FLOAT_DIGITS - places))
    )


def _outline(settled: pa.Schema, form: Form) -> list[tuple[pa.Field, Meta]]:
    """All that decides what a writer gets. Only a typed one goes by the length of numbers."""
    shown = present(empty_batch(_roomy(settled)), form).schema
    fields = [
        *_with_digits(settled, lambda *_: 0),
        *(f if form == "typed" and kind_of(f) == "decimal" else marked(f, digits=0) for f in shown),
    ]
    return [(field, meta_of(field)) for field in fields]
