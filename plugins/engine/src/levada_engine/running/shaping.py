"""What happens to provisional batches on their way to a writer: declared types and transforms."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

import pyarrow as pa

from levada.contract import Form
from levada.errors import LevadaError
from levada_engine.running.guess import Guess
from levada_engine.running.records import Spooled, records_of, spooled
from levada_engine.running.spool import Spool
from levada_toolkit.columns import is_settled
from levada_toolkit.direct import Restart

Shape = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]


class Shaping:
    def __init__(self, shapes: Sequence[Shape], flatten_depth: int | None, form: Form) -> None:
        """`flatten_depth` is that of the first shape's records."""
        self._stages = [(shape, None if at else flatten_depth) for at, shape in enumerate(shapes)]
        self._form, self._running = form, list[Iterator[pa.RecordBatch]]()
        self.guesses = False  # Whether a shape makes values whose type has to be settled.

    def passed(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """All of one schema. Raises Restart where that would change."""
        for shape, depth in self._stages:
            self._running.append(shape(batches))
            batches = self._settled(self._running[-1], depth)
        return batches

    def wait(self) -> None:
        """Once their input has ended, for the shapes' threads, which may still count rows."""
        for batches in reversed(self._running):
            with suppress(Restart, LevadaError):
                deque(batches, 0)

    def _settled(
        self, batches: Iterator[pa.RecordBatch], depth: int | None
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
        # A declared decimal gets its scale from all of its values, and a timestamp its zone.
        guess, self.guesses = Guess(depth, self._form, is_strict=True), True
        head = guess.add(head)
        guess.settle(lambda: head, is_final=False)
        yield guess.conform(head.pop())
        for batch in batches:
            guess.revise(added := guess.add([batch]))
            if not guess.holds:
                raise Restart
            yield guess.conform(added[0])

    def spooled(self, records: Spooled, spool: Callable[[str], Spool]) -> Spooled:
        batches = iter(records)
        for number, (shape, depth) in enumerate(self._stages, 1):
            own = partial(spool, f"shaped{number}")
            if number == len(self._stages):
                return spooled(shape(batches), own(), depth)
            batches = iter(records_of(shape(batches), True, own, depth))
        return records
