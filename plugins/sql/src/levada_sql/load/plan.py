"""Decides which column takes each field, and how the table has to change for that."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from attrs import Factory, define, evolve

from levada.contract import Stream
from levada.errors import JobError, LevadaError, Problem, suggest
from levada_sql.database import ROW, Column, Database, Name, Table
from levada_sql.load import bits
from levada_sql.load.absence import Absence
from levada_sql.load.checks import misfits
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import kind_of, match_name, meta_of, source_key
from levada_toolkit.deletes import DELETE, deletes_of
from levada_toolkit.fit import Fitted, fit
from levada_toolkit.forms import as_text, flatten
from levada_toolkit.naming import Naming
from levada_toolkit.nesting import Nesting

_LACKS = "_levada_lacks"
_TEXT = pa.field("", pa.string())


@define
class Plan:
    db: Database
    stream: Stream
    targets: dict[str, Column] = Factory(dict)  # By the name of the field.
    added: list[Column] = Factory(list)
    widened: list[Column] = Factory(list)
    nulled: list[Column] = Factory(list)  # Written before, and absent from these records.
    missing: list[str] = Factory(list)
    computed: list[str] = Factory(list)
    absence: Absence = Factory(lambda: Absence({}))
    spellings: list[Column] = Factory(list)  # Of the stage: keys as their source writes them.
    marks: list[Column] = Factory(list)  # Of the stage: what else is known of each record.
    linked: dict[str, int] = Factory(dict)  # Fields in a foreign key, with the parts that it has.
    widths: dict[str, pa.DataType] = Factory(dict)  # Of the integers that such fields point to.
    _owners: dict[str, str] = Factory(dict)  # The field of a column, where their names differ.
    _loosened: set[str] = Factory(set)  # The columns that lose their NOT NULL.
    _parsed: set[str] = Factory(set)  # The fields whose text becomes a number.
    _converters: dict[str, Callable[[pa.Array], pa.Array]] = Factory(dict)

    @property
    def unaltered(self) -> list[Column]:
        widened = {column.name for column in self.widened}
        return [column for column in self.targets.values() if column.name not in widened]

    @property
    def widenings(self) -> list[str]:
        nulls = dict.fromkeys(self._loosened, " with nulls")
        return [f"{c.name} to {c.declared}{nulls.get(c.name, '')}" for c in self.widened]

    @property
    def columns(self) -> list[Column]:
        return [*self.targets.values(), *self.nulled]

    @property
    def hidden(self) -> list[Column]:
        """Those that only the stage has."""
        return [*self.absence.words, *self.spellings, *self.marks]

    def arrays(self, batch: pa.RecordBatch) -> list[pa.Array]:
        nulls = [pa.nulls(batch.num_rows, column.arrow or pa.string()) for column in self.nulled]
        return [*self.converted(batch.select(list(self.targets))), *nulls]

    def converted(self, batch: pa.RecordBatch) -> list[pa.Array]:
        pairs = zip(batch.schema.names, batch.columns, strict=True)
        return [
            self._converters[n](values) if n in self._converters else values for n, values in pairs
        ]

    def _field_of(self, column: Column) -> str:
        return self._owners.get(column.name, column.name)

    def take_on(self, table: Table, is_related: Callable[[str], bool]) -> None:
        """Other columns of the records' fields may be cleared, whichever job has written them."""
        free = {*self.missing} - {column.name for column in self.nulled}
        found = (column for column in table.columns if column.name in free and column.writable)
        self.nulled += [c for c in found if c.nullable and is_related(self._field_of(c))]

    def allow_absence(self, matched: Sequence[Column], nesting: Nesting, updates: bool) -> None:
        """Let a column keep its value, or its default, for a record that lacks its field."""
        schema = self.stream.schema
        # What no record has can still be cleared by a null in place of its object, or by a delete.
        within = {self._field_of(column): column for column in self.nulled}
        found = {
            field: column
            for field, column in within.items()
            if self.marks or nesting.is_mentioned(field)
        }
        found |= {f: c for f, c in self.targets.items() if meta_of(schema.field(f)).absence}
        found = {
            field: column
            for field, column in found.items()
            if (updates or column.defaulted) and not (column.key or column in matched)
        }
        self.nulled = [column for column in self.nulled if column in found.values()]
        self.absence = Absence(found)
        self.stream.derived.update(self.absence.derived(nesting))

    def refuse_unsure_nulls(self, changing: Sequence[Column]) -> None:
        for name, column in self.targets.items():
            is_unsure = column in changing and meta_of(self.stream.schema.field(name)).unsure
            if is_unsure and any(values.null_count for values in self._values(name)):
                raise LevadaError(
                    f'some records lack "{name}", and after the transforms that looks like a null, '
                    "which would clear the column. Set `absent_fields: clear` if it should, or "
                    "leave the field out of `update_fields`."
                )

    def keep_spellings(self, keys: Sequence[Column]) -> None:
        """`1.1` and `1.10` are two keys to their source, and one to a column of numbers.

        So are `a` and `a ` to a column that pads its values.
        """
        for name, column in self.targets.items():
            pads = column.base in ("character", "bpchar")
            if (name in self._parsed or (pads and not column.verbatim)) and column in keys:
                own = f"_levada_spelling_{len(self.spellings)}"
                self.spellings.append(self.db.new_column(own, _TEXT, lambda: iter(())))
                self.stream.derived[own] = partial(_spelling, name, pads)

    def field_names(self, names: Sequence[str], option: str) -> list[str]:
        """The fields that an option names, itself or by the column that it goes to."""
        known = self.stream.schema.names
        by_column = {column.name: field for field, column in self.targets.items()}
        found = [
            match_name(name, known) or by_column.get(match_name(name, list(by_column)) or "")
            for name in names
        ]
        if None in found:
            name = names[found.index(None)]
            hint = suggest(name, known, "The fields are")
            raise JobError(f'`{option}` names "{name}", which the records lack. {hint}')
        return list(dict.fromkeys(filter(None, found)))

    def source_key(self) -> list[str]:
        return source_key(self.stream.schema)

    def key_of(self, table: Table) -> list[str]:
        """The fields for its primary key, or else for the only unique one that they make up."""
        fields = {column.name: field for field, column in self.targets.items()}
        primary = frozenset(column.name for column in table.primary)
        held = {key for key in (primary, *table.uniques) if key and key <= fields.keys()}
        chosen = primary if primary in held else held.pop() if len(held) == 1 else ()
        return [field for name, field in fields.items() if name in chosen]

    def by_position(self, table: Table) -> dict[str, str]:
        fields, columns = self.stream.schema.names, [column.name for column in table.columns]
        if len(fields) != len(columns):
            counts = f"the records have {len(fields)} fields, and {table.sql} has {len(columns)}."
            raise JobError(Problem(counts, ("by_position",)))
        return dict(zip(fields, columns, strict=True))

    def create(self, name: Name, keys: Sequence[str], compared: Sequence[str]) -> Table:
        """Plan a new table, whose primary key is `keys`, and whose rows are found by `compared`."""
        names = self.naming.fresh(self.stream.schema.names, [])
        for field_name, column_name in names.items():
            field, is_key = self.stream.schema.field(field_name), field_name in keys
            if meta_of(field).guessed and (is_key or field_name in compared):
                field = _TEXT.with_name(field_name)  # As a number, 1.10 would be the key 1.1.
            if pa.types.is_integer(field.type):
                field = field.with_type(self.widths.get(field_name) or field.type)
            parts = len(keys) * is_key or self.linked.get(field_name, 0)
            column = self._new_column(column_name, field, parts, len(names))
            place = keys.index(field_name) + 1 if is_key else 0
            self.targets[field_name] = evolve(
                column, nullable=field.nullable and not is_key, key=place
            )
        self._fit(fresh=names)
        return Table(self.db.qualified(name), self.columns)

    def _new_column(self, name: str, field: pa.Field, keys: int, width: int) -> Column:
        column = self.db.new_column(name, field, partial(self._values, field.name), keys, width)
        return evolve(column, untyped=meta_of(field).empty)

    def extend(
        self,
        table: Table,
        recorded: Mapping[str, str],
        written: Iterable[str],
        nesting: Nesting,
        changes: str,
    ) -> None:
        """Plan a load into a table, of which the job has `written` some columns before."""
        by_name = {column.name: column for column in table.columns}
        matched = self.naming.match(self.stream.schema.names, by_name, recorded, nesting.are_twins)
        self._owners = {column: field for field, column in recorded.items()}
        held = {self._field_of(column): column.name for column in table.columns}
        # An object that is null in every record arrives as one empty field.
        empty = (f.name for f in self.stream.schema if f.name not in matched and meta_of(f).empty)
        parents = {name: parts for name in empty if (parts := nesting.parts(name, held))}
        fields = [field for field in self.stream.schema if field.name not in parents]
        new = [field.name for field in fields if field.name not in matched]
        names = self.naming.fresh(new, list(by_name))
        fresh, width = set(names), len(by_name) + len(names)
        for field in fields:
            if field.name in names:
                self.added.append(column := self._new_column(names[field.name], field, 0, width))
            elif (column := by_name[matched[field.name]]).generated:
                self.computed.append(column.name)
                continue
            elif changes != "fail" and self._gets_first_values(table, column, field):
                keys = len(table.primary) * bool(column.key)
                typed = self._new_column(
                    column.name,
                    _TEXT.with_name(field.name) if keys and meta_of(field).guessed else field,
                    keys,
                    width,
                )
                column = evolve(typed, nullable=column.nullable, key=column.key)
                self.widened.append(column)
                fresh.add(field.name)
            elif changes == "evolve" and (wider := self._wider(field, column)):
                self.widened.append(column := wider)
            self.targets[field.name] = column
        lacking = [c for c in table.columns if c.name not in matched.values() and not c.generated]
        within = (part for parts in parents.values() for part in parts)
        cleared = (p for p in within if p in nesting.presumed or nesting.is_other_shape(p))
        ours = {*written, *(held[part] for part in cleared)}
        self.missing = [column.name for column in lacking]
        self.nulled = [column for column in lacking if column.name in ours]
        self._fit(fresh)

    def loosen(self, table: Table, required: Container[str], nesting: Nesting, keeps: bool) -> None:
        """Of the `required` columns, lets those take nulls for which the records have no value.

        If the load `keeps` what a record lacks, that takes a null or a field the job has lost.
        """
        for was in (c for c in table.columns if c.name in required and not (c.nullable or c.key)):
            name = next((f for f, c in self.targets.items() if c.name == was.name), None)
            is_lost = was in self.nulled if keeps else was.name in self.missing
            if name is None and is_lost and not was.defaulted:
                column = evolve(was, nullable=True)
                self.nulled = [column if each == was else each for each in self.nulled]
            elif name and self._has_nulls(name, nesting, keeps):
                column = self.targets[name] = evolve(self.targets[name], nullable=True)
            else:
                continue
            self.widened = [*(each for each in self.widened if each.name != was.name), column]
            self._loosened.add(was.name)

    def _has_nulls(self, name: str, nesting: Nesting, keeps: bool) -> bool:
        """A delete's do not count, as it needs no more than its key."""
        if not (field := self.stream.schema.field(name)).nullable:
            return False
        excuses = [DELETE] if (deletes := deletes_of(self.stream)) and deletes.are_named else []
        if keeps and meta_of(field).absence:
            self.stream.derived[_LACKS] = lambda batch: nesting.absent_rows(batch, [name])[0]
            excuses.append(_LACKS)
        try:
            batches = self.stream.scan([name, *excuses])
            return any(
                reduce(pc.and_not, b.columns[1:], b[0].is_null()).true_count for b in batches
            )
        finally:
            self.stream.derived.pop(_LACKS, None)

    def _gets_first_values(self, table: Table, column: Column, field: pa.Field) -> bool:
        if not column.untyped or meta_of(field).empty:
            return False
        filled = f"SELECT 1 FROM {table.sql} WHERE {self.db.quote(column.name)} IS NOT NULL"
        return self.db.first_row(filled) is None

    def _values(self, name: str) -> Iterator[pa.Array]:
        return (batch.column(name) for batch in self.stream.scan([name]))

    @property
    def naming(self) -> Naming:
        return Naming(self.db.legal, self.db.ignores_case, (*self.db.reserved, ROW))

    def _fit(self, fresh: Container[str]) -> None:
        if not self.columns:
            raise LevadaError("the records have no fields, so there is nothing to write.")
        types = {}
        for name, column in self.targets.items():
            field = self.stream.schema.field(name)
            if not column.writable:
                raise LevadaError(
                    f'column "{column.name}" has the type {column.declared}, to which the plugin '
                    f"for {self.db.address.scheme} cannot write exactly. Use `exclude`."
                )
            if name in fresh:
                self.targets[name] = column = evolve(column, fresh=True)
            if self.db.is_native(field, column):
                as_text = meta_of(field).inferred
                self.targets[name] = column = evolve(column, verbatim=True, as_text=as_text)
            if convert := bits.converter(field, column):
                self._converters[name] = convert
                continue
            is_text = meta_of(field).guessed or kind_of(field) == "text"
            if is_text and column.kind in ("integer", "decimal", "float"):
                self._parsed.add(name)
            wanted = self.db.wanted(field, column)
            # A new column holds its field's values as they are, or else as text.
            if wanted is None or (column.fresh and wanted not in (pa.string(), pa.json_())):
                continue
            if wanted == pa.json_() and kind_of(field) == "json":
                continue
            if wanted != field.type or (wanted == pa.string() and meta_of(field).inferred):
                types[name] = wanted
        self.stream.fit(types)

    def _holds(self, field: pa.Field, column: Column) -> bool:
        wanted, loose = self.db.wanted(field, column), evolve(column, nullable=True, labels=None)
        for values in self._values(field.name):
            fitted = fit(Data(field, values), wanted) if wanted else Fitted(Data(field, values), {})
            if fitted.misfits or misfits(self.db, [loose], [fitted.column.values]):
                return False
        return True

    def _wider(self, field: pa.Field, column: Column) -> Column | None:
        """A type for the column's old values and the new ones, if it needs another."""
        if (
            self.db.is_native(field, column)
            or bits.converter(field, column)
            or self._holds(field, column)
        ):
            return None
        for step in self.db.wider(column):
            wider = self.db.new_column(column.name, step, lambda: iter(()), bool(column.key))
            if kind_of(step) == "text" or self._holds(field, wider):
                wider = evolve(wider, nullable=column.nullable, key=column.key)
                return wider if wider.declared != column.declared else None
        return None


def _spelling(name: str, with_spaces: bool, batch: pa.RecordBatch) -> pa.Array:
    flat = flatten(batch)
    texts = as_text(Data(flat.schema.field(name), flat[name]))
    return texts if with_spaces else pc.utf8_trim_whitespace(texts)
