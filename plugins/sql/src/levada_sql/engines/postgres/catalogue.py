"""Describes any number of PostgreSQL tables in one query."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from levada_sql.database import (
    UNBUILT,
    UNTYPED,
    Catalogue,
    Column,
    Dependent,
    Follower,
    Name,
    Numbering,
    Table,
    bind,
)
from levada_sql.engines.postgres import nested, types
from levada_sql.engines.postgres.watching import BENEATH

# Not `to_regclass`, whose cache may not know of a table that another run has just made.
_FOUND = """WITH ORDINALITY AS asked(schema, name, place), LATERAL (
    SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, array_position(
        CASE WHEN schema IS NULL THEN current_schemas(true) ELSE ARRAY[schema] END, nspname) AS rank
    WHERE rank > 0 AND relname = asked.name ORDER BY rank LIMIT 1) AS c"""
# What is told of the table `c`, under its name.
_FACTS = {
    "columns": f"""SELECT json_agg(
            json_build_array(attnum, attname, attnotnull, attgenerated <> '', declared, is_enum)
            ORDER BY attnum)
        FROM (SELECT atttypid AS type, atttypmod AS mod, * FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS a, {types.BASE_TYPE}""",
    "uniques": """SELECT json_agg(
            json_build_array(indisprimary, (indkey::int2[])[0:indnkeyatts - 1]))
        FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid
            AND indpred IS NULL AND indexprs IS NULL""",
    "parents": """SELECT json_agg(p.relname)
        FROM pg_constraint JOIN pg_class p ON p.oid = confrelid WHERE conrelid = c.oid""",
    # By way of pg_depend, as pg_constraint has no index on the table that is pointed to.
    "actions": """SELECT json_agg(confdeltype) FROM pg_depend JOIN pg_constraint k ON k.oid = objid
        WHERE refclassid = 'pg_class'::regclass AND classid = 'pg_constraint'::regclass
            AND refobjid = c.oid AND confrelid = c.oid AND conrelid <> c.oid""",
    "triggers": """SELECT c.relhasrules OR c.relhassubclass OR c.relispartition
        OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)""",
    "is_open": """SELECT bool_and(has_table_privilege(c.oid, needed))
        FROM unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) AS needed""",
    "encoding": "SELECT current_setting('server_encoding')",
    "indirect": "SELECT c.relhasrules",
    "policies": "SELECT c.relrowsecurity AND row_security_active(c.oid)",
    "home": "SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace",
    "heirs": """WITH RECURSIVE below(oid) AS (SELECT c.oid WHERE c.relhassubclass
            UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = below.oid)
        SELECT json_agg(json_build_array(h.relname, nspname)) FROM below JOIN pg_class h USING (oid)
        JOIN pg_namespace n ON n.oid = h.relnamespace WHERE h.oid <> c.oid""",
}
_COLUMNS = "FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped"
_FOR_READING = {
    # This waits for whoever has locked the table.
    "size": """SELECT CASE WHEN c.relkind IN ('r', 'm') AND NOT c.relhassubclass
        THEN greatest(pg_table_size(c.oid), 1) ELSE 0 END""",
}
_FOR_WRITING = {
    "unbuilt": f"""SELECT pg_has_role(c.relowner, 'USAGE') FROM pg_description WHERE objoid = c.oid
        AND classoid = 'pg_class'::regclass AND objsubid = 0 AND description = '{UNBUILT}'""",
    "types": nested.OWN_TYPES,
    # A parent that passes its rows on to its children is partitioned in all but name.
    "only": r"""SELECT c.relhassubclass AND c.relkind = 'r'
        AND NOT EXISTS (SELECT FROM pg_rewrite
            WHERE ev_class = c.oid AND ev_type = '3' AND is_instead)
        AND NOT EXISTS (SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
            WHERE tgrelid = c.oid AND tgtype & 7 = 7
                AND prosrc ~* 'return[[:space:]]+null' AND prosrc ~* 'insert[[:space:]]+into')""",
    "defaulted": f"""SELECT json_agg(attnum) {_COLUMNS} AND (atthasdef OR attidentity <> ''
        OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid))""",
    # Defaults that call only the server's own functions, and draw no number.
    "inert": """SELECT json_agg(adnum) FROM pg_attrdef d WHERE adrelid = c.oid
        AND pg_get_expr(adbin, adrelid) !~ 'nextval|setval'
        AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_attrdef'::regclass
            AND objid = d.oid AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))""",
    "folding": f"""SELECT json_agg(attnum) {_COLUMNS} AND attcollation <> 0
        AND (SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation)""",
    # Only the owner can change a type, and not under a view, a policy or the like.
    "untyped": f"""SELECT json_agg(objsubid) FROM pg_description d WHERE objoid = c.oid
        AND classoid = 'pg_class'::regclass AND description = '{UNTYPED}'
        AND pg_has_role(c.relowner, 'USAGE') AND NOT c.relhassubclass
        AND NOT EXISTS (SELECT FROM pg_depend LEFT JOIN pg_constraint k ON k.oid = objid
            WHERE refclassid = classoid AND refobjid = c.oid AND refobjsubid = d.objsubid
                AND classid <> classoid AND coalesce(contype, '') NOT IN ('p', 'u', 'n'))""",
    # Null without triggers, and otherwise whether one of them waits for the commit.
    "reaps": f"""SELECT CASE WHEN c.relhastriggers OR c.relhasrules OR c.relhassubclass THEN (
        {BENEATH} SELECT bool_or(tginitdeferred) FROM beneath, LATERAL (
            SELECT tginitdeferred FROM pg_trigger WHERE tgrelid = part AND NOT tgisinternal
            UNION ALL SELECT false FROM pg_rewrite WHERE ev_class = part AND ev_type <> '1') AS t
        ) END""",
    # Only the text of a view's stored query tells which column each of its own comes from.
    "numberings": f"""WITH RECURSIVE under(number, owner, place, name) AS (
            SELECT attnum, attrelid, attnum, attname {_COLUMNS}
                AND (c.relkind = 'v' OR atthasdef OR attidentity <> '')
            UNION SELECT number, attrelid, attnum, attname FROM under
            JOIN pg_rewrite ON ev_class = owner AND ev_type = '1', LATERAL (
                SELECT entry FROM regexp_matches(replace(ev_action::text, chr(92) || ' ', '_'),
                    ':resno ([0-9]+) :resname [^ ]+ :ressortgroupref [0-9]+ '
                    ':resorigtbl ([0-9]+) :resorigcol ([0-9]+)', 'g') WITH ORDINALITY AS e(entry, n)
                WHERE entry[1]::int = place ORDER BY n DESC LIMIT 1) AS outermost
            JOIN pg_attribute ON (attrelid, attnum) = (entry[2]::oid, entry[3]::int))
        SELECT json_agg(json_build_array(number, seqrelid::regclass::text,
            seqmin, seqmax, seqincrement, has_column_privilege(c.oid, number, 'SELECT'),
            has_sequence_privilege(seqrelid, 'SELECT'), has_sequence_privilege(seqrelid, 'UPDATE'),
            has_sequence_privilege(seqrelid, 'USAGE, UPDATE'),
            CASE WHEN owner <> c.oid AND has_column_privilege(owner, place, 'SELECT')
                THEN ARRAY[owner::regclass::text, quote_ident(name)] END))
        FROM under, LATERAL (
            SELECT refobjid AS seqrelid FROM pg_attrdef d JOIN pg_depend
                ON classid = 'pg_attrdef'::regclass AND objid = d.oid
                WHERE (adrelid, adnum) = (owner, place)
                    AND pg_get_expr(adbin, adrelid) ~ '^nextval[(][^()]*[)]$'
            UNION SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass
                AND (refobjid, refobjsubid) = (owner, place) AND deptype = 'i'
            ) AS used JOIN pg_sequence USING (seqrelid) WHERE NOT seqcycle""",
}
_TYPES = """SELECT attname, declared FROM (SELECT attname, atttypid AS type, atttypmod AS mod
    FROM pg_attribute WHERE attnum > 0 AND attrelid = """
_DEPENDENTS = """SELECT relname, nspname, confdeltype = 'c', (
        SELECT json_agg(json_build_array(a.attname, b.attname))
        FROM unnest(conkey, confkey) AS pair(child, parent)
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, child)
        JOIN pg_attribute b ON (b.attrelid, b.attnum) = (confrelid, parent))
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
    JOIN pg_namespace n ON n.oid = relnamespace WHERE confdeltype IN ('c', 'n', 'd')
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = k.conparentid AND confrelid = k.confrelid)
    AND confrelid = """
_FOLLOWERS = """SELECT relname, nspname, a.attname, b.attname,
        EXISTS (SELECT FROM pg_rewrite WHERE ev_class = conrelid AND ev_type = '2')
        OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = conrelid AND NOT tgisinternal
            AND tgtype & 16 > 0 AND tgenabled <> 'D')
    FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
    JOIN pg_namespace n ON n.oid = relnamespace
    CROSS JOIN unnest(conkey, confkey) AS pair(child, parent)
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, child)
    JOIN pg_attribute b ON (b.attrelid, b.attnum) = (confrelid, parent)
    WHERE confupdtype = 'c' AND confrelid = """


def followers(db: Catalogue, name: Name) -> list[Follower]:
    found = db.rows(_FOLLOWERS, bind(db.qualified(name)), "::regclass")
    return [Follower(Name(table, schema), *rest) for table, schema, *rest in found]


def dependents(db: Catalogue, name: Name) -> list[Dependent]:
    found = db.rows(_DEPENDENTS, bind(db.qualified(name)), "::regclass ORDER BY 2, 1")
    return [Dependent(Name(*child), pairs, deletes) for *child, deletes, pairs in found]


def describe_all(db: Catalogue, names: Sequence[Name]) -> dict[Name, Table]:
    asked = _FACTS | (_FOR_WRITING if db.writes else _FOR_READING)
    found = db.rows(
        f"SELECT place, {', '.join(f'({query})' for query in asked.values())} FROM unnest(",
        bind([name.schema or None for name in names]),
        "::name[], ",
        bind([name.table for name in names]),
        f"::name[]) {_FOUND} ORDER BY place",
    )
    facts = {names[place - 1]: dict(zip(asked, rest, strict=True)) for place, *rest in found}
    return {name: _table(db.qualified(name), each) for name, each in facts.items()}


def _table(sql: str, facts: dict[str, Any]) -> Table:
    uniques, actions = facts["uniques"] or (), set(facts["actions"] or ())
    primary: list[int] = next((numbers for is_primary, numbers in uniques if is_primary), [])
    numberings = {number: _numbering(*rest) for number, *rest in facts.get("numberings") or ()}
    # TimescaleDB's chunks are its own affair.
    heirs = [Name(*heir) for heir in facts["heirs"] or () if heir[1] != "_timescaledb_internal"]
    columns = {
        number: evolve(
            nested.with_parts(types.column_of(name, declared, is_enum), facts.get("types") or {}),
            nullable=not required,
            generated=generated,
            defaulted=number in (facts.get("defaulted") or ()),
            inert=number in (facts.get("inert") or ()),
            numbering=numberings.get(number),
            folds=number in (facts.get("folding") or ()) or declared.endswith("citext"),
            untyped=number in (facts.get("untyped") or ()),
            key=primary.index(number) + 1 if number in primary else 0,
        )
        for number, name, required, generated, declared, is_enum in facts["columns"] or ()
    }
    return Table(
        sql,
        [_in_encoding(column, facts["encoding"]) for column in columns.values()],
        [frozenset(columns[number].name for number in numbers) for _, numbers in uniques],
        frozenset(facts["parents"] or ()),
        referenced=bool(actions),
        cascades=bool(actions - {"a", "r"}),
        triggers=facts["triggers"],
        size=int(facts.get("size", 0)),
        indirect=facts["indirect"],
        policies=facts["policies"],
        is_open=facts["is_open"],
        reaps=facts.get("reaps") is not None,
        reaps_late=bool(facts.get("reaps")),
        unbuilt=bool(facts.get("unbuilt")),
        home=facts["home"],
        types={name: declared for _, name, _, _, declared, _ in facts["columns"] or ()},
        types_query=(_TYPES, bind(sql), f"::regclass) AS a, {types.BASE_TYPE}"),
        heirs=heirs,
        only=bool(heirs and facts.get("only")),
    )


def _in_encoding(column: Column, encoding: str) -> Column:
    if encoding == "SQL_ASCII":  # It counts bytes, and cuts the spaces that are too many.
        parts = tuple(_in_encoding(part, encoding) for part in column.parts)
        return evolve(column, size=column.size or column.length, parts=parts)
    return evolve(column, swaps="¦") if encoding == "EUC_JP" else column


def _numbering(sql: str, low: int, high: int, step: int, *facts: Any) -> Numbering:
    sees_ids, reads, sets, uses, source = facts
    values = range(low, high + 1, step) if step > 0 else range(high, low - 1, step)
    rights = "set" if reads and sets else "use" if uses else "read" if reads else ""
    return Numbering(sql, values, rights if sees_ids or source else "", source and tuple(source))
