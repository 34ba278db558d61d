"""Tells a key that a record lacks from a null. A staged row has a bit for each such column."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import Column
from levada_toolkit.nesting import Nesting

_BITS = 60  # In one column of the stage.


class Absence:
    def __init__(self, columns: Mapping[str, Column]) -> None:
        """`columns` are those that a record may say nothing of, by the name of the field."""
        self.columns, self._fields = list(columns.values()), list(columns)
        self.words = [
            Column(f"_levada_absent_{start}", "bigint", "bigint", "integer", pa.int64())
            for start in range(0, len(columns), _BITS)
        ]
        self._bits = {
            column.name: (self.words[place // _BITS], 1 << place % _BITS)
            for place, column in enumerate(self.columns)
        }

    def derived(self, nesting: Nesting) -> dict[str, Callable[[pa.RecordBatch], pa.Array]]:
        return {
            word.name: partial(
                _packed, nesting, self._fields[number * _BITS : (number + 1) * _BITS]
            )
            for number, word in enumerate(self.words)
        }

    def bit(self, column: Column) -> tuple[Column, int]:
        return self._bits[column.name]

    def condition(self, column: Column, alias: str = "s.") -> str:
        word, bit = self.bit(column)
        return f"{alias}{word.name} % {2 * bit} >= {bit}"

    def required(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
        """Each column that takes no null, and which rows say nothing of it."""
        for column in self.columns:
            if not column.nullable:
                word, bit = self.bit(column)
                yield column.name, pc.not_equal(pc.bit_wise_and(batch[word.name], bit), 0)

    def groups(
        self, columns: Sequence[Column], words: Sequence[pa.Array]
    ) -> Iterator[tuple[list[Column], pa.Array]]:
        """Without a stage: each set of columns that records give, and the places of those rows."""
        names = [word.name for word in self.words]
        rows = pa.table([*words, pa.arange(0, len(words[0]))], [*names, "place"])
        found = rows.group_by(names, use_threads=False).aggregate([("place", "list")])
        for pattern, places in zip(
            found.select(names).to_pylist(), found["place_list"], strict=True
        ):
            lacking = {name for name, (word, bit) in self._bits.items() if pattern[word.name] & bit}
            yield [column for column in columns if column.name not in lacking], places.values

    def blank(self, batch: pa.RecordBatch, columns: Sequence[Column]) -> list[int]:
        """The rows that would be all defaults, for which an INSERT has no column to name."""
        if len(columns) > len(self.columns) or not all(column.defaulted for column in columns):
            return []
        bits = (pc.bit_wise_and(batch[word.name], bit) for word, bit in self._bits.values())
        lacking = reduce(pc.and_, (pc.not_equal(each, 0) for each in bits))
        return list(pc.indices_nonzero(lacking).to_pylist())


def _packed(nesting: Nesting, fields: Sequence[str], batch: pa.RecordBatch) -> pa.Array:
    bits = enumerate(nesting.absent_rows(batch, fields))
    return reduce(pc.add, (pc.shift_left(rows.cast(pa.int64()), place) for place, rows in bits))
