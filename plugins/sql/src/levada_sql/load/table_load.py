"""One table's load: the mode's rules, the changes to the table, then the rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby

from attrs import evolve

from levada.contract import Stream
from levada.errors import JobError, LevadaError, Problem
from levada_sql.database import Column, Merge, Name, Refused, Table
from levada_sql.load import deleting, small_upsert
from levada_sql.load.checks import require_same_types, require_unique
from levada_sql.load.earlier import Earlier
from levada_sql.load.merger import Merged, Merger
from levada_sql.load.numbering import advance
from levada_sql.load.options import LoadOptions
from levada_sql.load.plan import Plan
from levada_sql.load.session import Step
from levada_sql.load.stage import Stage
from levada_sql.load.state import State
from levada_sql.load.summary import summarise
from levada_sql.load.survey import Found
from levada_sql.load.transfer import Piece, Transfer
from levada_sql.load.watching import watch
from levada_toolkit.columns import match_name
from levada_toolkit.modes import refuse_empty, refuse_rows


class Load:
    table: Table
    state: State
    earlier: Earlier

    def __init__(self, options: LoadOptions, step: Step, stream: Stream) -> None:
        self.options, self.step, self.stream = options, step, stream
        self.context, self.session, self.db = step.context, step.session, step.session.db
        self.name: Name = options.target(self.db, stream.table)
        self.plan = Plan(self.db, stream)
        self.counts = Counter[str]()
        self.matched: Sequence[Column] = ()  # On which staged rows meet those of the table.
        self.filled = self.altering = self.updates = False
        self.adds = options.mode in ("append", "upsert")
        self.every = options.commit_interval(step)
        self.resumed = bool(stream.log.delivered)

    def run(self) -> None:
        options, db = self.options, self.db
        self.name = options.target(db, self.stream.table)  # `before_sql` may have made its schema.
        self._register()
        self.counts["deleted"] = self.step.refilling.before(db, self.name, self.session.survey)
        found = self._find()
        existing, self.filled = found.table, found.filled is not False
        if self.filled and not self.resumed:
            refuse_rows(self.context, options.mode, self.name)
        self.state, self.updates = found.state, options.updates(found)
        if not self.context.dry_run:
            self.state = self.session.memory.take(self.name, found, options.remembers(self.context))
            self.session.filled[self.name] = self.filled
        if self.stream.schema.names:
            if existing:
                self._extend(self.step.refilling.described(self.name, existing))
            else:
                self._create()
            self._plan_stage()
            self._transfer()
            self.step.cloning.note(self.plan, self.name, self.table, is_new=not existing)
            if not self.context.dry_run:
                self.session.last.append(self._advancing())  # Late, as no rollback undoes it.
        elif sum(batch.num_rows for batch in self.stream):
            raise LevadaError("the records have no fields, so there is nothing to write.")
        elif existing and options.mode == "replace" and not options.replace_by:
            self.table = existing
            self._delete("")
        db.defer([], lambda _: self._conclude(existing))
        if (self.context.step, self.stream.table) not in self.session.survey.expected:
            self.session.flush()  # Nobody else will, in time for its rejects.

    def _conclude(self, existing: Table | None) -> None:
        """Once the server has answered for every row."""
        # The rows that a trigger passes on to a table's heirs are the table's too.
        passed_on = self.counts["dropped"] if existing and existing.heirs else 0
        is_empty = not (self.counts["written"] or passed_on)
        # A database may well hold an empty table, and one that had no rows loses none.
        is_harmless = self.stream.several and self.stream.table in self.step.cloning.sources
        is_empty &= not is_harmless or self.filled or bool(self.counts["deleted"])
        if self.options.mode == "replace" and is_empty and not self.options.allow_empty:
            refuse_empty(self.context, self.name)
        summarise(self.step, self.name, self.plan, self.counts, self._ignores)

    def _register(self) -> None:
        key = str(self.name).casefold() if self.db.ignores_case else str(self.name)
        if other := self.session.loaded.get(key):
            merged = self.options.has_one_table
            if not self.adds or not (merged or other == self.stream.table):
                raise LevadaError(
                    f'"{other}" and "{self.stream.table}" would both be written to {self.name}. '
                    "Put {table} in `table`, or name one table and use append or upsert."
                )
        self.session.loaded[key] = self.stream.table

    def _find(self) -> Found:
        survey, key = self.session.survey, (self.context.step, self.stream.table)
        found = survey.take(self.db, key, self.name, self.options.takes_turns)
        names = [column.name for column in found.table.columns] if found.table else []
        is_known = all(match_name(field, names) for field in self.stream.schema.names)
        if not (is_known or found.is_claimed or self.context.dry_run):  # It may add a column.
            found = survey.take(self.db, (key[0], ""), self.name, True)
        survey.touch(self.name, found.table, self.stream.rows)
        return found

    def _keys(self, existing: Table | None = None) -> list[str]:
        upsert = self.options.mode == "upsert"
        named = self.options.keys or (self.stream.keys if upsert else [])
        keys = self.plan.field_names(named, "keys")
        # A table that collects versions of rows cannot have their source's key.
        versioned = self.context.load != "full" or self.options.loaded_at_field
        if not keys and not (self.options.mode == "append" and versioned):
            keys = self.plan.source_key()
        if upsert and not (keys := keys or (self.plan.key_of(existing) if existing else [])):
            message = f"an upsert needs the fields that identify a row of {self.name}."
            raise JobError(Problem(message, ("keys",)))
        return keys

    def _create(self) -> None:
        if not self.options.create_table:
            raise LevadaError(f"there is no table {self.name}, and `create_table` is false.")
        self.earlier = Earlier(self.options, self.step, self.plan, self.name, self.state, None)
        compared = self.plan.field_names(self.options.replace_by, "replace_by")
        self.step.cloning.before_planning(self.plan)
        self.table = self.plan.create(self.name, self._keys(), compared)
        self.table = self.step.cloning.shaped(self.plan, self.table)
        if self.options.mode == "upsert":
            self.matched = self.table.primary
            self._changing()  # A wrong name in `update_fields` would show only on the next run.
        if self.context.dry_run:
            self.context.note(f"Would run: {self.db.creation(self.table)}")
        else:
            self.table = self.db.create(self.name, self.table)
            self.step.note_unbuilt(self.name, self.table)

    def _extend(self, table: Table) -> None:
        options, plan, self.table = self.options, self.plan, table
        self.earlier = Earlier(options, self.step, plan, self.name, self.state, table)
        self.earlier.extend(self.updates)
        if options.mode != "upsert":  # A new row is better off with a default than refused.
            plan.nulled = [column for column in plan.nulled if column.nullable]
        self.altering = bool(plan.added or plan.widened)
        if options.mode == "upsert":
            self.matched = self._columns_for(self._keys(table))
            require_unique(self.db, self.name, table, self.matched)
        elif options.replace_by:
            self.matched = self._columns_for(plan.field_names(options.replace_by, "replace_by"))
        elif options.mode == "replace" and self.filled and table.referenced:
            # Rows that others point to must stay, so they are swapped key by key.
            key = [c for c in plan.targets.values() if c.key]
            self.matched = (
                key if self.db.temporary_tables and len(key) == len(table.primary) else ()
            )
        if options.mode == "replace" and self.filled and table.cascades and not self._keyed:
            deleting.refuse_cascade(self.step, self.name)

    def _columns_for(self, fields: Sequence[str]) -> list[Column]:
        if lacking := [name for name in fields if name not in self.plan.targets]:
            raise LevadaError(f'rows of {self.name} cannot be matched on "{lacking[0]}".')
        return [self.plan.targets[name] for name in fields]

    @property
    def _keyed(self) -> bool:
        return bool(self.matched) and not self.options.replace_by

    @property
    def _ignores(self) -> bool:
        """Whether a key that is there already keeps its row as it is."""
        return self.options.update_fields == []

    def _changing(self) -> list[Column]:
        columns = self.plan.columns
        if (named := self.options.update_fields) is not None:
            given = [name for name in named if not match_name(name, self.plan.missing)]
            columns = self._columns_for(self.plan.field_names(given, "update_fields"))
            columns += [column for column in self.plan.nulled if match_name(column.name, named)]
        return [column for column in columns if column not in self.matched]

    def _alter(self) -> None:
        if self.altering and self.context.dry_run:
            for statement in self.db.alterations(self.table, self.plan.added, self.plan.widened):
                self.context.note(f"Would run: {statement}")
        elif self.altering:
            self.db.alter(self.table, self.plan.added, self.plan.widened)
        self.altering = False

    def _plan_stage(self) -> None:
        upsert, keeps = self.options.mode == "upsert", self.options.absent_fields == "keep"
        # A replace leaves nothing of a row that it swaps.
        if keeps and (upsert or not self._keyed):
            self.plan.take_on(self.table, self.earlier.nesting.is_within_object)
            self.plan.allow_absence(self.matched, self.earlier.nesting, updates=upsert)
        if upsert:
            self.plan.refuse_unsure_nulls(self._changing() if keeps and self.filled else ())
            self.plan.keep_spellings(self.matched)

    @property
    def _needs_stage(self) -> bool:
        # A row may point to a later one; and where ALTER commits, it waits for the last row.
        late = self.name.table in self.table.parents or (self.altering and not self.db.atomic_ddl)
        return self.db.temporary_tables and bool(
            self.matched or late or self.plan.hidden or self.db.must_stage(self.table)
        )

    def _keep_rows(self) -> None:
        """Spools, so that any row can still be rejected."""
        for _ in self.stream.scan([]):
            pass

    def _transfer(self) -> None:
        staged = self._needs_stage
        if staged and self.stream.rows is None:
            self._keep_rows()
        if staged and self.altering and not self.db.atomic_ddl:
            self.session.postpone_scripts()
        checked = [
            evolve(column, nullable=False) if self._keyed and column in self.matched else column
            for column in self.plan.columns
        ]
        transfer = Transfer(self.db, self.stream, self.plan, checked, staged, self.table)
        transfer.defers &= not (self.options.commit_every or self.context.dry_run)
        if not staged:
            self._alter()
            if self.options.mode == "replace" and not self.options.replace_by:
                self._delete("")
        every = self.every
        pieces: Iterable[Piece] = transfer.pieces(self.options.batch_size, every)
        may_wait = transfer.defers and self.options.mode == "upsert" and not self.altering
        may_wait &= not self.earlier.nesting.doubts
        if may_wait and self._defer_upsert(transfer, pieces := list(pieces)):
            self._remember()
            return
        for _, part in groupby(pieces, lambda piece: every and piece.rows.start // every):
            if self.counts["rows"] and not self.context.dry_run:
                self._remember()
                self._advancing()()
                self.session.checkpoint()
                self.db = self.session.db  # Begins the next transaction.
                self.table = evolve(self.table, sql=self.db.qualified(self.name))
            self._part(transfer, part, staged)
        if staged and not self.counts["rows"]:
            self._part(transfer, (), staged)
        if not self.context.dry_run:
            self._remember()

    def _defer_upsert(self, transfer: Transfer, pieces: Sequence[Piece]) -> bool:
        def count(rows: int, inserted: int) -> None:
            self.counts.update(rows=rows, written=rows, inserted=inserted)
            self.step.written += rows
            self.session.filled[self.name] = True

        plan, is_new = self.plan, all(column.fresh for column in self.table.columns)
        absent = dict.fromkeys((column.name for column in plan.absence.columns), "")
        merge = Merge(self.table, "", plan.columns, self.matched, self._changing(), absent=absent)
        self._note_change()
        usual_way = partial(self._part, transfer, pieces, True)
        return transfer.defers and small_upsert.defer(
            self.db, merge, pieces, is_new, count, usual_way
        )

    def _note_change(self) -> None:
        """A table that has yet to get its name may as well be committed with the next DDL."""
        self.db.changed |= self.table.sql == self.db.qualified(self.name)

    def _advancing(self) -> Callable[[], None]:
        """It lasts until the commit, and so must not hold on to the stream."""
        columns = list(self.plan.targets.values()) if self.options.move_sequences else []
        return partial(advance, self.db, self.table, columns, self.counts)

    def _part(self, transfer: Transfer, pieces: Iterable[Piece], staged: bool) -> None:
        """The rows of one transaction."""
        stage = Stage(self.db, self.table, self.plan, self.matched) if staged else None
        direct = None if self.context.dry_run else self.table.sql
        rejected, dropped, collapsed = transfer.rejected, transfer.dropped, 0
        if not staged:
            self._note_change()
        lost = None if stage else watch(self.step, self.name, self.table)
        rows = transfer.send(pieces, stage.sql if stage else direct)

        def accepted() -> int:
            return len(rows) - (transfer.rejected - rejected)

        sent = Merged(accepted() - (transfer.dropped - dropped), 0)
        inserted, updated = sent.without(lost, self._changing)
        if stage:
            stage.filled()
            if self._keyed:
                size, upsert = accepted(), self.options.mode == "upsert"
                if not upsert:
                    reason = "an earlier record has the same primary key"
                    transfer.refuse(dict.fromkeys(stage.repeats(), reason))
                left = stage.keep_one_for_each_key(
                    size, upsert and not self._ignores, transfer.refuse
                )
                collapsed = accepted() - left
            inserted, updated = self._merge(stage, rows, accepted() - collapsed, transfer)
        if self._ignores:
            collapsed, updated = collapsed + updated, 0
        written = min(inserted + updated, accepted() - collapsed)  # A rule may count other rows.
        dropped = accepted() - collapsed - written
        if dropped:
            deleting.account_for(self.name, self.table, dropped, self.options.mode == "replace")
        self.counts.update(rows=len(rows), written=written, inserted=min(inserted, written))
        self.counts.update(collapsed=collapsed, dropped=dropped)
        self.step.written += written
        self.step.collapsed += collapsed + dropped
        has_rows = self.filled or bool(self.counts["written"])
        self.session.filled[self.name] = None if self.counts["dropped"] else has_rows
        if self.options.commit_every:
            self.stream.log.settle(rows, arrived=True)
        else:
            transfer.on_refusal = self._take_back

    def _take_back(self, rows: int) -> None:
        """They were counted before the server refused them."""
        self.counts.subtract({"written": rows, "inserted": rows})
        self.step.written -= rows
        self.session.filled[self.name] = self.filled or bool(self.counts["written"])

    def _merge(self, stage: Stage, rows: range, size: int, transfer: Transfer) -> Merged:
        """The stage has `size` of these rows."""
        updates = self._keyed and (self.filled or bool(self.counts["rows"]))
        new_keys = {c.name for c in self.plan.added} & {c.name for c in self.matched}
        self._alter()
        self.session.resume_scripts()
        self.earlier.settle_doubts(stage)
        deleted, swapped = True, list[str]()
        if self.options.mode == "replace" and not (self.context.dry_run and new_keys):
            if self._keyed:
                deleted = self._delete(f"NOT {stage.in_stage()}", may_wait=True)
            else:
                for condition in (swapped := stage.partitions() if self.matched else [""]):
                    self._delete(condition)
        if self.context.dry_run:
            absent = f" WHERE NOT {stage.in_target()}" if updates and self.filled else ""
            new = self.db.count(f"{stage.sql} AS s{absent}")
            return Merged(new, size - new)
        self._note_change()
        changing = self._changing() if updates else None
        merger = Merger(self.db, stage, changing, transfer.refuse)
        lost = watch(self.step, self.name, self.table)
        merged = merger.run(self.name, rows, size) if size else Merged(0, 0)
        merged = merged.without(lost, self._changing)
        if swapped:
            deleting.require_visible(self.db, self.name, self.table, swapped, merged.inserted)
        if deleted:
            stage.drop()
        return merged

    def _delete(self, condition: str, may_wait: bool = False) -> bool:
        """False if it is left for the end, when the rows that point to these may have gone."""
        db, table = self.db, self.table.own
        if not self.filled:
            return True
        if self.context.dry_run:
            for message in deleting.cascades(db, self.name, self.table, condition):
                self.context.warn(message)
            self.counts["deleted"] += db.count(f"{table} AS t WHERE {condition or '1 = 1'}")
            return True
        db.changed = True
        if not may_wait and deleting.is_plain(self.name, self.table, condition):
            statement = (deleting.statement(db, self.table, condition),)
            db.defer([statement], lambda got: self.counts.update(deleted=got[0].changed))
            return True
        try:
            with db.attempt():
                self.counts["deleted"] += deleting.delete(
                    db, self.name, self.table, condition, self.context.warn
                )
        except Refused:
            if not may_wait:
                raise
            self._delete_last(condition)
            return False
        return True

    def _delete_last(self, condition: str) -> None:
        db, warn = self.db, self.context.warn
        self.counts["deleted"] += db.count(f"{self.table.own} AS t WHERE {condition}")
        self.session.last.append(
            partial(deleting.delete, db, self.name, self.table, condition, warn)
        )

    def _remember(self) -> None:
        require_same_types(self.db, self.name, self.table, self.plan.unaltered)
        self.earlier.remember()
