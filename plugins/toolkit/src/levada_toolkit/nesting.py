"""Tells the columns of a flattened object, `type__c`, from a field that only has such a name."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import pyarrow as pa

from levada.contract import Json, Stream
from levada_toolkit.forms import SEPARATOR, absent_rows, object_names

__all__ = ["Nesting"]

_KEY = "objects"  # In the table's state, for all jobs.


def _parents(name: str) -> Iterator[str]:
    parts = name.casefold().split(SEPARATOR)[:-1]
    return accumulate(parts, lambda start, part: start + SEPARATOR + part)


class Nesting:
    """Which names have stood for objects in a table, by its state and by the records at hand."""

    def __init__(self, stream: Stream, columns: Sequence[str], get: Callable[[str], Json]) -> None:
        saved = get(_KEY) if any(SEPARATOR in name for name in columns) else None
        self._now = object_names(getattr(stream, "source_schema", pa.schema([])))
        self._saved, self._fields = {*(saved or ())}, {*map(str.casefold, stream.schema.names)}
        self._were_objects = dict.fromkeys(map(str.casefold, columns), False)
        self._were_objects |= dict.fromkeys(self._saved, True)

    def save(self, put: Callable[[str, Json], None]) -> None:
        """Adds to the table's state what it lacks."""
        if not self._now <= self._saved:
            put(_KEY, sorted(self._now | self._saved))

    def is_other_shape(self, column: str) -> bool:
        """Whether the records have its field flattened where it is whole, or the reverse."""
        whole = self._saved.intersection(_parents(column), self._fields)
        return bool(whole) or column.casefold() in self._now

    def is_within_object(self, column: str) -> bool:
        """Whether a null in place of one of the records' objects would clear it."""
        return not self._now.isdisjoint(_parents(column))

    def absent_rows(self, batch: pa.RecordBatch, names: Sequence[str]) -> list[pa.Array]:
        """For each flattened name, which records say nothing of it."""
        return absent_rows(batch, names, self._were_objects)
