"""The promises of a paginator, tried through the `rest` reader."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import httpx

from levada_devkit.conformance.loopback import MAX_REQUESTS, Server, serving
from levada_devkit.conformance.resuming import require_resumable
from levada_devkit.conformance.samples import Record
from levada_devkit.conformance.suite import (
    Options,
    Suite,
    require,
    require_failure,
    require_same,
    require_success,
)

_SIZE = 3


class Book:
    """An API's records, in pages of its own choosing, to be looked up in any of three ways."""

    def __init__(self, sizes: Sequence[int], loops: bool = False) -> None:
        self.records: list[Record] = [{"id": number + 1} for number in range(sum(sizes))]
        ends = list(accumulate(sizes))
        self._pages = [self.records[end - n : end] for end, n in zip(ends, sizes, strict=True)]
        self._tokens = [None, *(f"page {number}+/=&" for number in range(1, len(sizes)))]
        self._loops = loops

    def at_token(self, token: str | None) -> tuple[list[Record], str | None]:
        """A page and the next one's token. The first page's is None, as is the last one's next."""
        number = self._tokens.index(token)
        following = [*self._tokens[1:], self._tokens[1] if self._loops else None]
        return self._pages[number], following[number]

    def at_number(self, number: int) -> list[Record]:
        """Pages count from 1. Only those past the end are empty."""
        pages = [page for page in self._pages if page]
        index = 0 if self._loops else number - 1
        return pages[index] if 0 <= index < len(pages) else []

    def at_offset(self, offset: int) -> list[Record]:
        """Some of the records after the first `offset`, which are those whose `id` is above it."""
        start = 0 if self._loops else offset
        rests = ([record for record in page if record["id"] > start] for page in self._pages)
        return next(filter(None, rests), [])


class PaginatorSuite(Suite):
    """`options` is the `paginate` block, without its `type`."""

    kind = "paginator"

    def reply(self, request: httpx.Request, book: Book) -> httpx.Response:
        """Answer as the API would."""
        raise NotImplementedError

    def step(self) -> Options:
        """Options of the `rest` step."""
        return {"records": "data"}

    def promise_all_pages(self) -> None:
        """Every page is read once, in order."""
        self._require_read(Book([_SIZE] * 4))

    def promise_no_rows(self) -> None:
        """An API without records is a success."""
        self._require_read(Book([0]))

    def promise_capped_pages(self) -> None:
        """A server that gives fewer records than were asked for loses none."""
        self._require_read(Book([_SIZE - 1] * 3 + [1]))

    def promise_short_page(self) -> None:
        """A short page is not taken for the last."""
        self._require_read(Book([_SIZE, _SIZE - 1, _SIZE]))

    def promise_empty_page(self) -> None:
        """An empty page that names a next one is not taken for the last."""
        self._require_read(Book([_SIZE, 0, _SIZE]))

    def promise_loop(self) -> None:
        """Pages that go round in a loop fail the run."""
        with self._api(Book([_SIZE] * 3, loops=True)) as (step, server):
            report, _ = self.collect(step)
        require_failure(report, "the pages went round in a loop")
        require(len(server.requests) <= MAX_REQUESTS, "paging went on until the server refused")

    def promise_resume(self) -> None:
        """A token says all that is needed to go on from its page in another run."""
        book = Book([_SIZE] * 3)
        with self._api(book) as (step, _):
            require_resumable(self, step, book.records)

    def promise_proposals(self) -> None:
        """What it proposes reads its API when a job has no `paginate`."""
        book = Book([_SIZE] * 4)
        with self._api(book) as (step, _):
            report, found = self.collect({k: v for k, v in step.items() if k != "paginate"})
        require_success(report)
        require_same(book.records, found)

    def _applies(self, promise: str) -> bool:
        return promise != "proposals" or self._defines("propose")

    @contextmanager
    def _api(self, book: Book) -> Iterator[tuple[Options, Server]]:
        with serving(lambda request: self.reply(request, book)) as server:
            step = {
                "read": "rest",
                "url": f"{server.url}/records",
                "auth": {"type": "bearer", "token": self.secret},
                "paginate": {"type": self.name, "size": _SIZE} | self.options(),
                "retries": 0,
            }
            yield step | self.step(), server

    def _require_read(self, book: Book) -> None:
        with self._api(book) as (step, _):
            report, found = self.collect(step)
        require_success(report)
        require_same(book.records, found)
