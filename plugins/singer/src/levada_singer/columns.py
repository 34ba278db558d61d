"""A stream's records as columns of exact JSON, marked with the types that its schema declares."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Batch, Json, Reject
from levada_toolkit.columns import Column, batch_of, columns_of, json_field
from levada_toolkit.json import Shredder

_NUMBER = r'^"(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d{1,3})?)"$'
_OF_STRINGS = {"date-time": "timestamp", "date": "date", "singer.decimal": "quoted"}
_OTHERS = {"integer": "integer", "number": "decimal", "boolean": "boolean", "array": "json"}
_MARKED = {"text": "text", "integer": "integer", "decimal": "decimal", "quoted": "decimal"}
_NATIVE = {"boolean": pa.bool_(), "date": pa.date32()}


def _kinds(schema: Json) -> set[str]:
    if not isinstance(schema, dict):
        return {"any"}
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return set().union(*map(_kinds, choices))
    types = schema.get("type", "any")
    text = _OF_STRINGS.get(str(schema.get("format")), "text")
    named = set(map(str, types if isinstance(types, list) else [types])) - {"null"}
    return {text if name == "string" else _OTHERS.get(name, name) for name in named}


def _kind(schema: Json) -> str:
    kinds = _kinds(schema)
    if len(kinds) > 1 and kinds <= {"integer", "decimal", "quoted"}:
        return "quoted" if "quoted" in kinds else "decimal"
    return "object" if "object" in kinds else kinds.pop() if len(kinds) == 1 else "any"


class Shape:
    """A mark only guides inference, so a value that breaks its schema still arrives as it is."""

    def __init__(self, schema: Json, keys: Sequence[str]) -> None:
        properties = schema.get("properties") if isinstance(schema, dict) else None
        self._kinds = {name: _kind(each) for name, each in (properties or {}).items()}
        self._keys, self._shredder = list(keys), Shredder()

    def _field(self, name: str, **more: Any) -> pa.Field:
        place = self._keys.index(name) + 1 if name in self._keys else 0
        return json_field(
            name, **{"kind": _MARKED.get(self._kinds.get(name, "")), **more}, key=place
        )

    def declaration(self) -> pa.RecordBatch:
        """Gives a field its column and type, should no record have a value for it."""
        columns = []
        for name, kind in self._kinds.items():
            if kind in _NATIVE and name not in self._keys:
                field = pa.field(name, _NATIVE[kind])
            elif kind in ("timestamp", "json"):
                field = self._field(name, kind=kind)
            else:
                field = self._field(name)
            if kind != "object":  # Its columns are those of its keys.
                columns.append(Column(field, pa.nulls(0, field.type)))
        open_ended = self._shredder.batch(b"[]").schema.metadata
        return batch_of(columns, 0).replace_schema_metadata(open_ended)

    def batches(self, lines: bytes, origin: str, first: int) -> Iterator[Batch | Reject]:
        items: Iterator[Batch | Reject]
        try:
            items = iter([Batch(self._shredder.batch(lines, lines=True), origin, first)])
        except ValueError:
            pieces = lines.split(b"\n")
            items = self._shredder.records(pieces, origin, range(first, first + len(pieces)))
        for item in items:
            yield item._replace(records=self._marked(item.records)) if type(item) is Batch else item

    def _marked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = []
        for field, values in columns_of(batch):
            if self._kinds.get(field.name) == "quoted":
                values = pc.replace_substring_regex(values, _NUMBER, r"\1")
            columns.append(Column(self._field(field.name), values))
        return batch_of(columns, batch.num_rows).replace_schema_metadata(batch.schema.metadata)
