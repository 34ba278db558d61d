"""Decides which column takes each field, and gives the records in the table's columns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Stream
from levada.errors import JobError, LevadaError, suggest
from levada_toolkit.columns import POSITION, Column, kind_of, match_name, meta_of
from levada_toolkit.datasets.schema import as_key, wider
from levada_toolkit.deletes import DELETE
from levada_toolkit.files.lakes import flat_name
from levada_toolkit.forms import (
    SEPARATOR,
    as_json,
    as_text,
    flatten,
    in_gaps,
    native_text,
    whole,
)
from levada_toolkit.lakes.model import Draft, Version
from levada_toolkit.lakes.names import NAMING, Names
from levada_toolkit.lakes.types import new_type
from levada_toolkit.lakes.values import converted, is_fitted_here, out_of_calendar, rows_where
from levada_toolkit.nesting import Nesting

_NUMBERS = ("integer", "decimal", "float")
Check = Callable[[pa.RecordBatch], dict[int, str]]
_ABSENT, _JSON, _SPELLING = "\0absent ", "\0json ", "\0spelling "  # Begin derived columns' names.


class Rows(NamedTuple):
    """Records in the table's columns, and for a merge what else is known of each."""

    batch: pa.RecordBatch
    numbers: pa.Array  # In the stream.
    absent: dict[str, pa.Array]  # By column: whether the record says nothing of it.
    deletes: pa.Array
    spellings: list[pa.Array]  # Of keys that are numbers to the table, and text to their source.


def field_names(stream: Stream, names: Sequence[str], option: str) -> list[str]:
    """The fields that an option names."""
    known = stream.schema.names
    for name in names:
        if not flat_name(name, known):
            hint = suggest(name, known, "The fields are")
            raise JobError(f'`{option}` names "{name}", which the records lack. {hint}')
    return list(dict.fromkeys(flat_name(name, known) or name for name in names))


class Plan:
    """`compared` are the fields by which rows are found. `untyped` columns have had only nulls."""

    def __init__(
        self,
        version: Version,
        stream: Stream,
        names: Names,
        schema_changes: str,
        compared: Collection[str],
        untyped: Collection[str],
        left_out: str | None,
    ) -> None:
        self._version, self._stream, self._compared = version, stream, compared
        self._fields = {field.name: field for field in stream.schema if field.name != left_out}
        self._columns = {column.name: column for column in version.schema}
        self._keeps: list[str] = []  # The columns that only some records say something of.
        self._names, self.untyped = names, set(untyped)
        self.column_of = NAMING.match(
            self._fields, self._columns, names.recorded, names.nesting.are_twins
        )
        self._objects = self._match_objects()
        for name, column in self.column_of.items():
            if schema_changes != "fail" and version.can_retype(column):
                self._retype(self._fields[name], self._columns[column], schema_changes == "evolve")
        self._add_columns()
        self.untyped -= {c for f, c in self.column_of.items() if not meta_of(self._fields[f]).empty}
        given = {*self.column_of.values(), *self._objects}
        self.missing = [name for name in self._columns if name not in given]
        self._defaults: dict[str, pa.Scalar] = {}
        self.unsaid = set[str]()  # The columns that no record says anything of.

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self._columns.values())

    def _match_objects(self) -> list[str]:
        """A JSON object comes flattened. Where the table has a column for it, it goes in whole."""
        found = []
        for name, column in self._columns.items():
            start = (name + SEPARATOR).casefold()
            parts = [f for f in self._fields if f.casefold().startswith(start)]
            parts = [part for part in parts if part not in self.column_of]
            if parts and pa.types.is_nested(column.type):
                found.append(name)
                self._stream.derived[_JSON + name] = partial(_object, name)
                self._fields = {k: v for k, v in self._fields.items() if k not in parts}
        return found

    def _add_columns(self) -> None:
        def is_parent(name: str) -> bool:  # An object that is null in every record.
            is_empty = meta_of(self._fields[name]).empty
            return is_empty and bool(self._names.nesting.parts(name, self._names.column_of))

        new = [name for name in self._fields if name not in self.column_of and not is_parent(name)]
        for name, column in NAMING.fresh(new, self._columns).items():
            self.column_of[name] = column
            self._columns[column] = pa.field(column, self._new_type(self._fields[name]))
            self.untyped.add(column)

    def add_own(self, name: str, arrow: pa.DataType) -> str:
        """A column that the writer fills itself."""
        found = match_name(name, list(self._columns)) or name
        if found in self.column_of.values():
            raise LevadaError(f'deleted_at_field: the records already have a field "{name}".')
        self._columns.setdefault(found, pa.field(found, arrow))
        self.missing = [each for each in self.missing if each != found]
        return found

    def _new_type(self, field: pa.Field) -> pa.DataType:
        return new_type(self._as_wanted(field), self._version.own_type)

    def _as_wanted(self, field: pa.Field, column: pa.Field | None = None) -> pa.Field:
        return as_key(field, column) if field.name in self._compared else field

    def _retype(self, field: pa.Field, column: pa.Field, may_widen: bool) -> None:
        def old() -> Iterator[pa.Array]:
            read = partial(self._version.read, names=[column.name])
            return (batch[0] for file in self._version.files for batch in read(file))

        def holds(arrow: pa.DataType, is_new: bool = True) -> bool:
            own = field if is_new else column
            parts = (batch[0] for batch in self._stream.scan([field.name])) if is_new else old()
            return not any(converted(Column(own, part), arrow)[1] for part in parts)

        if meta_of(field).empty or (first := self._new_type(field)) == column.type:
            return
        if column.name in self.untyped and all(part.null_count == len(part) for part in old()):
            self._columns[column.name] = column.with_type(first)
        elif may_widen and column.type != pa.string() and not holds(column.type):
            wide = wider(column, self._as_wanted(field, column))
            steps = [new_type(wide, self._version.own_type), pa.string()]
            if kind_of(column) in ("binary", "json"):  # As text, they would be lost to readers.
                steps = [step for step in steps if step != pa.string()]
            fitting = (step for step in steps if holds(step) and holds(step, False))
            self._columns[column.name] = column.with_type(next(fitting, column.type))

    def take_defaults(self, draft: Draft) -> None:
        """For the records that lack a column's field."""
        sparse = {c: f for f, c in self.column_of.items() if meta_of(self._fields[f]).absence}
        nesting, lacking = self._names.nesting, {c: self._names.field_of[c] for c in self.missing}
        for column, name in (lacking | sparse).items():
            if (default := draft.default(column)) is not None:
                self._defaults[column] = default
                self._stream.derived[_ABSENT + column] = partial(_absent, nesting, name, False)

    def keep_absent(self) -> None:
        """For a merge: a column keeps its value where a record lacks its field."""
        asked, nesting = {name: name for name in self._objects}, self._names.nesting
        for name in self.missing:  # It can still be cleared by a null in place of its object.
            if nesting.is_mentioned(field := self._names.field_of[name]):
                asked[name] = field
            else:
                self.unsaid.add(name)
        for name, column in self.column_of.items():
            meta = meta_of(self._fields[name])
            if meta.unsure and any(batch[0].null_count for batch in self._stream.scan([name])):
                raise LevadaError(
                    f'some records lack "{name}", and after the transforms that looks like a null, '
                    "which would clear the column. Set `absent_fields: clear` if it should."
                )
            if meta.absence and name not in self._compared:
                asked[column] = name
        self._keeps = list(asked)
        for column, name in asked.items():
            is_nested = pa.types.is_nested(self._columns[column].type)
            self._stream.derived[_ABSENT + column] = partial(_absent, nesting, name, is_nested)

    def rows(self, check: Check, keys: Sequence[str] = ()) -> Iterator[Rows]:
        """`check` finds the whole rows that the table refuses. `keys` are a merge's fields."""
        stream, types = self._stream, {}
        for name, column in self.column_of.items():
            field, to = self._fields[name], self._columns[column].type
            if not is_fitted_here(to) and (to != field.type or meta_of(field).inferred):
                types[name] = to
            is_text = meta_of(field).guessed or kind_of(field) == "text"
            if name in keys and is_text and kind_of(self._columns[column]) in _NUMBERS:
                stream.derived[_SPELLING + name] = partial(_spelling, name)
                next(stream.scan([name]), None)  # Spools them, so that any can be rejected later.
        stream.fit(types)
        start = 0
        for given in stream:
            count = len(given)
            batch, reasons = self._arranged(given)
            never = pa.repeat(False, count)
            deletes = given[DELETE] if keys and DELETE in given.schema.names else never
            absent = {name: given[_ABSENT + name] for name in self._keeps}
            for name in keys:
                nulls = rows_where(batch[self.column_of[name]].is_null())
                reasons = dict.fromkeys(nulls, f'the key "{name}" is null') | reasons
            for column in (column for column in batch.schema if not column.nullable):
                nulls = pc.and_not(batch[column.name].is_null(), deletes)
                nulls = pc.and_not(nulls, absent.get(column.name, never))
                for row in () if column.name in self.unsaid else rows_where(nulls):
                    reasons.setdefault(row, f'column "{column.name}" takes no null')
            if not self.unsaid:
                is_partial = reduce(pc.or_, absent.values(), deletes)
                reasons = {r: w for r, w in check(batch).items() if not is_partial[r]} | reasons
            spellings = [given[name] for name in stream.derived if name.startswith(_SPELLING)]
            rows = Rows(batch, pa.arange(start, start + count), absent, deletes, spellings)
            if reasons:
                stream.reject({start + row: reason for row, reason in reasons.items()})
                rows = _without(rows, reasons)
            start += count
            if len(rows.batch):
                yield rows

    def _arranged(self, given: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[int, str]]:
        arrays = {column: given[name] for name, column in self.column_of.items()}
        arrays |= {name: given[_JSON + name] for name in self._objects}
        reasons = dict[int, str]()
        for name, values in arrays.items():
            if values.type != (to := self._columns[name].type):
                arrays[name], misfits = self._converted(values, to)
                for row in misfits:
                    found = native_text(values[row : row + 1])[0].as_py()
                    reasons[row] = f'column "{name}": expected {to}, found "{found[:200]}"'
            for row in out_of_calendar(arrays[name]):
                reasons[row] = f'column "{name}": expected a year from 1 to 9999'
        columns = [
            arrays[name] if name in arrays else pa.nulls(len(given), column.type)
            for name, column in self._columns.items()
        ]
        for at, name in enumerate(self._columns):
            if name in self._defaults:
                columns[at] = pc.if_else(given[_ABSENT + name], self._defaults[name], columns[at])
        return pa.RecordBatch.from_arrays(columns, schema=self.schema), reasons

    def _converted(self, values: pa.Array, to: pa.DataType) -> tuple[pa.Array, set[int]]:
        is_plain = "extension<" not in str(values.type)  # A cast takes a UUID's bytes for text.
        if is_plain and new_type(pa.field("", values.type), self._version.own_type) == to:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return values.cast(to), set()
        return converted(Column(pa.field("", values.type), values), to)


def _without(rows: Rows, refused: Collection[int]) -> Rows:
    keep = pc.invert(pc.is_in(pa.arange(0, len(rows.batch)), pa.array(list(refused), pa.int64())))
    return Rows(
        rows.batch.filter(keep),
        rows.numbers.filter(keep),
        {name: mask.filter(keep) for name, mask in rows.absent.items()},
        rows.deletes.filter(keep),
        [texts.filter(keep) for texts in rows.spellings],
    )


def _top(name: str, source: pa.RecordBatch) -> Column:
    found = match_name(name, source.schema.names) or name
    return Column(source.schema.field(found), source[found])


def _object(name: str, source: pa.RecordBatch) -> pa.Array:
    return as_json(_top(name, source))


def _absent(nesting: Nesting, name: str, is_nested: bool, source: pa.RecordBatch) -> pa.Array:
    if not (is_nested and match_name(name, source.schema.names)):
        return nesting.absent_rows(source, [name])[0]
    column = whole(_top(name, source))
    meta = meta_of(column.field)
    lacking = pc.and_(column.values.is_null(), meta.sparse)
    return pc.or_(lacking, in_gaps(column, source[POSITION])) if meta.gaps else lacking


def _spelling(name: str, source: pa.RecordBatch) -> pa.Array:
    return pc.utf8_trim_whitespace(as_text(_top(name, flatten(source))))
