"""What happens to provisional batches on their way to a writer: declared types and transforms."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import pyarrow as pa

from levada.contract import Form, Stopped
from levada.errors import LevadaError
from levada_engine.running.guess import Guess
from levada_engine.running.records import Spooled, records_of, spooled
from levada_engine.running.spool import Piece, Spool
from levada_toolkit.columns import is_settled
from levada_toolkit.direct import Restart
from levada_toolkit.threads import ahead

Shape = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]


class Shaping:
    def __init__(
        self,
        shapes: Sequence[Shape],
        flatten_depth: int | None,
        form: Form,
        spool: Callable[[str], Spool],
    ) -> None:
        """`flatten_depth` is that of the first shape's records."""
        self._stages = [(shape, None if at else flatten_depth) for at, shape in enumerate(shapes)]
        self._form, self._running = form, list[Iterator[object]]()
        self._spool: Callable[[], Spool] = lambda: spool(os.urandom(4).hex())
        self.guesses = False  # Whether a shape makes values whose type has to be settled.
        self.done = 0  # The number of shapes that have passed all of their rows into `whole`.
        self.whole: Spooled | None = None

    def passed(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """All of one schema. Raises Restart where that would change."""
        for number, (shape, depth) in enumerate(self._stages, 1):
            self._running.append(shaped := shape(batches))
            batches = self._settled(shaped, depth, number)
        return batches

    def wait(self) -> None:
        """Once their input has ended, for the shapes' threads, which may still count rows."""
        for batches in reversed(self._running):
            with suppress(Restart, LevadaError):
                deque(batches, 0)

    def _settled(
        self, batches: Iterator[pa.RecordBatch], depth: int | None, number: int
    ) -> Iterator[pa.RecordBatch]:
        if not (head := list(islice(batches, 1))):
            raise Restart
        if all(map(is_settled, schema := head[0].schema)):
            yield head.pop()
            for batch in batches:
                if not batch.schema.equals(schema):
                    raise Restart
                yield batch
            return
        yield from self._guessed(batches, head, depth, number)

    def _guessed(
        self,
        batches: Iterator[pa.RecordBatch],
        head: list[pa.RecordBatch],
        depth: int | None,
        number: int,
    ) -> Iterator[pa.RecordBatch]:
        """A declared decimal gets its scale from all of its values, and a timestamp its zone.

        They run ahead into a spool, so that nothing up to here is done twice for a late one.
        """
        guess, self.guesses = Guess(depth, self._form, is_strict=True), True
        records, settling = Spooled(self._spool(), depth), threading.Lock()
        records.settler, head = guess.settler, guess.add(head)
        guess.settle(lambda: head, is_final=False)

        def revised(batch: pa.RecordBatch) -> pa.RecordBatch:
            with settling:
                guess.revise(added := guess.add([batch]))
            return added[0]

        def kept() -> Iterator[Piece]:
            for batch in chain([head.pop()], map(revised, batches)):
                records.spool.append(0, batch)
                yield records.spool.parts[0].pieces[-1]
            records.spool.end(0, Stopped(""))
            self.done, self.whole = number, records

        self._running.insert(self._running.index(batches) + 1, pieces := ahead(kept(), 0))
        for piece in pieces:
            if guess.holds:
                (batch,) = records.spool.load([piece])
                with settling:
                    conformed = [guess.conform(batch)] if guess.holds else []
                yield from conformed
        if not guess.holds:
            raise Restart

    def spooled(self, records: Spooled, done: int = 0) -> Spooled:
        """`records` have been through so many of the shapes."""
        batches = iter(records)
        for number, (shape, depth) in enumerate(self._stages[done:], done + 1):
            if number == len(self._stages):
                return spooled(shape(batches), self._spool(), depth)
            batches = iter(records_of(shape(batches), True, self._spool, depth))
        return records
