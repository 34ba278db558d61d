"""DataWorks' scheduling expressions as Levada's date placeholders, which a resumed run keeps."""

import math
import re
from fractions import Fraction

from levada.errors import JobError

NAMED = {
    "bizdate": "(%now-1d|%Y%m%d%)",
    "cyctime": "(%now|%Y%m%d%H%M%S%)",
    "gmtdate": "(%now|%Y%m%d%)",
    "bizmonth": "(%now-1M|%Y%m%)",
}
_TOKENS = {"yyyy": "%Y", "yy": "%y", "mm": "%m", "dd": "%d", "hh24": "%H", "mi": "%M", "ss": "%S"}
_TOKEN = "(?:{})".format("|".join(_TOKENS))
_PATTERN = rf"{_TOKEN}(?:[-/:_. T]?{_TOKEN}){{0,12}}"
_TERM = r"[-+]\d{1,6}(?:\*\d{1,6}|/[1-9]\d{0,5}){0,4}"
_SHIFTED = re.compile(rf"({_PATTERN})((?:{_TERM})*)", re.IGNORECASE)
_MONTHS = re.compile(rf"add_months\(({_PATTERN}), ?([-+]?\d{{1,4}}(?:\*\d{{1,4}})?)\)", re.I)


def business_day(expression: str) -> str | None:
    """For what stands in `${…}`: the day before the run. The smallest unit is the offset's."""
    found = _SHIFTED.fullmatch(expression)
    if not found or re.search("(?i)hh24|mi|ss", found[1]) or "/" in found[2]:
        return None
    pattern = _strftime(found[1])
    unit = "d" if "%d" in pattern else "M" if "%m" in pattern else "y"
    return f"(%now-1d{_offset(int(_sum(found[2])), unit)}|{pattern}%)"


def scheduled_time(expression: str) -> str | None:
    """For what stands in `$[…]`; None if it is no date at all, as in the JSONPath `$[0]`."""
    if found := _MONTHS.fullmatch(expression):
        months = _sum(found[2] if found[2][0] in "+-" else f"+{found[2]}")
        return f"(%now{_offset(int(months), 'M')}|{_strftime(found[1])}%)"
    found = _SHIFTED.fullmatch(expression)
    if found and not (found[2] and found[1].lower() in ("yyyy", "yy", "mm")):
        shift = _sum(found[2])
        offset = _offset(int(shift), "d") + _offset(round((shift - int(shift)) * 86_400), "s")
        return f"(%now{offset}|{_strftime(found[1])}%)"
    if re.match(rf"(?i){_TOKEN}|hh|add_months", expression):
        raise JobError(
            f"$[{expression}] is not a supported time. Write it like $[yyyymmdd-1], "
            "$[hh24:mi:ss-1/24] or $[add_months(yyyymm,-1)]."
        )
    return None


def _strftime(pattern: str) -> str:
    return re.sub(f"(?i){_TOKEN}", lambda token: _TOKENS[token[0].lower()], pattern)


def _sum(terms: str) -> Fraction:
    def product(term: str) -> Fraction:
        factors = re.findall(r"(/?)(-?\d+)", term)
        return Fraction(math.prod(Fraction(int(n)) ** (-1 if by else 1) for by, n in factors))

    return sum(map(product, re.findall(_TERM, terms)), Fraction())


def _offset(amount: int, unit: str) -> str:
    return f"{amount:+}{unit}" if amount else ""
