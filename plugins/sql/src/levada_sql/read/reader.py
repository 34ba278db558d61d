"""`read: sql`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from hashlib import sha256
from typing import cast

from attrs import evolve, frozen

from levada.contract import Batch, Context, Item, Json, Reader, Reject, Split
from levada.contract import Selection as Selected
from levada.errors import JobError, LevadaError, Problem, suggest
from levada.hooks import hookimpl
from levada.options import option
from levada.shape import Field, Incremental
from levada_sql import connection
from levada_sql.database import (
    OWN_PREFIX,
    SLOT_PREFIX,
    SMALL_BYTES,
    Address,
    Catalogue,
    ChangeLog,
    Column,
    Database,
    Name,
    Origin,
    Part,
    Selection,
    Snapshot,
    Statement,
    Table,
    bind,
    flattened,
    some_of,
)
from levada_sql.read import inheritance
from levada_sql.read.capture import Capture, refuse_unfit, subscribe
from levada_sql.read.listing import Listing, is_like, parents_first
from levada_sql.read.source import CONNECTIONS, Source
from levada_sql.read.timeout import timed
from levada_toolkit.capture import CaptureReader, Demand
from levada_toolkit.columns import distinct_names, match_name
from levada_toolkit.deletes import KeyScanReader
from levada_toolkit.direct import CSV, DirectReader, Encoded
from levada_toolkit.lookahead import LookaheadReader
from levada_toolkit.projection import Projection, needed_columns
from levada_toolkit.values import Sql, Url

_ENDING = re.compile(r";(?:[;\s]|--[^\n']*+|/\*[^*']*+\*/)*+\Z")  # With any comments after it.


@frozen
class SqlReader(Reader, CaptureReader, DirectReader, KeyScanReader, LookaheadReader):
    """Read tables or a query from PostgreSQL, MySQL, MariaDB, SQLite, DuckDB or others."""

    url: Url = option(help=connection.URL_HELP)
    schema: str | None = option(None, help=connection.SCHEMA_HELP)
    table: str | None = option(None, help="A table or view.")
    tables_: list[str] = option(
        [], help="Several tables; `*` stands for any characters, as in `sales.*`."
    )
    query: Sql | None = option(None, help="A SELECT statement.")
    exclude_tables: list[str] = option([], help="Names or patterns to leave out of `tables`.")
    where: Sql | None = option(None, help="A condition in the database's SQL.")
    fetch_size: int | None = option(None, help="The most rows in a batch.", minimum=1)
    timeout_seconds: float = option(
        connection.TIMEOUT_SECONDS, help=connection.TIMEOUT_HELP, minimum=0.001
    )
    split_by: str | None = option(None, help="A column by whose ranges to read in parallel.")
    spool: bool = option(False, help="Read all to disk and disconnect before anything is written.")
    allow_hidden_rows: bool = option(
        False, help="Read on where row-level security may hide rows from this user."
    )
    capture: bool | Capture = option(
        False, help="Copy PostgreSQL's tables once, and then take their changes from its log."
    )

    def __attrs_post_init__(self) -> None:
        given = [option for option in (self.table, self.tables_, self.query) if option]
        if len(given) != 1:
            raise JobError("give exactly one of `table`, `tables` and `query`.")
        if self.capture:
            refuse_unfit(self)
            object.__setattr__(self, "incremental", True)
        elif self.incremental is True:
            example = "incremental: {field: updated_at}"
            raise JobError(Problem(f"needs a field, as in `{example}`.", ("incremental",)))

    @cached_property
    def address(self) -> Address:
        return connection.address_of(self.url, self.schema, self.table)

    def identity(self) -> str:
        query = self.query and f"query {sha256(_written(self.query).encode()).hexdigest()[:8]}"
        return connection.identity(self.address, self.schema, self.table or query)

    def selects(self) -> Selected:
        address, listed = self.address, [self.tables_, self.exclude_tables]
        table = self.table or ("query" if self.query else listed)
        filters = {name: sql for name, sql in (("where", self.where), ("query", self.query)) if sql}
        server = str(address).removesuffix(address.database)
        return Selected([address.database, self.schema, table], filters, [server, address.user])

    def check(self, context: Context) -> None:
        if not connection.checked(self.address, self.schema).has_log and self.capture:
            raise JobError(Problem("needs PostgreSQL. Use `incremental` here.", ("capture",)))
        connection.uses(context, self.address).add("read")

    def connect(self, context: Context) -> None:
        for reader in (readers := self.tables(context).values()):
            reader._selection(self._snapshot(context), None)
        if self.capture:
            demands = [Demand(each, (), each.keys) for each in readers]
            self.subscribe(context, demands, None, "").check()

    @property
    def gives_changes(self) -> bool:
        return bool(self.capture)

    def subscribe(
        self, context: Context, demands: Sequence[Demand], known: str | None, audience: str
    ) -> ChangeLog:
        slot = known or SLOT_PREFIX + audience[:16]
        return subscribe(context, self._source(context), self.capture, slot, demands)

    def _source(self, context: Context) -> Source:
        make = partial(Source, context, self.address, self.timeout_seconds, self._view)
        return context.shared(("sql source", str(self.address)), make)

    def _snapshot(self, context: Context) -> Snapshot:
        return self._source(context).snapshot()

    def _view(self, db: Database) -> Snapshot:
        snapshot = db.snapshot(
            db, isinstance(self.incremental, Incremental), not self.allow_hidden_rows
        )
        given = (flattened(_statement(sql)) for sql in (self.where, self.query) if sql)
        if any(";" in _written(sql) for sql in given):
            snapshot.guard()
        return snapshot

    def tables(self, context: Context) -> Mapping[str, "SqlReader"]:
        if self.query:
            return {"": self}
        snapshot, source = self._snapshot(context), self._source(context)
        with snapshot.lock:
            db = cast(Database, snapshot.db)
            if self.table:
                source.listed[self.schema, self.table] = name, _ = self._find(db, self.table)
                return {name.table: self}
            readers = self._listed(context, db)
            names = [db.locate(each.table or "", each.schema) for each in readers.values()]
            if unknown := [name for name in names if name not in db.memo]:
                db.memo.update(db.describe_all(unknown).items())
            found = {name: each._find(db, each.table or "") for name, each in readers.items()}
            snapshot.hold(table.sql for _, table in found.values())
        source.has_several, heirs = len(found) > 1, inheritance.listed(found)
        source.listed |= {(each.schema, each.table): found[name] for name, each in readers.items()}
        return {
            name: evolve(readers[name], exclude_tables=inheritance.read_apart(found, heirs[name]))
            for name in parents_first(found, heirs)
        }

    def _listed(self, context: Context, db: Database) -> dict[str, "SqlReader"]:
        listing, readers = Listing(db, self.schema, self.tables_), {}
        for given in self.tables_:
            if "*" not in given and not any(is_like(given, out) for out in self.exclude_tables):
                readers[given] = evolve(self, table=given, tables_=[])
            for key, name in listing.matching(given, self.exclude_tables):
                if key != name.table:
                    self._source(context).apart.add(name)
                readers[key] = evolve(self, table=name.table, schema=name.schema, tables_=[])
        if not readers:
            found = some_of(listing.known) or "none"
            raise LevadaError(f"{self.address} has no table to read. Its tables: {found}.")
        for note in listing.passed_over(readers, self.exclude_tables):
            context.note(note)
        return readers

    def origin(self, context: Context, is_unchanged: bool) -> Origin | None:
        source = self._source(context)
        if not (found := source.listed.get((self.schema, self.table))):
            return None
        is_unchanged &= not (self.fields or self.types)
        definition = source.definition(*found) if is_unchanged else None
        is_whole = not (self.where or self.incremental or self.allow_hidden_rows)
        return Origin(
            found[0] if found[0] in source.apart else None, definition, is_whole, self.exclude
        )

    def _find(self, db: Catalogue, given: str) -> tuple[Name, Table]:
        name = db.locate(given, self.schema)
        if table := db.recall(name, partial(db.describe, name)):
            return name, table
        known = [n for n in db.table_names(name.schema, True) if not n.startswith(OWN_PREFIX)]
        if (near := match_name(name.table, known)) and (
            table := db.describe(name := evolve(name, table=near))
        ):
            return name, table
        hint = suggest(name.table, known, "Its tables")
        raise LevadaError(f'{self.address} has no table "{name}". {hint}')

    def splits(self, context: Context) -> Sequence[Split]:
        if self.split_by is None:
            return [Split()]
        snapshot = self._snapshot(context)
        with snapshot.lock:
            selection = self._selection(snapshot, None)
            column = _column(self.split_by, selection.columns, "split_by")
            # A query need not give the same rows each time that it runs, as with LIMIT.
            wanted = context.concurrency or CONNECTIONS
            bounds = None if self.query else snapshot.bounds(selection, column, wanted)
        if bounds is None:
            context.note(
                "`split_by` needs a table or view, in a database whose connections can "
                "share a snapshot. It is read in one part."
            )
            return [Split()]
        parts = range(len(bounds) + 1)
        return [Split(f"range {n + 1}", {"bounds": bounds, "part": n}) for n in parts]

    def will_read(self, context: Context, since: Json) -> None:
        snapshot = self._snapshot(context)
        if self.split_by or self.capture or not (self.table and snapshot.db.pipelines):
            return
        with snapshot.lock:
            # One table alone shows that `where` closes its quotes, and cannot run into the next.
            if self.where and snapshot.db.recall("first", lambda: self.table) == self.table:
                return
            selection = self._selection(snapshot, Split(since=since))
            selection = evolve(selection, columns=self._chosen(selection.columns))
            is_few = since is not None or self._is_small(snapshot.db)
            snapshot.expected[selection.relation] = selection, is_few

    def _is_small(self, db: Catalogue) -> bool:
        return bool(self.table and 0 < self._find(db, self.table)[1].size < SMALL_BYTES)

    def read(self, context: Context, split: Split) -> Iterator[Item]:
        if not (self.capture and split.since):
            return self._rows(context, split)
        selection, copy = partial(self._selection, split=None), self._rows(context, Split())
        return self._source(context).log.read((self.schema, self.table), selection, copy)

    def _rows(self, context: Context, split: Split) -> Iterator[Item]:
        snapshot, self._source(context).has_read = self._snapshot(context), True
        with snapshot.lock:
            selection = self._selection(snapshot, split)
            horizon = snapshot.horizon(selection) if self.incremental else None
        if horizon:
            yield horizon
        selection = evolve(selection, columns=self._chosen(selection.columns))
        origin, first = ", ".join(filter(None, (self.table or "query", split.name, "row"))), 1
        with closing(timed(snapshot, snapshot.batches(selection))) as batches:
            for batch in batches:
                if isinstance(batch, Reject):
                    yield batch._replace(position=f"{origin} {first}")
                    first += 1
                else:
                    yield Batch(batch, origin, first)
                    first += batch.num_rows

    def scan_keys(self, context: Context, names: Sequence[str]) -> Iterator[Item]:
        with (snapshot := self._snapshot(context)).lock:
            columns = self._selection(snapshot, None).columns
        fields = self.fields or [Field(name=column.name) for column in columns]
        primary = [column.name for column in columns if column.key]
        tops = [*names, *(re.split(r"__|\.", name)[0] for name in names)]
        fields = [
            evolve(field, required=False)
            for field in fields
            if (match_name(field.name, tops) if names else field.name in primary or self.fields)
        ]
        reader = evolve(self, fields=fields or None, incremental=False)
        for item in reader.read(context, Split()):
            is_shaped = isinstance(item, Batch) and self.fields and fields
            yield Projection(fields).apply(item.records)[0] if is_shaped else item  # type: ignore[union-attr]

    @property
    def rereads(self) -> bool:
        return self.split_by is None and not self.spool

    def encoded(self, context: Context, formats: Sequence[str]) -> Encoded | None:
        snapshot = self._snapshot(context)
        if snapshot.db.scheme not in formats and not (CSV in formats and snapshot.spells_csv):
            return None
        with snapshot.lock:
            if self._is_small(snapshot.db):
                return None
            selection = self._selection(snapshot, None)
            # A table's size counts the long values that the planner does not see.
            is_whole = self.table and not self.where
            is_large = is_whole and self._find(snapshot.db, self.table or "")[1].size
            if not is_large and snapshot.estimate(selection) < SMALL_BYTES:
                return None
            is_own = snapshot.db.scheme in formats
            found = snapshot.encoded(selection) if is_own else snapshot.as_csv(selection)
        return found and found._replace(blocks=timed(snapshot, found.blocks))

    def _selection(self, snapshot: Snapshot, split: Split | None) -> Selection:
        db = snapshot.db
        if self.query:
            query = _statement(self.query)
            found = snapshot.query_columns(query)
            names = distinct_names((column.name for column in found), db.ignores_case)
            columns = [evolve(c, name=name) for c, name in zip(found, names, strict=True)]
            selection = Selection(columns, "levada_query", query, db.names(columns), may_call=True)
        else:
            table = self._find(db, self.table or "")[1]
            selection = inheritance.selection(snapshot, table, self.exclude_tables)
            may_call = bool(self.where) or table.indirect or table.policies
            selection = evolve(selection, may_call=may_call, size=table.size)
        conditions = [*selection.conditions, *([_statement(self.where)] if self.where else [])]
        if split and split.spec:
            column = _column(self.split_by or "", selection.columns, "split_by")
            conditions.append(_within(db.quote(column.name), **split.spec))
        if split and split.since is not None and (cursor := self._cursor(selection.columns)):
            # A row without a cursor is read so that it is rejected, not missed.
            nulls = f" OR {db.quote(cursor.name)} IS NULL" if cursor.nullable else ""
            if (zero := snapshot.zero_date(cursor)) and not self._has_start:
                nulls += f" OR {zero}"  # Otherwise it lies before the start.
            conditions.append([*snapshot.since(cursor, str(split.since)), nulls])
        return evolve(
            selection,
            conditions=conditions,
            fetch_size=self.fetch_size,
            is_range=bool(split and split.spec),
        )

    @property
    def _has_start(self) -> bool:
        return isinstance(self.incremental, Incremental) and self.incremental.start is not None

    def _cursor(self, columns: Sequence[Column]) -> Column | None:
        """None if the cursor is not a column as it stands; the engine then filters alone."""
        if not isinstance(self.incremental, Incremental):
            return None
        name = self.incremental.field
        declared = next((field for field in self.fields or () if field.name == name), None)
        rule = declared or self.types.get(name)
        found = match_name((declared and declared.path) or name, [c.name for c in columns])
        column = next((column for column in columns if column.name == found), None)
        if column is None or (declared and declared.position):
            return None
        retyped = rule and (rule.format or rule.timezone or rule.type not in (None, column.kind))
        return None if retyped else column

    def _chosen(self, columns: Sequence[Column]) -> Sequence[Column]:
        """Those that `fields` needs. A primary key stays one only if all of it is kept."""
        needed = [columns[index] for index in needed_columns(self, [c.name for c in columns])]
        whole_key = all(column in needed for column in columns if column.key)
        if not (needed and self.fields) or any(field.position for field in self.fields):
            needed = list(columns)
        return needed if whole_key else [evolve(column, key=0) for column in needed]


def _column(name: str, columns: Sequence[Column], option: str) -> Column:
    names = [column.name for column in columns]
    if (found := match_name(name, names)) is None:
        raise LevadaError(f'`{option}`: there is no column "{name}". {suggest(name, names)}')
    return columns[names.index(found)]


def _within(name: str, bounds: Sequence[str], part: int) -> Statement:
    """A condition for one range of a column. Each row is in exactly one."""
    start: list[Part] = [f"{name} >= ", bind(bounds[part - 1])] if part else ["1 = 1"]
    if part < len(bounds):
        return [*start, f" AND {name} < ", bind(bounds[part])]
    return [*start, f" OR {name} IS NULL"]


def _statement(sql: Sql) -> Statement:
    *start, end = sql.parts
    return [*start, _ENDING.sub("", end) if isinstance(end, str) else end]


def _written(sql: Sql) -> str:
    return sql.bound(lambda _: "?")[0]


@hookimpl
def levada_readers() -> dict[str, type[SqlReader]]:
    return {"sql": SqlReader}
