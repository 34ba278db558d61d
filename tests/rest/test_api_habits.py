"""What real APIs do at the edges of paging."""

import pytest

import levada_engine
from levada.errors import JobError, LevadaError
from tests.rest.jobs import failure, files_holding, ids, load
from tests.rest.server import Raw, Reply, in_turn, numbered, rows

PAGE = {"type": "page"}
COUNTED = PAGE | {"total_path": "total"}
CURSOR = {"type": "cursor", "cursor_path": "next"}


def counting(*totals, past=None):
    parts = (rows(1, 2), rows(3, 4), rows(5))
    pages = ({"data": part, "total": total} for part, total in zip(parts, totals, strict=True))
    return numbered(*pages, past=past or Reply({"data": []}))


@pytest.mark.parametrize("totals", [(5, 0, 0), (5, 3, 1), (5, 4, 4)])
def test_a_moving_total_loses_no_page(serve, totals):
    assert ids(serve(counting(*totals)).url, paginate=COUNTED) == [1, 2, 3, 4, 5]


def test_a_capped_total_fails_with_both_numbers(serve):
    error = failure(serve(counting(4, 4, 4)).url, paginate=COUNTED)
    assert "says 4 records, and 5 were served" in error
    endless = serve(lambda request: {"data": rows(request.query["page"]), "total": 2})
    assert "says 2 records, and 3 were served" in failure(endless.url, paginate=COUNTED)


def test_a_short_page_that_completes_the_total_is_the_last(serve):
    api = serve(counting(5, 5, 5))
    assert len(ids(api.url, paginate=COUNTED)) == len(api.requests) + 2 == 5


@pytest.mark.parametrize("body", [b"{}", b"[]", b"null", b'{"data": {}}'])
def test_a_blank_reply_past_the_end(serve, body):
    api = serve(numbered({"data": rows(1)}, past=Reply(body)))
    assert ids(api.url, paginate=PAGE) == [1]


@pytest.mark.parametrize("body", [b"", b'{"page": 2}', b'{"error": "no such page"}'])
def test_another_reply_is_the_end_only_if_the_total_agrees(serve, body):
    def api(total):
        return serve(numbered({"data": rows(1), "total": total}, past=Reply(body))).url

    assert "page 2" in failure(api(2), paginate=COUNTED)
    assert ids(api(1), paginate=COUNTED) == [1]


def test_a_longer_cycle_of_pages_is_a_loop(serve):
    api = serve(lambda request: rows(min(n := int(request.query["page"]), 2 + n % 2)))
    assert "page 5: paging is in a loop" in failure(api.url, paginate=PAGE)


def test_equal_pages_under_new_tokens_are_kept_unless_they_never_end(serve):
    endless = serve(lambda request: {"data": rows(1), "next": str(request.time)})
    assert "loop" in failure(endless.url, paginate=CURSOR)
    assert "loop" in failure(endless.url, paginate=CURSOR | {"max_pages": 3})
    api = serve(in_turn(*({"data": rows(1), "next": token} for token in ("a", "b", None))))
    report = load(api.url, paginate=CURSOR)
    assert (report.written, len(report.warnings)) == (3, 1)


@pytest.mark.parametrize(
    ("pages", "wanted"),
    [
        ([(1, 2), (3, 4), (3, 4), (5,)], [1, 2, 3, 4, 5]),
        ([(1, 2), (3, 4), (1, 2), (3, 4), (5,)], [1, 2, 3, 4, 5]),
        ([(1, 2, 3), (3, 4, 5), (4, 5, 6), (6,)], [1, 2, 3, 4, 5, 6]),
        ([(1, 2), (1, 3)], [1, 2, 1, 3]),
    ],
)
def test_records_that_a_token_brings_again_come_once(serve, pages, wanted):
    tokens = [*"abcd"[: len(pages) - 1], None]
    replies = ({"data": rows(*page), "next": t} for page, t in zip(pages, tokens, strict=True))
    assert ids(serve(in_turn(*replies)).url, paginate=CURSOR) == wanted


@pytest.mark.parametrize("second", [(3, 4), (2, 3, 4)])
def test_a_resumed_read_knows_the_record_that_it_ended_with(serve, second):
    first, last = {"data": rows(1, 2, 3), "next": "a"}, {"data": rows(*second), "next": None}
    api, options = serve(in_turn(first, Reply(status=503), last)), {"paginate": CURSOR}
    failure(api.url, retries=0, **options)
    report = load(api.url, {"resume": True}, retries=0, **options)
    assert report.written == 4 if second[0] == 3 else "without --resume" in report.error


def test_a_reply_that_is_not_ready_is_asked_for_again(serve):
    api = serve(in_turn(Reply([], 202), Reply(rows(1), 202)))
    assert ids(api.url, paginate={"type": "none"}) == [1]


@pytest.mark.parametrize(
    ("head", "said"),
    [
        ("200 OK\r\nContent-Length: 14", "more than its Content-Length"),
        ("206 Part\r\nContent-Length: 17\r\nContent-Range: bytes 0-16/40", "only a part"),
    ],
)
def test_a_part_of_a_reply_is_not_taken_for_all(serve, head, said):
    text = f"HTTP/1.1 {head}\r\nContent-Type: text/csv\r\n\r\nn,id\nééé,1234\n"
    assert said in failure(serve(Raw([text.encode()])).url, paginate={"type": "none"})


def test_copy_does_not_take_an_error_for_a_json_file(serve):
    error = {"error": "the API key is invalid"}
    with pytest.raises(LevadaError, match="holds an error"):
        levada_engine.read(f"{serve(error).url}/a.json")
    stored = serve(Reply(error, 200, {"Last-Modified": "Mon, 02 Mar 2026 08:00:00 GMT"}))
    assert levada_engine.read(f"{stored.url}/a.json").read_all().to_pylist() == [error]
    with pytest.raises(LevadaError, match="holds an error"):
        levada_engine.read(serve({"ok": False, "requestId": "r1", "time": 5}).url + "/a.json")
    build = {"name": "nightly", "status": "failed", "seconds": 3}
    assert levada_engine.read(f"{serve(build).url}/a.json").read_all().to_pylist() == [build]


def test_a_link_without_a_slash_is_followed(serve):
    api = serve(
        in_turn({"value": rows(1), "@odata.nextLink": "People?$skip=1"}, {"value": rows(2)})
    )
    assert ids(f"{api.url}/v4/People") == [1, 2]
    assert api.requests[1].target == "/v4/People?$skip=1"


def test_a_later_next_that_is_no_link_is_no_quiet_end(serve):
    api = serve(in_turn({"data": rows(1), "next": "/?p=2"}, {"data": rows(2), "next": "k"}))
    assert "loop" in failure(api.url)


@pytest.mark.parametrize(
    "reply",
    [
        {"records": rows(1), "offset": "itr/rec"},
        {"values": rows(1), "isLast": False},
        {"values": rows(1), "IsTruncated": True},
        {"hits": {"hits": rows(1), "total": {"value": 5}}},
        {"orders": {"items": rows(1), "total": 5}},
        {"users": rows(1), "total_users": 5},
        Reply(rows(1), 206, {"Content-Range": "0-0/5"}),
        Reply(rows(1), 200, {"X-Total-Pages": "5"}),
    ],
)
def test_other_signs_of_more_pages(serve, reply):
    assert "more pages" in failure(serve(reply).url)


@pytest.mark.parametrize(
    "reply",
    [
        {"order": {"id": 9, "items": rows(1), "total": 250}},
        {"data": rows(1), "offset": 0, "isLast": True, "total_amount": 250},
        Reply(rows(1), 200, {"Content-Range": "bytes 0-10/11"}),
    ],
)
def test_what_only_looks_like_a_sign(serve, reply):
    assert ids(serve(reply).url) == [1]


def test_an_error_code_beside_no_records_fails(serve):
    reply = {"code": 40001, "msg": "invalid token", "data": []}
    assert "invalid token" in failure(serve(reply).url)
    assert ids(serve(reply | {"code": 0, "msg": "Here you are"}).url) == []


def test_a_login_hides_its_secret_under_any_name(serve):
    api = serve(lambda request: Reply(request.json, 400))
    auth = {"type": "login", "url": "/login", "json": {"user": "ana-maria", "senha": "${word}"}}
    error = failure(api.url, auth=auth, request={"params": {"word": "pa55-senha"}})
    assert "ana-maria" in error
    assert "pa55-senha" not in error
    assert not files_holding("pa55-senha")


def test_an_endpoint_may_stand_above_its_parent(serve):
    api = serve(rows(1))
    endpoints = [
        {"table": "c", "url": "/c/{id}", "for_each": "b"},
        {"table": "b", "url": "/b/{id}", "for_each": "a"},
        {"table": "a", "url": "/a"},
    ]
    source = {"read": "rest", "base_url": api.url, "endpoints": endpoints}
    levada_engine.run({"steps": [source, {"write": "csv", "path": "{table}.csv"}]})
    assert [request.path for request in api.requests] == ["/a", "/b/1", "/c/1"]
    endpoints[2] |= {"url": "/a/{id}", "for_each": "c"}
    with pytest.raises(JobError, match="before this one"):
        levada_engine.run({"steps": [source, {"write": "csv", "path": "{table}.csv"}]})


def test_a_field_in_the_path_needs_a_parent(serve):
    with pytest.raises(JobError, match=r"nothing fills in \{id\}"):
        load(serve(rows(1)).url + "/orders/{id}")


def test_a_fixed_range_goes_past_a_blank_reply_and_fails_at_a_404(serve):
    api = serve(
        numbered({"data": rows(1)}, Reply(b"{}"), {"data": rows(3)}, past=Reply(status=404))
    )
    assert "page 4" in failure(api.url, paginate=PAGE | {"end": 4})
    assert ids(api.url, paginate=PAGE | {"end": 3}) == [1, 3]
