"""How the log spells a file's partition and statistics."""

import json
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

_INDEXED_COLUMNS = 32
_LONGEST_TEXT = 64


def partition_text(scalar: pa.Scalar) -> str | None:
    value = scalar.as_py()
    if isinstance(value, datetime):
        clock = value.replace(tzinfo=None).isoformat("T" if value.tzinfo else " ", "microseconds")
        return clock + "Z" * bool(value.tzinfo)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, bool | float):
        return json.dumps(value)
    return f"{value:f}" if isinstance(value, Decimal) else None if value is None else str(value)


def statistics(footer: Any) -> str:
    """Readers skip files by these. Floats, decimals and long texts get no bounds."""
    lows, highs, nulls = dict[str, Any](), dict[str, Any](), dict[str, int]()
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    for at in range(min(footer.num_columns, _INDEXED_COLUMNS)):
        column = footer.schema.column(at)
        found = [group.column(at).statistics for group in groups]
        if column.path != column.name or not all(each and each.has_null_count for each in found):
            continue
        nulls[column.name] = sum(each.null_count for each in found)
        filled = [each for each in found if each.num_values]
        if (
            filled
            and column.logical_type.type != "DECIMAL"
            and all(each.has_min_max for each in filled)
        ):
            with suppress(OverflowError):
                if bounds := _bounds(min(e.min for e in filled), max(e.max for e in filled)):
                    lows[column.name], highs[column.name] = bounds
    said = {
        "numRecords": footer.num_rows,
        "minValues": lows,
        "maxValues": highs,
        "nullCount": nulls,
    }
    return json.dumps(said, separators=(",", ":"))


def _bounds(low: Any, high: Any) -> tuple[Any, ...] | None:
    if isinstance(low, datetime):  # In milliseconds, rounded outwards.
        ends = (end.isoformat("T", "milliseconds") for end in (low, high + timedelta(0, 0, 999)))
        return tuple(end.replace("+00:00", "Z") for end in ends)
    if isinstance(low, date):
        return low.isoformat(), high.isoformat()
    is_short = isinstance(low, str) and max(len(low), len(high)) <= _LONGEST_TEXT
    return (low, high) if is_short or type(low) is int else None
