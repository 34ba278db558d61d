"""What is written as CSV reads back as it was, with no option, whatever its names and values."""

import csv
import io
from itertools import chain
from random import Random
from unittest.mock import Mock, patch

import pyarrow as pa
import pytest

import levada_engine
from levada_csv import proofreading
from levada_csv.reader import CsvReader
from levada_csv.writer import CsvWriter
from levada_toolkit.options import build
from tests.files.helper import load, save, small_blocks
from tests.toolkit.layouts import layout

ODD = [None] * 6 + [
    "",
    " ",
    " a",
    "'x'",
    "# c",
    "sep=;",
    "a;b",
    "x,y",
    '"',
    "\t1\n2\t",
    "2025",
    "7",
]
ODD += ["Total", "kg", "name", "Source: us", "\x1a", "<html>", "\ufeffa", "Region:", "a|b", "\r"]


def odd_table(seed):
    r = Random(seed)
    if seed % 2:
        rows = [[c if c is None else str(c) for c in row] for row in layout(seed).rows]
    else:
        width, cells = r.randint(1, 4), r.sample(ODD, r.randint(2, 12))
        rows = [r.choices(cells, k=width) for _ in range(r.randint(1, 7))]
    width = max(map(len, rows))
    names, *rows = (row + [None] * (width - len(row)) for row in rows)
    names = [name and name.strip() for name in names]  # As the engine trims them.
    return [
        name if name and name not in names[:at] else f"{at}" for at, name in enumerate(names)
    ], rows


def written(names, rows, path="out.csv", size=1000):
    columns = [pa.array([row[at] for row in rows], pa.string()) for at in range(len(names))]
    table, file = pa.table(columns, names), io.BytesIO()
    stream = Mock(schema=table.schema, __iter__=lambda _: iter(table.to_batches(size)))
    build(CsvWriter, {"path": path}).encode(context := Mock(), stream, file)
    return None if context.warn.called else file.getvalue()


def returned(data, path="out.csv"):
    items = build(CsvReader, {"path": path}).decode(Mock(), io.BytesIO(data), path)
    batches = [item.records for item in items]
    return batches[0].schema.names, [
        [*row.values()] for each in batches for row in each.to_pylist()
    ]


def test_any_table_returns_and_other_readers_find_the_same_cells():
    for seed in range(50):
        (names, rows), path = odd_table(seed), "out.tsv" if seed % 3 == 0 else "out.csv"
        if not (data := written(names, rows, path)):
            assert all(
                not cell or set(cell) & set(',;|\t"\r\ufeff') for cell in chain(names, *rows)
            )
            continue
        assert returned(data, path) == (names, rows), seed
        text, delimiter = io.StringIO(data.decode(), newline=""), ",\t"[path == "out.tsv"]
        found = [row or [""] for row in csv.reader(text, delimiter=delimiter)]
        assert found == [[cell or "" for cell in row] for row in [names, *rows]]


@pytest.mark.parametrize("odd", [[None, None], ["id", "name"], ["Total", None], [None]])
@pytest.mark.parametrize("at", [5000, 9000])
def test_far_into_a_file_a_row_bears_the_mark(odd, at):
    names, rows = ["id", "name"][: len(odd)], [[f"{n:020}", "x"][: len(odd)] for n in range(9000)]
    rows[at:at] = [odd] * 2
    with patch.object(proofreading, "_FIRST_BYTES", 70_000), small_blocks(70_000):
        data = written(names, rows)
        assert b'"' not in data[:70_000]
        assert returned(data) == (names, rows)


@pytest.mark.parametrize(
    "head", ["a,b\n1,x", '"a","b"\n1,2', '"a",b\n1,x', '"a a",b\n1,x', 'a,b\n"1",x', 'a,"b"\n1,"x"']
)
def test_the_quotes_of_other_programs_are_no_mark(head):
    assert len(load("csv", save("in.csv", head + "\n,\n2,y\n,\n")).records) == 2


@pytest.mark.parametrize("title", ['"Sales report"', '"Orders, March"'])
def test_a_title_in_quotes_is_no_mark(title):
    assert load("csv", save("in.csv", title + "\nid,qty\n1,2\n")).records == [{"id": 1, "qty": 2}]


def test_any_table_returns_from_a_sheet():
    for seed in (0, 2, 6):
        names, rows = odd_table(seed)
        levada_engine.write([dict(zip(names, row, strict=True)) for row in rows], f"{seed}.xlsx")
        found = levada_engine.read(f"{seed}.xlsx").read_all().to_pylist()
        assert [[*row.values()] for row in found] == rows, seed
