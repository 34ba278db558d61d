"""Keeps batches small in bytes where a transform repeats values."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

BATCH_BYTES = 4 << 20


def row_bytes(columns: Iterable[pa.Array], rows: int) -> pa.Array:
    """About how many bytes each row takes."""
    total = pa.repeat(0, rows)
    for values in columns:
        total = pc.add(total, _value_bytes(values))
    return total


def _value_bytes(values: pa.Array) -> pa.Array | int:
    arrow, types = values.type, pa.types
    if arrow in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return pc.add(pc.binary_length(values).fill_null(0), 4)
    if types.is_struct(arrow):
        return row_bytes(values.flatten(), len(values))
    if types.is_list(arrow) or types.is_large_list(arrow) or types.is_map(arrow):
        items = row_bytes([values.values], len(values.values))
        ends = pc.cumulative_sum(pa.concat_arrays([pa.array([0]), items])).take(values.offsets)
        return pc.add(pc.subtract(ends[1:], ends[:-1]), 4)
    return int(values.nbytes // max(len(values), 1))


def pieces(widths: pa.Array) -> Iterator[slice]:
    """Cuts rows of these sizes into batches: at least one, if only an empty one."""
    widths = widths.fill_null(0)
    numbers = pc.divide(pc.subtract(pc.cumulative_sum(widths), widths), BATCH_BYTES)
    ends = pc.run_end_encode(numbers).run_ends.to_pylist() or [0]
    return map(slice, [0, *ends], ends)
