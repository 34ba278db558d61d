"""Excel 2 to 95. calamine misreads their number formats, so that amounts become dates."""

import re
import struct
from functools import cache
from io import StringIO
from typing import Any

from levada.errors import LevadaError
from levada_excel.formats.pages import Pages, error_of, formatted, kind_of_format

_FORMULA, _SHEET = 0x06, 0x85
_CALCULATION_ENGINE = b"\xc1\x01\x08\0\xc1\x01"  # The record RECALCID.
_BLANK_FORMULA = re.compile(rb"(?s)\x06\0.[\0-\x20].{6}(\0{8}|\x03\0{5}\xff\xff)")


def opened(data: bytes, **options: Any) -> Any:
    import xlrd

    return xlrd.open_workbook(file_contents=data, logfile=StringIO(), ragged_rows=True, **options)


def read_old_xls(data: bytes, encoding: str | None, pages: Pages) -> Pages:
    import xlrd

    try:
        book = opened(data, formatting_info=True, encoding_override=encoding)
        if not encoding and not book.codepage:  # xlrd then takes any bytes for Latin-1.
            book = opened(data, formatting_info=True, encoding_override="utf-8")
    except UnicodeDecodeError:
        raise LevadaError(
            f"{pages.name} does not say how its text is encoded. Set `encoding`, as to cp1252."
        ) from None

    @cache
    def kind_at(style: int) -> type:
        key = book.xf_list[style].format_key if style < len(book.xf_list) else 0
        found = book.format_map.get(key)
        is_date = found is not None and found.type == xlrd.formatting.FDT
        return kind_of_format((found and found.format_str) or "d" * is_date)

    for sheet in book.sheets():
        page = pages.add(sheet.name, not sheet.visibility)
        page.merged += (((t, left), (b - 1, r - 1)) for t, b, left, r in sheet.merged_cells)
        for row in range(sheet.nrows):
            for column, cell in enumerate(sheet.row(row)):
                value = cell.value if cell.value != "" else None
                if cell.ctype == xlrd.XL_CELL_ERROR:
                    value = error_of(xlrd.error_text_from_code.get(value, ""))
                elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
                    value = bool(value)
                elif cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                    value = formatted(float(cell.value), kind_at(cell.xf_index), book.datemode)
                page.put(row, column, value)
    return pages


def uncalculated_in(data: bytes) -> list[list[tuple[int, int]]]:
    """For each sheet of an XLS file, the cells of its formulas, if no program has calculated them.

    Libraries that cannot calculate store 0 or empty text for all, and name no calculation engine.
    """
    if _CALCULATION_ENGINE in data or not _BLANK_FORMULA.search(data):
        return []
    from xlrd.compdoc import CompDoc

    stream = CompDoc(data, logfile=StringIO()).get_named_stream("Workbook") or b""
    sheets: dict[int, list[tuple[int, int]]] = {}  # By where their records begin.
    at, cells = 0, list[tuple[int, int]]()
    while at + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, at)
        cells = sheets.get(at, cells)
        if kind == _SHEET:
            sheets[struct.unpack_from("<I", stream, at + 4)[0]] = []
        elif kind == _FORMULA:
            if not _BLANK_FORMULA.match(stream, at):
                return []
            cells.append(struct.unpack_from("<HH", stream, at + 4))
        at += 4 + size
    return list(sheets.values())
