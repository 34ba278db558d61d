"""From the log's texts to the very records that a copy of the table gives."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada.errors import LevadaError
from levada_sql.database import Column, Part, Selection, Snapshots, bind
from levada_sql.engines.postgres.capture.backlog import KIND, MOMENT, POSITION, Changes
from levada_sql.engines.postgres.capture.chunks import Row
from levada_sql.engines.postgres.capture.protocol import UNCHANGED
from levada_sql.engines.postgres.snapshot import data_of, output_of
from levada_toolkit.capture import OWN_FIELDS
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import batch_of, columns_of, marked
from levada_toolkit.deletes import CHANGE

_MOMENT = pa.timestamp("us", "UTC")


class Records:
    def __init__(
        self, table: Changes, source: Snapshots, selection: Selection, dropped: Collection[str]
    ) -> None:
        """A key is none if one of its columns is to be `dropped`."""
        key = table.key if set(table.key).isdisjoint(dropped) else ()
        self._key = {name: place for place, name in enumerate(key, 1)}
        self._table, self._source, self._selection = table, source, selection
        self._db = source.snapshot().db
        self._columns, self._attributes = selection.columns, table.facts.columns
        if clash := {column.name for column in self._columns}.intersection(OWN_FIELDS):
            raise LevadaError(f'{table.facts.name} has a column "{min(clash)}", as capture does.')
        self._position, self._sequence = 0, 0

    def changes(self, rows: Sequence[Row]) -> Iterator[pa.RecordBatch]:
        unknown = list(map(self._clear_gaps, rows)) if self._table.has_gaps else [None] * len(rows)
        cells = list(zip(*rows, strict=True)) if rows else [()] * (len(self._columns) - KIND)
        kinds = pa.array(cells[KIND], pa.binary()).view(pa.string())
        texts = [pa.array(each, pa.binary()).view(pa.string()) for each in cells[:KIND]]
        own = _own_columns(
            kinds,
            pa.array(cells[POSITION], pa.int64()),
            pa.array(list(self._numbers(cells[POSITION])), pa.int64()),
            pa.array(cells[MOMENT], _MOMENT),
            pa.array(unknown, pa.string()),
        )
        is_plain = not any(attribute.formula for attribute in self._attributes) and all(
            column.base == "bytea" or output_of(column) == "{}" for column in self._columns
        )
        if is_plain:
            yield self._joined(map(_typed, self._columns, texts), own)
            return
        is_whole = pc.and_(
            pc.is_in(kinds, pa.array(["insert", "update"])), own[-1].values.is_null()
        )
        start = 0
        for batch in self._by_server(texts, is_whole):
            part = [Data(field, values.slice(start, len(batch))) for field, values in own]
            yield self._joined(columns_of(batch), part)
            start += len(batch)

    def copied(self, batch: pa.RecordBatch, position: int, moment: int) -> pa.RecordBatch:
        rows, first = len(batch), self._sequence + 1 if position == self._position else 1
        self._position, self._sequence = position, first + rows - 1
        own = _own_columns(
            pa.repeat("copy", rows),
            pa.repeat(position, rows),
            pa.arange(first, first + rows),
            pa.repeat(pa.scalar(moment, _MOMENT), rows),
            pa.nulls(rows, pa.string()),
        )
        return self._joined(columns_of(batch), own)

    def _numbers(self, positions: Iterable[int]) -> Iterator[int]:
        last, number = self._position, self._sequence
        for position in positions:
            last, number = position, number + 1 if position == last else 1
            yield number
        self._position, self._sequence = last, number

    def _clear_gaps(self, row: Row) -> str | None:
        """The names of the values that it lacks, which are null from here on."""
        if UNCHANGED not in row:
            return None
        pairs = zip(self._attributes, row, strict=False)
        names = [each.name for each, cell in pairs if cell is UNCHANGED or each.formula]
        row[:] = [None if cell is UNCHANGED else cell for cell in row]
        return json.dumps(names)

    def _joined(self, columns: Iterable[Data], own: Sequence[Data]) -> pa.RecordBatch:
        """A delete has nulls where the table can have none."""
        nullable = [
            Data(marked(field.with_nullable(True), key=self._key.get(field.name, 0)), values)
            for field, values in columns
        ]
        return batch_of([*nullable, *own], len(own[0].values))

    def _given(self, places: Sequence[int], texts: Sequence[Sequence[str | None]]) -> list[Part]:
        """A query of texts as the columns at these places. One more list is a boolean, CHANGE."""
        db, outputs = self._db, []
        for number, place in enumerate(places):
            column, collation = self._columns[place], self._attributes[place].collation
            collated = f" COLLATE {collation}" if collation else ""
            outputs.append(f"c{number}::{column.declared}{collated} AS {db.quote(column.name)}")
        outputs += [f"c{len(places)}::boolean AS {CHANGE}"] * (len(texts) > len(places))
        calls = [
            part for each in texts for part in (", ", "unnest(", bind(list(each)), "::text[])")
        ]
        names = ", ".join(f"c{number}" for number in range(len(texts)))
        return [f"SELECT {', '.join(outputs)} FROM ROWS FROM (", *calls[1:], f") AS given({names})"]

    def _by_server(self, texts: Sequence[pa.Array], is_whole: pa.Array) -> Iterator[pa.RecordBatch]:
        """It alone can work out a generated column, or turn an array into JSON as a copy does."""
        db, attributes = self._db, self._attributes
        places = [place for place, each in enumerate(attributes) if not each.formula]
        lists = [
            each.to_pylist() for each in (*(texts[p] for p in places), is_whole.cast("string"))
        ]
        outputs = ", ".join(
            f"CASE WHEN {CHANGE} THEN ({each.formula})::{column.declared} END"
            if each.formula
            else db.quote(each.name)
            for each, column in zip(attributes, self._columns, strict=True)
        )
        query = [f"SELECT {outputs} FROM (", *self._given(places, lists), ") AS logged"]
        return self._source.batches(
            Selection(self._columns, "levada_log", query, db.names(self._columns))
        )

    def fetch(self, rows: Sequence[Row], places: Sequence[int]) -> Iterator[Row]:
        """The snapshot's rows with the keys of these, as the log spells them."""
        key = self._table.key_places
        texts = [[None if row[at] is None else row[at].decode() for row in rows] for at in key]
        names = self._db.names([self._columns[place] for place in key])
        condition = [f"({names}) IN (", *self._given(key, texts), ")"]
        places = sorted({*key, *places})
        columns = [Column(self._columns[place].name, "text", "text") for place in places]
        conditions = [*self._selection.conditions, condition]
        for batch in self._source.batches(
            evolve(self._selection, columns=columns, conditions=conditions)
        ):
            found = dict(zip(places, batch.columns, strict=True))
            nulls = pa.nulls(len(batch), pa.string())
            lists = (
                found.get(at, nulls).view(pa.binary()).to_pylist()
                for at in range(len(self._columns))
            )
            yield from map(list, zip(*lists, strict=True))


def _own_columns(*arrays: pa.Array) -> list[Data]:
    named = zip(OWN_FIELDS, arrays, strict=True)
    return [Data(pa.field(name, each.type), each) for name, each in named]


def _typed(column: Column, texts: pa.Array) -> Data:
    if column.kind == "boolean":
        texts = pc.equal(texts, "t")
    elif column.kind in ("integer", "float"):
        texts = texts.cast(column.arrow)
    elif column.kind == "binary":
        texts = pc.utf8_slice_codeunits(texts, len("\\x"))
    return data_of(column, texts)
