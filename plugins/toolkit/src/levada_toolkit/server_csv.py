"""Parses CSV as PostgreSQL spells it: whole rows, in which only an empty, bare cell is null."""

from codecs import BOM_UTF8
from collections.abc import Sequence

import pyarrow as pa
from pyarrow import csv

from levada_toolkit.strings import is_utf8

__all__ = ["cells_of"]


def cells_of(rows: bytes, types: Sequence[pa.DataType]) -> list[pa.Array]:
    """A column of each type."""
    if not rows:
        return [pa.nulls(0, each) for each in types]
    names = list(map(str, range(len(types))))
    skipped = int(rows.startswith(BOM_UTF8))  # On the first line, Arrow would drop it.
    data = b"\n" + rows if skipped else rows
    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, skip_rows=skipped, column_names=names
        ),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            check_utf8=not is_utf8(data),  # Cell by cell, it takes several times as long.
            column_types=dict(zip(names, types, strict=True)),
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return list(table.combine_chunks().to_batches()[0].columns)
