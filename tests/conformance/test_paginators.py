import json

import httpx

from levada_devkit.conformance import PaginatorSuite


def page(records, headers=None, **more):
    return httpx.Response(200, json={"data": records, **more}, headers=headers)


def linked(request, book):
    records, token = book.at_token(request.url.params.get("at"))
    return records, token and str(request.url.copy_set_param("at", token))


class TestNone(PaginatorSuite):
    component = "none"
    waived = {"loop": "It makes one request."}

    def reply(self, request, book):
        return page(book.records)


class TestPage(PaginatorSuite):
    component = "page"

    def reply(self, request, book):
        return page(book.at_number(int(request.url.params.get("page", 1))))


class TestOffset(PaginatorSuite):
    component = "offset"

    def reply(self, request, book):
        return page(book.at_offset(int(request.url.params.get("offset", 0))))


class TestCursor(PaginatorSuite):
    component = "cursor"

    def options(self):
        return {"cursor_path": "next"}

    def reply(self, request, book):
        records, token = book.at_token(request.url.params.get("cursor"))
        return page(records, next=token)


class TestNextUrl(PaginatorSuite):
    component = "next_url"

    def reply(self, request, book):
        records, link = linked(request, book)
        return page(records, next=link)


class TestLinkHeader(PaginatorSuite):
    component = "link_header"

    def reply(self, request, book):
        records, link = linked(request, book)
        return page(records, link and {"Link": f'<{link}>; rel="next"'})


class TestRelay(PaginatorSuite):
    component = "relay"

    def options(self):
        return {"page_info_path": "data.items.pageInfo"}

    def step(self):
        return {"json": {"query": "query($after: String) { ... }"}, "records": "data.items.nodes"}

    def reply(self, request, book):
        records, token = book.at_token(
            json.loads(request.content).get("variables", {}).get("after")
        )
        info = {"hasNextPage": token is not None, "endCursor": token or "end"}
        return page({"items": {"nodes": records, "pageInfo": info}})
