"""A row of a text file or a sheet, and what its wording shows."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from levada_toolkit.files.cell_kinds import is_value
from levada_toolkit.files.likeness import is_named

_CELLS = 40  # How many of a row's cells are looked at.
# Compiled only when needed, which for most files is never.
_COMMON_NAME = (
    r"(?i)(\w{1,30}[ _])?(id|name|surname|e-?mail|phone|address|city|state|country|region|code|date"
    r"|type|status|category|description|department|role|team|product|customer|qty|quantity|price"
    r"|amount|item|value|year|month|day|title|key|number|count|cost|notes?|comments?|age|nome?"
    r"|column|field|version|nombre|pr[eé]nom|vorname|ville|cidade|ciudad|stadt|ort"
    r"|pa[ií]s|pays|land|datum|fecha)"
)
_TITLE_WORD = (
    r"(?i)\w (report|list|statement|summary|export)\b|^(generated|exported)\b.{,40}\d|\bpage \d+\b"
)


class Row(NamedTuple):
    """One of the first rows, made by `Row.of(cells, number, apart, prose)` from its cells as text.

    `number` is the caller's own. `apart` says that a blank row stands above it, and `prose` that
    its separators are spaced as in a sentence.
    """

    filled: dict[int, str]
    length: int
    number: int
    apart: bool
    prose: bool

    @classmethod
    def of(
        cls, cells: Iterable[str], number: int = 0, apart: bool = False, prose: bool = False
    ) -> "Row":
        texts = list(map(str.strip, cells))
        filled = {at: text for at, text in enumerate(texts) if text}
        return cls(filled, len(texts), number, apart, prose)

    @property
    def words(self) -> list[str]:
        return list(self.filled.values())[:_CELLS]

    @property
    def has_values(self) -> bool:
        return any(map(is_value, self.words))

    @property
    def is_remark(self) -> bool:
        """Whether it is a comment, or a label and its value, as in "Region: | North"."""
        words = self.words
        if words[0].startswith(("# ", "//")):  # Some programs mark their header so, too.
            return len(words) == 1 or self.prose or self.has_values
        return len(words) > 1 and [word[-1] == ":" for word in words] == [True, False] * (
            len(words) // 2
        )

    @property
    def is_title(self) -> bool:
        """Whether it is worded as titles are, and names are not."""
        words = self.words
        return (
            len(words) < 4
            and not self.common_share
            and bool(re.search(_TITLE_WORD, "|".join(words)))
        )

    @property
    def named_share(self) -> float:
        """The share of its cells with a word that names often have, as titles and records may."""
        return sum(map(is_named, self.words)) / len(self.words)

    @property
    def common_share(self) -> float:
        """The share of its cells that are words which often name columns."""
        return len([*filter(partial(re.fullmatch, _COMMON_NAME), self.words)]) / len(self.words)


class Block(NamedTuple):
    """Rows of a table, none of them blank, counted from 0."""

    size: int
    width: int
    rows: Callable[[range], list[Row]]
    texts: Callable[[int], pa.Array]  # Of a column. "0" may stand for any value but a year.
    empty: Callable[[int], pa.Array | None]  # Which cells of a column are, if any.
    apart: Sequence[int]  # The rows that have a blank one above them.
