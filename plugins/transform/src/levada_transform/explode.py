"""Turns the items of an array into records."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Context, Dropped, Need, Transform
from levada.hooks import hookimpl
from levada.options import option
from levada.shape import Field, FieldType
from levada_toolkit.columns import Column, batch_of, data_columns, distinct_names, json_field
from levada_toolkit.fit import declare
from levada_toolkit.forms import SEPARATOR, as_text, children_of, simplified
from levada_toolkit.json import Shredder, begins, items_of
from levada_toolkit.settle import shred
from levada_toolkit.strings import only
from levada_transform.rows import (
    Inputs,
    Output,
    first_input,
    pick,
    refuse_repeats,
    renamed,
    repeatable,
    rest_of,
    select,
    with_columns,
)
from levada_transform.sizes import pieces, row_bytes


@frozen
class Explode(Transform):
    """Make a record of each item in an array, together with fields of its parent."""

    fixed_schema = False
    field: str = option(help="The field that holds the array.")
    keys: list[Field] | None = option(None, help="The parent's fields to carry; all if unset.")

    def __attrs_post_init__(self) -> None:
        refuse_repeats((key.name for key in self.keys or ()), ("keys",))

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        shredder, known = Shredder(), False
        for batch in first_input(inputs):
            (column,) = pick(batch, [self.field], ("field",))
            if self.keys is None:
                parents, reasons = rest_of(batch, [self.field]), dict[int, str]()
            else:
                parents, reasons = select(batch, self.keys, ("keys",))
            lists, is_json, wrong = _as_lists(column)
            reasons |= wrong
            if reasons:
                rows = sorted(reasons)
                yield Dropped(batch.take(rows), [reasons[row] for row in rows])
            good = pc.invert(pc.is_in(pa.arange(0, batch.num_rows), pa.array(reasons, pa.int64())))
            filled = pc.greater(pc.list_value_length(lists).fill_null(0), 0)
            if (childless := pc.and_not(good, filled)).true_count:
                yield Dropped(batch.filter(childless))
            kept = pc.and_(good, filled)
            lists = lists.filter(kept)
            parents, items = parents.filter(kept), pc.list_flatten(lists)
            if is_json and not len(items):
                continue
            known = True
            name = self.field.replace(".", SEPARATOR)
            owners = pc.list_parent_indices(lists)
            for piece in pieces(row_bytes(parents.columns, parents.num_rows).take(owners)):
                part, own = parents.take(owners[piece]), items[piece]
                children = _json_items(name, own, shredder) if is_json else _items(name, own)
                carried = [Column(repeatable(f), values) for f, values in data_columns(part)]
                yield with_columns(part, _joined(carried, children, name))
        if not known:  # With no item to tell its fields, later steps may name any.
            yield batch_of([], 0)


def _as_lists(column: Column) -> tuple[pa.Array, bool, dict[int, str]]:
    """The arrays, whether their items are JSON text, and a reason for each other value."""
    arrow, types = column.field.type, pa.types
    if types.is_list(arrow) or types.is_large_list(arrow) or types.is_fixed_size_list(arrow):
        return column.values, False, {}
    lists = items_of(declare(column, FieldType(type="json")).column.values)
    wrong: dict[int, str] = {}
    if lists.null_count:
        texts = as_text(column)
        rows = pc.indices_nonzero(pc.and_(lists.is_null(), texts.is_valid()))
        found = pc.utf8_slice_codeunits(texts.take(rows), 0, 200).to_pylist()
        for row, text in zip(rows.to_pylist(), found, strict=True):
            wrong[row] = f'column "{column.field.name}": expected an array, found "{text}"'
    return lists, True, wrong


def _json_items(name: str, raw: pa.Array, shredder: Shredder) -> list[Column]:
    """An object's keys become fields; any other item is the field `name`."""
    columns = [
        Column(json_field(f"{name}{SEPARATOR}{key}" if key == name else key), values)
        for key, values in shred(raw, shredder).items()
    ]
    others = pc.invert(begins(raw, "{"))
    if pc.and_not(others, begins(raw, "n")).true_count or not others.false_count:
        columns.append(Column(json_field(name), only(others, raw)))
    return columns


def _items(name: str, values: pa.Array) -> list[Column]:
    column = simplified(Column(pa.field(name, values.type), values))
    return [simplified(child) for child in children_of(column)] or [column]


def _joined(parents: list[Column], children: list[Column], name: str) -> list[Column]:
    """A child's field that is named like one of its parent's becomes `name__field`."""
    taken = {column.field.name for column in parents}
    own = [column.field.name for column in children]
    wanted = [f"{name}{SEPARATOR}{each}" if each in taken else each for each in own]
    names = distinct_names([*taken, *wanted])[len(taken) :]
    return parents + list(map(renamed, children, names))


@hookimpl
def levada_transforms() -> dict[str, Any]:
    return {"explode": Explode}
