"""The path for other databases, tried on real ones under names without a native path."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from attrs import evolve

from levada.errors import JobError
from levada_sql.engines.generic import database, probing, rules, types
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
        "short": (["ab "], ["abc "]),
        "varchar(2)[]": (['["a "]'], ['{"ab "}']),
        "real[]": (["[NaN, 0.10000000149011612]"], ["{0.123456789}"]),
        "jsonb[]": (['["1", [2]]'], ['[{"a": 1, "a": 2}]']),
        "hstore": (['a=>"a=>1", b=>2'], ['a=>1, "a"=>2']),
        "mood": (["ok"], ["OK"]),
        "bit(3)": (["101"], ["10"]),
        "tsvector": (["'a:20000':1,16383"], ["a:1,16384"]),
        "oid": (["4294967295"], ["-1"]),
        "timetz": (["10:00+02"], ["10:00"]),
    },
    "mysql": {
        "float": (["0.1", "1.234567", "0.10000000149011612"], ["0.123456789"]),
        "float(12,2)": (["99999.99"], ["1234567890.12"]),
        "char(3)": ([" a"], ["a "]),
        "tinytext": (["a" * 255], ["a" * 255 + " "]),
        "tinytext CHARSET latin1": (["é" * 255], ["a" * 255 + " "]),
        "bigint unsigned": (["18446744073709551615"], ["-1"]),
        "tinyint(1)": (["true", "5"], ["1.5"]),
        "double(5,2)": (["1.25"], ["1.239"]),
        "year": (["2024"], ["69", "2024.4"]),
        "enum('a','b')": (["a"], ["A", "2"]),
        "json": (['{"a": 1.5}'], []),
        "set('a','b')": (["a,b"], ["A", "3"]),
        "bit(8)": (["1"], ["1.5"]),
    },
    "sqlite": {
        "real": (["0.123456789", "NaN"], []),
        "": (["1.239"], []),
        "numeric": (["1.25"], ["0.12345678901234567890"]),
        "any": (["7"], ["007", "1.10"]),
    },
}


@pytest.mark.parametrize("engine", OWN_TYPES)
def test_what_a_dialects_own_type_would_change_is_a_reject(new_database, engine):
    db, own = new_database(engine), OWN_TYPES[engine]
    if engine == "postgres":
        db.sql("CREATE DOMAIN cents numeric(4,2)", "CREATE DOMAIN seconds timestamptz(0)")
        db.sql("CREATE DOMAIN short varchar(3)", "CREATE EXTENSION hstore")
        db.sql("CREATE TYPE mood AS ENUM ('ok')")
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
    held = db.rows()
    sound = [line for row, line in enumerate(lines, 1) if row not in refused]
    if engine == "postgres":  # Its own path takes no currency sign.
        sound = [line.replace("$1,234", "1234") for line in sound]
    ok(db.load(sound, mode="replace"))
    assert repr(db.rows()) == repr(held)


def test_common_mysql_types_are_checked_without_a_further_right(my):
    my.sql("CREATE TABLE t (f float, b binary(2))")
    rows = {"f": [0.1, 0.123456789, 1e39, 1.5], "b": [b"ab", b"ab", b"ab", b"a"]}
    pq.write_table(pa.table(rows), "in.parquet")
    url = "plain" + user(my, "adder", "SELECT, INSERT ON t").url
    writer = my.writer(url=url, mode="append", remember=False)
    report = ok(run({"read": "parquet", "path": "in.parquet"}, writer, job=LENIENT))
    assert ([*rejected(report)], my.rows()) == ([2, 3, 4], [(0.1, b"ab")])


@pytest.fixture
def asked(monkeypatch):
    """The values that are tried, with every dialect taken for one of which nothing is known."""
    values, asking = [], probing._converted
    monkeypatch.setattr(database, "rules_of", lambda db, _: rules.Rules(db))
    monkeypatch.setattr(probing, "_converted", lambda *a: values.extend(a[2]) or asking(*a))
    return values


def test_text_that_a_column_would_change_is_a_reject(my, asked, monkeypatch):
    monkeypatch.setitem(database._SETTINGS, "mysql", "SET sql_mode = ''")  # It now stores a `?`.
    my.sql("CREATE TABLE t (c char(9) CHARSET latin1 COLLATE latin1_bin)")
    texts = ["plain", "é€", "日本", "é😀", "a?", *(f"é{n}" for n in range(50))]
    # Reflection would lock the name of a missing state table.
    options = {"url": f"plain{my.url}", "remember": False, "batch_size": 30}
    assert list(rejected(ok(my.load([{"c": c} for c in texts], LENIENT, **options)))) == [3, 4]
    assert {c for (c,) in my.rows()} == {*texts} - {"日本", "é😀"}
    assert len(asked) < 12


def test_text_that_an_unknown_type_would_cut_is_a_reject(pg, asked):
    pg.sql("CREATE DOMAIN cents numeric(4,2)", "CREATE TABLE t (n name, v varchar(3), c cents)")
    records = [{"n": "x" * 64}, {"n": "é" * 31}, {"v": "a "}, {"c": "1.239"}, {"c": "1.5"}]
    report = ok(pg.load(records, LENIENT, url=f"plain{pg.url}", mode="append"))
    assert (list(rejected(report)), len(pg.rows())) == ([1, 4], 3)


def test_a_field_that_a_record_lacks_gets_its_default(plain):
    plain.sql("CREATE TABLE t (id integer, a integer DEFAULT 7, b integer NOT NULL DEFAULT 8)")
    records = [{"id": 1}, {"id": 2, "a": None}, {"id": 3, "a": 1, "b": 2}, {"id": 4, "b": None}]
    assert list(rejected(ok(plain.load(records, LENIENT)))) == [4]
    assert ok(plain.load([{"id": 5}], mode="append")).written == 1
    assert plain.rows() == [(1, 7, 8), (2, None, 8), (3, 1, 2), (5, 7, 8)]


@pytest.mark.parametrize(("encoding", "text"), [("EUC_JP", "¦"), ("SQL_ASCII", "éé ")])
def test_what_the_encoding_of_postgres_would_change_is_a_reject(pg, encoding, text):
    pg.sql(f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    pg.url = pg.server.url_of(encoding.lower())
    pg.sql("CREATE TABLE t (v varchar(4))")
    for url in (pg.url, f"plain{pg.url}?client_encoding=utf8"):
        report = ok(pg.load([{"v": "é"}, {"v": text}], LENIENT, url=url, mode="append"))
        assert list(rejected(report)) == [2]


def test_mysql_keeps_an_id_of_zero(my):
    my.sql("CREATE TABLE t (id integer AUTO_INCREMENT PRIMARY KEY, b tinyblob)")
    ok(my.load([{"id": 0, "b": "YQ=="}], url=f"plain{my.url}"))
    assert my.rows() == [(0, b"a")]


def test_times_that_end_alike_are_asked_about_once(pg, asked, monkeypatch):
    describing = probing.doubted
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
