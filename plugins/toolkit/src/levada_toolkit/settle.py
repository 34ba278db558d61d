"""Settles one schema over every batch of a table."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_toolkit.columns import (
    MAX_CELLS,
    MAX_COLUMNS,
    NUMBER_BITS,
    UNLIKE_JSON,
    Column,
    Profile,
    batch_of,
    columns_of,
    expanded,
    inference,
    json_field,
    kind_of,
    marked,
    meta_of,
    numbers,
)
from levada_toolkit.columns.common import common_type, has_ticks
from levada_toolkit.columns.inference import figure_kinds, inspect
from levada_toolkit.forms import SEPARATOR, as_json, children_of, is_as_read, is_expanded, whole
from levada_toolkit.json.shredding import RepeatedKeys, Shredder, TooManyKeys, TooSparse, is_open
from levada_toolkit.json.text import encode
from levada_toolkit.strings import only

__all__ = ["Settler", "figure_kinds", "inspect", "shred"]


MAX_FLATTEN_DEPTH = 32
MAX_FLATTENED_KEYS = 1000
_TOO_WIDE = f"has more than {MAX_FLATTENED_KEYS:,} different keys"
_TOO_DEEP = "is nested too deeply"
Rank = tuple[int, ...]


def shred(raw: pa.Array, shredder: Shredder, bounded: bool = False) -> dict[str, pa.Array]:
    """A column for each key of the objects in a JSON column; other values have no keys."""
    return {field.name: values for field, values in shredder.members(raw, bounded)}


class _Variant:
    """The batches of a column that came with one type and form."""

    def __init__(self, field: pa.Field) -> None:
        self.field, self.meta = field, meta_of(field)
        self.profile = Profile()
        self.by_mark: dict[str | None, Profile] = {}  # Of text cells, by their file's `decimal`.
        self.children: dict[str, _Column] = {}
        self.shredder = Shredder(MAX_FLATTENED_KEYS)
        self.filled = False
        self.stays_json = ""  # Why its objects are not flattened.
        self.is_contested = False  # Whether another column has the other decimal mark.

    def own_field(self) -> pa.Field:
        profile = numbers.contested(self.profile) if self.is_contested else self.profile
        # A comma file does not show what the 1.234 of a semicolon file means, nor the reverse.
        if len(self.by_mark) > 1 and any(map(numbers.is_ambiguous, self.by_mark.values())):
            unproven = Profile(profile.kinds, {}, profile.traits - {"point", "comma"})
            return marked(self.field, profile=unproven, decimal="either")
        return marked(self.field, profile=profile) if self.meta.form else self.field


class _Column:
    def __init__(self, rank: Rank) -> None:
        self.rank, self.batches = rank, 0
        self.variants: dict[object, _Variant] = {}
        self.nullable = self.mixed = False
        self.overflows = False  # Whether a value does not fit the unit that the others need.
        self.absent = False  # Whether a record lacks it.
        self.unsure = False  # Whether it came with nulls that may be absent keys.
        self.nulls: set[str | None] = set()  # The forms in which it came with a real null.
        self.field: pa.Field = None

    def may_overflow(self) -> bool:
        types = {variant.field.type for variant in self.variants.values() if variant.filled}
        return len(types) > 1 and has_ticks(self.field.type)

    def variant(self, field: pa.Field) -> _Variant:
        meta = meta_of(field)
        key = (field.type, meta.form, meta.kind, meta.date_format, meta.typed, meta.decimal == ",")
        if key not in self.variants:
            self.variants[key] = _Variant(field)
        return self.variants[key]


class Settler:
    """Settles one schema over all batches of a table.

    `add` every batch, from any thread; then `settle`; then `conform` what `add` returned.
    """

    def __init__(self, flatten_depth: int | None = None) -> None:
        self._depth = MAX_FLATTEN_DEPTH if flatten_depth is None else flatten_depth
        self._columns: dict[str, _Column] = {}
        self._lock = threading.Lock()
        self._batches = 0
        self._open = False  # Whether records may lack fields.
        # By a batch's names, each with its `gaps`, the origins of such batches.
        self._layouts: dict[frozenset[object], tuple[dict[str, tuple[int, ...]], set[int]]] = {}
        self.notes: list[str] = []
        self.width = 0  # The number of columns once settled, nested ones too.

    def add(
        self, batch: pa.RecordBatch, rank: Rank = (), positions: pa.Array | None = None
    ) -> pa.RecordBatch:
        """`rank` orders new columns by their place in the input, whichever thread is first.

        With `positions`, it notes which origins lack a column, as a file may.
        """
        with self._lock:
            if positions is not None and not is_open(batch):
                layout = {field.name: meta_of(field).gaps for field in batch.schema}
                origins = pc.shift_right(positions, NUMBER_BITS).unique().drop_null()
                _, known = self._layouts.setdefault(frozenset(layout.items()), (layout, set()))
                known.update(origins.to_pylist())
            self._batches += 1
            self._open |= is_open(batch)
            rank = rank or (self._batches,)
        seen = self._observe(columns_of(batch), self._columns, rank, self._depth)
        if len(self._columns) > MAX_COLUMNS + 1:
            raise LevadaError(f"the records have more than {MAX_COLUMNS:,} different fields.")
        return batch_of(seen, batch.num_rows).replace_schema_metadata(batch.schema.metadata)

    def _observe(
        self, columns: list[Column], known: dict[str, _Column], rank: Rank, depth: int
    ) -> list[Column]:
        seen = []
        for index, column in enumerate(columns):
            own, place = whole(column), (*rank, index)
            with self._lock:
                entry = known.get(own.field.name) or known.setdefault(
                    own.field.name, _Column(place)
                )
                entry.rank, entry.batches = min(entry.rank, place), entry.batches + 1
                entry.nullable |= own.field.nullable
                variant = entry.variant(own.field)
            if (meta := meta_of(own.field)).unsure:
                entry.unsure = True
            if own.values.null_count and self._lacks(own.field):
                entry.absent = True
            elif own.values.null_count:
                entry.nulls.add(None)
            if meta.form is None:
                variant.filled |= own.values.null_count < len(own.values)
                seen.append(column)
                continue
            profile = meta.profile or inference.inspect(own.values, meta, variant.profile)
            with self._lock:
                variant.profile = inference.merge(variant.profile, profile)
                variant.filled |= bool(profile.kinds)
                if meta.form == "text" and "marked" in profile.traits:
                    earlier = variant.by_mark.get(meta.decimal, Profile())
                    variant.by_mark[meta.decimal] = inference.merge(earlier, profile)
            if not profile.kinds and own.values.null_count < len(own.values):
                entry.nulls.add(meta.form)
            nests = "object" in profile.kinds
            children = self._children(column, variant, rank, depth) if nests else []
            seen.append(expanded(own, children) if children else own)
        return seen

    def _lacks(self, field: pa.Field) -> bool:
        """Whether Arrow's null in this column is an absent key."""
        meta = meta_of(field)
        return meta.sparse or (self._open and meta.form == "json")

    def _children(self, column: Column, variant: _Variant, rank: Rank, depth: int) -> list[Column]:
        """The observed columns of its keys. Sparse ones are not kept, but cut again later."""
        if variant.meta.kind == "json" or variant.stays_json or variant.profile.kinds != {"object"}:
            return []
        if is_expanded(column.field) and not is_as_read(column.field):
            return self._observe(children_of(column), variant.children, rank, depth - 1)
        if depth <= 0 or meta_of(column.field).profile:
            return []
        try:
            found = children_of(column) or variant.shredder.members(column.values, True, deep=True)
        except RepeatedKeys as error:
            variant.stays_json = f"has an object with the key {encode(error.keys[0])} twice"
            return []
        except (TooManyKeys, RecursionError) as error:
            variant.stays_json = _TOO_WIDE if isinstance(error, TooManyKeys) else _TOO_DEEP
            return []
        except TooSparse:
            rows = MAX_CELLS // MAX_FLATTENED_KEYS
            for start in range(0, len(column.values), rows):
                part = Column(column.field, column.values.slice(start, rows))
                self._children(part, variant, (*rank, start), depth)
            return []
        children = self._observe(found, variant.children, rank, depth - 1)
        if len(variant.children) > MAX_FLATTENED_KEYS:
            variant.stays_json = _TOO_WIDE
        return children

    def settle(self, added: Callable[[], Iterable[pa.RecordBatch]]) -> pa.Schema:
        """`added` gives the batches again; it is called only if a column came in several types."""
        return self._settle(added, {})

    def revise(self, *batches: pa.RecordBatch) -> pa.Schema:
        """Settles again, with some more batches from `add`. The earlier ones need not be at hand.

        The profile of a column that only now turns into JSON covers just these batches.
        """
        before = {name: e.field and meta_of(e.field) for name, e in self._columns.items()}
        known = {name: m.profile for name, m in before.items() if m and m.form == "json"}
        return self._settle(lambda: batches, known)

    def _settle(
        self, added: Callable[[], Iterable[pa.RecordBatch]], known: Mapping[str, Profile | None]
    ) -> pa.Schema:
        self.notes, self.width = [], 0
        self._decide(self._columns, "", self._batches)
        if self.width > MAX_COLUMNS + 1:
            raise LevadaError(
                f"flattened, the records have more than {MAX_COLUMNS:,} different fields. "
                "Set `flatten_depth` to keep their objects as JSON."
            )
        if self._find_overflows(added):
            return self._settle(added, known)
        mixed = {name: entry for name, entry in self._columns.items() if entry.mixed}
        for batch in added() if mixed else ():
            for column in columns_of(batch):
                if entry := mixed.get(column.field.name):
                    meta = meta_of(entry.field)
                    so_far = meta.profile or known.get(column.field.name) or Profile()
                    profile = inference.inspect(self._conform(column, entry).values, meta, so_far)
                    entry.field = marked(entry.field, profile=inference.merge(so_far, profile))
        return pa.schema([entry.field for entry in _ordered(self._columns)])

    def _find_overflows(self, added: Callable[[], Iterable[pa.RecordBatch]]) -> bool:
        recast = {name: entry for name, entry in self._columns.items() if entry.may_overflow()}
        for batch in added() if recast else ():
            for column in (each for each in columns_of(batch) if each.field.name in recast):
                try:
                    self._conform(column, entry := recast[column.field.name])
                except pa.ArrowInvalid:
                    entry.overflows = True
                    return True
        return False

    def _decide(self, known: dict[str, _Column], prefix: str, batches: int) -> None:
        fresh = [v for e in known.values() for v in e.variants.values() if not v.meta.profile]
        marks = [inference.guessed_mark(variant.meta, variant.profile) for variant in fresh]
        for variant, mark in zip(fresh, marks, strict=True):
            # One table has one decimal mark, so these may be lists.
            variant.is_contested = mark == "comma" and "point" in marks
        for name, entry in known.items():
            variants, entry.mixed = list(entry.variants.values()), False
            typed = [variant for variant in variants if not pa.types.is_null(variant.field.type)]
            filled = [variant for variant in variants if variant.filled] or (typed or variants)[:1]
            first = filled[0]
            field = first.own_field()
            may_lack = self._open or first.meta.form == "json"
            sparse = entry.absent or (may_lack and entry.batches != batches)
            # Only JSON has room for both an absent key and a null.
            both = sparse and bool(entry.nulls - {"json"} if first.meta.form else entry.nulls)
            if both and self._open and not first.children:
                entry.mixed, kinds = True, {kind_of(variant.field) for variant in filled}
                kind = kinds.pop() if len(kinds) == 1 else None
                field = json_field(
                    name, kind=kind if kind in UNLIKE_JSON.keys() - {"text"} else None
                )
            elif len(filled) > 1:
                common = common_type([variant.field for variant in filled])
                alike = all(not v.meta.form and _special(v) == _special(first) for v in filled)
                entry.mixed = common is None or not alike or entry.overflows
                field = (
                    json_field(name, key=first.meta.key, native=first.meta.native)
                    if entry.mixed
                    else field.with_type(common)
                )
            elif first.stays_json:
                self.notes.append(f'"{prefix}{name}" {first.stays_json}, so it stays JSON.')
            elif first.children and first.profile.kinds == {"object"}:
                self._decide(first.children, f"{prefix}{name}{SEPARATOR}", entry.batches)
                children = [_nulls(child.field, 0) for child in _ordered(first.children)]
                field = expanded(_nulls(field, 0), children).field
            elif first.meta.form and first.meta.kind == "timestamp":
                if inference.verdict_of(meta_of(field)).kind != "timestamp":
                    raise LevadaError(
                        f'no one timestamp type holds all of "{prefix}{name}". If only some values '
                        "have an offset, set its `timezone`. With nanoseconds and years outside "
                        "1678 to 2261, give it the type `text`."
                    )
            elif first.meta.form and (doubt := inference.verdict_of(meta_of(field)).doubt):
                self.notes.append(
                    f'"{prefix}{name}" stays text, as its values have no single reading. '
                    f"The option `{doubt}` settles it."
                )
            self.width += not is_expanded(field)
            if (sparse := sparse and (self._open or not both)) != meta_of(field).sparse:
                field = marked(field, sparse=sparse)
            if not prefix:
                field = self._with_gaps(field, entry)
            entry.field = field.with_nullable(
                entry.nullable or bool(prefix) or entry.batches != batches
            )

    def _with_gaps(self, field: pa.Field, entry: _Column) -> pa.Field:
        having, lacking, meta = set[int](), set[int](), meta_of(field)
        for layout, origins in self._layouts.values():
            gaps = layout.get(field.name)
            lacking |= origins if gaps is None else origins.intersection(gaps)
            having |= set() if gaps is None else origins.difference(gaps)
        is_lost = not meta.sparse and bool(entry.absent or (lacking & having and entry.nulls))
        found = tuple(sorted(lacking - having if entry.nulls or meta.sparse else lacking))
        unsure = entry.unsure or is_lost
        is_same = (found, unsure) == (meta.gaps, meta.unsure)
        return field if is_same else marked(field, gaps=found, unsure=unsure)

    def conform(self, *batches: pa.RecordBatch) -> pa.RecordBatch:
        """As one batch. A column costs nothing for each of the batches that lack it."""
        *starts, rows = accumulate(map(len, batches), initial=0)
        parts = zip(starts, map(columns_of, batches), strict=True)
        return batch_of(list(self._conform_all(parts, self._columns, rows)), rows)

    def _conform_all(
        self, parts: Iterable[tuple[int, list[Column]]], known: dict[str, _Column], rows: int
    ) -> Iterator[Column]:
        """`parts` are columns, with the row at which they start."""
        present = defaultdict[str, list[tuple[int, Column]]](list)
        for start, columns in parts:
            for column in columns:
                present[column.field.name].append((start, column))
        for entry in _ordered(known):
            field, pieces, end = entry.field, [], 0
            for start, column in present[field.name]:
                if start > end:
                    pieces.append(pa.nulls(start - end, field.type))
                pieces.append(self._conform(column, entry).values)
                end = start + len(column.values)
            if rows > end or not pieces:
                pieces.append(pa.nulls(rows - end, field.type))
            yield Column(field, pa.concat_arrays(pieces) if pieces[1:] else pieces[0])

    def _conform(self, column: Column, entry: _Column) -> Column:
        own, rows = whole(column), len(column.values)
        variant = entry.variant(own.field)
        if entry.mixed:
            texts = as_json(Column(variant.own_field(), own.values))
            if meta_of(entry.field).sparse:
                texts = texts.fill_null("null")
                texts = only(own.values.is_valid(), texts) if self._lacks(own.field) else texts
            return Column(entry.field, texts)
        if not variant.filled and variant.meta.form != meta_of(entry.field).form:
            return _nulls(entry.field, rows)
        if is_expanded(entry.field):
            found = children_of(column) or variant.shredder.members(own.values, deep=True)
            children = self._conform_all([(0, found)], variant.children, rows)
            joined = expanded(Column(variant.own_field(), own.values), list(children))
            return (
                Column(entry.field, joined.values) if variant.filled else _nulls(entry.field, rows)
            )
        if own.field.type == entry.field.type:
            return Column(entry.field, own.values)
        if not variant.filled:
            return _nulls(entry.field, rows)
        return Column(entry.field, own.values.cast(entry.field.type))


def _special(variant: _Variant) -> str | None:
    """The kind that its Arrow type does not show."""
    return None if variant.meta.kind == "text" else variant.meta.kind


def _ordered(known: dict[str, _Column]) -> list[_Column]:
    return sorted(known.values(), key=lambda entry: entry.rank)


def _nulls(field: pa.Field, rows: int) -> Column:
    return Column(field, pa.nulls(rows, field.type))
