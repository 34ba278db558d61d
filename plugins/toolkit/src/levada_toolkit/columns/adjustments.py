"""What `format`, `timezone` and `round` do to the texts of a column with a declared type."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from levada.shape import Kind
from levada_toolkit.columns import time_formats
from levada_toolkit.columns.native import native_text
from levada_toolkit.strings import concatenated, each, only, where

_PLACES = {"unix": 6, "unix_ms": 3, "unix_us": 0}  # Down to a microsecond.
_WIDE = pa.decimal128(38, 20)
_LOCAL = r"^.{10}([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?)?$"
_NEARLY_A_DAY = timedelta(days=1, microseconds=-1)


def by_format(texts: pa.Array, pattern: str, kind: Kind) -> pa.Array:
    """In ISO 8601, and null where a text is not in that format."""
    if (places := _PLACES.get(pattern)) is None:
        iso = time_formats.parsed(texts, pattern)
        clocks = partial(pc.utf8_slice_codeunits, start=len("0000-00-00T"))
        return clocks(iso) if kind == "time" else iso
    fraction = rf"(\.\d{{1,{places}}})?" if places else ""
    usual = _matching(texts, rf"^(\d{{1,{17 - places}}}|-\d{{1,{16 - places}}}){fraction}$")
    micros = usual.cast(pa.decimal128(18, places)).view(pa.decimal128(18, 0)).cast(pa.int64())
    found = native_text(micros.view(pa.timestamp("us")))
    found = pc.coalesce(found, each(only(found.is_null(), texts), partial(_from_count, places)))
    return concatenated(found, "+00:00") if kind == "timestamp" else found


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return only(pc.match_substring_regex(texts, pattern), texts)


def _from_count(places: int, text: str) -> str | None:
    with suppress(ArithmeticError, ValueError):
        micros = Decimal(text).scaleb(places)
        if abs(micros) <= 10**18 and micros == int(micros):
            return (datetime(1970, 1, 1) + timedelta(microseconds=int(micros))).isoformat()
    return None


def zoned(texts: pa.Array, zone: tzinfo) -> pa.Array:
    """ISO texts, each with an offset. Null for a time that a clock change skips or repeats."""
    local = _matching(texts, _LOCAL)
    days = pc.binary_slice(local.view(pa.binary()), 0, 10).view(pa.string())
    found = concatenated(with_clock(local), each(days, partial(_offset_all_day, zone)))
    own = _matching(only(found.is_null(), texts), r":\d\d(\.\d+)?[-+Z]")
    rest = only(pc.and_(found.is_null(), own.is_null()), texts)
    return pc.coalesce(found, own, each(rest, partial(_with_offset, zone)))


def with_clock(texts: pa.Array) -> pa.Array:
    """ISO texts, with its midnight for a date."""
    are_days = pc.equal(pc.binary_length(texts), 10)
    return where(are_days, texts, lambda days: concatenated(days, "T00:00:00"))


def _offset_all_day(zone: tzinfo, day: str) -> str | None:
    """None if the clocks change on that day. No zone has changed them and back within one."""
    with suppress(ValueError):
        start = datetime.fromisoformat(day)
        ends = (start, start + _NEARLY_A_DAY)
        if len({zone.utcoffset(end.replace(fold=fold)) for end in ends for fold in (0, 1)}) == 1:
            offset = start.replace(tzinfo=zone).isoformat()[19:]
            return offset if len(offset) == len("+00:00") else None
    return None


def _with_offset(zone: tzinfo, text: str) -> str | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    early, late = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if early.utcoffset() != late.utcoffset():
        return None
    clock, offset = text if len(text) > 10 else f"{text}T00:00:00", early.strftime("%z")
    if len(offset) == 5:
        return f"{clock}{offset[:3]}:{offset[3:]}"
    with suppress(OverflowError):  # Old local times are off by seconds, which no offset spells.
        fraction = "".join(text.partition(".")[1:])
        return f"{early.astimezone(UTC).isoformat()[:19]}{fraction}Z"
    return None


def rounded(texts: pa.Array, places: int) -> pa.Array:
    """Numbers with just so many places. A half goes away from zero."""
    if places > _WIDE.scale:
        return each(texts, partial(_rounded, places))
    usual = _matching(texts, rf"^-?\d{{1,17}}(\.\d{{1,{_WIDE.scale}}})?$")
    sizes = pc.round(pc.abs(usual.cast(_WIDE)), places, "half_up").cast(pa.decimal128(38, places))
    found = concatenated(pc.if_else(pc.starts_with(usual, "-"), "-", ""), native_text(sizes))
    return pc.coalesce(found, each(only(found.is_null(), texts), partial(_rounded, places)))


def _rounded(places: int, text: str) -> str | None:
    with suppress(ArithmeticError):
        unit = Decimal(1).scaleb(-places)
        return format(Decimal(text).quantize(unit, ROUND_HALF_UP, Context(prec=2000)), "f")
    return None
