"""For a connector that is far from its server, and so does the work of many tables at once."""

from collections.abc import Collection
from typing import Any

from levada.contract import Context, Json, Stream

__all__ = ["LookaheadReader", "LookaheadWriter", "TableByTableWriter"]


class LookaheadReader:
    """A second base for a Reader."""

    __slots__ = ()

    def will_read(self, context: Context, since: Json) -> None:
        """Called for every table, in order, before any is read. Some may be skipped after all."""

    def origin(self, context: Context, is_unchanged: bool) -> object:
        """For `will_copy`. The table `is_unchanged` if no transform lies before the writer."""


class LookaheadWriter:
    """A second base for a Writer."""

    __slots__ = ()

    def will_write(self, context: Context, table: str) -> None:
        """Called for every table, in order, before `begin` and before any state is read."""

    def will_copy(self, context: Context, table: str, origin: object) -> None:
        """After `will_write`: what the table's one reader tells of it, such as its indexes."""

    def written_first(self, transaction: Any) -> Collection[str]:
        """After `begin`: the tables that are to come before the others."""
        return ()

    def prepared_first(self, transaction: Any) -> Collection[str]:
        """After `begin`: the tables for `prepare_write`. With any, the source is spooled first."""
        return ()

    def prepare_write(self, transaction: Any, stream: Stream) -> None:
        """Before any `write`: a look at a table's records, which it may `scan` but not take."""

    def finish_writes(self, transaction: Any) -> None:
        """After the last `write`. Until it returns, a stream with `rows` still takes rejects."""


class TableByTableWriter:
    """A second base for a StateKeeper whose tables commit in turn. Each then logs what it got."""

    __slots__ = ()
