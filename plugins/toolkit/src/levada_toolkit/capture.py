"""For a source that keeps a log of its changes for as long as a subscriber needs it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from levada.contract import Context, Json, Reader
from levada_toolkit.deletes import CHANGE, ChangeReader

__all__ = [
    "COMMITTED_AT",
    "LSN",
    "OWN_FIELDS",
    "SEQUENCE",
    "UNCHANGED",
    "CaptureReader",
    "Captured",
    "Demand",
    "Place",
    "Subscription",
    "Want",
]


LSN = "_levada_lsn"
"""The field with the position in the log at which a change's transaction committed."""
SEQUENCE = "_levada_sequence"
"""The field that orders one table's records of the same `LSN`."""
COMMITTED_AT = "_levada_committed_at"
"""The field with the time of that commit, by the source's clock."""
UNCHANGED = "_levada_unchanged"
"""The field with a JSON array of those that are null only as the log has left them out."""
OWN_FIELDS = (CHANGE, LSN, SEQUENCE, COMMITTED_AT, UNCHANGED)
"""The fields that a change has after those of its table."""


class Place(Struct, frozen=True):
    """Which transactions a target has. It commits with their records."""

    subscription: str
    through: int  # All that committed before this position,
    waiting: list[int]  # but for these, which the source did not show yet.
    as_of: int  # In microseconds since 1970, by the source's clock. Later commits are later.
    version: Json  # Of the table, as far as it can change without a word in the log.

    def has(self, lsn: int) -> bool:
        """Whether the target has the transaction that committed there."""
        return lsn < self.through and lsn not in self.waiting

    @property
    def start(self) -> int:
        """From where on the log is still needed."""
        return min([self.through, *self.waiting])


class Want(NamedTuple):
    """What one target needs of a table. A `log` and an `upsert` keep the changes before a copy.

    Only a `log` needs to be told that a copy begins, by a record that truncates.
    """

    place: Place | None
    kind: Literal["new log", "log", "upsert", "mirror", "history", "copy if changed", "copy"]


class Demand(NamedTuple):
    """One table's reader, its targets, and the fields by which they match rows, if they say."""

    reader: Reader
    wants: Sequence[Want]
    keys: Sequence[str]


class Captured(NamedTuple):
    """The last Checkpoint of a read: `changes` records, then any that truncates, then any copy.

    For each Want, whether it `starts_over` with that copy, and whether its place `holds` at all.
    The `unfillable` changes, from 0, lack a value that is not in the target's row of their key.
    """

    place: Json
    changes: int
    truncates: bool
    starts_over: Sequence[bool]
    holds: Sequence[bool]
    unfillable: Sequence[int] | None  # None if no change lacks any.


class Subscription(Protocol):
    """All of a step's tables as of one moment. It outlasts the reading."""

    def confirm(self) -> None:
        """Every target has committed what was read, so the source may free that log."""

    def abandon(self) -> None:
        """No target has committed anything. Undoes what this run has set up at the source."""

    def describe(self, place: Place | None) -> dict[str, Json]:
        """For `state show`."""

    def cancel(self) -> None:
        """For `state reset`: the source keeps no more log for it."""


class CaptureReader(ChangeReader):
    """A second base for a Reader with one split, and `incremental: true` if it `gives_changes`.

    After `subscribe`, a split with `since` set is read as changes.
    """

    __slots__ = ()

    def subscribe(
        self, context: Context, demands: Sequence[Demand], known: str | None, audience: str
    ) -> Subscription:
        """Called on one table for all. It contacts nothing.

        `known` is the subscription that the state names; `audience` is a digest of the targets.
        """
        raise NotImplementedError
