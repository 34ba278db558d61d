"""The transforms that arrange fields and need no SQL."""

from typing import Any

from attrs import frozen

from levada.contract import Context, Need, Transform
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada.shape import Field, FieldType
from levada_toolkit.columns import Column, data_columns, match_name
from levada_toolkit.forms import flatten
from levada_toolkit.projection import with_types, without
from levada_toolkit.values import zone_named
from levada_transform.doubts import kept_in_doubt, proofs_in
from levada_transform.rows import (
    Inputs,
    Output,
    first_input,
    is_blank,
    peek,
    pick,
    refuse_missing,
    refuse_repeats,
    rejecting,
    renamed,
    repeatable,
    rest_of,
    select,
    with_columns,
)


@frozen
class Select(Transform):
    """Keep some fields, in the order given, or leave some out."""

    fields: list[Field] = option([], help="The fields to keep, as on readers.")
    exclude: list[str] = option([], help="Fields to leave out.")

    def __attrs_post_init__(self) -> None:
        if not self.fields and not self.exclude:
            raise JobError("give `fields` to keep, or `exclude`.")
        refuse_repeats((field.name for field in self.fields), ("fields",))
        for number, field in enumerate(self.fields):
            zone_named(field.timezone or "UTC", "fields", number)

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        for batch in first_input(inputs):
            chosen, missing = without(batch, self.exclude)
            refuse_missing(missing, batch, ("exclude",))
            reasons: dict[int, str] = {}
            if self.fields:
                chosen, reasons = select(chosen, self.fields, ("fields",))
            yield from rejecting(batch, chosen, reasons)


@frozen
class Rename(Transform):
    """Give fields new names. A nested field moves to the top of its record."""

    names: dict[str, str] = option(help="The new name for each old one.")

    def __attrs_post_init__(self) -> None:
        refuse_repeats(self.names.values(), ("names",))

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        for batch in first_input(inputs):
            matches = {old: match_name(old, batch.schema.names) for old in self.names}
            top = {match: self.names[old] for old, match in matches.items() if match}
            if len(top) < sum(map(bool, matches.values())):
                raise JobError(Problem("renames one field twice.", ("names",)))
            nested = [old for old, match in matches.items() if not match]
            columns = [
                renamed(column, top.get(column.field.name, column.field.name))
                for column in data_columns(rest_of(batch, nested))
            ]
            for old in () if is_blank(batch) else nested:
                columns.append(renamed(pick(batch, [old], ("names", old))[0], self.names[old]))
            refuse_repeats(
                (column.field.name for column in columns),
                ("names",),
                "Rename the other one too, or leave it out first with `select`.",
            )
            yield with_columns(batch, columns)


@frozen
class Cast(Transform):
    """Convert fields to other types. A record with a value that would change is a reject."""

    types: dict[str, FieldType] = option(help="A type for each field, as on readers.")

    def __attrs_post_init__(self) -> None:
        for name, declared in self.types.items():
            zone_named(declared.timezone or "UTC", "types", name)

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        for batch in first_input(inputs):
            typed, misfits, missing = with_types(batch, self.types)
            refuse_missing(missing, batch, ("types",))
            yield from rejecting(batch, typed, misfits)


@frozen
class Union(Transform):
    """The records of each step in `from`, one step after another, with fields matched by name."""

    fixed_schema = False
    joins = True

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        firsts, rests = zip(*map(peek, inputs.values()), strict=True)
        known_names = {name for first in firsts for name in first.schema.names}
        # An object's keys meet the `parent__child` columns of a flat input only when flattened.
        flat = any(
            known_names.intersection(flatten(first).schema.names) - set(first.schema.names)
            for first in firsts
        )
        known: list[str] = []
        proofs = proofs_in(firsts)
        for first, batches in zip(firsts, rests, strict=True):
            own = (flatten(first) if flat else first).schema.names
            names = {name: _earlier_spelling(name, own, known) for name in own}
            known = list(dict.fromkeys([*known, *names.values()]))
            for batch in map(flatten, batches) if flat else batches:
                columns = [
                    Column(repeatable(field).with_name(names[field.name]), values)
                    for field, values in data_columns(batch)
                ]
                yield with_columns(batch, [kept_in_doubt(each, proofs) for each in columns])


def _earlier_spelling(name: str, own: list[str], known: list[str]) -> str:
    """How an earlier input spelt a name. Two names of one input never collapse."""
    match = match_name(name, known)
    return match if match and match_name(match, own) == name else name


@hookimpl
def levada_transforms() -> dict[str, Any]:
    return {"select": Select, "rename": Rename, "cast": Cast, "union": Union}
