"""The paginator role."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Protocol

from attrs import frozen

from levada.contract.component import Component, Json
from levada.options import option

if TYPE_CHECKING:
    import httpx


class PageRequest(NamedTuple):
    """How a page's request differs from the step's."""

    values: Mapping[str, Json] = {}  # For the query or, with `in: body`, dotted into the body.
    url: str | None = None  # Stands for the step's URL and query.
    headers: Mapping[str, str] = {}


class Page(Protocol):
    response: httpx.Response

    @property
    def count(self) -> int:
        """Of its records."""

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
    in_: Literal["query", "body"] = option("query", help="Where the paging values go.")

    def request(self, token: Json) -> PageRequest:
        """The first page's token is None."""
        raise NotImplementedError

    def next(self, token: Json, page: Page) -> Json:
        """The next page's token, or None at the end. Not asked once `has_more_path` is false."""
        raise NotImplementedError

    def ahead(self, token: Json, page: Page) -> Iterable[Json]:
        """Guesses at the tokens after `next(token, page)`, to be fetched early and then checked."""
        return ()
