"""What `capture` asks of an engine that has a log of its changes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from levada.contract import Context, Item
from levada_sql.database.address import Address
from levada_sql.database.model import Name
from levada_sql.database.snapshot import Selection, Snapshot
from levada_toolkit.capture import Subscription, Want

SLOT_PREFIX = "levada_"  # Alone, it stands for a slot whose name only the targets could tell.


class Watched(NamedTuple):
    name: Name  # With its schema.
    apart: Sequence[str]  # The heirs that are read as tables of their own.
    wants: Sequence[Want]
    keys: Sequence[str]
    dropped: Sequence[str]  # The columns that the job leaves out.


class Snapshots(Protocol):
    """The step's view of its database."""

    address: Address
    timeout_seconds: float

    def snapshot(self) -> Snapshot: ...
    def reopened(self) -> Snapshot:
        """A later one, which takes its place."""

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch]: ...


class Capturing(NamedTuple):
    context: Context
    source: Snapshots
    slot: str
    publication: str
    tables: Mapping[Hashable, Watched]


class ChangeLog(Subscription, Protocol):
    def check(self) -> None:
        """Raises with all that is missing, and changes nothing."""

    def read(
        self, table: Hashable, selection: Callable[[Snapshot], Selection], copy: Iterator[Item]
    ) -> Iterator[Item]:
        """Its changes, then the `copy` if a target needs that, then a Checkpoint."""
