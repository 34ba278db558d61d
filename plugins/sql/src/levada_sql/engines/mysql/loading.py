"""Arrow columns as LOAD DATA or, where a server forbids that, as INSERTs of many rows."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import Column, Database, escaped, text_of
from levada_sql.engines.mysql.types import BOOLEAN
from levada_toolkit.strings import concatenated, joined

_STATEMENT_BYTES = 1 << 20
_ESCAPES = {"\\": "\\\\", "'": "''", "\0": "\\0"}


def text(column: Column, values: pa.Array) -> pa.Array:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    elif pa.types.is_timestamp(values.type):
        return (
            values.view(pa.timestamp(values.type.unit)).cast(pa.timestamp("us")).cast(pa.string())
        )
    elif pa.types.is_time(values.type):
        values = values.cast(pa.time64("us"))
    elif values.type == pa.float32():  # Its shortest spelling can lie past the largest float.
        values = values.cast(pa.float64()) if column.base == "float" else values
    elif column.declared == BOOLEAN and values.type == pa.string():
        return escaped(pc.ascii_lower(values), {"true": "1", "false": "0"})
    elif column.base == "year":  # A single 0 would mean 2000.
        return pc.utf8_lpad(text_of(values), 4, "0")
    elif column.kind == "timestamp":
        values = pc.utf8_rtrim(values, "Z")
    return text_of(values)


def _conversion(column: Column) -> str:
    """From its text to its value."""
    if column.kind == "binary":
        return "FROM_BASE64({})"
    return "CAST({} AS UNSIGNED)" if column.base == "bit" else "{}"


def load_data(db: Database, table: str, columns: Sequence[Column]) -> str:
    targets, settings = [], []
    for number, column in enumerate(columns):
        name, conversion = db.quote(column.name), _conversion(column)
        targets.append(name if conversion == "{}" else f"@levada_{number}")
        if conversion != "{}":
            settings.append(f"{name} = {conversion.format(targets[-1])}")
    statement = f"LOAD DATA LOCAL INFILE 'levada' INTO TABLE {table} CHARACTER SET utf8mb4 "
    statement += f"({', '.join(targets)})"
    return f"{statement} SET {', '.join(settings)}" if settings else statement


def value_lists(columns: Sequence[Column], texts: Sequence[pa.Array]) -> Iterator[str]:
    """What follows VALUES, in pieces that stay within a server's packet size."""
    cells = []
    for column, values in zip(columns, texts, strict=True):
        before, after = _conversion(column).format("'\0'").split("\0")
        cells.append(concatenated(before, escaped(values, _ESCAPES), after).fill_null("NULL"))
    pending = [concatenated("(", pc.binary_join_element_wise(*cells, ","), ")")]
    while pending:
        rows = pending.pop()
        if len(rows) > 1 and rows.nbytes > _STATEMENT_BYTES:
            pending += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
        else:
            yield joined(rows, ",").to_pybytes().decode()
