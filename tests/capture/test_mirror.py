"""Capture into databases: the target equals its source, or has its whole history."""

import random
from itertools import pairwise
from pathlib import Path

import pytest

from tests.capture.helper import LARGE, LOG, texts
from tests.sql.helper import LENIENT, failure, ok, run

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, name text)"
FILLED = f"{TABLE}; INSERT INTO t SELECT id, 0, 'a' FROM generate_series(1, 5) AS id"


def history(db, columns="id, n", table="t"):
    """Each key's values in order, with None for a time in which it was deleted."""
    found = {}
    rows = db.sql(
        f'SELECT {columns}, _valid_from, _valid_to FROM "{table}" ORDER BY 1, _valid_from'
    )
    for row, following in pairwise([*rows, [None]]):
        key, *values, start, end = row
        next_start = following[-2] if following[0] == key else None
        assert (start < end <= (next_start or end)) if end else next_start is None
        found.setdefault(key, []).append(tuple(values))
        found[key] += [None] * (end != next_start)
    return found


def random_statement(rng):
    key, other, n = rng.randrange(6), rng.randrange(6), rng.randrange(3)
    body = rng.choice(["NULL", "''", LARGE.format(n)])
    return rng.choice(
        [
            f"INSERT INTO t VALUES ({key}, {n}, {body}) ON CONFLICT DO NOTHING",
            f"INSERT INTO t VALUES ({other}, {n}, {body}) ON CONFLICT DO NOTHING",
            f"UPDATE t SET n = {n} WHERE id = {key}",
            f"UPDATE t SET n = n + 1 WHERE id < {key}",
            f"UPDATE t SET name = {body} WHERE id = {key}",
            f"UPDATE t SET id = {other} WHERE id = {key} AND {other} NOT IN (SELECT id FROM t)",
            f"DELETE FROM t WHERE id = {key}",
        ]
    )


@pytest.mark.parametrize("engine", ["postgres", "sqlite", "duckdb", "mysql"])
def test_random_changes_into_a_mirror_and_a_history(source, new_database, engine):
    db, rng, expected = new_database(engine), random.Random(engine), {}
    source.sql(TABLE, "CREATE TABLE u (LIKE t INCLUDING ALL); ALTER TABLE u REPLICA IDENTITY FULL")
    steps = [
        source.reader(tables=["t", "u"], name="shop"),
        db.writer(table="{table}", mode="mirror") | {"from": "shop"},
        db.writer(table="{table}_history", mode="history") | {"from": "shop"},
    ]
    ok(run(*steps))
    assert db.rows() == db.rows("t_history") == []
    with source.connect() as connection:
        for _ in range(2):
            for _ in range(40):
                statements = "; ".join(random_statement(rng) for _ in range(rng.randrange(1, 4)))
                twin = statements.replace(" t ", " u ").replace(" t)", " u)")
                connection.execute(f"{statements}; {twin}")
                rows = {key: tuple(rest) for key, *rest in connection.execute("TABLE t")}
                for key in rows.keys() | expected.keys():
                    if expected.setdefault(key, [])[-1:] != [rows.get(key)]:
                        expected[key].append(rows.get(key))
            report = ok(run(*steps, job=LENIENT))
            assert db.rows() == db.rows("u") == source.rows()
            assert history(db, "id, n, name", "u_history") == expected
            # Without old rows in the log, only a version with a lost large value is rejected.
            for key, versions in history(db, "id, n, name", "t_history").items():
                remaining = iter(expected[key])
                assert all(each in remaining for each in versions if each), key
                assert versions[-1] == expected[key][-1]
    assert report.written


def test_versions_begin_when_their_transaction_commits_in_every_table(source, target):
    source.sql(FILLED, "CREATE TABLE u (LIKE t INCLUDING ALL)")
    source.sql(f"UPDATE t SET name = {LARGE.format(1)} WHERE id = 3")
    source.mirror(target, {"tables": "*"}, mode="history")
    times = []
    for statement in (
        "UPDATE t SET n = 1 WHERE id IN (1, 3); DELETE FROM t WHERE id = 2",
        "UPDATE t SET n = 7 WHERE id = 1; UPDATE t SET n = 0 WHERE id = 1",
        "UPDATE t SET n = n; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (2, 0, 'a')",
    ):
        times += source.sql("SELECT now()")[0]
        source.sql(f"{statement}; INSERT INTO u VALUES ({len(times)}, 0)")
    report = source.mirror(target, {"tables": "*"}, mode="history")
    assert history(target, "id, n, length(name)") == {
        1: [(0, 1), (1, 1), (0, 1)],
        2: [(0, 1), None, (0, 1)],
        3: [(0, 6400), (1, 6400), None],
        4: [(0, 1)],
        5: [(0, 1)],
    }
    commits = [start for (start,) in target.rows("u", "_valid_from")]
    assert times[0] < commits[0] < times[1] < commits[1] < times[2] < commits[2]
    assert {end for (end,) in target.rows("t", "_valid_to")} == {*commits, None}
    assert (report.written, report.deleted) == (7, 2)
    assert report.read == report.written + report.filtered


def test_a_truncate_leaves_what_follows_it_unless_too_much_would_go(source, target):
    source.sql(TABLE, "INSERT INTO t SELECT id, 0 FROM generate_series(10, 29) AS id")
    source.mirror(target)
    source.sql(
        "INSERT INTO t VALUES (1, 0); TRUNCATE t; INSERT INTO t VALUES (2, 0); UPDATE t SET id = 3"
    )
    assert "max_delete_ratio" in failure(run(*source.steps(target)))
    assert len(target.rows()) == 20
    assert source.mirror(target, max_delete_ratio=1).deleted == 20
    assert target.rows() == [(3, 0, None)]
    source.sql("TRUNCATE t")
    source.mirror(target)
    source.sql("INSERT INTO t VALUES (4, 0)")
    assert source.mirror(target).read == 1
    assert target.rows() == [(4, 0, None)]


def test_what_the_log_does_not_tell_brings_a_new_copy(source, target):
    source.sql("CREATE TYPE mood AS ENUM ('sad')", FILLED)
    source.mirror(target)
    for statement, is_copied in [
        ("ALTER TABLE t ALTER n TYPE int USING n * 100", True),
        ("VACUUM FULL t", False),
        (
            "ALTER TABLE t ADD feels mood DEFAULT 'sad', "
            "ADD twice int GENERATED ALWAYS AS (n * 2) STORED",
            True,
        ),
        ("ALTER TYPE mood ADD VALUE 'glad'; CREATE INDEX ON t (n)", False),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", True),
        ("ALTER TABLE t REPLICA IDENTITY FULL", False),
        (
            "CREATE TABLE fresh (LIKE t INCLUDING ALL); INSERT INTO fresh VALUES (1, 1), (9, 9);"
            "ALTER TABLE t RENAME TO old; ALTER TABLE fresh RENAME TO t",
            True,
        ),
    ]:
        source.sql(
            "UPDATE t SET n = n + 1 WHERE id = 1", statement, "UPDATE t SET n = 5 WHERE id = 2"
        )
        report = source.mirror(target)
        assert texts(target) == texts(source), statement
        assert any("copied anew" in note for note in report.notes) == is_copied, statement
    assert source.sql("SELECT tablename FROM pg_publication_tables") == [("t",)]


def test_partitions_and_heirs_count_for_their_table(source, target):
    source.sql(
        f"{TABLE} PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20)",
        "CREATE TABLE high (name text, n int NOT NULL, id int PRIMARY KEY)",
        "INSERT INTO high VALUES ('full', 0, 20)",
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE heir (more int) INHERITS (parent)",
        "ALTER TABLE heir ADD PRIMARY KEY (id)",
    )
    for statement in [
        "INSERT INTO t VALUES (1, 0), (2, 0), (11, 0); INSERT INTO heir VALUES (1, 1), (2, 2)",
        "UPDATE t SET id = 12 WHERE id = 2; INSERT INTO parent VALUES (1); DELETE FROM heir",
        "TRUNCATE low",
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (20) TO (30)",
        "INSERT INTO t VALUES (21, 1, 'in another order')",
        "ALTER TABLE t DETACH PARTITION mid",
    ]:
        source.sql(statement)
        source.mirror(target, {"tables": ["t", "parent"]})
        assert (target.rows(), target.rows("parent")) == (source.rows(), source.rows("parent"))


def test_keys_that_are_not_the_replica_identity(source, lite):
    source.sql(FILLED, "UPDATE t SET n = id")
    assert "REPLICA IDENTITY FULL;" in failure(run(*source.steps(lite, keys=["n"])))
    assert source.slots() == source.publications() == []
    source.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    for statement in ("SELECT", "UPDATE t SET n = n + 1", "DELETE FROM t WHERE n = 3"):
        source.sql(statement)
        source.mirror(lite, keys=["n"])
        assert lite.rows() == source.rows()


def test_a_target_that_is_behind_catches_up_and_the_slot_waits_for_it(source, target, lite):
    source.sql(FILLED)
    reader, first = source.reader(name="shop", capture={"slot": "both"}), LOG | {"from": "shop"}
    second = lite.writer(mode="append") | {"from": "shop"}
    ok(run(reader, first))
    source.sql("DELETE FROM t WHERE id = 1")
    assert ok(run(reader, first, second)).written == 1 + 4
    source.sql("DELETE FROM t WHERE id = 2")
    slots, failing = source.slots(), second | {"after_sql": ["SELECT nothing"]}
    assert [step.written for step in run(reader, first, failing).steps] == [0, 1, 0]
    assert source.slots() == slots
    source.sql("DELETE FROM t WHERE id = 3")
    ok(run(reader, first, second))
    assert lite.sql("SELECT id FROM t WHERE _levada_change = 'delete'") == [(2,), (3,)]
    assert [record["id"] for record in source.logged()].count(2) == 2


def test_an_added_table_and_an_emptied_target_are_copied_by_the_same_slot(source, target):
    source.sql(FILLED, "CREATE TABLE u AS TABLE t; ALTER TABLE u ADD PRIMARY KEY (id)")
    source.mirror(target, {"tables": ["t"]})
    source.sql("DELETE FROM t WHERE id = 1")
    assert source.mirror(target, {"tables": ["t", "u"]}).written == 5
    source.sql("DELETE FROM u WHERE id = 1")
    source.mirror(target, {"tables": ["t"]})
    target.sql("TRUNCATE t")
    report = source.mirror(target, {"tables": ["t", "u"]})
    assert (report.written, report.deleted) == (4, 1)
    assert len(source.slots()) == 1


@pytest.mark.parametrize(
    ("query", "is_traced"),
    [
        ("SELECT id AS key, upper(name) AS name, n FROM shop WHERE n < 5", True),
        ("SELECT id + 100 AS key, name, n FROM shop WHERE n < 5", False),
        ("SELECT n AS key, count(*) AS rows FROM shop GROUP BY n", False),
    ],
)
def test_deletes_pass_transforms(source, lite, query, is_traced):
    source.sql(FILLED)
    shaping = {"transform": "sql", "query": query}
    steps = source.reader(name="shop"), shaping, lite.writer(mode="mirror", keys=["key"])
    for statement, changes in [
        ("SELECT", 5),
        ("DELETE FROM t WHERE id = 1", 1),
        ("UPDATE t SET n = 9 WHERE id = 2; UPDATE t SET id = 7, name = 'b' WHERE id = 3", 3),
        ("SELECT", 0),
        ("UPDATE t SET n = 1 WHERE id IN (2, 4); UPDATE t SET n = 8 WHERE id = 4", 3),
        ("TRUNCATE t", 1),
    ][: None if is_traced else 3]:
        source.sql(statement)
        report = ok(run(*steps))
        assert lite.rows() == source.sql(f"WITH shop AS (TABLE t) {query} ORDER BY 1")
        assert not is_traced or report.read == report.written + report.filtered == changes


def test_an_upsert_and_soft_deletes(source, target):
    source.sql(FILLED)
    reader = source.reader(name="shop", exclude=["name"])
    writers = [
        target.writer(mode="upsert") | {"from": "shop"},
        target.writer(table="soft", mode="mirror", deleted_at_field="gone") | {"from": "shop"},
    ]
    ok(run(reader, *writers))
    source.sql("DELETE FROM t WHERE id > 2")
    ok(run(reader, *writers))
    source.sql("DELETE FROM t WHERE id = 2", "ALTER TABLE t ADD more int DEFAULT 1")
    ok(run(reader, *writers))
    assert target.rows() == [(1, 0, 1)]
    assert target.rows("soft", "id, n, gone IS NULL") == [(n, 0, n == 1) for n in range(1, 6)]


@pytest.mark.parametrize("engine", ["postgres", "sqlite"])
def test_a_cascade_in_the_target_takes_no_row_that_the_source_keeps(source, new_database, engine):
    target, cascade = new_database(engine), "FOREIGN KEY (up) REFERENCES {} (id) ON DELETE CASCADE"
    for db in (source, target):
        db.sql(
            "CREATE TABLE a (id int PRIMARY KEY, name varchar(9) UNIQUE)",
            f"CREATE TABLE b (id int PRIMARY KEY, up int, {cascade.format('a')})",
            f"CREATE TABLE c (id int PRIMARY KEY, up int, {cascade.format('b')})",
        )
    steps = source.steps(target, {"tables": "*"})
    for statement in (
        "INSERT INTO a VALUES (1, 'x'), (2, 'y'), (3, 'z'); INSERT INTO b SELECT id, id FROM a;"
        "INSERT INTO c SELECT id, id FROM b",
        "UPDATE b SET up = 2 WHERE up = 1; DELETE FROM a WHERE id <> 2;"
        "INSERT INTO a VALUES (4, 'z')",
    ):
        source.sql(statement)
        ok(run(*steps))
        assert list(map(target.rows, "abc")) == list(map(source.rows, "abc"))
    source.sql("UPDATE b SET up = 4; DELETE FROM a WHERE id = 2; UPDATE a SET name = 'y'")
    assert "--full-refresh" in failure(run(*steps))
    ok(run(*steps, full_refresh=True))
    assert list(map(target.rows, "abc")) == list(map(source.rows, "abc"))


def test_what_was_away_between_two_runs_brings_a_new_copy(source, lite):
    source.sql(
        f"{TABLE} PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF t DEFAULT",
        "INSERT INTO t VALUES (1, 0, 'a'); CREATE PUBLICATION own FOR TABLE t",
    )
    for statement in (
        "SELECT",
        "ALTER TABLE t RENAME name TO x; UPDATE t SET x = 'b'; ALTER TABLE t RENAME x TO name",
        "ALTER TABLE t DETACH PARTITION part; UPDATE part SET n = 1;"
        "ALTER TABLE t ATTACH PARTITION part DEFAULT",
    ):
        source.sql(statement)
        source.mirror(lite, {"capture": {"publication": "own"}})
        assert lite.rows() == source.rows()


def test_a_target_may_be_slower_than_the_server_waits_for_a_reader(source, target):
    source.sql(TABLE)
    source.mirror(target)
    source.sql("INSERT INTO t SELECT id, 0 FROM generate_series(1, 2000) AS id")
    source.mirror(target, before_sql=["SELECT pg_sleep(2.2)"])
    assert target.sql("SELECT count(*) FROM t") == [(2000,)]
    assert source.mirror(target).read == 0


def test_a_history_says_which_versions_it_cannot_have(source, lite):
    source.sql(TABLE, f"INSERT INTO t VALUES (1, 0, {LARGE.format(1)})")
    source.mirror(lite, mode="history")
    source.sql("UPDATE t SET id = 2", "UPDATE t SET name = 'short'")
    steps = source.reader(), lite.writer(mode="history")
    assert "REPLICA IDENTITY FULL" in failure(run(*steps))
    report = ok(run(*steps, job=LENIENT))
    assert (report.read, report.written + report.filtered, report.rejected) == (3, 2, 1)


def test_a_mirror_follows_the_table_that_it_looks_up(source, lite):
    source.sql(FILLED)
    names = {"name": "names", "read": "csv", "path": "names.csv"}
    lookup = {"transform": "lookup", "from": "shop", "with": "names", "keys": ["n"]}
    for label in ("old", "new"):
        Path("names.csv").write_text(f"n,label\n0,{label}\n")
        ok(run(source.reader(name="shop"), names, lookup, lite.writer(mode="mirror", keys=["id"])))
        assert lite.sql("SELECT DISTINCT label FROM t") == [(label,)]


def test_what_comes_and_goes_between_two_runs(source, target):
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a', 'b')",
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id)",
        "CREATE TABLE one PARTITION OF p FOR VALUES IN (1)",
        "CREATE PUBLICATION own FOR TABLE t, p WITH (publish_via_partition_root)",
    )
    reading = {"tables": ["t", "p"], "capture": {"publication": "own"}}
    source.mirror(target, reading)
    source.sql("INSERT INTO p VALUES (1)")
    assert not source.mirror(target, reading).notes
    swap = "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b"
    source.sql(swap, "UPDATE t SET a = 'new'", swap)
    source.sql(
        "CREATE TABLE two PARTITION OF p DEFAULT", "INSERT INTO p VALUES (2)", "DROP TABLE two"
    )
    source.mirror(target, reading)
    assert (target.rows(), target.rows("p")) == ([(1, "a", "new")], [(1,)])
