"""What a plugin and the engine promise each other.

A component is a frozen attrs class whose fields, declared with `option`, are its options. It
refuses bad options with JobError (in `__attrs_post_init__` or `check`) and fails with LevadaError.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import (
    IO,
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeVar,
)

from attrs import frozen

from levada.options import option
from levada.shape import Field, FieldType, Incremental

if TYPE_CHECKING:
    from datetime import datetime
    from pathlib import Path

    import httpx
    import pyarrow as pa

T = TypeVar("T")
Json = Any
Form = Literal["text", "json", "sparse", "typed", "nested"]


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

    def folder(self, lasting: bool = False) -> Path:
        """A private folder: this step's own, kept for resume, or one that all runs share."""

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


@frozen
class Component:
    def check(self, context: Context) -> None:
        """Raise JobError if this cannot run here. Called first; contacts nothing."""

    def connect(self, context: Context) -> None:
        """Try the connection for `levada check --connect`; moves no data."""

    def identity(self) -> str:
        """Which source or target this is, for reports and state keys."""
        return str(getattr(self, "path", None) or getattr(self, "url", None) or "")


class Split(NamedTuple):
    """A part of a table that can be read alone. The engine fills in `resume` and `since`."""

    name: str = ""
    spec: Json = None
    version: str | None = None  # Changes with the input: guards resume and `incremental: true`.
    resume: Json = None  # The last Checkpoint's token: read on from just after it.
    since: Json = None  # The incremental cursor: ask for records from it on, inclusively.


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


class Dropped(NamedTuple):
    """Rows that a transform leaves out: rejects, one reason each, or else filtered ones."""

    records: pa.RecordBatch
    reasons: Sequence[str] | None = None


Item: TypeAlias = "pa.RecordBatch | list[dict[str, Any]] | Batch | Reject | Checkpoint | Stopped"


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
        return None

    def tables(self, context: Context) -> Mapping[str, Reader]:
        """A reader for each table, read in this order. "" is named after the step."""
        return {"": self}

    def splits(self, context: Context) -> Sequence[Split]:
        """Splits may be read at the same time; their records keep this order."""
        return [Split()]

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        """An empty Arrow batch declares columns. The generator is closed if the run stops."""
        raise NotImplementedError


class Stream(Protocol):
    """One table's records for a writer. Rows are numbered from 0, across batches."""

    table: str
    schema: pa.Schema  # Of every batch.
    keys: Sequence[str]  # The reader's `keys`.
    several: bool  # Whether the source may hold more tables than this one.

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
        """True if an attempt can finish what one left partly written or in doubt, doubling none."""
        return False

    @property
    def overwrites(self) -> bool:
        """True if a run replaces all that an earlier one wrote to the same `identity`."""
        return False

    @property
    def repeatable(self) -> bool:
        """True if a new run of the same records leaves the target as one run would."""
        return getattr(self, "mode", None) in ("replace", "upsert")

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
    def resumable(self) -> bool:
        return self.streaming

    def read_state(self, context: Context, table: str, key: str) -> Json:
        """What was saved, or None, also if the table has since been dropped or emptied."""
        raise NotImplementedError

    def write_state(self, transaction: Any, table: str, key: str, state: Json) -> None:
        """Stage `state`; None forgets it. It may be the transaction's only change."""
        raise NotImplementedError


@frozen
class Transform(Component):
    """Maps batches in source form (see `levada_toolkit.forms`) to new ones."""

    kind: ClassVar[str] = "transform"
    fixed_schema: ClassVar[bool] = True
    joins: ClassVar[bool] = False  # Whether `from` may name several steps.

    def other_inputs(self) -> Sequence[str]:
        """Steps that it reads besides those in `from`."""
        return ()

    def apply(
        self, context: Context, inputs: Mapping[str, Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch | Dropped]:
        """Each input, like the output, has at least one batch, if only an empty one.

        It may have no fields either, as in `levada check`; any name is then null.
        """
        raise NotImplementedError


@frozen
class Auth(Component):
    kind: ClassVar[str] = "auth"

    def flow(
        self, context: Context, request: httpx.Request
    ) -> Generator[httpx.Request, httpx.Response, None]:
        """Yield requests and get their read responses; the last one answers `request`."""
        raise NotImplementedError


class PageRequest(NamedTuple):
    """How a page's request differs from the step's."""

    values: Mapping[str, Json] = {}  # For the query or, with `in: body`, dotted into the body.
    url: str | None = None  # Stands for the step's URL and query.
    headers: Mapping[str, str] = {}


class Page(Protocol):
    response: httpx.Response

    @property
    def count(self) -> int:
        """Of its records."""

    def find(self, path: str) -> Json:
        """The value at a path in the reply, or None."""


@frozen
class Paginator(Component):
    """Maps tokens, which are JSON, to requests. The reader applies the options declared here."""

    kind: ClassVar[str] = "paginator"
    max_pages: int | None = option(None, help="Stop after this many pages.", minimum=1)
    size: int | None = option(None, help="Records to ask for on each page.", minimum=1)
    size_param: str | None = option(None, help="The parameter that carries `size`.")
    total_path: str | None = option(None, help="Where a reply states the number of records.")
    has_more_path: str | None = option(None, help="Where a reply says false on the last page.")
    in_: Literal["query", "body"] = option("query", help="Where the paging values go.")

    def request(self, token: Json) -> PageRequest:
        """The first page's token is None."""
        raise NotImplementedError

    def next(self, token: Json, page: Page) -> Json:
        """The next page's token, or None at the end. Not asked once `has_more_path` is false."""
        raise NotImplementedError

    def ahead(self, token: Json, page: Page) -> Iterable[Json]:
        """Guesses at the tokens after `next(token, page)`, to be fetched early and then checked."""
        return ()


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


@frozen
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

    def remove(self, context: Context, entry: Entry) -> None:
        """Delete this version of a file, if it is still there: a part of an older export."""
        raise NotImplementedError


@frozen
class JobFormat(Component):
    """A kind of job file. Its name is a top-level key that tells it, its options are its keys.

    It either translates to a mapping or runs itself. Requests and reports are JSON, as
    `levada_engine.Request` and `levada_engine.Report` spell them.
    """

    kind: ClassVar[str] = "format"

    @classmethod
    def translate(cls, text: str, request: Json) -> dict[str, Json] | None:
        """The mapping for a file of a claimed extension, or None if it is of another format."""
        return None

    def run(self, request: Json, watch: Callable[[Json], None]) -> Json:
        """Shows `watch` the report now and then, and returns the last one."""


@frozen
class Importer(Component):
    kind: ClassVar[str] = "importer"

    def convert(self, source: str) -> Json:
        """The job for `levada import NAME SOURCE`, given the argument or standard input."""

    def secrets(self, source: str) -> Mapping[str, str]:
        """The credentials in `source`, by the variables that `convert` put in their place."""
        return {}


@frozen
class Executor(Component):
    """Runs jobs elsewhere; chosen by the scheme of a worker's address."""

    kind: ClassVar[str] = "executor"

    def run(self, request: Json, watch: Callable[[Json], None]) -> Json:
        """As `JobFormat.run`. The request holds a mapping in `job`, with placeholders unfilled."""
