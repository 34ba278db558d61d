"""Users' SQL as DuckDB's own syntax tree, to inspect it and to adjust it."""

import json
import re
import threading
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any

import duckdb

from levada.errors import JobError, Problem
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.values import Sql
from levada_transform.database import sealed_connection
from levada_transform.rows import Where

Node = dict[str, Any]
NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d{1,19})?")
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")
_TEXT_TYPES = ("text", "varchar", "string", "char", "bpchar", "nvarchar")
_TOO_DEEP = "it is nested too deeply, or chains too many operators. Compute it in parts"
_lock = threading.Lock()


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return sealed_connection(threads=1, temp_directory="")


def _call(function: str, text: str) -> str:
    with _lock:
        return str(_parser().execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])


@cache
def _aggregates() -> frozenset[str]:
    """With the macros that call one."""
    with _lock:
        statement = "SELECT function_name, function_type, macro_definition FROM duckdb_functions()"
        known = _parser().execute(statement).fetchall()
    names = {name for name, kind, _ in known if kind == "aggregate"}
    macros = ((name, re.findall(r'(\w+)"?\(', text)) for name, _, text in known if text)
    return frozenset(names | {name for name, called in macros if names.intersection(called)})


def has_aggregate(tree: Any) -> bool:
    return any(call["function_name"].lower() in _aggregates() for call in find(tree, "FUNCTION"))


def walk(tree: Any) -> Iterator[Node]:
    """Every node, each before those inside it."""
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += reversed(item.values())
        elif isinstance(item, list):
            pending += reversed(item)


def inside_out(tree: Any) -> Iterator[Node]:
    """Every node, each after those inside it and those whose columns it may read."""
    if isinstance(tree, list):
        for item in tree:
            yield from inside_out(item)
    elif isinstance(tree, dict):
        first = [key for key in ("cte_map", "from_table", "select_list") if key in tree]
        for key in dict.fromkeys((*first, *tree)):
            yield from inside_out(tree[key])
        yield tree


def find(tree: Any, *kinds: str) -> list[Node]:
    """The expressions of these classes, or the other nodes of these types."""
    return [node for node in walk(tree) if node.get("class", node.get("type")) in kinds]


def expression(text: str, *arguments: Node) -> Node:
    """The tree of an expression of our own, with `arguments` in place of $1, $2 and so on."""
    tree = json.loads(_call("json_serialize_sql", f"SELECT {text}"))
    for node in find(tree, "PARAMETER"):
        replace(node, arguments[int(node["identifier"]) - 1])
    return tree["statements"][0]["node"]["select_list"][0]  # type: ignore[no-any-return]


def literal(value: object) -> Node | None:
    """The tree of a text or an exact number."""
    if isinstance(value, bool) or not isinstance(value, str | int | Decimal):
        return None
    text = format(value, "f") if isinstance(value, Decimal) else str(value)
    kind = "STRING" if isinstance(value, str) else "NUMERIC" if "." in text else "INTEGER"
    spelling = {"literal": {"kind": kind, "text": text}}
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "alias": ""} | spelling


def replace(node: Node, other: Node) -> None:
    other = other | {"alias": node["alias"]} if "alias" in node else other
    node.clear()
    node.update(other)


class Query:
    """One SELECT statement: `template` around what a user wrote in the option at `where`."""

    def __init__(self, sql: Sql, where: Where, template: str = "{}") -> None:
        self.where = where
        text, values = sql.bound(lambda index: f"${index + 1}")
        self.params = {str(number): _exact(value) for number, value in enumerate(values, 1)}
        try:
            self._tree = json.loads(_call("json_serialize_sql", template.format(text)))
        except RecursionError:
            raise self.refusal(_TOO_DEEP) from None
        if self._tree["error"] and self._tree["error_type"] != "not implemented":
            raise self.refusal(self._tree["error_message"])
        if len(self._tree.get("statements", ())) != 1:
            raise self.refusal("expected one SELECT statement")
        self.node: Node = self._tree["statements"][0]["node"]
        self._refuse_the_unsafe()

    def _refuse_the_unsafe(self) -> None:
        if any(node["identifier"] not in self.params for node in find(self.node, "PARAMETER")):
            raise self.refusal("write a parameter as ${name}")
        for node in find(self.node, "TABLE_FUNCTION"):
            if (name := node["function"]["function_name"]).lower() not in _TABLE_FUNCTIONS:
                raise self.refusal(
                    f"{name}() is not allowed, as SQL here has no access to files or the network. "
                    "Read the data with a step of its own"
                )
        for value in self.params.values():
            if isinstance(value, int | Decimal) and _digits(Decimal(value)) > 38:
                raise self.refusal(f"the parameter {value} has more than 38 digits")

    def refusal(self, message: str) -> JobError:
        return JobError(
            Problem(message if message.endswith((".", "?")) else f"{message}.", self.where)
        )

    def text(self, part: Node | None = None) -> str:
        """The statement, or a SELECT made of its parts, as the tree now has it."""
        statement = self._tree["statements"][0] | {"node": part or self.node}
        tree = json.dumps(self._tree | {"statements": [statement]})
        try:
            return _call("json_deserialize_sql", tree)
        except duckdb.Error as error:
            if "nesting depth" not in str(error):
                raise
            raise self.refusal(_TOO_DEEP) from None

    def values(self, part: Node | None = None) -> dict[str, Any]:
        """The parameters that the tree now has."""
        used = (node["identifier"] for node in find(part or self.node, "PARAMETER"))
        return {number: self.params[number] for number in used}

    def number(self, node: Node) -> Decimal | None:
        """The value of an exact constant or parameter."""
        known = literal(self.params[node["identifier"]]) if node["class"] == "PARAMETER" else node
        spelling = (known or {}).get("literal") or {}
        is_exact = spelling.get("kind") != "STRING" and NUMBER.fullmatch(spelling.get("text", ""))
        return Decimal(spelling["text"]) if is_exact else None

    def names(self, but: Iterable[Node] = ()) -> set[str]:
        """Every word that may name a field, other than in these nodes."""
        names, skipped = set(), set(map(id, but))
        for node in (each for each in walk(self.node) if id(each) not in skipped):
            for key in ("column_names", "using_columns", "exclude_list"):
                names.update(node.get(key, ()))
            path = node.get("column_names", ())  # The flattened name of a.b, or of step.a.b.
            names.update(SEPARATOR.join(path[start:]) for start in range(len(path) - 1))
            if node.get("class") == "FUNCTION":  # As in name.upper().
                names.update(node["qualified_name"]["path"][:-1])
        return names

    def orders_by_place(self) -> bool:
        """As `ORDER BY 2` and `ORDER BY ALL` do."""
        orders = (order for node in find(self.node, "ORDER_MODIFIER") for order in node["orders"])
        unnamed = ("CONSTANT", "STAR", "POSITIONAL_REFERENCE")
        return any(order["expression"]["class"] in unnamed for order in orders)

    def is_row_by_row(self) -> bool:
        """Whether it only picks, computes and sorts the rows of one table."""
        selects = [node for node in walk(self.node) if "select_list" in node]
        others = ("WINDOW", "SUBQUERY", "JOIN", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "PIVOT")
        if len(selects) != 1 or len(self.uses()) != 1 or find(self.node, *others):
            return False
        node = selects[0]
        grouped = node["group_expressions"] or node["aggregate_handling"] != "STANDARD_HANDLING"
        cut = any(modifier["type"] != "ORDER_MODIFIER" for modifier in node["modifiers"])
        sampled = any(each.get("sample") for each in walk(self.node))
        return not (grouped or cut or sampled or has_aggregate(self.node))

    def uses(self) -> list[Node]:
        """Where it reads tables other than those that it defines itself."""
        own = {cte["key"].lower() for node in walk(self.node) for cte in ctes_of(node)}
        return [use for use in find(self.node, "BASE_TABLE") if table_of(use).lower() not in own]

    def tables(self) -> list[str]:
        return list(map(table_of, self.uses()))


def table_of(use: Node) -> str:
    return ".".join(use["qualified_name"]["path"])


def redirection(use: Node, table: str) -> Node:
    """The changes that make a use of one table read another, under the name that it had."""
    names = {"table_name": table, "schema_name": "", "catalog_name": ""}
    return names | {"qualified_name": {"path": [table]}, "alias": use["alias"] or use["table_name"]}


def ctes_of(node: Node) -> list[Node]:
    return node.get("cte_map", {}).get("map", [])  # type: ignore[no-any-return]


def _exact(value: Any) -> Any:
    """0.1 from Python is the same decimal as 0.1 in a job file."""
    number = Decimal(repr(value)) if isinstance(value, float) else None
    return number if number is not None and number.is_finite() and _digits(number) <= 38 else value


def _digits(number: Decimal) -> int:
    return sum(character.isdigit() for character in format(number, "f").removeprefix("0."))


def may_choose_null(item: Node) -> bool:
    """As a CASE does on the word of one field, whatever another is. Its nulls are in doubt."""
    names = {tuple(map(str.lower, ref["column_names"])) for ref in find(item, "COLUMN_REF")}
    kinds = ((node.get("literal") or {}).get("kind", "") for node in find(item, "CONSTANT"))
    return len(names) > 1 and any(kind.startswith("NULL") for kind in kinds)


def made_text(nodes: Iterable[Node]) -> list[Node]:
    """The columns that these nodes cast to text, or join to one."""
    found = []
    for node in nodes:
        if node.get("class") == "CAST" and node["type_expr"]["type_name"].lower() in _TEXT_TYPES:
            found.append(node["child"])
        elif node.get("function_name", "").lower() in ("||", "concat", "concat_ws"):
            found += [each["expression"] for each in node["arguments"]]
    return [each for each in found if each["class"] == "COLUMN_REF"]
