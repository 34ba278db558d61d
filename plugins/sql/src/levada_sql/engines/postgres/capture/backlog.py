"""Sorts the log's messages into rows for each table, as far as a snapshot shows them."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

from levada_sql.engines.postgres.capture import protocol
from levada_sql.engines.postgres.capture.chunks import Chunks, Row
from levada_sql.engines.postgres.capture.protocol import (
    BEGIN,
    BEGINNING,
    DELETE,
    INSERT,
    MICROS_TO_2000,
    NEW_ROW,
    RELATION,
    TRUNCATE,
    UNCHANGED,
    UPDATE,
    Visibility,
    cells,
)
from levada_sql.engines.postgres.capture.tables import Facts
from levada_toolkit.capture import Place

# A row has a text for each of the table's columns, and then these.
KIND, POSITION, MOMENT = -3, -2, -1
_OF_ROWS = {INSERT: b"insert", UPDATE: b"update", DELETE: b"delete"}
_MISFIT = "its columns or its replica identity have changed"
Arrange = Callable[[Row], Row]


class Changes:
    """One table's part of the backlog."""

    def __init__(self, facts: Facts, key: Sequence[str], places: Sequence[Place]) -> None:
        """It keeps the changes that the target at one of the `places` lacks."""
        self.facts, self.key, self.places = facts, key, places
        names = [column.name for column in facts.columns]
        self.key_places = [names.index(name) for name in key]
        self.key_of = itemgetter(*self.key_places or range(len(names)))
        self.new_from = max((place.through for place in places), default=0)
        self.has_changed = False
        self.has_gaps = False  # Whether a row lacks a large value.
        self.misfit = ""  # Why some changes are left out or lack a column, so that it needs a copy.

    def lacks(self, position: int) -> bool:
        return not all(place.has(position) for place in self.places)

    def latest(self, rows: list[Row]) -> list[Row]:
        """The last of each key, in order, unless a row may need a value of the one before it."""
        if self.has_gaps:
            return rows
        last = dict(zip(map(self.key_of, rows), range(len(rows)), strict=True))
        truncates = (place for place, row in enumerate(rows) if row[KIND] == b"truncate")
        return [rows[place] for place in sorted({*last.values(), *truncates})]

    def arrangement(self, sent: Sequence[protocol.Attribute]) -> Arrange | None:
        """From a row as it was then to the columns of today. None if it does not fit them."""
        found = {each.name: (place, each) for place, each in enumerate(sent)}
        places = []
        for column in self.facts.columns:
            place, each = found.get(column.name, (None, None))
            if not (each or column.formula):  # It is new, or had another name for a while.
                self.misfit = _MISFIT
            if each and (each.type, each.modifier) != (column.type, column.modifier):
                return None
            is_key = column.name in self.key or not (self.key or column.formula)
            if (each and is_key and not each.identifies) or (column.name in self.key and not each):
                return None
            places.append(None if column.formula else place)
        known = [place for place in places if place is not None]
        if len(self.facts.parts) == 1 and known != sorted(known):  # They had each other's names.
            return None
        if places == list(range(len(sent))):
            return _same
        return lambda row: [None if place is None else row[place] for place in places]


def _same(row: Row) -> Row:
    return row


class Backlog:
    def __init__(
        self, chunks: Chunks, tables: Iterable[Changes], shown: Visibility, as_of: int
    ) -> None:
        self._add, self._shown = chunks.add, shown
        self._tables: dict[int, list[Changes]] = {}
        for table in (table for table in tables if table.places):
            for part in table.facts.parts:
                self._tables.setdefault(part.oid, []).append(table)
        self.as_of = as_of  # Times never go back, so that they order the versions of all tables.
        self.waiting: list[int] = []  # The commits that the snapshot does not show.

    def fill(self, messages: Iterable[bytes]) -> None:
        routes: dict[bytes, list[tuple[Changes, Arrange | None]]] = {}
        position, moment, is_shown, add = 0, self.as_of, False, self._add
        described: list[Changes] = []  # Since the last row.
        for message in messages:
            kind = message[0]
            if kind in _OF_ROWS:
                described = []
                for table, arrange in routes[message[1:5]] if is_shown else ():
                    if position < table.new_from and not table.lacks(position):
                        continue
                    if arrange is _same and message[5] == NEW_ROW:  # Nearly always, so in line.
                        row = cells(message, 6)[0]
                        table.has_gaps |= UNCHANGED in row
                        row += _OF_ROWS[kind], position, moment
                        add(table, row, len(message))
                    elif arrange:
                        for row in _rows(table, arrange, message):
                            add(table, [*row, position, moment], len(message))
                    else:
                        table.misfit = _MISFIT
                    table.has_changed = True
            elif kind == BEGIN:
                position, committed, xid = BEGINNING.unpack_from(message)
                if is_shown := self._shown.shows(xid):
                    self.as_of = moment = max(moment, committed + MICROS_TO_2000)
                else:
                    self.waiting.append(position)
            elif kind == RELATION:
                sent, tables = (
                    protocol.attributes(message),
                    self._of(protocol.number_at(message, 1)),
                )
                routes[message[1:5]] = [(table, table.arrangement(sent)) for table in tables]
                # A partition that is published as its root is described right after that.
                for root in described if is_shown and not tables else ():
                    if root.lacks(position):
                        root.misfit = "a partition has come and gone"
                described = tables
            elif kind == TRUNCATE:
                described = []
                if is_shown:
                    self._truncate(protocol.truncated(message), position, moment)

    def _of(self, oid: int) -> list[Changes]:
        return self._tables.get(oid, [])

    def _truncate(self, oids: list[int], position: int, moment: int) -> None:
        for table in {table: 0 for oid in oids for table in self._of(oid) if table.lacks(position)}:
            if len(table.facts.parts) > 1:
                table.misfit = "it was truncated"
            else:
                empty = [None] * len(table.facts.columns)
                self._add(table, [*empty, b"truncate", position, moment], 0)
                table.has_changed = True


def _rows(table: Changes, arrange: Arrange, message: bytes) -> tuple[Row, ...]:
    """Each with its kind. A row that gets another key is deleted and inserted."""
    first, end = cells(message, 6)
    first = arrange(first)
    if message[5] == NEW_ROW or message[0] == DELETE:
        table.has_gaps |= UNCHANGED in first
        return ([*first, _OF_ROWS[message[0]]],)
    new: list[Any] = arrange(cells(message, end + 1)[0])
    if UNCHANGED in new:
        pairs = zip(first, new, strict=True)
        new = [old if cell is UNCHANGED and old is not None else cell for old, cell in pairs]
        table.has_gaps |= UNCHANGED in new
    if table.key_of(first) == table.key_of(new):
        return ([*new, b"update"],)
    return [*first, b"delete"], [*new, b"insert"]
