"""Globs as every storage reads them: `*`, `?` and `[]` within a name, `**` for any folders."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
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
        if not path.startswith(self.prefix):
            return set()
        *folders, name = path[len(self.prefix) :].split("/")
        return _after(name, _open_parts(self.parts, *folders))


@lru_cache(maxsize=64)  # The files of a folder come together.
def _open_parts(parts: tuple[str, ...], *folders: str) -> list[tuple[int, str]]:
    """Those that a name in these folders may match, each after its place."""
    places, found = {0}, list[tuple[int, str]]()
    for name in (*folders, ""):
        found = []
        for place, part in enumerate(parts):
            if place in places:
                found.append((place, part))
                places.update([place + 1] * (part == "**"))
        places = _after(name, found)
    return found


def _after(name: str, parts: list[tuple[int, str]]) -> set[int]:
    places = set[int]()
    for place, part in parts:
        if (part == "**" or fnmatchcase(name, part)) and (not is_hidden(name) or is_hidden(part)):
            places.update((place, place + 1) if part == "**" else (place + 1,))
    return places
