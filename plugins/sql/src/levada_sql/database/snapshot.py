"""One consistent, read-only view of a database."""

import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import dropwhile, islice, takewhile
from typing import Any, ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Horizon, Reject
from levada_sql.database.ahead import Window
from levada_sql.database.catalogue import Catalogue
from levada_sql.database.model import Column, Name, Part, Statement, bind
from levada_toolkit.columns import Column as Data
from levada_toolkit.columns import batch_of, marked
from levada_toolkit.direct import Encoded
from levada_toolkit.forms import native_json
from levada_toolkit.json import python_column, quote
from levada_toolkit.strings import cast_or_null, concatenated, only

BATCH_BYTES = 4 << 20
SMALL_BYTES = 2 << 20  # Of a table that is not worth passing on undecoded.
_FIRST_ROWS = 16
_MOST_CELLS = 100_000  # As Python objects, in each of the batches that are under way.


def is_number(cursor: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?([eE][-+]?\d+)?", cursor))


def is_time(cursor: str) -> bool:
    return bool(re.match(r"\d{4}-\d\d-\d\d($|[T ])", cursor))


def temporal_column(column: Column, engine: str, texts: pa.Array, written_as: pa.DataType) -> Data:
    """Dates or times from their text, which is in the form of the type `written_as`.

    A batch with one that Arrow cannot hold, such as `infinity` or 0000-00-00, travels as JSON.
    """
    if column.kind == "time":
        dated = concatenated("1970-01-01 ", texts)
        values = cast_or_null(dated, pa.timestamp("us")).cast(written_as)
    else:
        values = cast_or_null(only(pc.greater(texts, "0001"), texts), written_as).view(column.arrow)
    if values.null_count == texts.null_count:
        return Data(column.field(engine, values.type), values)
    mixed = pc.coalesce(native_json(values), quote(texts))
    return Data(column.field(engine, pa.string(), form="json"), mixed)


@frozen
class Selection:
    columns: Sequence[Column]
    relation: str
    query: Statement = ()  # What `relation` stands for, unless that is a table.
    names: str = ""  # Of all the query's columns.
    conditions: Sequence[Statement] = ()
    fetch_size: int | None = None
    is_range: bool = False  # Whether others are read at the same time.
    may_call: bool = False  # Whether a function may run in it, and read other tables.
    size: int = 0  # In bytes, if `relation` is a plain table.
    format: str = ""  # The engine's name for it, if the rows are to stay undecoded.

    def sized(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        rows = max(batch.num_rows, 1)
        size = self.fetch_size or rows
        return (batch.slice(start, size) for start in range(0, rows, size))

    def is_bare_query(self, db: Catalogue) -> bool:
        """Whether the query can run just as it was written."""
        return bool(self.query) and not self.conditions and self.names == db.names(self.columns)

    def select(self, outputs: str, *more: Statement) -> list[Part]:
        parts: list[Part] = []
        if self.query:  # The line break ends any comment.
            parts += [f"WITH {self.relation} ({self.names}) AS (", *self.query, "\n) "]
        parts.append(f"SELECT {outputs} FROM {self.relation}")
        for index, condition in enumerate((*self.conditions, *more)):
            parts += [" AND (" if index else " WHERE (", *condition, "\n)"]
        return parts


class Snapshot:
    """How an engine is read. The defaults take Python values from the driver's cursor."""

    # A text column as an expression that compares by its bytes. Without one, all rows are read.
    bytewise: ClassVar[str | None] = None
    spells_csv: ClassVar[bool] = False  # Whether it has `as_csv`.

    def __init__(self, db: Catalogue, is_incremental: bool = False, is_whole: bool = False) -> None:
        """If `is_whole`, a read fails where the server would hide rows from this user."""
        self.db, self.is_incremental, self.is_whole = db, is_incremental, is_whole
        self.lock = threading.Lock()  # For `db`. A generator may end on another thread.
        self.expected: dict[str, tuple[Selection, bool]] = {}  # With whether its rows are few.
        self.is_guarded = False
        self.connections = 1  # The most over which a large table may be read.
        self._asked, self._window = deque[Selection](), Window()

    def guard(self) -> None:
        """Before `start`, if the user's SQL could hold a second statement, which must not run."""
        self.is_guarded = True

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.db.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    def start(self) -> None:
        self.db.begin_reading()

    def hold(self, tables: Iterable[str]) -> None:
        """Keeps these from being truncated or swapped, unless a read can tell that they were."""

    def interrupt(self) -> None:
        """From another thread: end the statement of `batches`, whose time is up.

        With this the server needs no limit of its own, which would count a slow target's time too.
        """

    def query_columns(self, query: Statement) -> list[Column]:
        nothing = self.db.cursor("SELECT * FROM (", *query, "\n) AS levada_query WHERE 1 = 0")
        return [Column(found[0], "", "") for found in nothing.description]

    def without(self, heirs: Sequence[Name]) -> Statement:
        """A condition that leaves out the rows that a table shows of these."""
        raise NotImplementedError

    def bounds(self, selection: Selection, column: Column, parts: int) -> list[str] | None:
        """For `split_by`: the first value of each range but the first, as text, in rising order.

        None if `batches` cannot run on several threads at once, all in this snapshot.
        """
        return None

    def horizon(self, selection: Selection) -> Horizon | None:
        """For an incremental read: the server's clock and open transactions, if it tells them."""

    def since(self, column: Column, cursor: str) -> Statement:
        """A condition that lets through every row from the cursor on, and perhaps a few more."""
        name = self.db.quote(column.name)
        known = column.kind in ("integer", "decimal") and is_number(cursor)
        known |= column.kind in ("date", "timestamp") and is_time(cursor)
        if self.bytewise is None and not known:
            return ["1 = 1"]
        if self.bytewise is None or column.kind != "text":
            return [f"{name} >= ", bind(self.cursor_value(column, cursor))]
        # The engine orders text that spells numbers or times by what it means.
        if is_number(cursor):
            return ["1 = 1"]
        if is_time(cursor):  # Two offsets are less than two days apart.
            day = max(date.fromisoformat(cursor[:10]).toordinal() - 2, 1)
            cursor = date.fromordinal(day).isoformat()
        return [f"{self.bytewise.format(name)} >= ", bind(cursor)]

    def zero_date(self, column: Column) -> str:
        """A condition for the value that stands for no date, where the engine has one."""
        return ""

    def cursor_value(self, column: Column, cursor: str) -> Any:
        if column.kind in ("integer", "decimal") and is_number(cursor):
            return int(cursor) if cursor.lstrip("-").isdigit() else Decimal(cursor)
        if column.kind in ("date", "timestamp") and is_time(cursor):
            moment = datetime.fromisoformat(cursor)
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
            if column.kind == "date":
                return moment.date()
            return moment if column.arrow.tz else moment.replace(tzinfo=None)
        return cursor

    def batches(self, selection: Selection) -> Iterator[pa.RecordBatch | Reject]:
        """At least one. A column may change its type for values that Arrow cannot hold.

        A row that cannot be read is a Reject in its place, whose position is filled in.
        """
        names = self.db.names(selection.columns)
        statement = selection.query if selection.is_bare_query(self.db) else selection.select(names)
        with self.lock, closing(self.stream(statement)) as cursor:
            yield from self.fetched(cursor, selection, self.convert)

    @contextmanager
    def turn(self, selection: Selection) -> Iterator[None]:
        """For `batches`, where it has `ask`: this selection's rows are the next to come."""
        with self.lock:
            if not (self._asked and self._asked[0] == selection):
                self.db.flush()
                self._asked = deque([selection, *self._following(selection)])
                with self.db.translating():
                    self.ask(self._asked)
                self.db.unread = self._drop_asked
            self._asked.popleft()
            try:
                with self.db.translating(), self.db.timed(*selection.select("*")):
                    yield
            except BaseException:
                self._asked.clear()
                raise

    def _following(self, selection: Selection) -> Iterator[Selection]:
        if not self.is_guarded and self.expected.get(selection.relation) == (selection, True):
            upcoming = dropwhile(lambda each: each[0] != selection, self.expected.values())
            few = takewhile(lambda each: each[1], islice(upcoming, 1, self._window.open()))
            yield from (each for each, _ in few)

    def _drop_asked(self) -> None:
        if unwanted := len(self._asked):
            self._window.shrink()
        self._asked.clear()
        with self.db.translating():
            self.skip(unwanted)

    def ask(self, selections: Sequence[Selection]) -> None:
        """Have the server send the rows of these, one after the other, in one round trip."""
        raise NotImplementedError

    def skip(self, unwanted: int) -> None:
        """Before the connection is used again, with the number of those that were not read."""

    def estimate(self, selection: Selection) -> int:
        """The bytes of its rows, where it has `encoded`. Few are not worth that."""
        return 0

    def encoded(self, selection: Selection) -> Encoded | None:
        """The rows as this engine's `send_blocks` takes them, if it has that."""

    def as_csv(self, selection: Selection) -> Encoded | None:
        """If it `spells_csv`: the rows in the toolkit's `CSV`, where the server can write that."""

    def stream(self, statement: Statement) -> Any:
        """A cursor. Override it if the driver's usual one holds the whole result in memory."""
        return self.db.cursor(*statement)

    def convert(self, column: Column, values: Sequence[Any]) -> Data:
        """One column of a batch, from the driver's values."""
        if all(value is None for value in values):
            arrow = column.arrow or pa.string()
            field, array = pa.field(column.name, arrow), pa.nulls(len(values), arrow)
        elif column.kind == "text" and {type(value) for value in values} <= {str, type(None)}:
            field, array = pa.field(column.name, pa.string()), pa.array(values, pa.string())
        else:
            plain = [bytes(value) if isinstance(value, memoryview) else value for value in values]
            field, array = python_column(column.name, plain)
        meta = {"kind": "json"} if column.kind == "json" else {}
        return Data(marked(field.with_nullable(column.nullable), key=column.key, **meta), array)

    def fetched(
        self, cursor: Any, selection: Selection, convert: Callable[[Column, Sequence[Any]], Data]
    ) -> Iterator[pa.RecordBatch]:
        """A cursor's rows, column by column through `convert`, in batches of a modest size."""
        most = selection.fetch_size or max(_MOST_CELLS // len(selection.columns), 1)
        size, first = min(_FIRST_ROWS, most), True
        while True:
            with self.db.errors():
                rows = cursor.fetchmany(size)
            if not rows and not first:
                return
            cells = zip(*rows, strict=True) if rows else [()] * len(selection.columns)
            batch, first = batch_of(list(map(convert, selection.columns, cells)), len(rows)), False
            yield batch
            size = max(min(most, size * 16, len(rows) * BATCH_BYTES // (batch.nbytes + 1)), 1)
