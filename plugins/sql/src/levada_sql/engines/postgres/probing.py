"""Asks the server what it makes of values that only it can parse."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from levada_sql.database import Column, Database, DatabaseError, bind
from levada_sql.engines.postgres.copy import array_literals
from levada_sql.engines.postgres.nested import leaves
from levada_sql.engines.postgres.sifting import sentences
from levada_sql.engines.respelling import rounds

_KEEP_TEXT = ("citext", "hstore", "ltree")
_PARSE = """DECLARE _text text; _refusals json[] := '{{}}'; _detail text;
BEGIN
    FOR _text IN SELECT json_array_elements_text(current_setting('levada.given')::json) LOOP
        BEGIN
            PERFORM _text::{declared};
        EXCEPTION WHEN data_exception THEN
            GET STACKED DIAGNOSTICS _detail = PG_EXCEPTION_DETAIL;
            _refusals := _refusals || json_build_array(_text, SQLERRM, _detail);
        END;
    END LOOP;
    PERFORM set_config('levada.given', to_json(_refusals)::text, true);
END"""


class Question(NamedTuple):
    """Texts of a type that may cut them without a word, and the row of each."""

    column: Column
    texts: pa.Array
    rows: pa.Array


def questions(columns: Sequence[Column], arrays: Sequence[pa.Array]) -> list[Question]:
    return [
        Question(*found)
        for column, values in zip(columns, arrays, strict=True)
        if column.arrow is None and not column.verbatim
        for found in leaves(column, values, _may_cut)
    ]


def _may_cut(column: Column) -> bool:
    if column.opaque:
        return not column.declared.endswith(_KEEP_TEXT)
    return bool(re.fullmatch(r"interval [a-z ]*(year|month|day|hour|minute)", column.declared))


def changed(db: Database, asked: Sequence[Question]) -> dict[int, str]:
    """The reason for each row with a value that would not be stored as it is."""
    reasons: dict[int, str] = {}
    for column, texts, rows in asked:
        find = _rounded if column.opaque else cut_intervals
        wrong = set(find(db, column.declared, texts.drop_null().unique().to_pylist()))
        expected = (
            f'column "{column.name}": expected a value that {column.declared} holds unchanged'
        )
        pairs = zip(rows.to_pylist(), texts.to_pylist(), strict=True) if wrong else ()
        reasons |= {row: f'{expected}, found "{t[:80]}"' for row, t in pairs if t in wrong}
    return reasons


def cut_intervals(db: Database, declared: str, texts: list[str]) -> Iterator[str]:
    """`interval day` drops all smaller units. A bare count is in its own."""
    given = [text for text in texts if not re.fullmatch(r"[-+]?\d+( \d+)?", text)]
    cut = f"::text[]) AS v WHERE v::interval <> v::interval::{declared}"
    return (text for (text,) in db.rows("SELECT v FROM unnest(", bind(given), cut))


def _rounded(db: Database, declared: str, texts: list[str]) -> Iterator[str]:
    found = db.rows(
        "SELECT v, stored FROM unnest(",
        bind(texts),
        f"::text[]) AS v, format('%s', v::{declared}) AS stored ",
        "WHERE stored <> replace(v, ' ', '')",
    )
    return (text for text, stored in found if rounds(text, stored))


def unreadable(
    db: Database, columns: Sequence[Column], arrays: Sequence[pa.Array]
) -> dict[int, str]:
    """The reason for each row with a value that its type does not parse."""
    reasons: dict[int, str] = {}
    for column, values in zip(columns, arrays, strict=True):
        if column.arrow is None and values.type == pa.string():
            is_array = column.base == "array"
            texts = (array_literals(values, column) if is_array else values).to_pylist()
            said = _refusals(db, column.declared, [text for text in set(texts) if text is not None])
            named = f'column "{column.name}": '
            reasons |= {row: named + said[text] for row, text in enumerate(texts) if text in said}
    return reasons


def _refusals(db: Database, declared: str, texts: list[str]) -> dict[str, str]:
    with suppress(DatabaseError), db.attempt():  # What this cannot find is left for bisection.
        given = bind(json.dumps(texts, ensure_ascii=False))
        db.execute("SELECT set_config('levada.given', ", given, ", true) IS NULL")
        db.execute("DO ", bind(_PARSE.format(declared=declared)))
        ((found,),) = db.rows("SELECT current_setting('levada.given')::json")
        return {text: sentences(*said) for text, *said in found}
    return {}
