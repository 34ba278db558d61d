"""Nulls in a file that quotes every cell, and so has no other way to spell them than `""`."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_csv.layout import Layout
from levada_csv.rows import Rows, null_rows, nulled


class QuotedNulls:
    """Unless the user `stated` it, an unquoted null shows that `""` is empty text after all."""

    def __init__(
        self, name: str, layout: Layout, spellings: Sequence[str], stated: bool | None
    ) -> None:
        self._name, self._spellings = name, ["", *spellings]
        self._named = len(layout.names) - layout.trailing
        self._stated, self._active = stated, layout.all_quoted if stated is None else stated
        self.assumed = False  # Whether a cell was taken for null without the user's word.

    def apply(self, rows: Rows) -> Rows:
        if not self._active:
            return rows
        if not self._stated and any(column.null_count for column in rows.cells[: self._named]):
            if self.assumed:
                raise LevadaError(
                    f'{self._name} quotes every cell at first, so "" was read as null, but it has '
                    "unquoted nulls further on. Set `quoted_nulls: false` to keep empty text."
                )
            self._active = False
            return rows
        cells = [nulled(column, self._spellings) for column in rows.cells]
        self.assumed |= not self._stated and any(c.null_count for c in cells[: self._named])
        if null_rows(cells) is None:
            return rows._replace(cells=cells)
        if (blank := null_rows([nulled(column, [""]) for column in rows.cells])) is None:
            return rows._replace(cells=cells)
        kept = pc.invert(blank)
        lines = pa.array(rows.lines).filter(kept).to_pylist()
        return Rows([c.filter(kept) for c in cells], lines, rows.bad, rows.blank + blank.true_count)
