"""Changes of type that make no difference to a writer whose table has its own types."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import pyarrow as pa

from levada_toolkit.columns import kind_of, marked, meta_of
from levada_toolkit.forms import is_expanded, typed_field

Path = tuple[str, ...]  # The keys that lead to a column.
_NUMBERS = {"integer", "decimal"}


class Leeway(NamedTuple):
    # For each column that is fitted to a type, the kinds of values that would get that very type.
    kinds: Mapping[Path, Collection[str]] = {}
    texts: Collection[Path] = ()  # Those for which it is text.
    ignores_absence: bool = False

    def excused(self, new: pa.Schema, old: pa.Schema) -> pa.Schema:
        """The new schema, but as the old one wherever the rows so far would be written alike."""
        return pa.schema(self._each(list(new), list(old), ()))

    def _each(self, new: list[pa.Field], old: list[pa.Field], start: Path) -> list[pa.Field]:
        if [field.name for field in new] != [field.name for field in old]:
            return new
        paths = ((*start, field.name[1:] if start else field.name) for field in new)
        return list(map(self._one, new, old, paths))

    def _one(self, new: pa.Field, old: pa.Field, path: Path) -> pa.Field:
        before = meta_of(old)
        if self.ignores_absence and meta_of(new).absence != before.absence:
            new = marked(new, sparse=before.sparse, gaps=before.gaps, unsure=before.unsure)
        if is_expanded(new) and is_expanded(old):
            return new.with_type(pa.struct(self._each(list(new.type), list(old.type), path)))
        return marked(new, profile=before.profile) if self._fits_alike(new, old, path) else new

    def _fits_alike(self, new: pa.Field, old: pa.Field, path: Path) -> bool:
        now, before = meta_of(new).profile, meta_of(old).profile
        kinds = {kind_of(typed_field(field)) for field in (new, old)}
        if not (now and before and kinds.issubset(self.kinds.get(path, ()))):
            return False
        if not before.kinds or path in self.texts:  # Nulls and text do not go by the other values.
            return True
        is_plain = "point" in now.readings and not before.traits & {"local", "marked"}
        return kinds <= _NUMBERS and (is_plain or now.readings.keys() == before.readings.keys())
