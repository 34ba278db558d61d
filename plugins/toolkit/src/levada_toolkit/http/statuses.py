"""What a reply's status and headers say about trying again."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx

from levada.errors import LevadaError
from levada_toolkit.retry import Transient, is_transient_status

_SECONDS = re.compile(r"\d{1,15}(\.\d+)?")
_EPOCH_FROM = 1e9  # A reset time above this is a moment; below it, a number of seconds.


def error_for(response: httpx.Response, message: str) -> LevadaError:
    """The error for an unwanted status: a Transient, with the pause asked for, if it passes."""
    if is_transient_status(response.status_code) or is_rate_limit(response):
        return Transient(message, asked_wait(response))
    return LevadaError(f"{message}.")


def is_rate_limit(response: httpx.Response) -> bool:
    """Whether the server turned the request away for now, by 429 or by its headers."""
    if response.status_code in (403, 503) and "retry-after" in response.headers:
        return True
    return response.status_code == 429 or (response.status_code == 403 and bool(_reset(response)))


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
