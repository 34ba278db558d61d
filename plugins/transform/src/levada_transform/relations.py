"""Keeps DuckDB from rounding wide decimals where whole relations meet: in UNION and USING."""

from collections import defaultdict
from collections.abc import Iterator

from levada_transform.database import Database, quoted
from levada_transform.exactness import common_decimal, probed
from levada_transform.syntax import Node, Query, expression, find, inside_out


def name_stars(query: Query) -> None:
    """Gives `x IN (SELECT * ...)` a column whose type can be asked for."""
    for node in find(query.node, "SUBQUERY"):
        if node.get("child") and node["child"].get("function_name") != "row":
            inner = node["subquery"]["node"]
            if find(inner.get("select_list"), "STAR") or "select_list" not in inner:
                outer = _select("_levada_in", _subquery(inner))
                outer["from_table"] |= {"alias": "_levada_in", "column_name_alias": ["_levada_in"]}
                node["subquery"]["node"] = outer


def joins_by_name(node: Node) -> bool:
    return bool(node.get("using_columns")) or node.get("ref_type") == "NATURAL"


def meetings(
    database: Database, query: Query, node: Node
) -> tuple[list[Node], list[list[tuple[int, str, str]]]]:
    """Its sides, and the columns that meet: each with its side's number, its name and its type."""
    is_join = node["type"] == "JOIN"
    sides = list(_leaves(node)) if is_join else node["children"]
    by_name = is_join or node["setop_type"] == "UNION_BY_NAME"
    using = {name.lower() for name in node.get("using_columns", ())}
    groups: dict[str | int, list[tuple[int, str, str]]] = defaultdict(list)
    for number, side in enumerate(sides):
        for place, (name, type_) in enumerate(columns_of(database, query, side, is_join)):
            if not using or name.lower() in using:
                groups[name.lower() if by_name else place].append((number, name, type_))
    return sides, list(groups.values())


def align_relations(database: Database, query: Query) -> None:
    for node in _combinations(query.node):
        is_join, (sides, groups) = node["type"] == "JOIN", meetings(database, query, node)
        casts = defaultdict(list)
        for group in groups:
            to = common_decimal([type_ for _, _, type_ in group])
            for number, name, type_ in group:
                if to and type_ != to:
                    casts[number].append(f"CAST({quoted(name)} AS {to}) AS {quoted(name)}")
        for number, items in casts.items():
            side = sides[number]
            table = dict(side) if is_join else _subquery(dict(side))
            cast = _select(f"* REPLACE ({', '.join(items)})", table)
            alias = table["alias"] or table.get("table_name", "")
            side.clear()
            side.update(_subquery(cast) | {"alias": alias} if is_join else cast)


def _combinations(tree: Node) -> Iterator[Node]:
    """Each set operation and join by names, after those whose columns it may read."""
    for node in inside_out(tree):
        if joins_by_name(node) or "setop_type" in node:
            yield node


def _leaves(table: Node) -> Iterator[Node]:
    if table["type"] == "JOIN":
        yield from _leaves(table["left"])
        yield from _leaves(table["right"])
    else:
        yield table


def columns_of(
    database: Database, query: Query, side: Node, is_table: bool
) -> list[tuple[str, str]]:
    """Nothing for a part that the query never reads."""
    rows = _subquery(_select("*", dict(side)) if is_table else dict(side))
    probe = _select("pi(_levada_row)", rows | {"alias": "_levada_row"})
    struct = probed(database, query, side, _subquery(probe) if is_table else probe)
    return database.members(struct) if struct else []


def _select(items: str, table: Node) -> Node:
    node: Node = expression(f"(SELECT {items})")["subquery"]["node"]
    return node | {"from_table": table}


def _subquery(node: Node) -> Node:
    table: Node = expression("(FROM (SELECT 1))")["subquery"]["node"]["from_table"]
    table["subquery"]["node"] = node
    return table
