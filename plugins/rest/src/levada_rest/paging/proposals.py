"""The blocks that the standard paginators propose for a first page, each with its likelihood."""

import re
from collections.abc import Iterator, Mapping

from levada.contract import Json, Page
from levada_rest import urls
from levada_rest.envelope import plain, whole_number
from levada_rest.paging import hints
from levada_toolkit.patterns import lazy

Proposal = tuple[float, dict[str, Json]]
_CURSOR_PARAM = lazy(r".*(cursor|token|after|marker|continu|bookmark|next).*|(since|max)id")
_IDENTIFIER = lazy(r".*(id|tag|hash|sum|sha|signature|version|revision|nonce|name)")
_CREDENTIAL = lazy(r"access|refresh|auth|csrf|session|secret|password")
_CURSOR_PARAMS = (
    *("cursor", "after", "page_token", "pageToken", "start_cursor", "token", "pagination_token"),
    *("starting_after", "page", "offset", "start", "_next", "page[cursor]", "page[after]", "from"),
    *("next", "next_token", "nextToken", "marker", "continuation", "continuationToken", "since"),
    *("next_cursor", "nextCursor", "pageCursor", "page_cursor", "continuation_token"),
)
_LAST_ID_PARAMS = (
    *("starting_after", "after", "since_id", "after_id", "since", "cursor", "marker", "max_id"),
    *("last_id", "start_after", "_next"),
)
_PAGE_PARAMS = (
    *("page", "p", "_page", "pageNumber", "page[number]", "pageNo", "page_number", "pageNum"),
    *("pageIndex", "page_no", "page_num", "currentPage", "pg"),
)
_OFFSET_PARAMS = (
    *("offset", "skip", "start", "startAt", "$skip", "from", "_start", "startIndex"),
    *("resultOffset", "page[offset]", "$offset", "start_index", "_offset", "first"),
)
# What goes with a page size of this name.
_COMPANIONS = {
    "_limit": ("_page", "_start"),
    "$top": ("$skip",),
    "$limit": ("$offset", "$skip"),
    "limit": ("offset", "skip"),
    "take": ("skip",),
    "rows": ("start",),
    "size": ("page", "from"),
    "maxResults": ("startAt",),
    "pageSize": ("page", "pageNumber", "pageNo", "pageNum"),
    "page[size]": ("page[number]",),
    "page[limit]": ("page[offset]",),
    "resultRecordCount": ("resultOffset",),
    "exceededTransferLimit": ("resultOffset",),
}


def links(page: Page) -> Iterator[Proposal]:
    found = {path: url for path, url in page.values.items() if hints.is_url(url)}
    onward = {path: url for path, url in hints.onward_values(page.values).items() if path in found}
    named = {url for path, url in onward.items() if "next" in plain(path)}
    here = page.response.url
    for path, url in found.items():
        is_same = url.startswith("?") or url.partition("?")[0].endswith(here.path)
        if path in onward:
            # A token in Base64 may begin with a slash too.
            is_sure = named == {url} and not re.search("token|cursor", plain(path.split(".")[-1]))
            yield 1 if is_sure else 0.9, {"next_path": path}
        elif is_same and "?" in url and not hints.looks_elsewhere(path) and "last" not in path:
            yield 0.5, {"next_path": path}


def cursors(page: Page) -> Iterator[Proposal]:
    onward, sent = hints.onward_values(page.values), _sent(page)
    for whole in dict.fromkeys(filter(None, map(hints.token_around, onward))):
        name = whole.rpartition(".")[2]
        yield from _carried(page, 0.87, name, None, {"cursor_path": whole})
    for path, value in page.values.items():
        if not hints.is_filled(value) or hints.looks_elsewhere(path):
            continue
        name = path.rpartition(".")[2]
        if _CREDENTIAL.search(plain(name)):
            continue
        if path in onward:
            weight = 0.4 if hints.is_url(value) else 0.85
        elif str(value) in sent or _IDENTIFIER.fullmatch(plain(name)) or hints.is_url(value):
            weight = 0.05
        else:
            is_hinted = hints.is_opaque(value) or _CURSOR_PARAM.fullmatch(plain(name))
            weight = 0.35 if is_hinted else 0.05
        yield from _carried(page, weight, name, value, {"cursor_path": path})
    for header, value in page.response.headers.items():
        if hints.leads_on(header, value) or (
            header.startswith("x-") and not _CREDENTIAL.search(header)
        ):
            weight = 0.85 if hints.leads_on(header, value) else 0.05
            yield from _carried(
                page, weight, header.removeprefix("x-"), value, {"cursor_header": header}
            )
    if last_id := _last_id(page):
        for place, asked in page.asked.items():  # As an incremental read has it.
            for param in set(_LAST_ID_PARAMS) & asked.keys():
                if 0 < (_given(page, param, place) or 0) < (whole_number(page.find(last_id)) or 0):
                    yield 0.6, {"cursor_path": last_id, "cursor_param": param} | _end(page, place)
        weight = 0.4 if hints.says_more(page.values) else 0.25
        weight = 0.55 if page.values.get("object") == "list" else weight
        for chance, param, place in _params(page, _CURSOR_PARAM, _LAST_ID_PARAMS, weight):
            yield (
                min(chance, 0.7),
                {"cursor_path": last_id, "cursor_param": param} | _end(page, place),
            )


def _last_id(page: Page) -> str | None:
    """The path of the last record's id; where it has none, of its first field."""
    last = f"{page.path or ''}[-1]".removeprefix("$")
    record = page.find(last) if page.count else None
    if not isinstance(record, dict):
        return None
    name = next(iter([*hints.id_fields(record), *record]), "")
    is_usable = name.isidentifier() and isinstance(record[name], str | int)
    return f"{last}.{name}" if is_usable and hints.is_filled(record[name]) else None


def numbers(page: Page) -> Iterator[Proposal]:
    for weight, param, place in _params(page, hints.PAGE_NUMBER, _PAGE_PARAMS, 0.42):
        weight *= (
            0.8 if 0.2 < weight < 0.42 else 1
        )  # Its other names are rarer than those of offsets.
        if param == "page" and any("pages" in plain(name) for name in _echoed(page)):
            weight = max(weight, 0.8)
        block, given = {"param": param} | _end(page, place), _given(page, param, place)
        if given is not None:
            yield weight, block | ({} if given == 1 else {"start": given})
        else:
            yield weight, block | {"start": 1}
            yield weight, block | {"start": 0}
    for name, value in _echoed(page).items():  # In any language.
        if value == 1:
            yield 0.15, {"param": name, "start": 1}
    # Some APIs count pages under this name.
    if (given := _given(page, "offset", "query")) in (None, 0):
        yield 0.12 if given is None else 0.87, {"param": "offset", "start": 0}


def offsets(page: Page) -> Iterator[Proposal]:
    echoed = _echoed(page)
    for weight, param, place in _params(page, hints.OFFSET, _OFFSET_PARAMS, 0.415):
        start = _given(page, param, place) or int(echoed.get(param) == 1)
        yield weight, {"param": param} | ({"start": start} if start else {}) | _end(page, place)
    yield from ((0.14, {"param": name}) for name, value in echoed.items() if value == 0)
    if page.count:  # Some take an offset only beside a limit.
        yield 0.1, {"param": "offset", "size": page.count}


def _echoed(page: Page) -> dict[str, int | None]:
    return {path.rpartition(".")[2]: whole_number(value) for path, value in page.values.items()}


def _carried(
    page: Page, weight: float, name: str, value: Json, source: dict[str, Json]
) -> Iterator[Proposal]:
    """A token under each name that may carry it back, first those that follow from its own."""
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z\d]+", name)]
    rest = [word for word in words if word not in ("next", "end", "last")]
    if rest == ["nextpagetoken"]:  # A header's name has lost its case.
        rest, name = ["page", "token"], "nextPageToken"
    stripped = re.sub(r"^(?i:next|end)[_-]?", "", name)
    camel = "".join(rest[:1] + [word.title() for word in rest[1:]])
    own = [stripped if name[:1].isupper() else camel if name != name.lower() else "_".join(rest)]
    if rest == ["evaluated", "key"]:
        own = ["ExclusiveStartKey", "exclusiveStartKey", "exclusive_start_key", "startKey"]
    if not rest:
        own = ["page", "cursor"] if whole_number(value) in (1, 2) else ["cursor"]
    akin = [param for param in _CURSOR_PARAMS if rest and param.endswith(f"_{rest[-1]}")]
    names = dict.fromkeys(
        [*own, name, *akin, camel, "_".join(rest), "-".join(rest), *_CURSOR_PARAMS]
    )
    for chance, param, place in _params(page, _CURSOR_PARAM, [n for n in names if n], weight):
        likelihood = min(chance, weight + 0.02)
        yield likelihood, source | {"cursor_param": param} | _end(page, place)


def _params(
    page: Page, kind: re.Pattern[str], usual: "list[str] | tuple[str, ...]", weight: float
) -> Iterator[tuple[float, str, str]]:
    """Likelihood, name and place: what the request has, what the reply shows, what is usual."""
    variables = [name for name in page.asked.get("body", ()) if name.startswith("variables.")]
    for place, asked in page.asked.items():
        for name, value in asked.items():
            # A value that is no position is the user's filter, or their key.
            is_free = value in (None, "", "*", 0, "0")
            is_position = kind is not _CURSOR_PARAM and hints.position_in(value) is not None
            if kind.fullmatch(plain(name.rpartition(".")[2])) and (is_free or is_position):
                yield 0.88, name, place
            elif kind is _CURSOR_PARAM and value is None and name in variables:
                yield weight * 0.6, name, place
    if variables:  # A GraphQL query takes only what it declares.
        return
    places = sorted(page.asked, key=lambda place: (not _is_sized(page.asked[place]), place))
    shown = [name for name in _shown(page) if kind.fullmatch(plain(name))]
    known = {
        name.rpartition(".")[2] for each in (*page.asked.values(), page.values) for name in each
    }
    related = [name for size in known for name in _COMPANIONS.get(size, ()) if name in usual]
    ranked = [(0.75, n) for n in shown if kind is not _CURSOR_PARAM] + [(0.6, n) for n in related]
    ranked += [(max(weight * 0.88**n, min(weight, 0.13)), name) for n, name in enumerate(usual)]
    for chance, name in ranked:
        for rank, place in enumerate(places):
            if (param := _block_of(page.asked[place], place) + name) not in page.asked[place]:
                yield chance * 0.8**rank, param, place


def _shown(page: Page) -> list[str]:
    """Names of positions: those in the reply's links, and those under which it gives 0 or 1."""
    values = [*page.values.values(), *hints.header_links(page.response).values()]
    linked = [name for url in values if hints.is_url(url) for name, _ in urls.params_of(url)]
    echoed = [name for name, value in _echoed(page).items() if value in (0, 1)]
    # A reply's `current_page` is the request's `page`.
    return linked + ["page" if "current" in name else name for name in echoed]


def _is_sized(asked: Mapping[str, Json]) -> str | None:
    return next((n for n in asked if hints.PAGE_SIZE.fullmatch(plain(n.rpartition(".")[2]))), None)


def _block_of(asked: Mapping[str, Json], place: str) -> str:
    """In a body, the position goes beside the page's size."""
    return "".join((_is_sized(asked) or "").rpartition(".")[:2]) if place == "body" else ""


def _given(page: Page, param: str, place: str) -> int | None:
    return whole_number(page.asked[place].get(param))


def _sent(page: Page) -> set[str]:
    return {str(value) for asked in page.asked.values() for value in asked.values()}


def _end(page: Page, place: str) -> dict[str, Json]:
    """The rest of a block: where its values go, and the flag that ends it."""
    flag = hints.says_more(page.values)
    ending = {hints.flag_option(flag) or "": flag} if flag else {}
    return ({"in": place} if place == "body" else {}) | ending
