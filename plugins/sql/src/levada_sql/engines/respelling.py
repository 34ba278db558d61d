"""Tells a value that a server has only respelt from one that it has changed."""

from decimal import Decimal

import pyarrow as pa

from levada_toolkit.patterns import lazy

_NUMBER = lazy(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_ENCODED = lazy("[0-9A-F]{16,}")  # As a geometry comes back, with all its bits.
_AMOUNT = lazy(r"(?!\(-?\d)[^\d.,{\[]*([\d.,]*\d)\D*")  # With any sign and currency, in no list.
_GROUPED = lazy(r"(\d*|\d{1,3}(,\d{2,3})*,\d{3})(\.\d+)?")
_CLOCK = lazy(r"[T ](\d\d?:\d\d[\d:.]*)")
_FRACTION = lazy(r":\d\d\.(\d*[1-9])")
_ZONE = lazy(r":\d\d(?:\.\d+)? ?([-+]\d[\d:]*)")


def rounds(text: str, stored: str, only_fractions: bool = False) -> bool:
    """A type may respell a value at will, but not turn a number into one near it."""
    given, kept = set(_numbers(text)), set(_numbers(stored))
    lost = [n for n in given - kept if not only_fractions or n != n.to_integral_value()]
    new = list(map(float, kept - given))
    if not (lost and new) or _ENCODED.fullmatch(stored):
        return False
    # A float of 32 bits is often written with the digits of one of 64.
    same = {*pa.array(new).cast(pa.float32()).to_pylist()}
    left = (float(n) for n in lost if float(n) not in same or len(n.as_tuple().digits) > 17)
    return any(abs(old - other) <= abs(old) / 10 for old in left for other in new)


def changes(text: str, stored: str) -> bool:
    """For a type of which nothing is known."""
    given, kept = _amounts(text), _amounts(stored)
    if given and kept:
        return given[0] not in kept
    if _bare(text) == _bare(stored):
        return False
    if clocks := _CLOCK.findall(text):
        if ":" not in stored:
            return any(clock.strip("0:.") for clock in clocks)
        # A time may go to another zone, but not lose its zone or a part of a second.
        has_zone = any(zone.strip("+-0:") for zone in _ZONE.findall(text))
        is_cut = not {*_FRACTION.findall(text)} <= {*_FRACTION.findall(stored)}
        return is_cut or (has_zone and not _ZONE.search(stored))
    if text[:1] + text[-1:] != stored[:1] + stored[-1:] and ")" in stored:
        return rounds(
            text, stored, only_fractions=True
        )  # Whole ones move as a range opens its end.
    given, kept = _numbers(text), _numbers(stored)
    # A small number is not near what it is rounded to, as 0.004 to 0.00.
    pairs = zip(given, kept, strict=True) if len(given) == len(kept) else ()
    return rounds(text, stored) or any(
        _places(new) < _places(old) and abs(old) / 10 < abs(old - new) < 1 for old, new in pairs
    )


def _numbers(text: str) -> list[Decimal]:
    return list(map(Decimal, _NUMBER.findall(text)))


def _places(number: Decimal) -> int:
    return -int(number.as_tuple().exponent)


def _bare(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _amounts(text: str) -> list[Decimal]:
    """If it is one number: its size with a decimal point, and with a decimal comma."""
    text = "".join(text.split())
    if _NUMBER.fullmatch(text):
        return [Decimal(text).copy_abs()]
    if not (found := _AMOUNT.fullmatch(text)):
        return []
    spellings = found[1], found[1].translate(str.maketrans(".,", ",."))
    return [Decimal(each.replace(",", "")) for each in spellings if _GROUPED.fullmatch(each)]
