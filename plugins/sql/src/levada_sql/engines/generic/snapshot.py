"""Reads through SQLAlchemy, in one transaction that is never committed."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
from sqlalchemy.exc import SQLAlchemyError

from levada_sql.database import Column, Selection, Snapshot, Statement, is_number, is_time
from levada_sql.engines.generic.database import Generic
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import marked
from levada_toolkit.json import python_column


class GenericSnapshot(Snapshot):
    db: Generic

    def start(self) -> None:
        with suppress(SQLAlchemyError, NotImplementedError):  # Not every database has it.
            self.db.connection.execution_options(isolation_level="REPEATABLE READ")

    def query_columns(self, query: Statement) -> list[Column]:
        with closing(self.db.cursor(*query, stream_results=True)) as result:
            return [Column(name, "", "") for name in result.keys()]  # noqa: SIM118

    def since(self, column: Column, cursor: str) -> Statement:
        """How text compares is not known here, so the engine filters it alone."""
        known = column.kind in ("integer", "decimal") and is_number(cursor)
        known |= column.kind in ("date", "timestamp") and is_time(cursor)
        return super().since(column, cursor) if known else ["1 = 1"]

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        names = self.db.names(selection.columns)
        statement = selection.query if selection.is_bare_query(self.db) else selection.select(names)
        with self.lock, closing(self.db.cursor(*statement, stream_results=True)) as result:
            yield from self.fetched(
                result,
                selection,
                lambda found: list(map(_data, selection.columns, found)),
                len(selection.columns),
            )


def _data(column: Column, values: Sequence[Any]) -> Data:
    if all(value is None for value in values):
        arrow = column.arrow or pa.string()
        field, array = pa.field(column.name, arrow), pa.nulls(len(values), arrow)
    elif column.kind == "text" and {type(value) for value in values} <= {str, type(None)}:
        field, array = pa.field(column.name, pa.string()), pa.array(values, pa.string())
    else:
        plain = [bytes(value) if isinstance(value, memoryview) else value for value in values]
        field, array = python_column(column.name, plain)
    meta = {"kind": "json"} if column.kind == "json" else {}
    return Data(marked(field.with_nullable(column.nullable), key=column.key, **meta), array)


SNAPSHOT = GenericSnapshot
