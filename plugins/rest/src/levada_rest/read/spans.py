"""Cuts a range of time into spans that leave no gap, whichever of their bounds are inclusive."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from enum import IntEnum
from typing import NamedTuple, Self

from levada.errors import LevadaError

DAY = 86_400
ZONES_DIFFER = 14 * 3600  # From UTC, at most.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIX = {"unix": 1, "unix_ms": 10**3, "unix_us": 10**6, "unix_ns": 10**9}
_ISO = r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(\.\d+)?( ?(?:Z|[-+][\d:]+))?)?"
_DATE = "%Y-%m-%d"


class Spelling(NamedTuple):
    """How an API writes a time. Times are whole seconds since 1970."""

    pattern: str = "%Y-%m-%dT%H:%M:%SZ"
    zone: tzinfo = UTC

    @classmethod
    def of(cls, text: str, pattern: str | None = None) -> Self:
        """That of `text`, which may be in the cursor's declared `pattern`."""
        for spelling in filter(None, (cls(pattern) if pattern else None, cls._shown_by(text))):
            with suppress(ValueError, ArithmeticError):
                spelling.read(text)
                return spelling
        raise LevadaError(
            f'"{text}" is not an ISO or Unix time, so it cannot bound a window. '
            "For another spelling, give the cursor's type and format in `types`."
        )

    @classmethod
    def _shown_by(cls, text: str) -> Self | None:
        if digits := re.fullmatch(r"(\d{9,19})(\.\d+)?", text):
            return cls(list(_UNIX)[(len(digits[1]) - 9) // 3])
        if not (iso := re.fullmatch(_ISO, text)):
            return None
        between, seconds, fraction, zone = iso.groups("")
        clock = f"{between}%H:%M{seconds and ':%S'}{re.sub('[1-9]', '0', fraction)}{zone}"
        with suppress(ValueError):
            return cls(_DATE + (between and clock), datetime.fromisoformat(text).tzinfo or UTC)
        return None

    @property
    def unit(self) -> int:
        """The seconds between two times that it tells apart."""
        if self.is_unix or re.search("%[STXcs]", self.pattern):
            return 1
        return 60 if re.search("%[MR]", self.pattern) else 3600 if "%H" in self.pattern else DAY

    @property
    def is_unix(self) -> bool:
        return self.pattern in _UNIX

    @property
    def is_date(self) -> bool:
        return self.pattern == _DATE

    @property
    def has_zone(self) -> bool:
        return self.is_unix or bool(re.search(r"(%z|Z|UTC|GMT|[-+][\d:]+)$", self.pattern))

    def floor(self, time: int) -> int:
        return time - time % self.unit

    def read(self, text: str) -> int:
        if self.is_unix:
            time = int(Decimal(text) / _UNIX[self.pattern])
            return int((_EPOCH + timedelta(seconds=time)).timestamp())  # Fails past year 9999.
        is_iso = self.pattern.startswith(_DATE) and re.fullmatch(_ISO, text)
        moment = datetime.fromisoformat(text) if is_iso else datetime.strptime(text, self.pattern)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)

    def has_fraction(self, text: str) -> bool:
        """Whether `read` leaves out a part of a second."""
        if self.is_unix:
            return bool(Decimal(text) % _UNIX[self.pattern])
        return bool(re.search(r":\d\d[.,]0*[1-9]", text))

    def write(self, time: int) -> str | int:
        if self.is_unix:
            return max(time, 0) * _UNIX[self.pattern]
        try:
            moment = (_EPOCH + timedelta(seconds=time)).astimezone(self.zone)
        except OverflowError:  # Just before a `start` in the year 1.
            moment = datetime.min.replace(tzinfo=self.zone)
        return moment.strftime(self.pattern.replace("%Y", f"{moment.year:04}"))


class Shown(IntEnum):
    """What records show that an API includes in a span. Each outranks those before it."""

    NOTHING = 0
    A_BOUND = 1
    ANOTHER_ZONE = 2  # So what seems to be a bound is none.
    THE_LAST_DAY = 3


class Span(NamedTuple):
    """The two bounds of one query."""

    start: int
    end: int
    spelling: Spelling

    @property
    def bounds(self) -> tuple[str | int, str | int]:
        return self.spelling.write(self.start), self.spelling.write(self.end)

    @property
    def units(self) -> int:
        return (self.end - self.start) // self.spelling.unit

    def __str__(self) -> str:
        return "{} to {}".format(*self.bounds)

    def shows(self, first: float, last: float) -> Shown:
        """By the times of its first and last records."""
        if last > self.end + ZONES_DIFFER:
            return Shown.THE_LAST_DAY
        if first < self.start or last > self.end:
            return Shown.ANOTHER_ZONE
        return Shown.A_BOUND if first == self.start or last == self.end else Shown.NOTHING

    def cut(self, longest: int | None) -> list[Self]:
        """Each piece begins one unit before the last one ends, if it is long enough for that."""
        unit = self.spelling.unit
        length = max(self.spelling.floor(longest or self.end - self.start), unit)
        overlap = unit * (length > unit)
        starts = range(self.start, max(self.end - overlap, self.start + 1), length - overlap)
        return [self._replace(start=each, end=min(each + length, self.end)) for each in starts]

    def ways_to_halve(self) -> list[list[Self]]:
        """Of more than two units, the pieces are sure to hold all. Others have to show it."""
        start, end, unit = self.start, self.end, self.spelling.unit
        if self.units > 2:
            return [self.cut((self.units // 2 + 1) * unit)]
        ways = [[], [[self._replace(end=start), self._replace(start=end)]], [self.cut(unit)]][
            self.units
        ]
        if self.spelling.is_date:  # An API that takes dates may take instants too.
            around = type(self)(start - ZONES_DIFFER, end + DAY + ZONES_DIFFER, Spelling())
            ways.append(around.cut(DAY // 2))
        return ways
