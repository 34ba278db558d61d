"""Picks, drops and types the fields of records: `fields`, `exclude` and `types`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Reader
from levada.errors import JobError, LevadaError, suggest
from levada.shape import Field, FieldType, Incremental
from levada_toolkit import paths
from levada_toolkit.columns import (
    POSITION,
    Column,
    batch_of,
    columns_of,
    data_columns,
    expanded,
    is_settled,
    json_field,
    kind_of,
    marked,
    match_name,
    meta_of,
)
from levada_toolkit.columns.native import simplified
from levada_toolkit.deletes import CHANGE
from levada_toolkit.fit import declare
from levada_toolkit.forms import SEPARATOR, as_json, children_of, is_as_read, is_expanded, whole
from levada_toolkit.json.shredding import RepeatedKeys, Shredder, TooManyKeys, TooSparse, is_open
from levada_toolkit.json.text import begins, encode, objects
from levada_toolkit.settle import MAX_FLATTENED_KEYS
from levada_toolkit.strings import each, only

__all__ = [
    "Projection",
    "keeping_absence",
    "lacks",
    "needed_columns",
    "split_rows",
    "with_types",
    "without",
]


Change = Callable[[Column], Column] | None  # None drops the column.


def _named(name: str, columns: Sequence[Column]) -> Column | None:
    names = [column.field.name for column in columns]
    match = match_name(name, names)
    return None if match is None else columns[names.index(match)]


def _first_of(found: Sequence[Column | None]) -> Column | None:
    """JSON records may each spell a field in their own way, whichever batch they are in."""
    columns = [column for column in found if column]
    if len(columns) > 1 and all(
        meta_of(field).form == "json" and not is_settled(field) for field, _ in columns
    ):
        return Column(json_field(""), pc.coalesce(*(whole(column).values for column in columns)))
    return columns[0] if columns else None


def _keyed(name: str, columns: Sequence[Column]) -> Column | None:
    wanted = name.strip().casefold()
    near = [column for column in columns if column.field.name.strip().casefold() == wanted]
    if any(meta_of(column.field).form != "json" for column in near):
        return _named(name, near)
    return _first_of(sorted(near, key=lambda column: column.field.name != name))


def _members(raw: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    is_object = bytes(raw).startswith(b"{")
    return msgspec.json.decode(raw, type=dict[str, msgspec.Raw]) if is_object else {}


def _member(name: str, raw: bytes) -> msgspec.Raw | None:
    found = _members(raw)
    return found.get(match_name(name, list(found)) or name)


def routes_of(name: str) -> list[paths.Steps]:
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

    def __init__(self, fields: Sequence[Field], carried: Sequence[str] = ()) -> None:
        """The `carried` columns stay, whether or not they are chosen."""
        self._fields = fields
        self._carried = {*carried, POSITION} - {field.name for field in fields}
        self._shredders: dict[paths.Steps, Shredder] = {}
        self.unseen = {field.name for field in fields}

    def apply(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[int, str]]:
        """The chosen fields, and the reason for each row that lacks a required one."""
        columns = data_columns(batch)
        opened: dict[paths.Steps, list[Column]] = {(): columns}
        chosen, lacking = [], dict[int, str]()
        for field in self._fields:
            found = self._find(field, opened, batch.num_rows)
            if found is None and not is_open(batch) and (columns or batch.num_rows):
                names = [column.field.name for column in columns]
                if field.position:
                    raise LevadaError(f"there is no column {field.position}; it has {len(names)}.")
                wanted = field.path or field.name
                raise LevadaError(
                    f'there is no field "{wanted}". {suggest(wanted, names, "Found")}'
                )
            if found is not None:
                self.unseen.discard(field.name)
                found = whole(found) if is_as_read(found.field) else found
            source, values = found or Column(json_field(""), pa.nulls(batch.num_rows, pa.string()))
            chosen.append(Column(source.with_name(field.name), values))
            if field.required:
                lacking |= _lacking(batch, chosen[-1])
            chosen[-1] = self._under_nulls(chosen[-1], field, opened)
        chosen += [column for column in columns_of(batch) if column.field.name in self._carried]
        projected = batch_of(chosen, batch.num_rows)
        return projected.replace_schema_metadata(batch.schema.metadata), lacking

    def _under_nulls(
        self, column: Column, field: Field, opened: dict[paths.Steps, list[Column]]
    ) -> Column:
        """What lies within a null is null, and not absent."""
        values = column.values
        if meta_of(column.field).form != "json" or not values.null_count:
            return column
        for route in () if is_expanded(column.field) else routes_of(field.path or field.name):
            for depth in range(1, len(route)):
                if (parent := self._follow(route[:depth], opened)) and (
                    meta_of(parent.field).form == "json"
                ):
                    null = begins(whole(parent).values, "n")
                    values = pc.coalesce(values, pc.if_else(null, "null", None))
        return Column(column.field, values)

    def _find(
        self, field: Field, opened: dict[paths.Steps, list[Column]], rows: int
    ) -> Column | None:
        top, name = opened[()], field.path or field.name
        if field.position:
            return top[field.position - 1] if field.position <= len(top) else None
        if found := _first_of([self._follow(route, opened) for route in routes_of(name)]):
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
                try:
                    opened[route[:depth]] = self._open(column, route[:depth])
                except (TooManyKeys, TooSparse) as error:
                    if isinstance(error, RepeatedKeys) and match_name(step, error.keys):
                        raise
                    found = _by_python(_raw(column), partial(_member, step))
                    column = found if found.values.null_count < len(found.values) else None
                    if column is None:
                        return None
                    continue
            column = _keyed(step, opened[route[:depth]])
            if column is None:
                return None
        return column

    def _open(self, column: Column, route: paths.Steps) -> list[Column]:
        if children := children_of(column):
            return [simplified(child) for child in children]
        meta = meta_of(column.field)
        if "json" not in (meta.form, meta.kind):
            return []
        shredder = self._shredders.setdefault(route, Shredder(MAX_FLATTENED_KEYS))
        return shredder.members(_raw(column), bounded=True)


def _lacking(batch: pa.RecordBatch, column: Column) -> dict[int, str]:
    """A captured delete has only its key."""
    found = lacks(column)
    if not (found and CHANGE in batch.schema.names):
        return found
    kinds = batch[CHANGE].to_pylist()
    return {row: why for row, why in found.items() if kinds[row] not in ("delete", "truncate")}


def lacks(column: Column) -> dict[int, str]:
    """The rows without a value. JSON's explicit null is a value."""
    rows = pc.indices_nonzero(whole(column).values.is_null()).to_pylist()
    return dict.fromkeys(rows, f'the required field "{column.field.name}" is missing')


def _pruned(raw: bytes | msgspec.Raw, route: paths.Steps, in_arrays: bool) -> bytes:
    if in_arrays and bytes(raw).startswith(b"["):
        items, at = msgspec.json.decode(raw, type=list[msgspec.Raw]), route[0]
        is_index = isinstance(at, int)
        for place, item in enumerate(items):
            if not is_index or at in (place, place - len(items)):
                items[place] = msgspec.Raw(_pruned(item, route[is_index:], in_arrays))
        return encode(items).encode()
    found, wanted = _members(raw), str(route[0])
    if (key := match_name(wanted, list(found))) is None:
        return bytes(raw)
    if len(route) == 1:
        del found[key]
    else:
        found[key] = msgspec.Raw(_pruned(found[key], route[1:], in_arrays))
    return encode(found).encode()


def _change(
    columns: list[Column], route: paths.Steps, change: Change, in_arrays: bool
) -> list[Column] | None:
    """The columns with the one at `route` replaced or dropped; None if there is none."""
    target = _named(str(route[0]), columns)
    if target is None or isinstance(route[-1], int):
        return None
    if len(route) == 1:
        new = change and change(target)
    elif change is None and _holds_whole_objects(target.field):
        pruned = _by_python(_raw(target), lambda raw: _pruned(raw, route[1:], in_arrays))
        new = Column(target.field, pruned.values)
    elif (children := _change(children_of(target), route[1:], change, in_arrays)) is None:
        return None
    else:
        new = _rebuilt(target, children)
    replaced = (new if column is target else column for column in columns)
    return [column for column in replaced if column is not None]


def _holds_whole_objects(field: pa.Field) -> bool:
    """Objects that were not flattened: too deep, too wide, in arrays, or among other values."""
    meta = meta_of(field)
    objects_seen = meta.profile is not None and bool(meta.profile.kinds & {"object", "array"})
    return field.type == pa.string() and (objects_seen or meta.kind == "json")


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
    batch: pa.RecordBatch, changes: Mapping[str, Change], in_arrays: bool = False
) -> tuple[pa.RecordBatch, list[str]]:
    columns, missing = columns_of(batch), []
    for name, change in changes.items():
        routes = routes_of(name) + (routes_of(name.replace("[*]", "")) if in_arrays else [])
        edits = (_change(columns, route, change, in_arrays) for route in routes)
        edited = next((edit for edit in edits if edit is not None), None)
        if edited is None:
            missing.append(name)
        columns = columns if edited is None else edited
    return batch_of(columns, batch.num_rows), missing


def without(
    batch: pa.RecordBatch, names: Sequence[str], in_arrays: bool = True
) -> tuple[pa.RecordBatch, list[str]]:
    """A settled batch without some fields, nested ones too, and the names that it lacks.

    With `in_arrays`, a path that meets an array applies to each of its items.
    """
    return _edit(batch, dict.fromkeys(names), in_arrays)


def with_types(
    batch: pa.RecordBatch, types: Mapping[str, FieldType]
) -> tuple[pa.RecordBatch, dict[int, str], list[str]]:
    """A settled batch with declared types, the reason for each misfit, and the names it lacks."""
    reasons: dict[int, str] = {}

    def declaring(wanted: FieldType) -> Callable[[Column], Column]:
        def change(column: Column) -> Column:
            declared, misfits = declare(column, wanted)
            reasons.update((_lacking(batch, column) if wanted.required else {}) | misfits | reasons)
            return keeping_absence(column, declared)

        return change

    typed, missing = _edit(batch, {name: declaring(wanted) for name, wanted in types.items()})
    return typed, reasons, missing


def keeping_absence(given: Column, declared: Column) -> Column:
    """A column that replaces `given`, in which an absent key stays so unless it has got a value."""
    meta, own = meta_of(declared.field), whole(given)
    if not (said := meta_of(own.field).absence) or meta.absence:
        return declared
    if meta_of(own.field).form != "json" or "sparse" not in said:
        return Column(marked(declared.field, **said), declared.values)
    kind = kind_of(declared.field)  # Only JSON has room for both an absent key and a null.
    present = pc.or_(own.values.is_valid(), declared.values.is_valid())
    field = json_field(own.field.name, kind=kind, key=meta.key, **said)
    return Column(field, only(present, as_json(declared).fill_null("null")))


def split_rows(batch: pa.RecordBatch, rows: Sequence[int]) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """The batch without these rows, and these rows in the order given."""
    chosen = pa.array(rows, pa.int64())
    kept = pc.invert(pc.is_in(pa.arange(0, batch.num_rows), chosen))
    return batch.filter(kept), batch.take(chosen)


def needed_columns(reader: Reader, names: Sequence[str]) -> list[int]:
    """The indexes of the columns that `fields`, `exclude` and `incremental` leave in use."""

    def headers(path: str) -> set[str]:
        found = {match_name(str(route[0]), names) for route in routes_of(path)}
        searches = path.startswith(("$", ".")) and found == {None}
        return set(names) if searches else {name for name in found if name is not None}

    if reader.fields is None:
        needed = set(names) - {match_name(name, names) for name in reader.exclude}
    else:
        needed = set()
        for field in reader.fields:
            at = field.position
            needed.update(names[at - 1 : at] if at else headers(field.path or field.name))
    if isinstance(reader.incremental, Incremental):
        needed |= headers(reader.incremental.field)
    return [index for index, name in enumerate(names) if name in needed]
