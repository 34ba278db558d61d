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
        self._before = Receipt("unchanged", 0)  # What earlier attempts have left.

    @property
    def tables(self) -> list[str]:
        return self._flow.tables(self._link)

    def writer(self, table: str) -> Writer:
        return self.step.variants.get(table, self.step.component)  # type: ignore[no-any-return]

    def incremental_origins(self, table: str) -> list[tuple[str, str]]:
        origins = self._flow.origins(self._link, table)
        sources = (source for origin in origins for source in self._flow.lineage(*origin))
        return [(s, t) for s, t in sources if self._flow.readers(s)[t].incremental]

    def _focus(self, table: str) -> Writer:
        self.context.load = load_kind(self._scope, bool(self.incremental_origins(table)))
        return self.writer(table)

    def slot(self, table: str, source: tuple[str, str]) -> Slot:
        job = self._scope.job.timeless
        target = job.steps[self.step.name]
        ends = (job.steps[source[0]].component, target.variants.get(table, target.component))
        where = [*map(job.identity, ends), getattr(ends[1], "table", None), table]
        return Slot(
            self.context, self.writer(table), table, digest(self._scope.job.key_name, source, where)
        )

    @property
    def _commit_key(self) -> str:
        return f"commit:{digest(self._scope.job.name, self.step.name, self._scope.job.fingerprint)}"

    def recall(self) -> None:
        """Settles a doubt that an earlier attempt left, if the target can."""
        report = self.report
        if report.outcome == "in doubt" and report.tables and self.holds_commit(self._scope.run):
            report.outcome, report.written = "committed", sum(report.tables.values())
        elif isinstance(self.step.component, StateKeeper) and self.step.component.streaming:
            report.outcome = "unchanged" if report.outcome == "in doubt" else report.outcome
        outcome: Any = report.outcome
        self._before = Receipt(outcome, report.written, details=report.details)

    def holds_commit(self, run: str) -> bool:
        """Whether the target itself says that a run's commit went through."""
        writer = self.writer(table := self._witness())
        with self.context.attributing():
            return isinstance(writer, StateKeeper) and (
                writer.read_state(self.context, table, self._commit_key) == run
            )

    def begin(self) -> None:
        with self.context.attributing():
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
            with self.context.attributing():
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
        with self.context.attributing():
            for slot, state in self._moves():
                if isinstance(slot.writer, StateKeeper):
                    slot.writer.write_state(self._transaction, slot.table, slot.key, state.new)
            table = self._witness()
            if self._staged and isinstance(writer := self.writer(table), StateKeeper):
                writer.write_state(self._transaction, table, self._commit_key, self._scope.run)

    def _witness(self) -> str:
        """The table that the commit id is stored for. An empty one would forget it."""
        return max(self.report.tables, key=self.report.tables.__getitem__, default="")

    def journal_states(self) -> list[tuple[str, Any]]:
        return [
            (slot.key, state.new)
            for slot, state in self._moves()
            if not isinstance(slot.writer, StateKeeper)
        ]

    def commit(self) -> Receipt:
        """The report says "in doubt" from before this call until `settle` or `abort`."""
        started = time.monotonic()
        try:
            with self.context.attributing():
                receipt: Receipt = self._transaction.commit() or Receipt()
        except (InDoubt, KeyboardInterrupt) as error:
            self._transaction = None
            self.report.in_doubt = sum(self.report.tables.values())
            if known := getattr(error, "receipt", None):
                self._record(known, 0)
            raise
        self._transaction = None
        self.report.seconds += time.monotonic() - started
        return receipt

    def settle(self, receipt: Receipt) -> None:
        self._record(receipt, sum(self.report.tables.values()) - receipt.filtered)
        if not self._staged:
            self.report.outcome = "unchanged"
        elif self._before.outcome != "unchanged":  # It may have found all of its work done.
            self.report.outcome = "committed"

    def abort(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction is None:
            return
        try:
            receipt = transaction.abort()
        except Exception as error:
            self.context.warn(f'step "{self.step.name}" could not clean up: {error}')
            if isinstance(error, InDoubt):
                self.report.outcome = "in doubt"
            elif self.step.component.streaming:
                self.report.outcome = self._before.outcome
            return
        # Only a writer that counts its deliveries in `details` answers for earlier attempts too.
        silent = receipt is None or (receipt.outcome == "unchanged" and not receipt.details)
        self._record(self._before if silent else receipt, 0)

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
        # One slot a target, in its first table: that of children may well stay empty.
        own: dict[tuple[str, str], Slot] = {}
        for table in target.tables:
            for source in target.incremental_origins(table):
                own.setdefault(source, target.slot(table, source))
        for source, slot in own.items():
            slots.setdefault(source, []).append(slot)
    for source, found in slots.items():
        flow.states[source] = TableState(*source, list({slot.key: slot for slot in found}.values()))
