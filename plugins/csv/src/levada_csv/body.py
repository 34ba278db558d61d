"""Takes out of a file's rows those that are no records: repeated headers, comments and footers."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from csv import Error
from functools import cache, partial, reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from levada_csv.layout import Layout
from levada_csv.rows import BadRow, Rows, without, without_blank
from levada_toolkit.file_reader import count_lines
from levada_toolkit.header import Row
from levada_toolkit.strings import content
from levada_toolkit.table_reader import COMMENT, LAST_ROWS, Block, Table, TableReader

_BOM = "\ufeff"


class Body:
    def __init__(self, reader: TableReader, table: Table, layout: Layout) -> None:
        self._reader, self._table, self._layout = reader, table, layout
        self._last_line = 0  # Of the block before.

    def records(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        header = self._layout.header
        for rows in self._above_footer(self._up_to_end(blocks)):
            yield self._between(rows, header) if header else rows

    def _up_to_end(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        end = self._reader.end_row
        for rows in blocks:
            if end and _last_line(rows) > end:
                yield _above(rows, end + 1)
                return
            yield rows

    def _between(self, rows: Rows, header: Row) -> Rows:
        """Without the labels, subtotals and headers between the records."""

        @cache
        def empty(at: int) -> pa.Array | None:
            column = rows.cells[at]
            if not self._layout.all_quoted:
                return column.is_null() if column.null_count else None
            found = pc.equal(pc.binary_length(column), 0).fill_null(True)
            return found if found.true_count else None

        if self._reader.label_rows == "skip":  # Without its separators, a label is a short row.
            delimiter = self._layout.dialect.delimiter
            labels = {bad.line for bad in rows.bad if delimiter not in bad.raw}
            self._table.leave_out("the label of a section", sorted(labels))
            rows = rows._replace(bad=[bad for bad in rows.bad if bad.line not in labels])
        apart = _apart(rows, self._last_line)
        self._last_line = _last_line(rows)
        size, width, texts = len(rows.lines), len(rows.cells), rows.cells.__getitem__
        block = Block(size, width, partial(_rows, rows), texts, empty, apart)
        return without(rows, self._table.between(header, block))

    def _above_footer(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        """Rows that would be rejects count among the last, as a footer is often ragged."""
        count, held, is_whole = self._reader.skip_last_rows, deque[Rows](), True
        wanted = count or LAST_ROWS * self._reader.seeks_footer
        for rows in blocks:
            held.append(self._sifted(rows))
            while held and (_size(list(held)[1:]) >= wanted or (len(held) > 2 and not count)):
                is_whole = False
                yield held.popleft()
        count = count or (self._footer(list(held), is_whole) if wanted else 0)
        if not count:
            yield from held
            return
        starts = [line for rows in held for line in (*rows.lines[-count:], *_lines(rows.bad))]
        end = min(sorted(starts)[-count:], default=0)
        yield from (_above(rows, end) for rows in held)

    def _sifted(self, rows: Rows) -> Rows:
        reader, layout = self._reader, self._layout
        self._table.leave_out("comments", rows.comments)
        if layout.surplus:
            rows = self._without_surplus(rows)
        if not layout.header:
            return rows
        at = min(layout.header.filled)
        if reader.seeks_comments and (rows.bad or COMMENT[0].encode() in content(rows.cells[at])):
            rows = self._without_comments(rows, rows.cells[at])
        if reader.seeks_repeats and _may_hold(rows, layout.header):
            rows = self._without_repeats(rows, layout.header)
        return rows

    def _without_surplus(self, rows: Rows) -> Rows:
        """Without the empty cell after a separator that ends each row but the header."""
        if rows.cells[-1].null_count < len(rows.lines):
            width, found = len(rows.cells), _true(rows.cells[-1].is_valid())
            reason = f"expected {width - 1} fields, found {width}"
            texts = map(self._layout.dialect.delimiter.join, _cells(rows, found))
            bad = [BadRow(rows.lines[i], raw, reason) for i, raw in zip(found, texts, strict=True)]
            rows = without(rows, found)._replace(bad=sorted([*rows.bad, *bad]))
        return rows._replace(cells=rows.cells[:-1])

    def _without_comments(self, rows: Rows, first: pa.Array) -> Rows:
        if found := _true(pc.starts_with(first, COMMENT)):
            self._table.comments(_rows(rows, found[:LAST_ROWS]), _some(rows))
        comments = {
            bad
            for bad in rows.bad
            if bad.raw.startswith(COMMENT) and self._layout.dialect.delimiter not in bad.raw
        }
        self._table.leave_out("comments", sorted(_lines(comments)))
        return rows._replace(bad=[bad for bad in rows.bad if bad not in comments])

    def _without_repeats(self, rows: Rows, header: Row) -> Rows:
        same = None
        for at, name in list(header.filled.items())[:2]:
            # Where files were joined, each but the first may have kept its BOM.
            names = pa.array([name, _BOM + name, f'{_BOM}"{name}"'])
            matches = pc.is_in(pc.ascii_trim_whitespace(rows.cells[at]), names)
            same = matches if same is None else pc.and_(same, matches)
        if not (indexes := _true(same)):
            return rows
        found = {
            index: row
            for index, row in zip(indexes, _rows(rows, indexes), strict=True)
            if row.filled.keys() == header.filled.keys() and row.words[1:] == header.words[1:]
        }
        if not (found and self._table.are_repeats(header, [*found.values()], _some(rows))):
            return rows
        return self._without_titles(without(rows, list(found)), [*found.values()])

    def _without_titles(self, rows: Rows, headers: list[Row]) -> Rows:
        """A header that comes again brings its titles with it."""
        titles, lines = [title.filled for title in self._layout.titles], set()
        for header in headers if titles else ():
            above = self._last(rows, len(titles), header.number)
            while above and above[-1].filled in titles:
                lines.add(above.pop().number)
        self._table.leave_out("the title again", sorted(lines))
        found = [bisect_left(rows.lines, line) for line in lines - set(_lines(rows.bad))]
        return without(rows, found)._replace(bad=[b for b in rows.bad if b.line not in lines])

    def _last(self, rows: Rows, count: int, before: float = float("inf")) -> list[Row]:
        """The last rows above a line, good and bad."""
        end = bisect_left(rows.lines, before)
        indexes = range(max(end - count, 0), end)
        found = [*zip(rows.lines[indexes.start : end], _cells(rows, indexes), strict=True)]
        for bad in [bad for bad in rows.bad if bad.line < before][-count:]:
            with suppress(Error):
                found.append((bad.line, next(self._layout.dialect.loose_rows([bad.raw]), [])))
        last, following = [], None
        for line, cells in sorted(found)[-count:]:
            last.append(Row.of(cells, line, following is not None and line > following))
            following = line + 1 + count_lines("".join(cells).encode())
        return [row for row in last if row.filled]

    def _footer(self, held: list[Rows], is_whole: bool) -> int:
        last: list[Row] = []
        for rows in reversed(held):
            last[:0] = self._last(rows, LAST_ROWS - len(last)) if len(last) < LAST_ROWS else []
        if not last or last[-1].number < max(map(_last_line, held)):
            return 0

        def column(at: int) -> list[str]:
            parts = (
                rows.cells[at][: bisect_left(rows.lines, last[0].number)]
                for rows in held
                if at < len(rows.cells)
            )
            return [cell for part in parts for cell in part.drop_null().to_pylist()]

        return self._table.footer(last, column, _size(held) - len(last) if is_whole else None)


def within(rows: Rows, columns: range) -> Rows:
    """Some columns. A row whose cells are all in others belongs to another table."""
    cells = rows.cells[columns.start : columns.stop]
    if len(cells) == len(rows.cells):
        return rows
    is_empty = (pc.equal(column, "").fill_null(True) for column in cells)
    return without_blank(rows._replace(cells=cells), reduce(pc.and_, is_empty))


def _may_hold(rows: Rows, header: Row) -> bool:
    """One byte is sought ten times as fast as a word, and rules out a column of numbers."""
    pairs = []
    for at, name in islice(header.filled.items(), 4):
        pairs.append((name.encode(), content(rows.cells[at])))
        if pairs[-1][0][0] not in pairs[-1][1]:
            return False
    word, texts = min(pairs, key=lambda pair: len(pair[1]))
    return word in texts


def _above(rows: Rows, line: int) -> Rows:
    kept = bisect_left(rows.lines, line)
    cells, bad = [c[:kept] for c in rows.cells], [b for b in rows.bad if b.line < line]
    return rows._replace(cells=cells, lines=rows.lines[:kept], bad=bad)


def _apart(rows: Rows, before: int) -> list[int]:
    """The rows with a blank one above them. `before` is the last line of an earlier block, or 0."""
    if not (rows.blank and rows.lines):
        return []
    lines, taken = pa.array(rows.lines, pa.int64()), {*_lines(rows.bad), *rows.comments}
    steps = pc.subtract(lines[1:], lines[:-1])
    for column in rows.cells:
        if b"\n" in content(column):
            steps = pc.subtract(steps, pc.count_substring(column[:-1], "\n").fill_null(0))
    found = [0] * (0 < before < rows.lines[0] - 1) + [at + 1 for at in _true(pc.greater(steps, 1))]
    return [index for index in found if rows.lines[index] - 1 not in taken]


def _size(blocks: list[Rows]) -> int:
    return sum(len(rows.lines) + len(rows.bad) for rows in blocks)


def _lines(bad: Iterable[BadRow]) -> list[int]:
    return [row.line for row in bad]


def _last_line(rows: Rows) -> int:
    return max([0, *rows.lines[-1:], *_lines(rows.bad[-1:])])


def _true(mask: pa.Array) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist())


def _cells(rows: Rows, indexes: Sequence[int]) -> list[list[str]]:
    if isinstance(indexes, range):
        columns = [column[indexes.start : indexes.stop] for column in rows.cells]
    else:
        columns = [column.take(pa.array(indexes, pa.int64())) for column in rows.cells]
    listed = zip(*(column.to_pylist() for column in columns), strict=True)
    return [[cell or "" for cell in cells] for cells in listed]


def _rows(rows: Rows, indexes: Sequence[int]) -> list[Row]:
    pairs = zip(_cells(rows, indexes), indexes, strict=True)
    return [Row.of(cells, rows.lines[index]) for cells, index in pairs]


def _some(rows: Rows) -> list[Row]:
    return [row for row in _rows(rows, range(min(len(rows.lines), LAST_ROWS))) if row.filled]
