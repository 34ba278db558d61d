"""A replace of tables that point to each other, from a source that has the same foreign keys.

Swapping them key by key would trip over rows that are about to go, such as one that still holds a
unique value. So all are emptied first, and then filled like new ones.
"""

from collections.abc import Mapping

from attrs import evolve

from levada.errors import LevadaError
from levada_sql.database import Database, Definition, Name, Table
from levada_sql.load.cloning import Source
from levada_sql.load.survey import Survey


class Refilling:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._emptied: dict[Name, tuple[Name, int]] | None = None
        self._filled: set[Name] = set()
        self._parents: set[Name] = set()
        self.new: set[Name] = set()  # Tables that come first, before any other is touched.

    def before(self, db: Database, name: Name, survey: Survey) -> int:
        """Before each table's load: the number of its rows that have been deleted for it."""
        if name in self.new:
            return 0
        if self._emptied is None:
            self._emptied = self._begin(db, survey) if db.writes and db.structure.builds else {}
        self._filled.add(name)
        full, rows = self._emptied.get(name, (None, 0))
        if self._emptied:
            db.structure.before_rows(full)
        return rows

    def described(self, name: Name, table: Table) -> Table:
        """MariaDB tells a user with rights to single tables only of the keys in those."""
        return evolve(table, referenced=True) if name in self._parents else table

    def _begin(self, db: Database, survey: Survey) -> dict[Name, tuple[Name, int]]:
        given = {
            name: of
            for source in self._sources.values()
            if (of := source.origin.definition) and (of.foreign_keys or of.children)
            if source.is_replaced and source.origin.is_whole
            if (name := source.target(db)) not in self.new
        }
        if len(self._sources) < 2 and not any(of.name in of.children for of in given.values()):
            return {}
        if not given:
            return {}
        db.claim_all(list(given))
        found = _emptied(db, given, db.describe_all(list(given)), self._parents)
        if found:
            survey.forget()
        return found

    def finish(self, db: Database) -> None:
        if unfilled := (self._emptied or {}).keys() - self._filled:
            raise LevadaError(f"{unfilled.pop()} was to be replaced, and got no load.")
        if self._emptied:
            db.structure.refilled()


def _emptied(
    db: Database, given: Mapping[Name, Definition], tables: Mapping[Name, Table], parents: set[Name]
) -> dict[Name, tuple[Name, int]]:
    """For each table that it has emptied: its full name, and the number of rows that it had.

    `parents` gains those that another table points to.
    """
    names = {
        db.structure.full(name, table): name
        for name, table in tables.items()
        if not (table.triggers or table.policies or table.indirect)
    }
    asked = {full: tables[name] for full, name in names.items()}
    found = {each.name: each for each in db.structure.definitions(asked)} if asked else {}
    parents.update(names[full] for full, of in found.items() if of.children - {full})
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
