"""Every DuckDB type, out and in. DuckDB's own text for a value is the judge."""

import datetime as dt
import itertools
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import levada_engine
from levada_duckdb.types import column_of
from tests.sql.helper import LENIENT, copy, failure, ok, rejected, run

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
LONG = "12345678901234567890.123456789012345678"
TYPES = {
    "TINYINT": ["-128"],
    "SMALLINT": ["-32768"],
    "INTEGER": ["2147483647"],
    "BIGINT": [str(-(2**63))],
    "UTINYINT": ["255"],
    "USMALLINT": ["65535"],
    "UINTEGER": ["4294967295"],
    "UBIGINT": [str(2**64 - 1)],
    "HUGEINT": [str(2**127 - 1), str(-(2**127)), "5"],
    "UHUGEINT": [str(2**128 - 1), "0"],
    "BIGNUM": ["-" + "9" * 90, "1"],
    "DECIMAL(4,1)": ["-999.9"],
    "DECIMAL(38,18)": [LONG, "0.000000000000000001"],
    "FLOAT": ["0.1", "nan", "3.4028235e38", "1e-45"],
    "DOUBLE": ["0.30000000000000004", "-inf", "-0.0", "5e-324"],
    "BOOLEAN": ["true"],
    "VARCHAR": ["", "007", 'é😀\n"'],
    "BLOB": [r"\x00\xFF", ""],
    "BIT": ["0010"],
    "UUID": [UUID],
    "ENUM('a', 'it''s')": ["it''s"],
    "DATE": ["2026-01-01", "infinity", "0044-03-15 (BC)", "5877641-06-25"],
    "TIME": ["10:00:00.123456", "24:00:00"],
    "TIME_NS": ["10:00:00.123456789", "24:00:00"],
    "TIME WITH TIME ZONE": ["10:00:00.5+05:30", "00:00:00-15:59:59"],
    "TIMESTAMP": ["0001-01-01 00:00:00.000001", "-infinity", "294247-01-10 04:00:54.775806"],
    "TIMESTAMP_S": ["2026-01-01 10:00:01", "infinity"],
    "TIMESTAMP_MS": ["2026-01-01 10:00:00.123", "infinity"],
    "TIMESTAMP_NS": ["2026-01-01 10:00:00.123456789", "infinity"],
    "TIMESTAMP WITH TIME ZONE": [
        "2026-01-01 10:00:00.123456+02",
        "infinity",
        "1500-01-01 00:00:00+00",
    ],
    "TIMESTAMPTZ_NS": ["2026-01-01 10:00:00.123456789+02", "-infinity"],
    "INTERVAL": ["1 year -2 days 00:00:03.000001", "-3000000:00:00"],
    "JSON": [f'{{"b":{LONG},"b":1.10}}', '"text"'],
    "GEOMETRY": ["POINT (0.30000000000000004 1e-300)", "LINESTRING Z (0 0 1, 1 1 2)"],
}
# The same values one level down, and what only nested types have.
SHAPES = {
    "{}": "{}",
    "{}[]": "[{}, NULL]",
    "{}[1]": "[{}]",
    'STRUCT("a b" {}, n INTEGER)': "{{'a b': {}, 'n': NULL}}",
    "MAP(VARCHAR, {}[])": "map {{'k': [{}], 'none': NULL, 'empty': []}}",
    "UNION(n BOOLEAN[], v {})": "union_value(v := {})",
    "TUPLE(INTEGER, {})": "row(1, {})",
}


def filled(db, columns):
    """`columns` has some expressions for each type. Each also gets a null."""
    names = ", ".join(f"c{n} {declared}" for n, declared in enumerate(columns))
    rows = itertools.zip_longest(*([*each, "NULL"] for each in columns.values()), fillvalue="NULL")
    inserts = (f"INSERT INTO t VALUES ({n}, {', '.join(row)})" for n, row in enumerate(rows))
    db.sql(f"CREATE TABLE t (id INTEGER PRIMARY KEY, {names})", *inserts)
    return db


def shaped(shape):
    return {
        shape.format(declared): [SHAPES[shape].format(f"'{v}'::{declared}") for v in values]
        for declared, values in TYPES.items()
    }


def contents(db):
    found = db.sql("SET TimeZone = 'UTC'", "SELECT COLUMNS(*)::VARCHAR FROM t ORDER BY id")
    return dict(
        zip((row[1] for row in db.sql("DESCRIBE t")), zip(*found, strict=True), strict=True)
    )


def test_the_table_names_every_type_that_a_column_can_have(duck):
    listed = duck.sql("SELECT DISTINCT logical_type FROM duckdb_types()")
    tried = {declared.partition("(")[0] for declared in (*TYPES, *SHAPES)}
    assert {name for (name,) in listed} - tried == {"LIST", "ARRAY", "VARIANT", "NULL", "TYPE"}
    assert all(column_of("", declared).writable for declared in TYPES)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_type_survives_between_two_files(duck, new_database, shape):
    filled(duck, shaped(shape))
    target = new_database("duckdb", held=False)
    for mode, size in ((None, None), ("upsert", 1)):
        ok(run(duck.reader(fetch_size=size), target.writer(mode=mode)))
        assert contents(target) == contents(duck)


def test_what_only_nested_types_can_hold(duck, new_database):
    columns = {
        "UNION(a INTEGER, b VARCHAR)": ["union_value(b := NULL)", "union_value(a := NULL)", "'1'"],
        "MAP(DATE, HUGEINT)": ["map {'infinity'::DATE: 1, '2026-01-01'::DATE: NULL}", "map {}"],
        "MAP(INTEGER[], BLOB)": [r"map {[1, 2]: '\xFF'::BLOB}"],
        "STRUCT(a STRUCT(b INTEGER))[]": ["[{'a': NULL}, NULL, {'a': {'b': NULL}}]", "[]"],
        "VARIANT": ["{'a': [1, 2]}::VARIANT", "1.5e0::VARIANT", "'x'::VARIANT"],
        "STRUCT(v VARIANT)": ["{'v': [1.25e0]::VARIANT}"],
    }
    copy(filled(duck, columns), target := new_database("duckdb", held=False))
    assert contents(target) == contents(duck)


def test_each_type_in_a_json_file(duck):
    first = filled(duck, shaped("{}")).read()[0]
    found = dict(zip(TYPES, list(first.values())[1:], strict=True))
    expected = {
        "HUGEINT": 2**127 - 1,
        "UHUGEINT": 2**128 - 1,
        "BIGNUM": 1 - 10**90,
        "DECIMAL(38,18)": LONG,
        "FLOAT": "0.1",
        "BLOB": "AP8=",
        "BIT": "0010",
        "UUID": UUID,
        "ENUM('a', 'it''s')": "it's",
        "TIME WITH TIME ZONE": "10:00:00.5+05:30",
        "TIMESTAMPTZ_NS": "2026-01-01T08:00:00.123456789Z",
        "INTERVAL": "1 year -2 days 00:00:03.000001",
        "GEOMETRY": "POINT (0.30000000000000004 1e-300)",
    }
    assert {name: found[name] for name in expected} == expected
    dates = [record[f"c{list(TYPES).index('DATE')}"] for record in duck.read()]
    assert dates == ["2026-01-01", "infinity", "-0043-03-15", "5877641-06-25", None]


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mysql"])
@pytest.mark.parametrize("shape", ["{}", "{}[]"])
def test_each_type_returns_from_another_engine(duck, new_database, engine, shape):
    """Into the table that it came from. Its first row has no value that another engine refuses."""
    columns = {declared: values[:1] for declared, values in shaped(shape).items()}
    if engine == "postgres":  # jsonb drops a repeated key.
        columns.pop(shape.format("JSON"))
    before = contents(filled(duck, columns))
    copy(duck, other := new_database(engine))
    copy(other, duck, mode="replace")
    assert contents(duck) == before


def test_nested_values_stay_nested_in_parquet(duck):
    columns = {
        "DECIMAL(3,2)[]": ["[1.10]"],
        "STRUCT(d DATE, j JSON)": ["{'d': '2026-01-01', 'j': '[1]'}"],
    }
    ok(run(filled(duck, columns).reader(), {"write": "parquet", "path": "t.parquet"}))
    first = pq.read_table("t.parquet").to_pylist()[0]
    assert first == {"id": 0, "c0": [Decimal("1.10")], "c1": {"d": dt.date(2026, 1, 1), "j": "[1]"}}


MISFITS = {
    "INTEGER": ["1.9", "2147483648", '"0x1F"', '"1_000"'],
    "UTINYINT": ["-1", "256"],
    "HUGEINT": ["1.5", str(2**127), '"x"'],
    "UHUGEINT": ["-1"],
    "BIGNUM": ["1.5"],
    "DECIMAL(4,2)": ["1.239", "100"],
    "FLOAT": ["0.1234567890123", "1e39"],
    "DOUBLE": ["9007199254740993"],
    "BOOLEAN": ["2", '"yes"'],
    "DATE": ['"2026-01-01T10:00:00"', '"epoch"'],
    "TIME": ['"10:00:00.1234567"', '"10:00:00+02"'],
    "TIME WITH TIME ZONE": ['"10:00:00"', '"10:00:00.1234567+02"', '"2026-01-01 10:00:00+02"'],
    "TIMESTAMP": ['"2026-01-01T10:00:00.1234567"', '"2026-01-01T10:00:00+02:00"'],
    "TIMESTAMP_S": ['"2026-01-01T10:00:00.5"'],
    "TIMESTAMPTZ": ['"2026-01-01T10:00:00.123456789Z"', '"2026-01-01T10:00:00"'],
    "INTERVAL": ['"1.0000005 seconds"', '"PT0.0000005S"', '"9999999999 days"', '"5"'],
    "UUID": ['"x"'],
    "BIT": ['""', '"x0f"'],
    "ENUM('a')": ['"A"', "0"],
    "GEOMETRY": ['"SRID=4;POINT(1 2)"', '"POINT(0.10000000000000001 2)"', '"x"'],
    "VARIANT": [LONG, '{"a": 18446744073709551617}'],
    "INTEGER[2]": ["[1]", "[1, 2, 3]", "5"],
    "STRUCT(a INTEGER)": ['[{"a": 1}]'],
    "STRUCT(a INTEGER)[]": ['[{"b": 1}]', '[{"a": 1, "a": 2}]'],
    "MAP(INTEGER, INTEGER)[]": ['[{"x": 1}]', '[{"1": 1, "1.0": 2}]'],
    "UNION(a INTEGER, b INTEGER)[]": ['[{"a": 1, "b": 2}]', "[{}]", '[{"c": 1}]'],
}


@pytest.mark.parametrize("shape", ["{}", "{}[]"])
def test_what_duckdb_would_round_cut_or_guess_is_a_reject(duck, shape):
    columns = (f"c{n} {shape.format(declared)}" for n, declared in enumerate(MISFITS))
    duck.sql(f"CREATE TABLE t (id INTEGER, {', '.join(columns)})")
    value = "{}" if shape == "{}" else "[{}]"
    lines = [
        f'{{"c{n}": {value.format(text)}}}'
        for n, odd in enumerate(MISFITS.values())
        for text in odd
    ]
    source = {"read": "json", "path": "in.jsonl", "flatten_depth": 0}
    duck.load([*lines, '{"id": 1}'], table="other", request={"dry_run": True})
    report = ok(run(source, duck.writer(), job=LENIENT))
    assert [line for n, line in enumerate(lines, 1) if n not in rejected(report)] == []
    assert duck.rows(columns="id") == [(1,)]


def test_other_spellings_that_lose_nothing_are_taken(duck):
    spellings = {
        "INTERVAL": ("P1Y-2DT3.000001S", "1 year -2 days 00:00:03.000001"),
        "UUID": (UUID.upper().replace("-", ""), UUID),
        "HUGEINT": ("12.0", "12"),
        "GEOMETRY": ("point(1.50 2)", "POINT (1.5 2)"),
        "DOUBLE[]": ("[1e3, 0.1]", "[1000.0, 0.1]"),
        "STRUCT(a DECIMAL(38,18), b DATE)": (f'{{"a": {LONG}}}', f"{{'a': {LONG}, 'b': NULL}}"),
    }
    duck.sql(f"CREATE TABLE t ({', '.join(f'c{n} {each}' for n, each in enumerate(spellings))})")
    texts = {f"c{n}": [given] for n, (given, _) in enumerate(spellings.values())}
    levada_engine.write(pa.table(texts), duck.url, table="t")
    assert duck.rows(columns="COLUMNS(*)::VARCHAR") == [tuple(s for _, s in spellings.values())]


def test_a_new_column_holds_all_of_its_values(duck):
    record = {
        "1": "BIGINT",
        str(2**64): "HUGEINT",
        str(10**50): "BIGNUM",
        "19.99": "DECIMAL(38,10)",
        LONG: "DECIMAL(38,18)",
        "1e-300": "DOUBLE",
        "0." + "123456789" * 5: "VARCHAR",
        '"2026-01-01T10:00:00.123456789Z"': "TIMESTAMPTZ_NS",
        '"2026-01-01T10:00:00+02:00"': "TIMESTAMP WITH TIME ZONE",
        "[1.10]": "JSON",
        "null": "VARCHAR",
    }
    ok(duck.load(["{" + ", ".join(f'"c{n}": {text}' for n, text in enumerate(record)) + "}"]))
    assert [row[1] for row in duck.sql("DESCRIBE t")] == list(record.values())
    for text, found in zip(list(record)[:7], duck.read()[0].values(), strict=False):
        assert Decimal(found) == Decimal(text)


def test_arrow_values_that_duckdb_lacks(duck):
    wide = pa.array([Decimal(LONG), None], pa.decimal256(60, 20))
    last = pa.array([None, 2**31 - 1], pa.int32()).view(pa.date32())  # DuckDB's `infinity`.
    pq.write_table(pa.table({"wide": wide, "day": last}), "in.parquet")
    report = ok(run({"read": "parquet", "path": "in.parquet"}, duck.writer(), job=LENIENT))
    assert (list(rejected(report)), Decimal(duck.rows()[0][0])) == ([2], Decimal(LONG))


def test_what_only_duckdb_takes_for_json_stops_the_read(duck):
    out = {"write": "json", "path": "out.jsonl"}
    assert "VARCHAR" in failure(run(duck.reader(query="SELECT '[NaN]'::JSON AS v"), out))


def test_a_long_number_in_a_variant_keeps_its_digits(duck, new_database):
    duck.sql(f"CREATE TABLE t AS SELECT [{LONG}]::VARIANT AS v")
    assert duck.read(query=f"SELECT v, [{LONG}::VARIANT] AS w FROM t") == [
        {"v": [LONG], "w": [LONG]}
    ]
    target = new_database("duckdb")
    assert "a DECIMAL as a DOUBLE" in failure(run(duck.reader(), target.writer()))
    ok(run(duck.reader(table=None, query="SELECT v::JSON AS v FROM t"), target.writer()))
    assert target.read() == [{"v": [LONG]}]


def test_a_list_of_floats_takes_a_bare_nan(duck):
    duck.sql("CREATE TABLE t (n INTEGER, v DOUBLE[], j JSON[])")
    text = 'n,v,j\n1,"[NaN, -Infinity, 1.5]",\n2,[NaN,\n3,,[NaN]\n'
    assert list(rejected(ok(duck.load(text, LENIENT)))) == [3, 4]
    assert duck.rows(columns="v::VARCHAR") == [("[nan, -inf, 1.5]",)]


def test_a_variant_does_not_turn_a_date_into_text(duck, new_database):
    target, day = new_database("duckdb"), "DATE '2026-01-01'"
    for value in (
        f"{day}::VARIANT",
        f"{{'a': {day}, 'b': '2026-01-01'}}::VARIANT",
        "{'n': 1.5, 'a.b': [{'c': uuid()}]}::VARIANT",
        "{'price': 1.50}::VARIANT",
        "{'v': [map {1: 'x'::BLOB::VARIANT}]}",
    ):
        report = run(duck.reader(table=None, query=f"SELECT {value} AS v"), target.writer())
        assert "cast the column to JSON" in failure(report)
    beside = f"SELECT {{'d': {day}, 'v': {{'n': [1.5e0], 'd': '2026-01-01'}}::VARIANT}} AS v"
    ok(run(duck.reader(table=None, query=beside), target.writer(table="beside")))
    duck.sql(f"CREATE TABLE t AS SELECT {day}::VARIANT AS v")
    target.sql("CREATE TABLE t (v VARIANT)", "CREATE TABLE j (v JSON)")
    assert "would arrive as text" in failure(run(duck.reader(), target.writer()))
    ok(run(duck.reader(), target.writer(table="j")))
    assert (target.rows(), target.rows("j")) == ([], [('"2026-01-01"',)])


_leaves = st.none() | st.decimals(-(10**19), 10**19, places=18).map("{:f}".format)
_records = st.lists(
    st.none() | st.fixed_dictionaries({"n": st.lists(_leaves, max_size=3), "t": st.text()}),
    max_size=3,
)


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(rows=st.lists(_records, min_size=1, max_size=5))
def test_any_nested_values_come_back(duck, rows):
    duck.sql("CREATE OR REPLACE TABLE t (v STRUCT(n DECIMAL(38,18)[], t VARCHAR)[])")
    levada_engine.write(pa.table({"v": list(map(json.dumps, rows))}), duck.url, table="t")
    for record in filter(None, itertools.chain(*rows)):
        record["n"] = [text and Decimal(text) for text in record["n"]]
    assert [row for (row,) in duck.sql("FROM t")] == rows
    assert levada_engine.read(duck.url, table="t").read_all()["v"].to_pylist() == rows
