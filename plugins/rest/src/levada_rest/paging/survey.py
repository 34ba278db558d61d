"""Tells an API from a plain document, by its first page."""

import re
from collections.abc import Callable

import httpx

from levada.contract import Json
from levada_rest import envelope, failures
from levada_rest.paging import hints
from levada_rest.paging.discovery import blank_tokens, says_last
from levada_rest.paging.fetching import Refused
from levada_rest.paging.locating import Unlocated
from levada_rest.paging.page import Failed
from levada_rest.paging.pager import Paging
from levada_rest.paging.reply import Incomplete, NoRecords
from levada_toolkit.http import TooLarge
from levada_toolkit.retry import Transient

_REASON = re.compile("(?i)err|reason|description")
_OF_THE_CALL = re.compile("(request|trace|correlation)id|time(stamp)?|path|(api)?version")


def survey(paging: Paging, warn: Callable[[str], None]) -> dict[str, Json] | None:
    """The options that the first page proves; None if it seems to be a plain document."""
    try:
        first = paging.first_page()
    except Refused as refusal:
        if refusal.verdict not in ("skip", "reject"):
            raise
        return None
    except TooLarge:
        return None
    except Unlocated as error:
        leaves = hints.leaves_of(error.reply.top, ())
        values = {envelope.path_text(steps): value for steps, value in leaves.items()}
        warn(str(error))
        return {} if hints.says_more(values) or hints.onward_values(values) else None
    except NoRecords as error:
        if isinstance(error, Failed) and not (error.page or _is_document(error.response)):
            raise Transient(f"{error} (If that is the data, use `read: json`.)") from error
        raise
    except Incomplete as error:
        warn(str(error))
        return {}
    if first is None:
        return None
    page, at = first
    if at.paginate:
        return {"paginate": at.paginate}
    is_envelope = says_last(page) or blank_tokens(page) or at.total_at or at.names
    return {} if is_envelope and not _is_stored(page.response) else None


def _is_document(response: httpx.Response) -> bool:
    """Rather than an API's error. A report of a failed build has data, and gives no reason."""
    if _is_stored(response) or not isinstance(told := failures.decoded(response), dict):
        return _is_stored(response)
    has_reason = failures.has_message(told) or any(map(_REASON.search, told))
    data = [key for key, value in told.items() if value and not failures.is_telling(key)]
    data = [key for key in data if not _OF_THE_CALL.fullmatch(envelope.plain(key))]
    return len(data) > 1 and not has_reason


def _is_stored(response: httpx.Response) -> bool:
    return "last-modified" in response.headers
