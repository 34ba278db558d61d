"""Has SQL order and match the numbers or dates among stray text by value, or else refuses it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from levada_toolkit.dates import ISO
from levada_toolkit.forms import SEPARATOR
from levada_transform.conversions import conversion, is_in_order, is_stray
from levada_transform.database import Database, quoted
from levada_transform.exactness import EQUALITIES, comparisons, spelt_alike, string_of, type_of
from levada_transform.long_numbers import SORTABLE
from levada_transform.relations import columns_of, joins_by_name, meetings
from levada_transform.strays import Mixture, refuse_respelt
from levada_transform.syntax import (
    NUMBER,
    Node,
    Query,
    expression,
    find,
    has_aggregate,
    inside_out,
    literal,
    replace,
)
from levada_transform.tables import Table
from levada_transform.untyped import Untyped, is_spelling

# The functions that order their arguments, and which ones.
_PICKERS = {"min": "arg_min", "max": "arg_max"}
_BY_SECOND = r"(arg_?(min|max)(_null)?|(min|max)_by)"
_BY_ANY = r"min|max|greatest|least|median|quantile(_disc)?"
# The text functions that leave a number or a date as it is, and those that may.
_TIDIERS = r"[lr]?trim|upper|lower|[ul]case|strip_accents|nfc_normalize"
_REPLACERS = r"(regexp_)?replace|translate|[lr]?trim"
_SEARCHERS = r"!?~~\*?|\w*like\w*|contains|(starts|ends)_with|regexp_(full_)?match(es)?|len(gth)?"
_Edit = Callable[[], None]


class _Operand(NamedTuple):
    node: Node
    mixture: Mixture | None
    type: str


def valued_names(query: Query, is_final: bool = False) -> set[str]:
    """The fields on whose values a query may depend, and not only on their text.

    `is_final` says that nothing orders or matches what it selects.
    """
    texts = [*query.node["select_list"]] if is_final else []
    for node in inside_out(query.node):
        if node.get("type") in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            texts += node["children"]
        texts += _arguments(node, _SEARCHERS)
        for first, *others in comparisons(node):
            words = [string_of(query, each) for each in others]
            if all(word is not None and not re.search(r"\d", word) for word in words):
                texts.append(first)
    for node in texts:
        texts += _arguments(node, rf"{_TIDIERS}|{_REPLACERS}|concat|\|\|")
    return query.names(but=texts)


def _arguments(node: Node, functions: str) -> list[Node]:
    """Of a call of one of these functions."""
    is_call = "function_name" in node and re.fullmatch(functions, node["function_name"].lower())
    return [each["expression"] for each in node.get("arguments", ())] if is_call else []


def quote_beside_wide(query: Query, tables: Sequence[Table]) -> None:
    """Makes text of the 0.05 in `p < 0.05`, if that is how SQL gets the numbers of `p`."""
    wide = {t.labels[i].lower() for t in tables for i, each in t.mixtures.items() if each.digits}
    for group in (group for node in inside_out(query.node) for group in comparisons(node)):
        paths = (operand.get("column_names", ()) for operand in group)
        if wide & {SEPARATOR.join(path[at:]).lower() for path in paths for at in range(len(path))}:
            for operand in group:
                if (number := query.number(operand)) is not None:
                    replace(operand, literal(f"{number:f}") or operand)


def compare_by_value(database: Database, query: Query, tables: Sequence[Table]) -> None:
    """Meanwhile each mixture has a type of its own, which DuckDB traces through the query."""
    if not any(table.mixtures for table in tables):
        return
    marks, labels = dict[str, Mixture](), dict[str, Mixture]()
    with ExitStack() as stack:
        for table in tables:
            types = {index: f"ENUM('{table.stored}_{index}')" for index in table.mixtures}
            stack.enter_context(table.disguised(database, types))
            marks |= {types[index]: each for index, each in table.mixtures.items()}
            labels |= {table.labels[index].lower(): each for index, each in table.mixtures.items()}
        sites = _Sites(database, query, marks, labels)
        for merged in sites.merged():
            refuse_respelt(merged)
        edits = list(sites.edits())
    for edit in edits:
        edit()


class _Sites:
    def __init__(
        self,
        database: Database,
        query: Query,
        marks: dict[str, Mixture],
        labels: dict[str, Mixture],
    ) -> None:
        self._database, self._query, self._marks, self._labels = database, query, marks, labels

    def edits(self) -> Iterator[_Edit]:
        """Each comes after those inside it, which it may copy."""
        for node in inside_out(self._query.node):
            for group in comparisons(node):
                operands = list(map(self._operand, group))
                own = next((each.mixture for each in operands if each.mixture), None)
                if own and own.digits and self._are_values(operands, own):
                    yield partial(self._compare_digits, operands)
                elif own:
                    is_equality = node.get("comparison_type", node["type"]) in EQUALITIES
                    yield partial(self._match if is_equality else self._compare, operands)
            if node.get("class") in ("FUNCTION", "WINDOW"):
                yield from self._call(node)
            inner = [node.get("order_bys") or {}, node if node.get("class") == "WINDOW" else {}]
            for orders in (part.get(key) for part in inner for key in ("orders", "arg_orders")):
                yield from self._orders(orders or [], None)
            for modifier in node.get("modifiers", ()):
                yield from self._orders(modifier.get("orders", []), node)

    def merged(self) -> Iterator[list[Mixture]]:
        """The mixtures in which rows are grouped or joined by their text, as they meet there."""
        nodes = list(inside_out(self._query.node))
        merges = any(map(_merges, nodes))
        for node in nodes if merges else ():
            keys = [*node.get("partitions", ()), *node.get("group_expressions", ())]
            if node.get("distinct"):
                keys += [each["expression"] for each in node.get("arguments", ())]
            if node.get("aggregate_handling") == "FORCE_AGGREGATES":
                keys += [item for item in node["select_list"] if not has_aggregate(item)]
            for modifier in find(node.get("modifiers"), "DISTINCT_MODIFIER"):
                keys += modifier["distinct_on_targets"]
                if not modifier["distinct_on_targets"]:
                    yield from self._marked(columns_of(self._database, self._query, node, False))
                    keys += node.get("select_list", ())
            for key in keys:
                if "select_list" in node and (place := self._place(key, node)) is not None:
                    columns = columns_of(self._database, self._query, node, False)
                    yield from self._marked(columns[place])
                    items = map(self._operand, node["select_list"][place])
                    yield from ([each.mixture] for each in items if each.mixture)
                if mixture := self._operand(key).mixture:
                    yield [mixture]
            if "setop_type" in node or joins_by_name(node):
                for group in meetings(self._database, self._query, node)[1]:
                    met = [self._marks[type_] for *_, type_ in group if type_ in self._marks]
                    yield from [met] * bool(met and group[1:])

    def _marked(self, columns: list[tuple[str, str]]) -> list[list[Mixture]]:
        return [[self._marks[type_]] for _, type_ in columns if type_ in self._marks]

    def _operand(self, node: Node) -> _Operand:
        if len(arguments := _arguments(node, _TIDIERS)) == 1:
            return self._operand(arguments[0])._replace(node=node)
        type_ = type_of(self._database, self._query, node)
        if type_ == "VARCHAR" and (mixture := self._source(node)):
            return _Operand(node, mixture, type_)
        path = [name.lower() for name in node.get("column_names", ())]
        # An object's member has no mark, and a mark may keep another part from being bound.
        starts = range(len(path) - (type_ == "VARCHAR")) if type_ in ("", "VARCHAR") else ()
        named = (self._labels.get(SEPARATOR.join(path[start:])) for start in starts)
        return _Operand(node, self._marks.get(type_) or next(filter(None, named), None), type_)

    def _source(self, node: Node) -> Mixture | None:
        """The mixture whose values a choice or a replacement passes on, among other texts."""
        choices = [check["then_expr"] for check in node.get("case_checks", ())]
        choices += [node["else_expr"]] if choices else _arguments(node, "if")[1:]
        choices += node["children"] if node["type"] == "OPERATOR_COALESCE" else []
        choices += _arguments(node, "ifnull") + _arguments(node, "nullif")[:1]
        replaced = _arguments(node, _REPLACERS)[:1]
        operands = [*map(self._operand, choices + replaced)]
        if not (own := next((each.mixture for each in operands if each.mixture), None)):
            return None
        texts = [
            string_of(self._query, each.node) or ("" if each.node.get("literal") else "0.")
            for each in operands
            if each.mixture is not own
        ]
        if own.untyped:  # A choice among its own kind has an order, and a replacement is text.
            spelt = (is_spelling(own.kind, text) or not re.search(r"\d", text) for text in texts)
            if not replaced and all(spelt):
                return own._replace(untyped=own.untyped.among(texts))
            return None if own.untyped.is_in_order else own._replace(untyped=Untyped("", False))
        # Other values than its own may not fit its type.
        is_own = not replaced and all(re.fullmatch(r"-?\d{1,9}|\D*", text) for text in texts)
        return own if is_own else own._replace(figures=None, is_computed=True, digits="")

    def _call(self, node: Node) -> Iterator[_Edit]:
        name = node["function_name"].lower()
        arguments = [each["expression"] for each in node.get("arguments", ())]
        by_second = re.fullmatch(_BY_SECOND, name)
        ordered = arguments[1:2] if by_second else arguments if re.fullmatch(_BY_ANY, name) else []
        for argument, mixture, _ in map(self._operand, ordered):
            if mixture and is_in_order(mixture):
                continue
            if mixture and by_second:
                yield partial(self._to_value, argument, mixture)
            elif mixture and name in _PICKERS and len(arguments) == 1:
                yield partial(self._pick, node, mixture)
            elif mixture:
                raise self._refusal(mixture)

    def _pick(self, node: Node, mixture: Mixture) -> None:
        name = _PICKERS[node["function_name"].lower()]
        (argument,) = node["arguments"]
        node["arguments"].append(
            argument | {"expression": self._value(argument["expression"], mixture)}
        )
        node |= {"function_name": name, "qualified_name": {"path": [name]}}

    def _orders(self, orders: list[Node], select: Node | None) -> Iterator[_Edit]:
        if select and len(orders) == 1 and _is_star(orders[0]["expression"]):  # ORDER BY ALL
            places = range(len(columns_of(self._database, self._query, select, False)))
            orders[:] = [orders[0] | {"expression": literal(n + 1)} for n in places] or orders
        by_all = bool(select and select.get("aggregate_handling") == "FORCE_AGGREGATES")
        for order in orders:
            key = order["expression"]
            mixture = None
            if select and (place := self._place(key, select)) is not None:
                columns = columns_of(self._database, self._query, select, False)[place]
                mixture = next(filter(None, (self._marks.get(t) for _, t in columns)), None)
                items = select.get("select_list", [])
                if items[place] and len(items[place]) == 1 and not any(map(_is_star, items)):
                    key = items[place][0]
                    mixture = mixture or self._operand(key).mixture
                elif mixture and not items and not is_in_order(mixture):
                    raise self._refusal(mixture)
                elif mixture and key["class"] != "COLUMN_REF":
                    key = expression(quoted(columns[0][0]))
            else:
                mixture = self._operand(key).mixture
            if mixture and not is_in_order(mixture):
                yield partial(self._order, orders, order, key, mixture, by_all)

    def _place(self, key: Node, select: Node) -> slice | None:
        """Which of a query's own columns an ORDER BY means, if any."""
        if (number := self._query.number(key)) is not None or "index" in key:
            return slice(int(number or key.get("index", 0)) - 1, int(number or key.get("index", 0)))
        path = [name.lower() for name in key.get("column_names", ())]
        found = columns_of(self._database, self._query, select, False) if len(path) == 1 else []
        names = [name.lower() for name, _ in found]
        return (
            slice(names.index(path[0]), names.index(path[0]) + 1)
            if path[:1] and path[0] in names
            else None
        )

    def _order(
        self, orders: list[Node], order: Node, key: Node, mixture: Mixture, by_all: bool
    ) -> None:
        """Strays go where nulls do, and words among them are in their own order."""
        key, at = deepcopy(key) | {"alias": ""}, [id(each) for each in orders].index(id(order))
        if by_all and key["class"] == "COLUMN_REF":  # GROUP BY ALL knows only the select list.
            key = expression("any_value($1)", key)
        order["expression"] = self._value(key, mixture)
        if mixture.has_words:
            word = expression("if($1, $2, NULL)", is_stray(key, mixture), key)
            orders.insert(at + 1, order | {"expression": word})

    def _compare(self, operands: list[_Operand]) -> None:
        texts = [string_of(self._query, each.node) for each in operands]
        if any(text is not None and not re.search(r"\d", text) for text in texts):
            return  # As in `v > ''`.
        if any(each.mixture and each.mixture.untyped for each in operands):
            self._compare_untyped(operands, texts)
            return
        for node, mixture, _ in operands:
            is_apart = mixture and (mixture.has_codes or mixture.digits)
            if mixture and (is_apart or not self._are_values(operands, mixture)):
                raise self._refusal(mixture)
            if mixture:
                self._to_value(node, mixture)

    def _compare_untyped(self, operands: list[_Operand], texts: list[str | None]) -> None:
        mixtures = [each.mixture for each in operands if each.mixture]
        own = next(each for each in mixtures if each.untyped)
        are_values = all(
            is_spelling(own.kind, text or "") or (mixture and mixture.kind == own.kind)
            for (_, mixture, _), text in zip(operands, texts, strict=True)
        )
        if are_values:
            for node, mixture, _ in operands:
                self._to_value(node, mixture or own)
        elif not all(map(is_in_order, mixtures)):
            raise self._refusal(own)

    def _compare_digits(self, operands: list[_Operand]) -> None:
        for node, mixture, _ in operands:
            if mixture and not mixture.digits:
                raise self._refusal(mixture)
            replace(node, self._sortable(node, mixture.digits if mixture else "$1"))

    def _sortable(self, node: Node, digits: str) -> Node:
        self._database.macro("_levada_sortable(x)", SORTABLE)
        return expression(f"_levada_sortable(CAST({digits} AS VARCHAR))", deepcopy(node))

    def _are_values(self, operands: list[_Operand], own: Mixture, words: bool = False) -> bool:
        """Whether all are of its kind. `words` allows quoted text that can only be a stray."""

        def is_value(operand: _Operand) -> bool:
            if (text := string_of(self._query, operand.node)) is None:
                return (
                    operand.mixture.kind == own.kind
                    if operand.mixture
                    else operand.type != "VARCHAR"
                )
            is_word = words and (text in own.strays or not re.search(r"\d", text))
            return is_word or bool(re.fullmatch(NUMBER if own.kind == "number" else ISO, text))

        return all(map(is_value, operands))

    def _match(self, operands: list[_Operand]) -> None:
        mixtures = [each.mixture for each in operands if each.mixture]
        others = [each.node for each in operands if not each.mixture]
        texts = [string_of(self._query, node) for node in others]
        has_values = any(
            t is None or (re.search(r"\d", t) and t not in mixtures[0].strays) for t in texts
        )
        is_typed = None in texts
        if any(each.untyped for each in mixtures):
            return
        if not self._are_values(operands, mixtures[0], words=True) or (others and not has_values):
            return
        is_spelt = not is_typed and any(each.is_spelt for each in mixtures)
        if any(each.is_computed for each in mixtures):
            refuse_respelt(mixtures)
        if is_spelt or any(each.is_doubtful for each in mixtures):
            refuse_respelt(mixtures if mixtures[1:] else [])
            return
        if not others and not any(map(conversion, mixtures)):
            return
        is_date = mixtures[0].kind == "date"
        for node, mixture, _ in operands:
            text = expression("CAST($1 AS VARCHAR)", dict(node))
            if mixture or is_date:
                value = (
                    self._value(node, mixture)
                    if mixture
                    else expression("TRY_CAST($1 AS TIMESTAMPTZ)", deepcopy(node))
                )
                text = expression("coalesce(CAST($1 AS VARCHAR), $2)", value, text)
            replace(node, text if is_date else spelt_alike(self._database, text))

    def _to_value(self, node: Node, mixture: Mixture) -> None:
        replace(node, self._value(node, mixture))

    def _value(self, node: Node, mixture: Mixture) -> Node:
        """Null for a stray."""
        if mixture.digits:
            return self._sortable(node, mixture.digits)
        if not (sql := conversion(mixture)):
            raise self._refusal(mixture)
        if mixture.untyped:
            return expression(sql, deepcopy(node))
        return expression(f"if($2, NULL, {sql})", deepcopy(node), is_stray(node, mixture))

    def _refusal(self, mixture: Mixture) -> Exception:
        return self._query.refusal(f"{mixture.advice()}. To compare it as text, add `::text`")


def _merges(node: Node) -> bool:
    keys = ("partitions", "group_expressions", "distinct")
    is_set = "setop_type" in node and not (node["setop_all"] and "UNION" in node["setop_type"])
    has_all = node.get("aggregate_handling") == "FORCE_AGGREGATES"
    is_distinct = node.get("type") == "DISTINCT_MODIFIER"
    return any(map(node.get, keys)) or is_set or has_all or is_distinct or joins_by_name(node)


def _is_star(node: Node) -> bool:
    return bool(node["class"] == "STAR")
