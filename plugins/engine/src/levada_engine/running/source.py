"""Reads one table of a source: its splits, into a spool or straight through."""

import json
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from levada.contract import Checkpoint, Horizon, Reader, Reject, Split, Stopped
from levada.errors import JobError, LevadaError, suggest
from levada.secrets import redact
from levada.shape import FieldType
from levada_engine.jobs.mapping import digest
from levada_engine.running.context import StepContext
from levada_engine.running.inputs import CHANGED
from levada_engine.running.intake import END, Event, Intake
from levada_engine.running.ledger import Ledger
from levada_engine.running.parallel import each_in_parallel
from levada_engine.running.records import Records, Spooled, records_of, without_position
from levada_engine.running.spool import Spool, writing_the_spool
from levada_toolkit.direct import Blocks, DirectReader, Encoded
from levada_toolkit.forms import flatten
from levada_toolkit.machine import cores
from levada_toolkit.paths import steps_of
from levada_toolkit.projection import split_rows, with_types, without
from levada_toolkit.threads import ahead, ordered_map

MAX_INPUTS_LISTED = 10_000
MOST_PARTS = 16


def declared_types(reader: Reader) -> dict[str, FieldType]:
    in_fields = {field.name: field for field in reader.fields or () if field.type}
    return in_fields | reader.types


def is_shaped(reader: Reader) -> bool:
    return bool(reader.exclude or declared_types(reader))


def _is_search(name: str) -> bool:
    return name.startswith(("$.", "$[")) and steps_of(name.replace("[*]", "")) is None


def _parts(splits: Sequence[Split]) -> list[Sequence[Split]]:
    """Many files are read in runs, so that the small ones are profiled and spooled together."""
    are_files = all(split.version is not None for split in splits)
    size = max(len(splits) // MOST_PARTS, 1) if are_files else 1
    return [splits[start : start + size] for start in range(0, len(splits), size)]


class Reading(NamedTuple):
    """What came of reading some splits."""

    records: Spooled
    splits: Sequence[Split]
    rows: Sequence[int] | None  # Of each split; unknown if an earlier attempt has read them.
    horizon: Horizon
    seconds: float
    cut_short: str  # Why, if it was.


class TableSource:
    def __init__(
        self,
        reader: Reader,
        table: str,
        context: StepContext,
        ledger: Ledger,
        intake: Intake,
    ) -> None:
        self._reader, self._table, self._context = reader, table, context
        self._ledger, self._intake = ledger, intake
        self.cut_short = ""  # Why, if it was.
        self.is_provisional = False  # Whether the rejects of later steps may yet be taken back.
        self.has_objected = False  # Whether `shaped` has warned, or rejected a record.
        self._rejected = 0

    def list_inputs(self, splits: Sequence[Split]) -> None:
        inputs = self._context.report.inputs
        inputs += [split.name for split in splits if split.name][: MAX_INPUTS_LISTED - len(inputs)]

    def read(
        self,
        splits: Sequence[Split],
        make_spool: Callable[[], Spool],
        may_stream: bool,
        flatten_depth: int | None,
        done: Callable[[], None],
    ) -> Records:
        """`done` is called when the reader has yielded its last record."""
        report = self._context.report
        self.list_inputs(splits)
        if may_stream and len(splits) == 1:
            batches = self.passing(splits, done)
            return records_of(batches, True, make_spool, flatten_depth)
        started, spool = time.monotonic(), make_spool()
        # Besides versions, this notices other splits of a source that has none.
        plan = digest(
            [(split.name.rpartition("@")[2].partition("?")[0], split.version) for split in splits]
        )
        if spool.plan not in (None, plan) and any(
            p.token is not None or p.stopped for p in spool.parts.values()
        ):
            raise JobError(f"its input {CHANGED}")
        spool.set_plan(plan)
        spooled = Spooled(spool, flatten_depth)
        workers = self._context.concurrency or min(4, cores())
        tasks = [partial(self._spool_part, spooled, *part) for part in enumerate(_parts(splits))]
        each_in_parallel(tasks, min(workers if self._intake.room is None else 1, len(tasks)))
        done()
        report.seconds += time.monotonic() - started
        self._warn_of_unseen_fields()
        return spooled.settle()

    def reading(self, splits: Sequence[Split], spool: Spool, flatten_depth: int | None) -> Reading:
        """For an incremental table. Its horizon is that of the attempt that began to read it."""
        saved, resumed = spool.path.with_suffix(".horizon"), bool(spool.parts)
        began, seen = time.time(), list[Horizon]()

        def note(horizon: Horizon) -> None:
            with writing_the_spool():
                saved.write_text(json.dumps([began, *horizon], default=str))

        def first(horizon: Horizon) -> None:
            seen.append(horizon)
            if seen[0] is horizon:
                note(horizon)

        if not (resumed and saved.exists()):
            note(Horizon(datetime.now(UTC)))
            self._intake.on_horizon = first
        records = self.read(splits, lambda: spool, False, flatten_depth, lambda: None)
        assert isinstance(records, Spooled)
        began, clock, since, writers = json.loads(saved.read_bytes())
        horizon = Horizon(
            datetime.fromisoformat(clock), since and datetime.fromisoformat(since), writers
        )
        rows = None if resumed else [self._intake.rows[split.name] for split in splits]
        return Reading(records, splits, rows, horizon, max(time.time() - began, 0), self.cut_short)

    def passing(
        self, splits: Sequence[Split], done: Callable[[], None] = lambda: None
    ) -> Generator[pa.RecordBatch, None, None]:
        started = time.monotonic()
        with closing(self._intake.events(splits)) as events, self._context.attributing():
            for event in events:
                if isinstance(event, pa.RecordBatch):
                    yield event
                else:
                    self._account(event)
        done()
        self._context.report.seconds += time.monotonic() - started
        self._warn_of_unseen_fields()

    def encoded(self, formats: Sequence[str]) -> Encoded | None:
        """None also if the job does anything to the records, as that needs them decoded."""
        context, reader = self._context, self._reader

        def counted(blocks: Blocks) -> Blocks:
            started = time.monotonic()
            with closing(ahead(blocks)) as read, context.attributing():
                for block in read:
                    context.sleep(0)
                    self._ledger.count(context.step, read=block[0])
                    yield block
            context.report.seconds += time.monotonic() - started
            self._account(Stopped(END))

        if not (formats and self._intake.is_plain and isinstance(reader, DirectReader)):
            return None
        found = reader.encoded(context, formats)
        return found and Encoded(found.schema, counted(found.blocks))

    def _spool_part(self, spooled: Spooled, number: int, splits: Sequence[Split]) -> None:
        spool = spooled.spool
        part = spool.parts[number]
        counted = sum(piece.rows for piece in part.pieces) + len(part.rejects)
        self._ledger.count(self._context.step, read=counted)
        self._account(part.rejects)
        self._intake.open |= bool(part.pieces)  # Unknown by now, so take the lenient view.
        if part.stopped:
            self._account(part.stopped)
            return
        events = self._intake.events([s._replace(resume=part.token) for s in splits], counted)
        with closing(events):
            for index, event in enumerate(events, len(part.pieces)):
                if isinstance(event, pa.RecordBatch):
                    spool.append(number, spooled.prepared(event, (number, index)))
                    continue
                self._account(event)
                if isinstance(event, Checkpoint):
                    spool.checkpoint(number, event.token)
                elif isinstance(event, Stopped):
                    spool.end(number, event._replace(reason=redact(event.reason)))
                else:
                    spool.add_rejects(number, [Reject(*redact(list(each))) for each in event])

    def _account(self, event: Event) -> None:
        report = self._context.report
        if isinstance(event, list):
            self._rejected += len(event)
            sure = self._rejected if self.is_provisional else None
            self._ledger.reject(self._context.step, self._table, event, sure)
        elif isinstance(event, Stopped):
            self.cut_short = event.reason if event.cut_short else self.cut_short
            report.cut_short |= event.cut_short
            if event.cut_short or event.skipped:
                why = "a part was skipped" if event.skipped else "it was cut short"
                self._ledger.unproven[self._context.step, self._table] = f"{why}: {event.reason}"
            if event.reason not in report.stopped and len(report.stopped) < 20:
                report.stopped.append(event.reason)

    def _warn_of_unseen_fields(self) -> None:
        projection = self._intake.projection
        if projection and self._intake.projected and self._intake.room is None:
            for name in sorted(projection.unseen):
                self._context.warn(f'{self._table}: no record has the field "{name}".')

    def shaped(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Applies `exclude` and the declared types, which need the whole column to be settled."""
        types = declared_types(self._reader)

        def shape(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch, dict[int, str]]:
            kept, unknown = without(batch, self._reader.exclude)
            typed, reasons, untyped = with_types(kept, types)
            for name in unknown + untyped if batch.num_rows else ():
                if name in unknown and _is_search(name):
                    raise LevadaError(
                        f'`exclude` cannot leave out "{name}". Name each key, as in items.price.'
                    )
                hint = suggest(name, flatten(without_position(batch)).schema.names, "Found")
                message = f'{self._table}: there is no field "{name}". {hint}'
                if not self._intake.open:
                    raise LevadaError(message)
                self.has_objected = True
                self._context.warn(message)
                if name in types and types[name].required:
                    missing = f'the required field "{name}" is missing'
                    reasons = dict.fromkeys(range(batch.num_rows), missing)
            return kept, typed, reasons

        for batch, typed, reasons in ordered_map(shape, batches):
            if reasons:
                self.has_objected = True
                self._ledger.reject(
                    self._context.step, self._table, self._ledger.rejects_of(batch, reasons)
                )
                typed = split_rows(typed, list(reasons))[0]
            yield typed
