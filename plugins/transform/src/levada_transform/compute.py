"""The transforms that evaluate an expression for each record."""

from collections.abc import Generator
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Context, Dropped, Need, Transform
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.columns import Column, match_name, meta_of
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.projection import keeping_absence, split_rows
from levada_toolkit.text import Text
from levada_toolkit.values import Sql
from levada_transform.database import open_database
from levada_transform.expressions import Expression, check_syntax, surveyed_for
from levada_transform.rows import (
    Inputs,
    Output,
    data_columns,
    first_input,
    is_blank,
    refuse_repeats,
    repeatable,
    rest_of,
    with_columns,
)


@frozen
class Filter(Transform):
    """Keep the records for which a condition is true."""

    where: Sql = option(help="A SQL condition, such as `qty > 0`.")

    def check(self, context: Context) -> None:
        check_syntax({("where",): self.where})

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        with open_database(context) as database:
            mixtures, batches = surveyed_for(context, first_input(inputs), [self.where])
            condition = Expression(database, self.where, ("where",), "", mixtures, condition=True)
            for batch in batches:
                column, reasons = condition.evaluate(batch)
                rows = yield from _without(batch, reasons)
                keep = column.values.fill_null(False)
                if keep.false_count:
                    yield Dropped(with_columns(rows, []).filter(pc.invert(keep)))
                    rows = rows.filter(keep)
                yield rows


class Formula(Sql):
    """A placeholder is a value even when it stands alone, or 2026-01-01 would be a subtraction."""

    @classmethod
    def from_option(cls, value: object) -> Self:
        sql = super().from_option(value)
        lone = isinstance(value, Text) and len(value.parts) == 1
        return cls.of(sql, value) if lone else sql


@frozen
class Derive(Transform):
    """Add or replace fields with the values of SQL expressions."""

    columns: dict[str, Formula] = option(help="An expression for each field, evaluated in order.")

    def check(self, context: Context) -> None:
        refuse_repeats(self.columns, ("columns",))
        check_syntax({("columns", name): sql for name, sql in self.columns.items()})

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        with open_database(context) as database:
            mixtures, batches = surveyed_for(context, first_input(inputs), self.columns.values())
            expressions = [
                Expression(database, sql, ("columns", name), name, mixtures)
                for name, sql in self.columns.items()
            ]
            for batch in batches:
                if is_blank(batch):  # Its other fields are unknown, so it cannot be given any.
                    yield batch
                else:
                    yield from _derived(batch, batch, expressions)


def _derived(before: pa.RecordBatch, batch: pa.RecordBatch, todo: list[Expression]) -> Output:
    """`before` has the same rows as they came in, which is how a reject shows them."""
    if not todo:
        given = {column.field.name: column for column in data_columns(before)}
        columns = [
            keeping_absence(given[new.field.name], new)
            if new.field.name in given and not meta_of(new.field).form
            else new
            for new in data_columns(batch)
        ]
        yield with_columns(batch, columns)
    elif copy := todo[0].copied(batch):
        copy = Column(repeatable(copy.field), copy.values)
        yield from _derived(before, _with(batch, copy), todo[1:])
    else:
        column, reasons = todo[0].evaluate(batch)
        before = yield from _without(before, reasons)
        batch = split_rows(batch, list(reasons))[0] if reasons else batch
        yield from _derived(before, _with(batch, column), todo[1:])


def _without(
    batch: pa.RecordBatch, reasons: dict[int, str]
) -> Generator[Dropped, None, pa.RecordBatch]:
    """Rejects the rows that have a reason, and returns the others."""
    if not reasons:
        return batch
    kept, rejected = split_rows(batch, list(reasons))
    yield Dropped(rejected, list(reasons.values()))
    return kept


def _with(batch: pa.RecordBatch, new: Column) -> pa.RecordBatch:
    if SEPARATOR in new.field.name and new.field.name not in batch.schema.names:
        batch = rest_of(batch, [new.field.name])
    columns = {column.field.name: column for column in data_columns(batch)}
    name = match_name(new.field.name, list(columns)) or new.field.name
    return with_columns(batch, list((columns | {name: new}).values()))


@hookimpl
def levada_transforms() -> dict[str, Any]:
    return {"filter": Filter, "derive": Derive}
