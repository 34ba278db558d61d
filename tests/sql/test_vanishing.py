"""Rows that a table takes, and that a trigger deletes again."""

import pytest

from levada_sql.engines.generic import watching
from tests.sql.helper import failure, ok
from tests.sql.test_server_behaviour import OLD, TABLE, as_user


@pytest.mark.parametrize("db", ["postgres", "sqlite"], indirect=True)
def test_a_row_that_a_trigger_deletes_again_is_not_written(db):
    db.sql(TABLE, OLD)
    delete = "DELETE FROM t WHERE name = 'gone' OR id < 3;"
    if db.engine == "postgres":
        body = f"BEGIN {delete} RETURN NULL; END"
        db.sql(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
    action = "EXECUTE FUNCTION f()" if db.engine == "postgres" else f"BEGIN {delete} END"
    db.sql(f"CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW {action}")
    for first, mode in ((7, "append"), (8, "upsert")):
        report = ok(db.load(f"id,name\n{first},a\n20,gone\n{first + 1},b\n", mode=mode))
        assert (report.written, report.filtered) == (2, 1)
    assert [row[0] for row in db.rows()] == [7, 8, 9]


REAP = """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS
    $$BEGIN DELETE FROM t WHERE name = 'gone' OR id < 3; RETURN NULL; END$$"""
REAPING = "TRIGGER g AFTER INSERT ON {} FOR EACH ROW EXECUTE FUNCTION f()"
SECURED = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t"


@pytest.mark.parametrize("way", ["policy", "view", "partition", "deferred", "dialect"])
def test_postgres_counts_what_any_trigger_deletes_again(pg, way):
    parts = " PARTITION BY HASH (id); CREATE TABLE part PARTITION OF t "
    parts += "FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
    made = {
        "partition": f"CREATE {REAPING.format('part')}",
        "deferred": f"CREATE CONSTRAINT {REAPING.format('t INITIALLY DEFERRED')}",
    }
    pg.sql(TABLE + parts * (way == "partition"), OLD, REAP, "CREATE VIEW v AS TABLE t")
    pg.sql(made.get(way, f"CREATE {REAPING.format('t')}"))
    user = as_user(pg, f"{SECURED} USING (true)") if way == "policy" else pg
    options = {"table": "v" if way == "view" else "t"}
    options |= {"url": f"plain{pg.url}"} if way == "dialect" else {}
    for first, mode in ((7, "append"), (17, "append" if way in "view dialect" else "upsert")):
        records = f"id,name\n{first},a\n20,gone\n{first + 1},b\n"
        earlier = f"INSERT INTO t VALUES ({first + 2}, 'script')"
        report = ok(user.load(records, mode=mode, before_sql=earlier, **options))
        assert (report.written, report.filtered, "dropped 1" in str(report.warnings)) == (
            2,
            1,
            True,
        )
    assert [row[0] for row in pg.rows()] == [7, 8, 9, 17, 18, 19]


def test_a_load_fails_if_it_cannot_see_what_a_trigger_has_deleted(pg):
    pg.sql(TABLE, REAP, f"CREATE {REAPING.format('t')}")
    user = as_user(pg, f"{SECURED} FOR INSERT WITH CHECK (true)")
    assert ok(user.load("id,name\n5,a\n", mode="append")).written == 1
    assert "cannot see whether" in failure(user.load("id,name\n6,gone\n", mode="append"))


@pytest.mark.parametrize("way", ["view", "dialect", "other dialect"])
def test_sqlite_counts_what_any_trigger_deletes_again(lite, monkeypatch, way):
    lite.sql(
        TABLE,
        "CREATE TABLE log (name)",
        "CREATE VIEW v AS SELECT * FROM t",
        "CREATE TRIGGER i INSTEAD OF INSERT ON v BEGIN INSERT INTO t SELECT new.id, new.name; END",
        "CREATE TRIGGER l AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.name); END",
        "CREATE TRIGGER g AFTER INSERT ON log BEGIN DELETE FROM t WHERE name = 'gone'; END",
    )
    options = {"table": "v"} if way == "view" else {"url": f"plain{lite.url}"}
    if way == "other dialect":
        monkeypatch.setattr(watching, "_BY_ENGINE", {})
        monkeypatch.setitem(watching._TRIGGERS, "sqlite", "SELECT length(")
    report = ok(lite.load("id,name\n1,a\n2,gone\n3,b\n", mode="append", **options))
    assert (report.written, report.filtered) == (2, 1)
    report = lite.load("id,name\n4,gone\n", mode="append", **options)
    assert "lost 1 rows" in failure(report) if way == "other dialect" else not ok(report).written
