"""What the reader and the writer have in common."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module

from levada.contract import Context
from levada.errors import JobError, Problem
from levada_sql.database import Address, Database, Snapshot

URL_HELP = "The database, such as `postgresql://user:password@host/shop` or `sqlite:///shop.db`."
SCHEMA_HELP = "The schema, or in MySQL the database; the connection's own if unset."
TIMEOUT_HELP = "The longest that one statement may run."
TIMEOUT_SECONDS = 3600.0


def engine_of(address: Address) -> type[Database]:
    """Raises JobError if the URL cannot be used here."""
    engine: type[Database] = import_module(f"levada_sql.engines.{address.family}.database").ENGINE
    engine.check(address)
    return engine


def open_snapshot(context: Context, address: Address, timeout_seconds: float) -> Snapshot:
    kind: type[Snapshot] = import_module(f"levada_sql.engines.{address.family}.snapshot").SNAPSHOT
    return kind(context, engine_of(address), address, timeout_seconds)


def checked(address: Address, schema: str | None) -> type[Database]:
    if address.family == "sqlite" and schema not in (None, "main"):
        raise JobError(Problem("SQLite has no schemas. Leave it out.", ("schema",)))
    return engine_of(address)


@contextmanager
def inspecting(address: Address, timeout_seconds: float) -> Iterator[Database]:
    """A connection for a quick look, which changes nothing."""
    with closing(engine_of(address)(address, timeout_seconds)) as db:
        db.begin()
        yield db


def identity(address: Address, schema: str | None, table: str | None) -> str:
    return f"{address} {'.'.join(filter(None, (schema, table)))}".rstrip()
