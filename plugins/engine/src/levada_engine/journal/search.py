"""Searches rejects for text."""

import re

_SEARCHED = ("step", '"table"', "position", "reason", "raw")


def search_for(text: str) -> tuple[str, str]:
    """A test for `text` in any case. LIKE is the faster, but knows the cases of ASCII only."""
    if text.isascii():
        test, pattern = r"{} LIKE ?4 ESCAPE '\'", "%" + re.sub(r"[%_\\]", r"\\\g<0>", text) + "%"
    else:
        test, pattern = "{} GLOB ?4", f"*{''.join(map(_in_any_case, text))}*"
    return " OR ".join(map(test.format, _SEARCHED)), pattern


def _in_any_case(character: str) -> str:
    other = character.swapcase()
    is_special = character in "*?[" or (other != character and len(other) == 1)
    return f"[{character}{other}]" if is_special else character
