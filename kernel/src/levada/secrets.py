"""Secrets, and their removal from everything that is shown or stored."""

import json
import re
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
_known: set[str] = set()
# While it is set, it gathers what is concealed, and `redact` hides nothing else.
gathered: ContextVar[set[str] | None] = ContextVar("gathered", default=None)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")


def conceal(secret: str) -> None:
    """From now on `redact` hides this text, also as URLs and JSON spell it."""
    if secret := str(secret).strip():
        escaped = json.dumps(secret)[1:-1]
        spellings = {secret, quote(secret), quote(secret, safe=""), quote_plus(secret)}
        spellings |= {escaped, escaped.replace("/", "\\/"), repr(secret)[1:-1]}
        _known.update(spellings)
        if (own := gathered.get()) is not None:
            own.update(spellings)


@lru_cache(maxsize=8)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    # A short secret is hidden only as a whole word, or "a" would garble every message.
    word = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}})){}(?![A-Za-z0-9])"
    longest_first = sorted(secrets, key=len, reverse=True)
    parts = [(word if len(s) < 8 else "{}").format(re.escape(s)) for s in longest_first]
    return re.compile("|".join(parts))


def redact(value: Any) -> Any:
    """Text, or JSON-like data, with every known secret and URL password masked."""
    if isinstance(value, str):
        secrets = frozenset(_known if (own := gathered.get()) is None else own)
        text = _pattern(secrets).sub(MASK, value) if secrets else str(value)
        return _URL_PASSWORD.sub(rf"\1{MASK}", str(text)) if "@" in text else str(text)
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
