"""Paths into JSON: dotted (`content.DATA`, `data[-1].id`) or JSONPath (RFC 9535)."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from levada.errors import JobError, LevadaError
from levada_toolkit.json.faults import (
    duplicate_key_message,
    has_duplicate_key,
    repeated_keys_within,
)
from levada_toolkit.json.text import encode
from levada_toolkit.patterns import lazy

__all__ = ["Steps", "decode", "find", "find_raw", "member", "steps_of", "walk"]


Steps = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""
_DOTTED = lazy(r"([^.\[\]]+|(?=\[))(\[-?\d{1,9}\])*(\.[^.\[\]]+(\[-?\d{1,9}\])*)*")
_STEP = lazy(r"\[(-?\d+)\]|([^.\[\]]+)")
_EXACT = msgspec.json.Decoder(float_hook=Decimal)


class _Number(float):
    """A float for JSONPath's comparisons that still knows its digits."""

    def __init__(self, text: str) -> None:
        self.text = text


def decode(raw: Any) -> Any:
    """Python values with every digit: a number with a fraction is a Decimal."""
    return _EXACT.decode(raw)


def _is_jsonpath(path: str) -> bool:
    return path == "$" or path.startswith(("$.", "$["))


@lru_cache(maxsize=256)
def _query(path: str) -> Any:
    import jsonpath_rfc9535

    try:
        return jsonpath_rfc9535.compile(path)
    except (jsonpath_rfc9535.JSONPathError, ValueError, OverflowError, RecursionError) as error:
        raise JobError(f'"{path}" is not a valid JSONPath: {error}.') from None


@lru_cache(maxsize=1024)
def steps_of(path: str) -> Steps | None:
    """The keys and indexes of a path that leads to one place, else None. Raises JobError."""
    if path in ("", "$", "."):
        return ()
    if not _is_jsonpath(path):
        if not _DOTTED.fullmatch(path):
            raise JobError(f'"{path}" is not a path. Write it like data.items[0].id or $.data[*].')
        return tuple(int(index) if index else key for index, key in _STEP.findall(path))
    if re.fullmatch(r"\$(\.[A-Za-z_]\w*|\[-?\d{1,9}\])+", path):
        return steps_of(path[1:].removeprefix("."))
    query = _query(path)
    if not query.singular_query():
        return None
    selectors = [segment.selectors[0] for segment in query.segments]
    return tuple(each.name if hasattr(each, "name") else each.index for each in selectors)


def walk(raw: Any, steps: Steps) -> msgspec.Raw | None:
    """The JSON text at the end of `steps`, without decoding what lies beside the way."""
    found = msgspec.Raw(raw)
    for index, step in enumerate(steps):
        try:
            if isinstance(step, int):
                found = msgspec.json.decode(found, type=list[msgspec.Raw])[step]
                continue
            members = msgspec.json.decode(found, type=dict[str, msgspec.Raw])
        except (msgspec.ValidationError, IndexError):
            return None
        if step not in members:  # A key may hold dots itself, as `@odata.nextLink` does.
            return members.get(".".join(map(str, steps[index:])))
        found = member(found, members, step)
    return found


def member(raw: Any, members: dict[str, msgspec.Raw], key: str) -> msgspec.Raw:
    """The one value of a key in an object that was split into `members`."""
    if has_duplicate_key(raw, members, key):
        raise LevadaError(f"{duplicate_key_message([key])}.")
    return members[key]


def find_raw(raw: Any, path: str) -> msgspec.Raw | None:
    """The JSON text at a path, or None. A path that can match many gives an array of them."""
    steps = steps_of(path)
    if steps is not None:
        return walk(raw, steps)
    if keys := repeated_keys_within(bytes(raw)):
        raise LevadaError(
            f"{duplicate_key_message(keys)}. Use a path without filters, `*` or `..`."
        )
    document = msgspec.json.Decoder(float_hook=_Number).decode(raw)
    return msgspec.Raw(encode(_exact(_query(path).find(document).values())).encode())


def find(raw: Any, path: str) -> Any:
    """The value at a path in JSON text; None if it is null or missing."""
    found = find_raw(raw, path)
    return None if found is None else decode(found)


def _exact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_exact(item) for item in value]
    return msgspec.Raw(value.text) if isinstance(value, _Number) else value
