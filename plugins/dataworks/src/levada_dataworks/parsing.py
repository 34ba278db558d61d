"""A script's JSON, with comments and trailing commas, and with the line of every key."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import rapidjson

from levada.errors import JobError
from levada_toolkit.text import Text

# The parser knows neither `#` comments, nor line breaks in strings, nor variables outside them.
_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]++|\\.)*+")|//[^\n]*|/\*.*?(?:\*/|\Z)|(?P<comment>#[^\n]*)'
    r"|(?P<variable>\$\{[^}\n]*\}|\$\[[^\]\n]*\]|\$\w+)|(?P<colon>:)",
    re.DOTALL,
)
_CONTROL = re.compile(r"[\0-\x1f]")


class _Pairs(list[tuple[str, Any]]):
    pass


class _Decoder(rapidjson.Decoder):
    def start_object(self) -> _Pairs:
        return _Pairs()


def _decode(text: str) -> Any:
    lenient = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
    return _Decoder(number_mode=rapidjson.NM_DECIMAL, parse_mode=lenient)(text)


def parse(text: str, name: str, value_of: Callable[[str], str | None]) -> Any:
    """`value_of` gives the text for a variable outside quotes, or None to leave it for later."""
    lines: list[int] = []  # Of each colon, and so of each key.
    line = seen = 0

    def plain(token: re.Match[str]) -> str:
        nonlocal line, seen
        line, seen = line + text.count("\n", seen, token.start()), token.start()
        if token["colon"]:
            lines.append(line + 1)
        if token["variable"]:
            return _as_json(token[0], value_of(token[0]))
        if token["string"]:
            escaped = _CONTROL.sub(lambda char: f"\\u{ord(char[0]):04x}", token[0])
            return escaped + "\n" * token[0].count("\n")
        return "" if token["comment"] else token[0]

    standard = _TOKEN.sub(plain, text)
    try:
        return _placed(_decode(standard), name, iter(lines))
    except RecursionError:
        raise JobError(f"{name} is nested too deeply.") from None
    except ValueError as error:
        found = re.search(r"offset (\d+): (.*)", str(error))
        line = standard.encode(errors="replace")[: int(found[1]) if found else 0].count(b"\n") + 1
        raise JobError(
            f"{name}, line {line}: not valid JSON. {found[2] if found else ''}"
        ) from None


def _as_json(variable: str, value: str | None) -> str:
    """Values of JSON, one or several, stay as they are; anything else is one string."""
    if value and not re.search(r"[\[\]{}/\n]", re.sub(r'"(?:[^"\\]|\\.)*"', "", value.strip("[]"))):
        try:
            _decode(f"[{value}]")
            return value
        except ValueError:
            pass
    return str(rapidjson.dumps(variable))


def _placed(data: Any, name: str, lines: Iterator[int]) -> Any:
    if not isinstance(data, _Pairs):
        return [_placed(item, name, lines) for item in data] if isinstance(data, list) else data
    block: dict[str, Any] = {}
    for key, value in data:
        place = f"{name}, line {next(lines, 1)}"
        placed = _placed(value, name, lines)
        if block.setdefault(Text.of(key, place=place), placed) != placed:
            raise JobError(f'{place}: "{key}" is given twice, with different values.')
    return block
