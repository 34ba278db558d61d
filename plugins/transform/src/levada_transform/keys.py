"""Keys as text that is equal exactly when the values are, whatever their types."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Column, kind_of, meta_of
from levada_toolkit.forms import (
    as_json,
    as_text,
    as_typed,
    children_of,
    native_text,
    simplified,
    typed_field,
    value_text,
    without_exponents,
)
from levada_toolkit.json import quote
from levada_toolkit.strings import concatenated, content, only, where
from levada_transform.strays import Mixture, Mixtures, mixture_of


def family(column: Column) -> str:
    """Columns of one family are compared by value, and others by how they are written."""
    kind = kind_of(typed_field(column.field))
    return "number" if kind in ("integer", "decimal", "float") else kind


def by_value(column: Column) -> pa.Array:
    """1.50 equals 1.5, and two spellings of an instant are equal; the text 007 is not 7."""
    kind = family(column)
    if kind in ("timestamp", "time"):
        return _without_spare_zeros(native_text(as_typed(column).values))
    if kind == "number":
        texts = _without_spare_zeros(without_exponents(value_text(column)))
        return pc.if_else(pc.equal(texts, "-0"), "0", texts) if b"-0" in content(texts) else texts
    return value_text(column)


def identity(column: Column, mixtures: Mixtures) -> pa.Array:
    """Like `by_value`, but within one column of mixed JSON the number 7 is not the string "7"."""
    if children := children_of(column):  # The order of an object's keys means nothing.
        members = with_nulls([identity(simplified(c), {}) for c in children], len(column.values))
        return only(as_text(column).is_valid(), members)
    meta = meta_of(column.field)
    mixed = meta.form == "json" and meta.profile and len(meta.profile.kinds) > 1
    if mixed:
        texts = as_json(column)
        is_number = pc.match_substring_regex(texts, r"^[-\d]")
        return where(is_number, texts, lambda part: _without_spare_zeros(without_exponents(part)))
    mixture = mixture_of(column.field, mixtures)
    return among_strays(column, mixture) if mixture and not mixture.is_spelt else by_value(column)


def among_strays(column: Column, mixture: Mixture) -> pa.Array:
    """Its numbers or dates by value, and its strays as they are."""
    texts = as_text(column)
    return pc.coalesce(by_value(mixture.typed(column)), texts) if mixture.figures else texts


def _without_spare_zeros(texts: pa.Array) -> pa.Array:
    if b"." not in content(texts):
        return texts
    return pc.replace_substring_regex(texts, r"(?:(\.\d*[1-9])0+|\.0+)(Z?)$", r"\1\2")


def combined(parts: Sequence[pa.Array]) -> pa.Array:
    """One key of several; null if any part is."""
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(quote, parts), ",")


def with_nulls(parts: Sequence[pa.Array], rows: int) -> pa.Array:
    """One key of several. As in SQL's DISTINCT, one null is like another, and unlike any text."""
    return concatenated(pa.repeat("", rows), *(quote(part).fill_null(",") for part in parts))


def described(columns: Sequence[Column], rows: Sequence[int]) -> list[str]:
    """The keys of some rows, for messages."""
    indices = pa.array(rows, pa.int64())
    texts = [as_text(Column(field, values.take(indices))).to_pylist() for field, values in columns]
    return [
        ", ".join(
            f"{column.field.name} = {'null' if text is None else _shown(text)}"
            for column, text in zip(columns, row, strict=True)
        )
        for row in zip(*texts, strict=True)
    ]


def _shown(text: str) -> str:
    return f'"{text}"' if len(text) <= 200 else f'"{text[:200]}..."'
