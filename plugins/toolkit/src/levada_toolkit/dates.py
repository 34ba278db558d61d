"""How dates and timestamps are spelt, and which readings a column of them allows."""

import re
from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Profile
from levada_toolkit.strings import concatenated, each, shapes

__all__ = ["ISO", "parse", "without_spare_zeros"]


ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
"""The pattern of an ISO 8601 date or timestamp, for Python and for Arrow."""
_CLOCK = r"( \d\d?:\d\d(:\d\d)?)?"
LOCAL = rf"(\d\d?/\d\d?/\d{{4}}|\d\d?\.\d\d?\.\d{{4}}|\d\d?-\d\d?-\d{{4}}){_CLOCK}"
YEAR_FIRST = rf"\d{{4}}/\d\d?/\d\d?{_CLOCK}"
SPELLINGS = {"iso": ISO, "dmy": LOCAL, "mdy": LOCAL, "ymd": YEAR_FIRST}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
# Month names, short years and twelve-hour clocks are read only by a `date_format`.
_UNREAD = re.compile(
    rf"(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? |\d\d?/\d\d?/|\d\d\.\d\d\.)(\d\d){{1,2}}"
    rf",?{_CLOCK}( ?[AaPp][Mm])?",
    re.ASCII,
)
_PADDED = re.compile(r"(99\D99\D9999|9999/99/99)($| 99)")
# Where the year, month, day and clock begin, once each has its leading zero.
_STARTS = {"dmy": (6, 3, 0, 10), "mdy": (6, 0, 3, 10), "ymd": (0, 5, 8, 10)}


def could_be_date(shape: str) -> bool:
    return any(re.fullmatch(pattern, shape, re.ASCII) for pattern in SPELLINGS.values())


def needs_format(shape: str) -> bool:
    """For a column without a reading: whether a `date_format` might give it one."""
    return bool(_UNREAD.fullmatch(shape) or re.fullmatch(LOCAL, shape, re.ASCII))


def parse(text: str, pattern: str) -> str | None:
    """The ISO spelling of a text by a strptime pattern, or None."""
    try:
        moment = datetime.strptime(text, pattern)
    except (ValueError, re.error):
        return None
    return moment.isoformat() if re.search("%[HIMScXz]", pattern) else moment.date().isoformat()


def canonical(texts: pa.Array, reading: str, pattern: str | None = None) -> pa.Array:
    """The ISO spelling of values that allow this reading."""
    if reading == "iso":
        return texts
    if reading == "format":
        return each(texts, lambda text: parse(text, pattern or ""))
    if not all(map(_PADDED.match, shapes(texts).to_pylist())):
        encoded = texts.dictionary_encode()
        padded = pc.replace_substring_regex(encoded.dictionary, r"(^|[-/. ])(\d)\b", r"\10\2")
        texts = padded.take(encoded.indices)
    year, month, day, clock = (
        pc.binary_slice(texts.view(pa.binary()), start, start + length).view(pa.string())
        for start, length in zip(_STARTS[reading], (4, 2, 2, 9), strict=True)
    )
    return concatenated(year, "-", month, "-", day, clock)


def proven(texts: pa.Array, found: list[str]) -> set[str]:
    """The orders of day and month that some of these cells, which may be anything, allow alone."""
    if not any(re.fullmatch(LOCAL, shape, re.ASCII) for shape in found):
        return set()
    local = texts.filter(pc.match_substring_regex(texts, f"^{LOCAL}$"))
    day, month = r"(1[3-9]|2\d|3[01])\D", r"(0?[1-9]|1[0-2])\D"
    starts = {"dmy": day + month, "mdy": month + day}
    return {o for o, s in starts.items() if pc.match_substring_regex(local, f"^{s}").true_count}


def without_spare_zeros(texts: pa.Array) -> pa.Array:
    """Timestamps without the zeros that follow a sixth decimal, which would need nanoseconds."""
    return pc.replace_substring_regex(texts, r"(\.\d{6}\d*?)0+($|[^\d])", r"\1\2")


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
        spelling = SPELLINGS.get(reading, ".*")
        if not all(re.fullmatch(spelling, shape, re.ASCII) for shape in found):
            continue
        iso = canonical(texts, reading, pattern)
        iso_shapes = found if reading == "iso" else shapes(iso).to_pylist()
        if iso.null_count == texts.null_count and (one := _iso_profile(iso, iso_shapes, reading)):
            profiles.append(one)
    if not profiles:
        return None
    readings = {name: size for one in profiles for name, size in one.readings.items()}
    return Profile(profiles[0].kinds, readings, profiles[0].traits)
