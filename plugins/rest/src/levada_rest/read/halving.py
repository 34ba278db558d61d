"""Reads one window whole, in smaller ones where an API caps the results of a query."""

import re
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import NamedTuple, Protocol

import pyarrow.compute as pc

from levada.contract import Batch, Context, Item, Json, Reject, Stopped
from levada.errors import Interrupted, LevadaError
from levada_rest.paging.fetching import Refused
from levada_rest.paging.progress import Progress
from levada_rest.paging.reply import Capped, Incomplete
from levada_rest.read.held import Held, joined
from levada_rest.read.spans import DAY, Span, Spelling

_LOWEST_CAP, _LOWEST_CAP_ON_A_TOTAL = 50, 10_000
_FEW = 10  # Two answers with fewer records may be of one size by chance.
_MANY = 10_000  # So many are dear to read twice.
_AROUND_SECONDS = 3600
_TOO_MUCH = re.compile(
    r"(?i)too.(many|large|big|wide|long)|narrow|max\w*.{0,20}(range|window|span)"
    r"|(range|window|span|period|interval).{0,40}(exceed|(more|longer|greater) than|at most)"
)


class Query(Protocol):
    """The pages of one request, or one export."""

    cap: float | None  # If set, it may raise Capped for a total above this.

    @property
    def progress(self) -> Progress: ...

    def read(self, resume: Json = None) -> Generator[Item, None, None]: ...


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


class _Asking(Protocol):
    def __call__(self, span: Span, enough: float = ...) -> Answer: ...


class Halving:
    """Remembers what an endpoint's answers have shown of its cap. Safe to use from any thread."""

    def __init__(self, context: Context, hold: Callable[[], Held]) -> None:
        self._context, self._hold = context, hold
        self._cap = 0  # The most records that a short answer has had.
        self._most = 0  # And that any has had.
        self._doubted: dict[int, Span] = {}  # Answers that could not be halved, by size.

    def answers(
        self, span: Span, ask: Callable[[Span], Query], stop: threading.Event, cursor: Spelling
    ) -> list[Answer]:
        """Which together hold all of the span's records, some of them twice."""

        def answer(span: Span, enough: float = float("inf")) -> Answer:
            return self.answer(span, ask(span), stop, enough)

        whole = answer(span)
        self._try_for_more(whole, answer, cursor)
        return self._whole(whole, answer)

    def _try_for_more(self, whole: Answer, answer: _Asking, cursor: Spelling) -> None:
        """Any size that no answer has passed may be a cap. The user has said how wide a span may
        be, so a trial is wider only if it cannot be narrower."""
        rows = whole.records.rows
        is_open = whole.total is None and not (whole.is_cut_short or self._seems_capped(whole))
        if not (is_open and rows >= max(self._most, 1)):
            return
        if whole.span.units <= 2:
            self._look_around(whole, answer)
        elif rows >= _MANY and (edges := _edges(whole, answer, cursor)):
            self._judge(whole, edges, answer)
        else:
            self._judge(whole, _sides(whole, answer, cursor), answer)

    def _judge(self, whole: Answer, others: list[Answer], answer: _Asking) -> None:
        """Records that it lacks show a cap, unless they have come or changed since."""
        rows = whole.records.rows
        if self._most == rows < _distinct([whole, *others]):
            again = answer(whole.span, rows)
            if again.records.rows == rows and (rows >= _FEW or _are_alike(whole, again)):
                self._found_cap(rows)

    def answer(
        self, span: Span, query: Query, stop: threading.Event, enough: float = float("inf")
    ) -> Answer:
        """It is left unfinished once it has more than `enough` records."""
        held, ending = self._hold(), None
        # An answer may have been short by chance, and its size then says nothing of the others.
        is_sure = self._cap >= max(self._most, _LOWEST_CAP) and _is_round(self._cap)
        query.cap = self._cap if is_sure and span.units > 2 else float("inf")
        try:
            with closing(query.read()) as items:
                for item in items:
                    if stop.is_set():
                        raise Interrupted("the window was called off.")
                    if isinstance(item, Batch | Reject):
                        held.add(item)
                    ending = item if isinstance(item, Stopped) else ending
                    if held.rows > enough:
                        break
        except Incomplete as error:
            if not ((rows := query.progress.rows) or isinstance(error, Capped)):
                raise
            self._found_cap(rows)
            return Answer(span, held, max(query.progress.total or 0, rows + 1), error)
        except Refused as refusal:
            is_too_much = refusal.status in (400, 413, 422) and _TOO_MUCH.search(str(refusal))
            if not (is_too_much and span.units > 2):
                raise
            return Answer(span, held, None, Incomplete(str(refusal)))
        self._context.log.info("Window %s: %d records.", span, held.rows)
        self._most = max(self._most, held.rows)
        return Answer(span, held, query.progress.total, ending or Stopped(""))

    def _seems_capped(self, answer: Answer) -> bool:
        """Some APIs say nothing of a cap: a round number that no answer has passed may be one."""
        rows = answer.records.rows
        if answer.is_cut_short or rows < self._most:
            return False
        if answer.total is None:
            return 0 < rows == self._cap or (_is_round(rows) and rows >= _LOWEST_CAP)
        return _is_round(rows) and rows >= _LOWEST_CAP_ON_A_TOTAL

    def _whole(self, whole: Answer, answer: _Asking) -> list[Answer]:
        span, rows = whole.span, whole.records.rows
        if not whole.is_short and self._seems_capped(whole) and span.units <= 2:
            self._look_around(whole, answer)
        if not (whole.is_short or self._seems_capped(whole)):
            return [whole]
        self._context.log.info("Window %s may hold more than came, and is halved.", span)
        ways = span.ways_to_halve()
        # Days do not overlap as instants do, so without a total they are the second choice.
        for spans in ways if (whole.total or 0) > rows + 1 else ways[::-1]:
            try:
                pieces = list(map(answer, spans))
                # Halves overlap, and the first records of both may lie there.
                is_full = whole.is_short or (span.units > 2 and rows == self._cap)
                if not is_full and sum(_are_alike(whole, p) for p in pieces) > 1:
                    continue  # The API does not tell these spans apart.
                if not whole.is_short and span.units > 2 and _distinct(pieces) > rows:
                    self._found_cap(rows)
                parts = [part for piece in pieces for part in self._whole(piece, answer)]
            except (Refused, Incomplete):
                if span.units > 2:
                    raise
                continue
            found = _distinct(parts)
            if span.units > 2 or found >= max(_distinct([whole]), _repeats_aside(whole, parts)):
                return parts
        return [self._as_it_is(whole)]

    def _look_around(self, whole: Answer, answer: _Asking) -> None:
        """A wider span gives more records, or else shows the cap if there are more to give."""
        span, rows = whole.span, whole.records.rows
        reach = max(span.spelling.unit * 2, _AROUND_SECONDS)
        for on in (reach, 0) if rows != self._cap else ():  # An API may refuse the future.
            wide = span._replace(start=span.start - reach, end=span.end + on)
            with suppress(Refused):
                if (wider := answer(wide, rows)).records.rows == rows:
                    sides = [wide._replace(end=span.start), wide._replace(start=span.end)]
                    found = [answer(side, rows) for side in sides if side.units]
                    self._judge(wider, [whole, *found], answer)
                return

    def _found_cap(self, rows: int) -> None:
        self._cap = max(self._cap, rows)
        if span := self._doubted.get(rows):
            raise LevadaError(_at_most(rows, span))

    def _as_it_is(self, whole: Answer) -> Answer:
        span, rows = whole.span, whole.records.rows
        if isinstance(whole.ending, Incomplete):
            raise Incomplete(f"{whole.ending}\n{_advice(span)}") from whole.ending
        if whole.is_short:
            return whole
        if rows == self._cap:
            raise Incomplete(_at_most(rows, span))
        if rows % 500 == 0:
            raise Incomplete(
                f"exactly {rows:,} records came, and no query has given more, so that may be the "
                f"API's cap. {_advice(span)}"
            )
        self._doubted[rows] = span
        return whole


def _edges(whole: Answer, answer: _Asking, cursor: Spelling) -> list[Answer]:
    """What a cap hides of records that come in order lies before the first or after the last."""
    span, unit = whole.span, whole.span.spelling.unit
    if unit == DAY or not whole.records.is_in_order or not (ends := whole.records.times(cursor)):
        return []
    first, last = span.spelling.floor(ends[0]), span.spelling.floor(ends[-1])
    before = span._replace(end=min(max(first, span.start) + 2 * unit, span.end))
    after = span._replace(start=max(min(last, span.end) - unit, span.start))
    found = [answer(before), answer(after)]
    # One that lacks even the record at its edge shows that the API goes by another clock.
    return found if all(each.records.rows for each in found) else []


def _sides(whole: Answer, answer: _Asking, cursor: Spelling) -> list[Answer]:
    """Either side of the middle record has room for what a cap hides."""
    span, unit, found = whole.span, whole.span.spelling.unit, list[Answer]()
    if not (times := whole.records.times(cursor)):
        return found
    at = min(max(span.spelling.floor(times[1]), span.start + unit), span.end - 2 * unit)
    before = (span._replace(end=at + n * unit) for n in (1, 0, -1))
    after = (span._replace(start=at + n * unit) for n in (0, 1))
    for narrowing in (before, after):
        # One day may hold most of the records, and then the side with it has no room.
        for side in (each for each in narrowing if each.start < each.end):
            found.append(answer(side))
            if not _are_alike(whole, found[-1]):
                break
    return found


def _is_round(rows: int) -> bool:
    """Such as 250, 1,024 or 50,000. Reading a window again is dear, so few large ones count."""
    digits = str(rows).rstrip("0")
    is_plain = rows % _LOWEST_CAP == 0 and (len(digits) <= 2 if rows <= 50_000 else digits == "1")
    return is_plain or rows.bit_count() == 1


def _at_most(rows: int, span: Span) -> str:
    return f"the API gives at most {rows:,} records for one query. {_advice(span)}"


def _advice(span: Span) -> str:
    return f"The window {span} cannot be made smaller: narrow the query, as by `for_each`."


def _are_alike(whole: Answer, piece: Answer) -> bool:
    rows = whole.records.rows
    return piece.records.rows == rows and _distinct([whole, piece]) <= rows


def _distinct(answers: list[Answer]) -> int:
    return int(pc.count_distinct(joined(each.records.identities for each in answers)).as_py())


def _repeats_aside(whole: Answer, parts: list[Answer]) -> int:
    """The stated total, less the records that equal another of their own answer."""
    return (whole.total or 0) - sum(part.records.rows - _distinct([part]) for part in parts)
