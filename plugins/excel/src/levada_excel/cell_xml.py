"""Writes the XML of a whole column's cells at once."""

import datetime as dt
import re
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_excel.grid import DIGITS, MAX_CHARACTERS, excel_length
from levada_toolkit.columns import Column, kind_of
from levada_toolkit.dates import ticks_of
from levada_toolkit.forms import native_text
from levada_toolkit.strings import concatenated, content, each, only

NUMBER_FORMATS = {
    "integer": "0",
    "date": "yyyy-mm-dd",
    "time": "hh:mm:ss",
    "time in ms": "hh:mm:ss.000",
    "timestamp": "yyyy-mm-dd hh:mm:ss",
    "timestamp in ms": "yyyy-mm-dd hh:mm:ss.000",
    "instant": 'yyyy-mm-dd hh:mm:ss "UTC"',
    "instant in ms": 'yyyy-mm-dd hh:mm:ss.000 "UTC"',
}
_DAY_MS = 86_400_000
_UNIX_EPOCH = dt.date(1970, 1, 1)
_SERIAL_OF_EPOCH = (_UNIX_EPOCH - dt.date(1899, 12, 30)).days
# Excel counts a 29 February 1900, so programs disagree about the days before it.
_FIRST_SERIAL, _END_SERIAL = 61, (dt.date.max - _UNIX_EPOCH).days + _SERIAL_OF_EPOCH + 1
_TEXT = '<t xml:space="preserve">'
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_UNUSUAL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]|_[xX][0-9A-Fa-f]{4}"
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LOOKS_ESCAPED = re.compile("(?<=_)(?=[xX][0-9A-Fa-f]{4})")


class Cells(NamedTuple):
    xml: pa.Array  # All that follows a cell's address; null for an empty cell.
    width: int  # In characters.
    as_text: int = 0  # How many numbers or dates had to be written as text.
    too_long: Mapping[int, int] = {}  # The length of each text that no cell holds, by row.


def cells_of(column: Column, styles: Mapping[str, int]) -> Cells:
    kind: str = kind_of(column.field)
    values = column.values
    if kind == "boolean" and pa.types.is_boolean(values.type):
        return Cells(pc.if_else(values, ' t="b"><v>1</v></c>', ' t="b"><v>0</v></c>'), 5)
    if kind in ("integer", "decimal", "float"):
        texts = native_text(values)
        numbers, width = only(_fits_a_cell(texts, kind), texts), _longest(texts)
    elif kind in ("date", "time", "timestamp") and pa.types.is_temporal(values.type):
        numbers, kind = _serials(values, kind)
        width = len(NUMBER_FORMATS[kind])
    else:
        return text_cells(native_text(values))
    style = f' s="{styles[kind]}"' if kind in styles else ""
    xml = concatenated(f"{style}><v>", numbers, "</v></c>")
    if not (left := numbers.null_count - values.null_count):
        return Cells(xml, width)
    rest = text_cells(native_text(only(numbers.is_null(), values)))
    return Cells(pc.coalesce(xml, rest.xml), max(width, rest.width), left, rest.too_long)


def _longest(texts: pa.Array) -> int:
    return int(pc.max(pc.utf8_length(texts)).as_py() or 0)


def _fits_a_cell(texts: pa.Array, kind: str) -> pa.Array:
    if kind == "float":  # A cell is a float, but has no NaN, infinity or tiny exponent.
        return pc.invert(pc.match_substring_regex(texts, r"[nN]|e[-+]3(0[89]|[1-9]\d)"))
    if _longest(texts) <= DIGITS and b"n" not in content(texts).lower():
        return texts.is_valid()
    digits = pc.replace_substring_regex(texts, r"(\.\d*?)0+$", r"\1")
    digits = pc.utf8_ltrim(pc.replace_substring(digits, ".", ""), "-0")
    short = pc.match_substring_regex(digits, rf"^\d{{0,{DIGITS}}}$")
    return pc.and_(short, pc.less(pc.binary_length(texts), 300))


def _serials(values: pa.Array, kind: str) -> tuple[pa.Array, str]:
    """Excel's day numbers, null where a cell cannot hold the value, and their format's name."""
    if kind == "date":
        days = values.cast(pa.date32()).view(pa.int32()).cast(pa.int64())
        millis = pc.multiply(days, _DAY_MS)
    else:
        ticks = ticks_of(values)
        millis = _whole_milliseconds(ticks.cast(pa.int64()), values.type.unit)
    if kind != "time":
        millis = pc.add(millis, _SERIAL_OF_EPOCH * _DAY_MS)
        early, late = _FIRST_SERIAL * _DAY_MS, _END_SERIAL * _DAY_MS
        millis = only(pc.and_(pc.greater_equal(millis, early), pc.less(millis, late)), millis)
    name = "instant" if kind == "timestamp" and values.type.tz else kind
    if pc.not_equal(pc.multiply(pc.divide(millis, 1000), 1000), millis).true_count:
        name += " in ms"
    return pc.divide(millis.cast(pa.float64()), _DAY_MS).cast(pa.string()), name


def _whole_milliseconds(ticks: pa.Array, unit: str) -> pa.Array:
    if unit == "s":
        return pc.multiply_checked(ticks, 1000)
    size = {"ms": 1, "us": 1000, "ns": 1_000_000}[unit]
    millis = pc.divide(ticks, size)
    return only(pc.equal(pc.multiply(millis, size), ticks), millis)


def text_cells(texts: pa.Array, style: int = 0) -> Cells:
    """Inline strings, which no program takes for formulas or numbers."""
    suspects = pc.indices_nonzero(pc.greater(pc.binary_length(texts), MAX_CHARACTERS)).to_pylist()
    lengths = {row: excel_length(texts[row].as_py()) for row in suspects}
    too_long = {row: length for row, length in lengths.items() if length > MAX_CHARACTERS}
    width, data = _longest(texts), content(texts)
    for character, entity in _ENTITIES.items():
        if character.encode() in data:
            texts = pc.replace_substring(texts, character, entity)
    unusual = pc.match_substring_regex(texts, _UNUSUAL)
    styled = f' s="{style}"' if style else ""
    opening = f'{styled} t="inlineStr"><is>'
    xml = concatenated(opening + _TEXT, texts, "</t></is></c>")
    if unusual.true_count:
        runs = concatenated(opening, each(only(unusual, texts), _runs), "</is></c>")
        xml = pc.coalesce(runs, xml)
    return Cells(xml, width, too_long=too_long)


def _runs(text: str) -> str:
    """What XML forbids becomes `_x0001_`. Text that only looks so is cut in two runs, since
    readers do not agree on the escape for an underscore."""
    pieces = (
        _ILLEGAL.sub(lambda found: f"_x{ord(found[0]):04X}_", piece)
        for piece in _LOOKS_ESCAPED.split(text)
    )
    return "".join(f"<r>{_TEXT}{piece}</t></r>" for piece in pieces)
