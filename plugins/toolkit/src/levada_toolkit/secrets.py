"""Which values are secrets, by their names or their place in a web address.

A value is hidden in one of two ways. `conceal` also leaves it out of a job's stored keys, so that
a new password is the same job. `mask` only hides it from view: `appid=440` or a URL's path may be
a credential, but may as well say which records are meant, so it goes on telling jobs apart.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote_plus

from levada.secrets import conceal, gathered
from levada_toolkit.patterns import lazy

__all__ = ["LEFT_OUT_OF_KEYS", "hide", "is_secret_name", "mask", "mask_in_address", "only_these"]

LEFT_OUT_OF_KEYS = lazy(
    r"(?i)(passw(or)?d|pwd|secret|(?<!page.)(?<!page)token|(api|access|secret|subscription).?key"
    r"|^key|^sig|^auth|authorization|cookie|signature|credentials?)$"
)
"""The secret names whose values no stored key depends on. Another pattern would orphan state."""
_PARAMETERS_LEFT_OUT = lazy(r"(?i)passw|secret|token|api_?key")

# These three see a name as its words in lower case, joined by "_".
_ENDS_SO = lazy(
    r"(^|_)(pass(_?(code|phrase))?|auth|authentication|jwt|bearer|otp|[cx]srf|hmac"
    r"|(access_?key|app|session)_?id|app_?code|connection_?string"
    r"|(account|admin|app|application|auth|ca|client|consumer|developer|encryption|licen[cs]e"
    r"|master|private|service|session|shared|signing|user)_?key)$|^(pin|pw|sid|sign|session)$"
)
_IN_HEADER = lazy(
    r"^x_.*(auth(?!ors?(_|$)|ority)|token|secret|session|key(?!word)|[cx]srf|passw|sign$)"
)
_ORDINARY = lazy(r"(page|sort|partition|idempotency)_?(token|key)$")
_WORD = lazy(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")

_ORIGIN = lazy(r"([^/?]*://[^/?]*)?")
_GENERATED = lazy(r"(?=.*[A-Za-z])(?=.+[A-Z]|.*\d)[\w.~+=%-]{6,}|[\w~+=%-]{20,}")
_SHORTEST_WORD = 8


def is_secret_name(name: str) -> bool:
    """Whether a header, parameter, variable or option of this name holds a secret.

    The last words decide, in any spelling: `pwd`, `DB_PASS`, `user[apiKey]` and `X-Auth-Key` do;
    `page_token`, `sort_key`, `author` and `keys` do not.
    """
    last = name.rstrip("]").rpartition("[")[2]  # A form spells nesting as user[password].
    words = "_".join(_WORD.findall(last)).lower()
    if LEFT_OUT_OF_KEYS.search(name):
        return True
    if _ORDINARY.search(words) or name.startswith("page["):
        return False
    # A header of the API's own names no field, so any mention counts.
    in_header = last[1:2] == "-" and _IN_HEADER.search(words)
    return bool(LEFT_OUT_OF_KEYS.search(words) or _ENDS_SO.search(words) or in_header)


def hide(name: str, value: object, parameter: bool = False) -> None:
    """Keep a value out of all output if its name is a secret's. `parameter` is for a job's own."""
    if not (isinstance(value, str | int) and is_secret_name(name)) or "$token" in str(value):
        return
    keyless = LEFT_OUT_OF_KEYS.search(name) and (not parameter or _PARAMETERS_LEFT_OUT.search(name))
    for text in (str(value), re.sub(r"(?i)^(bearer|basic|token|appcode) +", "", str(value))):
        if keyless:
            conceal(text)
        elif text.lower() not in ("true", "false"):
            mask(text)


def mask(text: str) -> None:
    """Keep a text out of all output, while it still tells one job from another."""
    with only_these(set()):
        conceal(text)


def mask_in_address(before: str, text: str) -> None:
    """Hide what a variable adds to a web address after its host, as a webhook's path is its key.

    What looks generated is hidden wherever it turns up. A plain word is hidden only beside its
    neighbour, or a path `/orders` would take that word out of every message.
    """
    address = before + text
    origin = len(_ORIGIN.match(address)[0])  # type: ignore[index]
    start = max(origin, len(before))
    path, _, query = address[start:].partition("?")
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if _GENERATED.fullmatch(value):
            mask(value)
            mask(unquote_plus(value))
        elif len(value) >= _SHORTEST_WORD and not is_secret_name(name):
            mask(pair)
    lead, path = address[:start] + path[: len(path) - len(path.lstrip("/"))], path.strip("/")
    for segment in filter(_GENERATED.fullmatch, path.split("/")):
        mask(segment)
    is_long, is_first = len(path) >= _SHORTEST_WORD, not lead[origin:].strip("/")
    if "/" in path or (is_long and before):
        mask(path)
    elif path and not _GENERATED.fullmatch(path) and (is_long or not is_first):
        mask("/".join((lead + path).split("/")[-2:]))


@contextmanager
def only_these(secrets: set[str]) -> Iterator[None]:
    """Gathers one job's secrets and hides no others, so that its keys do not vary by process."""
    token = gathered.set(secrets)
    try:
        yield
    finally:
        gathered.reset(token)
