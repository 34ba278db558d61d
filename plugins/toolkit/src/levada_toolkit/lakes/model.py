"""What a table format tells of a table, and does for a load."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from levada.errors import LevadaError
from levada_toolkit.lakes.files import Files

MARK_BITS = 32
"""The random low bits of a mark, which names a commit's state. The rest are its `number`."""


class Conflict(LevadaError):
    """The table is no longer at the version that a commit began from."""


class Written(NamedTuple):
    """A new data file. `entry` is what `Draft.describe` has made of it."""

    path: str
    rows: int
    entry: Any


class Commit(NamedTuple):
    """`removed` are among the version's `files`. `changes` are for a Draft that `logs_changes`."""

    added: Sequence[Written]
    removed: Sequence[Any]
    changes: Sequence[Written]
    mark: int
    is_blind: bool = False  # It would be the same whatever rows the table had.


class Draft:
    """The next version of a table, with the columns that it is to have.

    `root` is the table's folder, ending in a slash. Files that were written for one draft serve
    any other of the same `layout`.
    """

    root: str
    store: Files
    layout: object
    parquet_options: dict[str, Any]
    logs_changes = False

    def violations(self, batch: pa.RecordBatch) -> dict[int, str]:
        """The rows that the table cannot hold, although their types fit."""
        return {}

    def default(self, name: str) -> pa.Scalar | None:
        """What a new row has in this column if its record lacks the field."""
        return None

    def partitions(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """Each row's partition values, by the names of their folders."""
        raise NotImplementedError

    def data_path(self, name: str, partition: Sequence[pa.Scalar]) -> str:
        """Where a file of this name belongs."""
        raise NotImplementedError

    def stored(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows as a data file has them. A column beyond the table's is the kind of change."""
        raise NotImplementedError

    def describe(self, path: str, size: int, partition: Sequence[pa.Scalar], footer: Any) -> Any:
        """A new file's entry, for `commit`. `footer` is its Parquet metadata."""
        raise NotImplementedError

    def commit(self, commit: Commit) -> None:
        """Raises Conflict, or InDoubt if it may yet take effect. Removes nothing."""
        raise NotImplementedError


class Version:
    """A table as one commit has left it. One that does not exist has no `identity`.

    `number` grows with each commit, and `label` is what a reader names to get this version.
    `mark` is that of Levada's last commit. `keys` are the columns that identify a row.
    """

    name: str
    store: Files
    root = ""
    identity: str | None = None
    number = -1
    label: int | None = None
    mark: int | None = None
    schema: pa.Schema = pa.schema([])
    keys: Sequence[str] = ()
    retypes_partitions = True  # Whether `can_retype` may hold for a partition's column.

    @property
    def files(self) -> Sequence[Any]:
        """The live data files, the oldest first, in any form that `read` takes."""
        raise NotImplementedError

    @property
    def has_rows(self) -> bool:
        """It may be True if all rows are deleted, but their files still listed."""
        return bool(self.files)

    @property
    def is_rolled_back(self) -> bool:
        """Whether the table has been taken back to before the commit of its `mark`."""
        raise NotImplementedError

    def read(self, file: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some columns of a file's live rows, in the types of `schema`, always in one order."""
        raise NotImplementedError

    def own_type(self, arrow: pa.DataType) -> pa.DataType | None:
        """The format's nearest to one of the usual types that are not nested; None for text."""
        return arrow

    def can_retype(self, name: str) -> bool:
        """Whether a column may get another type, in a commit that writes all files anew."""
        raise NotImplementedError

    def draft(self, schema: pa.Schema, partition_by: Sequence[str]) -> Draft:
        """`schema` begins with the table's columns. No `partition_by` keeps the table's own."""
        raise NotImplementedError
