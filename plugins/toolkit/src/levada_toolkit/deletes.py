"""For a target that loses the rows that its source loses.

The engine decides what is proven to be gone. A writer only subtracts sets of keys.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

import pyarrow as pa
from attrs import frozen

from levada.contract import Context, Item, Stream
from levada.errors import LevadaError
from levada.options import option

__all__ = [
    "CHANGE",
    "DELETE",
    "FEW_DELETES",
    "ChangeReader",
    "Deletes",
    "DeletingWriter",
    "KeyScanReader",
    "Proof",
    "RowFilter",
    "deletes_of",
]


DELETE = "_levada_delete"
"""A column of a writer's batches, outside the stream's schema: true if the record is a delete."""
CHANGE = "_levada_change"
"""A ChangeReader's field: `delete`, `truncate`, or any other word for a row as it now is."""
FEW_DELETES = 10
"""So many rows may go, whatever their share."""


class Proof(NamedTuple):
    """A row is gone if its key is in neither the stream nor `kept`, and is in any `own`.

    The batches have the key columns, in the types of the stream's. Keys may repeat.
    """

    kept: Iterable[pa.RecordBatch] = ()
    own: Iterable[pa.RecordBatch] | None = None
    held: int | None = None  # The rows of this selection, if the target also has others.


class Deletes(Protocol):
    """What a stream knows of deletes. Of the records of one key, the last one holds."""

    are_named: bool  # Whether its batches have the column DELETE.
    are_timed: bool  # Whether they are changes alone, with a time of commit in source form.

    @property
    def forerunners(self) -> Sequence[str]:
        """The jobs of the mirrors whose place a new one may take."""

    def proof(self, keys: Sequence[str]) -> Proof | None:
        """Once, after the last batch and its rejects. None if absence is to delete nothing."""


def deletes_of(stream: Stream) -> Deletes | None:
    """None unless the writer `mirrors`, or `upserts` records of which some may be deletes."""
    return getattr(stream, "deletes", None)


@frozen(slots=False)
class DeletingWriter:
    """A second base for a Writer that `upserts`."""

    delete_when: str | None = option(
        None, help="A field that makes a record a delete, if it is true or holds a time."
    )
    deleted_at_field: str | None = option(
        None, help="A timestamp to set in place of deleting, as in a mirror."
    )
    max_delete_ratio: float = option(
        0.5, help="The share of the rows that a run may delete, if they are over 10.", minimum=0
    )
    delete_scope: Literal["table", "feed", "none"] | None = option(
        None, help="Of the rows that the source lacks, delete all, this feed's own, or none."
    )

    @property
    def mirrors(self) -> bool:
        """True if it removes the rows that the source lacks. `write` then also gets no records."""
        return False

    @property
    def needs_deletes(self) -> bool:
        """Whether it `mirrors`, and its source must therefore tell what is gone."""
        return self.mirrors and self.delete_scope != "none"

    @property
    def keeps_versions(self) -> bool:
        """True to get every captured change, also one that lacks an unchanged value of its row."""
        return False

    def check_own_keys(self, context: Context, may_connect: bool) -> None:
        """For `levada check`, if it `mirrors` and neither the job nor the source names keys."""

    def held_keys(
        self, context: Context, table: str, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch] | None:
        """Before `write`, if it can tell: those of these fields that it has, of its live rows."""

    def check_deletes(self, where: object, going: int, held: int) -> None:
        """Raises if `going` of `held` rows are more than `max_delete_ratio` allows."""
        if going > FEW_DELETES and going > self.max_delete_ratio * max(held, going):
            raise LevadaError(
                f"{going:,} of the {max(held, going):,} rows of {where} would be deleted, and "
                f"`max_delete_ratio` is {self.max_delete_ratio:g}. If the source has really lost "
                "them, raise it; 1 allows any number."
            )


class KeyScanReader:
    """A second base for an incremental Reader that can list all of its keys."""

    __slots__ = ()

    def scan_keys(self, context: Context, names: Sequence[str]) -> Iterator[Item]:
        """Before `read`: these fields of every record. Without names, those of its own key."""
        raise NotImplementedError


class RowFilter:
    """A second base for a Transform that changes no value, so that a reject's key is its own."""

    __slots__ = ()


class ChangeReader:
    """A second base for a BookmarkReader that reads a log of changes.

    Its records have the field CHANGE, and keep their order. All that follow a `truncate` are the
    whole table.
    """

    __slots__ = ()

    @property
    def gives_changes(self) -> bool:
        return True
