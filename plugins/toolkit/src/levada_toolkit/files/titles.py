"""Tells the lines of a title from a small table that stands above a larger one."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from levada_toolkit.files.cell_kinds import is_value, kind_of
from levada_toolkit.files.likeness import is_named
from levada_toolkit.files.row import Row

_LINKS = ("by", "on", "at", "to", "of", "id", "no", "nr", "in", "out")  # With which a key may end.
_SUMMARY = r"(?i)\b(totals?|balance|saldo|solde|kontostand|summe)\b"


def holds_table(rows: Sequence[Row]) -> bool:
    """Whether some of the rows are more alike than the lines of a title are."""
    lone = [row for row in rows if len(row.filled) == 1 and not row.is_remark]
    return _holds_list(lone) or not all(map(_are_details, _runs(rows)))


def has_key(row: Row) -> bool:
    """Whether it begins as a detail does, such as "Account | 12345"."""
    key = row.words[0]
    words = re.findall(r"[^\W\d_]+", key)
    is_worded = any(len(word) > 2 and is_named(word) for word in (*words[:1], *words[-1:]))
    is_marked = row.is_remark or row.is_title or ":" in key or bool(re.search(_SUMMARY, key))
    is_linked = bool(words) and words[-1].lower() in _LINKS
    return not is_value(key) and (is_marked or is_worded or is_linked)


def _runs(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """The rows that have no gap between them, from the first with a cell beyond the margin."""
    run: list[Row] = []
    margin = min(min(row.filled) for row in rows) if rows else 0
    for row in rows:
        if row.apart:
            yield run
            run = []
        run += [row] * (max(row.filled) > margin and not row.is_remark)
    yield run


def _are_details(run: list[Row]) -> bool:
    """Details have keys, or values of several kinds. Below names, only sums are no records."""
    if len(run) < 2:
        return True
    top, *below = run
    if _is_names(top):
        return len(below) > 1 and all(re.search(_SUMMARY, row.words[0]) for row in below)
    if any(_is_names(row) and not has_key(after) for row, after in pairwise(below)):
        return False
    keyless = [tuple(map(kind_of, row.words)) for row in below if not has_key(row)]
    if len(keyless) - len(set(keyless)) > 1 or any(len(kinds) > 3 for kinds in keyless):
        return False  # Records are alike, and may be wide.
    keys = {re.sub(r"\d", "", row.words[0]) for row in below if has_key(row)}
    values = (row.words[:2][-1] for row in run[not top.has_values :] if not is_value(row.words[0]))
    kinds = {kind_of(value).replace("year", "number") for value in values} - {"missing"}
    is_mixed = {"date", "number"} <= kinds or (len(kinds) > 1 and bool(keys or top.has_values))
    return len(keys) * 2 > len(below) or (is_mixed and len(run) > 2)


def _is_names(row: Row) -> bool:
    """A detail's value is seldom worded as a name is."""
    last = row.words[-1]
    is_name = last[0].islower() or (is_named(last) and row.named_share == 1)
    return is_name and not (last[-1].isdigit() or row.has_values or row.is_title)


def _holds_list(lone: Sequence[Row]) -> bool:
    """Of rows that have one cell each."""
    words = [row.words[0] for row in lone]
    is_list = sum(word.count(" ") for word in words[1:]) * 2 < len(lone)
    for at, word in enumerate(words):
        below = words[at + 1 :]
        if " " not in word and len(below) + is_named(word) * (1 + is_list) > 3:
            return True  # A name above a list.
        if below and not is_value(word) and kind_of(below[0]) == "number":
            return True
        if below and is_list and lone[at].common_share:
            return True
    is_even = any(
        sum(word.count(" ") == spaces for word in words) > 3 + spaces for spaces in (0, 1)
    )
    if is_even or (len(lone) > 3 and lone[0].common_share):
        return True
    # A title's lines begin with capitals.
    return sum(word[0].islower() for word in words) * 2 > max(len(lone), 5)
