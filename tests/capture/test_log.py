"""Changes into files, which show exactly what the reader gives."""

import json
from contextlib import closing

from tests.capture.helper import LARGE, changes
from tests.sql.helper import Database

TABLE = "CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL)"


def test_a_copy_is_followed_by_each_change_once(source):
    source.sql(TABLE, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    first = source.log()
    assert changes(first, "id", "name") == [("copy", 1, "a"), ("copy", 2, "b")]
    assert source.log() == []
    source.sql(
        "INSERT INTO t VALUES (3, 'c')",
        "UPDATE t SET name = '' WHERE id = 1; UPDATE t SET id = 4 WHERE id = 2",
        "BEGIN; INSERT INTO t VALUES (9, 'never'); ROLLBACK",
        "DELETE FROM t WHERE id = 3",
        "TRUNCATE t; INSERT INTO t VALUES (5, 'e')",
    )
    later = source.log()
    assert changes(later, "id", "name", "_levada_sequence") == [
        ("insert", 3, "c", 1),
        ("update", 1, "", 1),
        ("delete", 2, None, 2),
        ("insert", 4, "b", 3),
        ("delete", 3, None, 1),
        ("truncate", None, None, 1),
        ("insert", 5, "e", 2),
    ]
    order = [(record["_levada_lsn"], record["_levada_sequence"]) for record in first + later]
    assert order == sorted(set(order))
    assert source.log() == []
    assert len(source.slots()) == 1


def test_only_commits_decide_what_is_new(source):
    source.sql(TABLE)
    source.log()
    with closing(source.connect()) as slow:
        slow.execute("BEGIN; INSERT INTO t VALUES (1, 'a')")
        source.sql("INSERT INTO t VALUES (2, 'b')")
        assert changes(source.log(), "id") == [("insert", 2)]
        slow.execute("COMMIT")
    assert changes(source.log(), "id") == [("insert", 1)]


def test_a_commit_that_snapshots_do_not_show_yet_waits_for_the_next_run(source):
    """It is in the log while it waits for a standby that there is not."""
    source.sql(TABLE)
    source.log()
    database = source.url.rpartition("/")[2]
    source.sql(f"ALTER DATABASE {database} SET synchronous_commit = local")
    source.sql("ALTER SYSTEM SET synchronous_standby_names = nobody", "SELECT pg_reload_conf()")
    try:
        with closing(source.connect()) as held:
            waits = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
            while not source.sql(waits):  # The setting takes a moment.
                if not held.pgconn.is_busy():
                    while held.pgconn.get_result():
                        pass
                    held.pgconn.send_query(
                        b"SET synchronous_commit = on; DELETE FROM t; INSERT INTO t VALUES (1, 'a')"
                    )
                held.pgconn.consume_input()
            source.sql("INSERT INTO t VALUES (2, 'b')")
            shown = source.rows()
            found = changes(source.log(), "id")
            assert found[-1] == ("insert", 2)
            assert sum(1 if kind == "insert" else -1 for kind, _ in found) == len(shown)
            assert source.log() == []
            held.cancel()
            while held.pgconn.get_result():
                pass
    finally:
        source.sql("ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()")
    assert changes(source.log(), "id") == [("delete", 1)] * (len(shown) - 1) + [("insert", 1)]


def test_a_large_transaction_arrives_without_its_failed_parts(source):
    source.sql(TABLE)
    source.log()
    rows = "INSERT INTO t SELECT n, 'name' FROM generate_series({}, {}) AS n".format
    with closing(source.connect()) as late:
        late.execute(f"BEGIN; {rows(50_001, 52_000)}")
        source.sql(
            f"BEGIN; {rows(1, 2000)}; ROLLBACK",
            f"BEGIN; {rows(1, 2000)}; SAVEPOINT a; {rows(10_001, 12_000)}; SAVEPOINT b;"
            f"{rows(12_001, 14_000)}; RELEASE b; ROLLBACK TO a; {rows(2001, 4000)}; COMMIT",
        )
        assert changes(source.log(), "id") == [("insert", n) for n in range(1, 4001)]
        late.execute("COMMIT")
    assert changes(source.log(), "id") == [("insert", n) for n in range(50_001, 52_001)]
    assert source.sql("SELECT sum(stream_bytes) > 0 FROM pg_stat_replication_slots") == [(True,)]


def test_large_values_that_an_update_leaves_alone_are_filled_in(source):
    large = LARGE.format
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text, size int GENERATED ALWAYS AS "
        "(length(body) + n) STORED)",
        f"INSERT INTO t SELECT id, 0, {large('id')} FROM generate_series(1, 3) AS id",
    )
    bodies = {record["id"]: record["body"] for record in source.log()}
    source.sql(
        "UPDATE t SET n = 1",
        "UPDATE t SET id = 10 WHERE id = 1",
        f"UPDATE t SET body = {large(7)} WHERE id = 2",
        "UPDATE t SET n = 2 WHERE id IN (2, 10)",
        "UPDATE t SET body = 'short' WHERE id = 2",
    )
    ((new,),) = source.sql(f"SELECT {large(7)}")
    found = source.log()
    assert sorted(changes(found, "id", "n", "body", "size"), key=str) == sorted(
        [
            ("update", 1, 1, bodies[1], 6401),
            ("update", 2, 1, None, None),
            ("update", 3, 1, bodies[3], 6401),
            ("delete", 1, None, None, None),
            ("insert", 10, 1, bodies[1], 6401),
            ("update", 2, 1, new, 6401),
            ("update", 2, 2, new, 6402),
            ("update", 10, 2, bodies[1], 6402),
            ("update", 2, 2, "short", 7),
        ],
        key=str,
    )
    lacking = [record["_levada_unchanged"] for record in found if record["_levada_unchanged"]]
    assert list(map(json.loads, lacking)) == [["body", "size"]]


PLAIN = {
    "int2": ["-32768"],
    "int8": ["9223372036854775807"],
    "numeric": ["1.50", "-0.000000000000000000000000000000000000000001"],
    "numeric(12, 3)": ["1.5", "NaN"],
    "float4": ["0.1", "-Infinity", "1e-45"],
    "float8": ["0.1234567890123456789", "NaN", "Infinity", "-0"],
    "bool": ["t", "f"],
    "date": ["2026-02-01", "infinity", "0044-03-15 BC"],
    "time": ["24:00:00", "01:02:03.000004"],
    "timetz": ["01:02:03+09"],
    "timestamp(3)": ["2026-02-01 01:02:03.456"],
    "timestamptz": ["2026-02-01 01:02:03.456789+09"],
    "interval": ["1 year -2 days 3.5 seconds"],
    "bytea": ["\\x00ff5c", ""],
    "text": ["", '\ufeff"a",\n\\é😀', "\\N"],
    "char(4)": ["a"],
    "json": ['{"a":  1.0, "a": 2}', "null"],
    "jsonb": ['{"b": [1e2]}'],
    "uuid": ["00000000-0000-0000-0000-000000000001"],
    "inet": ["10.0.0.1"],
    "bit(3)": ["101"],
    "int4range": ["[1,5)"],
    "mood": ["sad"],
    "pair": ['(1,"a b")', "(,)"],
    "positive": ["3"],
}
BY_SERVER = {
    "money": ["1234.56"],
    "int[]": ["{1,NULL}", "[2:3]={1,2}", "{}"],
    "text[]": ['{{"a\\"",""},{NULL,"NULL"}}'],
    "timestamptz[]": ['{"2026-02-01 01:02:03+09"}'],
    "mood[]": ["{sad}"],
}


def test_the_log_spells_each_value_as_a_copy_does_whatever_the_settings(source):
    database = source.url.rpartition("/")[2]
    source.sql(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, b text)",
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
        *(
            f"ALTER DATABASE {database} SET {setting}"
            for setting in (
                "DateStyle = 'SQL, DMY'",
                "bytea_output = escape",
                "extra_float_digits = 0",
                "IntervalStyle = sql_standard",
                "TimeZone = 'Asia/Tokyo'",
            )
        ),
    )
    plain = Database("postgres", source.url, source.server)
    for table, samples in {"plain": PLAIN, "a%'\"; b": PLAIN | BY_SERVER}.items():
        name = '"{}"'.format(table.replace('"', '""'))
        columns = ", ".join(f'"c%{number}" {kind}' for number, kind in enumerate(samples))
        source.sql(f"CREATE TABLE {name} (id int PRIMARY KEY, {columns})")
        source.log(table=table)
        with closing(source.connect()) as connection:
            for row in range(5):
                values = [each[row] if row < len(each) else None for each in samples.values()]
                marks = ", %s" * len(values)
                connection.execute(
                    f"INSERT INTO {name.replace('%', '%%')} VALUES ({row}{marks})", values
                )
        logged = source.log(table=table)
        assert {record["_levada_change"] for record in logged} == {"insert"}
        own = [{k: v for k, v in each.items() if not k.startswith("_levada")} for each in logged]
        assert own == plain.read(table=table)


def test_a_table_without_a_key_gives_whole_old_rows(source):
    source.sql("CREATE TABLE t (a int, b text); ALTER TABLE t REPLICA IDENTITY FULL")
    source.log()
    source.sql("INSERT INTO t VALUES (1, NULL), (2, 'x')", "UPDATE t SET b = 'y' WHERE a = 1")
    assert changes(source.log(), "a", "b")[2:] == [("delete", 1, None), ("insert", 1, "y")]


def test_changes_before_a_new_copy_are_kept(source):
    source.sql(TABLE)
    source.log()
    source.sql("INSERT INTO t VALUES (1, 'a')", "ALTER TABLE t ADD n int DEFAULT 7")
    assert changes(source.log(), "id", "n") == [
        ("insert", 1, None),
        ("truncate", None, None),
        ("copy", 1, 7),
    ]


def test_chosen_fields_keep_the_kind_of_change(source):
    source.sql(TABLE, "INSERT INTO t VALUES (1, 'a')")
    fields = [{"name": "key", "path": "id"}, {"name": "name", "required": True}]
    assert changes(source.log(fields=fields), "key", "name") == [("copy", 1, "a")]
    source.sql("DELETE FROM t")
    assert changes(source.log(fields=fields), "key", "name") == [("delete", 1, None)]


def test_a_composite_type_that_gains_a_member_means_a_new_copy(source):
    source.sql("CREATE TYPE pair AS (a int); CREATE TABLE t (id int PRIMARY KEY, p pair[])")
    source.sql("INSERT INTO t VALUES (1, '{(1)}')")
    source.log()
    source.sql("ALTER TYPE pair ADD ATTRIBUTE b int")
    assert changes(source.log(), "p") == [("truncate", None), ("copy", '{"(1,)"}')]
