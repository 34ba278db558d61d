"""A load that also deletes: `mirror`, `history`, and an upsert of records that may be deletes."""

from collections.abc import Sequence
from datetime import datetime
from typing import cast

import pyarrow as pa
from attrs import evolve

from levada.contract import Stream
from levada.errors import JobError, LevadaError, Problem
from levada_sql.database import Column, Table
from levada_sql.load.merger import Merged
from levada_sql.load.options import LoadOptions
from levada_sql.load.session import Step
from levada_sql.load.stamps import VALID_FROM, VALID_TO, Stamped, next_instant, tick_of
from levada_sql.load.table_load import Load
from levada_sql.load.transfer import Transfer
from levada_toolkit.columns import match_name
from levada_toolkit.deletes import DELETE, deletes_of

_INSTANT = "instant"  # The key of the last one in the table's state.
_MARK = Column(DELETE, "bigint", "bigint", "integer", pa.int64())  # Not every engine has booleans.


def _names(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]


class MirrorLoad(Load):
    def __init__(self, options: LoadOptions, step: Step, stream: Stream) -> None:
        self._is_history = options.mode == "history"
        # The field that is null while a row is not deleted.
        self._ending = VALID_TO if self._is_history else options.deleted_at_field
        stamps = [*[VALID_FROM] * self._is_history, *filter(None, [self._ending])]
        for name in (name for name in stamps if name != options.delete_when):
            if match_name(name, stream.schema.names):
                raise LevadaError(f'the records already have a field "{name}". `exclude` it.')
        self._stamped, self._stamps = Stamped(stream, stamps, step.context.now), stamps
        super().__init__(options, step, cast(Stream, self._stamped))
        found = deletes_of(stream)
        assert found
        self._deletes, self.adds = found, not options.mirrors
        self._fields: list[str] = []  # Those of the keys.
        self._is_unique = True  # Whether an index finds the one current row of a key.

    def run(self) -> None:
        super().run()
        if self.filled and self.options.mirrors and not self.stream.schema.names:
            message = f"there are no records, so the keys of {self.name} have to be named."
            raise JobError(Problem(message, ("keys",)))

    def _keys(self, existing: Table | None = None) -> list[str]:
        named = self.options.keys or self.stream.keys
        keys = self.plan.field_names(named, "keys") or self.plan.source_key()
        keys = keys or (self.plan.key_of(existing) if existing else [])
        self._fields = [key for key in keys if key not in self._stamps]
        if not self._fields:
            message = f"{self.options.mode} needs the fields that identify a row of {self.name}."
            if self.stream.several:
                message += " Name them under `tables`, or put it in the reader's `exclude_tables`."
            raise JobError(Problem(message, ("keys",)))
        return self._fields + [VALID_FROM] * (self._is_history and not existing)

    def _create(self) -> None:
        super()._create()
        self.matched = self._columns_for(self._fields)

    def _extend(self, table: Table) -> None:
        names = [column.name for column in table.columns]
        if (field := self.options.delete_when) and not match_name(field, names):
            self._stamped.leave_out(field)  # It says what to do, and is not worth a new column.
        super()._extend(table)
        if not self.options.mirrors:
            return
        self._keys(table)
        self.matched = self._columns_for(self._fields)
        keys = {column.name for column in self.matched}
        uniques = filter(None, [*table.uniques, {column.name for column in table.primary}])
        is_unique = any(unique <= keys for unique in uniques)
        if self._is_history and is_unique:
            raise LevadaError(
                f"{self.name} has a unique constraint on the keys, so it cannot hold two versions "
                f"of a row. Add {VALID_FROM} to that constraint, or name a new table."
            )
        if VALID_TO in self.plan.missing and VALID_FROM in self.plan.missing:
            raise LevadaError(f"{self.name} holds versions of rows. Its `mode` is history.")
        leading = {column.name for column in table.primary[:-1]}
        is_versioned = leading == keys and table.primary[-1].name.lower() == VALID_FROM
        self._is_unique = is_unique or (self._is_history and is_versioned)

    def _plan_stage(self) -> None:
        plan = self.plan
        if self._deletes.are_named:
            plan.marks.append(_MARK)
        if not self.options.mirrors:
            super()._plan_stage()
        elif self.db.temporary_tables:
            # What a record lacks, its row is to lack too, unless the column needs a value.
            nulled, optional = plan.nulled, [c for c in plan.columns if c.nullable]
            plan.allow_absence(optional, self.earlier.nesting, False)
            plan.nulled = nulled
        if self.options.mirrors:
            plan.keep_spellings(self.matched)
        if self._ending:
            self._choose_instant()

    def _choose_instant(self) -> None:
        columns, latest = self._columns_for(self._stamps), []
        if self._is_history and self.filled:
            with self.step.optional():
                latest.append(self.state.get(_INSTANT))
            there = [self.db.quote(n) for n in _names(columns) if n not in _names(self.plan.added)]
            # A delta must not cost a pass over the table.
            if there and not (any(latest) and self.context.load == "delta"):
                tops = ", ".join(f"max({name})" for name in there)
                latest += self.db.rows(f"SELECT {tops} FROM {self.table.own}")[0]
        self._stamped.instant = next_instant(self._earliest(), latest, columns)
        self._stamped.tick = tick_of(columns)

    def _earliest(self) -> datetime:
        return self.context.now

    def _remember(self) -> None:
        super()._remember()
        if self._is_history and self.options.remember:
            self.session.memory.keep(self.name, _INSTANT, self._stamped.instant.isoformat())

    def _changing(self) -> list[Column]:
        columns = super()._changing()
        marks = self._columns_for(self._stamps) if not self._is_history else []
        return columns + [column for column in marks if column not in columns]

    def _compared(self) -> list[Column]:
        """A difference in any other does not make a record another."""
        times = [self.options.loaded_at_field, *self._stamps * self._is_history]
        ignored = [self.plan.targets.get(name or "") for name in times]
        return [column for column in self._changing() if column not in ignored]

    @property
    def _lacking(self) -> list[str]:
        """The columns that a dry run has not added."""
        return [column.name for column in self.plan.added if self.context.dry_run]

    def _transfer(self) -> None:
        db, plan = self.db, self.plan
        if self.altering and not db.atomic_ddl:
            self.session.postpone_scripts()
        checked = [evolve(c, nullable=False) if c in self.matched else c for c in plan.columns]
        transfer = Transfer(db, self.stream, plan, checked, True, self.table)
        transfer.defers, transfer.keys = False, [evolve(c, nullable=False) for c in self.matched]
        merged = self._load(transfer)
        written = merged.inserted + merged.updated
        self.counts.update(written=written, inserted=merged.inserted)
        self.step.written += written
        self.step.deleted += self.counts["deleted"]
        self.step.collapsed += self.counts["rows"] - transfer.rejected - written
        has_lost = self.counts["deleted"] and not self._ending
        self.session.filled[self.name] = None if has_lost else self.filled or bool(written)
        if not self.context.dry_run:
            self._remember()

    def _load(self, transfer: Transfer) -> Merged:
        """It counts the `rows` that it takes, those `collapsed`, and those `deleted`."""
        raise NotImplementedError

    def _refuse_repeats(self, keys: int) -> None:
        if keys:
            raise LevadaError(
                f"{self.name} has a key more than once, so it cannot be matched with its source. "
                "Check `keys`, or load it once with `mode: replace`."
            )
