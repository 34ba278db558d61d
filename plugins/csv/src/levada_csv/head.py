"""Finds the delimiter and the shape of the rows from a file's first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from operator import eq

from levada.errors import LevadaError
from levada_csv.dialect import SPACES, Dialect, grammar_of, usual_delimiter
from levada_toolkit.columns import MAX_COLUMNS
from levada_toolkit.header import Row, is_value, kind_of

_DELIMITERS = {",": "a comma", ";": "a semicolon", "\t": "a tab", "|": "a pipe"}
_NUMBER = re.compile(r"-?\d*\.?\d+([eE][-+]?\d+)?|NA")
_QUOTED_WORDS = r'"[^"]*"( "[^"]*")+\s*'
_ROWS = 100


def first_rows(
    lines: Iterable[str],
    dialect: Dialect,
    first_line: int = 0,
    columns: slice = slice(MAX_COLUMNS + 1),
) -> list[Row]:
    """Those that are not blank, numbered by their lines."""
    rows, apart = [], False
    for number, line, cells in _first_cells(lines, dialect):
        row = Row.of(cells[columns], first_line + number, apart, prose=", " in line)
        rows += [row] if row.filled else []
        apart = not row.filled
    return rows


def _first_cells(lines: Iterable[str], dialect: Dialect) -> Iterator[tuple[int, str, list[str]]]:
    """Of each row: the index of its first line, that line, and its cells."""
    lines = [line.removeprefix("\ufeff") for line in lines]  # Where files were joined.
    reader, number = dialect.loose_rows(lines), 0
    with suppress(csv.Error):
        for cells in islice(reader, _ROWS):
            yield number, lines[number], cells
            number = reader.line_num


def _is_table(rows: list[Row]) -> bool:
    """Whether rows have several cells too often for it to be chance."""
    split = sum(row.length > 1 for row in rows)
    return split > len(rows) * 2 / 3 and (split > 1 or rows[0].apart)


def _without_quoted(text: str, dialect: Dialect) -> str:
    """With a word for each quoted cell, as what it holds is text whichever the delimiter."""
    if not dialect.quote or dialect.quote not in text:
        return text
    quote, inside = re.escape(dialect.quote), rf"[^{''.join(_DELIMITERS)}\r\n]"
    cell = rf"(?<!{inside}) ?{grammar_of(dialect._replace(delimiter=',')).opened.decode()}{quote}"
    return re.sub(rf"{cell}(?!{inside})", "cell", text)


def _is_spaced(lines: list[str], dialect: Dialect) -> bool:
    """Whether spaces part columns of numbers, and not the words or digits of one cell."""
    rows = first_rows(lines, dialect)
    if len(rows) < 3 or len({(row.length, *row.filled) for row in rows}) > 1:
        return False
    cells = [row.words for row in rows[1:]]
    if len(rows[0].filled) <= max(rows[0].filled) or kind_of(" ".join(cells[0])) == "date":
        return False
    columns = list(zip(*cells, strict=True))
    numbers = [each for each in columns if all(map(_NUMBER.fullmatch, each))]
    if len(numbers) > 6 or any("." in cell for each in numbers[:-1] for cell in each):
        return True
    # Digits are grouped in cells of one length, and the words of a measure are always the same.
    groups = [{len(cell.partition(".")[0]) for cell in each} for each in columns[1:]]
    is_grouped = columns == numbers and all(len(each) == 1 and each != {1} for each in groups)
    is_measure = {len(set(each)) for each in columns if each not in numbers} == {1}
    return len(numbers) > 1 and not (is_grouped or is_measure)


def spaced_dialect(lines: list[str], dialect: Dialect) -> Dialect | None:
    """For a file with no other delimiter: single spaces, or as many as align its columns."""
    if " " in dialect[1:3] or " " not in next((e for e in lines if not e.startswith("#")), ""):
        return None
    lines = [line for line in lines if not line.startswith("#")]
    if dialect.delimiter in re.sub(r'"[^"]*"', "", "".join(lines)):
        return None
    single = dialect._replace(delimiter=" ")
    if dialect.quote == '"' and re.fullmatch(_QUOTED_WORDS, lines[0]):
        return single  # As one cell it would be malformed.
    aligned = single._replace(quote="", gap=SPACES, padded=True)
    choices = [single] if dialect.quote and dialect.quote in "".join(lines) else [single, aligned]
    return next((each for each in choices if _is_spaced(lines, each)), None)


def find_delimiter(lines: list[str], dialect: Dialect, name: str, titled: bool) -> str:
    """The one that splits the most rows. Unless a title may come first, it splits the first."""
    usual, scores, text = usual_delimiter(name), {}, "".join(lines)
    if any(each in text for each in _DELIMITERS.keys() - {usual}):
        text = _without_quoted(text, dialect)
    present = [each for each in _DELIMITERS if each in text and each not in dialect[1:3]]
    if present == [usual]:
        return usual
    for delimiter in present:
        rows = first_rows(StringIO(text, newline=""), dialect._replace(delimiter=delimiter))
        split = [row for row in rows if row.length > 1]
        if not split:
            continue
        if split[0] is rows[0] or (titled and _is_table(rows[rows.index(split[0]) :])):
            scores[delimiter] = (len(split), max(Counter(r.length for r in split).values()))
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) <= 1:
        return best[0] if best else usual
    if usual != "," and usual in best:
        return usual
    if "\t" in best:  # Text seldom holds a tab, and often the others.
        return "\t"
    either = " or ".join(_DELIMITERS[delimiter] for delimiter in best)
    raise LevadaError(f"{name}: the separator could be {either}. Set `delimiter`.")


def has_single_quotes(lines: list[str], name: str, first_line: int) -> bool:
    """Whether `'` is the quote, as a line shows that has it around each of its cells.

    Where only some cells have it, on most lines, it may as well be part of their text.
    """
    if "'" not in (text := "".join(lines)):
        return False
    edge = rf"[^{''.join(_DELIMITERS)}\r\n]"
    marked = re.sub(rf"(?<!{edge}) ?'(?:[^']|'')*+'(?!{edge})", "\0", text)
    if "\0" not in marked or re.search(rf'(?<!{edge}) ?"', marked):
        return False
    rows = [row for row in marked.splitlines() if row.strip()]
    whole = [row for row in rows if not re.search(edge, row.replace("\0", "")) and "\0" in row]
    is_usual = sum("\0" in row and "'" not in row for row in rows) * 3 > (len(rows) - 1) * 2
    if rows[0] in whole or (is_usual and any(row.count("\0") > 1 for row in whole)):
        return True
    if is_usual or re.search(rf"(?<!{edge})'[^'\r\n]+''(?:[^'\r\n]|'')*'(?!{edge})", text):
        line = first_line + marked[: marked.index("\0")].count("\n")
        raise LevadaError(
            f"{name}, line {line}: single quotes may enclose a cell, or be part of its text. "
            "Set `quote: \"'\"` if they enclose it, or else `quote: '\"'`."
        )
    return False


def is_plain(lines: list[str], dialect: Dialect) -> bool:
    """Whether a full first row of words stands above a column of values, in rows of one width.

    Most files are so, and they have no title and no units.
    """
    try:
        rows = list(islice(dialect.loose_rows(lines), _ROWS))
    except csv.Error:
        return False
    if len(rows) < 2 or len(set(map(len, rows))) > 1 or not all(map(any, rows)):
        return False
    top = Row.of(rows[0][: MAX_COLUMNS + 1])
    if len(top.filled) < top.length or top.has_values:
        return False
    if any(any(map(eq, rows[0], row)) for row in rows[1:20]):
        return False  # Names do not come again in their columns.
    if " " in rows[0][0] and all(map(is_value, rows[1][:_ROWS])):
        return False  # Numbers may be the names, below a title.
    at = next((at for at, cell in enumerate(rows[1]) if is_value(cell)), None)
    pairs = zip(rows[1][:_ROWS], rows[:3][-1], strict=False)
    if at is None or any(kind_of(cell) == "year" != kind_of(below) for cell, below in pairs):
        return False  # Years may be the names, below a title.
    return kind_of(rows[0][at]) == "text" and all(
        is_value(row[at]) for row in rows[2:20] if row[at]
    )


def ends_with_separator(lines: list[str], dialect: Dialect, width: int) -> bool:
    """Whether the rows below a header of this width have one more cell, which is empty."""
    if not next(filter(str.strip, lines), "").rstrip().endswith(dialect.delimiter):
        return False
    ending = others = 0
    for *_, row in _first_cells(lines, dialect):
        if len(row) > 1 and any(map(str.strip, row)):
            ends = len(row) == width + 1 and not row[width].strip()
            ending, others = ending + ends, others + (not ends)
        if others * 3 >= _ROWS:
            break
    return ending > others * 2
