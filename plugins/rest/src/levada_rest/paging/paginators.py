"""The common ways to ask for the next page. What makes paging safe is in `paging`."""

import itertools
from collections.abc import Iterable, Set
from functools import cached_property

from attrs import frozen

from levada.contract import Json, Page, PageRequest, Paginator, Trait
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_rest import envelope, urls
from levada_rest.options import check_paths, refuse
from levada_rest.paging import hints, proposals
from levada_rest.paging.proposals import Proposal


@frozen
class OnePage(Paginator):
    """One request, and no look for further pages."""

    @property
    def traits(self) -> Set[Trait]:
        return {"single"}

    def request(self, token: Json) -> PageRequest:
        return PageRequest()

    def next(self, token: Json, page: Page) -> Json:
        return None


@frozen
class PageNumbers(Paginator):
    """Counts pages, until one is empty."""

    param: str = option("page", help="The parameter that carries the page's number.")
    start: int | None = option(
        None, help="The first page's number: 1, or 0 if there is such a page."
    )
    step: int = option(1, help="What is added for each page.", minimum=1)
    end: int | None = option(None, help="The last number. Every page up to it is fetched.")
    total_pages_path: str | None = option(None, help="Where a reply states the number of pages.")

    def __attrs_post_init__(self) -> None:
        check_paths(self, "total_pages_path")
        if self.end is not None and self.end < self._number(None):
            raise refuse(
                "end", f"is {self.end}, which lies before the start, {self._number(None)}."
            )

    @classmethod
    def propose(cls, page: Page) -> Iterable[Proposal]:
        return proposals.numbers(page)

    @cached_property
    def traits(self) -> Set[Trait]:
        held: dict[Trait, object] = {
            "fixed": self.end is not None,
            "bounded": self.end is not None or self.total_pages_path,
            "partial": self.end is not None or self._number(None) > 1,
            "paged": self.step == 1,
        }
        return {trait for trait, holds in held.items() if holds}

    def earlier(self, token: Json, records: int) -> Json:
        is_open = self.start is None and self.end is None and self.step == 1
        return 0 if token is None and is_open else None

    def request(self, token: Json) -> PageRequest:
        return PageRequest({self.param: self._number(token)})

    def next(self, token: Json, page: Page) -> Json:
        following, last = self._number(token) + self.step, self._last(page)
        if last is not None:
            return following if following <= last else None
        has_more = self.has_more_path and envelope.truth(page.find(self.has_more_path))
        is_not_last = self.is_last_path and envelope.truth(page.find(self.is_last_path)) is False
        return following if page.count or has_more or is_not_last else None

    def ahead(self, token: Json, page: Page) -> Iterable[Json]:
        first, last = self._number(token) + 2 * self.step, self._last(page)
        return (
            itertools.count(first, self.step) if last is None else range(first, last + 1, self.step)
        )

    def _number(self, token: Json) -> int:
        return int(token) if token is not None else 1 if self.start is None else self.start

    def _last(self, page: Page) -> int | None:
        if not self.total_pages_path:
            return self.end
        pages = envelope.whole_number(page.find(self.total_pages_path))
        if pages is None and page.count:
            raise LevadaError(
                f'there is no number at "{self.total_pages_path}" (total_pages_path).'
            )
        last = min(self._number(None), 1) + ((pages or 0) - 1) * self.step
        return last if self.end is None else min(last, self.end)


@frozen
class Offsets(Paginator):
    """Skips the records received so far, until a page is empty."""

    param: str = option("offset", help="The parameter that carries the offset.")
    start: int = option(0, help="The first record's offset.", minimum=0)
    size_param: str | None = option("limit", help="The parameter that carries `size`.")

    @classmethod
    def propose(cls, page: Page) -> Iterable[Proposal]:
        return proposals.offsets(page)

    @property
    def traits(self) -> Set[Trait]:
        return {"partial"} if self.start > 1 else set()

    def earlier(self, token: Json, records: int) -> Json:
        return None if token is None else max(0, token - records)

    def request(self, token: Json) -> PageRequest:
        return PageRequest({self.param: self.start + (token or 0)})

    def next(self, token: Json, page: Page) -> Json:
        return (token or 0) + page.count if page.count else None

    def ahead(self, token: Json, page: Page) -> Iterable[Json]:
        return itertools.count((token or 0) + 2 * page.count, page.count)


@frozen
class Following(Paginator):
    """A paginator that each reply tells where the next page is."""

    may_be_absent: bool = option(
        False, help="Take a first page without a token or link for the only one, whatever it holds."
    )

    @property
    def traits(self) -> Set[Trait]:
        return {"trusted"} if self.may_be_absent else set()


@frozen
class Cursors(Following):
    """Sends back the token that each reply gives, until there is none."""

    cursor_path: str | None = option(None, help="Where a reply holds the next page's token.")
    cursor_header: str | None = option(None, help="The reply's header that holds it instead.")
    cursor_param: str = option("cursor", help="The parameter that carries it back.")
    scroll: bool = option(
        False, help="The server keeps the place, so one token gives page after page."
    )

    def __attrs_post_init__(self) -> None:
        check_paths(self, "cursor_path")
        if bool(self.cursor_path) == bool(self.cursor_header):
            raise refuse("cursor_path", "set one of `cursor_path` and `cursor_header`.")

    @classmethod
    def propose(cls, page: Page) -> Iterable[Proposal]:
        return proposals.cursors(page)

    @property
    def traits(self) -> Set[Trait]:
        return {*super().traits, "scrolls"} if self.scroll else super().traits

    def request(self, token: Json) -> PageRequest:
        return PageRequest({} if token is None else {self.cursor_param: token})

    def next(self, token: Json, page: Page) -> Json:
        if self.cursor_header:
            header = page.response.headers.get(self.cursor_header, "")
            return None if header in ("", "null") else header
        cursor = page.find(self.cursor_path or "")
        return None if cursor is False or cursor in ("", [], {}) else cursor


@frozen
class _Links(Following):
    def link(self, page: Page) -> Json:
        raise NotImplementedError

    def request(self, token: Json) -> PageRequest:
        return PageRequest(url=token)

    def next(self, token: Json, page: Page) -> Json:
        link = self.link(page)
        if link and not isinstance(link, str):
            raise LevadaError(f"the next page's link is {link}, which is not a URL.")
        # A user and password in our own URL are no part of the link, which a checkpoint stores.
        here = page.response.url.copy_with(userinfo=b"")
        if link and link.startswith("?"):  # It tells only what changes.
            named = dict(urls.params_of(link))
            kept = urls.without_params(
                str(here), lambda n, _: n in named or not _is_filter(n, page)
            )
            link = urls.joined(link.partition("#")[0], "?" + kept.partition("?")[2])
        return str(urls.parsed(link, here)) if link else None


@frozen
class NextUrl(_Links):
    """Follows the URL that each reply's body gives."""

    next_path: str = option("next", help="Where a reply holds the next page's URL.")

    def __attrs_post_init__(self) -> None:
        check_paths(self, "next_path")

    @classmethod
    def propose(cls, page: Page) -> Iterable[Proposal]:
        return proposals.links(page)

    def link(self, page: Page) -> Json:
        return page.find(self.next_path)


@frozen
class LinkHeader(_Links):
    """Follows the Link header's `rel="next"`."""

    @classmethod
    def propose(cls, page: Page) -> Iterable[Proposal]:
        return [(1, {})] if "next" in hints.header_links(page.response) else []

    def link(self, page: Page) -> Json:
        return hints.header_links(page.response).get("next")


def _is_filter(name: str, page: Page) -> bool:
    return name in page.asked["query"] and not hints.is_position(name)


@hookimpl
def levada_paginators() -> dict[str, type[Paginator]]:
    return {
        "none": OnePage,
        "page": PageNumbers,
        "offset": Offsets,
        "cursor": Cursors,
        "next_url": NextUrl,
        "link_header": LinkHeader,
    }
