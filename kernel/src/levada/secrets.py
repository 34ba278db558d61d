"""Secrets, and their removal from everything that is shown or stored."""

import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
_known: set[str] = set()
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")


def conceal(secret: str) -> None:
    """From now on `redact` hides this text, also as URLs and JSON spell it."""
    if secret := str(secret).strip():
        escaped = json.dumps(secret)[1:-1]
        _known.update({secret, quote(secret), quote(secret, safe=""), quote_plus(secret)})
        _known.update({escaped, escaped.replace("/", "\\/"), repr(secret)[1:-1]})


@lru_cache(maxsize=1)
def _pattern(count: int) -> re.Pattern[str]:
    # A short secret is hidden only as a whole word, or "a" would garble every message.
    word = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}})){}(?![A-Za-z0-9])"
    longest_first = sorted(_known.copy(), key=len, reverse=True)
    parts = [(word if len(s) < 8 else "{}").format(re.escape(s)) for s in longest_first]
    return re.compile("|".join(parts) if count else "(?!)")


def redact(value: Any) -> Any:
    """Text, or JSON-like data, with every known secret and URL password masked."""
    if isinstance(value, str):
        return _URL_PASSWORD.sub(rf"\1{MASK}", _pattern(len(_known)).sub(MASK, str(value)))
    if isinstance(value, dict):
        return {key: redact(item) for key, item in value.items()}
    return [redact(item) for item in value] if isinstance(value, list | tuple) else value


class Secret:
    """An option that prints as a mask. `literal` says that it was written out in the job."""

    def __init__(self, value: str, literal: bool = False) -> None:
        conceal(value)
        self._value, self.literal = str(value), literal

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return MASK
