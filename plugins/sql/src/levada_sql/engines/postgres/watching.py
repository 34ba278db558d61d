"""Counts the rows of a load that triggers and rules delete again. It needs no particular driver."""

from typing import NamedTuple

from levada.errors import LevadaError
from levada_sql.database import Database, Lost, Table, bind

# Of a transaction id of 32 bits, which is at most 2^31 away from the present.
STATUS = """txid_status(txid_snapshot_xmax(txid_current_snapshot()) - 2147483648
    + (({}::text::int8 - txid_snapshot_xmax(txid_current_snapshot()) + 2147483648) & 4294967295))"""
# The table `c`, and those under it if it is a view. Then each with its partitions and children.
BENEATH = """WITH RECURSIVE based(top) AS (SELECT c.oid UNION SELECT refobjid FROM based
        JOIN pg_rewrite r ON ev_class = top AND ev_type = '1'
        JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
            AND refclassid = 'pg_class'::regclass),
    beneath(top, part) AS (SELECT top, top FROM based
        UNION SELECT top, inhrelid FROM beneath JOIN pg_inherits ON inhparent = part)"""
_TALLIES = f"""SELECT top::regclass::text, top = c.oid, tally.* FROM pg_class c, LATERAL ({BENEATH}
    SELECT top, sum(pg_stat_get_xact_tuples_inserted(part) + pg_stat_get_xact_tuples_updated(part)),
        sum(pg_stat_get_xact_tuples_deleted(part)), has_table_privilege(top, 'SELECT')
            AND has_schema_privilege(t.relnamespace, 'USAGE')
            AND (NOT row_security_active(top)
                OR EXISTS (SELECT FROM pg_policy WHERE polrelid = top AND polcmd IN ('r', '*'))),
        txid_current_if_assigned() IS NOT NULL
    FROM beneath JOIN pg_class t ON t.oid = top WHERE relkind IN ('r', 'p')
    GROUP BY top, t.relnamespace HAVING bool_or(t.relhasrules
        OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = part AND NOT tgisinternal))
    ) AS tally WHERE c.oid = CAST("""
# Of the transactions in progress, only this one's rows are visible. They have no age.
_OWN = f"CASE WHEN age(xmin) <= 0 THEN {STATUS.format('xmin')} = 'in progress' END"


class _Tally(NamedTuple):
    """The server's counts, which include rows that were rolled back."""

    written: int
    deleted: int
    is_visible: bool
    has_begun: bool


def _tallies(db: Database, table: Table) -> dict[str, _Tally]:
    found = db.rows(_TALLIES, bind(table.sql), " AS text)::regclass")
    return {table.own if is_own else name: _Tally(*rest) for name, is_own, _, *rest in found}


def _own_rows(db: Database, table: str) -> int:
    return db.count(f"{table} WHERE {_OWN}")


def watch(db: Database, table: Table) -> Lost:
    before = _tallies(db, table)
    earlier = {
        name: _own_rows(db, name)
        for name, tally in before.items()
        if tally.written and tally.has_begun and tally.is_visible
    }

    def lost_by(name: str, tally: _Tally, written: int) -> int:
        deleted = int(tally.deleted - before[name].deleted)
        if not deleted or (written and tally.written == before[name].written):
            return 0
        if tally.is_visible:
            lacking = written + earlier.get(name, 0) - _own_rows(db, name)
            if lacking <= deleted:  # Or else some are hidden, and so may be all of them.
                return max(lacking, 0)
            if not db.rows("SELECT row_security_active(", bind(name.removeprefix("ONLY ")), ")")[0][
                0
            ]:
                return deleted  # The view has sent the others elsewhere.
        raise LevadaError(
            f"a trigger deleted {deleted:,} rows of {name}, and this user cannot see whether they "
            "were those of the load. Load as a user who may select them."
        )

    def lost(written: int) -> int:
        tallies = _tallies(db, table).items()
        return max((lost_by(*each, written) for each in tallies if each[0] in before), default=0)

    return lost
