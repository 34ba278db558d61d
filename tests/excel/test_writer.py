import datetime as dt
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

import levada_engine
from levada.errors import JobError
from tests.excel.helper import book, job


def write(**columns):
    return levada_engine.write(pa.table(columns), "out.xlsx", overwrite=True)


def by_openpyxl():
    return [row[0] for row in openpyxl.load_workbook("out.xlsx").active.values][1:]


def by_calamine():
    sheet = CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    return [row[0] for row in sheet.to_python(empty_as_none=True)[1:]]


@pytest.mark.parametrize(
    "values",
    [
        [1, None, -999_999_999_999_999],
        [0.1 + 0.2, 1e300, -2.5],
        [True, None, False],
        [dt.datetime(2026, 3, 1, 9, 30, 1), dt.datetime(9999, 12, 31, 23, 59, 59, 999000)],
        [dt.time(0, 0), dt.time(23, 59, 59, 5000)],
        ["=1+1", "+1", "@a", "#N/A", "007", " a ", "", None, "<a&b>\"'", "a\r\nb\tc", "😀"],
        ["_x0041_", "_x005F_x0041_", "_x0041_x0042_"],
    ],
)
def test_values_come_back_through_two_other_readers(values):
    write(a=values)
    assert by_openpyxl() == by_calamine() == values


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text() | st.text("_x01F\x00\x01\r &\uffff"), min_size=1, max_size=40))
def test_any_text_comes_back(texts):
    write(a=texts)
    assert by_calamine() == texts
    assert len(by_openpyxl()) == len(texts)


def test_text_is_never_a_formula():
    write(**{"=A1": ["=1+1"]})
    assert [c.data_type for (c,) in openpyxl.load_workbook("out.xlsx").active] == ["s", "s"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10**15, 9007199254740993, 5], ["1000000000000000", "9007199254740993", 5]),
        ([Decimal("0.1234567890123456"), Decimal("1.5")], ["0.1234567890123456", 1.5]),
        ([float("nan"), float("-inf"), 1.0], ["nan", "-inf", 1]),
        ([dt.date(1900, 2, 28), dt.date(1900, 3, 1)], ["1900-02-28", dt.date(1900, 3, 1)]),
        ([dt.datetime(2026, 3, 1, 1, 2, 3, 4)], ["2026-03-01T01:02:03.000004"]),
    ],
)
def test_what_a_cell_would_change_is_written_as_text(values, expected):
    report = write(a=values)
    assert by_calamine() == expected
    assert "written as text" in " ".join(report.notes)


def test_an_instant_is_a_cell_that_shows_utc():
    write(a=[dt.datetime(2026, 3, 1, 12, tzinfo=dt.timezone(dt.timedelta(hours=2)))])
    cell = openpyxl.load_workbook("out.xlsx").active["A2"]
    assert (cell.value, cell.number_format[-5:]) == (dt.datetime(2026, 3, 1, 10), '"UTC"')
    instants = [dt.datetime(2026, 3, 1, microsecond=n, tzinfo=dt.UTC) for n in (0, 1, 1000)]
    write(a=instants, b=[instants[0]] * 3)
    back = levada_engine.read("out.xlsx").read_all().to_pydict()
    assert back == {"a": instants, "b": [instants[0]] * 3}


def test_nested_and_binary_values_are_text():
    write(a=[[1, 2]], b=[b"\xff"], c=[{"d": 1}])
    rows = list(openpyxl.load_workbook("out.xlsx", read_only=True).active.values)
    assert rows == [("a", "b", "c__d"), ("[1,2]", "/w==", 1)]


def test_the_header_is_bold_and_frozen_and_widths_fit():
    write(a=["x", "y" * 30], b=[1, 2], c=["z" * 500, None])
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert (sheet["A1"].font.b, sheet["A2"].font.b, sheet.freeze_panes) == (True, False, "A2")
    assert [sheet.column_dimensions[letter].width for letter in "ABC"] == [32, 10, 62]


def test_the_same_records_give_the_same_bytes(monkeypatch):
    write(a=list(range(50)))
    first = Path("out.xlsx").read_bytes()
    monkeypatch.setattr("levada_excel.book._SLICE_CELLS", 7)
    monkeypatch.setattr("time.time", lambda: 2e9)
    write(a=list(range(50)))
    assert Path("out.xlsx").read_bytes() == first


@pytest.mark.parametrize("text", ["x" * 32_768, "😀" * 16_384])
def test_a_text_past_the_cell_limit_is_not_cut(text):
    write(a=["é" * 32_767])
    with pytest.raises(levada_engine.RunFailed, match="32,767 characters, found 32,768"):
        write(a=["fine", text])
    assert by_calamine() == ["é" * 32_767]


def test_an_allowed_reject_leaves_no_gap():
    Path("in.csv").write_text(f"a\nx\n{'y' * 40_000}\nz\n")
    steps = [{"read": "csv", "path": "in.csv"}, {"write": "excel", "path": "out.xlsx"}]
    assert levada_engine.run({"steps": steps, "errors": {"max_rejects": 1}}).written == 2
    assert by_openpyxl() == ["x", "z"]


def test_the_row_limit_is_an_error():
    with pytest.raises(levada_engine.RunFailed, match="1,048,576 rows"):
        write(a=pa.nulls(1_048_576, pa.bool_()))
    assert list(Path().iterdir()) == []


def test_a_sheet_for_each_table_under_a_legal_name():
    book(**{"A" * 30 + "1": [["a"], [1]], "A" * 30 + "2": [["b"]]})
    target = {"write": "excel", "path": "out.xlsx", "sheet": "x {table}"}
    levada_engine.run(job(target=target, table_per_sheet=True))
    sheets = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook("out.xlsx")}
    assert sheets == {"x " + "A" * 29: [("a",), (1,)], "x " + "A" * 27 + "_2": [("b",)]}
    with pytest.raises(levada_engine.RunFailed, match="two tables"):
        levada_engine.run(job(target=target | {"sheet": "One"}, table_per_sheet=True))


@pytest.mark.parametrize("options", [{"sheet": "a/b"}, {"sheet": "history"}, {"path": "old.xls"}])
def test_bad_options(options):
    with pytest.raises(JobError, match=next(iter(options))):
        levada_engine.run(job(target={"write": "excel", "path": "out.xlsx"} | options))
