"""Turns blocks of CSV into columns of text, with the line on which each row starts."""

import codecs
import re
from collections.abc import Generator, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from levada_csv.dialect import LINE_END, Dialect, cure, grammar_of
from levada_toolkit.strings import around, content, only
from levada_toolkit.text_window import MAX_RECORD_BYTES, TextWindow, count_lines

_LINE = re.compile(rb"[^\r\n]*+" + LINE_END)
_BAD_ROWS_HELD = 5000


class BadRow(NamedTuple):
    line: int
    raw: str
    reason: str


class Rows(NamedTuple):
    cells: list[pa.Array]  # Null where a cell is empty and unquoted.
    lines: Sequence[int]
    bad: Sequence[BadRow] = ()
    blank: int = 0


class Leeway(NamedTuple):
    """Departures from the usual reading, each named for its option."""

    ragged: bool = False
    trim_unquoted: bool = False
    keep_null_rows: bool = False


_NONE = Leeway()


class RowParser:
    """Arrow always parses the cells. Only an untidy block is first sifted row by row."""

    def __init__(
        self,
        dialect: Dialect,
        width: int,
        trailing: int,
        null_values: Sequence[str],
        leeway: Leeway = _NONE,
    ) -> None:
        """A row may lack the last `trailing` of its `width` cells."""
        self._dialect, self._width, self._trailing = dialect, width, trailing
        self._leeway, self._blanks = leeway, b" \t".replace(dialect.delimiter.encode(), b"")
        self._grammar = grammar_of(dialect)
        self._delimiter, self._quote = dialect.delimiter.encode(), dialect.quote.encode()
        self._names = [str(index) for index in range(width)]
        self._parsing = csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
        )
        self._converting = csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(self._names, pa.string()),
            null_values=["", *null_values],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )

    def blocks(self, window: TextWindow) -> Iterator[Rows]:
        while True:
            data = window.whole_lines()
            if not data.isascii():
                window.require_text(data)
            blank = 0
            if window.ended and self._width == 1 and data.endswith((b"\r", b"\n")):
                # In a single column an empty line is a null, except at the end of the file.
                body = data.rstrip(b"\r\n")
                data, blank = body, count_lines(data[len(body) :]) - bool(body)
            more = not window.ended and not window.is_full()
            tidy = self._tidy(data, window.line, more)
            rows, size, lines = tidy or (yield from self._sifted(data, window.line, more))
            yield rows._replace(blank=rows.blank + blank)
            if window.ended:
                return
            window.drop(size, lines)
            window.fill()

    def _parse(self, data: bytes) -> list[pa.Array]:
        if not data:
            return [pa.nulls(0, pa.string())] * self._width
        if not data.endswith(b"\n"):
            data += b"\n"
        if data.startswith(codecs.BOM_UTF8):  # Arrow would take the cell's own for the file's.
            data = codecs.BOM_UTF8 + data
        reading = csv.ReadOptions(
            column_names=self._names, use_threads=False, block_size=len(data) + 1
        )
        table = csv.read_csv(pa.BufferReader(data), reading, self._parsing, self._converting)
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _tidy(self, data: bytes, line: int, more: bool) -> tuple[Rows, int, int] | None:
        """The rows, bytes and lines of a block that has nothing to reject or skip."""
        quoted = bool(self._quote) and self._quote in data
        escape, gap = self._dialect.escape.encode(), self._dialect.gap
        gap = b"" if self._leeway.trim_unquoted else gap
        if (escape and escape in data) or (gap and quoted):
            return None
        if quoted:
            quotes = self._paired_quotes(data)
            if quotes is None or (quotes % 2 and not more):
                return None
            while quotes % 2:  # The block ends inside a cell, so that row waits for the next.
                last = data.rfind(self._quote)
                cut = max(data.rfind(b"\n", 0, last), data.rfind(b"\r", 0, last)) + 1
                quotes -= data.count(self._quote, cut)
                data = data[:cut]
        size = len(data)
        if gap:
            data = re.sub(re.escape(self._delimiter) + gap, self._delimiter, data)
        try:
            cells = self._parse(data)
        except pa.ArrowInvalid:
            return None
        if self._leeway.trim_unquoted and not (cells := self._unpadded(cells, data) or []):
            return None
        if null_rows(cells) is not None:
            return None
        if self._leeway.keep_null_rows and self._width == 1 and cells[0].null_count:
            return None
        count = len(cells[0])
        if not quoted or not (broken := [c for c in cells if _has_line_end(content(c))]):
            return Rows(cells, range(line, line + count)), size, count
        heights = pa.repeat(1, count)
        for column in broken:
            heights = pc.add(heights, pc.count_substring_regex(column, r"\r\n?|\n").fill_null(0))
        ends = pc.cumulative_sum(heights, start=line).to_pylist()
        return Rows(cells, [line, *ends[:-1]]), size, ends[-1] - line

    def _unpadded(self, cells: list[pa.Array], data: bytes) -> list[pa.Array] | None:
        """The cells trimmed; None if that takes knowing which of them had quotes."""
        blanks = [bytes([blank]) for blank in self._blanks]
        trimmed = [
            pc.ascii_trim(column, self._blanks.decode())
            if any(map(content(column).__contains__, blanks))
            else column
            for column in cells
        ]
        if all(new is old or new.equals(old) for new, old in zip(trimmed, cells, strict=True)):
            return cells
        if not self._quote or self._quote not in data:
            return [nulled(column, self._converting.null_values) for column in trimmed]
        outside = b"\n" + self._quote.join(data.split(self._quote)[::2]) + b"\n"
        edged = outside.translate(bytes.maketrans(self._delimiter + b"\r", b"\n\n"))
        return None if any(b"\n" + b in edged or b + b"\n" in edged for b in blanks) else cells

    def _paired_quotes(self, data: bytes) -> int | None:
        """The number of quotes, if they take turns at the start and the end of cells."""
        before, after = around(data, self._quote)
        before = b"\n" + before if data.startswith(self._quote) else before
        strays = (before[::2] + after[1::2]).translate(
            None, self._delimiter + self._quote + b"\r\n"
        )
        return None if strays else len(before)

    def _sifted(
        self, data: bytes, line: int, more: bool
    ) -> Generator[Rows, None, tuple[Rows, int, int]]:
        """Like `_tidy`. It yields early when bad rows pile up, as they may end the run."""
        grammar, first = self._grammar, line
        whole_row, blank_row = grammar.row(self._width).match, self._blank_row().match
        plain_rows = grammar.plain_rows(self._width, self._blank_row()).match
        good: list[bytes] = []
        lines: list[int] = []
        bad, blank, start = [], 0, 0
        while start < len(data):
            if not self._dialect.gap and (found := plain_rows(data, start)):
                good.append(found[0])
                first_after, start = line + found[0].count(b"\n"), found.end()
                lines += range(line, first_after)
                line = first_after
                continue
            if found := blank_row(data, start):
                blank += 1
            elif more and self._dialect.escape and _reaches_end(grammar.record, data, start):
                break  # Its last line end may be escaped.
            elif found := whole_row(data, start):
                # A CR must not pair up with an LF from further on.
                good.append(found[0] + b"\n" if found[0].endswith(b"\r") else found[0])
                lines.append(line)
            elif found := grammar.record.match(data, start):
                width, text = len(grammar.split(found[0])), found[0].rstrip(b"\r\n")
                if 0 < self._width - width <= self._trailing:
                    good.append(text + self._delimiter * (self._width - width) + b"\n")
                    lines.append(line)
                elif self._leeway.ragged and width > self._width:
                    good.append(
                        self._delimiter.join(grammar.split(found[0])[: self._width]) + b"\n"
                    )
                    lines.append(line)
                else:
                    bad.append(BadRow(line, text.decode(), self._ragged(width, data, start)))
            elif more and _reaches_end(grammar.open_quote, data, start):
                break
            else:
                found = _LINE.match(data, start)
                assert found
                reason = "a quoted cell is left open, or has text after its closing quote"
                endless = _reaches_end(grammar.open_quote, data, start)
                if endless and len(data) - start > MAX_RECORD_BYTES:
                    reason = f"a quoted cell is left open, or is over {MAX_RECORD_BYTES >> 20} MB"
                reason += cure(self._dialect, data, start, self._width)
                bad.append(BadRow(line, found[0].rstrip(b"\r\n").decode(), reason))
            line += len(found[0].splitlines())
            start = found.end()
            if len(bad) == _BAD_ROWS_HELD:
                yield Rows(self._parse(self._standard(b"".join(good))), lines, bad)
                good, lines, bad = [], [], []
        rows = Rows(self._parse(self._standard(b"".join(good))), lines, bad, blank)
        return rows, start, line - first

    def _blank_row(self) -> re.Pattern[bytes]:
        if self._leeway.keep_null_rows:
            return re.compile(rb"[%b]*+%b" % (self._blanks, LINE_END))
        if self._width == 1:
            return re.compile(rb"(?!)")
        bare = rb"(?:%b%b)++" % (re.escape(self._delimiter), self._dialect.gap)
        return re.compile(rb"(?:[ \t]*+|%b)%b" % (bare, LINE_END))

    def _ragged(self, width: int, data: bytes, start: int) -> str:
        expected = self._width - self._trailing
        advice = cure(self._dialect, data, start, self._width)
        if not advice and expected == 1:
            advice = "; if the file has one column, set a `delimiter` that it lacks"
        return f"expected {expected} field{'s' * (expected != 1)}, found {width}{advice}"

    def _standard(self, data: bytes) -> bytes:
        """Well-formed rows as Arrow must see them."""
        blanks = self._blanks if self._leeway.trim_unquoted else b""
        if self._dialect.gap or blanks:
            cells = self._grammar.cells
            data = cells.sub(lambda cell: cell[1].strip(blanks) + (cell[2] or cell[3]), data)
        if escape := self._dialect.escape.encode():
            # Arrow drops an escape before any character, which would make `C:\dir` into `C:dir`.
            special = re.escape(self._dialect.escapable.encode())
            pattern = rb"%b([%b])?" % (re.escape(escape), special)
            data = re.sub(pattern, lambda found: escape + (found[1] or escape), data)
        return data


def _has_line_end(data: bytes) -> bool:
    return b"\n" in data or b"\r" in data


def _reaches_end(pattern: re.Pattern[bytes], data: bytes, start: int) -> bool:
    return (found := pattern.match(data, start)) is not None and found.end() == len(data)


def nulled(column: pa.Array, spellings: Sequence[str]) -> pa.Array:
    return only(pc.invert(pc.is_in(column, pa.array(spellings, pa.string()))), column)


def null_rows(cells: list[pa.Array]) -> pa.Array | None:
    """Which rows of several cells hold only nulls, if any do."""
    if len(cells) == 1 or not all(column.null_count for column in cells):
        return None
    null = reduce(pc.and_, (column.is_null() for column in cells))
    return null if null.true_count else None
