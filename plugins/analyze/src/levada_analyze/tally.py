"""Counts a column's distinct values: exactly while memory allows, and then by a sketch."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.threads import ordered_map

EXACT_BYTES = 24 << 20  # For all columns of a table together.
AT_ONCE = 2  # Tallies that are compacted, as each needs a hash table.
COMMONEST = 10
_LARGE_BYTES = 2 << 20
# The sketch keeps this many of the smallest hashes, for a standard error of 0.8%.
_HASHES = 16_384
_SMALLEST_HASHES = f"""
    SELECT hash FROM (SELECT hash(value) AS hash FROM fresh UNION ALL SELECT hash FROM kept)
    WHERE hash <= {{bar}} GROUP BY hash ORDER BY hash LIMIT {_HASHES}
"""


@cache
def _database() -> Any:
    import duckdb

    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


class Tally:
    def __init__(self) -> None:
        self.exact, self.bytes = True, 0
        self._counts: list[pa.Table] = []
        self._hashes = pa.array([], pa.uint64())
        self._leaders: pa.Table = None

    def add(self, values: pa.Array) -> None:
        """`values` holds no null."""
        if self.exact:
            self._counts.append(pa.table(values.value_counts().flatten(), ["value", "count"]))
        else:
            self._counts.append(pa.table({"value": values}))
        self.bytes += self._counts[-1].nbytes

    def compact(self) -> None:
        if self._counts and not self.exact:
            self._sketch(pa.concat_tables(self._counts).select(["value"]))
            self._counts = []
        elif len(self._counts) > 1:
            groups = pa.concat_tables(self._counts).group_by("value", use_threads=False)
            sums = groups.aggregate([("count", "sum")]).select(["value", "count_sum"])
            self._counts = [sums.rename_columns(["value", "count"])]
        before, self.bytes = self.bytes, sum(counts.nbytes for counts in self._counts)
        if before > _LARGE_BYTES:  # The allocator would keep the hash table's memory for a while.
            pa.default_memory_pool().release_unused()

    def give_up_exactness(self) -> None:
        self._leaders, self.exact = self.commonest(), False
        self.compact()

    def _sketch(self, fresh: pa.Table) -> None:
        if pa.types.is_decimal(fresh["value"].type):  # DuckDB has none wider than 38 digits.
            fresh = pa.table({"value": fresh["value"].cast(pa.string())})
        bar = self._hashes[-1].as_py() if len(self._hashes) == _HASHES else 2**64 - 1
        with _database().cursor() as cursor:
            cursor.register("fresh", fresh)
            cursor.register("kept", pa.table({"hash": self._hashes}))
            found = cursor.sql(_SMALLEST_HASHES.format(bar=bar))
            self._hashes = pa.table(found)["hash"].combine_chunks()

    def distinct(self) -> int:
        self.compact()
        if self.exact:
            return sum(counts.num_rows for counts in self._counts)
        if len(self._hashes) < _HASHES:
            return len(self._hashes)
        return int((_HASHES - 1) * 2**64 // self._hashes[-1].as_py())

    def commonest(self) -> pa.Table:
        """Each `value` with its `count`; of the rows that were counted exactly, that is."""
        if not self.exact:
            return self._leaders
        self.compact()
        order = [("count", "descending"), ("value", "ascending")]
        return self._counts[0].take(pc.select_k_unstable(self._counts[0], COMMONEST, order))


def keep_within_budget(tallies: Sequence[Tally]) -> None:
    if sum(tally.bytes for tally in tallies) <= EXACT_BYTES:
        return
    list(ordered_map(Tally.compact, tallies, AT_ONCE))
    # Room is left, or every batch would be followed by a compaction.
    while sum(tally.bytes for tally in tallies) > EXACT_BYTES * 2 // 3:
        max(tallies, key=lambda tally: tally.bytes).give_up_exactness()
