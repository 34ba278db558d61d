import pytest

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
