"""What the keys and punctuation of a valid JSON record say about where its values lie.

The text is taken apart at each `":`. A *joint* is the end of such a piece: the punctuation
after one value, and the next key, as in `}}, "qty`. A record's joints are its *skeleton*.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from levada_toolkit.patterns import lazy

PUNCTUATION = b"{}[], \t\r\n"
Path = tuple[str, ...]
MOST_JOINTS = 4096
_DEEPEST = 32
_AFTER_STRING = (b",", b":", b"]", b"}")
_BETWEEN_RECORDS = lazy(rb"\s*[,\n]\s*\{\s*")


class Irregular(ValueError):
    """The text may be good JSON, but only a parser can tell what it holds."""


class Joint(NamedTuple):
    """Without a `key`, its `":` is within a string, or `begins_string`."""

    marks: bytes
    key: str | None
    begins_string: bool = False

    @property
    def descent(self) -> int:
        return self.marks.count(b"{") - self.marks.count(b"}")

    @property
    def opens(self) -> bool:
        return self.marks.rstrip().endswith(b"{")


class Place(NamedTuple):
    """A value begins in the piece `first`, and ends `extra` bytes into the joint of `last`."""

    first: int
    last: int
    extra: int


@lru_cache(MOST_JOINTS)
def joint_of(text: bytes) -> Joint:
    marks, _, key = text.partition(b'"')
    if (len(key) - len(key.rstrip(b"\\"))) % 2:
        return Joint(b"", None)
    if key.startswith(b":"):  # No quote stands between this `":` and the one before.
        return Joint(b"", None, begins_string=True)
    # After a comma or brace a quote is not escaped, and one that ends a string has these next.
    if not marks.rstrip().endswith((b",", b"{")) or key.lstrip().startswith(_AFTER_STRING):
        raise Irregular
    return Joint(marks, msgspec.json.decode(b'"%s"' % key))


@lru_cache(maxsize=512)
def places_in(first_key: str, skeleton: Sequence[Joint]) -> dict[Path, Place]:
    """The place of each member of a record, and of its objects that no array holds."""
    starts: dict[Path, int] = {(first_key,): 0}
    places: dict[Path, Place] = {}
    # For each open object, its path and that of its latest member; None where they are not wanted.
    objects: list[Path | None] = [()]
    members: list[Path | None] = [(first_key,)]
    for piece, (marks, key, begins_string) in enumerate(skeleton):
        if key is None:
            if begins_string and piece and skeleton[piece - 1].key is None:
                raise Irregular  # It may end a key that begins with a colon.
            continue
        extra, last = 0, len(marks.rstrip())
        for end, mark in enumerate(marks[:last].decode(), 1):
            if (mark == "}" or (mark == "," and end == last)) and (path := members[-1]):
                places[path] = Place(starts[path], piece, extra)
            if mark == "{":
                is_wanted = not extra and len(objects) < _DEEPEST
                objects.append(members[-1] if is_wanted else None)
                members.append(None)
            elif mark == "}":
                del objects[-1], members[-1]
            if not objects:
                if piece + 1 < len(skeleton) or not _BETWEEN_RECORDS.fullmatch(marks, end):
                    raise Irregular
                return {path: places[path] for path in starts}
            extra = extra if mark.isspace() else end
        if (parent := objects[-1]) is not None:
            members[-1] = path = (*parent, key)
            if starts.setdefault(path, piece + 1) <= piece:
                raise Irregular  # A repeated key.
    raise Irregular
