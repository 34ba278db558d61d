"""Keys that flatten to one name in some case, as `a` and `A` do, or `a__b` and `a.b`.

They are taken for one key whose spelling has changed, until a load has both.
"""

from collections import defaultdict
from collections.abc import Iterable

from levada_toolkit.forms import SEPARATOR

Path = tuple[str, ...]


def _starts(path: Path) -> dict[str, Path]:
    """Each key on the way, under the folded keys above it, by the name that it flattens to."""
    folded = tuple(key.strip().casefold() for key in path)
    return {SEPARATOR.join(folded[: at + 1]): (*folded[:at], key) for at, key in enumerate(path)}


class Twins:
    """Those that have come together, at any depth."""

    def __init__(self, known: Iterable[Iterable[str]]) -> None:
        self.keys: set[Path] = {*map(tuple, known)}

    def meet(self, paths: Iterable[Path]) -> None:
        alike = defaultdict[str, set[Path]](set)
        for name, start in (each for path in paths for each in _starts(path).items()):
            alike[name].add(start)
        self.keys.update(*(starts for starts in alike.values() if len(starts) > 1))

    def lead_to(self, path: Path) -> bool:
        return bool(self.keys) and not self.keys.isdisjoint(_starts(path).values())

    def part(self, one: Path, other: Path) -> bool:
        """Whether these go by way of two twins, and so are never one field."""
        if not self.keys:
            return False
        theirs = _starts(other)
        pairs = ({start, theirs.get(name, start)} for name, start in _starts(one).items())
        return any(len(pair) == 2 and pair <= self.keys for pair in pairs)
