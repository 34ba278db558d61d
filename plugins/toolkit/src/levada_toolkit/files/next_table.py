"""Tells the start of another table from a record, by the rows on both of its sides."""

from levada_toolkit.files.cell_kinds import kind_of
from levada_toolkit.files.likeness import are_unlike, is_named, record_odds
from levada_toolkit.header import Row, names_of_values

_LEADING = 8  # The columns that are compared.


def is_header(row: Row, above: list[Row], below: list[Row]) -> bool:
    """Whether a row of words is unlike the records on both of its sides."""
    cells, among_values, odds = dict(zip(row.filled, row.words, strict=False)), set[str](), 0.0
    for side in (above, below):
        own = [word for word in names_of_values([row, *side], 0) if not word[0].isdecimal()]
        among_values.update(own)
        odds = max(
            odds, odds_among({at: cell for at, cell in cells.items() if cell not in own}, side)
        )
    if row.apart and (among_values or len(cells) > max(len(each.filled) for each in above) + 1):
        return True
    if row.named_share == 1 and any(len(word) > 2 for word in among_values):
        return True
    signs = 1.5 * len(among_values) + sum(map(is_named, among_values)) + 2 * row.apart
    if len(set(row.words)) * 2 <= len(cells) or odds >= 0.2 * 10**signs:
        return False
    changes = len(below) > 1 and any(map(set.isdisjoint, _kinds(above), _kinds(below)))
    sides = ([[e.filled[at] for e in s if at in e.filled] for s in (above, below)] for at in cells)
    changes |= odds < 0.02 * 10**signs and any(are_unlike(*each) for each in sides)
    return changes or odds < 0.002 * 10**signs


def _kinds(rows: list[Row]) -> list[set[str]]:
    return [{kind_of(row.filled.get(at, "-")) for row in rows} for at in range(_LEADING)]


def odds_among(cells: dict[int, str], records: list[Row]) -> float:
    return record_odds(cells, [record.filled for record in records])


def starts_other_shape(header: Row, above: list[Row], below: list[Row]) -> bool:
    """Whether the rows below fill columns without a name, or others after a gap."""
    row = below[0]
    if len(above) < 2 or len(below) < 3:
        return False
    full = set.intersection(*(set(each.filled) for each in below))
    added = full.difference(header.filled, *(each.filled for each in above))
    if added and (len(added) > 1 or row.apart or not row.has_values):
        return True
    lost = set.intersection(*(set(each.filled) for each in above))
    lost = lost.difference(*(each.filled for each in below))
    changed = (a | b for a, b in zip(_kinds(above), _kinds(below), strict=True) if a.isdisjoint(b))
    return row.apart and bool(lost) and any({"text", "number"} == kinds for kinds in changed)
