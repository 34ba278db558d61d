"""append, replace and upsert, on every engine."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from levada.errors import JobError
from tests import servers
from tests.sql.helper import LENIENT, NOT_DUCKDB, failure, ok, rejected, run, source

TABLE = "CREATE TABLE t (id integer PRIMARY KEY, name varchar(10))"
OLD = "INSERT INTO t VALUES (1, 'a'), (2, 'b')"


def test_no_mode_fills_an_empty_table_and_refuses_one_with_rows(db):
    db.sql(TABLE)
    assert ok(db.load("id,name\n1,a\n")).written == 1
    error = failure(db.load("id,name\n2,b\n"))
    assert all(mode in error for mode in ("append", "replace", "upsert"))
    assert db.rows() == [(1, "a")]


def test_append_creates_and_then_adds(db):
    ok(db.load('id,name\n1,""\n2,\n', mode="append"))
    ok(db.load("ID,Name\n9007199254740993,007\n", mode="append"))
    assert db.rows() == [(1, ""), (2, None), (9007199254740993, "007")]


def test_a_header_alone_creates_an_empty_table(db):
    ok(db.load("id,name\n"))
    assert (db.columns(), db.rows()) == (["id", "name"], [])


def test_create_table_false(db):
    assert "create_table" in failure(db.load("id\n1\n", create_table=False))
    assert db.tables() == []


def test_replace_keeps_the_table_with_its_index_and_view(db):
    db.sql(TABLE, OLD, "CREATE UNIQUE INDEX n ON t (name)", "CREATE VIEW v AS SELECT * FROM t")
    ok(db.load("id,name\n2,a\n3,c\n", mode="replace"))
    assert db.rows("v") == [(2, "a"), (3, "c")]
    assert failure(db.load("id,name\n4,c\n", mode="append"))


def test_replace_with_no_rows_needs_allow_empty(db):
    db.sql(TABLE, OLD)
    for nothing in ("id,name\n", []):
        assert "allow_empty" in failure(db.load(nothing, mode="replace"))
    assert len(db.rows()) == 2
    ok(db.load([], mode="replace", allow_empty=True))
    assert db.rows() == []


def test_replace_by_swaps_only_the_values_in_the_load(db):
    ok(db.load("n,month\n1,jan\n2,feb\n3,\n4,FEB\n"))
    ok(db.load("n,month\n5,feb\n6,feb\n", mode="replace", replace_by=["month"]))
    assert db.rows() == [(1, "jan"), (3, None), (4, "FEB"), (5, "feb"), (6, "feb")]
    ok(db.load("n,month\n7,\n8,jan\n", mode="replace", replace_by=["month"]))
    assert [n for n, _ in db.rows()] == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_replace_spares_the_rows_that_point_to_kept_keys(db):
    child = "CREATE TABLE c (id integer, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)"
    db.sql(TABLE, OLD, child, "INSERT INTO c VALUES (1)")
    report = ok(db.load("id,name\n1,new\n3,c\n3,again\n", LENIENT, mode="replace"))
    assert (db.rows(), db.rows("c")) == ([(1, "new"), (3, "c")], [(1,)])
    assert list(rejected(report)) == [4]
    assert "cascade" in failure(db.load("name\nx\n", mode="replace"))


@pytest.mark.parametrize("batch_size", [None, 1])
def test_upsert_lets_the_last_record_win_and_counts_the_rest(db, batch_size):
    options = {"mode": "upsert", "keys": ["id"], "batch_size": batch_size}
    report = ok(db.load("id,name\n7,old\n8,x\n7,new\n", **options))
    assert (report.read, report.written, report.filtered) == (3, 2, 1)
    ok(db.load("id,name\n8,y\n9,z\n8,last\n", **options))
    assert db.rows() == [(7, "new"), (8, "last"), (9, "z")]
    assert failure(db.load("id,name\n7,twice\n", mode="append"))


def test_upsert_keys_differ_by_case_and_spaces(db):
    records = [{"k": key, "part": 1, "n": n} for n, key in enumerate(["a", "A", "a ", "á"])]
    for _ in range(2):
        ok(db.load(records, mode="upsert", keys=["k", "part"]))
    assert db.rows(columns="n, k") == [(0, "a"), (1, "A"), (2, "a "), (3, "á")]


def test_a_null_key_is_a_reject(db):
    db.sql("CREATE TABLE t (id integer UNIQUE, name text)")
    report = ok(db.load("id,name\n1,a\n,b\n", LENIENT, mode="upsert", keys=["id"]))
    assert (list(rejected(report)), db.rows()) == ([3], [(1, "a")])


def test_upsert_prints_the_constraint_that_it_needs(db):
    db.sql("CREATE TABLE t (id integer, name text)")
    error = failure(db.load("id,name\n1,a\n", mode="upsert", keys=["id"]))
    db.sql(re.search("CREATE UNIQUE INDEX.*;", error)[0])
    ok(db.load("id,name\n1,a\n", mode="upsert", keys=["id"]))


def test_upsert_without_keys_is_an_invalid_job(lite):
    report = lite.load("id\n1\n", mode="upsert")
    assert (report.exit_code, "keys" in report.error) == (2, True)
    assert 'Did you mean "id"' in failure(lite.load("id\n1\n", mode="upsert", keys=["idd"]))


def test_upsert_leaves_alone_what_the_source_never_had(db):
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, name text, owner text NOT NULL)",
        "INSERT INTO t VALUES (1, 'a', 'kept')",
    )
    ok(db.load("id,name\n1,b\n", mode="upsert", keys=["id"]))
    assert db.rows() == [(1, "b", "kept")]


def test_upsert_never_overwrites_a_row_through_another_unique_column(db):
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, name varchar(9) UNIQUE)", OLD)
    report = ok(db.load("id,name\n3,a\n2,c\n", LENIENT, mode="upsert", keys=["id"]))
    assert (list(rejected(report)), db.rows()) == ([2], [(1, "a"), (2, "c")])
    assert report.written == 1


@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_rows_may_trade_their_unique_values(db):
    def load(rows, mode):
        records = [dict(zip(("id", "name", "place", "day"), row, strict=True)) for row in rows]
        return ok(db.load(records, LENIENT, mode=mode, keys=["id"]))

    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, name varchar(9) NOT NULL UNIQUE, "
        "place integer NOT NULL UNIQUE CHECK (place >= 0), day date UNIQUE)"
    )
    rng, columns = random.Random(1), [[f"n{n}" for n in range(28)], list(range(28))]
    columns.append([f"2026-02-{n + 1:02}" for n in range(28)])
    for mode in ("upsert", "upsert", "mirror"):
        rows = list(zip(range(28), *(rng.sample(each, 28) for each in columns), strict=True))
        assert load(rows, mode).rejected == 0
        assert [(*row[:3], str(row[3])) for row in db.rows()] == rows
    # The third may not take the fifth's name, so it keeps the one that the fourth wants.
    wanted = [(n, rows[other][1], *rows[n][2:]) for n, other in enumerate([1, 0, 4, 2])]
    for mode, written in (("upsert", 2), ("mirror", 0)):
        report = load(wanted + rows[4:] * (mode == "mirror"), mode)
        assert (report.written, report.rejected) == (written, 2)
        assert [row[1] for row in db.rows()] == [row[1] for row in wanted[:2] + rows[2:]]


def test_a_swap_keeps_what_points_to_its_values_and_what_records_lack(pg):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, name text UNIQUE, n int UNIQUE, tag uuid UNIQUE)",
        "CREATE TABLE u (id int, name text REFERENCES t (name) ON UPDATE CASCADE)",
        "INSERT INTO t VALUES (1, 'a', 1, gen_random_uuid()), (2, 'b', 2, gen_random_uuid())",
        "INSERT INTO u SELECT id, name FROM t",
    )
    swapped = [{"id": 1, "name": "b", "n": 3}, {"id": 2, "name": "a"}]
    ok(pg.load(swapped, mode="upsert"))
    assert pg.rows(columns="id, name, n") == [(1, "b", 3), (2, "a", 2)]
    assert pg.rows("u") == [(1, "b"), (2, "a")]
    tags = pg.rows(columns="id, tag::text")
    swapped = [{"id": 3 - key, "tag": tag, "n": key} for key, tag in tags]
    assert ok(pg.load(swapped, LENIENT, mode="upsert")).rejected == 2
    assert pg.rows(columns="id, tag::text, n") == [(*tags[0], 3), (*tags[1], 2)]


def test_a_tables_history_gets_no_value_that_no_record_has(my):
    my.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL UNIQUE) /*M! WITH SYSTEM VERSIONING */",
        "INSERT INTO t VALUES (1, 1), (2, 2)",
    )
    ok(my.load([{"id": 1, "n": 2}, {"id": 2, "n": 1}], LENIENT, mode="upsert"))
    assert {*my.sql("SELECT n FROM t /*M! FOR SYSTEM_TIME ALL */")} == {(1,), (2,)}


def test_a_suffix_does_not_lead_to_another_fields_column(lite):
    ok(lite.load([{"id": 1, "Tel": "a", "tel_2": "own"}], mode="upsert", keys=["id"]))
    ok(lite.load([{"id": 1, "Tel": "a", "tel": "twin"}], mode="upsert", keys=["id"]))
    assert lite.rows(columns="Tel, tel_2, tel_3") == [("a", "own", "twin")]


def test_a_null_object_clears_its_columns_and_an_absent_key_does_not(db):
    options = {"mode": "upsert", "keys": ["id"]}
    ok(db.load([{"id": 1, "note": "x", "owner": {"login": "a"}}], **options))
    ok(db.load([{"id": 1, "owner": None}], **options))
    assert (db.columns(), db.rows()) == (["id", "note", "owner__login"], [(1, "x", None)])


def test_dry_run_tells_ddl_and_counts_and_changes_nothing(db):
    def dry(records, **options):
        return "\n".join(ok(db.load(records, request={"dry_run": True}, **options)).notes)

    assert re.search("CREATE TABLE.*\n.*insert 1,", dry("id\n1\n", mode="upsert", keys=["id"]))
    assert db.tables() == []
    db.sql(TABLE, OLD)
    records = "id,name,more\n2,b,x\n3,c,y\n4,d,z\n"
    said = dry(records, mode="upsert", keys=["id"], before_sql="DELETE FROM t")
    assert re.search("ADD COLUMN .more.*insert 2, update 1 and delete 0", said, re.DOTALL)
    assert "insert 3, update 0 and delete 2" in dry(records, mode="replace")
    assert "insert 3, update 0 and delete 1" in dry(records, mode="replace", replace_by=["name"])
    assert db.rows() == [(1, "a"), (2, "b")]


def test_before_and_after_sql_bind_values_and_share_the_transaction(db):
    db.sql(TABLE, OLD)
    options = {"mode": "append", "before_sql": "DELETE FROM t WHERE name = ${x} OR name LIKE 'b%'"}
    request = {"params": {"x": "' OR ''='"}}
    assert "after_sql" in failure(db.load("id\n3\n", None, request, after_sql="oops", **options))
    assert len(db.rows()) == 2
    ok(db.load("id\n3\n", None, request, after_sql="UPDATE t SET id = id * 10", **options))
    assert db.rows() == [(10, "a"), (30, None)]


def test_after_sql_sees_a_new_table(db):
    ok(db.load("id\n3\n", after_sql="UPDATE t SET id = 4"))
    assert db.rows() == [(4,)]


def test_two_tables_never_replace_each_other(lite, new_database):
    lite.sql("CREATE TABLE a AS SELECT 1 AS n", "CREATE TABLE b AS SELECT 2 AS n")
    target = new_database("sqlite")
    assert "both" in failure(run(lite.reader(tables="*"), target.writer(mode="replace")))
    ok(run(lite.reader(tables="*"), target.writer(mode="append")))
    assert target.rows() == [(1,), (2,)]


@pytest.mark.parametrize(
    "options",
    [{"replace_by": ["a"]}, {"mode": "replace", "commit_every": 5}, {"schema": "other"}],
)
def test_options_that_contradict_each_other(lite, options):
    with pytest.raises(JobError, match=list(options)[-1]):
        run(source("a\n1\n"), lite.writer(**options))


def test_upsert_by_position_on_the_key_of_the_table(db):
    db.sql(TABLE, OLD)
    ok(db.load("name,id\n2,x\n3,y\n", mode="upsert", by_position=True))
    assert db.rows() == [(1, "a"), (2, "x"), (3, "y")]
    assert "1 fields" in failure(db.load("a\n1\n", mode="append", by_position=True))


def test_update_fields_narrows_an_upsert(db):
    options = {"mode": "upsert", "keys": ["id"]}
    ok(db.load("id,a,b\n1,old,old\n", **options))
    ok(db.load("id,a,b\n1,new,new\n2,new,new\n", update_fields=["b"], **options))
    report = ok(db.load("id,a,b\n1,x,x\n3,first,x\n3,second,x\n", update_fields=[], **options))
    assert db.rows() == [(1, "old", "new"), (2, "new", "new"), (3, "first", "x")]
    assert (report.written, report.filtered) == (1, 2)


def totals(report):
    counts = ok(report).steps[-1].details["tables"]["t"]
    return counts["inserted"], counts["updated"]


@pytest.mark.parametrize(
    "change",
    ["INSERT INTO t VALUES (3, 'c')", "DELETE FROM t WHERE id = 2", "UPDATE t SET name = 'z'"],
)
def test_upsert_wins_over_a_change_that_it_waited_for(pg, change):
    pg.sql(TABLE, OLD)
    with closing(pg.connect()) as other, ThreadPoolExecutor() as pool:
        other.execute(f"BEGIN; {change}")
        load = pool.submit(pg.load, "id,name\n2,x\n3,y\n", mode="upsert")
        while not load.done() and not pg.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
            time.sleep(0.02)
        other.execute("COMMIT")
        assert totals(load.result()) == {"I": (0, 2), "D": (2, 0), "U": (1, 1)}[change[0]]
    assert pg.rows()[1:] == [(2, "x"), (3, "y")]


def test_upsert_into_partitions_leaves_the_planner_as_it_was(pg):
    parts = (
        f"CREATE TABLE p{n} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
        for n in range(2)
    )
    pg.sql(f"{TABLE} PARTITION BY HASH (id)", *parts, OLD)
    after = "UPDATE t SET name = current_setting('enable_hashjoin') WHERE id = 1"
    assert totals(pg.load("id,name\n2,x\n3,y\n4,z\n", mode="upsert", after_sql=after)) == (2, 1)
    assert pg.rows() == [(1, "on"), (2, "x"), (3, "y"), (4, "z")]


def test_a_wide_file_loads_and_only_a_row_too_long_for_innodb_is_refused(my):
    def records(width, *cells):
        lines = [["id", *(f"c{n}" for n in range(width))]]
        lines += [[str(n), *[cell] * width] for n, cell in enumerate(cells)]
        return "".join(",".join(line) + "\n" for line in lines)

    options = {"mode": "upsert", "keys": ["id"]}
    ok(my.load(records(400, "short"), **options))
    report = ok(my.load(records(420, "new", "x" * 30, "ok"), LENIENT, **options))
    assert my.rows(columns="id, c0, c419") == [(0, "new", "new"), (2, "ok", "ok")]
    assert "Row size too large" in rejected(report)[3]


def test_a_wide_table_of_decimals_fits_a_row_of_innodb(my):
    ok(my.load([{f"c{n}": n + 0.25 for n in range(500)}]))
    assert my.rows(columns="c0, c499") == [(0.25, 499.25)]


@pytest.mark.parametrize("key", ["bigint PRIMARY KEY", "bigint UNIQUE", "longtext UNIQUE"])
def test_mysql_upsert_does_not_scan_the_table_for_each_row(my, key):
    if "longtext" in key and servers.is_real_mysql():
        pytest.skip("only MariaDB keeps a long text unique")

    def rows_scanned():
        return int(my.sql("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")[0][1])

    my.sql(
        f"CREATE TABLE t (id {key}, n integer) STATS_AUTO_RECALC = 0",
        "INSERT INTO t VALUES " + ", ".join(f"({n}, 0)" for n in range(1, 1001)),
        "FLUSH TABLES t",  # Its statistics now say that it is empty.
    )
    before = rows_scanned()
    records = "id,n\n" + "".join(f"{n},1\n" for n in range(501, 1501))
    assert totals(my.load(records, mode="upsert", keys=["id"])) == (500, 500)
    assert rows_scanned() - before < 50_000


def test_evolve_drops_only_a_not_null_that_came_from_the_source(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int NOT NULL)")
    db.sql("INSERT INTO t VALUES (1, 1, 1)", "CREATE TABLE theirs (id int, a int NOT NULL)")
    evolve = {"mode": "append", "schema_changes": "evolve"}
    ok(run(db.reader(), db.writer(table="copy", **evolve)))
    ok(db.load([{"id": 2, "a": None}], table="copy", **evolve))
    assert db.rows("copy") == [(1, 1, 1), (2, None, None)]
    assert "expected a value" in failure(db.load([{"id": 2, "a": None}], table="theirs", **evolve))


def test_evolve_keeps_a_not_null_that_a_partial_record_or_a_delete_passes(lite):
    lite.sql("CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int NOT NULL, c int NOT NULL)")
    lite.sql("INSERT INTO t VALUES (1, 1, 1, 1), (2, 2, 2, 2), (3, 3, 3, 3)")
    evolve = {"table": "copy", "mode": "upsert", "schema_changes": "evolve"}
    ok(run(lite.reader(), lite.writer(**evolve), job={"name": "first"}))
    records = [{"id": 1, "a": 5}, {"id": 2, "b": None}, {"id": 3, "a": None, "gone": True}]
    ok(lite.load(records, delete_when="gone", **evolve))
    assert lite.rows("copy") == [(1, 5, 1, 1), (2, 2, None, 2)]
    required = """SELECT name FROM pragma_table_info('copy') WHERE "notnull" AND NOT pk"""
    assert lite.sql(required) == [("a",), ("c",)]


def test_labels_with_emoji_arrive_unchanged(my):
    columns = "id int PRIMARY KEY, e enum('😀', '😁'), s set('🍎', '🍐')"
    my.sql(*(f"CREATE TABLE {name} ({columns}) COLLATE utf8mb4_bin" for name in ("t", "old")))
    my.sql("INSERT INTO t VALUES (1, '😁', '🍎,🍐')")
    for table in ("old", "new"):
        ok(run(my.reader(), my.writer(table=table, mode="upsert")))
        assert my.rows(table) == [(1, "😁", "🍎,🍐")]
    assert "a label of" in failure(my.load([{"id": 2, "e": "😂"}], table="old", mode="append"))
