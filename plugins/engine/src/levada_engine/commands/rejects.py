"""A run's rejects as a CSV file, for a person to correct."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from levada.errors import JobError
from levada.secrets import MASK
from levada_engine.commands.output import say
from levada_toolkit.strings import FORMULA

Rejects = Callable[[], Iterable[dict[str, Any]]]
_OWN = ("_position", "_reason", "_raw")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def csv_lines(rejects: Rejects) -> Iterator[str]:
    """The records' own fields, then where each was, why, and its text if it has no fields."""
    names: dict[str, None] = {}
    tables, masked = set(), 0
    for reject in rejects():
        tables.add(reject["table"])
        masked += MASK in (reject["raw"] or "")
        names |= dict.fromkeys(_fields(reject) or ())
    if len(tables) > 1:
        raise JobError(
            f"the rejects are of several tables: {', '.join(sorted(tables))}. Give --table."
        )
    if masked:
        say(f"Warning: {MASK} may stand for a secret in {masked:,} of these. Put the value back.")
    own = list(_OWN)
    while names.keys() & own:
        own = [f"_{name}" for name in own]
    yield "\ufeff" + ",".join(map(_cell, (*names, *own)))
    for reject in rejects():
        fields = _fields(reject)
        cells = [_text(fields[name]) if fields and name in fields else None for name in names]
        raw = reject["raw"] if fields is None else None
        yield ",".join(map(_cell, (*cells, reject["position"], reject["reason"], raw)))


def _fields(reject: dict[str, Any]) -> dict[str, msgspec.Raw] | None:
    with suppress(ValueError, RecursionError):
        fields = _FIELDS.decode(reject["raw"] or "")
        pairs = json.loads(reject["raw"], object_pairs_hook=list, parse_int=str)
        return fields if len(pairs) == len(fields) else None  # A repeated key would lose a value.
    return None


def _text(raw: msgspec.Raw) -> str | None:
    text = bytes(raw).decode()
    if text.startswith('"'):
        with suppress(ValueError):  # Half a character stays as JSON spells it.
            return msgspec.json.decode(text, type=str)
    return None if text == "null" else text


def _cell(text: str | None) -> str:
    if text is None:
        return ""
    if re.match(FORMULA, text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]|^$', text) else text
