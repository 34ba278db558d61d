"""The characters that give a CSV file its structure."""

import csv
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from levada.errors import JobError, Problem
from levada_toolkit.columns import MAX_COLUMNS
from levada_toolkit.file_reader import extension_of
from levada_toolkit.patterns import lazy

LINE_END = rb"(?:\r\n?|\n|\Z)"
ONE_SPACE, SPACES = b" ?+", b" *+"
_BY_NAME = {"\\t": "\t", "tab": "\t", "none": ""}


def character(option: str, value: str | None) -> str:
    """An option's character, or nothing."""
    found = _BY_NAME.get((value or "").lower(), value or "")
    if len(found) > 1 or not found.isascii() or found in ("\r", "\n", "\0"):
        message = f'expected one ASCII character or `tab`, found "{value}".'
        raise JobError(Problem(message, (option,)))
    return found


def usual_delimiter(path: str) -> str:
    return {"tsv": "\t", "tab": "\t", "psv": "|"}.get(extension_of(path), ",")


class Dialect(NamedTuple):
    delimiter: str
    quote: str
    escape: str
    gap: bytes = b""  # A pattern for the spaces after a delimiter that belong to no cell.
    padded: bool = False  # Whether spaces may stand around a quoted cell.

    @property
    def escapable(self) -> str:
        return self.delimiter + (self.quote or '"') + self.escape + "\r\n"

    def with_padding(self) -> "Dialect":
        return self if self.delimiter == " " else self._replace(gap=SPACES, padded=True)

    @classmethod
    def of(cls, delimiter: str | None, quote: str | None, escape: str | None) -> "Dialect":
        """From options. An escape that is the quote itself means doubling, as does none."""
        delimiter, quote = character("delimiter", delimiter), character("quote", quote)
        escape = character("escape", escape)
        if delimiter and delimiter in (quote, escape):
            raise JobError(Problem("must differ from `quote` and `escape`.", ("delimiter",)))
        return cls(delimiter, quote, "" if escape == quote else escape)

    def loose_rows(self, lines: Iterable[str]) -> Any:
        """A forgiving reader, for a look at a few rows."""
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            escapechar=self.escape or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.delimiter != " " or self.padded,
        )


class Grammar:
    """What is well formed. Arrow's parser forgives too much to be the judge of that."""

    def __init__(self, dialect: Dialect) -> None:
        delimiter, quote, escape = (re.escape(char).encode() for char in dialect[:3])
        self._delimiter, self._bare = delimiter, rb"[^%b%b%b\r\n]*+" % (delimiter, quote, escape)
        escaped = rb"|%b[\s\S]" % escape if escape else b""
        cell = rb"[^%b%b\r\n]*+" % (delimiter, escape)
        cell = rb"(?:[^%b%b\r\n]++%b)*+" % (delimiter, escape, escaped) if escape else cell
        opened, padding = rb"(?!)", rb" *+" if dialect.padded else b""
        if quote:
            opened = rb"%b(?:[^%b%b]++|%b%b)*+" % (quote, quote, escape, quote * 2, escaped)
            cell = rb"(?:%b%b%b|(?!%b)%b)" % (opened, quote, padding, quote, cell)
        self._cell, self._more = cell, rb"%b(?:%b%b%b)" % (padding, cell, delimiter, dialect.gap)
        self.opened = opened  # A quoted cell, short of its closing quote.
        self.record = lazy(rb"%b*+%b%b" % (self._more, cell, LINE_END))
        # Matches as far as a quote that opens a cell reaches.
        self.open_quote = lazy(rb"%b*+%b" % (self._more, opened))
        self.cells = lazy(
            rb"%b(%b)(?:(%b)%b|(%b))" % (padding, cell, delimiter, dialect.gap, LINE_END)
        )

    def plain_rows(self, width: int, blank: re.Pattern[bytes]) -> re.Pattern[bytes]:
        """A run of rows that are each one line, ended by LF, with no quote or escape."""
        cells = rb"(?:%b%b){%d}+%b" % (self._bare, self._delimiter, width - 1, self._bare)
        return re.compile(rb"(?:(?!%b)%b\r?\n)++" % (blank.pattern, cells))

    def row(self, width: int) -> re.Pattern[bytes]:
        return re.compile(rb"%b{%d}+%b%b" % (self._more, width - 1, self._cell, LINE_END))

    def split(self, record: bytes) -> list[bytes]:
        """The cells of a well-formed record, as they are spelt, up to one past the limit."""
        cells = []
        for found in islice(self.cells.finditer(record), MAX_COLUMNS + 1):
            cells.append(found[1])
            if not found[2]:
                break
        return cells


@lru_cache(maxsize=32)
def grammar_of(dialect: Dialect) -> Grammar:
    return Grammar(dialect)


def dialect_advice(dialect: Dialect, data: bytes, start: int, width: int | None) -> str:
    """Advice on the option under which the record at `start` would be well formed, if any."""
    near = data[start : start + (1 << 16)]
    for option, quote, pattern in _other_dialects(dialect, width):
        if quote in near and (found := pattern.match(near)) and quote in found[0]:
            return f"; `{option}` would read it"
    return ""


@lru_cache(maxsize=32)
def _other_dialects(
    dialect: Dialect, width: int | None
) -> list[tuple[str, bytes, re.Pattern[bytes]]]:
    others = {
        "escape: '\\'": dialect._replace(escape="\\"),
        "escape: none": dialect._replace(escape=""),
        'quote: "\'"': dialect._replace(quote="'"),
        "quote: '\"'": dialect._replace(quote='"'),
        "quote: none": dialect._replace(quote=""),
        "trim: true": dialect.with_padding(),
    }
    return [
        (option, other.quote.encode(), grammar.row(width) if width else grammar.record)
        for option, other in others.items()
        if other != dialect and (grammar := grammar_of(other))
    ]
