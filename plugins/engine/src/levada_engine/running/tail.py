"""Bounds the work that a late change of type can waste: the end of large files is read first.

From some point on, rows are profiled into a spool ahead of the writer. Only what lies before that
point is ever read twice, and little more than that is written twice.
"""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TypeVar

import pyarrow as pa

from levada_engine.running.records import close_if_idle
from levada_engine.running.spool import Spool
from levada_toolkit.machine import cores
from levada_toolkit.threads import ahead

T = TypeVar("T")
Batches = Generator[pa.RecordBatch, None, None]
# It slows every run a little, so it begins as late as the bound of 1.5 times a spooled run allows.
# Start-up is spent only once, which leaves room for some more bytes.
SHARE_BEFORE, GRACE_BYTES = 0.75, 32 << 20
# The writer waits for it, as they would compete, unless it is far slower or has cores of its own.
SLOW_WRITER, ENOUGH_CORES = 5, 4
SOONER_IF_SLOW = 0.3  # Such a writer does not notice a spool, and its work is dear to waste.


class Tail:
    def __init__(self, size: int, make_spool: Callable[[], Spool]) -> None:
        """`size` is that of all the files."""
        self._size, self._make_spool = size, make_spool
        self._started: float | None = None
        self._writer_waits = False
        self.spool: Spool | None = None  # Once it has begun.
        self.rows_before = 0

    def note(self, rows: int, bytes_read: int, reading_seconds: float) -> None:
        """After each batch. The bytes and the seconds of work are those of all reading so far."""
        if self.spool:
            return
        self._started = self._started or time.monotonic()
        self.rows_before += rows
        is_slow = time.monotonic() - self._started > SLOW_WRITER * reading_seconds
        before = self._size * SHARE_BEFORE + GRACE_BYTES
        if bytes_read > before * (SOONER_IF_SLOW if is_slow else 1):
            self._writer_waits = not is_slow and cores() < ENOUGH_CORES
            self.spool = self._make_spool()

    def paced(self, items: Generator[T, None, None]) -> Iterator[T]:
        """Each is made as it is wanted, until the tail begins. Then all others are."""
        try:
            for item in items:
                yield item
                if self.spool:
                    yield from list(items) if self._writer_waits else ahead(items, 0)
        finally:
            close_if_idle(items)

    def after(self, reading: Batches) -> Batches:
        """All rows again: those of a second reading, as far as they are not in the spool."""
        assert self.spool
        left = self.rows_before
        with closing(reading):
            for batch in reading:
                yield batch if len(batch) <= left else pa.concat_batches([batch[:left]])
                if (left := left - len(batch)) <= 0:
                    break
        for piece in self.spool.pieces():
            yield from self.spool.load([piece])
