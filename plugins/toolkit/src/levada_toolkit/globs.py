"""Globs as every storage reads them: `*`, `?` and `[]` within a name, `**` for any folders."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

__all__ = ["Glob", "is_pattern"]


_WILDCARD = re.compile(r"[*?]|\[[^/]+\]")
STATE_FOLDER = "_levada"
_HIDDEN = (".", "~$")


def is_pattern(path: str) -> bool:
    """Whether a path holds a wildcard."""
    return _WILDCARD.search(path) is not None


def is_hidden(name: str) -> bool:
    """Dotfiles, Levada's state, and the lock files that Office leaves beside an open document."""
    return name.startswith(_HIDDEN) or name == STATE_FOLDER


class Glob(NamedTuple):
    """List what lies under `prefix`, which is empty or ends in a slash; keep what `matches`."""

    prefix: str
    parts: tuple[str, ...]

    @classmethod
    def of(cls, pattern: str) -> Self:
        """A path without wildcards, or one that ends in a slash, stands for a whole folder."""
        wildcard = _WILDCARD.search(pattern)
        if wildcard is None:
            return cls(pattern and pattern.removesuffix("/") + "/", ("**",))
        cut = pattern.rfind("/", 0, wildcard.start()) + 1
        return cls(pattern[:cut], tuple(part or "**" for part in pattern[cut:].split("/")))

    def matches(self, path: str) -> bool:
        """Whether the file at this whole path is one of the pattern's."""
        return not path.endswith("/") and len(self.parts) in self._reached(path)

    def enters(self, folder: str) -> bool:
        """Whether a file somewhere under this folder could match."""
        return any(place < len(self.parts) for place in self._reached(folder))

    def _reached(self, path: str) -> set[int]:
        """How many parts the path can have used up."""
        places = {0} if path.startswith(self.prefix) else set()
        for name in path[len(self.prefix) :].split("/"):
            after = set()
            for place, part in enumerate(self.parts):
                if place not in places:
                    continue
                if part == "**":
                    places.add(place + 1)
                if fnmatchcase(name, part) and (is_hidden(part) or not is_hidden(name)):
                    after |= {place, place + 1} if part == "**" else {place + 1}
            places = after
        return places
