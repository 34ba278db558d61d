"""With no `paginate`, the paging is found by trying it."""

import itertools
import re
from pathlib import Path

import pytest
import yaml
from attrs import frozen

import levada_engine
from levada.contract import PageRequest, Paginator
from levada_devkit.conformance.suite import standing_in
from tests.rest.jobs import failure, ids, load, loaded
from tests.rest.server import Reply, in_turn, rows

ALL = list(range(101, 158))


def paged(param, kind, shape=lambda page, *_: page, size=20):
    """An API whose `param` is a page's number, an offset, a token or the last id."""

    def answer(request):
        value = (request.json if request.body else request.query).get(param)
        start = {
            "page": lambda: (max(int(value), 1) - 1) * size,
            "page0": lambda: int(value) * size,
            "offset": lambda: int(value),
            "offset1": lambda: max(int(value) - 1, 0),
            "token": lambda: int(value[1:]),
            "id": lambda: int(value) - 100,
        }[kind]
        at = 0 if value is None else start()
        return shape(rows(*ALL[at : at + size]), at, f"t{at + size}" if ALL[at + size :] else None)

    return answer


STYLES = {
    "bare": ("", paged("page", "page")),
    "own parameters": ("?page=1&per_page=20", paged("page", "page")),
    "from 0": ("", paged("page", "page0")),
    "own page 1 of 0": ("?page=1", paged("page", "page0")),
    "skip": ("?limit=20", paged("skip", "offset")),
    "offset as a page": ("?offset=0", paged("offset", "page0")),
    "rare name": ("", paged("$skip", "offset")),
    "rare id": ("", paged("since_id", "id")),
    "own id": ("?since_id=100", paged("since_id", "id")),
    "foreign": ("", paged("seite", "page", lambda p, at, _: {"seite": at // 20 + 1, "v": p})),
    "blank cursor": ("", paged("page", "page", lambda p, *_: {"v": p, "cursor": None})),
    "blank next": ("", paged("offset", "offset", lambda p, *_: {"v": p, "next": None})),
    "one by one": ("?per_page=1", paged("page", "page", size=1)),
    "odd size": ("", paged("skip", "offset", size=12)),
    "tiny": ("", paged("offset", "offset", size=3)),
    "echo": ("", paged("startAt", "offset", lambda p, at, _: {"startAt": at, "total": 57, "v": p})),
    "from 1": ("", paged("startIndex", "offset1", lambda p, at, _: {"startIndex": at + 1, "v": p})),
    "token": ("", paged("pageToken", "token", lambda p, _, t: {"v": p, "nextPageToken": t})),
    "renamed": ("", paged("start_cursor", "token", lambda p, _, t: {"v": p, "next_cursor": t})),
    "nested": ("", paged("after", "token", lambda p, _, t: {"v": p, "to": {"next": {"after": t}}})),
    "header": (
        "",
        paged("pageToken", "token", lambda p, _, t: Reply(p, 200, {"NextPageToken": t or ""})),
    ),
    "last id": ("", paged("starting_after", "id", lambda p, _, t: {"v": p, "has_more": bool(t)})),
    "limit": (
        "",
        paged("resultOffset", "offset", lambda p, _, t: {"v": p, "exceededTransferLimit": bool(t)}),
    ),
}
RARE = ("rare name", "rare id", "foreign")


@pytest.mark.parametrize("style", STYLES)
def test_every_record_is_read_and_the_printed_block_works(serve, style):
    query, answer = STYLES[style]
    api = serve(answer)
    report = load(api.url + query, concurrency=1)
    assert (report.error, report.warnings, loaded()) == (None, [], rows(*ALL))
    requests, block = len(api.requests), re.search("paginate: .*", report.notes[0])[0]
    api.requests.clear()
    assert ids(api.url + query, concurrency=1, **yaml.safe_load(block)) == ALL
    assert requests <= len(api.requests) + (10 if style in RARE else 6)


def test_links_that_count_on_past_the_total_end_at_an_empty_page(serve):
    def shape(page, at, _):
        return {"v": page, "total": 57, "next": f"/?offset={at + 20}"}

    assert ids(serve(paged("offset", "offset", shape)).url) == ALL


def test_a_body_is_paged_by_the_step_s_own_method(serve):
    api = serve(paged("from", "offset"))
    assert ids(api.url, json={"size": 20}) == ALL
    assert {request.method for request in api.requests} == {"POST"}


@pytest.mark.parametrize(
    "refusal", [None, Reply(status=400), Reply(status=403), {"error": "no"}, []]
)
@pytest.mark.parametrize("count", [7, 20])
def test_one_page_succeeds_quietly(serve, refusal, count):
    page = {"v": rows(*ALL[:count]), "next_billing_date": "2027-02-01", "learn_more": "/docs"}
    api = serve(lambda request: refusal if request.query and refusal is not None else page)
    report = load(api.url)
    assert (report.written, report.notes, report.warnings) == (count, [], [])
    assert len(api.requests) <= 7


@pytest.mark.parametrize("word", [{"next": None}, {"has_more": False}, {"total": 7}])
def test_a_page_that_calls_itself_the_last_costs_one_request(serve, word):
    api = serve({"v": rows(*range(7))} | word)
    assert (len(ids(api.url)), len(api.requests)) == (7, 1)


def test_a_strict_api_is_paged_by_the_name_that_its_refusal_leaves_out(serve):
    def answer(request):
        unknown = [{"loc": ["query", name]} for name in request.query if name != "page_number"]
        return Reply({"detail": unknown}, 422) if unknown else paged("page_number", "page")(request)

    assert ids(serve(answer).url) == ALL


def test_a_reply_that_a_larger_limit_shows_to_be_cut_fails(serve):
    api = serve(lambda request: rows(*ALL[: int(request.query.get("limit", 20))]))
    assert "larger page" in failure(api.url)


def test_copy_asks_for_the_first_page_of_a_json_address_once(serve, levada):
    api = serve(STYLES["token"][1])
    levada("copy", f"{api.url}/trees.json", "out.jsonl")
    assert (loaded(), len(api.requests)) == (rows(*ALL), 3)


def test_no_probe_leaves_the_origin(serve):
    other = serve(rows(2))
    assert ids(serve({"v": rows(1), "also": f"{other.url}/?page=2"}).url) == [1]
    assert not other.requests


def test_more_pages_that_cannot_be_reached_fail_unless_the_job_allows_it(serve):
    api = serve({"v": rows(1, 2), "has_more": True})
    assert "gave no new records: page, offset" in failure(api.url)
    report = load(api.url, allow_partial=True)
    assert (report.written, report.steps[0].cut_short) == (2, True)


def test_a_second_page_that_is_broken_is_not_taken_for_none(serve):
    api = serve(lambda r: Reply(status=500) if r.query.get("page") == "2" else rows(*ALL[:20]))
    assert "second page" in failure(api.url)


def test_an_api_that_never_answers_alike_is_read_once(serve):
    clock = itertools.count()
    report = load(serve(lambda _: rows(*itertools.islice(clock, 10))).url)
    assert report.written == 10 and "other records each time" in report.warnings[0]


def test_a_link_of_only_a_query_keeps_the_step_s_own(serve):
    api = serve(in_turn({"v": rows(1), "next": "?after=1"}, {"v": rows(2)}))
    assert ids(api.url, query={"kind": "a"}) == [1, 2]
    assert api.requests[1].query == {"after": "1", "kind": "a"}


def test_a_resumed_read_keeps_what_was_proved(serve):
    answer, broken = paged("page", "page", size=10), {"4"}
    api = serve(lambda r: Reply(status=503) if r.query.get("page") in broken else answer(r))
    assert "page 4" in failure(api.url, retries=0)
    broken.clear()
    api.requests.clear()
    assert ids(api.url, request={"resume": True}, retries=0) == ALL
    assert min(int(request.query["page"]) for request in api.requests) == 4


def test_children_do_not_repeat_the_trials(serve):
    api = serve(lambda request: rows(*range(20 if request.path == "/a" else 4)))
    endpoints = [{"table": "a", "url": "/a"}, {"table": "b", "url": "/b/{id}", "for_each": "a"}]
    source = {"read": "rest", "base_url": api.url, "endpoints": endpoints}
    report = levada_engine.run({"steps": [source, {"write": "csv", "path": "{table}.csv"}]})
    assert report.written == 100 and len(api.requests) <= 21 + 12


@frozen
class Ranges(Paginator):
    @classmethod
    def propose(cls, page):
        return [(0.9, {})] * ("x-rest" in page.response.headers)

    def request(self, token):
        return PageRequest(headers={"X-From": token} if token else {})

    def next(self, token, page):
        return page.response.headers.get("x-rest")


def test_an_outsider_s_paginator_takes_part(serve):
    api = serve(lambda r: rows(2) if r.headers["X-From"] else Reply(rows(1), 200, {"X-Rest": "b"}))
    with standing_in("paginator", "ranges", Ranges):
        assert ids(api.url) == [1, 2]


def test_copy_tells_an_api_from_a_file_and_saves_the_block(serve, levada):
    api = serve(STYLES["token"][1])
    levada("copy", f"{api.url}/trees.json", "out.jsonl", "--save", "job.yaml")
    step = yaml.safe_load(Path("job.yaml").read_text())["steps"][0]
    assert (step["read"], step["paginate"]["cursor_param"]) == ("rest", "pageToken")
    with levada_engine.sample(serve({"name": "a", "tags": rows(1, 2)}).url + "/a.json") as tables:
        assert tables["a"].rows == 1


def test_a_web_file_that_is_one_page_of_several_fails(serve):
    api = serve(Reply(rows(1), 200, {"Link": '<?p=2>; rel="next"'}))
    steps = [{"read": "json", "path": f"{api.url}/a.json"}, {"write": "json", "path": "out.jsonl"}]
    assert "read: rest" in levada_engine.run({"steps": steps}, check=False).error


def test_a_child_with_one_page_does_not_hide_the_pages_of_the_next(serve):
    def answer(request):
        if request.path == "/a":
            return {"v": rows(3, 10, 25), "next": None}
        every = range(int(request.path[3:]))
        page = min(int(request.query.get("page", 1)), (len(every) + 9) // 10)
        return rows(*every[page * 10 - 10 : page * 10])

    endpoints = [{"table": "a", "url": "/a"}, {"table": "b", "url": "/b/{id}", "for_each": "a"}]
    source = {"read": "rest", "base_url": serve(answer).url, "endpoints": endpoints}
    steps = [source | {"concurrency": 1}, {"write": "csv", "path": "{table}.csv"}]
    assert levada_engine.run({"steps": steps}).written == 3 + 38
