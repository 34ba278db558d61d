import random
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from levada_rest.read import halving, held
from levada_rest.read.spans import Span, Spelling
from tests.rest.jobs import query
from tests.rest.ledger_api import DAY, Ledger, stamp
from tests.rest.server import Reply

NOW = datetime.now(UTC)
START = NOW.replace(hour=0, minute=0, second=0, microsecond=0) - 5 * DAY
INSTANT, DATE = f"{START:%Y-%m-%dT%H:%M:%SZ}", f"{START:%Y-%m-%d}"
PAGED = {"paginate": {"type": "page", "start": 1}}
SECOND, HOUR = timedelta(seconds=1), timedelta(hours=1)


def night(api, start=INSTANT, window="1d", request=None, bounds=None, **options):
    bounds = {"field": "at", "param": "from", "end_param": "to"} | (bounds or {})
    bounds |= {"start": start, "window": window}
    source = {"read": "rest", "url": api.url, "incremental": bounds} | options
    target = {"write": "sql", "url": "sqlite:///shop.db", "table": "t", "mode": "append"}
    return levada_engine.run({"name": "j", "steps": [source, target]}, check=False, **request or {})


def assert_has_all(report, ledger):
    assert report.status == "succeeded", report.error
    assert query("SELECT id FROM t ORDER BY 1") == [(each["id"],) for each in ledger.records]


def at_the_boundaries(ledger):
    for day in range(6):
        ledger.add(*(START + day * DAY - n * SECOND / 2 for n in range(12 if day else 1)))
    ledger.add(START + DAY - HOUR, START + HOUR, NOW - SECOND)
    return ledger


@pytest.mark.parametrize(
    ("start", "window", "habits"),
    [
        (INSTANT, "1d", {"longest": DAY}),
        (INSTANT, "1d", {"has_end": True, "furthest": 0 * DAY}),
        (INSTANT, "2d", {"has_start": False}),
        (INSTANT, "1d", {"ignores_zone": True, "hours": -5}),
        (INSTANT, "1d", {"ignores_zone": True, "hours": 3}),
        (INSTANT[:-1], "1d", {"hours": -5, "furthest": 6 * HOUR}),
        (INSTANT[:-4], "1d", {"hours": 3}),
        (str(int(START.timestamp() * 1000)), "1d", {}),
        (DATE, "1d", {"by_day": True, "has_end": True, "longest": DAY}),
        (DATE, "1d", {"by_day": True, "has_start": False}),
        (DATE, "1d", {"has_start": False}),
        (DATE, "1d", {"has_start": False, "hours": 1}),
        (DATE, "3d", {"has_start": False, "hours": -5}),
        (DATE, "12h", {"has_end": True}),
        (INSTANT, None, {"has_total": False}),
    ],
)
def test_each_record_at_a_boundary_comes_once(serve, start, window, habits):
    api = serve(ledger := at_the_boundaries(Ledger(**habits)))
    if start.isdigit():
        start, bounds = INSTANT, {"format": "unix_ms"}
    else:
        bounds = {}
    assert_has_all(night(api, start, window, bounds=bounds, **PAGED), ledger)
    ledger.add(NOW - SECOND)
    assert_has_all(report := night(api, start, window, bounds=bounds, **PAGED), ledger)
    assert report.written == 1 and not report.warnings and not report.notes


@pytest.mark.parametrize(
    ("start", "habits", "options"),
    [
        (INSTANT, {}, {}),
        (INSTANT, {"size": 100}, {"paginate": {"type": "none"}}),
        (INSTANT, {"has_total": False, "size": 50}, PAGED),
        (DATE, {"has_total": False, "size": 50}, PAGED),
        (DATE, {"size": 100}, {}),
    ],
)
def test_a_capped_window_is_halved(serve, start, habits, options):
    api = serve(ledger := Ledger(cap=100, **habits))
    ledger.add(*(START + DAY + n * 600 * SECOND for n in range(130)), START + 4 * DAY)
    assert_has_all(night(api, start, **options), ledger)


@pytest.mark.parametrize("cap", [3, 37])
def test_a_silent_cap_of_any_size_is_found(serve, cap):
    api = serve(ledger := Ledger(cap=cap, size=50, has_total=False))
    ledger.add(*(START + DAY + n * SECOND for n in range(0, 4 * cap, 3)), START + 4 * DAY)
    assert_has_all(night(api, **PAGED), ledger)


@pytest.mark.parametrize("order", [range(40), range(39, -1, -1), [n * 7 % 40 for n in range(40)]])
def test_so_is_a_large_one(serve, monkeypatch, order):
    monkeypatch.setattr(halving, "_MANY", 30)
    ledger = Ledger(cap=37, size=50, has_total=False)
    ledger.add(*(START + n * HOUR for n in order))
    assert_has_all(night(serve(ledger), window="7d", **PAGED), ledger)


@pytest.mark.parametrize("hours", [2, 24])
def test_a_trial_keeps_within_the_window(serve, hours):
    api = serve(ledger := Ledger(size=50, has_total=False))
    ledger.add(*(START + n * HOUR + SECOND * 90 for n in range(0, 120, hours)))
    assert_has_all(night(api, paginate={"type": "none"}), ledger)
    spans = [[ledger.bound(each.query[name]) for name in ("from", "to")] for each in api.requests]
    assert max(end - start for start, end in spans) <= DAY
    assert len(spans) <= 7 * (3 if hours == 2 else 5)  # A lone record takes more trials.


def test_windows_that_just_fill_a_cap_do_not_vouch_for_later_ones(serve):
    ledger = Ledger(cap=11, has_total=False, longest=DAY)
    for day, count_ in enumerate((11, 11, 11, 12)):
        ledger.add(*(START + day * DAY + n * HOUR for n in range(2, 2 + count_)))
    assert_has_all(night(serve(ledger), concurrency=1, **PAGED), ledger)


def test_a_cap_that_was_lowered_since_the_last_run_is_found(serve, monkeypatch):
    monkeypatch.setattr(halving, "_MANY", 10)
    api = serve(ledger := Ledger(size=50, has_total=False))
    ledger.add(*(START + n * HOUR for n in range(40)))
    assert_has_all(night(api, window="7d", **PAGED), ledger)
    ledger.cap = 13
    ledger.add(*(START + 2 * DAY + n * 7 % 20 * HOUR for n in range(20)))
    assert_has_all(night(api, window="7d", **PAGED), ledger)


def test_a_record_that_comes_during_a_trial_shows_no_cap(serve):
    def answer(request):
        if len(api.requests) == 2:
            ledger.add(START + 2 * DAY)
        return ledger(request)

    ledger, api = Ledger(has_total=False, longest=7 * DAY), serve(answer)
    ledger.add(*(START + n * HOUR for n in range(1, 13)))
    for _ in range(2):
        report = night(api, window="7d", paginate={"type": "none"})
    assert_has_all(report, ledger)
    assert len(api.requests) < 20


def test_no_window_is_taken_while_others_are_tried_for_a_cap(serve):
    api = serve(ledger := Ledger(cap=15, size=50, has_total=False))
    ledger.add(*(START + day * DAY + n * HOUR for day in range(4) for n in range(1, 20)))
    assert_has_all(night(api, **PAGED), ledger)


@pytest.mark.parametrize(
    ("hours", "moments"),
    [
        (-5, [START + HOUR, START + DAY]),
        (-5, [START + HOUR]),
        (3, [START + DAY, NOW - HOUR]),
        (0, [START + DAY]),
    ],
)
def test_an_ignored_zone_is_found_though_no_record_strays(serve, hours, moments):
    api = serve(ledger := Ledger(ignores_zone=True, hours=hours))
    ledger.add(*moments)
    assert_has_all(night(api, window="9d", **PAGED), ledger)
    api.requests.clear()
    assert_has_all(night(api, window="9d", **PAGED), ledger)
    assert len({request.query["from"] for request in api.requests}) == (3 if hours else 1)


def test_no_wider_window_is_asked_for_once_a_record_at_a_bound_has_come(serve):
    api = serve(ledger := Ledger())
    for moment in (START + DAY, NOW - SECOND):
        ledger.add(moment)
        assert_has_all(night(api, DATE, **PAGED), ledger)
    assert {ledger.bound(r.query["to"]) - ledger.bound(r.query["from"]) for r in api.requests} == {
        DAY
    }


@pytest.mark.parametrize("has_total", [True, False])
def test_a_cap_within_one_second_fails_the_run(serve, has_total):
    api = serve(ledger := Ledger(cap=50, size=50, has_total=has_total))
    ledger.add(*[START + HOUR] * 60, START + 9 * HOUR, START + 20 * HOUR)
    report = night(api, window="7d", **PAGED)
    assert "cannot be made smaller" in report.error and not report.written


def test_a_silent_cap_within_one_day_is_shown_by_the_days_around_it(serve):
    api = serve(ledger := Ledger(by_day=True, cap=50, size=50, has_total=False))
    ledger.add(*[START + DAY] * 50, START + 2 * DAY)
    ledger.cap = 99
    assert_has_all(night(api, DATE, **PAGED), ledger)
    ledger.cap = 50
    ledger.add(*[START + 3 * DAY] * 60)
    assert "at most 50 records" in night(api, DATE, **PAGED).error


@pytest.mark.parametrize("window", ["1d", "2d"])
def test_so_is_one_that_is_not_round(serve, window):
    api = serve(ledger := Ledger(by_day=True, cap=15, size=50, has_total=False))
    ledger.add(*[START + DAY] * 20, START + 3 * DAY)
    assert "at most 15 records" in night(api, DATE, window, **PAGED).error
    ledger.cap = 99
    assert_has_all(night(api, DATE, window, **PAGED), ledger)


@pytest.mark.parametrize("window", ["1d", "7d"])
def test_a_cap_of_one_record_on_the_only_day_with_any_stops_the_run(serve, window):
    ledger = Ledger(cap=1, has_total=False)
    ledger.add(*(START + DAY + n * HOUR for n in range(2, 5)))
    assert "at most 1 records" in night(serve(ledger), DATE, window, **PAGED).error


@pytest.mark.parametrize("window", ["1d", "7d"])
def test_so_is_one_that_hides_records_of_the_only_day_with_any(serve, window):
    ledger = Ledger(cap=7, has_total=False)
    ledger.add(*(START + DAY + n * HOUR for n in range(2, 12)))
    assert_has_all(night(serve(ledger), DATE, window, **PAGED), ledger)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(status=502),
        Reply({"error": "bad date"}),
        Reply({"data": [{"id": 0, "at": stamp(NOW)}]}),
    ],
)
def test_an_api_that_cannot_read_a_time_of_day_fails_no_run(serve, reply):
    ledger = Ledger(by_day=True, has_total=False)
    ledger.add(*(START + DAY + n * HOUR for n in range(2, 12)))
    api = serve(lambda request: reply if "T" in request.query["from"] else ledger(request))
    assert_has_all(night(api, DATE, "7d", retries=0, paginate={"type": "none"}), ledger)
    assert any("T" in request.query["from"] for request in api.requests)


def test_no_time_of_day_is_sent_where_dates_can_tell(serve):
    api = serve(ledger := Ledger(has_total=False))
    ledger.add(*(START + n * 7 * HOUR for n in range(1, 15)))
    assert_has_all(night(api, DATE, "3d", **PAGED), ledger)
    assert not any("T" in request.query["from"] for request in api.requests)


def test_a_window_is_slid_to_show_a_cap_on_its_only_day_with_records(serve):
    ledger = Ledger(by_day=True, cap=13, has_total=False, longest=3 * DAY)
    ledger.add(START + DAY, *[START + 3 * DAY] * 15)
    assert "at most 13 records" in night(serve(ledger), DATE, "3d", **PAGED).error


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_cap_is_found_though_one_day_nearly_fills_it(serve, has_end, order):
    ledger = Ledger(by_day=True, cap=30, size=50, has_total=False, has_end=has_end)
    ledger.add(*[START + n * HOUR for n in range(72)][::order])
    report = night(serve(ledger), DATE, "7d", **PAGED)
    assert_has_all(report, ledger)


def test_a_usual_cap_that_no_query_has_passed_fails_the_run(serve):
    api = serve(ledger := Ledger(by_day=True, cap=500, size=500, has_total=False))
    ledger.add(*[START + DAY] * 501)
    report = night(api, DATE, **PAGED)
    assert "may be the API's cap" in report.error and not report.written
    ledger.cap = 999
    assert_has_all(night(api, DATE, **PAGED), ledger)


def test_a_server_error_during_a_trial_is_no_last_page(serve):
    def answer(request):
        is_check = request.query.get("page") == "1"
        return Reply(status=500) if is_check and next(tries) < 2 else ledger(request)

    ledger, tries = Ledger(has_total=False, size=10), count()
    ledger.add(*(START + n * HOUR for n in range(15)))
    assert_has_all(night(serve(answer), window="7d"), ledger)


def test_a_window_that_the_api_calls_too_long_is_halved(serve):
    ledger = at_the_boundaries(Ledger(longest=2 * DAY))
    too_long = Reply({"message": "The date range must not exceed 2 days"}, 400)
    api = serve(lambda request: too_long if isinstance(a := ledger(request), Reply) else a)
    assert_has_all(night(api, window="7d", **PAGED), ledger)


def test_a_refused_request_is_no_empty_window(serve):
    report = night(serve(Reply({"message": "from is in the future"}, 400)), stamp(NOW - HOUR))
    assert "400" in report.error and "the window" in report.error


def test_equal_records_without_ids_stay_as_many_as_they_are(serve, monkeypatch):
    monkeypatch.setattr(held, "_IN_MEMORY_BYTES", 0)
    records = [{"at": stamp(START + day * DAY)} for day in (0, 1, 1, 2, 2, 2)]
    report = night(serve(Ledger(records, by_day=True, has_end=True)), DATE, **PAGED)
    assert report.written == 6


@pytest.mark.parametrize("each", [{}, {"for_each": {"items": ["a"]}, "query": {"q": "{item}"}}])
def test_a_failed_backfill_goes_on_from_its_windows(serve, each):
    def answer(request):
        is_down = broken and request.query["from"] >= f"{START + 3 * DAY:%F}"
        return Reply(status=500) if is_down else ledger(request)

    ledger, broken, api = at_the_boundaries(Ledger(by_day=True, has_end=True)), True, serve(answer)
    assert night(api, DATE, retries=0, **PAGED, **each).status == "failed"
    broken, api.requests = False, []
    assert_has_all(night(api, DATE, request={"resume": True}, retries=0, **PAGED, **each), ledger)
    assert min(request.query["from"] for request in api.requests) == f"{START + 3 * DAY:%F}"


def test_bounds_stand_in_a_path_a_value_or_a_body(serve):
    api = serve([])
    bounds = {"param": None, "end_param": None}
    places = {"query": {"q": "at:{since}..{until}"}, "json": {"range": ["{since}", "<{until}"]}}
    night(api, window="9d", bounds=bounds, url=f"{api.url}/{{since}}", **places)
    since, until = api.requests[0].query["q"][3:].split("..")
    assert since == f"{START - SECOND:%Y-%m-%dT%H:%M:%SZ}" and until > stamp(NOW)[:19]
    assert api.requests[0].json == {"range": [since, f"<{until}"]}
    assert api.requests[0].path == "/" + since.replace(":", "%3A")


def test_each_item_has_its_own_cursor(serve):
    ledgers = {"a b": Ledger(), "7": Ledger()}
    api = serve(lambda request: ledgers[request.query["region"]](request))
    ledgers["a b"].add(START + DAY, NOW - HOUR)
    ledgers["7"].add(START, START + DAY)
    for items, written in (["a b"], 2), (["a b", 7], 2), (["a b", 7], 0):
        each = {"items": items, "as": "region"}
        report = night(api, for_each=each, query={"region": "{region}"}, **PAGED)
        assert report.written == written, report.error
    assert query("SELECT _region, count(*) FROM t GROUP BY 1") == [("7", 2), ("a b", 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": None}, "start"),
        ({"start": "17"}, "not an ISO or Unix time"),
        ({"window": "0d"}, "such as 30m"),
        ({"bounds": {"end_param": None}}, "{until}"),
        ({"bounds": {"end_param": "from"}}, "same as"),
        ({"for_each": {"items": ["a"], "as": "region"}}, "no {region}"),
        ({"for_each": {"items": ["a", "a"]}}, "twice"),
    ],
)
def test_mistakes(serve, options, message):
    with pytest.raises(JobError, match=message):
        night(serve([]), **options)


@given(st.integers(1, 400), st.integers(2, 60))
def test_every_moment_lies_strictly_within_a_window_and_within_a_half(length, longest):
    whole = Span(0, length, Spelling())
    for spans in (whole.cut(longest), *whole.ways_to_halve() * (length > 2)):
        assert (spans[0].start, spans[-1].end) == (0, length)
        assert all(later.start < earlier.end for earlier, later in pairwise(spans))
    assert all(span.units <= longest for span in whole.cut(longest))
    assert all(span.units < length for span in whole.ways_to_halve()[0])


def test_nights_with_failures_and_late_records(serve):
    def answer(request):
        return Reply(status=500) if dice.random() < trouble else ledger(request)

    dice, ledger, trouble = random.Random(22), Ledger(has_end=True, cap=20, size=10), 0.0
    api, began = serve(answer), START - 10 * DAY
    for now in (began + 3 * n * DAY for n in range(1, 5)):
        moments = (now - dice.randrange(3) * DAY - dice.randrange(9) * SECOND for _ in range(30))
        ledger.add(*moments)
        options = {"start": stamp(began), "retries": 0, "concurrency": 1} | PAGED
        trouble = 0.2
        report = night(api, request={"now": now}, **options)
        trouble = 0
        if report.status == "failed":
            report = night(api, request={"now": now, "resume": dice.random() < 0.7}, **options)
        assert_has_all(report, ledger)


def test_a_trial_outside_the_window_may_crash_the_api(serve):
    def answer(request):
        is_early = ledger.bound(request.query["from"]) < START - 2 * DAY
        return Reply({}, 500) if is_early else ledger(request)

    ledger = Ledger(has_total=False, has_end=True, by_day=True)
    ledger.add(*(START + 2 * DAY + n * HOUR for n in range(3)))
    assert_has_all(night(serve(answer), DATE, "7d", paginate={"type": "none"}), ledger)


def test_records_that_differ_in_each_reply_need_keys(serve):
    def answer(request):
        found = ledger(request)
        signed = [{"n": each["id"], "at": each["at"], "link": next(n)} for each in found["data"]]
        return found | {"data": signed}

    ledger, n = Ledger(has_end=True, by_day=True), count()
    ledger.add(START + HOUR, START + DAY + HOUR)
    assert "Set `keys`" in night(api := serve(answer), DATE).error
    assert night(api, DATE, keys=["n"]).written == 2
