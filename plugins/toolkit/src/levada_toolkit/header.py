"""Finds the header among the first rows of a text file or a sheet, below any title."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

__all__ = ["Header", "Row", "find_header", "is_total", "is_value", "second_header"]


_VALUE = re.compile(r"(?i)[-+]?[.,]?\d[-+\d.,:/ TZ\xa0]*|true|false|n/a|null|nan|\\N")
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d)?")
_YEAR = re.compile(r"\b(19|20)\d\d\b")
# What a whole column may have in common, and its name lack.
_MARKS = (re.compile(r"\d"), re.compile("@"), re.compile("^[^a-z]"))
_COMMON_NAME = re.compile(
    r"(?i)(\w+[ _])?(id|name|surname|e-?mail|phone|address|city|state|country|region|code|date|type"
    r"|status|category|description|department|role|team|product|customer|qty|quantity|price|amount"
    r"|age|nome?|nombre|pr[eé]nom|vorname|ville|cidade|ciudad|stadt|ort|pa[ií]s|pays|land|datum|fecha)"
)
_TOTAL = re.compile(r"(?i)\s*((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale|合计|总计)\W*")


def is_total(label: str) -> bool:
    """Whether a cell is a word that labels a row of totals."""
    return _TOTAL.fullmatch(label) is not None


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date, or a mark for a missing one."""
    return _VALUE.fullmatch(cell) is not None


class Row(NamedTuple):
    """One of the first rows, made by `Row.of(cells, number, apart, prose)` from its cells as text.

    `number` is the caller's own. `apart` says that a blank row stands above it, and `prose` that
    its separators are spaced as in a sentence.
    """

    cells: list[str]
    filled: int
    number: int
    apart: bool
    prose: bool

    @classmethod
    def of(
        cls, cells: Iterable[str], number: int = 0, apart: bool = False, prose: bool = False
    ) -> "Row":
        texts = list(map(str.strip, cells))
        return cls(texts, len(texts) - texts.count(""), number, apart, prose)

    @property
    def is_names(self) -> bool:
        """Whether it could be a header: years may name columns, other numbers seldom do."""
        return not any(is_value(cell) and not _PERIOD.fullmatch(cell) for cell in self.cells)

    @property
    def has_common_names(self) -> bool:
        return len([*filter(_COMMON_NAME.fullmatch, self.cells)]) * 2 > self.filled


class Header(NamedTuple):
    """The likeliest `row`. Unless it is `certain`, the first row could be the header as well."""

    row: Row
    certain: bool


def find_header(rows: Sequence[Row]) -> Header:
    """The header among rows that are not blank, of which there is at least one.

    If it is not certain, stop, and let the user choose between it and the first row.
    """
    index, certain = _Top(rows).header() if len(rows) > 1 else (0, True)
    return Header(rows[index], certain or not index)


def second_header(rows: Sequence[Row]) -> Row | None:
    """The row below the header `rows[0]`, if it has words over numbers or under no name."""
    if len(rows) < 3:
        return None
    top, below = rows[:2]
    fuller = top.cells[0] and not top.cells[-1] and below.cells[-1] and below.is_names
    return below if fuller or (len(rows) > 3 and _heads_values(rows, 1)) else None


def _columns(rows: Sequence[Row], index: int) -> list[tuple[str, list[str]]]:
    """Each word of a row, or year among words, with the filled cells below it."""
    row = rows[index]
    below = [other.cells for other in rows[index + 1 :] if len(other.cells) == len(row.cells)]
    pairs = zip(row.cells, zip(*below, strict=True), strict=False)
    has_words = any(cell and not is_value(cell) for cell in row.cells)
    return [
        (cell, [*filter(None, column)])
        for cell, column in pairs
        if cell and has_words and not (is_value(cell) and any(map(_PERIOD.fullmatch, column)))
    ]


def _heads_values(rows: Sequence[Row], index: int, only: bool = True) -> bool:
    """Whether a row of names has one above numbers or dates: `only` such, or at least one."""
    return rows[index].is_names and any(
        column and (all if only else any)(map(is_value, column))
        for _, column in _columns(rows, index)
    )


def _stands_out(rows: Sequence[Row], index: int) -> bool:
    """Whether a row of names has a plain word above codes, addresses or proper names."""
    return rows[index].is_names and any(
        len(column) > 1 and not mark.search(cell) and all(map(mark.search, column))
        for cell, column in _columns(rows, index)
        for mark in _MARKS
    )


def _is_record(rows: Sequence[Row], index: int) -> bool:
    """Whether it holds a value or an address, or a word that other records have in its column."""
    row = rows[index]
    repeats = sum(other.cells == row.cells for other in rows[index + 1 :])
    return not row.is_names or any(
        "@" in cell[1:] or column.count(cell) > repeats for cell, column in _columns(rows, index)
    )


class _Top:
    """Two rows or more, of which the first is either the header or a title."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows, self._top = rows, rows[0]
        lengths = Counter(len(row.cells) for row in rows[1:] if len(row.cells) > 1)
        self._length = lengths.most_common(1)[0][0] if lengths else 1
        self._full = max(row.filled for row in rows if len(row.cells) == self._length)
        self._phrase = self._top.filled == 1 and " " in "".join(self._top.cells)

    def header(self) -> tuple[int, bool]:
        """The likeliest row, and whether it is beyond doubt."""
        rows, top = self._rows, self._top
        rivals = [index for index in range(1, len(rows)) if self._is_rival(index)]
        if not rivals:
            return 0, True
        index = max(rivals, key=self._likelihood)
        row, filling = rows[index], [above for above in rows[:index] if self._fills(above)]
        signs = self._is_set_off(row) + (not filling) + _heads_values(rows, index, only=False)
        below_records = any(above.filled > 2 and not above.is_names for above in filling)
        is_wider = top.filled < row.filled or len(top.cells) != self._length
        return index, signs > 1 and is_wider and not (below_records or _is_record(rows, index))

    def _fills(self, row: Row) -> bool:
        return len(row.cells) == self._length and row.filled * 2 > self._full

    def _is_set_off(self, row: Row) -> bool:
        return row.apart or self._top.cells[0].startswith(("# ", "//"))

    def _likelihood(self, index: int) -> tuple[int, ...]:
        rows, row = self._rows, self._rows[index]
        is_new = all(above.cells != row.cells for above in rows[:index])
        is_record = _is_record(rows, index)
        return is_new, not is_record, row.has_common_names, row.filled, _heads_values(rows, index)

    def _is_rival(self, index: int) -> bool:
        """Whether the rows above it could be a title block, such as "Region: | North"."""
        rows, top, row = self._rows, self._top, self._rows[index]
        if index == 1 and self._fills(top) and self._follows_wide_title():
            return True
        if not self._fills(row) or row.cells == top.cells:
            return False
        most = max((above.filled for above in rows[:index] if self._fills(above)), default=0)
        if not most:
            return self._follows_narrow_title(index)
        if row.filled > most:  # The corner of a table with row labels is often left empty.
            corner = index == 1 and row.filled == most + 1 and not top.cells[0]
            stands_apart = row.apart and row.is_names and not corner
            return stands_apart or _heads_values(rows, index, only=False)
        if not (index == 1 or row.apart):
            return False
        likelier = row.has_common_names or not (top.is_names and self._fills(top))
        return likelier and _heads_values(rows, index, only=False)

    def _follows_narrow_title(self, index: int) -> bool:
        """For the first row that fills the table."""
        rows, top, row = self._rows, self._top, self._rows[index]
        if len(top.cells) == 1:  # Else it is one column, with a stray separator.
            split = sum(len(other.cells) > 1 for other in rows[index:])
            return split > len(rows[index:]) * 2 / 3 and (split > 1 or row.apart)
        if self._is_set_off(row) or self._phrase:
            return True
        if len(top.cells) != self._length and top.filled > 1:  # A header over ragged rows.
            return _heads_values(rows, index)
        if row.is_names or index > 1:
            return True
        corner = not top.cells[0] and row.filled == top.filled + 1
        return not (corner or top.has_common_names or all(map(is_value, filter(None, row.cells))))

    def _follows_wide_title(self) -> bool:
        """Whether the second row reads as a header, under a first that fills the table too."""
        rows, (top, second) = self._rows, self._rows[:2]
        if second.filled == 1 < top.filled == self._full and any(map(self._fills, rows[2:])):
            label = next(index for index, cell in enumerate(second.cells) if cell)
            if not any(rows[2].cells[:label]):  # It labels a section, and is no table's corner.
                return False
        if self._full == 1:
            if self._phrase and second.apart and second.is_names:
                return True
            may_be_title = self._phrase or second.apart
        else:
            grouped = bool(top.cells[0]) and top.filled < second.filled
            may_be_title = grouped or second.apart or (top.prose and not second.prose)
        if may_be_title and (_heads_values(rows, 1) or _stands_out(rows, 1)):
            return True
        if len(rows) < 3 or second.filled < top.filled or _is_record(rows, 1):
            return False
        words = [cell for cell in top.cells if cell]
        if all(" " in cell for cell in words) and _YEAR.search(" ".join(words)):
            return not any(map(is_value, second.cells))
        unnamed = any(" " in cell for cell in words) and not any(map(_COMMON_NAME.fullmatch, words))
        return unnamed and second.has_common_names
