"""Keys as text that is equal exactly when the values are, whatever their types."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Column, meta_of
from levada_toolkit.forms import (
    as_json,
    as_text,
    children_of,
    simplified,
    without_exponents,
)
from levada_toolkit.json import quote
from levada_toolkit.strings import content, only, side_by_side, where
from levada_transform.spellings import by_value, canonical_json, family, without_spare_zeros
from levada_transform.strays import Mixture, Mixtures, mixture_of, refuse_respelt

_MARK = "\x01"  # With the next character, it stands for a separator, a null or itself.


def is_costly(column: Column) -> bool:
    """Whether its `identity` has to parse objects or arrays."""
    if children := children_of(column):
        return any(map(is_costly, children))
    return family(column) == "json"


def identity(column: Column, mixtures: Mixtures) -> pa.Array:
    """Like `by_value`, but within one column of mixed JSON the number 7 is not the string "7"."""
    if children := children_of(column):  # The order of an object's keys means nothing.
        members = with_nulls([identity(simplified(c), {}) for c in children], len(column.values))
        return only(as_text(column).is_valid(), members)
    meta = meta_of(column.field)
    mixed = meta.form == "json" and meta.profile and len(meta.profile.kinds) > 1
    if mixed or family(column) == "json":
        texts = canonical_json(as_json(column))
        is_number = pc.match_substring_regex(texts, r"^[-\d]")
        return where(is_number, texts, lambda part: without_spare_zeros(without_exponents(part)))
    mixture = mixture_of(column.field, mixtures)
    if mixture and (mixture.is_spelt or mixture.is_doubtful):
        refuse_respelt([mixture])
    return among_strays(column, mixture) if mixture and not mixture.is_spelt else by_value(column)


def among_strays(column: Column, mixture: Mixture) -> pa.Array:
    """Its numbers or dates by value, and its strays as they are."""
    texts = as_text(column)
    return pc.coalesce(by_value(mixture.typed(column)), texts) if mixture.figures else texts


def combined(parts: Sequence[pa.Array]) -> pa.Array:
    """One key of several; null if any part is."""
    return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(quote, parts), ",")


def with_nulls(parts: Sequence[pa.Array], rows: int) -> pa.Array:
    """One key of several. As in SQL's DISTINCT, one null is like another, and unlike any text."""
    escaped = [
        pc.replace_substring(part, _MARK, _MARK + "e") if _MARK.encode() in content(part) else part
        for part in parts
    ] or [pa.repeat("", rows)]
    return side_by_side(escaped, _MARK + ",", null_handling="replace", null_replacement=_MARK + "n")


def may_repeat(key: str, table: str) -> str:
    """A condition that holds for every key that comes twice. Only those rows need sorting."""
    return f"hash({key}) IN (SELECT hash({key}) FROM {table} GROUP BY ALL HAVING count(*) > 1)"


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
