"""Carries over to a computed field that a record says nothing of its inputs."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.columns import (
    POSITION,
    Column,
    batch_of,
    columns_of,
    json_field,
    kind_of,
    marked,
    meta_of,
)
from levada_toolkit.forms import absent_rows, as_json, as_text, typed_field, whole
from levada_toolkit.json import without_nulls
from levada_toolkit.strings import only


class Nulls(NamedTuple):
    """The rows in which a field has no value, and those of them that lack it."""

    empty: pa.Array
    absent: pa.Array


def nulls_of(column: Column, positions: pa.Array) -> Nulls:
    """A row without a position is one that an outer join has filled with nulls."""
    field, values = whole(column)
    shadow = marked(pa.field("given", pa.bool_()), **meta_of(field).absence)
    given = Column(shadow, only(values.is_valid(), values.is_valid()))
    batch = batch_of([given, Column(pa.field(POSITION, pa.int64()), positions)], len(values))
    absent = pc.and_(absent_rows(batch, ["given"])[0], positions.is_valid())
    is_json = meta_of(field).form == "json"
    return Nulls((without_nulls(values) if is_json else values).is_null(), absent)


def flattened(batch: pa.RecordBatch, column: Column) -> Column:
    """A flattened column of the batch, with an explicit null where its object is one."""
    meta = meta_of(column.field)
    if not (meta.sparse and meta.form == "json"):
        return column
    return with_absence(column, absent_rows(batch, [column.field.name])[0])


def for_want_of(inputs: Sequence[Nulls], result: Column) -> pa.Array:
    """The rows whose result is null since an input is absent, and not since one is null."""
    empty = nulls_of(result, pa.nulls(len(result.values), pa.int64())).empty
    wanting = reduce(pc.or_, (each.absent for each in inputs))
    cleared = reduce(pc.or_, (pc.and_not(*each) for each in inputs))
    return pc.and_not(pc.and_(empty, wanting), cleared)


class LookedUp:
    """A field is absent where the match lacks it or the record lacks a key. No match gives null."""

    def __init__(self, keys: Sequence[Column]) -> None:
        self._may_lack = any(meta_of(key.field).absence for key in keys)
        self._is_unsure = any(meta_of(key.field).unsure for key in keys)
        self._respelt: set[str] = set()  # Columns of text cells that JSON would write otherwise.

    def _is_cells(self, field: pa.Field) -> bool:
        meta = meta_of(field)
        return meta.form == "text" and not meta.kind and (self._may_lack or bool(meta.absence))

    def entries(self, batch: pa.RecordBatch, positions: pa.Array) -> pa.RecordBatch:
        """Each batch of the lookup table comes through here, before any call of `fields`."""
        for column in columns_of(batch):
            if self._is_cells(column.field) and as_text(_in_json(column)) != column.values:
                self._respelt.add(column.field.name)
        own = Column(pa.field(POSITION, pa.int64()), positions)
        return batch_of([*columns_of(batch), own], batch.num_rows)

    def fields(
        self, found: Sequence[Column], keys: Sequence[Column], positions: pa.Array
    ) -> list[Column]:
        """`found` has the entry of each record that has these keys and positions."""
        nulls = [nulls_of(key, positions) for key in keys] if self._may_lack else []

        def told(column: Column) -> Column:
            field = column.field
            if not (nulls or meta_of(field).absence):
                return column
            if self._is_unsure or field.name in self._respelt:
                return in_doubt(column)
            absent = nulls_of(column, found[-1].values).absent
            absent = pc.or_(absent, for_want_of(nulls, column)) if nulls else absent
            return with_absence(
                _in_json(column) if self._is_cells(field) else whole(column), absent
            )

        return list(map(told, found[:-1]))


def _in_json(cells: Column) -> Column:
    typed = marked(typed_field(cells.field), sparse=False, gaps=(), unsure=False)
    field = json_field(
        typed.name,
        kind=kind_of(typed),
        typed=pa.schema([typed]).serialize().to_pybytes(),
        unsure=meta_of(cells.field).unsure,
    )
    return Column(field, as_json(cells))


def with_absence(column: Column, absent: pa.Array) -> Column:
    """Only JSON has room for both an absent key and a null."""
    field, meta = column.field, meta_of(column.field)
    is_opaque = kind_of(field) == "text" and field.type != pa.string()
    if pa.types.is_nested(field.type) or is_opaque or (meta.form == "text" and not meta.kind):
        return in_doubt(column)
    texts = column.values  # A computed column in text form has plain numbers.
    if meta.form != "json":
        typed = None if meta.form else pa.schema([field]).serialize().to_pybytes()
        texts = texts if meta.form else as_json(column)
        field = json_field(field.name, kind=kind_of(field), typed=typed, quotient=meta.quotient)
    field = marked(field, sparse=True, gaps=(), unsure=meta.unsure)
    return Column(field, only(pc.invert(absent), texts.fill_null("null")))


def in_doubt(column: Column) -> Column:
    """For one whose nulls may be absent keys, with no way to tell which."""
    return Column(marked(column.field, sparse=False, gaps=(), unsure=True), column.values)
