"""Turns blocks of CSV into columns of text, with the line on which each row starts."""

import codecs
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from levada_csv.dialect import LINE_END, ONE_SPACE, Dialect, dialect_advice, grammar_of
from levada_csv.mark import Mark
from levada_toolkit.columns import MAX_COLUMNS
from levada_toolkit.file_reader import MAX_RECORD_BYTES, TextWindow, count_lines
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import around, content, only

END_OF_FILE = b"\x1a"  # Ctrl-Z, with which DOS programs end a file.
_LINE = lazy(rb"[^\r\n]*+" + LINE_END)
_BAD_ROWS_HELD = 5000
_LONG_CELL = 200
_WORTH_THREADS_BYTES = 1 << 20


class BadRow(NamedTuple):
    line: int
    raw: str
    reason: str


class Rows(NamedTuple):
    cells: list[pa.Array]  # Null where a cell is empty and unquoted.
    lines: Sequence[int]
    bad: Sequence[BadRow] = ()
    blank: int = 0
    comments: Sequence[int] = ()


class Leniency(NamedTuple):
    """Departures from the usual reading, each named for its option."""

    ragged: bool = False
    trim_unquoted: bool = False
    keep_null_rows: bool = False
    short_rows: bool = False
    comment: str = ""


class RowParser:
    """Arrow always parses the cells. A block that it might misread is first sifted row by row."""

    def __init__(
        self,
        dialect: Dialect,
        width: int,
        trailing: int,
        null_values: Sequence[str],
        leniency: Leniency,
        mark: Mark,
    ) -> None:
        """A row may lack the last `trailing` of its `width` cells."""
        self._dialect, self._width, self._trailing = dialect, width, trailing
        self._leniency, self._blanks = leniency, b" \t".replace(dialect.delimiter.encode(), b"")
        self._grammar, self._comment = grammar_of(dialect), leniency.comment.encode()
        self._may_lack = width - 1 if leniency.short_rows else trailing
        self._delimiter, self._quote = dialect.delimiter.encode(), dialect.quote.encode()
        self._names = [str(index) for index in range(width)]
        self._piece_bytes, self._was_ragged, self._mark = 0, False, mark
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
            blank, data = 0, data.removesuffix(END_OF_FILE) if window.ended else data
            self._mark.note(data)
            if window.ended and self._width == 1 and data.endswith((b"\r", b"\n")):
                # In a single column an empty line is a null, except at the end of the file.
                body = data.rstrip(b"\r\n")
                blank = count_lines(data[len(body) :]) - bool(body)
                data, blank = (data, 0) if blank and self._mark.is_found() else (body, blank)
            more = not window.ended and not window.is_full()
            tidy = self._parse_quickly(data, window.line, more)
            rows, size, lines = tidy or (yield from self._parse_carefully(data, window.line, more))
            yield rows._replace(blank=rows.blank + blank)
            if window.ended:
                return
            window.drop(size, lines)
            window.fill()

    def _parse(
        self, data: bytes, on_ragged: Callable[[csv.InvalidRow], str] | None = None, piece: int = 0
    ) -> list[pa.Array]:
        if not data:
            return [pa.nulls(0, pa.string())] * self._width
        if not data.endswith(b"\n"):
            data += b"\n"
        if data.startswith(codecs.BOM_UTF8):  # Arrow would take the cell's own for the file's.
            data = codecs.BOM_UTF8 + data
        # With threads, Arrow cannot number a ragged row.
        threads = on_ragged is None and not piece and len(data) > _WORTH_THREADS_BYTES
        reading = csv.ReadOptions(
            column_names=self._names, use_threads=threads, block_size=piece or len(data) + 1
        )
        parsing = csv.ParseOptions(
            delimiter=self._dialect.delimiter,
            quote_char=self._dialect.quote or False,
            escape_char=self._dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        )
        table = csv.read_csv(pa.BufferReader(data), reading, parsing, self._converting)
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _parse_quickly(self, data: bytes, line: int, more: bool) -> tuple[Rows, int, int] | None:
        """The rows, bytes and lines of a block whose quotes are all in order."""
        escape, quoted = self._dialect.escape.encode(), bool(self._quote) and self._quote in data
        if (escape and escape in data) or (self._leniency.keep_null_rows and self._width == 1):
            return None
        if self._comment and _has_line_that_starts(data, self._comment):
            return None
        text = self._without_gaps(data, quoted)
        if quoted:
            quotes = self._paired_quotes(text)
            if quotes is None or (quotes % 2 and not more):
                return None
            if quotes % 2:  # The block ends inside a cell, so that row waits for the next.
                data = self._closed_rows(data)
                text = self._without_gaps(data, quoted)
        odd: list[csv.InvalidRow] = []

        def on_invalid_row(row: csv.InvalidRow) -> str:
            odd.append(row)
            is_allowed = (
                self._leniency.ragged or 0 < self._width - row.actual_columns <= self._may_lack
            )
            return "error" if is_allowed or len(odd) > _BAD_ROWS_HELD else "skip"

        # Between pieces Arrow drops an LF that follows a CR, even within quotes.
        piece = 0 if self._piece_bytes and quoted and b"\r" in text else self._piece_bytes
        try:
            cells = self._parse(text, on_invalid_row if self._was_ragged else None, piece)
        except pa.ArrowInvalid:
            again, self._was_ragged = not self._was_ragged, True
            return self._parse_quickly(data, line, more) if again else None
        # Arrow skips through long cells three times as fast, but only after a first piece of them.
        row_bytes = len(text) // (len(cells[0]) or 1)
        self._piece_bytes = row_bytes * 32 + (1 << 16) if row_bytes > _LONG_CELL * len(cells) else 0
        if self._leniency.trim_unquoted and not (cells := self._unpadded(cells, text) or []):
            return None
        blank = null_rows(cells)
        is_lenient = any(self._leniency[:3]) or len(self._converting.null_values) > 1
        if blank is not None and (is_lenient or self._mark.is_found()):
            if is_lenient or data[0] in b"\r\n" or b"\n\n" in data or b"\n\r" in data:
                return None
            blank = None  # None is an empty line, so each is a record of nulls.
        rows, end = self._numbered(cells, odd, data, line, quoted)
        return rows if blank is None else without_blank(rows, blank), len(data), end - line

    def _numbered(
        self, cells: list[pa.Array], odd: list[csv.InvalidRow], data: bytes, line: int, quoted: bool
    ) -> tuple[Rows, int]:
        """The rows with their lines, the `odd` ones judged, and the line after them all."""
        count = len(cells[0])
        broken = [column for column in cells if _has_line_end(content(column))] if quoted else []
        if not broken and not odd:
            return Rows(cells, range(line, line + count)), line + count
        ends = (_line_ends(column).fill_null(0) for column in broken)
        heights = reduce(pc.add, ends, pa.repeat(1, count)).to_pylist() if broken else [1] * count
        for row in odd:
            heights.insert(row.number - 1, count_lines(row.text.encode()) + 1)
        starts, bad = list(accumulate(heights, initial=line)), []
        lines = data.splitlines(keepends=True) if odd else []
        for row in reversed(odd):
            start = starts.pop(row.number - 1)
            own = slice(start - line, start - line + heights[row.number - 1])
            raw = b"".join(lines[own])
            if not self._blank_row.fullmatch(raw):
                near = b"".join(lines[own.start : own.stop + 10])
                reason = self._ragged(row.actual_columns, near, 0)
                bad.append(BadRow(start, raw.rstrip(b"\r\n").decode(), reason))
        end = starts.pop()
        return Rows(cells, starts, bad[::-1], len(odd) - len(bad)), end

    def _without_gaps(self, data: bytes, quoted: bool) -> bytes:
        """Quotes are taken to open and close in turn, which `_paired_quotes` then checks."""
        gap = self._delimiter + b" "
        if self._dialect.padded and self._delimiter == b" ":  # Aligned columns have a margin.
            data = re.sub(rb"(?<![^\r\n]) +", b"", data)
        if not self._dialect.gap or self._leniency.trim_unquoted or gap not in data:
            return data
        parts = data.split(self._quote) if quoted else [data]
        outside = self._quote.join(parts[::2])
        if self._dialect.gap != ONE_SPACE and gap + b" " in outside:
            outside = re.sub(re.escape(gap) + b" *", self._delimiter, outside)
        else:
            outside = outside.replace(gap, self._delimiter)
        parts[::2] = outside.split(self._quote) if quoted else [outside]
        return self._quote.join(parts)

    def _closed_rows(self, data: bytes) -> bytes:
        """What stands before the row whose last quote is open."""
        end, quotes = len(data), 1
        while quotes % 2:
            last = data.rfind(self._quote, 0, end)
            feed = data.rfind(b"\n", 0, last)
            cut = max(feed, data.rfind(b"\r", feed + 1, last)) + 1
            end, quotes = cut, quotes + data.count(self._quote, cut, end)
        return data[:end]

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
        """The number of quotes, if they take turns at the start and the end of cells.

        They count for nothing if none starts a cell, as in `5" disk`.
        """
        before, after = around(data, self._quote)
        before = b"\n" + before if data.startswith(self._quote) else before
        edges = self._delimiter + b"\r\n"
        if not self._dialect.gap and not any(edge in before for edge in edges):
            return 0
        misplaced = (before[::2] + after[1::2]).translate(None, edges + self._quote)
        return None if misplaced else len(before)

    def _parse_carefully(
        self, data: bytes, line: int, more: bool
    ) -> Generator[Rows, None, tuple[Rows, int, int]]:
        """Like `_parse_quickly`. It yields early when bad rows pile up, as they may end the run."""
        grammar, first = self._grammar, line
        whole_row, blank_row = grammar.row(self._width).match, self._blank_row.match
        comment = re.compile(re.escape(self._comment) + _LINE.pattern if self._comment else b"(?!)")
        skipped = re.compile(b"%b|%b" % (comment.pattern, self._blank_row.pattern))
        plain_rows = grammar.plain_rows(self._width, skipped).match
        good: list[bytes] = []
        lines: list[int] = []
        bad, comments, blank, start = [], [], 0, 0
        while start < len(data):
            if not self._dialect.gap and (found := plain_rows(data, start)):
                good.append(found[0])
                first_after, start = line + found[0].count(b"\n"), found.end()
                lines += range(line, first_after)
                line = first_after
                continue
            if found := comment.match(data, start):
                comments.append(line)
            elif found := blank_row(data, start):
                blank += 1
            elif more and self._dialect.escape and _reaches_end(grammar.record, data, start):
                break  # Its last line end may be escaped.
            elif found := whole_row(data, start):
                # A CR must not pair up with an LF from further on, nor a trimmed last row vanish.
                good.append(found[0] if found[0].endswith(b"\n") else found[0] + b"\n")
                lines.append(line)
            elif found := grammar.record.match(data, start):
                width, text = len(grammar.split(found[0])), found[0].rstrip(b"\r\n")
                if 0 < self._width - width <= self._may_lack:
                    good.append(text + self._delimiter * (self._width - width) + b"\n")
                    lines.append(line)
                elif self._leniency.ragged and width > self._width:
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
                reason += dialect_advice(self._dialect, data, start, self._width)
                bad.append(BadRow(line, found[0].rstrip(b"\r\n").decode(), reason))
            line += len(found[0].splitlines())
            start = found.end()
            if len(bad) == _BAD_ROWS_HELD:
                yield Rows(self._parse(self._standard(b"".join(good))), lines, bad)
                good, lines, bad = [], [], []
        rows = Rows(self._parse(self._standard(b"".join(good))), lines, bad, blank, comments)
        return rows, start, line - first

    @property
    def _blank_row(self) -> re.Pattern[bytes]:
        if self._leniency.keep_null_rows or (self._width > 1 and self._mark.is_found()):
            return re.compile(rb"[%b]*+%b" % (self._blanks, LINE_END))
        if self._width == 1:
            return re.compile(rb"(?!)")
        delimiter, blanks = re.escape(self._delimiter), rb"[%b]*+" % self._blanks
        bare = rb"(?:%b%b)++" % (delimiter, self._dialect.gap)
        # With tabs between them, cells of spaces make a record.
        full = rb"(?:%b%b){%d}%b%b" % (blanks, delimiter, self._width - 1, blanks, LINE_END)
        return re.compile(rb"(?:(?!%b)[ \t]*+|%b)%b" % (full, bare, LINE_END))

    def _ragged(self, width: int, data: bytes, start: int) -> str:
        expected = self._width - self._trailing
        advice = dialect_advice(self._dialect, data, start, self._width)
        if not advice and expected == 1:
            advice = "; if the file has one column, set a `delimiter` that it lacks"
        elif not advice and data.startswith(b"#", start) and not self._comment:
            advice = '; if it is a comment, set `comment: "#"`'
        elif not advice and width < expected and not self._leniency.ragged:
            advice = "; `short_rows: pad` would read it"
        elif not advice and width == expected + 1 and self._dialect.delimiter == " ":
            advice = "; if the header lacks a name, as R's does, set `header: false`, `data_row: 2`"
        found = width if width <= MAX_COLUMNS else f"over {MAX_COLUMNS:,}"
        return f"expected {expected} field{'s' * (expected != 1)}, found {found}{advice}"

    def _standard(self, data: bytes) -> bytes:
        """Well-formed rows as Arrow must see them."""
        if escape := self._dialect.escape.encode():
            # Arrow drops an escape before any character, which would make `C:\dir` into `C:dir`.
            special = re.escape(self._dialect.escapable.encode())
            pattern = rb"%b([%b])?" % (re.escape(escape), special)
            data = re.sub(pattern, lambda found: escape + (found[1] or escape), data)
        blanks = self._blanks if self._leniency.trim_unquoted else b""
        if self._dialect.gap or blanks:
            cells = self._grammar.cells
            data = cells.sub(lambda cell: cell[1].strip(blanks) + (cell[2] or cell[3]), data)
        return data


def _has_line_end(data: bytes) -> bool:
    return b"\n" in data or b"\r" in data


def _has_line_that_starts(data: bytes, mark: bytes) -> bool:
    return data.startswith(mark) or b"\n" + mark in data or b"\r" + mark in data


def _line_ends(cells: pa.Array) -> pa.Array:
    if b"\r" in content(cells):
        return pc.count_substring_regex(cells, r"\r\n?|\n")
    return pc.count_substring(cells, "\n")


def _reaches_end(pattern: re.Pattern[bytes], data: bytes, start: int) -> bool:
    return (found := pattern.match(data, start)) is not None and found.end() == len(data)


def nulled(column: pa.Array, spellings: Sequence[str]) -> pa.Array:
    return only(pc.invert(pc.is_in(column, pa.array(spellings, pa.string()))), column)


def without_blank(rows: Rows, blank: pa.Array) -> Rows:
    kept = pc.invert(blank)
    lines = pa.array(rows.lines, pa.int64()).filter(kept).to_pylist()
    cells = [column.filter(kept) for column in rows.cells]
    return rows._replace(cells=cells, lines=lines, blank=rows.blank + blank.true_count)


def without(rows: Rows, indexes: Sequence[int]) -> Rows:
    if not indexes:
        return rows
    found = pc.is_in(pa.arange(0, len(rows.lines)), pa.array(indexes, pa.int64()))
    return without_blank(rows, found)._replace(blank=rows.blank)


def null_rows(cells: list[pa.Array]) -> pa.Array | None:
    """Which rows of several cells hold only nulls, if any do."""
    if len(cells) == 1 or not all(column.null_count for column in cells):
        return None
    null = reduce(pc.and_, (column.is_null() for column in cells))
    return null if null.true_count else None
