"""Searches rejects for text."""

import json
import re

_SEARCHED = ("step", '"table"', "position", "reason", "raw")


def search_for(text: str, first: int) -> tuple[str, list[str]]:
    """A test for `text` in any case, and its parameters, which are numbered from `first`.

    LIKE is the faster, but knows the cases of ASCII only.
    """
    tests, patterns = list[str](), list[str]()
    for number, spelling in enumerate(_spellings(text), first):
        if spelling.isascii():
            test = r"{} LIKE ?{} ESCAPE '\'"
            patterns.append("%" + re.sub(r"[%_\\]", r"\\\g<0>", spelling) + "%")
        else:
            test = "{} GLOB ?{}"
            patterns.append(f"*{''.join(map(_in_any_case, spelling))}*")
        tests += [test.format(column, number) for column in (("raw",) if tests else _SEARCHED)]
    return " OR ".join(tests), patterns


def _spellings(text: str) -> list[str]:
    """The text, and how a raw record of JSON or CSV may hold it."""
    cases = (text, text.lower(), text.upper(), text.title())
    escaped = [json.dumps(text, ensure_ascii=False), *map(json.dumps, cases)]
    escaped += [each.replace("/", "\\/") for each in escaped]
    compact = re.sub(r'(?<=":) +|(?<=,) +(?=")', "", text)
    found = [*(each[1:-1] for each in escaped), text.replace('"', '""'), compact]
    return [text, *sorted({each.lower() for each in found} - {text.lower()})]


def _in_any_case(character: str) -> str:
    other = character.swapcase()
    is_special = character in "*?[" or (other != character and len(other) == 1)
    return f"[{character}{other}]" if is_special else character
