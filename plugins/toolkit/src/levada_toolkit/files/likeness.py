"""How much likelier a row of words is a record than a row of names, by the records near it.

Each figure is a ratio of two chances: above 1 it speaks for a record, and below 1 for names.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from levada_toolkit.files.cell_kinds import kind_of
from levada_toolkit.files.name_words import name_words

# How often a name has each shape; see `_shape`.
_NAME_SHAPES = {"a": 0.5, "Aa": 0.25, "A": 0.1, "Aa Aa": 0.1, "Aa a": 0.1, "a a": 0.1, "x": 0.8}
_RARE_SHAPE, _SAME_STYLE = 0.01, 0.7


def is_named(cell: str) -> bool:
    """Whether it is short, and begins or ends with a word that columns are often named with."""
    if len(cell) < 2 or len(cell) > 40:
        return cell.isalpha() and len(cell) == 1
    return _has_name_word(cell)


@lru_cache(maxsize=1024)
def _has_name_word(cell: str) -> bool:
    if re.search(r", | (19|20)\d\d$|^no$", cell):
        return False  # As in a title, or an answer.
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())
    ends = {each for word in words[:1] + words[-1:] for each in (word, word.removesuffix("s"))}
    return len(words) < 5 and not ends.isdisjoint(name_words())


@lru_cache(maxsize=1024)
def _shape(cell: str) -> str:
    """ "Ana Silva" is "Aa Aa", "K-17" is "A-0", and any three words or more are alike."""
    shape = ""
    for char in cell:
        mark = "a" if char.islower() else "A" if char.isupper() else "x" if char.isalpha() else char
        mark = "0" if char.isdigit() else mark
        shape += mark * (mark != shape[-1:])
    return shape[0] + "  " if shape.count(" ") > 1 else shape


def fit(cell: str, column: Sequence[str], usual: float | None = None) -> float:
    """By its shape, its length and its being one of the column's few values."""
    shape, count, seen = _shape(cell[:60]), len(column), Counter(column)
    usual = usual or _NAME_SHAPES.get(shape, _RARE_SHAPE)
    alike = sum(times for other, times in seen.items() if _shape(other[:60]) == shape)
    odds = (alike + usual) / (count + 1) / usual
    if cell in seen:
        return odds * (40 if len(cell) > 1 else 1)
    odds *= (sum(times == 1 for times in seen.values()) + 1) / (count + 1)
    if len(seen) > 2 and len({len(other) for other in seen}) == 1:
        # Words agree in length by chance, and codes by rule.
        is_code = len(column[0]) > 1 and _shape(column[0][:60]) not in ("x", "a", "Aa")
        is_as_long = len(cell) == len(column[0])
        odds *= 4 ** (is_code and alike > 0) if is_as_long else 1 / len(seen) ** (1 + is_code)
    words = set(cell.split())
    is_kin = len(words) > 1 and alike and any(words.intersection(each.split()) for each in seen)
    return odds * (4 if is_kin else 1)


def are_unlike(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two runs of a column's cells have no shape in common."""
    shapes = [{_shape(cell[:60]) for cell in cells} for cells in (one, other)]
    return min(len(one), len(other)) > 1 and shapes[0].isdisjoint(shapes[1])


def leads_in_order(cell: str, column: Sequence[str]) -> bool:
    """Whether a column is sorted, and stays so with the cell on top."""
    cells = [each.casefold() for each in (cell, *column)]
    return len(set(cells)) > 5 and cells == sorted(cells)


def record_odds(cells: Mapping[int, str], records: Sequence[Mapping[int, str]]) -> float:
    """Of a row's cells, by column. Only those of text count."""
    odds, shapes, unnamed = 1.0, set[str](), 0
    for at, cell in cells.items():
        if kind_of(cell) != "text":
            continue
        column, shape = [record[at] for record in records if at in record], _shape(cell[:60])
        if column:
            # The names of one header share a style, so its second use says little.
            odds *= fit(cell, column, _SAME_STYLE if shape in shapes else None)
            odds *= 8 if leads_in_order(cell, column) else 1
        shapes.add(shape)
        if is_named(cell):
            odds *= min(sum(map(is_named, column)) / (len(column) + 1) / 0.55 + 0.03, 1)
        else:
            unnamed += bool(column)
    # Names in another language have none of the words, however many they are.
    return odds / (0.15 + 0.85 * 0.45**unnamed)
