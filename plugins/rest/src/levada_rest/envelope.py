"""Looks into a reply's JSON without decoding its records."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from levada.contract import Json
from levada_toolkit.json import encode
from levada_toolkit.paths import Steps

_ELEMENT = re.compile(rb"<(?:\w+:)?([\w.-]+)(?:\s[^<>]*)?>([^<>]*)</")
MAX_DEPTH = 5
_LISTED = 30
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def path_text(steps: Steps) -> str:
    """The path as a job would write it."""
    keys = [step for step in steps if isinstance(step, str)]
    if not all(keys) or re.search(r"[\[\]$]", "".join(keys)) or "." in "".join(keys[:-1]):
        return "$" + "".join(f"[{encode(step)}]" for step in steps)
    dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return dotted.removeprefix(".") or "$"


def members(raw: Any) -> dict[str, msgspec.Raw]:
    """The keys of a JSON object, each with its undecoded value; none for another value."""
    return _MEMBERS.decode(raw) if first_byte(raw) == b"{" else {}


def items(raw: Any) -> dict[int, msgspec.Raw]:
    return dict(enumerate(msgspec.json.decode(raw, type=list[msgspec.Raw])))


def first_byte(raw: Any) -> bytes:
    return bytes(memoryview(raw)[:1])


def branches(
    top: Mapping[Any, msgspec.Raw], skip: Steps = (), under: Steps = ()
) -> Iterator[tuple[Steps, msgspec.Raw]]:
    """Each value that is not an object, down to a few levels, except what lies at `skip`."""
    for key, raw in top.items():
        steps = (*under, key)
        if steps == skip:
            continue
        if first_byte(raw) == b"[" and skip[: len(steps)] == steps:
            yield from branches(items(raw), skip, steps)
        elif first_byte(raw) != b"{":
            yield steps, raw
        elif len(steps) < MAX_DEPTH:
            yield from branches(members(raw), skip, steps)


def contents(body: bytes) -> str:
    """A sentence that lists the paths in a reply, without their values."""
    try:
        top = members(msgspec.json.decode(body, type=msgspec.Raw))
        names = [
            path_text(s) + " (an array)" * (first_byte(raw) == b"[") for s, raw in branches(top)
        ]
    except (ValueError, RecursionError):
        return "The reply is not JSON."
    if body.lstrip().startswith(b"["):
        return "The reply is an array."
    listed = ", ".join((names or list(top))[:_LISTED]) + ", …" * (len(names) > _LISTED)
    return f"The reply has: {listed or 'no keys'}."


def truth(value: Json) -> bool | None:
    spelling = str(value).lower()
    return {"true": True, "1": True, "false": False, "0": False}.get(spelling)


def whole_number(value: Json) -> int | None:
    match = re.fullmatch(r"([0-9]{1,18})(\.0)?", str(value))
    return int(match[1]) if match else None


@lru_cache(maxsize=4096)
def plain(key: object) -> str:
    """A name in lower case, without its punctuation."""
    return re.sub(r"[^a-z0-9]", "", str(key).lower())


def lone_elements(content: bytes) -> dict[str, str]:
    """The texts that an XML reply holds only once, as it would a token or a total."""
    found = _ELEMENT.findall(content) if content[:64].lstrip().startswith(b"<") else []
    times = Counter(name for name, _ in found)
    return {
        name.decode(): html.unescape(text.decode(errors="replace").strip())
        for name, text in found
        if times[name] == 1
    }
