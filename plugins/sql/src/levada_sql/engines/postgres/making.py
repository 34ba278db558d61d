"""Creates more tables than one transaction has locks for.

A new table holds about seven locks until the commit, and a renamed one three. So each is made empty
under another name on a second connection, and the load's transaction renames it.
"""

from contextlib import suppress
from functools import cached_property
from hashlib import sha256

from attrs import evolve

from levada.errors import LevadaError
from levada_sql.database import Database, Name, Table
from levada_toolkit.threads import in_background

_LOCKS_PER_TABLE = 7
_QUEUED_SECONDS = 5.0  # A full pooler keeps a client waiting.
_FEW = 200  # For so many, even a small server has locks.
# The server has room for about twice as many, which it shares among all sessions.
_LOCKS = """SELECT current_setting('max_locks_per_transaction')::int8
    * current_setting('max_connections')::int8"""


def has_locks(db: Database, more: int) -> bool:
    """Whether one transaction can make the tables that are planned, and take so many more."""
    needed = db.planned * _LOCKS_PER_TABLE + more
    if needed <= _FEW * _LOCKS_PER_TABLE:
        return True
    return bool(needed <= db.recall("locks", lambda: db.rows(_LOCKS)[0][0]))


class Maker:
    def __init__(self, db: Database) -> None:
        self._db, self._made, self._is_open = db, set[Name](), False
        self.new_schemas: set[str] = set()  # Which the second connection cannot see.

    def is_needed(self, name: Name) -> bool:
        return name not in self._made and not has_locks(self._db, 0) and self._has_second

    @cached_property
    def _has_second(self) -> bool:
        """Without one, the transaction's locks may still do: the server has some to spare."""

        def try_one() -> None:
            with self._db.another() as other:
                other.await_turn()

        with suppress(LevadaError, TimeoutError):
            in_background(try_one).result(_QUEUED_SECONDS)
            return True
        return False

    def create(self, name: Name, table: Table) -> None:
        """If that fails, as for a type that the load has made, it is created in the usual way."""
        db, other, digest = self._db, self._db.beside(), sha256(str(name).encode()).hexdigest()
        moves = name.schema in self.new_schemas
        hidden = Name(f"_levada_new_{digest[:24]}", None if moves else name.schema)
        dropping = f"DROP TABLE IF EXISTS {db.qualified(hidden)}"  # Also what a kill has left.
        if not self._is_open:
            other.begin()
        self._is_open = True
        self._made.add(name)
        db.undo.append(dropping)
        other.later(dropping)
        other.defer([(db.creation(evolve(table, sql=db.qualified(hidden))),)], recover=_ignore)
        naming = [f"ALTER TABLE {db.qualified(hidden)} SET SCHEMA {db.quote(name.schema or '')}"]
        placed = db.qualified(evolve(name, table=hidden.table))
        naming = [*naming * moves, f"ALTER TABLE {placed} RENAME TO {db.quote(name.table)}"]
        db.defer([(each,) for each in naming], recover=lambda _: db.execute(db.creation(table)))
        if table.primary:
            index = db.qualified(evolve(name, table=f"{hidden.table}_pkey"))
            own = db.quote(db.legal(f"{name.table}_pkey"))
            db.defer([(f"ALTER INDEX IF EXISTS {index} RENAME TO {own}",)], recover=_ignore)

    def commit(self) -> None:
        """Before the statements that rename them are sent."""
        if self._is_open:
            self._is_open = False
            self._db.beside().later("COMMIT")
            self._db.beside().flush()


def _ignore(_: object) -> None:
    pass
