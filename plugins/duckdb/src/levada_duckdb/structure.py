"""Reads and makes DuckDB's indexes, constraints, defaults and sequences.

A table gets its constraints only as it is made. So it is filled without them, and then made anew.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import duckdb
from attrs import evolve

from levada.errors import LevadaError
from levada_duckdb import altering, types
from levada_duckdb.catalogue import Counter, listed, sequence_of
from levada_duckdb.opening import scratch
from levada_sql.database import (
    Definition,
    Entry,
    ForeignKey,
    Index,
    Leave,
    Name,
    Numbering,
    Structure,
    Table,
    column_named,
    ddl,
    pointing_ahead,
)

_OWN = " WHERE database_name = current_database()"
_HELD = {
    "table": f"table_name FROM duckdb_tables(){_OWN}",
    "view": f"view_name FROM duckdb_views(){_OWN} AND NOT internal",
}
_FACTS = {
    "constraints": "constraint_type, expression, constraint_column_names, referenced_table, "
    "referenced_column_names",
    "indexes": "index_name, is_unique, expressions::VARCHAR[]",
    "triggers": "trigger_name",
    "tables": "sql",
}
_NEXTVAL = re.compile(r"nextval\('[^']*'\)")
_DEEPEST = 1000  # Levels of rows that point to others in their table. Each is a statement.


class DuckDbStructure(Structure):
    builds = match_types = True
    _emptied: Sequence[Definition] = ()

    def contents(self, schema: str | None, everywhere: bool) -> Sequence[Entry]:
        home = (schema or "main").lower()
        found = [
            Entry(kind, place, name, place.lower() == home)
            for kind, query in _HELD.items()
            for place, name in self.db.rows(f"SELECT DISTINCT schema_name, {query}")
        ]
        return sorted(found, key=lambda entry: (not entry.is_home, entry))

    def full(self, name: Name, table: Table) -> Name:
        return Name(name.table, (name.schema or "main").lower())

    def definitions(self, tables: Mapping[Name, Table]) -> Iterable[Definition]:
        facts, spelt = defaultdict[Any, Any](list), {}
        for what, columns in _FACTS.items():
            query = f"SELECT schema_name, table_name, {columns} FROM duckdb_{what}(){_OWN}"
            for schema, table, *rest in self.db.rows(query):
                facts[what, schema.lower(), table.lower()].append(rest)
                spelt[schema.lower(), table.lower()] = Name(table, schema.lower())
        children = defaultdict[Name, set[Name]](set)
        for (schema, table), name in spelt.items():
            for row in (row for row in facts["constraints", schema, table] if row[3]):
                row[3] = spelt[schema, row[3].lower()]
                children[row[3]].add(name)
        for name, table in tables.items():
            own = {what: facts[what, name.schema, name.table.lower()] for what in _FACTS}
            if own["tables"]:
                yield evolve(self._definition(name, table, own), children=frozenset(children[name]))

    def _definition(self, name: Name, table: Any, facts: Mapping[str, Any]) -> Definition:
        spelt = {column.name.lower(): column.name for column in table.columns}
        indexes, keys, checks, defaults, identities = [], [], [], {}, {}
        for kind, expression, columns, parent, targets in facts["constraints"]:
            columns = [spelt[column.lower()] for column in columns]
            if kind == "UNIQUE":
                indexes.append(Index("", columns, True, is_constraint=True))
            elif kind == "FOREIGN KEY":
                keys.append(ForeignKey("", columns, parent, targets))
            elif kind == "CHECK":
                checks.append(("", f"CHECK ({expression})"))
        for index, is_unique, parts in facts["indexes"]:
            columns = [spelt.get(ddl.unquoted(part).lower(), "") for part in parts]
            indexes.append(
                Index(index, columns * all(columns), is_unique, own=f"({', '.join(parts)})")
            )
        for column, default in table.defaults.items():
            if used := {
                call: sequence_of(self.db, name, call) for call in _NEXTVAL.findall(default)
            }:
                identities[column] = default, used
            elif not column_named(table, column).generated:
                defaults[column] = default
        collations = {
            ddl.unquoted(words[0]): collation
            for words in ddl.clauses(facts["tables"][0][0])
            for collation, *_ in ddl.after(words, "COLLATE")
        }
        others = [("trigger", trigger) for (trigger,) in facts["triggers"]]
        rest = checks, defaults, identities, collations
        return Definition(
            types.SCHEME, name, table, indexes, keys, frozenset(), *rest, others=others
        )

    def taken_names(self, schemas: Sequence[str | None]) -> Iterable[tuple[str | None, str]]:
        names = self.db.rows(f"SELECT index_name FROM duckdb_indexes(){_OWN}")
        return [(schema, name) for schema in schemas for (name,) in names]

    def build(self, definitions: Sequence[Definition], leave: Leave) -> None:
        """Any failure would end the transaction, so everything is tested first."""
        db, waiting = self.db, {each.name for each in definitions}
        self.note_names(definitions)
        for each in definitions:
            indexes = [index for index in each.indexes if self._takes(each, index, leave)]
            keys = [key for key in each.foreign_keys if self._links(each, key, waiting, leave)]
            waiting.remove(each.name)
            constraints = [f"UNIQUE ({self.names(i.columns)})" for i in indexes if _is_key(i)]
            for _, check in each.checks:
                if wrong := self._refusal(each, check.removeprefix("CHECK")):
                    leave("check", each.name, check, wrong)
                else:
                    constraints.append(check)
            table = evolve(each.table, clauses=self._clauses(each, leave), constraints=constraints)
            if table.clauses or constraints or keys:
                self._remake(each, db.creation(table), keys, leave)
            for index in (index for index in indexes if not _is_key(index)):
                name = self.free_name(each.name, index.name, [*index.columns, "idx"])
                body = index.own or f"({self.names(index.columns)})"
                db.execute(
                    f"CREATE {'UNIQUE ' * index.is_unique}INDEX {name} ON {table.sql} {body}"
                )

    def _clauses(self, of: Definition, leave: Leave) -> dict[str, str]:
        clauses = defaultdict[str, str](str)
        for column, collation in of.collations.items():
            clauses[column] += f" COLLATE {collation}"
        for column, default in of.defaults.items():
            if wrong := self._refusal(of, default):
                leave("default", of.name, column, wrong)
            else:
                clauses[column] += f" DEFAULT ({default})"
        for column, (default, used) in of.identities.items():
            if (wrong := self._refusal(of, _NEXTVAL.sub("1", default))) or None in used.values():
                leave("identity", of.name, column, wrong)
                continue
            for call, sequence in used.items():
                made = self._sequence(of, column * (call == default), sequence)
                default = default.replace(call, f"nextval({altering.literal(made)})")
            clauses[column] += f" DEFAULT ({default})"
        return clauses

    def _sequence(self, of: Definition, column: str, source: Counter) -> str:
        """One beside the table, past the source's and past the ids in `column`."""
        db, name, values = self.db, evolve(source.name, schema=of.name.schema), source.values
        (low, high), start = sorted((values.start, values[-1])), source.following
        numbered = [c for c in of.table.columns if (c.name, c.kind) == (column, "integer")]
        numbered *= not source.cycles
        if listed(db, "1", "duckdb_sequences", name, "sequence_name"):
            for each in numbered:
                db.advance(of.table, evolve(each, numbering=Numbering(db.qualified(name), values)))
            return self._written(name)
        furthest = max if values.step > 0 else min
        for each in numbered:
            used = f"SELECT {furthest.__name__}({db.quote(each.name)}) FROM {of.table.sql}"
            if (last := db.rows(used)[0][0]) is not None and low < int(last) + values.step < high:
                start = furthest(start, int(last) + values.step)
        bounds = f"MINVALUE {low} MAXVALUE {high} START {min(max(start, low), high)}"
        options = f"INCREMENT {values.step} {bounds}{' CYCLE' * source.cycles}"
        db.execute(f"CREATE SEQUENCE {db.qualified(name)} {options}")
        return self._written(name)

    def _refusal(self, of: Definition, expression: str) -> str:
        """It may use a macro or an extension that only the source has."""
        row = ", ".join(f"NULL::{c.declared} AS {self.db.quote(c.name)}" for c in of.table.columns)
        try:
            with scratch() as trial:
                trial.execute(f"DESCRIBE SELECT {expression} FROM (SELECT {row})").fetchall()
        except duckdb.Error as error:
            return str(error).partition("\n")[0]
        return ""

    def _takes(self, of: Definition, index: Index, leave: Leave) -> bool:
        wrong = index.own and self._refusal(of, index.own)
        if any(column_named(of.table, name).base in types.NESTED for name in index.columns):
            wrong = "DuckDB indexes no nested value."
        elif index.is_unique and index.columns and not wrong:
            given = " AND ".join(f"{self.db.quote(name)} IS NOT NULL" for name in index.columns)
            rows = f"FROM {of.table.sql} WHERE {given} GROUP BY {self.names(index.columns)}"
            wrong = self.db.first_row(f"SELECT 1 {rows} HAVING count(*) > 1") and "values repeat."
        if wrong:
            leave("index", of.name, index.label, wrong)
        return not wrong

    def _links(self, of: Definition, key: ForeignKey, waiting: set[Name], leave: Leave) -> bool:
        db, wrong = self.db, ""
        if key.parent == of.name:
            parent, uniques = of.table, [index.columns for index in of.indexes if _is_key(index)]
            uniques.append([column.name for column in parent.primary])
        else:
            parent = db.describe(key.parent)
            found = listed(
                db, "constraint_type, constraint_column_names", "duckdb_constraints", key.parent
            )
            uniques = [columns for kind, columns in found if kind in ("PRIMARY KEY", "UNIQUE")]
        own, theirs = (
            [column_named(table, name).declared for name in names]
            for table, names in ((of.table, key.columns), (parent, key.targets))
        )
        if key.parent.schema != of.name.schema or key.parent in waiting - {of.name}:
            wrong = "DuckDB has none between schemas, or in a ring of tables."
        elif own != theirs or list(key.targets) not in map(list, uniques):
            wrong = "DuckDB needs a unique constraint of the same types to point to."
        if wrong := wrong or self.orphans([(of.table.sql, key, parent.sql)])[0]:
            leave("foreign key", of.name, key.label, wrong)
        elif {key.on_delete, key.on_update} - {"NO ACTION", "RESTRICT"}:
            leave("foreign key action", of.name, key.label, None)
        return not wrong

    def _remake(
        self, of: Definition, creation: str, keys: Sequence[ForeignKey], leave: Leave
    ) -> None:
        """DuckDB does not see a parent that comes in the same statement as its child."""
        db, sql = self.db, of.table.sql
        names = db.names([column for column in of.table.columns if not column.generated])
        attached, own = altering.attached(db, of.name), [k for k in keys if k.parent == of.name]
        db.execute(
            f"CREATE TEMP TABLE _levada_rows AS SELECT {names}, 0 AS _levada_level FROM {sql}"
        )
        if not (levels := self._levels(own)):
            for key in own:
                leave("foreign key", of.name, key.label, "its rows form a ring, or a long chain.")
            keys = [key for key in keys if key not in own]
        bare = (
            key._replace(on_delete="NO ACTION", on_update="NO ACTION", timing="") for key in keys
        )
        links = "".join(f", {self.references(key, self._written(key.parent))}" for key in bare)
        db.execute(f"DROP TABLE {sql}")
        db.execute(f"{creation.rstrip(';')[:-1]}{links})")
        for condition in levels or ["true"]:
            db.execute(
                f"INSERT INTO {sql} ({names}) SELECT {names} FROM _levada_rows WHERE {condition}"
            )
        for statement in ("DROP TABLE _levada_rows", *attached):
            db.execute(statement)

    def _written(self, name: Name) -> str:
        """Without the file's name, which may change."""
        return ".".join(self.db.quote(part) for part in (name.schema, name.table) if part)

    def _levels(self, keys: Sequence[ForeignKey]) -> list[str]:
        """A condition for each level of the rows; none if they cannot be put in such an order."""
        if not keys:
            return ["true"]
        placed = "(FROM _levada_rows WHERE _levada_level > 0)"
        ready = " AND ".join(f"NOT ({self.lacks_parent(key, placed)})" for key in keys)
        for level in range(1, _DEEPEST):
            update = f"UPDATE _levada_rows AS c SET _levada_level = {level} WHERE _levada_level = 0"
            if not self.db.execute(f"{update} AND {ready}"):
                break
        if self.db.count("_levada_rows WHERE _levada_level = 0"):
            return []
        return [f"_levada_level = {each}" for each in range(1, level + 1)]

    def empty(self, definitions: Sequence[Definition]) -> Sequence[int] | None:
        """One transaction cannot delete a row and then its parent, but it can drop both tables."""
        db = self.db
        linked = [each for each in definitions if each.foreign_keys or each.children]
        if pointing_ahead(linked):
            return None
        counts = [db.count(each.table.sql) for each in definitions]
        statements = [
            [_unlinked(db, each.name), *altering.attached(db, each.name)] for each in linked
        ]
        for each in reversed(definitions):
            db.execute(f"{'DROP TABLE' if each in linked else 'DELETE FROM'} {each.table.sql}")
        for statement in (statement for some in statements for statement in some):
            db.execute(statement)
        self._emptied = [each for each in linked if each.foreign_keys]
        return counts

    def refilled(self) -> None:
        def refuse(kind: str, name: Name, label: str, why: object) -> None:
            raise LevadaError(f"{name.table} would break its {kind} {label}: {why}")

        emptied, self._emptied = self._emptied, ()
        for each in emptied:
            each = evolve(each, table=self.db.describe(each.name))  # It may have new columns.
            for key in each.foreign_keys:
                self._links(each, key, set(), refuse)
            ((creation,),) = listed(self.db, "sql", "duckdb_tables", each.name)
            self._remake(each, creation, each.foreign_keys, refuse)


def _is_key(index: Index) -> bool:
    """Only a constraint can be pointed to."""
    return bool(index.is_unique and index.columns and not index.own)


def _unlinked(db: Any, name: Name) -> str:
    ((creation,),) = listed(db, "sql", "duckdb_tables", name)
    kept = (" ".join(words) for words in ddl.clauses(creation) if words[0] != "FOREIGN")
    return f"CREATE TABLE {db.qualified(name)} ({', '.join(kept)})"
