"""Carries a job file's comments over to its new text, each with the option that it stood by."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import yaml

Place = tuple[Any, ...]


def with_comments(new: str, old: str) -> str:
    """The comments of an option that is gone go with it."""
    first_on_line: dict[int, Place] = {}
    old_places = dict(_places(yaml.compose(old, yaml.BaseLoader)))
    for place, line in old_places.items():
        first_on_line.setdefault(line, place)
    new_lines = dict(_places(yaml.compose(new, yaml.BaseLoader)))
    lines = new.removesuffix("\n").split("\n")
    above: dict[int, list[str]] = defaultdict(list)
    top = min(first_on_line, default=0)
    for line, comment, alone in _comments(old):
        anchor = min((n for n in first_on_line if n >= line), default=None)
        anchor = anchor if alone else max((n for n in first_on_line if n <= line), default=top)
        if line < top or anchor is None:
            above[0 if line < top else len(lines)].append(comment)
        elif (target := new_lines.get(first_on_line[anchor])) is not None:
            if not alone and _takes_comment(lines[target]):
                lines[target] += f"  {comment}"
            else:
                indent = len(lines[target]) - len(lines[target].lstrip())
                above[target].append(" " * indent + comment)
    merged = [text for n, line in enumerate([*lines, ""]) for text in (*above[n], line)]
    return "\n".join(merged)


def _takes_comment(line: str) -> bool:
    """False if a value may go on in the next line."""
    try:
        yaml.compose(line, yaml.BaseLoader)
    except yaml.YAMLError:
        return False
    return len(line) < 900 and "  #" not in line


def _places(node: Any, place: Place = ()) -> Iterator[tuple[Place, int]]:
    """The line of each key and item. Endpoints and fields are known by name, as they may move."""
    if isinstance(node, yaml.MappingNode):
        inner = [(key.value, key, value) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        inner = [(_label(item) or index, item, item) for index, item in enumerate(node.value)]
    else:
        inner = []
    for label, start, value in inner:
        yield (*place, label), start.start_mark.line
        yield from _places(value, (*place, label))


def _label(item: Any) -> str | None:
    keys = {k.value: v.value for k, v in item.value} if isinstance(item, yaml.MappingNode) else {}
    is_step = keys.keys() & {"read", "transform", "write"}
    label = None if is_step else keys.get("table") or keys.get("name")
    return label if isinstance(label, str) else None


def _comments(text: str) -> Iterator[tuple[int, str, bool]]:
    """The line and text of each, and whether it has the line to itself."""
    end = 0
    tokens: Iterator[Any] = yaml.scan(text, yaml.BaseLoader)
    for token in tokens:
        start = token.start_mark.index
        if getattr(token, "style", None) in ("|", ">"):  # Its first line may end in a comment.
            start = text.find("\n", start)
        while (sign := text.find("#", end, start)) >= 0:
            end = len(text) if (stop := text.find("\n", sign)) < 0 else stop
            before = text[text.rfind("\n", 0, sign) + 1 : sign]
            yield text.count("\n", 0, sign), text[sign:end].rstrip(), not before.strip()
        end = max(end, token.end_mark.index)
