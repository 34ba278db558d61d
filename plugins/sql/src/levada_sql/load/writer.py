"""`write: sql`."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

import pyarrow as pa
from attrs import frozen

from levada.contract import Change, Context, Json, Reject, Selection, Stream
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada_sql import connection
from levada_sql.database import Column, DatabaseError, Origin
from levada_sql.database import Selection as Rows
from levada_sql.load.altering import alter_first, to_alter_first
from levada_sql.load.cloning import Cloning, Source
from levada_sql.load.direct import DirectLoad
from levada_sql.load.local_commit_log import LocalCommitLog
from levada_sql.load.options import LoadOptions
from levada_sql.load.refilling import Refilling
from levada_sql.load.session import Session, Step
from levada_sql.load.stamps import VALID_TO
from levada_sql.load.state import COMMIT, State
from levada_sql.load.survey import Expected
from levada_sql.load.table_load import Load
from levada_sql.seats import Seats
from levada_toolkit.columns import match_name
from levada_toolkit.deletes import deletes_of
from levada_toolkit.direct import ARROW, Blocks, DirectWriter
from levada_toolkit.lookahead import LookaheadWriter
from levada_toolkit.modes import TableMaker, TableReplacer, check_mode, refuse_rows


@frozen
class SqlWriter(LoadOptions, DirectWriter, LookaheadWriter, TableMaker, TableReplacer):
    """Load records into PostgreSQL, MySQL, MariaDB, SQLite, DuckDB or another database."""

    @property
    def streaming(self) -> bool:
        return self.commit_every is None

    @property
    def itemized(self) -> bool:
        return self.commit_every is not None

    @property
    def upserts(self) -> bool:
        return self.mode == "upsert" or self.mirrors

    @property
    def repeatable(self) -> bool:
        return self.mode == "replace" or self.upserts

    @property
    def takes_deltas(self) -> bool:
        return self.mode != "replace"

    @property
    def record_keys(self) -> Sequence[str]:
        return self.keys

    @property
    def rerun_takes(self) -> Literal["nothing", "missing", "all"]:
        """`before_sql` may remove the rows that an earlier attempt has committed."""
        return "nothing" if self.streaming and self.before_sql else "missing"

    def selects(self) -> Selection:
        return Selection([str(self.address), self.schema, self.table or "{table}"])

    @property
    def overwrites(self) -> bool:
        return self.has_one_table and self.replaces_tables

    @property
    def replaces_tables(self) -> bool:
        return self.mode == "replace" and not self.replace_by

    def identity(self) -> str:
        return connection.identity(self.address, self.schema, self.table)

    def check(self, context: Context) -> None:
        engine = connection.checked(self.address, self.schema)
        lacking = f"is not available for {self.address.scheme}."
        narrowed = self.update_fields is not None
        mistakes = [
            ("update_fields", narrowed and self.mode != "upsert", "needs `mode: upsert`."),
            (
                "deleted_at_field",
                self.deleted_at_field and self.mode == "history",
                "is not for history, in which a delete sets `_valid_to`.",
            ),
            ("delete_scope", self.delete_scope and not self.mirrors, "needs mirror or history."),
            (
                "commit_every",
                self.commit_every and (self.mirrors or self.delete_when),
                "cannot go with deletes, which take one transaction. Leave it out.",
            ),
            (
                "commit_every",
                self.commit_every and self.mode == "replace",
                "would show readers a half-replaced table. Leave it out.",
            ),
            ("mode", self.mode == "upsert" and not engine.temporary_tables, f"upsert {lacking}"),
            ("replace_by", self.replace_by and not engine.temporary_tables, lacking),
            (
                "schema_changes",
                self.schema_changes == "evolve" and not engine.widens,
                f"evolve {lacking}",
            ),
        ]
        check_mode(self, context, *mistakes)
        if not context.dry_run:
            connection.uses(context, self.address).add("write")

    def connect(self, context: Context) -> None:
        with connection.inspecting(self.address, self.timeout_seconds):
            pass

    def _session(self, context: Context) -> Session:
        address = self.address
        return context.shared(
            ("sql session", str(address), address.login),
            lambda: Session(context, address, self.timeout_seconds),
            whole_run=True,
        )

    def will_write(self, context: Context, table: str) -> None:
        expected = Expected(lambda db: self.target(db, table), self.takes_turns)
        self._session(context).survey.expected[context.step, table] = expected
        connection.uses(context, self.address, "users").add(self.address.login)

    def will_copy(self, context: Context, table: str, origin: object) -> None:
        if not isinstance(origin, Origin):
            return
        session, target = self._session(context), partial(self.target, table=table)
        sources = session.sources.setdefault(context.step, {})
        is_plain = not (self.replace_by or self.before_sql or self.schema_changes == "evolve")
        is_replaced = self.mode == "replace" and is_plain
        sources[table] = Source(origin, self.structure_level(context), target, is_replaced)
        if origin.apart:
            session.apart[table] = origin.apart

    def begin(self, context: Context) -> Step:
        address, session = self.address, self._session(context)
        is_file = connection.engine_of(self.url).is_file
        exists = not is_file or os.path.exists(address.database)
        if not is_file:
            session.connect()
        elif exists:  # Only a look: opening a file to write would lock it.
            connection.connect(address, self.timeout_seconds).close()
        if len(connection.uses(context, address, "users")) > 1 and not context.dry_run:
            session.share_state(context.step)
        if exists and context.load != "delta":  # A delta may bring nothing, and then succeeds.
            self._refuse_early(context)
        sources = session.sources.get(context.step, {})
        sources = {} if self.has_one_table and len(sources) > 1 else sources
        step = Step(context, session, Cloning(context, sources), Refilling(sources))
        step.is_gradual = bool(self.commit_every)
        session.steps.append(step)
        return step

    def written_first(self, transaction: Step) -> Collection[str]:
        """New tables, if they could not be made after the rows of others. None points to them."""
        session, step = transaction.session, transaction.context.step
        expected = {t: each for (own, t), each in session.survey.expected.items() if own == step}
        is_file = connection.engine_of(self.url).is_file
        if is_file or len(expected) < 2 or not session.connect().is_lone:
            return ()
        with session.looking() as db:
            names = {table: each.target(db) for table, each in expected.items()}
            transaction.refilling.new = {*names.values()} - db.describe_all(
                [*names.values()]
            ).keys()
        return {table for table, name in names.items() if name in transaction.refilling.new}

    def prepared_first(self, transaction: Step) -> Collection[str]:
        if self.before_sql or self.schema_changes == "fail" or transaction.context.dry_run:
            return ()
        return to_alter_first(transaction, self.schema_changes == "evolve")

    def prepare_write(self, transaction: Step, stream: Stream) -> None:
        with transaction.session.lock:
            alter_first(self, transaction, stream)

    def _refuse_early(self, context: Context) -> None:
        """Saves reading a long source in vain, where nothing can change the answer."""
        may_change = self.before_sql or self.tables or self.commit_every
        if self.mode is None and self.has_one_table and not may_change:
            with (session := self._session(context)).looking() as db:
                name = self.target(db, "")
                if db.pipelines:
                    filled = session.survey.look(db, (context.step, ""), name).filled
                else:
                    filled = db.exists(name) and db.has_rows(db.qualified(name))
                if filled:
                    refuse_rows(context, self.mode, name)

    @property
    def holds_gil(self) -> bool:
        return connection.engine_of(self.url).binds_values

    def direct_formats(self, context: Context) -> Sequence[str]:
        engine = connection.engine_of(self.url)
        # A script could wait for a lock of the source's, and runs only once.
        if self.before_sql or Seats.of(context).is_crowded:
            return []
        if not (engine.savepoints or engine.atomic_ddl):
            return []
        is_plain = not (self.upserts or self.replace_by or self.batch_size)
        return [ARROW, engine.scheme] if is_plain and engine.takes_blocks else [ARROW]

    def write_direct(self, transaction: Step, stream: Stream, blocks: Blocks | None) -> None:
        self._write(transaction, stream, partial(DirectLoad, blocks=blocks))

    def write(self, transaction: Step, stream: Stream) -> None:
        if (deletes := deletes_of(stream)) and deletes.are_timed and self.keeps_versions:
            from levada_sql.load.versions import VersionsLoad

            self._write(transaction, stream, VersionsLoad)
        elif deletes and connection.engine_of(self.url).temporary_tables:
            from levada_sql.load.staged_mirror import StagedMirror

            self._write(transaction, stream, StagedMirror)
        elif deletes:
            from levada_sql.load.rowwise import RowwiseMirror

            self._write(transaction, stream, RowwiseMirror)
        else:
            self._write(transaction, stream, Load)

    def _write(self, transaction: Step, stream: Stream, loading: Callable[..., Load]) -> None:
        if str(self.address) != str(transaction.session.address):
            raise JobError(Problem("all the tables of a step go to one database.", ("tables",)))
        if transaction.context.dry_run and self._report_format_1(transaction.context, stream):
            return
        with transaction.session.lock:
            load, script = loading(self, transaction, stream), repr(self.before_sql)
            # It committed with the first rows, and a DELETE in it would now take those away.
            if script not in transaction.before and not load.resumed:
                transaction.session.run_script(transaction.context, "before_sql", self.before_sql)
            transaction.before.add(script)
            load.run()
            if transaction.context.dry_run:
                transaction.session.run_script(transaction.context, "after_sql", self.after_sql)
            elif self.after_sql:
                transaction.after[repr(self.after_sql)] = self.after_sql

    def finish_writes(self, transaction: Step) -> None:
        transaction.finish()

    def _report_format_1(self, context: Context, stream: Stream) -> bool:
        """Tells the stream how far `commit_every` had come in this run, under state format 1."""
        key = f"progress:{context.job}:{context.step}:{stream.table}"
        mark = self.commit_every and self.read_state(context, stream.table, key)
        if not (mark and mark["run"] == context.run):
            return False
        rows = sum(batch.num_rows for batch in stream)  # With those that did not fit the table.
        ends = (
            n for n in range(mark["rows"], rows + 1) if stream.position(n - 1) == mark["position"]
        )
        stream.log.settle(range(next(ends, 0)), arrived=True)
        return True

    def read_back(self, context: Context, table: str) -> Iterator[pa.RecordBatch]:
        engine, address = connection.engine_of(self.url), self.address
        if engine.is_file and not os.path.exists(address.database):
            return
        if self._session(context).finds_no_rows((context.step, table)):
            return
        db = Seats.of(context).take(address, self.timeout_seconds, False, lambda: None)
        with engine.snapshot(db) as snapshot:
            if found := db.describe(self.target(db, table)):
                batches = snapshot.batches(Rows(found.columns, found.sql))
                yield from (batch for batch in batches if not isinstance(batch, Reject))

    def would_make(self, context: Context, table: str, schema: pa.Schema) -> bool:
        if self.needs_values(schema, connection.engine_of(self.url).scheme or None):
            return False
        return self.create_table and not self._session(context).described((context.step, table))[0]

    def held_keys(
        self, context: Context, table: str, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch] | None:
        """None if the job's own SQL may delete rows, which every run would then bring back."""
        scripts = (script.normalized()[0] for script in (*self.before_sql, *self.after_sql))
        if any("delete" in script.split() for script in scripts):
            return None
        return self._held_keys(context, table, names)

    def _held_keys(
        self, context: Context, table: str, names: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        found, recorded = (session := self._session(context)).described((context.step, table))
        if not found:
            return
        with session.reading() as snapshot:
            db, columns = snapshot.db, {column.name: column for column in found.columns}

            def column_of(field: str) -> Column | None:
                name = match_name(recorded.get(field) or db.legal(field), list(columns))
                return columns.get(name or "")

            keys = {name: column for name in names if (column := column_of(name))}
            ending = column_of(VALID_TO if self.mode == "history" else self.deleted_at_field or "")
            live = [[f"{db.quote(ending.name)} IS NULL"]] if ending else []
            rows = Rows([*keys.values()], found.own, conditions=live)
            for batch in snapshot.batches(rows) if keys else ():
                if not isinstance(batch, Reject):
                    fields = map(pa.Field.with_name, batch.schema, keys)
                    yield pa.record_batch(batch.columns, schema=pa.schema(fields))

    def read_state(self, context: Context, table: str, key: str) -> Json:
        session, is_commit, state = self._session(context), key.startswith(COMMIT), None
        with session.looking() as db:
            name = self.target(db, table)
            with suppress(*[DatabaseError] * is_commit), db.attempt():
                state = session.read_state(
                    db, (context.step, "" if is_commit else table), name, key
                )
            if is_commit and (logged := LocalCommitLog(context, db, name, key).recall()):
                with suppress(DatabaseError), db.attempt():
                    kept = State(db, name)
                    return logged if kept.holds(kept.without_rows()) else None
                return logged
            return state

    def write_state(self, transaction: Step, table: str, key: str, state: Json) -> None:
        with (session := transaction.session).lock:
            if not key.startswith(COMMIT):
                session.memory.put(self.target(session.db, table), key, state)
            elif self.remember:
                name = self.target(session.db, table)
                log = LocalCommitLog(transaction.context, session.db, name, key)

                def told(is_kept: bool) -> None:
                    if is_kept or self.repeatable:
                        log.discard()
                    else:
                        log.save(state)
                        session.commit_logs.append(log)

                session.memory.offer(name, key, state, told)

    def update_state(
        self, context: Context, transaction: Step, table: str, key: str, change: Change
    ) -> None:
        with (session := transaction.session).lock:
            session.memory.swap(self.target(session.db, table), key, change)


@hookimpl
def levada_writers() -> dict[str, type[SqlWriter]]:
    return {"sql": SqlWriter}
