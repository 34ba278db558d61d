import httpx
from levada_devkit.conformance import Book, PaginatorSuite

from levada_old_paginator.paginator import OldPaginatorPaginator


class TestOldPaginatorPaginator(PaginatorSuite):
    component = OldPaginatorPaginator

    def reply(self, request: httpx.Request, book: Book) -> httpx.Response:
        after = int(request.url.params.get("after", 0))
        return httpx.Response(200, json={"data": book.at_offset(after)})
