"""Reads one window whole, in smaller ones where an API caps the results of a query."""

import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Protocol

import httpx

from levada.contract import Batch, Context, Item, Json, Reject, Stopped
from levada.errors import Interrupted, JobError, LevadaError
from levada_rest.paging.fetching import Refused
from levada_rest.paging.progress import Progress
from levada_rest.paging.reply import Capped, Incomplete
from levada_rest.read import trials
from levada_rest.read.held import Held
from levada_rest.read.spans import Span, Spelling
from levada_rest.read.trials import Answer, Asking, are_alike, distinct

_LOWEST_CAP, _LOWEST_CAP_ON_A_TOTAL = 50, 10_000
_FEW = 10  # Two answers with fewer records may be of one size by chance.
_MANY = 10_000  # So many are dear to read twice.
_SERVER_ERROR = httpx.codes.INTERNAL_SERVER_ERROR
_TOO_MUCH = re.compile(
    r"(?i)too.(many|large|big|wide|long)|narrow|max\w*.{0,20}(range|window|span)"
    r"|(range|window|span|period|interval).{0,40}(exceed|(more|longer|greater) than|at most)"
)


class Query(Protocol):
    """The pages of one request, or one export."""

    cap: float | None  # If set, it may raise Capped for a total above this.
    is_probe: bool  # Whether its bounds may be what the server fails on.

    @property
    def progress(self) -> Progress: ...

    def read(self, resume: Json = None) -> Generator[Item, None, None]: ...


class Halving:
    """Remembers what an endpoint's answers have shown of its cap. Safe to use from any thread."""

    def __init__(self, context: Context, hold: Callable[[], Held]) -> None:
        self._context, self._hold = context, hold
        self._cap = 0  # The most records that a short answer has had.
        self._most = 0  # And that any has had.
        self._doubted: dict[int, Span] = {}  # Answers that could not be halved, by size.
        self._crashes: dict[Spelling, str] = {}  # On bounds of a kind that the job never sends.

    def answers(
        self, span: Span, ask: Callable[[Span], Query], stop: threading.Event
    ) -> list[Answer]:
        """Which together hold all of the span's records, some of them twice."""

        def answer(other: Span, enough: float = float("inf")) -> Answer:
            query = ask(other)
            is_usual = other.spelling == span.spelling and other.units
            if other == span or (is_usual and span.start <= other.start < other.end <= span.end):
                return self.answer(other, query, stop, enough)
            if not is_usual and other.spelling in self._crashes:
                raise Refused(self._crashes[other.spelling], _SERVER_ERROR)
            query.is_probe = True
            try:
                return self.answer(other, query, stop, enough)
            except LevadaError as error:
                is_refused = isinstance(error, Refused) and error.status < _SERVER_ERROR
                if is_refused or isinstance(error, Interrupted | JobError):
                    raise
                answer(span, 0)  # If the job's own bounds still work, these are to blame.
                if not is_usual:
                    self._crashes[other.spelling] = str(error)
                raise Refused(str(error), _SERVER_ERROR) from error

        whole = answer(span)
        self._try_for_more(whole, answer)
        return self._whole(whole, answer)

    def _try_for_more(self, whole: Answer, answer: Asking) -> None:
        """Any size that no answer has passed may be a cap."""
        rows = whole.records.rows
        if whole.total is not None or whole.is_cut_short or not rows:
            return
        for trial in self._trials(whole):
            if rows < self._most or self._seems_capped(whole):
                return
            self._judge(whole, found := trial(whole, answer), answer)
            with_room = [each for each in found if each.records.rows < rows]
            if found and (trial is trials.edges or trials.hold_all(with_room, whole)):
                return

    def _trials(self, whole: Answer) -> Iterator[Callable[[Answer, Asking], list[Answer]]]:
        """Those that leave the job's `window` or its spelling come when no other can tell."""
        if whole.span.units > 2:
            if whole.records.rows >= _MANY:
                yield trials.edges
            yield trials.sides
            yield self._look_around
        else:
            if whole.span.units == 2:
                yield trials.halves
            yield self._look_around
            yield trials.single_units
        if whole.span.spelling.is_date:
            yield trials.times_of_day

    def _judge(self, whole: Answer, others: list[Answer], answer: Asking) -> None:
        """Records that it lacks show a cap, unless they have come or changed since."""
        rows = whole.records.rows
        if self._most == rows < distinct([whole, *others]):
            again = answer(whole.span, rows)
            if again.records.rows == rows and (rows >= _FEW or are_alike(whole, again)):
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

    def _whole(self, whole: Answer, answer: Asking) -> list[Answer]:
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
                if not is_full and sum(are_alike(whole, p) for p in pieces) > 1:
                    continue  # The API does not tell these spans apart.
                if not whole.is_short and span.units > 2 and distinct(pieces) > rows:
                    self._found_cap(rows)
                parts = [part for piece in pieces for part in self._whole(piece, answer)]
            except (Refused, Incomplete):
                if span.units > 2:
                    raise
                continue
            found = distinct(parts)
            if span.units > 2 or found >= max(distinct([whole]), _repeats_aside(whole, parts)):
                return parts
        return [self._as_it_is(whole)]

    def _look_around(self, whole: Answer, answer: Asking) -> list[Answer]:
        """A span that takes in more time gives more records, or else shows the cap if there are
        more to give."""
        span, rows = whole.span, whole.records.rows
        for other in trials.spans_around(whole):
            if rows < self._most or rows == self._cap:
                break
            with suppress(Refused, Incomplete):
                if (around := answer(other, rows)).records.rows == rows:
                    beyond = [other._replace(end=span.start), other._replace(start=span.end)]
                    found = [answer(each, rows) for each in beyond if each.units > 0]
                    shared = span._replace(
                        start=max(span.start, other.start), end=min(span.end, other.end)
                    )
                    found.append(whole if shared == span else answer(shared, rows))
                    self._judge(around, found, answer)
                    if shared == span:
                        break
        return []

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


def _is_round(rows: int) -> bool:
    """Such as 250, 1,024 or 50,000. Reading a window again is dear, so few large ones count."""
    digits = str(rows).rstrip("0")
    is_plain = rows % _LOWEST_CAP == 0 and (len(digits) <= 2 if rows <= 50_000 else digits == "1")
    return is_plain or rows.bit_count() == 1


def _at_most(rows: int, span: Span) -> str:
    return f"the API gives at most {rows:,} records for one query. {_advice(span)}"


def _advice(span: Span) -> str:
    return f"The window {span} cannot be made smaller: narrow the query, as by `for_each`."


def _repeats_aside(whole: Answer, parts: list[Answer]) -> int:
    """The stated total, less the records that equal another of their own answer."""
    return (whole.total or 0) - sum(part.records.rows - distinct([part]) for part in parts)
