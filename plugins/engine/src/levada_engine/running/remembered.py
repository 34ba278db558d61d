"""A target table with a past: the feeds that lead to it, and what an unfinished load has left."""

from contextlib import suppress
from functools import partial
from typing import Any

from levada.contract import Writer
from levada.errors import LevadaError
from levada_engine.jobs.graph import Step
from levada_engine.resume.holdings import LastingLoad
from levada_engine.resume.model import LoadLog
from levada_engine.resume.moves import Move
from levada_engine.resume.overlap import overlapping
from levada_engine.resume.planning import is_replica, lasting_load, load_of, reference
from levada_engine.resume.tracking import Tracker
from levada_engine.running.context import Scope
from levada_engine.running.delivery import Delivery
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import Records, Spooled
from levada_engine.state.keys import OWN_ID
from levada_engine.state.planning import Delta, may_move
from levada_engine.state.read_back import held_among, read_back
from levada_engine.state.shelves import Overtaken, StoreShelf, TargetShelf


class Remembered:
    """State in a target is staged before its commit; state in a store follows the commit."""

    def __init__(self, step: Step, table: str, scope: Scope, flow: Flow, ledger: Ledger) -> None:
        self._step, self._table, self._scope, self._flow = step, table, scope, flow
        self._ledger, self._context = ledger, scope.contexts[step.name]
        self._writer: Writer = step.variants.get(table, step.component)
        self._is_replica = is_replica(self._writer)
        self._delta: Delta | None = None
        self._tracker: Tracker | None = None
        self._is_attached = self.has_compared = False
        self.written_earlier = 0
        self._may_be_done = False

    def open(self, is_delta: bool, is_logged: bool, takes_any: bool) -> None:
        scope = self._scope
        if may_move(self._writer):
            Move(self._step, self._table, scope, self._flow).check()
        if is_logged:  # First, as that keeps other runs from moving the feeds.
            self._open_log(takes_any, is_delta)
        if is_delta:
            self._delta = Delta(self._step, self._table, scope, self._flow, self._ledger)
            self._delta.open()
            self._delta.go_on()
            for feed in self._delta.feeds.values():
                feed.resends = self._writer.upserts and self.is_continued

    def _open_log(self, takes_any: bool, is_delta: bool) -> None:
        scope, request = self._scope, self._scope.job.request
        load = load_of(self._step, self._table, scope, self._flow)
        in_store, name = isinstance(load.shelf, StoreShelf), load.name
        if self._is_replica:
            load = lasting_load(self._step, self._table, scope)

        def is_retried(log: LoadLog) -> bool:
            return log.last_run == scope.run or takes_any

        try:
            owner = scope.owner if in_store and not request.dry_run else ""
            load.open(owner, is_retried, request.start_over and not self._is_replica)
        except LevadaError:
            if in_store or self._writer.itemized:
                raise
            return  # The user may not read the target's state; the run's spool will serve.
        if isinstance(load, LastingLoad):
            from levada_engine.resume.replica import Replica

            made = Replica(load, self._writer, scope, self._context, name.selection, is_delta)
            self._tracker = made
            made.follow_move(f"{name.source} {self._table}")
        else:
            self._tracker = Tracker(load, self._writer, scope, self._context)
        self._tracker.on_arrival = lambda rows: self._ledger.count(self._step.name, written=rows)
        self._context.report.loads[self._table] = reference(load)
        has_login = any(login.digest for login in scope.job.logins.values())
        if owner and scope.named_store and has_login and self._writer.rerun_takes != "all":
            load.exclude_rivals()
        if self._writer.rerun_takes == "all":
            self._tracker.take_over_output()
            self._context.run, load.log.pinned = load.log.run, True

    @property
    def owes(self) -> bool:
        """Whether refused records are due, though nothing is new. `--follow` waits for a change."""
        return bool(self._tracker and self._tracker.load.log.owes and not self._context.follows)

    @property
    def makes_table(self) -> bool:
        return bool(self._delta and self._delta.makes_table)

    @property
    def account(self) -> str:
        """Tells apart the mirrors at one address."""
        return self._tracker.load.log.id if self._tracker and self._is_replica else ""

    def suspect_commit(self, key: str) -> None:
        """A lone transaction logs nothing, and the home that knew of it is gone."""
        load = self._tracker and self._tracker.load
        if load and isinstance(load.shelf, TargetShelf) and not (self._delta or load.has_records):
            self._may_be_done = bool(load.shelf.get(key))

    def _is_done(self, records: Spooled) -> bool:
        context, held = self._context, read_back(self._writer, self._table, self._context)
        if not (records.rows and held.rows and all(held_among(records, held, context))):
            return False
        context.note(
            f"{context.report.where} has every one of these records, so the run to resume had "
            "committed. To load them once more, leave out --resume."
        )
        self._ledger.count(self._step.name, filtered=records.rows)
        return True

    @property
    def is_continued(self) -> bool:
        """Until the records are compared, also if a load under another name may be this one."""
        if not (tracker := self._tracker):
            return False
        is_open = not self.has_compared and self._writer.rerun_takes != "all"
        return tracker.load.has_records or (is_open and tracker.may_skip) or self._may_be_done

    @property
    def _in_store(self) -> bool:
        return bool(self._tracker and isinstance(self._tracker.load.shelf, StoreShelf))

    def join(self, transaction: Any) -> None:
        for shelf in (
            self._delta and self._delta.shelf,
            self._tracker and self._tracker.load.shelf,
        ):
            if isinstance(shelf, TargetShelf):
                shelf.transaction = transaction

    def survey(self) -> None:
        if self._delta:
            self._delta.look_at_target()

    def due(self) -> Records | None:
        flow, name, tracker = self._flow, self._step.name, self._tracker
        records = (
            self._delta.records(self.owes)
            if self._delta
            else flow.records(self._step.sources[0], self._table)
        )
        if records is None and tracker and self._writer.repeatable and not self._is_replica:
            tracker.load.log.doubts = []  # The source no longer has those records.
        if records is None or not tracker or self._writer.rerun_takes == "all":
            return records
        stage = f"due{self._scope.attempt}"
        if self._may_be_done:
            self._may_be_done = False
            if self._is_done(records := flow.keep(name, self._table, records, stage)):
                return None
        tracker.choose_fields(records, self._keys())
        if self._in_store and self._can_tell_apart(records):
            tracker.may_overlap = any(overlapping(tracker.load))
        if not tracker.may_skip:
            return records
        kept = flow.keep(name, self._table, records, stage)
        missing = tracker.missing(kept, bool(self._delta), self._ledger.describe)
        self.has_compared = True
        if tracker.load.log.run == self._scope.run:
            self.written_earlier = tracker.skipped
        else:
            self._ledger.count(name, filtered=tracker.skipped)
        return missing if missing.rows or not tracker.load.has_records else None

    def _can_tell_apart(self, records: Records) -> bool:
        """Whether equal records of two selections are one record, and not what is left of two."""
        if not self._delta or self._writer.repeatable:
            return False
        names, feeds = set(records.schema.names), self._delta.feeds.values()
        keys = self._keys() or names.intersection(OWN_ID)
        return bool(keys and names.issuperset(keys)) or all(names >= {*f.fields} for f in feeds)

    def _keys(self) -> list[str]:
        flow = self._flow
        origins = flow.origins(self._step.sources[0], self._table)
        own = (key for step, table in origins for key in flow.readers(step)[table].keys)
        return [*(self._writer.record_keys or own)]

    def attach(self, stream: Delivery, records: Records) -> None:
        tracker, writer = self._tracker, self._writer
        needs_no_log = writer.rerun_takes == "all" or (writer.repeatable and not writer.itemized)
        if not tracker or (self._context.dry_run and not self._is_replica) or needs_no_log:
            return
        self._is_attached = True
        if writer.streaming or writer.itemized:
            tracker.attach(stream)
        else:
            tracker.doubt_all(map(tracker.digests_of, records))

    def stage(self) -> None:
        tracker, delta = self._tracker, self._delta
        if tracker and tracker.load.is_moving:  # It had nothing left to deliver.
            tracker.load.save()
        load = tracker.load if tracker and not self._in_store else None
        if tracker and load and self._is_attached and not self._writer.itemized:
            try:
                tracker.settle_all(arrived=True)
            except Overtaken:
                raise
            except LevadaError:  # The user may not write the target's state.
                self._tracker = load = None
                del self._context.report.loads[self._table]
        if delta and isinstance(delta.shelf, TargetShelf):
            delta.state.stage(partial(load.finish, False) if load else None)

    def before_commit(self) -> None:
        tracker, writer = self._tracker, self._writer
        if tracker and self._in_store and writer.rerun_takes == "all":
            tracker.load.save()
        elif tracker and self._in_store and self._is_attached and writer.streaming:
            tracker.doubt_all()

    def after_commit(self) -> None:
        if self._tracker and self._in_store:
            self._conclude(self._tracker)
        if self._delta and not self.in_doubt:
            self._context.report.cursors |= self._delta.positions()

    def _conclude(self, tracker: Tracker) -> None:
        delta = self._delta
        if self._is_attached and not self._writer.itemized:
            tracker.settle_all(arrived=True)
            self._is_attached = False  # Any doubt that is left is an earlier attempt's.
        # While a record is in doubt the cursor stays, so that it can still be sent.
        if delta and not tracker.load.in_doubt:
            if isinstance(delta.shelf, StoreShelf):
                delta.state.stage(partial(tracker.load.finish, False))
            else:
                tracker.load.finish(keep=False)

    def undo(self) -> None:
        """The writer says that this attempt has changed nothing."""
        if self._tracker and self._in_store and not self._writer.itemized:
            self._tracker.withdraw()

    @property
    def in_doubt(self) -> int:
        tracker = self._tracker
        return (
            tracker.load.in_doubt
            if tracker and (self._writer.itemized or not self._is_attached)
            else 0
        )

    def doubted(self) -> list[str]:
        return self._tracker.doubted() if self._tracker else []

    def beat(self) -> None:
        if self._tracker and self._scope.named_store:
            self._tracker.load.beat()

    def overtaken(self) -> str | None:
        try:
            if self._delta and self._delta.feeds:
                self._delta.state.check()
        except Overtaken as error:
            return str(error)
        return None

    def close(self) -> None:
        if self._tracker:
            with suppress(LevadaError):  # The next run then waits a moment, to see that it is gone.
                self._tracker.load.close()
