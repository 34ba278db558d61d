"""Finds the delimiter and the header from a file's first lines, or says why it cannot."""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from levada.errors import LevadaError
from levada_csv.dialect import Dialect, usual_delimiter

_DELIMITERS = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a pipe"}
_ROWS = 100
_VALUE = re.compile(r"(?i)[-+]?[.,]?\d[-+\d.,:/ TZ\xa0]*|true|false|n/a|null|nan|\\N")
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d)?")


class Row(NamedTuple):
    line: int  # From 0, in the sample.
    cells: list[str]
    apart: bool  # Whether a blank row stands above it.

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def names(self) -> bool:
        """Whether it could be a header: years may name columns, other numbers seldom do."""
        return not any(is_value(cell) and not _PERIOD.fullmatch(cell) for cell in self.cells)


def is_value(cell: str) -> bool:
    """Whether it looks like a number, a date, or a mark for a missing one."""
    return _VALUE.fullmatch(cell) is not None


def _rows(lines: list[str], dialect: Dialect) -> list[Row]:
    reader, rows, line, apart = dialect.loose_rows(lines), [], 0, False
    with suppress(csv.Error):
        for cells in islice(reader, _ROWS):
            row = Row(line, [cell.strip() for cell in cells], apart)
            rows += [row] if row.filled else []
            line, apart = reader.line_num, not row.filled
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def find_delimiter(lines: list[str], dialect: Dialect, name: str, titled: bool) -> str:
    """The one that splits the most rows. Unless a title may come first, it splits the first."""
    usual, scores = usual_delimiter(name), {}
    for delimiter in _DELIMITERS:
        if delimiter in dialect[1:3] or not any(delimiter in line for line in lines):
            continue
        rows = _rows(lines, dialect._replace(delimiter=delimiter))
        split = [row for row in rows if len(row.cells) > 1]
        if not split:
            continue
        below = len(rows) - rows.index(split[0])
        table = len(split) > below * 2 / 3 and (len(split) > 1 or split[0].apart)
        if split[0] is rows[0] or (titled and table):
            scores[delimiter] = (len(split), _usual_width(rows)[1])
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) <= 1:
        return best[0] if best else usual
    if usual != "," and usual in best:
        return usual
    if "\t" in best:  # Text seldom holds a tab, and often the others.
        return "\t"
    either = " or ".join(_DELIMITERS[delimiter] for delimiter in best)
    raise LevadaError(f"{name}: the separator could be {either}. Set `delimiter`.")


def _heads_values(rows: list[Row], index: int) -> bool:
    """Whether this row has a word above each column of numbers or dates, and there is one."""
    row = rows[index]
    below = [other.cells for other in rows[index + 1 :] if len(other.cells) == len(row.cells)]
    columns = ([cell for cell in column if cell] for column in zip(*below, strict=True))
    above = [
        cell
        for cell, column in zip(row.cells, columns, strict=False)
        if column and all(map(is_value, column))
    ]
    return row.names and any(cell and not is_value(cell) for cell in above)


def second_header(lines: list[str], dialect: Dialect) -> int | None:
    """The line of a row just below the header that has words where the rest have numbers."""
    rows = _rows(lines[:20], dialect)
    return rows[1].line if len(rows) > 3 and _heads_values(rows, 1) else None


def find_header(lines: list[str], dialect: Dialect, name: str, first_line: int) -> int:
    """How many lines stand above the header."""
    rows = _rows(lines, dialect)
    if len(rows) < 2:
        return rows[0].line if rows else 0
    top, (width, _) = rows[0], _usual_width(rows[1:])
    full = max((row.filled for row in rows if len(row.cells) == width), default=0)
    comment = top.cells[0].startswith(("# ", "//")) and len(top.cells) != width

    def fills(row: Row) -> bool:
        return len(row.cells) == width and row.filled * 2 > full

    if width == 1:
        return top.line
    if fills(top):
        # A title may have as many cells as the table, and so may a row of group names.
        blanks, below = top.filled < full, rows[1]
        grouped = blanks and all(top.cells[:1]) and below.filled == full
        prose = any(f", {cell}" in lines[top.line] for cell in top.cells[1:2])
        prose = prose and ", " not in lines[below.line]
        if not (grouped or below.apart or prose) or not _heads_values(rows, 1):
            return top.line
        index, certain = 1, False
    else:
        index = next((index for index, row in enumerate(rows) if fills(row)), 0)
        # Details such as `Exported by,Ana` can fill the rows of a narrow table.
        parted = (i for i, row in enumerate(rows[:20]) if i > index and row.apart and fills(row))
        if not _heads_values(rows, index):
            index = next((i for i in parted if _heads_values(rows, i)), index)
        row = rows[index]
        split = sum(len(other.cells) > 1 for other in rows)
        lone = len(top.cells) == 1 and split <= (len(rows) - index) * 2 / 3
        titled = row.apart or comment or (top.filled == 1 and " " in "".join(top.cells))
        if not index or lone or not (row.names or titled or len(top.cells) == 1):
            return top.line
        if (
            top.filled > 1
            and len(top.cells) != width
            and not (titled or _heads_values(rows, index))
        ):
            return top.line  # A header over ragged rows.
        slight = all(above.filled * 2 <= full for above in rows[:index])
        certain = row.names and (row.apart or comment or (slight and _heads_values(rows, index)))
    if certain:
        return rows[index].line
    one, other = first_line + top.line, first_line + rows[index].line
    raise LevadaError(
        f'{name}: the header could be line {one} ("{lines[top.line].strip()[:60]}") or line '
        f'{other} ("{lines[rows[index].line].strip()[:60]}"). '
        f"Set `header_row: {one}` or `header_row: {other}`."
    )
