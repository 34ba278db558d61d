"""Whole columns as the text and numbers that servers take."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database.model import ANY_DECIMAL
from levada_toolkit.forms import native_text
from levada_toolkit.strings import content, side_by_side, without_final_zeros

_TAB_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def text_of(values: pa.Array) -> pa.Array:
    texts = native_text(values)
    return without_final_zeros(texts) if values.type == ANY_DECIMAL else texts


def unscaled(values: pa.Array) -> pa.Array:
    """The digits of each decimal as an integer, or None if some are too many for 64 bits."""
    if not pa.types.is_decimal128(values.type) or values.type.scale < 0:
        return None
    digits = values.view(pa.decimal128(values.type.precision, 0))
    # Asked first, as a cast that fails takes many times as long as one that works.
    return digits.cast(pa.int64()) if largest(digits) < 2**63 else None


def largest(integers: pa.Array) -> int:
    """The greatest size among them, whatever its sign."""
    return max(abs(int(bound.as_py() or 0)) for bound in pc.min_max(integers).values())


def escaped(texts: pa.Array, escapes: Mapping[str, str]) -> pa.Array:
    data = content(texts)
    for character, escape in escapes.items():
        if character.encode() in data:
            texts = pc.replace_substring(texts, character, escape)
    return texts


def tab_separated(columns: Sequence[pa.Array]) -> bytes:
    """The format that PostgreSQL's COPY and MySQL's LOAD DATA share."""
    cells = [escaped(texts, _TAB_ESCAPES) for texts in columns]
    cells[-1] = pc.binary_join_element_wise(cells[-1].fill_null("\\N"), "", "\n")
    rows = side_by_side(cells, "\t", null_handling="replace", null_replacement="\\N")
    return content(rows)
