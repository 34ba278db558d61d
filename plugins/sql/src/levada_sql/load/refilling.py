"""A replace of tables that point to each other, from a source that has the same foreign keys.

Swapping them key by key would trip over rows that are about to go, such as one that still holds a
unique value. So all are emptied first, and then filled like new ones.
"""

from collections.abc import Mapping

from levada_sql.database import Database, Definition, Name
from levada_sql.load.cloning import Source
from levada_sql.load.survey import Survey


class Refilling:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._emptied: dict[Name, tuple[Name, int]] | None = None

    def before(self, db: Database, name: Name, survey: Survey) -> int:
        """Before each table's load: the number of its rows that have been deleted for it."""
        if self._emptied is None:
            self._emptied = _empty_linked(db, self._sources) if db.writes else {}
            if self._emptied:
                survey.forget()
        full, rows = self._emptied.get(name, (None, 0))
        if self._emptied:
            db.structure.before_rows(full)
        return rows

    def finish(self, db: Database) -> None:
        if self._emptied:
            db.structure.refilled()


def _empty_linked(db: Database, sources: Mapping[str, Source]) -> dict[Name, tuple[Name, int]]:
    """For each table that it has emptied: its full name, and the number of rows that it had."""
    given = {
        source.target(db): of
        for source in sources.values()
        if source.is_replaced and source.origin.is_whole and (of := source.origin.definition)
        if of.foreign_keys or of.children
    }
    if not (db.structure.builds and any(of.foreign_keys for of in given.values())):
        return {}
    db.claim_all(list(given))
    tables = db.describe_all(list(given))
    # Where ALTER commits, it runs beside the load, and would wait for this delete.
    if not db.atomic_ddl and any(
        {c.name.lower() for c in given[name].table.columns} - {c.name.lower() for c in t.columns}
        for name, t in tables.items()
    ):
        return {}
    names = {
        db.structure.full(name, table): name
        for name, table in tables.items()
        if not (table.triggers or table.policies or table.indirect)
    }
    asked = {full: tables[name] for full, name in names.items()}
    found = {each.name: each for each in db.structure.definitions(asked)} if asked else {}
    sources_of = {full: given[name] for full, name in names.items()}
    chosen = {full: found[full] for full in names if full in found}

    def is_closed(of: Definition) -> bool:
        """Whether all that points to it is emptied too, and its source vouches for its rows."""
        own = sources_of[of.name].foreign_keys
        known = {(key.parent, *map(str.lower, key.columns)) for key in own}
        return of.children <= chosen.keys() and all(
            (sources_of[key.parent].name, *map(str.lower, key.columns)) in known
            for key in of.foreign_keys
            if key.parent in chosen
        )

    while unclosed := [full for full, of in chosen.items() if not is_closed(of)]:
        for full in unclosed:
            del chosen[full]
    if not any(of.children for of in chosen.values()):
        return {}
    counts = db.structure.empty(list(chosen.values()))
    return {names[full]: (full, rows) for full, rows in zip(chosen, counts or (), strict=False)}
