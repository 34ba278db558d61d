import json
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from levada.errors import LevadaError
from tests.transform.jobs import NESTED, SPELLINGS, Run, source, step


def ids(content, where, **options):
    run = Run(content, step("filter", where=where), step("select", fields=["id"]), **options)
    return list(map(int, run.lines[1:]))


def derived(content, expression):
    columns = {"new": expression}
    run = Run(content, step("derive", columns=columns), to="parquet")
    return run.table["new"].to_pylist()


def test_named_and_unnamed_columns_keep_their_source_form():
    where = "id > 0 or price > 0 or ok or day > date '2020-01-01' or seen < now()"
    assert Run(SPELLINGS, step("filter", where=where)).text == SPELLINGS
    assert (
        Run(NESTED, step("filter", where="address.city = 'x' or true"), to="jsonl").text == NESTED
    )


def test_null_is_filtered_and_counted():
    run = Run(SPELLINGS, step("filter", where="ok"))
    assert (run.report.read, run.report.written, run.report.filtered) == (3, 1, 2)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("code = 7", [2]),
        ("trim(code) in (7, 8)", [2]),
        ("code <> 7", [1]),
        ("code = '007'", [1]),
        ("id = '2.4'", []),
        ("id >= '2.4'", [3]),
        ("id between '0.6' and '1.6'", [1]),
        ("id = '002' or id = 'x'", []),
        ("price = '1.5'", [1]),
        ("coalesce(case code when 7 then true end, false)", [2]),
        ("day >= '2026-12-31 12:00:00'", []),
        ("seen::timestamp < '2026-01-01T09:00:00+02:00'", []),
        ("id * '1.5' = 3 and id + '0.5' = 2.5", [2]),
        ("greatest(id, '2.5') = 2.5", [1, 2]),
        ("month(day) = 12", [1]),
        ("seen > '2026-01-01 08:00:00.123456'", [1]),
        ("NOTE.trim() = 'x' -- a comment", [1]),
    ],
)
def test_comparisons_are_exact(where, expected):
    assert ids(SPELLINGS, where) == expected


@pytest.mark.parametrize(
    "where",
    [
        "address__city = 'Faro'",
        "address.city = 'Faro'",
        "address.geo.lat > 1",
        "address is not null and json_array_length(tags) > 0",
        "(tags ->> 0) = 'a'",
    ],
)
def test_nested_values(where):
    assert ids(NESTED, where) == [1]


def test_parameters_are_values():
    assert ids(SPELLINGS, "code = ${c}", params={"c": "x' or '1'='1"}) == []
    assert ids(SPELLINGS, "id >= ${n}", params={"n": "2.4"}) == [3]
    assert ids(SPELLINGS, "price > ${n} and id < ${n} + 1", params={"n": 2}) == [2]


def test_a_lone_parameter_is_a_value_too():
    run = Run("id\n1\n", step("derive", columns={"day": "${day}"}), params={"day": "2026-01-01"})
    assert run.text == "id,day\n1,2026-01-01\n"


def test_names_that_differ_in_case():
    assert ids("Id,id\n2,1\n1,2\n", "id = 1") == [1]
    assert ids('{"id":1,"o":{"A":1,"a":2}}\n', "o.a = 2") == [1]
    with pytest.raises(LevadaError, match="cannot tell"):
        ids("Id,id\n2,1\n", "id = Id")


def test_derive_adds_replaces_copies_and_chains():
    columns = {"id": "id * 10", "copy": "price", "total": "id * price", "more": "total + 1"}
    run = Run("id,price\n1,1.5\n2,2.25\n", step("derive", columns=columns))
    assert (
        run.text == "id,price,copy,total,more\n10,1.5,1.5,15.00,16.00\n20,2.25,2.25,45.00,46.00\n"
    )


def test_no_digit_is_lost():
    assert derived("p\n123456789.1234\n", "p * p") == [Decimal("123456789.1234") ** 2]
    assert derived("p\n1.25\n\n", "coalesce(null, p, 1.005) + 0.001")[0] == Decimal("1.251")
    assert derived("n\n9007199254740993\n", "n + 2") == [9007199254740995]
    assert derived("n\n1\n", f"{2**127 - 2}::hugeint + n") == [str(2**127 - 1)]
    assert derived(f"n\n{'9' * 50}\n", "n || ''") == ["9" * 50]
    run = Run(SPELLINGS, step("derive", columns={"t": "coalesce(seen, seen)"}))
    assert run.lines[1].endswith(",2026-01-01T08:00:00.123456789Z")


def test_a_value_that_an_expression_fails_on_is_a_reject():
    run = Run("n,d\n6,2\n1,0\n8,4\n", step("derive", columns={"m": "n + 1", "q": "n // d"}))
    assert run.text == "n,d,m,q\n6,2,7,3\n8,4,9,2\n"
    assert list(run.reasons) == [3]
    assert run.reasons[3].startswith("n // d: Division by zero")


@pytest.mark.parametrize(
    "expression",
    [
        "x > 1",
        "upper(x)",
        "year(x) + month(y)",
        "x + interval 1 day > y",
        "x.city",
        "x - y > interval 1 day",
    ],
)
def test_a_column_without_values_fits_any_use(expression):
    assert derived("id,x,y\n1,,\n", expression) == [None]


def test_time_is_the_run_s_and_in_utc(levada, tmp_path):
    columns = {"hour": "hour(seen)", "today": "current_date", "now": "now()"}
    steps = [
        source("a", SPELLINGS),
        step("derive", columns=columns),
        {"write": "csv", "path": "o.csv"},
    ]
    (tmp_path / "job.json").write_text(json.dumps({"steps": steps}))
    levada("run", "job.json", "--now", "2030-01-01T23:00:00Z", env={"TZ": "Asia/Tokyo"})
    assert ",8,2030-01-01,2030-01-01T23:00:00Z\n" in (tmp_path / "o.csv").read_text()


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("prise > 1", 'no field "prise". Did you mean "price"'),
        ("id >", "syntax error"),
        ("id", "true or false"),
        ("code > 1", "a `cast` step"),
        ("nope(id)", "nope does not exist"),
        ("sum(id) > 1", "one record at a time"),
        ("row_number() over () = 1", "one record at a time"),
        ("unnest([true, false])", "one record at a time"),
        ("id = (select max(id) from _levada_rows)", "one record at a time"),
        ("true), (false", "one expression"),
        ("true); select (1", "one SELECT"),
        ("_levada_position > 0", "no field"),
        ("user = 'ana'", 'no field "user"'),
        ("id = ?", "as \\${name}"),
        ("exists (from read_csv('a.csv'))", "no access to files"),
        ("code in (select 7)", "Cannot compare"),
    ],
)
def test_bad_expressions_are_refused(where, message):
    with pytest.raises(LevadaError, match=message):
        Run(SPELLINGS, step("filter", where=where))


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.integers(-(2**40), 2**40), st.decimals(-(10**9), 10**9, places=4)), min_size=1
    )
)
def test_arithmetic_agrees_with_python(rows):
    content = "n,p\n" + "".join(f"{n},{p}\n" for n, p in rows)
    assert derived(content, "n * p - p") == [n * p - p for n, p in rows]


@pytest.mark.parametrize(
    "expression",
    [
        "case when n = 0 then n * p else n * p * 0.95 end",
        "least(n * p, n * p * 0.95)",
        "coalesce(nullif(n * p, 1.25), 1.1875)",
        "if(n = 0, 0, ifnull(n * p * 0.95, n * p))",
    ],
)
def test_the_finer_of_two_decimals_is_not_rounded(expression):
    assert derived("n,p\n1,1.25\n", expression) == [Decimal("1.1875")]


def test_numbers_in_parameters_are_exact_also_in_long_lists():
    params = {"rate": 0.1, "wanted": [n + 0.1 for n in range(300)]}
    steps = step("filter", where="p in (${wanted})"), step("derive", columns={"x": "p * ${rate}"})
    assert Run("p\n0.1\n0.2\n", *steps, params=params).text == "p,x\n0.1,0.01\n"


def test_a_sum_of_too_many_terms_is_explained():
    with pytest.raises(LevadaError, match="Compute it in parts"):
        Run("p\n1\n", step("derive", columns={"x": "+".join("p" * 100)}))


def test_a_path_replaces_the_nested_field():
    masked = step("derive", columns={"user.email": "left(user.email, 1)", "v1.2": "user.email"})
    run = Run('{"user":{"id":1,"email":"ana@example.org"}}\n', masked)
    assert run.lines == ["user__id,user__email,v1.2", "1,a,a"]
