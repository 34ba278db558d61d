"""Finds and explains what keeps JSON from being a record, such as a repeated key."""

import json
import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.json.syntax import syntax_fault
from levada_toolkit.json.text import as_array, encode
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import content

_AT_ONCE = 250
_ADVICE = {
    rb"\Z": " The file may be incomplete.",
    rb"/[/*]|#": " Remove the comment.",
    rb"```": " Remove the code fence.",
    rb"NaN|-?Infinity": " JSON has no NaN or Infinity; write null or a string.",
    rb"[\]}]": " Look for a comma after the last item.",
    rb"'": " Strings need double quotes.",
}
_ESCAPE = lazy(rb"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))")
_HIDDEN = lazy(rb"\xff(?=u[dD][89a-fA-F])")
_BEFORE_VALUE = lazy(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')
_SHORTEST_MEMBER = len('"":0,')
_PAIRS = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str.encode, parse_float=str.encode)


def advice_at(data: bytes, offset: int) -> str:
    """What to do about a syntax error here, if it is a common one."""
    start = data[offset : offset + 9]
    return next((advice for sign, advice in _ADVICE.items() if re.match(sign, start)), "")


def why_no_object(piece: bytes, error: Exception) -> str:
    _, reason, offset = syntax_fault(error)
    if offset is None:
        return lone_surrogate(piece) or f"not a JSON object ({reason})"
    advice = advice_at(piece, offset) if offset < len(piece) else ""
    said = f"not a JSON object ({reason} at byte {offset}).{advice}"
    return lone_surrogate(piece) or said.removesuffix(".")


def hide_lone_surrogates(data: bytes) -> bytes:
    """JSON of the same length that msgspec can split, though not decode where one stood.

    The backslash of each becomes a byte that UTF-8 lacks. `Shredder.records` rejects its record.
    """
    return _ESCAPE.sub(lambda found: b"\xff" + found[1] if found[1] else found[0], data)


def unhidden(data: bytes) -> bytes:
    return _HIDDEN.sub(rb"\\", data)


def lone_surrogate(data: bytes) -> str | None:
    """What to say of the first half of a character in JSON text, if there is any."""
    half = next((found[0].decode() for found in _ESCAPE.finditer(data) if found[1]), None)
    return half and f"a string holds {half}, a lone surrogate: half of a character, and not text"


def repeated_keys(record: bytes) -> list[str]:
    """The keys of an object that have several different values."""
    return _repeated(_PAIRS.decode(record.decode()))


def has_duplicate_key(raw: Any, members: Mapping[str, Any], key: str) -> bool:
    """Whether an object, split into `members`, had another value for this key.

    Decoding it all is needed only if the members, one after another, do not make up its text.
    """
    text, at = memoryview(raw), 0
    for value in map(bytes, members.values()):
        if not (before := _BEFORE_VALUE.match(text, at)):
            break
        at = before.end() + len(value)
        if bytes(text[before.end() : at]) != value:
            break
    else:
        if bytes(text[at:]).strip() == b"}":
            return False
    return key in repeated_keys(unhidden(bytes(text)))


def repeated_keys_within(document: bytes) -> list[str]:
    """Like `repeated_keys`, for the objects at any depth."""
    found: list[str] = []

    def checked(pairs: list[tuple[str, object]]) -> object:
        found.extend(_repeated(pairs))
        return tuple(pairs)

    json.loads(
        unhidden(document), object_pairs_hook=checked, parse_int=str.encode, parse_float=str.encode
    )
    return found


def has_repeated_key(texts: pa.Array) -> pa.Array:
    """Which JSON texts have an object, at any depth, with several values for one key."""
    suspects = texts.filter(pc.match_substring(texts, ":"))
    # A few at a time stay in the processor's cache, and spare the others a close look.
    parts = (suspects[start : start + _AT_ONCE] for start in range(0, len(suspects), _AT_ONCE))
    left = (text for part in parts if not _keeps_all_keys(part) for text in part.to_pylist())
    wrong = list(filter(_repeats_key, dict.fromkeys(left)))
    return pc.is_in(texts, pa.array(wrong, texts.type)) if wrong else pa.repeat(False, len(texts))


def _keeps_all_keys(texts: pa.Array) -> bool:
    """Decoding would drop a repeated key, and its quotes."""
    with suppress(ValueError, RecursionError):
        document = as_array(texts)
        again = msgspec.json.encode(msgspec.json.decode(document))
        return again.count(b'"') == document.count(b'"') and b"\\u0022" not in document
    return False


def _repeats_key(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(repeated_keys_within(text.encode()))
    return False


def duplicate_key_message(keys: Sequence[str]) -> str:
    return f"an object has the key {encode(keys[0])} twice, with different values"


def _repeated(pairs: Sequence[tuple[str, object]]) -> list[str]:
    first: dict[str, object] = {}
    return [key for key, value in pairs if first.setdefault(key, value) != value]


def is_all_there(data: bytes, rows: int, columns: Mapping[str, pa.Array]) -> bool:
    """Whether the columns surely hold every member of the objects that they were cut from.

    Without white space the lengths tell. With it, each key accounts for two of the quotes.
    """
    counts = {key: rows - raw.null_count for key, raw in columns.items()}
    names = sum(count * (len(key.encode()) + len('"":,')) for key, count in counts.items())
    least = names + sum(map(_size, columns.values())) + rows * len("{,") - 1
    if len(data) - least < _SHORTEST_MEMBER:
        return True
    in_values = sum(content(raw).count(b'"') for raw in columns.values())
    return data.count(b'"') == in_values + 2 * sum(counts.values())


def _size(texts: pa.Array) -> int:
    ends = (texts.offset, texts.offset + len(texts))
    first, last = (struct.unpack_from("i", texts.buffers()[1], 4 * end)[0] for end in ends)
    return int(last - first)
