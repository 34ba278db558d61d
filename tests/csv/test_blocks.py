"""Whatever the block size, the parser agrees with the standard library, line numbers included."""

import csv
import io
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from levada_csv.dialect import ONE_SPACE, SPACES, Dialect
from levada_csv.mark import Mark
from levada_csv.rows import Leniency, RowParser
from levada_toolkit.files.text_window import TextWindow
from tests.files.helper import small_blocks


def parse(data, width, size, escape="", gap=b"", trailing=0):
    with small_blocks(size):
        window = TextWindow(io.BytesIO(data.encode()), "in.csv", "utf-8")
    rows, bad, blank = [], [], 0
    parser = RowParser(Dialect(",", '"', escape, gap), width, trailing, [], Leniency(), Mark())
    with patch("levada_csv.rows._WORTH_THREADS_BYTES", 20):  # So that both ways are taken.
        blocks = list(parser.blocks(window))
    for block in blocks:
        cells = zip(*(column.to_pylist() for column in block.cells), strict=True)
        rows += zip(block.lines, map(list, cells), strict=True)
        bad += [(line, raw, reason.partition(";")[0]) for line, raw, reason in block.bad]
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


PIECES = ["a", "a", ",", ",", ", ", '"', '"a\r\n,"', '", "', "\n", "\n", "\r", " ", "\ufeff"]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=30).map("".join),
    st.integers(1, 3),
    st.integers(4, 40),
    st.sampled_from([b"", ONE_SPACE, SPACES]),
    st.booleans(),
)
def test_any_text_reads_alike_in_small_blocks_and_by_the_careful_path(
    data, width, size, gap, trailing
):
    form = {"gap": gap, "trailing": int(trailing and width > 1)}
    whole = parse(data, width, 1000, **form)
    assert parse(data, width, size, **form) == whole
    with patch.object(RowParser, "_parse_quickly", return_value=None):
        assert parse(data, width, 1000, **form) == whole


def test_long_cells_keep_their_line_ends_and_numbers():
    table = [[str(n), f"{'x' * (300_000 if n == 700 else 997)}\n{n}"] for n in range(1000)]
    rows = [f'{n},"{text}"\n' for n, text in table]
    rows[450] = "short\n"
    found, bad, _ = parse("".join(rows), 2, 200_000)
    assert [cells for _, cells in found] == table[:450] + table[451:]
    assert (found[-1][0], [row[:2] for row in bad]) == (1998, [(901, "short")])
