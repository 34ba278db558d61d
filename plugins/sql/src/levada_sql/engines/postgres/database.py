"""A connection to PostgreSQL."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Json
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada_sql.database import (
    ROW,
    UNBUILT,
    Address,
    Answer,
    Capturing,
    ChangeLog,
    Column,
    Database,
    DatabaseError,
    Dependent,
    Follower,
    Lost,
    Merge,
    Name,
    Refuse,
    Refused,
    Statement,
    Table,
    Values,
    bind,
    native_type,
)
from levada_sql.engines.postgres import (
    catalogue,
    connection,
    copy,
    limits,
    probing,
    sequences,
    sifting,
    types,
    watching,
)
from levada_sql.engines.postgres.making import Maker, has_locks
from levada_sql.engines.postgres.snapshot import PostgresSnapshot
from levada_sql.engines.postgres.structure import PostgresStructure
from levada_sql.engines.postgres.upsert import TIMED_OUT, at_once, on_conflict
from levada_toolkit.patterns import lazy
from levada_toolkit.strings import only

# Bad data, a broken constraint, a view's check, a value past a limit, a trigger's refusal.
_ABOUT_A_ROW = ("22", "23", "44", "54000", "54001", "P0001")
_BAD_SYNTAX = "42601"  # Also of a value, for types such as tsvector.
# With the server's usual 8 and 4 MB, a modest stage is written to disk and sorted there.
_MORE_MEMORY = """SELECT set_config(name, '64MB', true)
    FROM unnest(ARRAY['temp_buffers', 'work_mem']) AS name
    WHERE pg_size_bytes(current_setting(name)) < pg_size_bytes('64MB')"""
# After a crash or a failover, which change this, a lost transaction's id may be used again.
_UP_SINCE = "(SELECT concat(pg_postmaster_start_time(), stats_reset) FROM pg_stat_bgwriter)"
_HIDDEN_ROWS = (
    "Read as a user with BYPASSRLS, or set `allow_hidden_rows: true` to take only the rows that "
    "this user may see"
)
_TYPE_NAME = lazy(r'([\w .]|"[^"]+")+(\([-\d,]+\))?[a-z ]*(\[\])?')


class Postgres(Database):
    """PostgreSQL, with COPY in both directions."""

    scheme, url_drivers, default_port = types.SCHEME, ("psycopg", "psycopg2"), 5432
    driver = psycopg
    snapshot, structuring, makes_schemas = PostgresSnapshot, PostgresStructure, True
    savepoints = atomic_ddl = temporary_tables = widens = pipelines = takes_blocks = True
    ignores_case, column_comments, has_log = False, True, True
    reserved = frozenset({"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"})
    insert_verb = "INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE"
    spelling = ("SET client_encoding = 'UTF8'", "SET LOCAL array_nulls = on")
    _checks_client = True

    @classmethod
    def check(cls, address: Address) -> None:
        try:
            connection.conninfo(address)
        except (psycopg.Error, TypeError) as error:
            raise JobError(Problem(f"{str(error).strip()}.", ("url",))) from None

    @classmethod
    def change_log(cls, capturing: Capturing) -> ChangeLog:
        from levada_sql.engines.postgres.capture.subscription import SlotSubscription

        return SlotSubscription(capturing)

    def connect(self) -> Any:
        opened = connection.connect(self.address, self.timeout_seconds, self.connect_seconds)
        self.owner = opened.info.user
        self._encoding = opened.info.parameter_status("server_encoding")
        self._maker = Maker(self)
        return opened

    def await_turn(self) -> None:
        self.execute("SELECT")

    def translate(self, error: Any) -> LevadaError:
        state, diagnosis = error.sqlstate or "", error.diag
        said = [diagnosis.message_primary or " ".join(str(error).split())]
        said += [diagnosis.message_detail, TIMED_OUT.get(state)]
        said += [diagnosis.message_hint] * (state == "53200")  # It names the setting for locks.
        said += [] if state else connection.advice(str(error))
        said += [_HIDDEN_ROWS] * (diagnosis.source_function == "check_enable_rls")
        message = sifting.sentences(*said)
        # A policy's refusal has the state of any missing right, but comes from its own function.
        is_refused = diagnosis.source_function == "ExecWithCheckOptions"
        column = re.search(r"COPY .*?, line \d+, column (.+?)(: |$)", diagnosis.context or "")
        if state.startswith(_ABOUT_A_ROW) or is_refused or (column and state == _BAD_SYNTAX):
            return Refused(self.address, (f'column "{column[1]}": ' if column else "") + message)
        answered = state and diagnosis.severity_nonlocalized == "ERROR"
        return (DatabaseError if answered else LevadaError)(f"{self.address}: {message}")

    def exchange(self, statements: Sequence[Statement]) -> Iterator[Answer]:
        self._maker.commit()
        cursor = self.connection.cursor()
        texts = (cursor.mogrify(*self.render(statement)) for statement in statements)
        self.connection.send("\n;".join(texts))
        return self.connection.answers()  # type: ignore[no-any-return]

    def settings(self) -> list[str]:
        """So that text means the same on every server. They last for one transaction."""
        chosen = {
            "statement_timeout": min(max(round(self.timeout_seconds * 1000), 1), 2**31 - 1),
            "lock_timeout": max(round(self.lock_seconds * 1000), 1),
            "idle_in_transaction_session_timeout": 0,
            "TimeZone": "UTC",
            "DateStyle": "ISO",
            "IntervalStyle": "iso_8601",
            "extra_float_digits": 3,
            "bytea_output": "hex",
            "lc_monetary": "C",
            "array_nulls": "on",
            "jit": "off",  # Compiling takes longer than these simple statements.
        }
        return [f"SET LOCAL {name} = '{value}'" for name, value in chosen.items()]

    def begin(self, kind: str = "READ COMMITTED") -> None:
        for statement in (f"BEGIN ISOLATION LEVEL {kind}", *self.settings()):
            self.later(statement)
        if self._checks_client and self.connection.info.server_version >= 140_000:
            # So that a killed run's statement ends. Not every system can.
            checking = ("SET LOCAL client_connection_check_interval = 500",)
            self.defer([checking], recover=lambda _: setattr(self, "_checks_client", False))

    def begin_reading(self) -> None:
        self.begin("REPEATABLE READ READ ONLY")

    def transaction_id(self) -> Json:
        with suppress(DatabaseError), self.attempt():
            return self.rows(f"SELECT pg_current_xact_id()::text, {_UP_SINCE}")[0]
        return None

    def was_committed(self, transaction: Json) -> bool | None:
        deadline = time.monotonic() + self.lock_seconds
        while transaction and time.monotonic() < deadline:
            number, since = map(bind, transaction)
            asked = ("SELECT pg_xact_status(", number, f"::xid8) WHERE {_UP_SINCE} = ", since)
            (status,) = self.first_row(*asked) or (None,)
            if status != "in progress":
                return {"committed": True, "aborted": False}.get(str(status))
            time.sleep(0.05)
        return None

    def claim(self, name: Name) -> None:
        schema = ("coalesce(", bind(name.schema), ", current_schema(), '')")
        lock = "pg_advisory_xact_lock{}(hashtext(".format
        if not has_locks(self, 0):  # One lock for the whole schema leaves room for the tables'.
            self.later("SELECT ", lock(""), *schema, "), 0)")
            return
        own = (lock(""), *schema, "), hashtext(", bind(name.table), "))")
        self.later("SELECT ", lock("_shared"), *schema, "), 0), ", *own)

    def has_schema(self, schema: str) -> bool:
        return bool(self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ", bind(schema)))

    def table_names(self, schema: str | None, views: bool) -> list[str]:
        kinds = "'r', 'p', 'v', 'm', 'f'" if views else "'r', 'p'"
        found = self.rows(
            "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE relkind IN ({kinds}) AND NOT relispartition AND nspname = coalesce(",
            bind(schema),
            ", current_schema()) ORDER BY 1",
        )
        return [name for (name,) in found]

    def describe_all(self, names: Sequence[Name]) -> dict[Name, Table]:
        return catalogue.describe_all(self, names)

    def describe(self, name: Name) -> Table | None:
        return self.describe_all([name]).get(name)

    def followers(self, name: Name) -> Sequence[Follower]:
        return catalogue.followers(self, name)

    def dependents(self, name: Name) -> Sequence[Dependent]:
        return catalogue.dependents(self, name)

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        native = native_type(field, self.scheme)
        if native and types.is_built_in(native):
            return types.column_of(name, native)
        if native and _TYPE_NAME.fullmatch(native):
            for (is_enum,) in self.recall(("type", native), lambda: self._find_type(native)):
                return types.column_of(name, native, is_enum)
        return types.column_of(name, types.declaration(field, values))

    def _find_type(self, declared: str) -> list[Any]:
        with suppress(DatabaseError), self.attempt():  # This database may lack the type.
            typed = ("(SELECT to_regtype(", bind(declared), ")::oid AS type, -1 AS mod) AS a")
            return self.rows("SELECT is_enum FROM ", *typed, f", {types.BASE_TYPE}")
        return []

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        return pa.string() if column.base == "array" else super().wanted(field, column)

    def limits(self, column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
        return limits.tests(column, values)

    def create(self, name: Name, table: Table) -> Table:
        self._create_schema(name)
        if self._maker.is_needed(name):
            self._maker.create(name, table)
        else:
            self.later(self.creation(table))
        self._mark_untyped(table, table.columns)
        if table.unbuilt:
            self.later(f"COMMENT ON TABLE {table.sql} IS '{UNBUILT}'")
        return table

    def create_state(self, name: Name, table: Table) -> None:
        with self.attempt():
            self._create_schema(name)
            self.execute(self.creation(table))

    def _create_schema(self, name: Name) -> None:
        if name.schema and not self.knows_schema(name.schema):
            self.claim(Name("", name.schema))
            if not self.has_schema(name.schema):
                self.execute(f"CREATE SCHEMA {self.quote(name.schema)}")
                self._maker.new_schemas.add(name.schema)
            del self.memo["schema", name.schema]

    def widening(self, column: Column) -> str:
        # Through text, so that a real 0.1 stays 0.1.
        return (
            f"{super().widening(column)} USING {self.quote(column.name)}::text::{column.declared}"
        )

    def encode(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> copy.Encoded:
        return copy.encode(columns, arrays)._replace(questions=probing.questions(columns, arrays))

    def send(self, table: str, columns: Sequence[Column], encoded: copy.Encoded) -> int:
        for reason in probing.changed(self, encoded.questions).values():
            raise Refused(self.address, reason)
        return self._copy(table, columns, encoded.format, [encoded.rows])

    def may_share(self, one: copy.Encoded, other: copy.Encoded) -> bool:
        return one.format == other.format and not (one.questions or other.questions)

    def send_all(self, table: str, columns: Sequence[Column], encoded: Iterable[Any]) -> int:
        first = next(rest := iter(encoded))
        rows = (each.rows for each in chain([first], rest))
        return self._copy(table, columns, first.format, rows)

    def screen(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> dict[int, str]:
        reasons = probing.unreadable(self, columns, arrays)
        with suppress(Refused), self.attempt():
            sound = pc.invert(
                pc.is_in(pa.arange(0, len(arrays[0])), pa.array([*reasons], pa.int64()))
            )
            left = [only(sound, values) for values in arrays]
            reasons |= probing.changed(self, probing.questions(columns, left))
        return reasons

    def watch(self, table: Table) -> Lost:
        return watching.watch(self, table)

    def advance(self, table: Table, column: Column) -> bool:
        return sequences.advance(self, table, column)

    def send_blocks(self, table: str, columns: Sequence[Column], blocks: Iterable[bytes]) -> int:
        return self._copy(table, columns, copy.format_between_servers(columns), blocks)

    def _copy(
        self, table: str, columns: Sequence[Column], format: str, blocks: Iterable[bytes]
    ) -> int:
        statement = f"COPY {table} ({self.names(columns)}) FROM STDIN (FORMAT {format})"
        with self.errors(), self.connection.cursor() as cursor:
            with cursor.copy(statement) as sink:
                for chunk in copy.framed(format, blocks):
                    sink.write(memoryview(chunk))
            return int(cursor.rowcount)

    def insertion(
        self, table: str, columns: Sequence[Column], arrays: Sequence[pa.Array]
    ) -> Sequence[Statement]:
        # In another encoding, one character that the server lacks would fail the whole message.
        if self._encoding != "UTF8" or probing.questions(columns, arrays):
            return ()
        insert = self.insert_verb.format(table=table, names=self.names(columns))
        return [(insert, *copy.as_query(columns, arrays))]

    def upsertion(self, merge: Merge, arrays: Sequence[pa.Array]) -> Sequence[Statement]:
        inserts = self.insertion(merge.table.sql, merge.columns, arrays)
        counting = "SELECT count(*) FROM done WHERE NOT new"
        return [(*on_conflict(self, merge, insert), counting) for insert in inserts]

    def create_stage(self, columns: Sequence[Column], matched: Sequence[Column]) -> str:
        # It is too late for that after a first temporary table.
        self.recall("memory", lambda: self.defer([(_MORE_MEMORY,)], recover=lambda _: None))
        return super().create_stage(columns, matched)

    def stage_creation(self, name: str, columns: Sequence[Column]) -> str:
        return f"{super().stage_creation(name, columns)} ON COMMIT DROP"

    def staged(self, stage: str, matched: Sequence[Column]) -> None:
        names = [*(self.quote(column.name) for column in matched), ROW]
        coarse = ", ".join(f"ALTER {name} SET STATISTICS 10" for name in names)  # Enough to plan.
        self.later(f"ALTER TABLE {stage} {coarse}")
        self.later(f"ANALYZE {stage} ({', '.join(names)})")

    def merge(self, merge: Merge, refuse: Refuse) -> int | None:
        return at_once(self, merge) if merge.changing else None

    def can_stage(self) -> bool:
        return bool(self.rows("SELECT has_database_privilege(current_database(), 'TEMP')")[0][0])

    def can_sift(self, table: Table) -> bool:
        return not table.policies and bool(self.recall("sifts", lambda: self.rows(sifting.ALLOWED)))

    def sift(
        self, statements: Callable[[str], Sequence[str]], rows: range, refuse: Refuse
    ) -> list[int]:
        return sifting.sift(self, statements, rows, refuse)

    def before_ranges(self, stage: str) -> None:
        self.later(f"CREATE INDEX ON {stage} ({ROW})")


@hookimpl
def levada_databases() -> dict[str, type[Database]]:
    return {"postgresql": Postgres}
