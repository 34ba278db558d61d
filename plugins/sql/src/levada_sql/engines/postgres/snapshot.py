"""Reads PostgreSQL by COPY, on the connection that holds the snapshot. Ranges have their own."""

import selectors
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import repeat
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
from attrs import evolve
from psycopg import errors, generators, pq

from levada.contract import Horizon
from levada.errors import LevadaError
from levada_sql.database import (
    BATCH_BYTES,
    GRACE_SECONDS,
    Catalogue,
    Column,
    Name,
    Selection,
    Snapshot,
    Statement,
    bind,
    temporal_column,
)
from levada_sql.engines.postgres import copy
from levada_sql.engines.postgres.horizon import OpenTransactions
from levada_sql.engines.postgres.spelling import as_in_csv
from levada_sql.engines.postgres.types import BASE_TYPE, SCHEME, column_of
from levada_sql.engines.postgres.watching import STATUS
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import batch_of
from levada_toolkit.direct import CSV, Encoded
from levada_toolkit.strings import content, each
from levada_toolkit.threads import in_background, ordered_map

_START = "levada_start"
_BACK = f"ROLLBACK TO {_START}"  # Frees the locks of earlier reads, and keeps the snapshot.
# A table that was truncated, rewritten or swapped for another looks empty to an older snapshot.
# The catalogue's tables tell of the snapshot's time, and its functions of the present.
# A row of theirs that has since been changed or deleted has the id of that transaction.
_OUTDATED = f"CASE WHEN xmax::text <> '0' THEN {STATUS.format('xmax')} = 'committed' END"
_REWRITTEN = f"""WITH locked AS MATERIALIZED (
        SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation')
    SELECT c.relname FROM locked,
        pg_identify_object_as_address('pg_class'::regclass, relation, 0) AS present, LATERAL (
            SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relname = object_names[2]::name AND nspname = object_names[1]::name LIMIT 1) AS c
    WHERE relkind IN ('r', 'm', 'v', 'f', 'p') AND (c.oid <> relation
        OR relfilenode NOT IN (0, pg_relation_filenode(relation))
        OR (SELECT bool_or({_OUTDATED}) FROM pg_inherits WHERE inhparent = relation)
        OR (SELECT bool_or({_OUTDATED}) FROM pg_attribute
            WHERE attrelid = relation AND attnum > 0))"""
_SERVER = "pg_postmaster_start_time()::text"
_QUEUED_SECONDS = 3.0
_PASSED_BYTES = 1 << 20
_ROW_BYTES = 24  # Besides its values.
# JSON cannot say that an array starts elsewhere than at 1, so such a one is its text.
_ARRAY_AS_JSON = (
    "CASE WHEN array_dims({0}) ~ '\\[(?!1:)' THEN to_json({0}::text) ELSE to_json({0}) END"
)


class PostgresSnapshot(Snapshot):
    bytewise = '{}::text COLLATE "C"'
    spells_csv = True
    _export: tuple[str, str]  # Its id and its server, known after the first round trip.
    _is_alone = False  # Whether no other connection can be had that shares it.

    def _begin(self, db: Catalogue) -> None:
        db.begin_reading()
        db.later(f"SET LOCAL row_security = {'off' if self.is_whole else 'on'}")

    def start(self) -> None:
        self._begin(self.db)
        self.db.later("SET LOCAL statement_timeout = 0")
        exporting = [(f"SELECT pg_export_snapshot(), {_SERVER}",), (f"SAVEPOINT {_START}",)]
        self.db.defer(exporting, lambda got: setattr(self, "_export", got[0].rows[0]))
        self._open = OpenTransactions(self.db) if self.is_incremental else None
        self._horizons: dict[str, Horizon] = {}

    def __exit__(self, *_: object) -> None:
        if self.lock.locked():  # Another thread still reads, and should let go of the connection.
            _cancel(self.db)
            self.lock.acquire(timeout=1)
        self.db.close()

    def interrupt(self) -> None:
        _cancel(self.db)

    def horizon(self, selection: Selection) -> Horizon | None:
        if self._open and selection.relation not in self._horizons:
            expected = self.expected if selection.relation in self.expected else {}
            selections = [each for each, _ in expected.values()] or [selection]
            # This locks the tables behind a view or a query, by which they are known.
            probes = [[(_BACK,), (*each.select("1"), " LIMIT 0")] for each in selections]
            relations = (each.relation for each in selections)
            self._horizons.update(zip(relations, self._open.horizons(probes), strict=True))
        return self._horizons.get(selection.relation)

    def _with_literals(self, statement: Statement) -> str:
        """COPY takes no parameters, so the driver quotes them."""
        with self.db.translating():
            return str(self.db.connection.cursor().mogrify(*self.db.render(statement)))

    def query_columns(self, query: Statement) -> list[Column]:
        server = self.db.connection.pgconn
        with self.db.errors():
            result = server.prepare(b"", self._with_literals(query).encode())
            if result.status == pq.ExecStatus.COMMAND_OK:
                result = server.describe_prepared(b"")
            if result.status != pq.ExecStatus.COMMAND_OK:
                raise errors.error_from_result(result)
        places = range(result.nfields)
        if not places:
            raise LevadaError("`query` must be a SELECT with at least one column.")
        found = self.db.rows(
            "SELECT base.* FROM unnest(",
            bind([result.ftype(place) for place in places]),
            "::oid[], ",
            bind([result.fmod(place) for place in places]),
            f"::int4[]) WITH ORDINALITY AS a(type, mod, place), {BASE_TYPE} ORDER BY place",
        )
        return [column_of(result.fname(place).decode(), *found[place]) for place in places]

    def without(self, heirs: Sequence[Name]) -> Statement:
        return ["tableoid <> ALL (", bind(list(map(self.db.qualified, heirs))), "::regclass[])"]

    def bounds(self, selection: Selection, column: Column, parts: int) -> list[str]:
        db, name = self.db, self.db.quote(column.name)
        if column.kind == "integer":
            low, high = db.rows(*selection.select(f"min({name}), max({name})"))[0]
            steps = range(1, parts) if low != high else ()
            return list(dict.fromkeys(str(low + (high - low + 1) * n // parts) for n in steps))
        shares = ", ".join(str(step / parts) for step in range(1, parts))
        quantiles = f"percentile_disc(ARRAY[{shares}]::float8[]) WITHIN GROUP (ORDER BY {name})"
        return list(dict.fromkeys(db.rows(*selection.select(f"({quantiles})::text[]"))[0][0] or ()))

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]:
        with self._copying(selection) as db:
            # Without a line to skip, Arrow would take a first U+FEFF for a byte order mark.
            blocks = (block for _, block in _blocks(db, BATCH_BYTES // 2, b"\n"))
            for batch in ordered_map(partial(_parsed, selection.columns), blocks):
                yield from selection.sized(batch)

    def estimate(self, selection: Selection) -> int:
        query = selection.select(self.db.names(selection.columns))
        plan = self.db.rows("EXPLAIN (FORMAT json) ", *query)[0][0][0]["Plan"]
        return int(plan["Plan Rows"] * (plan["Plan Width"] + _ROW_BYTES))

    def encoded(self, selection: Selection) -> Encoded:
        format = copy.format_between_servers(selection.columns)

        def blocks() -> Iterator[tuple[int, Any]]:
            with self._copying(evolve(selection, format=format)) as db:
                found = _blocks(db, _PASSED_BYTES)
                yield from copy.unframed(found) if format == "binary" else found

        return Encoded(_parsed(selection.columns, bytearray()).schema, blocks())

    def as_csv(self, selection: Selection) -> Encoded | None:
        """A lone column's empty lines and quotes have rules of their own."""
        if len(selection.columns) < 2 or not all(map(as_in_csv, selection.columns)):
            return None

        def blocks() -> Iterator[tuple[int, Any]]:
            with self._copying(evolve(selection, format=CSV)) as db:
                yield from _blocks(db, BATCH_BYTES // 2)

        return Encoded(_parsed(selection.columns, bytearray()).schema, blocks())

    def _copy(self, selection: Selection) -> str:
        columns, format = selection.columns, selection.format
        spell = {"": output_of, CSV: as_in_csv}.get(format, lambda _: None)
        cells = ((spell(c) or "{}").format(self.db.quote(c.name)) for c in columns)
        query = selection.select(", ".join(cells))
        return self._with_literals(["COPY (", *query, f") TO STDOUT (FORMAT {format or 'csv'})"])

    def ask(self, selections: Sequence[Selection]) -> None:
        if self.is_guarded:
            self._ask_singly(self.db, selections[0])
            return
        # What a function reads is locked only as it runs, so it is checked after the rows.
        calls = any(one.may_call for one in selections)
        statements = []
        for some in [[one] for one in selections] if calls else [list(selections)]:
            statements += [_BACK, *map(self._lock, some), _REWRITTEN, *map(self._copy, some)]
            statements += [_REWRITTEN] * some[0].may_call
        self.db.connection.send("\n;".join(statements))

    def _lock(self, selection: Selection) -> str:
        return self._with_literals([*selection.select("1"), " LIMIT 0"])

    def _ask_singly(self, db: Catalogue, selection: Selection) -> None:
        _check(db, self._lock(selection), _REWRITTEN)
        db.connection.send(self._copy(selection), is_single=True)

    def skip(self, unwanted: int) -> None:
        if unwanted:
            _cancel(self.db)
        while self.db.connection.pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
            with suppress(psycopg.DatabaseError):
                deque(_blocks(self.db, _PASSED_BYTES), maxlen=0)
        if self.db.connection.pgconn.transaction_status == pq.TransactionStatus.INERROR:
            self.db.execute(_BACK)

    @contextmanager
    def _copying(self, selection: Selection) -> Iterator[Catalogue]:
        """The connection on which its rows come next."""
        with ExitStack() as stack:
            if selection.is_range and (joined := self._another()):
                db = stack.enter_context(closing(joined))
                stack.enter_context(db.errors())
                self._ask_singly(db, selection)
            else:
                stack.enter_context(self.turn(selection))
                db = self.db
            try:
                yield db
            except BaseException:
                _cancel(db)
                raise
            if selection.may_call and (self.is_guarded or db is not self.db):
                _next_status(db)
                _check(db, _REWRITTEN)
            elif selection.may_call:
                _next_status(db)

    def _another(self) -> Catalogue | None:
        """None where a limit or a pool has no room, or a balancer leads to another server."""
        if not self._is_alone:
            coming = in_background(self._joined)
            with suppress(LevadaError, TimeoutError):
                return coming.result(_QUEUED_SECONDS)
            coming.add_done_callback(
                lambda late: None if late.exception() else late.result().close()
            )
            self._is_alone = True
        return None

    def _joined(self) -> Catalogue:
        server = self.db.connection.info  # Of several hosts, the one that has the snapshot.
        place = {"host": server.host, "hostaddr": server.hostaddr, "port": str(server.port)}
        address = evolve(self.db.address, settings={**self.db.address.settings, **place})
        with ExitStack() as unless_joined:
            db = unless_joined.enter_context(
                closing(type(self.db)(address, self.db.timeout_seconds))
            )
            self._begin(db)
            db.later("SET TRANSACTION SNAPSHOT ", bind(self._export[0]))
            if db.rows(f"SELECT {_SERVER}")[0][0] != self._export[1]:
                raise LevadaError("another server has a snapshot of that name.")
            unless_joined.pop_all()
        return db


def _check(db: Catalogue, *statements: str) -> None:
    for statement in statements:
        db.connection.send(statement, is_single=True)
        while _next_status(db) is not None:
            pass


def _rewritten(db: Catalogue, table: str) -> LevadaError:
    return LevadaError(
        f"{db.address}: {table} was truncated, altered or replaced after this run began, "
        "so its rows of then cannot be read. Run it again."
    )


def _cancel(db: Catalogue) -> None:
    with suppress(psycopg.Error):
        db.connection.cancel_safe(timeout=GRACE_SECONDS)


def _next_status(db: Catalogue) -> int | None:
    """Of the next statement that was sent; None after the last."""
    result = db.connection.wait(generators.fetch(db.connection.pgconn))
    if result and result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result)
    if result and result.ntuples:  # Only _REWRITTEN can give any.
        raise _rewritten(db, result.get_value(0, 0).decode())
    return result.status if result else None


def _blocks(db: Catalogue, most: int, start: bytes = b"") -> Iterator[tuple[int, bytearray]]:
    """The next COPY's rows, and their number. libpq is called directly: psycopg is slow at rows."""
    server = db.connection.pgconn
    while (status := _next_status(db)) != pq.ExecStatus.COPY_OUT:
        if status is None:
            raise psycopg.DatabaseError("the server sent no rows")
    with selectors.DefaultSelector() as selector:
        selector.register(server.socket, selectors.EVENT_READ)
        block, count, rows = bytearray(start), 0, map(server.get_copy_data, repeat(1))
        while True:
            for size, row in rows:  # Those that libpq has taken in, which are never many.
                if size <= 0:
                    break
                block += row
                count += 1
            if size < 0:
                break
            if len(block) >= most:
                yield count, block
                block, count = bytearray(start), 0
            if not selector.select(db.connection.wait_seconds):
                db.close()
                raise LevadaError(f"{db.address}: no answer within `timeout_seconds`.")
            server.consume_input()
    _next_status(db)
    yield count, block


def output_of(column: Column) -> str:
    if (column.base, column.kind) == ("array", "json"):
        return _ARRAY_AS_JSON
    return {"money": "{}::numeric", "bytea": "encode({}, 'hex')"}.get(column.base, "{}")


def _parsed(columns: Sequence[Column], block: bytearray) -> pa.RecordBatch:
    parsed = ("integer", "float", "boolean")
    types = {str(n): c.arrow if c.kind in parsed else pa.string() for n, c in enumerate(columns)}
    arrays = [pa.nulls(0, arrow) for arrow in types.values()]
    if len(block) > 1:
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, skip_rows=1, column_names=list(types)
        )
        parsing = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
        converting = pyarrow.csv.ConvertOptions(
            column_types=types,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        table = pyarrow.csv.read_csv(pa.py_buffer(block), reading, parsing, converting)
        arrays = table.combine_chunks().to_batches()[0].columns
    return batch_of(list(map(data_of, columns, arrays)), len(arrays[0]))


def data_of(column: Column, values: pa.Array) -> Data:
    meta: dict[str, Any] = {"kind": "json"} if column.kind == "json" else {}
    if column.kind in ("date", "time", "timestamp"):
        return temporal_column(column, SCHEME, values, column.arrow)
    if column.kind == "binary":
        values = each(values, bytes.fromhex, pa.binary())
    elif column.kind == "decimal":
        if b"N" in (text := content(values)) or b"I" in text:  # NaN or Infinity.
            meta = {"kind": "decimal"}
        elif column.arrow is None:
            meta = {"form": "text", "kind": "decimal", "decimal": "."}
        else:
            values = values.cast(column.arrow)
    return Data(column.field(SCHEME, values.type, **meta), values)
