"""The records of XLSB parts, for what calamine does not tell."""

import re
from collections.abc import Callable, Iterator, Sequence

from levada_excel.sheet_xml import Place

ROW = 0
_TEXT_FORMULA, _NUMBER_FORMULA, _OTHER_FORMULAS, _CALCULATION = 8, 9, (10, 11), 157
# May err only by finding too much: a formula whose result is 0 or empty text.
_BLANK_FORMULA = re.compile(rb"(?s)\x09..?..\0\0.{4}\0{8}|\x08..?..\0\0.{4}\0{4}")


def records(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0

    def number() -> int:
        nonlocal at
        byte, at = data[at], at + 1
        return byte if byte < 128 else byte - 128 + (number() << 7)

    while at < len(data):
        kind, size = number(), number()
        yield kind, data[at : at + size]
        at += size


def uncalculated_in(book: bytes, sheets: Callable[[], Sequence[bytes]]) -> list[list[Place]]:
    """For each sheet, the cells of formulas that no program has calculated.

    Libraries store 0 for them, and ask for a calculation on loading or name no calculation engine.
    """
    settings = next((body for kind, body in records(book) if kind == _CALCULATION), b"")
    is_asked = bool(settings[24:] and settings[24] & 1)
    if any(settings[:4]) and not is_asked:
        return []
    if not any(map(_BLANK_FORMULA.search, parts := sheets())):
        return []
    found = [list[Place]() for _ in parts]
    for cells, part in zip(found, parts, strict=True):
        row = 0
        for kind, body in records(part):
            if kind == ROW:
                row = int.from_bytes(body[:4], "little")
            elif kind in (_TEXT_FORMULA, _NUMBER_FORMULA, *_OTHER_FORMULAS):
                is_zero = kind == _NUMBER_FORMULA and not any(body[8:16])
                is_empty = kind == _TEXT_FORMULA and not any(body[8:12])
                if is_zero or (is_empty and not is_asked):
                    cells.append((row, int.from_bytes(body[:4], "little")))
                elif not is_asked:
                    return []
    return found
