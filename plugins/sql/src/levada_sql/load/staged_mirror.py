"""A mirror by way of temporary tables, in which the server compares whole sets of rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product

import pyarrow as pa
from attrs import evolve

from levada.errors import LevadaError
from levada_sql.database import ROW, Column, Merge, Refused
from levada_sql.load import deleting
from levada_sql.load.comparison import ALWAYS, Comparison, Rules, differs
from levada_sql.load.merger import Merged, Merger
from levada_sql.load.mirror import MirrorLoad
from levada_sql.load.stage import Stage
from levada_sql.load.stamps import VALID_TO
from levada_sql.load.transfer import Transfer
from levada_sql.load.watching import watch
from levada_toolkit.deletes import DELETE, FEW_DELETES, Proof

_ROW = Column(ROW, "bigint", "bigint", "integer", pa.int64())
_TURNS, _MOST_PUT_OFF = 20, 1000  # So that rows that will never fit do not take long.
Parts = Sequence[tuple[Stage, Merged]]  # Each with what its rows are expected to be.


class StagedMirror(MirrorLoad):
    def _load(self, transfer: Transfer) -> Merged:
        stage = Stage(self.db, self.table, self.plan, self.matched)
        rows = len(transfer.send(transfer.pieces(self.options.batch_size, None), stage.sql))
        stage.filled()
        self._alter()
        self.session.resume_scripts()
        self.earlier.settle_doubts(stage)
        self.counts.update(rows=rows)
        return self._apply(stage, rows - transfer.rejected, transfer)

    def _apply(self, stage: Stage, rows: int, transfer: Transfer) -> Merged:
        proof, rules = self._deletes.proof(self._fields), self._rules()
        if rules.is_delete and self.plan.absence.columns:
            self._empty_deletes(stage)
        size = stage.keep_one_for_each_key(rows, True, transfer.refuse)
        self.counts.update(collapsed=self.counts["rows"] - transfer.rejected - size)
        if self.filled and not any(key.name in self._lacking for key in self.matched):
            return self._compare(stage, rules, proof, size, transfer)
        if rules.is_delete:
            size -= self.db.execute(f"DELETE FROM {stage.sql} WHERE {DELETE} = 1")
        return self._write(stage, None, Merged(size, 0), transfer)

    def _empty_deletes(self, stage: Stage) -> None:
        """So that a later record of the same key does not inherit what it leaves out."""
        absence, lacking = self.plan.absence, Counter[str]()
        values = {self.db.quote(c.name): "NULL" for c in absence.columns if c.nullable}
        for word, bit in (absence.bit(c) for c in absence.columns if not c.nullable):
            lacking[word.name] += bit
        values |= {word.name: str(lacking[word.name]) for word in absence.words}
        changes = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.db.execute(f"UPDATE {stage.sql} SET {changes} WHERE {DELETE} = 1")

    def _rules(self) -> Rules:
        db, plan = self.db, self.plan
        widened = [column.name for column in plan.widened if self.context.dry_run]

        def held(column: Column) -> str:
            return "NULL" if column.name in self._lacking else f"t.{db.quote(column.name)}"

        def unequal(column: Column) -> str:
            if column.name in widened:
                column = evolve(column, kind="text")
            test = f"({differs(db, column, held(column))})"
            is_optional = column in plan.absence.columns
            return f"NOT {plan.absence.condition(column)} AND {test}" if is_optional else test

        live = f"{held(plan.targets[self._ending])} IS NULL" if self._ending else ALWAYS
        tests = list(map(unequal, self._compared()))
        if not self.options.mirrors:
            tests = [ALWAYS] * bool(tests)
        is_delete = f"s.{DELETE} = 1" if self._deletes.are_named else None
        current = live if self._is_history else ALWAYS
        return Rules(current, live, " OR ".join(tests) or "1 = 0", is_delete)

    def _compare(
        self, stage: Stage, rules: Rules, proof: Proof | None, size: int, transfer: Transfer
    ) -> Merged:
        db = self.db
        if not self._is_unique:
            self._refuse_repeats(self._repeated(stage, rules))
        found = Comparison(db, stage, rules)
        found.run(proof)
        if found.gone > FEW_DELETES:  # Counting the table would slow each small change.
            held = (proof and proof.held) or found.held()
            self.options.check_deletes(self.name, found.gone, held)
        parts = found.to_write(size, self._is_unique)
        stage.drop()
        is_done = True
        self._note_change()
        if self._ending:
            self._end(found.going() if found.gone else [], found.gone)
            self.counts["deleted"] += found.gone
        elif found.gone:
            for condition in found.going():
                if self._cascades_too_soon(condition):
                    self._make_way(condition, parts)
                    self._delete_last(condition)
                    is_done = False
                else:
                    is_done &= self._delete(condition, may_wait=True)
        if self._is_history:
            merged = self._add_versions(found, parts, transfer)
        else:
            merged = self._write_all(parts, self._changing(), transfer)
        if is_done:
            found.listed.drop()
        return merged

    def _cascades_too_soon(self, condition: str) -> bool:
        """A later load may give those rows another parent; a delta would not bring them back."""
        has_others = len(self.session.survey.expected) > 1 and not self.context.dry_run
        return has_others and any(deleting.cascades(self.db, self.name, self.table, condition))

    def _make_way(self, condition: str, parts: Parts) -> None:
        """Deletes at once the rows that hold a unique value that a record is to take."""
        db, session, given = self.db, self.session, {column.name for column in self.plan.columns}
        has_deltas = any(step.context.load == "delta" for step in session.steps)
        uniques = [unique for unique in self._other_uniques if unique <= given]
        for unique, (stage, _) in product(uniques, parts):
            same = " AND ".join(f"s.{name} = t.{name}" for name in map(db.quote, unique))
            blocking = f"{condition} AND EXISTS (SELECT 1 FROM {stage.sql} AS s WHERE {same})"
            if not db.count(f"{self.table.own} AS t WHERE {blocking}"):
                continue
            for each in session.survey.expected.values():  # Once emptied, it would lose its state.
                session.memory.take(each.target(db))
            rows = db, self.name, self.table, blocking
            with suppress(Refused), db.attempt():
                checks = [deleting.guard_cascade(*rows)] if has_deltas else []
                self.counts["deleted"] += deleting.delete(*rows, self.context.warn)
                session.last += checks

    def _repeated(self, stage: Stage, rules: Rules) -> int:
        given = " AND ".join(f"{self.db.quote(key.name)} IS NOT NULL" for key in self.matched)
        rows = f"{self.table.own} AS t WHERE {rules.current} AND {given}"
        groups = f"{rows} GROUP BY {stage.keys} HAVING count(*) > 1"
        return self.db.count(f"(SELECT 1 AS one FROM {groups}) AS g")

    def _write_all(
        self, parts: Parts, changing: Sequence[Column] | None, transfer: Transfer
    ) -> Merged:
        done = [
            self._write(stage, changing if expected.updated else None, expected, transfer)
            for stage, expected in parts
        ]
        return Merged(*map(sum, zip(*done, strict=True)))

    def _write(
        self, stage: Stage, changing: Sequence[Column] | None, expected: Merged, transfer: Transfer
    ) -> Merged:
        size, merged, rejected = sum(expected), expected, transfer.rejected
        if size and not self.context.dry_run:
            self._note_change()
            lost = watch(self.step, self.name, self.table)
            merged = self._merge_all(stage, changing, size, transfer).without(lost, self._changing)
            self.counts["dropped"] += max(size - (transfer.rejected - rejected) - sum(merged), 0)
            if self.counts["dropped"]:
                deleting.account_for(self.name, self.table, self.counts["dropped"], True)
        stage.drop()
        return merged

    def _merge_all(
        self, stage: Stage, changing: Sequence[Column] | None, size: int, transfer: Transfer
    ) -> Merged:
        """A refused row has another turn, as a later one may have freed its unique value."""
        rows, done, refused = range(self.counts["rows"]), [], dict[int, str]()
        turns = _TURNS if changing and self._other_uniques and self.db.savepoints else 1

        def put_off(reasons: Mapping[int, str]) -> None:
            refused.update(reasons)
            if turns == 1 or len(refused) > _MOST_PUT_OFF:
                transfer.refuse(refused)
                refused.clear()

        while True:
            done.append(Merger(self.db, stage, changing, put_off).run(self.name, rows, size))
            if not refused or not sum(done[-1]) or len(done) == turns:
                transfer.refuse(refused)
                return Merged(*map(sum, zip(*done, strict=True)))
            numbers, size = ", ".join(map(str, refused)), len(refused)
            self.db.execute(f"DELETE FROM {stage.sql} WHERE {ROW} NOT IN ({numbers})")
            refused.clear()

    @property
    def _other_uniques(self) -> list[frozenset[str]]:
        return [each for each in self.table.uniques if each != {key.name for key in self.matched}]

    def _add_versions(self, found: Comparison, parts: Parts, transfer: Transfer) -> Merged:
        """The old ones end first, as an index may allow a key only one that is current."""
        ending = self.db.quote(self.plan.targets[VALID_TO].name)
        changing = f"t.{ending} IS NULL AND {found.changing()}"
        self._end([changing] * bool(found.changed), found.changed)
        before, reopened = transfer.rejected, 0
        merged = self._write_all(parts, None, transfer)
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
