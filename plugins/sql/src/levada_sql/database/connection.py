"""The first part of the role: statements and transactions."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import Any, ClassVar, Self

from levada.contract import Json
from levada.errors import InDoubt, LevadaError
from levada_sql.database.address import Address
from levada_sql.database.model import Answer, DatabaseError, Part, Refused, Statement, flattened
from levada_toolkit.values import Sql

CONNECT_SECONDS = 15
LOCK_SECONDS = 60
GRACE_SECONDS = 10  # How long after its own timeout a server is given up on.
_CHANGES_ROWS = ("insert", "update", "delete", "merge", "select", "with")
_ENDS_TRANSACTION = ("commit", "rollback", "end", "abort")
_SAVEPOINTS = count()
_WAITING_CHARACTERS = 1 << 19


class Connection:
    driver: Any  # The DB-API module, for its exceptions and its `paramstyle`.
    savepoints: ClassVar[bool] = False  # With them, a row that the server refuses is a reject.
    atomic_ddl: ClassVar[bool] = False  # Whether CREATE and ALTER leave the transaction open.
    reading: ClassVar[str] = "START TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
    pipelines = False  # Whether it has `exchange`, and so gains from doing many things at once.

    def __init__(self, address: Address, timeout_seconds: float, writes: bool = False) -> None:
        """Connects. `writes` is false for a read, a dry run and a look at the state."""
        self.address, self.timeout_seconds, self.writes = address, timeout_seconds, writes
        self.lock_seconds = min(timeout_seconds, LOCK_SECONDS)
        self.connect_seconds = min(math.ceil(timeout_seconds), CONNECT_SECONDS)
        self.changed = False  # Whether the open transaction has touched a lasting table.
        self.hides_tables = False  # Whether new tables get their names only at commit.
        self.undo: list[str] = []  # Statements for `rollback` to run, where DDL has committed.
        self._waiting: list[Statement] = []
        self._waiting_size = 0
        self._failure: LevadaError | None = None  # Of a statement that had waited.
        with self.errors():
            self.connection: Any = self.connect()

    def connect(self) -> Any:
        """The driver's connection to `address`, with `timeout_seconds` and `connect_seconds`."""
        raise NotImplementedError

    def close(self) -> None:
        with suppress(*self.driver_errors):
            self.connection.close()

    def another(self) -> closing[Self]:
        """A second connection like this one."""
        return closing(type(self)(self.address, self.timeout_seconds, self.writes))

    # Statements

    @property
    def driver_errors(self) -> tuple[type[Exception], ...]:
        """What `translate` is given."""
        return (self.driver.Error,)

    def translate(self, error: Any) -> LevadaError:
        """DatabaseError only if the server surely answered; Refused if because of a value."""
        said = " ".join(str(error).split())[:1000].rstrip(".") + "."
        if isinstance(error, self.driver.IntegrityError | self.driver.DataError):
            return Refused(self.address, said)
        answered = isinstance(error, self.driver.ProgrammingError)
        return (DatabaseError if answered else LevadaError)(f"{self.address}: {said}")

    @contextmanager
    def errors(self) -> Iterator[None]:
        """For any direct use of the driver. The statements that wait are sent first."""
        self.flush()
        with self._translated():
            yield

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self.driver_errors as error:
            raise self.translate(error) from error

    def render(self, parts: Statement) -> tuple[str, Any]:
        """A statement and its values, as the driver takes them."""
        statement, style = flattened(parts), self.driver.paramstyle
        if style in ("format", "pyformat"):
            return statement.bound(lambda _: "%s", lambda text: text.replace("%", "%%"))
        return statement.bound(lambda number: "?" if style == "qmark" else f":{number + 1}")

    def cursor(self, *parts: Part) -> Any:
        with self.errors():
            cursor = self.connection.cursor()
            cursor.execute(*self.render(parts))
            return cursor

    def execute(self, *parts: Part) -> int:
        """The number of rows that it changed."""
        if self._waiting:
            return self.together([parts])[0].changed
        return int(self.cursor(*parts).rowcount)

    def rows(self, *parts: Part) -> list[Any]:
        if self._waiting:
            return self.together([parts])[0].rows
        with self.errors():
            return list(self.cursor(*parts).fetchall())

    def later(self, *parts: Part) -> None:
        """One statement, which may wait to travel with the next. Its failure ends the run."""
        if not self.pipelines:
            self.execute(*parts)
            return
        self._waiting.append(parts)
        self._waiting_size += sum(len(p if isinstance(p, str) else str(p.value)) for p in parts)
        if self._waiting_size > _WAITING_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        if self._waiting or self._failure:
            self.together([])

    def together(self, statements: Sequence[Statement]) -> list[Answer]:
        """Single statements, in one round trip if it `pipelines`. The first failure is raised."""
        if self._failure:  # Whoever has passed over it must not go on to commit.
            raise self._failure
        waiting, self._waiting, self._waiting_size = self._waiting, [], 0
        answers: list[Answer] = []
        try:
            with self._translated():
                if waiting or statements:
                    answers.extend(self.exchange([*waiting, *statements]))
        except LevadaError as error:
            if len(answers) >= len(waiting):
                raise
            self._failure = LevadaError(str(error))
            raise self._failure from error
        return answers[len(waiting) :]

    def exchange(self, statements: Sequence[Statement]) -> Iterator[Answer]:
        """Answers them in order, until it raises for one. None after that one may run."""
        for statement in statements:
            cursor = self.cursor(*statement)
            yield Answer(list(cursor.fetchall()) if cursor.description else [], cursor.rowcount)

    def count(self, *relation: Part) -> int:
        return int(self.rows("SELECT count(*) FROM ", *relation)[0][0])

    def first_row(self, *query: Part) -> Any:
        return next(iter(self.rows(*query, " LIMIT 1")), None)

    def has_rows(self, table: str) -> bool:
        return self.first_row(f"SELECT 1 FROM {table}") is not None

    # Transactions

    def begin(self) -> None:
        self.later("BEGIN")

    def begin_reading(self) -> None:
        """A transaction that sees one state of the database, and can change nothing."""
        self.execute(self.reading)

    def commit(self) -> None:
        while self._waiting and self._waiting[-1][0] == "RELEASE ":  # The commit does as much.
            self._waiting.pop()
        self.flush()
        undo, self.undo = self.undo, []  # Nothing is undone while the outcome is unknown.
        try:
            self.publish()
        except DatabaseError:
            self.undo = undo
            raise
        except LevadaError as error:
            raise InDoubt(f"{error} It is not known whether the commit took effect.") from error
        self.changed = False

    def publish(self) -> None:
        """The commit itself. Any failure but a DatabaseError leaves the load in doubt."""
        self.execute("COMMIT")

    def transaction_id(self) -> Json:
        """Of the open transaction, for `was_committed` on a later connection."""

    def was_committed(self, transaction: Json) -> bool | None:
        """None if the server cannot tell."""
        return None

    def rollback(self) -> None:
        self._waiting, self._waiting_size, self._failure = [], 0, None
        with suppress(*self.driver_errors):  # A server undoes the work of a lost connection.
            self.connection.rollback()
        if self.undo:
            with self.another() as other:
                while self.undo:
                    other.define(self.undo.pop())

    def define(self, statement: str) -> None:
        """Run DDL without committing any rows."""
        if self.atomic_ddl:
            self.execute(statement)
        elif self.changed:
            self.flush()
            with self.another() as other:
                other.define(statement)
        else:
            self.execute(statement)
            self.publish()
            self.begin()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A DatabaseError that comes out of this has left the transaction as it was before."""
        savepoint = f"SAVEPOINT levada_{next(_SAVEPOINTS)}"  # In MySQL, one replaces its namesake.
        if self.savepoints:
            self.later(savepoint)
        try:
            yield
        except DatabaseError as error:
            if not self.savepoints:
                raise LevadaError(str(error)) from error
            try:
                self.execute("ROLLBACK TO ", savepoint)
                self.later("RELEASE ", savepoint)
            except LevadaError:
                raise LevadaError(str(error)) from error
            raise
        if self._waiting and self._waiting[-1] == (savepoint,):  # Nothing has been sent.
            self._waiting.pop()
        elif self.savepoints:
            self.later("RELEASE ", savepoint)

    def run_script(self, script: Sql) -> bool:
        """Run a user's statements. False if they may have committed what came before."""
        self.changed = True
        if not self.savepoints:
            self.execute_all(script)
            if not (kept := self._stays_open(script)):
                self.publish()
                self.begin()
            return kept
        self.execute("SAVEPOINT levada_script")
        self.execute_all(script)
        try:
            self.execute("RELEASE SAVEPOINT levada_script")
        except DatabaseError:
            return False
        return True

    def _stays_open(self, script: Sql) -> bool:
        """By the first word of each statement, as the server cannot be asked."""
        bare = re.sub(r"(?s)'[^']*'|--[^\n]*|/\*.*?\*/", " ", script.bound(lambda _: "?")[0])
        verbs = re.findall(r"(?:^|;)\s*(\w+)", bare.lower())
        if self.atomic_ddl:
            return not any(verb in _ENDS_TRANSACTION for verb in verbs)
        return all(verb in _CHANGES_ROWS for verb in verbs)

    def execute_all(self, script: Sql) -> None:
        """Statements with semicolons between them."""
        self.execute(script)
