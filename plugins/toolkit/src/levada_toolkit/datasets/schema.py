"""Keeps one schema over the files of many runs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal

import pyarrow as pa

from levada.contract import Context, Stream
from levada.errors import LevadaError
from levada_toolkit.columns import (
    Column,
    batch_of,
    columns_of,
    kind_of,
    kind_of_type,
    marked,
    match_name,
    meta_of,
)
from levada_toolkit.direct import await_types
from levada_toolkit.files.staged import Counted
from levada_toolkit.files.typed import TIME_AS_TEXT, TypedFiles
from levada_toolkit.fit import fit
from levada_toolkit.forms import as_text, typed_field

SchemaChanges = Literal["add_columns", "evolve", "fail"]
_DIGITS = 38
_UNITS = ("s", "ms", "us", "ns")


def type_of(field: pa.Field) -> pa.DataType:
    """What a value must fit, to be stored in this column."""
    if field.type != pa.string():
        return field.type
    if meta_of(field).native == TIME_AS_TEXT:
        return pa.time64("us")
    return pa.json_() if kind_of(field) == "json" else field.type


def is_same(one: pa.Field, other: pa.Field) -> bool:
    return bool(one.type == other.type and type_of(one) == type_of(other))


def _whole_digits(field: pa.Field) -> int:
    if pa.types.is_integer(field.type):
        return 20 if field.type == pa.uint64() else 19
    return int((meta_of(field).digits or field.type.precision) - field.type.scale)


def _has_less_room(old: pa.DataType, new: pa.DataType) -> bool:
    are_decimals = pa.types.is_decimal(old) and pa.types.is_decimal(new)
    return bool(are_decimals and old.precision - old.scale < new.precision - new.scale)


def _decimal(name: str, whole: int, places: int, is_whole: bool) -> pa.Field:
    if whole + places > _DIGITS:
        return pa.field(name, pa.string())
    room = 0 if is_whole else 10 if places <= 6 else 20
    return pa.field(name, pa.decimal128(_DIGITS, max(places, min(room, _DIGITS - whole))))


def roomy(field: pa.Field) -> pa.Field:
    """Without what held only for this run's values."""
    field = typed_field(field) if pa.types.is_null(field.type) else field
    meta, plain = meta_of(field), pa.field(field.name, field.type)
    if (
        pa.types.is_decimal(field.type)
        and meta.inferred
        and _whole_digits(field) + field.type.scale <= _DIGITS
    ):
        return _decimal(
            field.name, _whole_digits(field), field.type.scale, kind_of(field) == "integer"
        )
    if field.type == pa.string():
        return marked(plain, kind=meta.kind, empty=meta.empty)
    return plain


def wider(old: pa.Field, new: pa.Field) -> pa.Field:
    """A field for the values of both: a larger number, a finer time, or else text."""
    if is_same(old, new) or meta_of(new).empty or meta_of(old).empty:
        return new.with_name(old.name) if meta_of(old).empty else old
    both, arrow = (old.type, new.type), pa.string()
    kinds = set(map(kind_of_type, both))
    if kinds == {"integer"} and pa.uint64() not in both:
        arrow = pa.int64()
    elif kinds <= {"integer", "decimal"}:
        places = max(getattr(each, "scale", 0) for each in both)
        if getattr(old.type, "scale", None) == places and (
            _whole_digits(new) <= old.type.precision - places
        ):
            return old
        # The room that it was given is no reason to make it text. Rewriting checks each value.
        whole = (
            _whole_digits(new)
            if getattr(old.type, "precision", 0) == _DIGITS
            else max(map(_whole_digits, (old, new)))
        )
        return _decimal(old.name, whole, places, not places)
    elif kinds <= {"integer", "decimal", "float"}:
        arrow = pa.float64()
    elif kinds <= {"date", "timestamp"} and len({bool(getattr(t, "tz", None)) for t in both}) == 1:
        unit = max((getattr(each, "unit", "us") for each in both), key=_UNITS.index)
        arrow = pa.timestamp(unit, getattr(old.type, "tz", None))
    elif all(map(pa.types.is_nested, both)):
        with suppress(pa.ArrowException):
            schemas = [pa.schema([("", each)]) for each in both]
            arrow = pa.unify_schemas(schemas)[0].type
    elif kinds == {"binary"}:
        arrow = pa.binary()
    return pa.field(old.name, arrow)


def as_key(field: pa.Field, column: pa.Field | None = None) -> pa.Field:
    """As numbers, the cells 1.1 and 1.10 would be one key. Only its `column` can say they are."""
    has_fractions = column is not None and kind_of(column) in ("decimal", "float")
    is_text = meta_of(field).guessed and not has_fractions
    return pa.field(field.name, pa.string()) if is_text else field


def common_fields(files: Iterable[Sequence[pa.Field]]) -> list[pa.Field]:
    found: dict[str, pa.Field] = {}
    distinct = {id(fields): fields for fields in files}.values()
    for field in (field for fields in distinct for field in fields):
        found[field.name] = wider(found.get(field.name, field), field)
    return list(found.values())


def _fitted(column: Column, field: pa.Field) -> tuple[pa.Array, str]:
    """The values in the field's type, or why not all of them fit."""
    if column.values.null_count == len(column.values):
        return pa.nulls(len(column.values), field.type), ""
    if is_same(column.field, field):
        return column.values, ""
    if not pa.types.is_nested(field.type):
        fitted, misfits = fit(column, type_of(field))
        values = fitted.values if fitted.values.type == field.type else as_text(fitted)
        return values, next(iter(misfits.values()), "")
    with suppress(pa.ArrowException):
        # A cast may drop a struct's field, or round a number. The way back shows that.
        values = column.values.cast(field.type)
        if (
            values.cast(column.values.type).equals(column.values)
            or wider(field, column.field).type == field.type
        ):
            return values, ""
    return column.values, f'column "{field.name}": expected {field.type}, found {column.field.type}'


def conformed(batch: pa.RecordBatch, fields: Sequence[pa.Field], where: str) -> pa.RecordBatch:
    """With exactly these fields; one that it lacks is null. Raises if a value would change."""
    own, columns = {column.field.name: column for column in columns_of(batch)}, []
    for field in fields:
        column = own.get(field.name) or Column(field, pa.nulls(batch.num_rows, field.type))
        values, why = _fitted(column, field)
        if why:
            raise LevadaError(
                f"{where} cannot keep one schema: {why}. Declare the column in `types`, or set "
                "`schema_changes: evolve`."
            )
        columns.append(Column(field, values))
    return batch_of(columns, batch.num_rows)


class Shaped(Counted):
    """A stream with the columns of the files that are there, and then its new ones.

    In typed files, and in the names of folders, a value that does not fit its column is a reject.
    Unless it `may_retype`, a column that was made for nulls alone stays text.
    """

    def __init__(
        self,
        context: Context,
        stream: Stream,
        where: str,
        files: TypedFiles | None,
        are_twins: Callable[[str, str], bool],
        may_retype: bool = True,
    ) -> None:
        super().__init__(stream)
        self._context, self._where, self._files = context, where, files
        self._are_twins, self._may_retype = are_twins, may_retype
        self.names: dict[str, str] = {}  # The files' own, by the stream's.
        self.widened: list[str] = []
        self.missing: list[str] = []

    def plan(
        self,
        known: Sequence[pa.Field],
        keys: Collection[str],
        changes: SchemaChanges,
        anew: bool = False,
        compared: Collection[str] = (),
    ) -> None:
        """`keys` name the folders. `anew`: the files go, and only guessed types follow theirs.

        Rows are told apart by the fields that are `compared`.
        """
        old, stream, types = {field.name: field for field in known}, self._stream, {}
        fields = {} if anew else dict(old)
        free = [name for name in fields if name not in stream.schema.names]
        for new in stream.schema:
            near = [] if new.name in old else [n for n in free if not self._are_twins(new.name, n)]
            name = match_name(new.name, near) or new.name
            self.names[new.name], free = name, [other for other in free if other != name]
            field, is_key = new, new.name in keys
            wanted = as_key(new, old.get(name)) if new.name in compared else new
            if (self._files or is_key) and name in old and (meta_of(new).inferred or not anew):
                field = self._kept(old[name], wanted, is_key, changes)
                self.widened += [] if is_same(old[name], field) else [name]
            elif self._files or is_key:
                field = self._added(wanted, is_key)
            fields[name] = field.with_name(name)
            if not (is_same(field, new) or pa.types.is_nested(field.type)):
                types[new.name] = type_of(field)
        if old and not anew and (added := ", ".join(f'"{n}"' for n in fields if n not in old)):
            if changes == "fail":
                raise LevadaError(
                    f"{self._where} lacks the columns {added}, and `schema_changes` is fail. "
                    "Leave them out with `exclude`, or allow them with add_columns."
                )
            self._context.note(
                f"{self._where}: added the columns {added}; earlier files lack them."
            )
        stream.fit(types)
        self.schema, self.missing = pa.schema(fields.values()), free

    def _holds(self, field: pa.Field, name: str) -> bool:
        batches = self._stream.scan([name])
        return not any(_fitted(columns_of(batch)[0], field)[1] for batch in batches)

    def _added(self, new: pa.Field, is_key: bool) -> pa.Field:
        field = roomy(new)
        portable = self._files.portable(field) if self._files and not is_key else field
        return portable if portable is not field and self._holds(portable, new.name) else field

    def _kept(self, old: pa.Field, new: pa.Field, is_key: bool, changes: SchemaChanges) -> pa.Field:
        if meta_of(new).empty or pa.types.is_null(new.type):
            return old
        if meta_of(old).empty and self._may_retype and changes != "fail":
            return self._added(new, is_key)
        if type_of(old) == pa.string() and (kind_of(old) != kind_of(new) or meta_of(old).empty):
            old = pa.field(old.name, old.type)  # No longer only nulls, or only long numbers.
        if _has_less_room(old.type, new.type):  # Its longest number decides.
            await_types(self._stream)
        if is_same(wide := wider(old, new), old):
            return old
        gains_fields = pa.types.is_nested(wide.type) and self._may_retype and changes != "fail"
        if (changes == "evolve" or gains_fields) and not self._holds(old, new.name):
            self._context.note(f'{self._where}: "{old.name}" is widened to {wide.type}.')
            return wide
        if changes != "evolve":
            self._context.note(
                f'{self._where}: "{old.name}" stays {old.type}, so a value that needs {wide.type} '
                "is a reject. `schema_changes: evolve` would widen it."
            )
        return old

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        fields = list(self.schema)
        for batch in super().__iter__():
            named = [
                Column(f.with_name(self.names.get(f.name, f.name)), v) for f, v in columns_of(batch)
            ]
            derived = [field for field in batch.schema if field.name in self.derived]
            yield conformed(batch_of(named, batch.num_rows), fields + derived, self._where)

    def fit(self, types: Mapping[str, pa.DataType]) -> None:
        """Its types are those of the files."""
