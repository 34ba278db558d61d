"""One spelling for each value, and whether columns of text have several for any."""

import re
from contextlib import suppress
from functools import cached_property, lru_cache

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Column, kind_of
from levada_toolkit.dates import ISO
from levada_toolkit.forms import as_typed, native_text, typed_field, value_text, without_exponents
from levada_toolkit.json import as_array
from levada_toolkit.strings import content, shapes, where

_MOST_HELD = 1_000_000
_ZEROS = r"(?:(\.\d*[1-9])0*|(?:T00)?(?::00)*(?:\.0+)?)Z?$"  # At the end of a timestamp.
_UNUSUAL = r"[^-\d.]|\..*0$|^-?\.|\.$|^-0$"


def family(column: Column) -> str:
    """Columns of one family are compared by value, and others by how they are written."""
    kind = kind_of(typed_field(column.field))
    return "number" if kind in ("integer", "decimal", "float") else kind


def by_value(column: Column) -> pa.Array:
    """1.50 equals 1.5, and two spellings of an instant are equal; the text 007 is not 7."""
    kind = family(column)
    if kind in ("timestamp", "time"):
        return without_spare_zeros(native_text(as_typed(column).values))
    if kind == "number":
        texts = without_spare_zeros(without_exponents(value_text(column)))
        return pc.if_else(pc.equal(texts, "-0"), "0", texts) if b"-0" in content(texts) else texts
    return value_text(column)


def is_iso(texts: pa.Array) -> pa.Array:
    return pc.match_substring_regex(texts, f"^{ISO}$")


def as_instants(texts: pa.Array) -> pa.Array:
    """As in SQL, a date equals its midnight, and a time without an offset is in UTC."""

    def in_utc(part: pa.Array) -> pa.Array:
        with suppress(pa.ArrowInvalid):
            return native_text(part.cast(pa.timestamp("ns", "UTC")))
        return part

    def spelt(part: pa.Array) -> pa.Array:
        part = where(pc.match_substring_regex(part, ":.*[-+]"), part, in_utc)
        return pc.replace_substring_regex(pc.replace_substring(part, " ", "T"), _ZEROS, r"\1")

    return where(is_iso(texts), texts, spelt)


def without_spare_zeros(texts: pa.Array) -> pa.Array:
    if b"." not in content(texts):
        return texts
    return pc.replace_substring_regex(texts, r"(?:(\.\d*[1-9])0+|\.0+)(Z?)$", r"\1\2")


def canonical_json(texts: pa.Array) -> pa.Array:
    """Compact JSON with its keys in order, and one spelling for each string and number."""

    def rewritten(part: pa.Array) -> pa.Array:
        try:
            lines = _SORTED.encode_lines(_PLAIN.decode(as_array(part))).decode().split("\n")
        except (ValueError, RecursionError):
            return part
        own = pa.array(lines[:-1], pa.string())
        # An object that has a key twice would lose one of its values.
        return pc.if_else(pc.equal(*(pc.count_substring(t, '":') for t in (own, part))), own, part)

    return where(pc.match_substring_regex(texts, r'\\|":|^\[.*\d[.eE]'), texts, rewritten)


@lru_cache(maxsize=4096)
def _number(text: str) -> msgspec.Raw:
    if "e" in text.lower():
        text = without_exponents(pa.array([text]))[0].as_py()
    return msgspec.Raw(text.rstrip("0").rstrip(".") if "." in text else text)


_PLAIN, _SORTED = msgspec.json.Decoder(float_hook=_number), msgspec.json.Encoder(order="sorted")


class Spellings:
    """How a column of text spells its numbers or dates."""

    def __init__(self) -> None:
        self.field: pa.Field | None = None  # Settled over them, if they have one reading.
        self.styles: set[str] = set()  # Their shapes, whatever the length of a whole part.
        self.is_plain = True  # Whether all are numbers in their shortest spelling.
        self._held: list[pa.Array] | None = []  # None once they are too many.

    def add(self, texts: pa.Array) -> None:
        found = shapes(texts).to_pylist()
        self.styles.update(re.sub(r"^-?9+(?=\.9*$|$)", "", shape) for shape in found)
        if self.is_plain and self.styles - {""}:
            self.is_plain = not pc.match_substring_regex(texts, _UNUSUAL).true_count
        if self._held is not None:
            self._held.append(texts.unique())
            if sum(map(len, self._held)) > 2 * _MOST_HELD:
                texts = pa.concat_arrays(self._held).unique()
                self._held = [texts] if len(texts) <= _MOST_HELD else None

    def count(self) -> int:
        """About how many different ones there are."""
        return _MOST_HELD if self._held is None else max(map(len, self._held), default=0)

    @cached_property
    def own_pair(self) -> str:
        return respelt(self)

    @cached_property
    def pairs(self) -> pa.Table | None:
        """Each spelling with its value; None if they were too many to keep."""
        if self._held is None:
            return None
        texts = pa.concat_arrays(self._held).unique()
        values = by_value(Column(self.field, texts)) if self.field else texts
        return pa.table({"text": texts, "value": values})


def respelt(*columns: Spellings) -> str:
    """Two spellings of one value, for a message; empty if there are none."""
    styles = {style for each in columns for style in each.styles}
    has_offsets = any(re.search(r":.*[-+]", style) for style in styles)
    if all(each.is_plain for each in columns) or (len(styles) == 1 and not has_offsets):
        return ""
    if any(each.pairs is None for each in columns):
        return "two spellings such as 10 and 10.0"
    groups = pa.concat_tables(each.pairs for each in columns).group_by("value", use_threads=False)
    ends = groups.aggregate([("text", "min"), ("text", "max")])
    found = ends.filter(pc.field("text_min") != pc.field("text_max"))[:1].to_pylist()
    return '"{text_min}" and "{text_max}"'.format(**found[0]) if found else ""
