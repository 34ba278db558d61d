"""Describes any number of PostgreSQL tables in one query."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from levada_sql.database import Catalogue, Name, Table, bind
from levada_sql.engines.postgres import types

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
    "size": """SELECT CASE WHEN c.relkind IN ('r', 'm') AND NOT c.relhassubclass
        THEN greatest(pg_table_size(c.oid), 1) ELSE 0 END""",
}


def describe_all(db: Catalogue, names: Sequence[Name]) -> dict[Name, Table]:
    found = db.rows(
        f"SELECT place, {', '.join(f'({query})' for query in _FACTS.values())} FROM unnest(",
        bind([name.schema or None for name in names]),
        "::name[], ",
        bind([name.table for name in names]),
        f"::name[]) {_FOUND} ORDER BY place",
    )
    facts = {names[place - 1]: dict(zip(_FACTS, rest, strict=True)) for place, *rest in found}
    return {name: _table(db.qualified(name), each) for name, each in facts.items()}


def _table(sql: str, facts: dict[str, Any]) -> Table:
    uniques, actions = facts["uniques"] or (), set(facts["actions"] or ())
    primary: list[int] = next((numbers for is_primary, numbers in uniques if is_primary), [])
    columns = {
        number: evolve(
            types.column_of(name, declared, is_enum),
            nullable=not required,
            generated=generated,
            key=primary.index(number) + 1 if number in primary else 0,
        )
        for number, name, required, generated, declared, is_enum in facts["columns"] or ()
    }
    return Table(
        sql,
        list(columns.values()),
        [frozenset(columns[number].name for number in numbers) for _, numbers in uniques],
        frozenset(facts["parents"] or ()),
        referenced=bool(actions),
        cascades=bool(actions - {"a", "r"}),
        triggers=facts["triggers"],
        size=int(facts["size"]),
    )
