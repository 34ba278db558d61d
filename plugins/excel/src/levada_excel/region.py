"""Finds the table on a sheet: its header, rows and columns."""

from collections.abc import Sequence
from itertools import islice
from types import NoneType
from typing import Any, NamedTuple

from attrs import frozen
from python_calamine import CellError

from levada.contract import Context
from levada.errors import LevadaError, Problem
from levada.options import option
from levada_excel.body import Body, is_comment, rows_at
from levada_excel.cells import text_of
from levada_excel.sheet import Sheet, is_blank
from levada_toolkit.columns import distinct_names
from levada_toolkit.header import Row
from levada_toolkit.table_reader import Table, TableReader

_ROWS_TO_LOOK_AT = 100


class Region(NamedTuple):
    """A table: the sheet's row of each record, and each column's place, name and cells."""

    rows: Sequence[int]
    columns: list[int]
    names: list[str]
    cells: list[Sequence[Any]]
    headers: list[str]  # The names that the header row gives.


@frozen
class RegionReader(TableReader):
    """The options that say where on a sheet the table is."""

    skip_empty_rows: bool = option(True, help="False makes a record of nulls of an empty row.")
    fill_merged: bool = option(False, help="Repeat a merged range's value in each of its cells.")

    def region_problems(self) -> list[Problem]:
        problems = []
        if self.header_row and not self.has_header:
            problems.append(Problem("needs a header; use `data_row` instead.", ("header_row",)))
        return problems + self.row_problems()

    def region(self, context: Context, sheet: Sheet) -> Region | None:
        """None for a sheet with nothing on it."""
        left, right = self.column_range.start, min(self.column_range.stop, sheet.width)
        if not sheet.rows:
            return None
        if left >= right:
            raise LevadaError(f"{sheet.label} has nothing from column {self.start_column} on.")
        window = slice(left, right)
        table = Table(self, context, sheet.label, "row")
        top = self._top(table, sheet, window) if self.has_header else []
        header = top[-1].number - 1 if top else None
        sheet.fill_merged()
        start = self.data_row - 1 if self.data_row else 0 if header is None else header + 1
        span = range(len(sheet.rows))[start : self.end_row]
        rows = self._record_rows(table, sheet, span, window, top)
        table.report()
        cells: list[Any] = [sheet.cells(at, rows) for at in range(left, right)]
        titles = [""] * len(cells) if header is None else _titles(sheet, header, window)
        used = [at for at, own in enumerate(cells) if titles[at] or not all(map(is_blank, own))]
        if not used:
            return None
        first = used[0] if self.has_header and not self.start_column else 0
        names = [""] * first + distinct_names(titles[first:])
        # An empty, unnamed column is mere spacing, unless columns are told by their place.
        if not self.has_header or any(field.position for field in self.fields or ()):
            used = list(range(first, used[-1] + 1))
        return Region(
            rows,
            [left + at for at in used],
            [names[at] for at in used],
            [cells[at] for at in used],
            [names[at] for at in used if titles[at]],
        )

    def _record_rows(
        self, table: Table, sheet: Sheet, span: range, window: slice, top: list[Row]
    ) -> Sequence[int]:
        rows, left, mark = sheet.rows, window.start, self.comment_mark
        has_gaps = not (sheet.as_written or sheet.types(left, span).isdisjoint((str, NoneType)))
        empty = {
            row
            for row, cell in zip(span, sheet.cells(left, span) if has_gaps else (), strict=False)
            if not cell or (type(cell) is str and cell.isspace())
            if _is_empty(rows[row][window])
        }
        comments = {row for row in span if is_comment(rows[row][window], mark)} if mark else set()
        table.leave_out("comments", [row + 1 for row in sorted(comments)])
        gone = empty | comments
        filled: Sequence[int] = [row for row in span if row not in gone] if gone else span
        filled = filled[: max(len(filled) - self.skip_last_rows, 0)]
        if not sheet.as_written:
            body = Body(self, table, sheet, window, top)
            filled = body.without_repeats(filled) if top else filled
            filled = body.without_footer(filled) if self.seeks_footer else filled
            filled = body.without_others(filled, empty) if top else filled
        if self.skip_empty_rows or not filled:
            return filled
        return sorted([*filled, *(row for row in empty if row < filled[-1])])

    def _top(self, table: Table, sheet: Sheet, window: slice) -> list[Row]:
        """The titles and, last, the header."""
        if self.header_row:
            row = self.header_row - 1
            if row >= len(sheet.rows) or _is_empty(sheet.rows[row][window]):
                raise LevadaError(
                    f"{sheet.label}: row {self.header_row}, the `header_row`, is empty. "
                    "Give the row's number as Excel shows it."
                )
            return rows_at(sheet, [row], window)
        if sheet.as_written:
            return rows_at(sheet, [0], window)
        filled = (
            row
            for row, cells in enumerate(islice(sheet.rows, self.end_row))
            if not (_is_empty(cells[window]) or is_comment(cells[window], self.comment_mark))
        )
        if not (rows := rows_at(sheet, list(islice(filled, _ROWS_TO_LOOK_AT)), window)):
            return []
        return rows[: rows.index(table.header(rows)) + 1]


def _is_empty(cells: Sequence[Any]) -> bool:
    return all(map(is_blank, cells))


def _titles(sheet: Sheet, row: int, window: slice) -> list[str]:
    cells = sheet.rows[row][window]
    for column, cell in enumerate(cells, window.start):
        if type(cell) is CellError:
            raise LevadaError(
                f"{sheet.cell_label(row, column)}: expected a column's name, found {cell.value}. "
                "Mend it in Excel and save the workbook."
            )
    return [text_of(cell).strip() for cell in cells]
