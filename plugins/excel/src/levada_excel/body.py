"""Takes out of a sheet's rows those that are no records: repeated headers, comments and footers."""

from collections.abc import Sequence
from functools import cache
from itertools import repeat
from types import NoneType
from typing import Any

import pyarrow as pa
from python_calamine import CellError

from levada_excel.sheet import Sheet, is_blank
from levada_toolkit.header import Row
from levada_toolkit.table_reader import COMMENT, LAST_ROWS, Block, Table, TableReader

_NUMBERS = (int, float)
_YEARS = {year: str(year) for year in range(1900, 2100)}


def sketch(cell: Any) -> str:
    """Text that shows a cell's kind, which `text_of` would take far longer to make."""
    if cell is None or type(cell) is str:
        return cell or ""
    if type(cell) is float:
        return f"{cell:.10f}".rstrip("0").removesuffix(".")
    return "#N/A" if type(cell) is CellError else str(cell).rpartition(", ")[2]


def rows_at(sheet: Sheet, indexes: Sequence[int], window: slice) -> list[Row]:
    """Of rows that are not empty, counted from 0."""
    above = [None, *indexes]
    return [
        Row.of(map(sketch, sheet.rows[at][window]), at + 1, before not in (None, at - 1))
        for at, before in zip(indexes, above, strict=False)
    ]


def is_comment(cells: Sequence[Any], mark: str) -> bool:
    first = next((cell for cell in cells if not is_blank(cell)), None)
    return bool(mark) and type(first) is str and first.startswith(mark)


class Body:
    """`top` holds the header, last, and the titles above it."""

    def __init__(
        self, reader: TableReader, table: Table, sheet: Sheet, window: slice, top: list[Row]
    ) -> None:
        self._reader, self._table, self._sheet, self._window = reader, table, sheet, window
        self._top = top

    def _rows(self, indexes: Sequence[int]) -> list[Row]:
        return rows_at(self._sheet, indexes, self._window)

    def without_repeats(self, indexes: Sequence[int]) -> Sequence[int]:
        """Also without units, and stops at a comment."""
        reader, cells, (*titles, header) = self._reader, self._sheet.rows, self._top
        if self._table.has_units([header, *self._rows(indexes[:LAST_ROWS])]):
            indexes = indexes[1:]
        at = self._window.start + min(header.filled)
        name, others = cells[header.number - 1][at], self._rows(indexes[:LAST_ROWS])
        below = range(header.number, len(cells))
        column = self._sheet.cells(at, below)
        has_words = str in self._sheet.types(at, below)
        words = [*filter(str.__instancecheck__, column)] if has_words else []
        if name not in (words if type(name) is str else column) and COMMENT not in "".join(words):
            return indexes
        odd = [
            place
            for place, index in enumerate(indexes)
            if (cell := cells[index][at]) == name or (type(cell) is str and cell[:2] == COMMENT)
        ]
        rows = dict(zip(odd, self._rows([indexes[place] for place in odd]), strict=True))
        if reader.seeks_comments:
            self._table.comments([r for r in rows.values() if r.words[0][:2] == COMMENT], others)
        found = {place: row for place, row in rows.items() if row.filled == header.filled}
        repeats = [*found.values()] if reader.seeks_repeats else []
        if not (repeats and self._table.are_repeats(header, repeats, others)):
            return indexes
        for place in list(found):  # A header that comes again brings its titles with it.
            for row in reversed(self._rows(indexes[max(place - len(titles), 0) : place])):
                if row.filled not in [title.filled for title in titles]:
                    break
                found[place := place - 1] = row
                self._table.leave_out("the title again", [row.number])
        return [index for place, index in enumerate(indexes) if place not in found]

    def without_others(self, indexes: Sequence[int], empty: set[int]) -> Sequence[int]:
        """Without the labels, subtotals and headers between the records. Blank rows are `empty`."""
        left = self._window.start

        @cache
        def column(at: int) -> list[Any]:
            return self._sheet.cells(left + at, indexes)

        @cache
        def types(at: int) -> set[type]:
            return self._sheet.types(left + at, indexes)

        @cache
        def texts(at: int) -> pa.Array:
            cells = column(at)
            if types(at) <= {str, NoneType}:
                return pa.array(cells, pa.string())
            # Only the last columns are searched for years.
            years = _YEARS if at + 2 > max(self._top[-1].filled) else {}
            if types(at).isdisjoint((str, NoneType, CellError)):
                if not years or years.keys().isdisjoint(cells):
                    return pa.repeat("0", len(indexes))
                return pa.array([*map(years.get, cells, repeat("0"))], pa.string())
            shown = [
                c
                if type(c) is str or c is None
                else years.get(c, "0")
                if type(c) in _NUMBERS
                else "0"
                for c in cells
            ]
            return pa.array(shown, pa.string())

        def holes(at: int) -> pa.Array | None:
            return texts(at).is_null() if NoneType in types(at) else None

        def some(span: range) -> list[Row]:
            return self._rows(indexes[span.start : span.stop])

        apart = [at for at, row in enumerate(indexes) if at and row - 1 in empty] if empty else []
        block = Block(len(indexes), self._window.stop - left, some, texts, holes, apart)
        found = set(self._table.between(self._top[-1], block))
        return [row for at, row in enumerate(indexes) if at not in found] if found else indexes

    def without_footer(self, indexes: Sequence[int]) -> Sequence[int]:
        def column(at: int) -> list[str]:
            cells = (self._sheet.rows[i][self._window.start + at] for i in indexes[:-LAST_ROWS])
            return [sketch(cell) for cell in cells if cell is not None]

        last = self._rows(indexes[-LAST_ROWS:])
        count = self._table.footer(last, column, len(indexes) - len(last))
        return indexes[: len(indexes) - count]
