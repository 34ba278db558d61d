"""Inserts Arrow batches by long statements, which compress them on several of DuckDB's threads.

A statement for each batch would use one thread, and keep every batch in memory until the commit.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, islice

import pyarrow as pa

from levada.errors import LevadaError
from levada_duckdb.opening import ArrowStream, few_threads, release_cache
from levada_sql.database import Catalogue
from levada_toolkit.columns import row_groups
from levada_toolkit.machine import cores

_ROW_GROUP = 122_880
_GROUP_BYTES = 32 << 20
# DuckDB keeps what a statement has written, and more cores leave less memory for that.
_GROUPS = 10 if cores() <= 2 else 4
_VIEW = "_levada_rows"


def insert(db: Catalogue, into: str, batches: Iterator[pa.RecordBatch]) -> None:
    # DuckDB writes a batch of just this size as it is, and first gathers any other.
    tables = row_groups(batches, _ROW_GROUP, _GROUP_BYTES)
    groups = chain.from_iterable(map(pa.Table.to_batches, tables))
    held = list(islice(groups, 1))
    is_long = held and (len(held[0]) == _ROW_GROUP or held[0].nbytes >= _GROUP_BYTES // 2)
    with few_threads(db.connection) if is_long else nullcontext():
        while held:
            _statement(db, into, held[0].schema, _handed_over(held, islice(groups, _GROUPS - 1)))
            if held := list(islice(groups, 1)):
                release_cache(db.connection)


def _handed_over(
    held: list[pa.RecordBatch], rest: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    yield held.pop()
    yield from rest


def _statement(
    db: Catalogue, into: str, schema: pa.Schema, groups: Iterator[pa.RecordBatch]
) -> None:
    failures: list[BaseException] = []

    def pulled() -> Iterator[pa.RecordBatch]:
        try:
            for group in groups:
                pa.default_memory_pool().release_unused()  # DuckDB cannot use what Arrow keeps.
                yield group
        except BaseException as error:  # DuckDB would pass on only its text.
            failures.append(error)
            raise

    stream = ArrowStream(pa.RecordBatchReader.from_batches(schema, pulled()))
    try:
        with db.errors():
            db.connection.register(_VIEW, stream)
            db.execute(f"INSERT INTO {into} FROM {_VIEW}")
            db.connection.unregister(_VIEW)
    except LevadaError:
        if failures:
            raise failures[0] from None
        raise
