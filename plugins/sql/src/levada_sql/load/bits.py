"""MySQL gives a BIT as an integer, and other engines as its digits."""

import re
from collections.abc import Callable
from functools import partial

import pyarrow as pa

from levada_sql.database import Column
from levada_toolkit.columns import kind_of, meta_of
from levada_toolkit.strings import each

_BITS = re.compile(r"\w+:bit(?: varying)?(?:\((\d+)\))?", re.IGNORECASE)


def converter(field: pa.Field, column: Column) -> Callable[[pa.Array], pa.Array] | None:
    """From one engine's bits to another's; None for any other pair."""
    source = _BITS.fullmatch(meta_of(field).native or "")
    if not source or column.base not in ("bit", "bit varying"):
        return None
    if (kind_of(field), column.kind) == ("integer", "text"):
        return partial(_digits, int(source[1] or 1))
    return _numbers if (kind_of(field), column.kind) == ("text", "integer") else None


def _digits(width: int, numbers: pa.Array) -> pa.Array:
    return each(numbers, lambda number: f"{number:0{width}b}", pa.string())


def _numbers(digits: pa.Array) -> pa.Array:
    # Anything but bits, or too many of them, is left for the server to refuse.
    def number(text: str) -> str:
        return str(int(text, 2)) if re.fullmatch("0*[01]{1,64}", text) else f"b{text}"

    return each(digits, number)
