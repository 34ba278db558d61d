"""Which records are deletes: by the writer's `delete_when`, or as a log of changes says."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.records import Chosen, Loader, Records, concatenated
from levada_toolkit.columns import Column, columns_of, kind_of, match_name
from levada_toolkit.deletes import CHANGE
from levada_toolkit.forms import as_text, flatten, typed_field, value_text

_TRUE = r"(?i)^(true|t|yes|y|1(\.0*)?|\d{4}-\d\d-\d\d([T ].*)?|[1-9]\d{8,18}(\.\d+)?)$"
# For "never", a column without nulls holds the least or zero date of some system, or a far one.
_NEVER = (
    r"0000-\d\d-\d\d|(0001|1000|1753|1900|1970)-01-01|(0001|1969)-12-31|1899-12-30"
    r"|(2[1-9]|[3-9]\d|10\d)\d\d-(01-01|12-3[01])|9999-\d\d-\d\d|-?infinity"
)
_FALSE = rf"(?i)^(|false|f|no|n|0(\.0*)?|({_NEVER})([T ].*)?)$"
Marks = tuple[pa.Array, dict[int, str]]  # With a reason for each row that is neither.


def column_named(batch: pa.RecordBatch, name: str) -> Column | None:
    """By its flattened name, or its path."""
    flat = {column.field.name: column for column in columns_of(flatten(batch))}
    found = match_name(name, list(flat)) or match_name(name.replace(".", "__"), list(flat))
    return flat[found] if found else None


def marks_of(field: str | None, is_log: bool, batch: pa.RecordBatch) -> Marks:
    marks, reasons = _changes(batch, "delete") if is_log else pa.repeat(False, len(batch)), {}
    if field and (column := column_named(batch, field)):
        texts = pc.utf8_trim_whitespace(value_text(column)).fill_null("")
        no = pc.match_substring_regex(texts, _FALSE)
        is_time = kind_of(typed_field(column.field)) in ("date", "timestamp")
        yes = pc.and_not(pc.or_(pc.match_substring_regex(texts, _TRUE), is_time), no)
        for row in pc.indices_nonzero(pc.invert(pc.or_(yes, no))).to_pylist():
            found = texts[row].as_py()[:80]
            reasons[row] = f'field "{field}": expected true, false or a time, found "{found}"'
        marks = pc.or_(marks, yes)
    return marks, reasons


def _changes(batch: pa.RecordBatch, kind: str) -> pa.Array:
    return pc.equal(as_text(Column(batch.schema.field(CHANGE), batch[CHANGE])), kind).fill_null(
        False
    )


def after_truncate(records: Records) -> Records | None:
    """What follows the last `truncate` of a log, if it has one."""
    loaders, rest, rows = list(records.loaders()), list[Loader](), 0
    for number, load in enumerate(loaders, 1):
        rows += len(batch := load())
        if len(found := pc.indices_nonzero(_changes(batch, "truncate"))):
            tail = batch.slice(found[-1].as_py() + 1)
            rest, rows = [partial(concatenated, [tail]), *loaders[number:]], len(tail)
    return Chosen(records.schema, rows, rest) if rest else None
