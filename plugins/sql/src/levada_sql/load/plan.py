"""Decides which column takes each field, and how the table has to change for that."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from attrs import Factory, define, evolve

from levada.contract import Stream
from levada.errors import JobError, LevadaError, Problem, suggest
from levada_sql.database import ROW, Column, Database, Name, Table
from levada_sql.load.checks import misfits
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import kind_of, match_name, meta_of
from levada_toolkit.fit import Fitted, fit
from levada_toolkit.forms import SEPARATOR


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

    @property
    def columns(self) -> list[Column]:
        return [*self.targets.values(), *self.nulled]

    def arrays(self, batch: pa.RecordBatch) -> list[pa.Array]:
        nulls = [pa.nulls(batch.num_rows, column.arrow or pa.string()) for column in self.nulled]
        return [batch.column(name) for name in self.targets] + nulls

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
        places = sorted((meta_of(f).key, f.name) for f in self.stream.schema if meta_of(f).key)
        whole = [place for place, _ in places] == list(range(1, len(places) + 1))
        return [name for _, name in places] if whole else []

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

    def create(self, name: Name, keys: Sequence[str]) -> Table:
        """Plan a new table, whose primary key is `keys`."""
        names = self._fresh_names(self.stream.schema.names, [])
        for field_name, column_name in names.items():
            field, is_key = self.stream.schema.field(field_name), field_name in keys
            values = partial(self._values, field_name)
            column = self.db.new_column(column_name, field, values, len(keys) * is_key, len(names))
            place = keys.index(field_name) + 1 if is_key else 0
            self.targets[field_name] = evolve(
                column, nullable=field.nullable and not is_key, key=place
            )
        self._fit(fresh=names)
        return Table(self.db.qualified(name), self.columns)

    def extend(self, table: Table, earlier: Mapping[str, str], evolves: bool) -> None:
        """Plan a load into a table. `earlier` has the column of each field on earlier runs."""
        by_name = {column.name: column for column in table.columns}
        matched = self._match(list(by_name), earlier)
        # An object that is null in every record arrives as one empty field.
        parents = [
            field.name
            for field in self.stream.schema
            if field.name not in matched and meta_of(field).empty and _children(field.name, table)
        ]
        fields = [field for field in self.stream.schema if field.name not in parents]
        new = [field.name for field in fields if field.name not in matched]
        names = self._fresh_names(new, list(by_name))
        for field in fields:
            if field.name in names:
                values = partial(self._values, field.name)
                width = len(by_name) + len(names)
                column = self.db.new_column(names[field.name], field, values, width=width)
                self.added.append(column)
            elif (column := by_name[matched[field.name]]).generated:
                self.computed.append(column.name)
                continue
            elif evolves and (wider := self._wider(field, column)):
                self.widened.append(column := wider)
            self.targets[field.name] = column
        lacking = [c for c in table.columns if c.name not in matched.values() and not c.generated]
        ours = {*earlier.values(), *(name for p in parents for name in _children(p, table))}
        self.missing = [column.name for column in lacking]
        self.nulled = [column for column in lacking if column.name in ours]
        self._fit(fresh=names)

    def _values(self, name: str) -> Iterator[pa.Array]:
        return (batch.column(name) for batch in self.stream.scan([name]))

    def _match(self, columns: list[str], earlier: Mapping[str, str]) -> dict[str, str]:
        """Exact names claim their columns first, so that two fields never share one."""
        fields, matched = self.stream.schema.names, dict[str, str]()
        free = set(columns)
        guesses: tuple[Callable[[str], str | None], ...] = (
            earlier.get,
            self.db.legal,
            lambda name: match_name(self.db.legal(name), list(free)),
        )
        for guess in guesses:
            for name in fields:
                if name not in matched and (found := guess(name)) and found in free:
                    matched[name] = found
                    free.remove(found)
        # A field that needed a suffix finds its column again, also if nothing was remembered.
        rest = [name for name in fields if name not in matched]
        again = self._fresh_names(rest, list(matched.values()))
        return matched | {name: column for name, column in again.items() if column in free}

    def _fresh_names(self, fields: Sequence[str], existing: Sequence[str]) -> dict[str, str]:
        fold = str.casefold if self.db.ignores_case else str
        taken = set(map(fold, (*existing, *self.db.reserved, ROW)))
        given = set(map(fold, fields))
        names = {}
        for field in fields:
            name, number = self.db.legal(field), 1
            while fold(name) in taken or (number > 1 and fold(name) in given):
                number += 1
                name = self.db.legal(f"{field}_{number}")
            taken.add(fold(name))
            names[field] = name
        return names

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
        if self.db.is_native(field, column) or self._holds(field, column):
            return None
        for step in self.db.wider(column):
            wider = self.db.new_column(column.name, step, lambda: iter(()), bool(column.key))
            if kind_of(step) == "text" or self._holds(field, wider):
                wider = evolve(wider, nullable=column.nullable, key=column.key)
                return wider if wider.declared != column.declared else None
        return None


def _children(parent: str, table: Table) -> list[str]:
    prefix = (parent + SEPARATOR).casefold()
    return [column.name for column in table.columns if column.name.casefold().startswith(prefix)]
