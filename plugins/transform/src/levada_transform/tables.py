"""A step's records as a table that users' SQL can name."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from levada_toolkit.columns import (
    POSITION,
    Column,
    batch_of,
    data_columns,
    empty_batch,
    match_name,
    meta_of,
)
from levada_toolkit.forms import SEPARATOR, flatten, typed_field, value_text
from levada_transform.absence import flattened
from levada_transform.database import Database, quoted
from levada_transform.long_numbers import refuse_long_fractions
from levada_transform.rows import is_blank, is_empty, is_unknowable, null_column
from levada_transform.strays import Mixtures, as_mixture, mixture_of
from levada_transform.syntax import Query, find, made_text, walk
from levada_transform.values import for_sql, labels, packed

NO_COLUMN = "_levada_none"  # A view needs at least one.


class Table:
    """The columns that a query names, or with `everything` all of them.

    They lie in the relation `stored` as t0, t1 and so on, behind a view with their names.
    """

    def __init__(
        self,
        name: str,
        stored: str,
        sample: pa.RecordBatch,
        query: Query,
        mixtures: Mixtures,
        everything: bool = False,
        taken: Collection[str] = (),
    ) -> None:
        self.name, self.stored, self.sample = name, stored, sample
        self._assumed = _assumed(query, name, taken) if is_blank(sample) else []
        top = [column.field.name for column in data_columns(sample)]
        flat = [c.field.name for c in data_columns(flatten(sample)) if c.field.name not in top]
        named = set(self._matches(query, top + flat))
        nested = sorted(name for name in query.names() if SEPARATOR in name and name not in named)
        self._assumed += [n for n in nested if not is_blank(sample) and is_unknowable(n, sample)]
        self._top_names = [each for each in top if everything or each in named]
        self._flat_names = [each for each in flat if each in named]
        self.flat_names = self._flat_names + self._assumed
        self.fields = [column.field for column in self.columns(sample)]
        self._query_names = query.names()
        self.labels = labels(self.fields, self._query_names)
        self.empty = [i for i, field in enumerate(self.fields) if is_empty(field)]
        self.inferred = any(meta_of(typed_field(field)).inferred for field in self.fields)
        valued = {*top, *flat} if query.orders_by_place() else named
        found = {
            index: mixture_of(field, mixtures) or (field.name in valued and as_mixture(field))
            for index, field in enumerate(self.fields)
        }
        self.mixtures = {index: mixture for index, mixture in found.items() if mixture}
        self.quotients = [i for i, field in enumerate(self.fields) if meta_of(field).quotient]
        self.own_items: list[str] = []  # More columns for the view, which only our SQL names.
        paths = [ref["column_names"] for ref in made_text(walk(query.node))]
        texts = {SEPARATOR.join(path[at:]).lower() for path in paths for at in range(len(path))}
        # The names of the texts, each with its own decimal places, of numbers that had those.
        self.spelt = {
            index: f"{stored}_text_{index}"
            for index, (field, label) in enumerate(zip(self.fields, self.labels, strict=True))
            if label.lower() in texts and _has_own_places(field)
        }
        self._spelt_items: list[str] = []
        self._shared: set[int] = set()
        self._opens_json = False

    @staticmethod
    def _matches(query: Query, names: list[str]) -> Iterator[str]:
        seen: dict[str, str] = {}
        for word in sorted(query.names()):
            match = match_name(word, names)
            if match and seen.setdefault(match.lower(), match) != match:
                raise query.refusal(
                    f'SQL cannot tell "{match}" from "{seen[match.lower()]}". Rename one first'
                )
            if match:
                yield match

    def columns(self, batch: pa.RecordBatch) -> list[Column]:
        columns = [c for c in data_columns(batch) if c.field.name in self._top_names]
        if self._flat_names:
            flat = data_columns(flatten(batch))
            columns += [flattened(batch, c) for c in flat if c.field.name in self._flat_names]
        return columns + [null_column(name, batch.num_rows) for name in self._assumed]

    def guard_json(self) -> None:
        """For a query that takes JSON apart."""
        self._opens_json = True
        self._check_json(self.sample)

    def _check_json(self, batch: pa.RecordBatch) -> None:
        names = {name.casefold() for name in self._query_names}
        columns = self.columns(batch)
        columns = [c for c in columns if c.field.name.casefold() in names] or columns
        for column in data_columns(flatten(batch_of(columns, len(batch)))):
            if typed_field(column.field).type == pa.string():
                refuse_long_fractions(column)

    def typed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """What `stored` holds for a batch: `n`, which numbers the rows, and the typed columns."""
        if self._opens_json:
            self._check_json(batch)
        columns = self.columns(batch)
        typed = {f"t{at}": for_sql(column, self._query_names) for at, column in enumerate(columns)}
        typed |= {name: value_text(columns[index]) for index, name in self.spelt.items()}
        return pa.record_batch({"n": pa.arange(0, batch.num_rows), **typed})

    def typed_and_carried(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The typed columns, the positions, and each column's source form where it differs."""
        stored = self.typed(batch)
        if POSITION in batch.schema.names:
            stored = stored.set_column(0, "n", batch[POSITION])
        for index, column in enumerate(self.columns(batch)):
            source, is_json = packed(column), meta_of(column.field).form == "json"
            if source.type == stored[f"t{index}"].type and not is_json:
                self._shared.add(index)
            else:
                stored = stored.append_column(f"c{index}", source)
        return stored

    def drop_sample(self) -> None:
        """Once the query is bound, only its schema is of use."""
        self.sample = empty_batch(self.sample.schema)

    def fill(self, database: Database, batches: Iterable[pa.RecordBatch]) -> None:
        self.drop_sample()
        for batch in batches:
            database.append(self.stored, self.typed_and_carried(batch))

    def carrier(self, index: int) -> str:
        """The stored column that has a column's source form."""
        return f"t{index}" if index in self._shared else f"c{index}"

    def define(self, database: Database, placeholders: dict[int, str]) -> None:
        """(Re)create the view. `placeholders` gives types to columns that have no values."""
        self._placeholders = placeholders
        nulls = {index: f"CAST(NULL AS {to})" for index, to in placeholders.items()}
        items = [f"{nulls.get(i, f't{i}')} AS {quoted(name)}" for i, name in enumerate(self.labels)]
        self.items = items + self.own_items + self._spelt_items or [f"NULL AS {NO_COLUMN}"]
        self._show(database, self.stored)

    def show_spelt(self, database: Database, is_shown: bool) -> None:
        self._spelt_items = list(self.spelt.values()) if is_shown else []
        self.define(database, self._placeholders)

    def _show(self, database: Database, relation: str) -> None:
        database.run(
            f"CREATE OR REPLACE VIEW {quoted(self.name)} AS "
            f"SELECT {', '.join(self.items)} FROM {relation}"
        )

    @contextmanager
    def disguised(self, database: Database, types: dict[int, str]) -> Iterator[None]:
        """Meanwhile some columns have other types, to see where in a query those turn up."""
        placeholders = self._placeholders
        self.define(database, placeholders | types)
        yield
        self.define(database, placeholders)

    @contextmanager
    def emptied(self, database: Database) -> Iterator[None]:
        """Meanwhile the view has its columns, but no Arrow data, which a plan cannot describe."""
        database.run(f"CREATE TABLE {self.stored}_shape AS FROM {self.stored} LIMIT 0")
        self._show(database, f"{self.stored}_shape")
        yield
        self._show(database, self.stored)


def _has_own_places(field: pa.Field) -> bool:
    meta = meta_of(field)
    return bool(meta.form and not meta.typed and getattr(typed_field(field).type, "scale", 0))


def _assumed(query: Query, step: str, taken: Collection[str]) -> list[str]:
    """The fields of a step that gave no records: those that the query seems to want of it."""
    uses = find(query.node, "BASE_TABLE")
    steps = {(use["alias"] or use["table_name"]).lower(): use["table_name"].lower() for use in uses}
    derived = {node["alias"].lower() for node in find(query.node, "SUBQUERY")}
    names = [name for join in find(query.node, "JOIN") for name in join["using_columns"]]
    for first, *rest in (ref["column_names"] for ref in find(query.node, "COLUMN_REF")):
        source = steps.get(first.lower()) if rest else None
        name = rest[0] if source or (rest and first.lower() in derived) else first
        elsewhere = source in [each.lower() for each in query.tables()] or name.lower() in taken
        if source == step.lower() or not (elsewhere or name.startswith("_levada")):
            names.append(name)
    return list({name.lower(): name for name in names}.values())
