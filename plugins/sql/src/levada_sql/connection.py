"""What the reader and the writer have in common."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from levada.errors import JobError, Problem
from levada_sql.address import Address
from levada_sql.database import Database

URL_HELP = "The database, such as `postgresql://user:password@host/shop` or `sqlite:///shop.db`."
SCHEMA_HELP = "The schema, or in MySQL the database; the connection's own if unset."
TIMEOUT_HELP = "The longest that one statement may run."
TIMEOUT_SECONDS = 3600.0


def checked(address: Address, schema: str | None) -> type[Database]:
    if address.family == "sqlite" and schema not in (None, "main"):
        raise JobError(Problem("SQLite has no schemas. Leave it out.", ("schema",)))
    return address.engine


@contextmanager
def brief(address: Address, timeout_seconds: float) -> Iterator[Database]:
    """A connection for a quick look, which changes nothing."""
    with closing(address.engine(address, timeout_seconds)) as db:
        db.begin()
        yield db


def identity(address: Address, schema: str | None, table: str | None) -> str:
    return f"{address} {'.'.join(filter(None, (schema, table)))}".rstrip()
