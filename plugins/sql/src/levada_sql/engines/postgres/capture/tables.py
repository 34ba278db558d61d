"""What the catalogue says of captured tables: whether the log covers them, and their version."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from levada.errors import LevadaError
from levada_sql.database import Catalogue, Name, Watched, bind

_COLUMNS = "FROM pg_attribute a WHERE attrelid = {}.oid AND attnum > 0 AND NOT attisdropped"
_INDEXED = """(SELECT json_agg(attname ORDER BY place) FROM pg_attribute
    JOIN unnest((indkey::int2[])[0:indnkeyatts - 1]) WITH ORDINALITY AS k(attnum, place)
    USING (attnum) WHERE attrelid = indrelid)"""
_USED = f"""WITH RECURSIVE used(oid) AS (SELECT atttypid {_COLUMNS.format("r")}
    UNION SELECT part FROM used JOIN pg_type t USING (oid), LATERAL (
        VALUES (typelem), (typbasetype) UNION ALL SELECT atttypid FROM pg_attribute
        WHERE attrelid = typrelid AND attnum > 0) AS parts(part) WHERE part >= 16384)"""
# Functions such as `to_regclass` would tell of the present, and not of the snapshot.
_TABLES = f"""WITH RECURSIVE roots AS (
        SELECT place, c.oid FROM asked JOIN pg_namespace n ON nspname = asked.schema
        JOIN pg_class c ON (relnamespace, relname) = (n.oid, asked.name)),
    below AS (SELECT * FROM roots
        UNION SELECT place, inhrelid FROM below JOIN pg_inherits ON inhparent = oid)
    SELECT place, json_build_object(
        'parts', (SELECT json_agg(json_build_object(
            'oid', m.oid::int8, 'schema', nspname, 'name', relname, 'kind', relkind,
            'is_logged', relpersistence = 'p', 'file', relfilenode::int8,
            'is_full', relreplident = 'f', 'is_partition', relispartition,
            'above', ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(m.oid)),
            'joined', ARRAY(SELECT xmin::text FROM pg_inherits WHERE inhrelid = m.oid
                AND m.oid <> r.oid ORDER BY inhseqno),
            'identity', (SELECT {_INDEXED} FROM pg_index WHERE indrelid = m.oid AND indimmediate
                AND indisvalid AND CASE relreplident WHEN 'd' THEN indisprimary
                    WHEN 'i' THEN indisreplident END),
            'writes', ARRAY(SELECT a.xmin::text {_COLUMNS.format("m")} ORDER BY attnum),
            'is_owned', pg_has_role(relowner, 'USAGE'),
            'owner', pg_get_userbyid(relowner)) ORDER BY m.oid <> r.oid, m.oid)
            FROM below b JOIN pg_class m USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
            WHERE b.place = r.place),
        'columns', (SELECT coalesce(json_agg(json_build_object(
            'number', attnum, 'name', attname, 'type', atttypid::int8, 'modifier', atttypmod,
            'collation', nullif(attcollation, 0)::regcollation::text,
            'is_virtual', attgenerated = 'v',
            'formula', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                WHERE (adrelid, adnum) = (attrelid, attnum) AND attgenerated <> ''))
            ORDER BY attnum), '[]') {_COLUMNS.format("r")}),
        'primary', (SELECT {_INDEXED} FROM pg_index WHERE indrelid = r.oid AND indisprimary),
        'uniques', ARRAY(SELECT {_INDEXED} FROM pg_index WHERE indrelid = r.oid AND indisunique
            AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL),
        'labels', ARRAY({_USED} SELECT enumlabel FROM pg_enum e JOIN used ON enumtypid = used.oid
            ORDER BY e.oid),
        'members', ARRAY({_USED} SELECT concat(oid, '.', attnum) FROM used JOIN pg_type USING (oid)
            JOIN pg_attribute ON attrelid = typrelid WHERE attnum > 0 AND NOT attisdropped
            ORDER BY 1),
        'is_readable', has_any_column_privilege(r.oid, 'SELECT'))
    FROM roots r"""
_KINDS = {"v": "a view", "m": "a materialized view", "f": "a foreign table", "S": "a sequence"}


class Part(Struct):
    """The table itself, a partition or an heir."""

    oid: int
    schema: str
    name: str
    kind: str
    is_logged: bool
    file: int  # A TRUNCATE or a rewrite gives it another.
    is_full: bool
    is_partition: bool
    above: list[int]
    joined: list[str]  # The transactions that attached it. While detached, it may go unpublished.
    identity: list[str] | None
    writes: list[str]  # The transactions that have last altered each column.
    is_owned: bool
    owner: str

    def sql(self, db: Catalogue) -> str:
        return db.qualified(Name(self.name, self.schema))


class Attribute(Struct):
    number: int
    name: str
    type: int
    modifier: int
    collation: str | None
    is_virtual: bool
    formula: str | None  # Of a generated column, whose values the log need not have.


class Version(Struct, frozen=True):
    """All of a table that can change without a word in the log."""

    server: str  # With the publication. Positions count only while this stays.
    published: str
    layout: str
    files: str
    writes: str
    labels: tuple[int, str]


class Facts(Struct):
    parts: list[Part]
    columns: list[Attribute]
    primary: list[str] | None
    uniques: list[list[str]]
    labels: list[str]  # Of the enums that it uses.
    members: list[str]  # Of its composite types.
    is_readable: bool

    @property
    def name(self) -> str:
        return self.parts[0].name

    @property
    def leaves(self) -> list[Part]:
        return [part for part in self.parts if part.kind != "p"]

    def flaws(self, db: Catalogue) -> Iterator[tuple[Part, str]]:
        """Why a part must not be published, or cannot be."""
        is_virtual = any(column.is_virtual for column in self.columns)
        for part in self.leaves:
            name, harm = part.sql(db), "so publishing it would make every UPDATE and DELETE fail"
            if part.kind != "r":
                kind = _KINDS.get(part.kind, "no table")
                yield part, f"{name} is {kind}, which has no log. Capture the tables behind it."
            elif not part.is_logged:
                yield part, f"{name} is not logged. Run: ALTER TABLE {name} SET LOGGED;"
            elif part.is_full and is_virtual:
                cure = (
                    f"Give it a primary key, and run: ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
                )
                yield part, f"{name} has a virtual column in its replica identity, {harm}. {cure}"
            elif not (part.is_full or part.identity):
                cure = (
                    "Give it a primary key that is not DEFERRABLE, or run: "
                    f"ALTER TABLE {name} REPLICA IDENTITY FULL;"
                )
                yield part, f"{name} has no replica identity, {harm}. {cure}"

    def key(self, db: Catalogue, given: Sequence[str]) -> list[str]:
        """By which changes are told apart; none if only all of a row's old values tell."""
        logged = {column.name for column in self.columns if not column.formula}

        def lacking(key: Sequence[str]) -> list[Part]:
            known = (
                (p, logged if p.is_full else logged & {*(p.identity or ())}) for p in self.leaves
            )
            return [part for part, names in known if not names.issuperset(key)]

        own = [self.primary, *(part.identity for part in self.leaves)]
        choices = [given] if given else [key for key in own if key]
        if found := next((key for key in choices if not lacking(key)), None):
            return list(found)
        if not choices:
            return []
        names, table = ", ".join(choices[0]), lacking(choices[0])[0].sql(db)
        if not logged.issuperset(choices[0]):
            raise LevadaError(
                f"the key ({names}) of {table} has a generated column, so the log cannot tell "
                "which row a delete is about. Name the columns that it is made from in `keys`."
            )
        raise LevadaError(
            f"a delete from {table} does not bring the old values of ({names}). Use the columns "
            f"of its replica identity as `keys`, or run: ALTER TABLE {table} REPLICA IDENTITY FULL;"
        )

    def is_unique(self, key: Sequence[str]) -> bool:
        """At every step of a transaction, and across all parts."""
        has_heirs = any(not part.is_partition for part in self.parts[1:])
        return not has_heirs and any(set(key).issuperset(each) for each in self.uniques)

    def version(self, server: str, published: Any) -> Version:
        columns = [(c.number, c.name, c.type, c.modifier, c.formula) for c in self.columns]
        return Version(
            server,
            _digest(published),
            _digest(columns, self.members, [(part.oid, part.joined) for part in self.parts]),
            _digest([part.file for part in self.parts]),
            _digest([part.writes for part in self.parts]),
            (len(self.labels), _digest(self.labels)),
        )

    def difference(self, old: Version, new: Version, is_watched: bool) -> str:
        """Why the log is not enough. If `is_watched`, it has every write and every TRUNCATE."""
        if old.server != new.server:
            return "its server or its publication is another one"
        if old.layout != new.layout:
            return "its columns or partitions have changed, or it has been replaced"
        if old.published != new.published:
            return "its publication has changed"
        if old.labels[1] != _digest(self.labels[: old.labels[0]]):
            return "a label of an enum has changed"
        # VACUUM FULL makes a new file too, but alters no column.
        is_harmless = is_watched and len(self.parts) == 1 and old.writes == new.writes
        return "" if old.files == new.files or is_harmless else "it was truncated or rewritten"


def facts_of(db: Catalogue, tables: Sequence[Watched]) -> list[Facts]:
    found = dict(
        db.rows(
            "WITH asked AS (SELECT * FROM unnest(",
            bind([each.name.schema for each in tables]),
            "::name[], ",
            bind([each.name.table for each in tables]),
            f"::name[]) WITH ORDINALITY AS asked(schema, name, place)) SELECT * FROM ({_TABLES}) t",
        )
    )
    described = []
    for place, (name, apart, *_) in enumerate(tables, 1):
        if place not in found:
            raise LevadaError(f'{db.address}: the table "{name}" has just gone.')
        facts = msgspec.convert(found[place], Facts)
        facts.parts[1:] = [p for p in facts.parts[1:] if f"{p.schema}.{p.name}" not in apart]
        described.append(facts)
    return described


def _digest(*values: Any) -> str:
    return sha256(msgspec.json.encode(values)).hexdigest()[:12]
