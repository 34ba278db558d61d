"""The writer role."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from attrs import frozen

from levada.contract.component import Change, Component, Context, Form, Json
from levada.options import option

if TYPE_CHECKING:
    import pyarrow as pa


class DeliveryLog(Protocol):
    """Which rows a target has that cannot undo its work. A rerun gets only the others."""

    delivered: int  # The rows that earlier attempts have delivered.
    resent: Sequence[int]  # The sizes of requests in doubt, with which the stream begins.

    def send(self, rows: Sequence[int], key: str = "") -> str:
        """Before rows leave. They are in doubt until `settle`. Returns their idempotency key."""

    def settle(self, rows: Sequence[int], arrived: bool) -> None:
        """For a StateKeeper this is staged, to be committed with the rows."""


class Stream(Protocol):
    """One table's records for a writer. Rows are numbered from 0, across batches."""

    table: str
    schema: pa.Schema  # Of every batch.
    keys: Sequence[str]  # The reader's `keys`.
    several: bool  # Whether the source may hold more tables than this one.
    log: DeliveryLog  # For a writer that is `itemized`.
    derived: dict[str, Callable[[pa.RecordBatch], pa.Array]]  # More columns, from the source form.

    @property
    def rows(self) -> int | None:
        """Known when the records are spooled, as they always are unless `streaming`."""

    def __iter__(self) -> Iterator[pa.RecordBatch]: ...
    def scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """An extra pass over some columns, which counts for nothing. Spools them if need be."""

    def fit(self, types: Mapping[str, pa.DataType]) -> None:
        """Before iterating: get these columns as the target's types; misfits become rejects."""

    def reject(self, reasons: Mapping[int, str]) -> None:
        """Refuse rows; raises past the limit. When `streaming`, of the last eight batches only."""

    def position(self, row: int) -> str: ...


@frozen
class Receipt:
    """What a writer did. `written` defaults to every row that was not rejected."""

    outcome: Literal["unchanged", "committed", "partly written", "in doubt"] = "committed"
    written: int | None = None
    filtered: int = 0
    in_doubt: Sequence[str] = ()  # The positions of records that may or may not have arrived.
    in_doubt_count: int | None = None  # Of records, where one position stands for many.
    details: Mapping[str, Json] = {}  # For the report; `files` lists outputs, each with a `path`.
    deleted: int = 0  # Rows of the target that it has removed, as their source has lost them.


class Transaction(Protocol):
    def commit(self) -> Receipt | None:
        """Publish all tables at once. Safe to repeat. Raises InDoubt if the outcome is unknown."""

    def abort(self) -> Receipt | None:
        """Undo what was staged, also after a failed commit; a receipt tells what stays."""


@frozen
class Writer(Component):
    """The engine calls `begin`, `write` for each table, then `commit` or `abort`.

    `form` asks for flat `text`, flat `typed` values, typed values that keep Arrow's `nested`
    types, or the `json` text of each value; in `sparse` JSON only an absent key is Arrow's null.
    """

    kind: ClassVar[str] = "writer"
    form: ClassVar[Form] = "typed"
    loaded_at_field: str | None = option(None, help="Add a field with the time of the run.")
    tables: dict[str, dict[str, Any]] = option({}, help="Options for single tables, by name.")

    @property
    def streaming(self) -> bool:
        """False to be called only once all is read and within limits, as a non-atomic target."""
        return True

    @property
    def resumable(self) -> bool:
        """True if it may be given again the very records that an attempt left in doubt."""
        return False

    @property
    def itemized(self) -> bool:
        """True if it is not `streaming`, and tells `stream.log` of every row that it delivers."""
        return False

    @property
    def rerun_takes(self) -> Literal["nothing", "missing", "all"]:
        """What it can take once it has committed for a run that did not finish.

        `nothing`, so that the run stops if the records have changed; the `missing` ones, which
        it adds; or `all` again, as it knows that run's output and replaces it.
        """
        return "nothing"

    @property
    def overwrites(self) -> bool:
        """True if a run replaces all that an earlier one wrote to the same `identity`."""
        return False

    @property
    def repeatable(self) -> bool:
        """True if a new run of the same records leaves the target as one run would."""
        return self.upserts or not self.takes_deltas

    @property
    def runs_alone(self) -> bool:
        """True if two runs of the same records at once would spoil the target."""
        return not self.repeatable

    @property
    def upserts(self) -> bool:
        """True if a record that comes again takes its own place."""
        return False

    @property
    def record_keys(self) -> Sequence[str]:
        return ()

    @property
    def takes_deltas(self) -> bool:
        """False if it needs all records, since it removes those that it is not given."""
        return not self.overwrites

    @property
    def keeps_state(self) -> bool:
        return False

    def read_back(self, context: Context, table: str) -> Iterator[pa.RecordBatch] | None:
        """The records that the target holds, if it can tell."""

    def begin(self, context: Context) -> Transaction:
        """Called before any reading, so that conflicts show early. Takes no lock yet."""
        raise NotImplementedError

    def write(self, transaction: Any, stream: Stream) -> None:
        """Stage the whole stream. `self` has this table's options."""
        raise NotImplementedError


@frozen
class StateKeeper(Writer):
    """A writer whose target holds the job's state, so that both commit together."""

    @property
    def keeps_state(self) -> bool:
        return True

    def read_state(self, context: Context, table: str, key: str) -> Json:
        """What was saved, or None, also if the table has since been dropped or emptied."""
        raise NotImplementedError

    def write_state(self, transaction: Any, table: str, key: str, state: Json) -> None:
        """Stage `state`; None forgets it. It may be the transaction's only change."""
        raise NotImplementedError

    def update_state(
        self, context: Context, transaction: Any, table: str, key: str, change: Change
    ) -> None:
        """Stage `change(state)`, so that no other run can change the state until the commit."""
        self.write_state(transaction, table, key, change(self.read_state(context, table, key)))
