"""OpenDocument spreadsheets. calamine takes durations, errors and indentation in them for text."""

import datetime as dt
import re
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse

from levada_excel.formats.pages import ERROR, Page, Pages, as_time, error_of, moment_of, number_of
from levada_excel.grid import MAX_CHARACTERS
from levada_excel.sheet import UNCALCULATED

_OFFICE, _TABLE, _TEXT, _STYLE = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "table", "text", "style")
)
_SHEET, _ROW, _SHEET_STYLE = f"{_TABLE}table", f"{_TABLE}table-row", f"{_STYLE}style"
_TYPE, _VALUE, _FORMULA = f"{_OFFICE}value-type", f"{_OFFICE}value", f"{_TABLE}formula"
_ACROSS, _DOWN = f"{_TABLE}number-columns-repeated", f"{_TABLE}number-rows-repeated"
_SPANS = f"{_TABLE}number-columns-spanned", f"{_TABLE}number-rows-spanned"
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"
_CHARACTERS = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}
_BOOLEANS = {"of:=TRUE()": True, "of:=FALSE()": False}
_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")


def read_ods(content: IO[Any], pages: Pages) -> Pages:
    hidden, depth, row, page = set(), 0, 0, None
    for event, element in iterparse(content, ("start", "end")):
        if (tag := element.tag) == _SHEET:
            depth += 1 if event == "start" else -1  # A chart or a frame may hold a table too.
            if event == "start" and depth == 1:
                is_shown = element.get(f"{_TABLE}style-name") not in hidden
                title = element.get(f"{_TABLE}name")  # The cache of a link has none.
                row, page = 0, pages.add(title or "", is_shown and title is not None)
        elif event == "start":
            continue
        elif tag == _ROW and depth == 1 and page:
            row += _add_row(page, row, element)
            element.clear()
        elif tag == _SHEET_STYLE and element.find(f"*[@{_TABLE}display='false']") is not None:
            hidden.add(element.get(f"{_STYLE}name"))
    for page in pages.values():
        _times_as_spans(page)
    return pages


def _add_row(page: Page, row: int, cells: Element) -> int:
    column, down = 0, int(cells.get(_DOWN, 1))
    for cell in cells:
        across = int(cell.get(_ACROSS, 1))
        page.put(row, column, _value(cell), across, down)
        page.merge(row, column, int(cell.get(_SPANS[0], 1)), int(cell.get(_SPANS[1], 1)))
        column += across
    return down


def _value(cell: Element) -> Any:
    kind, formula = cell.get(_TYPE), cell.get(_FORMULA)
    if formula in _BOOLEANS:
        return _BOOLEANS[formula]
    if formula or kind == "error" or cell.get(_CALC_TYPE) == "error":
        shown = _shown(cell)
        if "error" in (kind, cell.get(_CALC_TYPE)) or ERROR.fullmatch(shown or ""):
            return error_of(shown or "")
        if shown is None and not any(key.endswith("value") for key in cell.attrib):
            return UNCALCULATED
    if kind in ("float", "percentage", "currency") and (stored := cell.get(_VALUE)):
        return number_of(stored)
    if kind == "date" and (stored := cell.get(f"{_OFFICE}date-value")):
        return moment_of(stored)
    if kind == "time" and (stored := cell.get(f"{_OFFICE}time-value")):
        return _duration(stored)
    if kind == "boolean" and (stored := cell.get(f"{_OFFICE}boolean-value")):
        return stored.lower() in ("true", "1")
    return cell.get(f"{_OFFICE}string-value") or _shown(cell) or None


def _shown(cell: Element) -> str | None:
    lines = [_text(line) for line in cell if line.tag.startswith(_TEXT)]
    return "\n".join(lines) if lines else None


def _text(element: Element) -> str:
    if character := _CHARACTERS.get(element.tag):
        if (count := int(element.get(f"{_TEXT}c", 1))) > MAX_CHARACTERS:
            raise ValueError(f"a cell has a run of {count:,} spaces")
        return character * count
    parts = (_text(part) * part.tag.startswith(_TEXT) + (part.tail or "") for part in element)
    return (element.text or "") + "".join(parts)


def _duration(text: str) -> Any:
    if not (found := _DURATION.fullmatch(text)):
        return text
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[1:])
    span = dt.timedelta(days, hours=hours, minutes=minutes, milliseconds=round(seconds * 1000))
    return as_time(-span if found[1] else span)


def _times_as_spans(page: Page) -> None:
    """The format has one type for both, so a column with a span of a day or more holds spans."""
    spans = {at for cells in page.rows for at, v in enumerate(cells) if type(v) is dt.timedelta}
    for cells in page.rows if spans else ():
        for at in spans:
            if at < len(cells) and type(cells[at]) is dt.time:
                cells[at] = dt.datetime.combine(dt.date.min, cells[at]) - dt.datetime.min
