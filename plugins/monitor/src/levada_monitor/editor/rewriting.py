"""Writes a changed job over its file's text, in which whatever has not changed stays as it is."""

from contextlib import suppress
from itertools import pairwise
from textwrap import indent
from typing import Any

import yaml

from levada.errors import JobError
from levada_engine import parse, to_yaml
from levada_monitor.editor.comments import with_comments


def rewritten(old: str, data: dict[str, Any]) -> str:
    """A text is taken only if it reads back as `data`, which one with a changed anchor may not."""
    before = parse(old)
    if _same(before, data):
        return old
    for attempt in (_patched, _laid_out):
        with suppress(JobError, yaml.YAMLError):
            if _same(parse(text := attempt(old.removesuffix("\n") + "\n", before, data)), data):
                return text
    return to_yaml(data)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return one is other or to_yaml(one) == to_yaml(other)


def _composed(text: str) -> Any:
    """Of a part of a file, whose aliases may name anchors outside it."""

    class Loader(yaml.BaseLoader):
        def compose_node(self, parent: Any, index: Any) -> Any:
            if self.check_event(yaml.AliasEvent):
                event = self.get_event()  # type: ignore[no-untyped-call]
                return yaml.ScalarNode("", "", event.start_mark, event.end_mark)
            return super().compose_node(parent, index)

    return yaml.compose(text, Loader)


def _laid_out(text: str, _: Any, after: Any, column: int = 0) -> str:
    new = to_yaml(after, blocks=True)
    with suppress(yaml.YAMLError):
        new = with_comments(new, text)
    return indent(new, " " * column)


def _patched(text: str, before: Any, after: Any) -> str:
    """`text` is whole lines that spell `before`, a block of names or a list."""
    node, lines = _composed(text), [f"{line}\n" for line in text.split("\n")[:-1]]
    is_list = isinstance(node, yaml.SequenceNode)
    firsts = [(entry if is_list else entry[0]).start_mark for entry in node.value]
    column = node.start_mark.column if is_list else firsts[0].column
    starts = [mark.line for mark in firsts]
    while is_list and any(lines[n][column : column + 1] != "-" for n in starts if n):
        starts = [n - (n and lines[n][column : column + 1] != "-") for n in starts]
    if node.flow_style:
        return _laid_out(text, before, after, column)
    # The comments at the top and at the end are the whole's; others are those of what follows.
    edges = [starts[0], *(_above(lines, n, column) for n in [*starts[1:], len(lines)])]
    edges[0] = _above(lines, starts[0], column) if column else starts[0]
    parts = ["".join(lines[start:end]) for start, end in pairwise(edges)]
    if is_list:
        new = _items(parts, before, after, column)
    else:
        named = {key.value: part for (key, _), part in zip(node.value, parts, strict=True)}
        new = _entries(named, before, after, column)
    return "".join([*lines[: edges[0]], *new, *lines[edges[-1] :]])


def _above(lines: list[str], line: int, column: int) -> int:
    """Where the comments and blank lines before a line begin. Deeper ones may be a value's text."""
    while line and ((text := lines[line - 1]) == "\n" or text[: column + 1].strip()[:1] == "#"):
        line -= 1
    return line


def _is_block(node: Any, after: Any) -> bool:
    kind = yaml.MappingNode if isinstance(after, dict) else yaml.SequenceNode
    return (
        isinstance(after, dict | list)
        and bool(after)
        and (isinstance(node, kind) and not node.flow_style)
    )


def _entries(parts: dict[str, str], before: Any, after: Any, column: int) -> list[str]:
    new = []
    for key in dict.fromkeys([*parts, *after]):
        part = parts.get(key, "")
        if (key in before and key in after and _same(before[key], after[key])) or key == "<<":
            new.append(part)
        elif key in after:
            name, value = _composed(part).value[0] if part else (None, None)
            if name and _is_block(value, after[key]):
                *head, rest = part.split("\n", name.end_mark.line + 1)
                new.append("\n".join([*head, _patched(rest, before[key], after[key])]))
            else:
                new.append(_anew(part, {key: after[key]}, column))
    return new


def _anew(part: str, after: Any, column: int) -> str:
    gap = part[: len(part) - len(part.lstrip("\n"))]
    return gap + _laid_out(part, None, after, column)


def _items(parts: list[str], before: list[Any], after: list[Any], column: int) -> list[str]:
    new, free = [], list(range(len(before)))
    for item in after:
        if (index := max(free, key=lambda n: _likeness(before[n], item), default=None)) is None or (
            len(before) != len(after) and not _likeness(before[index], item)
        ):
            new.append(_anew("", [item], column))
            continue
        free.remove(index)
        part, listed = parts[index], _composed(parts[index])
        if _same(before[index], item):
            new.append(part)
        elif isinstance(item, dict) and _is_block(listed.value[0], item):
            # Without its dash the item is a block like any other; the dash goes on its first line.
            dash = listed.start_mark.index
            rest = part[dash + 1 :]
            bare = part[: dash - column] + rest[1:] if rest[0] == "\n" else f"{part[:dash]} {rest}"
            text = _patched(bare, before[index], item)
            first = _composed(text).start_mark
            dash = first.index - first.column + column
            new.append(f"{text[:dash]}-{text[dash + 1 :]}")
        else:
            new.append(_anew(part, [item], column))
    return new


def _likeness(one: Any, other: Any) -> int:
    if isinstance(one, dict) and isinstance(other, dict):
        return sum(key in other and _same(value, other[key]) for key, value in one.items())
    return _same(one, other)
