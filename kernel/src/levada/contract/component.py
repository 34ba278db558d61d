"""What every role has in common: its view of the run, and its way to storage."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

from attrs import frozen

if TYPE_CHECKING:
    from datetime import datetime
    from logging import Logger
    from pathlib import Path

    import pyarrow as pa

    from levada.contract.storage import Storage

T = TypeVar("T")
Json = Any
Form = Literal["text", "json", "sparse", "typed", "nested"]  # Of a batch; see Writer.
Change = Callable[[Json], Json]  # Maps a stored value to its next one.


class Context(Protocol):
    """A component's way to the outside. It is safe to use from any thread."""

    job: str
    run: str  # A resumed run keeps its id and its `now`.
    step: str
    now: datetime
    params: Mapping[str, Json]
    load: Literal["full", "delta", "refresh"]  # A delta is incremental; a refresh starts it over.
    dry_run: bool  # A writer then only says what it would do, with `note`, and is aborted.
    concurrency: int | None  # The job's `speed.concurrency`, if it sets one.
    log: Logger  # Masked, and marked with the run and step. No place for a record's values.

    def folder(self, lasting: bool = False) -> Path:
        """A private folder: this step's own, kept for resume, or one that all runs share."""

    def recall(self, key: str) -> Json: ...
    def remember(self, key: str, value: Json) -> None:
        """Keep a value in the job's state store, for later runs on any machine."""

    def storage(self, path: str, options: Mapping[str, Any] | None = None) -> Storage: ...
    def open(self, path: str) -> IO[bytes]: ...
    def note(self, message: str) -> None: ...
    def warn(self, message: str) -> None: ...
    def conceal(self, secret: str) -> None: ...
    def sleep(self, seconds: float) -> None:
        """Wait; raises Interrupted as soon as the run is stopping."""

    def shared(
        self, key: Hashable, make: Callable[[], AbstractContextManager[T]], whole_run: bool = False
    ) -> T:
        """One client or login for all of a step's tables and threads, closed when it ends."""

    def table(self, name: str) -> Iterator[pa.RecordBatch]:
        """The records of an earlier table of this source, in `json` form; of a delta, the new."""


class Selection(NamedTuple):
    """Which records a component stands for. State is kept under it, with secrets masked."""

    source: Json  # The table, path or endpoint. Another one is another feed.
    filters: Mapping[str, Json] = {}  # Whatever else decides the records; no tuning options.
    server: Json = None  # Host and credentials, which may change while the records stay.


@frozen
class Component:
    @property
    def storage_options(self) -> Mapping[str, Any] | None:
        """For `context.open`: the option `storage`, if there is one."""
        return getattr(self, "storage", None)

    def selects(self) -> Selection | None:
        """None says that every option may decide the records."""

    def check(self, context: Context) -> None:
        """Raise JobError if this cannot run here. Called first; contacts nothing."""

    def connect(self, context: Context) -> Mapping[str, Json] | None:
        """Try the connection; moves no data. May return options that it finds, for `copy`."""

    def identity(self) -> str:
        """The source or target, as reports name it: the option `path` or `url`."""
        return str(getattr(self, "path", None) or getattr(self, "url", None) or "")
