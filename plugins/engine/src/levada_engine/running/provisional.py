"""A table that goes to its writer while it is read, with the types seen so far.

Every batch is still profiled. If one changes what the writer was told, the writer starts over
with the types of the whole table, so the result is always that of a spool.
"""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import Any, NoReturn, Protocol

import pyarrow as pa

from levada.contract import Form, Stopped
from levada.errors import Interrupted, LevadaError
from levada.shape import FieldType
from levada_engine.running.guess import Guess
from levada_engine.running.intake import normalised
from levada_engine.running.leeway import Leeway
from levada_engine.running.records import (
    POSITION_FIELD,
    Loader,
    Spooled,
    close_if_idle,
    concatenated,
    spooled,
)
from levada_engine.running.shaping import Shape, Shaping
from levada_engine.running.spool import Piece, Spool
from levada_engine.running.tail import Batches, Tail
from levada_engine.state.tally import Tally
from levada_toolkit.columns import MAX_CELLS, empty_batch, is_settled
from levada_toolkit.direct import Encoded, Restart
from levada_toolkit.memory import gauge
from levada_toolkit.settle import Settler
from levada_toolkit.threads import ahead, usual_workers

HEAD_BYTES = 2 << 20  # A table that ends within these is settled in memory, and never restarts.
PASSED = "passed"  # The stage of a spool of its rows as they were read.


def drain(reading: Iterator[Any]) -> None:
    deque(reading, 0)


class Source(Protocol):
    """A table that can be read more than once."""

    flatten_depth: int | None
    shapes: list[Shape]  # Its declared types, and then any transforms.
    types: dict[str, FieldType]  # The declared ones.
    failure: LevadaError | None  # The last that `watched` has raised.
    is_transformed: bool
    is_files: bool  # Or else a database's snapshot, which a reading that is cut off may lose.
    size: int  # Of the files.

    @property
    def progress(self) -> tuple[int, float]:
        """The bytes of files that the last `read` has taken, and for how long it has worked."""

    def read(self) -> Batches:
        """From the first row. It takes back what an earlier call has counted."""

    def take_back_shapes(self, done: int = 0) -> bool:
        """The counts of all but the first few. False if some are among the reader's own."""

    def survey(self) -> Batches:
        """Of files: the same, counting nothing."""

    def is_unchanged(self) -> bool: ...

    def watched(self, reading: Iterator[Any]) -> Generator[Any, None, None]:
        """With any failure as the source's own."""

    def spool(self, stage: str) -> Spool: ...


class Undecoded:
    """A table in its writer's own format. Whoever wants batches has to restart it."""

    rows = None

    def __init__(self, encoded: Encoded) -> None:
        settler = Settler()
        settler.add(normalised(empty_batch(encoded.schema)))
        self.schema, self.blocks = settler.settle(list).append(POSITION_FIELD), encoded.blocks

    def loaders(self) -> Iterator[Loader]:
        raise Restart


class Kept(partial[pa.RecordBatch]):
    """A Loader whose rows lie in a spool, so that it costs no memory."""


class Provisional:
    """Can be read once. `rows` is known if the table is small."""

    def __init__(
        self, source: Source, form: Form, known: Guess | None = None, again: Batches | None = None
    ) -> None:
        """`known` are the types that an earlier reading has found. It may have its rows `again`."""
        self._source, self._form, self.is_of_files = source, form, source.is_files
        self._guess = known or Guess(
            source.flatten_depth, form, source.is_transformed, source.types
        )
        self._tail = Tail(source.size, partial(source.spool, "tail"))
        self._shaping = Shaping(source.shapes, source.flatten_depth, form, source.spool)
        self.settler = self._guess.settler
        self._lock = threading.RLock()  # A writer may iterate on one thread and reject on another.
        self._settling, self._pulling = threading.Lock(), threading.Lock()
        self._kept: Spooled | None = None
        self._spooled: Spooled | None = None
        self._is_second = known is not None
        self._has_passed = self._is_read = self._is_dropped = self.has_restarted = False
        self.rows: int | None = None
        self.tally: Tally | None = None  # Of the rows that the writer took, if no spool tells.
        self.head_bytes, head = 0, []
        self._reading = again or source.read()
        for batch in self._reading:
            head.append(batch)
            self.head_bytes += batch.nbytes
            if self.head_bytes >= HEAD_BYTES:
                break
        else:
            self.rows = sum(map(len, head))
        self._head = deque(self._guess.add(head))
        if not known:
            self._guess.settle(lambda: self._head, is_final=self.rows is not None)
        self.schema = self._guess.schema
        self._rest = self._run_ahead()
        self._passing: Iterator[Loader] = iter(self._next, None)
        if source.shapes:
            self._passing = (partial(concatenated, [batch]) for batch in self._shaped())
        if source.shapes and not source.is_transformed:
            (self.schema,) = (b.schema for b in source.shapes[0](iter([empty_batch(self.schema)])))
        # Whether only some shaped rows can tell the schema.
        self.peeks = source.is_transformed or not all(map(is_settled, self.schema))
        if self.peeks:  # Rows will pass before the writer can say so.
            self.will_parse(self.schema.names)

    def will_parse(self, names: Iterable[str]) -> None:
        """Before it is read: these columns get another type than their own."""
        self._guess.will_parse(names)

    def allow(self, leeway: Leeway) -> None:
        if self.is_of_files:
            self._guess.allow(leeway)

    def begin(self) -> bool:
        """Whether it can stream. A shape may drop some of the `rows` that a writer is told."""
        if (self._source.shapes and self.rows is not None) or self._guess.is_unlikely:
            return False
        if self.peeks:
            try:
                first = next(self._passing)
            except Restart:
                return False
            self.schema, self._passing = first().schema, chain([first], self._passing)
        return True

    def _rounds(self) -> Iterator[list[pa.RecordBatch]]:
        """Batches as they are added. Those of a round are profiled side by side."""
        added = list(self._head)
        self._head.clear()
        yield added
        while not self._is_dropped and (batches := list(_round_of(self._reading))):
            with self._settling:
                self._guess.revise(added := self._guess.add(batches))
            yield added

    def _run_ahead(self) -> Generator[Loader | None, None, None]:
        """Rows that are kept need not wait for the writer."""
        checked = self._tail.paced(self._source.watched(self._checked()))
        yield from ahead(checked, 0 if self._kept else 1)

    @property
    def _goes_on(self) -> bool:
        return self._guess.holds and not self.has_restarted

    def _checked(self) -> Iterator[Loader | None]:
        """None once the types no longer hold. Reading on then completes the profile."""
        with closing(self._reading):
            for batch in chain.from_iterable(self._rounds()):
                if spool := self._kept.spool if self._kept else self._tail.spool:
                    spool.append(0, batch)
                elif self.is_of_files and not self._guess.is_final:
                    taken, seconds = self._source.progress
                    self._tail.note(len(batch), taken, seconds + self._guess.seconds)
                yield from self._loaders(batch, spool) if self._goes_on else [None]
            if self._is_dropped:
                yield from () if self._source.is_files else (None for _ in self._reading)
                return
        if self._kept:
            self._kept.spool.end(0, Stopped(""))
        self._is_read = True
        if self._is_second and not self._source.is_unchanged():
            yield None

    def _loaders(self, batch: pa.RecordBatch, spool: Spool | None) -> Iterator[Loader]:
        """Narrow records of a very wide table take room for all that they lack."""
        most = MAX_CELLS // max(self.settler.width, 1)
        for rows in (slice(start, start + most) for start in range(0, len(batch) or 1, most)):
            if spool:
                yield Kept(self._reloaded, spool, spool.parts[0].pieces[-1], rows)
            else:
                yield partial(concatenated, [self._guess.conform(_part(batch, rows))])

    def _reloaded(self, spool: Spool, piece: Piece, rows: slice) -> pa.RecordBatch:
        batch = _part(spool.load([piece])[0], rows)
        with self._settling:
            return self._guess.conform(batch) if self._guess.holds else self.restart()

    def _next(self) -> Loader | None:
        with self._lock:
            self._has_passed = True
            for load in self._rest if self._goes_on else [None]:
                return load or self.restart()
            return None

    def _shaped(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._shaping.passed(load() for load in iter(self._next, None))
        except Restart:
            self.restart()
        except Interrupted:
            raise
        except LevadaError:
            self.confirm()
            raise

    def _pull(self) -> Loader | None:
        with self._pulling:
            return self.restart() if self.has_restarted else next(self._passing, None)

    def loaders(self) -> Iterator[Loader]:
        return iter(self._pull, None)

    def confirm(self) -> None:
        """Before failing for values that other types might fit: restarts if those would change."""
        self.restart() if self._shaping.guesses else drain(iter(self._next, None))

    def _stop_shapes(self) -> None:
        """A shape's thread must have ended before its counts are taken back."""
        if self._source.shapes and self._has_passed:
            self.has_restarted = True
            with self._pulling:
                self._shaping.wait()

    def _is_at_hand(self) -> bool:
        """Whether its spool can stand for another reading."""
        self._stop_shapes()
        return bool(self._kept and not self._is_second and self._source.take_back_shapes())

    def restart(self) -> NoReturn:
        self.has_restarted = True
        raise Restart

    def keep(self) -> None:
        """Also writes the rows to a spool as they pass."""
        with self._lock:
            if self._kept is None and self._has_passed:
                raise Restart
            if self._kept is None:
                self._kept = Spooled(self._source.spool(PASSED), self._source.flatten_depth)
                self._kept.settler = self.settler

    def start_tally(self, written: pa.Schema | None) -> Tally | None:
        """Before rows pass. They are kept instead if a tally would not tell what was `written`."""
        if written is None or not Tally.covers(written):
            self.keep()
        self.tally = None if self._kept else Tally(written)
        return self.tally

    def kept(self) -> Spooled:
        """For a writer that has taken no row yet. Restarts if it was told other types."""
        records = self.spooled()
        is_alike = not self._shaping.guesses and records.schema.equals(self.schema)
        if not (is_alike and self._guess.is_borne_out(self._settled)):
            self.restart()
        return records

    def once_more(self) -> "Provisional | None":
        """With the types of the whole table, if it was they that stopped it and files are read."""
        source = self._source
        if self._spooled or self._is_second or not source.is_files:
            return None
        if self._guess.holds or self._is_at_hand():
            return None
        with self._lock:
            self._read_on()
            self._guess.settle(self._read_again, is_final=True)
            if not source.is_unchanged():
                return None
            self._drop()
        has_tail = self._tail.spool and source.take_back_shapes()
        again = Provisional(
            source, self._form, self._guess, self._read_again() if has_tail else None
        )
        if self._kept:
            again.keep()
        return again

    def _read_again(self) -> Batches:
        reading = self._source.survey()
        return self._tail.after(reading) if self._tail.spool else reading

    def _drop(self) -> None:
        self._is_dropped = True
        drain(self._rest)

    def _read_on(self) -> None:
        drain(self._rest)
        if not self._is_read:
            raise self._source.failure or LevadaError("the source was not read to its end.")

    def spooled(self) -> Spooled:
        """The whole table. If some of it has passed and was not kept, it is read again."""
        if self._spooled:
            return self._spooled
        source, has_restarted = self._source, self.has_restarted
        if not (self._has_passed or self._is_second):
            self.keep()
        self._stop_shapes()
        whole, done = self._shaping.whole, self._shaping.done
        is_at_hand = source.take_back_shapes(done) if whole else self._is_at_hand()
        with self._lock:
            if whole:
                records = whole.settle()
            elif self._kept and is_at_hand:
                self._read_on()
                records = self._kept.settle()
            else:
                self._drop()
                records = spooled(source.read(), source.spool(PASSED), source.flatten_depth)
                self.settler = records.settler
            self._settled = records.schema.remove(len(records.schema) - 1)
            self._spooled = self._shaping.spooled(records, done)
            self.has_restarted = has_restarted
            self.close()
            return self._spooled

    def close(self) -> None:
        self._is_dropped = True
        self._head.clear()
        close_if_idle(self._rest)
        close_if_idle(self._reading)


def _round_of(reading: Batches) -> Iterator[pa.RecordBatch]:
    for batch in islice(reading, usual_workers() - 1):
        yield batch
        if gauge.is_crowded():
            return


def _part(batch: pa.RecordBatch, rows: slice) -> pa.RecordBatch:
    return batch if rows.stop - rows.start >= len(batch) else pa.concat_batches([batch[rows]])
