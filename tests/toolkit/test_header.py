"""One finder serves both formats, so a layout has the same header in each."""

import csv
import re
from pathlib import Path

import pytest

import levada_engine
from levada.errors import LevadaError
from tests.excel.helper import book

ORDERS = [["id", "name", "qty"], [1, "x", 5], [2, "y", 6]]
YEARS = [["Region", "2025", "2026"], ["North", 1, 2], ["South", 3, 4]]
PENDING = [["name", "score"], ["Ana", "pending"], ["Rui", 5], ["Eva", 6]]
CORNER = [[None, "a"], ["x", 1], ["y", 2]]


def outcome(path):
    try:
        return levada_engine.read(path).read_all().num_rows
    except LevadaError as error:
        return sorted(re.findall(r"header_row: (\d+)", str(error)))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (CORNER, 2),
        (PENDING, 3),
        ([*CORNER, [], ["kind", "count", "share", "tax"], ["x", 1, 2, 3]], ["1", "5"]),
        ([[None, "colour"], ["x", "red"], ["y", "blue"]], ["1", "2"]),
        ([[None, "a"], ["Ana", "n/a"], ["Rui", 5]], 2),
        ([["Account", "Main"], ["By", "Ana"], ["sku", "lot", "net"], ["x", "p", 5]], 1),
        ([["# host", "zone"], ["web", "east"], ["db", "west"]], 2),
        ([["Holder", "Branch", "Remark"], ["Ana", "Faro"], ["Rui", "Beja"]], 2),
        ([ORDERS[0], [], ["Fruit"], *ORDERS[1:]], []),
        ([["Sales"], *YEARS], 2),
        ([["Sales"], *PENDING], 3),
        ([["Sales"], [], *ORDERS, [], *ORDERS], 4),
        ([["Region:", "North"], ["Year:", 2026], [], *ORDERS], 2),
        ([*([f"# note {n}"] for n in range(25)), *ORDERS], 2),
        ([["Region:", "North"], ["Year:", 2026], *ORDERS], 2),
        ([["Who", None, "Where"], ["id", "name", "city"], [1, "Ana", "Porto"]], 1),
        ([["People"], ["name", "city"], ["Ana", "Porto"]], 1),
        ([["Sales by year"], [2024, 2025, 2026], [1, 2, 3]], 1),
        ([["Sales"], ["size", 1, 2, 3], ["red", 40, 7, 9]], 1),
        ([["Statement"], ["Account", 12345], ["By", "Ana"], [], ["sku", "net"], ["x", 5]], 1),
        ([["Account", 12345], ["Holder", "Ana"], ["From", "2026-01-01"], *ORDERS], 2),
        ([[None, "a"], ["Ana", None], ["Rui", 5], ["Eva", 6]], 3),
        ([[None, "a", "b"], ["Ana", 2, 3, "check this"], ["Rui", 4, 5]], 2),
        ([[None, 2025, 2026], ["Faro", "open", "open"], ["Beja", 5, 6]], 2),
        ([["day"], ["2026-01-01", "check this"], ["2026-01-04"], ["2026-01-07"]], 3),
        ([["id", None, "qty"], [], ["Fruit"], [1, "x", 5], [2, "y", 6]], []),
        ([["field", "kind"], ["name", "code"], ["city", "type"], ["date", "date"]], 3),
        ([["Staff list", "March"], [], ["qty"], [88], [390]], ["1", "3"]),
        ([["Region:", "North"], ["Year:", 2026], ["day", "net"], ["2026-01-01", 5]], 1),
        ([["Account", 12345], ["Holder", "Ana"], ["sku", "net"], ["A-1", 5]], ["1", "3"]),
        (
            [["sku", None, "units"], ["x", "Ana", "open"], ["Y", "Rui", 5], ["Z", "Bo", 6]],
            ["1", "2"],
        ),
        ([["Account", "Main"], ["Owner", "Ana"], ["a", "b"], [1, "x"], [2, "y"]], ["1", "3"]),
        ([["Sales"], ["a", 7, 2], ["b", 3, 4]], ["1", "2"]),
        ([["Report", "Sales", "March"], ["name", "qty"], ["Ana", 1]], ["1", "2"]),
        ([*ORDERS, [], ["a", "b", "c", "d"], [1, 2, 3, 4]], ["1", "5"]),
    ],
)
def test_a_sheet_and_its_csv_export_agree(rows, expected):
    width = max(map(len, rows))
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows(row + [None] * (width - len(row)) for row in rows)
    assert outcome("in.csv") == outcome(book(rows)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("IATA,ICAO/LIS,LPPT/OPO,LPPR/FAO,LPFR/JFK,KJFK", 4),
        ("x y z/1.5 2.5 3/2.5 3.5 4/1 2 NA", 3),
        ("Konto,123/Name,Ana/Von,01.01.2026/id,name,qty/1,x,5/2,y,6", 2),
        ("Currency,EUR/Account,12345/remark,freight/belt,5/nut,7/hose,2", ["1", "3"]),
        ("DOCKET/A-682/A-889/K-929/B-888/A-529//ship_to/Leeds/Turin/Cork", ["8"]),
        ("id,name/--,----/1,x/2,y", 2),
        ("id name qty/1 bolt 5/2 nut 7/3 hose 9", 3),
        ("   a     b/ 1.5   2.5/12.5  13.0/ 1.0   2.0", 3),
        ("1 2 3/4 5 6/7 8 9", ["1"]),
        ("A/A/B/A/B", ["1"]),
        ("Account,12/ref,iso/A-9,PT/B-9,DE/K-1,FR//id,name,qty/1,x,5/2,y,6", ["1", "7"]),
        ("state,a,b/OHIO,1,7/UTAH,5,2/Note: some are counted twice/ so they do not add up", 2),
        ("state,a,b/OHIO,1,7/UTAH,5,2/IOWA,3,3/Some are counted in more than one state", []),
        ("scale,exper/r,Rim.1/r,Rim.2/r,COPE/msq,rob-1", 4),
        ("name/Ana/Rui/name/Eva/Bo", 4),
        ("Stock/Docket/B-810/A-677/K-800/A-492/K-599/K-486", ["1", "2"]),
        ("Stock,March,Draft/Region,1993,1998/a,85,1/b,32,1", ["1", "2"]),
        ("a,b,c/1,2,4/5,3,6/2001,2002,2003/7,1,9/4,4,2", ["4"]),
        ("born,died/1990,1991/1850,1920/1901,1985", 3),
        ("Total/1200//id,name,qty/1,x,5/2,y,6", ["1", "4"]),
        ("Depot,Since/Faro,2019//id,name,qty/1,x,5/2,y,6", ["1", "4"]),
        (
            "Description,,Summary Amt./Opening balance,,10/Total credits,,5/Ending balance,,15//"
            "Date,Description,Amount,Running Bal./2026-01-02,PAY,2,12/2026-01-03,PAY,3,15",
            2,
        ),
        (
            "Umsatzanzeige;erstellt am: 02.01.2026/;Update: aktuell//IBAN;DE12 5001/Bank;ING/"
            "Kunde;Ana/Saldo;1,56;EUR//Buchung;Text;Betrag;Saldo/30.12.2025;Miete;-2,30;1,56",
            1,
        ),
        ("name,qty/Ana,1/Rui,2/Eva,5//Sales figures/Copyright 2026 Acme/Acme Inc", 3),
        ("page,views,rate/a,1200,40%/b,300,10%/c,23,5%/,1523,30%", []),
        ("id,name,net/1,x,5/2,y,6/3,z,1/TRAILER,3,", []),
        ("name,city/Ana,Porto/Rui,Faro/Eva,Beja/Total,3", []),
        ("a,b,,/10.6,9,,/6.6,7,,/1940,1945,1950,1960/22,44,59,86/10,15,29,46", ["1", "4"]),
        ("Acme survey,March,Draft/10,20,30/7,1,0/0,2,2/0,1,0", ["1", "2"]),
        ("note,net/x,91.9/,91.9/y,-181.1/,-181.1/z,52.1/w,-678.3/,-626.2", []),
    ],
)
def test_exports_are_read_or_stop(text, expected):
    Path("in.csv").write_text(text.replace("/", "\n"))
    assert outcome("in.csv") == expected


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_side_table_stops_the_run_until_columns_are_chosen(kind):
    rows = [["id", "qty", None, "code", "rate"], [1, 5, None, "EUR", 2], [2, 6], [3, 7]]
    rows = [row + [None] * (5 - len(row)) for row in rows]
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    path = "in.csv" if kind == "csv" else book(rows)

    def read(**options):
        return levada_engine.read(path, **options).read_all().to_pydict()

    with pytest.raises(LevadaError, match=r"column C is empty.*end_column: B.*start_column: D"):
        read()
    assert read(end_column="B") == {"id": [1, 2, 3], "qty": [5, 6, 7]}
    assert read(start_column="D") == {"code": ["EUR"], "rate": [2]}
    assert read(start_column="A")["code"] == ["EUR", None, None]


@pytest.mark.parametrize("text", ["Net pay/1 234.5/12 500.25", "Part of all/1 of 3/2 of 10"])
def test_spaces_within_a_value_part_no_columns(text):
    Path("in.csv").write_text(text.replace("/", "\n"))
    assert levada_engine.read("in.csv").read_all().num_columns == 1


def test_single_quotes_around_names_that_spaces_part():
    Path("in.csv").write_text("'OBS' 'GPA'\n1 2.66\n2 2.9\n")
    assert levada_engine.read("in.csv").schema.names == ["OBS", "GPA"]


def test_fields_keep_the_names_of_the_file_and_the_sheet():
    options = {"fields": ["id"], "include_file_name": True, "include_sheet_name": True}
    found = levada_engine.read(book(ORDERS), **options).read_all()
    assert found.schema.names == ["id", "_sheet_name", "_file_name"]
