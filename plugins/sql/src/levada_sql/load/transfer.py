"""Takes the records of a stream to a table in bulk, and rejects those that it refuses."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada.contract import Stream
from levada.errors import LevadaError
from levada_sql.database import (
    ROW,
    Answer,
    Column,
    Database,
    DatabaseError,
    Refused,
    Statement,
    Table,
)
from levada_sql.load.checks import misfits
from levada_sql.load.merger import MANY, Merger, apply_or_bisect
from levada_sql.load.plan import Plan
from levada_sql.load.stage import Stage
from levada_toolkit.capture import UNCHANGED
from levada_toolkit.deletes import DELETE
from levada_toolkit.direct import Restart
from levada_toolkit.threads import ordered_map

_SMALL_ROWS, _SMALL_BYTES = 10_000, 512 << 10  # Past these, a bulk load is worth its round trips.
_JOINED_PIECES = 4  # With those that are being encoded, as many as a stream can still reject.
_ROW_COLUMN = Column(ROW, "bigint", "bigint", "integer", pa.int64())


class Piece(NamedTuple):
    """Some rows, ready to be sent."""

    rows: range
    misfits: dict[int, str]
    numbers: pa.Array  # Of the rows that are left.
    arrays: Sequence[pa.Array]
    encoded: Any
    insertion: Sequence[Statement]  # If they may wait, to travel with other tables.


class Transfer:
    def __init__(
        self,
        db: Database,
        stream: Stream,
        plan: Plan,
        checked: Sequence[Column],
        staged: bool,
        table: Table,
    ) -> None:
        """`checked` are the plan's columns, with any stricter rules of this load."""
        self._db, self._stream, self._plan, self._checked = db, stream, plan, checked
        self._staged, self._table = staged, table
        self._columns = [*plan.columns, *plan.hidden, _ROW_COLUMN] if staged else plan.columns
        self.keys: Sequence[Column] = ()  # Of `checked`, those that a delete needs too.
        self.rejected = 0
        self.dropped = 0  # Rows that the table took without an error, and does not have.
        self.on_refusal: Callable[[int], None] = lambda _: None
        is_small = stream.rows is not None and stream.rows <= _SMALL_ROWS
        # What a failed statement has drawn or fired is not taken back, so it had best be short.
        self._joins = staged or not (table.triggers or plan.missing)
        # Whether its rows may wait to travel with others. Any can then be refused after `send`.
        self.defers = db.pipelines and is_small and not (table.triggers or table.policies)
        # Without a stage, a record gets its defaults from an INSERT that does not name them.
        self._is_partial = bool(plan.absence.words) and not staged
        self.defers &= not self._is_partial

    def pieces(self, size: int | None, every: int | None) -> Iterator[Piece]:
        """At most `size` rows at once, and none across a multiple of `every`."""
        self._joins &= not (size or every)

        def cut() -> Iterator[tuple[int, pa.RecordBatch]]:
            end = 0
            for batch in self._stream:
                start = first = end
                end += batch.num_rows
                while start < end:
                    stop = min(end, start + size) if size else end
                    stop = min(stop, (start // every + 1) * every) if every else stop
                    yield start, batch.slice(start - first, stop - start)
                    start = stop

        # Two outrun any server, and more would only hold more batches.
        for piece in ordered_map(lambda item: self._prepare(*item), cut(), 2):
            reasons = self._db.altered(self._checked, piece.arrays[: len(self._checked)])
            yield self._without(reasons, piece) if reasons else piece

    def _prepare(self, first: int, batch: pa.RecordBatch) -> Piece:
        rows = range(first, first + batch.num_rows)
        arrays, numbers = self._plan.arrays(batch), pa.arange(rows.start, rows.stop)
        absent = dict(self._plan.absence.required(batch))
        if DELETE in batch.schema.names:  # A delete needs no more than its key.
            marks, given = batch[DELETE], (c.name for c in self._checked if c not in self.keys)
            lacks = batch[UNCHANGED].is_valid() if UNCHANGED in batch.schema.names else False
            absent = {name: pc.or_(pc.or_(marks, lacks), absent.get(name, False)) for name in given}
            batch = batch.drop_columns(DELETE).append_column(DELETE, marks.cast(pa.int64()))
        wrong = misfits(self._db, self._checked, arrays, absent)
        wrong |= dict.fromkeys(self._plan.absence.blank(batch, self._checked), "it has no fields")
        arrays += [batch.column(column.name) for column in self._plan.hidden]
        reasons = {first + row: wrong[row] for row in sorted(wrong)}
        if reasons:
            kept = pc.invert(pc.is_in(numbers, pa.array(list(reasons))))
            arrays, numbers = [values.filter(kept) for values in arrays], numbers.filter(kept)
        if self._staged:
            arrays.append(numbers)
        encoded, insertion = None, cast(Sequence[Statement], ())
        self.defers &= batch.nbytes <= _SMALL_BYTES
        if len(numbers) and self.defers and not self._staged:
            insertion = self._db.insertion(self._table.sql, self._columns, arrays)
        if len(numbers) and not (insertion or self._is_partial):
            encoded = self._db.encode(self._columns, arrays)
        return Piece(rows, reasons, numbers, arrays, encoded, insertion)

    def refuse(self, reasons: Mapping[int, str]) -> None:
        if reasons:
            self.rejected += len(reasons)
            self.on_refusal(len(reasons))
            self._stream.reject(reasons)

    def send(self, pieces: Iterable[Piece], table: str | None) -> range:
        """Returns the rows that it took. With no table, only their misfits are rejected."""
        rows = range(0)

        def accepted() -> Iterator[Piece]:
            nonlocal rows
            for piece in pieces:
                rows = range(rows.start if rows else piece.rows.start, piece.rows.stop)
                self.refuse(piece.misfits)
                if len(piece.numbers):
                    yield piece

        ends: list[BaseException] = []
        before = self.rejected

        def unbroken() -> Iterator[Piece]:
            try:
                yield from accepted()
            except (Restart, DatabaseError) as end:  # Neither may pass for the statement's failure.
                ends.append(end)

        if table and self._is_partial:
            for piece in unbroken():
                self._send_in_groups(piece, table)
        elif table and not self._db.savepoints:
            with self._db.timed(f"LOAD {table}"):
                encoded = (piece.encoded for piece in unbroken())
                confirmed = self._db.send_all(table, self._columns, encoded)
            self._count(len(rows) - (self.rejected - before), confirmed)
        else:
            for piece in (rest := unbroken()):
                if table and piece.insertion:
                    self._defer(piece, table)
                elif table:
                    for alone in self._send_with_next(piece, rest, table):
                        self._send(alone, table)
        if ends:
            raise ends[0]
        return rows

    def _send_in_groups(self, piece: Piece, table: str) -> None:
        given = dict(zip((column.name for column in self._columns), piece.arrays, strict=False))
        for named, places in self._plan.absence.groups(self._columns, piece.arrays[len(given) :]):
            arrays = [given[column.name].take(places) for column in named]
            self._bisect(table, named, arrays, piece.numbers.take(places))

    def _send_with_next(self, first: Piece, rest: Iterator[Piece], table: str) -> list[Piece]:
        """In one statement, as the server idles between two. Returns those that must go alone."""
        db, taken, left = self._db, [first], list[Piece]()
        is_last = first.rows.stop == self._stream.rows
        if is_last or not (self._joins and db.may_share(first.encoded, first.encoded)):
            return taken

        def encoded() -> Iterator[Any]:
            yield first.encoded
            for piece in islice(rest, _JOINED_PIECES - 1):
                if piece.insertion or not db.may_share(first.encoded, piece.encoded):
                    left.append(piece)
                    return
                taken.append(piece._replace(encoded=None))
                yield piece.encoded

        try:
            with db.attempt(), db.timed(f"LOAD {table}"):
                confirmed = db.send_all(table, self._columns, encoded())
        except DatabaseError:  # A row was refused, or the time ran out while the source was slow.
            self._joins = False
            again = (p._replace(encoded=db.encode(self._columns, p.arrays)) for p in taken)
            return [*again, *left]
        self._count(sum(len(piece.numbers) for piece in taken), confirmed)
        return left

    def _defer(self, piece: Piece, table: str) -> None:
        """After a failure the rows go the usual way, which finds those that are at fault."""

        def confirm(answers: Sequence[Answer]) -> None:
            if (taken := answers[0].changed) != len(piece.numbers):
                raise LevadaError(f"{table} took {taken:,} of {len(piece.numbers):,} rows.")

        def recover(_: object) -> None:
            self._send(piece._replace(encoded=self._db.encode(self._columns, piece.arrays)), table)

        self._db.defer(piece.insertion, confirm, recover)

    def _send(self, piece: Piece, table: str) -> None:
        db, size = self._db, len(piece.numbers)
        try:
            with db.attempt(), db.timed(f"LOAD {table}"):
                self._count(size, db.send(table, self._columns, piece.encoded))
            return
        except Refused:
            if size > MANY and (found := db.screen(self._columns, piece.arrays)):
                left = self._without(found, piece._replace(misfits={}))
                self.refuse(left.misfits)
                if len(left.numbers):
                    self._send(left, table)
                return
            if self._staged or size <= MANY or not db.can_stage():
                self._bisect(table, self._columns, piece.arrays, piece.numbers)
                return
        stage, before = Stage(db, evolve(self._table, sql=table), self._plan, ()), self.rejected
        columns, arrays = [*self._columns, _ROW_COLUMN], [*piece.arrays, piece.numbers]
        self._bisect(stage.sql, columns, arrays, piece.numbers)
        stage.filled()
        inserted = Merger(db, stage, None, self.refuse).sift(piece.rows).inserted
        self._count(size - (self.rejected - before), inserted)
        stage.drop()

    def _without(self, reasons: Mapping[int, str], piece: Piece) -> Piece:
        """With the rows at these places among its misfits."""
        wrong = piece.misfits | {piece.numbers[place].as_py(): reasons[place] for place in reasons}
        kept = pc.invert(pc.is_in(pa.arange(0, len(piece.numbers)), pa.array(list(reasons))))
        numbers, *arrays = (values.filter(kept) for values in (piece.numbers, *piece.arrays))
        is_sent = len(numbers) and not self._is_partial
        encoded = self._db.encode(self._columns, arrays) if is_sent else None
        return Piece(piece.rows, dict(sorted(wrong.items())), numbers, arrays, encoded, ())

    def _count(self, sent: int, confirmed: int | None) -> None:
        self.dropped += 0 if confirmed is None else max(sent - confirmed, 0)

    def _bisect(
        self, table: str, columns: Sequence[Column], arrays: Sequence[pa.Array], numbers: pa.Array
    ) -> None:
        def apply(start: int, stop: int) -> None:
            encoded = self._db.encode(columns, [values[start:stop] for values in arrays])
            with self._db.timed(f"LOAD {table}"):
                self._count(stop - start, self._db.send(table, columns, encoded))

        def refuse(reasons: Mapping[int, str]) -> None:
            self.refuse({numbers[place].as_py(): reason for place, reason in reasons.items()})

        apply_or_bisect(self._db, apply, 0, len(numbers), refuse)
