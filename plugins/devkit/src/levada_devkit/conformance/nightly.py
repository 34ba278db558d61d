"""A writer's promises across runs, by which the kit tries what it says about itself."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from unittest.mock import patch

from levada.contract import Context, Json, Receipt, StateKeeper, Stream, Transaction
from levada.errors import LevadaError
from levada_devkit.conformance import stand_ins
from levada_devkit.conformance.loading import LoadingSuite
from levada_devkit.conformance.mishaps import die, killed, rival
from levada_devkit.conformance.samples import Record
from levada_devkit.conformance.suite import (
    Refused,
    altered,
    require,
    require_failure,
    require_success,
)
from levada_devkit.conformance.tabular import FEW
from levada_engine import Report

_HALF = FEW // 2
_TABLE, _KEY = "source", "kit"


class NightlySuite(LoadingSuite):
    def promise_second_load(self) -> None:
        """A second load does what `repeatable`, `upserts`, `record_keys` and `overwrites` say."""
        writer, records = self._writer, self._records(FEW)
        first = records[:_HALF]
        require_success(self._load(first))
        if writer.repeatable:
            require_success(self._load(first))
            self._require_stored(first, "after a repeat, though it is `repeatable`")
        if writer.upserts:
            keys = {"id", *writer.record_keys}
            second = [
                new | {k: old[k] for k in keys}
                for old, new in zip(first, records[1:4], strict=False)
            ]
            require_success(self._load(second))
            self._require_stored(second + first[len(second) :], "though it `upserts`")
        elif writer.overwrites:
            require_success(self._load(records[_HALF:]))
            self._require_stored(records[_HALF:], "though it `overwrites`")

    def promise_incremental(self) -> None:
        """Incremental runs leave each record once, also of two selections, or `check` refuses."""
        records = self._records(FEW + _HALF)
        older, newer = records[:_HALF], records[_HALF:]
        try:
            require_success(self._delta(newer[:_HALF]))
        except Refused:
            return
        for _ in range(2):
            require_success(self._delta(newer))
        self._require_stored(newer, "after three runs (if it replaces, it must say `overwrites`)")
        if self._writer.takes_deltas:
            require_success(self._delta(older, topic="other"))
            self._require_stored(records, "after a second selection")

    def promise_rerun(self) -> None:
        """When another target has failed, the next run does what `rerun_takes` says."""
        writer, records = self._writer, self._records(FEW)
        failing, sound = map(stand_ins.last_target, (True, False))
        require_failure(self._load(records[:_HALF], failing), "another target failed")
        if writer.rerun_takes == "nothing" and not writer.repeatable:
            records = records[:_HALF]  # With any others, the engine stops.
        require_success(self._load(records, sound))
        self._require_stored(records, f"though `rerun_takes` is {writer.rerun_takes}")

    def promise_killed(self) -> None:
        """After a kill in mid-stream, and one after the commit, no record is lost or doubled."""
        writer, records = self._writer, self._records(FEW)
        load = partial(self.run, self._source_step(records) | {"version": "1"}, self._step())

        def commit(transaction: Transaction) -> None:
            transaction.commit()
            die()

        def write(own: Any, transaction: Any, stream: Stream) -> None:
            with patch.object(stream.log, "settle", lambda *_, **__: die()):
                tested.write(own, transaction, stream)

        tested = self.tested
        with (
            altered(self.kind, self.name, write=write)
            if writer.itemized
            else self._in_pieces(FEW // 4, fail_after=2, fail=die)
        ):
            require(killed(load), "it took no third batch, or is `itemized` and settled no row")
        if writer.streaming:
            self._require_stored([], "after a kill in mid-stream")
        with self._committing(commit):
            has_committed = killed(load)
        if has_committed and not self.stored():
            return  # The suite's target lives in the process, and has died with it.
        # The others leave the user to look at the target, and to resolve the doubt.
        is_sure = writer.keeps_state or writer.repeatable or writer.resumable
        if (report := load()).status == "succeeded" or (is_sure and has_committed):
            require_success(report)
            self._require_stored(records, "after two kills and a third run")
            return
        held = len(self.stored())
        require(report.in_doubt, f"after a kill, the next run fails: {report.error}")
        require(
            FEW - report.in_doubt <= held <= FEW,
            f"after a kill the target has {held} of {FEW} records; {report.in_doubt} are in doubt",
        )

    def promise_overlap(self) -> None:
        """Two runs at once do not spoil the target, unless it `runs_alone`."""
        records, reports = self._records(FEW), list[Report]()
        if self._writer.runs_alone:
            return  # The engine turns the second one away.

        def load() -> None:
            reports.append(self._load(records))

        def commit(transaction: Transaction) -> Receipt | None:
            overtake()
            return transaction.commit()

        with self._committing(commit), rival(load) as overtake:
            load()
        successes = sum(report.status == "succeeded" for report in reports)
        require(successes, f"both of two runs at once failed: {reports[0].error}")
        times = 1 if self._writer.repeatable else successes
        self._require_stored(records * times, "after two runs at once")

    def promise_read_back(self) -> None:
        """`read_back` gives the target's records, so a first incremental run adds only the rest."""
        records, tested, answers = self._records(FEW), self.tested, list[object]()

        def read_back(writer: Any, context: Context, table: str) -> Any:
            answers.append(answer := tested.read_back(writer, context, table))
            return answer

        require_success(self._load(records[:_HALF]))
        with altered(self.kind, self.name, read_back=read_back), suppress(Refused):
            report = self._delta(records)
            if any(answer is not None for answer in answers):
                require_success(report)
                self._require_stored(records, "after a full load and an incremental one")

    def promise_update_state(self) -> None:
        """Of two runs that change one state at once, neither undoes the other's change."""
        writer, commits = self._writer, list[bool]()
        if not (isinstance(writer, StateKeeper) and writer.keeps_state):
            return

        def count(context: Context, meanwhile: Callable[[], None] = lambda: None) -> None:
            context.load = "delta"
            transaction = writer.begin(context)
            try:
                writer.update_state(context, transaction, _TABLE, _KEY, lambda n: (n or 0) + 1)
                meanwhile()
                transaction.commit()
                commits.append(True)
            except LevadaError:  # To lose the race is as good as to wait.
                transaction.abort()

        require_success(self._load(self._records(FEW)))
        with rival(lambda: self._in_context(count, job="rival")) as overtake:
            self._in_context(partial(count, meanwhile=overtake))
        found: list[Json] = []
        self._in_context(lambda context: found.append(writer.read_state(context, _TABLE, _KEY)))
        require(commits, "neither of two runs could change the state")
        require(
            found == [len(commits)], f"{len(commits)} runs added 1, and the state is {found[0]}"
        )

    def _delta(self, records: list[Record], **options: Any) -> Report:
        source = self._source_step(records) | {"incremental": {"field": "id"}} | options
        return self.run(source, self._step())
