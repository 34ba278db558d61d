"""The cursor stops where nothing can still arrive behind it."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil

from levada.contract import Horizon
from levada_engine.state.cursor import Cursor, is_time, per_second, point
from levada_engine.state.model import Mark, Progress
from levada_toolkit.values import duration_of

LOOKBACK_SECONDS, LOOKBACK_RECORDS = 15 * 60, 1000
_DAY, _CLOCKS_DIFFER = 86_400, 60
_UNIX_TIMES_BEGIN = 10**9
# One for each rule. East of UTC, such an hour is in the future until it has come again.
_WESTERN_ZONES = (
    *(f"America/{city}" for city in ("New_York", "Havana", "Santiago", "Nuuk")),
    *("Atlantic/Azores", "Pacific/Easter"),
)


class Clock:
    """Holds cursors against the time of one read. `seconds` is how long that took."""

    def __init__(self, cursor: Cursor, horizon: Horizon, seconds: float) -> None:
        self._cursor, self._horizon, self._seconds = cursor, horizon, seconds
        self._began = Decimal(horizon.clock.timestamp())
        # A source that knows its transactions is read from one snapshot.
        self._ended = self._began + Decimal(0 if horizon.open_since else seconds)

    def _unit(self, value: str) -> int | None:
        """Points in a second, if the cursor is a time."""
        cursor, at = self._cursor, point(value)
        if is_time(value):
            return 1
        if cursor.is_text or isinstance(at, str):
            return None
        unit = per_second(at)
        if duration_of(cursor.options.lookback or "") is not None:
            return unit
        seems_one = unit <= 1000 and _UNIX_TIMES_BEGIN <= at / unit <= self._ended + _DAY
        return unit if seems_one and not cursor.declared.type else None

    def future(self, lowest: str) -> Decimal | None:
        """The point past which a record is dated in the future. It is only read again."""
        unit = self._unit(lowest)
        return unit and (self._ended + _CLOCKS_DIFFER) * unit  # type: ignore[return-value]

    def lately(self, value: str) -> Decimal | None:
        """The point past which a change during the read is dated, even by a date in any zone."""
        unit = None if self._cursor.is_text else self._unit(value)
        return unit and (self._began - 2 * _DAY) * unit  # type: ignore[return-value]

    def behind(
        self, top: Mark, counted_back: Mark | None = None, oldest: Mark | None = None
    ) -> Mark | None:
        """Where to read on. `counted_back` is LOOKBACK_RECORDS before `top`, if so many came.

        Of fewer, the `oldest` stays in reach, since `top` may be a stray value far above the rest.
        """
        mark = self._behind(top, counted_back, oldest)
        return mark and self._cursor.earlier(mark, _into_repeated_hour(mark.value))

    def _behind(self, top: Mark, counted_back: Mark | None, oldest: Mark | None) -> Mark | None:
        cursor, lookback, unit = self._cursor, self._cursor.options.lookback, self._unit(top.value)
        at = cursor.order(top.value)
        if lookback:
            span = duration_of(lookback)
            near = cursor.earlier(top, Decimal(lookback) if span is None else span)
        elif unit:
            near = cursor.earlier(top, _whole(LOOKBACK_SECONDS + self._seconds))
            near = highest(cursor, [near, counted_back]) or near
        elif counted_back or isinstance(at, str):
            return counted_back
        else:
            return lowest(cursor, [cursor.earlier(top, Decimal(LOOKBACK_RECORDS)), oldest or top])
        if not unit or (seconds := Decimal(at) / unit) < self._began - _DAY:
            return near
        # Counted from the cursor, so that its zone and a clock that is off do not matter.
        if since := self._horizon.open_since:
            margin = self._began - Decimal(since.timestamp())
        else:
            margin = Decimal(self._seconds + (0 if lookback else LOOKBACK_SECONDS))
        return lowest(
            cursor,
            [near, cursor.earlier(top, _whole(max(seconds - self._ended, Decimal(0)) + margin))],
        )

    def advance(self, progress: Progress, safe: Mark | None) -> None:
        """A transaction's records lie above whatever was safe before it was first seen."""
        cursor = self._cursor
        progress.held = {w: progress.held.get(w, progress.unheld) for w in self._horizon.writers}
        progress.unheld = highest(cursor, [progress.unheld, safe])
        reachable = lowest(cursor, [progress.unheld, *progress.held.values()])
        progress.watermark = highest(cursor, [progress.watermark, reachable])


def _into_repeated_hour(value: str) -> timedelta:
    """How far a local time lies in an hour that the clocks skip or repeat, rounded up."""
    if not is_time(value) or (moment := datetime.fromisoformat(value)).tzinfo:
        return timedelta(0)
    from zoneinfo import ZoneInfo

    again, zones = moment.replace(fold=1), map(ZoneInfo, _WESTERN_ZONES)
    with suppress(KeyError):  # On a machine without zones, any hour may be one.
        if all(zone.utcoffset(moment) == zone.utcoffset(again) for zone in zones):
            return timedelta(0)
    return timedelta(minutes=moment.minute, seconds=moment.second + ("." in value))


def _whole(seconds: float | Decimal) -> timedelta:
    return timedelta(seconds=ceil(seconds))


def highest(cursor: Cursor, marks: Iterable[Mark | None]) -> Mark | None:
    return max(filter(None, marks), key=lambda mark: cursor.order(mark.value), default=None)


def lowest(cursor: Cursor, marks: list[Mark | None]) -> Mark | None:
    """None stands for the source's very beginning."""
    if None in marks:
        return None
    return min(filter(None, marks), key=lambda mark: cursor.order(mark.value), default=None)
