"""How dates and timestamps are spelt, and which readings a column of them allows."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import lru_cache, reduce
from itertools import permutations

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Profile
from levada_toolkit.columns.time_formats import parse, parsed
from levada_toolkit.strings import concatenated, content, each, only, rewritten, shapes, where

__all__ = ["ISO", "parse", "ticks_of", "with_infinity", "without_spare_zeros"]


ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
"""The pattern of an ISO 8601 date or timestamp, for Python and for Arrow."""
_MONTHS = "january february march april may june july august september october november december"
_NAMES = {
    name: f"{number:02}"
    for number, month in enumerate(_MONTHS.split(), 1)
    for name in (month, month[:3])
} | {"sept": "09"}
_NAME = rf"(?i:{'|'.join(_NAMES)})"
_WEEKDAY = r"(?:(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)\.?,? )?"
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_ORDINAL = rf"{_DAY}(?i:st|nd|rd|th|\.)?"
_GAP = r"[ \xa0" + "\N{NARROW NO-BREAK SPACE}]"
_CLOCK = (
    r"(?:(?:,? +| at )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)"
    rf"(?:{_GAP}?(?P<half>[AaPp])\.?[Mm]\.?)?(?: (?P<zone>UTC|GMT|[-+]\d\d:?\d\d))?)?"
)
_SHORT, _LONG = r"(?P<year>\d\d)", r"(?P<year>\d{4})"


def _in_order(first: str, second: str, short_marks: str) -> list[str]:
    """`1.2.26` is as likely a version, so without slashes a short year needs the leading zeros."""
    padded = [part.replace(r"\d?", r"\d") for part in (first, second)]
    return [
        f"{first}/{second}/{_YEAR}",
        *(mark.join((first, second, _LONG)) for mark in (r"\.", "-")),
        *(f"[{mark}]".join((*padded, _SHORT)) for mark in short_marks),
    ]


# The patterns of each reading, for Python and for Arrow.
_TYPED = {
    reading: [day + _CLOCK for day in days]
    for reading, days in {
        "dmy": _in_order(_DAY, _MONTH, "-."),
        "mdy": _in_order(_MONTH, _DAY, "-"),
        "ymd": [
            *(mark.join((_LONG, _MONTH, _DAY)) for mark in "/-"),
            rf"{_LONG}\.(?P<month>\d\d)\.(?P<day>\d\d)",
        ],
        "named": [
            rf"{_WEEKDAY}{_ORDINAL}[-/ ]?(?P<month>{_NAME})\.?,?[-/ ]?{_YEAR}",
            rf"{_WEEKDAY}(?P<month>{_NAME})\.?[-/ ]{_ORDINAL}(?:, ?|[-/ ]){_YEAR}",
        ],
        "short ymd": [
            rf"(?P<any_year>\d\d)[-/.]{_MONTH}[-/.]{_DAY}",
            rf"(?P<any_year>\d\d)[-/ ]?(?P<month>{_NAME})[-/ ]?(?P<day>\d\d)",
        ],
    }.items()
}
READINGS = ("iso", *_TYPED)
ORDERS = {"dmy", "mdy"}
WORDS = rf"(?i:{_NAME}|(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|at|[ap]\.?m|[tz]|utc|gmt)"
"""The pattern of the words that a date may have."""
RIVAL = "short ymd"  # Too rare to be chosen, but no other order is while it fits.
# It turns most text away before any of the long patterns is compiled.
_PLAUSIBLE = r"(?i)^\d+[-/.]\d+[-/.]\d|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec"
_PADDED = r"(99\D99\D9999|9999/99/99)( 99:99(:99)?)?"
# Where the year, month, day and clock begin, once each has its leading zero.
_STARTS = {"dmy": (6, 3, 0, 10), "mdy": (6, 0, 3, 10), "ymd": (0, 5, 8, 10)}


@lru_cache(maxsize=4096)
def _pattern_of(shape: str, reading: str) -> str | None:
    is_iso = re.fullmatch(ISO, shape, re.ASCII)
    if is_iso or reading == "iso":
        return ISO if is_iso and reading in ("iso", "ymd") else None
    if not re.search(_PLAUSIBLE, shape) or not re.search(r"\d\d", shape):
        return None
    return next((each for each in _TYPED[reading] if re.fullmatch(each, shape, re.ASCII)), None)


def could_be_date(shape: str, readings: Iterable[str] = READINGS) -> bool:
    return any(_pattern_of(shape, reading) for reading in readings)


def canonical(texts: pa.Array, reading: str, pattern: str | None = None) -> pa.Array:
    """The ISO spelling of the values that are spelt for this reading; null for others."""
    if reading == "iso":
        return texts
    if reading == "format":
        return parsed(texts, pattern or "")
    if _has_clock(texts):
        return _in_iso(texts, reading)
    days = texts.dictionary_encode()
    return _in_iso(days.dictionary, reading).take(days.indices)


def _has_clock(texts: pa.Array) -> bool:
    """Without one, a column has few distinct values."""
    return b":" in content(texts)


def _in_iso(texts: pa.Array, reading: str) -> pa.Array:
    found = shapes(texts).to_pylist()
    patterns = {_pattern_of(shape, reading) for shape in found}
    if reading in _STARTS and all(patterns) and all(re.fullmatch(_PADDED, s) for s in found):
        year, month, day, clock = (
            pc.binary_slice(texts.view(pa.binary()), start, start + length).view(pa.string())
            for start, length in zip(_STARTS[reading], (4, 2, 2, 9), strict=True)
        )
        return concatenated(year, "-", month, "-", day, clock)
    if found and None not in patterns and ISO not in patterns and all(":" in s for s in found):
        return _in_parts(texts, reading)
    encoded = texts.dictionary_encode()
    read = [_by_pattern(encoded.dictionary, each) for each in sorted(filter(None, patterns))]
    return pc.coalesce(*read).take(encoded.indices) if read else pa.nulls(len(texts), pa.string())


def _in_parts(texts: pa.Array, reading: str) -> pa.Array:
    """Timestamps seldom repeat, but their days, their hours and the rest of their clocks do."""

    def cut(whole: pa.Array, mark: str, reverse: bool) -> list[pa.Array]:
        halves = pc.split_pattern(whole, mark, max_splits=1, reverse=reverse)
        return [pc.list_element(halves, place) for place in (0, 1)]

    head, tail = cut(texts, ":", False)
    (days, hours), tails = cut(head, " ", True), tail.dictionary_encode()
    days = days.dictionary_encode()
    bare = pc.replace_substring_regex(days.dictionary, "(,? *| at)$", "")
    clocks = pc.extract_regex(concatenated(" 0:", tails.dictionary), f"^{_CLOCK}$")
    _, rest, half, zone = clocks.flatten()
    return concatenated(
        canonical(bare, reading).take(days.indices),
        each(concatenated(hours, half.take(tails.indices)), _hour),
        concatenated(rest, each(zone, _zone)).take(tails.indices),
    )


def _zone(text: str) -> str:
    return "Z" if text.isalpha() else text


def _by_pattern(texts: pa.Array, pattern: str) -> pa.Array:
    if pattern == ISO:
        return only(pc.match_substring_regex(texts, f"^{ISO}$"), texts)
    parts = pc.extract_regex(texts, f"^{pattern}$")
    part = dict(zip(parts.type.names, parts.flatten(), strict=True))
    month = each(part["month"], lambda month: _NAMES.get(month.lower(), month.zfill(2)))
    # A rival is not ruled out by a year whose century is in doubt.
    year = each(part["year"], _year) if "year" in part else concatenated("20", part["any_year"])
    day = concatenated(year, "-", month, "-", pc.utf8_lpad(part["day"], 2, "0"))
    hour = each(concatenated(part["hour"], part["half"]), _hour)
    return concatenated(day, hour, part["rest"], each(part["zone"], _zone))


def _year(digits: str) -> str | None:
    """A short year has a century only where spreadsheets and strptime agree on it."""
    if len(digits) != 2:
        return digits
    return f"20{digits}" if digits < "30" else f"19{digits}" if digits >= "69" else None


def _hour(text: str) -> str | None:
    if not text[-1:].isalpha():
        return text and f" {text:0>2}"
    hour, is_late = int(text[:-1]), text[-1] in "Pp"
    if hour > 12:
        return f" {hour}" if is_late else None
    return f" {hour % 12 + 12 * is_late:02}"


def in_24_hours(texts: pa.Array) -> pa.Array:
    """With `15:04` for `3:04 PM`. Other cells stay as they are."""
    others = only(pc.invert(pc.match_substring_regex(texts, r"^\d\d:[\d:.]+$")), texts)
    hour, rest, half, zone = pc.extract_regex(concatenated(" ", others), f"^{_CLOCK}$").flatten()
    hour = pc.utf8_ltrim(each(concatenated(hour, half), _hour), " ")
    return pc.coalesce(concatenated(hour, rest, zone), texts)


def by_reading(texts: pa.Array) -> dict[str, pa.Array]:
    """What each reading makes of cells that may be anything; null where it gives no real day."""
    found, texts = {}, only(pc.match_substring_regex(texts, _PLAUSIBLE), texts)
    for reading in _TYPED:
        iso = canonical(texts, reading)
        found[reading] = only(each(pc.utf8_slice_codeunits(iso, 0, 10), _is_day, pa.bool_()), iso)
    return found


def _is_day(text: str) -> bool:
    try:
        return bool(datetime.fromisoformat(text))
    except ValueError:
        return False


def _alone(read: dict[str, pa.Array], order: str) -> pa.Array:
    """What an order makes of the cells that no other order reads as another day."""
    rivals = (pc.not_equal(read[order], read[other]) for other in (*ORDERS, RIVAL))
    return only(pc.invert(reduce(pc.or_kleene, rivals).fill_null(False)), read[order])


def proven(texts: pa.Array, found: list[str]) -> set[str]:
    """The orders of day and month that some of these cells, which may be anything, allow alone."""
    if not any(could_be_date(shape, (*ORDERS, "named")) for shape in found):
        return set()
    texts = texts.filter(pc.match_substring_regex(texts, _PLAUSIBLE))
    read = by_reading(pc.replace_substring_regex(texts, r"(,? +| at )\d\d?:.*", "").unique())
    valid = {order: values.is_valid() for order, values in read.items()}
    return {
        order
        for order, other in (*permutations(ORDERS), ("named", RIVAL))
        if pc.and_not(valid[order], pc.or_(valid[other], valid[RIVAL])).true_count
    }


def read_each(texts: pa.Array, orders: Iterable[str | None], alone: bool) -> pa.Array:
    """With ISO for dates in the column's `orders`, or with `alone` in the only one they allow."""

    def in_iso(part: pa.Array) -> pa.Array:
        read = by_reading(part)
        found = [read[order] for order in ("ymd", *orders) if order]
        found += [_alone(read, each) for each in ORDERS if alone]
        return pc.coalesce(*found, _alone(read, "named"), part)

    return where(pc.invert(pc.match_substring_regex(texts, f"^{ISO}$")), texts, in_iso)


def without_spare_zeros(texts: pa.Array) -> pa.Array:
    """Timestamps without the zeros that follow a sixth decimal, which would need nanoseconds."""
    return rewritten(texts, r"(\.\d{6}\d*?)0+($|[^\d])", r"\1\2")


def arrow_type(kind: str, fraction: int) -> pa.DataType:
    if kind == "date":
        return pa.date32()
    return pa.timestamp("ns" if fraction > 6 else "us", "UTC" if kind == "instant" else None)


def _fraction(found: list[str]) -> int:
    return max((len(digits) for s in found for digits in re.findall(r"\.(9+)", s)), default=0)


def _iso_profile(texts: pa.Array, found: list[str], reading: str) -> Profile | None:
    matches = [re.fullmatch(ISO, shape, re.ASCII) for shape in found]
    kinds = {m and ("instant" if m[4] else "naive" if m[1] else "date") for m in matches}
    if len(kinds) != 1 or not (kind := kinds.pop()):
        return None
    fraction, traits = _fraction(found), set()
    if fraction > 6:
        texts = without_spare_zeros(texts)
        fraction = _fraction(shapes(texts).to_pylist())
        traits.add("spare zeros")
    first, last = (edge.as_py() for edge in pc.min_max(texts).values())
    if not "1678" <= first <= last < "2262":
        traits.add("beyond nanoseconds")
    try:
        texts.cast(arrow_type(kind, fraction))
    except pa.ArrowInvalid:
        return None
    profile = Profile(frozenset({kind}), {reading: (0, fraction)}, frozenset(traits))
    return profile if first >= "0001" else None


def profile_of(
    texts: pa.Array, found: list[str], candidates: Iterable[str], pattern: str | None = None
) -> Profile | None:
    """For cells whose shapes are `found`; None if one is not a date of the same kind."""
    profiles = []
    for reading in candidates:
        if reading != "format" and not all(_pattern_of(shape, reading) for shape in found):
            continue
        texts = texts if reading == "iso" or _has_clock(texts) else texts.unique()
        iso = canonical(texts, reading, pattern)
        iso_shapes = found if reading == "iso" else shapes(iso).to_pylist()
        if iso.null_count == texts.null_count and (one := _iso_profile(iso, iso_shapes, reading)):
            profiles.append(one)
            if reading == "iso":
                break
    if not profiles:
        return None
    readings = {name: size for one in profiles for name, size in one.readings.items()}
    return Profile(profiles[0].kinds, readings, profiles[0].traits)


def ticks_of(moments: pa.Array) -> pa.Array:
    """The integers that Arrow stores for dates, times, timestamps or durations."""
    return moments.view(pa.int32() if moments.type.bit_width == 32 else pa.int64())


def with_infinity(moments: pa.Array, spell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """As text: `infinity` and `-infinity` for the outermost ticks, and `spell` for all others."""
    ticks = ticks_of(moments)
    is_finite = pc.not_equal(pc.abs(ticks), 2 ** (moments.type.bit_width - 1) - 1)
    names = pc.if_else(pc.less(ticks, 0), "-infinity", "infinity")
    return pc.coalesce(spell(only(is_finite, moments)), names)
