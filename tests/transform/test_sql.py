import datetime as dt
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from levada.errors import LevadaError
from levada_engine import RunFailed
from levada_transform import database
from tests.transform.jobs import NESTED, SPELLINGS, Run, source, step


def sql(query, content=SPELLINGS, other=None, **options):
    others = [source("b", other)] if other else []
    names = ["a", "b"] if other else ["a"]
    return Run(content, *others, step("sql", from_=names, query=query), **options)


@pytest.mark.parametrize(
    "query",
    [
        "select * from a order by id;",
        "from a order by all",
        "select distinct * from a order by id",
        "select id, code, price, ok, day, seen, x.note from a x order by 1",
        "with w as (select * from a where id > 0) select * from w",
        "select * exclude (r) from (select *, rank() over (order by price) r from a) order by r",
        "select distinct on (id) * from a order by id",
        "select x.* from a x join a y on x.id = y.id order by y.price",
        "select * from a semi join (select id from a group by id) using (id) order by id",
        "select a.* from a, (select 1 n union select 1) where id in (select id from a) order by 1",
    ],
)
def test_columns_that_are_passed_on_keep_their_source_form(query):
    assert sql(query).text == SPELLINGS


def test_nested_json_survives_a_sort():
    query = "select * from a order by address__city desc nulls first, address.geo.lat"
    assert sql(query, NESTED, to="jsonl").lines == NESTED.splitlines()[::-1]
    run = sql("select address.geo.lat, address__city from a limit 1", NESTED)
    assert run.text == "lat,address__city\n1.50,Faro\n"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select count(*) n, max(p) p from (select distinct * from a)", "n,p\n2,2.00\n"),
        ("select distinct k, p * 2 d from a order by p * 2", "k,d\nx,3.00\ny,4.00\n"),
        (
            "select k, sum(p) s, count(*) n from a group by all order by k",
            "k,s,n\nx,3.00,2\ny,2.00,1\n",
        ),
        ("select count(*) n from a", "n\n3\n"),
        (
            "select * replace (p + 1 as p), p as q from a order by 3 desc limit 1",
            "k,p,q\ny,3.00,2\n",
        ),
        ("select max(columns(*)) from a", "k,p\ny,2.00\n"),
        ("select a.k, a from a limit 1", "k,a__k,a__p\nx,x,1.50\n"),
        ("select unnest({'u': 1, 'v': 2}), p from a limit 1", "u,v,p\n1,2,1.50\n"),
        ("select k from a union select 'z' order by 1", "k\nx\ny\nz\n"),
    ],
)
def test_queries_never_see_what_carries_the_source_form(query, expected):
    assert sql(query, "k,p\nx,1.5\nx,1.50\ny,2\n").text == expected


def test_joins():
    a, b = "id,p\n1,1.5\n2,2.25\n", '{"id":2,"p":{"q":1}}\n{"id":3,"p":null}\n'
    assert sql("from a full join b using (id) order by id", a, b, to="jsonl").lines == [
        '{"id":1,"p":1.5,"p_2":null}',
        '{"id":2,"p":2.25,"p_2":{"q":1}}',
        '{"id":3,"p":null,"p_2":null}',
    ]


def test_text_joins_only_the_number_that_it_spells():
    a, b = "id\n007\n7\n7.4\nx\n", '{"id":7}\n'
    assert sql("select a.id from a join b on a.id = b.id", a, b).text == "id\n7\n"
    with pytest.raises(LevadaError, match='"id" is text or JSON and meets a number'):
        sql("from a join b using (id)", a, b)


def test_sums_are_exact_and_narrow():
    assert sql("select sum(id) s from a", to="parquet").table["s"].type == pa.int64()
    assert sql("select sum(n) s from a", f"n\n{2**63 - 1}\n{2**63 - 1}\n").lines[1] == str(
        2**64 - 2
    )


def test_native_values_are_carried_bit_for_bit():
    table = pa.table(
        {
            "id": pa.array([1, 2, 3], pa.uint8()),
            "wide": pa.array([Decimal("1" * 50 + ".5"), None, 1], pa.decimal256(60, 1)),
            "small": pa.array([Decimal("1.50"), None, 1], pa.decimal128(5, 2)),
            "span": pa.array([1234567891, None, 1], pa.duration("ns")),
            "zoned": pa.array([1, None, 2], pa.timestamp("ms", "Asia/Tokyo")),
            "map": pa.array([[("a", 1), ("b", 2)], None, []], pa.map_(pa.string(), pa.int8())),
            "days": [[{"d": dt.date(2026, 1, 1), "D": 1}], None, [None]],
            "bytes": pa.array([b"\0\xff", None, b"ab"], pa.binary(2)),
        }
    )
    expected = Run(table, to="parquet").table
    assert sql("from a order by id desc", table, to="parquet").table.equals(
        expected.take([2, 1, 0])
    )


def test_later_rejects_name_the_source_line():
    run = Run(
        SPELLINGS, step("sql", query="from a order by id desc"), step("validate", required=["ok"])
    )
    assert list(run.reasons) == [4]


def test_a_sort_of_many_batches_is_in_order():
    numbers = random.Random(1).sample(range(200_000), 200_000)
    run = sql("from a order by n", pa.table({"n": numbers}), to="parquet")
    assert run.table["n"].to_pylist() == sorted(numbers)


def test_columns_without_values_fit_any_use():
    query = "select year(x) y, sum(v) s from (select day x, qty v from a) group by all"
    assert sql(query, "id,qty,day\n1,,\n").text == 'y,"s"\n,\n'


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select prise from a", 'no field "prise". Did you mean "price"'),
        ("select a.prise from a", 'no field "prise"'),
        ("from b", '"b" is not a step in `from`'),
        ("from 'a.csv'", "is not a step"),
        ("from read_text('a.csv')", "no access to files"),
        ("from query('select 1')", "not allowed"),
        ("copy a to 'copy.csv'", "one SELECT"),
        ("attach 'other.db'", "one SELECT"),
        ("select 1; select 2", "one SELECT"),
    ],
)
def test_bad_queries_are_refused(query, message):
    with pytest.raises(LevadaError, match=message):
        sql(query)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select note::int from a", "Could not convert"),
        ("select 'infinity'::date d", "infinite date"),
    ],
)
def test_a_failing_query_writes_nothing(query, message, tmp_path):
    with pytest.raises(RunFailed, match=message):
        sql(query)
    assert not (tmp_path / "out.csv").exists()


def test_the_database_itself_is_sealed(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    with database.sealed_connection() as connection:
        for statement in (
            "FROM 'a.csv'",
            "COPY (SELECT 1) TO 'b.csv'",
            "SET enable_external_access = true",
        ):
            with pytest.raises(duckdb.Error, match=r"disabled|locked"):
                connection.execute(statement)


def test_exactness_reaches_unions_and_groups():
    query = "select sum(p) p from a union all select sum(p) * 0.95 from a order by p"
    assert sql(query, "p\n1.25\n").text == "p\n1.1875\n1.2500\n"
    query = "select code = 7 as is, count(*) n from a group by code = 7 order by 1"
    assert sql(query).text == "is,n\nfalse,1\ntrue,1\n,1\n"


def test_a_source_without_records_or_header_can_be_joined():
    query = "select name, count(qty) n from b left join a o on o.owner = b.id group by name"
    assert sql(query, "", "id,name\n1,x\n").text == "name,n\nx,0\n"
    assert sql("from a join b using (id) order by day", "", "id\n1\n").report.written == 0


def test_a_query_that_runs_out_of_memory_gets_more(monkeypatch):
    monkeypatch.setattr(database, "MEMORY_LIMITS_MB", (5, 200))
    run = sql("select len(list(i + id)) n from a, range(1000000) r(i)")
    assert run.text == "n\n3000000\n"
    assert "trying again with 200 MB" in run.report.warnings[0]


def test_a_with_may_have_the_name_of_a_step():
    assert sql("with a as (select id from a where id = 2) from A").text == "id\n2\n"
