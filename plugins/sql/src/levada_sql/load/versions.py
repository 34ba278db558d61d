"""`history` from a log of changes: a version for each transaction, from the time of its commit."""

import json
from collections.abc import Sequence
from copy import copy
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada.errors import LevadaError
from levada_sql.database import ROW, Column, Merge, Table
from levada_sql.load.comparison import Rules
from levada_sql.load.merger import Merged
from levada_sql.load.stage import Stage
from levada_sql.load.staged_mirror import StagedMirror
from levada_sql.load.stamps import VALID_FROM, VALID_TO
from levada_sql.load.transfer import Transfer
from levada_toolkit.capture import COMMITTED_AT, UNCHANGED
from levada_toolkit.deletes import DELETE, FEW_DELETES

_PREVIOUS = Column("_levada_previous", "bigint", "bigint", "integer", pa.int64())


class VersionsLoad(StagedMirror):
    """By whole sets, as one key may have any number of versions in a run."""

    def _plan_stage(self) -> None:
        super()._plan_stage()
        self._gaps: list[str] = []  # Each list of fields that some record lacks, as JSON.
        self.plan.marks.append(evolve(_PREVIOUS, name=UNCHANGED))
        self.stream.derived[UNCHANGED] = self._numbered_gaps
        self.stream.derived[COMMITTED_AT] = lambda batch: batch[COMMITTED_AT]

    def _numbered_gaps(self, batch: pa.RecordBatch) -> pa.Array:
        """On any thread. A list that is there twice does no harm."""
        found = batch[UNCHANGED].drop_null().unique().to_pylist()
        self._gaps += [text for text in found if text not in self._gaps]
        return pc.index_in(batch[UNCHANGED], pa.array(self._gaps[:], pa.string())).cast(pa.int64())

    def _earliest(self) -> datetime:
        return datetime(1970, 1, 2, tzinfo=UTC)

    def _apply(self, stage: Stage, rows: int, transfer: Transfer) -> Merged:
        db, rules = self.db, self._rules()
        self._deletes.proof(self._fields)
        self._start = db.quote(self.plan.targets[VALID_FROM].name)
        self._end_name = db.quote(self.plan.targets[VALID_TO].name)
        self._columns = [*self.plan.columns, *self.plan.hidden]
        self._fill_gaps(stage, rules)
        events = self._events(stage, rules)
        spans = self._spans(events)
        deletes, going = (
            db.count(f"{spans.sql} AS s WHERE {rules.is_delete}{more}")
            for more in (
                "",
                f" AND s.{self._end_name} IS NULL AND {spans.in_target(rules.current)}",
            )
        )
        if going > FEW_DELETES:
            held = db.count(f"{self.table.own} AS t WHERE {rules.current}")
            self.options.check_deletes(self.name, going, held)
        ended = self._end_current(events, rules)
        db.execute(f"DELETE FROM {spans.sql} WHERE {DELETE} = 1")
        count, rejected = db.count(spans.sql), transfer.rejected
        self._write(spans, None, Merged(count, 0), transfer)
        if transfer.rejected > rejected or self.counts["dropped"]:
            raise LevadaError(
                f"{self.name} has refused a version, which would leave a gap in the history of its "
                "key. `levada rejects last` says why."
            )
        self.counts.update(deleted=deletes, collapsed=rows - count - deletes)
        updated = min(ended, count)
        return Merged(count - updated, updated)

    def _fill_gaps(self, stage: Stage, rules: Rules) -> None:
        """A large value that the log leaves out is that of its key's version before this run."""
        db, lacks = self.db, f"{UNCHANGED} IS NOT NULL"
        for (number,) in db.rows(f"SELECT DISTINCT {UNCHANGED} FROM {stage.sql} WHERE {lacks}"):
            fields = json.loads(self._gaps[int(number)])
            columns = [c for name, c in self.plan.targets.items() if name in fields]
            names = db.names([*stage.matched, *columns])
            rows = f"(SELECT {names} FROM {self.table.own} AS t WHERE {rules.current})"
            merge = Merge(Table(stage.sql, ()), rows, (), (), columns, also={UNCHANGED: "NULL"})
            db.execute(db.update_from(merge, f"{stage.on} AND t.{UNCHANGED} = {int(number)}"))
        if self._gaps:
            db.execute(f"DELETE FROM {stage.sql} WHERE {lacks}")

    def _like(self, stage: Stage, columns: Sequence[Column], query: str = "") -> Stage:
        """A new stage, with the rows of a query that has these columns and then ROW."""
        made = copy(stage)
        made.sql = self.db.create_stage(columns, stage.matched)
        if query:
            self.db.execute(f"INSERT INTO {made.sql} ({self.db.names(columns)}, {ROW}) {query}")
        return made

    def _events(self, stage: Stage, rules: Rules) -> Stage:
        """Of each key's last record at each time, those that differ from what came before."""
        db, names, by_key = self.db, self.db.names(self._columns), stage.in_order
        last = self._like(
            stage,
            [*self._columns, _PREVIOUS],
            f"SELECT {names}, lag({ROW}) {by_key}, {ROW} FROM (SELECT s.*, lead({self._start}) "
            f"{by_key} AS _levada_next FROM {stage.sql} AS s) AS r "
            f"WHERE _levada_next IS NULL OR _levada_next <> {self._start}",
        )
        last.filled()
        db.before_ranges(stage.sql)
        current, _, differs, is_delete = rules
        is_known = last.in_target(current)
        is_first = f"WHERE s.{_PREVIOUS.name} IS NULL AND"
        events = self._like(stage, self._columns)
        for rest in (  # One by one, as MySQL opens a temporary table only once in a statement.
            f"{is_first} {is_delete} AND {is_known}",
            f"{is_first} NOT {is_delete} AND NOT {is_known}",
            f"{is_first} NOT {is_delete} AND {last.in_target(f'{current} AND ({differs})')}",
            f"JOIN {stage.sql} AS t ON t.{ROW} = s.{_PREVIOUS.name} "
            f"WHERE s.{DELETE} <> t.{DELETE} OR NOT {is_delete} AND ({differs})",
        ):
            db.execute(
                f"INSERT INTO {events.sql} ({names}, {ROW}) "
                f"SELECT {db.names(self._columns, 's.')}, s.{ROW} FROM {last.sql} AS s {rest}"
            )
        stage.drop()
        last.drop()
        return events

    def _spans(self, events: Stage) -> Stage:
        """Each ends where the next begins."""
        ending = f"lead({self._start}) {events.in_order}"
        names = (self.db.quote(column.name) for column in self._columns)
        outputs = ", ".join(ending if name == self._end_name else name for name in names)
        spans = self._like(events, self._columns, f"SELECT {outputs}, {ROW} FROM {events.sql}")
        spans.filled()
        return spans

    def _end_current(self, events: Stage, rules: Rules) -> int:
        """The table's versions end with the first event of their keys."""
        db, ending = self.db, self.plan.targets[VALID_TO]
        first = self._like(
            events,
            [*events.matched, ending],
            f"SELECT {db.names(events.matched)}, {self._start}, {ROW} FROM (SELECT s.*, "
            f"row_number() {events.in_order} AS _levada_place FROM {events.sql} AS s) AS r "
            "WHERE _levada_place = 1",
        )
        first.filled()
        expected = db.count(f"{first.sql} AS s WHERE {first.in_target(rules.current)}")
        if expected and not self.context.dry_run:
            self._note_change()
            merge = Merge(self.table, first.sql, (), events.matched, [ending])
            self._require_ended(
                db.execute(db.update_from(merge, f"{events.on} AND {rules.current}")), expected
            )
        events.drop()
        first.drop()
        return expected
