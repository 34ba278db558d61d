"""Tells the columns of a flattened object, `type__c`, from a field that only has such a name."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count
from typing import Any

import pyarrow as pa

from levada.contract import Json, Stream
from levada.errors import LevadaError
from levada_toolkit.columns import POSITION, empty_batch, meta_of
from levada_toolkit.forms import SEPARATOR, absent_rows, flatten, is_expanded, object_names
from levada_toolkit.naming import FIELDS, has_suffix

__all__ = ["COLUMN_KEYS", "FLATTENED_HELP", "Nesting", "keep_flat_names", "with_keys"]

_OBJECTS, PATHS, _APART = "objects", "paths", "apart"
COLUMN_KEYS = (FIELDS, _OBJECTS, PATHS, _APART)
"""The entries of a table's state that describe its columns, and so outlast its rows."""
FLATTENED_HELP = "By field, whether columns like `a__b` are parts of `a`, where nothing shows it."
"""For a writer's option `flattened`."""
Path = tuple[str, ...]


def _parents(name: str) -> Iterator[str]:
    parts = name.casefold().split(SEPARATOR)[:-1]
    return accumulate(parts, lambda start, part: start + SEPARATOR + part)


def _joined(path: Path) -> str:
    return SEPARATOR.join(key.strip() for key in path)


def may_collide(name: str, path: Path) -> bool:
    """Whether another field could be given this name, or this field another."""
    return SEPARATOR in name or has_suffix(name) or path != (name,)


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
    """Which names have stood for objects in a table, by its state and by the records at hand.

    A column is spoken of by the flattened name of the field that it holds.
    """

    def __init__(self, stream: Stream, columns: Sequence[str], get: Callable[[str], Json]) -> None:
        self._stream: Any = stream
        self._source: pa.Schema = getattr(stream, "source_schema", pa.schema([]))
        self._given: dict[str, Path] = getattr(stream, "paths", {})
        named = (*((name, (name,)) for name in columns), *self._given.items())
        has_any = any(may_collide(*each) for each in named)
        self._stored = {key: get(key) if has_any else None for key in (_OBJECTS, PATHS, _APART)}
        objects, paths, apart = self._stored.values()
        self._now, self._saved = object_names(self._source), {*(objects or ())}
        self._paths: dict[str, Path] = {name: tuple(keys) for name, keys in (paths or {}).items()}
        # Keys that only look like a part of another field, or like another field in another case.
        self._apart: set[str] = {*(apart or ())}
        self._fields = {*map(str.casefold, stream.schema.names)}
        self._were_objects = dict.fromkeys(map(str.casefold, columns), False)
        self._were_objects |= dict.fromkeys(self._saved, True)
        self.doubts: dict[str, list[str]] = {}  # By a plain field, those that may be its parts.

    def keep_names(self) -> None:
        """Once `a.b` and a key `a__b` have come together, each keeps the name that it had then.

        Until then they are one field, as in a CSV export of nested records.
        """
        known, given = self._paths, self._given
        present, new = set(given.values()), set(given.values()) - set(known.values())
        names = {name: path for name, path in known.items() if path in present}
        taken = {*known, *map(_joined, present)}
        for first, path in sorted(given.items(), key=lambda each: each[0] != _joined(each[1])):
            if path in new:
                name = own = _joined(path) or first
                if name in names or _joined(known.get(name, path)) != _joined(path):
                    name = next(f"{own}_{n}" for n in count(2) if f"{own}_{n}" not in taken)
                names[name] = path
                taken.add(name)
        if names != given:
            self._given = names
            self._stream.rename(
                {path: name[len(_joined((*path[:-1], ""))) :] for name, path in names.items()}
            )
            self._fields = {*map(str.casefold, self._stream.schema.names)}
        self._paths = {n: path for n, path in names.items() if may_collide(n, path)} | known
        self._note_keys()

    def _note_keys(self) -> None:
        """Only a source that cannot nest may have flattened `a.b` itself."""
        tops: dict[str, list[str]] = {}
        for top in self._source.names:
            tops.setdefault(top.strip().casefold(), []).append(top)
        self._apart.update(top for twins in tops.values() if twins[1:] for top in twins)
        beside = self._now | (self._fields - self._saved)
        for name, path in self._given.items():
            if path[1:] and self._paths[name] == (name,):
                self._apart.discard(name)  # It has been that part all along.
            if any(SEPARATOR in key for key in path[1:]):
                self._apart.add(name)
            if SEPARATOR in (top := path[0]):
                may_nest = path[1:] or meta_of(self._source.field(top)).form == "json"
                if may_nest or not beside.isdisjoint(_parents(name)):
                    self._apart.add(top)

    def _lone_key(self, name: str) -> str | None:
        """The key of a record that alone has a say in it, if another might seem to have one."""
        top = self._paths.get(name, (name,))[0]
        return top if top in self._apart else None

    def are_twins(self, name: str, other: str) -> bool:
        """Whether they are under two keys that have come together, and differ only in case."""
        keys = {self._lone_key(name), self._lone_key(other)}
        return len(keys) == 2 and all(key and SEPARATOR not in key for key in keys)

    def parts(self, parent: str, names: Iterable[str]) -> list[str]:
        """Those that are its parts, or may be."""

        def may_be(name: str) -> bool:
            path = self._paths.get(name, (name,))
            if any(_joined(path[:depth]) == parent for depth in range(1, len(path))):
                return True
            return not (name in self._apart or self._lone_key(name))

        return [name for name in names if parent.casefold() in _parents(name) and may_be(name)]

    def trace(
        self,
        names: Collection[str],
        stated: Mapping[str, bool],
        beside: Callable[[str, list[str]], list[str]],
        is_ours: Callable[[str], bool] = lambda _: False,
    ) -> None:
        """Which of these columns, that the records lack, are parts of one of their plain fields.

        `beside` picks those that share a row with a value of the field, as no part does. `is_ours`
        says whether Levada wrote one before it kept `paths`. What stays open is in `doubts`.
        """
        said = {name.replace(".", SEPARATOR).casefold(): each for name, each in stated.items()}
        starts = {start for name in names for start in _parents(name)}
        for field in (f for f in self._stream.schema if f.name.casefold() in starts):
            parent, own = field.name, field.name.casefold()
            if own in said:
                self._take_as(parent, [n for n in names if own in _parents(n)], said[own])
            elif own not in self._saved and (parts := self.parts(parent, names)):
                untraced = [name for name in parts if name not in self._paths]
                if self._has_objects(parent) or any(map(is_ours, untraced)):
                    self._take_as(parent, found := beside(parent, parts), False)
                    if len(found) < len(parts):
                        self._take_as(parent, [], True)
                # A table with the parts and not the whole has only had objects for it to nullify.
                elif own in self._were_objects or not meta_of(field).empty or parts != untraced:
                    self.doubts[parent] = parts
        for name in self._apart.intersection(self._paths, names):
            path = self._paths[name]
            start = _joined((*path[:-1], path[-1].partition(SEPARATOR)[0]))
            self._were_objects.setdefault(start.casefold(), False)

    def _has_objects(self, name: str) -> bool:
        """Whether it is kept whole although some of its values are objects."""
        flat = flatten(empty_batch(self._source)).schema
        profile = name in flat.names and meta_of(flat.field(name)).profile
        return bool(profile and "object" in profile.kinds)

    def _take_as(self, parent: str, names: Sequence[str], are_parts: bool) -> None:
        *above, last = self._given.get(parent, (parent,))
        for name in names:
            if are_parts:
                self._apart.discard(name)
            else:
                self._apart.add(name)
                self._paths.setdefault(name, (*above, last + name[len(parent) :]))
        if are_parts:
            self._saved.add(parent.casefold())
            self._were_objects[parent.casefold()] = True

    def settle(self, table: object, parent: str, names: list[str], beside: list[str]) -> None:
        """For `doubts` with a value in a row that is to change. Raises unless all are `beside`."""
        self._take_as(parent, beside, False)
        if left := ", ".join(f'"{name}"' for name in names if name not in beside):
            raise LevadaError(
                f'the records give "{parent}" a plain value or null in rows of {table} that have '
                f"a value in {left}, and nothing shows whether that came from an object in "
                f'"{parent}". Set `flattened: {{{parent}: true}}` if it did and is to be cleared, '
                f"or `flattened: {{{parent}: false}}` if it is a field of its own."
            )

    @property
    def has_twins(self) -> bool:
        """Whether a field has had to give way to another of its name."""
        return any(name != _joined(path) for name, path in self._paths.items())

    def save(self, put: Callable[[str, Json], None]) -> None:
        """Adds to the table's state what it lacks."""
        paths = {name: list(path) for name, path in self._paths.items()}
        values = sorted(self._now | self._saved), paths, sorted(self._apart)
        for (key, stored), value in zip(self._stored.items(), values, strict=True):
            if (value or None) != (stored or None):
                put(key, value)

    def is_other_shape(self, name: str) -> bool:
        """Whether the records have its field flattened where it is whole, or the reverse."""
        if (key := self._lone_key(name)) and key not in self._source.names:
            return False
        whole = self._saved.intersection(_parents(name), self._fields)
        return bool(whole) or name.casefold() in self._now

    def is_within_object(self, name: str) -> bool:
        """Whether a null in place of one of the records' objects would clear it."""
        return not self._now.isdisjoint(_parents(name))

    def absent_rows(self, batch: pa.RecordBatch, names: Sequence[str]) -> list[pa.Array]:
        """For each flattened name, which records say nothing of it."""
        found = absent_rows(batch, names, self._were_objects)
        for at, name in enumerate(names):
            if name not in self._given and (key := self._lone_key(name)):
                own = batch.select([n for n in batch.schema.names if n in (key, POSITION)])
                (found[at],) = absent_rows(own, [name], self._were_objects)
        return found


def keep_flat_names(
    stream: Stream,
    get: Callable[[str], Json],
    put: Callable[[str, Json], None],
    columns: Sequence[str] = (),
) -> None:
    """`Nesting.keep_names`, for files whose rows are never updated."""
    nesting = Nesting(stream, columns, lambda key: get(key) if key == PATHS else None)
    nesting.keep_names()
    nesting.save(lambda key, value: put(key, value) if key == PATHS else None)
