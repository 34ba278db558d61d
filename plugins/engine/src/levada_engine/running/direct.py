"""Takes a source's tables to its one target without a spool, each in the quickest way that works.

That is undecoded, or else with provisional types, or else spooled after all.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Self, TypeVar, cast

from levada.contract import Writer
from levada.errors import Interrupted, LevadaError
from levada_engine.running.context import StepContext
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.provisional import HEAD_BYTES, Batches, Provisional, Undecoded, drain
from levada_engine.running.records import Records, Spooled
from levada_toolkit.direct import ARROW, DirectWriter, Restart

T = TypeVar("T")
Passing = Records | Provisional | Undecoded
Stage = Callable[[str, Passing, bool], None]  # The flag says whether the writer may Restart.


class _Table:
    """The readings of one table, which all see the same snapshot."""

    def __init__(self, name: str, context: StepContext, flow: Flow, ledger: Ledger) -> None:
        self._name, self._context, self._flow = name, context, flow
        with context.attributing():
            self._source, self._split, self._settling = flow.open_direct(context.step, name)
        self._uncount = ledger.noting(context.step, name)
        self._read_before, self._rejected_before = context.report.read, context.report.rejected
        self._failure: LevadaError | None = None

    def undecoded(self, formats: Sequence[str]) -> Undecoded | None:
        with self._context.attributing():
            found = None if self._settling.shape else self._source.encoded(formats)
        return found and Undecoded(found._replace(blocks=self._watched(found.blocks)))

    def provisional(self, writer: Writer) -> Provisional:
        with self._context.attributing():
            return Provisional(self._read, self._settling, writer.form)

    @property
    def has_begun(self) -> bool:
        return self._context.report.read != self._read_before

    def _read(self) -> Batches:
        if self.has_begun:
            self._uncount()
        return self._watched(self._source.passing(self._split))

    def _watched(self, reading: Iterator[T]) -> Generator[T, None, None]:
        """A failure passes through the writer, which must not take it for one of its own."""
        try:
            yield from reading
        except LevadaError as error:
            kind = Interrupted if isinstance(error, Interrupted) else LevadaError
            self._failure = failure = kind(str(error))
            failure.step = error.step
            raise failure from error

    def spooled(self, records: Provisional) -> Spooled:
        with self._context.attributing():
            return records.spooled()

    def end(self, records: Passing) -> None:
        if self._failure:  # Someone has passed over it, and taken the rest for the end.
            raise self._failure
        report = self._context.report
        rows = report.read - self._read_before - (report.rejected - self._rejected_before)
        self._flow.end_direct(self._context.step, self._name, records, rows)


class DirectCopy:
    def __init__(
        self,
        writers: Mapping[str, Writer],
        formats: Mapping[str, Sequence[str]],
        source: StepContext,
        target: StepContext,
        flow: Flow,
        ledger: Ledger,
    ) -> None:
        self._writers, self._formats, self._source, self._target = writers, formats, source, target
        self._flow, self._ledger = flow, ledger
        self._evidence_bytes = 0
        flow.direct.update((source.step, table) for table in writers)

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
        return cls(writers, formats, source, target, flow, ledger)

    def run(self, stage: Stage) -> None:
        left: dict[str, Spooled] = {}  # Once the writer has asked for the source to be closed.
        for name, writer in self._writers.items():
            table = _Table(name, self._source, self._flow, self._ledger)
            if not left and (passed := self._pass_undecoded(stage, name, table)):
                table.end(passed)
                continue
            with closing(records := table.provisional(writer)):
                if left or not self._pass(stage, name, table, records):
                    left[name] = table.spooled(records)
            table.end(records)
        for name, spooled in left.items():
            stage(name, spooled, False)

    def _takes(self, stage: Stage, name: str, records: Passing) -> bool:
        uncount = self._ledger.noting(self._target.step, name)
        try:
            stage(name, records, True)
        except Restart:
            uncount()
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

    def _pass(self, stage: Stage, name: str, table: _Table, records: Provisional) -> bool:
        if records.is_streamable and not self._keeps_evidence(self._writers[name], records):
            if self._takes(stage, name, records):
                return True
            if not records.has_restarted:
                return False
        return self._takes(stage, name, table.spooled(records))

    def _keeps_evidence(self, writer: Writer, records: Provisional) -> bool:
        """After a kill just past the commit, a spool tells what arrived better than the target."""
        if writer.repeatable or writer.rerun_takes == "all" or records.rows is None:
            return False
        self._evidence_bytes += records.head_bytes
        return self._evidence_bytes <= HEAD_BYTES
