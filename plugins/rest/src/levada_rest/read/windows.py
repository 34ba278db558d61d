"""Reads from the cursor until now, in windows that overlap, and gives each record once."""

import hashlib
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Checkpoint, Context, Item, Json, Stopped
from levada.errors import Interrupted, JobError, LevadaError
from levada_rest.paging.fetching import Refused
from levada_rest.read.bounds import Bounds, spelling_of
from levada_rest.read.children import Items
from levada_rest.read.halving import Halving, Query
from levada_rest.read.held import Held, joined
from levada_rest.read.spans import DAY, ZONES_DIFFER, Shown, Span, Spelling
from levada_rest.read.trials import Answer
from levada_toolkit.threads import in_background

Ask = Callable[[Json, Json], Query]  # For two bounds.
_BAD_REQUEST = (400, 416, 422)
_TOO_LATE = re.compile(r"(?i)future|today|yesterday|\bnow\b|current (date|time)|in the past")
_SECONDS_BACK = (0, 60, 900, 12 * 3600, DAY)  # The ends to offer an API that refuses a later one.
_NEIGHBOURS = 3  # A day that is read by instants reaches into so many others.
_MOST_WINDOWS = 1_000_000


class _Place(msgspec.Struct):
    """What a checkpoint holds."""

    since: str
    now: int
    name: str  # Of the files that say which records each window had.
    done: int = 0
    answers: int = 0
    rows: int = 0
    is_shifted: bool = False  # Whether records have come from outside their windows.
    shown: Shown = Shown.NOTHING


class _Window(NamedTuple):
    answers: list[Answer]
    end: int  # As far as the API would go.
    is_shifted: bool = False
    refusal: Refused | None = None


class Windows:
    """Of one endpoint."""

    def __init__(
        self,
        context: Context,
        bounds: Bounds,
        declared: str | None,
        keys: Sequence[str],
        width: int,
        address: str,
    ) -> None:
        name = hashlib.sha256(address.encode()).hexdigest()[:16]
        self._key, self.shown_key = f"rest-shifted-{name}", f"rest-bounds-{name}"
        self.is_shifted: bool | None = context.recall(self._key)  # None until a record shows it.
        self.context, self.bounds, self.declared, self.width = context, bounds, declared, width
        self.trying = threading.Lock()
        self.is_steady = False  # Whether a record has been seen to come the same twice.
        self.halving = Halving(context, lambda: Held(context.folder, keys, bounds.field, declared))

    def note(self, is_shifted: bool) -> None:
        """For later runs, whose one window may not show it."""
        if self.is_shifted not in (True, is_shifted):
            self.is_shifted = is_shifted
            self.context.remember(self._key, is_shifted)

    def read(self, ask: Ask, since: str | None, resume: Json, is_resumable: bool) -> Items:
        now = int(self.context.now.timestamp())
        if since is None:  # With no start, there is nothing to cut.
            spelling = spelling_of(self.bounds, None, self.declared)
            return ask(None, spelling.write(spelling.floor(now) + spelling.unit)).read(resume)
        place = _Place(since, now, uuid.uuid4().hex, is_shifted=bool(self.is_shifted))
        place.shown = Shown(self.context.recall(self.shown_key) or 0)
        place = msgspec.convert(resume, _Place) if resume else place
        return _Reading(self, ask, place, is_resumable).items()


class _Reading:
    def __init__(self, windows: Windows, ask: Ask, place: _Place, is_resumable: bool) -> None:
        self._windows, self._place = windows, place
        self._ask: Callable[[Span], Query] = lambda span: ask(*span.bounds)
        self._context, self._is_resumable = windows.context, is_resumable
        self._spelling = spelling = spelling_of(windows.bounds, place.since, windows.declared)
        own = Spelling.of(place.since, windows.declared)
        since = own.read(place.since)
        if place.now < since:  # A run as of an earlier day.
            place.now = max(int(time.time()), since)
        self._since, self._has_zones = spelling.floor(since), spelling.has_zone and own.has_zone
        # Where a zone is left open, the API's may be any.
        start = spelling.floor(since - ZONES_DIFFER * (not self._has_zones)) - spelling.unit
        end = spelling.floor(place.now + ZONES_DIFFER * (not spelling.has_zone)) + spelling.unit
        longest = windows.bounds.longest
        self._range = Span(start, end, spelling)
        self._longest = int(longest.total_seconds()) if longest else None
        self._is_narrow = bool(self._longest and self._longest < 2 * spelling.unit)
        self._seen: dict[int, pa.ChunkedArray] = {}
        self._stop = threading.Event()
        self._reached = end + DAY  # No window that begins later is read.
        self._cut_short: Stopped | None = None
        self._refusal: Refused | None = None
        self._has_skipped, self._wide = False, range(0)  # The numbers of the windows `_across`.

    def items(self) -> Items:
        whole, place = self._range, self._place
        if self._longest and (whole.end - whole.start) // self._longest > _MOST_WINDOWS:
            raise JobError(f"{whole} is over {_MOST_WINDOWS:,} windows. Give a later `start`.")
        spans = whole.cut(self._longest)
        self._outermost = (0, len(spans) - 1)
        try:
            yield from self._in_order(spans)
            spans = yield from self._across(spans)
            if self._has_zones:
                yield from self._margins(spans)
        finally:
            self._stop.set()
        if self._refusal and not place.answers:
            raise self._refusal
        if self._reached < self._spelling.floor(place.now):
            last = self._spelling.write(self._reached)
            self._context.warn(f"The API takes no end after {last}. A later run reads on.")
        ended = f"{place.done:,} window{'s' * (place.done != 1)} ended"
        yield self._cut_short or Stopped(ended, skipped=self._has_skipped)

    def _margins(self, spans: list[Span]) -> Items:
        """If the API ignores the zone that it is given, the range's ends are not yet read."""
        whole, place, unit = self._range, self._place, self._spelling.unit
        is_untried = self._windows.is_shifted is None and not self._spelling.is_unix
        place.is_shifted |= not place.rows and bool(self._windows.is_shifted)
        if place.is_shifted or (is_untried and not place.rows):
            before = Span(whole.start - ZONES_DIFFER, whole.start + unit, whole.spelling)
            yield from self._in_order(spans := spans + before.cut(self._longest)[::-1])
        if place.is_shifted:
            self._windows.note(is_shifted=True)
            after = Span(whole.end - unit, whole.end + ZONES_DIFFER, whole.spelling)
            yield from self._in_order(spans + after.cut(self._longest))

    def _across(self, spans: list[Span]) -> Generator[Item, None, list[Span]]:
        """Windows of one unit cannot overlap, so an API that excludes both bounds skips those."""
        if not self._is_narrow or self._place.shown in (Shown.A_BOUND, Shown.THE_LAST_DAY):
            return spans
        wide = self._range.cut(2 * self._spelling.unit)
        self._wide = range(len(spans), len(spans) + len(wide))
        yield from self._in_order(spans + wide)
        return spans + wide

    def _fetch_wide(self, span: Span) -> _Window:
        """The job has said that the API may not take so long a one."""
        try:
            return self._window(span)
        except Refused as refusal:
            if refusal.status not in _BAD_REQUEST:
                raise
            return _Window([], span.end)

    def _in_order(self, spans: list[Span]) -> Items:
        place, under_way = self._place, deque[tuple[Span, Future[_Window]]]()
        waiting = iter(spans[place.done :])
        fetch = self._fetch_wide if place.done in self._wide else self._fetch
        while True:
            for span in islice(waiting, self._windows.width - len(under_way)):
                under_way.append((span, in_background(partial(fetch, span))))
            if not under_way:
                return
            span, future = under_way.popleft()
            # The cursor must not pass the gap that a shortened window leaves.
            window = future.result() if span.start < self._reached else _Window([], span.end)
            yield from self._new_in(window, len(spans))
            if self._is_narrow and not self._wide:
                self._learn_bounds(span, window)
            place.done, place.is_shifted = place.done + 1, place.is_shifted or window.is_shifted
            if window.end < span.end:
                self._reached, self._is_resumable = window.end, False
            if self._is_resumable and not self._cut_short:
                yield Checkpoint(msgspec.to_builtins(place))

    def _learn_bounds(self, span: Span, window: _Window) -> None:
        times = filter(None, (each.records.times for each in window.answers))
        shown = max((span.shows(each[0], each[-1]) for each in times), default=Shown.NOTHING)
        if shown > self._place.shown:
            self._place.shown = shown
            self._context.remember(self._windows.shown_key, int(shown))

    def _new_in(self, window: _Window, count: int) -> Items:
        number, own = self._place.done, list[pa.ChunkedArray]()
        reach = _NEIGHBOURS if self._spelling.unit == DAY else 1
        near = {
            *range(max(number - reach, 0), number),
            *self._outermost * (number > self._outermost[1]),
        }
        earlier = [self._identities(each) for each in near]
        if number in self._wide:
            at = number - self._wide.start
            beside = range(max(at - reach, 0), min(at + 2 + reach, self._wide.start))
            earlier += map(self._stored, beside)
        self._refusal = self._refusal or window.refusal
        for span, records, _, ending in window.answers:
            self._check_steady(span, records, [*earlier, *own])
            yield from records.without([*earlier, *own])
            self._place.rows += records.rows
            self._place.answers += 1
            self._has_skipped |= isinstance(ending, Stopped) and ending.skipped
            if isinstance(ending, Stopped) and ending.cut_short:
                self._cut_short = self._cut_short or ending
            if count > 1 or len(window.answers) > 1 or window.is_shifted or self._place.is_shifted:
                own.append(records.identities)
        self._seen[number] = joined(own)
        if number - reach not in self._outermost:
            self._seen.pop(number - reach, None)
        if self._is_resumable or self._is_narrow:
            table = pa.table([self._seen[number]], ["identity"]).combine_chunks()
            with pa.ipc.new_stream(str(self._file(number)), table.schema) as file:
                file.write(table)

    def _check_steady(self, span: Span, records: Held, seen: list[pa.ChunkedArray]) -> None:
        """Content tells no repeat if it changes with each request, as a signed link does."""
        windows = self._windows
        if windows.is_steady or not len(doubtful := records.lookalikes(seen)):
            return
        again = windows.halving.answer(span, self._ask(span), self._stop).records
        if pc.is_in(doubtful, again.identities.combine_chunks()).true_count:
            windows.is_steady = True
        elif again.rows >= records.rows:
            raise LevadaError(
                f"the window {span}: its records differ from one request to the next, so those "
                "that two windows share would come twice. Set `keys` on the step that reads."
            )

    def _file(self, number: int) -> Path:
        return self._context.folder() / f"window-{self._place.name}-{number}.arrows"

    def _identities(self, number: int) -> pa.ChunkedArray:
        if number not in self._seen:
            self._seen[number] = self._stored(number)
        return self._seen[number]

    def _stored(self, number: int) -> pa.ChunkedArray:
        try:
            return pa.ipc.open_stream(self._file(number).read_bytes()).read_all()[0]
        except (OSError, pa.ArrowException):
            raise LevadaError("its last windows are lost. Run it without --resume.") from None

    def _fetch(self, wanted: Span) -> _Window:
        """An API may refuse the part of a window that lies in the future, or before the cursor."""
        refusal, ends = None, [wanted.end]
        for start in sorted({wanted.start, max(wanted.start, self._since)}):
            if start >= wanted.end:
                return _Window([], wanted.end, refusal=refusal)
            for end in ends:  # The first refusal adds to them.
                try:
                    if start <= end:
                        return self._window(wanted._replace(start=start, end=end))
                except Refused as error:
                    if error.status not in _BAD_REQUEST or error.verdict:
                        raise
                    ends += [] if refusal else self._ends_before(end, error)
                    refusal = refusal or error
        assert refusal
        if min(ends) >= wanted.start:
            raise refusal
        return _Window([], wanted.start, refusal=refusal)

    def _ends_before(self, end: int, refusal: Refused) -> list[int]:
        spelling, now = self._spelling, self._place.now
        most = 900 if spelling.has_zone else 12 * 3600  # By which a clock, or a zone, is off.
        most = DAY if _TOO_LATE.search(str(refusal)) else most
        ends = [now + spelling.unit, *(now - back for back in _SECONDS_BACK if back <= most)]
        return sorted({each for each in map(spelling.floor, ends) if each < end}, reverse=True)

    def _window(self, span: Span) -> _Window:
        try:
            answers = self._windows.halving.answers(span, self._ask, self._stop)
        except (Interrupted, JobError):
            raise
        except Refused as error:
            raise Refused(f"the window {span}: {error}", error.status, error.verdict) from error
        except LevadaError as error:
            raise LevadaError(f"the window {span}: {error}") from error
        return _Window(answers, span.end, self._has_zones and self._is_shifted(span, answers))

    def _is_shifted(self, span: Span, answers: list[Answer]) -> bool:
        """Shown by a record outside its window, or by one that is not found at its own time."""
        unit, windows = span.spelling.unit, self._windows
        if any(each.records.strays_from(span.start - unit, span.end + unit) for each in answers):
            return True
        fullest = max((each.records for each in answers), key=lambda records: records.rows)
        with windows.trying, suppress(Refused):
            is_untried = windows.is_shifted is None and not span.spelling.is_unix
            if is_untried and (at := fullest.middle_time):
                at = span.spelling.floor(at)
                near = span._replace(start=at - 2 * unit, end=at + unit)
                found = windows.halving.answer(near, self._ask(near), self._stop).records
                windows.note(not near.start <= (found.middle_time or 0) <= near.end)
        return bool(windows.is_shifted)
