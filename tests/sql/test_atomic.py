"""A failed or killed load leaves the target as it was."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import levada_engine
from levada.errors import LevadaError
from levada_sql.connection import engine_of
from levada_sql.database import Database
from tests.e2e.trial import killed
from tests.sql.helper import NOT_DUCKDB, failure, ok, run, source

TABLE = ("CREATE TABLE t (n integer CHECK (n < 100))", "INSERT INTO t VALUES (1)")


def killed_after(call, *steps):
    Path("job.json").write_text(json.dumps({"name": "test", "steps": steps}))
    assert killed(f"after {call}", 1, "run", "job.json")


def test_a_late_failure_undoes_rows_columns_and_tables(db):
    db.sql(*TABLE)
    steps = [
        source("n,more\n2,x\n") | {"name": "in"},
        db.writer(name="a", mode="replace"),
        db.writer(name="b", table="new") | {"from": "in"},
    ]
    report = run(*steps, job={"expect": {"min_rows": 5}})
    assert (report.status, report.written) == ("failed", 0)
    assert failure(
        run(*steps[:2], steps[2] | {"after_sql": "oops", "table": "t", "mode": "append"})
    )
    assert (db.tables(), db.rows()) == (["t"], [(1,)])
    ok(run(*steps))
    assert db.rows() == db.rows("new") == [(2, "x")]


def test_a_failed_read_or_a_dry_run_leaves_no_sqlite_file():
    writer = {"write": "sql", "url": "sqlite:///new.db", "table": "t"}
    assert failure(run(source(["{"]), writer))
    ok(run(source("a\n1\n"), writer, dry_run=True))
    assert not Path("new.db").exists()


def test_readers_see_the_old_rows_until_the_commit(db, monkeypatch):
    db.sql(*TABLE)
    engine, seen = engine_of(db.url), []
    publish = engine.publish
    monkeypatch.setattr(engine, "publish", lambda self: (seen.append(db.rows()), publish(self)))
    ok(db.load("n\n2\n3\n", mode="replace", batch_size=1))
    assert (seen, db.rows()) == ([[(1,)]], [(2,), (3,)])


def test_replace_keeps_grants_and_older_snapshots(pg):
    pg.sql(*TABLE, "GRANT SELECT ON t TO PUBLIC")
    with closing(pg.connect()) as earlier:
        earlier.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        ok(pg.load("n\n2\n", mode="replace"))
        assert earlier.execute("SELECT n FROM t").fetchall() == [(1,)]
    assert pg.sql("SELECT has_table_privilege('public', 't', 'SELECT')") == [(True,)]


def test_the_source_connection_dies_midway(pg, lite):
    lite.sql(*TABLE)
    dying = "pg_terminate_backend(pg_backend_pid())::int + length(pg_sleep(5)::text)"
    dying = f"CASE WHEN n = 40 THEN {dying} ELSE n END"
    query = f"SELECT {dying} AS n, repeat('x', 9000) AS pad FROM generate_series(1, 99) n"
    assert "terminating" in failure(run(pg.reader(query=query), lite.writer(mode="replace")))
    assert lite.rows() == [(1,)]


def test_a_kill_midway_leaves_nothing_behind_after_the_next_run(db):
    db.holding.close()
    steps = source("n\n2\n3\n"), db.writer(batch_size=1)
    killed_after("transfer", *steps)
    assert "t" not in db.tables()
    ok(run(*steps))
    assert (db.tables(), db.rows()) == (["t"], [(2,), (3,)])


def test_a_kill_just_after_the_commit_does_not_load_twice(db):
    db.holding.close()
    steps = source("n\n2\n"), db.writer(mode="append")
    killed_after("session", *steps)
    assert ok(run(*steps, resume=True)).written == 1
    assert db.rows() == [(2,)]


def test_commit_every_reports_what_is_in_and_resumes_after_it(db):
    db.sql("CREATE TABLE t (n integer PRIMARY KEY)", "INSERT INTO t VALUES (6)")
    steps = source("n\n1\n2\n3\n4\n5\n6\n7\n"), db.writer(mode="append", commit_every=2)
    report = run(*steps)
    assert (report.status, report.written, len(db.rows())) == ("failed", 4, 5)
    assert report.steps[-1].outcome == "partly written"
    db.sql("DELETE FROM t WHERE n = 6")
    assert ok(run(*steps, resume=True)).written == 7
    assert db.rows() == [(n,) for n in range(1, 8)]


def test_a_resumed_load_repeats_neither_an_earlier_table_nor_before_sql(lite, new_database):
    origin = new_database("sqlite")
    for name in "ab":
        origin.sql(f"CREATE TABLE {name} (n int)", f"INSERT INTO {name} VALUES (1), (2), (3)")
    lite.sql("CREATE TABLE a (n int)", "CREATE TABLE b (n int UNIQUE)", "INSERT INTO b VALUES (3)")
    writer = lite.writer(table=None, mode="append", commit_every=2, before_sql="DELETE FROM a")
    assert run(origin.reader(tables="*"), writer).written == 5
    lite.sql("DELETE FROM b WHERE n = 3")
    assert ok(run(origin.reader(tables="*"), writer, resume=True)).written == 6
    assert lite.rows("a") == lite.rows("b") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("change", ["order", "fit", "emptied", None])
def test_a_resumed_load_never_skips_other_rows(pg, change):
    pg.sql("CREATE TABLE t (n smallint UNIQUE)", "INSERT INTO t VALUES (50)")
    records = source("n\n99999\n" + "".join(f"{n}\n" for n in range(1, 51)))
    order = "n = 50, random()" if change == "order" else "n = 50, -n"
    sort = {"transform": "sql", "query": f"SELECT n FROM csv ORDER BY {order}"}
    steps = records, sort, pg.writer(mode="append", tables={"csv": {"commit_every": 20}})
    job = {"errors": {"max_rejects": 1}}
    assert run(*steps, job=job).written == 40
    pg.sql("DELETE FROM t" if change == "emptied" else "DELETE FROM t WHERE n = 50")
    if change == "order":  # The spool would have kept it.
        shutil.rmtree(levada_engine.home() / "spool")
    if change == "fit":
        pg.sql("ALTER TABLE t ALTER n TYPE integer")
    report = run(*steps, job=job, resume=True)
    expected = [(n,) for n in (*range(1, 51), *[99999] * (change == "fit"))]
    assert (ok(report).written, pg.rows()) == (len(expected), expected)


def test_commit_every_does_not_commit_another_steps_load(lite):
    lite.sql(*TABLE, "CREATE TABLE u (n integer)")
    whole = lite.writer(name="whole", table="u")
    parts = lite.writer(mode="append", commit_every=1) | {"from": "csv"}
    failure(run(source("n\n2\n3\n100\n"), whole, parts))
    assert lite.rows("u") == []


def test_scripts_may_hold_several_statements(db):
    db.sql(*TABLE)
    script = "DELETE FROM t WHERE ';' = ';'; INSERT INTO t VALUES (${n}); -- Done."
    request = {"params": {"n": 7}}
    failure(db.load("n\n2\n", None, request, mode="append", after_sql=f"{script}\nSELECT no"))
    assert db.rows() == [(1,)]
    ok(db.load("n\n2\n", None, request, mode="append", before_sql=script))
    assert db.read(query="SELECT n FROM t ORDER BY n; -- All.") == [{"n": 2}, {"n": 7}]


def test_a_load_that_remembers_nothing_leaves_no_state(lite):
    ok(lite.load("n\n1\n", remember=False))
    assert lite.sql("SELECT name FROM sqlite_master") == [("t",)]


def test_commit_every_with_upsert_into_a_new_table(db):
    ok(db.load("n,v\n1,a\n2,b\n1,c\n", mode="upsert", keys=["n"], commit_every=2))
    assert db.rows() == [(1, "c"), (2, "b")]


def test_a_lost_reply_to_the_commit_is_in_doubt(pg, monkeypatch):
    def publish(self):
        self.execute("COMMIT")
        raise LevadaError("the connection was lost.")

    with monkeypatch.context() as patched:
        patched.setattr(Database, "publish", publish)
        assert pg.load("n\n1\n", mode="append").in_doubt == 1
    ok(pg.load("n\n1\n", request={"resume": True}, mode="append"))
    assert pg.rows() == [(1,)]


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_a_lock_is_not_waited_for_beyond_the_timeout(db):
    db.sql(*TABLE)
    with closing(db.connect()) as other:
        other.cursor().execute("BEGIN")
        other.cursor().execute("UPDATE t SET n = 5")
        assert failure(db.load("n\n2\n", mode="replace", timeout_seconds=0.3))


def test_mysql_says_what_it_cannot_undo(my):
    my.sql(*TABLE, "CREATE TABLE old (n integer) ENGINE = MyISAM")
    assert "InnoDB" in failure(my.load("n\n1\n", table="old"))
    report = my.load("n\n500\n", mode="append", before_sql="TRUNCATE t")
    assert (report.status, report.steps[-1].outcome) == ("failed", "partly written")


def test_runs_side_by_side_create_a_table_and_add_a_column(db):
    options = {"table": "t", "mode": "append", "schema": "s" if db.engine == "postgres" else None}
    for more in ({}, {"more": "x"}):
        with ThreadPoolExecutor(4) as pool:
            records = ([{"n": n, **more}] for n in range(4))
            list(pool.map(lambda data: levada_engine.write(data, db.url, **options), records))
    found = db.read(schema=options["schema"])
    assert sorted((r["n"], r["more"] or "") for r in found) == [
        (n, m) for n in range(4) for m in ("", "x")
    ]
