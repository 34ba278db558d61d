"""The base of readers of a table as people lay it out, with rows that are no records."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Literal

from attrs import frozen

from levada.contract import Context
from levada.errors import LevadaError, Problem
from levada.options import option
from levada_toolkit.columns import MAX_COLUMNS
from levada_toolkit.file_reader import FileReader
from levada_toolkit.files.footer import LastRow, notes_at_end
from levada_toolkit.files.interior import Interior
from levada_toolkit.files.likeness import are_unlike
from levada_toolkit.files.row import Block
from levada_toolkit.files.sides import Sides
from levada_toolkit.header import Row, find_header, names_of_values

__all__ = ["COMMENT", "LAST_ROWS", "Block", "Table", "TableReader", "column_of", "letters_of"]

COMMENT = "# "
"""How a comment is taken to begin, unless the option `comment` is set."""
LAST_ROWS = 16
"""How many rows `Table.footer` needs."""
# Compiled only when needed, which for most files is never.
_UNIT = (
    r"[(\[].{1,20}[)\]]|(in )?(1,?000 ?)?([%‰$€£¥]|°[CF]?|[kMG]?(Wh?|Hz|Pa|[BJNV])|[kcmµn]?[glmsLA]"
    r"|[kM]?(EUR|USD|GBP|CHF|JPY|BRL)|t|h|min|ha|ft|in|mi|lbs?|oz|pcs|ppm|bar|hPa|rpm|mph|deg[CF]?"
    r"|units?|years|days|hours|percent)[23²³]?(/\w{1,4}[²³]?)?"
)
_UNITS_LABEL = r"(?i)units?:?|-+|[ymdhs]{2,4}([-/:. ][ymdhs]{2,4})+"


def letters_of(column: int) -> str:
    """The letters of a column that is counted from 0."""
    higher, last = divmod(column, 26)
    return (letters_of(higher - 1) if higher else "") + chr(ord("A") + last)


@cache
def column_of(letters: str) -> int:
    """The number, from 0, of the column with these letters."""
    higher = column_of(letters[:-1]) + 1 if letters[:-1] else 0
    return higher * 26 + ord(letters[-1].upper()) - ord("A")


@frozen
class TableReader(FileReader):
    """The options that say which rows of a text file or a sheet are records. See `Table`."""

    header: bool | None = option(
        None, help="Whether a row names the columns; if unset, one that looks like it does."
    )
    header_row: int | None = option(
        None, help="The header's line or row, from 1; found below any title if unset.", minimum=1
    )
    data_row: int | None = option(None, help="The line or row of the first record.", minimum=1)
    end_row: int | None = option(None, help="The last line or row to read.", minimum=1)
    start_column: str | None = option(None, help="The first column's letters, from A.")
    end_column: str | None = option(None, help="The last column's letters.")
    skip_last_rows: int = option(0, help="Rows to leave out at the end.", minimum=0)
    totals_row: Literal["keep", "skip"] | None = option(
        None, help="Settles rows that look like totals or subtotals, and last ones like notes."
    )
    label_rows: Literal["keep", "skip"] | None = option(
        None, help="Settles rows of one cell that look like the labels of sections."
    )
    repeated_headers: Literal["keep", "skip"] | None = option(
        None, help="Settles rows like the header; `keep` also those like another table's."
    )
    comment: str | None = option(
        None, help="Skip the lines or rows that begin with this; `none` if all are records."
    )

    @property
    def has_header(self) -> bool:
        return self.header is not False

    @property
    def column_range(self) -> slice:
        last = column_of(self.end_column) + 1 if self.end_column else MAX_COLUMNS + 1
        return slice(column_of(self.start_column or "A"), last)

    @property
    def comment_mark(self) -> str:
        return "" if self.comment in (None, "none") else str(self.comment)

    @property
    def seeks_comments(self) -> bool:
        return self.comment is None and self.has_header

    @property
    def seeks_repeats(self) -> bool:
        return self.has_header and self.repeated_headers != "keep"

    @property
    def seeks_footer(self) -> bool:
        if self.totals_row or self.skip_last_rows:
            return self.totals_row == "skip" and not self.skip_last_rows
        return self.has_header and not self.end_row

    def row_problems(self) -> list[Problem]:
        """Mistakes in these options, for `__attrs_post_init__` to raise."""
        if problems := [
            Problem(f'expected a column\'s letters, from A to XFD, found "{letters}".', (key,))
            for key in ("start_column", "end_column")
            if (letters := getattr(self, key)) is not None
            and not (re.fullmatch("[A-Za-z]{1,3}", letters) and column_of(letters) < MAX_COLUMNS)
        ]:
            return problems
        if self.column_range.stop <= self.column_range.start:
            return [Problem("lies before `start_column`.", ("end_column",))]
        if self.has_header and self.data_row and self.data_row <= (self.header_row or 1):
            return [Problem("must lie below the header's row.", ("data_row",))]
        if self.end_row and self.end_row < (self.data_row or self.header_row or 1):
            return [Problem("lies above the table's first row.", ("end_row",))]
        return []


class Table:
    """Judges the rows of one file or sheet. Where a row may be a record, it raises LevadaError.

    `place` and `unit` name a row in messages, as in "a.csv" and "line". Rows are numbered from 1,
    and none is blank. Call `report()` at the end, to say what was left out. `is_record`
    is asked about a row in question that no option settles, in case the file itself says so.
    """

    def __init__(
        self,
        reader: TableReader,
        context: Context,
        place: str,
        unit: str,
        is_record: Callable[[int], bool] = lambda number: False,
    ) -> None:
        self._is_record = is_record
        self._reader, self._context, self._place, self._unit = reader, context, place, unit
        self._left_out: dict[str, tuple[int, list[int]]] = {}
        self._interior: Interior | None = None
        self._sides: Sides | None = None

    def leave_out(self, what: str, numbers: Sequence[int]) -> None:
        count, first = self._left_out.get(what, (0, []))
        if numbers:
            self._left_out[what] = count + len(numbers), [*first, *numbers[:5]][:5]

    def report(self) -> None:
        for what, (count, first) in self._left_out.items():
            listed = ", ".join(map(str, sorted(first)))
            more = f" and {count - len(first):,} more" if count > len(first) else ""
            rows = f"{count:,} {self._unit}s ({listed}{more})" if count > 1 else self._at(first[0])
            self._context.note(f"{self._place}: skipped {rows}: {what}.")

    def _at(self, number: int) -> str:
        return f"{self._unit} {number}"

    def _doubt(self, row: Row, message: str) -> LevadaError:
        return LevadaError(f"{self._place}, {self._at(row.number)} {message}")

    def _shown(self, row: Row) -> str:
        words = "" if self._reader.confidential else f' ("{", ".join(row.words)[:60]}")'
        return self._at(row.number) + " ".join(words.splitlines())

    def header(self, rows: Sequence[Row]) -> Row:
        """Among the first rows. The report names any title above it."""
        found = find_header(rows)
        is_missing = found.is_missing and not self._reader.header
        if found.rival:
            advice = " If no row names the columns, set `header: false`." * is_missing
            one, other = sorted([found.row, found.rival], key=lambda row: row.number)
            raise LevadaError(
                f"{self._place}: the header could be {self._shown(one)} or {self._shown(other)}. "
                f"Set `header_row: {one.number}` or `header_row: {other.number}`.{advice}"
            )
        if is_missing:
            number = found.row.number
            raise self._doubt(
                found.row,
                "looks like a record, not like a header. Set `header: false` if no row names the "
                f"columns, or `header_row: {number}` if this one does.",
            )
        if found.row.number >= (self._reader.data_row or found.row.number + 1):
            raise LevadaError(f"{self._place}: found no header above `data_row`. Set `header_row`.")
        if found.row is not rows[0]:
            self._context.note(
                f"{self._place}: {self._at(found.row.number)} is the header, below the title in "
                f"{self._shown(rows[0])}. `header_row` sets another."
            )
        return found.row

    def has_units(self, rows: Sequence[Row]) -> bool:
        """Whether the row below the header `rows[0]` is units or dashes, to be left out."""
        if len(rows) < 3 or self._reader.data_row or rows[1].filled == rows[0].filled:
            return False
        row, words = rows[1], names_of_values(rows, 1)
        is_rule = all(re.fullmatch("--+|==+", cell) for cell in row.words)
        if is_rule and row.filled.keys() == rows[0].filled.keys() and len(row.filled) > 1:
            self.leave_out("the header's underline", [row.number])
            return True
        units = [word for word in words if re.fullmatch(_UNIT, word)]
        others = [cell for cell in row.words if not re.fullmatch(_UNIT, cell)]
        if units and all(map(partial(re.fullmatch, _UNITS_LABEL), others)):
            self.leave_out("the units", [row.number])
            return True
        if units or (len(rows) > 3 and len(set(words)) > 1):
            raise self._doubt(
                row,
                f"looks like units or more names. Set `data_row: {row.number + 1}` to leave it "
                f"out, or `data_row: {row.number}` if it is a record.",
            )
        return False

    def are_repeats(self, header: Row, rows: Sequence[Row], others: Sequence[Row]) -> bool:
        """Whether to leave out `rows`, which equal the header. `others` are some of the records."""
        if not self._reader.repeated_headers and self._is_record(rows[0].number):
            return False
        has_values = any(row.has_values and row.filled != header.filled for row in others)
        is_sure = has_values or self._reader.repeated_headers == "skip"
        if not is_sure and all(len(row.filled) == 1 for row in [header, *others]):
            words = [row.words[0] for row in others if row.filled != header.filled]
            if not are_unlike(header.words * 2, words):
                return False  # A list of words may hold any word.
        if not (is_sure or header.common_share > 0.5):
            raise self._doubt(
                rows[0],
                "is the same as the header. Set `repeated_headers: skip` to leave such rows out, "
                "or `keep` if they are records.",
            )
        self.leave_out("the header again", [row.number for row in rows])
        return True

    def between(self, header: Row, block: Block) -> list[int]:
        """Which rows of the table's next block are labels, subtotals or headers, to be left out."""
        reader, found = self._reader, []
        if block.size and not (reader.start_column or reader.end_column):
            self._refuse_side_table(header, block)
        self._interior = self._interior or Interior(header, reader.totals_row == "skip")
        for index, row, finding in self._interior.findings(block):
            if finding.startswith("label"):
                what, name, choice = "the label of a section", "label_rows", reader.label_rows
            elif finding.endswith("subtotals"):
                what, name, choice = "totals or subtotals", "totals_row", reader.totals_row
            else:
                what, name, choice = "the header again", "repeated_headers", reader.repeated_headers
            if not choice and self._is_record(row.number):
                break
            if choice == "keep" or (row.number == reader.end_row and not choice):
                continue
            if finding == "other header":
                above = [each.number for each in block.rows(range(max(index - 1, 0), index))]
                raise self._doubt(
                    row,
                    f"looks like the header of another table. Set `header_row: {row.number}` to "
                    f"read that one, `end_row: {[*above, row.number - 1][0]}` to read the one "
                    "above, or `repeated_headers: keep` if it is a record.",
                )
            if finding == "label or record" and choice:
                raise self._doubt(
                    row,
                    "and other rows of one cell may be labels or records, and cannot be told "
                    "apart. Set `label_rows: keep`, and drop the labels with a `filter`.",
                )
            if finding == "header" and not self.are_repeats(header, [row], block.rows(range(1))):
                continue
            if finding.startswith(("label", "maybe")) and not choice:
                raise self._doubt(
                    row,
                    f"may be {what}, and no record. Set `{name}: skip` to leave such rows out, or "
                    f"`{name}: keep`.",
                )
            self.leave_out(what, [row.number] * (finding != "header"))
            found.append(index)
        return found

    def _refuse_side_table(self, header: Row, block: Block) -> None:
        self._sides = self._sides or Sides(header)
        if (gap := self._sides.gap(block)) is not None:
            raise LevadaError(
                f"{self._place}: column {letters_of(gap)} is empty, and may part two tables. Set "
                f"`end_column: {letters_of(gap - 1)}` to read the left one, `start_column: "
                f"{letters_of(gap + 1)}` to read the right one, or `start_column: A` if they are "
                "one table."
            )

    def comments(self, rows: Sequence[Row], others: Sequence[Row]) -> None:
        """Stop if one of `rows`, which begin with `COMMENT`, is unlike the `others`."""
        records = [row for row in others if not row.words[0].startswith(COMMENT)]
        for row in rows if records else ():
            is_lone = len(row.filled) == 1 < min(len(record.filled) for record in records)
            is_odd = is_lone or row.words[0] in names_of_values([row, *records], 0)
            if is_odd and not self._is_record(row.number):
                raise self._doubt(
                    row,
                    'looks like a comment. Set `comment: "#"` to leave such rows out, or '
                    "`comment: none` if they are records.",
                )

    def footer(
        self, rows: Sequence[Row], column: Callable[[int], list[str]], earlier: int | None
    ) -> int:
        """How many of the last `rows` are totals or notes, and to be left out.

        `column(at)` gives a column's filled cells before these rows. `earlier` counts those rows,
        and is None if `column` has only the last of them.
        """
        end, skips = len(rows), self._reader.totals_row == "skip"
        while end > 1:
            row, notes = rows[end - 1], notes_at_end(rows[:end])
            verdict = "note" if notes else LastRow(rows[:end], column, earlier).verdict()
            if verdict == "record" or (not skips and self._is_record(row.number)):
                break
            if verdict == "unclear" and not skips:
                raise self._doubt(
                    row,
                    "may be totals or a note, and no record. Set `totals_row: skip` to leave it "
                    "out, or `totals_row: keep`.",
                )
            start = end - (notes or 1)
            self.leave_out("totals or notes at the end", [each.number for each in rows[start:end]])
            end = start
        return len(rows) - end
