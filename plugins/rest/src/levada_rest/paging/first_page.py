"""Looks for a page 0, which a job that counts from 1 would lose without a trace."""

from levada_rest.paging import hints
from levada_rest.paging.fetching import Fetcher
from levada_rest.paging.page import Page
from levada_rest.paging.paginators import OnePage
from levada_rest.paging.repeats import check_steady
from levada_rest.paging.seams import id_step


class PageZero:
    """Asked for page 0, an API that counts from 1 gives page 1, nothing, or its last page."""

    def __init__(self, fetcher: Fetcher, first: Page, origin: str) -> None:
        self._fetcher, self._first, self._origin = fetcher, first, origin
        self._page: Page | None = None
        self._has_looked = False

    def is_urgent(self, has_total: bool) -> bool:
        """With a total or a number of pages, the end will show whether one is missing."""
        first = self._first
        is_counted = has_total or hints.page_counts(first.response, first.outside)
        return hints.says_first(first.values) is False or not is_counted

    def leading(self) -> Page | None:
        """Page 0, if it surely comes first. Else `left` gives it, unless it comes again."""
        if (page := self._look()) is None or _runs_after(page, self._first):
            return None
        if not self._is_default(page):
            return None
        self._page = None
        return page

    def note(self, later: Page) -> None:
        if self._page and not self._page.key_set.isdisjoint(later.key_set):
            self._page = None

    def left(self, last: Page | None, is_missed: bool) -> Page | None:
        """`is_missed` says that a total or a number of pages calls for more records."""
        self._look()
        if last:
            self.note(last)
        if self._page and not is_missed:
            self._is_default(self._page)
        return self._page

    def _is_default(self, page: Page) -> bool:
        """Whether the API gives it when asked for no number. If that is page 1, it is dropped."""
        first, fetcher = self._first, self._fetcher
        if first.is_empty or hints.says_first(first.values) is False:
            return True
        if any(hints.is_position(name) for asked in first.asked.values() for name in asked):
            return _runs_after(first, page)  # The step's own request has a number.
        if not (default := fetcher.probe(OnePage(), None, first.layout)):
            return False
        if default.keys[:1] == page.keys[:1]:
            return True
        if default.key_set.isdisjoint(first.key_set):
            check_steady(first, lambda: fetcher.again(None, first.layout))
        elif default.keys[:1] == first.keys[:1]:
            self._page = None
        return False

    def _look(self) -> Page | None:
        if not self._has_looked:
            self._has_looked, fetcher, first = True, self._fetcher, self._first
            page = fetcher.probe(
                None, fetcher.paginator.earlier(None, 0), first.layout, self._origin
            )
            self._page = page if page and not page.is_empty else None
            self.note(first)
        return self._page


def is_surely_first(page: Page) -> bool:
    """By its own word, or as its ids count up from 0 or 1."""
    run = id_step(page)
    return bool(hints.says_first(page.values) or (run and run[0] <= 1 and run[2] > 0))


def _runs_after(page: Page, first: Page) -> bool:
    own, other = id_step(page), id_step(first)
    return bool(own and other and (own[0] - other[1]) * other[2] > 0)
