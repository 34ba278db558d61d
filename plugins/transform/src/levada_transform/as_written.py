"""Gives SQL a number's own decimal places where it makes text of it.

Its type has those of the column's longest value, so 1.1 would be `1.10` because of another row.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import duckdb

from levada_toolkit.forms import SEPARATOR
from levada_transform.database import Database, quoted
from levada_transform.syntax import Node, Query, expression, find, made_text, replace, walk
from levada_transform.tables import Table


def keep_places(database: Database, query: Query, tables: Sequence[Table]) -> None:
    if not any(table.spelt for table in tables) or _takes_rows_whole(query):
        return
    by_name, before = {table.name.lower(): table for table in tables}, deepcopy(query.node)
    steps = {id(use): by_name[use["table_name"].lower()] for use in query.uses()}
    bound = _names([each["lhs"] for each in find(query.node, "LAMBDA")])
    for select in [node for node in walk(query.node) if "select_list" in node]:
        own = list(_within(list(select.values())))
        merged = {name.lower() for node in own for name in node.get("using_columns", ())}
        uses = {_alias(use): steps[id(use)] for use in own if id(use) in steps}
        aliases = {item["alias"].lower() for item in select["select_list"]}
        late = find(select["modifiers"], "COLUMN_REF")  # These see the select list first.
        for ref in made_text(own):
            hidden = bound | merged | (aliases if any(ref is each for each in late) else set())
            if not _names(ref) & hidden and (text := _text_of(ref, uses)):
                replace(ref, expression(f"coalesce({text}, CAST($1 AS VARCHAR))", _plain(ref)))
        for star in (item for item in select["select_list"] if item["class"] == "STAR"):
            shown = (t for alias, t in uses.items() if star["relation_name"].lower() in ("", alias))
            star["exclude_list"] += sorted({name for t in shown for name in t.spelt.values()})
    for table in tables:
        table.show_spelt(database, True)
    try:
        database.relation(query.text(), query.values())
    except duckdb.Error:  # As after GROUP BY v, where a value has no one spelling.
        replace(query.node, before)
        for table in tables:
            table.show_spelt(database, False)


def _plain(ref: Node) -> Node:
    return ref | {"alias": ""}


def _alias(use: Node) -> str:
    return str(use["alias"] or use["table_name"]).lower()


def _names(tree: Any) -> set[str]:
    return {ref["column_names"][0].lower() for ref in find(tree, "COLUMN_REF")}


def _within(tree: Any) -> Iterator[Node]:
    """The nodes that are in no SELECT of their own."""
    if isinstance(tree, dict) and "select_list" not in tree:
        yield tree
        yield from _within(list(tree.values()))
    elif isinstance(tree, list):
        for item in tree:
            yield from _within(item)


def _text_of(ref: Node, uses: dict[str, Table]) -> str | None:
    first, *rest = path = [name.lower() for name in ref["column_names"]]
    is_qualified = bool(rest) and first in uses
    label = SEPARATOR.join(rest if is_qualified else path)
    for alias, table in [(first, uses[first])] if is_qualified else uses.items():
        for index, name in table.spelt.items():
            if table.labels[index].lower() == label:
                return f"{quoted(alias)}.{name}"
    return None


def _takes_rows_whole(query: Query) -> bool:
    """Then one more column would change what it means."""
    aliases, stars = set(map(_alias, query.uses())), find(query.node, "STAR")
    plain = {id(item) for node in walk(query.node) for item in node.get("select_list", ())}
    by_all = {id(o["expression"]) for m in find(query.node, "ORDER_MODIFIER") for o in m["orders"]}
    return bool(
        find(query.node, "POSITIONAL_REFERENCE", "PIVOT", "SHOW_REF")
        or any(ref["column_names"][-1].lower() in aliases for ref in find(query.node, "COLUMN_REF"))
        or any(id(s) not in by_all and (s["columns"] or id(s) not in plain) for s in stars)
        or any(join["alias"] or join["ref_type"] == "NATURAL" for join in find(query.node, "JOIN"))
    )
