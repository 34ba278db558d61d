"""Reads and makes SQLite's indexes, constraints and defaults.

No ALTER adds a foreign key, a check or a default. As none changes how rows are stored, SQLite
allows for writing them into the table's definition, which saves copying the rows.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import groupby

from attrs import evolve

from levada_sql.database import (
    DatabaseError,
    Definition,
    ForeignKey,
    Index,
    Leave,
    Name,
    Structure,
    Table,
    bind,
    ddl,
    pointing_ahead,
)

_SCHEME = "sqlite"
_CONSTRAINTS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN")
_COLLATIONS = ("NOCASE", "RTRIM")  # Any other is its program's own.
_KEYS = """SELECT m.name, k.id, coalesce(p.name, k."table"), k.on_delete, k.on_update, k."from",
        coalesce((SELECT name FROM pragma_table_info(p.name)
            WHERE coalesce(name = k."to" COLLATE NOCASE, pk = k.seq + 1)), k."to", '')
    FROM sqlite_master AS m, pragma_foreign_key_list(m.name) AS k
    LEFT JOIN sqlite_master AS p ON p.name = k."table" COLLATE NOCASE AND p.type = 'table'
    WHERE m.type = 'table' AND instr(lower(m.sql), 'references') ORDER BY 1, 2 DESC, k.seq"""


class SqliteStructure(Structure):
    builds = True

    def full(self, name: Name, table: Table) -> Name:
        return Name(name.table)

    def definitions(self, tables: Mapping[Name, Table]) -> Iterable[Definition]:
        held, keys, children = defaultdict(list), defaultdict(list), defaultdict(set)
        for table, *row in self.db.rows("SELECT tbl_name, type, name, sql FROM sqlite_master"):
            held[table.lower()].append(row)
        for (child, _, parent, *rules), rows in groupby(self.db.rows(_KEYS), lambda row: row[:5]):
            columns, targets = zip(*(row[5:] for row in rows), strict=True)
            keys[child.lower()].append(ForeignKey("", columns, Name(parent), targets, *rules))
            children[parent.lower()].add(Name(child))
        for name, table in tables.items():
            own = name.table.lower()
            found = Definition(_SCHEME, name, table, (), keys[own], frozenset(children[own]))
            yield self._completed(found, held[own])

    def _completed(self, of: Definition, held: Sequence[Sequence[str]]) -> Definition:
        creation = next((sql for kind, _, sql in held if kind == "table"), "")
        others = [("trigger", name) for kind, name, _ in held if kind == "trigger"]
        if not creation.startswith("CREATE TABLE"):
            return evolve(of, others=others + [("virtual table", "")] * bool(creation))
        checks, collations, identities, waiting = [], {}, {}, set()
        for words in ddl.clauses(creation, ddl.BRACKETED):
            upper = [word.upper() for word in words]
            column = "" if upper[0] in _CONSTRAINTS else ddl.unquoted(words[0])
            for place in (place for place, word in enumerate(upper) if word == "CHECK"):
                name = words[place - 1] if upper[place - 2 : place - 1] == ["CONSTRAINT"] else '""'
                checks.append((ddl.unquoted(name), f"CHECK {words[place + 1]}"))
            for collation, *_ in ddl.after(upper, "COLLATE"):
                if (collation := ddl.unquoted(collation)) in _COLLATIONS:
                    collations[column] = collation
                elif collation != "BINARY":
                    others.append(("collation", column))
            if "DEFERRABLE INITIALLY DEFERRED" in " ".join(upper).replace("NOT DEFERRABLE", ""):
                named = [[words[0]]] if column else ddl.items(words[upper.index("KEY") + 1])
                waiting.add("".join(ddl.unquoted("".join(each)) for each in named).lower())
        if "AUTOINCREMENT" in ddl.BRACKETED.findall(creation.upper()):
            last = "SELECT max(seq) FROM sqlite_sequence WHERE name = "
            identities[of.table.primary[0].name] = self.db.rows(last, bind(of.name.table))[0][0]
        columns = ("SELECT name, dflt_value FROM pragma_table_info(", bind(of.name.table), ")")
        timing = " DEFERRABLE INITIALLY DEFERRED"
        return evolve(
            of,
            indexes=list(self._indexes(of.name, {name: sql for _, name, sql in held})),
            foreign_keys=[
                key._replace(timing=timing * ("".join(key.columns).lower() in waiting))
                for key in of.foreign_keys
            ],
            checks=checks,
            defaults={name: _default(sql) for name, sql in self.db.rows(*columns) if sql},
            identities=identities,
            collations=collations,
            others=others,
        )

    def _indexes(self, table: Name, creations: Mapping[str, str]) -> Iterator[Index]:
        found = self.db.rows(
            'SELECT i.name, i."unique", i.partial, c.name, c.desc, c.coll FROM pragma_index_list(',
            bind(table.table),
            ") AS i, pragma_index_xinfo(i.name) AS c WHERE c.key AND i.origin <> 'pk' "
            "ORDER BY i.seq DESC, c.seqno",
        )
        for (name, is_unique, is_partial), rows in groupby(found, lambda row: row[:3]):
            parts = [row[3:] for row in rows]
            columns, descending = [p[0] for p in parts], [p[0] for p in parts if p[1]]
            if sql := creations.get(name):
                words = ddl.terms(sql, ddl.BRACKETED)
                own = " ".join(words[ddl.first_group(words) :])
            else:
                name, each = "", (f"{self.db.quote(p[0])} COLLATE {p[2]}" for p in parts)
                own = f"({', '.join(each)})".replace(" COLLATE BINARY", "")
            is_plain = None not in columns and not (is_partial and is_unique)
            yield Index(name, columns * is_plain, bool(is_unique), descending, not name, own)

    def shaped(self, table: Table, definition: Definition) -> Table:
        clauses = {name: f" COLLATE {each}" for name, each in definition.collations.items()}
        return evolve(table, clauses=clauses) if definition.engine == _SCHEME else table

    def taken_names(self, schemas: Sequence[str | None]) -> Iterable[tuple[str | None, str]]:
        names = self.db.rows("SELECT name FROM sqlite_master")
        return [(schema, name) for schema in schemas for (name,) in names]

    def build(self, definitions: Sequence[Definition], leave: Leave) -> None:
        db = self.db

        @contextmanager
        def attempt(kind: str, of: Definition, label: str) -> Iterator[None]:
            try:
                with db.attempt():
                    yield
            except DatabaseError as error:
                leave(kind, of.name, label, error)

        self.note_names(definitions)
        for each in definitions:
            for index in each.indexes:
                name = self.free_name(each.name, index.name, [*index.columns, "idx"])
                body = index.own or f"({self.names(index.columns, index.descending)})"
                on = f"ON {db.quote(each.name.table)} {body}"
                with attempt("index", each, index.label):
                    db.execute(f"CREATE {'UNIQUE ' * index.is_unique}INDEX {name} {on}")
        creations = {each.name: self._creation(each, leave) for each in definitions}
        if changed := {name: sql for name, sql in creations.items() if sql}:
            with attempt("constraint", definitions[0], "and all others"):
                self._rewrite(changed, [each for each in definitions if each.identities])

    def _creation(self, of: Definition, leave: Leave) -> str:
        """With all that the rows and this SQLite allow. Empty if that adds nothing."""
        db, sql = self.db, self.db.quote(of.name.table)
        table = evolve(of.table, sql=sql)
        clauses, constraints = dict(table.clauses), list[str]()
        for column, default in of.defaults.items():
            if wrong := _refusal(f"CREATE TABLE t (c DEFAULT {default})"):
                leave("default", of.name, column, wrong)
            else:
                clauses[column] = f"{clauses.get(column, '')} DEFAULT {default}"
        for name, check in of.checks:
            clause = f"CONSTRAINT {db.quote(name)} {check}" if name else check
            wrong = _refusal(db.creation(evolve(table, constraints=[clause])))
            if not wrong and (rows := db.count(f"{sql} WHERE NOT {check.removeprefix('CHECK')}")):
                wrong = f"{rows:,} of its rows fail it."
            constraints += [] if wrong else [clause]
            if wrong:
                leave("check", of.name, name or check, wrong)
        for key in of.foreign_keys:
            parent = db.quote(key.parent.table)
            if wrong := self._lacks_key(key) or self.orphans([(sql, key, parent)])[0]:
                leave("foreign key", of.name, key.label, wrong)
            else:
                constraints.append(self.references(key, parent))
        if clauses == table.clauses and not (constraints or of.identities):
            return ""
        creation: str = db.creation(evolve(table, clauses=clauses, constraints=constraints))
        primary = f"PRIMARY KEY ({db.names(table.primary)}"
        return creation.replace(primary, primary + " AUTOINCREMENT" * bool(of.identities), 1)

    def _lacks_key(self, key: ForeignKey) -> str:
        """SQLite would take such a foreign key, and then refuse every write."""
        columns = ", ".join(map(self.db.quote, key.columns))
        link = self.references(key, self.db.quote(key.parent.table))
        try:
            with self.db.attempt():
                self.db.execute(f"CREATE TABLE _levada_trial ({columns}, {link})")
                self.db.rows("PRAGMA foreign_key_check(_levada_trial)")
                self.db.execute("DROP TABLE _levada_trial")
        except DatabaseError:
            return f"those columns of {key.parent.table} are not unique."
        return ""

    def _rewrite(self, creations: Mapping[Name, str], numbered: Sequence[Definition]) -> None:
        db = self.db
        if numbered:  # This makes `sqlite_sequence`.
            db.execute("CREATE TABLE _levada_trial (id INTEGER PRIMARY KEY AUTOINCREMENT)")
            db.execute("DROP TABLE _levada_trial")
        for each in numbered:
            ((column, last),) = each.identities.items()
            used = f", max({last or 0}, coalesce(max({db.quote(column)}), 0)) FROM {each.table.sql}"
            db.execute("INSERT INTO sqlite_sequence SELECT ", bind(each.name.table), used)
        ((version,),) = db.rows("PRAGMA schema_version")
        db.execute("PRAGMA writable_schema = ON")
        try:
            for name, sql in creations.items():
                if wrong := _refusal(sql):  # It would make the whole file unreadable.
                    raise DatabaseError(wrong)
                where = (" WHERE type = 'table' AND name = ", bind(name.table))
                db.execute("UPDATE sqlite_master SET sql = ", bind(sql), *where)
            db.execute(f"PRAGMA schema_version = {version + 1}")
        finally:
            db.execute("PRAGMA writable_schema = RESET")

    def empty(self, definitions: Sequence[Definition]) -> Sequence[int] | None:
        self.db.execute("PRAGMA defer_foreign_keys = ON")
        counts = [self.db.count(each.table.sql) for each in definitions]  # Before any cascade.
        for each in reversed(definitions):
            self.db.execute(f"DELETE FROM {each.table.sql}")
        if not pointing_ahead(definitions):
            self.db.execute("PRAGMA defer_foreign_keys = OFF")
        return counts


def _default(sql: str) -> str:
    """The pragma drops the brackets of an expression, and a bare name is a text."""
    words = ddl.terms(sql, ddl.BRACKETED)
    is_literal = len(words) == 1 and not set(ddl.BRACKETED.findall(words[0])[1:]) & {*"(+-*/|"}
    return words[0] if is_literal else f"({ddl.joined(words)})"


def _refusal(creation: str) -> str:
    with closing(sqlite3.connect(":memory:")) as trial:
        try:
            trial.execute(creation)
        except sqlite3.Error as error:
            return f"{error}."
    return ""
