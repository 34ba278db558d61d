"""Turns what a reader yields for one split into counted batches with positions."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeAlias

import pyarrow as pa

from levada.contract import Batch, Checkpoint, Horizon, Reader, Reject, Split, Stopped
from levada.errors import LevadaError
from levada_engine.running.context import StepContext
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import BATCH_BYTES, BATCH_ROWS, concatenated, with_position
from levada_toolkit.capture import OWN_FIELDS, CaptureReader
from levada_toolkit.columns import POSITION, Column, batch_of, columns_of, distinct_names
from levada_toolkit.file_reader import FileReader
from levada_toolkit.forms import is_simple, simplified, unexpanded
from levada_toolkit.json import is_open, python_batch
from levada_toolkit.projection import Projection, split_rows
from levada_toolkit.threads import ahead, work_seconds

CHECKPOINT_SECONDS = 1.0
END = "the end of the input"
Event: TypeAlias = pa.RecordBatch | list[Reject] | Checkpoint | Stopped


def normalised(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Simple Arrow types, under names that are all different."""
    names = batch.schema.names
    clash = len(set(names)) < len(names) or POSITION in names
    if is_simple(batch.schema) and not clash:
        return batch
    columns = [simplified(column) for column in columns_of(batch)]
    if clash:
        names = distinct_names([POSITION, *names])[1:]
        columns = [
            Column(c.field.with_name(n), c.values) for c, n in zip(columns, names, strict=True)
        ]
    return batch_of(columns, batch.num_rows).replace_schema_metadata(batch.schema.metadata)


class Throttle:
    """Shared by all of a run's readers."""

    def __init__(self, mb_per_second: float | None) -> None:
        self.rate, self._due = mb_per_second, time.monotonic()
        self._lock = threading.Lock()

    def wait(self, context: StepContext, batch: pa.RecordBatch) -> None:
        if self.rate is None:
            return
        batch = unexpanded(batch)
        offsets = sum(3 * batch.num_rows for field in batch.schema if field.type == pa.string())
        with self._lock:
            start = max(self._due, time.monotonic() - 1)
            due = self._due = start + (batch.nbytes - offsets) / (self.rate * 1e6)
        context.sleep(due - time.monotonic())


class Intake:
    """Reads the splits of one table."""

    def __init__(
        self,
        reader: Reader,
        table: str,
        context: StepContext,
        ledger: Ledger,
        throttle: Throttle,
        limit: int | None,
    ) -> None:
        self._reader, self._table, self._context = reader, table, context
        self._ledger, self._throttle, self.room = ledger, throttle, limit
        carried = OWN_FIELDS if isinstance(reader, CaptureReader) and reader.gives_changes else ()
        self.projection = Projection(reader.fields, carried) if reader.fields else None
        self.open = False  # Whether records may lack fields.
        self.projected = False
        self.counts = True  # False for a reading that another repeats.
        self.seconds = 0.0  # For which the reader has worked, rather than waited to be asked.
        self.bytes_read = 0  # Of files, about, if it `measures` them.
        self.measures = False  # Only where one file is read at a time.
        self.rows = Counter[str]()  # By the name of their split.
        self.on_horizon: Callable[[Horizon], None] = lambda _: None

    @property
    def is_throttled(self) -> bool:
        return bool(self._throttle.rate)

    @property
    def is_plain(self) -> bool:
        """Whether it only counts the records."""
        return not (self.projection or self.is_throttled) and self.room is None

    def events(self, splits: Sequence[Split], counted: int = 0) -> Generator[Event, None, None]:
        """Small batches are gathered, but never held for more than about a second.

        Only a split that is read alone has checkpoints.
        """
        held: list[Any] = []
        rows = size = 0
        since, stopped = time.monotonic(), Stopped(END)
        items = ahead(self._all_items(splits, counted), idle_seconds=CHECKPOINT_SECONDS / 4)
        with closing(items):
            try:
                for item in items:
                    self._context.sleep(0)
                    if isinstance(item, Stopped):
                        skipped = stopped.skipped or item.skipped
                        stopped = (stopped if stopped.cut_short else item)._replace(skipped=skipped)
                    elif item is not None and (len(splits) == 1 or type(item) is not Checkpoint):
                        held.append(item)
                    if isinstance(item, pa.RecordBatch):
                        rows, size = rows + item.num_rows, size + item.get_total_buffer_size()
                    full = rows >= BATCH_ROWS // 2 or size >= BATCH_BYTES // 2 or len(held) >= 4096
                    if isinstance(item, pa.RecordBatch) and Checkpoint in map(type, held[-2:]):
                        continue  # Without its own checkpoint, it would be a small batch apart.
                    if full or time.monotonic() - since >= CHECKPOINT_SECONDS / 2:
                        ready, held, rows, size, since = held, [], 0, 0, time.monotonic()
                        yield from _gathered(ready)
            except (Exception, KeyboardInterrupt):
                yield from _gathered(held)  # So that a resumed run need not fetch these again.
                raise
        yield from _gathered(held)
        yield stopped

    def survey(self, splits: Sequence[Split]) -> Generator[pa.RecordBatch, None, None]:
        """The records alone, for a reading that counts nothing."""
        self.counts = False
        with closing(self.events(splits)) as events:
            yield from (event for event in events if isinstance(event, pa.RecordBatch))

    def _all_items(self, splits: Sequence[Split], counted: int) -> Iterator[Any]:
        started, done = work_seconds(), 0
        files = self._reader if self.measures and isinstance(self._reader, FileReader) else None
        for split in splits:
            with closing(self._items(split, counted)) as items:
                for item in items:
                    self.seconds += work_seconds() - started
                    self.bytes_read = done + (files.bytes_read(self._context) if files else 0)
                    yield item
                    started = work_seconds()
            done += split.size or 0

    def _count(self, rows: int) -> None:
        if self.counts:
            self._ledger.count(self._context.step, read=rows)

    def _items(self, split: Split, counted: int) -> Generator[Any, None, None]:
        if self.room == 0:
            return
        origin = f"{split.name or self._table}, record"
        with self._context.attributing():
            self._context.log.info("Reading %s.", split.name.partition("?")[0] or self._table)
            items = iter(self._reader.read(self._context, split))
            try:
                for item in items:
                    if isinstance(item, Horizon):
                        self.on_horizon(item)
                        continue
                    if isinstance(item, Reject | Checkpoint | Stopped):
                        counted += isinstance(item, Reject)
                        self._count(isinstance(item, Reject))
                        yield item
                        continue
                    given = item if isinstance(item, Batch) else Batch(item, origin, counted + 1)
                    counted += len(given.records)
                    for made in self._batch(given):
                        self.rows[split.name] += 0 if isinstance(made, Reject) else len(made)
                        yield made
                    if self.room == 0:
                        yield Stopped("the sample is complete", cut_short=True)
                        return
            finally:
                if isinstance(items, Generator):
                    items.close()

    def _batch(self, given: Batch) -> Iterator[Any]:
        records = given.records
        if isinstance(records, list):
            records = python_batch(records)
        if not isinstance(records, pa.RecordBatch):
            raise TypeError(
                f"a reader yields batches or lists of dicts, not {type(records).__name__}"
            )
        self.open |= is_open(records)
        positions = self._ledger.positions(given.origin, given.numbers, records.num_rows)
        batch = with_position(normalised(records), positions)
        if self.room is not None:
            batch = batch.slice(0, self.room)
            self.room -= batch.num_rows
        self._count(batch.num_rows)
        self._throttle.wait(self._context, records)
        if self.projection:
            self.projected |= batch.num_rows > 0
            try:
                chosen, lacking = self.projection.apply(batch)
            except LevadaError as error:
                raise LevadaError(
                    f"{given.origin.rpartition(',')[0] or given.origin}: {error}"
                ) from None
            yield from self._ledger.rejects_of(batch, lacking, chosen) if lacking else ()
            batch = split_rows(chosen, list(lacking))[0] if lacking else chosen
        # One huge batch, such as a caller's whole table, is cut to a size that stays cheap.
        pieces = max(batch.num_rows // (4 * BATCH_ROWS), batch.nbytes // (4 * BATCH_BYTES), 0) + 1
        step = -(-batch.num_rows // pieces) or 1
        for start in range(0, batch.num_rows or 1, step):
            piece = batch.slice(start, step)
            yield piece if pieces == 1 else pa.concat_batches([piece])


def _gathered(items: list[Any]) -> Iterator[Event]:
    """Joins like batches, and keeps only the last checkpoint, in its place."""
    marks = [index for index, item in enumerate(items) if isinstance(item, Checkpoint)]
    cut = marks[-1] if marks else len(items)
    for section in (items[:cut], items[cut : cut + 1], items[cut + 1 :]):
        run: list[pa.RecordBatch] = []
        for batch in (item for item in section if isinstance(item, pa.RecordBatch)):
            if run and not run[0].schema.equals(batch.schema, check_metadata=True):
                yield concatenated(run)
                run = []
            run.append(batch)
        if run:
            yield concatenated(run)
        if rejects := [item for item in section if isinstance(item, Reject)]:
            yield rejects
        if marks and section and section[0] is items[cut] and len(section) == 1:
            yield items[cut]
