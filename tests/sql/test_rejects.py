"""Values that do not fit, and changes to a table's columns."""

import datetime as dt
from decimal import Decimal

import pytest

from levada_sql.database import Database
from tests.sql.helper import LENIENT, NOT_DUCKDB, copy, failure, ok, rejected


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_misfits_are_rejects_with_their_lines(db):
    db.sql("CREATE TABLE t (id integer NOT NULL, price numeric(10,2), name varchar(10))")
    lines = ["1,4.12,ñññññññññ😀", "2,4.125,a", "3,1,abcdefghijk", "x,1,a", ",1,a"]
    lines += ["6,123456789,a", '7,1,"abcdefghij "', f"{2**63},1,a"]
    text = "id,price,name\n" + "\n".join(lines)
    assert "line" in failure(db.load(text))
    assert db.rows() == []
    report = ok(db.load(text, LENIENT))
    assert sorted(rejected(report)) == [3, 4, 5, 6, 7, 8, 9]
    assert [(i, str(price), name) for i, price, name in db.rows()] == [(1, "4.12", "ñññññññññ😀")]
    assert (report.read, report.written, report.rejected) == (8, 1, 7)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_broken_constraints_are_found_without_going_row_by_row(db, mode, monkeypatch):
    db.sql(
        "CREATE TABLE p (id integer PRIMARY KEY)",
        "INSERT INTO p VALUES (1)",
        "CREATE TABLE t (id integer PRIMARY KEY, code integer UNIQUE, n integer CHECK (n > 0), "
        "p integer, FOREIGN KEY (p) REFERENCES p (id))",
    )
    records = [{"id": i, "code": i, "n": 1, "p": 1} for i in range(1, 1001)]
    records[99]["code"], records[499]["n"], records[899]["p"] = 5, 0, 2
    attempts, attempt = [], Database.attempt
    monkeypatch.setattr(Database, "attempt", lambda self: attempts.append(1) or attempt(self))
    report = ok(db.load(records, LENIENT, mode=mode, keys=["id"]))
    assert sorted(rejected(report)) == [100, 500, 900]
    assert report.written == len(db.rows()) == 997
    assert len(attempts) < 80


def test_a_row_may_point_to_a_later_one(new_database):
    for db in map(new_database, ("sqlite", "postgres")):
        db.sql("CREATE TABLE t (id integer PRIMARY KEY, boss integer REFERENCES t (id))")
        ok(db.load("id,boss\n1,2\n2,\n", batch_size=1))
        assert db.rows() == [(1, 2), (2, None)]


def test_a_required_column_that_the_source_lacks(db):
    db.sql("CREATE TABLE t (id integer, needed integer NOT NULL)")
    db.sql(*["SET GLOBAL local_infile = ON"] * (db.engine == "mysql"), "SELECT 1")
    assert "needed" in failure(db.load("id\n1\n"))


def test_postgres_refusals(pg):
    pg.sql(
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE DOMAIN short AS varchar(2) CHECK (VALUE <> 'no')",
        "CREATE TABLE t (n smallint, s text, u uuid, m mood, d short, j jsonb, at timestamp(1))",
    )
    bad = [{"n": 40000}, {"s": "p\0q"}, {"u": "x"}, {"m": "sad"}, {"d": "no"}, {"d": "ab "}]
    bad += [{"j": ["\0"]}, {"at": "2026-01-01T00:00:00.25"}]
    report = ok(pg.load([*bad, {"n": 1, "m": "ok", "at": "2026-01-01T00:00:00.2"}], LENIENT))
    assert sorted(rejected(report)) == list(range(1, 9))
    assert pg.rows(columns="n, m") == [(1, "ok")]


def test_postgres_rounds_nothing(pg):
    pg.sql("CREATE TABLE t (a numeric(99,2), b numeric(3,-2), c numeric(4,1)[], d interval(0))")
    bad = [{"a": 4.125}, {"b": 150}, {"c": [1.25]}, {"d": "PT1.5S"}]
    report = ok(pg.load([*bad, {"a": 4.12, "b": 100, "c": [1.5], "d": "PT1S"}], LENIENT))
    assert (sorted(rejected(report)), report.written) == ([1, 2, 3, 4], 1)


@pytest.mark.parametrize("may_load_data", [True, False])
def test_what_mysql_would_only_warn_about(my, may_load_data):
    my.sql(
        "CREATE TABLE t (n mediumint, e enum('a', 'b'), s set('x'), l varchar(9) CHARSET latin1, "
        "c char(3), f double(5,2), y year, b bit(2), at datetime, ts timestamp NULL, "
        "x text, bin blob)"
    )
    bad = [{"n": 2**24}, {"e": "A"}, {"e": "1"}, {"s": "z"}, {"l": "😀"}, {"c": "a "}, {"f": 1.234}]
    bad += [{"y": 26}, {"b": 4}, {"at": "2026-01-01T00:00:00.5"}, {"ts": "2050-01-01T00:00:00Z"}]
    good = {"n": 1, "b": 3, "x": "'\\N\t\0%s\n", "bin": "AP8n"}
    my.sql(f"SET GLOBAL local_infile = {may_load_data}")
    try:
        report = ok(my.load([*bad, good], LENIENT))
    finally:
        my.sql("SET GLOBAL local_infile = 1")
    assert sorted(rejected(report)) == list(range(1, 12))
    assert my.rows(columns="n, b + 0, x, bin") == [(1, 3, good["x"], b"\0\xff'")]


def test_sqlite_refuses_what_its_affinity_would_change(lite):
    lite.sql("CREATE TABLE t (n NUMERIC, s STRING, k INTEGER UNIQUE ON CONFLICT REPLACE)")
    records = ['{"n": 0.1234567890123456789}', {"s": "007"}, {"n": 2.5, "s": "a", "k": 1}, {"k": 1}]
    assert sorted(rejected(ok(lite.load(records, LENIENT)))) == [1, 2, 4]
    assert lite.rows() == [(2.5, "a", 1)]


def test_new_columns_are_added_and_others_keep_their_defaults(db):
    db.sql(
        "CREATE TABLE t (id integer, made varchar(9) DEFAULT 'x', "
        f"twice integer GENERATED ALWAYS AS (id * 2) {'STORED' * (db.engine != 'duckdb')})"
    )
    assert "extra" in failure(db.load("id,extra\n1,a\n", schema_changes="fail"))
    report = ok(db.load("id,extra,twice\n1,a,2\n"))
    assert db.rows() == [(1, "x", 2, "a")]
    assert {"t: columns added: extra.", "t: columns missing: made."} <= set(report.notes)


def test_only_evolve_changes_a_type_and_only_when_needed(db):
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer, code integer, "
        "name varchar(3) NOT NULL DEFAULT 'x', same varchar(3), day date)",
        "CREATE INDEX by_name ON t (n)",
        "INSERT INTO t VALUES (1, 2, 3, 'a', 'b', '2026-01-01')",
    )
    records = "id,n,code,name,same,day\n2,2.5,007,longer,c,2026-01-02 10:00:00\n"
    assert failure(db.load(records, mode="append"))
    report = ok(db.load(records, mode="append", schema_changes="evolve"))
    db.sql("INSERT INTO t (id) VALUES (3)")
    assert db.rows(columns="id, n, code, name") == [
        (1, 2, "3", "a"),
        (2, 2.5, "007", "longer"),
        (3, None, None, "x"),
    ]
    assert "10:00" in str(db.rows(columns="id, day")[1][1])
    (widened,) = (note for note in report.notes if "widened" in note)
    assert "same" not in widened and "id " not in widened


def test_names_are_quoted_and_never_collide(db):
    long = "é" * 70
    names = [
        "net-qty",
        "net qty",
        "Id",
        "id",
        'a"b`c',
        "50%s",
        "select",
        "xmin",
        long + "1",
        long + "2",
    ]
    table = 'T "x"; `y` %s ' + "z" * 70
    ok(db.load([{name: n for n, name in enumerate(names)}], table=table))
    ok(
        db.load(
            [{name: n for n, name in reversed(list(enumerate(names)))}], table=table, mode="append"
        )
    )
    (stored,) = db.tables()
    assert db.rows(stored.replace('"', '""')) == [tuple(range(10))] * 2
    assert len(db.read(table=table)) == 2


def test_what_one_run_created_takes_the_same_kinds_again(db):
    record = (
        '{"at": "2026-01-01T10:00:00.123456+02:00", "fine": "2026-01-01T10:00:00.123456789Z", '
        '"long": 0.1234567890123456789012345678901234567890123, "big": 18446744073709551616, '
        '"price": %s, "flag": true, "list": [1.10, {"a": null}], "later": %s}'
    )
    ok(db.load([record % ("1.5", "null")]))
    ok(db.load([record % ("1234567.125", '"x"')], mode="append"))
    first, second = db.read()
    assert (Decimal(first.pop("price")), Decimal(second.pop("price"))) == (1.5, 1234567.125)
    assert (first.pop("later"), second.pop("later")) == (None, "x")
    assert first == second
    assert dt.datetime.fromisoformat(first["at"]).isoformat() == "2026-01-01T08:00:00.123456+00:00"
    assert first["fine"] == "2026-01-01T10:00:00.123456789Z"
    assert first["long"] == "0.1234567890123456789012345678901234567890123"
    assert Decimal(first["big"]) == 2**64
    assert (first["flag"], first["list"]) == (True, db.as_read('[1.10,{"a":null}]'))


def test_decimals_in_sqlite_are_numbers_unless_one_would_change(lite):
    ok(lite.load("short,long\n0.1,9007199254740993\n19.99,0.5\n"))
    assert lite.rows() == [(0.1, "9007199254740993.0"), (19.99, "0.5")]


def test_evolve_keeps_every_digit_that_was_there(db):
    db.sql("CREATE TABLE t (id integer, n bigint, f double precision)")
    db.sql(f"INSERT INTO t VALUES (1, {2**53 + 1}, 0.30000000000000004e0)")
    ok(db.load("id,n,f\n2,0.5,N/A\n", mode="append", schema_changes="evolve"))
    assert db.rows() == [(1, 2**53 + 1, "0.30000000000000004"), (2, 0.5, "N/A")]


def test_columns_are_added_after_other_changes_in_the_transaction(db, new_database):
    origin = new_database("sqlite")
    for table in "ab":
        origin.sql(f"CREATE TABLE {table} AS SELECT 2 AS n, 'x' AS more")
        db.sql(f"CREATE TABLE {table} (n integer)", f"INSERT INTO {table} VALUES (1)")
    copy(origin, db, mode="replace", timeout_seconds=5)
    assert db.rows("a") == db.rows("b") == [(2, "x")]
    options = {"mode": "append", "before_sql": "DELETE FROM a", "timeout_seconds": 5}
    ok(db.load("n,last\n3,y\n", table="a", **options))
    assert db.rows("a") == [(3, None, "y")]


def test_mysql_takes_only_the_very_labels_of_a_set_or_enum(my):
    my.sql(r"CREATE TABLE t (s set('a', 'it''s'), e enum('x\\y', 'z'))")
    records = 's,e\n"a,it\'s",x\\y\n"",z\n3,z\nA,z\na,Z\na,2\n'
    assert list(rejected(ok(my.load(records, LENIENT)))) == [4, 5, 6, 7]
    assert my.rows() == [("", "z"), ("a,it's", "x\\y")]
