"""Which column of a target's table takes which field, and what a new column is called."""

from collections.abc import Callable, Collection, Mapping
from itertools import takewhile

from attrs import frozen

from levada_toolkit.columns import match_name

__all__ = ["FIELDS", "Naming", "has_suffix"]

FIELDS = "fields"
"""The key, in a table's state, of what `Naming.record` gives. It holds for all jobs."""


def has_suffix(name: str) -> bool:
    """Whether it ends as the name of a second column for one name does."""
    _, mark, number = name.rpartition("_")
    return bool(mark) and number.isdigit()


def stem_of(name: str) -> str:
    """What one that `has_suffix` would be the second column for."""
    return name.rpartition("_")[0]


def _folded(name: str) -> str:
    """To MySQL, a Turkish capital I with its dot is the letter i."""
    return name.replace("\u0130", "i").casefold()


@frozen
class Naming:
    """A target's rules for the names of columns. `legal` makes any name one that it allows."""

    legal: Callable[[str], str] = str
    ignores_case: bool = True
    reserved: Collection[str] = ()

    def match(
        self,
        fields: Collection[str],
        columns: Collection[str],
        recorded: Mapping[str, str],
        are_twins: Callable[[str, str], bool] = lambda *_: False,
    ) -> dict[str, str]:
        """The column of each field that has one. `recorded` says where fields have gone before.

        A column answers to the name of the field that it holds, and to no other. That name may
        change its case, unless two columns differ in nothing else, or the names `are_twins`.
        """
        matched, free, held = dict[str, str](), set(columns), set(recorded.values())
        # A suffixed column that was dropped still shows that its field is not its twin.
        pairs = recorded.items()
        known = {self.legal(f): c for f, c in pairs if c in free or self.gave_way(f, c)}
        known |= {column: column for column in columns if column not in held}

        def in_any_case(name: str) -> str | None:
            near = match_name(self.legal(name), list(known))
            return known[near] if near and not are_twins(name, near) else None

        # Exact names claim their columns first, so that two fields never share one.
        guesses: tuple[Callable[[str], str | None], ...] = (
            recorded.get,
            lambda name: known.get(self.legal(name)),
            in_any_case,
        )
        for guess in guesses:
            for name in fields:
                if name not in matched and (found := guess(name)) is not None and found in free:
                    matched[name] = found
                    free.remove(found)
        # A field that needed a suffix finds its column again, also if nothing was recorded.
        again = self.fresh([name for name in fields if name not in matched], matched.values())
        free -= held
        for name, column in again.items():
            before = list(takewhile(column.__ne__, columns))  # One of them must have its name.
            if column in free and self.fresh([name], before)[name] != self.legal(name):
                matched[name] = column
        return matched

    def fresh(self, fields: Collection[str], existing: Collection[str]) -> dict[str, str]:
        """A new column's name for each field, with a suffix where its own is taken."""
        fold = _folded if self.ignores_case else str
        taken, given = set(map(fold, (*existing, *self.reserved))), set(map(fold, fields))
        names = {}
        for field in fields:
            name, number = self.legal(field), 1
            while fold(name) in taken or (number > 1 and fold(name) in given):
                number += 1
                name = self.legal(f"{field}_{number}")
            taken.add(fold(name))
            names[field] = name
        return names

    def gave_way(self, field: str, column: str) -> bool:
        """Whether its column has another name than it would get alone, in any case."""
        return self.fresh([field], ())[field].casefold() != column.casefold()

    def is_named_for(self, field: str, column: str, columns: Collection[str]) -> bool:
        """Whether `match` or `fresh` can have given it that one of the columns."""
        if not self.gave_way(field, column):
            return True
        return self.fresh([field], {*columns} - {column})[field].casefold() == column.casefold()

    def has_seconds(self, columns: Collection[str]) -> bool:
        """Whether one of them has the name that a field would get, whose own is taken."""
        fold = _folded if self.ignores_case else str
        taken = set(map(fold, (*columns, *self.reserved)))
        return any(c.endswith("_2") and fold(stem_of(c)) in taken for c in columns)

    def record(self, recorded: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
        """After a load that gave fields these columns: all that the names alone would not tell."""
        taken = set(now.values())
        found = {field: column for field, column in recorded.items() if column not in taken}
        return {f: c for f, c in (found | dict(now)).items() if f != c or has_suffix(c)}
