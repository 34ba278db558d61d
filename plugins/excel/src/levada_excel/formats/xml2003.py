"""The XML Spreadsheet of Excel 2003, which many programs export under the name `.xls`."""

import datetime as dt
from io import StringIO
from typing import Any
from xml.etree.ElementTree import Element, iterparse

from levada_excel.formats.pages import (
    Page,
    Pages,
    as_time,
    error_of,
    formatted,
    kind_of_format,
    moment_of,
    number_of,
)
from levada_excel.sheet import UNCALCULATED

_SS = "{urn:schemas-microsoft-com:office:spreadsheet}"
_DAY_ZERO = dt.datetime(1899, 12, 31)


def _get(element: Element, name: str, default: Any = None) -> Any:
    """Some programs leave out the prefix of attributes."""
    return element.get(_SS + name) or element.get(name) or default


class _Reader:
    def __init__(self) -> None:
        self.kinds: dict[str, type] = {}  # What each style makes of a number.
        self.columns: dict[int, str] = {}  # The style of each column.
        self.from_1904, self.row, self.column = False, 0, 0

    def add_style(self, style: Element) -> None:
        own = style.find(f"{_SS}NumberFormat")
        self.kinds[_get(style, "ID")] = (
            self.kinds.get(_get(style, "Parent"), float)
            if own is None
            else kind_of_format(_get(own, "Format", ""))
        )

    def add_column(self, column: Element) -> None:
        first = int(_get(column, "Index", self.column + 1)) - 1
        self.column = first + min(int(_get(column, "Span", 0)), 1 << 14) + 1
        self.columns |= dict.fromkeys(range(first, self.column), _get(column, "StyleID"))

    def add_row(self, page: Page, cells: Element) -> None:
        row, column = int(_get(cells, "Index", self.row + 1)) - 1, 0
        self.row, row_style = row + int(_get(cells, "Span", 0)) + 1, _get(cells, "StyleID")
        for cell in cells.iterfind(f"{_SS}Cell"):
            column = int(_get(cell, "Index", column + 1)) - 1
            style = _get(cell, "StyleID", row_style) or self.columns.get(column, "")
            page.put(row, column, self._value(cell, self.kinds.get(style, float)))
            across = int(_get(cell, "MergeAcross", 0)) + 1
            page.merge(row, column, across, int(_get(cell, "MergeDown", 0)) + 1)
            column += across

    def _value(self, cell: Element, shown_as: type) -> Any:
        data = cell.find(f"{_SS}Data")
        kind, text = ("", "") if data is None else (_get(data, "Type"), "".join(data.itertext()))
        if not text:
            return UNCALCULATED if kind != "String" and _get(cell, "Formula") else None
        if kind == "Number":
            return formatted(number_of(text), shown_as, self.from_1904)
        if kind == "DateTime":
            return _moment(moment_of(text), shown_as)
        if kind == "Boolean":
            return {"1": True, "true": True, "0": False, "false": False}.get(text.lower(), text)
        return error_of(text) if kind == "Error" else text


def _moment(moment: Any, shown_as: type) -> Any:
    """A time of day or a duration is stored as that long after day zero."""
    if not isinstance(moment, dt.date):
        return moment
    span = dt.datetime.fromisoformat(moment.isoformat()) - _DAY_ZERO
    if shown_as is dt.timedelta:  # Excel counts a 29 February 1900.
        return span + dt.timedelta(span.days >= 60)
    return moment if span.days else as_time(span)


def read_xml2003(text: str, pages: Pages) -> Pages:
    reader, page = _Reader(), None
    for event, element in iterparse(StringIO(text), ("start", "end")):
        tag = element.tag.rpartition("}")[2]
        if event == "start":
            if tag == "Worksheet":
                page = pages.add(_get(element, "Name", ""))
                reader.row, reader.column, reader.columns = 0, 0, {}
        elif element.tag == f"{_SS}Row" and page:
            reader.add_row(page, element)
            element.clear()
        elif element.tag == f"{_SS}Column":
            reader.add_column(element)
        elif element.tag == f"{_SS}Style":
            reader.add_style(element)
        elif tag == "Date1904":
            reader.from_1904 = True
        elif tag == "Visible" and page and "Hidden" in (element.text or ""):
            page.visible = False
    return pages
