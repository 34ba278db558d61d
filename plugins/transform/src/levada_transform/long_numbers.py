"""Numbers with more digits than DuckDB's decimals hold, or than its JSON functions keep."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_toolkit.columns import Column, kind_of
from levada_toolkit.forms import as_text, typed_field

_PARTS = r"regexp_extract(x, '^-?(\d*)\.?(\d*)(?:[eE]([-+]?\d+))?$', ['w', 'f', 'e'])"
_DIGITS = f"{_PARTS}.w || {_PARTS}.f"
# By way of VARIANT, the conversion counts as one that was asked for.
_EXPONENT = f"coalesce(nullif({_PARTS}.e, '')::VARIANT::BIGINT, 0)"
_POWER = f"5000000000000 + length(ltrim({_DIGITS}, '0')) - length({_PARTS}.f) + {_EXPONENT}"
_SIZE = f"({_POWER})::VARCHAR || trim({_DIGITS}, '0')"
# Text that sorts as the number `x` does: its sign, its power of ten, and then its digits.
SORTABLE = f"""CASE
    WHEN {_DIGITS} = '' THEN NULL
    WHEN trim({_DIGITS}, '0') = '' THEN '1'
    WHEN x[1] = '-' THEN '0' || translate({_SIZE}, '0123456789', '9876543210') || '~'
    ELSE '2' || {_SIZE} END"""


def is_too_wide(field: pa.Field) -> bool:
    """Whether its numbers are text in SQL."""
    typed = typed_field(field)
    if kind_of(typed) not in ("integer", "decimal") or pa.types.is_integer(arrow := typed.type):
        return False
    return not (pa.types.is_decimal128(arrow) and 0 <= arrow.scale <= arrow.precision)


def refuse_long_fractions(column: Column) -> None:
    """Within JSON text that SQL takes apart, which reads each fraction as a float."""
    texts = as_text(column)
    texts = texts.filter(pc.match_substring_regex(texts, r"(?s)^\s*[\[{].*[\d.]{17}"))
    bare = pc.replace_substring_regex(texts, r'"(?:[^"\\]|\\.)*"', "")
    found = pc.split_pattern_regex(bare, r"[\s,:\[\]{}]+").flatten()
    found = found.filter(pc.match_substring_regex(found, r"^-?\d+\.\d+([eE][-+]?\d+)?$"))
    respelt = pc.not_equal(found.cast(pa.float64()).cast(pa.string()), found)
    for text in found.filter(respelt).unique().to_pylist():
        # A float that was printed with spare digits is the same float afterwards.
        printed = f"{float(text):.{len(Decimal(text).as_tuple().digits) - 1}e}"
        if Decimal(text) not in (Decimal(printed), Decimal(repr(float(text)))):
            raise LevadaError(
                f'"{column.field.name}" holds {text[:200]}, which SQL\'s JSON functions would '
                "round. Take its values out with `explode`, or with `select` and a `path`."
            )
