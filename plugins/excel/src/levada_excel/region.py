"""Finds the table on a sheet: its header, rows and columns."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from attrs import frozen
from python_calamine import CellError

from levada.contract import Context
from levada.errors import LevadaError, Problem
from levada.options import option
from levada_excel.cells import text_of
from levada_excel.grid import MAX_COLUMNS, column_of
from levada_excel.sheet import Sheet, is_blank
from levada_toolkit.columns import distinct_names
from levada_toolkit.file_reader import FileReader
from levada_toolkit.header import Row, find_header

_ROWS_TO_LOOK_AT = 30


class Region(NamedTuple):
    """A table: the sheet's row of each record, and each column's place, name and cells."""

    rows: Sequence[int]
    columns: list[int]
    names: list[str]
    cells: list[Sequence[Any]]
    headers: list[str]  # The names that the header row gives.


@frozen
class RegionReader(FileReader):
    """The options that say where on a sheet the table is."""

    header: bool = option(True, help="Whether a row names the columns.")
    header_row: int | None = option(
        None, help="The header's row number; found below any title if unset.", minimum=1
    )
    data_row: int | None = option(None, help="The row number of the first record.", minimum=1)
    end_row: int | None = option(None, help="The last row number to read.", minimum=1)
    skip_last_rows: int = option(0, help="Rows to leave out at the end, as totals.", minimum=0)
    start_column: str | None = option(None, help="The first column's letters.")
    end_column: str | None = option(None, help="The last column's letters.")
    skip_empty_rows: bool = option(True, help="False makes a record of nulls of an empty row.")
    fill_merged: bool = option(False, help="Repeat a merged range's value in each of its cells.")

    def region_problems(self) -> list[Problem]:
        problems = [
            Problem(f'expected a column\'s letters, from A to XFD, found "{letters}".', (key,))
            for key in ("start_column", "end_column")
            if (letters := getattr(self, key)) is not None
            and not (re.fullmatch("[A-Za-z]{1,3}", letters) and column_of(letters) < MAX_COLUMNS)
        ]
        ends = not problems and self.start_column and self.end_column
        if ends and column_of(self.end_column or "") < column_of(self.start_column or ""):
            problems.append(Problem("lies before `start_column`.", ("end_column",)))
        if self.header_row and not self.header:
            problems.append(Problem("needs a header; use `data_row` instead.", ("header_row",)))
        if self.header and self.data_row and self.data_row <= (self.header_row or 1):
            problems.append(Problem("must lie below the header's row.", ("data_row",)))
        if self.end_row and self.end_row < (self.data_row or self.header_row or 1):
            problems.append(Problem("lies above the table's first row.", ("end_row",)))
        return problems

    def region(self, context: Context, sheet: Sheet) -> Region | None:
        """None for a sheet with nothing on it."""
        left = column_of(self.start_column or "A")
        right = min(column_of(self.end_column or "XFD") + 1, sheet.width)
        if not sheet.rows:
            return None
        if left >= right:
            raise LevadaError(f"{sheet.label} has nothing from column {self.start_column} on.")
        window = slice(left, right)
        header = self._header(context, sheet, window) if self.header else None
        sheet.fill_merged()
        top = self.data_row - 1 if self.data_row else 0 if header is None else header + 1
        rows = self._record_rows(sheet, range(len(sheet.rows))[top : self.end_row], window)
        cells: list[Any] = list(zip(*map(sheet.rows.__getitem__, rows), strict=True))[window]
        cells = cells or [()] * (right - left)
        titles = [""] * len(cells) if header is None else _titles(sheet, header, window)
        used = [at for at, own in enumerate(cells) if titles[at] or not all(map(is_blank, own))]
        if not used:
            return None
        first = used[0] if self.header and not self.start_column else 0
        names = [""] * first + distinct_names(titles[first:])
        # An empty, unnamed column is mere spacing, unless columns are told by their place.
        if not self.header or any(field.position for field in self.fields or ()):
            used = list(range(first, used[-1] + 1))
        return Region(
            rows,
            [left + at for at in used],
            [names[at] for at in used],
            [cells[at] for at in used],
            [names[at] for at in used if titles[at]],
        )

    def _record_rows(self, sheet: Sheet, span: range, window: slice) -> Sequence[int]:
        rows, left = sheet.rows, window.start
        maybe = () if sheet.as_written else span
        empty = {row for row in maybe if is_blank(rows[row][left]) and _is_empty(rows[row][window])}
        filled = [row for row in span if row not in empty] if empty else span
        filled = filled[: max(len(filled) - self.skip_last_rows, 0)]
        return filled if self.skip_empty_rows or not filled else range(span[0], filled[-1] + 1)

    def _header(self, context: Context, sheet: Sheet, window: slice) -> int | None:
        if self.header_row:
            row = self.header_row - 1
            if row >= len(sheet.rows) or _is_empty(sheet.rows[row][window]):
                raise LevadaError(
                    f"{sheet.label}: row {self.header_row}, the `header_row`, is empty. "
                    "Give the row's number as Excel shows it."
                )
            return row
        if sheet.as_written:
            return 0
        numbered = enumerate(islice(sheet.rows, self.end_row))
        filled = ((row, cells[window]) for row, cells in numbered if not _is_empty(cells[window]))
        top = dict(islice(filled, _ROWS_TO_LOOK_AT))
        if not top:
            return None
        first, header = min(top), _find_header(top, sheet.label)
        if self.data_row and header >= self.data_row - 1:
            raise LevadaError(f"{sheet.label}: found no header above `data_row`. Set `header_row`.")
        if header != first:
            context.note(
                f"{sheet.label}: row {header + 1} is the header; the title above it, from row "
                f"{first + 1} on, was skipped. `header_row` sets another."
            )
        return header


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


def _find_header(top: dict[int, list[Any]], label: str) -> int:
    """Among a sheet's first rows that are not empty."""
    first = min(top)
    rows = [Row.of(map(_sketch, top[at]), at, at > first and at - 1 not in top) for at in top]
    likeliest, rival = find_header(rows)
    if rival is None:
        return likeliest.number
    one, other = sorted([likeliest.number + 1, rival.number + 1])
    raise LevadaError(
        f"{label}: row {one} may be a title or the header. Set `header_row: {other}` if it is a "
        f"title, or `header_row: {one}` if it names the columns."
    )


def _sketch(cell: Any) -> str:
    """Text that shows a cell's kind, which `text_of` would take far longer to make."""
    if cell is None or type(cell) is str:
        return cell or ""
    return "#N/A" if type(cell) is CellError else str(cell).removesuffix(".0").rpartition(", ")[2]
