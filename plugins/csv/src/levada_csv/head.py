"""Finds the delimiter and the header from a file's first lines, or says why it cannot."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from io import StringIO
from itertools import islice
from typing import NamedTuple

from levada.errors import LevadaError
from levada_csv.dialect import Dialect, grammar_of, usual_delimiter
from levada_toolkit.header import are_common_names, is_value, names_better, stands_out

_DELIMITERS = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a pipe"}
_ROWS, _DETAILS = 100, 20
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d)?")
_YEAR = re.compile(r"\b(19|20)\d\d\b")


class Row(NamedTuple):
    line: int  # From 0, in the sample.
    cells: list[str]
    filled: int
    apart: bool  # Whether a blank row stands above it.

    @classmethod
    def of(cls, cells: list[str], line: int = 0, apart: bool = False) -> "Row":
        cells = list(map(str.strip, cells))
        return cls(line, cells, len(cells) - cells.count(""), apart)

    @property
    def names(self) -> bool:
        """Whether it could be a header: years may name columns, other numbers seldom do."""
        return not any(is_value(cell) and not _PERIOD.fullmatch(cell) for cell in self.cells)


def _rows(lines: Iterable[str], dialect: Dialect) -> list[Row]:
    reader, rows, line, apart = dialect.loose_rows(lines), [], 0, False
    with suppress(csv.Error):
        for cells in islice(reader, _ROWS):
            row = Row.of(cells, line, apart)
            rows += [row] if row.filled else []
            line, apart = reader.line_num, not row.filled
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _is_table(rows: list[Row]) -> bool:
    """Whether rows have several cells too often for it to be chance."""
    split = sum(len(row.cells) > 1 for row in rows)
    return split > len(rows) * 2 / 3 and (split > 1 or rows[0].apart)


def _without_quoted(text: str, dialect: Dialect) -> str:
    """With a word for each quoted cell, as what it holds is text whichever the delimiter."""
    if not dialect.quote or dialect.quote not in text:
        return text
    quote, inside = re.escape(dialect.quote), rf"[^{''.join(_DELIMITERS)}\r\n]"
    cell = rf"(?<!{inside}) ?{grammar_of(dialect._replace(delimiter=',')).opened.decode()}{quote}"
    return re.sub(rf"{cell}(?!{inside})", "cell", text)


def find_delimiter(lines: list[str], dialect: Dialect, name: str, titled: bool) -> str:
    """The one that splits the most rows. Unless a title may come first, it splits the first."""
    usual, scores, text = usual_delimiter(name), {}, _without_quoted("".join(lines), dialect)
    present = [each for each in _DELIMITERS if each in text and each not in dialect[1:3]]
    if present == [usual]:
        return usual
    for delimiter in present:
        rows = _rows(StringIO(text, newline=""), dialect._replace(delimiter=delimiter))
        split = [row for row in rows if len(row.cells) > 1]
        if not split:
            continue
        if split[0] is rows[0] or (titled and _is_table(rows[rows.index(split[0]) :])):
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


def is_plain(lines: list[str], dialect: Dialect) -> bool:
    """Whether a full first row stands right above numbers or dates, in rows of one width.

    Most files are so, and neither `find_header` nor `second_header` has more to say of them.
    """
    try:
        rows = list(islice(dialect.loose_rows(lines), _ROWS))
    except csv.Error:
        return False
    if len(rows) < 2 or len(set(map(len, rows))) > 1 or not all(map(any, rows)):
        return False
    return Row.of(rows[0]).filled == len(rows[0]) and not Row.of(rows[1]).names


def second_header(lines: list[str], dialect: Dialect) -> int | None:
    """The line of the row below the header, if it has words over numbers or under no name."""
    rows = _rows(lines[:20], dialect)
    if len(rows) < 3:
        return None
    top, below = rows[:2]
    fuller = top.cells[0] and not top.cells[-1] and below.cells[-1] and below.names
    return below.line if fuller or (len(rows) > 3 and _heads_values(rows, 1)) else None


def find_header(lines: list[str], dialect: Dialect, name: str, first_line: int) -> int:
    """How many lines stand above the header."""
    rows = _rows(lines, dialect)
    if len(rows) < 2:
        return rows[0].line if rows else 0
    index, certain = _Head(lines, rows).header()
    if certain or not index:
        return rows[index].line
    one, other = (first_line + row.line for row in (rows[0], rows[index]))
    raise LevadaError(
        f'{name}: the header could be line {one} ("{lines[rows[0].line].strip()[:60]}") or line '
        f'{other} ("{lines[rows[index].line].strip()[:60]}"). '
        f"Set `header_row: {one}` or `header_row: {other}`."
    )


class _Head:
    """Two rows or more, of which the first is either the header or a title."""

    def __init__(self, lines: list[str], rows: list[Row]) -> None:
        self._lines, self._rows, self._top = lines, rows, rows[0]
        self._width = _usual_width(rows[1:])[0]
        self._full = max(row.filled for row in rows if len(row.cells) == self._width)
        self._phrase = self._top.filled == 1 and " " in "".join(self._top.cells)

    def header(self) -> tuple[int, bool]:
        """The likeliest row, and whether it is beyond doubt."""
        if self._width == 1:
            doubt = self._rows[1].apart or self._second_heads() or self._reads_as_title()
            return int(len(self._top.cells) == 1 and self._phrase and doubt), False
        if self._fills(self._top):
            doubt = self._reads_as_title() or (self._may_be_title() and self._second_heads())
            return int(doubt) or self._below_details(), False
        return self._below_title()

    def _second_heads(self) -> bool:
        second, *rest = self._rows[1:]
        below = [row.cells for row in rest if len(row.cells) == len(second.cells)]
        return _heads_values(self._rows, 1) or (second.names and stands_out(second.cells, below))

    def _reads_as_title(self) -> bool:
        """Whether the first row, over a full row of words, has a year or the less likely names."""
        top, below, *rest = self._rows
        if not rest or not all(cell and not is_value(cell) for cell in below.cells):
            return False
        dated = all(" " in cell for cell in top.cells if cell) and _YEAR.search(" ".join(top.cells))
        return bool(dated) or names_better(below.cells, top.cells)

    def _below_details(self) -> int:
        """A likelier header under rows such as `Account,12345`, which fill a narrow table; or 0."""
        rows, top = self._rows, self._top
        for index, row in enumerate(rows[1:_DETAILS], 1):
            if (index == 1 or row.apart) and row.cells != top.cells and self._fills(row):
                rival = are_common_names(row.cells) or not top.names
                if rival and _heads_values(rows, index):
                    return index
        return 0

    def _fills(self, row: Row) -> bool:
        return len(row.cells) == self._width and row.filled * 2 > self._full

    def _may_be_title(self) -> bool:
        """A title can have as many cells as the table, and so can a row of group names."""
        top, below = self._rows[:2]
        grouped = bool(top.cells[0]) and top.filled < below.filled == self._full
        prose = ", " in self._lines[top.line] and ", " not in self._lines[below.line]
        return grouped or prose or below.apart

    def _below_title(self) -> tuple[int, bool]:
        rows, top = self._rows, self._top
        wide = [index for index, row in enumerate(rows) if self._fills(row)]
        # Details such as `Exported by,Ana` can fill the rows of a narrow table.
        starts = (index for index in wide if index == wide[0] or rows[index].apart)
        proven = next((index for index in starts if _heads_values(rows, index)), None)
        index = proven or wide[0]
        row, single = rows[index], len(top.cells) == 1
        if single and not _is_table(rows[index:]):
            return 0, True  # One column, with a stray separator.
        set_off = row.apart or top.cells[0].startswith(("# ", "//"))
        if row.names and (set_off or proven):
            slight = all(above.filled * 2 <= self._full for above in rows[:index])
            return index, set_off or slight
        ragged = top.filled > 1 and len(top.cells) != self._width  # A header over ragged rows.
        titled = single or set_off or self._phrase or (row.names and not ragged)
        return index if titled else 0, False
