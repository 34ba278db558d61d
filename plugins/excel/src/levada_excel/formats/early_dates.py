"""Finds the numbers below zero in XLS and XLSB: calamine gives such a date as a time of day.

A quick search of the bytes clears an ordinary column. It may err only by suspecting one.
"""

import re
import struct

from levada_excel.formats.old_xls import opened
from levada_excel.formats.xlsb import ROW, records
from levada_excel.sheet import Negatives

_XLSB_RK, _XLSB_FLOATS, _XLSB_PROPERTIES, _XLSB_SHEET = 2, (5, 9), 153, 156
_XLS_RUN = re.compile(rb"(?s)\xbd\0(?=(..)..(.)\0)")  # MULRK: its size, and its first column.


def _suspects_xls(data: bytes, column: int) -> bool:
    cell = rb"..%b.." % re.escape(struct.pack("<H", column))
    # NUMBER, RK and FORMULA, up to the byte that holds the sign.
    kinds = rb"\x03\x02\x0e\0%b.{7}", rb"\x7e\x02\x0a\0%b.{3}", rb"\x06\0.[\0-\x20]%b.{7}"
    if any(re.search(kind % cell + rb"[\x80-\xff]", data, re.DOTALL) for kind in kinds):
        return True
    for run in _XLS_RUN.finditer(data):
        size, first = int.from_bytes(run[1], "little"), run[2][0]
        body = data[run.end() + 2 : run.end() + 2 + size] if size % 6 == 0 else b""
        last = int.from_bytes(body[-2:], "little")
        is_run = len(body) == 6 * (last - first + 2)
        if is_run and first <= column <= last and body[9 + 6 * (column - first)] >= 0x80:
            return True
    return False


def in_xls(data: bytes, title: str, column: int) -> Negatives:
    if not _suspects_xls(data, column):
        return {}, False
    book = opened(data, on_demand=True)
    sheet = book.sheet_by_name(title)
    return {
        (row, column): value
        for row in range(sheet.nrows)
        for column, value in enumerate(sheet.row_values(row))
        if type(value) is float and value < 0
    }, bool(book.datemode)


def links_in_xlsb(workbook: bytes) -> list[str]:
    """The id of each sheet's relationship, which leads to its part."""
    sheets = (body for kind, body in records(workbook) if kind == _XLSB_SHEET)
    return [body[12 : 12 + 2 * body[8]].decode("utf-16-le", "replace") for body in sheets]


def in_xlsb(workbook: bytes, sheet: bytes, column: int) -> Negatives:
    cell = re.escape(struct.pack("<I", column))
    kinds = rb"\x02\x0c%b.{7}", rb"\x05\x10%b.{11}", rb"\x09..?%b.{11}"
    if not any(re.search(kind % cell + rb"[\x80-\xff]", sheet, re.DOTALL) for kind in kinds):
        return {}, False
    found, row = {}, 0
    for kind, body in records(sheet):
        if kind == ROW:
            row = int.from_bytes(body[:4], "little")
        elif kind == _XLSB_RK or kind in _XLSB_FLOATS:
            number = _rk(body[8:12]) if kind == _XLSB_RK else struct.unpack("<d", body[8:16])[0]
            if number < 0:
                found[row, int.from_bytes(body[:4], "little")] = number
    return found, any(k == _XLSB_PROPERTIES and body[0] & 1 for k, body in records(workbook))


def _rk(stored: bytes) -> float:
    """Thirty bits of an integer or of a float, and a bit that divides it by 100."""
    bits = int.from_bytes(stored, "little", signed=True)
    number = bits >> 2 if bits & 2 else struct.unpack("<d", struct.pack("<4xi", bits & ~3))[0]
    return number / (100 if bits & 1 else 1)
