"""One writer step through a run: begin, stage each table, then commit or abort."""

import time
from collections.abc import Collection
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from levada.contract import Receipt, StateKeeper, Transaction, Writer
from levada.errors import InDoubt, JobError, LevadaError, Problem, suggest
from levada.secrets import redact
from levada_engine.jobs.graph import REJECTS, Step
from levada_engine.jobs.mapping import digest
from levada_engine.resume.facts import is_held
from levada_engine.running.checks import check_reader, load_kind
from levada_engine.running.context import Scope
from levada_engine.running.delivery import Delivery
from levada_engine.running.direct import DirectCopy, Passing
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.provisional import Provisional, Undecoded
from levada_engine.running.records import Records, Streamed
from levada_engine.state.needs import is_log
from levada_toolkit.deletes import DeletingWriter
from levada_toolkit.direct import DirectWriter
from levada_toolkit.lookahead import LookaheadReader, LookaheadWriter, TableByTableWriter

if TYPE_CHECKING:
    from levada_engine.running.deleting import Deleting
    from levada_engine.running.remembered import Remembered


class Target:
    def __init__(self, step: Step, scope: Scope, flow: Flow, ledger: Ledger) -> None:
        self.step, self._scope, self._flow, self._ledger = step, scope, flow, ledger
        self.context = scope.contexts[step.name]
        self.report = self.context.report
        self._link = step.sources[0]
        self._transaction: Any = None
        self._staged = self._has_left_it_open = False
        self._handed: dict[str, int] = {}  # Rows that the writer has taken, by table.
        self._before = Receipt("unchanged", 0)  # What earlier attempts have left.
        self._remembered: dict[str, Remembered] = {}
        self._deleting: dict[str, Deleting] = {}
        self._records: dict[str, Records | None] = {}
        self._direct: DirectCopy | None = None
        self._first: Collection[str] = ()
        self._prepared: Collection[str] = ()

    @property
    def tables(self) -> list[str]:
        return self._flow.tables(self._link)

    @property
    def _in_turn(self) -> list[str]:
        return sorted(self.tables, key=lambda table: table not in self._first)

    def writer(self, table: str) -> Writer:
        return self.step.variants.get(table, self.step.component)  # type: ignore[no-any-return]

    @property
    def _keeps_state(self) -> bool:
        return any(self.writer(table).keeps_state for table in self.tables)

    @property
    def _keepers(self) -> "list[Remembered | Deleting]":
        return [*self._remembered.values(), *self._deleting.values()]

    @property
    def _commit_key(self) -> str:
        return f"commit:{digest(self._scope.job.fingerprint, self.step.name)}"

    def _is_delta(self, table: str) -> bool:
        return any(self._flow.incremental(*each) for each in self._flow.origins(self._link, table))

    def is_done(self, replays: bool) -> bool:
        """Whether an earlier attempt has left nothing for this one to give it."""
        has_read = replays and not self.report.lacks_last_read
        tables = self.tables if has_read or self.report.is_delta else ()
        if not (deltas := list(filter(self._is_delta, tables))):
            return has_read and is_held(self.report, self.context)
        from levada_engine.state.planning import has_its_file

        with self.context.attributing():
            self._focus(deltas)
            return any(has_its_file(self.writer(t), self.context, t, has_read) for t in deltas)

    def _focus(self, tables: list[str]) -> None:
        self.context.load = load_kind(self._scope, any(map(self._is_delta, tables)))
        if any(self._remembered[t].is_continued for t in tables if t in self._remembered):
            self.context.load = "delta"

    def plan(self, is_shared: bool, is_retry: bool, takes_any: bool) -> None:
        """`is_shared`: the run may fail after this target's commit.

        It `takes_any` log of the same load for its own, even one that has finished.
        """
        report = self.report
        self._before = Receipt(report.outcome, report.written, details=report.details)  # type: ignore[arg-type]
        with self.context.attributing():
            is_shared |= len(self.tables) > 1 and isinstance(
                self.step.component, TableByTableWriter
            )
            for name in self.step.variants.keys() - set(self.tables):
                message = f"the source has no such table. {suggest(name, self.tables)}"
                raise JobError(Problem(message, ("tables", name)))
            for table in self.tables:
                for step, source in self._flow.origins(self._link, table):
                    check_reader(self._flow.readers(step)[source])
                self._focus([table])
                self.writer(table).check(self.context)
                if isinstance(writer := self.writer(table), LookaheadWriter):
                    writer.will_write(self.context, table)
                    self._introduce(writer, table)
            for table in self.tables:
                writer, is_delta = self.writer(table), self._is_delta(table)
                is_logged = _is_logged(writer, is_delta, is_shared or is_retry or takes_any)
                if is_logged or is_delta:
                    from levada_engine.running.remembered import Remembered

                    made = Remembered(self.step, table, self._scope, self._flow, self._ledger)
                    self._remembered[table] = made
                    made.open(is_delta, is_logged, takes_any)
                    if takes_any:
                        made.suspect_commit(self._commit_key)
                self._plan_deletes(table)
        deltas = list(map(self._is_delta, self.tables))
        if is_retry and all(deltas) and self.step.component.rerun_takes == "all":
            self.context.run += f"-{self._scope.attempt}"  # Its files need other names.
        report.is_delta = all(deltas)
        report.repeatable = all(
            d or self.writer(t).repeatable for t, d in zip(self.tables, deltas, strict=True)
        )

    def _plan_deletes(self, table: str) -> None:
        writer, flow = self.writer(table), self._flow
        if not (isinstance(writer, DeletingWriter) and writer.upserts):
            return
        readers = (flow.readers(step)[name] for step, name in flow.origins(self._link, table))
        if writer.mirrors or writer.delete_when or any(map(is_log, readers)):
            from levada_engine.running.deleting import Deleting

            self._deleting[table] = Deleting(self.step, table, self._scope, flow, self._ledger)
            past = self._remembered.get(table)
            self._deleting[table].open(past.account if past else "")

    def _introduce(self, writer: LookaheadWriter, table: str) -> None:
        origins = self._flow.origins(self._link, table)
        for step, source in origins if len(origins) == 1 else ():
            if isinstance(reader := self._flow.readers(step)[source], LookaheadReader):
                with (context := self._scope.contexts[step]).attributing():
                    origin = reader.origin(context, step == self._link.step)
                writer.will_copy(self.context, table, origin)

    def begin(self) -> None:
        with self.context.attributing():
            self._focus(self.tables)
            self._transaction = self.step.component.begin(self.context)
            for each in self._keepers:
                each.join(self._transaction)
            if isinstance(self.step.component, LookaheadWriter):
                self._first = self.step.component.written_first(self._transaction)
                self._prepared = self.step.component.prepared_first(self._transaction)
            is_spooled = self._remembered or self._deleting or self._prepared
            if not (is_spooled or self.context.dry_run or self._link.part == REJECTS):
                writers = {table: self.writer(table) for table in self._in_turn}
                source = self._scope.contexts[self._link.step]
                self._direct = DirectCopy.of(
                    writers, source, self.context, self._flow, self._ledger
                )

    def scan_keys(self) -> None:
        for deleting in self._deleting.values():
            deleting.scan()

    def survey(self) -> None:
        """Before any target is written: what its state leaves open, it may tell itself."""
        with self.context.attributing():
            for remembered in self._remembered.values():
                remembered.survey()

    def prepare(self) -> None:
        """Has every table read to its end, for a writer that cannot stream."""
        for table in self.tables:
            self._due(table)

    def _due(self, table: str) -> Records | None:
        if table not in self._records and table in self._remembered:
            with self.context.attributing():
                self._records[table] = self._remembered[table].due()
        elif table not in self._records:
            self._records[table] = self._flow.records(self._link, table)
        return self._records[table]

    def _stream(self, table: str, records: Passing) -> Delivery:
        origins = self._flow.origins(self._link, table)
        keys = self._flow.readers(origins[0][0])[origins[0][1]].keys if origins else []
        keep = partial(self._flow.keep, self.step.name, table)
        writer, several = self.writer(table), len(self.tables) > 1
        return Delivery(table, records, keep, writer, self.context, self._ledger, keys, several)

    def _show(self, table: str, records: Records | None) -> None:
        self._focus([table])
        if isinstance(records, Streamed):
            records = self._records[table] = self._flow.keep(self.step.name, table, records)
        is_due = records and (records.rows or self.context.load != "delta")
        if records and is_due and isinstance(writer := self.writer(table), LookaheadWriter):
            with self.context.attributing():
                writer.prepare_write(self._transaction, self._stream(table, records))

    def stage(self) -> None:
        for table in self._prepared:
            self._show(table, self._due(table))
        if self._direct:
            self._direct.run(self._stage)
        for table in () if self._direct else self._in_turn:
            self._stage(table, self._due(table))
        if isinstance(self.step.component, LookaheadWriter):
            with self.context.attributing():
                self.step.component.finish_writes(self._transaction)

    def _stage(self, table: str, records: Passing | None, is_direct: bool = False) -> None:
        writer = self.writer(table)
        self._focus([table])
        deleting, past = self._deleting.get(table), self._remembered.get(table)
        if deleting and isinstance(records, Records):
            with self.context.attributing():
                records = deleting.prepared(records)
        has_work = deleting and (deleting.may_delete or (past and past.owes))
        is_idle = self.context.load == "delta" and not (has_work or (past and past.makes_table))
        if records is None or (records.rows == 0 and is_idle):
            self.report.tables[table] = 0
            return
        started, self._staged = time.monotonic(), True
        with self.context.attributing():
            stream = self._stream(table, records)
            if table in self._remembered and not isinstance(records, Provisional | Undecoded):
                self._remembered[table].attach(stream, records)
            if deleting and isinstance(records, Records):
                deleting.attach(stream, records)
            blocks = stream.counted(records.blocks) if isinstance(records, Undecoded) else None
            with closing(stream):
                try:
                    if is_direct and isinstance(writer, DirectWriter):
                        writer.write_direct(self._transaction, stream, blocks)
                    else:
                        writer.write(self._transaction, stream)
                finally:
                    self._handed[table] = 0 if self.context.dry_run else stream.accepted
                # Reads on, in case the writer stopped right after the last batch.
                left = sum(rows for rows, _ in blocks) if blocks else sum(map(len, stream))
            if not stream.exhausted or (left and not self.context.dry_run):
                raise LevadaError(
                    f'the writer of step "{self.step.name}" did not take all of its records.'
                )
        self.report.tables[table] = stream.accepted
        self.context.announce("Records staged for %s: %d.", table, stream.accepted)
        stream.on_reject = partial(self._take_back, table)
        self.report.seconds += time.monotonic() - started

    def _take_back(self, table: str, rows: int) -> None:
        self.report.tables[table] -= rows
        self._handed[table] -= rows

    def stage_state(self) -> None:
        scope, tables = self._scope, self.report.tables
        with self.context.attributing():
            for table, remembered in self._remembered.items():
                self._focus([table])
                remembered.stage()
            for deleting in self._deleting.values():
                deleting.stage()
            # With the table that has the most rows, as an empty one forgets its state.
            table = max(tables, key=tables.__getitem__, default="")
            writer = self.writer(table)
            if self._staged and isinstance(writer, StateKeeper) and writer.rerun_takes != "all":
                self.report.commit = [self._commit_key, f"{scope.run} {scope.attempt}"]
                writer.write_state(self._transaction, table, *self.report.commit)

    def commit(self) -> Receipt:
        """The report says "in doubt" from before this call until `settle` or `abort`."""
        started = time.monotonic()
        try:
            with self.context.attributing():
                for remembered in self._remembered.values():
                    remembered.before_commit()
                receipt = self._end() or Receipt()
        except (InDoubt, KeyboardInterrupt) as error:
            self._transaction = None
            self.report.in_doubt = sum(self.report.tables.values())
            if isinstance(error, InDoubt) and error.receipt:
                self._record(error.receipt, 0)
            raise
        self._transaction = None
        self.report.seconds += time.monotonic() - started
        return receipt

    def _end(self) -> Receipt | None:
        transaction: Transaction = self._transaction
        if self.tables and not (self._staged or self._keeps_state):
            return transaction.abort()  # One that replaces would take a commit for an empty load.
        try:
            return transaction.commit()
        except Exception as error:
            # One that the writer has not foreseen, such as a timeout, leaves the outcome open.
            can_tell = self._keeps_state or self.step.component.itemized
            self._has_left_it_open = not (isinstance(error, LevadaError) or can_tell)
            raise

    def _unaccounted(self) -> int:
        """The rows that the target may have, should `abort` give no receipt."""
        return sum(
            rows
            for table, rows in self._handed.items()
            if self._has_left_it_open
            or not (self.writer(table).streaming or self.writer(table).itemized)
        )

    def settle(self, receipt: Receipt) -> None:
        report = self.report
        self._record(receipt, sum(report.tables.values()) - receipt.filtered)
        with self.context.attributing():
            for each in self._keepers:
                each.after_commit()
        if not self._staged:
            report.outcome = "unchanged"
        if self._before.outcome != "unchanged" and not report.is_delta:
            report.outcome = "committed"  # It may have found all of its work done.
        self._add_logs("committed")
        self.context.announce("%s.", report.left)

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
        if receipt is None and (rows := self._unaccounted()):
            receipt = Receipt("in doubt", 0, in_doubt_count=rows)
        is_silent = receipt is None or (receipt.outcome == "unchanged" and not receipt.details)
        is_counted = any(each.has_compared for each in self._remembered.values())
        self._record(receipt or Receipt("unchanged"), 0)
        if self.report.outcome == "unchanged":
            for remembered in self._remembered.values():
                with suppress(LevadaError):  # That leaves a doubt, which is safe.
                    remembered.undo()
        if not is_counted and (is_silent or self.report.outcome == "unchanged"):
            self._record(self._before, 0)
        self._add_logs("partly written")

    def _record(self, receipt: Receipt, written: int) -> None:
        report = self.report
        report.outcome = receipt.outcome
        report.written = written if receipt.written is None else receipt.written
        report.filtered += receipt.filtered
        report.deleted = receipt.deleted
        report.details = dict(receipt.details)
        report.stamp_files()
        report.in_doubt_records = redact(list(receipt.in_doubt))
        report.in_doubt = receipt.in_doubt_count or len(receipt.in_doubt)

    def _add_logs(self, outcome: str) -> None:
        """What earlier attempts of this run delivered counts as written."""
        report, logs = self.report, self._remembered.values()
        report.written += (earlier := sum(each.written_earlier for each in logs))
        if doubts := sum(each.in_doubt for each in logs):
            report.outcome, report.in_doubt = "in doubt", doubts
            report.in_doubt_records = redact([at for each in logs for at in each.doubted()])
        elif earlier and report.outcome == "unchanged":
            report.outcome = outcome

    def beat(self) -> None:
        for remembered in list(self._remembered.values()):
            remembered.beat()

    def overtaken(self) -> str | None:
        """The complaint, if another run has moved one of its feeds."""
        return next(filter(None, (each.overtaken() for each in self._remembered.values())), None)

    def close(self) -> None:
        for remembered in self._remembered.values():
            remembered.close()


def _is_logged(writer: Writer, is_delta: bool, may_be_repeated: bool) -> bool:
    """Whether it has to be noted which records arrive, or who is delivering them."""
    if writer.itemized or (is_delta and not writer.keeps_state):
        return True
    if writer.repeatable:
        return False
    if writer.streaming and (writer.keeps_state or writer.rerun_takes == "all"):
        return may_be_repeated and not is_delta
    return True
