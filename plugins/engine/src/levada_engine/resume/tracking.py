"""Gives a target table what its unfinished load has not, and notes what arrives."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from levada.contract import Writer
from levada.errors import JobError
from levada_engine.resume.fields import lasting_fields
from levada_engine.resume.kinship import kinship
from levada_engine.resume.loads import Load, log_of, segments_of
from levada_engine.resume.model import Doubt
from levada_engine.resume.overlap import take_arrivals
from levada_engine.running.context import Scope, StepContext
from levada_engine.running.delivery import Delivery
from levada_engine.running.records import Records, Spooled
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.digests import DIGEST, bytes_of, digests_of, names_of
from levada_engine.state.index import Flags
from levada_engine.state.shelves import StoreShelf
from levada_toolkit.columns import empty_batch

_DOUBTS = {
    "changed": "the job has changed since run {run}, so it cannot be told which of these "
    "records {where} has. Undo the change, or deliver every record anew with --start-over.",
    "unclear": "run {run} has delivered some of these records to {where}, but with other "
    "credentials. If that was the same account, --resume sends the rest. If it was "
    "another, --start-over delivers every record.",
}


def record_digests(batch: pa.RecordBatch) -> pa.Array:
    return digests_of(batch, names_of(batch))


class Tracker:
    """The contract's DeliveryLog."""

    def __init__(self, load: Load, writer: Writer, scope: Scope, context: StepContext) -> None:
        self.load, self._writer, self._scope, self._context = load, writer, scope, context
        self.resent: Sequence[int] = []
        self.delivered = 0
        self.skipped = 0  # Rows that have come again.
        self.may_overlap = False  # Whether another selection's unfinished load may have sent some.
        self.on_arrival: Callable[[int], None] = lambda _: None
        self._keys: dict[tuple[int, int], str] = {}  # Of resent rows, by their first and number.
        self._positions: dict[str, list[str] | Sequence[int]] = {}  # By a doubt's key.
        self._doubts: dict[int, Doubt] = {}  # By their first row.
        self._stream: Delivery | None = None
        self._digests, self._starts = context.scratch(), [0]
        self._cached: tuple[int, pa.Array] = (-1, None)
        self._lock = threading.Lock()

    @property
    def may_skip(self) -> bool:
        return self.load.has_records or bool(self.load.others) or self.may_overlap

    def digests_of(self, batch: pa.RecordBatch, _: pa.Array = None) -> pa.Array:
        return digests_of(batch, self.load.log.fields or names_of(batch))

    def choose_fields(self, records: Records, keys: Sequence[str]) -> None:
        """Those by which a record is known again, so that it is not doubled for a new column."""
        if self._writer.repeatable:
            return
        log, names = self.load.log, names_of(empty_batch(records.schema))
        if self.load.has_records:
            log.fields = log.fields if set(log.fields) <= set(names) else names
        else:
            log.fields = lasting_fields(records, keys, self._context.now)

    def missing(self, records: Spooled, is_delta: bool, describe: Callable[[int], str]) -> Records:
        load, writer = self.load, self._writer
        everything = Flags(b"\1" * (records.rows or 0))
        names = names_of(empty_batch(records.schema))

        @cache
        def digests_over(*fields: str) -> Scratch:
            found, used = self._context.scratch(), fields if set(fields) <= set(names) else ()
            for each in records.mapped(
                everything.mask, lambda batch, _: digests_of(batch, used or names), DIGEST
            ):
                self._context.sleep(0)
                found.add(each)
            return found

        if self._find_log(digests_over):
            self.choose_fields(records, ())
        digests = digests_over(*load.log.fields)
        done = self._match(digests, load.digests(load.log.arrived))
        self._tell(done.count(1))
        if writer.repeatable:
            done = self._still_current(done, digests, records)

        def unsent(*fields: str) -> Scratch:
            left = self._context.scratch()
            for each, mask in done.beside(digests_over(*fields)):
                left.add(pc.if_else(mask, pa.scalar(None, DIGEST), each))
            return left

        self.skipped, first = done.count(1), list[pa.RecordBatch]()
        for doubt in load.log.doubts:
            left, own = unsent(*load.log.fields), load.digests(doubt.segments)
            rows = self._match(left, load.digests(doubt.segments))
            left.close()
            if writer.itemized:
                batch = pa.concat_batches(list(records.chosen(rows.mask)))
                self._positions[doubt.key] = list(map(describe, batch.columns[-1].to_pylist()))
                first += self._to_resend(doubt, batch, pa.chunked_array(own).combine_chunks())
            elif self._may_go_on(doubt, digests):
                self._keys[0, len(rows)] = doubt.key
                continue
            done = done.either(rows)
        if self.may_overlap:
            for rows in take_arrivals(load, unsent, digests, self._scope, self._context):
                done, self.skipped = done.either(rows), self.skipped + rows.count(1)
        delivered = sum(segment.rows for segment in segments_of(load.log))
        is_same = all(done) and delivered == len(done)
        takes_rest = is_delta or writer.rerun_takes == "missing" or writer.repeatable
        if delivered and not (takes_rest or is_same or self._keys):
            self._context.report.is_closed = True
            raise JobError(
                f"run {load.log.run} has delivered other records to {self._context.report.where}, "
                "and its writer does not say that it can add to them. --resume leaves that target "
                "as it is; --start-over delivers every record anew."
            )
        return records.only(everything.unless(done).mask, first)

    def _match(self, digests: Scratch, known: Iterator[pa.Array]) -> Flags:
        return index.match(digests, known, self._context.scratch)

    def _find_log(self, digests_over: Callable[..., Scratch]) -> bool:
        """A load under another name is this one if what it delivered comes again."""
        load, steps = self.load, self._scope.report.steps
        own = {found.rpartition("/")[2] for step in steps for found in step.loads.values()}
        for key, name in load.others.items() if not load.has_records else ():
            log = None if key in own else log_of(load.shelf, key)
            if not log or not (segments := segments_of(log)):
                continue
            if log.owner and not load.is_abandoned(key, log):
                continue
            again = self._match(digests_over(*log.fields), load.digests(segments)).count(1)
            found = kinship(name, load.name, again / sum(segment.rows for segment in segments))
            if found != "same" and self._writer.repeatable:  # To forget it doubles nothing.
                load.take_over(key, None)
                return False
            if found == "other" or (found == "unclear" and load.starts_over):
                continue
            is_vouched = found == "unclear" and self._scope.job.request.resume
            if not (found == "same" or is_vouched or load.starts_over):
                raise JobError(_DOUBTS[found].format(run=log.run, where=self._context.report.where))
            load.take_over(key, log)
            return not load.starts_over
        return False

    def take_over_output(self) -> None:
        """A file has no log of records. It is this load's if its job wrote it before an edit."""
        load = self.load
        for key, name in load.others.items() if not load.is_listed else ():
            log = log_of(load.shelf, key)
            is_own = name.place and (name.source, name.place) == (load.name.source, load.name.place)
            # Two loads that kept one run's name for their files would overwrite each other.
            is_own = is_own or bool(log and log.run == self._scope.run)
            if log and is_own and (not log.owner or load.is_abandoned(key, log)):
                load.take_over(key, log)
                return

    def _tell(self, again: int) -> None:
        log, where, note = self.load.log, self._context.report.where, self._context.note
        if self.load.has_records and log.run != self._scope.run:
            note(
                f"Run {log.run} did not finish, so {where} gets only what that run has not "
                "delivered. --start-over would deliver every record anew."
            )
        if log.name and log.name.login.digest != self.load.name.login.digest:
            note(f"The credentials for {where} have changed, and count as the same account's.")
        if gone := sum(segment.rows for segment in log.arrived) - again:
            note(
                f"The source has changed or removed {gone:,} of the records that {where} was "
                "given. A record that has changed is delivered as it is now."
            )

    def _still_current(self, done: Flags, digests: Scratch, records: Spooled) -> Flags:
        """A record goes again if a missing one may be an older version, which would then stay."""
        log, keys = self.load.log, self._writer.record_keys
        # A database may take keys for equal that differ here.
        if keys and set(keys) <= set(records.schema.names) and not self._writer.keeps_state:
            found = [digests_of(batch, keys) for batch in records]
            missing = pa.concat_arrays(
                [each.filter(pc.invert(m)) for each, m in done.beside(found)]
            )
            done = done.unless(Flags.of(pc.is_in(pa.chunked_array(found), missing).chunks))
        else:
            rows = done.find(0) if 0 in done else len(done)
            done = Flags(b"\1" * rows + bytes(len(done) - rows))
        if done.count(1) != sum(segment.rows for segment in log.arrived):
            log.arrived = index.write_all(self.load.shelf, done.chosen(digests))
        log.doubts = []
        return done

    def _to_resend(
        self, doubt: Doubt, batch: pa.RecordBatch, sent: pa.Array
    ) -> list[pa.RecordBatch]:
        """The very request again, since its key stands for all of its records."""
        if not self._writer.resumable or batch.num_rows != len(sent):
            return []
        self._keys[sum(self.resent), len(sent)] = doubt.key
        self.resent = [*self.resent, len(sent)]
        return [batch.take(pc.index_in(sent, self.digests_of(batch)))]

    def _may_go_on(self, doubt: Doubt, digests: Scratch) -> bool:
        """Such a writer knows its progress by the rows' places, from its own folder."""
        if not (self._writer.resumable and self.load.log.run == self._scope.run):
            return False
        then, now = self.load.digests(doubt.segments), digests
        return _fingerprint(then) == _fingerprint(iter(now))

    def attach(self, stream: Delivery) -> None:
        self._stream, stream.log = stream, self
        self.delivered = sum(segment.rows for segment in self.load.log.arrived)
        stream.on_batch = lambda batch: partial(self._note, self.digests_of(batch))

    def _note(self, digests: pa.Array) -> None:
        with self._lock:
            self._digests.add(digests)
            self._starts.append(self._starts[-1] + len(digests))

    def _of(self, rows: Sequence[int]) -> Iterator[pa.Array]:
        """The digests of these rows, which ascend, less those that the writer has rejected."""
        refused = self._stream.refused if self._stream else set()
        rows = [row for row in rows if row not in refused] if refused else rows
        at = 0
        while at < len(rows):
            with self._lock:
                number = bisect_right(self._starts, rows[at]) - 1
                if self._cached[0] != number:
                    self._cached = number, self._digests[number]
                start, digests = self._starts[number], self._cached[1]
            end = bisect_right(rows, start + len(digests) - 1, at)
            if rows[end - 1] - rows[at] == end - at - 1:
                yield digests[rows[at] - start : rows[end - 1] - start + 1]
            else:
                yield digests.take([row - start for row in rows[at:end]])
            at = end

    def send(self, rows: Sequence[int], key: str = "") -> str:
        key = key or self._keys.get((rows[0], len(rows)), "")
        known = self._doubts.get(rows[0])
        doubt = self._doubts[rows[0]] = self.load.doubt(self._of(rows), key)
        if not (doubt is known or self._writer.repeatable):
            self.load.shelf.sync()
        self._keys[rows[0], len(rows)], self._positions[doubt.key] = doubt.key, rows
        return doubt.key

    def settle(self, rows: Sequence[int], arrived: bool) -> None:
        if doubt := self._doubts.pop(rows[0] if rows else -1, None):
            is_part = len(rows) < len(self._positions.pop(doubt.key)) and arrived
            if is_part:  # First, so that a kill in between leaves them in doubt, and not unsent.
                self.load.add(self._of(rows))
            self.load.settle(doubt, arrived and not is_part)
            if arrived and not is_part:
                del self._keys[rows[0], len(rows)]
        elif arrived:
            self.load.add(self._of(rows))
        if arrived and isinstance(self.load.shelf, StoreShelf):
            self.on_arrival(len(rows))

    def doubt_all(self, digests: Iterator[pa.Array] | None = None) -> None:
        """For a writer that does not itemize: before it may change its target."""
        key = next(iter(self._keys.values()), "")
        self._doubts[0] = self.load.doubt(digests or self._of(range(self._starts[-1])), key)
        self.load.shelf.sync()

    def settle_all(self, arrived: bool) -> None:
        if doubt := self._doubts.pop(0, None):
            self.load.settle(doubt, arrived)
        elif arrived and self._starts[-1]:
            self.load.add(self._of(range(self._starts[-1])))

    def withdraw(self) -> None:
        """Unless an earlier attempt had put them in doubt."""
        if not self._keys:
            self.settle_all(arrived=False)

    def doubted(self) -> list[str]:
        """The positions of the records in doubt, as far as they are known."""
        found: list[str] = []
        for doubt in list(self.load.log.doubts):
            known, rows = self._positions.get(doubt.key, ()), sum(s.rows for s in doubt.segments)
            named = [p if isinstance(p, str) else self._stream.position(p) for p in known]  # type: ignore[union-attr]
            found += named
            if rows > len(named):
                found.append(
                    f"{rows - len(named):,} of the records that run {self.load.log.run} sent"
                )
        return found


def _fingerprint(digests: Iterator[pa.Array]) -> bytes:
    whole = xxh3_128()
    for each in digests:
        whole.update(bytes_of(each))
    return whole.digest()
