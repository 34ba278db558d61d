"""Signs that tell a header from a title or a record, in a text file or on a sheet."""

import re
from collections.abc import Sequence

__all__ = ["are_common_names", "is_total", "is_value", "names_better", "stands_out"]


_VALUE = re.compile(r"(?i)[-+]?[.,]?\d[-+\d.,:/ TZ\xa0]*|true|false|n/a|null|nan|\\N")
# What a whole column may have in common, and its name lack.
_MARKS = (re.compile(r"\d"), re.compile("@"), re.compile("^[^a-z]"))
_COMMON_NAME = re.compile(
    r"(?i)(\w+[ _])?(id|name|surname|e-?mail|phone|address|city|state|country|region|code|date|type"
    r"|status|category|description|department|role|team|product|customer|qty|quantity|price|amount"
    r"|age|nome?|nombre|pr[eé]nom|vorname|ville|cidade|ciudad|stadt|ort|pa[ií]s|pays|land|datum|fecha)"
)
_TOTAL = re.compile(r"(?i)\s*((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale|合计|总计)\W*")


def is_total(label: str) -> bool:
    return _TOTAL.fullmatch(label) is not None


def are_common_names(row: Sequence[str]) -> bool:
    """Whether most of the filled cells are words that often name columns."""
    return len([*filter(_COMMON_NAME.fullmatch, row)]) * 2 > len([*filter(None, row)])


def names_better(row: Sequence[str], above: Sequence[str]) -> bool:
    """Whether common names of columns stand under a phrase, in a row that has none of them."""
    phrase = any(" " in cell for cell in above)
    return phrase and not any(map(_COMMON_NAME.fullmatch, above)) and are_common_names(row)


def is_value(cell: str) -> bool:
    """Whether it looks like a number, a date, or a mark for a missing one."""
    return _VALUE.fullmatch(cell) is not None


def stands_out(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row has a plain word above a column of codes, addresses or proper names."""
    columns = ([cell for cell in column if cell] for column in zip(*below, strict=True))
    return any(
        not mark.search(cell) and all(map(mark.search, column))
        for cell, column in zip(row, columns, strict=False)
        if cell and not is_value(cell) and len(column) > 1
        for mark in _MARKS
    )
