import datetime as dt
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import xlwt
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl.utils.datetime import CALENDAR_MAC_1904

import levada_engine
from tests.excel.helper import book, column, failure, raw_book, read, records, with_part


def one_column(*values, **more):
    return book([["a"], *([value] for value in values)], **more)


def typed():
    return levada_engine.read("in.xlsx").read_all()


def numbers(*stored):
    rows = (f'<row r="{n}"><c r="A{n}"><v>{v}</v></c></row>' for n, v in enumerate(stored, 2))
    raw_book("".join(rows))


def test_each_kind_of_cell_has_its_type():
    day, moment = dt.date(2026, 3, 1), dt.datetime(2026, 3, 1, 9, 30, 0, 250000)
    row = [1, 1.5, True, "x", day, moment, dt.time(9, 30), dt.timedelta(hours=30)]
    book([list("abcdefgh"), row])
    table = typed()
    assert list(table.to_pylist()[0].values()) == row
    assert table.schema.types[:2] == [pa.int64(), pa.decimal128(18, 1)]


def test_numbers_have_fifteen_digits_and_whole_ones_are_integers():
    numbers(
        "0.30000000000000004", "0.33333333333333331", "2.9999999999999996", "1E-7", "-0", "1E20"
    )
    expected = ["0.3", "0.333333333333333", "3", "0.0000001", "0", "1" + "0" * 20]
    assert column() == list(map(Decimal, expected))
    numbers("2.9999999999999996", "123456789012345", "4.0")
    assert typed()["a"].type == pa.int64()
    assert column() == [3, 123456789012345, 4]


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.lists(st.floats(-1e14, 1e14).filter(lambda x: abs(x) > 1e-20), min_size=1, max_size=40))
def test_any_number_is_read_as_excel_shows_it(values):
    numbers(*(f"{value:.17g}" for value in values))
    assert column() == [Decimal(f"{value:.15g}") for value in values]


def test_a_stored_integer_keeps_digits_that_a_float_lacks():
    numbers("9007199254740993", "1.2345678901234501E+19", "1")
    assert column() == [9007199254740993, 12345678901234500000, 1]


def test_text_stays_text_until_a_type_is_declared():
    book([["a", "b", "c"], ["007", "2026-03-01", "1.234,50"], ["12", "2026-03-02", "0,99"]])
    assert typed().schema.types == [pa.string()] * 3
    found, report = read(types={"c": "decimal"})
    assert found[0] == {"a": "007", "b": "2026-03-01", "c": Decimal("1234.50")}
    assert "stored as text in column B," in " ".join(report.notes)


def test_a_mixed_column_keeps_each_value_however_late():
    book([["n", "a"], *([n, 0.1234567890123] for n in range(2000)), [0, "late"], [0, True]])
    found, report = read()
    assert [row["a"] for row in found[-3:]] == [Decimal("0.1234567890123"), "late", True]
    assert "B2002" in " ".join(report.notes)
    assert typed()["a"].to_pylist()[-3:] == ["0.1234567890123", "late", "true"]


def test_dates_beside_text_that_looks_like_one_are_text():
    one_column(dt.date(2026, 3, 1), "2026-03-02")
    assert typed()["a"].to_pylist() == ["2026-03-01", "2026-03-02"]


def test_midnights_are_dates_unless_the_column_has_times():
    one_column(dt.datetime(2026, 3, 1), dt.datetime(2026, 3, 2))
    assert typed()["a"].type == pa.date32()
    moments = [dt.datetime(2026, 3, 1), dt.datetime(2026, 3, 2, 0, 0, 1)]
    one_column(*moments)
    assert typed()["a"].to_pylist() == moments


def test_the_1904_date_system():
    one_column(dt.date(2026, 3, 1), change=lambda made: setattr(made, "epoch", CALENDAR_MAC_1904))
    assert column() == ["2026-03-01"]


def test_days_before_1900_are_not_taken_for_times():
    one_column(dt.date(1850, 5, 6), dt.date(1899, 1, 1))
    assert column() == ["1850-05-06", "1899-01-01"]


def test_an_error_cell_is_a_reject_and_a_blank_is_not():
    book([["n", "a"], [1, "#DIV/0!"], [2, None], [3, 5]])
    assert 'sheet "Data", cell B2' in failure()
    assert records(max_rejects=1) == [{"n": 2, "a": None}, {"n": 3, "a": 5}]
    (reject,) = levada_engine.rejects()
    assert reject["raw"] == '{"n":"1","a":"#DIV/0!"}'


@pytest.mark.parametrize(
    "options",
    [
        {"fields": ["N"]},
        {"fields": [{"name": "n", "position": 1}]},
        {"exclude": ["a"]},
        {"null_values": ["#N/A"]},
    ],
)
def test_an_error_cell_outside_the_chosen_fields_does_no_harm(options):
    book([["n", "a"], [1, "#N/A"]])
    assert read(**options)[1].written == 1


def test_null_values_match_text_and_numbers():
    one_column(1, "n/a", -999, False)
    assert column(null_values=["n/a", "-999", "0"]) == [1, None, None, False]


def test_a_formula_that_was_never_calculated_is_a_reject():
    book([["a", "b"], [1, 2], [3, "=A3*2"], [None, "=A3*3"]])
    assert "cell B3" in failure() and "never calculated" in failure()
    found, report = read(max_rejects=2)
    assert (found, report.rejected) == ([{"a": 1, "b": 2}], 2)


@pytest.mark.parametrize("careful", ["", '<row r="9"><c><f>1</f><v>7</v></c></row>'])
def test_calculated_formulas_give_their_values(careful):
    raw_book(
        '<row r="2"><c r="A2"><f>1-1</f><v>0</v></c></row>'
        '<row r="3"><c r="A3" t="str"><f>""</f><v></v></c><c r="B3"><v>1</v></c></row>'
        '<row r="4"><c r="A4"><f t="shared" si="0"/><v>5</v></c></row>' + careful
    )
    assert column(header_row=1)[:3] == [0, None, 5]


def test_the_zero_that_a_library_stores_for_a_formula_is_no_result():
    raw_book('<row r="2"><c r="A2"><f>6*7</f><v>0</v></c></row>', calculated=False)
    assert "never calculated" in failure()


def test_a_wrong_dimension_loses_nothing():
    raw_book('<row r="4"><c r="A4"><v>1</v></c></row>', before='<dimension ref="A1"/>')
    assert column() == [1]


@pytest.mark.parametrize(
    "row",
    [
        '<row r="1048576"><c r="CL1048576"><v>1</v></c></row>',
        '<row r="999999"><c r="Z999999"><v>1</v></c></row>',
        "<row r='1048576'><c t='n' r='XFD1048576'><v>1</v></c></row>",
        '<row r="1048576">' + "<c/>" * 89 + "<c><v>1</v></c></row>",
        '<row r="2"><x:c xmlns:x="x" r="CL1048576"><v>1</v></x:c></row>',
    ],
)
def test_a_stray_cell_far_away_is_refused(row):
    raw_book(row)
    assert "the limit for this sheet is 10,00" in failure()


def test_a_far_cell_with_only_a_style_does_no_harm():
    raw_book('<row r="2"><c r="A2"><v>1</v></c></row><row><c r="XFD1048576" s="0"></c></row>')
    assert column() == [1]


def test_a_workbook_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr("levada_excel.workbook.FREE_BYTES", 0)
    raw_book(" " * 5_000_000)
    assert "unpacks to 4 MB" in failure()


def test_xls_is_told_by_its_content():
    made = xlwt.Workbook()
    sheet = made.add_sheet("Old")
    for place, (name, value) in enumerate({"n": 7, "x": 0.1 + 0.2, "t": "007"}.items()):
        sheet.write(0, place, name)
        sheet.write(1, place, value)
    sheet.write(0, 3, "d")
    sheet.write(1, 3, dt.date(2026, 3, 1), xlwt.easyxf(num_format_str="yyyy-mm-dd"))
    made.save("in.xlsx")
    assert records() == [{"n": 7, "x": Decimal("0.3"), "t": "007", "d": "2026-03-01"}]
    assert "is an XLS workbook" in failure(format="xlsx")
    assert records(one_column(1, path="new.xls")) == [{"a": 1}]
    sheet.write(0, 4, "twice")
    sheet.write(1, 4, xlwt.Formula("A2*2"))
    made.save("in.xlsx")
    assert "E2" in (error := failure()) and "never calculated" in error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"a,b\n1,2\n", "--from csv"),
        (b"<html><table>", "ends inside a table"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        (bytes.fromhex("D0CF11E0A1B11AE1") + b"cut short", "cannot be read"),
    ],
)
def test_other_content_is_named(content, cause):
    Path("in.xlsx").write_bytes(content)
    assert cause in failure()


def test_a_sheet_that_is_cut_short_fails():
    one_column(1, 2, 3)
    with_part("sheet1.xml", lambda xml: xml[: xml.index('<row r="4"')])
    assert "cannot be read" in failure()


def test_a_declared_type_converts_typed_cells_whatever_other_sheets_hold():
    day, header = dt.date(2026, 11, 2), ["d", "n"]
    book(
        Real=[header, [day, 4.125], [day, 7]],
        Mixed=[header, [day, 4.125], ["02/11/2026", "1.234,50"], [" ", "(3)"]],
        Typed=[header, ["15/11/2026", "1,234.0"], ["15 Nov 2026", "2,5 €"]],
    )
    found = records(sheets="all", types={"d": "date", "n": "decimal"})
    days = ["2026-11-02"] * 4 + [None] + ["2026-11-15"] * 2
    assert [record["d"] for record in found] == days
    assert [str(record["n"]) for record in found] == [
        "4.125",
        "7",
        "4.125",
        "1234.50",
        "-3",
        "1234.0",
        "2.5",
    ]
    typed_days = {"d": {"type": "date", "format": "%d/%m/%Y"}}
    assert column("d", sheets="Mixed", types=typed_days) == days[2:5]
