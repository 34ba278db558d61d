"""Finds the secrets that are written out in job data, to mask them or to move them out."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, unquote_plus

from levada.secrets import MASK
from levada_toolkit.secrets import is_secret_name
from levada_toolkit.text import Text

VARIABLE = re.compile(r"(?<!\$)\$\{\s*env:([^}]*?)\s*\}")
_PLACEHOLDER = re.compile(r"(?<!\$)\$\{[^}]*\}|\$token")
_SCHEME = re.compile(r"(?i)((bearer|basic|token) +)?")
_LOGIN = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_IN_TEXT = re.compile(
    r"""(?:^|[?&;])([\w.%\[\]-]+)=([^&;#\s]+)|"([\w.-]+)"\s*:\s*"((?:[^"\\]|\\.)+)\""""
)
Keep = Callable[[str, str], str]  # Takes a name and a secret, and gives its placeholder.


def has_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.search(text))


def texts(data: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Every string in job data, with the name that it stands under."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield from texts(value, str(key))
    elif isinstance(data, list):
        for value in data:
            yield from texts(value, name)
    elif isinstance(data, str):
        yield name, data


def with_texts(data: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    """Job data with each string changed; one that stays the same keeps how it was written."""
    if isinstance(data, dict):
        return {key: with_texts(value, change, str(key)) for key, value in data.items()}
    if isinstance(data, list):
        return [with_texts(value, change, name) for value in data]
    if not isinstance(data, str) or (changed := change(name, data)) == data:
        return data
    return changed if isinstance(changed, Text) else Text.of(changed, data, plain=False)


def _secrets_in(name: str, text: str) -> list[tuple[int, int, str, str]]:
    """The start, end, name and decoded value of each secret that is written out."""
    if is_secret_name(name) and text not in ("true", "false", "null"):
        start = len(_SCHEME.match(text)[0])  # type: ignore[index]
        found = [(start, len(text), name, text[start:])]
    else:
        found = [(*login.span(1), "password", unquote(login[1])) for login in _LOGIN.finditer(text)]
        for m in _IN_TEXT.finditer(text) if name == "body" or re.search(r"\?|://", text) else ():
            if m[1]:
                found.append((*m.span(2), unquote_plus(m[1]), unquote_plus(m[2])))
            else:
                found.append((*m.span(4), m[3], m[4]))
    return sorted(
        (start, end, label, value)
        for start, end, label, value in found
        if value and is_secret_name(label) and not has_placeholder(text[start:end])
    )


def _replaced(name: str, text: str, replace: Callable[[str, str], str]) -> str:
    for start, end, label, value in reversed(_secrets_in(name, text)):
        new = replace(label, value)
        text = new if end - start == len(text) else text[:start] + new + text[end:]
    return text


def masked(data: Any, name: str = "") -> Any:
    return with_texts(data, lambda key, text: _replaced(key, text, lambda *_: MASK), name)


def moved_out(data: Any, secret: str, keep: Callable[[str], str]) -> Any:
    """Job data with a placeholder wherever `secret` stands, other than within a longer word."""
    pattern = re.compile(rf"(\$\{{[^}}]*\}})|(?<![^\W_]){re.escape(secret)}(?![^\W_])")

    def replace(found: re.Match[str]) -> str:
        in_query = re.match(r"(\w+:/)?/\S*\?", found.string[: found.start()])
        return found[1] or keep(unquote_plus(secret) if in_query else secret)

    return with_texts(data, lambda _, text: pattern.sub(replace, text))


def accepted(typed: Any, old: Any, name: str, keep: Keep) -> Any:
    """What was typed over `masked(old)`: masks are put back, and new secrets moved out."""
    hidden: dict[str, list[str]] = {}
    for key, text in texts(old, name):
        for start, end, label, _ in reversed(_secrets_in(key, text)):
            whole = end - start == len(text)  # It then keeps its type, as a number would not.
            hidden.setdefault(label, []).append(text if whole else text[start:end])
    found = (secret for pair in texts(typed, name) for secret in _secrets_in(*pair))
    masks = Counter(label for _, _, label, value in found if value == MASK)
    # With one of several namesakes gone, there is no telling which mask was which.
    hidden = {label: values for label, values in hidden.items() if len(values) == masks[label]}

    def replace(label: str, value: str) -> str:
        if value != MASK:
            return keep(label, value)
        return hidden[label].pop(0) if label in hidden else keep(label, "")

    return with_texts(typed, lambda key, text: _replaced(key, text, replace), name)
