"""Dates as scripts read and write them: Java patterns, and clock times in one zone."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import JobError
from levada_toolkit import dates
from levada_toolkit.forms import native_text
from levada_toolkit.strings import cast_or_null, concatenated, each, only, shapes, where

CLOCK = pa.timestamp("us")
_USUAL = ("yyyy-MM-dd HH:mm:ss", "yyyy-MM-dd")
_PIECE = re.compile(r"([A-Za-z])\1*|'(?:[^']|'')*'|[^A-Za-z']+|'")
_LAST_MILLISECOND = 253_402_200_000_000  # In the year 9999.
_FIRST_MILLISECOND = -62_135_500_000_000


class _Letters(NamedTuple):
    directive: str
    number: Callable[[pa.Array], pa.Array] | None = None


_LETTERS = {
    "yy": _Letters("%y"),
    "y+": _Letters("%Y", pc.year),
    "MM?": _Letters("%m", pc.month),
    "MMM": _Letters("%b"),
    "M+": _Letters("%B"),
    "dd?": _Letters("%d", pc.day),
    "HH?": _Letters("%H", pc.hour),
    "hh": _Letters("%I"),
    "mm?": _Letters("%M", pc.minute),
    "ss?": _Letters("%S", pc.second),
    "SSS": _Letters("%f", pc.millisecond),
    "a": _Letters("%p"),
    "E{1,3}": _Letters("%a"),
    "E+": _Letters("%A"),
    "Z|XX": _Letters("%z"),
    "XXX": _Letters("%Ez"),
}


@cache
def pieces_of(pattern: str) -> list[tuple[str, _Letters | None]]:
    """A Java pattern's literal texts and runs of letters. Raises JobError."""
    pieces: list[tuple[str, _Letters | None]] = []
    for match in _PIECE.finditer(pattern):
        text = match[0]
        letters = next((v for runs, v in _LETTERS.items() if re.fullmatch(runs, text)), None)
        if text == "'" or (match[1] and letters is None):
            raise JobError(f'"{text}" in the date format "{pattern}" is not supported.')
        pieces.append((text[1:-1].replace("''", "'") or "'" if text[0] == "'" else text, letters))
    return pieces


def clock_times(values: pa.Array, zone: str) -> pa.Array:
    """Timestamps without a zone; an instant becomes the time that it is in `zone`."""
    if not values.type.tz:
        return values
    return pc.local_timestamp(values.cast(pa.timestamp(values.type.unit, zone)))


def instants(values: pa.Array, zone: str) -> pa.Array:
    if values.type.tz:
        return values.cast(pa.timestamp(values.type.unit, zone))
    return pc.assume_timezone(values, zone, ambiguous="latest", nonexistent="latest")


def from_milliseconds(numbers: pa.Array, zone: str) -> pa.Array:
    inside = pc.and_(pc.greater(numbers, _FIRST_MILLISECOND), pc.less(numbers, _LAST_MILLISECOND))
    return clock_times(only(inside, numbers).cast(pa.timestamp("ms", "UTC")), zone).cast(CLOCK)


def parsed(texts: pa.Array, pattern: str | None, zone: str) -> pa.Array:
    """Clock times, and null where a text is not one."""
    if pattern and pattern not in _USUAL:
        directives = (
            letters.directive.replace("E", "") if letters else text.replace("%", "%%")
            for text, letters in pieces_of(pattern)
        )
        texts = each(texts, partial(dates.parse, pattern="".join(directives)))
    found = shapes(texts).to_pylist()
    if not set(found) <= {"9999-99-99", "9999-99-99 99:99:99", "9999-99-99T99:99:99"}:
        texts = _as_iso(texts)
    texts = only(pc.greater_equal(texts, "0001"), texts)
    if all(len(shape) <= 19 and not shape.endswith("Z") for shape in found) and not pattern:
        return cast_or_null(texts, CLOCK)
    zoned = pc.match_substring_regex(texts, r":\d\d(\.\d+)?(Z|[-+][\d:]+)$")
    absolute = cast_or_null(only(zoned, texts), pa.timestamp("us", "UTC"))
    local = cast_or_null(only(pc.invert(zoned), texts), CLOCK)
    return pc.coalesce(local, clock_times(absolute, zone))


def _as_iso(texts: pa.Array) -> pa.Array:
    texts = dates.without_spare_zeros(pc.utf8_trim_whitespace(texts))
    for spelling, iso in (
        (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
        (r"^(\d\d:\d\d:\d\d)$", r"1970-01-01 \1"),
    ):
        texts = pc.replace_substring_regex(texts, spelling, iso)
    unpadded = pc.match_substring_regex(texts, r"^\d{4}-\d\d?-\d\d?( \d\d?:\d\d?:\d\d?)?$")
    texts = where(
        unpadded, texts, lambda part: pc.replace_substring_regex(part, r"\b(\d)\b", r"0\1")
    )
    return only(pc.match_substring_regex(texts, f"^{dates.ISO}$"), texts)


def formatted(values: pa.Array, pattern: str | None, zone: str) -> pa.Array:
    """Without a pattern, a fraction of a second follows the usual format, so that none is lost."""
    if pattern is None and not pa.types.is_timestamp(values.type):
        return native_text(values)
    if pa.types.is_time(values.type):
        return native_text(values)
    local = clock_times(values, zone) if pa.types.is_timestamp(values.type) else values.cast(CLOCK)
    if pattern is None:
        whole = local.cast(pa.timestamp("s"), safe=False)
        if whole.cast(local.type).equals(local):
            return whole.cast(pa.string())
        return pc.replace_substring_regex(
            local.cast(pa.string()), r"\.0+$|(\.(\d{3})+?)(000)+$", r"\1"
        )
    texts = []
    for text, letters in pieces_of(pattern):
        if letters is None:
            texts.append(pa.repeat(text, len(values)))
        elif letters.number:
            texts.append(pc.utf8_lpad(letters.number(local).cast(pa.string()), len(text), "0"))
        else:
            shown = instants(local, zone) if letters.directive.endswith("z") else local
            texts.append(pc.strftime(shown, letters.directive))
    return only(values.is_valid(), concatenated(*texts))
