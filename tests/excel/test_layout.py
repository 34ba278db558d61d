import gzip
import shutil
import sqlite3
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError
from tests.excel.helper import book, column, failure, job, read, records

TABLE = [["id", "name", "qty"], [1, "x", 5], [2, "y", 6]]
RECORDS = [{"id": 1, "name": "x", "qty": 5}, {"id": 2, "name": "y", "qty": 6}]


@pytest.mark.parametrize(
    "above",
    [
        [["Sales"]],
        [["Sales"], []],
        [["Region:", "North"]],
        [["Staff list", "March"]],
        [[None, "Sales"], ["March"]],
        [["Region:", "North"], ["Year:", 2026], []],
        [["Sales"], [], ["Region:", "North"], []],
    ],
)
def test_a_title_is_skipped_and_reported(above):
    book(above + TABLE)
    found, report = read()
    assert found == RECORDS
    assert f"row {len(above) + 1} is the header" in " ".join(report.notes)


def test_a_title_that_may_be_a_header_stops_the_run():
    book([["name"], ["Ana", "Porto"], ["Bo", "Faro"]])
    assert "`header_row: 2`" in failure()
    assert records(header_row=1)[0] == {"name": "Ana", "column_2": "Porto"}


@pytest.mark.parametrize(
    "rows",
    [
        [["Sales"], [], ["a"], [1]],
        [["Sales report"], ["qty"], [1], [2]],
        [["Our guests"], ["name"], ["Ana"], ["Rui"]],
        [["Staff list", "March"], ["Name", "City"], ["Ana", "Faro"]],
        [["Account", 12345], ["Branch", "Faro"], [], ["sku", "net"], ["x", 5]],
        [*TABLE, [], ["a", "b", "c", "d"], [1, 2, 3, 4]],
        [["a", "b"], [], ["x", "open"], ["y", 5]],
    ],
)
def test_neither_of_two_possible_headers_is_guessed(rows):
    book(rows)
    assert "the header could be row 1" in failure()


def test_a_blank_row_or_a_stray_note_below_the_header_is_no_doubt():
    book([["a", "b", "c"], [], ["x", 1, 2], ["y", 3, 4, "see above"]])
    assert column() == ["x", "y"]


@pytest.mark.parametrize("cells", [["Ana", "Rui", "Eva"], ["n/a", 1, 2]])
def test_a_phrase_may_name_a_lone_column(cells):
    book([["their answer"], *([cell] for cell in cells)])
    assert column("their answer") == cells


def test_blank_repeated_and_numeric_headers():
    book([[None, "a ", "a", 2026], [1, 2, 3, 4]])
    assert records() == [{"column_1": 1, "a": 2, "a_2": 3, "2026": 4}]
    book([[None, "a"], [0, 2]])
    assert records() == [{"column_1": 0, "a": 2}]


def test_rows_and_columns_are_the_sheets_own():
    book([[], [], ["Sales"], [], *([None, None, *row] for row in TABLE)])
    assert records() == records(header_row=5) == RECORDS
    assert records(header_row=5, data_row=7, start_column="d", end_column="D") == [{"name": "y"}]
    assert records(end_row=6) == records(skip_last_rows=1) == RECORDS[:1]
    assert records(fields=[{"name": "n", "position": 2}]) == [{"n": "x"}, {"n": "y"}]
    assert "row 4, the `header_row`, is empty" in failure(header_row=4)
    assert 'sheet "Data", row 6' in failure(types={"name": "integer"})


def test_without_a_header_columns_count_from_the_first():
    book([[None, 1, None, "z"]])
    assert list(records(header=False)[0].values()) == [None, 1, None, "z"]
    assert records(header=False, start_column="B", end_column="B") == [{"column_1": 1}]


def test_empty_rows_and_spacer_columns():
    book([["a", None, "b"], [1, None, 2], [], [" "], [0, None, None], [], [" "]])
    assert records() == [{"a": 1, "b": 2}, {"a": 0, "b": None}]
    assert column(skip_empty_rows=False) == [1, None, None, 0]


def test_merged_cells():
    def merge(made):
        made.active.merge_cells("A1:B1")
        made.active.merge_cells("A3:A4")

    book([["Sales"], ["a", "b"], ["x", 1], [None, 2]], change=merge)
    assert column() == ["x", None]
    assert column(fill_merged=True) == ["x", "x"]


def test_a_header_alone_gives_columns_and_an_empty_sheet_fails():
    book(TABLE[:1])
    assert levada_engine.read("in.xlsx").schema.names == TABLE[0]
    book([])
    assert "is empty" in failure()


@pytest.fixture
def months():
    def hide(made):
        made["Old"].sheet_state = "hidden"
        made["Secret"].sheet_state = "veryHidden"

    sheets = {name: [["a"], [name]] for name in ("Old", "Jan", "Jun", "Feb", "Secret")}
    book(change=hide, **sheets, Blank=[])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["Jan"]),
        ({"sheets": "feb"}, ["Feb"]),
        ({"sheets": ["Feb", "Jan"]}, ["Feb", "Jan"]),
        ({"sheets": "all"}, ["Jan", "Jun", "Feb"]),
        ({"sheets": "all", "include_hidden": True}, ["Old", "Jan", "Jun", "Feb", "Secret"]),
        ({"sheet_pattern": "J*"}, ["Jan", "Jun"]),
        ({"sheet_regex": "^(Old|F)"}, ["Feb"]),
    ],
)
def test_choosing_sheets(months, options, expected):
    assert column(**options) == expected
    assert column("tab", include_sheet_name=True, sheet_name_field="tab", **options) == expected


def test_sheets_that_cannot_be_chosen(months):
    assert "include_hidden" in failure(sheets="Old")
    assert 'Did you mean "Feb"' in failure(sheets="Febr")
    assert "no sheet matches" in failure(sheet_pattern="X*")


def test_sheets_read_together_need_the_same_headers():
    book(Jan=[["a", "b"], [1, 2]], Feb=[["B", "a"], [4, 3]], Notes=[["note"], ["hello"]])
    assert records(sheets=["Jan", "Feb"]) == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    Path("out.jsonl").unlink()
    assert 'sheet "Notes" has other headers than sheet "Jan"' in failure(sheets="all")
    assert not Path("out.jsonl").exists()


def test_a_table_per_sheet_across_workbooks():
    book(path="1.xlsx", Orders=TABLE, Blank=[])
    book(path="2.xlsx", Orders=TABLE, Notes=[["note"], ["hello"]])
    Path("~$1.xlsx").write_bytes(b"lock")
    target = {"write": "sql", "url": "sqlite:///out.db", "mode": "append"}
    levada_engine.run(job("*.xlsx", target, table_per_sheet=True))
    database = sqlite3.connect("out.db")
    assert database.execute("select id from Orders").fetchall() == [(1,), (2,), (1,), (2,)]
    assert database.execute("select * from Notes").fetchall() == [("hello",)]


@pytest.mark.parametrize(
    "options",
    [
        {"start_column": "1"},
        {"start_column": "C", "end_column": "A"},
        {"header_row": 3, "data_row": 2},
        {"header": False, "header_row": 1},
        {"sheets": "a", "sheet_pattern": "b"},
        {"sheet_regex": "("},
    ],
)
def test_bad_options(options):
    with pytest.raises(JobError, match=list(options)[-1]):
        levada_engine.run(job(**options))


def test_the_example(levada):
    shutil.copy(Path(__file__).parents[2] / "docs/examples/excel-months.yaml", "job.yaml")
    rows = [["Sales"], [], *TABLE, ["Total", None, 11]]
    book(path="sales.xlsx", **{"2026-01": rows, "2026-02": rows, "Notes": [["hello"]]})
    assert levada("run", "job.yaml", "--json", anew=True).report["written"] == 4
    assert records("year.xlsx", sheets="Sales")[3] == RECORDS[1] | {"month": "2026-02"}


def test_table_per_sheet_finds_and_unpacks_files_as_reading_does():
    Path("in").mkdir()
    Path("in/blob").write_bytes(gzip.compress(Path(book(TABLE)).read_bytes()))
    assert records("in", table_per_sheet=True, unpack="gz", path_regex=".*blob") == RECORDS
