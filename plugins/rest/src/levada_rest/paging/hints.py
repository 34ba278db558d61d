"""Reads what a reply says beside its records: further pages, a total, or an error."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import httpx
import msgspec

from levada.contract import Json
from levada_rest.envelope import branches, first_byte, path_text, plain, truth, whole_number
from levada_toolkit import paths
from levada_toolkit.json import encode
from levada_toolkit.paths import Steps

Leaves = Mapping[Steps, Json]
_LINK = re.compile(r'<([^>]*)>((?:[^<"]|"[^"]*")*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))')
# These match a key in lower case, without its punctuation.
_MORE = re.compile(r"(has|is)?(more|next)(pages?|results|items|records|data)?(available)?")
_LAST = re.compile(r"(is)?last(page)?|done|endofstream")
_URL = re.compile(r"https?://|[/?]|[\w./()~-]+\?\S*=")
_NEXT_LINK = re.compile(r"(odata|hydra|links?)?next(page|records)?(url|uri|link|href|path)?")
_TOKEN = re.compile(
    r".*(next|cursor|more|continuation|pagetoken|scrollid).*|after|marker|bookmark|lastevaluatedkey"
)
_TOTAL = re.compile(
    r"total(count|results?|records?|recordcount|items|elements|entries|rows|size|hits|num|number)?"
    r"|(odata|records?|results?)count|hydratotalitems|numfound|nbhits"
)
_COUNT = re.compile(r"total(count|results|items|elements|size)|result(count|sizeestimate)")
_PAGES = re.compile(r"(total|num|nb)pages?|pagecount|pages|lastpage")
_PAGING_BLOCK = re.compile(r".*(pag|meta|info|result|response|data|content).*|d")
_PAGING_HEADER = re.compile(r"(^|-)(next|cursor|more|continuation)(-|$)")
_TOTAL_HEADERS = ("x-total-count", "x-total", "x-wp-total", "total-count", "content-range")
_PAGES_HEADERS = ("x-total-pages", "x-wp-totalpages", "x-page-count", "x-pagination-page-count")
_ALL_IS_WELL = re.compile(
    r"(?i)0+|20\d0*|ok|none|false|.*(succe|成功).*|no (error|more|data|record|result).*"
)


class Hint(NamedTuple):
    """Evidence of further pages, and the `paginate` block that would fetch them."""

    what: str
    block: str


def header_link(response: httpx.Response) -> str | None:
    """httpx's own parser cuts a URL at a semicolon and misses `rel="next last"`."""
    for url, parameters in _LINK.findall(response.headers.get("link", "")):
        relation = _RELATION.search(parameters)
        if relation and "next" in (relation[1] or relation[2] or "").lower().split():
            return str(url).strip()
    return None


def body_link(leaves: Leaves) -> str | None:
    """The next page's URL, if the reply has exactly one."""
    links = set(filter(_URL.match, next_values(leaves)))
    return links.pop() if len(links) == 1 else None


def next_values(leaves: Leaves) -> list[str]:
    """The text under the names that a link to the next page goes by."""
    texts = ((steps, value) for steps, value in leaves.items() if value and isinstance(value, str))
    return [text for steps, text in texts if _NEXT_LINK.fullmatch(name_of(steps))]


def leaves_of(top: Mapping[Any, msgspec.Raw], records: Steps) -> Leaves:
    """The values outside the records. A list of links counts as an object, keyed by relation."""
    leaves = {}
    for steps, raw in branches(top, records):
        if first_byte(raw) != b"[" or _TOKEN.fullmatch(plain(steps[-1])):
            leaves[steps] = paths.decode(raw)
        elif plain(steps[-1]) in ("link", "links"):
            for link in filter(lambda item: isinstance(item, dict), paths.decode(raw)):
                relation = str(link.get("rel") or link.get("relation"))
                leaves[(*steps, relation)] = link.get("href") or link.get("url")
    return leaves


def total_place(
    response: httpx.Response, leaves: Leaves, page_size: int, records: Steps
) -> str | None:
    """The path or header at which a reply seems to state the number of all records."""
    # An object with an id is a record, such as an order, whose total is a sum of money.
    envelope = () if (*records[:-1], "id") in leaves else records[:-1]
    own_name = "total" + "".join(map(plain, records[-1:]))

    def name(steps: Steps) -> str:
        *blocks, last = steps[:-1] if steps[-2:] == ("total", "value") else steps
        is_near = tuple(blocks) == envelope or all(
            _PAGING_BLOCK.fullmatch(plain(b)) for b in blocks
        )
        return plain(last) if is_near else ""

    numbers = {s: n for s, value in leaves.items() if (n := whole_number(value)) is not None}
    totals = [s for s in numbers if _TOTAL.fullmatch(name(s)) or name(s) == own_name]
    # A `count` is as often the page's own.
    counts = [steps for steps in numbers if name(steps) == "count" and numbers[steps] > page_size]
    if best := max(totals or counts, key=numbers.__getitem__, default=None):
        return path_text(best)
    return next((h for h in _TOTAL_HEADERS if header_number(response, h) is not None), None)


def header_number(response: httpx.Response, name: str) -> int | None:
    """Of `Content-Range: 0-9/42` it is the last, unless that counts bytes."""
    value = response.headers.get(name, "")
    return None if value.startswith("bytes") else whole_number(value.rpartition("/")[2])


def says_more(leaves: Leaves) -> str | None:
    """The path of a flag such as `has_more` that is true."""
    return next((path_text(steps) for steps, more in _flags(leaves).items() if more), None)


def says_last(leaves: Leaves) -> bool:
    """Whether a flag such as `has_more: false` or `isLast: true` rules out another page."""
    is_last = (value is True and _LAST.fullmatch(plain(s[-1])) for s, value in leaves.items())
    return False in _flags(leaves).values() or any(is_last)


def further_pages(response: httpx.Response, leaves: Leaves, last_id: str) -> Hint | None:
    """Any sign of more pages but a total. `last_id` is the path of the last record's id."""
    flags, flag = _flags(leaves), says_more(leaves)
    ending = f", has_more_path: {encode(flag)}" if flag else ""
    # Beside `has_more: false`, a cursor only marks the place for a later visit.
    finished = [steps[:-1] for steps, more in flags.items() if not more]
    if header_link(response):
        return Hint("a Link header", "{type: link_header}")
    for steps, value in leaves.items():
        names = [plain(step) for step in steps]
        if value in (None, "", [], {}) or value is False or steps in flags:
            continue
        if any(steps[: len(block)] == block for block in finished):
            continue
        is_token = names == ["offset"] and whole_number(value) is None
        if (is_token or any(map(_TOKEN.fullmatch, names))) and not re.search(
            "prev|before|start", names[-1]
        ):
            return Hint(f'a value at "{path_text(steps)}"', _block(steps, value, ending))
    for header, value in response.headers.items():
        if value and truth(value) is not False and _PAGING_HEADER.search(header):
            param = "page" if header.endswith("page") else "cursor"
            block = f"{{type: cursor, cursor_header: {header}, cursor_param: {param}}}"
            return Hint(f"the header {header}", block)
    if flag:
        cursor = f"cursor_path: {encode(last_id)}, cursor_param: starting_after"
        how = f"cursor, {cursor}" if ("object",) in leaves else "page, param: page"
        return Hint(f'"{flag}" is true', f"{{type: {how}{ending}}}")
    return None


def page_counts(response: httpx.Response, leaves: Leaves) -> dict[str, int]:
    """The number of pages, by each header or path that seems to state it."""
    found = {header: header_number(response, header) for header in _PAGES_HEADERS}
    found |= {
        path_text(s): whole_number(v) for s, v in leaves.items() if _PAGES.fullmatch(plain(s[-1]))
    }
    return {place: pages for place, pages in found.items() if pages}


def page_count(response: httpx.Response, leaves: Leaves) -> Hint | None:
    """A first page's word that it is not the only one."""
    for place, pages in page_counts(response, leaves).items():
        if pages > 1:
            path = "" if place in _PAGES_HEADERS else f", total_pages_path: {encode(place)}"
            return Hint(f'"{place}" is {pages}', f"{{type: page, param: page{path}}}")
    for steps, value in leaves.items():
        name = plain(steps[-1])
        if (value is False and _LAST.fullmatch(name)) or (value is True and "truncated" in name):
            return Hint(f'"{path_text(steps)}" is {encode(value)}', total_block("", leaves))
    return None


def total_block(place: str, leaves: Leaves) -> str:
    skips = any(plain(steps[-1]) in ("offset", "skip", "start") for steps in leaves)
    how = "offset, param: offset" if skips else "page, param: page"
    total = "" if place in ("", *_TOTAL_HEADERS) else f", total_path: {encode(place)}"
    return f"{{type: {how}{total}}}"


def reports_error(top: Mapping[str, msgspec.Raw], by_message: bool = False) -> bool:
    """Whether a reply tells of a failure, whatever its status. `by_message` is the wider net."""
    for key, raw in top.items():
        name = plain(key)
        if name in ("ok", "success") and bytes(raw) == b"false":
            return True
        if name in ("timedout", "incompleteresults", "incompletesearch") and bytes(raw) == b"true":
            return True
        if name == "status" and re.fullmatch(rb'(?i)"(error|fail\w*)"', raw):
            return True
        is_message = by_message and name in ("message", "msg", "errmsg", "detail")
        if is_message or name in ("error", "errors", "errormessage"):
            value = paths.decode(raw)
            value = value.get("code", value) if isinstance(value, dict) else value
            if value and not _ALL_IS_WELL.fullmatch(str(value)):
                return True
    return False


def counts_none(top: Mapping[str, msgspec.Raw]) -> bool:
    """Whether a reply with no array says that there are 0 records. Many leave an empty one out."""
    values = list(branches(top))
    counts = {bytes(raw) for steps, raw in values if _COUNT.fullmatch(plain(steps[-1]))}
    return counts == {b"0"} and all(first_byte(raw) != b"[" for _, raw in values)


def has_error_code(top: Mapping[str, msgspec.Raw]) -> bool:
    """Whether a code and a message agree on a failure; alone, either may mean anything."""
    codes = (raw for key, raw in top.items() if plain(key) in ("code", "errcode", "errorcode"))
    is_bad = any(
        code and not _ALL_IS_WELL.fullmatch(str(code)) for code in map(paths.decode, codes)
    )
    return is_bad and reports_error(top, by_message=True)


def _flags(leaves: Leaves) -> dict[Steps, bool]:
    flags = {}
    for steps, value in leaves.items():
        name = plain(steps[-1])
        is_flag = isinstance(value, bool) or not name.startswith("next")
        if is_flag and _MORE.fullmatch(name) and (more := truth(value)) is not None:
            flags[steps] = more
    return flags


def _block(steps: Steps, value: Json, ending: str) -> str:
    path, name = encode(path_text(steps)), plain(steps[-1])
    if isinstance(value, str) and _URL.match(value):
        return f"{{type: next_url, next_path: {path}}}"
    param = re.sub(r"^(?i:next|end)[_-]?(.?)", lambda match: match[1].lower(), str(steps[-1]))
    param = "cursor" if not param or "more" in name else param
    return f"{{type: cursor, cursor_path: {path}, cursor_param: {encode(param)}{ending}}}"


def name_of(steps: Steps) -> str:
    """A value's plain name. That of `next.href` is "next"."""
    is_address = len(steps) > 1 and plain(steps[-1]) in ("href", "url", "link")
    return plain(steps[-2 if is_address else -1])
