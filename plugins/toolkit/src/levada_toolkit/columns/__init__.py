"""What a column's field metadata says about it.

A column is in one of three source forms: `text` cells whose type is inferred (CSV), the exact
`json` text of each value (an absent key is an Arrow null, JSON's null is the text `null`), or
plain Arrow values. What Arrow cannot hold is a string column with a `kind` and a `native` type.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, Literal, NamedTuple

import msgspec
import pyarrow as pa

from levada.shape import Kind

__all__ = [
    "MAX_CELLS",
    "MAX_COLUMNS",
    "NUMBER_BITS",
    "POSITION",
    "Column",
    "Meta",
    "Profile",
    "batch_of",
    "columns_of",
    "data_columns",
    "distinct_names",
    "empty_batch",
    "is_settled",
    "json_field",
    "kind_of",
    "kind_of_type",
    "marked",
    "match_name",
    "meta_of",
    "row_groups",
    "source_key",
    "text_field",
]


POSITION = "_levada_position"
"""The name of the engine's column that says where each record came from. Transforms pass it on."""
NUMBER_BITS = 36
"""The low bits of a position, which hold the record's number. The rest number its origin."""
MAX_COLUMNS = 16_384
"""The most columns that a table may have."""
MAX_CELLS = 4_000_000
"""The most cells in a batch of sparse records, whose absent values take room as columns."""
# The kinds that JSON text does not show by itself, so that the field has to name them.
UNLIKE_JSON: dict[Kind, pa.DataType] = {
    "text": pa.string(),
    "float": pa.float64(),
    "time": pa.time64("us"),
    "binary": pa.binary(),
}
_KEY = b"levada"
_ABSENCE = ("sparse", "gaps", "unsure")


class Profile(msgspec.Struct, frozen=True, omit_defaults=True):
    """What all values of a text or JSON column have in common."""

    kinds: frozenset[str] = frozenset()
    # Each reading that every value allows, with the digits it needs before and after the point.
    readings: dict[str, tuple[int, int]] = {}
    traits: frozenset[str] = frozenset()


class Meta(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a field's metadata says about its column. `meta_of` reads it, and `marked` sets it."""

    form: Literal["text", "json"] | None = None
    kind: Kind | None = None  # Where the Arrow type does not tell it. `json` is never flattened.
    native: str | None = None  # The source's own type, such as "postgresql:interval".
    key: int = 0  # Its place in the primary key, from 1.
    decimal: Literal[".", ",", "either"] | None = None  # The decimal mark of text cells.
    date_format: str | None = None
    blanks: bool = False  # Among numbers, dates or booleans, an empty text cell is null.
    typed_in: bool = False  # Its JSON strings are cells that people typed, in local spellings.
    quotient: bool = False  # Its decimals come from a division, so their last place is rounded.
    zone: str | None = None  # Its times' zone, should a target's column differ in having one.
    profile: Profile | None = None  # Present once the column is settled.
    inferred: bool = False  # The type only describes these values; later loads may need more.
    empty: bool = False  # Every value is null, so the type is a placeholder.
    digits: int = 0  # The precision that an inferred decimal really needs.
    sparse: bool = False  # Arrow's null is a key that the record lacks, and some records do.
    guessed: bool = False  # Nothing but the look of its text cells says that they are decimals.
    declared: bool = False  # Its cells have a declared type. One misfit would respell them all.
    gaps: tuple[int, ...] = ()  # The origins, as in positions, whose records all lack it.
    unsure: bool = False  # Some of its nulls may be absent keys, and nothing tells which.
    typed: bytes | None = None  # The Arrow schema of what became JSON only to hold absent keys.

    @property
    def absence(self) -> dict[str, Any]:
        """What it says of records that lack the field, for `marked`; empty if none do."""
        return {name: said for name in _ABSENCE if (said := getattr(self, name))}


class Column(NamedTuple):
    """An Arrow field, which carries the Meta, and its values."""

    field: pa.Field
    values: pa.Array


@lru_cache(maxsize=4096)
def _decode(stored: bytes) -> Meta:
    return msgspec.json.decode(stored, type=Meta)


def meta_of(field: pa.Field) -> Meta:
    """The Meta of a field; the defaults if it has none."""
    return _decode((field.metadata or {}).get(_KEY, b"{}"))


def marked(field: pa.Field, **changes: Any) -> pa.Field:
    """The field with some of its Meta changed."""
    meta = msgspec.structs.replace(meta_of(field), **changes)
    return field.with_metadata({_KEY: msgspec.json.encode(meta, order="deterministic")})


def text_field(name: str, **meta: Any) -> pa.Field:
    """A field for text cells, whose type is inferred from all of them. `meta` is for its Meta."""
    return marked(pa.field(name, pa.string()), form="text", **meta)


_JSON_FIELD = marked(pa.field("", pa.string()), form="json")


def json_field(name: str, **meta: Any) -> pa.Field:
    """A field for the exact JSON text of each value. `meta` is for its Meta."""
    field = _JSON_FIELD.with_name(name)
    return marked(field, **meta) if meta else field


def type_ids(names: str) -> list[int]:
    """Looking up `DataType.id` is many times as quick as a row of `pa.types` tests."""
    return [pa.types.TypesEnum[name].value for name in names.split()]


_TYPES: dict[Kind, str] = {
    "integer": "INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64",
    "decimal": "DECIMAL32 DECIMAL64 DECIMAL128 DECIMAL256",
    "float": "HALF_FLOAT FLOAT DOUBLE",
    "boolean": "BOOL",
    "date": "DATE32 DATE64",
    "time": "TIME32 TIME64",
    "timestamp": "TIMESTAMP",
    "binary": "BINARY FIXED_SIZE_BINARY",
    "text": "STRING",
}
_KINDS = {number: kind for kind, names in _TYPES.items() for number in type_ids(names)}


def kind_of_type(arrow: pa.DataType) -> Kind:
    """The Levada type of an Arrow type: `json` if it is nested, and `text` if it is unknown."""
    if kind := _KINDS.get(arrow.id):
        return kind
    return "json" if pa.types.is_nested(arrow) or isinstance(arrow, pa.JsonType) else "text"


def kind_of(field: pa.Field) -> Kind:
    """What the values of a writer's column are, in whichever form it got them."""
    return meta_of(field).kind or kind_of_type(field.type)


def is_settled(field: pa.Field) -> bool:
    """Whether the column's type is decided: it holds Arrow values, or has a profile."""
    meta = meta_of(field)
    if meta.form and pa.types.is_struct(field.type):
        return all(is_settled(child) for child in field.type)
    return meta.form is None or meta.profile is not None


def columns_of(batch: pa.RecordBatch) -> list[Column]:
    """The columns of a batch, each with its field."""
    return [Column(*pair) for pair in zip(batch.schema, batch.columns, strict=True)]


def data_columns(batch: pa.RecordBatch) -> list[Column]:
    """The columns of a batch but POSITION."""
    return [column for column in columns_of(batch) if column.field.name != POSITION]


def expanded(own: Column, children: list[Column]) -> Column:
    """A JSON column together with the columns of its keys."""
    fields = [own.field.with_name(""), *(c.field.with_name(f".{c.field.name}") for c in children)]
    values = pa.StructArray.from_arrays([own.values, *(c.values for c in children)], fields=fields)
    return Column(own.field.with_type(values.type), values)


def batch_of(columns: Sequence[Column], rows: int) -> pa.RecordBatch:
    """A batch of these columns. `rows` matters if there are none, as for records that are `{}`."""
    if not columns:
        return pa.RecordBatch.from_struct_array(pa.nulls(rows, pa.struct([])).fill_null({}))
    schema = pa.schema([column.field for column in columns])
    return pa.RecordBatch.from_arrays([column.values for column in columns], schema=schema)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """A batch without rows, which declares columns."""
    return batch_of([Column(field, pa.nulls(0, field.type)) for field in schema], 0)


def distinct_names(names: Iterable[str], ignore_case: bool = False) -> list[str]:
    """Trimmed names, with `column_N` for blanks and a suffix for repeats."""
    given = list(names)
    wanted = [name.strip() or f"column_{number}" for number, name in enumerate(given, 1)]
    fold = str.casefold if ignore_case else str
    # A name that needs no mending keeps its claim against one that does.
    order = sorted(range(len(given)), key=lambda index: given[index] != wanted[index])
    reserved, taken = set(map(fold, wanted)), set()
    numbers = defaultdict[str, Iterator[int]](lambda: count(2))
    for index in order:
        name = wanted[index]
        while fold(name) in taken or (name != wanted[index] and fold(name) in reserved):
            name = f"{wanted[index]}_{next(numbers[fold(wanted[index])])}"
        taken.add(fold(name))
        wanted[index] = name
    return wanted


def match_name(name: str, names: Sequence[str]) -> str | None:
    """The name itself, or else the only one that differs in case or outer spaces."""
    if name in names:
        return name
    near = [other for other in names if other.strip().casefold() == name.strip().casefold()]
    return near[0] if len(near) == 1 else None


def source_key(schema: pa.Schema) -> list[str]:
    """The fields of the source's primary key, in its order; none if an earlier part is left out."""
    places = sorted((meta_of(field).key, field.name) for field in schema if meta_of(field).key)
    is_whole = [place for place, _ in places] == list(range(1, len(places) + 1))
    return [name for _, name in places] if is_whole else []


def row_groups(
    batches: Iterable[pa.RecordBatch], most_rows: int, most_bytes: int
) -> Iterator[pa.Table]:
    """The records in groups of `most_rows`, or of fewer once they have `most_bytes`."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        while len(batch):
            part, batch = batch[: most_rows - rows], batch[most_rows - rows :]
            held.append(part)
            rows, size = rows + len(part), size + part.nbytes
            if rows == most_rows or size >= most_bytes:
                group, held, rows, size = pa.Table.from_batches(held).combine_chunks(), [], 0, 0
                yield group
    if held:
        yield pa.Table.from_batches(held).combine_chunks()
