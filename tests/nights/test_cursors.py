"""The cursor never passes a record that can still arrive, and none comes twice."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.nights.places import CURSORS, records, refusal, run

SOON = datetime.now(UTC) + timedelta(hours=3)


def nights(source, writer, *holdings, **options):
    """How many records each run writes."""
    counts = []
    for held in holdings:
        source.hold(held)
        counts.append(run(source.reader(**options), writer).written)
    return counts


@pytest.mark.parametrize(
    ("kind", "cursor", "key", "to", "mode"),
    [
        ("sqlite", "timestamp", True, "s3", "append"),
        ("postgres", "instant", False, "duckdb", "upsert"),
        ("duckdb", "date", True, "parquet", "append"),
        ("csv", "text", False, "rest", "append"),
        ("s3", "integer", False, "postgres", "append"),
        ("rest", "unix", False, "rest", "upsert"),
        ("rest", "recent", False, "sqlite", "append"),
    ],
)
def test_each_night_in_a_new_home_brings_only_ties_late_records_and_updates(
    place, new_home, monkeypatch, kind, cursor, key, to, mode
):
    monkeypatch.setenv("LEVADA_STATE", "state")
    source, target, (column, nth) = place(kind), place(to), CURSORS[cursor]
    first = [(1, 1, "a"), (2, 3, "b"), (3, 3, "c")]
    then = [(1, 5, "g"), *first[1:], (4, 3, "d"), (5, 2, "e")]
    for rows, new in ((first, 3), (then, 3), (then, 0)):
        new_home()
        source.hold(records(*rows, cursor=nth), u=column, key=key)
        assert run(source.reader(), target.writer(mode)).written == new
    assert target.values() == list("abcdeg" if mode == "append" else "bcdeg")


@pytest.mark.parametrize("field", ["id", "u"])
def test_a_transaction_that_commits_after_the_run_comes_with_the_next(pg, target, field):
    pg.sql("CREATE TABLE t (id bigint PRIMARY KEY, u timestamptz, v text)")
    steps = pg.reader(incremental={"field": field}), target.writer()
    with closing(pg.connect()) as slow:
        slow.execute("BEGIN; INSERT INTO t VALUES (1, '2020-01-01', 'late')")
        pg.sql("INSERT INTO t SELECT n, now(), 'v' FROM generate_series(2, 1201) AS n")
        assert run(*steps).written == 1200
        slow.execute("COMMIT")
    assert run(*steps).written == 1
    assert target.values() == ["late"] + ["v"] * 1200


def test_a_record_that_is_updated_after_its_page_was_read_comes_next_time(serve, target):
    def at(seconds):
        return f"{datetime.now(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"

    held = records(*((n, n - 9000, "old") for n in range(1, 7)), cursor=at)

    def answer(request):
        page = int(request.query["page"])
        if page == 2 and held[0]["v"] == "old":
            held[0], held[4] = records((1, -1, "new"), (5, 0, "new"), cursor=at)
        return [r for r in held if r["u"] >= request.query.get("since", "")][page * 2 - 2 :][:2]

    reader = {"read": "rest", "url": serve(answer).url, "paginate": {"type": "page"}}
    reader |= {"concurrency": 1, "incremental": {"field": "u", "param": "since"}}
    assert [run(reader, target.writer("upsert")).written for _ in range(2)] == [6, 1]
    assert target.values().count("new") == 2


@pytest.mark.parametrize(
    "cursors",
    [
        ("2025-01-01", "2062-01-01", "2025-01-02"),
        ("2025-01-01T00:00:00Z", SOON.isoformat(timespec="seconds"), "2025-01-02T00:00:00Z"),
        (1735689600000, 2903299200000, 1735689700000),
        (20250101, 20620101, 20250102),
    ],
)
def test_a_record_from_the_future_holds_up_no_other(place, target, cursors):
    held = records(*zip((1, 2, 3), cursors, "abc", strict=True))
    assert nights(place("rest"), target.writer(), held[:2], held) == [2, 1]


def test_an_upsert_follows_a_row_back_to_an_earlier_value(source, target):
    states = [records((1, 1, v)) for v in ("open", "closed", "open")]
    assert nights(source, target.writer("upsert"), *states) == [1, 1, 1]
    assert target.values() == ["open"]


def test_the_higher_cursor_wins_in_any_order(place, target):
    first = records((7, 3, "new"), (7, 1, "old"))
    nights(place("jsonl"), target.writer("upsert"), first, first + records((7, 2, "late")))
    assert target.values() == ["new"]


@pytest.mark.parametrize("names", [("abc", "xy"), ("aaa", "xxxx")])
@pytest.mark.parametrize("how", ["keyless", "upsert", "keyed"])
def test_ids_that_start_again_come_or_stop_the_run(place, target, names, how):
    source, writer = place("jsonl"), target.writer("upsert" if how == "upsert" else "append")
    old, new = (records(*((n, 0, v) for n, v in enumerate(each))) for each in names)
    reader = source.reader("id", keys=["id"] * (how == "keyed"))
    source.hold(old)
    run(reader, writer)
    source.hold(new)
    if how == "keyed":
        assert "other records under the keys" in refusal(reader, writer)
        reader["incremental"]["name"] = "second"
    assert run(reader, writer).written == len(new)


@pytest.mark.parametrize("field", ["id", "u"])
def test_the_default_lookback_appends_no_record_again_that_has_changed(place, target, field):
    first = records((1, 1, "open"), (2, 2, "b"))
    then = records((1, 1, "closed"), (2, 2, "b"), (3, 3, "c"))
    assert nights(place("jsonl"), target.writer(), first, then, field=field) == [2, 1]


def signed(night, count):
    links = (f"https://files.example/{n}?signature={night}" for n in range(count))
    return [{"sku": n, "u": 5, "v": f"item {n}", "link": link} for n, link in enumerate(links)]


def test_records_with_signed_links_need_a_key_and_then_come_once(place, target):
    source, writer = place("rest"), target.writer()
    nights(source, writer, signed(1, 2))
    source.hold(signed(2, 2))
    assert "`keys`" in refusal(source.reader(), writer)
    assert nights(source, writer, signed(3, 3), signed(4, 4), keys=["sku"]) == [1, 1]
    assert target.values() == [f"item {n}" for n in range(4)]


@pytest.mark.parametrize("key", [True, False])
def test_a_new_column_repeats_no_record(source, target, key):
    source.hold(records((1, 1, "a"), (2, 1, "b")), key=key)
    run(source.reader(), target.writer())
    source.db.sql("ALTER TABLE t ADD COLUMN colour text DEFAULT 'red'")
    assert run(source.reader(), target.writer()).written == 0


def test_equal_records_are_two_records(place, target):
    one = records((1, 1, "a"))
    assert nights(place("jsonl"), target.writer(), one * 2, one * 3) == [2, 1]


def test_a_new_parent_brings_its_old_children(serve, target):
    children = {"1": records((10, "2025-06-01", "a"))}

    def answer(request):
        if request.path == "/orders":
            return [{"id": each} for each in children]
        own = children[request.path.split("/")[2]]
        return [child for child in own if child["u"] >= request.query.get("since", "")]

    lines = {"table": "t", "url": "/orders/{id}/lines", "for_each": "orders"}
    lines["incremental"] = {"field": "u", "param": "since"}
    endpoints = [{"table": "orders", "url": "/orders"}, lines]
    reader = {"read": "rest", "base_url": serve(answer).url, "endpoints": endpoints}
    run(reader, writer := target.writer() | {"table": None})
    children["2"] = records((20, "2020-01-01", "b"))
    run(reader, writer)
    assert target.values() == ["a", "b"]


def test_an_append_that_max_pages_cuts_short_is_refused(serve, target):
    api = serve(lambda request: records((request.query["page"], 1, "a")))
    reader = {"read": "rest", "url": api.url, "paginate": {"type": "page", "max_pages": 2}}
    assert "max_pages" in refusal(reader | {"incremental": {"field": "u"}}, target.writer())
    assert not target.db.tables()
