"""When two values are equal, whatever types their ends gave them."""

from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.state.digests import canonical_json
from levada_toolkit import dates
from levada_toolkit.columns import Column, kind_of, meta_of
from levada_toolkit.forms import (
    as_json,
    as_text,
    as_typed,
    is_expanded,
    native_text,
    typed_field,
    whole,
    without_exponents,
)
from levada_toolkit.json import without_nulls
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import cast_or_null, each, rewritten, where, without_final_zeros

_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$"
_IN_JSON = lazy(r'"(?:[^"\\]|\\.)*+"|(-?\d++(?:\.\d+)?[eE][-+]?\d{1,3}\b|-0\.0+\b)|[\d.]+')
_SPARE_TIME = (
    (r"^(.{10}) ", r"\1T"),
    (r"Z$", ""),
    (r"^((?:.{11})?\d\d:\d\d)$", r"\1:00"),
    (r"\.0+$|(\.\d*[1-9])0+$", r"\1"),
    (r"T00:00:00$", ""),
)
_CLOCK = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
_WORDS = {"true": "1", "false": "0", "infinity": "inf", "-infinity": "-inf"}
_WORDS |= {word: word for word in ("nan", "inf", "-inf")}


class Comparison:
    """Of one field of two ends. Values travel as they are, and only unequal ones are respelt."""

    def __init__(self, *fields: pa.Field) -> None:
        typed = [typed_field(_own(field)) for field in fields]
        kinds = {kind_of(field) for field in typed if not meta_of(field).empty}
        # Beside a JSON file's value, a database's JSON is a value too, and not its text.
        forms = {meta_of(field).form or kind_of(field) + " column" for field in fields}
        self._is_unwrapped = forms == {"json", "json column"} and "json" in kinds
        self._is_json = self._is_unwrapped or any(map(_is_object, fields))
        self._is_text = kinds == {"text"}
        # A text column holds the source's own spelling, such as 1.234,50.
        self._is_spelt = "text" in kinds and not self._is_json
        self._is_alike = typed[0].type == typed[1].type and not pa.types.is_nested(typed[0].type)
        self._is_integer = pa.types.is_integer(typed[0].type) and self._is_alike
        self._singles = [field.type == pa.float32() and not self._is_alike for field in typed]
        self.has_spellings = not self._is_text and all(
            meta_of(field).guessed or kind_of(field) == "text" for field in typed
        )

    def verbatim(self) -> "Comparison":
        """By spelling, where both ends have kept one."""
        other = copy(self)
        if self.has_spellings:
            other._is_text = other._is_spelt = True
        return other

    def values(self, column: Column) -> pa.Array:
        if self._is_spelt:
            return as_text(column)
        if self._is_unwrapped:
            return without_nulls(as_json(column))
        if _is_object(column.field):
            return as_json(column)
        values = as_typed(whole(column)).values
        return values if self._is_alike and not self._is_json else native_text(values)

    def keys(self, values: pa.Array) -> pa.Array:
        """Equal exactly where the values are."""
        if self._is_integer or self._is_text:
            return values
        return by_value(native_text(values))

    def differ(self, source: pa.Array, target: pa.Array) -> pa.Array:
        unequal = pc.not_equal(source, target)
        if unequal.true_count and not self._is_text:
            doubted = unequal.fill_null(False)
            ends = [values.filter(doubted) for values in (source, target)]
            still = pc.not_equal(*map(self.keys, ends))
            if any(self._singles):  # A float of 4 bytes also equals its double.
                wide = map(_widened, ends, self._singles)
                still = pc.and_(still, pc.not_equal(*map(self.keys, wide)).fill_null(True))
            unequal = pc.replace_with_mask(unequal, doubted, still)
        return pc.coalesce(unequal, pc.xor(source.is_null(), target.is_null()))


def _widened(texts: pa.Array, is_single: bool) -> pa.Array:
    return cast_or_null(texts, pa.float32()).cast(pa.float64()) if is_single else texts


def _own(field: pa.Field) -> pa.Field:
    return field.with_type(pa.string()) if is_expanded(field) else field


def _is_object(field: pa.Field) -> bool:
    return bool(pa.types.is_struct(field.type))


def by_value(texts: pa.Array) -> pa.Array:
    """Each text in the one spelling of the number, time, boolean or JSON that it is."""
    for pattern, respell in (
        (f"(?i)^({'|'.join(_WORDS)})$", lambda part: each(part, lambda t: _WORDS[t.lower()])),
        (_NUMBER, _numbers),
        (f"^{dates.ISO}$|^{_CLOCK}$", _times),
        (r'^\s*[\[{"]', lambda part: each(part, _json)),
    ):
        if (found := pc.match_substring_regex(texts, pattern).fill_null(False)).true_count:
            texts = where(found, texts, respell)
    return texts


def _json(text: str) -> str:
    """A database may write out `1e-07`, and drop the sign of `-0.0`."""
    plain = _IN_JSON.sub(lambda m: f"{Decimal(m[1]) or 0:f}" if m[1] else m[0], text)
    return canonical_json(plain)


def _numbers(texts: pa.Array) -> pa.Array:
    return rewritten(without_final_zeros(without_exponents(texts)), "^-0$", "0")


def _times(texts: pa.Array) -> pa.Array:
    """In UTC, which a time without a zone is taken for: some engines keep instants so."""
    has_offset = pc.match_substring_regex(texts, r":\d\d(\.\d+)?[-+]")
    texts = where(has_offset, texts, lambda part: each(part, _in_utc))
    for pattern, replacement in _SPARE_TIME:
        texts = rewritten(texts, pattern, replacement)
    return texts


def _in_utc(text: str) -> str:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None)
        fraction = text[19:].replace("-", "+").partition("+")[0]  # Python cuts nanoseconds.
        return moment.isoformat(timespec="seconds") + fraction * fraction.startswith(".")
    return text
