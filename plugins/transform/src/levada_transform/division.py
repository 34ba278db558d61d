"""Divides exact numbers as decimals, where DuckDB would make floats of them."""

import re
from copy import deepcopy
from decimal import Context, Decimal
from functools import partial
from itertools import product
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import Column, Profile, text_field
from levada_toolkit.forms import native_text
from levada_toolkit.strings import where
from levada_transform.database import TOO_SMALL, Database
from levada_transform.syntax import Node, Query, expression, find, replace

PLACES = 18
_MOST_PLACES = 30  # A product with more has no room for everyday amounts.
_SPARE_PLACES = 6  # A quotient that leaves this many unused has ended.
_FLOAT_DIGITS = 15
_LEAST_PLACES = 4
_EXACT = re.compile(r"U?[A-Z]*INT(?:EGER)?(?:_LITERAL)?|DECIMAL\(\d+,(\d+)\)")


def places_of(type_: str) -> int | None:
    """None unless it is an exact number."""
    found = _EXACT.fullmatch(type_)
    return int(found[1] or 0) if found else None


class _Term(NamedTuple):
    node: Node
    places: int

    def times(self, other: "_Term | None") -> "_Term":
        if other is None:
            return self
        product = expression(f"CAST($1 AS DECIMAL(38,{self.places})) * $2", self.node, other.node)
        return _Term(product, self.places + other.places)


class Arithmetic:
    """Rewrites the divisions, products and roundings of a query, each after those inside it."""

    def __init__(self, database: Database, query: Query, reads_quotients: bool) -> None:
        self._database, self._query = database, query
        self.has_quotients = reads_quotients
        self._fractions: dict[int, tuple[_Term, _Term]] = {}

    def rewrite(self, node: Node, operands: list[Node], types: list[str]) -> None:
        name = node["function_name"].lower()
        if name == "round":
            self._round(node, operands, types)
        elif len(operands) == 1:  # As `floor` would make a float of an integer.
            if places_of(types[0]) == 0:
                replace(node, dict(operands[0]))
        elif len(places := [p for p in map(places_of, types) if p is not None]) == 2:
            left, right = map(_Term, map(dict, operands), places)
            fractions = [self._fractions.get(id(operand)) for operand in operands]
            if name == "*":
                self._multiply(node, left, right, fractions)
            elif name == "/" or any(each.startswith("DECIMAL") for each in types):
                self._divide(node, left, right, fractions[0])

    def _multiply(
        self, node: Node, left: _Term, right: _Term, fractions: list[tuple[_Term, _Term] | None]
    ) -> None:
        """Divides last, so that `a / 3 * 3` is `a`."""
        (a, b), (c, d) = fractions[0] or (left, None), fractions[1] or (right, None)
        if (below := b.times(d) if b else d) and a.places + c.places <= PLACES:
            self._quotient(node, a.times(c), below)
        elif self.has_quotients and left.places + right.places > _MOST_PLACES:
            name = f"_levada_multiply_{left.places}_{right.places}"
            self._database.macro(f"{name}(a, b)", _product(left.places, right.places))
            replace(node, expression(f"{name}($1, $2)", left.node, right.node))

    def _divide(
        self, node: Node, left: _Term, right: _Term, fraction: tuple[_Term, _Term] | None
    ) -> None:
        factor = _reciprocal(self._query.number(right.node))
        if fraction and fraction[1].places + right.places <= PLACES:
            self._quotient(node, fraction[0], fraction[1].times(right))
        elif factor and left.places + factor.places <= _MOST_PLACES:
            replace(node, left.times(factor).node)
        else:
            self._quotient(node, left, right)

    def _quotient(self, node: Node, above: _Term, below: _Term) -> None:
        name = f"_levada_divide_{above.places}_{below.places}"
        self._database.macro(f"{name}(a, b)", _division(above.places, below.places))
        replace(node, expression(f"{name}($1, $2)", above.node, below.node))
        self._fractions[id(node)], self.has_quotients = (above, below), True

    def keep_whole(self, node: Node) -> None:
        """For a quotient that a query groups by, and must find again in the expressions."""
        self._fractions.pop(id(node), None)

    def _round(self, node: Node, operands: list[Node], types: list[str]) -> None:
        """The float that prints as 1.005 lies just below it, and rounds up all the same."""
        places = self._query.number(operands[-1]) if len(operands) == 2 else None
        if types[0] == "DOUBLE" and places is not None and places in range(1, _FLOAT_DIGITS):
            name, unit = f"_levada_round_{int(places)}", f"1e{int(places)}"
            down = f"floor(abs(x) * {unit})"
            self._database.macro(
                f"{name}(x)",
                f"CASE WHEN abs(x) * {unit} < 1e{_FLOAT_DIGITS} THEN sign(x) * "
                f"({down} + if(abs(x) >= ({down} + 0.5) / {unit}, 1, 0)) / {unit} "
                f"ELSE round(x, {int(places)}) END",
            )
            replace(node, expression(f"{name}($1)", dict(operands[0])))


def heed_guards(query: Query) -> None:
    """In `b <> 0 AND a / b > 1`, DuckDB would divide also where the other condition has decided."""
    for node in reversed(find(query.node, "CONJUNCTION")):
        guards = [c for c in node["children"] if not (_divides(c) or find(c, "SUBQUERY"))]
        decided = "false" if node["type"] == "CONJUNCTION_AND" else "true"
        for child, guard in product(filter(_divides, node["children"]), guards):
            guarded = f"CASE WHEN CAST($1 AS BOOLEAN) = {decided} THEN {decided} ELSE $2 END"
            replace(child, expression(guarded, deepcopy(guard), dict(child)))


def _divides(node: Node) -> bool:
    return any(call["function_name"] in ("/", "//", "%") for call in find(node, "FUNCTION"))


def _reciprocal(divisor: Decimal | None) -> _Term | None:
    """For a constant such as 100 or 8, by which every division ends after a few places."""
    if not divisor:
        return None
    factor = Context(prec=3).divide(1, divisor)
    if Context(prec=99).multiply(factor, divisor) != 1:
        return None
    text = format(factor, "f")
    return _Term(expression(text), len(text.partition(".")[2]))


def _division(above: int, below: int) -> str:
    """SQL for `a / b` with these places. What 38 digits cannot do at once is a long division."""
    places, common = max(PLACES, above), max(above, below)
    divisor, rest, done, parts = f"v[2]::DECIMAL(38,{below})", f"v[1]::DECIMAL(38,{common})", 0, []
    for step in (places // 2, places - places // 2, 0):
        digits = f"decimal_division({rest}, {divisor}, 0)::DECIMAL(38,0)"
        parts.append(f"{digits} * {Decimal(1).scaleb(-done):f}")
        rest, done = f"({rest} - {digits} * {divisor}) * {10**step}", done + step
    long = _unless_too_small(" + ".join(parts), "v[1]::DOUBLE / v[2]::DOUBLE", places)
    if max(above, below) >= PLACES:  # Naming each operand once keeps nested quotients small.
        return long
    room = 38 - places - below
    short = (
        f"decimal_division(a::DECIMAL({room + above},{above}), b::DECIMAL(38,{below}), {places})"
    )
    is_modest = f"abs(a::DECIMAL(38,{above})) < {10**room}"
    cannot_vanish = f"abs(b::DECIMAL(38,{below})) < {10 ** (places - above)}"
    return f"CASE WHEN {is_modest} AND {cannot_vanish} THEN {short} ELSE {long} END"


def _product(left: int, right: int) -> str:
    """SQL for `a * b` with these places. Only the product of their fractions is rounded."""
    places = max(PLACES, left, right)
    a, b = f"v[1]::DECIMAL(38,{left})", f"v[2]::DECIMAL(38,{right})"
    fractions = " * ".join(
        f"round({x} - trunc({x}), {PLACES})::DECIMAL(19,{PLACES})" for x in (a, b)
    )
    parts = (f"trunc({a}) * {b}", f"({a} - trunc({a})) * trunc({b})", fractions)
    exact = " + ".join(f"round({part}, {places})::DECIMAL(38,{places})" for part in parts)
    return _unless_too_small(exact, "v[1]::DOUBLE * v[2]::DOUBLE", places)


def _unless_too_small(exact: str, rough: str, places: int) -> str:
    """Both are in terms of the pair `v`. A cast fails for one row, where `error` defeats TRY."""
    vanishes = f"abs({rough}) > 0 AND abs({rough}) < 0.999999e-{places}"
    guard = f"if({vanishes}, '{TOO_SMALL}', 'true')::BOOLEAN"
    value = f"CASE WHEN {guard} THEN ({exact})::DECIMAL(38,{places}) END"
    return f"list_transform([row(a, b)], lambda v: {value})[1]"


def quotient_column(name: str, values: pa.Array) -> Column:
    """Without spare zeros. One that has not ended keeps the digits that floats and Excel hold."""
    scale = values.type.scale
    texts = native_text(values)
    is_open = pc.invert(pc.ends_with(texts, "0" * _SPARE_PLACES))
    digits = pc.utf8_ltrim(pc.replace_substring(texts, ".", ""), "-0")
    kept = pc.subtract(scale + _FLOAT_DIGITS, pc.binary_length(digits))
    kept = pc.max_element_wise(kept, _LEAST_PLACES, skip_nulls=False)
    for places in kept.filter(pc.and_(is_open, pc.less(kept, scale))).unique().to_pylist():
        chosen = pc.and_(is_open, pc.equal(kept, places))
        texts = where(chosen, texts, partial(_rounded, arrow=values.type, places=places))
    profile = Profile(frozenset({"number"}), {"point": (38 - scale, scale)})
    field = text_field(name, kind="decimal", profile=profile, quotient=True)
    return Column(field, pc.utf8_rtrim(pc.utf8_rtrim(texts, "0"), "."))


def _rounded(texts: pa.Array, arrow: pa.DataType, places: int) -> pa.Array:
    return native_text(pc.round(texts.cast(arrow), places, "half_towards_infinity"))
