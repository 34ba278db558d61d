"""Another session changes a table's definition in the middle of a run."""

from contextlib import suppress

import pymysql
import pytest

from levada_sql.engines.postgres.snapshot import PostgresSnapshot
from levada_sql.load.writer import SqlWriter
from levada_sql.read.reader import SqlReader
from tests.sql.helper import failure, ok, run

TABLES = [f"CREATE TABLE {name} AS SELECT 1 AS id" for name in "ab"]
PARTS = "DROP TABLE b; CREATE TABLE b (id int) PARTITION BY LIST (id);"
PARTS += "CREATE TABLE b1 PARTITION OF b FOR VALUES IN (1); INSERT INTO b VALUES (1)"
HEIR = "CREATE TABLE heir () INHERITS (b); INSERT INTO heir VALUES (2)"
CALLS = "CREATE FUNCTION f() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN max(id) FROM b; END';"
CALLS += "CREATE VIEW v AS SELECT id, f() FROM a"
CALLERS = [
    {"tables": ["v", "a"]},
    {"tables": ["v"], "split_by": "id"},
    {"tables": ["a"], "where": "id = f() AND ';' <> ''"},
    {"tables": [], "query": "SELECT f()"},
]
SWAP = "INSERT INTO spare VALUES (2); ALTER TABLE b RENAME TO old; ALTER TABLE spare RENAME TO b"


@pytest.fixture
def meanwhile(monkeypatch):
    """Does something once, before the first call of a method for which `when` holds."""

    def plan(owner, method, when, action):
        real, due = getattr(owner, method), [action]

        def wrapped(*arguments):
            if due and when(*arguments):
                due.pop()()
            return real(*arguments)

        monkeypatch.setattr(owner, method, wrapped)

    return plan


@pytest.mark.parametrize(
    ("setup", "change", "options"),
    [
        ("", "TRUNCATE b", {"split_by": "id"}),
        ("", "ALTER TABLE b ALTER id TYPE bigint", {"where": "';' <> ''"}),
        ("", "DROP TABLE b; CREATE TABLE b AS SELECT 2 AS id", {}),
        ("CREATE TABLE spare (id int)", SWAP, {}),
        *((HEIR, change, {}) for change in ("DROP TABLE heir", "ALTER TABLE heir NO INHERIT b")),
        ("", "ALTER TABLE b INHERIT a", {}),
        *((CALLS, "TRUNCATE b", each) for each in CALLERS),
        (PARTS, "ALTER TABLE b DETACH PARTITION b1", {}),
        (PARTS, "CREATE TABLE b2 PARTITION OF b FOR VALUES IN (2); INSERT INTO b VALUES (2)", None),
    ],
)
def test_postgres_takes_no_replaced_table_for_empty(pg, lite, meanwhile, setup, change, options):
    pg.sql(*TABLES, setup)
    hook = "splits" if options and "split_by" in options else "read"
    place = (PostgresSnapshot, "batches") if options and "query" in options else (SqlReader, hook)
    meanwhile(*place, lambda *_: True, lambda: pg.sql(change))
    report = run(
        pg.reader(**{"tables": ["a", "b"]} | (options or {})), lite.writer(table="{table}")
    )
    if options is None:
        assert ok(report) and lite.rows("b") == [(1,)]
    else:
        assert "b was truncated" in failure(report) and lite.tables() == []


def test_mysql_keeps_a_later_table_from_being_swapped(my, lite, meanwhile):
    def swap():
        with suppress(pymysql.OperationalError):
            my.sql("SET lock_wait_timeout = 0", "RENAME TABLE b TO old, spare TO b")

    my.sql(*TABLES, "CREATE TABLE spare (id int)")
    meanwhile(SqlReader, "read", lambda *_: True, swap)
    ok(run(my.reader(tables=["a", "b"]), lite.writer(table=None)))
    assert lite.rows("b") == [(1,)]


@pytest.mark.parametrize("db", ["postgres", "mysql"], indirect=True)
def test_a_target_column_that_is_narrowed_rounds_nothing(db, lite, meanwhile):
    names = "abcdef"
    lite.sql(*(f"CREATE TABLE {name} AS SELECT 0.123456789012 AS x" for name in names))
    db.sql(*(f"CREATE TABLE {name} (x double precision)" for name in names))
    change = "ALTER x TYPE real" if db.engine == "postgres" else "MODIFY x float"

    def is_due(writer, step, stream, *_):
        return stream.table == "f"

    meanwhile(SqlWriter, "_write", is_due, lambda: db.sql(f"ALTER TABLE f {change}"))
    report = run(lite.reader(tables="*"), db.writer(table=None, mode="append"))
    assert 'column "x" of f was changed from double' in failure(report)
    assert db.rows("a") == db.rows("f") == []
