"""Takes the records of a stream to a table in bulk, and rejects those that it refuses."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Stream
from levada_sql.database import ROW, Column, Database
from levada_sql.load.checks import misfits
from levada_sql.load.plan import Plan
from levada_sql.load.stage import apply_or_bisect
from levada_toolkit.direct import Restart
from levada_toolkit.threads import ordered_map

_ROW_COLUMN = Column(ROW, "bigint", "bigint", "integer", pa.int64())


class Piece(NamedTuple):
    """Some rows, ready to be sent."""

    rows: range
    misfits: dict[int, str]
    numbers: pa.Array  # Of the rows that are left.
    arrays: Sequence[pa.Array]
    encoded: Any


class Transfer:
    def __init__(
        self, db: Database, stream: Stream, plan: Plan, checked: Sequence[Column], staged: bool
    ) -> None:
        """`checked` are the plan's columns, with any stricter rules of this load."""
        self._db, self._stream, self._plan, self._checked = db, stream, plan, checked
        self._staged = staged
        self._columns = [*plan.columns, _ROW_COLUMN] if staged else plan.columns
        self.rejected = 0

    def pieces(self, size: int | None, every: int | None) -> Iterator[Piece]:
        """At most `size` rows at once, and none across a multiple of `every`."""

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

        return ordered_map(lambda item: self._prepare(*item), cut())

    def _prepare(self, first: int, batch: pa.RecordBatch) -> Piece:
        rows = range(first, first + batch.num_rows)
        arrays, numbers = self._plan.arrays(batch), pa.arange(rows.start, rows.stop)
        wrong = misfits(self._db, self._checked, arrays)
        reasons = {first + row: wrong[row] for row in sorted(wrong)}
        if reasons:
            kept = pc.invert(pc.is_in(numbers, pa.array(list(reasons))))
            arrays, numbers = [values.filter(kept) for values in arrays], numbers.filter(kept)
        if self._staged:
            arrays.append(numbers)
        encoded = self._db.encode(self._columns, arrays) if len(numbers) else None
        return Piece(rows, reasons, numbers, arrays, encoded)

    def refuse(self, row: int, reason: str) -> None:
        self.rejected += 1
        self._stream.reject({row: reason})

    def send(self, pieces: Iterable[Piece], table: str | None) -> range:
        """Returns the rows that it took. With no table, only their misfits are rejected."""
        rows = range(0)

        def accepted() -> Iterator[Piece]:
            nonlocal rows
            for piece in pieces:
                rows = range(rows.start if rows else piece.rows.start, piece.rows.stop)
                if piece.misfits:
                    self.rejected += len(piece.misfits)
                    self._stream.reject(piece.misfits)
                if len(piece.numbers):
                    yield piece

        restarts: list[Restart] = []

        def encoded() -> Iterator[Any]:
            try:
                yield from (piece.encoded for piece in accepted())
            except Restart as restart:  # A statement that is broken off would end the transaction.
                restarts.append(restart)

        if table and not self._db.savepoints:
            self._db.send_all(table, self._columns, encoded())
            if restarts:
                raise restarts[0]
            return rows
        for piece in accepted():
            if table:
                self._send(piece, table)
        return rows

    def _send(self, piece: Piece, table: str) -> None:
        size = len(piece.numbers)

        def apply(start: int, stop: int) -> None:
            encoded = piece.encoded
            if stop - start < size:
                encoded = self._db.encode(self._columns, [a[start:stop] for a in piece.arrays])
            self._db.send(table, self._columns, encoded)

        apply_or_bisect(
            self._db, apply, 0, size, lambda i, why: self.refuse(piece.numbers[i].as_py(), why)
        )
