"""Which tables the patterns of `tables` stand for, in which order, and what they pass over."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from graphlib import CycleError, TopologicalSorter

from levada_sql.database import OWN_PREFIX, Database, Entry, Name, some_of
from levada_sql.read.inheritance import Found


class Listing:
    def __init__(self, db: Database, schema: str | None, patterns: Sequence[str]) -> None:
        self._db, self._schema = db, schema
        self._patterns = [each for each in patterns if "*" in each]
        everywhere = any("." in pattern for pattern in self._patterns)
        ask = partial(db.structure.contents, schema, everywhere)
        found = db.recall(("contents", schema, everywhere), ask) if self._patterns else ()
        self._entries = [entry for entry in found if not entry.name.startswith(OWN_PREFIX)]

    @property
    def known(self) -> list[str]:
        return [_given(entry) for entry in self._entries if entry.kind == "table"]

    def matching(self, pattern: str, excluded: Sequence[str]) -> Iterator[tuple[str, Name]]:
        """Each with the name that its records go under, which is bare in the home schema."""
        for entry in self._entries if "*" in pattern else ():
            if (
                entry.kind == "table"
                and _matches(entry, [pattern])
                and not _matches(entry, excluded)
            ):
                name = Name(entry.name, self._schema)
                is_clear = entry.is_home and self._db.locate(entry.name, self._schema) == name
                yield _given(entry), name if is_clear else Name(entry.name, entry.schema)

    def passed_over(self, names: Container[str], excluded: Sequence[str]) -> Iterator[str]:
        """A note for each kind of thing that the patterns would take, were it a table here."""
        left = defaultdict[str, list[str]](list)
        for entry in self._entries:
            if _given(entry) in names or _matches(entry, excluded):
                continue
            if _matches(entry, self._patterns):
                left[entry.kind].append(_given(entry))
            elif entry.kind == "table" and "*" in self._patterns:
                left["schema"] += [entry.schema] * (entry.schema not in left["schema"])
        hints = {
            "schema": ' `tables: "*.*"` reads them all.',
            "view": " Name one in `tables` for its rows.",
        }
        for kind, some in left.items():
            yield f"Left behind ({kind}): {some_of(some)}.{hints.get(kind, '')}"


def _given(entry: Entry) -> str:
    return entry.name if entry.is_home else f"{entry.schema}.{entry.name}"


def is_like(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _matches(entry: Entry, patterns: Sequence[str]) -> bool:
    """Only a pattern with a dot looks beyond the home schema."""
    return any(
        (entry.is_home and is_like(entry.name, pattern))
        or ("." in pattern and is_like(f"{entry.schema}.{entry.name}", pattern))
        for pattern in patterns
    )


def parents_first(found: Found, heirs: Mapping[str, Sequence[str]]) -> list[str]:
    """So that the rows that a foreign key points to are loaded before it."""
    namesakes = defaultdict[str, dict[str | None, str]](dict)
    for given, (name, _) in found.items():
        namesakes[name.table.lower()][name.schema] = given
    before: dict[str, list[str]] = {given: [] for given in found}
    for given, (name, table) in found.items():
        for each in (namesakes[parent.lower()] for parent in sorted(table.parents)):
            near = each.get(name.schema, given)
            before[given] += [near] if near != given else [p for p in each.values() if p != given]
        for heir in heirs[given]:  # Replacing its parent may empty it.
            before[heir].append(given)
    while True:
        order = TopologicalSorter[str](dict.fromkeys(found, ()))
        for given, parents in before.items():
            order.add(given, *parents)
        try:
            return list(order.static_order())
        except CycleError as ring:
            parent, child = ring.args[1][:2]
            before[child].remove(parent)
