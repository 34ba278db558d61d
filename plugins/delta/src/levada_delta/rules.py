"""A table's metadata and protocol, and what they demand of readers and writers."""

import json
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, Self
from uuid import NAMESPACE_URL, uuid5

import pyarrow as pa
import pyarrow.compute as pc
from attrs import Factory, frozen

from levada.errors import LevadaError
from levada_toolkit.lake import reshaped

_ID, _NAME = "delta.columnMapping.id", "delta.columnMapping.physicalName"
_LAST_ID = "delta.columnMapping.maxColumnId"
_NO_ZONE = "timestampNtz"
_READABLE = {
    *("columnMapping", "deletionVectors", _NO_ZONE, "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
    *("variantShredding", "variantShredding-preview"),
}
# The features that each older version of the protocol brought, from 2 up.
_OLD_FEATURES = (
    ("appendOnly", "invariants"),
    ("checkConstraints",),
    ("changeDataFeed", "generatedColumns"),
    ("columnMapping",),
    ("identityColumns",),
)
_WRITABLE = {
    *_READABLE,
    *(feature for features in _OLD_FEATURES for feature in features),
    *("domainMetadata", "clustering", "allowColumnDefaults", "inCommitTimestamp"),
}
_UNWRITABLE_COLUMNS = {
    "delta.generationExpression": "generated",
    "delta.identity.start": "an identity column",
}


def physical(field: pa.Field, mapping: str) -> pa.Field:
    """A declared column as data files have it, where anything within it may be null."""

    def renamed(inner: pa.Field) -> pa.Field:
        said, inner = inner.metadata or {}, inner.with_nullable(True)
        if mapping == "none" or _NAME.encode() not in said:
            return inner.remove_metadata()
        named = inner.with_name(said[_NAME.encode()].decode())
        return named.with_metadata({"PARQUET:field_id": said[_ID.encode()]})

    return reshaped(field, renamed).with_nullable(field.nullable)


def missing_within(values: pa.Array, declared: pa.DataType) -> set[int]:
    """The rows that have a null inside, where the declared type allows none."""
    if "not null" not in str(declared) and not pa.types.is_map(declared):
        return set()
    if pa.types.is_map(declared):
        pairs = pa.list_(pa.struct([values.type.key_field, values.type.item_field]))
        inner = pa.list_(pa.struct([declared.key_field.with_nullable(True), declared.item_field]))
        return missing_within(values.cast(pairs), inner)
    if pa.types.is_struct(declared):
        owners = pc.indices_nonzero(values.is_valid())
        parts = list(zip(values.take(owners).flatten(), declared, strict=True))
    else:
        owners, parts = pc.list_parent_indices(values), [(values.flatten(), declared.value_field)]
    found = set[int]()
    for part, field in parts:
        nulls = [] if field.nullable else pc.indices_nonzero(part.is_null()).to_pylist()
        found.update(owners[at].as_py() for at in (*nulls, *missing_within(part, field.type)))
    return found


def _within(kind: Any) -> Iterator[Any]:
    """Every field and type within a type of the log's schema."""
    yield kind
    if isinstance(kind, dict):
        inner = (kind.get(key) for key in ("type", "elementType", "keyType", "valueType"))
        for each in (*kind.get("fields", ()), *filter(None, inner)):
            yield from _within(each)


@frozen
class Rules:
    """`metadata` and `protocol` are the log's actions of those names, and `schema` its JSON."""

    metadata: dict[str, Any] = Factory(lambda: {"partitionColumns": [], "configuration": {}})
    protocol: dict[str, Any] = Factory(lambda: {"minReaderVersion": 1, "minWriterVersion": 2})
    schema: dict[str, Any] = Factory(lambda: {"type": "struct", "fields": []})

    @classmethod
    def of(cls, table: Any) -> Self:
        found, versions = table.metadata(), table.protocol()
        metadata = {
            "id": found.id,
            "name": found.name,
            "description": found.description,
            "format": {"provider": "parquet", "options": found.format_options},
            "partitionColumns": found.partition_columns,
            "configuration": found.configuration,
            "createdTime": found.created_time,
        }
        protocol = {
            "minReaderVersion": versions.min_reader_version,
            "minWriterVersion": versions.min_writer_version,
            "readerFeatures": versions.reader_features,
            "writerFeatures": versions.writer_features,
        }
        given = ({k: v for k, v in each.items() if v is not None} for each in (metadata, protocol))
        return cls(*given, json.loads(table.schema().to_json()))  # type: ignore[call-arg]

    def setting(self, name: str, default: str = "") -> str:
        return str(self.metadata["configuration"].get(f"delta.{name}", default))

    def is_on(self, name: str) -> bool:
        return self.setting(name).lower() == "true"

    @property
    def mapping(self) -> str:
        is_allowed = self.protocol["minReaderVersion"] == 2 or "columnMapping" in self._features(
            "reader"
        )
        return self.setting("columnMapping.mode", "none").lower() if is_allowed else "none"

    def _features(self, side: str) -> set[str]:
        return set(self.protocol.get(f"{side}Features", ()))

    def declared(self) -> pa.Schema:
        """With each field's metadata."""
        from deltalake import Schema

        return pa.schema(Schema.from_json(json.dumps(self.schema)).to_arrow())

    def require_readable(self, name: str) -> None:
        unknown = self._features("reader") - _READABLE
        unknown |= {"VARIANT columns"} if "variant" in _within(self.schema) else set()
        if unknown or self.protocol["minReaderVersion"] > 3:
            listed = ", ".join(sorted(unknown)) or "a later protocol"
            raise LevadaError(f"{name} uses {listed}, which Levada cannot read.")

    def require_writable(self, name: str) -> None:
        if (unknown := self._features("writer") - _WRITABLE) or self.protocol[
            "minWriterVersion"
        ] > 7:
            listed = ", ".join(sorted(unknown)) or "a later protocol"
            raise LevadaError(f"{name} uses {listed}, which Levada cannot write.")
        for field in self.schema["fields"]:
            for key in _UNWRITABLE_COLUMNS.keys() & field["metadata"]:
                raise LevadaError(
                    f'{name}: "{field["name"]}" is {_UNWRITABLE_COLUMNS[key]}, which Levada cannot '
                    "fill. Load another table, and insert from that."
                )

    def constraints(self) -> dict[str, str]:
        """By their descriptions: the conditions in SQL that every row has to meet."""
        start, settings = "delta.constraints.", self.metadata["configuration"].items()
        found = {f"{k.removeprefix(start)} ({v})": v for k, v in settings if k.startswith(start)}
        for field in (each for each in _within(self.schema) if isinstance(each, dict)):
            if invariant := field.get("metadata", {}).get("delta.invariants"):
                condition = json.loads(invariant)["expression"]["expression"]
                found[condition] = condition
        for field in self.schema["fields"]:
            declared = field["metadata"].get("__CHAR_VARCHAR_TYPE_STRING", "")
            if limit := re.fullmatch(r"(?:var)?char\((\d+)\)", declared):
                name = field["name"].replace("`", "``")
                found[f"{field['name']} {declared}"] = (
                    f"coalesce(length(`{name}`), 0) <= {limit[1]}"
                )
        return found

    def can_retype(self, name: str) -> bool:
        is_fixed = self.is_on("appendOnly") or self.is_on("enableChangeDataFeed")
        is_checked = any(name.casefold() in each.casefold() for each in self.constraints().values())
        return not (is_fixed or is_checked)

    def with_columns(self, old: pa.Schema, new: pa.Schema, partition_by: Sequence[str]) -> Self:
        """The rules of the table once it has the columns of `new`."""
        from deltalake import Schema

        metadata, schema = deepcopy(self.metadata), deepcopy(self.schema)
        metadata["partitionColumns"] = list(partition_by)
        for at, column in enumerate(new):
            if at < len(old) and old[at].type == column.type:
                continue
            (field,) = json.loads(Schema.from_arrow(pa.schema([column])).to_json())["fields"]
            if at < len(old):
                field = schema["fields"][at] | {"type": field["type"]}
            schema["fields"][at : at + 1] = [field]
        fields = (each for each in _within(schema) if isinstance(each, dict) and "name" in each)
        for field in fields if self.mapping != "none" else ():
            if _ID not in field["metadata"]:
                number = int(metadata["configuration"][_LAST_ID]) + 1
                name = uuid5(NAMESPACE_URL, f"{metadata['id']} {number}")  # Alike for every draft.
                field["metadata"] |= {_ID: number, _NAME: f"col-{name}"}
                metadata["configuration"][_LAST_ID] = str(number)
        needs_more = "timestamp_ntz" in _within(schema) and _NO_ZONE not in self._features("writer")
        return type(self)(metadata, self._with(_NO_ZONE) if needs_more else self.protocol, schema)

    def _with(self, feature: str) -> dict[str, Any]:
        """The protocol that lists its features has to name those that an older one implies."""
        readers, writers = self._features("reader"), self._features("writer")
        if (version := self.protocol["minWriterVersion"]) < 7:
            writers = {each for features in _OLD_FEATURES[: version - 1] for each in features}
        if self.protocol["minReaderVersion"] == 2 or "columnMapping" in writers:
            readers.add("columnMapping")
            writers.add("columnMapping")
        return {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": sorted({*readers, feature}),
            "writerFeatures": sorted({*writers, feature}),
        }
