"""For a source that says itself how far it has been read, in a form that only it understands."""

from typing import NamedTuple

from levada.contract import Json

__all__ = ["Bookmark", "BookmarkReader"]


class Bookmark(NamedTuple):
    """`place` commits with the records. If it `repeats`, an append leaves out those that it has.

    If the read `is_whole`, a mirror deletes what it lacks.
    """

    place: Json
    repeats: bool = True
    is_whole: bool = False


class BookmarkReader:
    """A second base for a Reader with one split.

    With `incremental: true`, its last Checkpoint holds a Bookmark. The next run gets that `place`
    as `split.since`, or None if it must read from the start.
    """

    __slots__ = ()

    @property
    def may_be_whole(self) -> bool:
        """True if it can send all of its records though it has a place, as a mirror needs."""
        return False
