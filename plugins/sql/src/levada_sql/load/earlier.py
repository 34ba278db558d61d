"""What a table's state and rows tell of the loads before this one."""

from collections.abc import Sequence

from levada.contract import Stream
from levada_sql.database import Table
from levada_sql.load.session import Step
from levada_sql.load.state import COLUMNS, State
from levada_toolkit.deletes import deletes_of
from levada_toolkit.nesting import Nesting


def _written(step: Step, state: State, keys: Sequence[str]) -> dict[str, str]:
    return {f: column for key in keys for f, column in (step.recalled(state, key) or {}).items()}


def columns(step: Step, state: State, stream: Stream) -> dict[str, str]:
    """By field, those that the job has written, or a mirror whose place it may take."""
    others = deletes.forerunners if (deletes := deletes_of(stream)) else ()
    return _written(step, state, [COLUMNS + job for job in (*others, step.context.job)])


def find_objects(step: Step, state: State, table: Table, nesting: Nesting) -> None:
    """Where the state lists the columns that were written, and not which were parts of objects.

    Such loads set the columns of one shape to null for a record of the other.
    """
    db, names = step.session.db, {column.name.casefold(): column.name for column in table.columns}
    for parent, parts in nesting.untraced(names.values()).items():
        keys = []
        with step.optional():
            keys = state.keys(COLUMNS)
        if not {*parts} <= {*_written(step, state, keys).values()}:
            continue
        if parent in names:
            filled = " OR ".join(f"{db.quote(part)} IS NOT NULL" for part in parts)
            both = f"{db.quote(names[parent])} IS NOT NULL AND ({filled})"
            if db.count(f"{table.sql} WHERE {both}"):
                continue
        nesting.add_object(parent)
