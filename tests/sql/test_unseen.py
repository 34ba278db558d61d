"""What a load has to find out: hidden keys, and unfinished tables."""

import pytest

from levada.errors import LevadaError
from levada_sql.database import Database
from levada_sql.engines.mysql.database import MySql
from levada_sql.engines.mysql.structure import MySqlStructure
from levada_sql.engines.postgres import making
from levada_sql.engines.postgres import structure as postgres
from levada_sql.engines.postgres.database import Postgres
from levada_sql.load.session import Session
from tests.sql.helper import copy, failure, ok, run
from tests.sql.test_deployments import user

FAMILY = [
    "CREATE TABLE p (id integer PRIMARY KEY, name varchar(9) UNIQUE, up integer, "
    "FOREIGN KEY (up) REFERENCES p (id))",
    "CREATE TABLE t (id integer PRIMARY KEY, p integer DEFAULT 1, CONSTRAINT sane CHECK (id > 0), "
    "FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
    "INSERT INTO p VALUES (1, 'a', NULL), (2, 'b', 1), (3, 'c', 1)",
    "INSERT INTO t VALUES (1, 1), (2, 2)",
]


@pytest.mark.parametrize("rule", ["CASCADE", "RESTRICT"])
def test_a_replace_heeds_the_keys_of_another_database(my, lite, new_database, rule):
    lite.sql(*FAMILY, "CREATE TABLE lone (id integer PRIMARY KEY)", "INSERT INTO lone VALUES (3)")
    copy(lite, my)
    few, other, home = user(my, "few", "ALL ON *"), new_database("mysql"), my.url.rpartition("/")[2]
    lite.sql("UPDATE p SET name = id", "UPDATE p SET name = char(100 - id)")
    copy(lite, few, mode="replace")  # Rows may trade their unique values.
    for parent in ("p", "lone"):
        link = f"FOREIGN KEY (id) REFERENCES {home}.{parent} (id) ON DELETE {rule}"
        other.sql(f"CREATE TABLE {parent} (id bigint, {link})", f"INSERT INTO {parent} VALUES (3)")
    steps = lite.reader(tables="*"), few.writer(table=None, mode="replace")
    assert run(*steps).status == "succeeded" or rule == "RESTRICT"
    assert other.rows("p") == other.rows("lone") == [(3,)]
    assert failure(few.load("id\n4\n", table="lone", mode="replace"))
    lite.sql("DELETE FROM p WHERE id = 3")
    assert failure(run(lite.reader(tables=["p", "t"]), steps[1]))
    assert other.rows("p") == other.rows("lone") == my.rows("lone") == my.rows("p", "id")[2:]


@pytest.mark.parametrize("limit", ["", "WITH MAX_USER_CONNECTIONS 1"])
def test_mysql_tables_get_their_columns_before_any_rows(pg, my, limit):
    pg.sql(*FAMILY)
    target = user(my, "loader", "ALL ON *", limit=limit)
    copy(pg, target)
    pg.sql(*(f"ALTER TABLE {t} ADD j jsonb DEFAULT '[1]', ADD n numeric DEFAULT 1.5" for t in "pt"))
    assert failure(run(pg.reader(tables="*"), target.writer(table=None, mode="append")))
    assert my.columns() == ["id", "p"]
    report = copy(pg, target, mode="replace", timeout_seconds=5)
    assert "t: columns added: j, n." in report.notes
    assert my.read()[0] == {"id": 1, "p": 1, "j": my.as_read("[1]"), "n": "1.5000000000"}
    pg.sql("ALTER TABLE t ALTER n TYPE text", "UPDATE t SET n = 'x'")
    copy(pg, target, mode="upsert", schema_changes="evolve", timeout_seconds=5)
    assert my.rows("t", "n") == [("x",)] * 2
    pg.sql("ALTER TABLE t ADD more int DEFAULT 7")
    copy(pg, target, mode="mirror", timeout_seconds=5)
    assert my.rows("t", "more") == [(7,)] * 2


@pytest.mark.parametrize(
    ("db", "options"),
    [("postgres", {}), ("mysql", {}), ("postgres", {"incremental": {"field": "id"}})],
    indirect=["db"],
)
def test_the_next_run_makes_the_indexes_that_one_has_left(db, new_database, monkeypatch, options):
    def described(each):
        if db.engine == "mysql":
            return [each.sql(f"SHOW CREATE TABLE {name}") for name in "pt"]
        return each.sql(
            "SELECT indexdef FROM pg_indexes WHERE tablename IN ('p', 't') UNION ALL SELECT "
            "pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid IN ('p'::regclass, "
            "'t'::regclass) UNION ALL SELECT obj_description('t'::regclass) ORDER BY 1"
        )

    def load(target):
        return ok(run(db.reader(tables="*", **options), target.writer(table=None, mode="upsert")))

    def defer(self, statements, *rest, **more):
        if "by_p" in str(statements):
            self.flush()
            raise LevadaError("the line is dead.")
        Database.defer(self, statements, *rest, **more)

    db.sql(*FAMILY, "CREATE INDEX by_p ON t (p, id)")
    whole, cut = new_database(db.engine), new_database(db.engine)
    load(whole)
    with monkeypatch.context() as patch:
        patch.setattr(making, "has_locks", lambda _, more: not more)
        patch.setattr(MySqlStructure, "can_build_now", lambda *_: False)
        patch.setattr(postgres, "_PARTS_AT_ONCE", 1)
        for engine in (MySql, Postgres):
            patch.setattr(engine, "defer", defer)
        assert "until the next copy" in str(load(cut).warnings)
    assert described(cut) != described(whole)
    assert not load(cut).warnings
    assert described(cut) == described(whole)


@pytest.mark.parametrize("db", ["sqlite", "duckdb"], indirect=True)
def test_a_copy_in_parts_gets_its_structure_from_the_run_that_ends_it(
    db, new_database, monkeypatch
):
    def checkpoint(session, real=Session.checkpoint):
        real(session)
        if len(session.loaded) == 2:
            raise LevadaError("the line is dead.")

    blind = " COLLATE NOCASE" * (db.engine == "sqlite")
    db.sql(
        f"CREATE TABLE p (id integer PRIMARY KEY, name text{blind} UNIQUE)",
        "CREATE TABLE t (id integer PRIMARY KEY, p integer REFERENCES p (id))",
        "INSERT INTO p VALUES (1, 'a'), (2, 'b')",
        FAMILY[-1],
    )
    target = new_database(db.engine)
    steps = db.reader(tables="*"), target.writer(table=None, mode="append", commit_every=1)
    with monkeypatch.context() as patch:
        patch.setattr(Session, "checkpoint", checkpoint)
        assert failure(run(*steps))
    report = ok(run(*steps))
    assert "left without indexes: p, t" in str(report.notes) and not report.warnings
    assert target.rows() == db.rows()
    assert failure(target.load(f"id,name\n3,{'A' if blind else 'a'}\n", table="p", mode="append"))
    assert failure(target.load("id,p\n3,9\n", mode="append"))


def test_a_tree_is_replaced_with_rights_to_it_alone(my):
    link = "FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE"
    my.sql(f"CREATE TABLE t (id integer PRIMARY KEY, up integer, {link})")
    few = user(my, "few", "SELECT, INSERT, UPDATE, DELETE ON t", "CREATE TEMPORARY TABLES ON *")
    for child in (2, 3):
        ok(few.load(f"id,up\n1,\n{child},1\n", mode="replace"))
    assert "cascade" in failure(few.load("id,up\n1,\n", mode="replace", replace_by=["id"]))
    assert my.rows() == [(1, None), (3, 1)]
