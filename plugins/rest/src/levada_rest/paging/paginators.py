"""The common ways to ask for the next page. What makes paging safe is in `paging`."""

import itertools
from collections.abc import Iterable

from attrs import frozen

from levada.contract import Json, Page, PageRequest, Paginator
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_rest import envelope, urls
from levada_rest.options import check_paths, refuse
from levada_rest.paging import hints


@frozen
class OnePage(Paginator):
    """One request, and no look for further pages."""

    def request(self, token: Json) -> PageRequest:
        return PageRequest()

    def next(self, token: Json, page: Page) -> Json:
        return None


@frozen
class PageNumbers(Paginator):
    """Counts pages, until one is empty."""

    param: str = option("page", help="The parameter that carries the page's number.")
    start: int = option(1, help="The first page's number.")
    step: int = option(1, help="What is added for each page.", minimum=1)
    end: int | None = option(None, help="The last number. Every page up to it is fetched.")
    total_pages_path: str | None = option(None, help="Where a reply states the number of pages.")

    def __attrs_post_init__(self) -> None:
        check_paths(self, "total_pages_path")
        if self.end is not None and self.end < self.start:
            raise refuse("end", f"is {self.end}, which lies before the start, {self.start}.")

    def request(self, token: Json) -> PageRequest:
        return PageRequest({self.param: self._number(token)})

    def next(self, token: Json, page: Page) -> Json:
        following, last = self._number(token) + self.step, self._last(page)
        if last is not None:
            return following if following <= last else None
        goes_on = page.count or (
            self.has_more_path and envelope.truth(page.find(self.has_more_path))
        )
        return following if goes_on else None

    def ahead(self, token: Json, page: Page) -> Iterable[Json]:
        first, last = self._number(token) + 2 * self.step, self._last(page)
        return (
            itertools.count(first, self.step) if last is None else range(first, last + 1, self.step)
        )

    def _number(self, token: Json) -> int:
        return self.start if token is None else int(token)

    def _last(self, page: Page) -> int | None:
        if not self.total_pages_path:
            return self.end
        pages = envelope.whole_number(page.find(self.total_pages_path))
        if pages is None and page.count:
            raise LevadaError(
                f'there is no number at "{self.total_pages_path}" (total_pages_path).'
            )
        last = min(self.start, 1) + ((pages or 0) - 1) * self.step
        return last if self.end is None else min(last, self.end)


@frozen
class Offsets(Paginator):
    """Skips the records received so far, until a page is empty."""

    param: str = option("offset", help="The parameter that carries the offset.")
    start: int = option(0, help="The first record's offset.", minimum=0)
    size_param: str | None = option("limit", help="The parameter that carries `size`.")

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

    def request(self, token: Json) -> PageRequest:
        return PageRequest({} if token is None else {self.cursor_param: token})

    def next(self, token: Json, page: Page) -> Json:
        if self.cursor_header:
            return page.response.headers.get(self.cursor_header) or None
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
        return str(urls.parsed(link, here)) if link else None


@frozen
class NextUrl(_Links):
    """Follows the URL that each reply's body gives."""

    next_path: str = option("next", help="Where a reply holds the next page's URL.")

    def __attrs_post_init__(self) -> None:
        check_paths(self, "next_path")

    def link(self, page: Page) -> Json:
        return page.find(self.next_path)


@frozen
class LinkHeader(_Links):
    """Follows the Link header's `rel="next"`."""

    def link(self, page: Page) -> Json:
        return hints.header_link(page.response)


@frozen
class AnyLink(_Links):
    """For a step without `paginate`: follows a next link, wherever the reply has it."""

    def link(self, page: Page) -> Json:
        return hints.header_link(page.response) or hints.body_link(page.outside)  # type: ignore[attr-defined]


def scrolls(paginator: Paginator) -> bool:
    return isinstance(paginator, Cursors) and paginator.scroll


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
