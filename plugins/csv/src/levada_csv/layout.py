"""Reads a CSV file up to its first row of data."""

import re
from collections.abc import Sequence

from attrs import define, evolve

from levada.contract import Context
from levada.errors import LevadaError
from levada_csv.dialect import (
    ONE_SPACE,
    SPACES,
    Dialect,
    dialect_advice,
    grammar_of,
    usual_delimiter,
)
from levada_csv.head import (
    ends_with_separator,
    find_delimiter,
    first_rows,
    has_single_quotes,
    is_plain,
    spaced_dialect,
)
from levada_csv.mark import Mark
from levada_csv.rows import Leniency
from levada_toolkit.columns import MAX_COLUMNS
from levada_toolkit.file_reader import EmptyFile, TextWindow
from levada_toolkit.header import Row
from levada_toolkit.table_reader import Table, TableReader

SAMPLE_LINES = 200
_SEPARATOR_HINT = re.compile(rb'(?i)"?sep=([^\r\n"\x80-\xff])"?[,;\t]*(?:\r\n?|\n)')
_QUOTED_NAMES = r"('[^']+'\s+)+"
_OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip archive",
    rb"PAR1\x15": "Parquet",
    rb"\s*<(?i:!doctype html|html[ >]|\?xml )": "a web page or XML",
    rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:': "JSON",
}


@define
class Layout:
    dialect: Dialect
    names: list[str]
    trailing: int = 0  # Nameless columns at the end, as trailing separators make them.
    all_quoted: bool = False
    surplus: bool = False  # Whether the rows end with a separator that the header lacks.
    header: Row | None = None
    titles: Sequence[Row] = ()

    def within(self, columns: slice) -> "Layout":
        """Of some of its columns."""
        names, named = self.names[columns], self.names[: len(self.names) - self.trailing][columns]
        trailing = len(names) - max((at + 1 for at, name in enumerate(named) if name), default=1)
        row = self.header or Row.of([])
        header = Row.of([row.filled.get(at, "") for at in range(row.length)][columns])
        own = header if header.filled else None
        return evolve(self, names=names, trailing=trailing if own else 0, surplus=False, header=own)


def marked_dialect(window: TextWindow, dialect: Dialect, mark: Mark) -> Dialect | None:
    """The file's own, if its first lines have the mark."""
    delimiters = dialect.delimiter or dict.fromkeys(usual_delimiter(window.name) + ",;\t|")
    head = b"".join(_first_lines(window))
    is_marked = mark.in_head(head, [dialect._replace(delimiter=each) for each in delimiters])
    return mark.dialect if is_marked else None


def marked_layout(window: TextWindow, dialect: Dialect) -> Layout:
    """The first row is the header, as it stands."""
    grammar = grammar_of(dialect)
    row = grammar.record.match(window.whole_lines())
    assert row
    window.require_text(row[0])
    window.drop(row.end())
    names = [_unquoted(cell.decode(), dialect) for cell in grammar.split(row[0])]
    header = Row.of(names)
    return Layout(dialect, names, header=header if header.filled else None)


def read_layout(
    context: Context,
    window: TextWindow,
    dialect: Dialect,
    reader: TableReader,
    table: Table,
    names: Sequence[str],
    trim: bool,
    leniency: Leniency,
    finds_quote: bool,
) -> Layout:
    """The window is left at the first row of data. An unset delimiter is found."""
    name, header = window.name, reader.has_header
    header_row = reader.header_row if header else reader.data_row or reader.header_row
    for signature, content in _OTHER_FORMATS.items():
        if header and not dialect.delimiter and re.match(signature, window.data):
            raise LevadaError(
                f"{name} holds {content}, not CSV. Give it its true extension, or name its reader."
            )
    if hint := _SEPARATOR_HINT.match(window.data):
        dialect = dialect._replace(delimiter=dialect.delimiter or hint[1].decode())
    above = header_row - 1 if header_row else int(bool(hint))
    _skip(window, above)
    titled = header and header_row is None
    lines = _uncommented(window, leniency.comment)
    while lines and not header_row and not "".join(lines).strip() and header:
        _skip(window, len(lines))
        lines = _uncommented(window, leniency.comment)
    if not "".join(lines).strip() and (header or not names):
        place = f"has nothing on line {header_row}" if header_row else "is empty"
        raise EmptyFile(f"{name} {place}: expected {'a header' if header else 'rows'}.")
    lines = lines[: max(reader.end_row + 1 - window.line, 1)] if reader.end_row else lines
    if finds_quote and has_single_quotes(lines, name, window.line):
        dialect = dialect._replace(quote="'")
        context.note(f"{name}: its cells are in single quotes. `quote` sets another.")
    if not dialect.delimiter:
        dialect = dialect._replace(delimiter=find_delimiter(lines, dialect, name, titled))
        if spaced := spaced_dialect(lines, dialect):
            is_quoted = finds_quote and not spaced.gap and re.fullmatch(_QUOTED_NAMES, lines[0])
            dialect = spaced._replace(quote="'") if is_quoted else spaced
    nothing = " \t\r\n" + dialect.delimiter
    if leniency.keep_null_rows:
        nothing = nothing.replace(dialect.delimiter, "")
    blank = (not line.strip(nothing) for line in lines)
    first = next((index for index, is_blank in enumerate(blank) if not is_blank), 0)
    is_cut = reader.start_column or reader.end_column
    is_known = not header or (not is_cut and is_plain(lines, dialect))
    rows = [] if is_known else first_rows(lines, dialect, window.line, reader.column_range)
    if leniency.short_rows:
        rows = [row._replace(length=max(each.length for each in rows)) for row in rows]
    if titled and rows:
        first = table.header(rows).number - window.line
    elif header and first and not titled:
        raise LevadaError(f"{name}, line {header_row}: expected the header, found a blank line.")
    if header or len(names) != 1:
        _skip(window, first)
    if window.line > 1:
        skipped = "line 1" if window.line == 2 else f"lines 1 to {window.line - 1}"
        context.note(f"{name}: skipped {skipped}, above the {'header' if header else 'rows'}.")
    dialect = dialect.with_padding() if trim or leniency.trim_unquoted else dialect
    if not header and names and leniency.ragged:
        # The first row's width is the likeliest, and rows of that width are parsed fastest.
        row = grammar_of(dialect).record.match(window.whole_lines())
        spare = max(len(grammar_of(dialect).split(row[0])) - len(names), 0) if row else 0
        return Layout(dialect, [*names, *[""] * spare], spare)
    if not header and names:
        return Layout(dialect, list(names))
    line, layout = window.line, _first_row(window, dialect, header, names)
    if not header:
        return layout
    below = [row for row in rows if row.number >= line]
    if table.has_units(below):
        _skip(window, below[1].number + 1 - window.line)
    _skip(window, max((reader.data_row or 0) - window.line, 0))
    if ends_with_separator(lines[first + window.line - line :], dialect, len(layout.names)):
        layout = evolve(layout, surplus=True)
    return evolve(layout, titles=[row for row in rows if row.number < line])


def _uncommented(window: TextWindow, mark: str) -> list[str]:
    """The first lines, with an empty one for each comment."""
    lines = _sample(window)
    return ["\n" if line.startswith(mark) else line for line in lines] if mark else lines


def _first_lines(window: TextWindow) -> list[bytes]:
    while not (data := window.whole_lines()) and not window.ended:
        window.fill()
    size = 1 << 14
    while len(lines := data[:size].splitlines(keepends=True)) <= SAMPLE_LINES and size < len(data):
        size *= 2
    return lines[:SAMPLE_LINES]


def _sample(window: TextWindow) -> list[str]:
    sample = _first_lines(window)
    window.require_text(b"".join(sample))
    return list(map(bytes.decode, sample))


def _skip(window: TextWindow, count: int) -> None:
    while count and (lines := _sample(window)[:count]):
        window.drop(len("".join(lines).encode()), len(lines))
        count -= len(lines)


def _first_row(window: TextWindow, dialect: Dialect, header: bool, given: Sequence[str]) -> Layout:
    place, data = f"{window.name}, line {window.line}", window.whole_lines()
    loose = grammar_of(dialect.with_padding())
    if not (found := loose.record.match(data)):
        advice = dialect_advice(dialect, data, 0, None)
        raise LevadaError(
            f"{place}: a quoted cell of the first row is not closed properly{advice}."
        )
    row = found[0]
    raw_cells = loose.split(row)
    if len(raw_cells) > MAX_COLUMNS:
        raise LevadaError(f"{place}: found more than the limit of {MAX_COLUMNS:,} columns.")
    names = [_unquoted(cell.decode(), dialect) for cell in raw_cells]
    if not header:
        return Layout(dialect, [""] * len(names))
    named = max((index + 1 for index, name in enumerate(names) if name.strip()), default=1)
    if given and not named <= len(given) <= len(names):
        raise LevadaError(f"{place}: found {named} columns, but `field_names` has {len(given)}.")
    gaps = [cell.end() - cell.end(2) for cell in loose.cells.finditer(row) if cell[2]]
    if gaps and all(gaps[: max(named - 1, 1)]) and not dialect.gap:
        dialect = dialect._replace(gap=ONE_SPACE if max(gaps) == 1 else SPACES)
    window.drop(len(row))
    quote, named = dialect.quote.encode(), len(given) or named
    quoted = bool(quote) and all(cell.startswith(quote) for cell in raw_cells[:named] if cell)
    own, names[: len(given)] = Row.of(names), given
    quoted = quoted and _all_quoted(window, dialect)
    return Layout(dialect, names, len(names) - named, quoted, header=own if own.filled else None)


def _unquoted(cell: str, dialect: Dialect) -> str:
    quote, escape = dialect.quote, re.escape(dialect.escape)
    if quote and cell.startswith(quote):
        cell = cell.rstrip(" ")[1:-1].replace(quote * 2, quote)
    return re.sub(f"{escape}([{re.escape(dialect.escapable)}])", r"\1", cell) if escape else cell


def _all_quoted(window: TextWindow, dialect: Dialect) -> bool:
    """Whether no cell of the first rows, other than an empty one, goes without quotes."""
    rows = "".join(_sample(window)).encode()
    grammar, start, quote = grammar_of(dialect), 0, dialect.quote.encode()
    while (found := grammar.record.match(rows, start)) and start < len(rows):
        if any(cell.strip() and not cell.startswith(quote) for cell in grammar.split(found[0])):
            return False
        start = found.end()
    return True
