"""A connection to MySQL or MariaDB, where any change to a table's definition commits.

So a new table is filled under another name, and the statement that renames it is the commit.
Changes to an existing table are made after its rows are staged, and undone if the run fails.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any

import pyarrow as pa
import pymysql
from attrs import evolve

from levada.errors import LevadaError
from levada.hooks import hookimpl
from levada_sql.database import (
    ROW,
    UNBUILT,
    UNTYPED,
    Address,
    Answer,
    Column,
    Database,
    DatabaseError,
    Dependent,
    Follower,
    Merge,
    Name,
    Part,
    Refused,
    Statement,
    Table,
    Values,
    bind,
    tab_separated,
)
from levada_sql.engines.mysql import (
    altering,
    catalogue,
    connection,
    errors,
    hidden,
    limits,
    loading,
    settings,
    types,
)
from levada_sql.engines.mysql.snapshot import MySqlSnapshot
from levada_sql.engines.mysql.structure import MySqlStructure
from levada_toolkit.values import Sql

_LONGEST_NAME = 64
_OPTIONS = ") ENGINE = InnoDB DEFAULT CHARSET = utf8mb4"


class MySql(Database):
    """MySQL and MariaDB, with LOAD DATA."""

    scheme, url_drivers, default_port = types.SCHEME, ("pymysql",), 3306
    driver, driver_errors = pymysql, (pymysql.Error, OSError)
    current_schema, snapshot, structuring = "database()", MySqlSnapshot, MySqlStructure
    savepoints = temporary_tables = widens = pipelines = True
    drop_stage, spelling = "DROP TEMPORARY TABLE", loading.SPELLING
    sees_all = False
    with_hidden_keys = hidden.with_hidden_keys

    @classmethod
    def check(cls, address: Address) -> None:
        connection.settings(address)

    def connect(self) -> Any:
        self._hidden: dict[Name, Name] = {}
        self._discarded: dict[Name, str] = {}  # Hidden tables that have started over.
        self._may_load, self._required = True, dict[str, set[str]]()
        self.connection = connection.connect(
            self.address, self.timeout_seconds, self.connect_seconds, self.pipelines
        )
        self.is_mariadb = "MariaDB" in self.connection.get_server_info()
        self._collation = "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"
        self.later(settings.for_session(self, self.is_mariadb))
        asking = ("SELECT 1 FROM DUAL WHERE @@max_user_connections IN (1, 2)",)  # With a source.
        self.defer([asking], lambda got: setattr(self, "is_lone", bool(got[0].rows)))
        self.defer([(hidden.SEES_ALL,)], lambda got: setattr(self, "sees_all", bool(got[0].rows)))
        self._isolation = connection.isolation(self, self.is_mariadb)
        if self.address.home and not self.address.database:
            with suppress(DatabaseError):  # A script may yet make it.
                self.execute(f"USE {self.quote(self.address.home)}")
        return self.connection

    def translate(self, error: Any) -> LevadaError:
        return errors.translate(self.address, error)

    def exchange(self, statements: Sequence[Statement]) -> Iterator[Answer]:
        def answers() -> Iterator[Answer]:
            yield Answer(list(cursor.fetchall()), cursor.rowcount)
            while cursor.nextset():
                yield Answer(list(cursor.fetchall()), cursor.rowcount)

        cursor = self.connection.cursor()
        cursor.execute("\n;".join(cursor.mogrify(*self.render(each)) for each in statements))
        return answers()

    def begin(self) -> None:
        self.later(f"SET SESSION TRANSACTION ISOLATION LEVEL {self._isolation}")
        super().begin()

    def begin_reading(self) -> None:
        self.later("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def publish(self) -> None:
        renames = [f"{self.qualified(a)} TO {self.qualified(b)}" for b, a in self._hidden.items()]
        try:
            self.execute(f"RENAME TABLE {', '.join(renames)}" if renames else "COMMIT")
        except DatabaseError as error:
            if renames:  # The server commits before it tries.
                raise LevadaError(f"{error} New tables could not be given their names.") from error
            raise
        self._hidden, self.hides_tables = {}, False
        while self._discarded:
            with suppress(LevadaError):  # The load is committed, and the next one drops it.
                self.execute(f"DROP TABLE {self._discarded.popitem()[1]}")

    def execute_all(self, script: Sql) -> None:
        cursor = self.cursor(script)
        with self.errors():
            while cursor.nextset():  # A later statement's failure shows only here.
                pass

    def define(self, statement: str) -> None:
        """With autocommit off, the next statement begins a transaction by itself."""
        if self.changed:
            super().define(statement)
        else:
            self._execute_wide(statement)

    def _execute_wide(self, definition: str) -> None:
        try:
            self.execute(definition)
        except DatabaseError as error:
            self._retry(definition, error)

    def _later_wide(self, definition: str) -> None:
        self.defer([(definition,)], recover=partial(self._retry, definition), is_atomic=True)

    def _retry(self, definition: str, error: DatabaseError) -> None:
        if errors.code_of(error) in errors.NEEDS_KEY and catalogue.INVENTED_KEY not in definition:
            columns, *rest = definition.rpartition(_OPTIONS)
            self._execute_wide("".join([columns, ", ", catalogue.INVENTED_KEY, *rest]))
            return
        if errors.code_of(error) == errors.DENIED and definition.startswith("CREATE TEMPORARY"):
            raise DatabaseError(f"{error} This load needs CREATE TEMPORARY TABLES.") from error
        # InnoDB refuses a table whose rows could be too long. This lets it judge each row.
        if errors.code_of(error) != errors.TOO_WIDE:
            raise error
        self.execute("SET SESSION innodb_strict_mode = OFF")
        self.execute(definition)
        self.execute("SET SESSION innodb_strict_mode = DEFAULT")

    def _temporary_name(self, name: Name) -> Name:
        """The name of a table until it is committed. The next run finds what a kill left."""
        digest = sha256(name.table.encode()).hexdigest()[:24]
        return evolve(name, table=f"_levada_new_{digest}{'_again' * (name in self._discarded)}")

    def claim_all(self, names: Sequence[Name]) -> None:
        if not names:
            return
        tests: list[Part] = []  # A CASE stops at the first lock that it cannot have.
        for number, name in enumerate(names):
            place = f"{name.schema or self.address.database}.{self._temporary_name(name).table}"
            lock = bind(sha256(place.encode()).hexdigest())
            tests += [" WHEN get_lock(", lock, f", {self.lock_seconds}) IS NOT TRUE THEN {number}"]
        if (taken := self.rows("SELECT CASE", *tests, " END")[0][0]) is not None:
            name = names[int(taken)]
            raise LevadaError(f"another run is still loading {name}. Try again when it has ended.")
        temporary = [self._temporary_name(name) for name in names if name not in self._hidden]
        for left in self.describe_all(temporary).values():
            self._drop_left(left.sql)

    def _drop_left(self, table: str) -> None:
        """Others that the kill left may point to it."""
        db = self.beside() if self.changed else self
        db.later("SET foreign_key_checks = 0")
        db.define(f"DROP TABLE {table}")
        db.later("SET foreign_key_checks = 1")

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def can_name(self, name: str) -> bool:
        return len(name) <= _LONGEST_NAME and not re.search("[^\x01-\uffff]", name)

    def current(self, name: Name) -> str:
        """The quoted name that a table has for now."""
        return self.qualified(self._hidden.get(name, name))

    def exists(self, name: Name) -> bool:
        where = self.about(self._hidden.get(name, name))
        return bool(self.rows("SELECT 1 FROM information_schema.tables", *where))

    def describe_all(self, names: Sequence[Name]) -> dict[Name, Table]:
        actual = {name: self._hidden.get(name, name) for name in names}
        found = catalogue.describe_all(self, list(actual.values()), self.is_mariadb)
        self._required |= {table.sql: catalogue.required(table) for table in found.values()}
        return {name: found[each] for name, each in actual.items() if each in found}

    def describe(self, name: Name) -> Table | None:
        return self.describe_all([name]).get(name)

    def hides_trigger(self, table: Table, column: str) -> bool:
        return not self.is_mariadb and hidden.has_trigger(self, table.sql, column)

    def followers(self, name: Name) -> Sequence[Follower]:
        return catalogue.followers(self, self._hidden.get(name, name))

    def dependents(self, name: Name) -> Sequence[Dependent]:
        return catalogue.dependents(self, self._hidden.get(name, name))

    def new_column(
        self, name: str, field: pa.Field, values: Values, keys: int = 0, width: int = 0
    ) -> Column:
        declared = types.declaration(field, values, keys, width, self.is_mariadb)
        if declared.startswith("vector") and not connection.has_vectors(self.connection):
            declared = "json" if self.is_mariadb else "longtext"
        return types.column_of(name, declared, self._collation)

    def wanted(self, field: pa.Field, column: Column) -> pa.DataType:
        zoneless = pa.types.is_timestamp(field.type) and not field.type.tz
        if column.base == "timestamp" and zoneless and self._keeps_utc():
            return pa.timestamp(column.arrow.unit)
        return types.wanted(field, column, super().wanted(field, column))

    def _keeps_utc(self) -> bool:
        """Only then do other clients read from a TIMESTAMP the zoneless time that was written."""
        zone = "IF(@@global.time_zone = 'SYSTEM', @@system_time_zone, @@global.time_zone)"
        return self.recall("zone", lambda: self.rows(f"SELECT {zone}")[0][0]) in (
            "UTC",
            "Etc/UTC",
            "+00:00",
        )

    def limits(self, column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
        return limits.tests(column, values, self.is_mariadb)

    def wider(self, column: Column) -> Iterator[pa.Field]:
        """As text, a BIT would be its bytes."""
        return (f for f in super().wider(column) if (column.base, f.type) != ("bit", pa.string()))

    def definition(self, column: Column) -> str:
        collation = f" COLLATE {column.collation}" if column.collation else ""
        comment = f" COMMENT '{UNTYPED}'" if column.untyped else ""
        return super().definition(evolve(column, declared=column.declared + collation)) + comment

    def creation(self, table: Table) -> str:
        return super().creation(table)[:-1] + _OPTIONS + f" COMMENT '{UNBUILT}'" * table.unbuilt

    def create(self, name: Name, table: Table) -> Table:
        temporary = self._temporary_name(name)
        table = evolve(table, sql=self.qualified(temporary))
        self.undo.append(f"DROP TABLE IF EXISTS {table.sql}")
        (self.define if self.changed else self._later_wide)(self.creation(table))
        self._hidden[name], self.hides_tables = temporary, True
        return table

    def discard(self, name: Name, table: Table) -> None:
        """It stays until the end, as DROP would commit here, and wait for this on another line."""
        del self._hidden[name]
        self._discarded[name] = table.sql

    def alterations(
        self, table: Table, added: Sequence[Column], widened: Sequence[Column]
    ) -> list[str]:
        changes = ", ".join(change for change, _ in altering.changes(self, table, added, widened))
        return [f"ALTER TABLE {table.sql} {changes}"]

    def alter(self, table: Table, added: Sequence[Column], widened: Sequence[Column]) -> None:
        undoing = ", ".join(undo for _, undo in altering.changes(self, table, added, widened))
        (statement,) = self.alterations(table, added, widened)
        try:
            self.define(statement)
        except DatabaseError as error:
            raise LevadaError(f"{error} Before the next run, try: {statement};") from error
        self.undo.append(f"ALTER TABLE {table.sql} {undoing}")

    def encode(self, columns: Sequence[Column], arrays: Sequence[pa.Array]) -> Any:
        texts = list(map(loading.text, columns, arrays))
        return texts, tab_separated(texts) if self._may_load else None

    def send(self, table: str, columns: Sequence[Column], encoded: Any) -> int:
        texts, lines = encoded
        # MySQL's LOAD DATA would give a required column that it does not name a zero, unsaid.
        if self._may_load and self._required.get(table, set()) <= {c.name for c in columns}:
            self.flush()
            self.connection.upload = lines
            try:
                count = self._strictly(loading.load_data(self, table, columns))
            except DatabaseError as error:
                if errors.code_of(error) not in errors.LOAD_FORBIDDEN:
                    raise
                self._may_load = False
            else:
                if count != len(texts[0]):
                    raise Refused(self.address, "the server passed over the row")
                return count
        insert = f"INSERT INTO {table} ({self.names(columns)}) VALUES "
        return sum(self._strictly(insert + rows) for rows in loading.value_lists(columns, texts))

    def insertion(
        self, table: str, columns: Sequence[Column], arrays: Sequence[pa.Array]
    ) -> Sequence[Statement]:
        return [(loading.insert(self, table, columns, arrays),), loading.UNWARNED]

    def upsertion(self, merge: Merge, arrays: Sequence[pa.Array]) -> Sequence[Statement]:
        return loading.upsert(self, merge, arrays, self.is_mariadb)

    def _strictly(self, statement: str) -> int:
        """LOAD DATA LOCAL only warns when it cuts a value or skips a row."""
        cursor = self.cursor(statement)
        shown = self.rows("SHOW WARNINGS") if cursor.warning_count else []
        for _, code, message in shown:
            if int(code) != errors.ONLY_ABOUT_THE_LOG:
                raise Refused(self.address, errors.without_row(message))
        if len(shown) < cursor.warning_count:  # In MySQL, only an administrator can see more.
            raise Refused(self.address, "the server warned of it, and `max_error_count` hides why")
        return int(cursor.rowcount)

    def create_stage(self, columns: Sequence[Column], matched: Sequence[Column]) -> str:
        name = self.stage_name()
        parts = [self.definition(evolve(column, nullable=True)) for column in columns]
        # A TIMESTAMP would otherwise be NOT NULL on older servers, and fill itself in.
        parts = [
            f"{p} NULL" if c.base == "timestamp" else p for p, c in zip(parts, columns, strict=True)
        ]
        parts.append(f"{ROW} bigint PRIMARY KEY")
        if indexed := [column for column in matched if column.kind != "json"]:
            names = (self.quote(c.name) + types.index_prefix(c, len(indexed)) for c in indexed)
            parts.append(f"INDEX ({', '.join(names)})")
        self._later_wide(f"CREATE TEMPORARY TABLE {name} ({', '.join(parts)}) ENGINE = InnoDB")
        return name

    def sort_key(self, column: Column, expression: str) -> str:
        """MariaDB sorts by the start of a long value alone."""
        is_long = column.kind in ("text", "binary", "json") and not 0 < (column.length or 0) < 64
        return f"sha2({expression}, 256)" if is_long else expression

    def can_stage(self) -> bool:
        with suppress(DatabaseError):
            self.execute("CREATE TEMPORARY TABLE IF NOT EXISTS _levada_trial (n int PRIMARY KEY)")
            return True
        return False

    def advance(self, table: Table, column: Column) -> bool:
        """MariaDB's SETVAL passes over a value that would take the sequence back."""
        assert column.numbering
        name = self.quote(column.name)
        with suppress(DatabaseError), self.attempt():
            for end in filter(
                None, self.rows(f"SELECT min({name}), max({name}) FROM {table.sql}")[0]
            ):
                self.execute(f"DO setval({column.numbering.sql}, {int(end.partition('.')[0])})")
            return True
        return False

    def can_look_up(self, keys: Sequence[Column]) -> bool:
        """MariaDB keeps long values unique by a hash, which queries cannot use."""
        return not self.is_mariadb or all(c.key for c in keys) or not types.is_long_key(keys)

    def update_from(self, merge: Merge, on: str) -> str:
        table, stage, _, keys, *_ = merge
        values = ", ".join(f"t.{name} = {new}" for name, new in merge.values(self.quote).items())
        # A table that was just filled still counts as empty, and would be scanned for each row.
        joined = f"JOIN {table.sql} AS t"
        if table.primary and {c.name for c in table.primary} <= {c.name for c in keys}:
            joined = f"STRAIGHT_{joined} FORCE INDEX (PRIMARY)"
        return f"UPDATE {stage} AS s {joined} ON {on} SET {values}"

    def delete_from(self, table: str, condition: str) -> str:
        return f"DELETE t FROM {table} AS t WHERE {condition}"


@hookimpl
def levada_databases() -> dict[str, type[Database]]:
    return {"mysql": MySql}
