"""Arrow columns as the values that SQLite stores."""

import json
from base64 import b64decode
from collections.abc import Iterator, Sequence
from decimal import Decimal
from math import nan
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import Column, largest, text_of, unscaled
from levada_sql.engines.sqlite.types import (
    is_wrapped,
    keeps_text,
    maybe_inexact,
    number_of,
    would_round,
)
from levada_toolkit.json import as_array
from levada_toolkit.strings import each

BLOB_KEY = "base64"  # A blob among other values travels as {"base64": "..."}.
_ROWS_AT_ONCE = 256
_EXACT_BELOW = 10**15
_NUMBER_LIKE = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"


def stored(column: Column, values: pa.Array) -> pa.Array | list[Any]:
    """A list only if they are of several types, as Python's objects take much room."""
    found: list[Any]
    if is_wrapped(column):
        found = json.loads(as_array(values), object_hook=lambda blob: b64decode(blob[BLOB_KEY]))
        return found
    if _is_exact_number(column, values):
        if (floats := _floats(values)) is not None or (floats := _long_floats(values)) is not None:
            return floats
        return [text and number_of(text) for text in text_of(values).to_pylist()]
    if pa.types.is_floating(values.type):
        if values.type == pa.float32():  # Through text, so that 0.1 stays 0.1.
            values = values.cast(pa.string()).cast(pa.float64())
        if not (nans := pc.indices_nonzero(pc.is_nan(values)).to_pylist()):
            return values
        found = values.to_pylist()
        for row in nans:
            found[row] = "NaN"  # As a number, SQLite would make it null.
        return found
    if pa.types.is_boolean(values.type):
        return values.cast(pa.int8())
    is_text = pa.types.is_temporal(values.type) or pa.types.is_decimal(values.type)
    return text_of(values) if is_text or values.type == pa.uint64() else values


def by_row(columns: Sequence[Any], rows: int) -> Iterator[list[Any]]:
    """The values of so many rows at a time, made just before they are used: that is quickest."""
    width, step = len(columns), rows * -(-_ROWS_AT_ONCE // rows)
    for start in range(0, size := len(columns[0]), step):
        flat: list[Any] = [None] * (width * min(step, size - start))
        for index, values in enumerate(columns):
            flat[index::width] = _bound(values[start : start + step])
        if step == rows:
            yield flat
        else:
            yield from (flat[at : at + rows * width] for at in range(0, len(flat), rows * width))


def _bound(values: pa.Array | list[Any]) -> list[Any]:
    """Python binds None ten times as slowly as NaN, which SQLite stores as null too."""
    if isinstance(values, list):
        return values
    found: list[Any] = values.to_pylist()
    if values.null_count * 16 > len(found):
        return [nan if value is None else value for value in found]
    return found


def limits(column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    """Columns of a numeric affinity convert any text that looks like a number."""
    if keeps_text(column):
        return
    if _is_exact_number(column, values):
        if not column.fresh and _floats(values) is None:
            inexact = each(maybe_inexact(values), would_round, pa.bool_())
            yield inexact, "a number that SQLite holds exactly (15 digits, or a 64-bit integer)"
    elif values.type == pa.string() and column.kind in ("text", "json"):
        plain = pc.match_substring_regex(values, r"^(0|-?[1-9]\d{0,17})$")
        changed = pc.and_not(pc.match_substring_regex(values, _NUMBER_LIKE), plain)
        yield changed, f"text that a {column.declared} column would not turn into a number"


def _is_exact_number(column: Column, values: pa.Array) -> bool:
    """Whether these are numbers to store as such, which may have more digits than SQLite."""
    if column.verbatim or (keeps_text(column) and column.base):
        return False
    as_text = values.type == pa.string() and column.kind in ("integer", "decimal", "float")
    return bool(as_text or pa.types.is_decimal(values.type) or values.type == pa.uint64())


def _floats(values: pa.Array) -> pa.Array:
    """None unless all of them are short enough to be sure of."""
    digits = unscaled(values)
    if digits is None or not 0 < values.type.scale <= 22:
        return None
    if largest(digits) >= _EXACT_BELOW:
        return None
    # Both sides are exact, so this gives the nearest float, which Arrow's own cast may miss.
    return pc.divide(digits.cast(pa.float64()), float(10**values.type.scale))


def _long_floats(values: pa.Array) -> pa.Array:
    """Of decimals that have passed `limits`. None if one may be an integer that a float rounds."""
    if not pa.types.is_decimal(values.type) or values.type.scale <= 0:
        return None
    floats = values.cast(pa.string()).cast(pa.float64())
    return floats if (pc.max(pc.abs(floats)).as_py() or 0) < _EXACT_BELOW else None


def parameter(value: Any) -> Any:
    """A job's parameter as a value that can be bound."""
    if isinstance(value, Decimal) or (isinstance(value, int) and abs(value) >= 2**63):
        return number_of(str(value))
    return value if value is None or isinstance(value, int | float) else str(value)
