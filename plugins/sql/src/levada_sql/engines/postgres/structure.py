"""Reads and makes PostgreSQL's indexes, constraints, defaults, sequences and enums."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from levada_sql.database import (
    SMALL_BYTES,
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
from levada_sql.engines.postgres import definitions, making

_NOT_OF_EXTENSION = "NOT EXISTS (SELECT FROM pg_depend WHERE objid = o.oid AND deptype = 'e')"
_CONTENTS = f"""SELECT kind, nspname, name, nspname = home FROM (
        SELECT CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'view' WHEN 'f' THEN 'foreign table'
            WHEN 'S' THEN 'sequence' ELSE 'table' END AS kind, relnamespace AS place, relname name
        FROM pg_class o WHERE (relkind IN ('r', 'p') AND NOT relispartition)
            OR (relkind IN ('v', 'm', 'f') AND o.oid >= 16384 AND {_NOT_OF_EXTENSION})
            OR (relkind = 'S' AND NOT EXISTS (SELECT FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = o.oid AND deptype <> 'n'
                UNION ALL SELECT FROM pg_depend
                WHERE refclassid = 'pg_class'::regclass AND refobjid = o.oid))
        UNION SELECT 'function', pronamespace, proname FROM pg_proc o
            WHERE o.oid >= 16384 AND {_NOT_OF_EXTENSION}
    ) AS held JOIN pg_namespace n ON n.oid = place, asked
    WHERE nspname = home OR nspname !~ '^(pg_|information_schema$|_timescaledb_)'
    ORDER BY nspname <> home, nspname, name"""
_TAKEN = """SELECT schema, relname FROM asked JOIN pg_namespace n
    ON nspname = coalesce(schema, current_schema()) JOIN pg_class ON relnamespace = n.oid"""
_LOCKS_PER_PART, _PARTS_AT_ONCE = 3, 200
_NEXTVAL = re.compile(r"nextval\('(?:[^']|'')*'::regclass\)")


class PostgresStructure(Structure):
    builds = marks = True
    _is_late = False  # Whether it builds after the commit, in transactions of its own.
    _restoring: Sequence[str] = ()

    def contents(self, schema: str | None, everywhere: bool) -> Sequence[Entry]:
        asked = ("WITH asked(home) AS (SELECT coalesce(", bind(schema), ", current_schema(), ''))")
        return [Entry(*row) for row in self.db.rows(*asked, _CONTENTS)]

    def definitions(self, tables: Mapping[Name, Table]) -> Iterable[Definition]:
        return definitions.of(self.db, tables)

    def taken_names(self, schemas: Sequence[str | None]) -> Iterable[tuple[str | None, str]]:
        asked = ("WITH asked(schema) AS (SELECT unnest(", bind(list(schemas)), "::name[])) ")
        return self.db.rows(*asked, _TAKEN)  # type: ignore[no-any-return]

    def prepare(self, definitions: Sequence[Definition], leave: Leave) -> None:
        """A type that cannot be made leaves its columns text, which the load reports."""
        db = self.db
        enums = {name: labels for each in definitions for name, labels in each.enums.values()}
        if not enums:
            return

        def known(name: str) -> None:
            db.memo["type", name] = db.memo["type", f"{name}[]"] = [(True,)]

        def make(name: str, found: Any) -> None:
            if found is None:
                lacking.append(name)
            elif found:
                known(name)

        lacking: list[str] = []
        for name in enums:
            look = ("SELECT (SELECT typtype = 'e' FROM pg_type WHERE oid = to_regtype(", bind(name))
            db.defer([(*look, "))")], lambda got, n=name: make(n, got[0].rows[0][0]), _pass)
        db.flush()
        for name in lacking:
            creation = (f"CREATE TYPE {name} AS ENUM (", *listed(enums[name]), ")")
            db.defer([*self._schema_of(name), creation], lambda _, n=name: known(n), _pass)
        db.flush()

    def _schema_of(self, sql: str) -> list[Statement]:
        """Makes the schema of a qualified name, if that is lacking."""
        schema, *rest = ddl.STANDARD.findall(sql)
        if not rest or self.db.knows_schema(ddl.unquoted(schema)):
            return []
        del self.db.memo["schema", ddl.unquoted(schema)]
        return [(f"CREATE SCHEMA IF NOT EXISTS {schema}",)]

    def can_build_now(self, definitions: Sequence[Definition]) -> bool:
        parts = sum(len(d.indexes) + len(d.identities) + len(d.foreign_keys) for d in definitions)
        self._is_late = not making.has_locks(self.db, parts * _LOCKS_PER_PART)
        return not self._is_late

    def build(self, definitions: Sequence[Definition], leave: Leave) -> None:
        db = self.db
        self.note_names(definitions)
        work = [(each, *part) for each in definitions for part in self._additions(each)]
        work += [
            (each, "foreign key", key.label, [_validated(self._linking(each, key))])
            for each in definitions
            for key in each.foreign_keys
        ]
        ending = "COMMENT ON TABLE {} IS NULL".format
        work += [(d, "comment", "", [ending(d.table.sql)]) for d in definitions if d.table.unbuilt]
        for start in range(0, len(work), _PARTS_AT_ONCE):
            if self._is_late:
                db.begin()
            for of, kind, label, statements in work[start : start + _PARTS_AT_ONCE]:
                parts = [(each,) if isinstance(each, str) else each for each in statements]
                db.defer(parts, recover=partial(leave, kind, of.name, label))
            if self._is_late:
                db.later("COMMIT")

    def _named(self, name: str) -> str:
        return f"CONSTRAINT {self.db.quote(self.db.legal(name))} " if name else ""

    def _linking(self, of: Definition, key: ForeignKey) -> str:
        link = self.references(key, self.db.qualified(key.parent))
        return f"ALTER TABLE {of.table.sql} ADD {self._named(key.name)}{link}"

    def _additions(self, of: Definition) -> Iterator[tuple[str, str, Sequence[Any]]]:
        alter = f"ALTER TABLE {of.table.sql}"
        for column in of.identities:
            yield "identity", column, list(self._numbering(of, column))
        for column, default in of.defaults.items():
            setting = f"{alter} ALTER {self.db.quote(column)} SET DEFAULT {default}"
            yield "default", column, [setting]
        for name, check in of.checks:
            yield "check", name, [f"{alter} ADD {self._named(name)}{_validated(check)}"]
        for index in of.indexes:
            yield "index", index.label, [self._indexing(of, index)]

    def _indexing(self, of: Definition, index: Index) -> str:
        parts = [*index.columns, "key" if index.is_constraint else "idx"]
        name = self.free_name(of.name, index.name, parts)
        if index.is_constraint:
            body = index.own or f"UNIQUE ({self.names(index.columns)})"
            return f"ALTER TABLE {of.table.sql} ADD CONSTRAINT {name} {body}"
        body = index.own or f"({self.names(index.columns, index.descending)})"
        return f"CREATE {'UNIQUE ' * index.is_unique}INDEX {name} ON {of.table.sql} {body}"

    def _numbering(self, of: Definition, column: str) -> Iterator[Any]:
        """Its sequences go on from the source's, or from the furthest id if that is beyond."""
        db, (when, default, sequences) = self.db, of.identities[column]
        table, name, described = of.table.sql, db.quote(column), column_named(of.table, column)
        alter, is_bare = f"ALTER TABLE {table} ALTER {name}", _NEXTVAL.fullmatch(default or "")
        for sql, own, is_owned, kind, step, low, high, start, cycles, last in sequences:
            options = f"INCREMENT {step} MINVALUE {low} MAXVALUE {high} START {start}"
            options += " CYCLE" * cycles
            if when:
                # A replace that goes key by key could not set another column of that kind.
                when = when if described.key or not of.table.primary else "BY DEFAULT"
                yield f"{alter} ADD GENERATED {when} AS IDENTITY ({options})"
            elif is_owned and is_bare:
                sql = self.free_name(of.name, own, [column, "seq"])
                sql = f"{db.quote(of.name.schema)}.{sql}" if of.name.schema else sql
                yield f"CREATE SEQUENCE {sql} AS {kind} {options} OWNED BY {table}.{name}"
                yield f"{alter} SET DEFAULT nextval(", bind(sql), ")"
                default = None
            else:
                yield from self._schema_of(sql)
                yield f"CREATE SEQUENCE IF NOT EXISTS {sql} AS {kind} {options}"
            sequence: Statement = (bind(sql),)
            if when:
                sequence = ("pg_get_serial_sequence(", *listed([table, column]), ")")
            furthest, reaches = ("max", ">=") if step > 0 else ("min", "<=")
            used = f"SELECT {last or 'NULL'}::int8"
            if (when or is_bare) and described.kind in ("integer", "decimal") and not cycles:
                used += f" UNION ALL SELECT {furthest}({name})::int8 FROM {table}"
                used += f" WHERE {name} BETWEEN {low} AND {high}"
            yield (
                "SELECT setval(s, id) FROM (SELECT (",
                *sequence,
                f")::regclass AS s, {furthest}(n) AS id FROM ({used}) AS used(n)) AS found "
                f"WHERE id {reaches} coalesce(pg_sequence_last_value(s), {start})",
            )
        if default:
            yield f"{alter} SET DEFAULT {default}"

    def empty(self, definitions: Sequence[Definition]) -> Sequence[int] | None:
        """Dropping a key locks readers out, so only those go that would stop or stall the load."""
        db, ahead = self.db, {(of.name, key.name) for of, key in pointing_ahead(definitions)}
        names = {each.name for each in definitions}
        sizes = db.rows(
            "SELECT pg_relation_size(t) FROM unnest(",
            bind([each.table.sql for each in definitions]),
            "::regclass[]) AS t",
        )
        statements, restoring = [], []
        for each, (size,) in zip(definitions, sizes, strict=True):
            for key in each.foreign_keys:
                stalls = key.parent in names and size > SMALL_BYTES // 16
                if (each.name, key.name) in ahead or (stalls and not _is_indexed(each, key)):
                    drop = f"DROP CONSTRAINT {db.quote(key.name)}"
                    statements.append(f"ALTER TABLE {each.table.sql} {drop}")
                    restoring.append(self._linking(each, key))
                elif key.timing:  # Checks that wait would forbid any ALTER.
                    name = db.qualified(Name(key.name, each.name.schema))
                    statements.append(f"SET CONSTRAINTS {name} IMMEDIATE")
        statements += [f"DELETE FROM {each.table.sql}" for each in reversed(definitions)]
        with suppress(DatabaseError), db.attempt():  # Only its owner can drop a key.
            answers = db.together([(statement,) for statement in statements])
            self._restoring = restoring
            return [answer.changed for answer in answers[::-1][: len(definitions)]]
        return None

    def refilled(self) -> None:
        for statement in self._restoring:
            self.db.later(statement)
        self._restoring = ()


def _is_indexed(of: Definition, key: ForeignKey) -> bool:
    """If not, deleting a parent's rows reads the whole child for each of them."""
    starts = [index.columns[0] for index in of.indexes if index.columns]
    return bool({*key.columns} & {*starts, *(column.name for column in of.table.primary[:1])})


def _validated(constraint: str) -> str:
    """Rows that break it would be refused when they are copied again."""
    return constraint.removesuffix(" NOT VALID")


def _pass(_: DatabaseError) -> None:
    pass
