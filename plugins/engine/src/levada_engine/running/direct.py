"""Takes a source's tables to its one target without a spool, each in the quickest way that works.

That is undecoded, or else with provisional types, or else spooled after all.
"""

import gc
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Self, TypeVar, cast

import pyarrow as pa

from levada.contract import Split, Writer
from levada.errors import Interrupted, LevadaError
from levada_engine.running.context import StepContext
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.provisional import PASSED, Provisional, Undecoded, drain
from levada_engine.running.records import Records, Spooled
from levada_engine.running.shaping import Shape
from levada_engine.running.source import declared_types, is_shaped
from levada_engine.running.spool import Spool
from levada_engine.running.spooling import When, when_to_spool
from levada_engine.running.tail import Batches
from levada_toolkit.direct import ARROW, DirectWriter, Restart
from levada_toolkit.file_reader import FileReader
from levada_toolkit.memory import give_back

T = TypeVar("T")
Passing = Records | Provisional | Undecoded
Stage = Callable[[str, Passing, bool], None]  # The flag says whether the writer may Restart.


class _Table:
    """The readings of one table. Those of a database all see the same snapshot."""

    def __init__(self, name: str, steps: Sequence[StepContext], flow: Flow, ledger: Ledger) -> None:
        """`steps` are the source, and any transforms."""
        context, *transforms = steps
        self._name, self._context, self._flow, self._step = name, context, flow, context.step
        self._reader = flow.readers(self._step)[name]
        self._listed = flow.splits(self._step, name)
        with context.attributing():
            self._splits = flow.unfiltered(self._step, self._reader, self._listed)
        self._source, self._intake = flow.source(self._step, name)
        self._source.list_inputs(self._splits)
        self.is_files, self.is_transformed = isinstance(self._reader, FileReader), bool(transforms)
        self.size = _size(self._splits)
        self.flatten_depth = flow.flatten_depth(self._step, name)
        self.types = declared_types(self._reader)
        self.shapes: list[Shape] = [self._shaped] if is_shaped(self._reader) else []
        self.shapes += [flow.transforming(each.definition, name) for each in transforms]
        self._undoing = [self._noting(each, ledger) for each in steps]
        self._read_before, self._rejected_before = context.report.read, context.report.rejected
        self.failure: LevadaError | None = None
        flow.forget_spools(self._step, name)  # An earlier attempt saw another snapshot.

    def _noting(self, step: StepContext, ledger: Ledger) -> Callable[[], None]:
        uncount, said = ledger.noting(step.step, self._name), len(step.said)

        def undo() -> None:
            uncount()
            if self.is_files:  # A database may speak of its next tables meanwhile.
                step.unsay(said)

        return undo

    def undecoded(self, formats: Sequence[str]) -> Undecoded | None:
        with self._context.attributing():
            found = None if self.shapes else self._source.encoded(formats)
        return found and Undecoded(found._replace(blocks=self.watched(found.blocks)))

    def provisional(self, writer: Writer) -> Provisional:
        with self._context.attributing():
            return Provisional(self, writer.form)

    def when_to_spool(self, writer: Writer, records: Provisional, queried: int) -> When:
        """A database's small tables are as large as the bytes `queried` of all of them so far."""
        size = math.inf if records.rows is None else queried
        size = self.size if self.is_files else size
        is_throttled = self._intake.is_throttled
        return when_to_spool(self._reader, self._listed, writer, size, is_throttled, records.peeks)

    def once_more(self, records: Provisional) -> Provisional | None:
        with self._context.attributing():
            return records.once_more()

    def spooled(self, records: Provisional) -> Spooled:
        with self._context.attributing():
            return records.spooled()

    @property
    def has_begun(self) -> bool:
        return self._context.report.read != self._read_before

    @property
    def progress(self) -> tuple[int, float]:
        return self._intake.bytes_read, self._intake.seconds

    def _shaped(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return self._source.shaped(batches)

    def take_back_shapes(self, done: int = 0) -> bool:
        declared = len(self.shapes) - len(transforms := self._undoing[1:])
        for undo in transforms[max(done - declared, 0) :]:
            undo()
        return not self._source.has_objected

    def read(self) -> Batches:
        self._intake.counts = False  # Its thread may not have stopped yet.
        if self.has_begun:
            for undo in self._undoing:
                undo()
            _free_memory()
        self._source, self._intake = self._flow.source(self._step, self._name)
        self._source.is_provisional = self._intake.measures = True
        return self._source.passing(self._splits)

    def survey(self) -> Batches:
        _, intake = self._flow.source(self._step, self._name)
        _free_memory()
        yield from intake.survey(self._splits)

    def is_unchanged(self) -> bool:
        return self._flow.listing(self._step, self._name) == self._listed

    def spool(self, stage: str) -> Spool:
        if stage == PASSED:
            self._flow.forget_spools(self._step, self._name)
        return self._flow.spool(self._step, self._name, stage)

    def watched(self, reading: Iterator[T]) -> Generator[T, None, None]:
        """A failure passes through the writer, which must not take it for one of its own."""
        try:
            with self._context.attributing():
                yield from reading
        except LevadaError as error:
            kind = Interrupted if isinstance(error, Interrupted) else LevadaError
            self.failure = failure = kind(str(error))
            failure.step = error.step
            raise failure from error

    def end(self, records: Passing) -> None:
        if self.failure:  # Someone has passed over it, and taken the rest for the end.
            raise self.failure
        if isinstance(records, Provisional) and records.tally:
            records.tally.result().save(self._flow.tally_path(self._step, self._name))
        report = self._context.report
        rows = report.read - self._read_before - (report.rejected - self._rejected_before)
        self._flow.end_direct(self._context.step, self._name, records, rows)


def _free_memory() -> None:
    gc.collect()  # The tracebacks of a Restart hold the batches that were under way.
    give_back()


def _size(splits: Sequence[Split]) -> int:
    return sum(split.size or 0 for split in splits)


class DirectCopy:
    def __init__(
        self,
        writers: Mapping[str, Writer],
        formats: Mapping[str, Sequence[str]],
        steps: Sequence[StepContext],
        target: StepContext,
        flow: Flow,
        ledger: Ledger,
    ) -> None:
        self._writers, self._formats, self._steps, self._target = writers, formats, steps, target
        self._flow, self._ledger = flow, ledger
        self._small_bytes = 0
        self._is_declined = False  # Whether the writer has asked for the source to be closed.
        flow.direct.update((steps[0].step, table) for table in writers)

    @classmethod
    def of(
        cls,
        writers: Mapping[str, Writer],
        source: StepContext,
        target: StepContext,
        flow: Flow,
        ledger: Ledger,
    ) -> Self | None:
        """For all tables or none, so that they come from one snapshot in every attempt."""
        formats = {}
        for table, writer in writers.items():
            if not (writer.streaming and flow.may_be_direct(source.step, table)):
                return None
            named = writer.direct_formats(target) if isinstance(writer, DirectWriter) else ()
            if ARROW not in named:
                return None
            formats[table] = [f for f in named if f != ARROW and not writer.loaded_at_field]
        steps = flow.leading_to(source.step)
        step = steps[0].step
        for table, writer in writers.items():
            if isinstance(reader := flow.readers(step)[table], FileReader):
                largest = max(_size(flow.splits(step, each)) for each in writers)
                if when_to_spool(reader, flow.splits(step, table), writer, largest) == "first":
                    return None
        return cls(writers, formats, steps, target, flow, ledger)

    def run(self, stage: Stage) -> None:
        left: dict[str, Spooled] = {}
        for name, writer in self._writers.items():
            table = _Table(name, self._steps, self._flow, self._ledger)
            if not left and (passed := self._pass_undecoded(stage, name, table)):
                table.end(passed)
                continue
            with ExitStack() as stack:
                records = stack.enter_context(closing(table.provisional(writer)))
                self._small_bytes += 0 if records.rows is None else records.head_bytes
                if (when := table.when_to_spool(writer, records, self._small_bytes)) == "beside":
                    records.keep()
                is_taken = not left and when != "first" and self._streams(stage, name, records)
                if records.has_restarted and not is_taken and (again := table.once_more(records)):
                    records = stack.enter_context(closing(again))
                    is_taken = self._streams(stage, name, records)
                if not is_taken:
                    spooled = table.spooled(records)
                    if left or self._is_declined or not self._takes(stage, name, spooled):
                        left[name] = spooled
            table.end(records)
        for name, spooled in left.items():
            stage(name, spooled, False)

    def _takes(self, stage: Stage, name: str, records: Passing) -> bool:
        uncount, said = self._ledger.noting(self._target.step, name), len(self._target.said)
        try:
            stage(name, records, True)
        except Restart:
            uncount()
            if len(self._writers) == 1:  # Or it may have spoken of an earlier table meanwhile.
                self._target.unsay(said)
            return False
        return True

    def _pass_undecoded(self, stage: Stage, name: str, table: _Table) -> Undecoded | None:
        if not (records := table.undecoded(self._formats[name])):
            return None
        with closing(cast(Generator[object, None, None], records.blocks)):
            if self._takes(stage, name, records):
                return records
            if table.has_begun:
                drain(records.blocks)
        return None

    def _streams(self, stage: Stage, name: str, records: Provisional) -> bool:
        if not records.begin():
            return False
        if self._takes(stage, name, records):
            return True
        self._is_declined = not records.has_restarted
        return False
