"""Tells a misspelt path from a key that an API leaves out on its last page.

Either way the first page lacks the key, so the judgement rests on what else the reply holds.
Honest replies hold all sorts of things, so only what looks like a way onward counts.
"""

import re
from collections.abc import Mapping
from difflib import get_close_matches

import httpx

from levada.contract import Json
from levada_rest import envelope, urls
from levada_rest.paging import hints
from levada_rest.paging.page import Page
from levada_toolkit import paths
from levada_toolkit.paths import Steps

# These match a key in lower case, without its punctuation.
_TOKEN = re.compile(
    r".*(token|marker|bookmark|pointer|checkpoint|iterator)|(resum|continu|scroll|seek).*|pos(ition)?"
    r"|(search|start|starting)?after(id|key)?|(last|max|since|start|from)(seen)?(id|key)|pag.*state"
)
_POSITION = re.compile(r".*offset|skip|start|from|page")
_IDENTIFIER = re.compile(r".*(id|tag|hash|sum|sha|signature|version|revision|nonce|name)")
_BACKWARD = re.compile(r"self|current|first|prev|before")
_PAGE_SIZE = re.compile(r"(?i)size|limit|per|max|top|count|len")
_FOR_A_LATER_VISIT = re.compile(r"sync|delta")
_ENCODED = re.compile(r"(?=.*[a-z])(?=.*[A-Z0-9])([\w+/-]+=+|(?=.*\d)[A-Za-z0-9]{16,})")
_TOKEN_HEADER = re.compile(r"(page|paging|resume).*(token|key)|bookmark|marker|scroll|after$")
_NEAR = 0.8


def without_sync_tokens(leaves: hints.Leaves) -> hints.Leaves:
    """Such a token takes the place of the next page's on the last page."""
    return {s: v for s, v in leaves.items() if not _FOR_A_LATER_VISIT.search(envelope.plain(s[-1]))}


def near_miss(page: Page, path: str) -> str | None:
    """The path in the reply that `path` was probably meant to be."""
    names = {hints.name_of(steps): steps for steps in _values(page)}
    close = get_close_matches(hints.name_of(tuple(re.split(r"[.\[]", path))), names, 1, _NEAR)
    return envelope.path_text(names[close[0]]) if close else None


def next_token_path(page: Page) -> str | None:
    """The path of a value that has the name or the form of a way to another page."""
    here = page.response.url
    asked = {value for _, value in urls.params_of(str(here))}
    for steps, value in _values(page).items():
        name = hints.name_of(steps)
        if not value or value is True or str(value) in asked or _BACKWARD.match(name):
            continue
        is_encoded = isinstance(value, str) and _ENCODED.fullmatch(value)
        if (
            _TOKEN.fullmatch(name)
            or (_POSITION.fullmatch(name) and (envelope.whole_number(value) or 0) > 1)
            or (is_encoded and not _IDENTIFIER.fullmatch(name))
            or _is_link_onward(value, here)
        ):
            return envelope.path_text(steps)
    # With the first record's id beside it, the last one's only tells the range.
    return None if _place_of_id(page, 0) else _place_of_id(page, -1)


def header_like(response: httpx.Response, name: str | None) -> str | None:
    """A header that may hold the token: one spelt nearly as `name` is, or named like a token."""
    filled = [header for header, value in response.headers.items() if value]
    close = get_close_matches((name or "").lower(), filled, 1, _NEAR)
    named = (h for h in filled if _TOKEN_HEADER.search(h) and not re.search("retry|reset", h))
    return close[0] if close else next(named, None)


def _place_of_id(page: Page, index: int) -> str | None:
    """Where the reply repeats a record's id, outside the records."""
    wanted = page.reply.raw(envelope.path_text((*(page.steps or ()), index, "id")))
    if wanted is None or (text := str(paths.decode(wanted))) == str(page.count):
        return None
    values = page.outside.items()
    places = (s for s, v in values if str(v) == text and not _PAGE_SIZE.search(str(s[-1])))
    return next(map(envelope.path_text, places), None)


def _is_link_onward(value: Json, here: httpx.URL) -> bool:
    """A link to the same resource with parameters that this request lacked."""
    if not isinstance(value, str) or "?" not in value:
        return False
    added = set(urls.params_of(value)) - set(urls.params_of(str(here)))
    is_same = value.startswith("?") or value.partition("?")[0].endswith(here.path)
    # A link to this very page may spell out the defaults.
    return is_same and any(v not in ("0", "1") and not _PAGE_SIZE.search(n) for n, v in added)


def _values(page: Page) -> Mapping[Steps, Json]:
    """With the short lists, as a token may be a list of sort values."""
    branches = envelope.branches(page.reply.top, page.steps) if page.steps else ()
    lists = {s: raw for s, raw in branches if envelope.first_byte(raw) == b"[" and len(raw) < 1000}
    return without_sync_tokens({**page.outside, **{s: paths.decode(r) for s, r in lists.items()}})
