"""A sheet's cells as Python values, mended where calamine differs from what the file stores."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from python_calamine import CellError, CellErrorType

from levada_excel.sheet_xml import Place, SheetXml
from levada_toolkit.table_reader import letters_of

UNCALCULATED = CellError(CellErrorType.Other, "a formula that was never calculated")
_DAY_MILLISECONDS = 86_400_000
_ROWS_IN_CACHE = 256  # So few stay in the processor's cache while each column takes its cells.
# At least a column's numbers below zero, and whether days count from 1904.
Negatives = tuple[Mapping[Place, float], bool]


def is_blank(value: Any) -> bool:
    return value is None or (type(value) is str and not value.strip())


def moment_at(days: float, from_1904: bool) -> dt.datetime | dt.timedelta:
    """A mere span if it is less than a day, or reaches back before the year 1."""
    span = dt.timedelta(milliseconds=round(days * _DAY_MILLISECONDS))
    first = dt.datetime(1904, 1, 1) if from_1904 else dt.datetime(1899, 12, 30)
    return span if abs(days) < 1 or span < dt.datetime.min - first else first + span


class Sheet:
    """`rows` start at cell A1 and are equally long; an empty cell is None.

    `negatives` is asked about a column, and an `untyped` sheet has only text, as CSV has.
    """

    def __init__(
        self,
        label: str,
        rows: list[list[Any]],
        merged: Sequence[tuple[Place, Place]],
        xml: SheetXml | None = None,
        negatives: Callable[[int], Negatives] | None = None,
        untyped: bool = False,
        uncalculated: Sequence[Place] = (),
    ) -> None:
        self.label, self.rows, self.width = label, rows, len(rows[0]) if rows else 0
        self._merged, self._xml = merged, xml
        self._negatives, self.untyped = negatives, untyped
        self._gathered: Sequence[int] | None = None  # The rows of `_columns`.
        self._columns: list[tuple[list[Any], set[type]]] = []
        self._sources: dict[Place, Place] = {}
        if uncalculated := xml.survey.uncalculated if xml and not xml.is_ordinary else uncalculated:
            last_row, last_column = map(max, zip(*uncalculated, strict=True))
            self.widen(last_column + 1)
            rows += ([None] * self.width for _ in range(len(rows), last_row + 1))
            for row, column in uncalculated:
                rows[row][column] = UNCALCULATED
        records = xml.records if xml and rows else None
        self.as_written = records is not None  # By Levada, and not saved again since.
        self.instants = xml.instants if xml and self.as_written else set()
        rows += ([None] * self.width for _ in range(len(rows), (records or -1) + 1))

    def cells(self, column: int, rows: Sequence[int]) -> list[Any]:
        """Columns are gathered once, so ask only when the cells have their final values."""
        return self._columns_of(rows)[column][0]

    def types(self, column: int, rows: Sequence[int]) -> set[type]:
        """Of a column's cells. Finding the table and converting it both ask."""
        return self._columns_of(rows)[column][1]

    def _columns_of(self, rows: Sequence[int]) -> list[tuple[list[Any], set[type]]]:
        if rows is not self._gathered and rows != self._gathered:
            self._gathered, self._columns = rows, [([], set()) for _ in range(self.width)]
            for start in range(0, len(rows), _ROWS_IN_CACHE):
                block = map(self.rows.__getitem__, rows[start : start + _ROWS_IN_CACHE])
                columns = zip(self._columns, zip(*block, strict=True), strict=True)
                for (cells, types), more in columns:
                    cells += more
                    types.update(map(type, more))
        return self._columns

    def cell_label(self, row: int, column: int) -> str:
        return f"{self.label}, cell {letters_of(column)}{row + 1}"

    def widen(self, width: int) -> None:
        if width > self.width:
            for row in self.rows:
                row += [None] * (width - self.width)
            self.width = width

    def fill_merged(self) -> None:
        """Give each cell of a merged range the value that the range shows."""
        for (top, left), (bottom, right) in self._merged:
            for row in range(top, min(bottom + 1, len(self.rows))):
                for column in range(left, min(right + 1, self.width)):
                    self.rows[row][column] = self.rows[top][left]
                    self._sources[row, column] = top, left

    def with_long_integers(self, values: Sequence[Any], rows: Sequence[int], column: int) -> Any:
        """A column with the digits that a program stored past those that a float holds."""
        stored = self._xml.survey.long_integers if self._xml else {}
        return self._corrected(values, rows, column, float, stored, int)

    def with_early_dates(self, values: Sequence[Any], rows: Sequence[int], column: int) -> Any:
        """A column in which days before the workbook's first are not mere times of day."""
        stored, from_1904 = self._negatives(column) if self._negatives else ({}, False)
        early = partial(moment_at, from_1904=from_1904)
        return self._corrected(values, rows, column, dt.time, stored, early)

    def _corrected(
        self,
        values: Sequence[Any],
        rows: Sequence[int],
        column: int,
        kind: type,
        stored: Mapping[Place, Any],
        convert: Callable[[Any], Any],
    ) -> Sequence[Any]:
        if not stored:
            return values
        places = (self._sources.get((row, column), (row, column)) for row in rows)
        return [
            convert(stored[place]) if type(value) is kind and place in stored else value
            for value, place in zip(values, places, strict=True)
        ]
