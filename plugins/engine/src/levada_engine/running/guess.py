"""A table's types as its batches so far give them, and whether a writer was told the same."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count

import pyarrow as pa
from msgspec import structs

from levada.contract import Form
from levada.shape import FieldType
from levada_engine.running.leeway import Leeway
from levada_engine.running.records import POSITION_FIELD, with_position, without_position
from levada_toolkit.columns import (
    POSITION,
    Meta,
    Profile,
    empty_batch,
    kind_of,
    marked,
    match_name,
    meta_of,
)
from levada_toolkit.forms import flatten, present, typed_field
from levada_toolkit.settle import Settler
from levada_toolkit.threads import ordered_map

# A writer is told to expect so many digits before the point, as long as a float holds them all.
_ROOMY_DIGITS, _FLOAT_DIGITS = 9, 15
_NARROW_DECIMAL = 18
_FLOAT_PLACES = 17  # Only a float with zeros after its point is printed with more.
# Spellings that are undone wherever they occur, so that a late one changes no earlier value.
_SPELLINGS = frozenset({"padded", "minus", "blanks", "exponent", "spare zeros", "no address"})
_TEXT = Profile(frozenset({"text"}))
Again = Callable[[], Iterable[pa.RecordBatch]]


class Guess:
    """Its batches have their positions. `add` some and `settle`; then `add` and `revise`."""

    def __init__(
        self,
        flatten_depth: int | None,
        form: Form,
        is_strict: bool,
        types: Mapping[str, FieldType] = {},
    ) -> None:
        """All batches of one that `is_strict` have the same metadata, as a transform expects."""
        self._depth, self._is_strict = flatten_depth, is_strict
        self._texts = [name for name, wanted in types.items() if wanted.type == "text"]
        self._parsed: set[str] = set()
        self._declared = " ".join(types.keys() - self._texts).casefold()  # Some may be paths.
        self.settler, self._form = Settler(flatten_depth), form
        self._settled: pa.Schema = None
        self.schema: pa.Schema = None  # What the writer is told.
        self.holds, self._leeway = True, Leeway()
        self.batches, self.seconds = 0, 0.0  # That it has profiled, and the work that took.
        self.is_final = False  # Whether it has seen the whole table.

    def will_parse(self, names: Iterable[str]) -> None:
        """How a column's cells become another type depends on all that its profile says."""
        self._parsed |= {name.strip().casefold() for name in names}

    def allow(self, leeway: Leeway) -> None:
        """Not where a transform or a declared type stands between a column and its writer."""
        kinds = {path: own for path, own in leeway.kinds.items() if not self._is_declared(path[0])}
        if not self._is_strict:
            self._leeway = leeway._replace(kinds=kinds)

    def add(self, batches: Sequence[pa.RecordBatch]) -> list[pa.RecordBatch]:
        def added(ranked: tuple[pa.RecordBatch, int]) -> pa.RecordBatch:
            (batch, rank), positions = ranked, ranked[0][POSITION]
            started = time.thread_time()
            seen = self.settler.add(without_position(batch), (0, rank), positions)
            self.seconds += time.thread_time() - started
            return with_position(seen, positions)

        if self.is_final:
            return list(batches)
        ranked = zip(batches, count(self.batches))
        self.batches += len(batches)
        return list(ordered_map(added, ranked) if batches[1:] else map(added, ranked))

    def settle(self, again: Again, is_final: bool) -> None:
        self._settled = self.settler.settle(lambda: map(without_position, again()))
        self.holds, self.is_final = True, is_final
        self.schema = (self._settled if is_final else _roomy(self._settled)).append(POSITION_FIELD)

    @property
    def is_unlikely(self) -> bool:
        """Among floats that come near zero, a nearer one nearly always follows with more places."""
        profiles = (meta_of(f).profile or _TEXT for f in flatten(empty_batch(self._settled)).schema)
        places = (after for profile in profiles for _, after in profile.readings.values())
        return not self.is_final and max(places, default=0) > _FLOAT_PLACES

    def revise(self, added: Sequence[pa.RecordBatch]) -> None:
        if self.holds and not self.is_final:
            settled = self.settler.revise(*map(without_position, added))
            self.holds = self.is_borne_out(settled)
            self._settled = settled if self.holds else self._settled

    def is_borne_out(self, settled: pa.Schema) -> bool:
        """Whether with these types the writer would have been told and given the same."""
        if settled.equals(self._settled, check_metadata=True):
            return True
        excused = self._leeway.excused(settled, self._settled)
        return self._outline(excused) == self._outline(self._settled)

    def _outline(self, settled: pa.Schema) -> list[tuple[pa.Field, Meta]]:
        """All that decides what a writer gets. Only a typed one goes by short numbers' length."""
        form = "typed" if self._is_strict else self._form
        undone = frozenset() if self._is_strict else _SPELLINGS

        def essence(field: pa.Field, profile: Profile) -> Profile:
            if kind_of(typed_field(field)) != "text":
                profile = structs.replace(profile, traits=profile.traits - undone)
            return _with_digits(profile, lambda *_: 0)

        def goes_by_digits(field: pa.Field) -> bool:
            is_long = getattr(field.type, "precision", 0) > _NARROW_DECIMAL
            return is_long or (form == "typed" and kind_of(field) == "decimal")

        texts = {match_name(name, settled.names) for name in self._texts}
        settled = pa.schema(
            marked(f, profile=_TEXT) if f.name in texts and meta_of(f).form == "text" else f
            for f in settled
        )
        shown = present(empty_batch(_roomy(settled)), form).schema
        essential = pa.schema(
            _changed(f if self._is_parsed(f) else _as_it_comes(f), essence) for f in settled
        )
        fields = [
            *essential,
            *flatten(empty_batch(essential)).schema,
            *(field if goes_by_digits(field) else marked(field, digits=0) for field in shown),
        ]
        return [(field, meta_of(field)) for field in fields]

    def _is_parsed(self, field: pa.Field) -> bool:
        name = field.name.strip().casefold()
        return self._is_strict or name in self._parsed or self._is_declared(name)

    def _is_declared(self, name: str) -> bool:
        return name.strip().casefold() in self._declared

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = with_position(self.settler.conform(without_position(batch)), batch[POSITION])
        return pa.record_batch(batch.columns, schema=self.schema) if self._is_strict else batch


def _changed(field: pa.Field, change: Callable[[pa.Field, Profile], Profile]) -> pa.Field:
    """With other profiles, also for the keys of its objects."""
    if not (profile := meta_of(field).profile):
        return field
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct([_changed(child, change) for child in field.type]))
    return marked(field, profile=change(field, profile))


def _with_digits(profile: Profile, digits: Callable[[int, int], int]) -> Profile:
    """`digits` maps those before and after a column's point to another number before it."""
    readings = {name: (digits(*each), each[1]) for name, each in profile.readings.items()}
    return structs.replace(profile, readings=readings)


def _roomy(settled: pa.Schema) -> pa.Schema:
    def digits(whole: int, places: int) -> int:
        return max(whole, min(_ROOMY_DIGITS, _FLOAT_DIGITS - places))

    return pa.schema(_changed(f, lambda _, own: _with_digits(own, digits)) for f in settled)


def _as_it_comes(field: pa.Field) -> pa.Field:
    """A column that keeps its own type. Where its places matter, that type shows them."""
    meta = meta_of(field)
    if not meta.profile:
        return field
    if meta.form == "text" and kind_of(typed_field(field)) == "text":
        return marked(field, profile=_TEXT)
    readings = dict.fromkeys(meta.profile.readings, (0, 0))
    return marked(field, profile=structs.replace(meta.profile, readings=readings))
