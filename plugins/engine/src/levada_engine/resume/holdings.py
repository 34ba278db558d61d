"""What a mirrored API holds: a log of entries that outlives every run, and a table made of it."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import pyarrow as pa

from levada_engine.resume.loads import Load, finish
from levada_engine.resume.model import Entry, LoadLog, Piece
from levada_engine.state.model import Head

_TAIL_ENTRIES, _PIECE_ENTRIES, _SMALL_PIECES = 16, 8192, 16
_ENTRIES = msgspec.json.Decoder(list[Entry])
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -65536;
CREATE TABLE held (
    key TEXT PRIMARY KEY, digest, remote_id, address, origin, doubt, place, outline, owed
) WITHOUT ROWID;
CREATE TABLE wanted (row INTEGER PRIMARY KEY, key TEXT UNIQUE, body, digest, address);
CREATE TABLE kept (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE own (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE lost (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE due (key TEXT PRIMARY KEY, action, row, doubt, place) WITHOUT ROWID;
BEGIN;
"""


class LastingLoad(Load):
    """One for each account at an address, whatever is sent to it. It never finishes."""

    def _new_log(self, owner: str) -> LoadLog:
        return msgspec.structs.replace(super()._new_log(owner), is_refresh=False)

    def finish(self, keep: bool, also: Callable[[Head], None] | None = None) -> None:
        with self._lock:
            self.save()
            finish(self.shelf, self.key, keep, also)

    def entries(self) -> Iterator[Entry]:
        """Oldest first. A later one replaces any of its key."""
        return chain.from_iterable(self.groups())

    def groups(self) -> Iterator[list[Entry]]:
        yield from map(_ENTRIES.decode, map(self._text_of, self._all_pieces()))
        yield self.log.tail

    def _all_pieces(self) -> list[Piece]:
        log = self.log
        return [*(self.shelf.load(log.older, list[Piece]) if log.older else ()), *log.pieces]

    @cached_property
    def _newest(self) -> dict[tuple[str, ...], Piece]:
        """The pieces of requests under way, by their entries' keys."""
        return {}

    def note(self, entries: Iterable[Entry]) -> None:
        """Within a change of the log. Each save writes the tail, so that stays short."""
        log = self.log
        log.tail += entries
        if len(log.tail) >= _TAIL_ENTRIES:
            # Each request notes its keys twice, and only the later entries count.
            latest = {entry.key: entry for entry in log.tail}
            if outdated := self._newest.pop(tuple(latest), None):
                log.pieces.remove(outdated)
                self._spent.update(outdated.keys)
            log.pieces.append(self._piece(list(latest.values())))
            if log.tail[-1].doubt:
                self._newest[tuple(latest)] = log.pieces[-1]
            log.tail = []
        # Like carries in counting, so that no entry is written more than a few times.
        while len(last := log.pieces[-_SMALL_PIECES:]) == _SMALL_PIECES:
            rows = sum(piece.rows for piece in last)
            if rows > _PIECE_ENTRIES or 2 * last[0].rows > rows:
                break
            joined = b",".join(self._text_of(piece)[1:-1] for piece in last)
            self._replace(-_SMALL_PIECES, [self._packed(rows, b"[%b]" % joined)])
        if len(log.pieces) >= 3 * _SMALL_PIECES:  # Each save writes this list, too.
            self._shelve(self._all_pieces()[:-_SMALL_PIECES])
            del log.pieces[:-_SMALL_PIECES]

    def _shelve(self, older: list[Piece]) -> None:
        self._spent.update(self.log.older)
        self.log.older = self.shelf.save(older) if older else []
        self._newest.clear()

    def owe(self, entries: Iterable[Entry]) -> None:
        self.log.owes = True
        self.note(entries)

    def take_entries(self, old: "LastingLoad", is_trial: bool) -> None:
        """Of a mirror that has moved here. What they say of its old address would go stale."""
        self.log.fields, self.log.owes = old.log.fields, old.log.owes
        if is_trial:
            self.log.tail = list(old.entries())
            return
        self.change(lambda: self._rewrite(old.entries()))
        old.change(lambda: old._rewrite(iter(())))

    def compact(self, live: Iterator[Entry], count: int) -> None:
        """Once most of the log is outdated."""
        if sum(piece.rows for piece in self._all_pieces()) > 2 * count + _PIECE_ENTRIES:
            self._rewrite(live)

    def _rewrite(self, entries: Iterator[Entry]) -> None:
        groups = iter(lambda: list(islice(entries, _PIECE_ENTRIES)), [])
        pieces = list(map(self._piece, groups))
        self.log.pieces = self._all_pieces()
        self._replace(0, pieces)
        self._shelve([])
        self.log.tail = []

    def _piece(self, entries: list[Entry]) -> Piece:
        return self._packed(len(entries), msgspec.json.encode(entries))

    def _packed(self, rows: int, text: bytes) -> Piece:
        """Most of an entry is like its neighbour."""
        return Piece(rows, self.shelf.save(pa.compress(text, "zstd", True)), len(text))

    def _text_of(self, piece: Piece) -> bytes:
        return bytes(pa.decompress(self.shelf.load(piece.keys, bytes), piece.size, "zstd", True))

    def _replace(self, start: int, pieces: list[Piece]) -> None:
        self._spent.update(key for piece in self.log.pieces[start:] for key in piece.keys)
        self.log.pieces[start:] = pieces
        self._newest.clear()


class Holdings:
    """A run's working copy, on disk. Safe to use from several threads."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = TemporaryDirectory(dir=folder), threading.Lock()
        path = Path(self._folder.name, "holdings.db")
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._database.executescript(_SCHEMA)

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()

    def count(self, rows: str, *values: object) -> int:
        return int(self.run(f"SELECT count(*) FROM {rows}", *values)[0][0])

    def rows(self, query: str, *values: object) -> Iterator[Any]:
        with self._lock:
            cursor = self._database.execute(query, values)
        while True:
            with self._lock:
                rows = cursor.fetchmany(256)
            if not rows:
                return
            yield from rows

    def put(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Before any thread begins."""
        marks = ", ".join("?" * len(self.run(f"PRAGMA table_info({table})")))
        self._database.executemany(f"REPLACE INTO {table} VALUES ({marks})", rows)

    def close(self) -> None:
        self._database.close()
        self._folder.cleanup()
