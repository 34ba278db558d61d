"""A mirror for an engine without temporary tables: the rows are compared here, not by the server.

It needs no more of SQL than a SELECT, and an UPDATE or DELETE of one row by its key.
"""

import json
import pickle
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from levada.errors import LevadaError
from levada_sql.database import Column, Part, bind, text_of
from levada_sql.load.deleting import counting_cascades
from levada_sql.load.merger import Merged
from levada_sql.load.mirror import MirrorLoad
from levada_sql.load.transfer import Transfer
from levada_toolkit.deletes import Proof

Row = tuple[Any, ...]
_BATCH = 5000
_PARSERS = {"timestamp": datetime, "date": date, "time": time}
_SCRATCH = """
    CREATE TABLE records (key TEXT PRIMARY KEY, row BLOB, is_delete, is_held DEFAULT 0);
    CREATE TABLE kept (key TEXT PRIMARY KEY);
    CREATE TABLE own (key TEXT PRIMARY KEY);
    CREATE TABLE changes (key TEXT PRIMARY KEY, old BLOB, row BLOB, rows DEFAULT 1);
"""


def comparable(column: Column, value: Any) -> str | None:
    """Alike for a value that is sent and the one that a driver gives back for it."""
    if value is None:
        return None
    kind, value = column.kind, bytes(value) if isinstance(value, memoryview) else value
    with suppress(ValueError, ArithmeticError, TypeError):
        if kind in _PARSERS and isinstance(value, str):
            value = _PARSERS[kind].fromisoformat(value)  # type: ignore[attr-defined]
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        elif kind == "time" and isinstance(value, timedelta) and not value.days:
            value = (datetime.min + value).time()
        elif kind in ("integer", "decimal", "boolean"):
            digits = format(Decimal(int(value) if isinstance(value, bool) else str(value)), "f")
            value = digits.rstrip("0").rstrip(".") if "." in digits else digits
        elif kind == "float":
            value = struct.pack("f" if column.arrow == pa.float32() else "d", float(value))
        elif kind == "json":
            parsed = json.loads(value) if isinstance(value, str) else value
            value = json.dumps(parsed, sort_keys=True)
        elif column.base in ("char", "nchar", "character"):
            value = value.rstrip(" ")
    return str(value)


def _sent(columns: Sequence[Column], arrays: Iterable[pa.Array]) -> list[pa.Array]:
    return [text_of(a) if c.kind == "text" else a for c, a in zip(columns, arrays, strict=False)]


def _rows(arrays: Iterable[pa.Array]) -> Iterator[Row]:
    return zip(*(each.to_pylist() for each in arrays), strict=True)


class RowwiseMirror(MirrorLoad):
    def _key(self, values: Row) -> str:
        return json.dumps(list(map(comparable, self.matched, values)))

    def _load(self, transfer: Transfer) -> Merged:
        self._places = [self.plan.columns.index(key) for key in self.matched]
        with closing(sqlite3.connect("")) as self._scratch:  # A file that ends with it.
            self._scratch.executescript(_SCRATCH)
            self._take(transfer)
            self._alter()
            self.session.resume_scripts()
            self.earlier.settle_doubts(None)
            proof = self._deletes.proof(self._fields)
            self._read_table(proof)
            return self._apply(proof)

    def _take(self, transfer: Transfer) -> None:
        columns, taken = self.plan.columns, 0
        for piece in transfer.pieces(self.options.batch_size, None):
            transfer.refuse(piece.misfits)
            self.counts["rows"], taken = piece.rows.stop, taken + len(piece.numbers)
            arrays = _sent(columns, piece.arrays)
            self._types = [each.type for each in arrays]
            marks = piece.arrays[-2].to_pylist() if self.plan.marks else [0] * len(piece.numbers)
            self._scratch.executemany(
                "INSERT OR REPLACE INTO records (key, row, is_delete) VALUES (?, ?, ?)",
                (
                    (self._key(tuple(row[at] for at in self._places)), pickle.dumps(row), mark)
                    for row, mark in zip(_rows(arrays), marks, strict=True)
                ),
            )
        self.counts["collapsed"] = taken - self._count("records")

    def _count(self, rows: str) -> int:
        return int(self._scratch.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])

    def _has(self, table: str, key: str) -> bool:
        return bool(self._scratch.execute(f"SELECT 1 FROM {table} WHERE key = ?", [key]).fetchone())

    def _held_rows(self) -> Iterator[Row]:
        db, added = self.db, self._lacking
        names = ("NULL" if c.name in added else db.quote(c.name) for c in self.plan.columns)
        query = f"SELECT {', '.join(names)} FROM {self.table.own}"
        with closing(db.snapshot(db).stream([query])) as cursor, db.errors():
            while rows := cursor.fetchmany(_BATCH):
                yield from map(tuple, rows)

    def _read_table(self, proof: Proof | None) -> None:
        """Notes which rows change, and which go."""
        scratch, columns, self._held = self._scratch, self.plan.columns, 0
        for table, batches in (("kept", proof.kept), ("own", proof.own or ())) if proof else ():
            for batch in batches:
                keys = _rows(_sent(self.matched, self.plan.converted(batch)))
                insert = f"INSERT OR IGNORE INTO {table} VALUES (?)"
                scratch.executemany(insert, ([self._key(key)] for key in keys))
        compared = [(columns.index(column), column) for column in self._compared()]
        ending = columns.index(self.plan.targets[self._ending]) if self._ending else None
        for row in self._held_rows() if self.filled else ():
            is_live = ending is None or row[ending] is None
            if self._is_history and not is_live:
                continue
            self._held += is_live
            key = self._key(old := tuple(row[at] for at in self._places))
            update = "UPDATE records SET is_held = is_held + 1 WHERE key = ?"
            scratch.execute(update, [key])
            found = scratch.execute("SELECT * FROM records WHERE key = ?", [key]).fetchone()
            if found and found[3] > 1:
                self._refuse_repeats(1)
            if found and not found[2]:
                new = pickle.loads(found[1])
                if all(comparable(c, row[at]) == comparable(c, new[at]) for at, c in compared):
                    continue
            elif not (is_live and (found or (proof and self._is_gone(key, proof)))):
                continue
            scratch.execute(
                "INSERT INTO changes VALUES (?, ?, ?, 1) ON CONFLICT DO UPDATE SET rows = rows + 1",
                [key, pickle.dumps(old), found[1] if found and not found[2] else None],
            )

    def _is_gone(self, key: str, proof: Proof) -> bool:
        return not self._has("kept", key) and (proof.own is None or self._has("own", key))

    def _apply(self, proof: Proof | None) -> Merged:
        scratch, columns = self._scratch, self.plan.columns
        (gone,) = scratch.execute("SELECT total(rows) FROM changes WHERE row IS NULL").fetchone()
        self.counts["deleted"] = int(gone)
        self.options.check_deletes(self.name, int(gone), (proof and proof.held) or self._held)
        new = "records WHERE NOT is_delete AND NOT is_held"
        merged = Merged(self._count(new), self._count("changes WHERE row IS NOT NULL"))
        if self.context.dry_run:
            return merged
        self._note_change()
        ended = {}
        if self._ending:
            column = self.plan.targets[self._ending]
            (ended[column],) = self.db.cells(column, self._stamped.instants(self._ending, 1))
        changing = [(columns.index(column), column) for column in self._changing()]
        if self.table.cascades and gone and not self._ending:
            self._delete_with_cascades()
        in_order = "SELECT old, row, rows FROM changes ORDER BY row IS NOT NULL, rowid"
        for old, row, rows in scratch.execute(in_order):
            if row and not self._is_history:
                values = pickle.loads(row)
                given = ((c, pa.array([values[at]], self._types[at])) for at, c in changing)
                cells = [(column, self.db.cells(column, value)[0]) for column, value in given]
                self._change(pickle.loads(old), cells, rows)
            else:
                self._change(pickle.loads(old), list(ended.items()), rows, is_ending=True)
        versions = " UNION ALL SELECT row FROM changes WHERE row IS NOT NULL" * self._is_history
        self._insert(
            pickle.loads(row) for (row,) in scratch.execute(f"SELECT row FROM {new}{versions}")
        )
        return merged

    def _delete_with_cascades(self) -> None:
        going = self._scratch.execute("SELECT old, rows FROM changes WHERE row IS NULL").fetchall()
        self._scratch.execute("DELETE FROM changes WHERE row IS NULL")

        def delete() -> None:
            for old, rows in going:
                self._change(pickle.loads(old), [], rows)

        counted = partial(counting_cascades, self.db, self.name, delete, self.context.warn)
        if (
            len(self.session.survey.expected) > 1
        ):  # A later load may give those rows another parent.
            self.session.last.append(counted)
        else:
            counted()

    def _change(
        self, key: Row, values: Sequence[tuple[Column, Any]], rows: int, is_ending: bool = False
    ) -> None:
        """Without values, the rows of this key are deleted."""
        db, parts = self.db, list[Part]()
        for column, value in values:
            parts += [", " if parts else " SET ", f"{db.quote(column.name)} = ", bind(value)]
        parts = [
            f"{'UPDATE' if values else 'DELETE FROM'} {self.table.own}",
            *parts,
            " WHERE 1 = 1",
        ]
        for column, value in zip(self.matched, key, strict=True):
            test: list[Part] = [" IS NULL"] if value is None else [" = ", bind(value)]
            parts += [f" AND {db.quote(column.name)}", *test]
        parts += [f" AND {db.quote(column.name)} IS NULL" for column, _ in values if is_ending]
        if (changed := db.execute(*parts)) not in (rows, -1):
            raise LevadaError(
                f"a change to {rows:,} rows of {self.name} has reached {changed:,}. A trigger, a "
                "collation or another session may be the cause."
            )

    def _insert(self, rows: Iterator[Row]) -> None:
        db, columns = self.db, self.plan.columns
        while some := list(islice(rows, _BATCH)):
            arrays = list(map(pa.array, zip(*some, strict=True), self._types))
            with db.timed(f"LOAD {self.table.sql}"):
                taken = db.send_all(self.table.sql, columns, [db.encode(columns, arrays)])
            if taken not in (None, len(some)):
                raise LevadaError(f"{self.name} took {taken:,} of {len(some):,} new rows.")
