"""Records that lack keys, keys that only look alike, and columns that begin empty."""

import json
import random
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from levada_transform import lookup
from tests.sql.helper import LENIENT, failure, ok, rejected, run, source

UPSERT = {"mode": "upsert", "keys": ["id"]}


def test_an_upsert_equals_applying_its_records_in_turn(db):
    chance, expected = random.Random(7), {}
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, a text, b integer DEFAULT 5, "
        "c integer NOT NULL DEFAULT 9, o__x integer)"
    )
    choices = {
        "a": ["p", "q", None],
        "b": [1, 2, None],
        "c": [3, 4],
        "o": [None, {"x": 1}, {"x": 2}],
    }
    for names in (choices, choices, ["b"]):
        records = [
            {"id": chance.randrange(30)}
            | {name: chance.choice(choices[name]) for name in names if chance.random() < 0.4}
            for _ in range(40)
        ]
        report = ok(db.load(records, **UPSERT))
        for record in records:
            row = expected.setdefault(record["id"], {"a": None, "b": 5, "c": 9, "o": None})
            row |= record
        assert report.written == len({record["id"] for record in records})
        rows = [(n, r["a"], r["b"], r["c"], r["o"] and r["o"]["x"]) for n, r in expected.items()]
        assert db.rows() == sorted(rows)


def test_a_field_that_changes_its_shape_leaves_no_stale_column(lite):
    def load(job, **fields):
        ok(run(source([{"id": 1} | fields]), lite.writer(**UPSERT), job={"name": job}))
        row = dict(zip(lite.columns(), *lite.rows(), strict=True))
        return {name: value for name, value in row.items() if value is not None and name != "id"}

    kept = {"kind__c": "own", "o__t__c": 3}
    load("a", a={"b": 1}, s="x", kind="k", kind__c="own", o={"t": 2, "t__c": 3, "n": {"m": 4}})
    found = load("a", a="y", s={"k": 5}, kind=None, o={"t": None, "n": [6]})
    assert found == kept | {"a": "y", "s__k": 5, "o__n": "[6]"}
    assert load("b", a={"c": 7}, s="z", o=None) == {"kind__c": "own", "a__c": 7, "s": "z"}


def test_a_key_and_a_path_of_one_name_keep_their_columns(lite):
    shapes = {
        "key": {"a__b": "key"},
        "path": {"a": {"b": "path"}},
        "suffix": {"a": {"b_2": "suffix"}},
    }
    chance, columns = random.Random(1), {}
    nights = [chance.sample(list(shapes)[:2], 1), ["key", "path"]]
    for number, names in enumerate(nights + [chance.sample(list(shapes), n) for n in (1, 1, 3, 2)]):
        records = [{"id": 9 * number + at} | shapes[name] for at, name in enumerate(names)]
        ok(lite.load(records, mode=chance.choice(["append", "upsert"]), keys=["id"]))
    for row in lite.rows():
        for column, value in zip(lite.columns()[1:], row[1:], strict=True):
            assert value is None or columns.setdefault(value, column) == column
    assert len(set(columns.values())) == 3
    for fields in (shapes["key"] | shapes["path"], {"a": None}):
        ok(lite.load([{"id": 0} | fields], **UPSERT))
    assert {*lite.rows()[0]} == {0, "key", None}


def test_only_a_new_row_needs_its_required_columns(db):
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, name text NOT NULL, qty integer)",
        "INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0)",
    )
    records = [{"id": 1, "qty": 5}, {"id": 2, "name": None}, {"id": 3, "qty": 1}]
    report = ok(db.load([*records, {"id": 4, "name": "d"}], LENIENT, **UPSERT))
    assert (sorted(rejected(report)), report.written) == ([2, 3], 2)
    assert db.rows() == [(1, "a", 5), (2, "b", 0), (4, "d", None)]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({"fields": ["id", "n", "day"]}, []),
        ({"types": {"n": "float", "day": "date"}}, []),
        ({}, [{"transform": "filter", "where": "id > 0"}]),
        ({}, [{"transform": "derive", "columns": {"n": "abs(n)", "day": "day + 0"}}]),
        ({}, [{"transform": "derive", "columns": {"n": "n / 1", "day": "day"}}]),
        ({"name": "a"}, [{"transform": "sql", "query": "select id, abs(n) n, day from a"}]),
    ],
)
def test_absence_outlasts_fields_types_and_transforms(lite, options, steps):
    ok(lite.load([{"id": id_, "n": 1.5, "day": "2026-01-01"} for id_ in (1, 2)], **UPSERT))
    reader = source([{"id": 1, "n": None}, {"id": 2, "day": None}, {"id": 3, "n": 2.5}]) | options
    ok(run(reader, *steps, lite.writer(**UPSERT)))
    assert lite.rows() == [(1, None, "2026-01-01"), (2, 1.5, None), (3, 2.5, None)]


def test_a_field_that_one_step_of_a_union_lacks_is_absent(lite):
    ok(lite.load("id,a,b\n1,0,0\n2,0,0\n", **UPSERT))
    for name, record in {"a": '{"id": 1, "a": 5}', "b": '{"id": 2, "b": null}'}.items():
        Path(f"{name}.jsonl").write_text(record)
    readers = [{"name": name, "read": "json", "path": f"{name}.jsonl"} for name in "ab"]
    ok(run(*readers, {"transform": "union", "from": ["a", "b"]}, lite.writer(**UPSERT)))
    assert lite.rows() == [(1, 5, 0), (2, 0, None)]


@pytest.mark.parametrize("files", ["csv", "parquet", "json"])
def test_absence_outlasts_files_new_fields_and_sql(lite, files):
    parts = [{"id": [1, 2], "a": [5, None]}, {"id": [3], "b": [7]}]
    for number, table in enumerate(map(pa.table, parts)):
        pq.write_table(table, f"{number}.parquet")
        csv.write_csv(table, f"{number}.csv")
        Path(f"{number}.json").write_text(json.dumps(table.to_pylist()))
    reader = {"name": "r", "read": files, "path": f"[01].{files}"}
    derive = {"transform": "derive", "columns": {"half": "a::double / 2", "c": "half * 4"}}
    queries = {
        "select id, a, b, a * 2 c from r": [(5, 0, 10), (None, 0, None), (0, 7, 0)],
        "select r.id, r.a, r.b, s.a + 0 c from r left join r s on s.id = r.id + 2": [
            (5, 0, 0),
            (None, 0, None),
            (0, 7, None),
        ],
    }
    cases = [({"transform": "sql", "query": query}, rows) for query, rows in queries.items()]
    for step, rows in [(derive, cases[0][1]), *cases]:
        ok(lite.load("id,a,b,c\n1,0,0,0\n2,0,0,0\n3,0,0,0\n", mode="replace", keys=["id"]))
        ok(run(reader, step, lite.writer(**UPSERT)))
        assert [row[1:] for row in lite.rows(columns="id, a, b, c")] == rows
    grouped = {"transform": "sql", "query": "select id, max(a) a from r group by id"}
    assert 'lack "a"' in failure(run(reader, grouped, lite.writer(**UPSERT)))
    chosen = {"transform": "derive", "columns": {"c": "case when id < 3 then a end"}}
    assert 'lack "c"' in failure(run(reader, chosen, lite.writer(**UPSERT)))
    ok(run(reader, grouped, lite.writer(absent_fields="clear", **UPSERT)))


@pytest.mark.parametrize("on_disk", [False, True])
def test_absence_outlasts_a_lookup(lite, monkeypatch, on_disk):
    monkeypatch.setattr(lookup, "MEMORY_ROWS", 0 if on_disk else 9)
    Path("a.csv").write_text("k,day\n4,2026-01-04\n")
    Path("b.csv").write_text("k,n,day\n1,5,2026-01-01\n2,,\n")
    known = ['{"k": 1, "n": 5, "day": "2026-01-01"}', '{"k": 2, "n": null, "day": null}']
    Path("k.jsonl").write_text("\n".join([*known, '{"k": 4, "day": "2026-01-04"}']))
    records = [*({"id": n, "k": n} for n in range(1, 5)), {"id": 5}, {"id": 6, "k": None}]
    old, cleared = "2000-01-01", (None, None)
    for table in ({"read": "csv", "path": "[ab].csv"}, {"read": "json", "path": "k.jsonl"}):
        rows = [{"id": n, "k": 0, "n": 0, "day": old} for n in range(1, 7)]
        ok(lite.load(rows, mode="replace", keys=["id"]))
        step = {"transform": "lookup", "with": "known", "keys": ["k"]}
        ok(run(table | {"name": "known"}, source(records), step, lite.writer(**UPSERT)))
        expected = [(5, "2026-01-01"), cleared, cleared, (0, "2026-01-04"), (0, old), cleared]
        assert [row[2:] for row in lite.rows()] == expected


@pytest.mark.parametrize(
    "query",
    [
        "select id, sum(a) n from r group by id",
        "select id, count(a) + avg(a) n from r group by id",
        "select id, id n from r where id = 1 union all select id, a from r",
        "with c (id, n) as (select id, max(a) from r group by id) from c",
        "select r.id, s.id n from r left join r s on s.id = r.a",
    ],
)
def test_a_null_that_may_stand_for_an_absent_key_clears_nothing(lite, query):
    ok(lite.load("id,n\n1,0\n2,0\n", **UPSERT))
    reader = source([{"id": 1, "a": 1}, {"id": 2}]) | {"name": "r"}
    report = run(reader, {"transform": "sql", "query": query}, lite.writer(**UPSERT))
    assert 'lack "n"' in failure(report)


def test_a_wide_table_of_sparse_records(lite):
    names = [f"c{n}" for n in range(130)]
    ok(lite.load([{"id": 1} | dict.fromkeys(names, 0)], **UPSERT))
    ok(lite.load([{"id": 1, name: 1} for name in names[::2]], **UPSERT))
    assert lite.rows() == [(1, *[1, 0] * 65)]


def test_an_append_gives_an_absent_key_its_default_unless_told_to_clear(lite):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY, n integer DEFAULT 7)")
    ok(lite.load([{"id": 1}, {"id": 2, "n": None}, {"id": 3, "n": 3}], mode="append"))
    assert lite.rows() == [(1, 7), (2, None), (3, 3)]
    ok(lite.load([{"id": 3}], absent_fields="clear", **UPSERT))
    assert lite.rows()[2] == (3, None)
    lite.sql("CREATE TABLE d (a integer DEFAULT 1, b integer DEFAULT 2)")
    report = ok(lite.load([{"a": 5}, {}, {"b": 6}], LENIENT, table="d"))
    assert (list(rejected(report)), lite.rows("d")) == ([2], [(1, 6), (5, 2)])


def test_keys_that_a_collation_takes_for_one(db):
    blind = {"mysql": "utf8mb4_general_ci", "postgres": "blind"}.get(db.engine, "NOCASE")
    if db.engine == "postgres":
        icu = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
        db.sql(f"CREATE COLLATION blind ({icu})")
    db.sql(f"CREATE TABLE t (id varchar(9) COLLATE {blind} PRIMARY KEY, n integer)")
    first = ok(db.load("id,n\naB3x,1\nAb3X,2\naB3x,3\n", LENIENT, **UPSERT))
    second = ok(db.load("id,n\nAB3X,4\n", LENIENT, **UPSERT))
    rows = db.rows(columns="n, id")
    assert len(rows) + first.rejected + second.rejected == 3
    assert set(rows) <= {(2, "Ab3X"), (3, "aB3x"), (4, "AB3X")}
    db.sql(f"CREATE TABLE m (n integer, k varchar(9) COLLATE {blind})")
    for records in ("n,k\n1,a\n2,A\n", "n,k\n3,a\n"):
        ok(db.load(records, table="m", mode="replace", replace_by=["k"]))
    assert db.rows("m") == [(2, "A"), (3, "a")]


def test_long_keys_that_differ_only_at_the_end(my):
    my.sql("CREATE TABLE t (n integer, id varchar(3000) CHARACTER SET latin1 PRIMARY KEY)")
    ok(my.load([{"id": "k" * 2000 + end, "n": n} for n, end in enumerate("abab")], **UPSERT))
    assert my.rows(columns="n, right(id, 1)") == [(2, "a"), (3, "b")]


def test_keys_that_are_one_number(db):
    for records in ("id,n\n1.1,1\n", "id,n\n1.10,2\n"):
        ok(db.load(records, **UPSERT))
    assert db.rows() == [("1.1", 1), ("1.10", 2)]
    db.sql("CREATE TABLE m (id decimal(5,2) PRIMARY KEY, n integer)")
    report = ok(db.load("id,n\n1.1,1\n1.10,2\n1.1,3\n", LENIENT, table="m", **UPSERT))
    assert (list(rejected(report)), report.filtered, db.rows("m", "n")) == ([3], 1, [(3,)])


def test_the_first_values_of_a_column_decide_its_type(db):
    def load(**values):
        record = {"id": 1, "at": None, "declared": None, "day": None, "code": None} | values
        reader = source([record]) | {"types": {"declared": "timestamp"}}
        return ok(run(reader, db.writer(**UPSERT)))

    load()
    load(code="x")
    db.sql("UPDATE t SET code = NULL")
    instant = "2026-01-01T10:00:00+02:00"
    load(at=instant, declared=instant, day="2026-01-02", code=7)
    ok(run(db.reader(), {"write": "parquet", "path": "t.parquet"}))
    at = datetime(2026, 1, 1, 8, tzinfo=UTC)
    expected = {"id": 1, "at": at, "declared": at, "day": date(2026, 1, 2), "code": "7"}
    assert pq.read_table("t.parquet").to_pylist() == [expected]


def test_a_column_keeps_its_type_under_a_view_or_with_values(pg):
    ok(pg.load([{"id": 1, "a": None, "b": None}]))
    pg.sql("CREATE VIEW v AS SELECT a FROM t", "UPDATE t SET b = '007'")
    ok(pg.load([{"id": 2, "a": 1, "b": 2}], mode="append"))
    assert pg.rows() == [(1, None, "007"), (2, "1", "2")]


@pytest.mark.parametrize(
    "options", [{"mode": "replace", "replace_by": ["dey"]}, {"update_fields": ["dey"], **UPSERT}]
)
def test_a_wrong_name_is_refused_on_the_first_run(lite, options):
    assert 'Did you mean "day"' in failure(lite.load("id,day\n1,mon\n", **options))
    assert lite.tables() == []
