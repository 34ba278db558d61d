"""Refuses SQL in whose plan DuckDB would convert a number, unasked, to a type that may round it.

`exactness` and `relations` mend the usual cases. This check makes sure of all the others.
"""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from levada_transform.database import Database
from levada_transform.exactness import INTERPOLATORS
from levada_transform.syntax import Node, Query, expression, find, literal, replace, walk
from levada_transform.tables import Table

_INTEGER = re.compile(r"U?[A-Z]*INT(EGER)?")
_JSON_READERS = re.compile(r"->>?|(?!json_(array_length|type|keys|valid|exists)$).*json.*")
_FLOATS = ("FLOAT", "DOUBLE")


def refuse_rounding(database: Database, query: Query, tables: Sequence[Table]) -> None:
    statement = _plannable(database, query)
    with ExitStack() as stack:
        for table in tables:
            stack.enter_context(table.emptied(database))
        text = database.value("json_serialize_plan(?, optimize := false)", statement)
    plan = json.loads(re.sub(r'(?<="value":)-?(NAN|INF\w*)', "0.0", text))  # JSON lacks these.
    if plan["error"]:
        raise query.refusal(f"cannot make sure that no number is rounded: {plan['error_message']}")
    nodes = list(walk(plan))
    for table in tables if any(map(_opens_json, nodes)) else ():
        table.guard_json()
    for call in (node for node in nodes if "qname" in node and "return_type" in node):
        name = call["qname"]["path"][-1]
        if name in INTERPOLATORS and call["return_type"]["id"] == "DECIMAL":
            raise query.refusal(f"{name}() would be rounded. CAST its values to DOUBLE")
    for cast in (node for node in nodes if node.get("type") == "OPERATOR_CAST"):
        (value,) = cast["children"]
        for old, new in _leaves(cast["arguments"][0], cast["return_type"]):
            if danger := _precision_loss(value, old, new):
                name = f'"{value["alias"]}"' if value["alias"] else "a value"
                raise query.refusal(
                    f"{name} {danger}. Give both one type first, with a `cast` step or SQL's CAST"
                )


def _opens_json(node: Node) -> bool:
    if node.get("type") == "OPERATOR_CAST":
        source = node["arguments"][0]["type_info"] or {}
        return source.get("alias") == "JSON" and node["return_type"]["id"] != "VARCHAR"
    is_call = "qname" in node and "return_type" in node
    return is_call and bool(_JSON_READERS.fullmatch(node["qname"]["path"][-1]))


def _plannable(database: Database, query: Query) -> str:
    """The statement without parameters, or conversions that were asked for."""
    twin = copy.deepcopy(query)
    for parameter in find(twin.node, "PARAMETER"):
        value = twin.params[parameter["identifier"]]
        known = expression("NULL") if value is None else literal(value)
        replace(parameter, known or expression(f"NULL::{database.value('typeof(?)', value)}"))
    for cast in find(twin.node, "CAST"):
        cast["child"] = expression("CAST($1 AS VARIANT)", cast["child"])
    # SUMMARIZE rounds its own figures, so only the query that it describes is looked at.
    return twin.text(twin.node.get("from_table", {}).get("query"))


def _leaves(old: Node, new: Node) -> Iterator[tuple[Node, Node]]:
    """The plain types that a conversion pairs, also inside lists, maps and structs."""
    before, after = old["type_info"] or {}, new["type_info"] or {}
    if "child_type" in before and "child_type" in after:
        yield from _leaves(before["child_type"], after["child_type"])
    elif "child_types" in before and "child_types" in after:
        named = {member["first"].lower(): member for member in after["child_types"]}
        for member, in_place in zip(before["child_types"], after["child_types"], strict=False):
            partner = member["first"] and named.get(member["first"].lower())
            yield from _leaves(member["second"], (partner or in_place)["second"])
    else:
        yield old, new


def _places(type_: Node) -> int | None:
    if type_["id"] == "DECIMAL":
        return int(type_["type_info"]["scale"])
    return 0 if _INTEGER.fullmatch(type_["id"]) else None


def _precision_loss(value: Node, old: Node, new: Node) -> str | None:
    """How the conversion may change the value."""
    constant = value["value"].get("value") if value["type"] == "VALUE_CONSTANT" else None
    places, kept = _places(old), _places(new)
    if old["id"] == "VARCHAR" and (kept is not None or new["id"] in _FLOATS):
        is_whole = isinstance(constant, str) and re.fullmatch(r"-?\d+", constant)
        is_safe = is_whole or (constant is not None and kept is None)
        return None if is_safe else "is text or JSON and meets a number, so it could be rounded"
    if kept is None:
        return None
    if old["id"] in _FLOATS:
        return "is a float and meets an exact number, so it would be rounded"
    if places is None or places <= kept:
        return None
    fits = isinstance(constant, int) and constant % 10 ** (places - kept) == 0
    return None if fits else f"meets one with fewer decimal places ({kept}), so it would be rounded"
