"""Holds what a reader says about itself against what it yields."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from levada.contract import Batch, Context, Horizon, Item, Reader, Split
from levada.registry import registry
from levada_devkit.conformance.suite import altered, require


@contextmanager
def observed(name: str, versions: list[object] | None = None) -> Iterator[None]:
    """For the runs within the block. The version of each split goes to `versions`."""
    base, untrue = registry().load("reader", name), list[str]()

    def tables(reader: Reader, context: Context) -> Mapping[str, Reader]:
        found: Mapping[str, Reader] = base.tables(reader, context)
        own = {(bool(each.incremental), repr(each.fields)) for each in (reader, *found.values())}
        if reader.is_one_table and len(own) > 1:
            untrue.append("it `is_one_table`, but a table has its own `fields` or `incremental`")
        return found

    def read(reader: Reader, context: Context, split: Split) -> Iterator[Item]:
        if versions is not None:
            versions.append(split.version and (split.name, split.version))
        shapes: set[tuple[Any, ...]] = set()
        with closing(item for item in base.read(reader, context, split)) as items:
            for item in items:
                untrue.extend(_contradictions(reader, item, shapes))
                yield item

    with altered("reader", name, tables=tables, read=read):
        try:
            yield
        finally:  # This is the cause, should the run have failed too.
            require(not untrue, next(iter(untrue), ""))


def _contradictions(reader: Reader, item: Item, shapes: set[tuple[Any, ...]]) -> Iterator[str]:
    records = item.records if isinstance(item, Batch) else item
    if isinstance(records, Horizon):
        times = records.open_since or records.clock, records.clock
        if not all(time.tzinfo for time in times):
            yield "its Horizon has a time without a zone"
        elif times[0] > times[1]:
            yield "in its Horizon, `open_since` is after `clock`"
        return
    if isinstance(records, pa.RecordBatch):
        names = records.schema.names
        shapes.add((*names, *records.schema.types))
    elif isinstance(records, list) and records:
        names = list(records[0])
        shapes.add(tuple(names))
    else:
        return
    if reader.fixed_schema and len(shapes) > 1:
        yield "it has a `fixed_schema`, but its batches have several"
    if lacking := set(reader.cursor_per) - set(names):
        yield f"`cursor_per` names {min(lacking)}, which is no field of its records"
