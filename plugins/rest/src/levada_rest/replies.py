"""How to show a reply, and whether its request had an effect."""

from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import httpx

from levada.errors import LevadaError
from levada.secrets import redact
from levada_toolkit.http import error_for, is_rate_limit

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
    return error_for(response, f"{what} {described(response)}")


def clock_ahead(response: httpx.Response) -> timedelta | None:
    """The server's clock, of this machine's. A reply need not have a date."""
    try:
        return parsedate_to_datetime(response.headers.get("date", "")) - datetime.now(UTC)
    except (TypeError, ValueError):
        return None


def had_no_effect(response: httpx.Response) -> bool:
    """Whether the server says that it did not act on the request."""
    moved = response.status_code in (301, 307, 308)
    return moved or response.is_client_error or is_rate_limit(response)
