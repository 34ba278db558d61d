import random
import re
import time

import pytest
from attrs import frozen

from levada.contract import PageRequest, Paginator
from levada.errors import LevadaError
from tests.rest.jobs import failure, ids, load, loaded
from tests.rest.server import Reply, in_turn, numbered, rows

PAGE = {"type": "page"}
CURSOR = {"type": "cursor", "cursor_path": "next", "cursor_param": "cursor"}


def by_cursor(pages):
    def answer(request):
        found, following = pages[request.query.get("cursor")]
        return {"data": rows(*found), "next": following}

    return answer


def test_a_short_page_is_not_the_end(serve):
    api = serve(numbered(rows(1, 2, 3), rows(4, 5), rows(6, 7, 8)))
    assert ids(api.url, paginate=PAGE | {"size": 3, "size_param": "n"}) == list(range(1, 9))
    assert api.requests[0].target == "/?n=3&page=1"


@pytest.mark.parametrize("seed", range(8))
def test_offsets_advance_by_the_rows_received(serve, seed):
    chance = random.Random(seed)
    count = chance.randrange(60)
    sizes = [chance.choice([2, 2, 2, 2, 1, 5] if seed % 2 else [2]) for _ in range(200)]

    def answer(request):
        start = int(request.query["offset"])
        page = rows(*range(start, min(start + sizes[start], count)))
        return {"data": page} | ({"total": count} if seed > 3 else {})

    assert ids(serve(answer).url, paginate={"type": "offset", "size": 5}) == list(range(count))


def test_pages_are_fetched_at_once_and_kept_in_order(serve):
    def answer(request):
        page = int(request.query["page"])
        time.sleep(0.06 if page % 3 == 0 else 0.02)
        return {"data": rows(page) if page <= 30 else [], "total": 30}

    api = serve(answer)
    assert ids(api.url, paginate=PAGE | {"total_path": "total"}) == list(range(1, 31))
    assert len(api.requests) == 31
    assert 1 < api.most_active <= 8


@pytest.mark.parametrize(("pages", "most"), [(1, 2), (3, 5), (40, 50)])
def test_few_requests_go_past_an_unknown_end(serve, pages, most):
    api = serve(numbered(*(rows(n) for n in range(pages))))
    assert ids(api.url, paginate=PAGE | {"start": 1}) == list(range(pages))
    assert len(api.requests) <= most and api.most_active <= 8


@pytest.mark.parametrize(("stated", "most"), [(12, 13), (3, 22)])
def test_a_stated_number_of_pages_guides_the_requests_and_ends_nothing(serve, stated, most):
    def answer(request):
        page = int(request.query["page"])
        return {"data": rows(page) if page <= 12 else [], "total_pages": stated}

    api = serve(answer)
    assert ids(api.url, paginate=PAGE | {"start": 1}) == list(range(1, 13))
    assert len(api.requests) <= most


def test_an_empty_page_with_a_token_goes_on_and_zero_is_a_token(serve):
    api = serve(by_cursor({None: ([1], "p"), "p": ([], 0), "0": ([2], None)}))
    assert ids(api.url, paginate=CURSOR) == [1, 2]


def test_an_empty_page_that_repeats_its_token_is_the_end(serve):
    assert ids(serve(by_cursor({None: ([1], "k"), "k": ([], "k")})).url, paginate=CURSOR) == [1]


def test_a_cycle_of_tokens_is_named(serve):
    api = serve(by_cursor({None: ([1], "k"), "k": ([2], "m"), "m": ([3], "k")}))
    assert re.search(r'page 3: paging is in a loop.*"k".*page 2', failure(api.url, paginate=CURSOR))


@pytest.mark.parametrize("kind", ["page", "offset"])
def test_an_ignored_parameter_is_caught(serve, kind):
    api = serve(lambda request: {"data": rows(1, 2), "served_at": request.time})
    assert "same records as page 1" in failure(api.url, paginate={"type": kind})


def test_endless_empty_pages_fail(serve, monkeypatch):
    monkeypatch.setattr("levada_rest.paging.pager.MAX_EMPTY_PAGES", 5)
    api = serve(lambda request: {"data": [], "next": str(request.time)})
    assert "in a row were empty" in failure(api.url, paginate=CURSOR)


@pytest.mark.parametrize("stated", [{}, {"total_path": "meta.total"}])
def test_a_total_is_checked(serve, stated):
    pages = [{"data": rows(*part), "meta": {"total": 10}} for part in (range(4), range(4, 8), [])]
    api = serve(numbered(*pages, past=Reply(status=404)))
    assert "says 10 records, and 8 were served" in failure(api.url, paginate=PAGE | stated)
    assert len(ids(api.url, paginate=PAGE | {"total_path": ""})) == 8


def test_a_total_that_changes_still_shows_a_loss(serve):
    pages = [{"data": rows(1, 2), "total": 5}, {"data": rows(3), "total": 4}, {"data": []}]
    api = serve(numbered(*pages, past=Reply(status=404)))
    assert "says 4 records, and 3" in failure(api.url, paginate=PAGE | {"total_path": "total"})


def test_a_total_that_only_counts_the_page_ends_nothing(serve):
    pages = ({"data": rows(n), "total": 1} for n in range(3))
    assert ids(serve(numbered(*pages, past=Reply({"data": []}))).url, paginate=PAGE) == [0, 1, 2]


def test_max_pages_cuts_short(serve):
    api = serve(lambda request: rows(request.query["page"]))
    report = load(api.url, paginate=PAGE | {"max_pages": 2, "start": 1})
    assert (len(api.requests), report.written, report.steps[0].cut_short) == (2, 2, True)


def test_404_is_the_end_only_past_the_last_page(serve):
    gone = Reply(status=404)
    assert "404" in failure(serve(gone).url, paginate=PAGE)
    promised = serve(numbered({"data": rows(1), "pages": 3}, past=gone))
    assert "page 2" in failure(promised.url, paginate=PAGE | {"total_pages_path": "pages"})
    assert "404" in failure(serve(in_turn({"data": rows(1), "next": 1}, gone)).url, paginate=CURSOR)
    gap = serve(numbered(rows(1), gone, rows(3)))
    assert "page 2: the server answered HTTP 404" in failure(gap.url, paginate=PAGE | {"end": 3})
    assert ids(serve(numbered(rows(1), rows(2), past=gone)).url, paginate=PAGE) == [1, 2]


def test_a_fixed_range_in_the_body_takes_empty_and_repeated_pages(serve):
    api = serve(
        lambda request: {"data": [] if request.json["p"]["n"] == 4 else rows(1), "total": 9}
    )
    paginate = PAGE | {"param": "p.n", "start": 2, "end": 8, "step": 2, "in": "body"}
    assert ids(api.url, json={"p": {"size": 1}}, paginate=paginate) == [1, 1, 1]
    assert sorted(request.json["p"]["n"] for request in api.requests) == [2, 4, 6, 8]
    assert api.requests[0].json == {"p": {"size": 1, "n": 2}}


@pytest.mark.parametrize("start", [0, 1])
def test_total_pages_counts_from_the_first_number(serve, start):
    api = serve(lambda request: {"data": rows(int(request.query["page"])), "pages": 3})
    paginate = PAGE | {"start": start, "total_pages_path": "pages"}
    assert ids(api.url, paginate=paginate) == [start, start + 1, start + 2]


@pytest.mark.parametrize(
    "first",
    [
        Reply(rows(1), headers={"Link": '</x;y>; rel=prev, <?kind=a&p=2>; rel="next last"'}),
        {"data": rows(1), "next": "?kind=a&p=2"},
        {"data": rows(1), "_links": {"next": {"href": "/?kind=a&p=2"}}},
        {"data": rows(1), "links": [{"rel": "next", "href": "/?kind=a&p=2"}]},
    ],
)
def test_links_are_followed_unasked(serve, first):
    api = serve(in_turn(first, {"data": rows(2)} if isinstance(first, dict) else rows(2)))
    assert ids(api.url, query={"kind": "a"}) == [1, 2]
    assert [request.target for request in api.requests] == ["/?kind=a", "/?kind=a&p=2"]


@pytest.mark.parametrize(
    ("reply", "records"),
    [
        ([{"pages": 3}, rows(1)], "[1]"),
        ({"results": [{"items": rows(1), "cursor": "a"}]}, "results[0].items"),
        ({"result": {"items": rows(1), "cursor": "a"}}, "$..items[*]"),
        ({"data": rows(1), "notes": {"has_more": False}, "cursor": "a"}, None),
        ({"data": rows(1), "next": 0}, None),
    ],
)
def test_signs_are_seen_wherever_the_records_lie(serve, reply, records):
    assert "more pages" in failure(serve(reply).url, records=records)


def test_a_complete_reply_needs_no_paginate(serve):
    reply = {"data": [{"id": 1, "next": "x"}], "next": None, "has_more": False, "total": 1}
    assert ids(serve(reply).url) == [1]


@pytest.mark.parametrize(
    ("reply", "more", "message"),
    [
        ({"next_cursor": "a"}, {}, 'a value at "next_cursor"'),
        ({"next": None, "has_more": True}, {}, "says that there is more"),
        ({"next": "a"}, {"has_more_path": "more"}, 'nothing at "more"'),
        ({"next": "a"}, {"total_path": "n"}, 'no number at "n"'),
    ],
)
def test_a_wrong_path_gives_no_quiet_first_page(serve, reply, more, message):
    assert message in failure(serve({"data": rows(1)} | reply).url, paginate=CURSOR | more)


def test_resume_goes_on_from_the_failed_page(serve):
    broken = {7}

    def answer(request):
        page = int(request.query.get("cursor", 1))
        reply = {"data": rows(page), "next": page + 1 if page < 9 else None, "total": 9}
        return Reply(b"down", 500) if page in broken else reply

    api = serve(answer)
    assert re.search(r"page 7: .*500.*3 attempts", failure(api.url, paginate=CURSOR, retries=2))
    broken.clear()
    api.requests.clear()
    assert ids(api.url, request={"resume": True}, paginate=CURSOR, retries=2) == list(range(1, 10))
    assert [request.query["cursor"] for request in api.requests] == ["7", "8", "9"]


@frozen
class Relay(Paginator):
    def request(self, token):
        return PageRequest({"variables.after": token})

    def next(self, token, page):
        if page.find("errors"):
            raise LevadaError("the query failed")
        return page.find("data.pageInfo.endCursor")


def test_another_paginator_gets_the_same_checks(serve):
    def page(number, cursor):
        return {"data": {"nodes": rows(number), "pageInfo": {"endCursor": cursor}}}

    options = {"json": {"query": "{ nodes }"}, "paginate": Relay(in_="body")}
    assert "loop" in failure(serve(in_turn(page(1, "a"), page(2, "a"))).url, **options)
    api = serve(in_turn(page(1, "a"), page(2, None)))
    assert load(api.url, **options).status == "succeeded"
    assert loaded() == rows(1, 2)
    assert api.requests[1].json == {"query": "{ nodes }", "variables": {"after": "a"}}
