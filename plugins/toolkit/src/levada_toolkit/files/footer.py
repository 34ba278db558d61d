"""Tells totals and notes at the end of a table from its last records."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Literal

from levada_toolkit.files.cell_kinds import is_value, kind_of
from levada_toolkit.header import Row

Verdict = Literal["record", "totals", "note", "unclear"]

_TOTAL = (
    r"(grand |sub-? ?|overall )?totals?( g[eé]n[eé]ral| geral)?|sum(me|ma)?|som(a|me)?|suma"
    r"|(ins)?gesamt(summe|ergebnis)?|zwischensumme|totaal|totale|totalt|razem|итого|всего"
    r"|[合总總小][计計]"
)
STEMS = ("tota", "sum", "som", "gesamt", "razem", "итого", "всего", "计", "計")  # Of those words.
# Compiled only when needed, which for most files is never.
TOTAL_WORD = rf"(?i)\W*({_TOTAL})\W*"
_SUMMARY_WORD = rf"(?i)\W*({_TOTAL}|average|avg|mean)\W*"
TOTAL_PHRASE = rf"(?i)\W*({_TOTAL})\b.{{,40}}|.{{,40}} ({_TOTAL})\W*"
_NOTE = (
    r"(?i)(sources?|notes?|quelle|fonte|fuente|total)\b.{,20}:.|[*©#]+ |end of (report|file|data)"
    r"|copyright\b|(\w+ )?(generated|exported|printed|created|downloaded|updated)\b.{,30}\d"
    r"|\(?\d+ (rows?|records?)\b"
)
_FEW = 2000  # More are added up only if the row has another sign of a total.


def _amount(cell: str, mark: str) -> float:
    if cell.isdecimal():
        return float(cell)
    digits = re.sub(rf"[^\d{mark}]", "", cell).replace(mark, ".")
    try:
        return float(digits) * (-1 if re.search("[-−(]", cell) else 1)
    except ValueError:
        return math.nan


def is_number(cell: str) -> bool:
    return kind_of(cell) in ("number", "year")


def _sum(cells: Sequence[str], mark: str) -> float:
    return math.fsum(_amount(cell, mark) for cell in cells if is_number(cell))


def _marks(cells: Sequence[str]) -> str:
    """The decimal marks that a column allows."""
    for mark in ".,":
        if any(re.search(rf"\{mark}(\d\d?|\d{{4,}})\D*$", cell) for cell in cells):
            return mark
    return ".,"


def digits_of(numbers: Iterable[str]) -> int:
    """The significant ones. The more they are, the less likely is a sum by chance."""
    return sum(len(re.sub(r"\D", "", number).strip("0")) for number in numbers)


def adds_up(own: str, cells: Sequence[str], is_part: bool = False) -> bool:
    """Whether a number is the sum of the cells or, if they are only a part, may be."""
    for mark in _marks([own, *cells[-_FEW:]]):
        value, total = _amount(own, mark), _sum(cells, mark)
        if value != 0 and math.isclose(value, total, rel_tol=1e-12, abs_tol=1e-9):
            return True
        if is_part and (value > total or re.search("[-−(]", own + "".join(cells))):
            return True
    return False


def notes_at_end(rows: Sequence[Row]) -> int:
    """How many rows are notes: phrases from a gap or a note on, one worded as a note."""
    lone = len([*takewhile(lambda row: len(row.filled) == 1, reversed(rows))])
    records = rows[: len(rows) - lone]
    if lone < 2 or not records or sum(row.apart for row in records) > 2:
        return 0
    if not (rows[-lone].apart or re.match(_NOTE, rows[-lone].words[0])):
        return 0
    texts = [row.words[0] for row in rows[-lone:]]
    are_phrases = all(" " in text and not is_value(text) for text in texts)
    return lone if are_phrases and any(re.match(_NOTE, text) for text in texts) else 0


class LastRow:
    """The last of `rows`. `column(at)` gives the filled cells of a column that come before these.

    `earlier` counts the records before these. It is None if some have gone by, so that no sum can
    be checked.
    """

    def __init__(
        self, rows: Sequence[Row], column: Callable[[int], list[str]], earlier: int | None
    ) -> None:
        self._row, self._above, self._earlier = rows[-1], rows[:-1], column
        self._count = earlier
        self._is_whole, self._is_short = earlier is not None, earlier is not None and earlier < _FEW
        filled = dict(zip(self._row.filled, self._row.words, strict=False))
        self._numbers = [at for at in filled if is_number(filled[at]) and self._has_numbers(at)]
        self._labels = [at for at in filled if at not in self._numbers]
        self._label = filled[self._labels[0]] if self._labels else ""

    def _near(self, at: int) -> list[str]:
        return [row.filled[at] for row in self._above if at in row.filled]

    def _column(self, at: int) -> list[str]:
        return self._earlier(at) + [row.filled[at] for row in self._above if at in row.filled]

    def _has_numbers(self, at: int) -> bool:
        return any(map(is_number, self._near(at)))

    def verdict(self) -> Verdict:
        row = self._row
        if not any(len(above.filled) > 1 for above in self._above):
            is_note = len(row.filled) == 1 and self._of_lone_text() == "note"
            return "unclear" if is_note else "record"  # In one column, anything may be a value.
        may_sum_up = any(stem in self._label.lower() for stem in (*STEMS, "av", "mean"))
        if may_sum_up and any(re.fullmatch(p, self._label) for p in (TOTAL_PHRASE, _SUMMARY_WORD)):
            return self._by_label()
        if len(row.filled) == 1 and not row.has_values:
            return self._of_lone_text()
        is_short = all(len(above.filled) > len(row.filled) for above in self._above)
        is_trailer = self._breaks_type and is_short and self._labels[0] == min(row.filled)
        verdict = self._by_sums()
        return "unclear" if verdict == "record" and is_trailer and self._counts() else verdict

    def _counts(self) -> bool:
        """Whether one of its cells is the number of the records, or of the lines."""
        count = (self._count or 0) + len(self._above)
        return any(str(count + more) in self._row.words for more in range(3))

    @cached_property
    def _breaks_type(self) -> bool:
        """Whether its label is a word in a column of values."""
        near = self._near(self._labels[0]) if self._labels else []
        words = [cell for cell in near if not is_value(cell)]
        is_typed = len(words) < len(near) and all(map(partial(re.fullmatch, TOTAL_PHRASE), words))
        return is_typed and kind_of(self._label) == "text"

    def _by_label(self) -> Verdict:
        is_bare = all(kind_of(self._row.filled[at]) == "missing" for at in self._labels[1:])
        adds_up = any(map(self._adds_up, self._numbers))
        is_word = re.fullmatch(_SUMMARY_WORD, self._label) is not None
        if is_bare and (is_word or self._breaks_type) and self._has_subtotals():
            # It is judged with the subtotals, as they are no part of its sum.
            return (
                "record" if re.fullmatch(TOTAL_PHRASE, self._label) and self._numbers else "unclear"
            )
        if is_bare and (self._breaks_type or (adds_up and is_word)):
            return "totals"
        if len(self._row.filled) == 1 and not is_word:
            return self._of_lone_text()
        may_add_up = not self._numbers or any(self._reaches(at, max) for at in self._numbers)
        is_plausible = may_add_up or not re.fullmatch(TOTAL_WORD, self._label) or self._row.apart
        is_count = is_word and not self._numbers and self._counts()
        if adds_up or is_count or self._breaks_type or (is_bare and is_word and is_plausible):
            return "unclear"
        return self._by_sums()

    def _has_subtotals(self) -> bool:
        """Between the records; those that end the table are judged in their turn."""
        labels = self._column(self._labels[0])
        while labels and re.fullmatch(_SUMMARY_WORD, labels[-1]):
            labels.pop()
        return any(map(partial(re.fullmatch, TOTAL_WORD), set(labels)))

    def _of_lone_text(self) -> Verdict:
        is_sentence, is_marked = self._label.count(" ") > 1, bool(re.match(_NOTE, self._label))
        is_alone = all(len(above.filled) > 1 for above in self._above[-3:])
        signs = is_marked + self._row.apart + self._breaks_type
        if signs + (is_sentence and (self._breaks_type or (is_marked and is_alone))) > 1:
            return "note"
        near = [row.words[0].count(" ") for row in self._above if len(row.filled) > 2]
        is_long = len(near) > 2 and self._label.count(" ") > max(near) * 2 + 3
        return "unclear" if is_marked or is_long or (is_sentence and self._row.apart) else "record"

    def _by_sums(self) -> Verdict:
        """Small numbers add up by chance, as 1, 2 and 3 do, so it takes digits or another sign."""
        row = self._row
        if not self._numbers or len(self._labels) > 1:
            return "record"
        left = min(min(above.filled) for above in self._above)
        is_labelled = all(left in above.filled for above in self._above)
        lacks_label = is_labelled and not self._labels and left not in row.filled
        signs = row.apart + lacks_label + self._breaks_type
        # Beside the sums, totals may have a rate or a mean.
        long = [at for at in self._numbers if digits_of([row.filled[at]]) > 2]
        is_mixed = lacks_label and self._is_short and len(self._above) > 1 < len(self._numbers)
        if (
            is_mixed
            and any(map(self._adds_up, long))
            and not all(map(self._adds_up, self._numbers))
        ):
            return "unclear"
        if not all(
            self._reaches(at, math.fsum, self._is_short or signs > 0) for at in self._numbers
        ):
            return "record"
        count = min(sum(map(is_number, self._near(at))) for at in self._numbers)
        digits = digits_of(row.filled[at] for at in self._numbers)
        if count < 2 or not (digits > 2 < count or (signs and digits + signs + count > 4)):
            return "record"
        if not (self._is_short or (self._is_whole and signs)):
            is_large = signs or all(map(self._exceeds_many, self._numbers))
            return "unclear" if is_large else "record"
        if not all(map(self._adds_up, self._numbers)):
            return "record"
        return "totals" if (lacks_label or self._breaks_type) and digits > 2 else "unclear"

    def _reaches(
        self, at: int, measure: Callable[[list[float]], float], if_signed: bool = True
    ) -> bool:
        """A cheap test that every sum passes. It says nothing where numbers are negative."""
        cells = [self._row.filled[at], *filter(is_number, self._near(at))]
        for mark in _marks(cells):
            own, *near = (_amount(cell, mark) for cell in cells)
            if if_signed if min(own, *near) < 0 else own >= measure(near) * (1 - 1e-9):
                return True
        return False

    def _adds_up(self, at: int) -> bool:
        return self._is_whole and adds_up(self._row.filled[at], self._column(at))

    def _exceeds_many(self, at: int) -> bool:
        own, cells = self._row.filled[at], self._column(at)[-_FEW:]
        return len(cells) * 2 > _FEW and any(
            _amount(own, mark) >= _sum(cells, mark) > 0 for mark in _marks([own, *cells])
        )
