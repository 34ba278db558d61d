"""An upsert of a few rows as one statement, which can wait to travel with other tables."""

from collections.abc import Callable, Sequence

from levada_sql.database import Answer, Database, Merge
from levada_sql.load.transfer import Piece


def defer(
    db: Database,
    merge: Merge,
    pieces: Sequence[Piece],
    is_new: bool,
    count: Callable[[int, int], None],
    usual_way: Callable[[], None],
) -> bool:
    """False if it cannot. `count` gets the rows written and inserted.

    A repeated key fails the statement like any refused row, and all then go the usual way.
    """
    if len(pieces) != 1 or pieces[0].misfits:
        return False
    table, rows, arrays = merge.table, len(pieces[0].rows), pieces[0].arrays[: len(merge.columns)]
    given = {column.name for column in (*merge.keys, *merge.changing)}
    # The server makes up a whole row even to update one, which would use up a sequence or fail.
    is_whole = all(column.nullable or column.name in given for column in table.columns)
    is_unique = frozenset(key.name for key in merge.keys) in table.uniques
    is_plain = merge.changing and not (merge.absent or any(key.folds for key in merge.keys))
    if is_new:
        statements = db.insertion(table.sql, merge.columns, arrays)
    else:
        statements = db.upsertion(merge, arrays) if is_whole and is_unique and is_plain else ()

    def done(answers: Sequence[Answer]) -> None:
        count(rows, answers[0].changed if is_new else rows - int(answers[0].rows[0][0]))

    if statements:
        db.defer(statements, done, lambda _: usual_way())
    return bool(statements)
