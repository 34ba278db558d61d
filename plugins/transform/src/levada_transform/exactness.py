"""Keeps DuckDB from rounding where values of different types meet.

Left alone, it converts text to the type of the number beside it, so that `'007' = 7` and
`'7.4' = 7` are true, and `3 + '1.5'` is 5. And it cuts the places of the finer of two wide
decimals, as in `CASE WHEN x THEN qty * price ELSE qty * price * 0.95 END`.
"""

import json
import re

import duckdb

from levada_toolkit import dates
from levada_transform.database import Database, failure_of
from levada_transform.division import Arithmetic
from levada_transform.syntax import (
    NUMBER,
    Node,
    Query,
    expression,
    find,
    inside_out,
    literal,
    replace,
    walk,
)

EQUALITIES = (
    "COMPARE_EQUAL",
    "COMPARE_NOTEQUAL",
    "COMPARE_DISTINCT_FROM",
    "COMPARE_NOT_DISTINCT_FROM",
    "COMPARE_IN",
    "COMPARE_NOT_IN",
)
# The functions that bring their arguments to one type, from which argument on.
_CHOOSERS = {"if": 1, "ifnull": 0, "greatest": 0, "least": 0, "list_value": 0, "%": 0, "mod": 0}
_ARITHMETIC = ("*", "/", "//", "divide", "round", "floor", "ceil", "ceiling")
INTERPOLATORS = ("median", "mad", "quantile_cont")
_EXACT = re.compile(r"U?[A-Z]*INT(EGER)?(_LITERAL)?|DECIMAL\((?P<digits>\d+),(?P<places>\d+)\)")
_PLACE = re.compile(r'"query_location\w*": \d+')
_STRING = "STRING_LITERAL"


def unquote_factors(query: Query) -> None:
    """Makes a number of the text in `qty * '1.5'`, which DuckDB would refuse as ambiguous."""
    for call in find(query.node, "FUNCTION"):
        for argument in call["arguments"] if call["function_name"] in ("*", "/", "//", "%") else ():
            if NUMBER.fullmatch(text := string_of(query, argument["expression"]) or ""):
                replace(argument["expression"], expression(text))


def make_exact(database: Database, query: Query, reads_quotients: bool) -> bool:
    """Whether the query now has quotients."""
    # Twins, as in a SELECT list and its GROUP BY, must stay alike, and only one may tell its types.
    twins: dict[str, list[tuple[Node, list[Node]]]] = {}
    for node in inside_out(query.node):
        for operands in _coercion_groups(query, node):
            key = _PLACE.sub("", json.dumps([node["type"], node.get("function_name"), operands]))
            twins.setdefault(key, []).append((node, operands))
    arithmetic = Arithmetic(database, query, reads_quotients)
    grouped = {id(each) for node in walk(query.node) for each in node.get("group_expressions", ())}
    for meetings in twins.values():
        kind = meetings[0][0].get("function_name", "").lower() or meetings[0][0]["type"]
        if kind == "*" and not arithmetic.has_quotients:
            continue
        found = [[type_of(database, query, each) for each in operands] for _, operands in meetings]
        for (node, operands), types in zip(meetings, found, strict=True):
            types = types if all(types) else next(filter(all, found), types)
            if kind in _ARITHMETIC:
                arithmetic.rewrite(node, operands, types)
                if any(id(twin) in grouped for twin, _ in meetings):
                    arithmetic.keep_whole(node)
                continue
            _align_text(database, query, operands, types, kind in EQUALITIES)
            _align_moments(query, operands, types)
            if kind in INTERPOLATORS and types[0].startswith("DECIMAL"):
                _cast(operands, "DOUBLE")  # As for integers; else it cuts the result's places.
            elif kind not in ("+", "-") and (to := common_decimal(types)):
                _cast(operands, to)
    return arithmetic.has_quotients


def comparisons(node: Node) -> list[list[Node]]:
    """The expressions that a node compares, if it does."""
    if node.get("class") in ("COMPARISON", "BETWEEN"):
        sides = ("left", "right", "input", "lower", "upper")
        return [[node[side] for side in sides if side in node]]
    if node.get("class") == "SUBQUERY" and node.get("child"):
        return [[node["child"], *node["subquery"]["node"].get("select_list", ())]]
    is_list = node.get("class") == "OPERATOR" and node["type"] in EQUALITIES
    return [node["children"]] if is_list else []


def _coercion_groups(query: Query, node: Node) -> list[list[Node]]:
    """The groups of expressions in a node that DuckDB brings to one type."""
    kind = node.get("class", node.get("type"))
    if kind == "OPERATOR" and node["type"] == "OPERATOR_COALESCE":
        return [node["children"]]
    if kind == "FUNCTION" and node["function_name"].lower() in _ARITHMETIC and node["arguments"]:
        return [[argument["expression"] for argument in node["arguments"]]]
    if kind == "CASE":
        return [[*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]]
    if kind == "FUNCTION" and (name := node["function_name"].lower()) in _CHOOSERS:
        return [[argument["expression"] for argument in node["arguments"][_CHOOSERS[name] :]]]
    if kind == "FUNCTION" and node["function_name"] in ("+", "-"):
        terms = [argument["expression"] for argument in node["arguments"]]
        return [terms] if any(string_of(query, term) for term in terms) else []
    if kind in ("FUNCTION", "WINDOW") and node["function_name"].lower() in INTERPOLATORS:
        ordered = node.get("order_bys", {}).get("orders", [])  # As in WITHIN GROUP.
        return [[first["expression"]] for first in (ordered or node["arguments"])[:1]]
    return comparisons(node)


def string_of(query: Query, operand: Node) -> str | None:
    """The text of a quoted literal or of a parameter."""
    if operand["class"] == "CONSTANT" and operand["literal"]["kind"] == "STRING":
        return str(operand["literal"]["text"])
    value = query.params[operand["identifier"]] if operand["class"] == "PARAMETER" else None
    return value if isinstance(value, str) else None


def type_of(database: Database, query: Query, operand: Node) -> str:
    if string_of(query, operand) is not None:
        return _STRING
    # Asking DuckDB about each number of a long list would take time that grows with its square.
    if operand["class"] == "PARAMETER":
        spelling = (literal(query.params[operand["identifier"]]) or {}).get("literal")
    else:
        spelling = operand.get("literal")
    if spelling and spelling["kind"] == "INTEGER":
        return "INTEGER_LITERAL"
    if spelling and (number := NUMBER.fullmatch(spelling.get("text", ""))):
        places = len(number[2] or ".") - 1
        return f"DECIMAL({len(number[1]) + places},{places})"
    if operand["class"] == "STAR":
        return ""
    return probed(database, query, operand, expression("pi($1)", dict(operand)))


def probed(database: Database, query: Query, node: Node, probe: Node) -> str:
    """The type of what `probe` gives to pi(), which DuckDB names when it refuses the argument.

    The probe takes the node's place, so it sees the same tables and the same outer queries.
    """
    original, refusal = dict(node), ""
    replace(node, probe)
    try:
        database.relation(query.text(), query.values())
    except duckdb.Error as error:
        refusal = failure_of(error).message
    replace(node, original)
    return match[1] if (match := re.search(r"'pi\((.*)\)'", refusal)) else ""


def _align_text(
    database: Database, query: Query, operands: list[Node], types: list[str], equality: bool
) -> None:
    """A quoted number beside a number is that number. Other text equals one that it spells."""
    numbers = any(_EXACT.fullmatch(each) or each in ("FLOAT", "DOUBLE") for each in types)
    if not numbers or not {"VARCHAR", _STRING} & set(types):
        return
    strings = [(each, text) for each in operands if (text := string_of(query, each)) is not None]
    if "VARCHAR" not in types and all(NUMBER.fullmatch(text) for _, text in strings):
        for operand, text in strings:
            replace(operand, expression(text))
    elif equality:
        _cast(operands, "VARCHAR")
        for operand in operands:
            replace(operand, spelt_alike(database, dict(operand)))


def spelt_alike(database: Database, text: Node) -> Node:
    """A text without the padding and last zeros of a number, so that `10.0` equals `10`."""
    number = r"^[ \t]*(-?(?:0|[1-9]\d*))(?:(\.\d*[1-9])0*|\.0+)?[ \t]*$"
    database.macro(
        "_levada_plain(x)",
        rf"if(ends_with(x, '0') OR contains(x, ' '), regexp_replace(x, '{number}', '\1\2'), x)",
    )
    return expression("_levada_plain($1)", text)


def _align_moments(query: Query, operands: list[Node], types: list[str]) -> None:
    """A quoted timestamp keeps its time beside a date, and its offset beside a zoneless one."""
    zoneless = any(re.fullmatch(r"TIMESTAMP(_[MN]?S)?", each) for each in types)
    for operand in operands:
        moment = re.fullmatch(dates.ISO, string_of(query, operand) or "")
        if moment and moment[4] and (zoneless or "DATE" in types):
            _cast([operand], "TIMESTAMPTZ")
        elif moment and moment[1] and "DATE" in types:
            _cast([operand], "TIMESTAMP")


def common_decimal(types: list[str]) -> str | None:
    """A type in which a number too large fails, if DuckDB's own choice would round."""
    exact = [_EXACT.fullmatch(each) for each in types if each != '"NULL"']
    sizes = [(int(m["digits"]), int(m["places"])) for m in exact if m and m["digits"]]
    sizes += [(38, 0) for each in types if each == "HUGEINT"]
    most = max((places for _, places in sizes), default=0)
    rounds = all(exact) and any(digits - places + most > 38 for digits, places in sizes)
    return f"DECIMAL(38,{most})" if rounds else None


def _cast(operands: list[Node], to: str) -> None:
    for operand in operands:
        replace(operand, expression(f"CAST($1 AS {to})", dict(operand)))
