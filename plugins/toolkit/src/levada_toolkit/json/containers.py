"""Takes a column of JSON arrays or objects apart. Each item and member keeps its exact text."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate, chain
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.json.faults import repeated_keys
from levada_toolkit.json.text import as_array, begins, compact, from_values, unquote, without_nulls
from levada_toolkit.strings import content, each, only, where

_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SCALAR = r'(-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|true|false|null|"[^"\\,\x00-\x1f]*")'
_FLAT = rf"^\[({_SCALAR}(,{_SCALAR})*)?\]$"  # Each comma of such an array ends an item.


def valid_json(texts: pa.Array) -> pa.Array:
    """Without white space between the tokens, and null where a text is not JSON."""
    trimmed = pc.ascii_trim(texts, " \t\r\n")
    with suppress(ValueError, RecursionError):
        # A cell with several values, or with a part of one, would not come out as it went in.
        if from_values(_ARRAY.decode(as_array(trimmed))).equals(trimmed.fill_null("null")):
            return compact(trimmed)
    return each(texts, lambda text: _or_none(msgspec.json.format, text, indent=-1))


def value_texts(raw: pa.Array) -> pa.Array:
    """Of valid JSON: a string without its quotes, null for null, and any other value compact."""
    raw = compact(without_nulls(raw))
    return where(begins(raw, '"'), raw, unquote)


def items_of(texts: pa.Array) -> pa.Array:
    """For each text a list of its items' JSON; null where it is not a JSON array."""
    is_flat = pc.match_substring_regex(texts, _FLAT)
    texts = only(is_flat if not is_flat.false_count else _begins(texts, r"\["), texts)
    if is_flat.false_count:
        return _lists(arrays := _decoded(texts, _ARRAY), from_values([*_chained(arrays)]))
    inner = pc.binary_slice(texts.view(pa.binary()), 1, -1).view(pa.string())
    lists = pc.split_pattern(only(pc.not_equal(inner, ""), inner), ",")
    return pa.ListArray.from_arrays(lists.offsets, lists.values, mask=texts.is_null())


def members_of(texts: pa.Array) -> pa.Array:
    """For each text a map to its members' JSON; null if it is no object or repeats a key."""
    texts = only(_begins(texts, r"\{"), texts)
    objects = _decoded(texts, _OBJECT)
    keys = pa.array([*_chained(objects)], pa.string())
    values = from_values([*chain.from_iterable(map(dict.values, filter(None, objects)))])
    lists = _lists(objects, values)
    # Decoding drops a repeated key, and its quotes.
    texts = only(lists.is_valid(), texts)
    if content(texts).count(b'"') != 2 * len(keys) + content(values).count(b'"'):
        repeats = each(texts, lambda text: bool(repeated_keys(text.encode())), pa.bool_())
        if repeats.true_count:
            return members_of(only(pc.invert(repeats), texts))
    return pa.MapArray.from_arrays(lists.offsets, keys, values, mask=lists.is_null())


def member_named(objects: pa.Array, key: str) -> pa.Array:
    """Of what `members_of` gives; null where it is absent. Arrow's own look-up is far slower."""
    is_it = pc.equal(objects.keys, key)
    rows = pc.index_in(pa.arange(0, len(objects)), owners_of(objects).filter(is_it))
    return objects.items.filter(is_it).take(rows)


def owners_of(containers: pa.Array) -> pa.Array:
    """The row of each item or member, for what `items_of` or `members_of` gives."""
    rows = pa.ListArray.from_arrays(containers.offsets, pa.nulls(len(containers.values)))
    return pc.list_parent_indices(rows)


def _begins(texts: pa.Array, bracket: str) -> pa.Array:
    return pc.match_substring_regex(texts, rf"^\s*{bracket}")


def _decoded(texts: pa.Array, decoder: Any) -> list[Any]:
    cells = texts.view(pa.binary()).to_pylist()
    with suppress(ValueError, RecursionError):
        return [cell and decoder.decode(cell) for cell in cells]
    return [cell and _or_none(decoder.decode, cell) for cell in cells]


def _or_none(read: Callable[..., Any], text: Any, **options: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return read(text, **options)
    return None


def _chained(containers: Sequence[Any]) -> Any:
    return chain.from_iterable(filter(None, containers))


def _lists(containers: Sequence[Any], values: pa.Array) -> pa.Array:
    offsets = accumulate([len(one) if one else 0 for one in containers], initial=0)
    nulls = pa.array([one is None for one in containers], pa.bool_())
    return pa.ListArray.from_arrays(pa.array([*offsets], pa.int32()), values, mask=nulls)
