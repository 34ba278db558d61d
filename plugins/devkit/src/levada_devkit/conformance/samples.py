"""The awkward values, and what it means for one to arrive unchanged."""

import datetime as dt
import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

Record = dict[str, Any]
_TEXTS = [
    " padded ",
    "NA",
    "null",
    "007",
    "=1+1",
    'say "hi"',
    "it's",
    "a,b;c\\",
    "<&>",
    "é😀\nline",
]
_MOMENT = dt.datetime(2026, 3, 29, 2, 30, 0, 123456)  # No such time in much of Europe.
_EAST = dt.timezone(dt.timedelta(hours=5, minutes=30))

# By column name. Unless "nulls" is left out, each column has one of those too.
AWKWARD: dict[str, tuple[pa.DataType, list[Any]]] = {
    "text": (pa.string(), _TEXTS),
    "empty_text": (pa.string(), ["", "x"]),
    "integer": (pa.int64(), [0, -1, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "huge_integer": (pa.decimal128(38, 0), [2**64 + 1, -(10**37) - 1]),
    "decimal": (pa.decimal128(30, 9), [Decimal("0.1"), Decimal("-12345678901234567890.123456789")]),
    "float": (pa.float64(), [0.1, -2.5, 0.30000000000000004]),
    "boolean": (pa.bool_(), [True, False]),
    "date": (pa.date32(), [dt.date(2024, 2, 29), dt.date(1969, 12, 31)]),
    "timestamp": (pa.timestamp("us"), [_MOMENT, dt.datetime(1999, 12, 31)]),
    "instant": (pa.timestamp("us", "+05:30"), [_MOMENT.replace(tzinfo=_EAST)]),
}
NAMES = {"odd_names": ['a "quoted" name', "it's; select", "größe"], "emoji_names": ["mood 😀"]}
KINDS = frozenset({*AWKWARD, *NAMES, "nulls"})
# The fields are no kind, as only one promise has them.
NESTED: dict[str, tuple[pa.DataType, list[Any]]] = {
    "object": (
        pa.struct({"code": pa.string(), "inner": pa.struct({"count": pa.int64()})}),
        [{"code": "007", "inner": {"count": 2**53 + 1}}, {"code": 'é "x"', "inner": {"count": 0}}],
    ),
    "array": (
        pa.list_(pa.struct({"sizes": pa.list_(pa.int64())})),
        [[{"sizes": [1, None, 2**53 + 1]}, {"sizes": []}], [], [{"sizes": [7]}]],
    ),
}


def schema_of(kinds: Collection[str]) -> pa.Schema:
    columns = [(name, type) for name, (type, _) in AWKWARD.items() if name in kinds]
    odd = [(name, pa.string()) for kind in NAMES if kind in kinds for name in NAMES[kind]]
    return pa.schema([("id", pa.int64()), *columns, *odd])


def records_of(kinds: Collection[str], count: int) -> list[Record]:
    """Records with an `id` from 1. The first eleven hold every value."""
    null = [None] * ("nulls" in kinds)
    cycles = {
        name: AWKWARD[name][1] + null if name in AWKWARD else [f"under {name}"]
        for name in schema_of(kinds).names[1:]
    }
    return [
        {"id": row + 1} | {name: values[row % len(values)] for name, values in cycles.items()}
        for row in range(count)
    ]


def by_id(records: Sequence[Record]) -> list[Record]:
    """As they came, if they have none."""
    return sorted(records, key=lambda record: Decimal(str(record.get("id") or 0)))


def leaves_of(record: Record) -> Record:
    """The same for nested values as they are, flattened, and as JSON text."""

    def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if name.startswith(tuple(NESTED)) and isinstance(value, str) and value[:1] in ("[", "{"):
            with suppress(ValueError):
                value = json.loads(value, parse_float=Decimal)
        if isinstance(value, list):
            yield f"length of {name}", len(value)
            value = dict(enumerate(value))
        if not isinstance(value, dict):
            yield name, value
            return
        for key, inner in value.items():
            yield from leaves(f"{name}__{key}", inner)

    return dict(leaf for name, value in record.items() for leaf in leaves(name, value))


def text_of(value: Any) -> str:
    """A value's exact text, for storing the kit's records in a format that has only text."""
    if isinstance(value, dt.date):
        return value.isoformat()
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_same(expected: Any, found: Any) -> bool:
    """Text must stay text. Any other value may also arrive as its exact text."""
    if expected is None or found is None or isinstance(expected, str):
        return bool(expected == found)
    try:
        if isinstance(expected, bool):
            return text_of(found).lower() in (text_of(expected), str(int(expected)))
        if isinstance(expected, int | float | Decimal):
            return Decimal(str(found)) == Decimal(str(expected))
        if isinstance(expected, dt.date):
            read = dt.datetime.fromisoformat
            return read(text_of(found)) == read(text_of(expected))
    except (ValueError, ArithmeticError):
        return False
    return bool(expected == found)


def difference(expected: Sequence[Record], found: Sequence[Record]) -> str | None:
    """What is wrong, by the first case in each field. An absent field counts as null."""
    if len(expected) != len(found):
        return f"expected {len(expected):,} records, found {len(found):,}"
    wrong: dict[str, str] = {}
    for number, (wanted, got) in enumerate(zip(expected, found, strict=True), 1):
        for name in wanted | got:
            if name not in wrong and not is_same(wanted.get(name), got.get(name)):
                wrong[name] = (
                    f"record {number}, field {name!r}: expected {wanted.get(name)!r:.80}, "
                    f"found {got.get(name)!r:.80}"
                )
    return "; ".join(wrong.values()) or None
