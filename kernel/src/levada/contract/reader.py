"""The reader role."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from attrs import frozen

from levada.contract.component import Component, Context, Json
from levada.options import option
from levada.shape import Field, FieldType, Incremental

if TYPE_CHECKING:
    from datetime import datetime

    import pyarrow as pa


class Split(NamedTuple):
    """A part of a table that can be read alone. The engine fills in `resume` and `since`."""

    name: str = ""
    spec: Json = None
    version: str | None = None  # Changes with the input; what follows a "~" may change alone.
    resume: Json = None  # The last Checkpoint's token: read on from just after it.
    since: Json = None  # The incremental cursor: ask for records from it on, inclusively.
    size: int | None = None  # In bytes. With the same size, another version may be only a touch.


class Batch(NamedTuple):
    """Records with their position: `origin` is "a.csv, line", `numbers` the first or each one."""

    records: pa.RecordBatch | list[dict[str, Any]]
    origin: str
    numbers: int | Sequence[int] | pa.Array = 1


class Reject(NamedTuple):
    raw: str
    reason: str
    position: str


class Checkpoint(NamedTuple):
    """Everything yielded so far need not be read again if reading resumes from `token`."""

    token: Json


class Stopped(NamedTuple):
    """Why reading ended. Incremental state stays put when it was `cut_short`."""

    reason: str
    cut_short: bool = False
    skipped: bool = False  # Whether a refusal was taken for no records. A mirror then deletes none.


class Horizon(NamedTuple):
    """What may still be written behind a read. Without one, a default lookback covers it."""

    clock: datetime  # The source's own, as the read began.
    open_since: datetime | None = None  # When its oldest open transaction began, else `clock`.
    writers: Sequence[str] = ()  # Open transactions that hold the cursor back until they end.


Records: TypeAlias = "pa.RecordBatch | list[dict[str, Any]]"
Item: TypeAlias = "Records | Batch | Reject | Checkpoint | Stopped | Horizon"


@frozen
class Reader(Component):
    """Yields records. The engine applies the options declared here."""

    kind: ClassVar[str] = "reader"
    fields: list[Field] | None = option(None, help="The fields to keep, in order.")
    types: dict[str, FieldType] = option({}, help="Types for some fields; the rest are inferred.")
    exclude: list[str] = option([], help="Fields to leave out.")
    flatten_depth: int | None = option(None, help="Levels of objects to flatten.", minimum=0)
    keys: list[str] = option([], help="Fields that identify a record, for an upsert.")
    incremental: bool | Incremental = option(False, help="Read only what is new.")

    @property
    def fixed_schema(self) -> bool:
        """True if every batch has one schema, so that records can skip the spool."""
        return False

    @property
    def confidential(self) -> bool:
        """True if no record may stay on disk after the run, in a spool or as a reject."""
        return False

    @property
    def parent(self) -> str | None:
        """The earlier table that this one is read for. If that is incremental, so is this."""

    @property
    def cursor_per(self) -> Sequence[str]:
        """Fields whose values each have a cursor; `since` then maps their JSON array to it."""
        return ()

    @property
    def is_one_table(self) -> bool:
        """False if `tables` gives readers with `fields` or `incremental` of their own."""
        return True

    @property
    def is_piped(self) -> bool:
        """True if it reads what its caller hands it, which is gone once it has been read."""
        return False

    def unterminated_for(self, context: Context, split: Split) -> float | None:
        """After reading: if the split's last record may lack its end, for how many seconds."""

    def tables(self, context: Context) -> Mapping[str, Reader]:
        """A reader for each table, read in this order. "" is named after the step."""
        return {"": self}

    def splits(self, context: Context) -> Sequence[Split]:
        """Splits may be read at the same time; their records keep this order."""
        return [Split()]

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        """An empty Arrow batch declares columns. The generator is closed if the run stops."""
        raise NotImplementedError
