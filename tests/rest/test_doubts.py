"""Paging that a single reply cannot vouch for: absent keys, varying repeats and scrolls."""

import gzip
import itertools
import random
import re
import zlib

import pytest
import yaml

import levada_engine
from tests.rest.jobs import failure, ids, load, loaded
from tests.rest.server import Raw, Reply, in_turn, numbered, rows

PAGE = {"type": "page"}
CURSOR = {"type": "cursor", "cursor_path": "next"}
SCROLL = CURSOR | {"scroll": True}


def advised(error):
    return yaml.safe_load(re.search(r"^  (paginate: .*)", error, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("beside", "paginate"),
    [
        ({"bookmark": "k"}, {}),
        ({"meta": {"weiter": "b"}}, {"cursor_path": "wieter"}),
        ({"status": "ok", "suite": "eyJpZCI6M30="}, {}),
        ({"search_after": [3, "c"]}, {}),
        ({"bookmark": "k"}, {"cursor_path": "$..next"}),
        ({"prev": None, "next": "k"}, {"cursor_path": "prev"}),
        ({"data": [], "bookmark": "k"}, {}),
    ],
)
def test_a_wrong_path_fails_with_a_block_that_works(serve, beside, paginate):
    first = {"data": rows(71, 72, 73)} | beside
    api = serve(lambda request: {"data": rows(74)} if "efter" in request.query else first)
    paginate = CURSOR | {"cursor_param": "efter"} | paginate
    assert ids(api.url, **advised(failure(api.url, paginate=paginate)))[-1] == 74
    assert load(api.url, paginate=paginate | {"may_be_absent": True}).status == "succeeded"


def test_a_link_or_header_under_another_name_fails_with_the_fix(serve):
    first = {"data": rows(1), "suite": "/items?q=2"}
    api = serve(lambda request: {"data": rows(2)} if "q" in request.query else first)
    assert "next_path: suite" in failure(api.url + "/items", paginate={"type": "next_url"})
    api = serve(lambda r: rows(2) if r.query else Reply(rows(1), headers={"X-Suite": "k"}))
    paginate = {"type": "cursor", "cursor_header": "X-Suit"}
    assert "cursor_header: x-suite" in failure(api.url, paginate=paginate)


@pytest.mark.parametrize("paginate", [PAGE, CURSOR, {"type": "offset"}])
def test_an_ignored_parameter_fails_with_a_block_that_works(serve, paginate):
    def answer(request):
        start = int(request.query.get("startAt", 0))
        return {"startAt": start, "total": 7, "issues": rows(*range(7)[start : start + 3])}

    api = serve(answer)
    assert ids(api.url, **advised(failure(api.url, paginate=paginate))) == list(range(7))


def test_a_flag_of_the_other_sense_is_named(serve):
    def answer(request):
        page = int(request.query.get("cursor", 1))
        return {"data": rows(page), "next": page + 1, "end_of_stream": page == 3}

    api = serve(answer)
    error = failure(api.url, paginate=CURSOR | {"has_more_path": "end_of_stream"})
    assert "`is_last_path: end_of_stream`" in error
    assert ids(api.url, paginate=CURSOR | {"is_last_path": "end_of_stream"}) == [1, 2, 3]


@pytest.mark.parametrize(
    "beside",
    [
        {},
        {"status": "ok", "request_id": "9f8e7d", "api_version": "2.1", "took": 2, "count": 3},
        {"kind": "calendar#events", "etag": "p3x", "nextSyncToken": "Cj0"},
        {"@odata.context": "https://a.example/$metadata#B", "@odata.deltaLink": "/?token=x9"},
        {"page": 1, "per_page": 50, "offset": 0, "as_of": "2026-03-01T10:00:00Z"},
        {"bookmark": "k9", "has_more": False},
        {"bookmark": None, "note": "All 3 of them", "cache_ts": 1498777272},
        {"links": {"self": "/?sort=name", "last": "/?page[number]=1&page[size]=50"}},
        {"summary": "ana@example.com", "accessRole": "owner", "id": "projects/p1/zones/us-1"},
        {"page": 1, "pagelen": 10, "pageInfo": {"resultsPerPage": 5}, "time_ms": 2},
        {"region": "eu-west-1", "last_updated": "2026-03-01", "rate_limit": {"reset_after": 30}},
        {"meta": {"newest_id": "1", "oldest_id": "3"}},
    ],
)
def test_an_only_page_may_leave_the_key_out(serve, beside):
    api = serve({"data": rows(1, 2, 3)} | beside)
    paginate = CURSOR | {"has_more_path": "has_more", "size": 3, "size_param": "n"}
    report = load(api.url, paginate=paginate)
    assert (report.error, report.written, report.warnings) == (None, 3, [])


@pytest.mark.parametrize(
    ("body", "records"),
    [
        (b'{"id":1}\n{"id":2}', None),
        (b'{"id":1}', "$"),
        (b'{"one":{"id":1},"n":5}', "one"),
        (b'{"a":[{"id":1}],"n":5}', "$..a[*]"),
    ],
)
def test_an_only_page_of_any_shape_needs_no_link(serve, body, records):
    api = serve(Reply(body))
    assert ids(api.url, records=records, paginate={"type": "link_header"})[0] == 1


def test_another_link_is_no_misspelling_of_next(serve):
    api = serve({"_embedded": {"people": rows(1)}, "_links": {"profile": {"href": "/profile"}}})
    assert ids(api.url, paginate={"type": "next_url", "next_path": "_links.next.href"}) == [1]


def test_a_reply_that_counts_no_records_may_leave_their_array_out(serve):
    none = {"page": {"totalElements": 0}}
    for other in ({"data": []}, {"page": {"totalElements": 2}}, {"error": "quota"}):
        assert '"people"' in failure(serve(none | other).url, records="people")
    assert ids(serve(none).url, records="people") == []


def test_a_search_path_allows_for_a_reply_without_records(serve):
    api = serve(in_turn({"next": "a"}, {"topics": rows(1), "next": "b"}, Reply(b"{}")))
    assert ids(api.url, records="$..topics[*]", paginate=CURSOR) == [1]


@pytest.mark.parametrize("word", [{"total_pages": 1}, {"has_more": False}])
@pytest.mark.parametrize("past", [Reply(status=400), Reply({"data": rows(1)})])
def test_an_odd_reply_after_a_page_that_called_itself_the_last_is_the_end(serve, word, past):
    assert "page 2" in failure(serve(numbered({"data": rows(1)}, past=past)).url, paginate=PAGE)
    assert ids(serve(numbered({"data": rows(1)} | word, past=past)).url, paginate=PAGE) == [1]


def test_a_path_that_no_reply_of_this_shape_can_hold_fails(serve):
    paginate = CURSOR | {"cursor_path": "[-1].uid"}
    assert "the last record lacks" in failure(serve(rows(1)).url, paginate=paginate)
    assert "JSON Lines" in failure(serve(Reply(b'{"id":1}\n{"id":2}')).url, paginate=CURSOR)


@pytest.mark.parametrize("pages", [1, 3])
@pytest.mark.parametrize("told", [None, "first", "totalPages", "total"])
def test_pages_that_count_from_zero_do_not_lose_the_first(serve, told, pages):
    def answer(request):
        page = int(request.query.get("page", 0))
        beside = {"first": page == 0, "totalPages": pages, "total": 2 * pages}
        records = rows(2 * page, 2 * page + 1) if page < pages else []
        return {"content": records} | ({told: beside[told]} if told else {})

    report = load(serve(answer).url, paginate=PAGE)
    assert sorted(record["id"] for record in loaded()) == list(range(2 * pages))
    assert "start: 0" in report.notes[0]


def test_a_page_0_that_is_the_last_page_comes_once(serve):
    pages = rows("a", "b"), rows("c", "d"), rows("e")
    assert ids(serve(numbered(*pages)).url, paginate=PAGE) == list("abcde")


@pytest.mark.parametrize("new_id", [lambda _: random.random(), lambda n: n])
def test_new_ids_in_every_reply_do_not_go_on_for_ever(serve, new_id, monkeypatch):
    monkeypatch.setattr("levada_rest.paging.repeats.SUSPICIOUS_PAGES", 5)
    clock = itertools.count()
    api = serve(lambda _: rows(*(new_id(next(clock)) for _ in range(3))))
    assert "other records each time" in failure(api.url, paginate=PAGE, concurrency=1)


@pytest.mark.parametrize(
    ("promise", "gap", "message"),
    [
        ({"total_pages": 3}, Reply({"data": []}), "says 3 pages"),
        ({"total_pages": 3}, Reply(status=404), "says 3 pages"),
        ({"has_more": True}, Reply(status=404), "says that there is more"),
    ],
)
def test_a_gap_is_no_end_if_the_page_before_promised_more(serve, promise, gap, message):
    api = serve(numbered({"data": rows(1)} | promise, past=gap))
    assert message in failure(api.url, paginate=PAGE)


def test_offsets_that_count_from_1_double_no_record(serve):
    api = serve(lambda request: rows(*range(max(1, int(request.query["offset"])), 7)[:3]))
    assert ids(api.url, paginate={"type": "offset"}) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "mishap",
    [
        {"data": [], "error": "query was unsuccessful"},
        {"data": [], "status": "OVER_QUERY_LIMIT"},
        {"data": rows(2), "timed_out": True},
        {"data": rows(2), "has_more": False, "request_status": {"type": "incomplete"}},
    ],
)
def test_a_page_that_says_it_failed_is_asked_again_and_then_stops_the_run(serve, mishap):
    first = {"data": rows(1), "next": "k"}
    assert "allow_partial" in failure(serve(in_turn(first, mishap)).url, paginate=CURSOR)
    api = serve(in_turn(first, mishap, {"data": rows(2, 3)}))
    assert ids(api.url, paginate=CURSOR) == [1, 2, 3]
    report = load(serve(in_turn(first, mishap)).url, paginate=CURSOR, allow_partial=True)
    assert (report.written, report.steps[0].cut_short) == (1 + len(mishap["data"]), True)


def test_a_status_that_is_a_record_s_own_is_no_failure(serve):
    assert ids(serve({"id": 7, "status": "failed", "jobs": rows(1)}).url) == [1]
    assert ids(serve({"status": "failed", "jobs": rows(1)}).url + "?status=failed") == [1]


def test_a_login_that_failed_behind_a_200_stops_the_run(serve):
    api = serve(Reply({"issues": []}, 200, {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"}))
    assert "`auth`" in failure(api.url)


def test_a_job_states_what_its_replies_mean(serve):
    rules = [{"path": "svar", "then": "retry"}, {"path": "timed_out", "then": "ok"}]
    api = serve(in_turn({"svar": "senare"}, {"data": rows(1), "timed_out": True}))
    assert ids(api.url, replies=rules) == [1]
    gone = serve(Reply(status=410)).url
    assert "to fail" in load(gone, replies=[{"status": 410, "then": "fail"}]).error
    assert ids(gone, replies=[{"status": 410, "then": "skip"}]) == []
    assert load(gone, replies=[{"status": 410, "then": "reject"}]).rejected == 1


@pytest.mark.parametrize(
    "value", [b'"\xe9"', b"1e99999999999999999999999", b"9" * 5000, rb'"\ud83d"']
)
def test_an_unreadable_value_beside_the_records_is_explained(serve, value):
    api = serve(Reply(b'{"data": [{"id": 1}], "note": %s}' % value))
    assert "page 1: a value beside the records" in failure(api.url)


@pytest.mark.parametrize("shape", [b'{"data": [%s, {"a": "ok"}]}', b'%s\n{"a": "ok"}\n'])
def test_half_a_character_spoils_only_its_record(serve, shape):
    api = serve(Reply(shape % rb'{"a": "\ud83d"}'))
    source = {"read": "rest", "url": api.url, "paginate": {"type": "none"}}
    steps = [source, {"write": "json", "path": "out.jsonl"}]
    report = levada_engine.run({"steps": steps, "errors": {"max_rejects": 1}})
    assert (loaded(), report.rejected, len(api.requests)) == ([{"a": "ok"}], 1, 1)


LINES = b'{"id":1}\n{"id":2}\n'
MEMBERS = gzip.compress(LINES[:9]) + gzip.compress(LINES[9:])


@pytest.mark.parametrize(
    ("name", "coding", "packed"),
    [
        ("records", "gzip", MEMBERS),
        ("records.jsonl", "X-Gzip, identity", MEMBERS),
        ("records", "deflate", zlib.compress(LINES)),
        ("records.jsonl", "deflate", zlib.compress(LINES, wbits=-15)),
    ],
    ids=range(4),
)
def test_a_packed_reply_is_read_to_its_end(serve, name, coding, packed):
    replies = (Reply(body, headers={"Content-Encoding": coding}) for body in (packed[:-1], packed))
    api = serve(in_turn(*replies))
    url = f"{api.url}/{name}"
    source = (
        {"read": "json", "path": url}
        if "." in name
        else {"read": "rest", "url": url, "paginate": {"type": "none"}}
    )
    levada_engine.run({"steps": [source, {"write": "json", "path": "out.jsonl"}]})
    assert (loaded(), len(api.requests)) == (rows(1, 2), 2)


def stamped(shape):
    clock = itertools.count()

    def answer(_):
        now = next(clock)
        records = [shape(number, now) for number in range(4)]
        if "id" in records[0]:
            random.Random(now).shuffle(records)
        return {"data": records, "next": f"t{now}"}

    return answer


@pytest.mark.parametrize("paginate", [PAGE | {"start": 1}, {"type": "offset"}, CURSOR])
@pytest.mark.parametrize(
    "shape",
    [
        lambda number, now: {"id": number, "at": now},
        lambda number, now: {"item": {"sku": f"s{number}", "at": now}},
    ],
)
def test_an_ignored_parameter_is_caught_though_the_records_vary(serve, paginate, shape):
    api = serve(stamped(shape))
    assert "page 1, but for what each reply changes" in failure(api.url, paginate=paginate)
    assert "loop" in failure(api.url, paginate=paginate | {"max_pages": 2})


def test_a_last_page_that_is_repeated_with_a_new_time_is_not_doubled(serve):
    def answer(request):
        page = min(int(request.query["page"]), 2)
        return {"data": [{"id": page * 2 + n, "at": request.time} for n in (0, 1)], "total": 4}

    assert ids(serve(answer).url, paginate={"type": "page"}) == [2, 3, 4, 5]


def test_honest_pages_may_repeat_their_ids(serve):
    def answer(request):
        day = int(request.query["page"])
        return [{"id": n, "day": day, "at": request.time} for n in range(3) if day <= 9]

    assert ids(serve(answer).url, paginate=PAGE | {"start": 1}) == [0, 1, 2] * 9


@pytest.mark.parametrize("size", [1, 2, 6])
def test_pages_that_share_no_key_cost_no_extra_request(serve, size):
    pages = ([{"n": 9 * p + n, "kind": n % 2} for n in range(size)] for p in range(5))
    api = serve(numbered(*pages))
    assert load(api.url, paginate=PAGE | {"start": 1}, concurrency=1).written == 5 * size
    assert len(api.requests) == 6


def scrolling(*replies):
    return in_turn(*({"data": r, "next": "k"} if isinstance(r, list) else r for r in replies))


def test_a_scroll_gives_new_records_for_one_token(serve):
    pages = rows(1), rows(2), Reply(status=429), rows(3), []
    assert "scroll: true" in failure(serve(scrolling(*pages)).url, paginate=CURSOR)
    assert "loop" in failure(serve(scrolling(rows(1), rows(2))).url, paginate=SCROLL)
    assert ids(serve(scrolling(*pages)).url, paginate=SCROLL) == [1, 2, 3]


@pytest.mark.parametrize("mishap", [Raw(), Reply(status=502)])
def test_a_scroll_never_goes_on_past_a_lost_page(serve, mishap):
    api = serve(scrolling(rows(1), rows(2), mishap, rows(1), rows(2), rows(3), []))
    assert "could skip a page" in failure(api.url, paginate=SCROLL)
    assert load(api.url, {"resume": True}, paginate=SCROLL).status == "succeeded"
    assert (api.requests[3].query, loaded()) == ({}, rows(1, 2, 3))
