"""Finds the header among the first rows of a text file or a sheet, below any title."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from levada_toolkit.files.cell_kinds import Relation, is_value, kind_of, relation
from levada_toolkit.files.likeness import is_named, record_odds
from levada_toolkit.files.row import Row
from levada_toolkit.files.scale import is_scale_among, steps_of
from levada_toolkit.files.titles import has_key, holds_table

__all__ = ["Header", "Row", "find_header", "is_value", "kind_of", "names_of_values"]

_ROWS_BELOW = 20  # How much of a table is compared with a row.
_RECORD_ODDS = 9  # Most files have a header, so it takes these odds to doubt it.
_SURE_ODDS = 50
_LEAD = 4  # By how much a row must outweigh the first, for that to be left out.


class Header(NamedTuple):
    """The likeliest `row`, and a `rival` if another could be the header as well.

    If the header `is_missing`, one of them looks like a record.
    """

    row: Row
    rival: Row | None = None
    is_missing: bool = False


def find_header(rows: Sequence[Row]) -> Header:
    """The header among rows that are not blank, of which there is at least one.

    If it has a rival, stop, and let the user choose between the two.
    """
    readings = [_Reading(rows, index) for index in _candidates(rows)]
    readings[1:] = [each for each in readings[1:] if not each.is_record_below(readings[0])]
    first, (best, *others) = readings[0], sorted(readings, key=lambda each: -each.weight)
    if best is not first and not (best.is_proven and best.weight >= first.weight + _LEAD):
        if first.is_record and not (best.heads_values or best.has_common_names):
            return Header(first.row, None, True)
        return Header(best.row, first.row, first.is_record)
    rivals = (other.row for other in others if other.starts_table_below(best))
    return Header(best.row, next(rivals, None) or best.names_below, best.is_record)


def names_of_values(rows: Sequence[Row], index: int) -> list[str]:
    """The words of a row that stand above nothing but values; none if it has values itself."""
    row = rows[index]
    relations = {} if row.has_values else _Reading(rows, index).relations
    return [row.filled[at] for at, found in relations.items() if found == "names"]


def _candidates(rows: Sequence[Row]) -> Iterator[int]:
    """The top rows, and those where the shape changes: after a gap, wider, or before values."""
    widest = alike = 0
    for index, row in enumerate(rows):
        is_wider = len(row.filled) > widest
        starts_values = (
            index < min(len(rows) - 1, _ROWS_BELOW)
            and rows[index + 1].has_values
            and not row.has_values
        )
        if index < 3 or alike < 2 or row.apart or is_wider or starts_values:
            yield index
        alike = 0 if is_wider else alike + (alike < 2 <= len(row.filled) and not row.is_remark)
        widest = max(widest, len(row.filled))


class _Reading:
    """The evidence for one row being the header, with titles above it and records below."""

    def __init__(self, rows: Sequence[Row], index: int) -> None:
        self.row = row = rows[index]
        self._above, self._later = rows[:index], rows[index + 1 :]
        self._below = [each for each in self._later[:_ROWS_BELOW] if each.filled != row.filled]
        # In a table of several columns, a lone first cell labels a section and is of no type.
        left = min((min(each.filled) for each in self._below), default=0)
        wide = [each for each in self._below if list(each.filled) != [left]]
        self._records = wide if len(wide) * 2 >= len(self._below) else self._below
        self._counts = Counter(at for each in self._records for at in each.filled)
        self._used = {at for at, count in self._counts.items() if count * 2 > len(self._records)}
        self.relations = self._relations()
        self._found = Counter(self.relations.values())
        self.heads_values = self._found["names"] + self._found["names_most"]
        listed = all(each.common_share > 0.5 for each in self._records[:2]) and self._records
        self.has_common_names = row.common_share > 0.5 and not listed  # As in a list of fields.
        self._is_wider = self._is_below_narrow_block()
        self.weight = self._weight_of_cells() + self._weight_of_shape() + self._weight_of_place()

    def _relations(self) -> dict[int, Relation]:
        row = self.row
        found = {
            at: relation(cell, [each.filled[at] for each in self._records if at in each.filled])
            for at, cell in zip(row.filled, row.words, strict=False)
        }
        years = [at for at in found if kind_of(row.filled[at]) == "year"]
        below = (each.filled.get(at, "") for at in years for each in self._records)
        is_amount = any(re.fullmatch(r"\d{4}(\.\d+)?", cell) for cell in below)
        if len(years) == 1 and is_amount and not row.common_share:
            found[years[0]] = "alike"  # An amount such as 2000, above 1500.
        if self._is_scale():
            return {at: "names_most" if is_value(row.filled[at]) else found[at] for at in found}
        return found

    def _is_scale(self) -> bool:
        """Whether its numbers name columns, as in "size | 10 | 20 | 50" or "0 | 1 | 2"."""
        row, steps = self.row, steps_of(self.row)
        if not steps or min(steps) <= 0:
            return False
        has_corner = any(at < min(row.filled) for at in self._used)
        if row.common_share or (has_corner and len(steps) > 1):
            return True
        is_labelled = row.words[0] == "0" or not is_value(row.words[0])
        is_unique = all(steps_of(each) != steps for each in self._records)
        are_years = all(kind_of(word) == "year" for word in filter(is_value, row.words))
        least = 1 if has_corner or are_years else 2 if is_labelled else 6
        return is_unique and len(steps) >= least and set(steps) == {1}

    @property
    def is_record(self) -> bool:
        """Whether its cells are more like those below them than like their names."""
        row, found = self.row, self._found
        if self.has_common_names or row.is_remark or (row.common_share and not self._records):
            return False
        again = [row.filled[at] for at, kind in self.relations.items() if kind == "repeats"]
        repeats = any(len(cell) > 2 for cell in again)
        is_unlike = self.heads_values or row.common_share
        is_unlike = is_unlike or (found["differs"] and all(map(is_named, again)))
        times = sum(each.filled == row.filled for each in self._later)
        if len(row.filled) == 1 < times and not row.common_share:
            return True
        if found["alike"] and found["alike"] == self.heads_values and self.odds() > _RECORD_ODDS:
            return True
        if found["alike"] + repeats * bool(found["alike"]) > (
            1 + (row.named_share > 0.2)
        ) * self.heads_values or (repeats and not is_unlike):
            return True
        if (
            len(row.words) == 2
            and not row.common_share
            and kind_of(row.words[1]) in ("date", "number")
        ):
            column = [each.filled.get(max(row.filled), "") for each in self._below]
            has_name = any(cell and kind_of(cell) == "text" for cell in column[:5])
            if has_name or sum(map(is_value, column)) * 2 < len(column):
                return True  # A title's detail, such as "Printed | 2026-03-01".
        may_repeat = len(row.filled) > 1 or row.named_share > 0  # As a header does on each page.
        return not self.heads_values and self.odds(may_repeat) > _RECORD_ODDS

    def odds(self, may_repeat: bool = False) -> float:
        """Of its being a record, by those of its words that do not stand above values."""
        row, relations = self.row, self.relations
        texts = {at: row.filled[at] for at in relations if not relations[at].startswith("names")}
        later = [each.filled for each in self._later if each.filled != row.filled or not may_repeat]
        return record_odds(texts, later)

    @property
    def names_below(self) -> Row | None:
        """The next row, if it has better signs of a header, so that this one may be a title."""
        row, later = self.row, self._later
        if len(later) < 2 or later[0].filled == row.filled:
            return None
        if names := _below_details(row, later):
            return names
        is_title = later[0].apart or (" " in row.words[0] and row.named_share < 0.5)
        if is_scale_among(later[0], later[1:_ROWS_BELOW], is_title, not self.has_common_names):
            return later[0]
        if len(row.filled) == 1 < len(later[0].filled) - 1 and not self.has_common_names:
            return later[0]
        if len(row.filled) == 2 and row.named_share < 1 and (names := _below_keys(row, later)):
            return names
        below = _Reading(later, 0)
        if below._recurs and not below.heads_values and len(row.filled) >= len(later[0].filled):
            return None
        if row.named_share == 1 and later[0].named_share < 1:
            is_list = len(row.filled) == 1 and len(later) > 5
            is_odd = is_list and below.odds() < (0.5 if later[0].apart else 0.02)
            return later[0] if is_odd and not (row.common_share or later[0].has_values) else None
        if row.named_share == 1 == len(row.filled):  # Two names above a list, or a list of names.
            is_unlike = later[0].apart or below.odds() < 0.02
            is_word = len(" ".join(later[0].words).split()) == 1
            is_list = len(later) < 4 or sum(each.named_share for each in later[1:]) * 5 > len(later)
            return later[0] if is_unlike and (is_word or later[0].apart) and not is_list else None
        names_values = self._is_scale() or all(kind_of(word) == "year" for word in row.words)
        if later[0].has_values or len(later[0].filled) < len(row.filled) or names_values:
            return None
        odds, gain = below.odds(), below.row.named_share - row.named_share
        is_set_off = below.row.apart and not all(each.apart for each in later[1:])
        if row.named_share == 1:
            is_better = any(len(name) > 1 for name in names_of_values(later, 0))
        elif below.heads_values:
            is_better = is_set_off or gain > 0 or not row.named_share or odds < 0.5
        elif row.named_share:
            is_better = odds < (0.3 if gain > 0 else 0.02)
        else:
            is_phrase = " " in row.words[0] and odds < (0.3, 9)[row.words[0][-1].isdecimal()]
            is_better = is_set_off or is_phrase or odds < (0.3 if gain > 0 else 0.02)
        return below.row if is_better and not self.is_record else None

    def _is_below_narrow_block(self) -> bool:
        """A title's details, such as "Account | 12345", may be as wide as a table of two."""
        wide = [*filter(self._is_as_wide, self._above)]
        if not wide:
            return bool(self._above)
        is_titled = wide[0] is not self._above[0] and wide[0].has_values
        are_pairs = all(len(each.filled) == 2 for each in wide)
        return is_titled and are_pairs and self.row.apart and self.heads_values > 0

    def _is_as_wide(self, above: Row) -> bool:
        """Whether a row above has room for as many names as this one gives."""
        row = self.row
        if above.is_remark or (row.apart and above.length != row.length > 1):
            return False
        # A cell above an empty column may be a note beside a record.
        is_header_like = self.heads_values or self.has_common_names or row.apart
        names = [at for at in row.filled if at in self._counts or is_header_like]
        lacks_corner = len(names) > 2 and list(above.filled) == names[1:]
        return len(above.filled) + lacks_corner >= len(names)

    def _weight_of_cells(self) -> int:
        """Names differ from their columns and from each other, and are worded as names."""
        row, words = self.row, self.row.words
        return (
            ("names" in self._found)
            + ("differs" in self._found)
            + (row.common_share > 0)
            + 3 * self.has_common_names
            - 6 * bool(self._found["alike"] or self._found["value"])
            - 4 * (len(set(words)) < len(words))
            - 6 * row.is_remark
            - 3 * row.is_title
        )

    def _weight_of_shape(self) -> int:
        """A header is as wide as its records, and separated as they are."""
        row, below, last = self.row, self._below, max(self._used, default=-1)
        if not below:
            return -6
        is_lone = len(row.filled) == 1 and not row.apart
        has_corner = len(self._used) == 2 and last in row.filled and " " not in row.words[0]
        is_unsure = not (self.heads_values or row.common_share or has_corner)
        reaching = sum(each.length > max(row.filled) for each in below)
        return -(
            3 * (last >= 0 and last not in row.filled)
            + (last >= row.length)
            + 4 * (reaching * 2 < len(below))
            + (is_lone and any(len(each.filled) > 1 for each in self._later)) * (2 + is_unsure)
            + 5 * (row.prose and not below[0].prose)
        )

    def _weight_of_place(self) -> int:
        """A header comes first, or after narrower rows and a gap; a gap follows a title."""
        row = self.row
        is_phrase = not row.common_share and " " in "".join(row.words)
        is_full = self._used <= row.filled.keys()
        is_usual = is_full and not (self._above or is_phrase or row.has_values)
        has_spare = not self._counts.keys() >= row.filled.keys()
        is_odd = row.has_values or has_spare or (is_phrase and len(row.filled) == 1)
        has_gap = bool(self._later) and self._later[0].apart
        return (
            is_usual
            + (len(self._above) > 1 and self.relations[min(row.filled)] == "names")  # Below keys.
            + 2 * self._is_wider
            + 3 * (row.apart and bool(self._above)) * (self._is_wider + bool(self.heads_values))
            - 2 * (is_odd and has_gap)
            - 2 * any(above.filled == row.filled for above in self._above)
        )

    @property
    def is_proven(self) -> bool:
        """Whether no row above can be a header or a record, and this one shows that it is none."""
        row, above = self.row, self._above
        wide = [
            each
            for each in above
            if each.length == row.length and len(each.filled) * 2 > len(row.filled) > 1
            if len(each.filled) > 1 and not (each.is_remark or each.is_title)
        ]
        valued = (each for each in wide if len(each.filled) > 2 and each.has_values)
        if holds_table(above) or not all(map(has_key, valued)):
            return False  # Those may be records.
        is_strong = self.has_common_names or self.heads_values + (len(wide) > 1) > 1
        if not (row.apart or is_strong or all(each.has_values for each in wide)):
            return False  # Those may be a header that leaves a column without a name.
        top = above[0]
        is_lone_name = len(above) == 1 and top.common_share == 1
        is_title = (top.is_remark or top.is_title) and (
            len(top.filled) < len(row.filled) or top.length < row.length
        )
        has_names = self.heads_values > 0 or self.has_common_names
        has_names |= row.common_share >= 0.5 and not is_lone_name
        is_set_off = is_title or (row.apart and not is_lone_name)
        return (
            self._is_wider
            and bool(self._below)
            and self._found.keys().isdisjoint(("alike", "value", "repeats"))
            and (is_set_off or (has_names and len(set(row.words)) == len(row.words)))
        )

    def is_record_below(self, top: "_Reading") -> bool:
        """Whether it is no rival of a header as wide, being so like the rows below it."""
        if self.row.apart or len(top.row.filled) < len(self.row.filled) or top.is_record:
            return False
        return self.odds() > _SURE_ODDS if top.heads_values else self._recurs

    @property
    def _recurs(self) -> bool:
        """Whether it has one of a column's values. A whole header may come again."""
        is_listed = any(each.filled == self.row.filled for each in self._later)
        return is_listed if len(self.row.filled) == 1 else "repeats" in self._found

    def starts_table_below(self, header: "_Reading") -> bool:
        """Whether, after a gap, it is the header of another table."""
        row = self.row
        return (
            row.apart
            and header.row in self._above[:-1]
            and "names" in self._found
            and not row.has_values
            and len(row.filled) > 1
            and row.filled != header.row.filled
            and (
                not row.filled.keys() <= header.row.filled.keys() | header._used
                or self.has_common_names
                or len(set(row.words)) == len(row.words) > 1 < self._found["names"]
            )
        )


def _below_details(top: Row, later: Sequence[Row]) -> Row | None:
    """The name of a list, where only the keys above it have a second cell."""
    details = [*takewhile(lambda row: len(row.filled) == 2 and has_key(row), (top, *later))]
    rest = later[len(details) - 1 :]
    is_list = len(details) > 1 and len(rest) > 2 and all(len(row.filled) == 1 for row in rest)
    return rest[0] if is_list else None


def _below_keys(top: Row, later: Sequence[Row]) -> Row | None:
    """The names that follow a few keys and values, where no later row begins as those do."""
    keyed = [is_named(row.words[0]) or row.is_title for row in (top, *later[:_ROWS_BELOW])]
    count = len([*takewhile(bool, keyed)])
    if count < 3 or len(keyed) < count + 2 or sum(keyed[count:]) * 4 > len(keyed) - count:
        return None
    last = later[count - 1] if later[count - 2].has_values else later[count - 2]
    return last if len(last.filled) == 2 and not last.has_values else None
