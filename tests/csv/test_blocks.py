"""Whatever the block size, the parser agrees with the standard library, line numbers included."""

import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from levada_csv.dialect import Dialect
from levada_csv.rows import RowParser
from levada_toolkit.text_window import TextWindow
from tests.files.helper import small_blocks


def parse(data, width, size, escape=""):
    with small_blocks(size):
        window = TextWindow(io.BytesIO(data.encode()), "in.csv", "utf-8")
    rows, bad, blank = [], [], 0
    for block in RowParser(Dialect(",", '"', escape), width, 0, []).blocks(window):
        cells = zip(*(column.to_pylist() for column in block.cells), strict=True)
        rows += zip(block.lines, map(list, cells), strict=True)
        bad += block.bad
        blank += block.blank
    return rows, bad, blank


CELLS = st.text('ab é,"\n\r\\', min_size=1, max_size=5)


@settings(max_examples=200)
@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=2), max_size=12),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\\"]),
    st.integers(4, 60),
)
def test_written_rows_come_back_with_their_lines(table, ending, escape, size):
    expected, data = [], ""
    for row in table:
        expected.append((len(data.encode().splitlines()) + 1, row))
        line = io.StringIO()
        csv.writer(line, escapechar=escape or None, doublequote=not escape).writerow(row)
        data += line.getvalue()[:-2] + ending
    assert parse(data, 2, size, escape) == (expected, [], 0)


@settings(max_examples=300)
@given(st.text('aa,,"\n\n\r ', max_size=50), st.integers(1, 3), st.integers(4, 20))
def test_any_text_reads_alike_in_small_blocks_and_by_the_careful_path(data, width, size):
    whole = parse(data, width, 1000)
    assert parse(data, width, size) == whole
    if width > 1:
        rows, bad, blank = parse(f"\n{data}", width, 1000)  # A blank row forces the careful path.
        assert [(line - 1, cells) for line, cells in rows] == whole[0]
        assert (len(bad), blank - 1) == (len(whole[1]), whole[2])
