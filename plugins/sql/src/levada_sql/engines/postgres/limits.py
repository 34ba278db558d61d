"""What PostgreSQL would round or cut without a word, also inside another value."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import Column
from levada_sql.engines.postgres.nested import leaves
from levada_toolkit.columns import Column as Data
from levada_toolkit.fit import fit
from levada_toolkit.json import has_repeated_key
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import content, each, only

# Values that the server holds and Arrow does not.
_SPECIAL = r"^(?i:[-+]?infinity|nan|empty|24:00:00)$| BC$|^\d{5,}-"
_FRACTION_OF_A_MONTH = r"(?i)\.(?:[0-9]*[1-46-9]|[0134689]5|\d{2,}5)0* *y"
_PAIR = lazy(r'(?:"((?:[^"\\]|\\.)*)"|([^\s,"=]+))\s*=>\s*(?:"(?:[^"\\]|\\.)*"|[^\s,]*)', re.DOTALL)
# Their input wraps a number around, or makes 0 of a word.
_UNSIGNED = {"oid": pa.uint32(), "xid": pa.uint32(), "cid": pa.uint32(), "xid8": pa.uint64()}
_PAST_16383 = r"\d{6}|[2-9]\d{4}|1[7-9]\d{3}|16[4-9]\d\d|1639\d|1638[4-9]"
_ALTERED = {
    "time with time zone": r"^[\s\d:.]*(?i:[ap]m\s*)?$",  # It would get the session's zone.
    "tsvector": rf"^('[^']*'|[^'])*:[\dA-Da-d,]*?({_PAST_16383})",  # The last position it has.
    "tid": "-",
}


def _bare(item: Column) -> str:
    return item.base.rpartition(".")[2]  # An extension's type may come with its schema.


def _repeats_in_hstore(texts: pa.Array) -> pa.Array:
    def repeats(text: str) -> bool:
        keys = [quoted or bare for quoted, bare in _PAIR.findall(text)]
        return len(set(keys)) < len(keys)

    return each(texts, repeats, pa.bool_())


_REPEATS = {"jsonb": has_repeated_key, "hstore": _repeats_in_hstore}  # They keep one of them.


def tests(column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    if values.type == pa.string() and b"\0" in content(values):
        yield pc.match_substring(values, "\0"), "text without a NUL character"
    for leaf, texts, rows in leaves(column, values, lambda item: _bare(item) in _REPEATS):
        wrong = rows.filter(_REPEATS[_bare(leaf)](texts))
        yield pc.is_in(pa.arange(0, len(values)), wrong), "a value with no key twice in one object"
    expected = f"a value that {column.declared} holds unchanged"
    found = leaves(column, values, _may_change) if column.arrow is None else ()
    for leaf, texts, rows in found:
        wrong = rows.filter(_changed(leaf, texts))
        yield pc.is_in(pa.arange(0, len(values)), wrong), expected


def _finer(column: Column) -> str | None:
    """A pattern for more places than it keeps, where no Arrow type would notice them."""
    if not re.match(r"(numeric|time|timestamp|interval)\b", column.declared):
        return None
    given = re.search(r"[(,](-?\d+)\)", column.declared)
    if not given and column.base == "numeric":
        return None
    places = int(given[1]) if given else 6
    finer = [rf"\.\d{{{max(places, 0)}}}\d*[1-9]", r"\d[eE]-"]
    finer += [rf"[1-9]\d{{0,{-places - 1}}}(\D|$)"] if places < 0 else []
    return "|".join(finer + [_FRACTION_OF_A_MONTH] * column.base.startswith("interval"))


def _may_change(item: Column) -> bool:
    rounds = item.kind in ("integer", "decimal", "float", "date", "time", "timestamp")
    is_limited = item.length or item.size or item.base in _UNSIGNED | _ALTERED
    return bool((rounds and item.arrow) or is_limited or _finer(item))


def _changed(item: Column, texts: pa.Array) -> pa.Array:
    if item.size:
        return pc.greater(pc.binary_length(texts), item.size)
    if item.length:
        return pc.greater(pc.utf8_length(texts), item.length)
    wrong = pa.repeat(False, len(texts))
    if (item.places is not None or item.arrow is None) and (finer := _finer(item)):
        wrong = pc.match_substring_regex(texts, finer)
    if pattern := _ALTERED.get(item.base):
        wrong = pc.or_(wrong, pc.match_substring_regex(texts, pattern))
    if (arrow := _UNSIGNED.get(item.base, item.arrow)) is None:
        return wrong
    if item.base == "money":
        texts = pc.replace_substring_regex(texts, "[$,]", "")
    plain = only(pc.invert(pc.match_substring_regex(texts, _SPECIAL)), texts)
    fitted = fit(Data(pa.field(item.name, pa.string()), plain), arrow).column.values
    return pc.or_(wrong, pc.and_(plain.is_valid(), fitted.is_null()))
