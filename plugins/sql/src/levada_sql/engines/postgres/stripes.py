"""Reads a large table over several connections, which take turns at short runs of its pages.

A snapshot sees each row on exactly one page, so the rows are those of one scan, in its order.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain, cycle, islice

from levada_sql.database import Catalogue, DatabaseError, Selection, bind
from levada_sql.engines.postgres import receiving
from levada_toolkit.threads import ahead

PLACE = "levada_stripe"
SETTINGS = ("statement_timeout = 0", "enable_tidscan = on", "enable_seqscan = off")
STRIPE_BYTES = 2 << 20
_BLOCK_BYTES = 3 << 20  # Most stripes make one block.
_FEWEST_STRIPES = 16
_PER_MESSAGE = 32
_SCANS_RANGES = 140_000
# No connection is taken that the run's target or another program may need. Behind a pooler,
# the process id that a client is given is not the server's.
_PAGES = """pg_relation_size(c.oid) / current_setting('block_size')::int
    FROM pg_class c, pg_roles, pg_database
    WHERE (SELECT amname FROM pg_am WHERE oid = relam) = 'heap' AND NOT relhassubclass
        AND has_table_privilege(c.oid, 'SELECT') AND pg_backend_pid() = {pid}
        AND rolname = session_user AND datname = current_database()
        AND rolconnlimit < 0 AND datconnlimit < 0
        AND (SELECT sum(numbackends) FROM pg_stat_database) + {wanted}
            <= current_setting('max_connections')::int / 2"""


def first_pages(db: Catalogue, selection: Selection, connections: int) -> range:
    """Of each stripe. Empty if the table is better read in one."""
    server, count = db.connection.info, selection.size // STRIPE_BYTES
    is_large = count >= _FEWEST_STRIPES and not (selection.conditions or selection.may_call)
    if not is_large or connections < 2 or server.server_version < _SCANS_RANGES:
        return range(0)
    asking = _PAGES.format(pid=server.backend_pid, wanted=connections)
    table = ("c.oid = to_regclass(", bind(selection.relation), ")")
    pages = 0
    db.flush()  # An earlier read must end before a savepoint is set.
    with suppress(DatabaseError), db.attempt():  # A shared server may hide these catalogues.
        (pages,) = db.first_row(f"SELECT {asking} AND ", *table) or (0,)
    return range(0, pages, pages // count + 1)


def read(dbs: Sequence[Catalogue], copy: str, pages: range) -> receiving.Blocks:
    """`copy` has the condition PLACE. The last stripe has no end, so `pages` is only a hint."""
    before, _, after = copy.rpartition(PLACE)

    def statement(page: int) -> str:
        end = f" AND ctid < '({page + pages.step},0)'" * (page != pages[-1])
        return f"{before}ctid >= '({page},0)'{end}{after}"

    with ExitStack() as stack:
        shares = [
            stack.enter_context(
                closing(ahead(_share(db, map(statement, pages[number :: len(dbs)]))))
            )
            for number, db in enumerate(dbs)
        ]
        is_empty = True
        for share in chain(shares, islice(cycle(shares), len(pages))):
            while block := next(share):
                is_empty = False
                yield block
    if is_empty:
        yield 0, bytearray()


def _share(db: Catalogue, statements: Iterator[str]) -> Iterator[tuple[int, bytearray] | None]:
    """None comes first, to be started by, and then after each stripe."""
    yield None
    with db.translating():
        while some := list(islice(statements, _PER_MESSAGE)):
            db.connection.send("\n;".join(some))
            for _ in some:
                yield from (each for each in receiving.blocks(db, _BLOCK_BYTES) if each[0])
                yield None
            receiving.next_status(db)
