"""Reads a CSV file up to its first row of data."""

import re
from collections.abc import Sequence

from attrs import define

from levada.contract import Context
from levada.errors import LevadaError
from levada_csv.dialect import ONE_SPACE, SPACES, Dialect, dialect_advice, grammar_of
from levada_csv.head import find_delimiter, first_rows, is_plain, lines_above_header
from levada_csv.rows import Leniency
from levada_toolkit.columns import MAX_COLUMNS
from levada_toolkit.file_reader import EmptyFile, TextWindow
from levada_toolkit.header import is_value, second_header

_SAMPLE_LINES = 200
_SEPARATOR_HINT = re.compile(rb'(?i)"?sep=([^\r\n"\x80-\xff])"?[,;\t]*(?:\r\n?|\n)')
_OTHER_FORMATS = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip archive",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|BZh\d1AY&SY": "compressed data",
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


def read_layout(
    context: Context,
    window: TextWindow,
    dialect: Dialect,
    header: bool,
    header_row: int | None,
    names: Sequence[str],
    trim: bool,
    leniency: Leniency,
) -> Layout:
    """The window is left at the first row of data. An unset delimiter is found."""
    name = window.name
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
    lines = _sample(window)
    while lines and not header_row and not "".join(lines).strip() and header:
        _skip(window, len(lines))
        lines = _sample(window)
    if not "".join(lines).strip() and (header or not names):
        place = f"has nothing on line {header_row}" if header_row else "is empty"
        raise EmptyFile(f"{name} {place}: expected {'a header' if header else 'rows'}.")
    if not dialect.delimiter:
        dialect = dialect._replace(delimiter=find_delimiter(lines, dialect, name, titled))
    nothing = " \t\r\n" + dialect.delimiter
    if leniency.keep_null_rows:
        nothing = nothing.replace(dialect.delimiter, "")
    blank = (not line.strip(nothing) for line in lines)
    first = next((index for index, is_blank in enumerate(blank) if not is_blank), 0)
    plain = is_plain(lines, dialect)
    if titled and not plain:
        first = lines_above_header(lines, dialect, name, window.line)
        if title := next((line.strip() for line in lines[:first] if line.strip()), ""):
            context.warn(
                f'{name}: took line {window.line + first} for the header, below "{title[:60]}". '
                "If that is wrong, set `header_row`."
            )
    elif header and first and not titled:
        raise LevadaError(f"{name}, line {header_row}: expected the header, found a blank line.")
    if header or len(names) != 1:
        _skip(window, first)
    if window.line > 1:
        skipped = "line 1" if window.line == 2 else f"lines 1 to {window.line - 1}"
        context.note(f"{name}: skipped {skipped}, above the {'header' if header else 'rows'}.")
    dialect = dialect.with_padding() if trim or leniency.trim_unquoted else dialect
    if header and not plain and (second := second_header(first_rows(lines[first:][:20], dialect))):
        context.warn(
            f"{name}, line {window.line + second.number} was read as a record, but looks like "
            "names or units. If it is, set `header_row` to it, and name the columns with "
            "`field_names`."
        )
    if not header and names and leniency.ragged:
        # The first row's width is the likeliest, and rows of that width are parsed fastest.
        row = grammar_of(dialect).record.match(window.whole_lines())
        spare = max(len(grammar_of(dialect).split(row[0])) - len(names), 0) if row else 0
        return Layout(dialect, [*names, *[""] * spare], spare)
    if not header and names:
        return Layout(dialect, list(names))
    return _first_row(context, window, dialect, header, names)


def _sample(window: TextWindow) -> list[str]:
    while not (data := window.whole_lines()) and not window.ended:
        window.fill()
    size = 1 << 16
    while len(lines := data[:size].splitlines(keepends=True)) <= _SAMPLE_LINES and size < len(data):
        size *= 4
    sample = lines[:_SAMPLE_LINES]
    window.require_text(b"".join(sample))
    return list(map(bytes.decode, sample))


def _skip(window: TextWindow, count: int) -> None:
    while count and (lines := _sample(window)[:count]):
        window.drop(len("".join(lines).encode()), len(lines))
        count -= len(lines)


def _first_row(
    context: Context, window: TextWindow, dialect: Dialect, header: bool, given: Sequence[str]
) -> Layout:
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
    if all(is_value(name.strip()) for name in names[:named]) and not given:
        context.warn(f"{place} was taken for the header. If it is data, set `header: false`.")
    if dialect.quote != "'" and all(re.fullmatch("'.*'", name) for name in names[:named]):
        context.warn(f'{place}: the names keep their single quotes unless you set `quote: "\'"`.')
    window.drop(len(row))
    quote, named = dialect.quote.encode(), len(given) or named
    quoted = bool(quote) and all(cell.startswith(quote) for cell in raw_cells[:named] if cell)
    names[: len(given)] = given
    return Layout(dialect, names, len(names) - named, quoted and _all_quoted(window, dialect))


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
