"""Completes a table's changes from the snapshot, which shows just the outcome of all of them."""

import marshal
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice

from levada.errors import LevadaError
from levada_sql.engines.postgres.capture.backlog import KIND, Changes
from levada_sql.engines.postgres.capture.chunks import Chunks, Row, chunked
from levada_sql.engines.postgres.capture.protocol import UNCHANGED

# The rows with the keys of these, with the key's columns and those at the given places.
Fetch = Callable[[Sequence[Row], Sequence[int]], Iterator[Row]]
_KEYS_AT_ONCE = 5000
_TABLES = """PRAGMA journal_mode = OFF; BEGIN;
    CREATE TABLE changes (row); CREATE TABLE latest (key PRIMARY KEY, change, has_gaps);
    CREATE TABLE large (id INTEGER PRIMARY KEY, value)"""


class LargeValues:
    """The log leaves out a large value that an update has not touched.

    It is that of the row's previous change, or else the one that the row still has. Only a value
    from before this run that was overwritten or deleted within it stays UNCHANGED.
    """

    def __init__(self, table: Changes, fetch: Fetch, is_copied: bool) -> None:
        self._table, self._fetch, self._is_copied = table, fetch, is_copied
        self._width = len(table.facts.columns)
        self.unfillable: list[int] = []  # As in Captured.

    def filled_in(self, pieces: Iterable[list[Row]]) -> Iterator[list[Row]]:
        with closing(sqlite3.connect("", check_same_thread=False)) as self._db:
            self._db.executescript(_TABLES)
            self._trace(chain.from_iterable(pieces))
            self._look_up()
            rows = self._db.execute("SELECT rowid, row FROM changes ORDER BY rowid")
            yield from chunked(self._resolved(number, marshal.loads(row)) for number, row in rows)

    def _key(self, row: Row) -> bytes:
        return marshal.dumps(self._table.key_of(row), 2)

    def _trace(self, rows: Iterable[Row]) -> None:
        """Each gap becomes the number of the cell in which its value first shows."""
        run, before = self._db.execute, None
        for number, row in enumerate(rows, 1):
            kind, key = row[KIND], self._key(row)
            if kind == b"delete" or (kind == b"update" and UNCHANGED in row):
                # The insert that follows the delete of an old key has this for its past too.
                before = run("SELECT change FROM latest WHERE key = ?", [key]).fetchone()
            if UNCHANGED in row:
                row = self._linked(row, number, before and before[0])
            run("INSERT INTO changes (rowid, row) VALUES (?, ?)", [number, marshal.dumps(row, 2)])
            if kind == b"truncate":
                run("DELETE FROM latest")
            elif kind == b"delete":
                run("DELETE FROM latest WHERE key = ?", [key])
            else:
                has_gaps = int in map(type, row[: self._width])
                run("REPLACE INTO latest VALUES (?, ?, ?)", [key, number, has_gaps])

    def _change(self, number: int) -> Row:
        (row,) = self._db.execute("SELECT row FROM changes WHERE rowid = ?", [number]).fetchone()
        return marshal.loads(row)  # type: ignore[no-any-return]

    def _linked(self, row: Row, number: int, earlier: int | None) -> Row:
        before = self._change(earlier) if earlier else None
        for place in [place for place, cell in enumerate(row) if cell is UNCHANGED]:
            if before and type(before[place]) is int:
                row[place] = before[place]
                continue
            row[place] = number * self._width + place
            if before:
                self._db.execute("INSERT INTO large VALUES (?, ?)", [row[place], before[place]])
        return row

    def _gaps(self, row: Row) -> dict[int, int]:
        known = "SELECT 1 FROM large WHERE id = ?"
        cells = enumerate(row[: self._width])
        links = ((place, cell) for place, cell in cells if type(cell) is int)
        return {place: id_ for place, id_ in links if not self._db.execute(known, [id_]).fetchone()}

    def _look_up(self) -> None:
        last = self._db.execute("SELECT change FROM latest WHERE has_gaps")
        lacking = (row for (number,) in last if self._gaps(row := self._change(number)))
        for rows in (part for piece in chunked(lacking) for part in _parts(piece)):
            gaps = {self._key(row): self._gaps(row) for row in rows}
            for found in self._fetch(rows, sorted({at for each in gaps.values() for at in each})):
                values = [(id_, found[at]) for at, id_ in gaps.pop(self._key(found), {}).items()]
                self._db.executemany("INSERT INTO large VALUES (?, ?)", values)
            if gaps and not self._is_copied:
                raise LevadaError(
                    f"{self._table.facts.name} lacks a row that its log has. "
                    "`levada run FILE --full-refresh` makes a new copy."
                )

    def _resolved(self, number: int, row: Row) -> Row:
        origins = set()
        for place in (place for place in range(self._width) if type(row[place]) is int):
            found = self._db.execute("SELECT value FROM large WHERE id = ?", [link := row[place]])
            (row[place],) = found.fetchone() or [UNCHANGED]
            origins |= {link // self._width} if row[place] is UNCHANGED else set()
        if not all(self._is_in_target(self._change(origin), row) for origin in origins):
            self.unfillable.append(number - 1)
        return row

    def _is_in_target(self, first: Row, row: Row) -> bool:
        """Whether all that a row lacks is under its own key there."""
        is_computed = any(column.formula for column in self._table.facts.columns)
        return first[KIND] == b"update" and self._key(first) == self._key(row) and not is_computed


def _parts(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    return iter(lambda: list(islice(remaining, _KEYS_AT_ONCE)), [])


def with_survivors(
    table: Changes, fetch: Fetch, pieces: Iterable[list[Row]], chunks: Chunks
) -> Iterator[list[Row]]:
    """Where two rows may share a key for a while, the delete of one must not take the other."""
    last: Row = []
    for piece in pieces:
        for last in piece:
            if last[KIND] == b"delete":
                chunks.add(fetch, last, sum(len(cell) for cell in last if type(cell) is bytes))
        yield piece
    logged = [place for place, column in enumerate(table.facts.columns) if not column.formula]
    for deleted in chunks.take(fetch):
        yield from chunked([*row, b"update", *last[KIND + 1 :]] for row in fetch(deleted, logged))
