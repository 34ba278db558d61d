"""Turns a column of cells into Arrow: plain where its cells are alike, exact JSON where not."""

import datetime as dt
from collections.abc import Collection, Sequence
from contextlib import suppress
from types import NoneType
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CellError

from levada_excel.grid import DIGITS
from levada_excel.sheet import Sheet, is_blank
from levada_toolkit.columns import Column, json_field, marked, meta_of
from levada_toolkit.forms import as_json, native_text, number_json, without_exponents
from levada_toolkit.json import quote
from levada_toolkit.strings import where

_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    float: pa.float64(),
    dt.date: pa.date32(),
    dt.datetime: pa.timestamp("us"),
    dt.time: pa.time64("us"),
    dt.timedelta: pa.duration("ms"),
}
_MOMENTS: set[type] = {dt.date, dt.datetime}


class Converted(NamedTuple):
    column: Column  # Still unnamed.
    errors: dict[int, str]  # What each cell without a usable value holds instead, by record.
    first_text: int | None = None  # The first record with text among cells of other kinds.


def column_from(
    sheet: Sheet,
    column: int,
    rows: Sequence[int],
    values: Sequence[Any],
    nulls: Collection[str],
    is_figure: bool = False,
) -> Converted:
    """A column that is declared a number or a date has one form, whatever cells a sheet has."""
    if not (is_figure or nulls):
        return _converted(sheet, column, rows, values, sheet.types(column, rows) - {NoneType})
    values = [None if is_blank(cell) else cell for cell in values] if is_figure else values
    values = _without(values, nulls) if nulls else values
    found = _converted(sheet, column, rows, values, _kinds(values))
    if is_figure:
        return found._replace(column=Column(json_field("", typed_in=True), as_json(found.column)))
    return found


def _converted(
    sheet: Sheet, column: int, rows: Sequence[int], values: Sequence[Any], kinds: set[type]
) -> Converted:
    if column in sheet.instants and kinds & _MOMENTS:
        return Converted(_instants(values), {})
    errors = {}
    if CellError in kinds:
        errors = {at: cell.value for at, cell in enumerate(values) if type(cell) is CellError}
        values = [None if type(cell) is CellError else cell for cell in values]
        kinds.remove(CellError)
    # Among numbers or dates, the "" of a formula or a stray space stands for no value.
    first_text = None
    if str in kinds and len(kinds) > 1:
        first_text = next((at for at, v in enumerate(values) if type(v) is str and v.strip()), None)
        if first_text is None:
            values = [None if type(cell) is str else cell for cell in values]
            kinds.remove(str)
    if dt.time in kinds:
        values = sheet.with_early_dates(values, rows, column)
        kinds = _kinds(values)
    if kinds == {float}:
        numbers = pa.array(values, pa.float64())
        if pc.max(pc.abs(numbers)).as_py() < 10**DIGITS:
            return Converted(_numbers(numbers, sheet.as_written), errors)
    if float in kinds and any(type(cell) is float and abs(cell) >= 10**DIGITS for cell in values):
        values = sheet.with_long_integers(values, rows, column)
        kinds = _kinds(values)
    return Converted(_column(values, kinds, sheet.as_written), errors, first_text)


def is_text(column: Column) -> bool:
    return column.field.type == pa.string() and meta_of(column.field).form is None


def text_of(value: Any) -> str:
    """One cell as text, for a header or a reject."""
    if value is None or type(value) is str:
        return value or ""
    if type(value) is CellError:
        return value.value
    return str(_texts([value], type(value))[0].as_py())


def _kinds(values: Sequence[Any]) -> set[type]:
    return set(map(type, values)) - {NoneType}


def _without(values: Sequence[Any], nulls: Collection[str]) -> list[Any]:
    numbers = set()
    for text in nulls:
        with suppress(ValueError):
            numbers.add(float(text))

    def is_null(cell: Any) -> bool:
        if type(cell) in (float, int):
            return cell in numbers
        return (cell.value if type(cell) is CellError else cell) in nulls

    return [None if is_null(cell) else cell for cell in values]


def _plain(values: pa.Array) -> Column:
    return Column(marked(pa.field("", values.type), inferred=True), values)


def _numbers(numbers: pa.Array, exact: bool) -> Column:
    if not pc.equal(pc.floor(numbers), numbers).false_count:
        return _plain(numbers.cast(pa.int64()))
    return Column(json_field(""), number_json(_number_texts(numbers, exact)))


def _number_texts(numbers: pa.Array, exact: bool) -> pa.Array:
    """At Excel's digits, unless those beyond are `exact` data and not the noise of a formula."""

    def rounded(texts: pa.Array) -> pa.Array:
        floats = texts.cast(pa.float64()).to_pylist()
        return pa.array(list(map(f"%.{DIGITS}g".__mod__, floats)), pa.string())

    shortest = pc.add(numbers, 0.0).cast(pa.string())  # The sum has no negative zero.
    long = pc.greater(pc.binary_length(shortest), DIGITS)
    return without_exponents(shortest if exact else where(long, shortest, rounded))


def _texts(values: Sequence[Any], kind: type, exact: bool = False) -> pa.Array:
    """The text of cells that are all of one kind or None."""
    if kind is int:
        return pa.array([None if cell is None else str(cell) for cell in values], pa.string())
    array = pa.array(values, _TYPES[kind])
    return _number_texts(array, exact) if kind is float else native_text(array)


def _column(values: Sequence[Any], kinds: set[type], exact: bool) -> Column:
    if not kinds:
        return Column(pa.field("", pa.null()), pa.nulls(len(values)))
    if kinds <= _MOMENTS and dt.datetime in kinds:
        return _plain(_moments(values, kinds))
    if len(kinds) == 1 and not kinds & {float, int}:
        return _plain(pa.array(values, _TYPES[next(iter(kinds))]))
    # Without a number or a boolean it is all text, and must not be taken for dates later.
    as_json = bool(kinds & {float, int, bool})
    parts = []
    for kind in kinds:
        texts = _texts([cell if type(cell) is kind else None for cell in values], kind, exact)
        if as_json and kind is not bool:
            texts = number_json(texts) if kind in (float, int) else quote(texts)
        parts.append(texts)
    texts = pc.coalesce(*parts)
    return Column(json_field(""), texts) if as_json else _plain(texts)


def _instants(values: Sequence[Any]) -> Column:
    """What no cell could hold is among them as ISO 8601 text."""
    cells = [None if type(cell) is str else cell for cell in values]
    moments = _moments(cells, _MOMENTS).cast(pa.timestamp("us")).view(pa.timestamp("us", "UTC"))
    texts = pa.array([cell if type(cell) is str else None for cell in values], pa.string())
    return Column(json_field(""), quote(pc.coalesce(texts, native_text(moments))))


def _moments(values: Sequence[Any], kinds: set[type]) -> pa.Array:
    """Timestamps, or dates if each is a midnight. calamine gives most midnights as dates."""
    if dt.date in kinds:
        midnight = dt.time()
        values = [dt.datetime.combine(v, midnight) if type(v) is dt.date else v for v in values]
    moments = pa.array(values, _TYPES[dt.datetime])
    days = moments.cast(pa.date32())
    return days if days.cast(moments.type).equals(moments) else moments
