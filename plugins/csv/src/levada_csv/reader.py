"""Reads CSV as columns of text; the engine infers their types."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import IO, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Batch, Context, Item, Reader, Reject
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_csv.dialect import Dialect
from levada_csv.layout import read_layout
from levada_csv.nulls import QuotedNulls
from levada_csv.rows import Leniency, RowParser, Rows, nulled
from levada_toolkit.columns import distinct_names, text_field
from levada_toolkit.file_reader import FileReader, TextWindow, codec_of
from levada_toolkit.header import is_total
from levada_toolkit.strings import content, where


@frozen
class CsvReader(FileReader):
    """Read CSV or TSV files, with every cell as it was written."""

    in_lines: ClassVar[bool] = True
    extensions: ClassVar[tuple[str, ...]] = ("csv", "tsv", "tab", "psv")
    delimiter: str | None = option(None, help="Unset: a comma, semicolon, tab or pipe.")
    quote: str = option('"', help="The character around a cell; `none` if there is none.")
    escape: str | None = option(None, help="The character before a quote; unset, it is doubled.")
    encoding: str = option("utf-8", help="The text encoding, such as cp1252 or utf-16.")
    header: bool = option(True, help="Whether the first row names the columns.")
    header_row: int | None = option(None, help="The line of the first row, from 1.", minimum=1)
    field_names: list[str] = option([], help="The columns' names, in place of a header's.")
    null_values: list[str] = option([], help="What stands for null, besides an empty cell.")
    quoted_nulls: bool | None = option(
        None, help='Whether `""` and quoted `null_values` are always null, or never.'
    )
    decimal: Literal[".", ","] | None = option(None, help="The decimal mark.")
    date_format: str | None = option(None, help="A strptime pattern, such as %d/%m/%Y.")
    trim: bool = option(False, help="Remove the spaces around each cell.")
    trim_unquoted: bool = option(False, help="Remove spaces and tabs around unquoted cells only.")
    ragged: bool = option(False, help="Leave out a row's cells beyond those of `field_names`.")
    keep_null_rows: bool = option(
        False, help="A row of bare separators is a record of nulls; an empty line never is one."
    )
    skip_last_rows: int = option(0, help="Rows to leave out at the end, as totals.", minimum=0)

    def __attrs_post_init__(self) -> None:
        Dialect.of(self.delimiter, self.quote, self.escape)
        codec_of(self.encoding)
        if self.ragged and (self.header or not self.field_names):
            raise JobError(Problem("needs `header: false` and `field_names`.", ("ragged",)))
        if self.date_format is not None and "%" not in self.date_format:
            message = f'expected a pattern such as %d/%m/%Y, found "{self.date_format}".'
            raise JobError(Problem(message, ("date_format",)))

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        window = TextWindow(file, name, self.encoding)
        dialect = Dialect.of(self.delimiter, self.quote, self.escape)
        leniency = Leniency(self.ragged, self.trim_unquoted, self.keep_null_rows)
        layout = read_layout(
            context,
            window,
            dialect,
            self.header,
            self.header_row,
            self.field_names,
            self.trim,
            leniency,
        )
        width = len(layout.names)
        window.size_blocks_for(width)
        decimal = self.decimal or ("either" if layout.dialect.delimiter == ";" else None)
        names = tuple(layout.names)
        parser = RowParser(layout.dialect, width, layout.trailing, self.null_values, leniency)
        nulls, blank = QuotedNulls(name, layout, self.null_values, self.quoted_nulls), 0
        last, echo = (0, ""), None
        for rows in _without_last(map(nulls.apply, parser.blocks(window)), self.skip_last_rows):
            for line, raw, reason in rows.bad:
                yield Reject(raw, reason, f"{name}, line {line}")
            cells = list(map(self._trimmed, rows.cells)) if self.trim else rows.cells
            # A trailing separator makes a column only where it has a value.
            kept = width
            while kept > width - layout.trailing and cells[kept - 1].null_count == len(rows.lines):
                kept -= 1
            kept = len(self.field_names) if self.ragged else width if self.fields else kept
            schema = _schema(names, kept, decimal, self.date_format, nulls.blanks)
            batch = pa.RecordBatch.from_arrays(cells[:kept], schema=schema)
            numbers = rows.lines.start if isinstance(rows.lines, range) else rows.lines
            yield Batch(batch, f"{name}, line", numbers)
            blank += rows.blank
            echo = echo or _line_of(names, cells, rows.lines)
            if rows.lines:
                last = rows.lines[-1], cells[0][-1].as_py() or ""
        if is_total(last[1]):
            context.warn(
                f"{name}, line {last[0]} was read as a record, but looks like a total. "
                "`skip_last_rows` leaves it out."
            )
        if echo and self.header:
            context.warn(
                f"{name}, line {echo} was read as a record, but repeats the header. "
                "If files were joined, read them with a glob instead."
            )
        if blank:
            advice = " `keep_null_rows` keeps those of bare separators." * (
                width > 1 and not self.keep_null_rows
            )
            context.note(f"{name}: skipped {blank:,} blank row{'s' * (blank > 1)}.{advice}")
        if self.skip_last_rows:
            context.note(f"{name}: skipped the last {self.skip_last_rows:,} of its rows, as asked.")
        if nulls.note:
            context.note(nulls.note)

    def _trimmed(self, column: pa.Array) -> pa.Array:
        """Padding does not keep a cell from being null."""
        trimmed = pc.utf8_trim_whitespace(column)
        padded = pc.not_equal(trimmed, column)
        return where(padded, trimmed, lambda part: nulled(part, ["", *self.null_values]))


@lru_cache(maxsize=8)
def _schema(
    names: tuple[str, ...], kept: int, decimal: str | None, date_format: str | None, blanks: bool
) -> pa.Schema:
    field = text_field("", decimal=decimal, date_format=date_format, blanks=blanks)
    return pa.schema(map(field.with_name, distinct_names(names)[:kept]))


def _line_of(names: Sequence[str], cells: list[pa.Array], lines: Sequence[int]) -> int | None:
    """Where the names stand again, as far as the first two columns show."""
    if len(names) < 2 or names[0].encode() not in content(cells[0]):
        return None
    same = pc.and_(pc.equal(cells[0], names[0]), pc.equal(cells[1], names[1]))
    row = pc.index(same, True).as_py()
    return lines[row] if row >= 0 else None


def _without_last(blocks: Iterable[Rows], count: int) -> Iterator[Rows]:
    """Rows that would be rejects count too, as a footer is often ragged."""
    held = deque[Rows]()
    for rows in blocks:
        held.append(rows)
        while held and sum(len(r.lines) + len(r.bad) for r in list(held)[1:]) >= count:
            yield held.popleft()
    starts = sorted(line for rows in held for line in (*rows.lines, *(b.line for b in rows.bad)))
    end = min(starts[-count:], default=0)
    for rows in held:
        lines = [line for line in rows.lines if line < end]
        cells = [column[: len(lines)] for column in rows.cells]
        yield Rows(cells, lines, [bad for bad in rows.bad if bad.line < end], rows.blank)


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"csv": CsvReader}
