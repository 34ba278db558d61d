"""Tells the columns of a flattened object, `type__c`, from a field that only has such a name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count
from typing import Any

import pyarrow as pa

from levada.contract import Json, Stream
from levada_toolkit.forms import SEPARATOR, absent_rows, is_expanded, object_names

__all__ = ["Nesting", "keep_flat_names", "with_keys"]

_OBJECTS, _PATHS = "objects", "paths"  # In the table's state, for all jobs.
Path = tuple[str, ...]


def _parents(name: str) -> Iterator[str]:
    parts = name.casefold().split(SEPARATOR)[:-1]
    return accumulate(parts, lambda start, part: start + SEPARATOR + part)


def _joined(path: Path) -> str:
    return SEPARATOR.join(key.strip() for key in path)


def with_keys(batch: pa.RecordBatch, keys: Mapping[Path, str]) -> pa.RecordBatch:
    """The batch, in source form, with another last key for each of these paths."""

    def renamed(field: pa.Field, path: Path, mark: str = "") -> pa.Field:
        if path in keys:
            return field.with_name(mark + keys[path])
        if not pa.types.is_struct(field.type):
            return field
        dot = "." * is_expanded(field)
        children = [renamed(c, (*path, c.name[len(dot) :]), dot) for c in field.type]
        return field.with_type(pa.struct(children))

    fields = [renamed(field, (field.name,)) for field in batch.schema]
    pairs = zip(batch.columns, fields, strict=True)
    arrays = [each if each.type == to.type else each.view(to.type) for each, to in pairs]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields, batch.schema.metadata))


class Nesting:
    """Which names have stood for objects in a table, by its state and by the records at hand."""

    def __init__(self, stream: Stream, columns: Sequence[str], get: Callable[[str], Json]) -> None:
        self._stream: Any = stream
        has_any = any(SEPARATOR in name for name in columns)
        objects, paths = (get(key) if has_any else None for key in (_OBJECTS, _PATHS))
        self._now = object_names(getattr(stream, "source_schema", pa.schema([])))
        self._stored, self._saved = {*(objects or ())}, {*(objects or ())}
        self._paths: dict[str, Path] = {name: tuple(keys) for name, keys in (paths or {}).items()}
        self._given: dict[str, Path] = getattr(stream, "paths", {})
        self._fields = {*map(str.casefold, stream.schema.names)}
        self._were_objects = dict.fromkeys(map(str.casefold, columns), False)
        self._were_objects |= dict.fromkeys(self._saved, True)

    def keep_names(self) -> None:
        """Once `a.b` and a key `a__b` have come together, each keeps the name that it had then.

        Until then they are one field, as in a CSV export of nested records.
        """
        known, given = self._paths, self._given
        present, new = set(given.values()), set(given.values()) - set(known.values())
        names = {name: path for name, path in known.items() if path in present}
        taken = {*known, *map(_joined, present)}
        for _, path in sorted(given.items(), key=lambda each: each[0] != _joined(each[1])):
            if path in new:
                name = own = _joined(path)
                if name in names or _joined(known.get(name, path)) != own:
                    name = next(f"{own}_{n}" for n in count(2) if f"{own}_{n}" not in taken)
                names[name] = path
                taken.add(name)
        if names != given:
            self._given = names
            self._stream.rename(
                {path: name[len(_joined((*path[:-1], ""))) :] for name, path in names.items()}
            )

    def untraced(self, columns: Iterable[str]) -> dict[str, list[str]]:
        """By a plain field of the records, those that may be its parts from before this state."""
        plain, found = self._fields - self._now - self._saved, defaultdict[str, list[str]](list)
        traced = {name.casefold() for name in (*self._paths, *self._given)}
        for column in columns:
            for parent in plain.intersection(_parents(column)):
                found[parent].append(column)
        return {p: own for p, own in found.items() if traced.isdisjoint(map(str.casefold, own))}

    def add_object(self, name: str) -> None:
        """One of the `untraced` that the table shows to have been an object."""
        self._saved.add(name)
        self._were_objects[name] = True

    def save(self, put: Callable[[str, Json], None]) -> None:
        """Adds to the table's state what it lacks."""
        if (objects := self._now | self._saved) != self._stored:
            put(_OBJECTS, sorted(objects))
        if not self._given.keys() <= self._paths.keys():
            put(_PATHS, {name: list(path) for name, path in (self._given | self._paths).items()})

    def is_other_shape(self, column: str) -> bool:
        """Whether the records have its field flattened where it is whole, or the reverse."""
        whole = self._saved.intersection(_parents(column), self._fields)
        return bool(whole) or column.casefold() in self._now

    def is_within_object(self, column: str) -> bool:
        """Whether a null in place of one of the records' objects would clear it."""
        return not self._now.isdisjoint(_parents(column))

    def absent_rows(self, batch: pa.RecordBatch, names: Sequence[str]) -> list[pa.Array]:
        """For each flattened name, which records say nothing of it."""
        alike = Counter(map(_joined, self._paths.values()))
        # A key `a__b` that has come beside `a.b` is no part of `a`.
        apart = {n for n, path in self._paths.items() if not path[1:] and alike[_joined(path)] > 1}
        found = zip(names, absent_rows(batch, names, self._were_objects), strict=True)
        return [
            pa.repeat(True, len(rows)) if name in apart and name not in self._given else rows
            for name, rows in found
        ]


def keep_flat_names(
    stream: Stream, get: Callable[[str], Json], put: Callable[[str, Json], None]
) -> None:
    """`Nesting.keep_names`, for files whose rows are never updated."""
    if getattr(stream, "paths", None):
        nesting = Nesting(stream, stream.schema.names, get)
        nesting.keep_names()
        nesting.save(put)
