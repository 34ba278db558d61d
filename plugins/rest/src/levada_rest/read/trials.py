"""Other spans to ask for, whose answers may show the records that a silent cap has hidden."""

from contextlib import suppress
from typing import NamedTuple, Protocol

import pyarrow.compute as pc

from levada.contract import Stopped
from levada_rest.paging.fetching import Refused
from levada_rest.paging.reply import Incomplete
from levada_rest.read.held import Held, joined
from levada_rest.read.spans import DAY, Span, Spelling

_AROUND_SECONDS = 3600


class Answer(NamedTuple):
    span: Span
    records: Held
    total: int | None  # Or, of a short one, as many as it is known to have.
    ending: Stopped | Incomplete

    @property
    def is_cut_short(self) -> bool:
        return isinstance(self.ending, Stopped) and self.ending.cut_short

    @property
    def is_short(self) -> bool:
        """By the API's own word."""
        if isinstance(self.ending, Incomplete):
            return True
        is_partial = self.ending.cut_short and not self.ending.reason.startswith("max_pages")
        return is_partial and (self.total or 0) > self.records.rows


class Asking(Protocol):
    def __call__(self, span: Span, /, enough: float = ...) -> Answer: ...


def edges(whole: Answer, answer: Asking) -> list[Answer]:
    """What a cap hides of records that come in order lies before the first or after the last."""
    span, unit = whole.span, whole.span.spelling.unit
    if unit == DAY or not whole.records.is_in_order or not (ends := whole.records.times):
        return []
    first, last = span.spelling.floor(int(ends[0])), span.spelling.floor(int(ends[-1]))
    before = span._replace(end=min(max(first, span.start) + 2 * unit, span.end))
    after = span._replace(start=max(min(last, span.end) - unit, span.start))
    found = [answer(before), answer(after)]
    # One that lacks even the record at its edge shows that the API goes by another clock.
    return found if all(each.records.rows for each in found) else []


def sides(whole: Answer, answer: Asking, span: Span | None = None) -> list[Answer]:
    """Before and after the middle record."""
    span, found = span or whole.span, list[Answer]()
    unit, middle = span.spelling.unit, whole.records.middle_time or (span.start + span.end) // 2
    at = min(max(span.spelling.floor(middle), span.start + unit), span.end - 2 * unit)
    before = (span._replace(end=at + n * unit) for n in (1, 0, -1))
    after = (span._replace(start=at + n * unit) for n in (0, 1))
    for narrowing in (before, after):
        # One day may hold most of the records, and then the side with it has no room.
        for side in (each for each in narrowing if each.start < each.end):
            found.append(answer(side))
            if not are_alike(whole, found[-1]):
                break
    return found


def halves(whole: Answer, answer: Asking) -> list[Answer]:
    return _unless_refused(whole.span.cut(whole.span.spelling.unit), answer)


def spans_around(whole: Answer) -> list[Span]:
    """A window is slid to either side of its records. One that is too short for that is widened."""
    span, unit, times = whole.span, whole.span.spelling.unit, whole.records.times
    if span.units <= 2:
        reach = max(unit * 2, _AROUND_SECONDS)
        wide = span._replace(start=span.start - reach)
        return [wide._replace(end=span.end + reach), wide]  # An API may refuse the future.
    if not times or (whole.records.rows == 1 and unit < DAY):  # Its sides have come close to it.
        return []
    first, last = span.spelling.floor(int(times[0])), span.spelling.floor(int(times[-1]))
    shifts = (last + unit - span.end, first - span.start)
    return [span._replace(start=span.start + by, end=span.end + by) for by in shifts if by]


def single_units(whole: Answer, answer: Asking) -> list[Answer]:
    """For an API that includes both bounds."""
    start, end, spelling = whole.span
    spans = [Span(at, at, spelling) for at in range(start, end + 1, spelling.unit)]
    return _unless_refused(spans, answer)


def times_of_day(whole: Answer, answer: Asking) -> list[Answer]:
    """An API that takes dates may take instants too."""
    span, times, middle = whole.span, whole.records.times, whole.records.middle_time
    if not (middle and any(each % DAY for each in times)):
        return []
    with suppress(Refused):
        found = sides(whole, answer, Span(middle + 1 - DAY, middle + DAY, Spelling()))
        # An API may answer with any records if it cannot read a bound.
        found = [f for f in found if all(abs(t - middle) < 2 * DAY for t in f.records.times)]
        if hold_all([whole], *found):
            return found
        # Instants reach into the days around the window, whose records are no sign of a cap.
        before = span._replace(start=span.start - 2 * DAY, end=span.start + DAY)
        after = span._replace(start=span.end - DAY, end=span.end + 2 * DAY)
        around = [each for side in (before, after) for each in side.cut(span.end - span.start)]
        return [] if hold_all([whole, *_unless_refused(around, answer)], *found) else found
    return []


def _unless_refused(spans: list[Span], answer: Asking) -> list[Answer]:
    found = []
    for span in spans:
        with suppress(Refused, Incomplete):
            found.append(answer(span))
    return found


def are_alike(whole: Answer, piece: Answer) -> bool:
    rows = whole.records.rows
    return piece.records.rows == rows and distinct([whole, piece]) <= rows


def hold_all(answers: list[Answer], *others: Answer) -> bool:
    """Whether the others have no record that these lack."""
    return distinct([*answers, *others]) == distinct(answers)


def distinct(answers: list[Answer]) -> int:
    return int(pc.count_distinct(joined(each.records.identities for each in answers)).as_py())
