"""Times, percentages and signed numbers: they stay text, and are ordered by their values."""

import re
from collections.abc import Collection
from typing import NamedTuple

SHAPES = {
    "time": r"(?i)9{1,3}:99(:99(\.9+)?)?(\s?[ap]\.?m\.?)?",
    "percentage": r"[-+]?9+([.,]9+)?\s?%",
    "signed number": r"[-+]?9+([.,]9+)?",
}
_NUMBER = "TRY_CAST(trim(replace($1, ',', '.'), '% \t\xa0') AS DECIMAL(38,18))"
_HOUR = "TRY_CAST(split_part($1, ':', 1) AS INTEGER)"
_TIME = (
    f"if($1 ILIKE '%m%', {_HOUR} % 12 + if($1 ILIKE '%p%', 12, 0), {_HOUR}) * 10000 + TRY_CAST("
    r"regexp_extract($1, ':(\d\d)', 1) || '.' || regexp_extract($1, ':\d\d:(\d\d)', 1) || "
    r"regexp_extract($1, '\.(\d+)', 1) || '0' AS DECIMAL(18,14))"
)


class Untyped(NamedTuple):
    value: str  # SQL for what `$1` is ordered by; empty if the column has no one reading.
    is_in_order: bool  # Whether its own texts are in the order of their values.

    def among(self, texts: Collection[str]) -> "Untyped":
        """A query's own word, as in `coalesce(v, '')`, is below or above all values, as in text."""
        value = self.value
        for word in (text for text in texts if value and not re.search(r"\d", text)):
            end, quoted = "-1e19" if word < "0" else "1e19", word.replace("'", "''")
            value = f"if($1 = '{quoted}', '{end}'::DECIMAL(38,18), {value})"
        return self._replace(value=value)


def untyped_of(kind: str, shapes: Collection[str], decimal: str | None) -> Untyped | None:
    """For a column whose cells all have this kind's shape. None if it is no more than text."""
    starts = {re.sub(r"(?<=9)[^9].*", "", shape) for shape in shapes}
    # With `+` alone, they are as likely telephone numbers.
    if not shapes or (kind == "signed number" and not {"+", "-"} <= {s[0] for s in starts}):
        return None
    has_halves = any("m" in shape.lower() for shape in shapes)
    is_in_order = len(starts) == 1 and not has_halves and "-" not in "".join(starts)
    if kind == "time":  # Beside 1:02:03, the 9:00 may be minutes.
        is_clear = has_halves or len({shape.count(":") for shape in shapes}) == 1
    else:
        grouped = r"[.,]999\b" if decimal in (",", "either") else r",999\b"
        is_clear = not any(re.search(rf"{grouped}|9{{19}}", shape) for shape in shapes)
    if is_in_order and not is_clear:
        return None
    return Untyped((_TIME if kind == "time" else _NUMBER) if is_clear else "", is_in_order)


def is_spelling(kind: str, text: str) -> bool:
    """Whether a query's quoted text is a value of this kind. A percentage may lack its sign."""
    shape = re.sub(r"\d", "9", text.strip())
    kinds = [kind, "signed number"] if kind == "percentage" else [kind]
    return any(re.fullmatch(SHAPES[each], shape) for each in kinds if each in SHAPES)
