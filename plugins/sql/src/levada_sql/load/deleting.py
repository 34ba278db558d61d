"""The deletes of a replace: that they take effect, and what else they take."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from levada.errors import LevadaError
from levada_sql.database import ROW, Database, DatabaseError, Dependent, Name, Refused, Table
from levada_sql.load.session import Step

_DEEPEST = 15  # Links in a cascade, as in MySQL. It ends the walk round rows that form a ring.


def _counted(db: Database, table: Table, condition: str) -> int:
    return db.count(f"{table.own} AS t WHERE {condition or '1 = 1'}")


def statement(db: Database, table: Table, condition: str) -> str:
    return db.delete_from(table.own, condition) if condition else f"DELETE FROM {table.own}"


def is_plain(name: Name, table: Table, condition: str) -> bool:
    """Whether the statement alone will do, as nothing can keep a row or take another."""
    is_tree = bool(condition) and name.table in table.parents
    return not (is_tree or table.cascades or table.triggers or table.policies)


def delete(
    db: Database, name: Name, table: Table, condition: str, warn: Callable[[str], None]
) -> int:
    """In `condition`, the table is `t`. Returns the number of rows."""
    warnings = list(cascades(db, name, table, condition))
    links = db.dependents(name) if condition and name.table in table.parents else ()
    staying = [
        f"NOT ({condition}) AND t.{db.quote(pairs[0][0])} IS NOT NULL"
        for child, pairs, _ in links
        if child.table == name.table
    ]
    before = sum(_counted(db, table, each) for each in staying)
    deleted = db.execute(statement(db, table, condition))
    if lost := before - sum(_counted(db, table, each) for each in staying):
        raise Refused(
            db.address,
            f"deleting rows of {name} would cascade to {lost:,} of its own rows that should stay. "
            "Replace those too, or use upsert.",
        )
    if (table.triggers or table.policies) and (left := _counted(db, table, condition)):
        raise LevadaError(
            f"a policy, rule or trigger kept {left:,} rows of {name} from being deleted, so they "
            "cannot be replaced. Allow this user to delete them, or use upsert."
        )
    for message in warnings:
        warn(message)
    return deleted


def require_visible(
    db: Database, name: Name, table: Table, conditions: Sequence[str], inserted: int
) -> None:
    """Rows that the session cannot see would stay beside those of its next replace."""
    if not (table.policies or table.indirect):
        return
    if (hidden := inserted - sum(_counted(db, table, each) for each in conditions)) > 0:
        raise LevadaError(
            f"{name} does not show this user {hidden:,} of the rows that it has taken, so no "
            "replace could delete them. Load as a user who sees them, or use append."
        )


def account_for(name: Name, table: Table, dropped: int, replaces: bool) -> None:
    """Raise unless the table may rightly lack so many of the rows that it was sent."""
    if not table.triggers:
        raise LevadaError(f"{name} did not confirm {dropped:,} of its rows, and gave no reason.")
    if table.only and replaces:
        raise LevadaError(
            f"a trigger on {name} dropped {dropped:,} rows, or sent them to its child tables, "
            "whose rows a replace leaves. Use append, with a DELETE in `before_sql`."
        )


def cascades(db: Database, name: Name, table: Table, condition: str) -> Iterator[str]:
    """What a delete would do to other rows, by way of foreign keys."""
    may_cascade = table.cascades or (table.hides and condition)
    if not (may_cascade and _counted(db, table, condition)):
        return
    try:
        with db.attempt():
            if table.hides:
                raise DatabaseError("this user cannot see a foreign key that points to it.")
            if not db.dependents(name):
                raise DatabaseError("they are not known.")
            found = list(_followed(db, name, f"{table.own} AS t WHERE {condition or '1 = 1'}", 1))
    except DatabaseError as error:
        raise LevadaError(
            f"deleting rows of {name} would cascade to rows that cannot be counted: {error} "
            "Use upsert, or delete them in `before_sql`."
        ) from error
    for child, deletes in dict.fromkeys(each[:2] for each in found):
        counts = [each.rows for each in found if each[:2] == (child, deletes)]
        effect = "deletes" if deletes else "resets the foreign key of"
        effect += " up to" * (len(counts) > 1)  # Two ways may lead to one row.
        yield f"Deleting from {name} also {effect} {sum(counts):,} rows of {child}, by a cascade."


def refuse_cascade(step: Step, name: Name) -> None:
    """For a replace that cannot go key by key."""
    session, db = step.session, step.session.db
    cure = "upsert, or replace the whole table with records that hold its primary key"
    if not db.temporary_tables:
        cure = "`mode: mirror`, or replace those tables too, later in the same step"
        own = (e for (at, _), e in session.survey.expected.items() if at == step.context.step)
        later = {each.target(db) for each in own if each.runs_alone}
        if (children := reached(db, name)) and children.keys() <= later - session.filled.keys():
            return
    raise LevadaError(f"deleting the rows of {name} would cascade to other tables. Use {cure}.")


def reached(db: Database, name: Name) -> dict[Name, Dependent]:
    """The other tables that a cascade from this one may change, each with its key."""
    found, parents = dict[Name, Dependent](), [name]
    for parent in parents:
        for link in db.dependents(parent):
            if link.child != name and link.child not in found:
                found[link.child] = link
                parents += [link.child] * link.deletes
    return found


def counting_cascades(
    db: Database, name: Name, delete: Callable[[], None], warn: Callable[[str], None]
) -> None:
    """For deletes that no one condition describes."""
    pointing = {
        child: f"{db.qualified(child)} WHERE {db.quote(link.pairs[0][0])} IS NOT NULL"
        for child, link in reached(db, name).items()
    }
    before = {child: db.count(rows) for child, rows in pointing.items()}
    delete()
    for child, rows in pointing.items():
        if (lost := before[child] - db.count(rows)) > 0:
            warn(f"Deleting from {name} also changes {lost:,} rows of {child}, by a cascade.")


def guard_cascade(db: Database, name: Name, table: Table, condition: str) -> Callable[[], None]:
    """Before a delete. What it returns raises if a parent of the rows that it took is back."""
    noted = []
    for link in list(_followed(db, name, f"{table.own} AS t WHERE {condition}", 1)):
        parent, (own, theirs) = db.describe(link.parent), zip(*link.pairs, strict=True)
        assert parent
        columns = [column for each in theirs for column in parent.columns if column.name == each]
        stage, names = db.create_stage(columns, ()), db.names(columns)
        db.execute(
            f"INSERT INTO {stage} ({names}, {ROW}) SELECT {', '.join(map(db.quote, own))}, "
            f"row_number() OVER () FROM {link.pointing}"
        )
        noted.append((link, f"{parent.sql} WHERE ({names}) IN (SELECT {names} FROM {stage})"))

    def check() -> None:
        for link, returned in noted:
            if db.count(returned):
                raise LevadaError(
                    f"a row of {name} has to go first, as another takes its unique value, and its "
                    f"cascade takes rows of {link.child} that the source may still have. "
                    "`--full-refresh` brings them back in the same transaction."
                )

    return check


class _Link(NamedTuple):
    child: Name
    deletes: bool
    rows: int
    pointing: str  # Those rows, as they follow FROM.
    parent: Name
    pairs: Sequence[tuple[str, str]]


def _followed(db: Database, name: Name, rows: str, depth: int) -> Iterator[_Link]:
    for child, pairs, deletes in db.dependents(name) if depth <= _DEEPEST else ():
        if (
            depth == 1
            and child.table == name.table
            and child.schema == (name.schema or child.schema)
        ):
            continue  # `delete` lets it take no other row of its own table.
        own, theirs = (", ".join(map(db.quote, side)) for side in zip(*pairs, strict=True))
        pointing = f"{db.qualified(child)} WHERE ({own}) IN (SELECT {theirs} FROM {rows})"
        if count := db.count(pointing):
            yield _Link(child, deletes, count, pointing, name, pairs)
            if deletes:
                yield from _followed(db, child, pointing, depth + 1)
