"""Asks the server what a column makes of values, where SQLAlchemy's type does not tell."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from attrs import asdict, frozen

from levada.errors import LevadaError
from levada_sql.database import Column, Database, Name, bind
from levada_sql.engines.generic.types import bound_as
from levada_sql.engines.respelling import changes, rounds

MYSQL = ("mysql", "mariadb")
# SQLAlchemy tells the places of their times, and they refuse a character that they cannot store.
_PLAIN = ("postgresql", "sqlite", *MYSQL)
_AT_ONCE = 250  # Within every server's limits on columns and parameters.
_TRIAL = "_levada_trial"
_ORACLE_TYPES = """SELECT column_name, CASE data_type WHEN 'NUMBER'
    THEN 'NUMBER(38, ' || data_scale || ')' ELSE data_type END FROM all_tab_columns
    WHERE (data_type LIKE '%(%' OR (data_precision IS NULL AND data_scale > 0)) AND table_name = """


@frozen(kw_only=True)
class Doubted(Column):
    """One whose type may hold less than it seems to."""

    table: str
    cast: str  # Its type in full, if that is known.
    is_text: bool  # Whether it is for any text, which must then come back as it went.


def doubted(db: Database, name: Name, column: Column, type_: Any) -> Column:
    dialect = db.connection.dialect.name
    is_nameless = type(type_) is sa.String  # As PostgreSQL's `name` and `"char"` are given.
    is_text = isinstance(type_, sa.String)
    is_sure = {
        "text": isinstance(type_, sa.Uuid | sa.Text | sa.Unicode)
        or (is_text and dialect in _PLAIN),
        "decimal": bool(column.arrow) or (dialect, column.declared) == ("postgresql", "NUMERIC"),
        "float": bool(re.fullmatch(r"DOUBLE( PRECISION)?|REAL|FLOAT\(53\)", column.declared)),
        "time": dialect in _PLAIN,
        "timestamp": dialect in _PLAIN,
        "binary": not isinstance(type_, sa.BINARY),
        "json": dialect not in MYSQL,
    }.get(column.kind, True)
    if is_sure and not is_nameless:
        return column
    cast = "" if is_nameless else column.declared
    if dialect == "oracle":  # SQLAlchemy leaves out the places.
        owner = bind(name.schema) if name.schema else "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"
        query = (_ORACLE_TYPES, bind(name.table), " AND owner = ", owner)
        cast = dict(map(tuple, db.rows(*query))).get(column.name, cast)
    own = asdict(column, recurse=False)
    return Doubted(**own, table=db.qualified(name), cast=cast, is_text=is_text)


def altered(db: Database, column: Doubted, values: pa.Array) -> dict[int, str]:
    cells = [cell for (cell,) in db.encode([column], [values])]
    given = [cell for cell in dict.fromkeys(cells) if _is_in_doubt(column, cell)]

    def changed(asked: list[Any]) -> set[Any]:
        parts = (asked[start : start + _AT_ONCE] for start in range(0, len(asked), _AT_ONCE))
        return {value for part in parts for value in _changed(db, column, part)}

    try:
        few = _typical(given) if given and column.kind in ("time", "timestamp") else given
        wrong = changed(few)
        if wrong and len(few) < len(given):
            wrong = changed(given)
    except LevadaError as error:
        raise LevadaError(
            f'{error} That was a trial of values for column "{column.name}". If they are sound, '
            "load them into a text column, and convert them in `after_sql`."
        ) from error
    expected = f"expected a value that {column.cast or 'its type'} holds unchanged"
    return {
        row: f'column "{column.name}": {expected}, found "{str(cell)[:80]}"'
        for row, cell in enumerate(cells)
        if cell in wrong
    }


def _typical(times: list[Any]) -> list[Any]:
    """A type that holds the first, the last and one with each ending holds all of them."""
    endings = {(each.microsecond, 0 if each.microsecond else each.second): each for each in times}
    return list({min(times), max(times), *endings.values()})


def _is_in_doubt(column: Doubted, value: Any) -> bool:
    if isinstance(value, datetime | time):
        return bool(value.second or value.microsecond)
    if value is not None and column.kind == "json":
        return bool(re.search(r"[\d.]{16}", value))
    return value is not None and not (column.is_text and column.cast and value.isascii())


def _changed(db: Database, column: Doubted, given: Sequence[Any]) -> Iterator[Any]:
    dialect = db.connection.dialect.name
    if dialect == "postgresql" and re.fullmatch(r"INTERVAL\b[^[]*", column.cast):
        from levada_sql.engines.postgres.probing import cut_intervals

        yield from (text for text in given if re.search(r"\.\d{6}0*[1-9]", text))
        yield from cut_intervals(db, column.cast, list(given))
        return
    # Their casts know few types, or do not convert as a column does.
    ask = _stored if dialect in ("sqlite", *MYSQL) else _converted
    pairs = zip(given, ask(db, column, given), strict=True)
    yield from (value for value, stored in pairs if not _is_kept(column, value, stored))


def _converted(db: Database, column: Doubted, given: Sequence[Any]) -> Sequence[Any]:
    dialect, quote = db.connection.dialect.name, db.quote
    # A null of the column's own type gives that type to the value, and needs no name for it.
    null = f"(SELECT {quote(column.name)} FROM {column.table} WHERE 1 = 0)"
    if dialect == "mssql":
        before, after = f"ISNULL({null}, ", ")"
        if column.base in ("", "sql_variant"):  # Its drivers cannot fetch these.
            before, after = f"CAST({before}", f"{after} AS NVARCHAR(MAX))"
    elif column.cast:
        before, after = "CAST(", f" AS {column.cast})"
    else:
        before, after = f"COALESCE({null}, ", ")"
    if dialect == "postgresql" and column.kind == "text":
        before, after = f"CAST({before}", f"{after} AS text)"
    before, after = before.replace(":", "\\:"), after.replace(":", "\\:")
    bound = bound_as(column) or sa.types.NullType()
    outputs = (
        sa.text(f"{before}:v{n} {after} AS c{n}").bindparams(sa.bindparam(f"v{n}", value, bound))
        for n, value in enumerate(given)
    )
    with db.errors(), db.timed(f"TRY {column.table}"):
        return tuple(db.connection.execute(sa.select(*outputs)).one())


def _stored(db: Database, column: Doubted, given: Sequence[Any]) -> Sequence[Any]:
    name, is_mysql = db.quote(column.name), db.connection.dialect.name in MYSQL
    # The common types are worked out here, since an append may have no right to a trial.
    if is_mysql and column.cast == "FLOAT":
        return list(pa.array(given, pa.float64()).cast(pa.float32()).to_pylist())
    if is_mysql and (size := re.fullmatch(r"BINARY\((\d+)\)", column.cast)):
        return [value.ljust(int(size[1]), b"\0") for value in given]
    number = Column(_TRIAL, "", "", "integer")
    empty = f"SELECT 0 AS {_TRIAL}, {name} FROM {column.table} WHERE 1 = 0"
    db.execute(f"CREATE TEMPORARY TABLE {_TRIAL} AS {empty}")
    db.send(_TRIAL, [number, column], list(enumerate(given)))
    exact = f"{name} + 0e0" if column.kind == "float" else name  # MySQL prints only six digits.
    found = db.rows(f"SELECT {exact} FROM {_TRIAL} ORDER BY {_TRIAL}")
    db.execute(f"DROP {'TEMPORARY' * is_mysql} TABLE {_TRIAL}")  # Without the word, it commits.
    return [value for (value,) in found]


def _is_kept(column: Doubted, value: Any, stored: Any) -> bool:
    if stored is None:
        return bool(value == "")  # Which is Oracle's null.
    if column.kind == "float":
        short = pa.array([float(stored)]).cast(pa.float32()).cast(pa.string())[0].as_py()
        return value != value or value in (float(stored), float(short))
    if column.kind == "decimal":
        return Decimal(str(value)) == Decimal(str(stored))
    if column.kind == "json":
        return not rounds(value, str(stored))
    if isinstance(value, datetime) and isinstance(stored, datetime) and not stored.tzinfo:
        # Some drivers leave out the zone, in which only whole minutes differ.
        kept = (value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None) - stored
        return not (kept.total_seconds() % 900 if value.tzinfo else kept)
    if column.kind != "text":
        return bool(value == stored)
    if column.is_text:
        return bool(value.rstrip(" ") == str(stored).rstrip(" "))
    is_bits = isinstance(stored, bytes) and column.base == "bit"
    return not changes(value, str(int.from_bytes(stored) if is_bits else stored))
