"""The options of `write: sql`, and what follows from them alone."""

import os
from functools import cached_property
from typing import Literal

from attrs import frozen

from levada.contract import Context, StateKeeper
from levada.errors import JobError, Problem
from levada.options import option
from levada_sql import connection
from levada_sql.database import Address, Database, Name
from levada_sql.load.cloning import Level
from levada_sql.load.session import Step
from levada_sql.load.survey import Found
from levada_toolkit.deletes import DeletingWriter
from levada_toolkit.nesting import FLATTENED_HELP
from levada_toolkit.values import Sql, Url


@frozen
class LoadOptions(StateKeeper, DeletingWriter):
    url: Url = option(help=connection.URL_HELP)
    schema: str | None = option(None, help=connection.SCHEMA_HELP)
    table: str | None = option(None, help="The table, which may hold `{table}`; else the source's.")
    mode: Literal["append", "replace", "upsert", "mirror", "history"] | None = option(
        None, help="What to do with a table that has rows; without a mode it is refused."
    )
    keys: list[str] = option([], help="The fields that identify a row.")
    update_fields: list[str] | None = option(
        None, help="The fields that an upsert changes in a row that exists; all of them if unset."
    )
    absent_fields: Literal["keep", "clear"] = option(
        "keep", help="Whether a column keeps its value or default if a record lacks the field."
    )
    flattened: dict[str, bool] = option({}, help=FLATTENED_HELP)
    move_sequences: bool = option(
        True, help="Move a column's sequence past the ids loaded, or fail if that cannot be done."
    )
    by_position: bool = option(
        False, help="Match fields to the columns of an existing table in order, not by name."
    )
    replace_by: list[str] = option([], help="Replace only rows with this load's values of these.")
    allow_empty: bool = option(False, help="Let `replace` succeed with no rows.")
    create_table: bool = option(True, help="Create the table if there is none.")
    structure: Level | None = option(
        None, help="What a new table gets of a source table's indexes, constraints and defaults."
    )
    schema_changes: Literal["add_columns", "evolve", "fail"] = option(
        "add_columns", help="Add new columns; also widen types that are too narrow; or do neither."
    )
    batch_size: int | None = option(None, help="The most rows to send at once.", minimum=1)
    commit_every: int | None = option(
        None, help="Commit after this many rows, so that a failed run leaves some.", minimum=1
    )
    timeout_seconds: float = option(
        connection.TIMEOUT_SECONDS, help=connection.TIMEOUT_HELP, minimum=0.001
    )
    remember: bool = option(
        True, help="Keep the job's columns and commit id in `_levada_state`, for its later runs."
    )
    before_sql: list[Sql] = option([], help="Statements to run first, in the load's transaction.")
    after_sql: list[Sql] = option([], help="Statements to run last, in the load's transaction.")

    @cached_property
    def address(self) -> Address:
        return connection.address_of(self.url, self.schema, self.table)

    @property
    def has_one_table(self) -> bool:
        return self.table is not None and "{table}" not in self.table

    @property
    def mirrors(self) -> bool:
        return self.mode in ("mirror", "history")

    @property
    def takes_turns(self) -> bool:
        """Whether it waits for other loads of a table that has rows and all of its columns."""
        only_adds = self.mode in ("append", "upsert") and not self.delete_when
        return not only_adds or self.schema_changes == "evolve"

    @property
    def keeps_versions(self) -> bool:
        return self.mode == "history" and connection.engine_of(self.url).temporary_tables

    def check_own_keys(self, context: Context, may_connect: bool) -> None:
        """Only a table that exists can supply them."""
        is_file = connection.engine_of(self.url).is_file
        is_absent = is_file and not os.path.exists(self.address.database)
        if self.before_sql or not (is_absent or (self.has_one_table and (is_file or may_connect))):
            context.warn(f"`keys` is not set, so {self.mode} needs a table with a primary key.")
            return
        if not is_absent:
            with connection.inspecting(self.address, self.timeout_seconds) as db:
                table = db.describe(self.target(db, ""))
            if table and (table.primary or table.uniques):
                return
        message = f"{self.mode} needs the fields that identify a row, and the source names none."
        raise JobError(Problem(message, ("keys",)))

    def remembers(self, context: Context) -> bool:
        """Whether the job's state is written with the rows."""
        return self.mirrors or context.load != "full"

    def updates(self, found: Found) -> bool:
        """Whether rows that the table has may be changed, key by key."""
        is_keyed = self.mode == "replace" and found.table and found.table.referenced
        by_key = self.mirrors or self.mode == "upsert" or (is_keyed and not self.replace_by)
        return bool(by_key) and found.filled is not False

    def target(self, db: Database, table: str) -> Name:
        pattern = self.table or "{table}"
        if (
            (apart := db.apart.get(table))
            and not (self.schema or "." in pattern)
            and "{table}" in pattern
        ):
            own, schema = (apart.table, apart.schema) if db.makes_schemas else (table, None)
            return Name(db.legal(pattern.replace("{table}", own)), schema)
        return db.locate(pattern.replace("{table}", table), self.schema)

    def structure_level(self, context: Context) -> Level:
        """Constraints hold only for a table that keeps the very rows of its source."""
        if self.structure or self.after_sql:  # That may make the indexes itself.
            return self.structure or "none"
        drifts = self.loaded_at_field or self.replace_by or self.schema_changes == "evolve"
        # Changed one by one, rows could not swap a unique value, as their source's may.
        is_gradual = self.mirrors or self.deleted_at_field or self.delete_when
        return "indexes" if drifts or is_gradual or context.load != "full" else "all"

    def commit_interval(self, step: Step) -> int | None:
        context, session = step.context, step.session
        if self.commit_every and session.all_or_nothing:
            context.warn("`commit_every` is ignored: it would also commit a load that lacks it.")
        elif self.commit_every:
            return self.commit_every
        session.all_or_nothing = True
        return None
