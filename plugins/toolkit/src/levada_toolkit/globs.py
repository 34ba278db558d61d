"""Globs as every storage reads them: `*`, `?` and `[]` within a name, `**` for any folders."""

import re
from collections.abc import Callable
from fnmatch import translate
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
        cut = path.rfind("/") + 1
        is_open = cut < len(path) and len(self.parts) - 1 in _open_parts(self, path[:cut])
        return is_open and _fits(self.parts[-1])(path, cut) is not None

    def enters(self, folder: str) -> bool:
        """Whether a file somewhere under this folder could match."""
        return bool(_open_parts(self, folder + "/"))


@lru_cache(maxsize=64)  # The files of a folder come together.
def _open_parts(glob: Glob, folder: str) -> set[int]:
    """The parts that a name in this folder, which is empty or ends in a slash, may use up."""
    places, parts = {0} if folder.startswith(glob.prefix) else set(), list(enumerate(glob.parts))
    for name in (None, *folder[len(glob.prefix) :].split("/")[:-1]):
        if name is not None:
            fitting = (pair for pair in parts if pair[0] in places and _fits(pair[1])(name, 0))
            places = {at + step for at, part in fitting for step in (part != "**", 1)}
        for place, part in parts:
            if part == "**" and place in places:
                places.add(place + 1)
    return places - {len(parts)}


@lru_cache(maxsize=64)
def _fits(part: str) -> Callable[[str, int], object]:
    """Matches a name from a place in a text on. Only a hidden part takes a hidden name."""
    hidden = "|".join([*map(re.escape, _HIDDEN), rf"{STATE_FOLDER}\Z"])
    return re.compile(f"(?!{hidden})" * (not is_hidden(part)) + translate(part)).match
