import pytest

import levada_engine
from levada.errors import JobError
from tests.sql.helper import LENIENT, failure, ok, run

TIMESTAMP = {"sqlite": "timestamp", "postgres": "timestamptz", "mysql": "datetime(6)"}
TIMESTAMP["duckdb"] = "timestamptz"


def delta(origin, target, field="seen", mode="append", **request):
    return run(
        origin.reader(incremental={"field": field}),
        target.writer(table="copy", mode=mode),
        **request,
    )


def test_ties_and_microseconds_arrive_once(db):
    moment = "'2026-01-01 08:00:00.123456'"
    db.sql(f"CREATE TABLE t (name text, seen {TIMESTAMP[db.engine]})")
    db.sql(f"INSERT INTO t VALUES ('old', '2026-01-01 07:00:00'), ('a', {moment})")
    assert ok(delta(db, db)).written == 2
    again = ok(delta(db, db))
    assert (again.read, again.written) == (1, 0)
    db.sql(f"INSERT INTO t VALUES ('b', {moment}), ('c', '2026-01-01 08:00:00.123457')")
    assert ok(delta(db, db)).written == 2
    assert db.rows("copy", "name") == [("a",), ("b",), ("c",), ("old",)]


@pytest.mark.parametrize(
    ("declared", "first", "second"),
    [
        ("varchar(40)", "'9'", "'10'"),
        ("varchar(40)", "'2026-01-02T01:00:00+09:00'", "'2026-01-01 20:00:00Z'"),
        ("varchar(40)", "'Zz'", "'aa'"),
        ("bigint", "9007199254740992", "9007199254740993"),
        ("float", "0.7", "0.7"),
        ("date", "'2026-01-01'", "'2026-01-02'"),
    ],
)
def test_the_database_never_hides_a_newer_row(db, lite, declared, first, second):
    db.sql(f"CREATE TABLE t (n integer, seen {declared})", f"INSERT INTO t VALUES (1, {first})")
    ok(delta(db, lite))
    db.sql(f"INSERT INTO t VALUES (2, {second})")
    ok(delta(db, lite))
    assert lite.rows("copy", "n") == [(1,), (2,)]


def test_state_moves_with_the_rows_and_goes_with_them(db):
    db.sql("CREATE TABLE t (seen integer)", "INSERT INTO t VALUES (1), (2)")
    ok(delta(db, db))
    db.sql("INSERT INTO t VALUES (3), (NULL)")
    assert "null" in failure(delta(db, db))
    assert ok(delta(db, db, job=LENIENT)).written == 1
    for forgetting in ("DELETE FROM copy", "DROP TABLE copy"):
        db.sql(forgetting)
        assert ok(delta(db, db, job=LENIENT)).written == 3


def test_what_would_lose_or_double_history_is_refused(lite):
    lite.sql("CREATE TABLE t (seen integer PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    with pytest.raises(JobError, match="replace_by"):
        delta(lite, lite, mode="replace")
    ok(delta(lite, lite, mode="upsert"))
    assert "second time" in failure(delta(lite, lite, full_refresh=True))
    assert ok(delta(lite, lite, mode="upsert", full_refresh=True)).written == 1


def test_append_keeps_each_version_of_a_row(lite):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY, seen integer)", "INSERT INTO t VALUES (1, 1)")
    ok(delta(lite, lite))
    lite.sql("UPDATE t SET seen = 2")
    ok(delta(lite, lite))
    assert lite.rows("copy", "seen, id") == [(1, 1), (2, 1)]


def test_start_may_have_an_offset(db, lite):
    db.sql("CREATE TABLE t (n integer, seen timestamp NULL)")
    db.sql("INSERT INTO t VALUES (1, '2025-12-31 21:00:00'), (2, '2025-12-31 23:00:00')")
    cursor = {"field": "seen", "start": "2026-01-01T00:00:00+02:00"}
    ok(run(db.reader(incremental=cursor), lite.writer()))
    assert lite.rows(columns="n") == [(2,)]


def test_without_a_mode_nothing_new_succeeds_and_new_rows_are_refused(lite):
    lite.sql("CREATE TABLE t (seen integer)", "INSERT INTO t VALUES (1)")
    assert "needs a `mode`" in ok(delta(lite, lite, mode=None)).warnings[0]
    assert ok(delta(lite, lite, mode=None)).written == 0
    lite.sql("INSERT INTO t VALUES (2)")
    assert "Choose a `mode`" in failure(delta(lite, lite, mode=None))


def test_a_local_hour_that_comes_twice_loses_no_row(lite):
    lite.sql("CREATE TABLE t (n integer, seen timestamp)")
    for n, clock in enumerate(("00:30:00", "01:55:00.5", "01:00:00")):  # As in New York.
        lite.sql(f"INSERT INTO t VALUES ({n}, '2026-11-01 {clock}')")
        assert ok(delta(lite, lite)).written == 1


@pytest.mark.parametrize("declared", ["timestamptz", "date"])
def test_a_cursor_may_lie_at_either_end_of_time(pg, lite, declared):
    pg.sql(f"CREATE TABLE t (seen {declared})")
    for night in (["-infinity", "0044-03-15 BC"], ["2026-01-01"], ["infinity"], ["2026-02-01"]):
        pg.sql(*(f"INSERT INTO t VALUES ('{seen}')" for seen in night))
        assert ok(delta(pg, lite)).written == len(night)


def test_older_rows_follow_a_conversion_but_not_a_wider_type(pg, lite):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, seen date, price numeric(5, 2))")
    pg.sql("INSERT INTO t VALUES (1, '2026-01-01', 1.5), (2, '2026-02-01', 2)")
    ok(delta(pg, lite, mode="upsert"))
    for change, read in (("id TYPE bigint", 1), ("price TYPE int USING price * 100", 2)):
        pg.sql(f"ALTER TABLE t ALTER {change}")
        assert ok(delta(pg, lite, mode="upsert")).read == read
    assert lite.rows("copy", "price") == [(150,), (200,)]


def test_a_null_cursors_reject_lacks_the_excluded_fields(lite):
    lite.sql("CREATE TABLE t (seen date, pin text)", "INSERT INTO t VALUES (NULL, 'hidden')")
    reader = lite.reader(incremental={"field": "seen"}, exclude=["pin"])
    (reject,) = levada_engine.rejects(run(reader, lite.writer(table="copy", mode="append")).run)
    assert "is null" in reject["reason"] and "hidden" not in str(reject)


def test_a_zero_date_is_a_reject_as_a_null_cursor_is(new_database, lite):
    origin = new_database("mysql")
    origin.sql("CREATE TABLE t (seen datetime NOT NULL)", "INSERT INTO t VALUES ('2026-01-01')")
    ok(delta(origin, lite))
    origin.sql("INSERT INTO t VALUES ('0000-00-00'), ('2026-01-02')")
    assert "row 2: the cursor" in failure(delta(origin, lite))
    assert ok(delta(origin, lite, job=LENIENT)).written == 1
    reader = origin.reader(incremental={"field": "seen", "start": "2020-01-01"})
    assert ok(run(reader, lite.writer(mode="append"))).written == 2


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_table_without_rows_is_made_all_the_same(lite, mode):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY, seen date)")
    ok(delta(lite, lite, mode=mode))
    assert lite.columns("copy") == ["id", "seen"]
    lite.sql("INSERT INTO t VALUES (1, '2026-01-01')")
    assert ok(delta(lite, lite, mode=mode)).written == 1


def test_a_table_waits_for_rows_that_show_its_types(pg, lite):
    pg.sql("CREATE TABLE t (id integer PRIMARY KEY, seen date, n numeric)")
    ok(delta(pg, lite))
    pg.sql("INSERT INTO t VALUES (1, '2026-01-01', 12345678901234.123456789012)")
    ok(delta(pg, lite))
    assert lite.rows("copy", "n") == [("12345678901234.123456789012",)]


@pytest.mark.parametrize(("mode", "dropped"), [("upsert", "a"), ("mirror", None)])
def test_older_rows_follow_a_change_of_columns(lite, mode, dropped):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY, seen date, v text)")
    lite.sql("INSERT INTO t VALUES (1, '2026-01-01', 'a'), (2, '2026-02-01', 'b')")
    ok(delta(lite, lite, mode=mode))
    for change in ("ADD w text DEFAULT 'x'", "DROP v"):
        lite.sql(f"ALTER TABLE t {change}")
        ok(delta(lite, lite, mode=mode))
    again = ok(delta(lite, lite, mode=mode))
    assert (again.read, again.written) == (1, 0)
    assert lite.rows("copy", "id, v, w")[0] == (1, dropped, "x")


@pytest.mark.parametrize(
    ("key", "zone", "stop"),
    [("PRIMARY KEY", "UTC", None), ("", "UTC", "state adopt"), ("", "Asia/Tokyo", "state set")],
)
def test_a_cursor_that_gets_a_zone_appends_no_row_again(pg, lite, key, zone, stop):
    pg.sql(f"CREATE TABLE t (n int {key}, seen timestamp, v text)")
    pg.sql("INSERT INTO t VALUES (1, '2026-01-01', 'a'), (2, '2026-01-02', 'b')")
    ok(delta(pg, lite))
    pg.sql(f"ALTER TABLE t ALTER seen TYPE timestamptz USING seen AT TIME ZONE '{zone}'")
    report = delta(pg, lite)
    assert stop in failure(report) if stop else ok(report)
    assert lite.rows("copy", "n") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("declared", "keys", "read"),
    [("decimal(5,2)", (1.5, 2.5, 3), 2), ("date", ("2020-01-01", "2020-01-02", "2020-01-03"), 1)],
)
def test_a_mirror_finds_deletes_whatever_the_newest_keys(new_database, lite, declared, keys, read):
    db = lite if declared == "date" else new_database("postgres")
    lite.sql(f"CREATE TABLE t (id {declared} PRIMARY KEY, seen date)")
    lite.sql(*(f"INSERT INTO t VALUES ({k!r}, '2026-0{n}-01')" for n, k in enumerate(keys, 1)))
    ok(delta(lite, db, mode="mirror"))
    lite.sql(f"DELETE FROM t WHERE id = {keys[0]!r}")
    report = ok(delta(lite, db, mode="mirror"))
    assert (report.read, report.written, report.deleted) == (read, 0, 1)
