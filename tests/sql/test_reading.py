from contextlib import closing

import pytest

import levada_engine
from levada.errors import JobError
from levada_sql.connection import engine_of
from tests.sql.helper import copy, failure, ok, run

OUT = {"write": "json", "path": "{table}.jsonl"}


@pytest.fixture
def people(db):
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, name varchar(9), age integer)",
        "INSERT INTO t VALUES (1, 'Ana', 30), (2, '50%', NULL), (3, 'Luis', 20)",
    )
    return db


def test_views_queries_and_conditions(people):
    people.sql("CREATE VIEW v AS SELECT id FROM t WHERE age > 25")
    assert people.read(table="V") == [{"id": 1}]
    found = people.read(
        {"n": 20}, where="age = ${n} OR name LIKE '50%' -- a comment", fields=["id"]
    )
    assert found == [{"id": 2}, {"id": 3}]
    query = "SELECT a.id, b.id FROM t a JOIN t b ON b.name = ${who} ORDER BY a.id DESC;\n"
    assert people.read({"who": "Ana"}, query=query) == [{"id": n, "id_2": 1} for n in (3, 2, 1)]
    assert people.read({"who": "' OR ''='"}, query=query) == []
    ordered = people.read(query="SELECT * FROM t ORDER BY id DESC", where="id > 1", fields=["id"])
    assert ordered == [{"id": 3}, {"id": 2}]


def test_fields_are_pushed_into_the_select(pg):
    pg.sql(
        "CREATE VIEW t AS SELECT n, 1 / (n - n) AS trap, '{\"a\": 2}'::json AS j "
        "FROM generate_series(1, 1) n"
    )
    fields = [{"name": "number", "path": "N"}, {"name": "a", "path": "j.a"}]
    assert pg.read(fields=fields) == [{"number": 1, "a": 2}]
    assert "division by zero" in failure(run(pg.reader(), OUT))


def test_fields_by_position(people):
    assert people.read(fields=[{"name": "x", "position": 3}], where="id = 1") == [{"x": 30}]


def test_reading_changes_nothing(people):
    statements = ["DELETE FROM t", "DELETE FROM t RETURNING id", "DROP TABLE t"]
    statements += [
        "WITH d AS (DELETE FROM t RETURNING id) SELECT * FROM d",
        "SELECT 1; DELETE FROM t",
    ]
    for query in statements:
        assert failure(run(people.reader(query=query), OUT))
    assert len(people.rows()) == 3


def test_mistakes_are_named(people):
    assert 'no table "tt". Did you mean "t"?' in failure(run(people.reader(table="tt"), OUT))
    assert "nope" in failure(run(people.reader(where="nope = 1"), OUT))
    assert "nope" in failure(run(people.reader(fields=["id", "nope"]), OUT))
    assert "nope" in failure(run(people.reader(split_by="nope"), OUT))
    with pytest.raises(JobError, match="exactly one"):
        run(people.reader(table="t", query="SELECT 1"), OUT)


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    assert "no database file" in failure(
        run({"read": "sql", "url": "sqlite:///x.db", "table": "t"}, OUT)
    )
    assert not (tmp_path / "x.db").exists()


def test_the_server_enforces_the_timeout(db):
    query = {
        "sqlite": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) "
        "SELECT max(n) FROM r",
        "postgres": "SELECT pg_sleep(60)",
        "duckdb": "SELECT sum(range % 7) FROM range(1e12::bigint)",
        "mysql": "SELECT sleep(1) FROM information_schema.collations",
    }[db.engine]
    assert "timeout_seconds" in failure(run(db.reader(query=query, timeout_seconds=0.2), OUT))


def test_all_tables_come_from_one_snapshot(db, new_database, monkeypatch):
    db.sql(
        *["PRAGMA journal_mode = WAL"] * (db.engine == "sqlite"),
        "CREATE TABLE a (n integer)",
        "CREATE TABLE b (n integer)",
    )
    db.sql("INSERT INTO a VALUES (1)", "INSERT INTO b VALUES (1)")
    kind = engine_of(db.url).snapshot
    batches = kind.batches

    def meddling(self, selection):
        db.sql("INSERT INTO a VALUES (2)", "INSERT INTO b VALUES (2)")
        return batches(self, selection)

    monkeypatch.setattr(kind, "batches", meddling)
    with closing(db.connect()):  # DuckDB's readers then share this process's writable instance.
        copy(db, target := new_database("sqlite"))
    assert target.rows("a") == target.rows("b") == [(1,)]


@pytest.mark.parametrize("column", ["n", "skewed", "word", "day", "nothing"])
def test_ranges_read_every_row_once(pg, column):
    pg.sql(
        "CREATE TABLE t AS SELECT id, nullif(id % 7, 3) - 2 AS n, 2 ^ (id % 50) AS skewed, "
        "md5(id::text) AS word, date '2026-01-01' + id % 3 AS day, NULL::int AS nothing "
        "FROM generate_series(1, 500) id"
    )
    found = pg.read(split_by=column, where="id <> 9", fields=["id"])
    assert sorted(record["id"] for record in found) == [n for n in range(1, 501) if n != 9]
    assert (found == pg.read(where="id <> 9", fields=["id"])) == (column == "nothing")


def test_a_whole_database_goes_parents_first_with_its_rules(db, new_database):
    schema = [
        "CREATE TABLE z (a integer, b integer, name text NOT NULL, PRIMARY KEY (b, a))",
        "CREATE TABLE child (a integer, b integer, FOREIGN KEY (b, a) REFERENCES z (b, a))",
    ]
    db.sql(
        *schema,
        "INSERT INTO z VALUES (1, 2, 'x')",
        "INSERT INTO child VALUES (1, 2)",
        "CREATE TABLE tmp_1 (n integer)",
    )
    fresh, prepared = new_database("sqlite"), new_database(db.engine)
    ok(run(db.reader(tables="*", exclude_tables=["tmp_*"]), fresh.writer(table="old_{table}")))
    assert fresh.tables() == ["old_child", "old_z"]
    rules = fresh.sql("SELECT name, \"notnull\", pk FROM pragma_table_info('old_z')")
    assert rules == [("a", 1, 2), ("b", 1, 1), ("name", 1, 0)]
    prepared.sql(*schema, "INSERT INTO z VALUES (8, 9, 'gone')")
    if db.engine != "duckdb":  # It cannot delete a row and its parent in one transaction.
        prepared.sql("INSERT INTO child VALUES (8, 9)")
    copy(db, prepared, mode="replace", allow_empty=True)
    assert (prepared.rows("z"), prepared.rows("child")) == ([(1, 2, "x")], [(1, 2)])


def test_part_of_a_primary_key_is_no_key(lite, new_database):
    lite.sql("CREATE TABLE t (a, b, PRIMARY KEY (a, b))", "INSERT INTO t VALUES (1, 1), (1, 2)")
    for options in ({"fields": ["a"]}, {"exclude": ["b"]}):
        assert ok(run(lite.reader(**options), new_database("sqlite").writer())).written == 2


def test_schemas(pg):
    ok(pg.load("n\n1\n", schema="Sales"))
    ok(pg.load("n\n2\n", table="Sales.t", mode="append"))
    assert pg.read(schema="Sales") == pg.read(table="Sales.t") == [{"n": 1}, {"n": 2}]
    assert pg.tables() == []


def test_a_sample_stops_early_in_each_table(db):
    for table in "ab":
        ok(db.load("n\n" + "1\n" * 3000, table=table))
    with levada_engine.sample(db.url, limit=5) as tables:
        assert [sum(batch.num_rows for batch in table) for table in tables.values()] == [5, 5]


def test_a_job_reads_and_writes_one_database(db):
    ok(db.load("n\n" + "1\n" * 3))
    ok(run(db.reader(), db.writer(mode="append", loaded_at_field="at")))
    assert len(db.rows()) == 6
    ok(run(db.reader(tables="*"), db.writer(table="{table}_copy")))
    assert len(db.rows("t_copy")) == 6


def test_one_column_of_awkward_text(db):
    texts = ["\ufeffmark", None, "", "\\.", '"', "a\r\nb\r", "NA", "x" * 300, "é" * 40_000]
    ok(db.load([{"a": text} for text in texts]))
    assert db.read() == [{"a": text} for text in texts]


def test_mysql_rows_longer_than_a_packet(my, request):
    request.addfinalizer(lambda: my.sql("SET GLOBAL max_allowed_packet = DEFAULT"))
    my.sql(f"SET GLOBAL max_allowed_packet = {2**26}")
    sizes = [2**24 - 6, 1, 2**24 + 5]  # The first one fills a packet exactly.
    query = " UNION ALL ".join(f"SELECT repeat('x', {size}) AS a, NULL AS b" for size in sizes)
    found = levada_engine.read(my.url, query=query).read_all()
    assert [len(text) for text in found["a"].to_pylist()] == sizes
    assert found["b"].null_count == 3


def test_a_pattern_finds_a_virtual_table_without_its_shadows(lite, new_database):
    lite.sql("CREATE VIRTUAL TABLE notes USING fts5(text)", "INSERT INTO notes VALUES ('a')")
    ok(run(lite.reader(tables="*"), (target := new_database("sqlite")).writer(table=None)))
    assert (target.tables(), target.rows("notes")) == (["notes"], [("a",)])
