"""Rows that are JSON arrays, and the names of their columns."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from levada_toolkit.columns import distinct_names

_CELLS = msgspec.json.Decoder(list[msgspec.Raw])
_NAMING_KEYS = ("name", "field", "column", "key", "id", "label", "title", "text")


def column_names(columns: object) -> list[str] | None:
    """From a list of names, or of objects that each have one. None if it is neither."""
    if not isinstance(columns, list) or not columns:
        return None
    if all(isinstance(column, str) for column in columns):
        return columns
    if all(isinstance(column, dict) for column in columns):
        lowered = [{key.lower(): value for key, value in column.items()} for column in columns]
        for key in _NAMING_KEYS:
            if all(isinstance(column.get(key), str) for column in lowered):
                return [column[key] for column in lowered]
    return None


def named_rows(rows: Iterable[bytes | msgspec.Raw], names: Sequence[str]) -> Iterator[bytes]:
    """Each array as an object. One of another length stays as it is, and so is no record."""
    keys = distinct_names(tuple(names))
    for row in rows:
        try:
            yield msgspec.json.encode(dict(zip(keys, _CELLS.decode(row), strict=True)))
        except ValueError:
            yield bytes(row)
