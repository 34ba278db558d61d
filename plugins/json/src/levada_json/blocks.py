"""Cuts a file's blocks side by side, and gives their records in order."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from levada.contract import Batch, Reject
from levada.errors import LevadaError
from levada_toolkit.file_reader import TextWindow
from levada_toolkit.threads import ordered_map, usual_workers

_USUAL_GROWTH = 1.8  # Each level of nesting repeats its text, so deep records get smaller blocks.
_MOST_WORKERS = 3  # A third of a cut holds the GIL, so one more would only take memory.
Items = Iterator[Batch | Reject]


class Block(NamedTuple):
    """`cut` may run on any thread. `finish` gets its result in the block's turn."""

    cut: Callable[[], pa.RecordBatch | None]
    finish: Callable[[pa.RecordBatch | None], Items]


def in_order(blocks: Iterator[Block], window: TextWindow) -> Items:
    failures: list[LevadaError] = []

    def until_failure() -> Iterator[Block]:
        """A sample may be complete before it gets to a fault."""
        try:
            yield from blocks
        except LevadaError as error:
            failures.append(error)

    rest = until_failure()
    for first in islice(rest, 1):  # Alone, as it may be all that is wanted.
        if (batch := first.cut()) is not None:
            excess = batch.nbytes / (window.block_bytes * _USUAL_GROWTH)
            window.block_bytes = int(window.block_bytes / min(max(excess, 1), 4))
        yield from first.finish(batch)
        del first, batch
    workers = min(usual_workers(), _MOST_WORKERS)
    with closing(ordered_map(lambda block: (block, block.cut()), rest, workers)) as done:
        for block, batch in done:
            yield from block.finish(batch)
    if failures:
        raise failures[0]
