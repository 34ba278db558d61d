"""One writer step through a run: begin, stage each table, then commit or abort."""

import time
from contextlib import closing
from functools import partial
from typing import Any

from levada.contract import Receipt, StateKeeper, Writer
from levada.errors import InDoubt, JobError, LevadaError, Problem, suggest
from levada.secrets import redact
from levada_engine.jobs.graph import Step
from levada_engine.jobs.mapping import digest
from levada_engine.running.checks import check_reader, load_kind
from levada_engine.running.context import Scope
from levada_engine.running.delivery import Delivery
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.state import Slot, TableState


class Target:
    def __init__(self, step: Step, scope: Scope, flow: Flow, ledger: Ledger) -> None:
        self.step, self._scope, self._flow, self._ledger = step, scope, flow, ledger
        self.context = scope.contexts[step.name]
        self.report = self.context.report
        self._link = step.sources[0]
        self._transaction: Any = None
        self._staged = False

    @property
    def tables(self) -> list[str]:
        return self._flow.tables(self._link)

    def writer(self, table: str) -> Writer:
        return self.step.variants.get(table, self.step.component)  # type: ignore[no-any-return]

    def incremental_origins(self, table: str) -> list[tuple[str, str]]:
        origins = self._flow.origins(self._link, table)
        return [(s, t) for s, t in origins if self._flow.readers(s)[t].incremental]

    def _focus(self, table: str) -> Writer:
        self.context.load = load_kind(self._scope, bool(self.incremental_origins(table)))
        return self.writer(table)

    def slot(self, table: str, source: tuple[str, str]) -> Slot:
        timeless = self._scope.job.timeless.steps
        target = timeless[self.step.name]
        ends = (timeless[source[0]].component, target.variants.get(table, target.component))
        where = [*(redact(end.identity()) for end in ends), getattr(ends[1], "table", None), table]
        return Slot(
            self.context, self.writer(table), table, digest(self._scope.job.name, source, where)
        )

    @property
    def _commit_key(self) -> str:
        return f"commit:{digest(self._scope.job.name, self.step.name, self._scope.job.fingerprint)}"

    def holds_commit(self, run: str, table: str) -> bool:
        """Whether the target itself says that a run's commit went through."""
        writer = self.writer(table)
        with self.context.blamed():
            return isinstance(writer, StateKeeper) and (
                writer.read_state(self.context, table, self._commit_key) == run
            )

    def begin(self) -> None:
        with self.context.blamed():
            for name in self.step.variants.keys() - set(self.tables):
                message = f"the source has no such table. {suggest(name, self.tables)}"
                raise JobError(Problem(message, ("tables", name)))
            for table in self.tables:
                for step, source in self._flow.origins(self._link, table):
                    check_reader(self._flow.readers(step)[source])
                self._focus(table).check(self.context)
            self.context.load = load_kind(
                self._scope, any(map(self.incremental_origins, self.tables))
            )
            self._transaction = self.step.component.begin(self.context)

    def prepare(self) -> None:
        """Has every table read to its end, for a writer that cannot stream."""
        for table in self.tables:
            self._flow.records(self._link, table)

    def stage(self) -> None:
        for table in self.tables:
            records, writer = self._flow.records(self._link, table), self._focus(table)
            if records.rows == 0 and self.context.load == "delta":
                self.report.tables[table] = 0
                continue
            origins = self._flow.origins(self._link, table)
            keys = self._flow.readers(origins[0][0])[origins[0][1]].keys if origins else []
            keep = partial(self._flow.keep, self.step.name, table)
            started, self._staged = time.monotonic(), True
            with self.context.blamed():
                several = len(self.tables) > 1
                stream = Delivery(
                    table, records, keep, writer, self.context, self._ledger, keys, several
                )
                with closing(stream):
                    writer.write(self._transaction, stream)
                    # Reads on, in case the writer stopped right after the last batch.
                    left = sum(batch.num_rows for batch in stream)
                if not stream.exhausted or (left and not self.context.dry_run):
                    raise LevadaError(
                        f'the writer of step "{self.step.name}" did not take all of its records.'
                    )
            self.report.tables[table] = stream.accepted
            self.report.seconds += time.monotonic() - started

    def _moves(self) -> list[tuple[Slot, TableState]]:
        states = (
            state for state in self._flow.states.values() if state.new not in (None, state.old)
        )
        return [
            (slot, state)
            for state in states
            for slot in state.slots
            if slot.context is self.context
        ]

    def stage_state(self) -> None:
        with self.context.blamed():
            for slot, state in self._moves():
                if isinstance(slot.writer, StateKeeper):
                    slot.writer.write_state(self._transaction, slot.table, slot.key, state.new)
            table = self.witness()
            if self._staged and isinstance(writer := self.writer(table), StateKeeper):
                writer.write_state(self._transaction, table, self._commit_key, self._scope.run)

    def witness(self) -> str:
        """The table that the commit id is stored for. An empty one would forget it."""
        return max(self.report.tables, key=self.report.tables.__getitem__, default="")

    def journal_states(self) -> list[tuple[str, Any]]:
        return [
            (slot.key, state.new)
            for slot, state in self._moves()
            if not isinstance(slot.writer, StateKeeper)
        ]

    def commit(self) -> None:
        """The report says "in doubt" from before this call until it is known."""
        started = time.monotonic()
        try:
            with self.context.blamed():
                receipt = self._transaction.commit() or Receipt()
        except Exception as error:
            if isinstance(error, InDoubt):
                self._transaction = None
                self.report.in_doubt = sum(self.report.tables.values())
                if error.receipt:
                    self._record(error.receipt, 0)
            else:
                self.report.outcome = "unchanged"
            raise
        self._transaction = None
        self._record(receipt, sum(self.report.tables.values()) - receipt.filtered)
        if not self._staged:
            self.report.outcome = "unchanged"
        self.report.seconds += time.monotonic() - started

    def abort(self) -> None:
        transaction, self._transaction = self._transaction, None
        try:
            if transaction is not None and (receipt := transaction.abort()):
                self._record(receipt, 0)
        except Exception as error:
            self.context.warn(f'step "{self.step.name}" could not clean up: {error}')
            if isinstance(error, InDoubt) or not self.step.component.streaming:
                self.report.outcome = "in doubt"

    def _record(self, receipt: Receipt, written: int) -> None:
        report = self.report
        report.outcome = receipt.outcome
        report.written = written if receipt.written is None else receipt.written
        report.filtered, report.details = receipt.filtered, dict(receipt.details)
        report.in_doubt_records = redact(list(receipt.in_doubt))
        report.in_doubt = receipt.in_doubt_count or len(receipt.in_doubt)


def plan_states(targets: list[Target], flow: Flow) -> None:
    """Gives each incremental table a state, with a slot in each of its targets."""
    slots: dict[tuple[str, str], list[Slot]] = {}
    for target in targets:
        for table in target.tables:
            for source in target.incremental_origins(table):
                slots.setdefault(source, []).append(target.slot(table, source))
    for source, found in slots.items():
        flow.states[source] = TableState(*source, list({slot.key: slot for slot in found}.values()))
