"""Finds the rows between a table's records that are none: labels, subtotals and further headers.

Whole-column operations pick the few rows that are out of the ordinary, and only those are judged.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from heapq import merge
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.files.cell_kinds import is_value, kind_of, relation
from levada_toolkit.files.footer import (
    STEMS,
    TOTAL_PHRASE,
    TOTAL_WORD,
    adds_up,
    digits_of,
    is_number,
)
from levada_toolkit.files.likeness import fit
from levada_toolkit.files.name_words import name_words
from levada_toolkit.files.next_table import is_header, odds_among, starts_other_shape
from levada_toolkit.files.row import Block, Row
from levada_toolkit.files.scale import is_scale_among, years_in
from levada_toolkit.strings import content, highest_byte, holding

Finding = Literal[
    "label", "label or record", "subtotals", "maybe subtotals", "header", "other header"
]

_NEAR, _LEADING = 12, 8  # The rows on each side that one is compared with; the columns.
_SEARCHED = 2000  # The rows at each end of a column of text in which telling words are sought.
_LONGEST_SUM, _WORDS = 5000, 100
_RARE = 5  # A word that comes more often in a block of text is one of its values.
# After so many rows with one sign have all proved records, the sign means nothing in this table.
_PATIENCE = {"word": 100, "change": 8, "lone": 12, "total": 50, "holes": 8, "gap": 100}
_PATIENCE |= {"bare": 8, "edge": 4, "year": 20}


class Interior:
    """Give `findings` each block of the table in turn. `has_subtotals` if the user says so."""

    def __init__(self, header: Row, has_subtotals: bool) -> None:
        self._header, self._patience = header, dict(_PATIENCE)
        self._first: list[Row] = []
        self._expects_subtotals, self._has_subtotals = has_subtotals, False
        self._digits, self._is_divided = 0, False
        self._lone_verdicts: set[bool] = set()  # Whether rows of one cell were taken for labels.

    def findings(self, block: Block) -> Iterator[tuple[int, Row, Finding]]:
        if not block.size:
            return
        self._block, self._is_first = block, not self._first
        if self._is_first:
            self._learn(block.rows(range(min(block.size, 3))))
        self._apart = block.apart if len(block.apart) * 3 <= block.size * 2 else ()
        self._odd: set[int] = set()
        self._seen: dict[int, Row] = {}  # Rows in question often share their neighbours.
        self._start = 0  # Of the rows that the next subtotal would sum up.
        self._lone, self._totals = self._lone_rows(), self._total_labels()
        signs: dict[str, Callable[[], Iterable[int]]] = {
            "word": self._possible_names,
            "change": self._above_change,
            "lone": lambda: _true(self._lone),
            "total": lambda: _true(self._totals),
            "holes": self._holes,
            "bare": self._bare,
            "edge": self._edges,
            "year": lambda: years_in(block, max(self._header.filled)),
            "gap": lambda: (at for index in self._apart for at in (index - 1, index) if at >= 0),
        }
        suspects = merge(*(self._while_telling(*each) for each in signs.items()))
        for index, own in groupby(suspects, itemgetter(0)):
            row = self._rows(index, index + 1)[0]
            finding = self._judge(index, row) if row.filled else None
            for _, sign in own:
                self._patience[sign] = _PATIENCE[sign] if finding else self._patience[sign] - 1
            if finding:
                self._odd.add(index)
                yield index, row, finding

    def _learn(self, first: list[Row]) -> None:
        """Which columns have numbers or dates in the first records, and which have labels."""
        cells = (pair for row in first for pair in islice(row.filled.items(), _LEADING * 2))
        kinds = {(at, kind_of(cell)) for at, cell in cells}
        self._first = first
        self._typed = sorted({at for at, kind in kinds if kind in ("number", "year", "date")})
        self._labels = {at for at, kind in kinds if kind in ("text", "date", "address")}

    def _while_telling(
        self, sign: str, find: Callable[[], Iterable[int]]
    ) -> Iterator[tuple[int, str]]:
        for index in find() if self._patience[sign] > 0 else ():
            yield index, sign
            if self._patience[sign] <= 0:
                return

    def _possible_names(self) -> list[int]:
        """Rows with a word in a column of numbers or dates or, if there is none, with a name."""
        found: list[int] = []
        for at in self._typed[:1] or list(self._header.filled)[:2]:
            texts, name = self._block.texts(at), self._header.filled.get(at, "")
            if self._typed and highest_byte(texts) < ord("A"):
                continue
            if self._typed:
                words = texts.filter(pc.greater_equal(texts, "A"))
            else:
                some = texts if at == min(self._header.filled) else _ends(texts)
                words = some.filter(pc.is_in(some, _names(name)))
            for word, times in map(dict.values, words.value_counts()[:_WORDS].to_pylist()):
                if word.casefold() == name.casefold():
                    found += _true(pc.equal(texts, word))
                elif kind_of(word) == "text" and (self._typed or times <= _RARE):
                    found.append(texts.index(word).as_py())
        return sorted(found)

    def _above_change(self) -> list[int]:
        """The row below which a column of text has values, down to the block's end."""
        block = self._block

        def has_value(at: int, index: int) -> bool:
            return is_value(block.texts(at)[index].as_py() or "")

        for at in () if self._typed else self._labels:
            if has_value(at, block.size - 1) and not is_value(self._first[0].filled.get(at, "")):
                return [max(bisect_left(range(block.size), 1, key=partial(has_value, at)) - 1, 0)]
        return []

    def _edges(self) -> list[int]:
        """The row from which the header's last column is empty, or the next one has cells."""
        block, last, found = self._block, max(self._header.filled), []
        if last < block.width and (empty := block.empty(last)) is not None:
            is_ended = empty.false_count and not empty[-3:].false_count
            found += [pc.indices_nonzero(pc.invert(empty))[-1].as_py() + 1] if is_ended else []
        if last + 1 < block.width and (empty := block.empty(last + 1)) is not None:
            found += [empty.index(False).as_py()] if empty.false_count else []
        return sorted(found)

    def _lone_rows(self) -> pa.Array | None:
        """Which have one cell, in a table that has several."""
        block, holes = self._block, list[pa.Array]()
        if len(self._header.filled) < 2 or self._patience["lone"] <= 0:
            return None
        for at in range(block.width):
            if (empty := block.empty(at)) is not None:
                holes.append(empty)
            elif at > len(holes):  # A second column that is full.
                return None
        return pc.equal(reduce(pc.add, (each.cast(pa.int16()) for each in holes)), block.width - 1)

    def _total_labels(self) -> pa.Array | None:
        """Which rows have a word for totals in one of their first two cells."""
        columns = sorted(self._first[0].filled | self._header.filled)[:2]
        found = [
            pc.is_in(texts, pa.array(_totals_among(texts), pa.string()))
            for texts in map(self._block.texts, columns if len(columns) > 1 else ())
            if self._may_hold_totals(texts)
        ]
        return reduce(pc.or_, found) if found else None

    def _may_hold_totals(self, texts: pa.Array) -> bool:
        """A full search is slow. Subtotals recur, and leave other columns of text empty."""
        if self._expects_subtotals or self._has_subtotals:
            return True
        is_only_text = self._labels == {min(self._header.filled)} and len(texts) > _SEARCHED
        if is_only_text and _totals_among(holding(texts, b"otal", _SEARCHED)):
            return True
        ends = _ends(texts) if self._is_first else texts[-_NEAR:]
        lowered = content(ends).decode().lower()
        return any(stem in lowered for stem in STEMS) and bool(_totals_among(ends))

    def _holes(self) -> Iterator[int]:
        """The rows that lack a cell where no sum would stand, or their last number."""
        columns = {min(self._header.filled), *self._labels}
        columns.update(self._typed[-1:] * (len(self._header.filled) > 2))
        holes = [e for e in map(self._block.empty, sorted(columns)[:_LEADING]) if e is not None]
        holes = [empty for empty in holes if empty.true_count * 3 <= len(empty) * 2]
        return _true(reduce(pc.or_, holes) if holes else None)

    def _bare(self) -> Iterator[int]:
        """The rows that lack all of several labels, as sums do. In a list, those after a null."""
        if len(self._header.filled) == 1:
            empty = self._block.empty(min(self._header.filled))
            ends = None if empty is None else pc.and_not(empty[:-1], empty[1:])
            return (index + 1 for index in _true(ends))
        holes = [*map(self._block.empty, sorted(self._labels)[:_LEADING])]
        is_possible = self._typed and len(holes) > 1 and all(e is not None for e in holes)
        return _true(reduce(pc.and_, holes) if is_possible else None)

    def _rows(self, start: int, stop: int) -> list[Row]:
        indexes = range(max(start, 0), min(stop, self._block.size))
        if len(self._seen) > _LONGEST_SUM:
            self._seen.clear()
        if new := [index for index in indexes if index not in self._seen]:
            span = range(new[0], min(new[-1] + min(len(indexes), _NEAR), self._block.size))
            for index, row in zip(span, self._block.rows(span), strict=True):
                self._seen[index] = row._replace(apart=self._gap_above(index) == index)
        return [self._seen[index] for index in indexes if index not in self._odd]

    def _gap_above(self, index: int) -> int:
        place = bisect_right(self._apart, index)
        return self._apart[place - 1] if place else -1

    def _above(self, index: int) -> list[Row]:
        above = [each for each in self._rows(index - _NEAR, index) if each.filled]
        return above or ([] if self._is_first else [each for each in self._first if each.filled])

    def _judge(self, index: int, row: Row) -> Finding | None:
        """Most rows prove records by their own cells, so their neighbours are fetched late."""
        if any(map(is_number, row.words)) and (found := self._of_sums(index, row)):
            self._has_subtotals = True
            return found
        may_start = row.apart or max(row.filled) > max(self._header.filled)
        if may_start and len(row.filled) > 1:
            below = [row, *(each for each in self._rows(index + 1, index + 4) if each.filled)]
            if starts_other_shape(self._header, self._above(index), below):
                return "other header"
        if row.has_values and not (row.apart or "year" in map(kind_of, row.words)):
            return None
        above = self._above(index)
        below = [each for each in self._rows(index + 1, index + 1 + _NEAR) if each.filled]
        if row.has_values:
            is_few = self._is_first and self._block.size < _SEARCHED
            is_scale = above and below and is_scale_among(row, above + below, row.apart, is_few)
            if may_start and above and len(below) > 2:  # Years above do not make it one of them.
                is_scale = is_scale or is_scale_among(row, below, row.apart, False)
            return "other header" if is_scale else None
        if len(row.filled) == 1 < len(self._header.filled):
            return self._of_lone_text(index, row, above, below)
        if list(map(str.casefold, row.words)) == list(map(str.casefold, self._header.words)):
            return "header"
        if len(self._header.filled) == 1 and len(above) > 1 < len(below):
            # A list's blank rows are nulls, and a gap only where its entries change their shape.
            is_new = fit(below[0].words[0], [each.words[0] for each in above]) < 0.2
            follows_null = index > 0 and not any(e.filled for e in self._rows(index - 1, index))
            row = row._replace(apart=row.apart or (is_new and follows_null))
        return "other header" if above and below and is_header(row, above, below) else None

    def _of_lone_text(
        self, index: int, row: Row, above: list[Row], below: list[Row]
    ) -> Finding | None:
        ((at, cell),) = row.filled.items()
        if re.fullmatch(r"[\W\d]*\d\W*", cell):
            return None  # A number with a sign of its own, such as [223].
        is_list = len(below) > 2 - row.apart and all(e.filled.keys() == {at} for e in below)
        is_below_table = sum(len(each.filled) > 1 for each in above) * 2 > len(above)
        if is_list and is_below_table and (row.apart or odds_among(row.filled, below) < 0.02):
            return "other header"
        records = [each for each in above + below if len(each.filled) > 1]
        column = [each.filled[at] for each in records if at in each.filled]
        if len(records) < 2 - row.apart or kind_of(cell) == "missing" or cell in column:
            return None
        lone = [e for e in above + below if len(e.filled) == 1 and not e.apart]
        new = [e for e in lone if e.filled.get(at) not in (None, *column)]  # As labels are too.
        is_usual = len(new) > 1 if row.apart else bool(lone)
        is_wide = sum(len(each.filled) > 2 for each in records) * 3 > len(records) * 2
        is_label = cell[-1] == ":" or relation(cell, column).startswith("names")
        is_label |= row.apart and not is_usual and (at <= min(records[0].filled) or is_wide)
        if not is_label and (at > min(records[0].filled) or not below):
            return None
        is_new = len(set(column)) * 3 <= len(column)  # Among a few values that keep coming.
        if self._is_first and index == 0:
            self._is_divided = self._divides(at, column, is_wide)
            odd = [odds for each in self._lone_cells(at) if (odds := fit(each, column)) < 0.3]
            is_label |= fit(cell, column) < 0.3 and len(odd) > 1 and math.prod(odd) < 0.05
        is_label |= self._is_divided or (is_wide and is_new and not is_usual)
        is_label |= fit(cell, column) < 0.01 and all(e.filled != row.filled for e in lone)
        self._lone_verdicts.add(is_label)
        return "label or record" if len(self._lone_verdicts) > 1 else "label" if is_label else None

    def _lone_cells(self, at: int) -> list[str]:
        rows = (self._rows(index, index + 1)[0] for index in islice(_true(self._lone), _WORDS))
        return [row.filled[at] for row in rows if at in row.filled]

    def _divides(self, at: int, column: list[str], is_wide: bool) -> bool:
        """Whether the rows of one cell, of which one comes first, each have records below them."""
        lone = [*_true(self._lone)]
        if any(b - a == 1 for a, b in pairwise([*lone, self._block.size])):
            return False
        odds = math.prod(fit(cell, column) for cell in self._lone_cells(at)[:5])
        return len(lone) > 1 and (is_wide or odds < 0.3)

    def _of_sums(self, index: int, row: Row) -> Finding | None:
        cells = dict(zip(row.filled, row.words, strict=False))
        numbers = [at for at in cells if is_number(cells[at])]
        labels = [at for at in cells if at not in numbers and kind_of(cells[at]) != "missing"]
        total = next((at for at in labels if re.fullmatch(TOTAL_PHRASE, cells[at])), None)
        if total is None and len(labels) > 1:
            return None
        above = self._above(index)
        if total is None:
            is_last = index == self._start == self._block.size - 1
            if self._has_subtotals and not labels and is_last and _is_short(row, above):
                return "maybe subtotals"  # The sum of those.
            return self._of_bare_sums(index, row, numbers, above)
        if (
            len(labels) > 1 and len(numbers) > 2
        ):  # Among many numbers, a small one adds up by chance.
            numbers = [at for at in numbers if digits_of([cells[at]]) > 2]
        near = above or self._rows(index + 1, index + 1 + _NEAR)
        column = [each.filled[total] for each in near if total in each.filled]
        breaks_type = relation(cells[total], column) == "names"
        is_word = re.fullmatch(TOTAL_WORD, cells[total]) is not None
        is_short = _is_short(row, near)
        starts = {self._start, max(self._gap_above(index), self._start), 0}
        count = max(self._summed(row, numbers, range(start, index), any) for start in starts)
        if index == 0:  # Totals may come first.
            count = self._summed(row, numbers, range(1, self._block.size), any)
        self._start = index + 1
        is_sought = index > 0 and self._totals is not None  # Or else others may have gone by.
        is_long = digits_of(cells[at] for at in numbers) > 2
        is_sum = count > 1 or (count == 1 and (is_short or self._has_subtotals or is_long))
        if len(labels) == 1 and is_sum and is_sought and (is_word or breaks_type or is_short):
            return "subtotals"
        is_odd = is_short or self._has_subtotals or cells[total].lower().startswith("sub")
        is_likely = is_sum and (len(labels) == 1 or count > 1 or is_short)
        is_odd = is_odd if is_word else is_short and self._has_subtotals
        return "maybe subtotals" if is_likely or breaks_type or is_odd else None

    def _of_bare_sums(
        self, index: int, row: Row, numbers: list[int], above: list[Row]
    ) -> Finding | None:
        """Small numbers add up by chance, so it takes several digits, in one row or in a series."""
        # Rows with the same empty cells may be earlier subtotals.
        others = [each for each in above if each.filled.keys() != row.filled.keys()]
        last = next((at for at, e in enumerate(reversed(above)) if e not in others), 0)
        starts = {self._start, max(self._gap_above(index), self._start)}
        for start in starts | ({index - last} if last > 1 else set()):
            count = self._summed(row, numbers, range(start, index), all)
            if count > 1 or (count and _is_short(row, others[-3:])):
                self._start = index + 1
                digits = digits_of(row.filled[at] for at in numbers)
                self._digits += min(digits, 2) if count == 1 else digits * (digits > 1)
                is_bare = bool(above) and len(above[-1].filled.keys() - row.filled.keys()) > 1
                is_expected = self._expects_subtotals or is_bare
                digits = self._digits + (count > 2) + 2 * is_expected
                is_likely = self._has_subtotals or digits > 3
                return "maybe subtotals" if is_likely else None
        self._digits = 0
        return None

    def _summed(
        self, row: Row, numbers: list[int], span: range, needed: Callable[[Iterator[bool]], bool]
    ) -> int:
        """How many records of the span have the row's numbers as their sums; 0 if they have not."""
        if not 0 < len(span) <= _LONGEST_SUM:
            return 0

        def are_sums(rows: list[Row], is_part: bool) -> bool:
            columns = ([each.filled.get(at, "") for each in rows] for at in numbers)
            pairs = zip(numbers, columns, strict=True)
            return needed(adds_up(row.filled[at], cells, is_part) for at, cells in pairs)

        if not are_sums(self._rows(max(span.start, span.stop - _NEAR), span.stop), True):
            return 0
        rows = self._rows(span.start, span.stop)
        return len(rows) if are_sums(rows, False) else 0


def _is_short(row: Row, records: list[Row]) -> bool:
    """Whether it leaves a cell empty that nearly all of them fill."""
    counts = Counter(at for record in records for at in record.filled if at not in row.filled)
    return max(counts.values(), default=0) > len(records) * 0.8


@lru_cache(maxsize=8)
def _names(own: str) -> pa.Array:
    words = (own, *name_words(), *(f"{word}s" for word in name_words()))
    return pa.array([case(word) for word in words for case in (str.lower, str.upper, str.title)])


def _ends(texts: pa.Array) -> pa.Array:
    is_long = len(texts) > _SEARCHED * 2
    return pa.concat_arrays([texts[:_SEARCHED], texts[-_SEARCHED:]]) if is_long else texts


def _totals_among(texts: pa.Array) -> list[str]:
    found = texts.filter(pc.match_substring_regex(texts, "(?i)" + "|".join(STEMS)))
    return [each for each in found.unique().to_pylist() if re.fullmatch(TOTAL_PHRASE, each.strip())]


def _true(mask: pa.Array | None) -> Iterator[int]:
    return (index.as_py() for index in (() if mask is None else pc.indices_nonzero(mask)))
