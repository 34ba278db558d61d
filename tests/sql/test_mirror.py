"""`mode: mirror`, `mode: history` and `delete_when`, on every engine."""

from datetime import UTC, datetime
from itertools import pairwise

import pytest
from sqlalchemy.dialects import registry

from tests.sql.helper import LENIENT, failure, ok, rejected, run, source

MIRROR = {"mode": "mirror", "keys": ["id"]}
HISTORY = {"mode": "history", "keys": ["id"]}
registry.register("plainsqlite", "sqlalchemy.dialects.sqlite.pysqlite", "dialect")
registry.register("plainpostgresql", "sqlalchemy.dialects.postgresql.psycopg", "dialect")


@pytest.fixture(params=["sqlite", "postgres", "mysql", "duckdb", "plain postgres"])
def db(request, new_database):
    """A plain one is reached through SQLAlchemy."""
    plain, _, engine = request.param.rpartition(" ")
    db = new_database(engine)
    db.url, db.connect = plain + db.url, type(db)(db.engine, db.url, db.server).connect
    return db


def on(*engines):
    return pytest.mark.parametrize("db", engines, indirect=True)


def counts(report):
    ok(report)
    assert report.read == report.written + report.rejected + report.filtered
    return report.written, report.deleted


def numbered(ids):
    return "id,v\n" + "".join(f"{n},v{n}\n" for n in ids)


def instant(value):
    found = value and datetime.fromisoformat(str(value))
    return found and (found if found.tzinfo else found.replace(tzinfo=UTC))


def versions(db):
    """For each key, the value, start and end of its versions, which must be in order."""
    found, text = {}, "::varchar" * (db.engine == "duckdb")
    for key, value, *times in db.rows(columns=f"id, v, _valid_from{text}, _valid_to{text}"):
        found.setdefault(key, []).append((value, *map(instant, times)))
    for own in found.values():
        own.sort(key=lambda version: version[1])
        assert all(end is None or start < end for _, start, end in own)
        assert all(old[2] <= new[1] for old, new in pairwise(own))
    return found


def test_a_mirror_writes_only_what_differs(db):
    first = "id,v,n\n1,a,1.5\n2,b,2\n3,c,3\n4,,4\n5,e,\n"
    assert counts(db.load(first, **MIRROR)) == (5, 0)
    assert counts(db.load("n,v,id\n,e,5\n4,,4\n3,c,3\n2,b,2\n1.5,a,1\n", **MIRROR)) == (0, 0)
    second = 'id,v,n\n1,A,1.5\n2,x,0\n2,b ,2\n4,"",4\n5,e,\n6,f,6\n'
    dry = ok(db.load(second, request={"dry_run": True}, **MIRROR))
    assert "t: would insert 1, update 3 and delete 1 rows." in dry.notes
    assert len(db.rows()) == 5
    assert counts(db.load(second, **MIRROR)) == (4, 1)
    assert db.rows(columns="id, v") == [(1, "A"), (2, "b "), (4, ""), (5, "e"), (6, "f")]
    wider = "id,v,more\n1,A,\n2,b ,x\n"
    dry = ok(db.load(wider, request={"dry_run": True}, **MIRROR))
    assert "t: would insert 0, update 2 and delete 3 rows." in dry.notes
    assert counts(db.load(wider, **MIRROR)) == (2, 3)
    assert db.rows() == [(1, "A", None, None), (2, "b ", None, "x")]


@on("sqlite", "mysql", "plain sqlite")
def test_a_table_that_was_made_by_hand_and_has_no_key(db):
    db.sql(
        "CREATE TABLE t (a integer, b integer, v varchar(5), own integer)",
        "INSERT INTO t VALUES (4, 56, 'x', 1), (45, 6, 'y', 2), (7, 7, 'z', 3), (NULL, 1, 'n', 4)",
    )
    text, options = "a,b,v\n4,56,x\n45,6,new\n", {"mode": "mirror", "keys": ["a", "b"]}
    assert counts(db.load(text, **options)) == (1, 2)
    assert db.rows() == [(4, 56, "x", 1), (45, 6, "new", 2)]
    assert counts(db.load(text.replace("new", "y") + "8,8,z\n", **options)) == (2, 0)
    db.sql("INSERT INTO t VALUES (4, 56, 'x', 9)")
    assert "more than once" in failure(db.load(text, **options))


@on("postgres", "plain sqlite")
def test_the_ratio_and_rejects_keep_rows(db):
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, v varchar(3))")
    ok(db.load(numbered(range(30)), **MIRROR))
    for emptied in ("id,v\n", numbered(range(14))):
        assert "of the 30 rows of t would be deleted" in failure(db.load(emptied, **MIRROR))
    typed = {"read": "csv", "path": "in.csv", "types": {"n": "integer"}}
    source("id,v,n\n1,v1,x\n" + "".join(f"{n},v{n},\n" for n in range(3, 30)))
    report = run(typed, db.writer(**MIRROR), job=LENIENT)
    assert (counts(report), list(rejected(report))) == ((0, 2), [2])
    assert [row[0] for row in db.rows()] == [1, *range(3, 30)]
    for unreadable in ("3x,a\n", "3,a,b,c\n"):
        report = db.load(numbered(range(5, 30)) + unreadable, LENIENT, **MIRROR)
        assert counts(report) == (0, 0) and "Rows that the source lacks stay" in report.warnings[0]
    assert counts(db.load("id,v\n", max_delete_ratio=1, **MIRROR)) == (0, 28)


@on("sqlite", "mysql", "plain sqlite")
def test_a_soft_delete_is_set_once_and_cleared_by_the_return(db):
    options = MIRROR | {"deleted_at_field": "gone_at", "delete_when": "gone"}
    text = "::varchar" * (db.engine == "duckdb")
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, v varchar(9) NOT NULL)")
    whole = [{"id": n, "v": "a"} for n in (1, 2, 3)]
    ok(db.load(whole, **options))
    assert counts(db.load([whole[0], {"id": 2, "gone": True}], **options)) == (0, 2)
    marked = db.rows(columns=f"id, v, gone_at{text}")
    assert [(v, at is None) for _, v, at in marked] == [("a", True), ("a", False), ("a", False)]
    assert counts(db.load([whole[0], {"id": 2, "gone": True}], **options)) == (0, 0)
    assert db.rows(columns=f"id, v, gone_at{text}") == marked
    assert counts(db.load(whole, **options)) == (2, 0)
    assert db.rows() == [(n, "a", None) for n in (1, 2, 3)]


@on("postgres", "duckdb")
def test_the_last_record_of_a_key_decides(db):
    options = {"mode": "upsert", "keys": ["id"], "delete_when": "gone"}
    ok(db.load("id,v,gone\n2,a,\n3,a,false\n4,a,0\n5,a,\n9,a,true\n", **options))
    batch = "id,v,gone\n1,b,\n1,,true\n2,,1\n2,b,\n3,,2026-01-01T00:00:00Z\n4,b,maybe\n"
    report = db.load(batch, LENIENT, **options)
    assert counts(report) == (1, 1) and "expected true, false or a time" in rejected(report)[7]
    assert db.rows(columns="id, v") == [(2, "b"), (4, "a"), (5, "a")]


def test_history(db):
    nights = ["1,A\n2,x\n", "1,B\n", "1,B\n", "1,C\n1,A\n2,x\n", "1,A\n2,x\n"]
    clock = {"now": "2026-01-01T09:00:00+09:00"}  # It stands still.
    found = [counts(db.load(f"id,v\n{rows}", request=clock, **HISTORY)) for rows in nights]
    assert found == [(2, 0), (1, 1), (0, 0), (2, 0), (0, 0)]
    one, two = versions(db).values()
    assert [version[0] for version in one] == ["A", "B", "A"]
    assert one[0][1] == datetime(2026, 1, 1, tzinfo=UTC)
    assert one[0][2] == one[1][1] == two[0][2] < two[1][1] == one[1][2] == one[2][1]
    assert one[2][2] is two[1][2] is None
    assert "Its `mode` is history" in failure(db.load("id,v\n1,A\n", **MIRROR))


@on("postgres", "mysql")
def test_a_version_stays_current_if_its_successor_is_refused(db):
    stamp = {"mysql": "datetime", "sqlite": "timestamp"}.get(db.engine, "timestamptz")
    db.sql(
        "CREATE TABLE t (id integer, v varchar(9) CHECK (v <> 'bad'), "
        f"_valid_from {stamp}, _valid_to {stamp})"
    )
    ok(db.load("id,v\n1,a\n2,a\n", **HISTORY))
    assert counts(db.load("id,v\n1,bad\n2,b\n", LENIENT, **HISTORY)) == (1, 0)
    current = {key: [v for v, _, end in own if not end] for key, own in versions(db).items()}
    assert current == {1: ["a"], 2: ["b"]}


@pytest.mark.parametrize(
    ("db", "mode"),
    [("postgres", "history"), ("mysql", "mirror"), ("plain sqlite", "mirror")],
    indirect=["db"],
)
def test_a_scan_of_keys_finds_the_deletes_of_an_incremental_source(db, new_database, mode):
    origin = new_database(db.engine)
    origin.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text, n integer)",
        "INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 1000), (3, 'a', 2000), (4, 'a', 3000)",
    )
    steps = origin.reader(incremental={"field": "n", "lookback": "0"}), db.writer(mode=mode)
    assert counts(run(*steps)) == (4, 0)
    origin.sql("DELETE FROM t WHERE id = 1")
    assert counts(run(*steps)) == (0, 1)
    origin.sql("DELETE FROM t WHERE id = 2", "UPDATE t SET v = 'b', n = 4000 WHERE id = 3")
    assert counts(report := run(*steps)) == (1, 1) and report.read == 2
    current = " WHERE _valid_to IS NULL" * (mode == "history")
    assert db.sql(f"SELECT id, v FROM t{current} ORDER BY 1") == [(3, "b"), (4, "a")]
    origin.sql("INSERT INTO t VALUES (1, 'a', 1)")  # Restored, with the cursor that it had.
    assert counts(report := run(*steps)) == (1, 0) and "behind its cursor" in report.notes[0]
    assert run(*steps).read == 1


@on("postgres", "plain sqlite")
def test_a_selection_deletes_only_its_own_rows(db, lite):
    lite.sql(
        "CREATE TABLE s (id integer PRIMARY KEY, region text)",
        "INSERT INTO s VALUES (1, 'eu'), (2, 'eu'), (3, 'us'), (4, 'us'), (5, 'eu us')",
    )

    def mirror(region):
        reader = lite.reader(table="s", where="instr(region, ${region})")
        return counts(run(reader, db.writer(mode="mirror"), params={"region": region}))

    assert [mirror("eu"), mirror("us"), mirror("none")] == [(3, 0), (2, 0), (0, 0)]
    lite.sql("DELETE FROM s WHERE id IN (1, 3, 5)")
    assert mirror("us") == (0, 1)
    assert [row[0] for row in db.rows()] == [1, 2, 4, 5]
    assert mirror("eu") == (0, 2)
    assert [row[0] for row in db.rows()] == [2, 4]


@on("sqlite", "postgres", "mysql", "duckdb")
def test_a_key_that_is_deleted_and_added_in_one_upsert_keeps_nothing(db):
    options = {"mode": "upsert", "keys": ["id"], "delete_when": "gone"}
    db.load([{"id": n, "a": 1, "b": 1} for n in (1, 2)], **options)
    db.load([{"id": 1, "gone": True}, {"id": 1, "a": 2}, {"id": 2, "a": 2}], **options)
    assert db.rows(columns="id, a, b") == [(1, 2, None), (2, 2, 1)]


@on("sqlite", "postgres", "mysql")
def test_a_row_takes_the_unique_value_that_a_later_one_gives_up(db):
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, v varchar(9) UNIQUE)")
    ok(db.load("id,v\n1,a\n2,b\n3,c\n4,d\n5,e\n", **MIRROR))
    report = db.load("id,v\n0,a\n1,b\n2,c\n3,x\n4,e\n5,e\n", LENIENT, **MIRROR)
    assert (counts(report), list(rejected(report))) == ((4, 0), [6])
    assert db.rows() == [(0, "a"), (1, "b"), (2, "c"), (3, "x"), (4, "d"), (5, "e")]
