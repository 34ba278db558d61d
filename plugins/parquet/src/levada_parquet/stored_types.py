"""Types of Parquet that Arrow's reader hands over as raw bytes, or as another type."""

import re
import struct
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from levada_toolkit.columns import Column
from levada_toolkit.dates import with_infinity
from levada_toolkit.foreign import UnknownType, pandas_metadata, with_leaves
from levada_toolkit.forms import native_text
from levada_toolkit.strings import are_empty, concatenated, each

Conversion = Callable[[pa.Array], pa.Array]
_IN_UTC = "isAdjustedToUTC=true"  # Other programs say so of every time, whatever its zone.


def leaf_owners(schema: pa.Schema) -> list[int]:
    """For each column of the file, the top-level field that it is a part of."""
    return [index for index, field in enumerate(schema) for _ in range(_leaf_count(field.type))]


def _leaf_count(arrow: pa.DataType) -> int:
    arrow = getattr(arrow, "storage_type", arrow)
    return sum(_leaf_count(arrow.field(index).type) for index in range(arrow.num_fields)) or 1


def conversions(parquet: pq.ParquetFile, leaves: list[int]) -> dict[int, Conversion]:
    """For those of the leaves that need one. Raises UnknownType."""
    described = pandas_metadata(parquet.schema_arrow).get("columns") or ()
    spans = {c.get("name") for c in described if str(c.get("numpy_type")).startswith("timedelta")}
    schema, found = parquet.schema, dict[int, Conversion]()
    # Arrow shows a group's own type only in this text.
    variants = re.findall(r"group field_id=\S+ (.*) \(Variant\(", str(schema))
    is_duckdb = (parquet.metadata.created_by or "").startswith("DuckDB")
    for index in leaves:
        leaf = schema.column(index)
        logical = leaf.logical_type.type
        if leaf.converted_type == "INTERVAL":
            found[index] = _intervals
        elif logical == "ENUM":
            found[index] = lambda values: values.cast(pa.string())
        elif logical == "TIME" and leaf.path in spans:  # As fastparquet stores a duration.
            found[index] = lambda values: values.view(pa.duration(values.type.unit))
        elif logical == "TIME" and is_duckdb and _IN_UTC in str(leaf.logical_type):
            found[index] = lambda values: concatenated(native_text(values), "Z")
        elif (
            logical in ("DATE", "TIMESTAMP")
            and is_duckdb
            and _has_infinity(parquet.metadata, index)
        ):
            found[index] = partial(with_infinity, spell=native_text)
        elif group := next((v for v in variants if f".{v}.metadata" in f".{leaf.path}"), None):
            raise UnknownType.of(group, "VARIANT")
        elif str(leaf.logical_type) == "Undefined":
            raise UnknownType.of(leaf.path, "of a later version of Parquet")
    return found


def converted(column: Column, leaves: list[int], found: Mapping[int, Conversion]) -> Column:
    """`leaves` are the column's own."""
    if not found or found.keys().isdisjoint(leaves):
        return column
    steps = iter(map(found.get, leaves))
    return with_leaves(column, lambda leaf: (next(steps) or (lambda same: same))(leaf.values))


def leaves_of(batch: pa.RecordBatch) -> list[pa.Array]:
    found: list[pa.Array] = []

    def noted(leaf: Column) -> pa.Array:
        found.append(leaf.values)
        return leaf.values

    for pair in zip(batch.schema, batch.columns, strict=True):
        with_leaves(Column(*pair), noted)
    return found


def _has_infinity(metadata: pq.FileMetaData, leaf: int) -> bool:
    """DuckDB stores it as the largest number that the column holds."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    found = (group.column(leaf).statistics for group in groups)
    return any(
        max(own.max_raw, -own.min_raw) == 2 ** (31 if own.physical_type == "INT32" else 63) - 1
        for own in found
        if own and own.has_min_max
    )


def _intervals(values: pa.Array) -> pa.Array:
    """In ISO 8601. Intervals seldom repeat, but their days, minutes and seconds do."""
    days = each(pc.binary_slice(values, 0, 8).view(pa.int64()), _days)
    milliseconds = pc.binary_slice(values, 8, 12).view(pa.uint32()).cast(pa.int64())
    minutes = pc.divide(milliseconds, 60_000)
    rest = pc.subtract(milliseconds, pc.multiply(minutes, 60_000))
    clock = concatenated(
        each(minutes, lambda count: _spelt(H=count // 60, M=count % 60)),
        each(rest, lambda count: _spelt(S=Decimal(count) / 1000)),
    )
    between = pc.if_else(are_empty(clock), pc.if_else(are_empty(days), "T0S", ""), "T")
    return concatenated("P", days, between, clock)


def _days(stored: int) -> str:
    months, days = struct.unpack("<ii", struct.pack("<q", stored))
    return _spelt(Y=int(months / 12), M=months - int(months / 12) * 12, D=days)


def _spelt(**counts: int | Decimal) -> str:
    return "".join(f"{count}{unit}" for unit, count in counts.items() if count)


def nanoseconds_past(micros: pa.Array, nanos: pa.Array) -> pa.Array:
    """From one INT96 column read in both units. Where `nanos` overflows, the product does too."""
    return pc.subtract(nanos.view(pa.int64()), pc.multiply(micros.view(pa.int64()), 1000))


def exact_texts(micros: pa.Array, nanos: pa.Array) -> pa.Array:
    """In ISO 8601, with nine digits of a second."""
    seconds = pc.floor_temporal(micros, unit="second")
    fraction = pc.multiply(pc.subtract(micros.view(pa.int64()), seconds.view(pa.int64())), 1000)
    digits = pc.add(fraction, nanoseconds_past(micros, nanos)).cast(pa.string())
    return pc.binary_join_element_wise(native_text(seconds), pc.utf8_lpad(digits, 9, "0"), ".")
