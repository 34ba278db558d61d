"""Foreign keys from tables that the user has no rights to, which no catalogue then shows.

To prepare a DELETE, the server opens the tables that it may reach, and it counts those.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from levada_sql.database import Answer, DatabaseError, Definition, Name, Statement, Table, bind

# With such a right on all databases, the user sees every table.
SEES_ALL = """SELECT 1 FROM information_schema.user_privileges WHERE privilege_type = 'DELETE'
    AND replace(grantee, '''', '') = current_user()"""
UNCHECKED, CHECKED = "SET foreign_key_checks = 0", "SET foreign_key_checks = 1"
CHANGED = ("SHOW SESSION STATUS WHERE variable_name IN ('Handler_delete', 'Handler_update')",)
_OPENED = (
    "SHOW SESSION STATUS "
    "WHERE variable_name IN ('Table_open_cache_hits', 'Table_open_cache_misses')",
)
_KEYS = """SELECT referenced_table_name, unique_constraint_schema, table_name, constraint_schema,
    constraint_name, delete_rule FROM information_schema.referential_constraints"""
_INERT = ("NO ACTION", "RESTRICT")
Keys = Mapping[Name, Mapping[tuple[Name, str], str]]  # By parent, then child and name: the rule.


def total(answer: Answer) -> int:
    return sum(int(value) for _, value in answer.rows)


def with_hidden_keys(
    db: Any, tables: Mapping[Name, Table], known: Iterable[Definition] = ()
) -> dict[Name, Table]:
    """Those whose deletes reach more tables than the visible and the `known` keys explain."""
    if db.sees_all:
        return {}
    reached: dict[Name, int] = {}

    def count(name: Name, answers: Sequence[Answer]) -> None:
        first, second, third = (total(answers[place]) for place in (2, 4, 7))
        # Without checks, MySQL opens only the tables of triggers, which it may hide too.
        reached[name] = second - first - (1 if db.is_mariadb else third - second)

    db.later("SET @levada_checks = @@foreign_key_checks")
    for name, table in tables.items():
        # A first time may read the catalogue's own tables.
        prepare: Statement = ("PREPARE levada_probe FROM ", bind(f"DELETE FROM {table.sql}"))
        probe = [(CHECKED,), prepare, _OPENED, prepare, _OPENED, (UNCHECKED,), prepare, _OPENED]
        if not table.indirect:
            db.defer(probe, partial(count, name), _pass, is_atomic=True)
            db.later("SET foreign_key_checks = @levada_checks")
    keys = defaultdict[Name, dict[tuple[Name, str], str]](dict)
    for parent, home, child, schema, label, rule in db.rows(_KEYS):
        keys[Name(parent, home)][Name(child, schema), label] = rule
    for each in known:
        for key in each.foreign_keys:
            keys[key.parent][each.name, key.name] = key.on_delete
    found = {}
    for name, others in reached.items():
        table, full = tables[name], db.structure.full(name, tables[name])
        if db.is_mariadb and others > len(_changed(keys, full, set())):
            if table.triggers:  # Their tables count too, so this may be none.
                found[name] = evolve(table, referenced=True)
            elif others == 1 and _cascades_within(db, full, table):
                found[name] = evolve(table, parents=table.parents | {name.table}, hides=True)
            else:
                found[name] = _hiding(table)
        elif not db.is_mariadb and others and others > _opened(keys, [full]):
            found[name] = _hiding(table)
    return found


def has_trigger(db: Any, table: str, column: str) -> bool:
    """MySQL lists none without the right to make one, but opens the tables that it uses."""
    name = db.quote(column)
    prepare = ("PREPARE levada_probe FROM ", bind(f"UPDATE {table} SET {name} = {name}"))
    db.execute("SET @levada_checks = @@foreign_key_checks, foreign_key_checks = 0")
    try:
        *_, before, _, after = db.together([prepare, _OPENED, prepare, _OPENED])
        return total(after) - total(before) > 1
    except DatabaseError:  # Of a table that the user may not update, nothing can be known.
        return True
    finally:
        db.execute("SET foreign_key_checks = @levada_checks")


def _cascades_within(db: Any, name: Name, table: Table) -> bool:
    """From a user with rights to single tables, MariaDB's catalogue hides even their own keys."""
    keys = (key for each in db.structure.definitions({name: table}) for key in each.foreign_keys)
    return any(key.parent == name and key.on_delete not in _INERT for key in keys)


def _hiding(table: Table) -> Table:
    return evolve(table, referenced=True, cascades=True, hides=True)


def _changed(keys: Keys, parent: Name, found: set[Name]) -> set[Name]:
    """MariaDB opens once each table that a cascade may change."""
    for (child, _), rule in keys[parent].items():
        if rule not in _INERT and child not in found:
            found.add(child)
            _changed(keys, child, found)
    return found


def _opened(keys: Keys, path: Sequence[Name]) -> float:
    """MySQL opens a table for each key, and more to set one to null."""
    return sum(
        1
        if rule in _INERT
        else 1 + _opened(keys, [*path, child])
        if rule == "CASCADE"
        else math.inf
        for (child, _), rule in keys[path[-1]].items()
        if child not in path
    )


def _pass(_: object) -> None:
    """One who may not delete is told so by the load."""
