"""Tells a cover sheet from a table, for a workbook of which no sheet is chosen."""

import re
from itertools import islice
from typing import Literal

from levada_excel.body import rows_at
from levada_excel.sheet import Sheet, is_blank
from levada_toolkit.header import names_of_values

_MOST_ROWS = 40
_COVER_NAME = re.compile(
    r"(?i)(cover|title|front)( ?(page|sheet))?|read ?me|about|info(rmation)?|intro(duction)?"
    r"|instructions|(table of )?contents|notes|metadata|deckblatt|capa|portada"
)


def role_of(sheet: Sheet, title: str) -> Literal["cover", "table", "either"]:
    """An empty sheet counts as a cover."""
    filled = (at for at, cells in enumerate(sheet.rows) if not all(map(is_blank, cells)))
    rows = rows_at(sheet, list(islice(filled, _MOST_ROWS + 1)), slice(None))
    if sheet.as_written or not rows:
        return "table" if sheet.as_written else "cover"
    if len(rows) > _MOST_ROWS or any(len(row.filled) > 2 and not row.is_remark for row in rows):
        return "table"
    for index, row in enumerate(rows[:-1]):
        is_wide = len(row.filled) == max(len(below.filled) for below in rows[index:])
        has_signs = row.common_share > 0.5 or names_of_values(rows, index)
        if is_wide and has_signs and not (row.is_remark or row.is_title or row.has_values):
            return "either" if index and len(row.filled) == 1 else "table"
    top, is_named = rows[0], _COVER_NAME.fullmatch(title.strip()) is not None
    if len(top.filled) > 1 and not top.is_remark:
        return "either" if is_named else "table"
    is_phrase = " " in top.words[0] and not top.common_share
    is_worded = any(row.is_title or row.is_remark for row in rows)
    signs = is_named + is_worded + is_phrase + any(row.apart for row in rows)
    return "cover" if signs > 1 or (is_named and len(rows) == 1) else "either" if signs else "table"
