"""Makes comparisons between text and numbers exact.

Left alone, DuckDB converts the text to the number's type and rounds: `'007' = 7` and `'7.4' = 7`
are both true. Here text equals a number only if it spells that number.
"""

import re
from decimal import Decimal

import duckdb

from levada_transform.database import Database, failure_of
from levada_transform.syntax import Node, Query, expression, find, replace

_EQUALITIES = (
    "COMPARE_EQUAL",
    "COMPARE_NOTEQUAL",
    "COMPARE_DISTINCT_FROM",
    "COMPARE_NOT_DISTINCT_FROM",
    "COMPARE_IN",
    "COMPARE_NOT_IN",
)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d{1,19})?")
# An operand's type is told by which of these calls binds in the comparison's place.
_PROBES = {"text": "starts_with($1, '')", "number": "signbit($1)"}


def make_exact(database: Database, query: Query) -> None:
    for site in reversed(find(query.node, "COMPARISON", "BETWEEN", "OPERATOR", "SUBQUERY")):
        if site["class"] == "SUBQUERY":
            if site["comparison_type"] == "COMPARE_EQUAL" and site["child"]:
                _refuse_mixed_subquery(database, query, site)
        elif site["type"].startswith("COMPARE_"):
            _align(database, query, site)


def _align(database: Database, query: Query, site: Node) -> None:
    sides = ("left", "right", "input", "lower", "upper")
    operands = site.get("children") or [site[side] for side in sides if side in site]
    strings = [(each, text) for each in operands if (text := _string(query, each)) is not None]
    kinds = {_kind(database, query, site, each) for each in operands}
    if "number" not in kinds or not kinds & {"text", "string"}:
        return
    if "text" not in kinds and all(_NUMBER.fullmatch(text) for _, text in strings):
        for operand, text in strings:
            number = str(len(query.params) + 1)
            query.params[number] = Decimal(text) if "." in text else int(text)
            replace(
                operand, {"class": "PARAMETER", "type": "VALUE_PARAMETER", "identifier": number}
            )
    elif site["type"] in _EQUALITIES:
        for operand in operands:
            replace(operand, expression("CAST($1 AS VARCHAR)", dict(operand)))


def _string(query: Query, operand: Node) -> str | None:
    """The text of a quoted literal or of a parameter."""
    if operand["class"] == "CONSTANT" and operand["literal"]["kind"] == "STRING":
        return str(operand["literal"]["text"])
    value = query.params[operand["identifier"]] if operand["class"] == "PARAMETER" else None
    return value if isinstance(value, str) else None


def _kind(database: Database, query: Query, site: Node, operand: Node) -> str | None:
    if _string(query, operand) is not None:
        return "string"
    if operand["class"] == "CONSTANT":
        return "number" if operand["literal"]["kind"] in ("INTEGER", "NUMERIC") else None
    fits = [
        kind
        for kind, probe in _PROBES.items()
        if not _failure_with(database, query, site, expression(probe, operand))
    ]
    return fits[0] if len(fits) == 1 else None


def _failure_with(database: Database, query: Query, site: Node, stand_in: Node) -> str:
    original = dict(site)
    replace(site, stand_in)
    try:
        database.relation(query.text(), query.values())
    except duckdb.Error as error:
        return failure_of(error).message
    finally:
        replace(site, original)
    return ""


def _refuse_mixed_subquery(database: Database, query: Query, site: Node) -> None:
    """DuckDB refuses to order the types that it would convert to test for equality."""
    ordering = site | {"comparison_type": "COMPARE_LESSTHAN"}
    if "VARCHAR" in _failure_with(database, query, site, ordering):
        raise query.refusal("IN compares text with another type. Cast one side, as in id::VARCHAR")
