"""The tables of a web page, as web applications export them under the name `.xls`.

Cells are text, whose types are inferred as those of CSV are.
"""

import datetime as dt
import re
from functools import cache
from html.parser import HTMLParser
from typing import Any

from attrs import Factory, define

from levada.errors import LevadaError
from levada_excel.cells import text_of
from levada_excel.formats.pages import (
    ERROR,
    Page,
    Pages,
    error_of,
    formatted,
    kind_of_format,
    number_of,
)

# Code, notes on a cell, and phonetic guides.
_UNSEEN = ("script", "style", "comment", "xml", "rt", "rp")
_BLOCKS = {"p", "div", "li", "h1", "h2", "h3", "h4", "h5", "h6", "pre"}
# Exports often leave a `<` in their text unescaped. It begins no tag if none ends, or if the
# name is that of no element that is ever closed, nor one of these.
_NO_TAG = re.compile(r"""<(?=[a-zA-Z][^<>"']*+<)""")
_LEFT_OPEN = re.compile(
    r"[abisu]|[bh]r|wbr|img|input|col(group)?|t(head|body)|font|center|nobr|strong|meta|link|option"
    r"|area|source|embed|param|d[dt]|\w+:\w+"
)
# Stand-ins, while a cell is put together: a <br>, and the edge of a block.
_BREAK, _EDGE = "\ud800", "\ud801"
_FORMAT = r"""mso-number-format\s*:\s*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|((?:\\.|[^;}\\])*))"""
_DATE_OR_TIME = re.compile(r"\d[-/:]\w|[a-z][- ]\d|\d\.\d\d?\.\d")
_CLASS = re.compile(r"\.([-\w]+)\s*\{([^{}]*)\}")
_WRAPPED = re.compile(r"(?<![ \t\r\n])[ \t]*+[\r\n][ \t\r\n]*+")
_BREAKS = re.compile(f"(?<! ) *+([{_BREAK}{_EDGE}][ {_BREAK}{_EDGE}]*+)")


@define
class _Cell:
    attributes: dict[str, str | None]
    parts: list[str] = Factory(list)
    inner: list["_Table"] = Factory(list)

    @property
    def text(self) -> str:
        """Line ends in the source are mere spaces, but a run of spaces within a line stays."""
        text = "".join(self.parts)
        text = _WRAPPED.sub(" ", text) if "\n" in text or "\r" in text else text
        if _BREAK in text or _EDGE in text:
            text = _BREAKS.sub(lambda found: "\n" * (found[1].count(_BREAK) or 1), text)
        return text.strip(" \t\n") if text.strip() else ""

    def span(self, name: str, most: int) -> int:
        digits = re.match(r"\s*(\d{0,5})", self.attributes.get(name) or "")
        return min(int((digits and digits[1]) or 1), most) or 1


@define
class _Table:
    rows: list[list[_Cell]] = Factory(list)
    foot: range = range(0)
    caption: _Cell | None = None
    cell: _Cell | None = None  # The one that is open.
    in_row: bool = False

    @property
    def cells(self) -> list[_Cell]:
        return [cell for row in self.rows for cell in row]

    @property
    def size(self) -> int:
        return sum(1 + sum(inner.size for inner in cell.inner) for cell in self.cells)


class _Parser(HTMLParser):
    def __init__(self, closed: set[str]) -> None:
        super().__init__()
        self._closed = closed
        self.tables: list[_Table] = []
        self.open: list[_Table] = []
        self.styles: list[str] = []
        self._unseen, self._in_spaces = "", False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        table = self.open[-1] if self.open else None
        if (tag in _UNSEEN and tag in self._closed) or ("class", "msocomanch") in attrs:
            self._unseen = tag
        elif tag == "table":
            self.open.append(inner := _Table())
            (table.cell.inner if table and table.cell else self.tables).append(inner)
        elif table is None:
            return
        elif tag in ("tr", "td", "th"):
            self._unseen = ""
            if tag == "tr" or not table.in_row:
                table.rows.append([])
            table.in_row, table.cell = True, None if tag == "tr" else _Cell(dict(attrs))
            table.rows[-1] += [table.cell] if table.cell else []
        elif tag == "caption":
            table.caption = table.cell = _Cell({})
        elif tag == "tfoot":
            table.foot = range(len(table.rows), len(table.rows))
        elif tag == "br" or tag in _BLOCKS:
            self.handle_data(_BREAK if tag == "br" else _EDGE)
        elif tag == "span":  # Excel spells a run of spaces so.
            self._in_spaces = any("mso-spacerun" in (value or "") for _, value in attrs)
        elif tag not in self._closed and not _LEFT_OPEN.fullmatch(tag):
            written = self.get_starttag_text() or ""
            self.handle_data("" if written.endswith("/>") else written)

    def handle_endtag(self, tag: str) -> None:
        self._in_spaces = False
        if tag == self._unseen:
            self._unseen = ""
        elif not self.open:
            return
        elif tag in ("table", "body", "html"):
            del self.open[-1 if tag == "table" else 0 :]
        elif tag in ("td", "th", "caption", "tr", "thead", "tfoot"):
            table = self.open[-1]
            table.cell, table.in_row = None, table.in_row and tag in ("td", "th")
            if tag == "tfoot":
                table.foot = range(table.foot.start, len(table.rows))
        elif tag in _BLOCKS:
            self.handle_data(_EDGE)

    def handle_data(self, data: str) -> None:
        if self._unseen == "style":
            self.styles.append(data)
        elif self.open and not self._unseen and (cell := self.open[-1].cell):
            cell.parts.append(data.replace("\xa0", " ") if self._in_spaces else data)


def _untangled(table: _Table) -> list[_Table]:
    """A table that only frames larger ones gives way to them. Smaller ones are text in a cell."""
    inner = [each for cell in table.cells for each in cell.inner]
    if max((each.size for each in inner), default=0) > sum(not c.inner for c in table.cells):
        return [table, *(found for each in inner for found in _untangled(each))]
    for cell in table.cells if inner else ():
        for each in (found for own in cell.inner for found in _untangled(own)):
            cell.parts += (_EDGE + " ".join(c.text for c in row) for row in each.rows)
    return [table]


@cache
def _kind_in(style: str) -> type | None:
    if not (found := re.search(_FORMAT, style)):
        return None
    escaped = found[1] or found[2] or found[3] or ""
    plain = re.sub(r"\\(00[0-9A-Fa-f]{2})|\\(.)", lambda e: e[2] or chr(int(e[1], 16)), escaped)
    return kind_of_format(plain.strip())


def _value(cell: _Cell, classes: dict[str, str], from_1904: bool) -> Any:
    """Excel and LibreOffice store the number beside the text that shows it, perhaps rounded."""
    text, given = cell.text, cell.attributes
    stored = given.get("x:num") or given.get("sdval")
    if "x:err" in given or (stored and ERROR.fullmatch(text)):
        return error_of(text)
    if not stored or text in ("TRUE", "FALSE"):
        exact = given.get("x:str")  # With the apostrophe that was typed to keep it text.
        return (exact and exact.removeprefix("" if text[:1] == "'" else "'")) or text or None
    style = (given.get("style") or "") + ";" + classes.get(given.get("class") or "", "")
    if "sdnum" not in given and not _kind_in(style) and _DATE_OR_TIME.search(text):
        return text  # Its format is in another file.
    kind = _kind_in(style) or kind_of_format((given.get("sdnum") or "").split(";", 2)[-1])
    # LibreOffice does not say from which year its days count, but the date that it shows does.
    shown = set(map(int, re.findall(r"[0-9]{1,4}", text)))
    value = max(
        (formatted(number_of(stored), kind, system) for system in (from_1904, not from_1904)),
        key=lambda v: isinstance(v, dt.date) and len(shown & {v.year, v.year % 100, v.day}),
    )
    return text_of(value) + "T00:00:00" * (type(value) is dt.date and ":" in text)


def _place(table: _Table, page: Page, top: int, value: Any, skip: int) -> None:
    foot = table.foot  # It may stand before the body, and is shown after it.
    rows = table.rows[: foot.start] + table.rows[foot.stop :] + table.rows[foot.start : foot.stop]
    free_from: dict[int, int] = {}  # The row in which each column is no longer spanned.
    for row, cells in enumerate(rows[skip:], top):
        column = 0
        for cell in cells:
            while free_from.get(column, 0) > row:
                column += 1
            page.put(row, column, value(cell))
            across = down = 1
            if "colspan" in cell.attributes or "rowspan" in cell.attributes:
                across, down = cell.span("colspan", 1000), cell.span("rowspan", 65534)
                page.merge(row, column, across, down)
                free_from |= dict.fromkeys(range(column, column + across), row + down)
            column += across


def read_html(text: str, pages: Pages) -> Pages:
    parser = _Parser({tag.lower() for tag in set(re.findall(r"</([^\s<>]+)", text))})
    parser.feed(_NO_TAG.sub("&lt;", text))
    parser.close()
    if parser.open:
        raise LevadaError(f"{pages.name} ends inside a table. Check that the file is whole.")
    classes = dict(_CLASS.findall("".join(parser.styles)))
    from_1904, page, header = "<x:Date1904" in text, None, None
    for table in (each for outer in parser.tables for each in _untangled(outer)):
        if not any(cell.text for cell in table.cells):
            continue
        # A report in pages has a table for each, all with the same header.
        first, caption = [cell.text for cell in table.rows[0]], table.caption and table.caption.text
        goes_on = (first, caption) == header and len(first) > 1
        if page is None or not goes_on:
            page, header = pages.add(caption or f"Table {len(pages) + 1}"), (first, caption)
        _place(table, page, len(page.rows), lambda c: _value(c, classes, from_1904), goes_on)
    if not pages:
        raise LevadaError(
            f"{pages.name} is HTML or XML without a table. If it is a web page that Excel saved, "
            "its sheets are files in the folder beside it."
        )
    return pages


def pages_in_archive(data: bytes) -> bytes:
    """The HTML in what Excel calls a single file web page."""
    import email

    parts = email.message_from_bytes(data).walk()
    html: list[Any] = [
        p.get_payload(decode=True) for p in parts if p.get_content_subtype() == "html"
    ]
    return b"".join(html)
