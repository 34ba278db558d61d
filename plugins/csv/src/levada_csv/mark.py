"""The mark by which a written file says that its first line is the header and all else records.

It is one pair of needless quotes, which changes no value for any reader of CSV. They stand around
the plainest cell of a row, which is the last one that another program would quote.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from levada_csv.dialect import Dialect, grammar_of

# Unquoted in a header or a lone column, a reader would take them for the separator or a BOM.
MISLEADING = ",;\t|\ufeff"
_PLAIN = rb'(?:(?!\xef\xbb\xbf)[^",;\t|\r\n])++'
_QUOTED = rb'"(%b)"(?!")|"(?:[^"]++|"")*+"?' % _PLAIN
_HEAD_BYTES = 1 << 16  # Within these, only the first row that can bear the mark may have it.


def with_mark(row: bytes, dialect: Dialect) -> bytes | None:
    """A row without its line end; None if each of its cells is null or may need quotes."""
    cells = grammar_of(dialect).split(row)
    plain = [at for at, cell in enumerate(cells) if re.fullmatch(_PLAIN, cell)]
    if not plain:
        return None
    at = min(reversed(plain), key=lambda at: _oddity(cells[at]))
    cells[at] = b'"%b"' % cells[at]
    return dialect.delimiter.encode().join(cells)


def _oddity(cell: bytes) -> tuple[bool, ...]:
    return b" " in cell, not re.fullmatch(rb"[-.\w]+", cell), not re.fullmatch(rb"[-.\d]+", cell)


def _rows(data: bytes, dialect: Dialect) -> Iterator[tuple[int, bytes]]:
    """The well-formed rows at the start, each with its offset."""
    start, record = 0, grammar_of(dialect).record
    while start < len(data) and (found := record.match(data, start)):
        yield start, found[0].rstrip(b"\r\n")
        start = found.end()


def _needless(data: bytes) -> list[re.Match[bytes]]:
    """The first two cells in needless quotes."""
    quoted = re.finditer(_QUOTED, data) if b'"' in data else ()
    return list(islice((cell for cell in quoted if cell[1]), 2))


def _place_of_mark(data: bytes, cell: re.Match[bytes], dialect: Dialect) -> int | None:
    """Where the row of a cell in needless quotes begins, if they are its mark."""
    for start, row in _rows(data, dialect):
        if start + len(row) >= cell.end():
            bare = row[: cell.start() - start] + cell[1] + row[cell.end() - start :]
            return start if with_mark(bare, dialect) == row else None
    return None


def _is_marked_head(head: bytes, cells: list[re.Match[bytes]], dialect: Dialect) -> bool:
    """Where no row can bear the mark, quotes around a name with another separator stand for it."""
    place = _place_of_mark(head, cells[0], dialect) if cells else len(head)
    widths, split = set(), grammar_of(dialect).split
    for start, row in _rows(head, dialect):
        if place is None or (start < place and with_mark(row, dialect)):
            return False
        widths.add(width := len(split(row)))
        if width == 1 and row[:1] not in b'"' and not re.fullmatch(_PLAIN, row):
            return False  # A lone column has other separators only in quotes.
    if len(widths) != 1 or cells:
        return len(widths) == 1
    guarded = rb'"[^"\r\n%b]+"' % re.escape(dialect.delimiter).encode()
    return any(re.fullmatch(guarded, name) for name in split(next(_rows(head, dialect))[1]))


class Mark:
    """Looks for the mark of one file. Below its head it does so only when a row is in question."""

    def __init__(self) -> None:
        self.dialect: Dialect | None = None  # Set if the file may be one with a mark.
        self._unsearched: deque[tuple[int, bytes]] = deque(maxlen=4)
        self._offset, self._is_found = 0, False

    def in_head(self, head: bytes, dialects: list[Dialect]) -> bool:
        """Whether the first lines have it in one of these dialects, which is then `dialect`."""
        cells = _needless(head)
        for dialect in dialects if len(cells) == 1 or (not cells and head[:1] == b'"') else ():
            if _is_marked_head(head, cells, dialect):
                self.dialect, self._is_found = dialect, True
                break
        return self._is_found

    def note(self, block: bytes) -> None:
        """Give it each block of rows, before they are judged."""
        if self.dialect and not self._is_found:
            self._unsearched.append((self._offset, block))
            self._offset += len(block)

    def is_found(self, line: int = 0) -> bool:
        while self._unsearched and self.dialect and not self._is_found:
            offset, block = self._unsearched.popleft()
            if cells := _needless(block):
                is_lone = len(cells) == 1 and offset + cells[0].start() > _HEAD_BYTES
                self._is_found = (
                    is_lone and _place_of_mark(block, cells[0], self.dialect) is not None
                )
                self.dialect = self.dialect if self._is_found else None
        return self._is_found
