"""Reads the form's boxes of several lines. A secret in one arrives as typed, or is refused."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from levada.errors import JobError
from levada_engine import parse
from levada_monitor.masking import with_texts
from levada_toolkit.secrets import is_secret_name

# In a box these are text, not a tag, an anchor or a comment. The parser gets stand-ins.
_SIGNS, _STAND_INS = "!&*@%`#", "".join(map(chr, range(0x10FFF0, 0x10FFF7)))
_SIGN = re.compile(r"[!&*@%`]|(?<=\S)#|(?<=\S )#(?=\S)")
_DISGUISE, _REVEAL = str.maketrans(_SIGNS, _STAND_INS), str.maketrans(_STAND_INS, _SIGNS)
_PAIR = re.compile(r"""( *(?:- +)*)((["']?)(\w[\w .\[\]-]*?)\3) *:([ \t]*)(\S.*)""")
_WHOLE_YAML = re.compile(r"""(\{.*\}|\[.*\]|"([^"\\]|\\.)*"|'([^']|'')*'|true|false|null) *""")
_OPENING = re.compile(r"[{\[].*|[|>][-+\d]* *")
_CLEAR_END = re.compile(r"(?m)$|,\s+[^\s\]}]| *[\]}]")  # Of a value without quotes.


def pairs_in(text: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        name, colon, value = line.partition(":")
        if ": " in line and not is_secret_name(name.strip()):  # A name may have a colon.
            name, colon, value = line.partition(": ")
        if line.strip() and not (colon and name.strip()):
            raise JobError(f"line {number} needs a name, a colon and a value.")
        if is_secret_name(name.strip()) and value.strip() != value.lstrip():
            raise JobError(f"line {number} ends in a space, which would be lost. Remove it.")
        if colon:
            yield name.strip(), value.strip()


def from_box(text: str) -> Any:
    """YAML or JSON, except that a secret is the rest of its line, whatever signs it has."""
    lines, source = text.split("\n"), ""
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        pair = _PAIR.fullmatch(line)
        if pair and is_secret_name(pair[4]) and _is_bare(pair, following):
            head = f"{pair[1]}{pair[2]}: "
            if _awaits_value(source + head):
                if line != line.rstrip():
                    raise _unclear(source.count("\n"), "ends in a space")
                line = head + "'" + pair[6].replace("'", "''") + "'"
        source += _SIGN.sub(lambda sign: sign[0].translate(_DISGUISE), line) + "\n"
    data = parse(source := source[:-1])
    _refuse_unclear(yaml.compose(source, yaml.BaseLoader), source)
    return _revealed(data)


def _is_bare(pair: re.Match[str], following: str) -> bool:
    goes_on = _OPENING.fullmatch(pair[6]) and following.startswith(" " * (len(pair[1]) + 1))
    is_item = "-" in pair[1] and not pair[5]  # Such as `- key:1`.
    return not (goes_on or is_item or _WHOLE_YAML.fullmatch(pair[6]))


def _awaits_value(source: str) -> bool:
    """Whether its last name is a block's, and not within brackets, quotes or a longer text."""
    with suppress(yaml.YAMLError, RecursionError):
        events = yaml.parse(f"{source}x", yaml.BaseLoader)
        last = [event for event in events if isinstance(event, yaml.ScalarEvent)][-1]
        return bool(last.value == "x")
    return False


def _refuse_unclear(node: Any, source: str, is_secret: bool = False) -> None:
    """Finds the secrets that YAML has read, and may have taken a part of for its own syntax."""
    if isinstance(node, yaml.MappingNode):
        has_secret = is_secret or any(is_secret_name(_revealed(k.value)) for k, _ in node.value)
        for key, value in node.value:
            if has_secret and node.flow_style and value.value == "" and not value.style:
                raise _unclear(key.start_mark.line, "has a comma or braces")
            _refuse_unclear(value, source, is_secret_name(_revealed(key.value)))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            if is_secret and node.flow_style and not getattr(item, "style", None):
                raise _unclear(item.start_mark.line, "is in brackets")
            _refuse_unclear(item, source, is_secret)
    elif is_secret and (why := _doubt_about(node, source)):
        raise _unclear(node.start_mark.line, why)


def _doubt_about(secret: Any, source: str) -> str | None:
    start, end = secret.start_mark, secret.end_mark
    written, rest = source[start.index : end.index], source[end.index :]
    if secret.style == '"' and "\\" in written and not source.lstrip().startswith(("{", "[")):
        return "has a backslash within double quotes"  # In JSON, an escape is meant.
    if secret.style or written in ("true", "false", "null"):
        return None
    if not written and rest.lstrip().startswith("#"):
        return "looks like a comment"
    return None if start.line == end.line and _CLEAR_END.match(rest) else "has no clear end"


def _unclear(line: int, why: str) -> JobError:
    return JobError(f"the secret in line {line + 1} {why}. Put it in single quotes.")


def _revealed(data: Any) -> Any:
    if isinstance(data, dict):
        return {_revealed(key): _revealed(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_revealed, data))
    return with_texts(data, lambda _, text: text.translate(_REVEAL))
