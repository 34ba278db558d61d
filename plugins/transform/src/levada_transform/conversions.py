"""The SQL that finds the values in a column of text."""

from copy import deepcopy

from levada_toolkit.columns import meta_of
from levada_toolkit.forms import typed_field
from levada_transform.strays import Mixture
from levada_transform.syntax import Node, expression, literal


def is_in_order(mixture: Mixture) -> bool:
    """Whether ordering it as text is right."""
    return bool(mixture.untyped and mixture.untyped.is_in_order)


def is_stray(node: Node, mixture: Mixture) -> Node:
    test = expression("$1 IN ('')", deepcopy(node))
    test["children"] += map(literal, mixture.strays)
    return test


def conversion(mixture: Mixture) -> str | None:
    """SQL that converts `$1`, if DuckDB can read the column's spelling."""
    if mixture.untyped:
        return mixture.untyped.value
    if mixture.figures is None or not (profile := meta_of(mixture.figures).profile):
        return None
    arrow = typed_field(mixture.figures).type
    if mixture.kind == "date":
        is_plain = list(profile.readings) == ["iso"] and getattr(arrow, "unit", "") != "ns"
        return "TRY_CAST(trim($1) AS TIMESTAMPTZ)" if is_plain else None
    has_comma = "marked" in profile.traits and "point" not in profile.readings
    text = "replace(replace($1, '.', ''), ',', '.')" if has_comma else "$1"
    if profile.traits & {"local", "minus", "padded"}:
        text = f"regexp_replace(replace({text}, '\N{MINUS SIGN}', '-'), '[^-+0-9.eE]', '', 'g')"
    is_narrow = arrow != "string"
    return f"TRY_CAST({text} AS DECIMAL(38,{getattr(arrow, 'scale', 0)}))" if is_narrow else None
