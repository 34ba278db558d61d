"""Tells an API from a plain document, by its first page."""

from collections.abc import Callable

from levada.contract import Json
from levada_rest import envelope
from levada_rest.paging import hints
from levada_rest.paging.discovery import blank_tokens, says_last
from levada_rest.paging.fetching import Refused
from levada_rest.paging.locating import Unlocated
from levada_rest.paging.pager import Paging
from levada_rest.paging.reply import Incomplete, NoRecords
from levada_toolkit.http import TooLarge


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
    except NoRecords:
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
    return {} if is_envelope and "last-modified" not in page.response.headers else None
