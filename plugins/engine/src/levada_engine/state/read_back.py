"""Finds records among those that a target has given back, in its own spelling."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Form, Writer
from levada_engine.running.context import StepContext
from levada_engine.running.records import Spooled
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.digests import digests_of
from levada_engine.state.index import Flags
from levada_engine.state.tally import Tallied, Tally
from levada_toolkit.columns import Column, batch_of, columns_of, empty_batch, kind_of, meta_of
from levada_toolkit.fit import Fitted, fit
from levada_toolkit.forms import (
    arranged,
    as_text,
    as_typed,
    flatten,
    present_column,
    typed_field,
    value_text,
)
from levada_toolkit.settle import figure_kinds


def read_back(writer: Writer, table: str, context: StepContext) -> Scratch:
    held = context.scratch()
    for batch in writer.read_back(context, table) or ():
        context.sleep(0)
        held.add(batch)
    return held


def held_among(records: Spooled, held: Scratch, context: StepContext) -> Flags:
    types = {field.name: field.type for field in _lower(held[0]).schema}
    names = types.keys() & _lower(flatten(empty_batch(records.schema))).schema.names
    digests = partial(digests_of, names=names, loosely=True)
    incoming = context.scratch()
    for batch in records:
        columns = [
            present_column(c, "text" if types[c.field.name] == pa.string() else "typed")
            for c in columns_of(_lower(flatten(batch)))
            if c.field.name in names
        ]
        incoming.add(digests(batch_of(columns, batch.num_rows)))
    known = (digests(_lower(batch)) for batch in held if names)
    return index.match(incoming, known, context.scratch)


def tallied_among(
    records: Spooled, held: Scratch, tally: Tallied, form: Form, context: StepContext
) -> Flags | None:
    """Exactly, in the types that were written. None unless the target has just the tallied rows."""
    source = _lower(arranged(empty_batch(records.schema), form)).schema.names
    shared = pa.schema(field for field in tally.schema if field.name.casefold() in source)
    found, known, incoming = Tally(tally.schema), context.scratch(), context.scratch()
    for batch in map(_lower, held):
        if any(name.casefold() not in batch.schema.names for name in tally.schema.names):
            return None
        columns = [own.column for _, own in _as_written(batch, tally.schema)]
        found.add(written := batch_of(columns, len(batch)))
        known.add(digests_of(written, shared.names))
    if found.result().digest != tally.digest or not shared.names:
        return None
    for batch in records:
        context.sleep(0)
        pairs = _as_written(_lower(arranged(batch, form)), shared)
        if any(_has_lost_its_reading(column, [*own.misfits]) for column, own in pairs):
            return None
        misfits = pa.array([row for _, own in pairs for row in own.misfits], pa.int64())
        fits = pc.invert(pc.is_in(pa.arange(0, len(batch)), misfits))
        written = batch_of([own.column for _, own in pairs], len(batch))
        incoming.add(digests_of(written, shared.names, fits))
    return index.match(incoming, known, context.scratch)


def _as_written(batch: pa.RecordBatch, schema: pa.Schema) -> list[tuple[Column, Fitted]]:
    """For each field, the batch's column of that name, and the same in the field's type."""

    def written(column: Column, field: pa.Field) -> Fitted:
        own, kind, misfits = typed_field(column.field), kind_of(field), dict[int, str]()
        if (own.type, kind_of(own)) == (field.type, kind):
            values = as_typed(column).values
        elif field.type == pa.string() and kind not in ("text", "json"):
            values = value_text(column)
        else:
            (_, values), misfits = fit(column, pa.json_() if kind == "json" else field.type)
        return Fitted(Column(field, values), misfits)

    columns = {column.field.name: column for column in columns_of(batch)}
    return [(own := columns[field.name.casefold()], written(own, field)) for field in schema]


def _has_lost_its_reading(column: Column, misfits: list[int]) -> bool:
    """A cell such as 01/02/2026 may have been written, and only now have two readings."""
    if not misfits or kind_of(typed_field(column.field)) != "text":
        return False
    cells = as_text(column).take(misfits)
    return bool(figure_kinds(cells, meta_of(column.field)).null_count < len(cells))


def _lower(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        Column(c.field.with_name(c.field.name.casefold()), c.values) for c in columns_of(batch)
    ]
    return batch_of(columns, batch.num_rows)
