"""Tells a row of numbers that name columns, as years do, from a record."""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.files.cell_kinds import is_value, kind_of, relation
from levada_toolkit.files.row import Block, Row
from levada_toolkit.strings import content


def years_in(block: Block, last: int) -> list[int]:
    """The rows that have a year in the `last` column, and another before it or else a word."""
    texts = block.texts(last)
    if b"1" not in (data := content(texts)) and b"2" not in data:
        return []
    sizes = pc.binary_length(texts)
    if not len(rows := pc.indices_nonzero(pc.equal(sizes, pa.scalar(4, sizes.type)))):
        return []
    years = pa.arange(1900, 2100).cast(pa.string())
    if len(rows := rows.filter(pc.is_in(texts.take(rows), years))) and last:
        before = block.texts(last - 1).take(rows).fill_null("A")
        rows = rows.filter(pc.or_(pc.is_in(before, years), pc.greater_equal(before, "A")))
    return list(rows[:1000].to_pylist())


def steps_of(row: Row) -> list[float]:
    """From each of its plain numbers to the next; none if it has other values."""
    values = [*filter(is_value, row.words)]
    numbers = [float(value) for value in values if value.replace(".", "", 1).isdecimal()]
    return [b - a for a, b in pairwise(numbers)] if len(numbers) == len(values) else []


def is_scale_among(row: Row, records: Sequence[Row], is_expected: bool, is_rare: bool) -> bool:
    """Whether its numbers make a series, as those of the records near it do not.

    A header `is_expected` below a title or a gap. A short series `is_rare` among few records.
    """
    steps, places = steps_of(row), [at for at, cell in row.filled.items() if is_value(cell)]
    is_even = len({round(step, 6) for step in steps}) == 1 < len(steps)
    near = [[each.filled[at] for at in places if at in each.filled] for each in records]
    if not any(near) or not places or min(steps, default=1) * max(steps, default=1) <= 0:
        return False
    if any(kind_of(row.filled[at]) != "year" for at in places):
        rises = (min(steps_of(each), default=0) > 0 for each in records)
        is_long = (is_even or len(steps) > 3) and steps[0] > 0
        return is_expected and is_long and len(records) > 2 and not any(rises)
    words = {at: cell for at, cell in row.filled.items() if at not in places}
    if row.common_share and all(_heads_values(at, cell, records) for at, cell in words.items()):
        return True
    if is_even:
        return sum(all(map(_is_near_year, cells)) for cells in near if cells) * 4 < len(near)
    columns = ([each.filled[at] for each in records if at in each.filled] for at in places)
    unlike = [bool(cells) and not any(map(_is_near_year, cells)) for cells in columns]
    is_marked = row.common_share > 0 or all(min(e.filled) < min(row.filled) for e in records)
    years = sum(kind_of(cell) == "year" for cells in near for cell in cells[-1:])
    if is_expected and is_marked and years * 4 < len(near):
        return True
    if is_rare or is_expected:
        return any(unlike) and (is_marked or (bool(steps) and max(map(abs, steps)) <= 10))
    return all(unlike) and is_marked and bool(steps)


def _heads_values(at: int, cell: str, records: Sequence[Row]) -> bool:
    return relation(cell, [each.filled[at] for each in records if at in each.filled]) == "names"


def _is_near_year(cell: str) -> bool:
    whole = cell.partition(".")[0]
    return len(whole) == 4 and "1500" <= whole <= "2500"
