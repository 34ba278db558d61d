"""Tells the lines of a title from a small table that stands above a larger one."""

from collections.abc import Sequence
from itertools import pairwise

from levada_toolkit.files.cell_kinds import kind_of
from levada_toolkit.files.likeness import is_named
from levada_toolkit.files.row import Row

_LINKS = ("by", "on", "at", "to", "of", "id", "no", "nr")  # With which a key may end.


def holds_table(rows: Sequence[Row]) -> bool:
    """Whether some of the rows are more alike than the lines of a title are."""
    lone, pairs, wide = (
        [row for row in rows if min(len(row.filled), 3) == count and not row.is_remark]
        for count in (1, 2, 3)
    )
    if len(wide) > 2 or (len(wide) == 2 and not wide[0].has_values):
        return True
    words = ((len(lone) - at, row.words[0]) for at, row in enumerate(lone))
    is_list = sum(" ".join(row.words).count(" ") for row in lone[1:]) * 2 < len(lone)
    if any(" " not in word and count + is_named(word) * (1 + is_list) > 4 for count, word in words):
        return True  # A name above a list.
    if any(row.common_share and len(lone) > 3 for row in lone[:1]):
        return True
    if sum(row.words[0][0].islower() for row in lone) * 2 > max(len(lone), 5):
        return True  # A title's lines begin with capitals.
    # A header does not follow a key and its value without a gap.
    continuing = [b for a, b in pairwise(rows) if a in pairs and not b.apart]
    if len(_kinds(pairs)) == 1 and _keyless(pairs) > 1 and pairs[0].has_values:
        return True  # Records with no header.
    if any(
        (_is_names(top) or _lacks_key(top, row))
        and not row.apart
        and row.filled.keys() <= top.filled.keys()
        for top, row in pairwise(rows)
        if top not in continuing
    ):
        return True
    corners = [row for row in lone if pairs and max(pairs[-1].filled) in row.filled]
    return any(
        _heads_like_rows(top, group[index + 1 :])
        for group in (corners[-1:] + pairs, lone * is_list)
        for index, top in enumerate(group[:-1])
        if not top.has_values and (top not in continuing or len(group) - index > 3)
    )


def _is_names(row: Row) -> bool:
    """A detail's value is seldom worded as a name is."""
    last = row.words[-1]
    is_name = (last[0].islower() or (is_named(last) and row.named_share == 1)) and not last[
        -1
    ].isdigit()
    return len(row.filled) > 1 and is_name and not (row.has_values or row.is_remark or row.is_title)


def _lacks_key(top: Row, row: Row) -> bool:
    """Below two words, a row that begins with a number is a record, as a detail has a key."""
    is_pair = len(top.filled) == 2 and not (top.has_values or top.is_remark or top.is_title)
    return is_pair and kind_of(row.words[0]) in ("number", "year")


def _kinds(rows: Sequence[Row]) -> set[str]:
    return {kind_of(row.words[-1]).replace("year", "number") for row in rows} - {"missing"}


def _keyless(rows: Sequence[Row]) -> int:
    """How many do not begin as a detail does, such as "Account | 12345"."""
    ends = (row.words[0].split()[-1] for row in rows if not row.is_title)
    return sum(len(end) < 3 or not is_named(end) for end in ends if end.lower() not in _LINKS)


def _heads_like_rows(top: Row, below: Sequence[Row]) -> bool:
    """Keys are all text, and their values of mixed kinds; a table's columns are each of one."""
    for at in top.filled:
        kinds = [kind_of(row.filled[at]) for row in below if at in row.filled]
        is_key = kinds[:1] == ["text"] and at < max(top.filled)
        least = 2 + bool({"text", "date"} & set(kinds)) * len(top.filled)
        if len(set(kinds)) == 1 and len(kinds) >= least and not is_key and _keyless(below):
            return True
    is_even = len(top.filled) > 1 and len(_kinds(below)) == 1
    return top.common_share > 0.5 or (is_even and _keyless(below) * 2 > len(below))
