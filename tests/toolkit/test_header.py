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


def test_fields_keep_the_names_of_the_file_and_the_sheet():
    options = {"fields": ["id"], "include_file_name": True, "include_sheet_name": True}
    found = levada_engine.read(book(ORDERS), **options).read_all()
    assert found.schema.names == ["id", "_sheet_name", "_file_name"]
