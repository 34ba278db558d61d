"""Tells the columns of a flattened object, `a__b`, from a field that only has such a name."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import pyarrow as pa

from levada.contract import Json, Stream
from levada.errors import LevadaError
from levada_toolkit.columns import empty_batch, kind_of, match_name, meta_of
from levada_toolkit.forms import (
    SEPARATOR,
    absent_rows,
    flatten,
    is_expanded,
    object_names,
    parents_of,
)
from levada_toolkit.naming import FIELDS, has_suffix, stem_of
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


def _joined(path: Sequence[str]) -> str:
    return SEPARATOR.join(key.strip() for key in path)


def _folded(path: Path) -> Path:
    return tuple(key.strip().casefold() for key in path)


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

    A column is spoken of by the flattened name of the field that it holds. A plain field clears
    another's column only where it is shown to have held objects.
    """

    def __init__(self, stream: Stream, columns: Sequence[str], get: Callable[[str], Json]) -> None:
        self._stream: Any = stream
        self._source: pa.Schema = getattr(stream, "source_schema", pa.schema([]))
        self._given: dict[str, Path] = getattr(stream, "paths", {})
        self._renamed: dict[Path, str] = {}
        named = (*((name, (name,)) for name in columns), *self._given.items())
        self._has_state = any(may_collide(*each) for each in named)
        self._stored = stored = (self._has_state and get(NESTING)) or {}
        self._now, self._saved = object_names(self._source), {*stored.get("objects", ())}
        self._columns, own = columns, {*map(str.casefold, columns)}
        # With no first column for its name, it cannot be the second.
        self._numbered = [c for c in columns if has_suffix(c) and stem_of(c).casefold() not in own]
        self._paths: dict[str, Path] = {c: (c,) for c in self._numbered if SEPARATOR not in c}
        self._paths |= {name: tuple(keys) for name, keys in stored.get("paths", {}).items()}
        self._apart: set[str] = {*stored.get("apart", ())}  # Keys that only look like a part.
        self._adopted: set[str] = {*stored.get("adopted", ())}  # Parts that others have loaded.
        self._stated: set[str] = {*stored.get("stated", ())}  # Of both, those that an option set.
        self._twins = Twins(stored.get("twins", ()))
        self._twins.meet(self._given.values())
        self._twins.meet((name,) for name in columns if SEPARATOR not in name)
        self.doubts: dict[str, list[str]] = {}  # By a field, the columns that may be its parts.
        # By column, the fields that are planned to clear it in spite of `doubts`. So a load in
        # which they would remove a value has to stop.
        self.presumed: dict[str, set[str]] = {}

    def keep_names(self) -> None:
        """Once `a.b` and a key `a__b` have come together, each keeps the name that it had then.

        Until then they are one field, as in a CSV export of nested records.
        """
        known, given, twins = self._paths, self._given, self._twins
        present, new = set(given.values()), set(given.values()) - set(known.values())
        names = {name: path for name, path in known.items() if path in present}
        taken = {name.casefold() for name in (*known, *self._numbered, *map(_joined, present))}
        for first, path in sorted(given.items(), key=lambda each: each[0] != _joined(each[1])):
            if path in new:
                name = own = _joined(path) or first
                held = known.get(name, path)
                if name in names or _joined(held) != _joined(path) or twins.part(held, path):
                    seconds = (f"{own}_{number}" for number in count(2))
                    name = next(each for each in seconds if each.casefold() not in taken)
                names[name] = path
                taken.add(name.casefold())
        if names != given:
            self._given = names
            self._renamed = {p: name[len(_joined((*p[:-1], ""))) :] for name, p in names.items()}
            self._stream.rename(self._renamed)
        self._paths = {n: p for n, p in names.items() if may_collide(n, p) or twins.lead_to(p)}
        self._paths |= known
        self._note_keys()

    def _note_keys(self) -> None:
        """Only a source that cannot nest may have flattened `a.b` itself."""
        beside = self._now | ({*map(str.casefold, self._given)} - self._saved)
        for name, path in self._given.items():
            if path[1:] and self._paths[name] != path:
                self._apart.discard(name)  # It has been that part all along.
            if path[1:] and name in self._stated:
                self._stated.remove(name)
                self._paths[name] = path
            if path[1:] and ("___" in name or any(SEPARATOR in key for key in path[1:])):
                self._apart.add(name)
            if SEPARATOR in (top := path[0]):
                may_nest = path[1:] or meta_of(self._source.field(top)).form == "json"
                if may_nest or not beside.isdisjoint(parents_of(name)):
                    self._apart.add(top)

    @cached_property
    def _starts(self) -> dict[str, dict[Path, str | None]]:
        """By folded name, the keys to each object of the records, or to a field and its name."""
        found = defaultdict[str, dict[Path, str | None]](dict)
        for name, path in self._given.items():
            for start in (path[: at + 1] for at in range(len(path))):
                found[_joined(start).casefold()][start] = name if start == path else None
        return dict(found)

    def _path(self, name: str) -> Path:
        """Where none is known, each `__` is a step, but for those within a key that is `_apart`."""
        if known := self._given.get(name) or self._paths.get(name):
            return known
        start, _, last = name.rpartition(SEPARATOR)
        return (*self._path(start), last) if start and name not in self._apart else (name,)

    def _own_name(self, name: str) -> str:
        """Without the suffix that it may have had to take."""
        return _joined(self._given.get(name) or self._paths.get(name, ())) or name

    def _leads(self, name: str) -> dict[Path, str | None]:
        """Those of the `_starts` that are named as it is, or as an object around it would be."""
        names = (*parents_of(own := self._own_name(name)), own.casefold())
        return {start: of for each in names for start, of in self._starts.get(each, {}).items()}

    def _is_stranger(self, start: Path, name: str) -> bool:
        """Whether these keys only seem to lead to it."""
        path = self._path(name)
        is_apart = name in self._apart or path[0] in self._apart
        is_astray = _folded(start) != _folded(path[: len(start)])
        return (is_apart and is_astray) or self._twins.part(start, path)

    def are_twins(self, name: str, other: str) -> bool:
        """Whether they look alike, and yet are known to be two fields."""
        differ = self._own_name(name).casefold() != self._own_name(other).casefold()
        is_by_suffix = differ and name.casefold() == other.casefold()
        return is_by_suffix or self._twins.part(self._path(name), self._path(other))

    def parts(self, parent: str, names: Iterable[str]) -> list[str]:
        """Those that are its parts, or may be."""
        return self._parts(self._path(parent), names)

    def _parts(self, start: Path, names: Iterable[str]) -> list[str]:
        own = _joined(start).casefold()
        return [n for n in names if own in parents_of(n) and not self._is_stranger(start, n)]

    def trace(
        self,
        names: Collection[str],
        stated: Mapping[str, bool],
        beside: Callable[[str, list[str]], list[str]],
        may_be_part: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """Which of these columns, that the records lack, are parts of one of their fields.

        `beside` picks those that share a row with a value of the field, as no part does.
        What stays open is in `doubts`.
        """
        said = {name.replace(".", SEPARATOR).casefold(): each for name, each in stated.items()}
        below, saved = defaultdict[str, list[str]](list), {*self._saved}
        for name in names:
            for parent in parents_of(name):
                below[parent].append(name)
        for own in (own for own in self._starts if own in below):
            for start, field in self._starts[own].items():
                if own in said:
                    self._take_word(start, below[own], said[own])
                elif own in saved:
                    self._weigh_later(start, field, self._parts(start, below[own]), may_be_part)
                elif parts := self._parts(start, below[own]):
                    self._weigh(start, field, parts, beside, may_be_part)

    def _take_word(self, start: Path, names: Collection[str], are_parts: bool) -> None:
        """For what nothing else has shown. An earlier word can be taken back."""
        earlier = self._stated.intersection(names)
        self._apart -= earlier
        self._adopted -= earlier
        parts = [name for name in self._parts(start, names) if name not in self._adopted]
        parts = [name for name in parts if name in earlier or not self._paths.get(name, ())[1:]]
        self._stated.update(parts)
        if are_parts:
            self._adopt(start, parts)
        else:
            self._set_apart(start, parts)

    def _weigh_later(
        self, start: Path, field: str | None, parts: list[str], may_be_part: Callable[[str], bool]
    ) -> None:
        """Somebody else has added these since the field was first seen to hold objects."""
        if later := [n for n in parts if n not in self._paths and n not in self._adopted]:
            self._set_apart(start, [name for name in later if not may_be_part(name)])
            self._doubt(field or _joined(start), list(filter(may_be_part, later)), True)

    def _weigh(
        self,
        start: Path,
        field: str | None,
        parts: list[str],
        beside: Callable[[str, list[str]], list[str]],
        may_be_part: Callable[[str], bool],
    ) -> None:
        parent, schema = _joined(start), self._stream.schema
        is_variant = any(_VARIANT.match(n, len(parent)) for n in parts if n not in self._paths)
        if field is None or is_variant or self._has_objects(field):
            self._set_apart(start, found := beside(parent, parts))
            if left := [name for name in parts if name not in found]:
                self._adopt(start, left)
        elif self._is_salesforce and all(CUSTOM.match(name, len(parent)) for name in parts):
            self._set_apart(start, parts)
        elif field in schema.names:
            column = match_name(field, self._columns)
            has_column = bool(column and not self.are_twins(field, column))
            # It gets no column, so only its parts can show which records have it.
            is_bare = meta_of(schema.field(field)).empty and not has_column
            if is_bare or not self._is_cell(field):
                self._doubt(field, list(filter(may_be_part, parts)), is_bare)

    def _doubt(self, field: str, parts: list[str], is_presumed: bool) -> None:
        self.doubts[field] = parts
        for name in parts if is_presumed else ():
            self.presumed.setdefault(name, set()).add(field)

    @property
    def _is_salesforce(self) -> bool:
        """Whether the records or the table have the fields that it adds to all of its own."""
        is_stamped = "systemmodstamp" in map(str.casefold, (*self._given, *self._columns))
        return is_stamped or {"Id", "attributes__type"} <= self._given.keys()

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

    def _adopt(self, start: Path, names: Sequence[str]) -> None:
        self._saved.add(_joined(start).casefold())
        self._adopted.update(names)

    def _set_apart(self, start: Path, names: Sequence[str]) -> None:
        length = len(_joined((*start, "")))
        for name in names:
            key, *within = name[length:].split(SEPARATOR)
            self._paths[name] = (*start[:-1], start[-1] + SEPARATOR + key, *within)
            self._apart.add(name)

    def keep_doubts(self, keeps_absent: bool, matters: Callable[[str], bool]) -> None:
        """Only those that make a difference. An object's do so only if the load `keeps_absent`."""
        fields = (field for field in self.doubts if keeps_absent or field in self._given)
        kept = ((field, list(filter(matters, self.doubts[field]))) for field in fields)
        self.doubts = {field: parts for field, parts in kept if parts}

    def settle(self, table: object, parent: str, names: list[str], beside: list[str]) -> None:
        """For `doubts` with a value in a row that is to change. Raises unless all are `beside`."""
        beside = [name for name in beside if parent not in self.presumed.get(name, ())]
        self._set_apart(self._path(parent), beside)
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

    def needs_record(self, is_keyed: bool) -> bool:
        """Whether a later load could go wrong without it, or stop if the table `is_keyed`."""
        objects = self._now | self._saved
        keys = self._apart.intersection(path[0] for path in self._given.values())
        is_misread = any(not objects.isdisjoint(parents_of(key)) for key in keys)
        has_owners = objects or self._apart
        return bool(self._stored or self.has_twins or is_misread or (is_keyed and has_owners))

    def save(self, put: Callable[[str, Json], None]) -> None:
        """Adds to the table's state what it lacks."""
        state = {
            "objects": sorted(self._now | self._saved),
            "paths": {name: list(path) for name, path in self._paths.items()},
            "apart": sorted(self._apart),
            "adopted": sorted(self._adopted),
            "stated": sorted(self._stated),
            "twins": sorted(map(list, self._twins.keys)),
        }
        if self._has_state and any(state.values()) and state != self._stored:
            put(NESTING, state)

    def _sayers(self, name: str) -> dict[Path, str | None]:
        return {s: of for s, of in self._leads(name).items() if not self._is_stranger(s, name)}

    def is_mentioned(self, name: str) -> bool:
        """Whether the records have a key that leads to it."""
        return bool(self._sayers(name))

    def is_other_shape(self, name: str) -> bool:
        """Whether the records have its field flattened where it is whole, or the reverse."""
        own = self._own_name(name).casefold()
        found = ((_joined(start).casefold(), of) for start, of in self._sayers(name).items())
        return any(
            field is None if at == own else field and at in self._saved for at, field in found
        )

    def is_within_object(self, name: str) -> bool:
        """Whether a null in place of one of the records' objects would clear it."""
        return None in self._sayers(name).values()

    def absent_rows(self, batch: pa.RecordBatch, names: Sequence[str]) -> list[pa.Array]:
        """For each flattened name, which records say nothing of it."""
        found = absent_rows(batch, names, self._saved)
        for at, name in (each for each in enumerate(names) if each[1] not in self._given):
            keys, own = {}, self._own_name(name)
            for number, start in enumerate(self._leads(name)):
                now = (*start[:-1], self._renamed.get(start, start[-1]))
                if self._is_stranger(start, name):
                    keys[now] = f"\0{number}"
                elif now != start:
                    keys[now] = start[-1]
            if keys or own != name or name in self.presumed:
                objects = self._saved.union(map(str.casefold, self.presumed.get(name, ())))
                (found[at],) = absent_rows(with_keys(batch, keys), [own], objects)
        return found
