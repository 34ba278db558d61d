"""What a reply says beside its records. Names are hints: they choose what is worth a trial."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import httpx
import msgspec

from levada.contract import Json
from levada_rest.envelope import branches, first_byte, path_text, plain, truth, whole_number
from levada_toolkit import paths
from levada_toolkit.paths import Steps
from levada_toolkit.patterns import lazy

Leaves = Mapping[Steps, Json]
_SHORT_BYTES = 1000  # A token may be a list of sort values.
_LINK = lazy(r'<([^>]*)>((?:[^<"]|"[^"]*")*)')
_RELATION = lazy(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))')
_URL = lazy(r"https?://|[/?]|[\w./()~-]+\?\S*=")
_OPAQUE = lazy(r"(?=.*[a-z])(?=.*[A-Z0-9])([\w+/-]+=+|(?=.*\d)([\w-]{16,}|(?=.*[A-Z])\w{10,}))")
_TOTAL_HEADERS = ("x-total-count", "x-total", "x-wp-total", "total-count", "content-range")
_PAGES_HEADERS = ("x-total-pages", "x-wp-totalpages", "x-page-count", "x-pagination-page-count")
# These match a key in lower case, without its punctuation.
_MORE = lazy(
    r"x?(has|is)?(more|next)(pages?|results|items|records|data)?(available)?"
    r"|(is)?truncated|exceeded.*limit"
)
_LAST = lazy(r"(is)?last(page)?|done|endofstream")
_ONWARD = "next|cursor|continu(?:e|ation)|marker|scroll|bookmark|after|evaluated|pagetoken"
_NEUTRAL = (
    "pag(?:e|ing|ination)|token|id|key|ur[il]|links?|href|path|offset|start(?:ing)?|index|end|last"
    "|records?|results?|odata|hydra|x|ms|num(?:ber)?|position|search|at"
)
_LEADS_ON = lazy(rf"(?=.*({_ONWARD}))({_ONWARD}|{_NEUTRAL})+|.*next.*token|.*cursor|more")
_TOKEN_OBJECT = lazy(r"lastevaluatedkey|(next(page)?|after|last)(cursor|token|key)")
_ELSEWHERE = lazy(r"prev|before|^start(?!ing)|self|current|first|sync|delta")
_TOTAL = lazy(
    r"total(count|results?|records?|recordcount|items|elements|entries|rows|size|hits|num|number)?"
    r"|(odata|records?|results?)count|hydratotalitems|numfound|nbhits"
)
_COUNT = lazy(r"total(count|results|items|elements|size)|result(count|sizeestimate)")
_ID = lazy(r"id|[gu]uid|pk|sysid|rowid|objectid")
_PAGES = lazy(r"(total|num|nb)pages?|pagecount|pages|lastpage")
_PAGING_BLOCK = lazy(r".*(pag|meta|info|result|response|data|content).*|d")
PAGE_NUMBER = lazy(r"(current)?page(no|num|number|index|nr)?|p|pg|current")
OFFSET = lazy(r".*offset|skip(count)?|start(at|index|row|position|record)?|from|firstresult")
PAGE_SIZE = lazy(
    r".*(limit|size|perpage|pagelen)|max(results|items|records)?|top|take|first|rows|per"
    r"|(resultrecord)?count"
)


def leaves_of(top: Mapping[Any, msgspec.Raw], records: Steps) -> Leaves:
    """The values outside the records. A list of links counts as an object, keyed by relation."""
    leaves = {}
    for steps, raw in branches(top, records):
        is_array = first_byte(raw) == b"["
        if is_array and plain(steps[-1]) in ("link", "links"):
            for link in filter(lambda item: isinstance(item, dict), paths.decode(raw)):
                relation = str(link.get("rel") or link.get("relation"))
                leaves[(*steps, relation)] = link.get("href") or link.get("url")
        elif not is_array or len(raw) < _SHORT_BYTES:
            leaves[steps] = paths.decode(raw)
    return leaves


def header_links(response: httpx.Response) -> dict[str, str]:
    """By relation. httpx's own parser cuts a URL at a semicolon and misses `rel="next last"`."""
    links: dict[str, str] = {}
    for url, parameters in _LINK.findall(response.headers.get("link", "")):
        if relation := _RELATION.search(parameters):
            for name in (relation[1] or relation[2] or "").lower().split():
                links.setdefault(name, url.strip())
    return links


def position_in(value: Json) -> int | None:
    """A larger number under a name such as `start` is a time."""
    number = whole_number(value)
    return number if number is not None and number < 10**7 else None


def is_position(parameter: str) -> bool:
    name = plain(parameter.rpartition(".")[2])
    return bool(OFFSET.fullmatch(name) or PAGE_NUMBER.fullmatch(name))


def id_fields(names: Iterable[str]) -> list[str]:
    return [name for name in names if _ID.fullmatch(plain(name))]


def is_url(value: Json) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def is_opaque(value: Json) -> bool:
    return isinstance(value, str) and bool(_OPAQUE.fullmatch(value))


def is_filled(value: Json) -> bool:
    """0 is a token."""
    return not isinstance(value, bool) and value not in (None, "", [], {})


def looks_elsewhere(path: str) -> bool:
    """Whether the name is of an earlier page, of this one, or of a later visit."""
    return any(_ELSEWHERE.search(plain(name)) for name in path.split(".")[-2:])


@lru_cache(maxsize=1024)
def is_onward_name(path: str) -> bool:
    """Whether a name is made of paging's own words, as `next_billing_date` is not."""
    names = [plain(name) for name in path.split(".")[-2:]]
    is_part = re.fullmatch(r"next(page)?", names[0]) or token_around(path)
    is_named = bool(is_part or _LEADS_ON.fullmatch(names[-1]))
    return is_named and not looks_elsewhere(path) and not PAGE_SIZE.fullmatch(names[-1])


def token_around(path: str) -> str | None:
    """The path of a token that is an object, if this value is a part of one."""
    names = path.split(".")
    ends = (end for end, name in enumerate(names[:-1], 1) if _TOKEN_OBJECT.fullmatch(plain(name)))
    return next((".".join(names[:end]) for end in ends), None)


def leads_on(path: str, value: Json) -> bool:
    """Whether a value, by its name and its form, is a way to another page."""
    name = plain(path.rpartition(".")[2])
    if not is_filled(value) or is_flag(name, value):
        return False
    is_token = name == "offset" and whole_number(value) is None
    is_next = "next" in name and is_opaque(value) and not looks_elsewhere(path)
    return is_token or is_next or is_onward_name(path)


def is_flag(name: str, value: Json) -> bool:
    is_boolean = str(value).lower() in ("true", "false")
    may_be_number = not name.removeprefix("x").startswith("next")
    return is_boolean or (
        may_be_number and truth(value) is not None and bool(_MORE.fullmatch(name))
    )


def flag_option(path: str) -> str | None:
    """The option that a flag of this name belongs in."""
    name = plain(path.rpartition(".")[2])
    if _MORE.fullmatch(name):
        return "has_more_path"
    return "is_last_path" if _LAST.fullmatch(name) else None


def flags(values: Mapping[str, Json]) -> dict[str, bool]:
    """Whether more follows, by each flag such as `has_more` or `isLast`."""
    return {
        path: truth(value) is (option == "has_more_path")
        for path, value in values.items()
        if (option := flag_option(path)) and is_flag(plain(path.rpartition(".")[2]), value)
    }


def says_more(values: Mapping[str, Json]) -> str | None:
    """The path of a flag by which more follows."""
    return next((path for path, more in flags(values).items() if more), None)


def last_flags(values: Mapping[str, Json]) -> list[str]:
    return [path for path, more in flags(values).items() if not more and "runcated" not in path]


def onward_values(values: Mapping[str, Json]) -> dict[str, Json]:
    """Beside `has_more: false`, a cursor only marks the place for a later visit."""
    finished = tuple("".join(path.rpartition(".")[:2]) for path in last_flags(values))
    return {p: v for p, v in values.items() if leads_on(p, v) and not p.startswith(finished)}


def onward_headers(response: httpx.Response) -> list[str]:
    found = response.headers.items()
    return [name for name, value in found if leads_on(name, value) or says_more({name: value})]


def says_first(values: Mapping[str, Json]) -> bool | None:
    """Whether this is the first page, if the reply tells."""
    for path, value in values.items():
        name = plain(path.rpartition(".")[2])
        if re.fullmatch(r"(is)?first(page)?", name) and isinstance(value, bool):
            return value
        if re.fullmatch(r"(has)?prev(ious)?(page)?(url)?", name):
            return value is None or value is False or value == ""
    return None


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


def page_counts(response: httpx.Response, leaves: Leaves) -> dict[str, int]:
    """The number of pages, by each header or path that seems to state it."""
    found = {header: header_number(response, header) for header in _PAGES_HEADERS}
    found |= {
        path_text(s): whole_number(v) for s, v in leaves.items() if _PAGES.fullmatch(plain(s[-1]))
    }
    return {place: pages for place, pages in found.items() if pages}


def counts_none(top: Mapping[str, msgspec.Raw]) -> bool:
    """Whether a reply with no array says that there are 0 records. Many leave an empty one out."""
    values = list(branches(top))
    counts = {bytes(raw) for steps, raw in values if _COUNT.fullmatch(plain(steps[-1]))}
    return counts == {b"0"} and all(first_byte(raw) != b"[" for _, raw in values)
