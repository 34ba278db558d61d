"""The promises of a writer."""

from collections.abc import Callable
from functools import partial

from levada.contract import Receipt, Transaction
from levada_devkit.conformance import samples, stand_ins
from levada_devkit.conformance.mishaps import CAN_FORK
from levada_devkit.conformance.nightly import NightlySuite
from levada_devkit.conformance.samples import Record
from levada_devkit.conformance.suite import (
    Options,
    require,
    require_failure,
    require_same,
    require_success,
)
from levada_devkit.conformance.tabular import FEW, MANY
from levada_engine import Report
from levada_toolkit.file_writer import FileWriter


class WriterSuite(NightlySuite):
    """`options` names one target, empty at the start of each promise, that takes a second load."""

    def refusing(self) -> Options:
        """Optional: changes to `options` that make the target refuse, repeating `self.secret`."""
        raise NotImplementedError

    def promise_values(self) -> None:
        """Awkward values arrive unchanged."""
        self._require_loaded(self._records(FEW))

    def promise_nested(self) -> None:
        """Objects and arrays arrive as they are, flattened or as JSON text, or are refused."""
        records = self._nested_records()
        if self._load(records).status == "succeeded":
            self._require_nested(records, self.stored())

    def promise_misfits(self) -> None:
        """A value that the target cannot hold is refused, never changed."""
        for loads, kind in enumerate(sorted(self.cannot_hold), 1):
            records = samples.records_of({kind, "text"}, loads * FEW)[-FEW:]  # With new ids.
            if self._load(records).status == "succeeded":
                require_same(self.expected(records), self.stored()[-FEW:])

    def promise_no_rows(self) -> None:
        """A source without records is a success."""
        self._require_loaded([])

    def promise_many_rows(self) -> None:
        """Every record arrives once, however the records are cut into batches."""
        with self._in_pieces(MANY // 3 - 1):
            self._require_loaded(self._records(MANY))

    def promise_failure(self) -> None:
        """A failure in mid-stream leaves the target as it was, or the report says what arrived."""

        def attempt(records: list[Record]) -> Report:
            with self._in_pieces(FEW // 4, fail_after=2):
                return self._load(records)

        self._require_undone(attempt)

    def promise_resume(self) -> None:
        """Resuming a load that failed in mid-stream delivers each record once."""
        records = self._records(FEW)
        steps = self._source_step(records), self._step()
        with self._in_pieces(FEW // 4, fail_after=2):
            require_failure(report := self.run(*steps), "a fault was injected")
        before = self.stored() or report.in_doubt
        writer = self._writer
        if before and not (writer.streaming or writer.resumable or writer.itemized):
            return  # The engine refuses to go on.
        require_success(self.run(*steps, resume=True))
        require_same(self.expected(records), self.stored(), "after resuming")

    def promise_refusal(self) -> None:
        """A target that refuses fails the run, with nothing counted as written."""
        report = self.run(self._source_step(self._records(FEW)), self._step() | self.refusing())
        require_failure(report, "the target refused")
        require(not report.written, f"the report says that {report.written} were written")

    def promise_abort(self) -> None:
        """Aborting after all records were staged leaves the target as it was."""
        failing = stand_ins.sink(None) | {"from": "source"}
        self._require_undone(lambda records: self._load(records, failing))

    def promise_dry_run(self) -> None:
        """A dry run changes nothing."""
        require_success(self._load(self._records(FEW), dry_run=True))
        require_same([], self.stored())

    def promise_isolation(self) -> None:
        """No record shows before the commit, unless the writer says that it is not `streaming`."""
        early: list[Record] = []

        def commit(transaction: Transaction) -> Receipt | None:
            early.extend(self.stored())
            return transaction.commit()

        with self._committing(commit):
            require_success(self._load(self._records(FEW)))
        if self._writer.streaming:
            require_same([], early, "before the commit")

    def promise_repeated_commit(self) -> None:
        """Committing twice is the same as committing once."""

        def commit(transaction: Transaction) -> Receipt | None:
            transaction.commit()
            return transaction.commit()

        with self._committing(commit):
            self._require_loaded(self._records(FEW))

    def promise_state(self) -> None:
        """Incremental state moves with the commit, and only with it."""
        records, failing = self._records(FEW), stand_ins.sink(None) | {"from": "source"}

        def load(count: int, *more: Options) -> Report:
            source = self._source_step(records[:count]) | {"incremental": {"field": "id"}}
            return self.run(source, self._step(), *more)

        require_success(load(FEW // 2))
        require_failure(load(FEW, failing), "another target failed")
        for _ in range(2):
            require_success(load(FEW))
        require_same(self.expected(records), self.stored(), "after incremental runs")

    def _applies(self, promise: str) -> bool:
        # What the toolkit does for every file format need not be tried with each.
        own = partial(self._defines, besides=FileWriter)
        has_transaction = own("begin", "write")
        conditions = {
            "misfits": bool(self.cannot_hold),
            "nested": self.nests,
            "refusal": self._overrides("refusing"),
            "state": own("read_state"),
            "update_state": own("update_state"),
            "read_back": own("read_back"),
            "second_load": own("repeatable", "upserts", "overwrites", "takes_deltas"),
            "overlap": own("runs_alone", "repeatable", "upserts", "overwrites", "takes_deltas"),
            "incremental": has_transaction,
            "rerun": has_transaction,
            "killed": has_transaction and CAN_FORK,
        }
        return conditions.get(promise, True)

    def _require_loaded(self, records: list[Record]) -> None:
        report = self._load(records)
        require_success(report)
        stored = self.stored()
        require_same(self.expected(records), stored)
        self._require_no_leak({"the target": stored})
        counted = f"{len(records):,} records were written, and the report says {report.written:,}"
        require(report.written == len(records), counted)

    def _require_undone(self, attempt: Callable[[list[Record]], Report]) -> None:
        """On an empty target, and then on one that holds an earlier load."""
        records = self._records(2 * FEW)
        for is_second in (False, True):
            if is_second:
                require_success(self._load(records[:FEW], start_over=True))
            before, report = self.stored(), attempt(records[FEW:])
            require_failure(report, "a fault was injected")
            require(
                stand_ins.FAULT in (report.error or ""),
                f"the run failed with another error than the injected one: {report.error}",
            )
            after = self.stored()
            if self._writer.streaming:
                require_same(before, after, "after the failed run")
                continue
            added, sure = len(after) - len(before), report.written
            require(
                sure <= added <= sure + report.in_doubt,
                f"{added} records arrived; the report: {sure} written, {report.in_doubt} in doubt",
            )
