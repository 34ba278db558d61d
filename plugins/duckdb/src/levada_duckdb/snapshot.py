"""Reads DuckDB as Arrow. What its own export would change is selected as text."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_duckdb.opening import prepared, release_cache
from levada_duckdb.types import NESTED, SCHEME, column_of, members
from levada_duckdb.values import TEMPORAL, UNION_TAG
from levada_duckdb.variants import AS_TEXT, loses_types
from levada_sql.database import Column, Selection, Snapshot, Statement, places_of, text_of
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import batch_of, empty_batch
from levada_toolkit.dates import ticks_of, with_infinity
from levada_toolkit.forms import native_json
from levada_toolkit.json import as_array, objects, quote
from levada_toolkit.strings import only

_ROWS, _RANGE_ROWS = 8192, 1 << 20


class DuckDbSnapshot(Snapshot):
    bytewise = '{}::VARCHAR COLLATE "C"'

    def __exit__(self, *_: object) -> None:
        self.interrupt()  # Closing would wait for a query on another thread.
        super().__exit__()

    def interrupt(self) -> None:
        self.db.connection.interrupt()

    def query_columns(self, query: Statement) -> list[Column]:
        return [
            column_of(name, declared) for name, declared, *_ in self.db.rows("DESCRIBE ", *query)
        ]

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        columns, db = selection.columns, self.db
        outputs = ", ".join(self._output(c, db.quote(c.name)) for c in columns)
        with self.lock, db.errors():
            db.execute("SET SESSION max_execution_time = 0")
            schemes = [AS_TEXT if loses_types(db, selection, c) else SCHEME for c in columns]
            for number, part in enumerate(self._parts(selection)):
                if number:
                    release_cache(db.connection)
                statement, given = prepared(db, select := selection.select(outputs, part))
                with db.timed(*select):
                    result = db.connection.sql(statement, params=given)
                    reader = result.to_arrow_reader(selection.fetch_size or _ROWS)
                with reader:
                    for batch in chain([empty_batch(reader.schema)] * (not number), reader):
                        data = map(_data, columns, batch.columns, schemes)
                        yield batch_of(list(data), batch.num_rows)

    def _parts(self, selection: Selection) -> list[Statement]:
        """A whole table is read in ranges of its rows, between which memory can be given back."""
        db, table = self.db, selection.relation
        if selection.query or selection.conditions:
            return [["true"]]
        views = [db.quote(name) for (name,) in db.rows("SELECT view_name FROM duckdb_views")]
        names = [name.lower() for name, *_ in db.rows(f"DESCRIBE {table}")]
        if table.lower().endswith(tuple(map(str.lower, views))) or "rowid" in names:
            return [["true"]]
        ((last,),) = db.rows(f"SELECT coalesce(max(rowid), 0) FROM {table}")
        starts = range(0, last + 1, _RANGE_ROWS)
        return [[f"rowid >= {start} AND rowid < {start + _RANGE_ROWS}"] for start in starts]

    def _output(self, column: Column, value: str, depth: int = 0) -> str:
        """An expression for a value whose Arrow form says all that there is to it."""
        if column.base == "variant":  # One at a time: the cast of a whole list would round.
            return f"{value}::JSON::VARCHAR"
        if column.base not in NESTED:
            return value if column.arrow else f"{value}::VARCHAR"
        parts = members(column.declared)

        def mapped(part: Column, items: str) -> str:
            item = f"_levada_{depth}"
            inner = self._output(part, item, depth + 1)
            return items if inner == item else f"list_transform({items}, lambda {item}: {inner})"

        if column.base in ("list", "array"):
            return mapped(parts[0], f"{value}::{parts[0].declared}[]")
        if column.base == "map":
            keys, items = f"map_keys({value})", f"map_values({value})"
            return f"map({mapped(parts[0], keys)}, {mapped(parts[1], items)})"
        is_union = column.base == "union"
        fields = [f"{UNION_TAG} := union_tag({value})::VARCHAR"] * is_union
        for number, part in enumerate(parts, 1):
            name = self.db.quote(part.name)
            member = f"({value}).{name}" if is_union else f"struct_extract_at({value}, {number})"
            fields.append(f"{name} := {self._output(part, member, depth)}")
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"


def _data(column: Column, values: pa.Array, scheme: str) -> Data:
    meta: dict[str, Any] = {"kind": "json"} if column.kind == "json" else {}
    values = _exact(column, values, column.name)
    if isinstance(values.type, pa.JsonType):
        values = values.storage
    elif column.kind in TEMPORAL and values.type == pa.string():
        values, meta = quote(values), {"form": "json"}
    elif column.kind == "integer" and values.type == pa.string():
        meta = {"form": "text", "kind": "integer", "decimal": "."}
    return Data(column.field(scheme, values.type, **meta), values)


def _exact(column: Column, values: pa.Array, name: str) -> pa.Array:
    """With JSON marked as such, and as text any times among which one is beyond Arrow's."""
    if column.kind in TEMPORAL:
        return _times(values)
    if column.kind != "json":
        return values
    if column.base not in NESTED:
        return _json(values, name)
    parts, nulls = members(column.declared), values.is_null()
    if column.base in ("list", "array"):
        items = _exact(parts[0], values.values, name)
        return pa.ListArray.from_arrays(values.offsets, items, mask=nulls)
    if column.base == "map":
        keys, items = _exact(parts[0], values.keys, name), _exact(parts[1], values.items, name)
        return pa.MapArray.from_arrays(values.offsets, keys, items, mask=nulls)
    children, names = values.flatten(), [part.name for part in parts]
    found = [_exact(*pair, name) for pair in zip(parts, children[-len(parts) :], strict=True)]
    if column.base != "union":
        return pa.StructArray.from_arrays(found, names, mask=nulls)
    chosen = [
        only(pc.equal(children[0], member), _json_text(array).fill_null("null"))
        for member, array in zip(names, found, strict=True)
    ]
    texts = only(values.is_valid(), objects(names, chosen, len(values), keep_absent=False))
    return pa.ExtensionArray.from_storage(pa.json_(), texts)


def _json_text(values: pa.Array) -> pa.Array:
    return values.storage if isinstance(values.type, pa.JsonType) else native_json(values)


def _json(texts: pa.Array, name: str) -> pa.Array:
    try:
        msgspec.json.decode(as_array(texts), type=msgspec.Raw)
    except msgspec.DecodeError:
        raise LevadaError(
            f'column "{name}" holds what only DuckDB takes for JSON, such as NaN or a comma '
            "before a bracket. To read its text, cast it to VARCHAR in a `query`."
        ) from None
    return pa.ExtensionArray.from_storage(pa.json_(), texts)


def _times(values: pa.Array) -> pa.Array:
    least, most = (bound.as_py() or 0 for bound in pc.min_max(ticks_of(values)).values())
    if pa.types.is_time(values.type):
        return text_of(values) if most == 86_400 * 10 ** places_of(values.type) else values
    is_finite = max(most, -least) < 2 ** (values.type.bit_width - 1) - 1
    return values if is_finite else with_infinity(values, text_of)
