"""What a reply's status and headers mean, and how to show it."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx

from levada.errors import LevadaError
from levada.secrets import redact
from levada_toolkit.retry import Transient

_SECONDS = re.compile(r"\d{1,15}(\.\d+)?")
_EPOCH_FROM = 1e9  # A reset time above this is a moment; below it, a number of seconds.
_SHOWN, _SEARCHED = 300, 100_000


def excerpt(response: httpx.Response, length: int = _SHOWN) -> str:
    """The reply's start on one line. Secrets go first, as a cut would make them unrecognisable."""
    text = " ".join(redact(response.content[:_SEARCHED].decode(errors="replace")).split())
    printable = "".join(c if c.isprintable() else "?" for c in text[:length])
    return printable + "…" * (len(text) > length)


def described(response: httpx.Response, length: int = _SHOWN) -> str:
    status = f"HTTP {response.status_code} {response.reason_phrase}".strip()
    if response.has_redirect_location:
        return f"{status} to {response.headers['location'].partition('?')[0]}"
    return f"{status}: {text}" if (text := excerpt(response, length)) else status


def failure(response: httpx.Response, what: str = "the server answered") -> LevadaError:
    """The error for an unwanted status: a Transient if the status is one that passes."""
    status, message = response.status_code, f"{what} {described(response)}"
    if status in (408, 425) or is_rate_limit(response) or (status >= 500 and status != 501):
        return Transient(message, asked_wait(response))
    return LevadaError(f"{message}.")


def is_rate_limit(response: httpx.Response) -> bool:
    if response.status_code in (403, 503) and "retry-after" in response.headers:
        return True
    return response.status_code == 429 or (response.status_code == 403 and bool(_reset(response)))


def had_no_effect(response: httpx.Response) -> bool:
    """Whether the server says that it did not act on the request."""
    moved = response.status_code in (301, 307, 308)
    return moved or response.is_client_error or is_rate_limit(response)


def asked_wait(response: httpx.Response) -> float:
    """The seconds that the server wants to be left alone, by its own clock."""
    after = response.headers.get("retry-after", "").strip()
    if _SECONDS.fullmatch(after):
        return float(after)
    until = _moment(after)
    if until is None:
        until = float(_reset(response) or 0)
        if until < _EPOCH_FROM:
            return until
        until /= 1000 if until > _EPOCH_FROM * 1000 else 1
    return max(0, until - (_moment(response.headers.get("date", "")) or time.time()))


def _reset(response: httpx.Response) -> str | None:
    for prefix in ("x-ratelimit", "x-rate-limit", "ratelimit"):
        reset = response.headers.get(f"{prefix}-reset", "")
        if response.headers.get(f"{prefix}-remaining") == "0" and _SECONDS.fullmatch(reset):
            return str(reset)
    return None


def _moment(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
