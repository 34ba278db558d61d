"""The storage role."""

from collections.abc import Mapping, Sequence
from typing import IO, Any, ClassVar, Literal, NamedTuple, Protocol

from levada.contract.component import Component, Context, Json


class Entry(NamedTuple):
    path: str
    size: int | None = None
    version: str | None = None


class Condition(NamedTuple):
    """When a write may replace what is there. With no `kind` the storage's default holds."""

    kind: Literal["if_absent", "if_etag", "if_generation", "overwrite"] | None = None
    version: str | None = None  # For `overwrite`, the one seen as the run began; None if absent.
    idempotency_key: str = ""


class Upload(Protocol):
    file: IO[bytes]  # It may have been closed by the time of `publish`.

    def publish(self) -> Mapping[str, Json]:
        """Make the whole file appear, and describe it for the report. Safe to repeat."""

    def discard(self) -> None: ...


class Storage(Component):
    """Registered under its URL scheme. Its options are a step's `storage` block."""

    kind: ClassVar[str] = "storage"
    conditions: ClassVar[frozenset[str]] = frozenset()

    def find(self, context: Context, pattern: str) -> Sequence[Entry]:
        """The files at a path, in a folder or matching a glob, if any: whole URLs, in order."""
        raise NotImplementedError

    def open(self, context: Context, entry: Entry) -> IO[bytes]:
        raise NotImplementedError

    def create(self, context: Context, path: str, condition: Condition) -> Upload:
        raise NotImplementedError

    def check_upload(self, upload: Any, written: bool) -> None:
        """Raise a conflict that is certain already. Until `written`, the content is unknown."""

    def coming_version(self, upload: Any) -> str | None:
        """The version that a written upload's file will have, if that is known."""

    def remove(self, context: Context, entry: Entry) -> None:
        """Delete this version of a file, if it is still there: a part of an older export."""
        raise NotImplementedError
