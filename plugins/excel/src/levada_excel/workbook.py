"""Opens a workbook by its content, within limits."""

import os
import posixpath
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO, StringIO
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from levada.errors import LevadaError
from levada.secrets import Secret
from levada_excel.encryption import COMPOUND_FILE, decrypted, is_excel_95
from levada_excel.formats.old_xls import read_old_xls, uncalculated_in
from levada_excel.formats.pages import Pages, markup_of
from levada_excel.pieces import OPEN_FILES, Parts, Piece, pack, read_in_pieces
from levada_excel.sheet import Negatives, Sheet
from levada_excel.sheet_xml import FREE_CELLS, MAX_CELLS, SheetXml, check_area
from levada_toolkit.machine import cores
from levada_toolkit.threads import in_background

# Past its first FREE_BYTES, a workbook may unpack to MAX_EXPANSION times its size.
FREE_BYTES = 100 << 20
MAX_EXPANSION = 100
MAX_EXPANDED_BYTES = 4 << 30
_XLSB = "xl/workbook.bin"
_SMALL_SHEET_BYTES = 1 << 20
_LONG_SHEET_BYTES = 4 << 20
_WORKBOOK_TYPES = "an Excel or OpenDocument workbook"
_BARE_XLS = re.compile(rb"\x09[\0\x02\x04\x08][\x04-\x14]\0")
_MARKUP = re.compile(rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*<|(?is:.{,2000}?<table[\s>])")
_ESCAPE = re.compile("_x(?![dD][89a-fA-F])([0-9A-Fa-f]{4})_")


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Each parser has errors of its own, and a panic in Rust is not even an Exception."""
    try:
        yield
    except (LevadaError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        raise LevadaError(
            f"{what} cannot be read as {_WORKBOOK_TYPES} ({error}). "
            "Check that the file is whole, or open it in Excel and save it again."
        ) from None


def _archive(data: bytes, name: str) -> ZipFile:
    archive = ZipFile(BytesIO(data))
    expanded = sum(part.file_size for part in archive.infolist())
    limit = min(FREE_BYTES + MAX_EXPANSION * len(data), MAX_EXPANDED_BYTES)
    if expanded > limit:
        raise LevadaError(
            f"{name} unpacks to {expanded >> 20:,} MB; the limit for a workbook of its size is "
            f"{limit >> 20:,} MB. Split it, or save it as CSV."
        )
    return archive


def _opened(data: bytes, archive: ZipFile | None) -> CalamineWorkbook:
    """calamine refuses an archive whose two headers for a part differ, even in their times."""
    try:
        return CalamineWorkbook.from_filelike(BytesIO(data))
    except CalamineError:
        if not archive or len(_parts(archive)) < len(archive.namelist()):
            raise
    with ZipFile(packed := BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as copy:
        for name in archive.namelist():
            copy.writestr(name, archive.read(name))
    return CalamineWorkbook.from_filelike(BytesIO(packed.getvalue()))


class _Package:
    """The zip archive of an XLSX or XLSM workbook."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self._archive, self._parts = archive, _parts(archive)
        mains = (p for p in _related(archive, "").values() if p.endswith("workbook.xml"))
        if (main := next(mains, "xl/workbook.xml")) not in self._parts:
            raise LevadaError(
                f"{name} is a zip archive, but not {_WORKBOOK_TYPES}. Save it as XLSX."
            )
        book, targets = (
            ElementTree.fromstring(archive.read(self._parts[main])),
            _related(archive, main),
        )
        self._sheets = [
            targets.get(value, "")
            for sheet in book.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        ]
        others = (part for part in self._parts if part not in self._sheets)
        self._frame = [part for part in others if part.endswith((".xml", ".rels"))]
        self._outline = [main, _relations_of(main), _relations_of("")]
        self.from_1904 = _is_set(book.find("{*}workbookPr"), "date1904")
        # Libraries that cannot calculate store 0 for each formula, and ask Excel to do it.
        self._never_calculated = _is_set(book.find("{*}calcPr"), "fullCalcOnLoad")

    def xml(self, position: int) -> SheetXml:
        return SheetXml(self._archive, self._parts[self._sheets[position]], self._never_calculated)

    def _read(self, parts: Iterable[str]) -> Parts:
        return {name: [self._archive.read(name)] for name in map(self._parts.get, parts) if name}

    def outline(self) -> CalamineWorkbook:
        """It lists the sheets, without the wait for their texts."""
        return CalamineWorkbook.from_filelike(pack(self._read(self._outline), BytesIO()))

    def in_plain_xml(self, xml: SheetXml) -> CalamineWorkbook:
        """With only this sheet, rid of its comments, CDATA and character references."""
        sheet = ElementTree.canonicalize(self._archive.read(xml.part)).encode()
        sheet = re.sub(rb"(?s)<\?.*?\?>", b"", sheet)  # Processing instructions.
        parts = {**self._read(self._frame), xml.part: [sheet]}
        return CalamineWorkbook.from_filelike(pack(parts, BytesIO()))

    def in_pieces(self, position: int, xml: SheetXml, with_merged: bool) -> Piece | None:
        """A long and ordinary sheet, unless its texts, which each piece needs, weigh as much."""
        weight = sum(self._archive.getinfo(self._parts[part]).file_size for part in self._frame)
        if xml.size < max(_LONG_SHEET_BYTES, 2 * weight):
            return None
        try:
            return read_in_pieces(self._read(self._frame), xml, position, with_merged)
        except Exception:  # A fault of the sheet's own comes again when it is read whole.
            return None


def _is_set(element: ElementTree.Element | None, attribute: str) -> bool:
    return element is not None and element.get(attribute) in ("1", "true")


def _parts(archive: ZipFile) -> dict[str, str]:
    return {part.lower().replace("\\", "/"): part for part in archive.namelist()}


def _relations_of(part: str) -> str:
    folder, file = posixpath.split(part)
    return posixpath.join(folder, "_rels", f"{file}.rels")


def _related(archive: ZipFile, part: str) -> dict[str, str]:
    folder, relations = posixpath.dirname(part), _parts(archive).get(_relations_of(part))
    return {
        link.attrib["Id"]: posixpath.normpath(
            posixpath.join("/", folder, link.attrib["Target"].lower())
        ).lstrip("/")
        for link in (ElementTree.fromstring(archive.read(relations)) if relations else ())
    }


class Workbook:
    """`sheets` says whether each sheet of cells is visible, in the workbook's order."""

    def __init__(
        self, data: bytes, name: str, password: Secret | None, encoding: str | None
    ) -> None:
        self.name, self._lock = name, threading.Lock()  # calamine serves one thread at a time.
        # Pieces are files, and what has been decrypted must not reach the disk.
        self._may_cut = data.startswith(b"PK") and cores() > 1 and os.path.isdir(OPEN_FILES)
        with explained(name):
            if data.startswith(COMPOUND_FILE):
                data = decrypted(data, name, password)
            self._archive = _archive(data, name) if data.startswith(b"PK") else None
            self.format, self._pages = _recognised(data, self._archive, name, encoding)
            if self._pages is not None:
                self.sheets = {title: page.visible for title, page in self._pages.items()}
                return
            is_xml = self._archive and self.format == "xlsx"
            self._package = _Package(self._archive, name) if self._archive and is_xml else None
            self._data = data
            self._opened: CalamineWorkbook | None = None
            found = (self._package.outline() if self._package else self._book).sheets_metadata
            self._uncalculated = [] if is_xml else self._find_uncalculated()
        titles = [_unescaped(sheet.name) if is_xml else sheet.name for sheet in found]
        self._positions = {title: at for at, title in enumerate(titles)}
        self.sheets = {
            title: sheet.visible == SheetVisibleEnum.Visible
            for title, sheet in zip(titles, found, strict=True)
            if sheet.typ == SheetTypeEnum.WorkSheet
        }

    def _find_uncalculated(self) -> list[list[tuple[int, int]]]:
        if not (archive := self._archive):
            return uncalculated_in(self._data)
        from levada_excel.formats import xlsb

        book, sheets = _xlsb_parts(archive)
        return xlsb.uncalculated_in(book, lambda: [archive.read(s) if s else b"" for s in sheets])

    @property
    def _book(self) -> CalamineWorkbook:
        self._opened = self._opened or _opened(self._data, self._archive)
        return self._opened

    def is_empty(self, name: str) -> bool:
        """A large sheet is taken to hold something, which saves reading it twice."""
        if self._pages is not None:
            return not self._pages[name].rows
        xml = self._xml(name)
        return (xml is None or xml.size < _SMALL_SHEET_BYTES) and not self.sheet(name, False).rows

    def _xml(self, name: str) -> SheetXml | None:
        with explained(self.name):
            return self._package.xml(self._positions[name]) if self._package else None

    def sheet(self, name: str, with_merged: bool) -> Sheet:
        if self._pages is not None:
            page = self._pages[name]
            merged = page.merged if with_merged else []
            return Sheet(page.label, page.padded(), merged, untyped=self.format == "html")
        label, xml = f'{self.name}, sheet "{name}"', self._xml(name)
        allowed = xml.allowed_cells if xml else min(FREE_CELLS + 20 * len(self._data), MAX_CELLS)
        with explained(label), self._lock:
            position = self._positions[name]
            negatives = partial(self._negatives, position, xml)
            package = self._package if self._may_cut else None
            if xml and package and (whole := package.in_pieces(position, xml, with_merged)):
                if whole.rows and xml.records:
                    check_area(label, xml.records + 1, len(whole.rows[0]), allowed)
                return Sheet(label, whole.rows, whole.merged, xml, negatives)
            # The sheet is scanned while calamine loads the texts.
            is_ordinary, book = in_background(lambda: not xml or xml.is_ordinary), self._book
            if xml and not is_ordinary.result():
                check_area(label, xml.survey.last_row + 1, xml.survey.last_column + 1, allowed)
                if self._package and xml.marks_up_values:
                    book = self._package.in_plain_xml(xml)
            loaded = book.get_sheet_by_index(position, load_merged_cells=with_merged)
            if loaded.end and (self.format == "xlsb" or (xml and xml.records)):
                last = xml.records if xml and xml.records else loaded.end[0]
                check_area(label, last + 1, loaded.end[1] + 1, allowed)
            rows = loaded.to_python(False, preserve_errors=True, empty_as_none=True)
            merged = loaded.merged_cell_ranges if with_merged else []
            unknown = self._uncalculated[position] if self._uncalculated else ()
            return Sheet(label, rows, merged, xml, negatives, uncalculated=unknown)

    def _negatives(self, position: int, xml: SheetXml | None, column: int) -> Negatives:
        if xml and self._package:
            return xml.negative_numbers(column), self._package.from_1904
        from levada_excel.formats import early_dates

        if not (archive := self._archive):
            return early_dates.in_xls(self._data, self._book.sheet_names[position], column)
        book, sheets = _xlsb_parts(archive)
        return early_dates.in_xlsb(book, archive.read(sheets[position]), column)


def _xlsb_parts(archive: ZipFile) -> tuple[bytes, list[str]]:
    """The workbook's own part, and the names of its sheets' parts."""
    from levada_excel.formats.early_dates import links_in_xlsb

    parts, targets = _parts(archive), _related(archive, _XLSB)
    book = archive.read(parts[_XLSB])
    return book, [parts.get(targets.get(link, ""), "") for link in links_in_xlsb(book)]


def is_delimited(data: bytes) -> bool:
    """Whether it is no workbook, and has a separator on two lines, as a message has not."""
    start = data[: 1 << 14]
    if start.startswith((b"PK\3\4", COMPOUND_FILE)) or _BARE_XLS.match(start):
        return False
    if start[:13].lower() == b"mime-version:" or _MARKUP.match(start):
        return False
    return any(sum(mark in line for line in start.splitlines()) > 1 for mark in b"\t,;")


def _unescaped(title: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), title)


def _recognised(
    data: bytes, archive: ZipFile | None, name: str, encoding: str | None
) -> tuple[str, Pages | None]:
    """The format, and the sheets unless calamine is to read them."""
    if archive and "content.xml" in archive.namelist():
        from levada_excel.formats.ods import read_ods

        manifest = _parts(archive).get("meta-inf/manifest.xml")
        if manifest and b"encryption-data" in archive.read(manifest):
            raise LevadaError(f"{name} is encrypted. Save it without a password, or as XLSX.")
        with archive.open("content.xml") as content:
            return "ods", read_ods(content, Pages(name, archive.getinfo("content.xml").file_size))
    if archive:
        return "xlsb" if _XLSB in _parts(archive) else "xlsx", None
    if data.startswith(COMPOUND_FILE) and not is_excel_95(data):
        return "xls", None
    if data.startswith(COMPOUND_FILE) or _BARE_XLS.match(data):
        return "xls", read_old_xls(data, encoding, Pages(name, len(data)))
    from levada_excel.formats import html, ods, xml2003

    data = html.pages_in_archive(data) if data[:13].lower() == b"mime-version:" else data
    if not _MARKUP.match(data):
        cause = "if it is delimited text, use `read: csv` (`--from csv`)" if data else "it is empty"
        raise LevadaError(f"{name} is not {_WORKBOOK_TYPES}: {cause}.")
    text, pages = markup_of(data, name, encoding), Pages(name, len(data))
    root = re.search(r"<(?:\w+:)?(\w+)", text)
    if root and root[1] == "Workbook":
        return "xml", xml2003.read_xml2003(text, pages)
    if root and root[1] == "document":
        return "ods", ods.read_ods(StringIO(text), pages)
    return "html", html.read_html(text, pages)
