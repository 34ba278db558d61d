"""Finds records among those that a target has given back, in its own spelling."""

from functools import partial

import pyarrow as pa

from levada.contract import Writer
from levada_engine.running.context import StepContext
from levada_engine.running.records import Spooled
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.digests import digests_of
from levada_engine.state.index import Flags
from levada_toolkit.columns import Column, batch_of, columns_of, empty_batch
from levada_toolkit.forms import flatten, present_column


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


def _lower(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        Column(c.field.with_name(c.field.name.casefold()), c.values) for c in columns_of(batch)
    ]
    return batch_of(columns, batch.num_rows)
