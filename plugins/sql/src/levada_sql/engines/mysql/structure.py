"""Reads and makes the indexes, constraints and defaults of MySQL and MariaDB."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from levada.errors import LevadaError
from levada_sql.database import (
    Column,
    DatabaseError,
    Definition,
    Entry,
    ForeignKey,
    Index,
    Leave,
    Name,
    Statement,
    Structure,
    Table,
    bind,
    column_named,
    ddl,
    listed,
    pointing_ahead,
)
from levada_sql.engines.mysql import hidden, types
from levada_sql.engines.mysql.hidden import CHECKED, UNCHECKED

_SYSTEM = "'mysql', 'sys', 'information_schema', 'performance_schema'"
_HELD = {
    "tables": "IF(table_type IN ('VIEW', 'SEQUENCE', 'SYSTEM VIEW'), lower(table_type), 'table')",
    "routines": "lower(routine_type)",
    "events": "'event'",
}
_RELATED = {
    "children": "SELECT unique_constraint_schema, referenced_table_name, table_name, "
    "constraint_schema FROM information_schema.referential_constraints "
    "WHERE unique_constraint_schema IN (",
    "triggers": "SELECT event_object_schema, event_object_table, trigger_name "
    "FROM information_schema.triggers WHERE event_object_schema IN (",
}
# These decide how SHOW CREATE TABLE is worded.
_PLAINLY = "SET @levada_mode = @@sql_mode, sql_mode = '', sql_quote_show_create = 1"
_AFTER_DEFAULT = {"COMMENT", "CHECK", "INVISIBLE", "AUTO_INCREMENT", "WITH", "WITHOUT"}
_RULE = "ON {} (RESTRICT|CASCADE|SET NULL|SET DEFAULT|NO ACTION)"
_KEY_BYTES = 3072  # MySQL 9.7 crashes as it checks a foreign key that needs more.
Change = tuple[str, str, str]  # Its kind, its label and its clause in an ALTER TABLE.


class MySqlStructure(Structure):
    builds = marks = match_types = True
    _unchecked: Sequence[tuple[Definition, ForeignKey]] = ()

    def contents(self, schema: str | None, everywhere: bool) -> Sequence[Entry]:
        home = bind(schema) if schema else "database()"
        queries: list[Statement] = []
        for view, kind in _HELD.items():
            place, name = f"{view[:-1]}_schema", f"{view[:-1]}_name"
            others = f" OR {place} NOT IN ({_SYSTEM})" * everywhere
            what = (f"SELECT {kind}, {place}, {name}, {place} <=> ", home)
            where = (f" FROM information_schema.{view} WHERE {place} = ", home, others)
            queries.append((*what, *where, " ORDER BY 4 DESC, 2, 3"))
        answers = self.db.together(queries)
        return [
            Entry(*row)._replace(is_home=row[3] == "1") for each in answers for row in each.rows
        ]

    def full(self, name: Name, table: Table) -> Name:
        return Name(name.table, name.schema or self.db.address.database)

    def definitions(self, tables: Mapping[Name, Table]) -> Iterable[Definition]:
        db, creations, related = self.db, dict[Name, str](), defaultdict[Any, Any](list)

        def shown(name: Name, answers: Any) -> None:
            creations[name] = answers[0].rows[0][1]

        db.later(_PLAINLY)
        for name, table in tables.items():  # One who may read only some columns is refused.
            show = (f"SHOW CREATE TABLE {table.sql}",)
            db.defer([show], partial(shown, name), lambda _: None, is_atomic=True)
        db.later("SET sql_mode = @levada_mode")
        schemas = listed({name.schema for name in tables})
        answers = db.together([(query, *schemas, ")") for query in _RELATED.values()])
        for what, answer in zip(_RELATED, answers, strict=True):
            for schema, table, *rest in answer.rows:
                related[what, Name(table, schema)].append(rest)
        made = (each for each in creations.items() if each[1].startswith("CREATE TABLE"))
        found = [_parsed(name, tables[name], creation) for name, creation in made]
        for each in found:  # MariaDB lists none for a user with rights to single tables.
            for key in each.foreign_keys:
                related["children", key.parent].append((each.name.table, each.name.schema))
        for each in found:
            children = frozenset(Name(*child) for child in related["children", each.name])
            triggers = [("trigger", trigger) for (trigger,) in related["triggers", each.name]]
            yield evolve(each, children=children, others=[*each.others, *triggers])

    def shaped(self, table: Table, definition: Definition) -> Table:
        """Either of these would have the table copied, were it added later."""
        if definition.engine != types.SCHEME:
            is_linked = definition.foreign_keys or definition.children
            return evolve(table, columns=list(map(_shorter, table.columns))) if is_linked else table
        every = "SELECT collation_name FROM information_schema.collations"
        wanted = {c.name: c.collation for c in definition.table.columns}
        known = self.db.recall("collations", lambda: {n for (n,) in self.db.rows(every)})
        columns = [
            evolve(c, collation=own, folds=types.column_of("", c.declared, own).folds)
            if c.collation and (own := wanted.get(c.name)) in known and c.base != "json"
            else c
            for c in table.columns
        ]
        clauses = {
            c.name: " AUTO_INCREMENT" for c in table.primary[:1] if c.name in definition.identities
        }
        return evolve(table, columns=columns, clauses=clauses)

    def can_build_now(self, definitions: Sequence[Definition]) -> bool:
        """An ALTER would commit the rows of tables that others can see."""
        return not self.db.changed

    def taken_names(self, schemas: Sequence[str | None]) -> Iterable[tuple[str | None, str]]:
        query = "SELECT constraint_name FROM information_schema.table_constraints"
        kinds = " AND constraint_type IN ('FOREIGN KEY', 'CHECK')"
        about = (self.db.about(Name("", schema), "constraint_schema") for schema in schemas)
        answers = self.db.together([(query, *where, kinds) for where in about])
        return [(s, name) for s, got in zip(schemas, answers, strict=True) for (name,) in got.rows]

    def build(self, definitions: Sequence[Definition], leave: Leave) -> None:
        db = self.db
        self.note_names(definitions)
        for each in definitions:
            self._alter(
                each, [*self._changes(each), *_unmarking(each) * (not each.foreign_keys)], leave
            )
        links = [(each, key) for each in definitions for key in each.foreign_keys]
        tables = {each.name: each.table for each in definitions}
        tables |= db.describe_all(list({key.parent for _, key in links} - tables.keys()))
        changes = defaultdict[Name, list[Change]](list)
        for (each, key), wrong in zip(links, self._orphans(links), strict=True):
            sides = (each.table, key.columns), (tables[key.parent], key.targets)
            if not db.is_mariadb and any(_fills_key(*side) for side in sides):
                wrong = "its columns are too long for a key."
            if wrong:
                leave("foreign key", each.name, key.label, wrong)
                continue
            name = self.free_name(each.name, key.name, [*key.columns, "fkey"])
            link = self.references(key._replace(timing=""), db.current(key.parent))
            changes[each.name].append(("foreign key", key.label, f"ADD CONSTRAINT {name} {link}"))
        for each in definitions:
            changes[each.name] += _unmarking(each) * bool(each.foreign_keys)
        if links:
            if db.undo:
                db.undo.append(UNCHECKED)  # So that they can be dropped in any order.
            db.later(UNCHECKED)  # To check the rows, the server would copy the table.
            for each in definitions:
                self._alter(each, changes[each.name], leave)
            db.later(CHECKED)

    def _orphans(self, links: Sequence[tuple[Definition, ForeignKey]]) -> list[str]:
        current = self.db.current
        return self.orphans([(current(of.name), key, current(key.parent)) for of, key in links])

    def _alter(self, of: Definition, changes: Sequence[Change], leave: Leave) -> None:
        """All at once, or else one by one."""

        def recover(error: DatabaseError) -> None:
            if len(changes) == 1:
                leave(changes[0][0], of.name, changes[0][1], error)
            for change in changes if len(changes) > 1 else ():
                self._alter(of, [change], leave)

        if changes:
            clauses = ", ".join(clause for *_, clause in changes)
            statement = (f"ALTER TABLE {self.db.current(of.name)} {clauses}",)
            self.db.defer([statement], recover=recover, is_atomic=True)

    def _changes(self, of: Definition) -> Iterator[Change]:
        db, names = self.db, set[str]()
        for index in of.indexes:
            name = db.legal(index.name) if index.name.casefold() not in names else ""
            names.add(name.casefold())
            parts = []
            for column in (column_named(of.table, part) for part in index.columns):
                is_long = types.is_long_key([column_named(of.table, p) for p in index.columns])
                prefix = types.index_prefix(column, len(index.columns)) * is_long
                parts.append(
                    db.quote(column.name) + prefix + " DESC" * (column.name in index.descending)
                )
            own = index.own or f"{'UNIQUE ' * index.is_unique}KEY ({', '.join(parts)})"
            yield (
                "index",
                index.label,
                "ADD " + own.replace("KEY", f"KEY {name and db.quote(name)}", 1),
            )
        for column in of.table.columns:
            if default := of.defaults.get(column.name):
                yield "default", column.name, f"MODIFY {db.definition(column)} DEFAULT {default}"
            if column.name in of.identities and column.name not in of.table.clauses:
                yield "identity", column.name, f"MODIFY {db.definition(column)} AUTO_INCREMENT"
        for name, following in of.identities.items():
            yield "identity", name, f"AUTO_INCREMENT = {following}"
        for name, check in of.checks:
            free = (
                db.quote(name) if name and db.is_mariadb else self.free_name(of.name, name, ["chk"])
            )
            yield "check", name or check, f"ADD CONSTRAINT {free} {check}"

    def empty(self, definitions: Sequence[Definition]) -> Sequence[int] | None:
        """InnoDB checks row by row, so a table that points to itself has to wait too."""
        db = self.db
        deletes = [(f"DELETE FROM {each.table.sql}",) for each in definitions]
        db.changed = True
        if not (db.sees_all or self._reaches_no_others(definitions)):
            return None
        answers = db.together([(UNCHECKED,), *deletes])
        late = {each.name for each, _ in pointing_ahead(definitions)}
        links = [(each, key) for each in definitions for key in each.foreign_keys]
        late |= {each.name for each, key in links if key.parent == each.name}
        self._unchecked = [(each, key) for each, key in links if each.name in late]
        return [answer.changed for answer in answers[1:]]

    def _reaches_no_others(self, definitions: Sequence[Definition]) -> bool:
        """Only the server can check a hidden foreign key. What it does for that is undone."""
        db, ahead = self.db, pointing_ahead(definitions)
        if hidden.with_hidden_keys(
            db, {each.name: each.table for each in definitions}, definitions
        ):
            return False
        ahead += [
            (of, key) for of in definitions for key in of.foreign_keys if key.parent == of.name
        ]
        trial = [
            (f"UPDATE {of.table.sql} SET {db.quote(name)} = NULL",)
            for of, key in ahead
            for name in key.columns
            if column_named(of.table, name).nullable
        ]
        deletes = [(f"DELETE FROM {each.table.sql}",) for each in reversed(definitions)]
        db.later("SAVEPOINT levada_trial")
        try:
            answers = db.together([*trial, hidden.CHANGED, *deletes, hidden.CHANGED])
        except DatabaseError:
            return False
        finally:
            db.execute("ROLLBACK TO levada_trial")
        before, *deleted, after = answers[len(trial) :]
        return hidden.total(after) - hidden.total(before) <= sum(each.changed for each in deleted)

    def before_rows(self, name: Name | None) -> None:
        is_waiting = any(each.name == name for each, _ in self._unchecked)
        self.db.later(UNCHECKED if is_waiting else CHECKED)

    def refilled(self) -> None:
        links, self._unchecked = self._unchecked, ()
        self.db.later(CHECKED)
        for (each, key), wrong in zip(links, self._orphans(links), strict=True):
            if wrong:
                raise LevadaError(f"{each.name.table} would break its key {key.label}: {wrong}")


def _unmarking(of: Definition) -> list[Change]:
    return [("comment", "", "COMMENT = ''")] * of.table.unbuilt


def _shorter(column: Column) -> Column:
    """Of a type that was sized to fill a key."""
    if column.base not in ("varchar", "varbinary"):
        return column
    declared = f"{column.base}({(column.length or column.size or 0) * 15 // 16})"
    sized = types.column_of(column.name, declared)
    return evolve(column, declared=declared, length=sized.length, size=sized.size)


def _fills_key(table: Table, names: Sequence[str]) -> bool:
    columns = (column_named(table, name) for name in names)
    return sum(3 + (4 * (c.length or 0) or c.size or 8) for c in columns) > _KEY_BYTES


def _parsed(name: Name, table: Table, creation: str) -> Definition:
    """SHOW CREATE TABLE quotes every name, and writes every keyword in capitals."""
    indexes, keys, checks, defaults, identities, others = [], [], [], {}, {}, []
    columns = {column.name: column for column in table.columns}
    words = ddl.terms(creation, ddl.ESCAPED)
    options = " ".join(words[ddl.first_group(words) + 1 :])
    for words in ddl.clauses(creation, ddl.ESCAPED):
        label = ddl.unquoted(words[words[0] == "CONSTRAINT"])
        if words[0].startswith("`") and label in columns:
            for default in ddl.after(words, "DEFAULT", _AFTER_DEFAULT):
                if default != ["NULL"]:
                    defaults[label] = ddl.joined(default)
            if "AUTO_INCREMENT" in words:
                following = re.search(r"\bAUTO_INCREMENT=(\d+)", options)
                identities[label] = following[1] if following else "1"
            for check, *_ in ddl.after(words, "CHECK") if columns[label].base != "json" else ():
                checks.append(("", f"CHECK {check}"))
        elif words[2:3] == ["FOREIGN"]:
            keys.append(_key(name, label, words))
        elif words[2:3] == ["CHECK"] and f"{words[3]} /*!80016 NOT ENFORCED" in creation:
            others.append(("check", label))
        elif words[2:3] == ["CHECK"]:
            checks.append((label, f"CHECK {words[3]}"))
        elif "KEY" in words[:2] and words[0] != "PRIMARY":
            indexes.append(_index(words))
    is_partitioned = re.search(r"\n( ?|/\*!\d+ )PARTITION BY ", creation)
    others += [("partitioning", "")] * bool(is_partitioned)
    return Definition(
        types.SCHEME,
        name,
        table,
        indexes,
        keys,
        frozenset(),
        checks,
        defaults,
        identities,
        others=others,
    )


def _names(group: str) -> list[str]:
    return [ddl.unquoted(words[0]) for words in ddl.items(group, ddl.ESCAPED)]


def _key(child: Name, name: str, words: Sequence[str]) -> ForeignKey:
    rest = next(ddl.after(words, "REFERENCES"))
    group = ddl.first_group(rest)
    *schema, table = (ddl.unquoted(word.rstrip(".")) for word in rest[:group])
    found = (
        re.search(_RULE.format(on), " ".join(rest[group + 1 :])) for on in ("DELETE", "UPDATE")
    )
    rules = [rule[1] if rule else "NO ACTION" for rule in found]
    parent = Name(table, schema[0] if schema else child.schema)
    return ForeignKey(name, _names(words[4]), parent, _names(rest[group]), *rules)


def _index(words: Sequence[str]) -> Index:
    """An index of the start of values is as good over the whole of them."""
    group = ddl.first_group(words)
    parts, kind = ddl.items(words[group], ddl.ESCAPED), words[: group - 1]
    is_plain = kind[0] in ("KEY", "UNIQUE") and all(part[0][0] == "`" for part in parts)
    descending = [ddl.unquoted(part[0]) for part in parts if part[-1] == "DESC"]
    own, is_unique = " ".join([*kind, *words[group:]]), kind[0] == "UNIQUE"
    columns = _names(words[group]) if is_plain else []
    name = ddl.unquoted(words[group - 1])
    return Index(
        name, columns, is_unique, descending, is_unique and is_plain and not descending, own
    )
