"""Sheets that are put together cell by cell, and the values that their cells spell."""

import codecs
import datetime as dt
import re
from typing import Any

from attrs import Factory, define
from python_calamine import CellError, CellErrorType

from levada.errors import LevadaError
from levada_excel.grid import DIGITS
from levada_excel.sheet import moment_at
from levada_excel.sheet_xml import FREE_CELLS, MAX_CELLS, Place, check_area

ERROR = re.compile(r"#[A-Z/_0]+[!?]|#N/A|Err:\d+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_NAMED_FORMAT = re.compile(r"[A-Z][a-z]{2,}([ /][A-Z][a-z]+)?|On/Off")
_DECLARED = re.compile(rb"""(?i)<(?:\?xml[^>]*encoding|meta[^>]*charset)\s*=\s*["']?([-\w]+)""")
_BOMS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@define
class Page:
    """`rows` start at cell A1, and each ends with its last value."""

    label: str
    allowed_cells: int
    visible: bool = True
    rows: list[list[Any]] = Factory(list)
    merged: list[tuple[Place, Place]] = Factory(list)
    width: int = 0

    def put(self, row: int, column: int, value: Any, across: int = 1, down: int = 1) -> None:
        """Gives the value to a rectangle of cells."""
        if value is None:
            return
        if row < 0 or column < 0:
            raise ValueError("a cell lies outside its sheet")
        rows, end = self.rows, column + across
        if end > self.width or row + down > len(rows):
            self.width = max(self.width, end)
            check_area(self.label, max(len(rows), row + down), self.width, self.allowed_cells)
            rows += ([] for _ in range(len(rows), row + down))
        for cells in rows[row : row + down]:
            cells += [None] * (column - len(cells))
            cells[column:end] = [value] * across

    def merge(self, row: int, column: int, across: int, down: int) -> None:
        if across > 1 or down > 1:
            self.merged.append(((row, column), (row + down - 1, column + across - 1)))

    def padded(self) -> list[list[Any]]:
        return [cells + [None] * (self.width - len(cells)) for cells in self.rows]


class Pages(dict[str, Page]):
    """A workbook's sheets by title. They are held at once, and so share the limit of an area."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self._left = name, min(FREE_CELLS + size, MAX_CELLS)

    def add(self, title: str, visible: bool = True) -> Page:
        if last := next(reversed(self.values()), None):
            self._left -= len(last.rows) * last.width
        if title in self or not title:
            title = f"{title or 'Sheet'} {len(self) + 1}"
        self[title] = Page(f'{self.name}, sheet "{title}"', self._left, visible)
        return self[title]


def markup_of(data: bytes, name: str, encoding: str | None) -> str:
    """The text of HTML or XML, by its BOM, or else by what the job or the file declares."""
    declared = _DECLARED.search(data, 0, 1 << 14)
    codec = next((codec for bom, codec in _BOMS.items() if data.startswith(bom)), encoding)
    if codec is None:
        codec = codecs.lookup(declared[1].decode()).name if declared else "utf-8"
        # As in browsers. A declaration that could be read byte by byte is not in UTF-16.
        codec = {"iso8859-1": "cp1252", "ascii": "cp1252", "utf-16": "utf-8"}.get(codec, codec)
    try:
        return data.decode(codec).lstrip()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise LevadaError(
            f"{name}, line {line}: found bytes that are not {codec}. "
            "Set `encoding` to the file's own, such as cp1252."
        ) from None


def error_of(text: str) -> CellError:
    return CellError(CellErrorType.Other, text or "an error")


def number_of(text: str) -> Any:
    """Text that is no number stays text."""
    if not _NUMBER.fullmatch(bare := text.strip()):
        return text if bare else None
    return int(bare) if len(bare) > DIGITS and bare.lstrip("-").isdigit() else float(bare)


def moment_of(text: str) -> Any:
    """Text that is no plain date or timestamp stays text."""
    try:
        moment = dt.datetime.fromisoformat(text.strip())
    except ValueError:
        return text or None
    return text if moment.tzinfo else _day_if_midnight(moment)


def _day_if_midnight(moment: Any) -> Any:
    return moment.date() if type(moment) is dt.datetime and moment.time() == dt.time() else moment


def kind_of_format(number_format: str) -> type:
    """Whether a number in this format is a `datetime`, a `timedelta` or a mere `float`."""
    from openpyxl.styles.numbers import is_date_format, is_timedelta_format

    if _NAMED_FORMAT.fullmatch(number_format):
        return dt.datetime if number_format.endswith(("Date", "Time")) else float
    if is_timedelta_format(number_format.lower()):
        return dt.timedelta
    return dt.datetime if is_date_format(re.sub(r"[\\_*].", "", number_format)) else float


def formatted(number: Any, kind: type, from_1904: bool) -> Any:
    """What a number means in a format of this kind. One that no date has stays a number."""
    if kind is float or type(number) is not float:
        return number
    try:
        if kind is dt.timedelta:
            return dt.timedelta(milliseconds=round(number * 86_400_000))
        # Excel counts a 29 February 1900.
        moment = moment_at(number + (1 <= number < 60 and not from_1904), from_1904)
    except (OverflowError, ValueError):
        return number
    return as_time(moment) if isinstance(moment, dt.timedelta) else _day_if_midnight(moment)


def as_time(span: dt.timedelta) -> dt.time | dt.timedelta:
    return span if span.days else (dt.datetime.min + span).time()
