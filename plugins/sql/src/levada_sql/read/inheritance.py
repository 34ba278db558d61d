"""A table shows the rows of its heirs too. Each is read once, with its nearest listed table."""

from collections.abc import Mapping, Sequence

from levada_sql.database import Name, Selection, Snapshot, Table

Found = Mapping[str, tuple[Name, Table]]  # By the name under which each is listed.


def listed(found: Found) -> dict[str, list[str]]:
    """For each table, the others that are its heirs."""
    given = {Name(name.table, table.home): each for each, (name, table) in found.items()}
    return {
        each: [given[heir] for heir in table.heirs if heir in given]
        for each, (_, table) in found.items()
    }


def read_apart(found: Found, heirs: Sequence[str]) -> list[str]:
    """The full names of these and of their own heirs."""
    return [
        str(each)
        for name, table in map(found.__getitem__, heirs)
        for each in (Name(name.table, table.home), *table.heirs)
    ]


def selection(snapshot: Snapshot, table: Table, apart: Sequence[str]) -> Selection:
    heirs = [heir for heir in table.heirs if str(heir) in apart]
    if heirs and len(heirs) == len(table.heirs):
        return Selection(table.columns, f"ONLY {table.sql}")
    return Selection(
        table.columns, table.sql, conditions=[snapshot.without(heirs)] if heirs else ()
    )
