"""For a mirror whose target cannot say what it holds, such as an API.

The engine remembers what each key was sent, and works out the changes. The writer only sends them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

import pyarrow as pa

from levada.contract import DeliveryLog, Stream

__all__ = ["Action", "Change", "Changes", "Plan", "Replica", "Wanted", "replica_of"]


Action = Literal["create", "update", "delete"]
"""What a record needs."""


class Wanted(NamedTuple):
    """Some rows of the stream, as columns. Of the rows with one key, the last one holds."""

    rows: pa.Array
    keys: pa.Array
    bodies: pa.Array  # Null for a delete.
    contents: pa.Array  # The JSON of what counts as a change.
    addresses: pa.Array  # The JSON of what else a request needs. It is kept for the key's delete.


class Change(NamedTuple):
    """What one record needs sent. `remote_id` is the target's own id, if it has given one."""

    body: bytes
    address: str
    former: str  # The address that it was last sent with.
    remote_id: str | None
    is_lost: bool  # Whether it is to be created as its update was `missing`.
    outline: str  # What was noted when it was last sent.
    is_edited: bool  # Whether that was by another selection.


class Changes(DeliveryLog, Protocol):
    """Those of one action. They are numbered from 0, and these numbers are the log's rows."""

    def __iter__(self) -> Iterator[Change]: ...
    def position(self, row: int) -> str: ...
    def reject(self, reasons: Mapping[int, str]) -> None: ...
    def name(self, remote_ids: Mapping[int, str]) -> None:
        """Before `settle`: the ids that the target has given."""

    def outline(self, row: int, text: str) -> None:
        """Before `send`: a note of its fields, for its next update."""

    def missing(self, row: int) -> None:
        """In place of `settle`: an update has found no record, so it is left to be created."""


class Plan(NamedTuple):
    """How many records each action has, and how many rows of the stream need none."""

    create: int
    update: int
    delete: int
    idle: int


class Replica(Protocol):
    """What the target holds, as far as it was sent by Levada."""

    def compare(
        self,
        wanted: Iterable[Wanted],
        columns: Sequence[str],
        keys_of: Callable[[pa.RecordBatch], Iterable[str | None]],
        needs_ids: bool,
        resends: Literal["never", "same request", "always"],
        placed_by: Sequence[str] = (),
    ) -> Plan:
        """`keys_of` makes keys of the `columns`. `resends` is of a create that is in doubt.

        A record is deleted and created anew if a `placed_by` member of its address changes.
        """

    def changes(self, action: Action) -> Changes:
        """Ask for the creates last."""

    def finish(self) -> None:
        """Raises if a delete was refused."""


def replica_of(stream: Stream) -> Replica:
    """For a DeletingWriter that `mirrors`, is `itemized` and keeps no state."""
    return stream.replica  # type: ignore[attr-defined,no-any-return]
