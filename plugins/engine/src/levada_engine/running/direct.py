"""Takes a source's tables to its one target without a spool, each in the quickest way that works.

That is undecoded, or else with provisional types, or else spooled after all.
"""

import gc
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Self, TypeVar, cast

import pyarrow as pa

from levada.contract import Reader, Split, Writer
from levada.errors import Interrupted, LevadaError
from levada_engine.running.context import StepContext
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.provisional import (
    HEAD_BYTES,
    PASSED,
    Batches,
    Provisional,
    Undecoded,
    drain,
)
from levada_engine.running.records import Records, Spooled
from levada_engine.running.shaping import Shape
from levada_engine.running.source import declared_types, is_shaped
from levada_engine.running.spool import Spool
from levada_toolkit.direct import ARROW, DirectWriter, Restart
from levada_toolkit.file_reader import FileReader, compression_of
from levada_toolkit.memory import give_back

# After a kill just past the commit, a spool tells what arrived better than the target does.
EVIDENCE_BYTES = 16 << 20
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
            records = Provisional(self, writer.form)
            # Once rows have passed it is too late for the writer to ask.
            if (records.peeks and _needs_evidence(writer)) or self._is_worth_keeping(writer):
                records.keep()
            return records

    def _is_worth_keeping(self, writer: Writer) -> bool:
        """Also for an upsert, since a merge may refuse any row at its end."""
        is_small = sum(split.size or 0 for split in self._splits) <= EVIDENCE_BYTES
        is_slow = isinstance(writer, DirectWriter) and writer.holds_gil
        is_wanted = writer.upserts or is_slow or (is_small and _needs_evidence(writer))
        is_quick = _is_quick(self._reader, self._splits) and not self._intake.is_throttled
        return self.is_files and (is_wanted or not is_quick)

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
    def seconds(self) -> float:
        return self._intake.seconds

    def _shaped(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return self._source.shaped(batches)

    def take_back_shapes(self) -> bool:
        for undo in self._undoing[1:]:
            undo()
        return not self._source.has_objected

    def read(self) -> Batches:
        self._intake.counts = False  # Its thread may not have stopped yet.
        if self.has_begun:
            for undo in self._undoing:
                undo()
            gc.collect()  # The tracebacks of a Restart hold the batches that were under way.
            give_back()
        self._source, self._intake = self._flow.source(self._step, self._name)
        self._source.is_provisional = True
        return self._source.passing(self._splits)

    def survey(self) -> Batches:
        _, intake = self._flow.source(self._step, self._name)
        intake.counts = False
        with closing(intake.events(self._splits)) as events:
            yield from (event for event in events if isinstance(event, pa.RecordBatch))

    def is_unchanged(self) -> bool:
        return list(self._reader.splits(self._context)) == self._listed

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
        report = self._context.report
        rows = report.read - self._read_before - (report.rejected - self._rejected_before)
        self._flow.end_direct(self._context.step, self._name, records, rows)


def _needs_evidence(writer: Writer) -> bool:
    return not (writer.repeatable or writer.rerun_takes == "all")


def _is_quick(reader: Reader, splits: Sequence[Split]) -> bool:
    """Whether reading these files a second time costs no more than keeping their records."""
    if not (isinstance(reader, FileReader) and reader.decodes_quickly and not reader.unpack):
        return False
    return not any(compression_of(each.name) or reader.archive_of(each.name) for each in splits)


def _gains(flow: Flow, step: str, table: str) -> bool | None:
    """Whether to write a table while it is read; None if that makes no difference."""
    if not isinstance(reader := flow.readers(step)[table], FileReader):
        return True
    splits = flow.splits(step, table)
    if not all(split.version and split.size is not None for split in splits):
        return False
    if len(splits) == 1 and reader.fixed_schema:  # It needs no spool anyway.
        return False
    if len(splits) > 1 and not _is_quick(reader, splits):  # They are read side by side.
        return False
    return sum(split.size or 0 for split in splits) > HEAD_BYTES or None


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
        self._evidence_bytes = 0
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
        gains = {_gains(flow, steps[0].step, table) for table in writers}
        if gains - {None} != {True}:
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
                is_taken = not left and self._streams(stage, name, records)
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
        if self._keeps_evidence(self._writers[name], records) or not records.begin():
            return False
        if self._takes(stage, name, records):
            return True
        self._is_declined = not records.has_restarted
        return False

    def _keeps_evidence(self, writer: Writer, records: Provisional) -> bool:
        """Of a database's small tables, up to a total."""
        if not _needs_evidence(writer) or records.rows is None:
            return False
        self._evidence_bytes += records.head_bytes
        return self._evidence_bytes <= HEAD_BYTES
