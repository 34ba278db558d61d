"""What a cell's text looks like. This tells a header from a record, and never decides a type."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, cast

Kind = Literal["text", "missing", "year", "date", "number", "flag", "address"]
# How a cell stands to the cells below it, from being their name to being one of them.
Relation = Literal["names", "names_most", "differs", "unknown", "repeats", "value", "alike"]

_LONGEST = 300
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = (
    r"\d{4}[-/]\d\d|\d{1,4}[-/]\d\d?[-/]\d{1,4}|\d\d?\.\d\d?\.\d{2,4}"
    rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d\d(\d\d)?"
)
_TIME = r"\d\d?:\d\d[-+\d:.Z ]*([AP]M|UTC)?"
_KINDS = re.compile(
    r"(?i)(?P<year>(19|20)\d\d)"
    rf"|(?P<date>({_DAY})([ T]{_TIME})?|{_TIME})"
    r"|(?P<number>[-+−(]?[$€£¥]? ?[-+]?[.,]?\d[\d.,' \xa0]*(e[-+]?\d+)?[$€£¥%]?[-)]?)"
    r"|(?P<flag>true|false)"
    r"|(?P<address>[^@\s]+@[^@\s]+\.\w+|https?://\S+)"
    r"|(?P<missing>#?n/a|na|null|nan|none|\\N|-+|\?)"
)
_DIGITS = re.compile(r"\d+")
_CODE, _SIGNS = re.compile(r"[-A-Z]+\d\d+"), re.compile(r"[A-Z\d]")
# What a whole column may have in common, and its name lack.
_MARKS = (_DIGITS, re.compile("^[^a-z]"), re.compile("^[^A-Z]"))


@lru_cache(maxsize=1024)
def _kind_of(cell: str) -> Kind:
    found = _KINDS.fullmatch(cell)
    return cast(Kind, found.lastgroup) if found else "text"


def kind_of(cell: str) -> Kind:
    """What a cell looks like: "text", "missing", "year", "date", "number", "flag" or "address"."""
    return _kind_of(cell) if len(cell) <= _LONGEST else "text"


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date, a boolean or an address."""
    return kind_of(cell) not in ("text", "missing")


def relation(cell: str, column: Sequence[str]) -> Relation:
    """Of a filled cell to the filled cells below it."""
    kind, kinds = kind_of(cell), [*map(kind_of, column)]
    texts = kinds.count("text")
    values = len(kinds) - texts - kinds.count("missing")
    if kind in ("year", "date") and kinds.count(kind) * 2 <= values:
        return "names_most" if values else "unknown"
    if kind == "number" and values and cell[-1] == "%" and "%" not in "".join(column):
        return "names_most"  # A percentile.
    if kind != "text":
        if kind == "missing":
            return "value" if values else "unknown"
        return "value" if texts > values else "alike"
    if cell in column:
        return "repeats"
    if values >= max(texts, 1):
        return "names_most" if texts else "names"
    marks = _DIGITS if len(column) < 3 or not _CODE.fullmatch(cell) else _SIGNS
    if column and all(marks.sub("0", other) == marks.sub("0", cell) for other in column):
        return "alike"  # A code such as A-100, above A-101.
    differs = (not mark.search(cell) and all(map(mark.search, column)) for mark in _MARKS)
    return "differs" if len(column) > 1 and any(differs) else "unknown"
