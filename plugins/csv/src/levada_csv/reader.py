"""Reads CSV as columns of text; the engine infers their types."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Batch, Context, Item, Reader, Reject
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada_csv.body import Body, within
from levada_csv.dialect import Dialect
from levada_csv.layout import Layout, marked_dialect, marked_layout, read_layout
from levada_csv.mark import Mark
from levada_csv.nulls import QuotedNulls
from levada_csv.rows import Leniency, RowParser, Rows, nulled
from levada_toolkit.columns import distinct_names, text_field
from levada_toolkit.file_reader import TextWindow, codec_of, count_lines
from levada_toolkit.strings import FORMULA, content, where
from levada_toolkit.table_reader import Table, TableReader

_GUARDED = f"^'({FORMULA})"


@frozen
class CsvReader(TableReader):
    """Read CSV or TSV files, with every cell as it was written."""

    in_lines: ClassVar[bool] = True
    decodes_quickly: ClassVar[bool] = True
    extensions: ClassVar[tuple[str, ...]] = ("csv", "tsv", "tab", "psv")
    delimiter: str | None = option(None, help="Unset: a comma, semicolon, tab or pipe.")
    quote: str | None = option(None, help="What encloses a cell, or `none`; unset, \" or '.")
    escape: str | None = option(None, help="The character before a quote; unset, it is doubled.")
    encoding: str = option("utf-8", help="The text encoding if there is no BOM, such as cp1252.")
    field_names: list[str] = option([], help="The columns' names, in place of a header's.")
    null_values: list[str] = option([], help="What stands for null, besides an empty cell.")
    quoted_nulls: bool | None = option(
        None, help='Whether `""` and quoted `null_values` are always null, or never.'
    )
    decimal: Literal[".", ","] | None = option(None, help="The decimal mark.")
    date_format: str | None = option(None, help="A strptime pattern, such as %d/%m/%Y.")
    trim: bool = option(False, help="Remove the spaces around each cell.")
    trim_unquoted: bool = option(False, help="Remove spaces and tabs around unquoted cells only.")
    for_excel: bool = option(False, help="Remove the apostrophe that guards a formula.")
    ragged: bool = option(False, help="Leave out a row's cells beyond those of `field_names`.")
    keep_null_rows: bool = option(
        False, help="A row of bare separators is a record of nulls; an empty line never is one."
    )
    short_rows: Literal["reject", "pad"] = option(
        "reject", help="With `pad`, the cells that a row lacks at its end are null."
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self._dialect()
        codec_of(self.encoding)
        if self.ragged and (self.has_header or not self.field_names):
            raise JobError(Problem("needs `header: false` and `field_names`.", ("ragged",)))
        if self.field_names and (self.start_column or self.end_column):
            message = "names all columns, so it cannot go with `start_column` or `end_column`."
            raise JobError(Problem(message, ("field_names",)))
        if problems := self.row_problems():
            raise JobError(*problems)
        if self.date_format is not None and "%" not in self.date_format:
            message = f'expected a pattern such as %d/%m/%Y, found "{self.date_format}".'
            raise JobError(Problem(message, ("date_format",)))

    def _dialect(self) -> Dialect:
        return Dialect.of(self.delimiter, '"' if self.quote is None else self.quote, self.escape)

    def _leniency(self) -> Leniency:
        pads = self.short_rows == "pad"
        return Leniency(
            self.ragged, self.trim_unquoted, self.keep_null_rows, pads, self.comment_mark
        )

    def layout(self, context: Context, window: TextWindow, table: Table, mark: Mark) -> Layout:
        """The window is left at the first row of data."""
        dialect, names, leniency = self._dialect(), self.field_names, self._leniency()
        may_have_mark = self.has_header and dialect[1:3] == ('"', "")
        if may_have_mark and (found := marked_dialect(window, dialect, mark)):
            is_placed = (self.header_row or 1) > 1 or self.data_row or names or self.comment_mark
            if not (is_placed or self.trim or self.trim_unquoted):
                return marked_layout(window, found)
        finds_quote = self.quote is None and "'" not in dialect[:3]
        layout = read_layout(
            context, window, dialect, self, table, names, self.trim, leniency, finds_quote
        )
        mark.dialect = layout.dialect if may_have_mark and layout.dialect.quote == '"' else None
        return layout

    def decode(self, context: Context, file: IO[bytes], name: str) -> Iterator[Item]:
        window = TextWindow(file, name, self.encoding)
        mark = Mark()
        table = Table(self, context, name, "line", mark.is_found)
        layout = self.layout(context, window, table, mark)
        width = len(layout.names)
        window.size_blocks_for(width)
        decimal = self.decimal or ("either" if layout.dialect.delimiter == ";" else None)
        parsed, spare = width + layout.surplus, layout.trailing + layout.surplus
        parser = RowParser(layout.dialect, parsed, spare, self.null_values, self._leniency(), mark)
        nulls, blank = QuotedNulls(name, layout, self.null_values, self.quoted_nulls), 0
        blocks: Iterator[Rows] = map(nulls.apply, parser.blocks(window))
        if self.start_column or self.end_column:
            if not (columns := range(width)[self.column_range]):
                raise LevadaError(f"{name} has nothing from column {self.start_column} on.")
            layout, width = layout.within(self.column_range), len(columns)
            blocks = (within(rows, columns) for rows in blocks)
        names = tuple(re.sub(_GUARDED, r"\1", n) if self.for_excel else n for n in layout.names)
        for rows in Body(self, table, layout).records(blocks):
            may_merge = layout.dialect.delimiter == "\t" and not isinstance(rows.lines, range)
            line = ditto_marks(rows, parsed) if may_merge and self.quote is None else None
            if line and not mark.is_found():
                raise LevadaError(
                    f"{name}, line {line}: a lone quote may be a ditto mark, or open a cell of "
                    "several lines. Set `quote: none` or `quote: '\"'`."
                )
            for line, raw, reason in rows.bad:
                yield Reject(raw, reason, f"{name}, line {line}")
            cells = list(map(self._trimmed, rows.cells)) if self.trim else rows.cells
            if self.for_excel:
                cells = [pc.replace_substring_regex(c, _GUARDED, r"\1") for c in cells]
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
        table.report()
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


def ditto_marks(rows: Rows, width: int) -> int | None:
    """The line of a cell that may be all that lies between two cells of a lone quote."""
    for column in rows.cells:
        if b"\t" not in content(column):
            continue
        between = pc.match_substring_regex(column, r"(?s)^[\t\r\n].*\w.*[\t\r\n]$")
        for index in pc.indices_nonzero(between).to_pylist():
            cell = column[index].as_py().encode()
            if (ends := count_lines(cell)) and abs(cell.count(b"\t") / (width - 1 or 1) - ends) < 1:
                return int(rows.lines[index])
    return None


@hookimpl
def levada_readers() -> dict[str, type[Reader]]:
    return {"csv": CsvReader}
