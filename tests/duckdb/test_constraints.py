"""DuckDB has no savepoints, so rows that break a constraint are found before they are sent."""

import random
import sqlite3

import pytest

from tests.sql.helper import LENIENT, failure, ok, rejected

RULES = (
    "CREATE TABLE p (id integer PRIMARY KEY)",
    "INSERT INTO p VALUES (0), (1), (2), (3), (4)",
    "CREATE TABLE t (id integer PRIMARY KEY, a integer UNIQUE, b integer, c integer CHECK (c > 0), "
    "p integer REFERENCES p (id), UNIQUE (b, c))",
)


def drawn(chance, count):
    def value(most):
        return None if chance.random() < 0.2 else chance.randrange(most)

    return [
        {"id": chance.randrange(60), "a": value(60), "b": value(6), "c": value(8), "p": value(6)}
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_appends_reject_the_rows_that_sqlite_refuses_one_by_one(duck, seed):
    chance, model = random.Random(seed), sqlite3.connect(":memory:", isolation_level=None)
    model.executescript(";".join(["PRAGMA foreign_keys = ON", *RULES]))
    duck.sql(*RULES)
    for _ in range(3):
        records, refused = drawn(chance, 30), []
        for line, record in enumerate(records, 1):
            try:
                model.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?)", list(record.values()))
            except sqlite3.IntegrityError:
                refused.append(line)
        assert sorted(rejected(ok(duck.load(records, LENIENT, mode="append")))) == refused
        assert duck.rows() == model.execute("SELECT * FROM t ORDER BY id").fetchall()


@pytest.mark.parametrize("seed", range(4))
def test_each_record_of_an_upsert_is_a_reject_or_in_the_table(duck, seed):
    chance, model = random.Random(seed), {}
    duck.sql(*RULES)
    for _ in range(4):
        records = list({record["id"]: record for record in drawn(chance, 30)}.values())
        report = ok(duck.load(records, LENIENT, mode="upsert"))
        kept = [r for line, r in enumerate(records, 1) if line not in rejected(report)]
        model |= {record["id"]: tuple(record.values()) for record in kept}
        assert duck.rows() == sorted(model.values())
        assert 0 < report.written == len(kept)


def test_a_new_row_may_take_a_unique_value_that_an_update_gives_up(duck):
    duck.sql("CREATE TABLE t (id integer PRIMARY KEY, n integer UNIQUE)")
    duck.sql("INSERT INTO t SELECT range, range FROM range(1, 5001)")
    records = [{"id": -n, "n": n} for n in range(1, 5001)] + [
        {"id": n, "n": -n} for n in range(1, 5001)
    ]
    assert ok(duck.load(records, mode="upsert")).written == 10_000
    swap = ok(duck.load([{"id": 1, "n": -2}, {"id": 2, "n": -1}], LENIENT, mode="upsert"))
    assert (swap.rejected, duck.sql("SELECT count(*) FROM t WHERE id = -n")) == (2, [(10_000,)])


def test_defaults_generated_columns_and_indexes_on_expressions_count(duck):
    duck.sql(
        "CREATE SEQUENCE ids",
        "CREATE TABLE t (id integer PRIMARY KEY DEFAULT nextval('ids'), mail text, low integer "
        "DEFAULT 5, high integer, CHECK (low < high))",
        "CREATE UNIQUE INDEX by_mail ON t (lower(mail))",
    )
    report = ok(duck.load("mail,high\na@x,6\nA@X,6\nb@x,5\nc@x,9\n", LENIENT))
    assert (sorted(rejected(report)), duck.rows(columns="id, mail")) == (
        [3, 4],
        [(1, "a@x"), (2, "c@x")],
    )


def test_keys_differ_by_case_whatever_the_collation(duck):
    duck.sql("CREATE TABLE t (k text COLLATE NOCASE PRIMARY KEY, u text COLLATE NOCASE UNIQUE)")
    for records in ("k,u\naB,x\n", "k,u\nAb,X\nab,y\n"):
        ok(duck.load(records, mode="upsert"))
    assert sorted(duck.rows()) == [("Ab", "X"), ("aB", "x"), ("ab", "y")]


def test_a_row_that_others_point_to_is_updated_unless_duckdb_cannot(duck):
    duck.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, mail text UNIQUE, n integer)",
        "INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0), (3, 'c', 0)",
        "CREATE TABLE child (id integer REFERENCES t (id))",
        "INSERT INTO child VALUES (1), (2)",
    )
    report = ok(duck.load("id,mail,n\n1,a,1\n2,x,1\n3,y,1\n", LENIENT, mode="upsert"))
    assert (list(rejected(report)), duck.rows()) == ([3], [(1, "a", 1), (2, "b", 0), (3, "y", 1)])
    assert "foreign key" in failure(duck.load("id,mail\n1,a\n", mode="replace"))
    ok(duck.load("id,mail,n\n1,a,2\n2,b,2\n", mode="replace"))
    assert duck.rows() == [(1, "a", 2), (2, "b", 2)]


def test_rows_may_point_to_later_ones_but_not_in_a_ring(duck):
    duck.sql("CREATE TABLE t (id integer PRIMARY KEY, boss integer REFERENCES t (id))")
    report = ok(duck.load("id,boss\n1,2\n2,3\n3,\n4,5\n5,4\n6,7\n7,99\n", LENIENT))
    assert (sorted(rejected(report)), duck.rows()) == ([5, 6, 7, 8], [(1, 2), (2, 3), (3, None)])
    ok(duck.load("id,boss\n1,8\n8,3\n", mode="upsert"))
    assert duck.rows() == [(1, 8), (2, 3), (3, None), (8, 3)]


def test_evolve_widens_a_key_and_keeps_all_that_belongs_to_the_table(duck):
    duck.sql(
        'CREATE SCHEMA s; CREATE TABLE s.t (id integer PRIMARY KEY, "n 1" float DEFAULT 2, '
        "fine timestamp_ns, CHECK (id <> 0))",
        "INSERT INTO s.t VALUES (1, 0.1, '2026-01-01 00:00:00.000000001')",
        "CREATE INDEX by_n ON s.t (\"n 1\"); COMMENT ON COLUMN s.t.id IS 'it''s the key'",
    )
    record = {"id": 2**40, "n 1": 0.1234567890123, "fine": "1500-01-01T00:00:00"}
    ok(duck.load([record], mode="upsert", schema="s", schema_changes="evolve"))
    assert duck.sql("FROM s.t ORDER BY id") == [
        (1, 0.1, "2026-01-01 00:00:00.000000001"),
        (2**40, 0.1234567890123, "1500-01-01T00:00:00"),
    ]
    assert duck.sql("SELECT index_name FROM duckdb_indexes()") == [("by_n",)]
    assert duck.sql("SELECT comment FROM duckdb_columns() WHERE comment <> ''") == [
        ("it's the key",)
    ]
    assert "CHECK" in failure(duck.load("id\n0\n", mode="append", schema="s"))


def test_nested_columns_may_have_the_names_of_a_statements_aliases(duck):
    duck.sql("CREATE TABLE up (id integer PRIMARY KEY, p json)", "INSERT INTO up VALUES (1, '[]')")
    duck.sql("CREATE TABLE t (id integer REFERENCES up (id), s json, t json)")
    for n, (mode, by) in enumerate([("replace", "replace_by")] * 2 + [("mirror", "keys")]):
        ok(duck.load([{"id": 1, "s": [n], "t": [n]}], mode=mode, **{by: ["id"]}))
        assert duck.rows() == [(1, f"[{n}]", f"[{n}]")]
