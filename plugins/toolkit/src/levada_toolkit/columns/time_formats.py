"""Dates and timestamps by a strptime pattern."""

import re
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.strings import concatenated, each, only, side_by_side

_TWO, _WORD = r"\d\d?", "[A-Za-z]+"
_DAY = {"Y": r"\d{4}", "y": r"\d\d", "m": _TWO, "d": _TWO} | dict.fromkeys("bBaA", _WORD)
_HOUR = {"H": _TWO, "I": _TWO, "p": "[A-Za-z]{2}"}
_PARTS = _DAY | _HOUR | {"M": _TWO, "S": _TWO, "f": r"\d{1,6}", "z": r"Z|[-+]\d\d:?\d\d"}


def parse(text: str, pattern: str) -> str | None:
    """The ISO spelling of a text by a strptime pattern, or None."""
    try:
        moment = datetime.strptime(text, pattern)
    except (ValueError, re.error):
        return None
    return moment.isoformat() if re.search("%[HIMScXz]", pattern) else moment.date().isoformat()


def parsed(texts: pa.Array, pattern: str) -> pa.Array:
    """`parse` for each text."""
    codes = re.findall("%(.?)", pattern)
    is_usual = len({*codes} & {*_PARTS}) == len(codes) and "M" in codes
    found = _in_parts(texts, pattern) if is_usual else pa.nulls(len(texts), pa.string())
    if found.null_count == texts.null_count:
        return found
    return pc.coalesce(found, each(only(found.is_null(), texts), partial(parse, pattern=pattern)))


def _in_parts(texts: pa.Array, pattern: str) -> pa.Array:
    """Timestamps seldom repeat, but their days, hours, minutes and so on do. Null if unsure."""
    tokens = re.findall("%.|.", pattern, re.DOTALL)
    groups = (f"(?P<{t[1]}>{_PARTS[t[1]]})" if t[1:] else rf"\x{{{ord(t):x}}}" for t in tokens)
    found = pc.extract_regex(texts, f"^{''.join(groups)}$")
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def read(codes: str, start: int, end: int | None, default: str) -> pa.Array | str:
        """That slice of the ISO spelling which these directives decide."""
        if not (own := [code for code in parts if code in codes]):
            return default
        spelt = "|".join(f"%{code}" for code in own)

        def piece(text: str) -> str | None:
            try:
                return datetime.strptime(text, spelt).isoformat()[start:end]
            except ValueError:
                return None

        return each(side_by_side([parts[code] for code in own], "|"), piece)

    fraction = concatenated(".", pc.ascii_rpad(parts["f"], 6, "0")) if "f" in parts else ""
    return concatenated(
        read("".join(_DAY), 0, 11, "1900-01-01T"),
        read("".join(_HOUR), 11, 13, "00"),
        read("M", 13, 16, ""),
        read("S", 16, 19, ":00"),
        pc.replace_substring(fraction, ".000000", "") if "f" in parts else "",
        read("z", 19, None, ""),
    )
