"""A load that also deletes: `mirror`, `history`, and an upsert of records that may be deletes."""

from collections.abc import Sequence
from datetime import datetime
from typing import cast

import pyarrow as pa
from attrs import evolve

from levada.contract import Stream
from levada.errors import JobError, LevadaError, Problem
from levada_sql.database import ROW, Column, Merge, Table
from levada_sql.load import deleting
from levada_sql.load.comparison import ALWAYS, Comparison, Rules, differs
from levada_sql.load.merger import Merged, Merger
from levada_sql.load.options import LoadOptions
from levada_sql.load.session import Step
from levada_sql.load.stage import Stage
from levada_sql.load.stamps import VALID_FROM, VALID_TO, Stamped, next_instant, tick_of
from levada_sql.load.table_load import Load
from levada_sql.load.transfer import Transfer
from levada_sql.load.watching import watch
from levada_toolkit.columns import match_name
from levada_toolkit.deletes import DELETE, FEW_DELETES, Proof, deletes_of

_INSTANT = "instant"  # The key of the last one in the table's state.
_MARK = Column(DELETE, "bigint", "bigint", "integer", pa.int64())  # Not every engine has booleans.
_ROW = evolve(_MARK, name=ROW)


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
        self._is_unique = True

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
        self._is_unique = is_unique or self._is_history

    def _plan_stage(self) -> None:
        plan = self.plan
        if not self.options.mirrors:
            super()._plan_stage()
        elif self.db.temporary_tables:
            # What a record lacks, its row is to lack too, unless the column needs a value.
            nulled = plan.nulled
            plan.allow_absence(self.earlier, [c for c in plan.columns if c.nullable], False)
            plan.nulled = nulled
        if self.options.mirrors:
            plan.keep_spellings(self.matched)
        if self._deletes.are_named:
            plan.marks.append(_MARK)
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

    def _rules(self) -> Rules:
        db, plan = self.db, self.plan
        added, widened = (_names(c) * self.context.dry_run for c in (plan.added, plan.widened))

        def held(column: Column) -> str:
            return "NULL" if column.name in added else f"t.{db.quote(column.name)}"

        def unequal(column: Column) -> str:
            if column.name in widened:
                column = evolve(column, kind="text")
            test = f"({differs(db, column, held(column))})"
            is_optional = column in plan.absence.columns
            return f"NOT {plan.absence.condition(column)} AND {test}" if is_optional else test

        live = f"{held(plan.targets[self._ending])} IS NULL" if self._ending else ALWAYS
        times = [self.options.loaded_at_field, *self._stamps * self._is_history]
        ignored = [plan.targets.get(name or "") for name in times]
        tests = [unequal(column) for column in self._changing() if column not in ignored]
        if not self.options.mirrors:
            tests = [ALWAYS] * bool(tests)
        is_delete = f"s.{DELETE} = 1" if self._deletes.are_named else None
        current = live if self._is_history else ALWAYS
        return Rules(current, live, " OR ".join(tests) or "1 = 0", is_delete)

    def _transfer(self) -> None:
        db, plan = self.db, self.plan
        if self.altering and not db.atomic_ddl:
            self.session.postpone_scripts()
        checked = [evolve(c, nullable=False) if c in self.matched else c for c in plan.columns]
        transfer = Transfer(db, self.stream, plan, checked, True, self.table)
        transfer.defers, transfer.keys = False, [evolve(c, nullable=False) for c in self.matched]
        stage = Stage(db, self.table, plan, self.matched)
        rows = transfer.send(transfer.pieces(self.options.batch_size, None), stage.sql)
        stage.filled()
        self._alter()
        self.session.resume_scripts()
        self.counts.update(rows=len(rows))
        merged = self._apply(stage, len(rows) - transfer.rejected, transfer)
        written = merged.inserted + merged.updated
        self.counts.update(written=written, inserted=merged.inserted)
        self.step.written += written
        self.step.deleted += self.counts["deleted"]
        self.step.collapsed += len(rows) - transfer.rejected - written
        has_lost = self.counts["deleted"] and not self._ending
        self.session.filled[self.name] = None if has_lost else self.filled or bool(written)
        if not self.context.dry_run:
            self._remember()

    def _apply(self, stage: Stage, rows: int, transfer: Transfer) -> Merged:
        db, plan = self.db, self.plan
        proof, rules = self._deletes.proof(self._fields), self._rules()
        size = stage.keep_one_for_each_key(rows, True, transfer.refuse)
        self.counts.update(collapsed=self.counts["rows"] - transfer.rejected - size)
        is_new = self.context.dry_run and {*_names(plan.added)} & {*_names(self.matched)}
        if self.filled and not is_new:
            merged = self._compare(stage, rules, proof, size, transfer)
        else:
            if rules.is_delete:
                size -= db.execute(f"DELETE FROM {stage.sql} WHERE {DELETE} = 1")
            merged = self._write(stage, None, Merged(size, 0), transfer)
        return merged

    def _compare(
        self, stage: Stage, rules: Rules, proof: Proof | None, size: int, transfer: Transfer
    ) -> Merged:
        db = self.db
        if self.options.mirrors and not self._is_unique:
            self._refuse_repeats(stage)
        found = Comparison(db, stage, rules)
        found.run(proof)
        if found.gone > FEW_DELETES:  # Counting the table would slow each small change.
            held = (proof and proof.held) or found.held()
            self.options.check_deletes(self.name, found.gone, held)
        writing, new = found.to_write(size, [*self.plan.columns, *self.plan.hidden])
        stage.drop()
        expected, is_done = Merged(new, found.changed), True
        self._note_change()
        if self._ending:
            self._end(found.going() if found.gone else [], found.gone)
            self.counts["deleted"] += found.gone
        elif found.gone:
            for condition in found.going():
                is_done &= self._delete(condition, may_wait=True)
        if self._is_history:
            merged = self._add_versions(found, writing, expected, transfer)
        else:
            merged = self._write(writing, self._changing(), expected, transfer)
        if is_done:
            found.listed.drop()
        return merged

    def _refuse_repeats(self, stage: Stage) -> None:
        given = " AND ".join(f"{self.db.quote(key.name)} IS NOT NULL" for key in self.matched)
        groups = f"{self.table.own} WHERE {given} GROUP BY {stage.keys} HAVING count(*) > 1"
        if count := self.db.count(f"(SELECT 1 AS one FROM {groups}) AS g"):
            raise LevadaError(
                f"{count:,} keys are in {self.name} more than once, so it cannot be matched with "
                "its source. Check `keys`, or load it once with `mode: replace`."
            )

    def _write(
        self, stage: Stage, changing: Sequence[Column] | None, expected: Merged, transfer: Transfer
    ) -> Merged:
        size, merged, rejected = sum(expected), expected, transfer.rejected
        if size and not self.context.dry_run:
            self._note_change()
            lost = watch(self.step, self.name, self.table)
            merger = Merger(self.db, stage, changing, transfer.refuse)
            merged = merger.run(range(self.counts["rows"]), size).without(lost, self._changing)
            self.counts["dropped"] = max(size - (transfer.rejected - rejected) - sum(merged), 0)
            if self.counts["dropped"]:
                deleting.account_for(self.name, self.table, self.counts["dropped"], True)
        stage.drop()
        return merged

    def _add_versions(
        self, found: Comparison, writing: Stage, expected: Merged, transfer: Transfer
    ) -> Merged:
        """The old ones end first, as an index may allow a key only one that is current."""
        ending = self.db.quote(self.plan.targets[VALID_TO].name)
        changing = f"t.{ending} IS NULL AND {found.changing()}"
        self._end([changing] * bool(found.changed), found.changed)
        before, reopened = transfer.rejected, 0
        merged = self._write(writing, None, expected, transfer)
        if self.context.dry_run:
            return merged
        if transfer.rejected > before or self.counts["dropped"]:
            reopened = self._reopen(found)
        updated = found.changed - reopened
        return Merged(sum(merged) - updated, updated)

    def _reopen(self, found: Comparison) -> int:
        """A version stays current if the table has refused its successor."""
        db, ending = self.db, self.plan.targets[VALID_TO]
        instant, name = self._instant(), db.quote(ending.name)
        found.forget_current(ending)
        merge = Merge(self.table, instant, (), (), (), also={name: "NULL"})
        count = db.execute(db.update_from(merge, f"t.{name} = s.{name} AND {found.changing()}"))
        db.later(f"{db.drop_stage} {instant}")
        return count

    def _instant(self) -> str:
        """A stage with it alone, which every engine reads as it read the new rows'."""
        db, ending = self.db, self._ending or ""
        column = self.plan.targets[ending]
        stage = db.create_stage([column], ())
        arrays = [self._stamped.instants(ending, 1), pa.arange(0, 1)]
        with db.timed(f"LOAD {stage}"):
            db.send_all(stage, [column, _ROW], [db.encode([column, _ROW], arrays)])
        db.staged(stage, ())
        return stage

    def _end(self, conditions: Sequence[str], rows: int) -> None:
        """Gives so many rows the run's instant as their end."""
        if self.context.dry_run or not conditions:
            return
        db, instant = self.db, self._instant()
        merge = Merge(self.table, instant, (), (), self._columns_for([self._ending or ""]))
        self._require_ended(
            sum(db.execute(db.update_from(merge, each)) for each in conditions), rows
        )
        db.later(f"{db.drop_stage} {instant}")

    def _require_ended(self, ended: int, rows: int) -> None:
        if ended < rows:
            raise LevadaError(
                f"a policy, rule or trigger kept {rows - ended:,} rows of {self.name} from being "
                "updated. Allow this user to update them."
            )
