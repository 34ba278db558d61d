"""Keeps the next row without an id from getting one that a load has used."""

from collections import Counter
from collections.abc import Callable, Sequence

from levada_sql.database import Column, Database, Table


def advance(
    db: Database,
    table: Table,
    columns: Sequence[Column],
    counts: Counter[str],
    warn: Callable[[str], None],
) -> None:
    for column in columns if counts["rows"] else ():
        is_number = column.kind in ("integer", "decimal")
        if column.numbering and is_number and not db.advance(table, column):
            warn(
                f"The sequence {column.numbering.sql} could not be moved past the ids in "
                f"{table.sql}, so the next insert may fail. Have its owner restart it."
            )
