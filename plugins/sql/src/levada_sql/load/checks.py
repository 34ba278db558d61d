"""What a column refuses beyond its type. Servers would cut or round some of these silently."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_sql.database import Answer, Column, Database, Name, Table, places_of
from levada_toolkit.forms import native_text

_SHOWN = 80


def misfits(
    db: Database,
    columns: Sequence[Column],
    arrays: Sequence[pa.Array],
    absent: Mapping[str, pa.Array] = {},
) -> dict[int, str]:
    """The first reason for each row that the table cannot take unchanged.

    `absent` has, by a column's name, the rows whose null is not to be written.
    """
    reasons: dict[int, str] = {}
    for column, values in zip(columns, arrays, strict=True):
        for wrong, expected in _tests(db, column, values):
            skipped = absent.get(column.name)
            rows = pc.indices_nonzero(wrong if skipped is None else pc.and_not(wrong, skipped))
            found = native_text(values.take(rows)).to_pylist() if len(rows) else []
            for row, text in zip(rows.to_pylist(), found, strict=True):
                reason = f'column "{column.name}": expected {expected}, found {_shown(text)}'
                reasons.setdefault(row, reason)
    return reasons


def _shown(text: str | None) -> str:
    if text is None:
        return "null"
    return '"' + text[:_SHOWN].replace("\0", "\\0") + ('..."' if len(text) > _SHOWN else '"')


def _tests(db: Database, column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    if not column.nullable and values.null_count:
        yield values.is_null(), "a value"
    if column.verbatim:
        return
    yield from db.limits(column, values)
    is_text = values.type == pa.string()
    if is_text and column.length is not None:
        too_long = pc.greater(pc.utf8_length(values), column.length)
        yield too_long, f"at most {column.length} characters"
    if column.size is not None and (is_text or values.type == pa.binary()):
        yield pc.greater(pc.binary_length(values), column.size), f"at most {column.size} bytes"
    for character in column.swaps if is_text else ():
        yield (
            pc.match_substring(values, character),
            f"text without {character}, which it would swap",
        )
    if is_text and column.labels is not None:
        known = pc.is_in(values, pa.array([*column.labels, None], pa.string()))
        yield pc.invert(known), f"a label of {column.declared}"
    given = places_of(values.type)
    if column.places is not None and given > column.places:
        ticks = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
        step = 10 ** (given - column.places)
        rounded = pc.multiply(pc.divide(ticks, step), step)
        yield pc.not_equal(ticks, rounded), f"at most {column.places} places in the seconds"


def require_same_types(db: Database, name: Name, table: Table, columns: Iterable[Column]) -> None:
    """After the rows, as only they lock the table. They were checked against its earlier types."""
    kept = {column.name for column in columns}

    def compare(answers: Sequence[Answer]) -> None:
        for column, now in answers[0].rows:
            if column in kept and table.types.get(column, now) != now:
                raise LevadaError(
                    f'column "{column}" of {name} was changed from {table.types[column]} to {now} '
                    "during this run. Run it again."
                )

    if table.types_query:
        db.defer([table.types_query], compare)


def require_unique(db: Database, name: Name, table: Table, matched: Sequence[Column]) -> None:
    keys = {column.name for column in matched}
    created = table.primary and {column.name for column in table.primary} <= keys
    if not created and not any(unique <= keys for unique in table.uniques):
        index = db.quote(db.legal("_".join([name.table, *sorted(keys), "key"])))
        raise LevadaError(
            f"an upsert needs a unique constraint on the keys, and {name} has none. Add "
            f"it with: CREATE UNIQUE INDEX {index} ON {table.sql} ({db.names(matched)});"
        )
