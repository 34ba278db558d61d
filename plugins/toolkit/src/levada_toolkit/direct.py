"""A copy that writes while it reads, from local files or a DirectReader to a DirectWriter.

The writer gets each table while it is read, with the types seen so far. If a later value needs
another type, that table starts over, so the result is the same either way.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from levada.contract import Context, Stream

__all__ = [
    "ARROW",
    "CSV",
    "Blocks",
    "DirectReader",
    "DirectWriter",
    "Encoded",
    "Restart",
    "allow_changes",
    "await_types",
    "confirm_types",
    "keep_rows",
]


ARROW = "arrow"
"""The format of an ordinary stream."""
CSV = "csv"
"""Rows of two or more columns, byte for byte as `write: csv` spells them by default."""
Blocks = Iterator[tuple[int, bytes]]
"""Whole records that nobody has decoded, each block after its number of them."""


class Restart(BaseException):
    """This table starts over. It is no failure, so `except Exception` lets it pass."""


def allow_changes(stream: Stream, kinds: Mapping[str, Collection[str]], absence: bool) -> None:
    """After `fit`: the kinds for which each field would be fitted alike, so that it need not
    start over. With `absence`, it is also all one whether records lack a field or have null."""
    getattr(stream, "allow_changes", lambda *_: None)(kinds, absence)


def await_types(stream: Stream) -> None:
    """Before work that cannot be undone: raises Restart, so that files are first read whole."""
    getattr(stream, "await_types", lambda: None)()


def confirm_types(stream: Stream) -> None:
    """Before failing for what the schema has or lacks: raises Restart if later rows change it."""
    getattr(stream, "confirm_types", lambda: None)()


def keep_rows(stream: Stream) -> None:
    """Before adding to a target that has rows: after a kill, only a spool tells which are new."""
    getattr(stream, "keep_rows", lambda: None)()


class Encoded(NamedTuple):
    """A table in a format that the writer has named. Nothing is read until `blocks` is."""

    schema: pa.Schema
    blocks: Blocks


class DirectReader:
    """A second base for a Reader."""

    __slots__ = ()

    @property
    def rereads(self) -> bool:
        """Whether it has one split, which it can read again once it has come to its end."""
        return True

    def encoded(self, context: Context, formats: Sequence[str]) -> Encoded | None:
        """The records of `read` in one of these formats, if that would be quicker."""


class DirectWriter:
    """A second base for a `streaming` Writer."""

    __slots__ = ()

    @property
    def holds_gil(self) -> bool:
        """Whether it is slow in Python, so that files had best be read ahead into a spool."""
        return False

    @property
    def rejects_late(self) -> bool:
        """Whether it may reject rows of an earlier batch than the last, which are kept for it."""
        return True

    def direct_formats(self, context: Context) -> Sequence[str]:
        """After `begin`: ARROW and any formats of its own; none if the source must close first."""
        raise NotImplementedError

    def write_direct(self, transaction: Any, stream: Stream, blocks: Blocks | None) -> None:
        """`write`, while the source is open. Any `blocks` stand for the stream's batches.

        On Restart, which a stream without `rows` may raise, undo this table and let it pass.
        Raise it yourself to get batches for blocks, or else to have all that is left spooled
        and the source closed.
        """
        raise NotImplementedError
