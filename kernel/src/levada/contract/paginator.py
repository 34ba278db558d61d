"""The paginator role."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol

from attrs import frozen

from levada.contract.component import Component, Json
from levada.options import option

if TYPE_CHECKING:
    import httpx

Trait = Literal["single", "fixed", "bounded", "partial", "paged", "scrolls", "trusted"]


class PageRequest(NamedTuple):
    """How a page's request differs from the step's."""

    values: Mapping[str, Json] = {}  # For the query or, with `in: body`, dotted into the body.
    url: str | None = None  # Stands for the step's URL and query.
    headers: Mapping[str, str] = {}


class Page(Protocol):
    response: httpx.Response
    count: int  # Of its records.
    path: str | None  # Of its records.
    values: Mapping[str, Json]  # What the reply holds beside them, by path.
    asked: Mapping[str, Mapping[str, Json]]  # The step's own parameters, in `query` and `body`.

    def find(self, path: str) -> Json:
        """The value at a path in the reply, or None."""


@frozen
class Paginator(Component):
    """Maps tokens, which are JSON, to requests. The reader applies the options declared here."""

    kind: ClassVar[str] = "paginator"
    max_pages: int | None = option(None, help="Stop after this many pages.", minimum=1)
    size: int | None = option(None, help="Records to ask for on each page.", minimum=1)
    size_param: str | None = option(None, help="The parameter that carries `size`.")
    total_path: str | None = option(None, help="Where a reply states the number of records.")
    has_more_path: str | None = option(None, help="Where a reply says false on the last page.")
    is_last_path: str | None = option(None, help="Where a reply says true on the last page.")
    in_: Literal["query", "body"] = option("query", help="Where the paging values go.")

    @classmethod
    def propose(cls, page: Page) -> Iterable[tuple[float, Mapping[str, Json]]]:
        """Options to try on a first page, each with a likelihood: 1 if stated, 0.5 if hinted."""
        return ()

    @property
    def traits(self) -> Set[Trait]:
        """Where the reader's checks must allow for its ways; docs/contract.md explains each."""
        return set()

    def earlier(self, token: Json, records: int) -> Json:
        """The token so many records back, if it can tell; for None, that of a possible page 0."""

    def request(self, token: Json) -> PageRequest:
        """The first page's token is None."""
        raise NotImplementedError

    def next(self, token: Json, page: Page) -> Json:
        """The next page's token, or None at the end. Not asked once `has_more_path` is false."""
        raise NotImplementedError

    def ahead(self, token: Json, page: Page) -> Iterable[Json]:
        """Guesses at the tokens after `next(token, page)`, to be fetched early and then checked."""
        return ()
