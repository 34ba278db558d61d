"""Division, numbers and dates among stray text, and the size of batches."""

import json
import random
from decimal import ROUND_HALF_UP, Decimal

import pyarrow as pa
import pytest

from levada.errors import LevadaError
from levada_transform import explode, lookup, sizes
from tests.transform.jobs import Run, source, step


def test_division_is_exact_or_has_fifteen_digits():
    expected = {
        "big / 100": "123456789012345.6789",
        "big / (b * 25)": "123456789012345.6789",
        "round(1.005 / 1, 2)": "1.01",
        "round(1.005::double, 2)": "1.01",
        "floor(9007199254740993)": "9007199254740993",
        "a / b": "2.5",
        "a / 3": "3.33333333333333",
        "big / 7": "1763668414462081.1271",
        "a / 3 * 3": "10",
        "a / (b / 3)": "7.5",
        "a * (1 + b / 100) * (1 - a / 100)": "9.3600",
        "(a / 3 + 1) * (b / 3 + 1) > 10": "true",
    }
    columns = {f"c{n}": sql for n, sql in enumerate(expected)}
    run = Run("a,b,big\n10,4,12345678901234567.89\n", step("derive", columns=columns))
    assert run.lines[1].split(",")[3:] == list(expected.values())


def test_numbers_and_spans_that_are_text_in_sql_go_by_value():
    pick = random.Random(3).randint
    texts = [f"{pick(-9, 9)}.{pick(0, 999)}e{pick(-30, 30):+03}" for _ in range(200)]
    texts += ["0", "0.050", "0.05", "-1", "-1.5", f"{10**40 + 1}", f"{10**40}"]
    content, values = "v,n\n" + "".join(f"{t},1\n" for t in [*texts, ""]), [*map(Decimal, texts)]

    def found(query, content=content):
        return Run(content, step("sql", query=query)).lines[1:]

    assert [Decimal(each[:-2]) for each in found("from a order by v")[:-1]] == sorted(values)
    totals = "max(v), count(distinct v), count_if(v < 0.05), count_if(v in (-1.50, 0))"
    expected = [max(values), len({*values}), sum(v < Decimal("0.05") for v in values), 2]
    assert [*map(Decimal, found(f"select {totals} from a")[0].split(","))] == expected
    spans = pa.table({"d": pa.array([10**10, 9 * 10**9, -1], "duration[ns]"), "n": [3, 2, 1]})
    assert found("select n from a order by d", spans) == ["1", "2", "3"]


def test_json_functions_round_no_number():
    content = '{"t":[12345678901234567.89],"f":[0.10000000000000001,"0.1234567890123456789"]}\n'
    query = "select any_value(t) t, max(json_array_length(t)) n from a"
    run = Run(content, step("sql", query=query), to="jsonl")
    assert run.text == '{"t":[12345678901234567.89],"n":1}\n'
    assert Run(content, step("derive", columns={"f": "f ->> 0"})).lines[1].endswith(",0.1")
    for sql in ("t ->> 0", "t::decimal(38, 2)[]", "[t]", "t[0]"):
        with pytest.raises(LevadaError, match="would round"):
            Run(content, step("derive", columns={"x": sql}))


def test_rounded_quotients_agree_with_python():
    pick = random.Random(1).randint
    rows = [(Decimal(pick(-(10**9), 10**9)) / 100, Decimal(pick(1, 400)) / 8) for _ in range(2000)]
    content = "a,b\n" + "".join(f"{a},{b}\n" for a, b in rows)
    columns = {"q": "round(a / b, 2)", "wide": f"round(a * {10**10} / b / {10**10}, 2)"}
    found = Run(content, step("derive", columns=columns), to="parquet").table
    expected = [(a / b).quantize(Decimal("0.01"), ROUND_HALF_UP) for a, b in rows]
    assert found["q"].to_pylist() == found["wide"].to_pylist() == expected


def test_division_by_zero_is_a_reject_unless_it_is_guarded():
    content = "a,b\n" + "1,0\n4,2\n" * 30
    run = Run(content, step("derive", columns={"q": "a / b", "f": "a::double / (b - 2)"}))
    assert not run.lines[1:]
    assert run.reasons == {
        line: f"{'a::double / (b - 2)' if line % 2 else 'a / b'}: Division by zero"
        for line in range(2, 62)
    }
    run = Run(content, step("filter", where="a / b > 1 and b <> 0"), max_rejects=0)
    assert run.lines[1:] == ["4,2"] * 30


def test_quotients_in_a_query():
    query = (
        "with t as (select a / b r from a) select r * r > 100, r / 3 * 100 from t "
        "group by r / 3, r having sum(r) / count(*) > 1"
    )
    assert Run("a,b\n100,3\n1,3\n", step("sql", query=query)).lines[1:] == ["true,1111.11111111111"]


@pytest.mark.parametrize(
    ("cells", "ten"),
    [
        (["9", "N/A", "100", "10.0"], "10"),
        (['"9,5"', '""', '"1.000,5"', '"10,0"'], "10"),
        (
            ["2026-01-01T12:00+05:00", "-", "2026-01-01T11:00Z", "2026-01-01 10:00Z"],
            "2026-01-01T10:00:00Z",
        ),
    ],
)
def test_a_stray_does_not_make_text_of_values(cells, ten):
    content = "k,u\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells))
    run = Run(
        source("b", f"u,found\n{ten},true\n"),
        source("a", content),
        step("lookup", with_="b", keys=["u"]),
        step("derive", columns={"equal": "u = ${ten}", "more": "u > ${ten}", "one": "1"}),
        step("sql", query="select *, rank() over (order by u desc) n from derive order by u"),
        to="jsonl",
        params={"ten": ten},
    )
    assert [(r["k"], r["found"], r["equal"], r["more"], r["n"]) for r in run.records] == [
        (0, None, False, False, 3),
        (3, True, True, False, 2),
        (2, None, False, True, 1),
        (1, None, False, None, 4),
    ]


def test_dedupe_goes_by_value_however_late_the_values_come():
    for name, rows in enumerate(["1,N/A\n", "1.0,9\nn/a,1\n", "1.00,10\n"]):
        source(str(name), f"k,u\n{rows}")
    files = {"name": "a", "read": "csv", "path": "[012].csv", "header": True}
    run = Run(files, step("dedupe", keys=["k"], order_by="u desc"))
    assert run.lines[1:] == ["n/a,1", "1.00,10"]


def test_codes_and_declared_text_stay_text():
    content = "v,u\n1.1,9\n1.10,N/A\n1.1.1,10\n"
    steps = step("dedupe", keys=["v"]), step("sql", query="select u from dedupe order by u")
    assert Run(source("a", content, types={"u": "text"}), *steps).lines[1:] == ["10", "9", "N/A"]


def test_values_that_cannot_be_read_stop_the_run():
    content = "d,e\n31/01/2026,01/02/2026\nN/A,02/01/2026\n"
    with pytest.raises(LevadaError, match=r'"N/A" among its dates.*`null_values`'):
        Run(content, step("dedupe", keys=["e"], order_by="d desc"))
    with pytest.raises(LevadaError, match="`date_format`"):
        Run(
            source("b", "e\n2026-02-01\n"),
            source("a", content),
            step("lookup", with_="b", keys=["e"]),
        )


@pytest.mark.parametrize("how", ["explode", "in memory", "on disk"])
def test_repeated_values_come_in_small_batches(how, monkeypatch):
    module, seen, wide = explode if how == "explode" else lookup, [], "x" * 100_000
    with_columns = module.with_columns
    monkeypatch.setattr(
        module, "with_columns", lambda *a: seen.append(with_columns(*a)) or seen[-1]
    )
    monkeypatch.setattr(lookup, "MEMORY_ROWS", -1 if how == "on disk" else 9)
    last = step("derive", columns={"wide": "strlen(wide)"})
    if how == "explode":
        steps = [pa.table({"wide": [wide], "n": [[*range(150)]]}), step("explode", field="n")]
    else:
        table = source("b", pa.table({"k": [1, 2], "wide": [wide, ""]}))
        records = source("a", pa.table({"k": [1] * 150, "n": range(150)}))
        steps = [table, records, step("lookup", with_="b", keys=["k"])]
    found = Run(*steps, last, to="jsonl").records
    assert [(record["n"], record["wide"]) for record in found] == [
        (n, len(wide)) for n in range(150)
    ]
    assert max(batch.nbytes for batch in seen) < 2 * sizes.BATCH_BYTES


def test_a_quotient_is_never_a_float_and_never_vanishes():
    columns = {"p": "(a / b + 1) * (9 / b - 1)", "q": "a / c"}
    content = f"a,b,c\n-24691357802,4,1\n1,2,{10**20}\n0,1,{10**20}\n"
    run = Run(content, step("derive", columns=columns))
    assert [line.split(",")[3:] for line in run.lines[1:]] == [
        ["-7716049311.875", "-24691357802"],
        ["8", "0"],
    ]
    assert "too small" in run.reasons[3]


def _strings(kind, cells):
    if kind == "json":
        return "".join(json.dumps({"k": 1, "u": cell}) + "\n" for cell in cells)
    table = pa.table({"k": [1] * len(cells), "u": cells})
    return table if kind == "parquet" else "k,u\n" + "".join(f"1,{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("kind", "cells", "highest"),
    [
        ("json", ["9", "10"], "10"),
        ("json", ["9", "10", "007"], "9"),
        ("parquet", ["9", "N/A", "10"], "10"),
        ("csv", ["9", "10", *["pending"] * 1500], "10"),
        ("csv", ["9", "10", *(f"x{n}" for n in range(9))], "x8"),
        ("csv", [*map(str, range(200)), *("x" * n for n in range(1, 150))], None),
    ],
)
def test_evidence_decides_whether_text_is_numbers(kind, cells, highest):
    steps = _strings(kind, cells), step("dedupe", keys=["k"], order_by="u desc")
    if highest:
        assert Run(*steps).lines[1:] == [f"1,{highest}"]
    else:
        with pytest.raises(LevadaError, match="both numbers and many other texts"):
            Run(*steps)


@pytest.mark.parametrize(
    "merging",
    [
        step("sql", query="select u as v, count(*) from a group by v"),
        step("sql", query="select distinct * from a"),
        step("sql", query="select 1 from a join a b using (u)"),
        step("dedupe", keys=["u"]),
    ],
)
def test_two_spellings_of_a_number_are_not_taken_for_two_keys(merging):
    with pytest.raises(LevadaError, match=r'"10" and "10.0" may be one number'):
        Run(_strings("json", ["10", "N/A", "10.0"]), merging)
    assert len(Run(_strings("json", ["9", "N/A", "10.0"]), merging).lines) == 4


def test_the_first_rows_of_a_column_do_not_decide():
    words = ["".join(chr(97 + int(digit)) for digit in f"{n:03}") for n in range(1000)]
    highest = step("dedupe", keys=["k"], order_by="u desc")
    assert Run(_strings("csv", [*["late"] * 60_000, "9", "10"]), highest).lines[1:] == ["1,10"]
    with pytest.raises(LevadaError, match="both numbers and many other texts"):
        Run(_strings("csv", [*words, *map(str, range(2000))]), highest)


def test_a_derived_field_keeps_its_values_among_strays():
    columns = {"copy": "u", "bare": "left(u, 3)", "a": "copy > '9'", "b": "bare > '9'"}
    run = Run(_strings("csv", ["10", "N/A", "9"]), step("derive", columns=columns), to="jsonl")
    assert [(r["a"], r["b"]) for r in run.records] == [(True, True), (None, None), (False, False)]


def test_text_functions_do_not_make_text_of_values():
    content = _strings("csv", ["10", "N/A", "9", "10.0"])
    query = "select max(upper(u)), min(nullif(u, 'N/A')), min(coalesce(u, '0')) from a"
    assert Run(content, step("sql", query=query)).lines[1:] == ["10,9,9"]
    for query in (
        "select lower(u), count(*) from a group by all",
        "select coalesce(u, '') from a group by 1",
        "select distinct replace(u, 'N/A', '') from a",
        "select count(distinct case when k = 1 then u end) from a",
    ):
        with pytest.raises(LevadaError, match=r'"10" and "10.0" may be one number'):
            Run(content, step("sql", query=query))
    with pytest.raises(LevadaError, match='"N/A" among its numbers'):
        Run(content, step("sql", query="select * from a order by replace(u, 'N/A', '0')"))
    assert len(Run(content, step("sql", query="select distinct lower(u::text) from a")).lines) == 5


@pytest.mark.parametrize(
    ("cells", "highest"),
    [
        (["9:00", "10:00", "N/A"], "10:00"),
        (["12:30 PM", "1:00:05 p.m.", "1:00 PM", "12:59 AM"], "1:00:05 p.m."),
        (["9:00", "10:00:30"], None),
        (["-9,5 %", "-10 %", "#DIV/0!"], "-9,5 %"),
        (["+9", "+10", "-3"], "+10"),
        (["+9,500", "-3"], None),
        (["40-47-84", "20-00-00", "09-01-28"], "40-47-84"),
        (["12/31/2025", "01/15/2026"], None),
        (["2026-01-01T10:00+05:00", "2026-01-01T06:00"], None),
        (["2026-10-25T02:30+02:00", "2026-10-25T02:10+01:00"], "2026-10-25T02:10+01:00"),
        (["2026-01-01T09:00", "2026-01-01 10:00"], "2026-01-01 10:00"),
        (["09:00", "10:00:30"], "10:00:30"),
        (["2025/12/31", "2026/01/15"], "2026/01/15"),
        (["+351234", "+4912"], "+4912"),
    ],
)
def test_text_is_not_ordered_otherwise_than_the_values_that_it_spells(cells, highest):
    table = pa.table({"k": [1] * len(cells), "v": cells})
    steps = [step("filter", where="v <> '1:00'"), step("dedupe", keys=["k"], order_by="v desc")]
    if highest:
        assert Run(table, *steps, to="jsonl").records == [{"k": 1, "v": highest}]
    else:
        with pytest.raises(LevadaError, match=r'order_by: "v" is text that spells'):
            Run(table, *steps)


@pytest.mark.parametrize(
    ("marks", "expected"),
    [((None, None), ["1.234", "2.5"]), ((",", "."), [1234, 2.5]), ((",", None), [1234, 2.5])],
)
def test_one_source_does_not_give_its_decimal_mark_to_another(marks, expected):
    a = source("a", "id;v\n1;1.234\n", decimal=marks[0])
    b = source("b", "id,v\n2,2.5\n", decimal=marks[1])
    records = Run(a, b, step("union", from_=["a", "b"]), to="jsonl").records
    assert records == [{"id": n, "v": v} for n, v in enumerate(expected, 1)]


@pytest.mark.parametrize(
    ("cells", "where", "kept"),
    [
        ("9:00 10:00 17:30", "v between '09:30' and '5:00 PM'", ["10:00"]),
        ("08:00 10:00", "v > '9:00' and v < '11' and greatest(v, v) = v", ["10:00"]),
        ("9% 10% 100%", "coalesce(v, '0%') > '9.5' and v < '99%'", ["10%"]),
        ("07:00 10:00 ", "coalesce(v, '') < '9:00'", ["07:00", ""]),
        ("7:00 10:00 ", "ifnull(v, 'it''s open') > '9:00'", ["10:00", ""]),
    ],
)
def test_times_and_percentages_are_compared_by_value(cells, where, kept):
    content = "k,v\n" + "".join(f"k,{cell}\n" for cell in cells.split(" "))
    assert [line[2:] for line in Run(content, step("filter", where=where)).lines[1:]] == kept


def test_one_source_does_not_settle_the_dates_or_numbers_of_another():
    a = source("a", 'd,n,stray\n01/02/2026,"1,234",01/02/2026\n03/04/2026,"2,345",N/A\n')
    b = source("b", 'd,n,stray\n31/12/2026,"2,5",31/12/2026\n')
    both = a, b, step("union", from_=["a", "b"])
    first = {"d": "01/02/2026", "n": "1,234", "stray": "01/02/2026"}
    assert Run(*both, to="jsonl").records[0] == first
    assert Run(*both, step("cast", types={"stray": "date"}), to="jsonl").report.written == 1
    with pytest.raises(LevadaError, match="leaves it text"):
        Run(*both, step("filter", where="n > '2'"))


def test_a_number_made_text_has_its_own_places():
    content = "k,v\na,1.1\nb,1.10\nc,2\nd,\n"
    run = Run(content, step("derive", columns={"t": "v::text", "u": "concat(k || v, '/', v)"}))
    assert run.lines[1:] == ["a,1.1,1.1,a1.1/1.1", "b,1.10,1.10,b1.10/1.10", "c,2,2,c2/2", "d,,,/"]
    nested = '{"o":{"v":1.1}}\n{"o":{"v":1.25}}\n'
    assert Run(nested, step("filter", where="o.v::text = '1.1'")).lines[1:] == ["1.1"]
    for query, first in {
        "select *, y.v || '' from a x join a y using (k) order by all": "a,1.1,1.1,1.1",
        "select v::text as v, count(*) from a group by 1 order by v": "1.1,1",
        "select v::text from a group by v order by v": "1.10",
    }.items():
        assert Run(content, step("sql", query=query)).lines[1] == first


@pytest.mark.parametrize("ticks", [1, 2**62])
def test_files_with_other_units_take_the_finer_one_if_it_has_room(ticks):
    def table(unit, ticks):
        time = pa.time32(unit) if unit == "ms" else pa.time64(unit)
        moments = pa.array([[1]], pa.list_(pa.timestamp(unit)))
        return pa.table(
            [pa.array([1], time), pa.array([ticks], pa.duration(unit)), moments], [*"tdm"]
        )

    reader = source("in1", table("ms", ticks)) | {"path": "in*.parquet"}
    source("in2", table("us", 1))
    found = Run(reader, to="parquet").table
    assert found["t"].cast("int64").to_pylist() == [1000, 1]
    assert found["m"].type.value_type == pa.timestamp("us")
    if ticks == 1:
        assert found["d"].cast("int64").to_pylist() == [1000, 1]
    else:
        assert found["d"].to_pylist() == ["PT4611686018427387.904S", "PT0.000001S"]
