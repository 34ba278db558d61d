"""The path for other databases, tried on real ones under names without a native path."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from attrs import evolve

from levada.errors import JobError
from levada_sql.engines.generic import probing, types
from tests.sql.helper import LENIENT, failure, ok, rejected, run, source
from tests.sql.test_deployments import user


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


# For each type: values that it holds, if respelt, and values that it would change.
OWN_TYPES = {
    "postgres": {
        "money": (["1.23", "1234.5", "-7", "$1,234.50"], ["1.239", "1234.567", "0.001", "1,5"]),
        "cents": (["1.5"], ["1.239"]),
        "seconds": (["2026-01-01T23:00:05+01:00"], ["2026-01-01T10:00:00.5Z"]),
        "numeric(4,2)[]": (["{1.5,2}"], ["{1.239}", "{1,0.004}"]),
        "date[]": (["{2026-01-01}"], ["{2026-01-01 10:00}"]),
        "interval day": (["2 weeks", "P1D"], ["1 day 02:00"]),
        "interval": (["1.05 hours"], ["1.0000005 seconds"]),
        "int4range": (["[1,100]"], []),
        "daterange": (["[2026-01-01,2026-12-31]"], []),
        "macaddr": (["08002B010203"], []),
        "inet": (["10.0.0.1", "2001:0db8::0001"], []),
        "point": (["(1.5, 2)"], ["(0.123456789012345678901,2)"]),
        "name": (["é"], ["x" * 64]),
    },
    "mysql": {
        "float": (["0.1", "1.234567"], ["0.123456789"]),
        "double(5,2)": (["1.25"], ["1.239"]),
        "year": (["2024"], ["69", "2024.4"]),
        "enum('a','b')": (["a"], ["A", "2"]),
        "json": (['{"a": 1.5}'], []),
        "set('a','b')": (["a,b"], []),
        "bit(8)": ([], ["1"]),
    },
    "sqlite": {"float": (["0.123456789"], []), "": (["1.239"], [])},
}


@pytest.mark.parametrize("engine", OWN_TYPES)
def test_what_a_dialects_own_type_would_change_is_a_reject(new_database, engine):
    db, own = new_database(engine), OWN_TYPES[engine]
    if engine == "postgres":
        db.sql("CREATE DOMAIN cents numeric(4,2)", "CREATE DOMAIN seconds timestamptz(0)")
    columns = ", ".join(f"c{n} {declared}" for n, declared in enumerate(own))
    db.sql(f"CREATE TABLE t (id integer PRIMARY KEY, {columns})")
    cases = [
        (n, text, is_changed)
        for n, sides in enumerate(own.values())
        for is_changed, texts in enumerate(sides)
        for text in texts
    ]
    lines = [json.dumps({"id": row, f"c{n}": text}) for row, (n, text, _) in enumerate(cases, 1)]
    for mode in ("append", "mirror"):
        options = {"url": f"plain{db.url}", "mode": mode}
        assert failure(db.load(lines, LENIENT, after_sql="oops", **options))
        assert bool(db.rows()) == (mode == "mirror")
        refused = rejected(ok(db.load(lines, LENIENT, **options)))
        assert [cases[row - 1] for row in refused] == [case for case in cases if case[2]]
        assert len(db.rows()) == len(cases) - len(refused)


def test_common_mysql_types_are_checked_without_a_further_right(my):
    my.sql("CREATE TABLE t (f float, b binary(2))")
    rows = {"f": [0.1, 0.123456789, 1e39, 1.5], "b": [b"ab", b"ab", b"ab", b"a"]}
    pq.write_table(pa.table(rows), "in.parquet")
    url = "plain" + user(my, "adder", "SELECT, INSERT ON t").url
    writer = my.writer(url=url, mode="append", remember=False)
    report = ok(run({"read": "parquet", "path": "in.parquet"}, writer, job=LENIENT))
    assert ([*rejected(report)], my.rows()) == ([2, 3, 4], [(0.1, b"ab")])


def test_times_that_end_alike_are_asked_about_once(pg, monkeypatch):
    asked, asking, describing = [], probing._converted, probing.doubted
    monkeypatch.setattr(probing, "_PLAIN", ())
    monkeypatch.setattr(probing, "_converted", lambda *a: asked.extend(a[2]) or asking(*a))
    # As a dialect that does not tell a column's places.
    monkeypatch.setattr(
        probing, "doubted", lambda db, name, c, t: describing(db, name, evolve(c, places=6), t)
    )
    monkeypatch.setattr(types, "time_unit", lambda _: "us")
    pg.sql("CREATE TABLE t (at timestamp(0))")
    times = [f"2026-01-01 10:{minute:02}:30" for minute in range(60)]
    options = {"url": f"plain{pg.url}", "mode": "append"}
    ok(pg.load("\n".join(["at", *times]), **options))
    assert 0 < len(asked) <= 3
    lines = ["at", times[0], f"{times[1]}.5", f"{times[2]}.5", times[3]]
    assert len(rejected(ok(pg.load("\n".join(lines), LENIENT, **options)))) == 2
    assert len(pg.rows()) == 62


def test_a_table_made_after_rows_does_not_commit_them(my, lite):
    for name in "ab":
        lite.sql(f"CREATE TABLE {name} (n integer)", f"INSERT INTO {name} VALUES (1)")
    my.sql("CREATE TABLE a (n integer)")
    options = {"url": f"plain{my.url}", "table": None, "mode": "append"}
    assert failure(run(lite.reader(tables="*"), my.writer(after_sql="oops", **options)))
    assert (my.tables(), my.rows("a")) == (["a"], [])
    ok(run(lite.reader(tables="*"), my.writer(**options)))
    assert my.rows("a") == my.rows("b") == [(1,)]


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
