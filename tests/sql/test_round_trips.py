"""Many small tables share their round trips, and get what each would get alone."""

import operator
import random

import pytest

from levada_sql.database import pipeline
from levada_sql.engines.postgres import making
from levada_sql.load import transfer
from tests.relay import relay
from tests.sql.helper import LENIENT, Database, failure, ok, rejected, run
from tests.sql.test_deployments import user

TABLES = 10
pytestmark = pytest.mark.parametrize("db", ["postgres", "mysql"], indirect=True)


def each(statement, count=TABLES):
    return [statement.format(f"t{number:02}") for number in range(count)]


@pytest.fixture
def target(db, new_database):
    return new_database(db.engine)


def copied(source, target, job=None, reading=None, **options):
    reader = source.reader(tables="*", **reading or {})
    return run(reader, target.writer(table=None, **options), job=job)


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_round_trips_do_not_grow_with_the_tables(db, target, mode):
    db.sql(*each("CREATE TABLE {} (id integer PRIMARY KEY, at integer, name text)"))
    with relay(db.server.port) as way:

        def trips(written, **options):
            way.asked.clear()
            reading = {"url": way.url(db.url), **options.pop("reading", {})}
            report = copied(db, target, reading=reading, url=way.url(target.url), **options)
            assert ok(report).written == written * TABLES
            return way.round_trips

        nightly = {"reading": {"incremental": {"field": "at"}}, "mode": mode}
        db.sql(*each("INSERT INTO {} VALUES (1, 1, 'a'), (2, 2, 'b')"))
        counts = [trips(2, **nightly), trips(0, **nightly)]
        db.sql(*each("INSERT INTO {} VALUES (3, 3, 'c')"))
        counts += [trips(1, **nightly), trips(3, mode="replace" if mode == "append" else mode)]
    # With both logins. One more for each table would show.
    most = [28, 22, 28, 22] if db.engine == "postgres" else [35, 27, 35, 27]
    assert all(map(operator.le, counts, most)), counts
    assert target.rows(f"t{TABLES - 1:02}") == db.rows("t00")


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_rows_that_wait_end_as_those_that_do_not(db, new_database, monkeypatch, mode):
    monkeypatch.setattr(pipeline, "MOST_CHARACTERS", 3000)
    chance, spellings = random.Random(7), ["''", "NULL", "'NULL'", "'a\"{b,}''%s;'", "'é\\\\ '"]
    db.sql(*each("CREATE TABLE {} (id integer, n integer, name text)", 8))
    for number, insert in enumerate(each("INSERT INTO {} VALUES ", 8)):
        ids = chance.choices(range(9), k=6) if number % 3 == 1 else chance.sample(range(9), 6)
        lowest = -2 if number % 2 else 0
        rows = (f"({i}, {chance.randint(lowest, 5)}, {chance.choice(spellings)})" for i in ids)
        db.sql(insert + ", ".join(rows))
    results = []
    for small in (transfer._SMALL_ROWS, -1):
        monkeypatch.setattr(transfer, "_SMALL_ROWS", small)
        target = new_database(db.engine)
        columns = "id integer PRIMARY KEY, n integer CHECK (n >= 0), name varchar(20)"
        target.sql(*each(f"CREATE TABLE {{}} ({columns})", 6))
        target.sql(*each("INSERT INTO {} VALUES (8, 0, 'old'), (20, 0, 'old')", 3))
        report = ok(copied(db, target, LENIENT, mode=mode, keys=["id"]))
        writer = report.steps[-1]
        rows = [target.rows(name) for name in target.tables()]
        results.append((rows, report.written, report.rejected, writer.tables, writer.details))
        assert report.read == report.written + report.rejected + report.filtered
    assert results[0] == results[1]
    assert results[0][2] > 0


@pytest.mark.parametrize("small", [100, -1])
def test_a_script_does_not_change_how_text_is_read(db, monkeypatch, small):
    monkeypatch.setattr(transfer, "_SMALL_ROWS", small)
    script = {
        "postgres": "SET client_encoding = LATIN1; SET array_nulls = off",
        "mysql": "SET NAMES latin1; SET sql_mode = 'NO_BACKSLASH_ESCAPES'",
    }
    rows = list(enumerate(["a\\b", "é😀", "'%s", "", "x\ty", None]))
    ok(db.load([{"id": n, "v": v} for n, v in rows], before_sql=script[db.engine]))
    assert db.rows() == rows


def test_a_late_reject_has_its_position_and_may_fail_the_run(db, target):
    db.sql(*each("CREATE TABLE {} (id integer)", 3), *each("INSERT INTO {} VALUES (1), (2)", 3))
    target.sql("CREATE TABLE t00 (id integer CHECK (id < 2))")
    assert "t00, row 2" in failure(copied(db, target))
    assert (target.tables(), target.rows("t00")) == (["t00"], [])
    report = ok(copied(db, target, LENIENT))
    assert (list(rejected(report)), report.steps[-1].tables["t00"]) == ([2], 1)
    db.sql("DELETE FROM t00 WHERE id = 1")
    assert "no rows to replace" in failure(copied(db, target, LENIENT, mode="replace"))
    assert target.rows("t00") == [(1,)]


def test_what_a_trigger_writes_to_a_later_table_is_seen(db, target):
    db.sql(*each("CREATE TABLE {} (id integer)", 2), *each("INSERT INTO {} VALUES (1)", 2))
    target.sql(*each("CREATE TABLE {} (id integer)", 2))
    action = "INSERT INTO t01 VALUES (99)"
    if db.engine == "postgres":
        body = f"BEGIN {action}; RETURN NULL; END"
        target.sql(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
        action = "EXECUTE FUNCTION f()"
    target.sql(f"CREATE TRIGGER noting AFTER INSERT ON t00 FOR EACH ROW {action}")
    ok(copied(db, target, mode="replace"))
    assert target.rows("t01") == [(1,)]


@pytest.mark.parametrize(
    "where", ["name = '", "true\n)) TO STDOUT; COMMIT; DROP TABLE t02; COPY (SELECT (1"]
)
def test_a_condition_stays_within_its_statement(db, target, where):
    db.sql(*each("CREATE TABLE {} (name text)", 4), *each("INSERT INTO {} VALUES (';')", 4))
    if db.engine == "mysql":
        where = where.replace(")) TO STDOUT", ")").replace("COPY (", "")
    assert failure(copied(db, target, reading={"where": where}))
    assert ok(copied(db, target, reading={"where": "name = ';'"})).written == 4


def test_more_new_tables_than_there_are_locks(db, pg, monkeypatch):
    monkeypatch.setattr(making, "_FEW", 0)
    monkeypatch.setattr(making, "_LOCKS", "SELECT 1")
    db.sql(*each("CREATE TABLE {} (id integer PRIMARY KEY)", 3), "INSERT INTO t01 VALUES (1)")
    target = Database("postgres", pg.server.database(), pg.server)
    assert "division" in failure(copied(db, target, after_sql="SELECT 1 / 0"))
    assert target.tables() == []
    for schema in (None, "other"):
        ok(copied(db, target, schema=schema))
    indexes = "SELECT schemaname || '.' || indexname FROM pg_indexes WHERE tablename LIKE 't0_'"
    assert sorted(name for (name,) in target.sql(indexes)) == [
        *each("other.{}_pkey", 3),
        *each("public.{}_pkey", 3),
    ]
    assert (target.tables(), target.rows("t01")) == (each("{}", 3), [(1,)])
    target = Database("postgres", pg.server.database(), pg.server)
    lone = user(target, "lone", "ALL ON SCHEMA public", limit="CONNECTION LIMIT 1")
    assert ok(copied(db, lone)).written == 1
