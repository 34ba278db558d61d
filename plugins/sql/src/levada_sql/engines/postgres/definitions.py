"""The structure of any number of PostgreSQL tables, in one query."""

from collections.abc import Iterator, Mapping
from typing import Any

from levada_sql.database import Catalogue, Definition, ForeignKey, Index, Name, Table, bind, ddl
from levada_sql.engines.postgres import types

_COLUMNS = "FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped"
_NAME = """(SELECT json_build_array(relname, nspname) FROM pg_class r
    JOIN pg_namespace n ON n.oid = relnamespace WHERE r.oid = {})"""
_NAMES = """(SELECT json_agg(attname ORDER BY place) FROM unnest({}) WITH ORDINALITY AS u(n, place)
    JOIN pg_attribute ON attrelid = {} AND attnum = n)"""
_SEQUENCES = """(SELECT json_agg(json_build_array(seqrelid::regclass::text, s.relname,
            EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = s.oid
                AND refobjid = c.oid AND refobjsubid = attnum),
            seqtypid::regtype::text, seqincrement, seqmin, seqmax, seqstart, seqcycle,
            CASE WHEN has_sequence_privilege(s.oid, 'SELECT, USAGE') AND s.relpersistence = 'p'
                THEN '(' || pg_sequence_last_value(s.oid) || ')' END))
    FROM pg_sequence JOIN pg_class s ON s.oid = seqrelid JOIN (
        SELECT refobjid AS seqrelid FROM pg_depend
            WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
        UNION SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass
            AND refobjid = c.oid AND refobjsubid = attnum AND deptype = 'i'
    ) AS used USING (seqrelid))"""
# Each gives a list of lists about the table `c`.
_FACTS = {
    "indexes": f"""SELECT json_agg(json_build_array(i.relname, indisunique,
            CASE WHEN indexprs IS NULL AND (indpred IS NULL OR NOT indisunique)
                AND NOT indisexclusion AND amname IN ('btree', 'hash', 'brin')
                THEN {_NAMES.format("(indkey::int2[])[0:indnkeyatts - 1]", "c.oid")} END,
            indoption::int2[], pg_get_indexdef(i.oid), pg_get_constraintdef(k.oid)) ORDER BY i.oid)
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am m ON m.oid = i.relam
        LEFT JOIN pg_constraint k ON conrelid = c.oid AND conindid = i.oid AND contype IN ('u', 'x')
        WHERE indrelid = c.oid AND indisvalid AND NOT indisprimary""",
    "keys": f"""SELECT json_agg(json_build_array(conname, {_NAMES.format("conkey", "conrelid")},
            {_NAME.format("confrelid")}, {_NAMES.format("confkey", "confrelid")}, confdeltype,
            confupdtype, condeferrable, condeferred, pg_get_constraintdef(k.oid)) ORDER BY k.oid)
        FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'f' AND conparentid = 0""",
    "children": f"""SELECT json_agg({_NAME.format("conrelid")})
        FROM pg_depend JOIN pg_constraint k ON k.oid = objid
        WHERE refclassid = 'pg_class'::regclass AND classid = 'pg_constraint'::regclass
            AND refobjid = c.oid AND confrelid = c.oid""",
    "checks": """SELECT json_agg(json_build_array(conname, pg_get_constraintdef(oid)) ORDER BY oid)
        FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c'""",
    "defaults": f"""SELECT json_agg(json_build_array(attname, attidentity,
            pg_get_expr(adbin, adrelid), {_SEQUENCES}) ORDER BY attnum)
        FROM pg_attribute LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = c.oid AND attgenerated = '' AND NOT attisdropped
            AND (atthasdef OR attidentity <> '')""",
    "enums": f"""SELECT json_agg(json_build_array(attname, declared, (
            SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum
            WHERE enumtypid = (WITH RECURSIVE under(oid, depth) AS (SELECT a.type, 0 UNION ALL
                    SELECT greatest(typbasetype, typelem), depth + 1 FROM pg_type JOIN under
                    USING (oid) WHERE typtype <> 'e')
                SELECT oid FROM under ORDER BY depth DESC LIMIT 1))))
        FROM (SELECT atttypid AS type, atttypmod AS mod, * {_COLUMNS} AND atttypid >= 16384) AS a,
            {types.BASE_TYPE} WHERE is_enum""",
    "others": f"""SELECT json_agg(json_build_array(kind, name)) FROM (
        SELECT 'trigger' AS kind, tgname::text AS name FROM pg_trigger
            WHERE tgrelid = c.oid AND NOT tgisinternal
        UNION ALL SELECT 'rule', rulename FROM pg_rewrite WHERE ev_class = c.oid AND ev_type <> '1'
        UNION ALL SELECT 'policy', polname FROM pg_policy WHERE polrelid = c.oid
        UNION ALL SELECT 'partitioning', '' WHERE c.relkind = 'p'
        UNION ALL SELECT 'inheritance', '' FROM pg_inherits WHERE inhrelid = c.oid AND inhseqno = 1
        UNION ALL SELECT 'domain', attname {_COLUMNS} AND atttypid >= 16384
            AND (SELECT typtype = 'd' FROM pg_type WHERE oid = atttypid)
        UNION ALL SELECT 'collation', attname {_COLUMNS} AND attcollation NOT IN (0, 100)
            AND atttypid <> 'name'::regtype) AS found""",
}
_RULES = {"a": "NO ACTION", "r": "RESTRICT", "c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}
_WHEN = {"a": "ALWAYS", "d": "BY DEFAULT"}


def of(db: Catalogue, tables: Mapping[Name, Table]) -> Iterator[Definition]:
    found = db.rows(
        f"SELECT nspname, relname, {', '.join(f'({query})' for query in _FACTS.values())} ",
        "FROM unnest(",
        bind([name.schema for name in tables]),
        "::name[], ",
        bind([name.table for name in tables]),
        "::name[]) AS asked(schema, name) JOIN pg_namespace ON nspname = schema "
        "JOIN pg_class c ON relnamespace = pg_namespace.oid AND relname = name",
    )
    for schema, table, *rest in found:
        name = Name(table, schema)
        facts = {what: fact or () for what, fact in zip(_FACTS, rest, strict=True)}
        yield Definition(
            types.SCHEME,
            name,
            tables[name],
            [_index(*each) for each in facts["indexes"]],
            [_key(*each) for each in facts["keys"]],
            frozenset(Name(*child) for child in facts["children"]),
            facts["checks"],
            {column: default for column, _, default, used in facts["defaults"] if not used},
            {
                column: (_WHEN.get(when), default, used)
                for column, when, default, used in facts["defaults"]
                if used
            },
            enums={
                c: (kind.removesuffix("[]"), labels or ()) for c, kind, labels in facts["enums"]
            },
            others=facts["others"],
        )


def _index(
    name: str, is_unique: bool, columns: Any, flags: Any, sql: str, constraint: str
) -> Index:
    """A partial index that forbids nothing is as good over all the rows."""
    descending = [column for column, flag in zip(columns or (), flags, strict=False) if flag & 1]
    words = ddl.terms(sql)
    own = constraint or " ".join(words[words.index("USING") :])
    return Index(name, columns or (), is_unique, descending, bool(constraint), own)


def _key(name: str, columns: Any, parent: Any, targets: Any, *rest: Any) -> ForeignKey:
    on_delete, on_update, may_wait, waits, sql = rest
    timing = " DEFERRABLE" * may_wait + " INITIALLY DEFERRED" * waits
    words = next(ddl.after(ddl.terms(sql), "REFERENCES"))
    own = "".join(f" {word}" for word in words[ddl.first_group(words) + 1 :])
    rules = _RULES[on_delete], _RULES[on_update]
    return ForeignKey(name, columns, Name(*parent), targets, *rules, timing, own)
