"""Points out what was read as it stands, but may not be what the user takes it for.

A remark names cells and never quotes them, since the journal keeps it.
"""

from collections.abc import Iterator

import pyarrow as pa

from levada_excel.cells import Converted, is_text
from levada_excel.region import Region
from levada_toolkit.columns import Meta, Profile
from levada_toolkit.settle import inspect
from levada_toolkit.table_reader import letters_of


def text_cells(region: Region, columns: dict[int, Converted]) -> Iterator[str]:
    """`columns` holds those of no declared type, by their index in the region."""
    text_places, disguised = [], []
    for at, (column, _, first_text) in columns.items():
        letters = letters_of(region.columns[at])
        if first_text is not None:
            text_places.append(f"{letters}{region.rows[first_text] + 1}")
        elif is_text(column) and _would_be_typed(column.values):
            disguised.append(letters)
    if text_places:
        yield (
            f"text stands among numbers or dates in {listed(text_places)}, so a typed target gets "
            "those columns as text. `null_values`, `data_row` or `types` may settle it."
        )
    if disguised:
        yield (
            f"numbers or dates are stored as text in column {listed(disguised)}, and stay text. "
            "`types` converts them."
        )


def _would_be_typed(texts: pa.Array) -> bool:
    profile = inspect(texts, Meta(form="text"), Profile())
    return bool(profile.kinds) and not profile.kinds & {"text", "boolean"}


def listed(items: list[str]) -> str:
    return ", ".join(items[:5]) + (f" and {len(items) - 5:,} more" if items[5:] else "")
