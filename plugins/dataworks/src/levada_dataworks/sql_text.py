"""Puts variables into a script's SQL so that no value can change the statement's structure."""

import re
from collections.abc import Sequence

from levada.errors import JobError
from levada_dataworks.variables import PLACEHOLDER
from levada_toolkit.text import Value

_NUMBER = r"-?[0-9]+(\.[0-9]+)?"
_LITERAL = rf"({_NUMBER}|'([^'\\]|'')*')"
_LITERALS = re.compile(rf"{_LITERAL}( *, *{_LITERAL})*")
_NAME = rf"(\w|{PLACEHOLDER})+"
_NAMES = re.compile(rf"{_NAME}((\.| *, *){_NAME})*")
_BEFORE_VALUE = re.compile(r"(?i)([=<>]|\b(like|between)|\bbetween\s+\S+\s+and|\bin\s*\()\s*$")
# The last of these is still open if it reaches the end of the text.
_QUOTED = r"""{}|`[^`]*`?|--[^\n]*|/\*.*?(?:\*/|\Z)"""
_STANDARD = re.compile(
    _QUOTED.format(r"""\b[eE]'(?:[^'\\]|\\.)*'?|'[^']*'?|"[^"]*"?|(\$\w*\$).*?(?:\1|\Z)"""), re.S
)
_MYSQL = re.compile(_QUOTED.format(r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|#[^\n]*"""), re.S)


def statement(parts: Sequence[str | Value], dialect: str) -> str:
    """A variable that is the whole text is the SQL itself, as in a mapping."""
    if len(parts) == 1:
        return parts[0] if isinstance(parts[0], str) else parts[0].text
    quoted, text = _MYSQL if dialect == "mysql" else _STANDARD, ""
    for part in parts:
        if isinstance(part, Value):
            opened = [m[0] for m in quoted.finditer(text + "\0") if m[0].endswith("\0")]
            part = (
                _inside(opened[0], part.text, dialect)
                if opened
                else _unquoted_value(text, part.text)
            )
        text += part
    # The engine binds a time that stands outside quotes, and a part of a name cannot be bound.
    mark, fold = ("`", str) if dialect == "mysql" else ('"', str.lower)

    def name(token: re.Match[str]) -> str:
        dated = re.fullmatch(_NAME, token[0]) and re.search(PLACEHOLDER, token[0])
        return f"{mark}{fold(token[0])}{mark}" if dated and len(token[0]) > 1 else token[0]

    return re.sub(f"{quoted.pattern}|{_NAME}", name, text, flags=re.DOTALL)


def _inside(opened: str, value: str, dialect: str) -> str:
    if opened.startswith(("--", "/*", "#")):
        return ""
    mark = opened.lstrip("eE")[0]
    # Whether a backslash escapes depends on the server's settings, or on an E before the quote.
    risky = "\\" in value and (dialect == "mysql" or opened[0] in "eE")
    if risky or (mark == "$" and "$" in value):
        raise JobError("a variable in this SQL string cannot hold a backslash or a dollar quote.")
    return value if mark == "$" else value.replace(mark, mark * 2)


def _unquoted_value(before: str, value: str) -> str:
    if _LITERALS.fullmatch(value):
        return f" {value}" if before.endswith("-") else value
    if _BEFORE_VALUE.search(before) and not re.search(rf"\\|{PLACEHOLDER}", value):
        return "'{}'".format(value.replace("'", "''"))
    if _NAMES.fullmatch(value):
        return value
    raise JobError(
        f'a variable outside quotes must be a number, a quoted text or a name; found "{value}". '
        "Put quotes around it in the script, or let it be the whole of this setting."
    )
