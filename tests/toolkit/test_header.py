"""One finder serves both formats, so a layout has the same header in each."""

import csv
import re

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
        ([ORDERS[0], [], ["Fruit"], *ORDERS[1:]], 3),
        ([["Sales"], *YEARS], 2),
        ([["Sales"], *PENDING], 3),
        ([["Sales"], [], *ORDERS, [], *ORDERS], 5),
        ([["Region:", "North"], ["Year:", 2026], [], *ORDERS], 2),
        ([*([f"# note {n}"] for n in range(25)), *ORDERS], 2),
        ([["Region:", "North"], ["Year:", 2026], *ORDERS], ["1", "3"]),
        ([["Sales"], ["item", 1, 2], ["a", 3, 4]], ["1", "2"]),
        ([["Report", "Sales", "March"], ["name", "qty"], ["Ana", 1]], ["1", "2"]),
        ([*ORDERS, [], ["a", "b", "c", "d"], [1, 2, 3, 4]], ["1", "5"]),
    ],
)
def test_a_sheet_and_its_csv_export_agree(rows, expected):
    width = max(map(len, rows))
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows(row + [None] * (width - len(row)) for row in rows)
    assert outcome("in.csv") == outcome(book(rows)) == expected
