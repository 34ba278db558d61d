"""Gives a target table what its unfinished load has not, and notes what arrives."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128

from levada.contract import Writer
from levada.errors import JobError
from levada_engine.resume.loads import Load, log_of, segments_of
from levada_engine.running.context import Scope, StepContext
from levada_engine.running.delivery import Delivery
from levada_engine.running.records import Records, Spooled
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.digests import DIGEST, bytes_of, digests_of, names_of
from levada_engine.state.index import Flags
from levada_engine.state.model import Doubt
from levada_engine.state.shelves import StoreShelf


def record_digests(batch: pa.RecordBatch, _: pa.Array = None) -> pa.Array:
    return digests_of(batch, names_of(batch))


class Tracker:
    """The contract's DeliveryLog."""

    def __init__(self, load: Load, writer: Writer, scope: Scope, context: StepContext) -> None:
        self.load, self._writer, self._scope, self._context = load, writer, scope, context
        self.resent: Sequence[int] = []
        self.delivered = 0
        self.skipped = 0  # Rows that have come again.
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
        return self.load.has_records or bool(self.load.others)

    def missing(self, records: Spooled, is_delta: bool, describe: Callable[[int], str]) -> Records:
        load, writer, digests = self.load, self._writer, self._context.scratch()
        everything = Flags(b"\1" * (records.rows or 0))
        for each in records.mapped(everything.mask, record_digests, DIGEST):
            self._context.sleep(0)
            digests.add(each)
        self._find_log(digests)
        done = self._match(digests, load.digests(load.log.arrived))
        if writer.repeatable:
            done = self._restart_after(done, digests)
        self.skipped, first = done.count(1), list[pa.RecordBatch]()
        for doubt in load.log.doubts:
            left = self._context.scratch()
            for each, mask in done.beside(digests):
                left.add(pc.if_else(mask, pa.scalar(None, DIGEST), each))
            rows, own = (
                self._match(left, load.digests(doubt.segments)),
                load.digests(doubt.segments),
            )
            left.close()
            if writer.itemized:
                batch = pa.concat_batches(list(records.chosen(rows.mask)))
                self._positions[doubt.key] = list(map(describe, batch.columns[-1].to_pylist()))
                first += self._to_resend(doubt, batch, pa.chunked_array(own).combine_chunks())
            elif self._may_go_on(doubt, digests):
                self._keys[0, len(rows)] = doubt.key
                continue
            done = done.either(rows)
        delivered = sum(segment.rows for segment in segments_of(load.log))
        is_same = all(done) and delivered == len(done)
        takes_rest = is_delta or writer.rerun_takes == "missing" or writer.repeatable
        if delivered and not (takes_rest or is_same or self._keys):
            raise JobError(
                f"run {load.log.run} has delivered other records to {self._context.report.where}, "
                "and its writer does not say that it can add to them. Look at the target; "
                "--start-over then delivers every record anew."
            )
        return records.only(everything.unless(done).mask, first)

    def _match(self, digests: Scratch, known: Iterator[pa.Array]) -> Flags:
        return index.match(digests, known, self._context.scratch)

    def _find_log(self, digests: Scratch) -> None:
        """A load under another name is this one if what it delivered comes again."""
        load = self.load
        for key, name in load.others.items() if not load.has_records else ():
            if not (log := log_of(load.shelf, key)) or not (segments := segments_of(log)):
                continue
            if log.owner and (log.owner == load.log.owner or not load.is_abandoned(key, log)):
                continue
            again = self._match(digests, load.digests(segments)).count(1)
            share = again / sum(segment.rows for segment in segments)
            if share >= (0.5 if name.source == load.name.source else 1):
                load.take_over(key, log)
                return
            if name == load.name and name.place:
                raise JobError(
                    f"the job has changed since run {log.run}, and the records that it delivered "
                    f"to {self._context.report.where} cannot be told among these. Undo the "
                    "change, or deliver every record anew with --start-over."
                )

    def _restart_after(self, done: Flags, digests: Scratch) -> Flags:
        """What follows the first missing record goes again, or an older version could stay."""
        log, rows = self.load.log, done.find(0) if 0 in done else len(done)
        done = Flags(b"\1" * rows + bytes(len(done) - rows))
        if rows != sum(segment.rows for segment in log.arrived):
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
        return [batch.take(pc.index_in(sent, record_digests(batch)))]

    def _may_go_on(self, doubt: Doubt, digests: Scratch) -> bool:
        """Such a writer knows its progress by the rows' places, from its own folder."""
        if not (self._writer.resumable and self.load.log.run == self._scope.run):
            return False
        then, now = self.load.digests(doubt.segments), digests
        return _fingerprint(then) == _fingerprint(iter(now))

    def attach(self, stream: Delivery) -> None:
        self._stream, stream.log = stream, self
        self.delivered = sum(segment.rows for segment in self.load.log.arrived)
        stream.on_batch = lambda batch: partial(self._note, record_digests(batch))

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
        doubt = self._doubts[rows[0]] = self.load.doubt(self._of(rows), key)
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
                found.append(f"{rows - len(named):,} records that run {self.load.log.run} sent")
        return found


def _fingerprint(digests: Iterator[pa.Array]) -> bytes:
    whole = xxh3_128()
    for each in digests:
        whole.update(bytes_of(each))
    return whole.digest()
