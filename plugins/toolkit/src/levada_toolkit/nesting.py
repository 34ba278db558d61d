"""Tells the columns of a flattened object, `a__b`, from a field that only has such a name."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, count
from typing import Any

import pyarrow as pa

from levada.contract import Json, Stream
from levada.errors import LevadaError
from levada_toolkit.columns import POSITION, empty_batch, kind_of, meta_of
from levada_toolkit.forms import SEPARATOR, absent_rows, flatten, is_expanded, object_names
from levada_toolkit.naming import FIELDS, has_suffix
from levada_toolkit.patterns import lazy
from levada_toolkit.twins import Path, Twins

__all__ = ["COLUMN_KEYS", "FLATTENED_HELP", "Nesting", "with_keys"]

NESTING = "nesting"
COLUMN_KEYS = (FIELDS, NESTING)
"""The entries of a table's state that describe its columns, and so outlast its rows."""
FLATTENED_HELP = "By field, whether columns like `a__b` are parts of `a`, where nothing shows it."
"""For a writer's option `flattened`."""
# How Salesforce ends the name of a custom field, relationship, or part of a compound field.
CUSTOM = lazy(r"(?i)__(p?[cr]|s)(__|$)")
_VARIANT = lazy(r"(?i)__v_[a-z]+$")  # Where dlt puts a field's values of another type.


def _parents(name: str) -> Iterator[str]:
    parts = name.casefold().split(SEPARATOR)[:-1]
    return accumulate(parts, lambda start, part: start + SEPARATOR + part)


def _joined(path: Sequence[str]) -> str:
    return SEPARATOR.join(key.strip() for key in path)


def may_collide(name: str, path: Path) -> bool:
    """Whether another field could be given this name, or this field another."""
    return SEPARATOR in name or has_suffix(name) or path != (name,)


def is_renamed(name: str, path: Sequence[str]) -> bool:
    """Whether the field has had to give way to another of its name."""
    return _joined(path) not in (name, "")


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

    A column is spoken of by the flattened name of the field that it holds. The `untyped` ones were
    made for nulls alone.
    """

    def __init__(
        self,
        stream: Stream,
        columns: Sequence[str],
        get: Callable[[str], Json],
        untyped: Iterable[str] = (),
    ) -> None:
        self._stream: Any = stream
        self._source: pa.Schema = getattr(stream, "source_schema", pa.schema([]))
        self._given: dict[str, Path] = getattr(stream, "paths", {})
        named = (*((name, (name,)) for name in columns), *self._given.items())
        self._has_state = any(may_collide(*each) for each in named)
        self._stored = stored = (self._has_state and get(NESTING)) or {}
        self._now, self._saved = object_names(self._source), {*stored.get("objects", ())}
        self._paths = {name: tuple(keys) for name, keys in stored.get("paths", {}).items()}
        self._apart: set[str] = {*stored.get("apart", ())}  # Keys that only look like a part.
        self._twins = Twins(stored.get("twins", ()))
        self._twins.meet(self._given.values())
        self._twins.meet((name,) for name in columns if SEPARATOR not in name)
        self._columns = {*map(str.casefold, columns)}
        self._untyped = {*map(str.casefold, untyped)}
        self._fields = {*map(str.casefold, stream.schema.names)}
        self._were_objects = dict.fromkeys(self._columns, False)
        self._were_objects |= dict.fromkeys(self._saved, True)
        self.doubts: dict[str, list[str]] = {}  # By a plain field, those that may be its parts.

    def keep_names(self) -> None:
        """Once `a.b` and a key `a__b` have come together, each keeps the name that it had then.

        Until then they are one field, as in a CSV export of nested records.
        """
        known, given, twins = self._paths, self._given, self._twins
        present, new = set(given.values()), set(given.values()) - set(known.values())
        names = {name: path for name, path in known.items() if path in present}
        taken = {*known, *map(_joined, present)}
        for first, path in sorted(given.items(), key=lambda each: each[0] != _joined(each[1])):
            if path in new:
                name = own = _joined(path) or first
                held = known.get(name, path)
                if name in names or _joined(held) != _joined(path) or twins.part(held, path):
                    name = next(f"{own}_{n}" for n in count(2) if f"{own}_{n}" not in taken)
                names[name] = path
                taken.add(name)
        if names != given:
            self._given = names
            self._stream.rename(
                {path: name[len(_joined((*path[:-1], ""))) :] for name, path in names.items()}
            )
            self._fields = {*map(str.casefold, self._stream.schema.names)}
        self._paths = {n: p for n, p in names.items() if may_collide(n, p) or twins.lead_to(p)}
        self._paths |= known
        self._note_keys()

    def _note_keys(self) -> None:
        """Only a source that cannot nest may have flattened `a.b` itself."""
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

    def _path(self, name: str) -> Path:
        return self._given.get(name) or self._paths.get(name) or tuple(name.split(SEPARATOR))

    def are_twins(self, name: str, other: str) -> bool:
        """Whether they are under two keys that look alike, and have come together."""
        return self._twins.part(self._path(name), self._path(other))

    def parts(self, parent: str, names: Iterable[str]) -> list[str]:
        """Those that are its parts, or may be."""

        def may_be(name: str) -> bool:
            path = self._paths.get(name, (name,))
            if any(_joined(path[:depth]) == parent for depth in range(1, len(path))):
                return True
            return not (name in self._apart or self._lone_key(name) or self.are_twins(parent, name))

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
                # A table with the parts and not the whole has only had objects for it to nullify.
                is_open = own in self._columns or not meta_of(field).empty or parts != untraced
                is_shown = any(_VARIANT.match(name, len(parent)) for name in untraced)
                is_shown |= self._has_objects(parent)
                was_null = own in self._untyped and parts == untraced
                if not is_shown and all(CUSTOM.match(name, len(parent)) for name in parts):
                    self._take_as(parent, parts, False)
                elif not is_shown and is_open and self._is_cell(parent):
                    self._were_objects[own] = False
                elif is_shown or was_null or any(map(is_ours, untraced)):
                    self._take_as(parent, found := beside(parent, parts), False)
                    if len(found) < len(parts):
                        self._take_as(parent, [], True)
                elif is_open:
                    self.doubts[parent] = parts
        for name in self._apart.intersection(self._paths, names):
            path = self._paths[name]
            start = _joined((*path[:-1], path[-1].partition(SEPARATOR)[0]))
            self._were_objects.setdefault(start.casefold(), False)

    def _is_cell(self, name: str) -> bool:
        """Whether its source could not have given an object in its place."""
        if name not in self._source.names or kind_of(field := self._source.field(name)) == "json":
            return False
        meta = meta_of(field)
        return bool(meta.form == "text" or meta.typed_in or meta.native)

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
        """Whether two fields look alike, in a way that the names of their columns do not show."""
        paths = self._paths.items()
        return any(is_renamed(n, p) or (p != (n,) and self._twins.lead_to(p)) for n, p in paths)

    @cached_property
    def _nulls(self) -> set[str]:
        """The names that have had no value, in the table or in the records."""
        empty = {field.name.casefold(): meta_of(field).empty for field in self._stream.schema}
        names = self._untyped | (empty.keys() - self._columns)
        return {name for name in names if empty.get(name, True)}

    @property
    def has_false_parts(self) -> bool:
        """Whether a key of its own would pass for a part of an object that was null at first."""
        pairs = ((name, parent) for name in self._apart for parent in _parents(name))
        return any(p in self._nulls and not CUSTOM.match(name, len(p)) for name, p in pairs)

    @property
    def has_two_shapes(self) -> bool:
        """Whether a field has had both plain values and objects, each in their own columns."""
        names = self._columns | self._fields
        objects = ((self._now | self._saved) & names) - self._nulls
        return bool(objects) and any(not objects.isdisjoint(_parents(name)) for name in names)

    def save(self, put: Callable[[str, Json], None]) -> None:
        """Adds to the table's state what it lacks."""
        state = {
            "objects": sorted(self._now | self._saved),
            "paths": {name: list(path) for name, path in self._paths.items()},
            "apart": sorted(self._apart),
            "twins": sorted(map(list, self._twins.keys)),
        }
        if self._has_state and any(state.values()) and state != self._stored:
            put(NESTING, state)

    def is_other_shape(self, name: str) -> bool:
        """Whether the records have its field flattened where it is whole, or the reverse."""
        if (key := self._lone_key(name)) and key not in self._source.names:
            return False
        own, wholes = name.casefold(), self._saved.intersection(_parents(name), self._fields)
        if not (wholes or own in self._now):
            return False
        fields = self._stream.schema.names
        related = (f for f in fields if f.casefold() in wholes or own in _parents(f))
        return not all(self.are_twins(field, name) for field in related)

    def is_within_object(self, name: str) -> bool:
        """Whether a null in place of one of the records' objects would clear it."""
        return not self._now.isdisjoint(_parents(name))

    def _rivals(self, name: str) -> set[Path]:
        """The records' keys whose twin leads to it."""
        if not self._twins.lead_to(own := self._path(name)):
            return set()
        starts = {path[: at + 1] for path in self._given.values() for at in range(len(path))}
        return {start for start in starts if self._twins.part(start, own)}

    def absent_rows(self, batch: pa.RecordBatch, names: Sequence[str]) -> list[pa.Array]:
        """For each flattened name, which records say nothing of it."""
        found = absent_rows(batch, names, self._were_objects)
        for at, name in (each for each in enumerate(names) if each[1] not in self._given):
            own = batch
            if key := self._lone_key(name):
                own = own.select([n for n in batch.schema.names if n in (key, POSITION)])
            if rivals := self._rivals(name):
                own = with_keys(own, {path: f"\0{n}" for n, path in enumerate(rivals)})
            if own is not batch:
                (found[at],) = absent_rows(own, [name], self._were_objects)
        return found
