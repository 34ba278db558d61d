"""Asks the server what a column makes of values, where the standard does not say.

A few values stand for the rest: all are tried only if one of those comes back changed.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from attrs import asdict, frozen

from levada.errors import LevadaError
from levada_sql.database import Column, Database, Name, bind
from levada_sql.engines.generic.types import bound_as
from levada_sql.engines.respelling import changes

_AT_ONCE = 250  # Within every server's limits on columns and parameters.
# What every character set has. National ones put letters in the place of the rest of ASCII.
_EVERYWHERE = {*map(chr, range(32, 127)), *"\t\n\r"} - {*"#$@[\\]^`{|}~"}
_ORACLE_TYPES = """SELECT column_name, CASE data_type WHEN 'NUMBER'
    THEN 'NUMBER(38, ' || data_scale || ')' ELSE data_type END FROM all_tab_columns
    WHERE (data_type LIKE '%(%' OR (data_precision IS NULL AND data_scale > 0)) AND table_name = """
_TRIMMED = """SELECT name FROM sys.columns WHERE is_ansi_padded = 0 AND max_length > 0
    AND TYPE_NAME(system_type_id) = 'varchar' AND object_id = OBJECT_ID("""
# Nothing can be cast to a large type of these, so one with the same characters stands in.
_STAND_INS = {
    "oracle": {"clob": "VARCHAR2(8)", "long": "VARCHAR2(8)", "nclob": "NVARCHAR2(8)"},
    "mssql": {"text": "VARCHAR(8)", "ntext": "NVARCHAR(8)"},
}


@frozen(kw_only=True)
class Doubted(Column):
    """One whose type may hold less than it seems to."""

    trial: str  # An expression for what it makes of the value `\0`.
    is_text: bool = False  # Whether it is for any text, which must then come back as it went.
    is_bounded: bool = False  # Whether such a text may be too long for it.


def doubted(db: Database, name: Name | None, column: Column, type_: Any) -> Column:
    """Without a table's name, the column is yet to be made."""
    is_sure = {
        "text": isinstance(type_, sa.Uuid | sa.Enum) or column.base == "xml",
        "decimal": bool(column.arrow),
        "float": bool(re.fullmatch(r"DOUBLE( PRECISION)?|REAL|FLOAT\(53\)", column.declared)),
        "time": False,
        "timestamp": False,
        "binary": not isinstance(type_, sa.BINARY),
    }.get(column.kind, True)
    if is_sure:
        return column
    is_nameless = bool(name) and type(type_) is sa.String  # As PostgreSQL's `name` is given.
    is_large = isinstance(type_, sa.Text)
    is_text = is_large or bool(re.search("char|string", column.base))
    return Doubted(
        **asdict(column, recurse=False),
        trial=_trial(db, name, column, type_, "" if is_nameless else column.declared, is_text),
        is_text=is_text,
        is_bounded=is_nameless or bool(column.length and not is_large),
    )


def _trial(
    db: Database, name: Name | None, column: Column, type_: Any, declared: str, is_text: bool
) -> str:
    dialect, table = db.connection.dialect.name, name and db.qualified(name)
    cast = declared.partition(" COLLATE ")[0]
    cast = _STAND_INS.get(dialect, {}).get(re.split(r"\W", column.base)[0], cast)
    # A null of the column's own type gives that type to the value, and needs no name for it.
    null = f"(SELECT {db.quote(column.name)} FROM {table} WHERE 1 = 0)"
    if dialect == "oracle" and name:  # SQLAlchemy leaves out the places.
        owner = bind(name.schema) if name.schema else "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"
        query = (_ORACLE_TYPES, bind(name.table), " AND owner = ", owner)
        cast = dict(map(tuple, db.rows(*query))).get(column.name, cast)
    if dialect != "mssql" or not (name or is_text):
        return f"CAST(\0 AS {cast})" if cast else f"COALESCE({null}, \0)"
    if is_text:  # The collation decides the code page.
        collation = f" COLLATE {type_.collation}" if type_.collation else ""
        trial = f"CAST(CAST(\0 AS NVARCHAR(MAX)){collation} AS {cast})"
        is_trimmed = name and (column.name,) in db.rows(_TRIMMED, bind(table), ")")
        return f"CAST({f'RTRIM({trial})' if is_trimmed else trial} AS NVARCHAR(MAX))"
    can_fetch = column.base not in ("", "sql_variant")
    return f"ISNULL({null}, \0)" if can_fetch else f"CAST(ISNULL({null}, \0) AS NVARCHAR(MAX))"


def altered(db: Database, column: Doubted, values: pa.Array) -> dict[int, str]:
    cells = db.cells(column, values)
    given = [cell for cell in dict.fromkeys(cells) if cell is not None]
    wrong = set[Any]()
    if column.is_text:
        lost = _lost_characters(db, column, given)
        wrong = {text for text in given if not lost.isdisjoint(text)} if lost else wrong
    given = [value for value in given if value not in wrong and _is_in_doubt(column, value)]
    few = _typical(column, given) if given else given
    if found := _changed(db, column, few):
        wrong |= _changed(db, column, given) if len(few) < len(given) else found
    expected = f"expected a value that {column.declared or 'its type'} holds unchanged"
    return {
        row: f'column "{column.name}": {expected}, found "{str(cell)[:80]}"'
        for row, cell in enumerate(cells)
        if cell in wrong
    }


def _lost_characters(db: Database, column: Doubted, texts: Iterable[str]) -> set[str]:
    """Each is tried once in a run."""
    tried, lost = db.recall(("characters", column.trial), lambda: ({*_EVERYWHERE}, set[str]()))
    new = set("".join(texts)) - tried
    lost |= _changed(db, column, sorted(new))
    tried |= new
    return lost


def _is_in_doubt(column: Doubted, value: Any) -> bool:
    if isinstance(value, datetime | time):
        return bool(value.second or value.microsecond)
    if not column.is_text:
        return True
    is_plain = column.length and value.isascii() and not value.endswith(" ")
    return column.is_bounded and not is_plain


def _typical(column: Doubted, values: list[Any]) -> list[Any]:
    """A type that holds these holds all of them."""
    if column.is_text:  # The longest in either encoding, and one that ends in a space.
        longest = (max((len(t.encode(e)), t) for t in values)[1] for e in ("utf-8", "utf-16"))
        return list({*longest, next((text for text in values if text.endswith(" ")), values[0])})
    if column.kind not in ("time", "timestamp"):
        return values
    endings = {(each.microsecond, 0 if each.microsecond else each.second): each for each in values}
    return list({min(values), max(values), *endings.values()})


def _changed(db: Database, column: Doubted, asked: Sequence[Any]) -> set[Any]:
    parts = (asked[start : start + _AT_ONCE] for start in range(0, len(asked), _AT_ONCE))
    pairs = (
        pair for part in parts for pair in zip(part, _converted(db, column, part), strict=True)
    )
    try:
        return {value for value, stored in pairs if not _is_kept(column, value, stored)}
    except LevadaError as error:
        raise LevadaError(
            f'{error} That was a trial of values for column "{column.name}". If they are sound, '
            "load them into another text column, and convert them in `after_sql`."
        ) from error


def _converted(db: Database, column: Doubted, given: Sequence[Any]) -> Sequence[Any]:
    before, after = column.trial.replace(":", "\\:").split("\0")
    bound = bound_as(column) or sa.types.NullType()
    outputs = (
        sa.text(f"{before}:v{n} {after} AS c{n}").bindparams(sa.bindparam(f"v{n}", value, bound))
        for n, value in enumerate(given)
    )
    with db.errors(), db.timed(f"TRY {column.name}"):
        return tuple(db.connection.execute(sa.select(*outputs)).one())


def _is_kept(column: Doubted, value: Any, stored: Any) -> bool:
    if stored is None:
        return bool(value == "")  # Which is Oracle's null.
    if column.kind == "float":
        short = pa.array([float(stored)]).cast(pa.float32()).cast(pa.string())[0].as_py()
        return value != value or value in (float(stored), float(short))
    if column.kind == "decimal":
        return Decimal(str(value)) == Decimal(str(stored))
    if isinstance(value, datetime) and isinstance(stored, datetime) and not stored.tzinfo:
        # Some drivers leave out the zone, in which only whole minutes differ.
        kept = (value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None) - stored
        return not (kept.total_seconds() % 900 if value.tzinfo else kept)
    if column.kind != "text":
        return bool(value == stored)
    if column.base in ("char", "nchar", "character"):  # Their padding is no part of a value.
        return bool(value.rstrip(" ") == str(stored).rstrip(" "))
    return bool(value == stored) if column.is_text else not changes(value, str(stored))
