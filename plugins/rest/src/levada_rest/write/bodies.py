"""Turns records into JSON objects, nested as a writer's `fields` say, a column at a time."""

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.errors import JobError, LevadaError, Problem
from levada.options import option
from levada.shape import FieldType
from levada_rest import fields
from levada_rest.template import steps_to
from levada_toolkit import paths
from levada_toolkit.columns import Column, batch_of, columns_of, json_field
from levada_toolkit.json import objects, without_nulls
from levada_toolkit.strings import concatenated, only

# The keys or indexes of a body, down to the numbers of its fields.
Tree: TypeAlias = "dict[str | int, Tree | int]"


@frozen
class BodyField(FieldType):
    shorthand: ClassVar[str] = "name"
    name: str = option(help="The record's field.")
    path: str | None = option(None, help="Its place in the body, such as `a.b`; the name if unset.")
    position: int | None = option(None, help="Take the record's nth field, from 1.", minimum=1)


def tree_of(wanted: Sequence[BodyField]) -> Tree:
    """Raises JobError if two fields claim one place."""
    tree: Tree = {}
    for number, field in enumerate(wanted):
        try:
            _plant(tree, steps_to(field.path or field.name), number)
        except JobError as error:
            raise JobError(*error.under("fields", number)) from None
    if tree and not isinstance(next(iter(tree)), str):
        raise JobError(Problem("a record is an object, so a path starts with a key.", ("fields",)))
    return tree


def _plant(tree: Tree, steps: paths.Steps, number: int) -> None:
    step, rest = steps[0], steps[1:]
    if any(type(key) is not type(step) for key in tree):
        raise JobError("one place in the body cannot be both an object and an array.")
    if isinstance(step, int) and not 0 <= step <= len(tree):
        raise JobError("the items of an array must be listed in order, from [0].")
    branch = tree.setdefault(step, {} if rest else number)
    if rest and isinstance(branch, dict):
        _plant(branch, rest, number)
    elif branch != number:
        raise JobError(f'"{step}" is the place of an earlier field too.')


class Bodies:
    def __init__(self, wanted: Sequence[BodyField] | None, columns: Sequence[str]) -> None:
        self._wanted, self._tree = wanted, tree_of(wanted or ())
        self._routes = [_route(field, columns) for field in wanted or ()]

    def of(self, batch: pa.RecordBatch) -> tuple[pa.Array, dict[int, str]]:
        """Each record's JSON, and why some cannot be sent. A key that it lacks stays absent."""
        rows, reasons = batch.num_rows, dict[int, str]()
        if self._wanted is None:
            return objects(batch.schema.names, batch.columns, rows, keep_absent=False), reasons
        leaves = []
        for field, route in zip(self._wanted, self._routes, strict=True):
            values = fields.texts_at(batch, route)
            if field.required:
                lacking = pc.indices_nonzero(without_nulls(values).is_null()).to_pylist()
                reasons |= dict.fromkeys(lacking, f'the required field "{field.name}" is missing')
            if field.type:
                values, misfits = _typed(values, field)
                reasons |= misfits
            leaves.append(values)
        return _grown(self._tree, leaves, rows).fill_null("{}"), reasons


def _route(field: BodyField, columns: Sequence[str]) -> paths.Steps:
    if field.position is None:
        return fields.route_to(field.name, columns, "`fields`")
    if field.position > len(columns):
        raise LevadaError(f"`fields` needs field {field.position}; records have {len(columns)}.")
    return (columns[field.position - 1],)


def _grown(tree: "Tree | int", leaves: Sequence[pa.Array], rows: int) -> pa.Array:
    if isinstance(tree, int):
        return leaves[tree]
    branches = [_grown(branch, leaves, rows) for branch in tree.values()]
    if 0 in tree:
        items = pc.binary_join_element_wise(*(each.fill_null("null") for each in branches), ",")
        return concatenated("[", items, "]")
    texts = objects(list(map(str, tree)), branches, rows, keep_absent=False)
    return only(pc.not_equal(texts, "{}"), texts)


def _typed(values: pa.Array, field: BodyField) -> tuple[pa.Array, dict[int, str]]:
    from levada_toolkit.fit import declare
    from levada_toolkit.forms import as_json
    from levada_toolkit.settle import Settler

    def settled(column: Column) -> Column:
        settler = Settler(flatten_depth=0)
        added = settler.add(batch_of([column], len(values)))
        settler.settle(lambda: [added])
        return columns_of(settler.conform(added))[0]

    declared, misfits = declare(settled(Column(json_field(field.name), values)), field)
    return only(values.is_valid(), as_json(settled(declared)).fill_null("null")), misfits
