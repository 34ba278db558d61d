"""`_levada_state`, and loads by a user who may not write it."""

from contextlib import closing

import pytest

from levada.errors import LevadaError
from levada_sql.database import Database
from levada_sql.engines.mysql.database import MySql
from levada_sql.engines.postgres import database as postgres
from tests.sql.helper import ok, run, source


def inserter(db):
    """The steps of an append by one who may only insert, into a table that has the row 1."""
    ok(db.load("n\n1\n"))
    name = db.url.rpartition("/")[2]
    password = "PASSWORD" if db.engine == "postgres" else "IDENTIFIED BY"
    db.sql(f"CREATE USER {name} {password} 'p@ss/word'", f"GRANT INSERT ON t TO {name}")
    url = db.server.url_of(name, name, "p%40ss%2Fword")
    return source("n\n2\n"), db.writer(url=url, mode="append")


def cut_off(steps, monkeypatch, ending):
    def publish(self):
        self.execute(ending)
        raise LevadaError("the connection was lost.")

    with monkeypatch.context() as patched:
        for engine in (Database, MySql):
            patched.setattr(engine, "publish", publish)
        assert run(*steps).in_doubt == 1


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_one_who_may_only_insert_can_append(new_database, engine):
    steps = inserter(db := new_database(engine))
    ok(run(*steps))
    ok(run(*steps, resume=True))
    assert db.rows() == [(1,), (2,)]
    db.sql("DROP TABLE _levada_state")
    ok(run(source("n\n3\n"), steps[1]))
    assert db.rows() == [(1,), (2,), (3,)]


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_postgres_settles_a_doubt_without_the_state_table(pg, monkeypatch, ending, resume):
    cut_off(steps := inserter(pg), monkeypatch, ending)
    ok(run(*steps, resume=resume))
    assert pg.rows() == [(1,), (2,)]


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_doubt_that_the_server_cannot_settle_is_left_to_the_user(
    new_database, engine, monkeypatch
):
    cut_off(steps := inserter(db := new_database(engine)), monkeypatch, "ROLLBACK")
    monkeypatch.setattr(postgres, "_UP_SINCE", "'after a crash'")
    for resume in (False, True):
        with pytest.raises(LevadaError, match="cannot tell"):
            run(*steps, resume=resume)
    assert db.rows() == [(1,)]
    ok(run(*steps, start_over=True))
    assert db.rows() == [(1,), (2,)]


def test_old_commit_ids_are_removed_and_nothing_else(db):
    def load(day):
        ok(db.load("n\n1\n", mode="append", name=f"day{day}"))
        return sorted(name[:7] for (name,) in db.sql("SELECT name FROM _levada_state"))

    load(1)
    assert load(2) == ["columns", "commit:", "commit:"]
    db.sql("UPDATE _levada_state SET saved = '2020-01-01'")
    assert load(3) == ["columns", "commit:"]


def test_a_load_does_not_wait_for_the_state_of_another_table(my):
    ok(my.load("n\n1\n", table="other"))
    with closing(my.connect()) as other:
        other.cursor().execute("BEGIN")
        other.cursor().execute("INSERT INTO _levada_state (id, target) VALUES ('x', 'other')")
        my.sql("CREATE TABLE t (n integer)")
        ok(my.load("n\n1\n", before_sql="SELECT 1"))
        my.sql("DELETE FROM t")
        ok(my.load("n\n1\n", timeout_seconds=1))
    assert len(my.sql("SELECT 1 FROM _levada_state WHERE target = 't'")) == 2
