"""Which column of a target's table takes which field, and what a new column is called."""

from collections.abc import Callable, Collection, Mapping

from attrs import frozen

from levada_toolkit.columns import match_name

__all__ = ["Naming"]


@frozen
class Naming:
    """A target's rules for the names of columns. `legal` makes any name one that it allows."""

    legal: Callable[[str], str] = str
    ignores_case: bool = True
    reserved: Collection[str] = ()

    def match(
        self, fields: Collection[str], columns: Collection[str], earlier: Mapping[str, str]
    ) -> dict[str, str]:
        """The column of each field that has one. `earlier` says where fields have gone before."""
        matched, free = dict[str, str](), set(columns)
        # Exact names claim their columns first, so that two fields never share one.
        guesses: tuple[Callable[[str], str | None], ...] = (
            earlier.get,
            self.legal,
            lambda name: match_name(self.legal(name), list(free)),
        )
        for guess in guesses:
            for name in fields:
                if name not in matched and (found := guess(name)) is not None and found in free:
                    matched[name] = found
                    free.remove(found)
        # A field that needed a suffix finds its column again, also if nothing was remembered.
        free -= {*earlier.values()}
        again = self.fresh([name for name in fields if name not in matched], matched.values())
        return matched | {name: column for name, column in again.items() if column in free}

    def fresh(self, fields: Collection[str], existing: Collection[str]) -> dict[str, str]:
        """A new column's name for each field, with a suffix where its own is taken."""
        fold = str.casefold if self.ignores_case else str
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
