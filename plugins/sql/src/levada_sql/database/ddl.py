"""Takes apart the CREATE statements in which some engines keep their catalogue."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import takewhile

from levada_toolkit.patterns import lazy

_NAMES = r'"(?:[^"]|"")*"|`(?:[^`]|``)*`'
_TEXT = r"'(?:[^']|'')*'"
_REST = r"--[^\n]*|/\*.*?(?:\*/|\Z)|[\w$]+|\s+|."
STANDARD = lazy(rf"{_NAMES}|{_TEXT}|{_REST}", re.DOTALL)
BRACKETED = lazy(rf"{_NAMES}|\[[^\]]*\]|{_TEXT}|{_REST}", re.DOTALL)
ESCAPED = lazy(rf"{_NAMES}|'(?:[^'\\]|''|\\.)*'|{_REST}", re.DOTALL)
_DEPTHS = {"(": 1, "[": 1, ")": -1, "]": -1}


def terms(sql: str, dialect: re.Pattern[str] = STANDARD) -> list[str]:
    """Its words, without comments. What is in brackets, or touches a quote, stays in one."""
    found, depth, is_apart = [""], 0, True
    for token in dialect.findall(sql):
        if token.isspace() or token.startswith(("--", "/*")):
            found[-1] += " " * bool(depth)
            is_apart = True
            continue
        last = found[-1][-1:]
        is_word = token[0] in '"`[' or token[0].isalnum() or token[0] == "_"
        parts = token in "(," or last == "," or (last in ")\"`]'" and is_word)
        if not depth and (is_apart or parts or token[0] in '"`'):
            found.append("")
        found[-1] += token
        depth += _DEPTHS.get(token, 0)
        is_apart = False
    return found[1:]


def items(group: str, dialect: re.Pattern[str] = STANDARD) -> list[list[str]]:
    """The terms of each item of a list in brackets."""
    found: list[list[str]] = [[]]
    for term in terms(group[1 : group.rindex(")")], dialect):
        if term == ",":
            found.append([])
        else:
            found[-1].append(term)
    return found


def first_group(words: Sequence[str]) -> int:
    return next(place for place, word in enumerate(words) if word.startswith("("))


def clauses(creation: str, dialect: re.Pattern[str] = STANDARD) -> list[list[str]]:
    """The columns and constraints of a CREATE TABLE."""
    words = terms(creation, dialect)
    return items(words[first_group(words)], dialect)


def after(words: Sequence[str], keyword: str, until: Container[str] = ()) -> Iterator[list[str]]:
    """What follows each use of a keyword, up to one of those."""
    for place, word in enumerate(words):
        if word.upper() == keyword and (rest := words[place + 1 :]):
            yield [rest[0], *takewhile(lambda each: each.upper() not in until, rest[1:])]


def joined(words: Sequence[str]) -> str:
    """A function's name has to touch its bracket."""
    return "".join(" " * (not word.startswith("(")) + word for word in words).strip()


def unquoted(name: str) -> str:
    if name[0] in "\"`'":
        return name[1:-1].replace(name[0] * 2, name[0])
    return name[1:-1] if name[0] == "[" else name


def mentions(sql: str, names: Container[str]) -> bool:
    """Whether it may use one of these names, which are in lower case."""
    tokens = (token for token in BRACKETED.findall(sql) if token[0] != "'")
    return any(unquoted(token).lower() in names for token in tokens)
