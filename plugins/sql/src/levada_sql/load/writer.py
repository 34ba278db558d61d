"""`write: sql`."""

import os
from contextlib import suppress

from attrs import frozen

from levada.contract import Context, Json, Stream
from levada.errors import JobError, Problem
from levada.hooks import hookimpl
from levada_sql import connection
from levada_sql.database import Database, DatabaseError, Name
from levada_sql.load.local_commit_log import LocalCommitLog
from levada_sql.load.options import LoadOptions
from levada_sql.load.session import Session, Step
from levada_sql.load.state import COMMIT, State
from levada_sql.load.table_load import Load


@frozen
class SqlWriter(LoadOptions):
    """Load records into PostgreSQL, MySQL, MariaDB, SQLite, DuckDB or another database."""

    @property
    def streaming(self) -> bool:
        return self.commit_every is None

    @property
    def resumable(self) -> bool:
        """With `commit_every`, the target keeps count of the rows that are in."""
        return True

    @property
    def overwrites(self) -> bool:
        return self.has_one_table and self.mode == "replace" and not self.replace_by

    def identity(self) -> str:
        return connection.identity(self.address, self.schema, self.table)

    def check(self, context: Context) -> None:
        engine = connection.checked(self.address, self.schema)
        whole = self.mode == "replace" and not self.replace_by
        lacking = f"is not available for {self.address.scheme}."
        narrowed = self.update_fields is not None
        mistakes = [
            ("update_fields", narrowed and self.mode != "upsert", "needs `mode: upsert`."),
            ("replace_by", self.replace_by and self.mode != "replace", "needs `mode: replace`."),
            (
                "commit_every",
                self.commit_every and self.mode == "replace",
                "would show readers a half-replaced table. Leave it out.",
            ),
            (
                "mode",
                whole and context.load == "delta",
                "`replace` would overwrite the whole table with only the new records of an "
                "incremental read. Use append or upsert, or set `replace_by`.",
            ),
            ("mode", self.mode == "upsert" and not engine.temporary_tables, f"upsert {lacking}"),
            ("replace_by", self.replace_by and not engine.temporary_tables, lacking),
            (
                "schema_changes",
                self.schema_changes == "evolve" and not engine.widens,
                f"evolve {lacking}",
            ),
        ]
        if problems := [Problem(message, (name,)) for name, made, message in mistakes if made]:
            raise JobError(*problems)
        if not context.dry_run:
            connection.uses(context, self.address).add("write")

    def connect(self, context: Context) -> None:
        with connection.inspecting(self.address, self.timeout_seconds):
            pass

    def begin(self, context: Context) -> Step:
        address = self.address
        session = context.shared(
            ("sql session", str(address), address.user),
            lambda: Session(context, address, self.timeout_seconds),
            whole_run=True,
        )
        if not connection.engine_of(self.url).is_file:
            session.connect()
        elif os.path.exists(address.database):  # Opening it to write would make it, or lock it.
            connection.connect(address, self.timeout_seconds).close()
        if context.load != "delta":  # It may bring nothing new, and then succeeds.
            self._refuse_early(context)
        elif self.mode is None and not self.tables:
            context.warn("An incremental load needs a `mode` to add to its table on later runs.")
        session.steps.append(step := Step(context, session))
        return step

    def _refuse_early(self, context: Context) -> None:
        """Saves reading a long source in vain, where nothing can change the answer."""
        may_change = self.before_sql or self.tables or self.commit_every
        if self.mode is None and self.has_one_table and not may_change:
            with connection.inspecting(self.address, self.timeout_seconds) as db:
                name = self.target(db, "")
                if _has_rows(db, name):
                    self.refuse_rows(context, name)

    def write(self, transaction: Step, stream: Stream) -> None:
        if str(self.address) != str(transaction.session.address):
            raise JobError(Problem("all the tables of a step go to one database.", ("tables",)))
        with transaction.session.lock:
            load, script = Load(self, transaction, stream), repr(self.before_sql)
            # It committed with the first rows, and a DELETE in it would now take those away.
            if script not in transaction.before and not load.resumed:
                transaction.session.run_script(transaction.context, "before_sql", self.before_sql)
            transaction.before.add(script)
            load.run()
            if transaction.context.dry_run:
                transaction.session.run_script(transaction.context, "after_sql", self.after_sql)
            elif self.after_sql:
                transaction.after[repr(self.after_sql)] = self.after_sql

    def read_state(self, context: Context, table: str, key: str) -> Json:
        with connection.inspecting(self.address, self.timeout_seconds) as db:
            name, is_commit, state = self.target(db, table), key.startswith(COMMIT), None
            excused = (DatabaseError,) if is_commit else ()
            with suppress(*excused), db.attempt():
                if not _has_rows(db, name):
                    return None
                state = State(db, name).get(key)
            return (is_commit and LocalCommitLog(context, db, name, key).recall()) or state

    def write_state(self, transaction: Step, table: str, key: str, state: Json) -> None:
        session, is_commit = transaction.session, key.startswith(COMMIT)
        if is_commit and not self.remember:
            return
        with session.lock:
            name = self.target(session.db, table)
            kept = transaction.remember(name, key, state, required=not is_commit)
            if is_commit:
                log = LocalCommitLog(transaction.context, session.db, name, key)
                if kept or self.repeatable:
                    log.discard()
                else:
                    log.save(state)
                    session.commit_logs.append(log)


def _has_rows(db: Database, name: Name) -> bool:
    return db.exists(name) and db.has_rows(db.qualified(name))


@hookimpl
def levada_writers() -> dict[str, type[SqlWriter]]:
    return {"sql": SqlWriter}
