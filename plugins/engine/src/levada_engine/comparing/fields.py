"""Pairs the fields of two ends, of which one may nest what the other has flattened."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from levada_engine.comparing.values import Comparison
from levada_toolkit.columns import Column, columns_of, empty_batch, match_name
from levada_toolkit.forms import SEPARATOR, children_of, is_expanded, simplified

Path = tuple[int, ...]  # A column's number, and that of each child on the way.


class _Node(NamedTuple):
    path: Path
    field: pa.Field
    is_leaf: bool


class Pair(NamedTuple):
    name: str
    paths: tuple[Path | None, Path | None]  # None for the end that lacks it.
    comparison: Comparison

    def values(self, batch: pa.RecordBatch, end: int) -> pa.Array:
        if (path := self.paths[end]) is None:
            return pa.nulls(len(batch))
        column = simplified(Column(batch.schema.field(path[0]), batch.column(path[0])))
        for number in path[1:]:
            column = simplified(children_of(column)[number])
        return self.comparison.values(column)


def _nodes(columns: Sequence[Column], name: str = "", at: Path = ()) -> Iterator[tuple[str, _Node]]:
    for number, column in enumerate(map(simplified, columns)):
        own, children = name + column.field.name.strip(), children_of(column)
        yield own, _Node((*at, number), column.field, not children)
        yield from _nodes(children, own + SEPARATOR, (*at, number))


def _by_name(schema: pa.Schema) -> dict[str, _Node]:
    found: dict[str, _Node] = {}
    nodes = _nodes(columns_of(empty_batch(schema)))
    for name, node in sorted(nodes, key=lambda each: len(each[1].path)):
        while name in found:
            name += "_2"
        found[name] = node
    return found


def pairs_of(source: pa.Schema, target: pa.Schema, named: Sequence[str]) -> list[Pair]:
    """Each value lies in one pair. An object is one value if an end holds it so, or if both
    hold it as JSON and none of its fields is `named`."""
    left, right = _by_name(source), _by_name(target)
    unmatched = [name for name in right if name not in left]
    partners = {name: name if name in right else match_name(name, unmatched) for name in left}
    for name in [name for name in left if partners[name] is None]:
        partners[name] = _renamed(name, left, [n for n in unmatched if n not in partners.values()])
    both = [(name, node, right.get(partners[name] or "")) for name, node in left.items()]
    only_right = right.keys() - partners.values()
    covered: tuple[set[Path], set[Path]] = set(), set()
    found = []
    for name, *ends in [*both, *((n, None, right[n]) for n in right if n in only_right)]:
        nodes = [
            None if not node or _lies_in(node.path, done) else node
            for node, done in zip(ends, covered, strict=True)
        ]
        present = [node for node in nodes if node]
        is_json = len(present) == 2 and all(is_expanded(node.field) for node in present)
        is_opened = any(each.startswith(name + SEPARATOR) for each in named)
        if (is_json and not is_opened) or any(node.is_leaf for node in present):
            for node, done in zip(nodes, covered, strict=True):
                done.update([node.path] if node else ())
            first, second = (node.path if node else None for node in nodes)
            comparison = Comparison(present[0].field, present[-1].field)
            found.append(Pair(name, (first, second), comparison))
    return found


def _renamed(name: str, names: Iterable[str], unmatched: list[str]) -> str | None:
    """As a writer calls a field that has no name, or one that differs from another only in case."""
    is_twin = sum(each.casefold() == name.casefold() for each in names) > 1
    pattern = rf"(?i){re.escape(name) or 'column'}_\d+"
    return next((n for n in unmatched if (is_twin or not name) and re.fullmatch(pattern, n)), None)


def _lies_in(path: Path, covered: set[Path]) -> bool:
    return any(path[:depth] in covered for depth in range(1, len(path) + 1))
