"""What pandas, DuckDB and Spark store beside the plain types."""

import json

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import levada_engine
from tests.files.helper import failure, load


def extension(name, kind, said=""):
    metadata = {"ARROW:extension:name": kind, "ARROW:extension:metadata": said}
    return pa.field(name, pa.int64(), metadata=metadata)


def from_pandas(rows=2):
    fields = [extension(f, "pandas.period", json.dumps({"freq": f})) for f in ("M", "Q-DEC", "h")]
    index = {"kind": "range", "name": "id", "start": 101, "stop": 101 + rows, "step": 1}
    schema = pa.schema(fields, {"pandas": json.dumps({"index_columns": [index]})})
    return pa.table([[672, None], [224, -1], [1, -1]], schema=schema)


def test_the_index_and_periods_of_pandas_in_a_file_and_in_memory():
    pq.write_table(from_pandas(), "in.parq")
    levada_engine.write(from_pandas(), "out.jsonl")
    expected = [
        {"M": "2026-01", "Q-DEC": "2026Q1", "h": "1970-01-01 01:00", "id": 101},
        {"M": None, "Q-DEC": "1969Q4", "h": "1969-12-31 23:00", "id": 102},
    ]
    assert levada_engine.read("in.parq").read_all().to_pylist() == expected
    assert load("json", "out.jsonl").records == expected
    assert load("parquet", "in.parq", fields=["id"]).records == [{"id": 101}, {"id": 102}]


def test_an_index_of_other_rows_is_not_made_up():
    pq.write_table(from_pandas(rows=3), "in.parquet")
    loaded = load("parquet", "in.parquet")
    assert "id" not in loaded.records[0]
    assert "index=True" in loaded.remarks


def test_intervals():
    values = "interval '90 minutes' a, [interval '14 months 3 days 0.5 seconds', null] b"
    duckdb.connect().execute(f"copy (select {values}) to 'in.parquet'")
    assert load("parquet", "in.parquet").records == [{"a": "PT1H30M", "b": ["P1Y2M3DT0.5S", None]}]


def test_a_time_with_a_zone_says_that_it_is_in_utc():
    values = "'10:00:00+02'::timetz a, '10:00:00'::time b"
    duckdb.connect().execute(f"copy (select {values}) to 'in.parquet'")
    assert load("parquet", "in.parquet").records == [{"a": "08:00:00Z", "b": "10:00:00"}]


def test_an_interval_of_pandas_says_which_end_is_closed():
    ends = pa.array([{"left": 0, "right": 1}, None])
    field = extension("x", "pandas.interval", '{"closed": "left"}').with_type(ends.type)
    pq.write_table(pa.table([ends], schema=pa.schema([field])), "in.parquet")
    expected = [{"x": {"left": 0, "right": 1, "closed": "left"}}, {"x": None}]
    assert load("parquet", "in.parquet").records == expected


def test_the_infinity_of_duckdb():
    rows = "(values ('infinity'), ('2026-01-31'), ('-infinity'), (null)) t(x)"
    query = f"select x::date a, x::timestamp b from {rows}"
    duckdb.connect().execute(f"copy ({query}) to 'in.parquet'")
    assert [list(record.values()) for record in load("parquet", "in.parquet").records] == [
        ["infinity"] * 2,
        ["2026-01-31", "2026-01-31T00:00:00"],
        ["-infinity"] * 2,
        [None] * 2,
    ]


def test_an_unknown_type_stops_unless_it_is_left_out():
    schema = pa.schema([("id", pa.int64()), extension("x", "shop.money")])
    pq.write_table(pa.table([[1], [2]], schema=schema), "in.parquet")
    assert '"x" has the type shop.money' in failure(load, "parquet", "in.parquet")
    assert load("parquet", "in.parquet", exclude=["x"]).records == [{"id": 1}]


def test_int96_with_seven_digits_beside_the_year_9999():
    table = pa.table({"t": pa.array([123_456_700, 86_400 * 10**9], pa.timestamp("ns"))})
    plain = {"compression": "none", "use_dictionary": False, "store_schema": False}
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, **plain)
    with open("in.parquet", "r+b") as file:
        second_day, last_day = (day.to_bytes(4, "little") for day in (2_440_589, 5_373_484))
        file.seek(file.read().index(second_day))
        file.write(last_day)
    assert [record["t"] for record in load("parquet", "in.parquet").records] == [
        "1970-01-01T00:00:00.123456700",
        "9999-12-31T00:00:00.000000000",
    ]
