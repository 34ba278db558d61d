"""Picks, drops and types the fields of records: `fields`, `exclude` and `types`."""

from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import JobError, LevadaError, suggest
from levada.shape import Field, FieldType
from levada_toolkit import paths
from levada_toolkit.columns import (
    POSITION,
    Column,
    batch_of,
    columns_of,
    json_field,
    match_name,
    meta_of,
)
from levada_toolkit.fit import declare
from levada_toolkit.forms import SEPARATOR, as_json, children_of, expanded, is_expanded, whole
from levada_toolkit.json_arrow import Shredder, is_open
from levada_toolkit.json_text import begins, objects
from levada_toolkit.native import simplified
from levada_toolkit.settle import shred
from levada_toolkit.strings import each


def _named(name: str, columns: Sequence[Column]) -> Column | None:
    names = [column.field.name for column in columns]
    match = match_name(name, names)
    return None if match is None else columns[names.index(match)]


def _routes(name: str) -> list[paths.Steps]:
    """The places that a name can mean: a header, a path, or a flattened name."""
    try:
        steps = paths.steps_of(name)
    except JobError:
        steps = None
    routes = [(name,), steps, tuple(name.split(SEPARATOR))]
    return list(dict.fromkeys(route for route in routes if route))


def _raw(column: Column) -> pa.Array:
    """JSON text in which an explicit null stays apart from an absent key."""
    return whole(column).values if meta_of(column.field).form == "json" else as_json(column)


def _by_python(raw: pa.Array, find: Callable[[bytes], object]) -> Column:
    def text(value: str) -> bytes | None:
        found = find(value.encode())
        return None if found is None else bytes(found)  # type: ignore[call-overload]

    return Column(json_field(""), each(raw, text))


class Projection:
    """Applies `fields` to the batches of one table, settled or not."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._shredders: dict[paths.Steps, Shredder] = {}
        self.unseen = {field.name for field in fields}

    def apply(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The chosen fields, and the reason for each row that lacks a required one."""
        columns = [column for column in columns_of(batch) if column.field.name != POSITION]
        opened: dict[paths.Steps, list[Column]] = {(): columns}
        chosen, lacking = [], {}
        for field in self._fields:
            found = self._find(field, opened, batch.num_rows)
            if found is None and not is_open(batch):
                names = [column.field.name for column in columns]
                if field.position:
                    raise LevadaError(f"there is no column {field.position}; it has {len(names)}.")
                wanted = field.path or field.name
                raise LevadaError(
                    f'there is no field "{wanted}". {suggest(wanted, names, "Found")}'
                )
            if found is not None:
                self.unseen.discard(field.name)
            source, values = found or Column(json_field(""), pa.nulls(batch.num_rows, pa.string()))
            chosen.append(Column(source.with_name(field.name), values))
            if field.required:
                lacking |= lacks(chosen[-1])
        if POSITION in batch.schema.names:
            chosen.append(Column(batch.schema.field(POSITION), batch[POSITION]))
        return batch_of(chosen, batch.num_rows), lacking

    def _find(
        self, field: Field, opened: dict[paths.Steps, list[Column]], rows: int
    ) -> Column | None:
        top, name = opened[()], field.path or field.name
        if field.position:
            return top[field.position - 1] if field.position <= len(top) else None
        for route in _routes(name):
            if found := self._follow(route, opened):
                return found
        if name.startswith(("$", ".")) and not paths.steps_of(name):
            names = [column.field.name for column in top]
            records = objects(names, [_raw(column) for column in top], rows, keep_absent=False)
            return _by_python(records, lambda raw: paths.find_raw(raw, name))
        return None

    def _follow(self, route: paths.Steps, opened: dict[paths.Steps, list[Column]]) -> Column | None:
        column: Column | None = None
        for depth, step in enumerate(route):
            if isinstance(step, int):
                rest = route[depth:]
                return column and _by_python(_raw(column), lambda raw: paths.walk(raw, rest))  # noqa: B023
            if column is not None and route[:depth] not in opened:
                opened[route[:depth]] = self._open(column, route[:depth])
            column = _named(step, opened[route[:depth]])
            if column is None:
                return None
        return column

    def _open(self, column: Column, route: paths.Steps) -> list[Column]:
        if children := children_of(column):
            return [simplified(child) for child in children]
        meta = meta_of(column.field)
        if "json" not in (meta.form, meta.kind):
            return []
        found = shred(_raw(column), self._shredders.setdefault(route, Shredder()))
        return [Column(json_field(key), raw) for key, raw in found.items()]


def lacks(column: Column) -> dict[int, str]:
    """The rows without a value. JSON's explicit null is a value."""
    rows = pc.indices_nonzero(whole(column).values.is_null()).to_pylist()
    return dict.fromkeys(rows, f'the required field "{column.field.name}" is missing')


def _change(
    columns: list[Column], route: paths.Steps, change: Callable[[Column], Column | None]
) -> list[Column] | None:
    """The columns with the one at `route` replaced or dropped; None if there is none."""
    target = _named(str(route[0]), columns)
    if target is None:
        return None
    if len(route) == 1:
        new = change(target)
    elif (children := _change(children_of(target), route[1:], change)) is None:
        return None
    else:
        new = _rebuilt(target, children)
    replaced = (new if column is target else column for column in columns)
    return [column for column in replaced if column is not None]


def _rebuilt(parent: Column, children: list[Column]) -> Column:
    own = whole(parent)
    if not is_expanded(parent.field):
        own = Column(json_field(parent.field.name), as_json(parent))
    names = [child.field.name for child in children]
    raw = objects(names, list(map(_raw, children)), len(own.values), keep_absent=False)
    raw = pc.if_else(begins(own.values, "{"), raw, own.values)
    own = Column(own.field, raw)
    return expanded(own, children) if children else own


def _edit(
    batch: pa.RecordBatch, changes: Mapping[str, Callable[[Column], Column | None]]
) -> tuple[pa.RecordBatch, list[str]]:
    columns, missing = columns_of(batch), []
    for name, change in changes.items():
        edits = (_change(columns, route, change) for route in _routes(name))
        edited = next((edit for edit in edits if edit is not None), None)
        if edited is None:
            missing.append(name)
        columns = columns if edited is None else edited
    return batch_of(columns, batch.num_rows), missing


def without(batch: pa.RecordBatch, names: Sequence[str]) -> tuple[pa.RecordBatch, list[str]]:
    """A settled batch without some fields, nested ones too, and the names that it lacks."""
    return _edit(batch, dict.fromkeys(names, lambda _: None))


def with_types(
    batch: pa.RecordBatch, types: Mapping[str, FieldType]
) -> tuple[pa.RecordBatch, dict[int, str], list[str]]:
    """A settled batch with declared types, the reason for each misfit, and the names it lacks."""
    reasons: dict[int, str] = {}

    def declaring(wanted: FieldType) -> Callable[[Column], Column]:
        def change(column: Column) -> Column:
            declared, misfits = declare(column, wanted)
            reasons.update((lacks(column) if wanted.required else {}) | misfits | reasons)
            return declared

        return change

    typed, missing = _edit(batch, {name: declaring(wanted) for name, wanted in types.items()})
    return typed, reasons, missing


def split_rows(batch: pa.RecordBatch, rows: Sequence[int]) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """The batch without these rows, and these rows in the order given."""
    chosen = pa.array(rows, pa.int64())
    kept = pc.invert(pc.is_in(pa.arange(0, batch.num_rows), chosen))
    return batch.filter(kept), batch.take(chosen)
