"""The path for other databases, tried on real ones under names without a native path."""

import pytest

from levada.errors import JobError
from tests.sql.helper import LENIENT, failure, ok, rejected, run, source


@pytest.fixture(params=["sqlite", "postgres"])
def plain(request, new_database):
    db = new_database(request.param)
    native = type(db)(db.engine, db.url, db.server)
    db.url, db.connect = f"plain{db.url}", native.connect
    return db


def test_create_append_replace_and_read(plain):
    text = 'id,a :b %s,price,day\n1,"",9007199254740993.5,2026-01-01\n'
    ok(plain.load(text))
    assert "already has rows" in failure(plain.load(text))
    ok(plain.load("id,more\n2,x\n", mode="append"))
    first, second = plain.read()
    assert (first["a :b %s"], first["day"], second["more"]) == ("", "2026-01-01", "x")
    assert first["price"].rstrip("0") == "9007199254740993.5"
    ok(plain.load("id\n3\n", mode="replace"))
    assert plain.read({"n": 3}, query="SELECT id FROM t WHERE id = ${n}") == [{"id": 3}]


def test_misfits_are_rejects_and_a_failure_changes_nothing(plain):
    plain.sql("CREATE TABLE t (id integer PRIMARY KEY, name varchar(2))")
    assert list(rejected(ok(plain.load("id,name\n1,a\n2,abc\n", LENIENT)))) == [3]
    assert failure(plain.load("id\n5\n5\n", mode="replace"))
    assert failure(plain.load("id\n5\n", table="new", after_sql="oops"))
    assert (plain.tables(), plain.rows()) == (["t"], [(1, "a")])


def test_incremental(plain, lite):
    lite.sql("CREATE TABLE t (n integer)", "INSERT INTO t VALUES (1)")
    steps = lite.reader(incremental={"field": "n"}), plain.writer(mode="append")
    assert [ok(run(*steps)).written for _ in range(2)] == [1, 0]
    steps = plain.reader(incremental={"field": "n"}), lite.writer(table="back", mode="append")
    assert [ok(run(*steps)).written for _ in range(2)] == [1, 0]


def test_a_mode_that_the_dialect_lacks_is_named():
    writer = {"write": "sql", "url": "plainsqlite:///a.db", "mode": "upsert", "keys": ["a"]}
    with pytest.raises(JobError, match="upsert is not available for plainsqlite"):
        run(source("a\n1\n"), writer)


def test_only_the_rows_that_the_driver_confirms_are_written(lite):
    lite.sql(
        "CREATE TABLE t (id integer)",
        "CREATE TRIGGER g BEFORE INSERT ON t WHEN new.id = 2 BEGIN SELECT raise(IGNORE); END",
    )
    lite.url = f"plain{lite.url}"
    report = ok(lite.load("id\n1\n2\n3\n", mode="append"))
    assert (report.written, report.filtered) == (2, 1)


def test_cascades_are_refused_or_counted(pg, lite):
    native = type(pg)(pg.engine, pg.url, pg.server)
    pg.url, pg.connect = f"plain{pg.url}", native.connect
    for db in (pg, lite):
        db.sql(
            "CREATE TABLE t (id integer PRIMARY KEY)",
            "CREATE TABLE u (id integer PRIMARY KEY, up integer REFERENCES t ON DELETE CASCADE)",
            "INSERT INTO t VALUES (1), (2)",
            "INSERT INTO u VALUES (1, 1), (2, 2)",
        )
    assert "would cascade" in failure(pg.load("id\n1\n2\n", mode="replace"))
    assert "1 rows of u" in ok(pg.load("id\n1\n", mode="mirror")).warnings[0]
    ok(run(lite.reader(tables="*"), pg.writer(table=None, mode="replace")))
    lite.sql("UPDATE u SET up = 1", "DELETE FROM t WHERE id = 2")
    assert ok(run(lite.reader(tables="*"), pg.writer(table=None, mode="mirror"))).warnings == []
    assert (pg.rows(), pg.rows("u")) == ([(1,)], [(1, 1), (2, 1)])
    pg.sql(
        "DROP TABLE u",
        "CREATE SCHEMA far",
        "CREATE TABLE far.u (up integer REFERENCES t ON DELETE CASCADE)",
        "CREATE TABLE far.t (id integer PRIMARY KEY)",
        "INSERT INTO far.u VALUES (1)",
        "INSERT INTO far.t VALUES (1)",
    )
    assert "would cascade" in failure(pg.load("id\n1\n", mode="replace"))
    assert "of far.u" in ok(pg.load("id\n2\n", mode="mirror", delete_scope="table")).warnings[0]
    ok(pg.load("id\n2\n", mode="replace", schema="far"))
    pg.sql("CREATE TABLE v (up integer REFERENCES far.t ON DELETE SET NULL)")
    assert "would cascade" in failure(pg.load("id\n2\n", mode="replace", schema="far"))
