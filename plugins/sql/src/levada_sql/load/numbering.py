"""Keeps the next row without an id from getting one that a load has used."""

from collections import Counter
from collections.abc import Sequence

from levada.errors import LevadaError
from levada_sql.database import Column, Database, Table


def advance(db: Database, table: Table, columns: Sequence[Column], counts: Counter[str]) -> None:
    for column in columns if counts["rows"] else ():
        is_number = column.kind in ("integer", "decimal")
        is_behind = column.numbering and is_number and not db.advance(table, column)
        if column.numbering and is_behind and counts["inserted"]:
            raise LevadaError(
                f"the sequence {column.numbering.sql} could not be moved past the ids in "
                f"{table.sql}, so the next insert might fail. Let this user read and update it, "
                f'leave out "{column.name}" with `exclude`, or set `move_sequences: false`.'
            )
