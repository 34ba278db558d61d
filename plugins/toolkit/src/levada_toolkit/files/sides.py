"""Tells tables that stand side by side from one table with an empty column in it."""

from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.files.cell_kinds import relation
from levada_toolkit.files.row import Block, Row

_MOST_GAPS, _FIRST_ROWS = 20, 20


class _Side:
    """The rows that have a cell in some columns. The header is row -1."""

    def __init__(self, columns: range, header: Row) -> None:
        self._columns = columns
        self.names = {name.casefold() for at, name in header.filled.items() if at in columns}
        self._used: set[int] = set()
        self.count, self._first, self._last = int(bool(self.names)), -1, -1

    def add(self, block: Block, start: int) -> None:
        holes = {at: block.empty(at) for at in self._columns}
        self._used |= {at for at, empty in holes.items() if empty is None or empty.false_count}
        is_full = any(empty is None for empty in holes.values())
        empty = pa.repeat(False, block.size) if is_full else reduce(pc.and_, holes.values())
        if len(filled := pc.indices_nonzero(pc.invert(empty))):
            self._first = self._first if self.count else start + filled[0].as_py()
            self.count, self._last = self.count + len(filled), start + filled[-1].as_py()

    def is_apart(self, size: int) -> bool:
        """A table's rows lie together, while the nulls of a column lie anywhere."""
        holes = self._last - self._first + 1 - self.count
        outside = max(self._first, 0) + size - 1 - self._last
        is_table = outside > holes * 2 + (len(self._used) < 2)
        return self.count > 1 and (is_table or (not self.names and len(self._used) > 1))


class Sides:
    """Give `gap` each block of a table in turn."""

    def __init__(self, header: Row) -> None:
        self._header, self._size = header, 0
        self._gaps: dict[int, tuple[_Side, _Side]] = {}

    def gap(self, block: Block) -> int | None:
        """An empty column between two tables, if there is one."""
        header, start, self._size = self._header, self._size, self._size + block.size
        unnamed = self._gaps if start else set(range(block.width)).difference(header.filled)
        empty = {at for at in unnamed if (holes := block.empty(at)) and not holes.false_count}
        if not start:
            # Of several empty columns in a row, the last stands for all.
            inner = (at for at in sorted(empty) if at + 1 not in empty)
            self._gaps = {
                at: (_Side(range(at), header), _Side(range(at + 1, block.width), header))
                for at in islice((at for at in inner if 0 < at < block.width - 1), _MOST_GAPS)
            }
        self._gaps = {at: sides for at, sides in self._gaps.items() if at in empty}
        for at, (left, right) in self._gaps.items():
            left.add(block, start)
            right.add(block, start)
            is_repeated = bool(left.names) and left.names == right.names
            is_apart = left.is_apart(self._size) or right.is_apart(self._size)
            is_headed = not start and _has_own_header(header, block, at)
            if is_repeated or is_headed or (is_apart and left.count):
                return at
        return None


def _has_own_header(header: Row, block: Block, gap: int) -> bool:
    """Whether the column after a gap has its name lower down, or the first column's name and
    other cells, so that it is the key of other records."""
    rows, first = block.rows(range(min(block.size, _FIRST_ROWS))), min(header.filled)
    if name := header.filled.get(gap + 1):
        differs = any(row.filled.get(first) != row.filled.get(gap + 1) for row in rows)
        return first < gap and name.casefold() == header.filled[first].casefold() and differs
    cells = [row.filled[gap + 1] for row in rows if gap + 1 in row.filled]
    return first < gap and len(cells) > 2 and relation(cells[0], cells[1:]) == "names"
