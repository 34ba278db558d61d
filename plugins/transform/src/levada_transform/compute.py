"""The transforms that evaluate an expression for each record."""

from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import Any, Self

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Context, Dropped, Need, Transform
from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.columns import Column, data_columns, match_name, meta_of
from levada_toolkit.deletes import RowFilter
from levada_toolkit.file_reader import FolderFilter
from levada_toolkit.forms import SEPARATOR, flatten
from levada_toolkit.projection import split_rows
from levada_toolkit.text import Text
from levada_toolkit.values import Sql
from levada_transform.absence import for_want_of, in_doubt, nulls_of, with_absence
from levada_transform.database import open_database
from levada_transform.expressions import (
    Expression,
    check_syntax,
    implied_by,
    surveyed_for,
    valued_in,
)
from levada_transform.rows import (
    Inputs,
    Output,
    first_input,
    is_blank,
    peek,
    positions_of,
    refuse_repeats,
    repeatable,
    rest_of,
    with_columns,
)
from levada_transform.strays import named, surveyed


@frozen
class Filter(Transform, RowFilter, FolderFilter):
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

    def may_keep(self, context: Context, some: pa.RecordBatch) -> pa.Array:
        # A failure here decides nothing. The records will meet it again.
        with open_database(context) as database, suppress(LevadaError, duckdb.Error):
            if part := implied_by(database, self.where, some.schema.names):
                condition = Expression(database, self.where, (), "", {}, True, part)
                column, reasons = condition.evaluate(some)
                if not reasons:
                    return column.values.fill_null(False)
        return pa.repeat(True, some.num_rows)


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
            first, batches = peek(batches)
            expressions: list[Expression] = []
            for at, (name, sql) in enumerate(self.columns.items()):
                earlier = {each.casefold() for each in list(self.columns)[:at]}
                if used := earlier & {each.casefold() for each in valued_in([sql])}:
                    found, batches = surveyed(
                        context, batches, partial(_made, used, [*expressions])
                    )
                    mixtures = {
                        k: v for k, v in mixtures.items() if k.casefold() not in used
                    } | found
                own = _flattened(name, first)
                expressions.append(Expression(database, sql, ("columns", name), own, mixtures))
            for batch in batches:
                if is_blank(batch):  # Its other fields are unknown, so it cannot be given any.
                    yield batch
                else:
                    yield from _derived(batch, expressions)


def _flattened(name: str, batch: pa.RecordBatch) -> str:
    """A path such as `user.email` replaces the nested field, whose old value must not stay."""
    if "." not in name or name in batch.schema.names:
        return name
    return match_name(name.replace(".", SEPARATOR), flatten(batch).schema.names) or name


def _made(names: set[str], expressions: list[Expression], batch: pa.RecordBatch) -> list[Column]:
    """Columns that earlier expressions compute, which may have strays as any other."""
    *_, rows = _derived(batch, expressions)
    return named(names)(rows)


def _derived(batch: pa.RecordBatch, expressions: list[Expression]) -> Output:
    before = batch  # The same rows as they came in, which is how a reject shows them.
    # By new field, the rows whose null stands for an absent key.
    absent: dict[str, pa.Array] = {}
    for expression in expressions:
        inputs = expression.inputs(batch)
        if copy := expression.copied(batch):
            column = Column(repeatable(copy.field), copy.values)
        else:
            column, reasons = expression.evaluate(batch)
            if reasons:
                before = yield from _without(before, reasons)
                kept = pc.invert(pc.is_in(pa.arange(0, len(batch)), pa.array(list(reasons))))
                batch, absent = batch.filter(kept), {n: a.filter(kept) for n, a in absent.items()}
                inputs = expression.inputs(batch)
        name = column.field.name
        metas = [meta_of(each.field) for each in inputs]
        is_traced = any(each.field.name in absent for each in inputs)
        may_lack = is_traced or (not copy and any(meta.absence for meta in metas))
        if may_lack and (expression.may_choose_null or any(meta.unsure for meta in metas)):
            column = in_doubt(column)
        elif may_lack:
            nulls = [nulls_of(each, positions_of(batch)) for each in inputs]
            nulls = [
                own._replace(absent=absent.get(each.field.name, own.absent))
                for own, each in zip(nulls, inputs, strict=True)
            ]
            absent[name] = for_want_of(nulls, column)
        batch = _with(batch, column)
    columns = [
        with_absence(each, absent[name]) if (name := each.field.name) in absent else each
        for each in data_columns(batch)
    ]
    yield with_columns(batch, columns)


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
