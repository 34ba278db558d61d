"""Reads PostgreSQL by COPY, on the connection that holds the snapshot. Ranges have their own."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any

import psycopg
import pyarrow as pa
from attrs import evolve
from psycopg import errors, pq

from levada.contract import Horizon
from levada.errors import LevadaError
from levada_sql.database import (
    BATCH_BYTES,
    Catalogue,
    Column,
    Name,
    Selection,
    Snapshot,
    Statement,
    bind,
    temporal_column,
)
from levada_sql.engines.postgres import copy, receiving, stripes
from levada_sql.engines.postgres.horizon import OpenTransactions
from levada_sql.engines.postgres.spelling import as_in_csv
from levada_sql.engines.postgres.types import BASE_TYPE, SCHEME, column_of
from levada_sql.engines.postgres.watching import STATUS
from levada_toolkit.binary import from_hex
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import batch_of
from levada_toolkit.direct import CSV, Encoded
from levada_toolkit.server_csv import cells_of
from levada_toolkit.strings import content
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
            receiving.cancel(self.db)
            self.lock.acquire(timeout=1)
        self.db.close()

    def interrupt(self) -> None:
        receiving.cancel(self.db)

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
        with closing(self._lines(selection)) as lines:
            blocks = (block for _, block in lines)
            for batch in ordered_map(partial(_parsed, selection.columns), blocks):
                yield from selection.sized(batch)

    def _lines(self, selection: Selection) -> receiving.Blocks:
        """Blocks of CSV. A server spells it more slowly than it is read, so several may share."""
        with self.lock:
            pages = stripes.first_pages(self.db, selection, self.connections)
        with ExitStack() as stack:
            if len(pages) > 1 and (several := self._several(selection, stack)):
                with self.lock, self.db.timed(*selection.select("*")):
                    statement = self._copy(evolve(selection, conditions=[[stripes.PLACE]]))
                    yield from stripes.read(several, statement, pages)
            else:
                with self._copying(selection) as db:
                    yield from receiving.blocks(db, BATCH_BYTES // 2)

    def _several(self, selection: Selection, stack: ExitStack) -> list[Catalogue]:
        """Connections that have locked the table. With none, a plain read tells of any fault."""

        def joined() -> Catalogue:
            with ExitStack() as unless_locked:
                db = unless_locked.enter_context(closing(self._joined()))
                for setting in stripes.SETTINGS:
                    db.later(f"SET LOCAL {setting}")
                with db.errors():
                    receiving.check(db, self._lock(selection), _REWRITTEN)
                unless_locked.pop_all()
            return db

        with self.lock:
            self.db.execute(_BACK)
        found = self._others(joined, self.connections)
        return [stack.enter_context(closing(db)) for db in found]

    def estimate(self, selection: Selection) -> int:
        query = selection.select(self.db.names(selection.columns))
        plan = self.db.rows("EXPLAIN (FORMAT json) ", *query)[0][0][0]["Plan"]
        return int(plan["Plan Rows"] * (plan["Plan Width"] + _ROW_BYTES))

    def encoded(self, selection: Selection) -> Encoded:
        format = copy.format_between_servers(selection.columns)

        def blocks() -> Iterator[tuple[int, Any]]:
            with self._copying(evolve(selection, format=format)) as db:
                found = receiving.blocks(db, _PASSED_BYTES)
                yield from copy.unframed(found) if format == "binary" else found

        return Encoded(_parsed(selection.columns, b"").schema, blocks())

    def as_csv(self, selection: Selection) -> Encoded | None:
        """A lone column's empty lines and quotes have rules of their own."""
        if len(selection.columns) < 2 or not all(map(as_in_csv, selection.columns)):
            return None
        blocks: Any = self._lines(evolve(selection, format=CSV))
        return Encoded(_parsed(selection.columns, b"").schema, blocks)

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
        receiving.check(db, self._lock(selection), _REWRITTEN)
        db.connection.send(self._copy(selection), is_single=True)

    def skip(self, unwanted: int) -> None:
        if unwanted:
            receiving.cancel(self.db)
        while self.db.connection.pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
            with suppress(psycopg.DatabaseError):
                deque(receiving.blocks(self.db, _PASSED_BYTES), maxlen=0)
        if self.db.connection.pgconn.transaction_status == pq.TransactionStatus.INERROR:
            self.db.execute(_BACK)

    @contextmanager
    def _copying(self, selection: Selection) -> Iterator[Catalogue]:
        """The connection on which its rows come next."""
        with ExitStack() as stack:
            if selection.is_range and (joined := self._others(self._joined, 1)):
                db = stack.enter_context(closing(joined[0]))
                stack.enter_context(db.errors())
                self._ask_singly(db, selection)
            else:
                stack.enter_context(self.turn(selection))
                db = self.db
            try:
                yield db
            except BaseException:
                receiving.cancel(db)
                raise
            if selection.may_call and (self.is_guarded or db is not self.db):
                receiving.next_status(db)
                receiving.check(db, _REWRITTEN)
            elif selection.may_call:
                receiving.next_status(db)

    def _others(self, join: Callable[[], Catalogue], count: int) -> list[Catalogue]:
        """None where a limit or a pool has no room, or a balancer leads to another server."""
        coming = [] if self._is_alone else [in_background(join) for _ in range(count)]
        done, _ = wait(coming, _QUEUED_SECONDS)
        with suppress(LevadaError):
            if len(done) == count:
                return [one.result() for one in coming]
        for one in coming:
            one.add_done_callback(lambda late: None if late.exception() else late.result().close())
        self._is_alone = True
        return []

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


def output_of(column: Column) -> str:
    if (column.base, column.kind) == ("array", "json"):
        return _ARRAY_AS_JSON
    return {"money": "{}::numeric", "bytea": "encode({}, 'hex')"}.get(column.base, "{}")


def _parsed(columns: Sequence[Column], block: Any) -> pa.RecordBatch:
    parsed = ("integer", "float", "boolean")
    arrays = cells_of(block, [c.arrow if c.kind in parsed else pa.string() for c in columns])
    return batch_of(list(map(data_of, columns, arrays)), len(arrays[0]))


def data_of(column: Column, values: pa.Array) -> Data:
    meta: dict[str, Any] = {"kind": "json"} if column.kind == "json" else {}
    if column.kind in ("date", "time", "timestamp"):
        return temporal_column(column, SCHEME, values, column.arrow)
    if column.kind == "binary":
        values = from_hex(values)
    elif column.kind == "decimal":
        if b"N" in (text := content(values)) or b"I" in text:  # NaN or Infinity.
            meta = {"kind": "decimal"}
        elif column.arrow is None:
            meta = {"form": "text", "kind": "decimal", "decimal": "."}
        else:
            values = values.cast(column.arrow)
    return Data(column.field(SCHEME, values.type, **meta), values)
