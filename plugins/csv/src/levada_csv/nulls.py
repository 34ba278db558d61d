"""Nulls in quotes, as a program that quotes every cell spells them."""

from collections.abc import Sequence

import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_csv.layout import Layout
from levada_csv.rows import Rows, null_rows, nulled, without_blank


class QuotedNulls:
    """Makes `""` null if the user `stated` so. Where every cell has quotes, `null_values` may
    have them too, unless an unquoted null shows that the file has its own way to spell one."""

    def __init__(
        self, name: str, layout: Layout, spellings: Sequence[str], stated: bool | None
    ) -> None:
        self._name, self._spellings = name, ["", *spellings] if stated else list(spellings)
        self._named = len(layout.names) - layout.trailing
        self._stated, self._active = stated, layout.all_quoted if stated is None else stated
        self._assumed = self._kept_empty = False

    def apply(self, rows: Rows) -> Rows:
        if not self._active:
            return rows
        if not self._stated and any(column.null_count for column in rows.cells[: self._named]):
            if self._assumed:
                raise LevadaError(
                    f"{self._name} quotes every cell at first, so quoted `null_values` were read "
                    "as null, but it has unquoted nulls further on. Set `quoted_nulls`."
                )
            self._active = False
            return rows
        spellings = self._spellings
        cells = [nulled(column, spellings) for column in rows.cells] if spellings else rows.cells
        named = cells[: self._named]
        self._assumed |= not self._stated and any(column.null_count for column in named)
        if "" not in spellings:
            self._kept_empty = self._kept_empty or any(pc.equal(c, "").true_count for c in named)
        elif (blank := null_rows([nulled(column, [""]) for column in rows.cells])) is not None:
            return without_blank(rows._replace(cells=cells), blank)
        return rows._replace(cells=cells)

    @property
    def blanks(self) -> bool:
        """Whether `""` may be the file's only way to spell a null."""
        return self._active and self._kept_empty

    @property
    def note(self) -> str | None:
        start = f"{self._name} quotes every cell"
        if self._kept_empty:
            return (
                f'{start}, so "" is null among numbers, dates or booleans, and else empty text. '
                "For null everywhere, set `quoted_nulls: true`."
            )
        if self._assumed:
            return f"{start}, so `null_values` matched in quotes too. `quoted_nulls` settles it."
        return None
