"""What all transforms do with a batch: find its fields, keep its positions, drop rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import pyarrow as pa

from levada.contract import Dropped
from levada.errors import JobError, LevadaError, Problem, suggest
from levada.shape import Field
from levada_toolkit.columns import (
    POSITION,
    Column,
    batch_of,
    columns_of,
    data_columns,
    marked,
    meta_of,
)
from levada_toolkit.forms import SEPARATOR, flatten, is_expanded, typed_field
from levada_toolkit.projection import Projection, lacks, split_rows, with_types, without

Inputs = Mapping[str, Iterable[pa.RecordBatch]]
Output = Iterator[pa.RecordBatch | Dropped]
Where = tuple[str | int, ...]  # The option that a message is about.


def first_input(inputs: Inputs) -> Iterable[pa.RecordBatch]:
    return next(iter(inputs.values()))


def peek(batches: Iterable[pa.RecordBatch]) -> tuple[pa.RecordBatch, Iterator[pa.RecordBatch]]:
    """The first batch that has rows, or else an empty one, and the batches from it on."""
    rest = iter(batches)
    for first in rest:
        if first.num_rows:
            break
    return first, chain(iter([first]), rest)  # A list itself would be held to the end.


def with_columns(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    """The same rows, and so the same positions, with other columns."""
    position = [column for column in columns_of(batch) if column.field.name == POSITION]
    return batch_of([*columns, *position], batch.num_rows)


def positions_of(batch: pa.RecordBatch) -> pa.Array:
    return batch[POSITION] if POSITION in batch.schema.names else pa.arange(0, batch.num_rows)


def is_blank(batch: pa.RecordBatch) -> bool:
    """Whether a source gave no record and no header, so that any name may be one of its fields."""
    return not batch.num_rows and not data_columns(batch)


def is_empty(field: pa.Field) -> bool:
    """Whether a column has no value, and so no type."""
    return not is_expanded(field) and meta_of(typed_field(field)).empty and not meta_of(field).kind


def is_unknowable(name: str, batch: pa.RecordBatch) -> bool:
    """Whether no record can show if a field exists: there is none, or its parent is always null."""
    if is_blank(batch):
        return True
    flat = name.replace(".", SEPARATOR).replace("[", SEPARATOR).casefold()
    empty = (field.name for field in flatten(batch).schema if is_empty(field))
    return any(flat.startswith(parent.casefold() + SEPARATOR) for parent in empty)


def null_column(name: str, rows: int = 0) -> Column:
    return Column(pa.field(name, pa.null()), pa.nulls(rows))


def renamed(column: Column, name: str) -> Column:
    return Column(column.field.with_name(name), column.values)


def repeatable(field: pa.Field) -> pa.Field:
    """A field whose values may now repeat or be missing."""
    return marked(field, key=0).with_nullable(True)


def no_such_field(name: str, batches: Iterable[pa.RecordBatch]) -> str:
    views = (view for batch in batches for view in (batch, flatten(batch)))
    known = {column.field.name for view in views for column in data_columns(view)}
    return f'there is no field "{name}". {suggest(name, known, "Found")}'


def refuse_missing(names: Iterable[str], batch: pa.RecordBatch, where: Where) -> None:
    for name in names:
        if not is_unknowable(name, batch):
            raise JobError(Problem(no_such_field(name, [batch]), where))


def select(
    batch: pa.RecordBatch, fields: Sequence[Field], where: Where
) -> tuple[pa.RecordBatch, dict[int, str]]:
    """Just these fields, with their types, and the reason for each row that does not fit them."""
    try:
        chosen, lacking = Projection(fields).apply(batch)
    except LevadaError:
        chosen, lacking = _one_by_one(batch, fields, where)
    typed, misfits, _ = with_types(chosen, {field.name: field for field in fields if field.type})
    return typed, misfits | lacking


def _one_by_one(
    batch: pa.RecordBatch, fields: Sequence[Field], where: Where
) -> tuple[pa.RecordBatch, dict[int, str]]:
    columns, lacking = [], dict[int, str]()
    for field in fields:
        try:
            columns += data_columns(Projection([field]).apply(batch)[0])
        except LevadaError as error:
            if not is_unknowable(field.path or field.name, batch):
                raise JobError(Problem(str(error), where)) from None
            columns.append(null_column(field.name, batch.num_rows))
        lacking |= lacks(columns[-1]) if field.required else {}
    return with_columns(batch, columns), lacking


def pick(batch: pa.RecordBatch, names: Iterable[str], where: Where) -> list[Column]:
    """Columns by name, flattened name or path."""
    return data_columns(select(batch, [Field(name=name) for name in names], where)[0])


def rest_of(batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
    """The batch once some fields are taken out of it, less the objects that held nothing else."""
    objects = {field.name for field in batch.schema if is_expanded(field)}
    left = columns_of(without(batch, names, in_arrays=False)[0])
    kept = [c for c in left if is_expanded(c.field) or c.field.name not in objects]
    return batch_of(kept, batch.num_rows)


def refuse_repeats(names: Iterable[str], where: Where, advice: str = "") -> None:
    seen = {POSITION}
    for name in names:
        if name in seen:
            raise JobError(Problem(f'two fields would be named "{name}". {advice}'.strip(), where))
        seen.add(name)


def rejecting(before: pa.RecordBatch, after: pa.RecordBatch, reasons: Mapping[int, str]) -> Output:
    """The rows of `after`, except that those with a reason are rejected as they were `before`."""
    if reasons:
        rows = sorted(reasons)
        yield Dropped(before.take(rows), [reasons[row] for row in rows])
        after = split_rows(after, rows)[0]
    yield after
