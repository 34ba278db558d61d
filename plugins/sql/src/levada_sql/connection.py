"""From a URL to its engine and a connection: what the reader and the writer have in common."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

from attrs import evolve

from levada.contract import Context
from levada.errors import JobError, Problem
from levada.registry import registry
from levada_sql.database import Address, Database
from levada_toolkit import installed
from levada_toolkit.values import Url, scheme_of

URL_HELP = "The database, such as `postgresql://user:password@host/shop` or `sqlite:///shop.db`."
SCHEMA_HELP = "The schema, or in MySQL the database; the connection's own if unset."
TIMEOUT_HELP = "The longest that one statement may run."
TIMEOUT_SECONDS = 3600.0
_FALLBACK = "generic"


def engine_of(url: str) -> type[Database]:
    """The engine that has the URL's scheme and takes its driver, or else the fallback."""
    scheme, _, driver = scheme_of(url).partition("+")
    is_named = scheme in registry().names("database")
    for name in [scheme] if is_named else installed.claims("database", "scheme").get(scheme, []):
        if not driver or driver in _engine(name).url_drivers:
            return _engine(name)
    return _engine(_FALLBACK)


def _engine(name: str) -> type[Database]:
    engine: type[Database] = registry().load("database", name)
    return engine


def address_of(url: Url, schema: str | None = None, table: str | None = None) -> Address:
    engine = engine_of(url)
    address = Address.of(url, engine.scheme, engine.default_port, engine.is_file)
    prefix, dot, _ = (table or "").partition(".")
    return address if address.database else evolve(address, home=schema or (dot and prefix))


def checked(address: Address, schema: str | None) -> type[Database]:
    engine = engine_of(address.url)
    engine.check(address)
    if engine.only_schema and schema not in (None, engine.only_schema):
        raise JobError(Problem(f"{address.scheme} has no schemas. Leave it out.", ("schema",)))
    return engine


def connect(address: Address, timeout_seconds: float, writes: bool = False) -> Database:
    return engine_of(address.url)(address, timeout_seconds, writes)


@contextmanager
def inspecting(address: Address, timeout_seconds: float) -> Iterator[Database]:
    """A connection for a quick look, which changes nothing."""
    with closing(connect(address, timeout_seconds)) as db:
        db.begin()
        yield db


def uses(context: Context, address: Address, what: str = "uses") -> set[str]:
    """What the run's steps have said that they do to a database: "read" and "write", or as whom."""
    return context.shared(("sql", what, str(address)), lambda: nullcontext(set[str]()), True)


def readable(context: Context, address: Address, timeout_seconds: float) -> Address:
    """Where the run reads a database. To be called before its first read and its first write."""
    if uses(context, address) != {"read", "write"}:
        return address
    database = context.shared(
        ("sql readable", str(address)),
        lambda: engine_of(address.url).beside_writer(address, timeout_seconds),
        whole_run=True,
    )
    return evolve(address, database=database)


def identity(address: Address, schema: str | None, table: str | None) -> str:
    return f"{address} {'.'.join(filter(None, (schema, table)))}".rstrip()
