"""Compares staged records with a table's rows: which are new, which differ, and which are gone."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada_sql.database import ROW, Column, Database
from levada_sql.load.checks import misfits
from levada_sql.load.merger import Merged
from levada_sql.load.stage import Stage
from levada_toolkit.deletes import Proof

_MATCH = "_levada_match"  # The ROW of the record that changes a row; null if the row is to go.
_NUMBERS = [Column(name, "bigint", "bigint", "integer", pa.int64()) for name in (_MATCH, ROW)]
ALWAYS = "1 = 1"


class Rules(NamedTuple):
    """Conditions on the table, as `t`, and the stage, as `s`."""

    current: str  # The rows that records are compared with.
    live: str  # Those of them that are not deleted.
    differs: str
    is_delete: str | None


def differs(db: Database, column: Column, theirs: str) -> str:
    """Exactly, whatever a collation says, and also for a type that has no equality."""
    ours = f"s.{db.quote(column.name)}"
    exact = (db.snapshot.bytewise or "{}") if column.kind in ("text", "json") else "{}"
    if theirs == "NULL":
        return f"{ours} IS NOT NULL"
    unequal = f"{exact.format(theirs)} <> {exact.format(ours)}"
    return f"coalesce({unequal}, {theirs} IS NOT NULL OR {ours} IS NOT NULL)"


class Comparison:
    """Reads the table once, and lists the keys of the few rows that are not to stay as they are."""

    def __init__(self, db: Database, stage: Stage, rules: Rules) -> None:
        self._db, self._stage, self._rules = db, stage, rules
        self._table, self._keys = f"{stage.table.own} AS t", stage.matched
        self.listed = self._like([*self._keys, _NUMBERS[0]])
        self._is_complete = False  # Whether every row that no record matches is listed.
        self._keyless = "1 = 0"
        self._held: int | None = None
        self.changed = self.gone = 0

    def run(self, proof: Proof | None) -> None:
        db, stage, (current, live, unequal, is_delete) = self._db, self._stage, self._rules
        going, others = [is_delete] if is_delete else [], list[Stage]()
        if proof:
            lacking = [f"s.{ROW} IS NULL"]
            if kept := self._staged(proof.kept):
                lacking.append(f"NOT {kept.in_stage()}")
            if own := proof.own is not None and self._staged(proof.own):
                lacking.append(own.in_stage())
            others = [each for each in (kept, own) if each]
            if own or proof.own is None:
                going.append(f"({' AND '.join(lacking)})")
            self._is_complete = not (kept or is_delete) and proof.own is None and live == current
            nulls = [f"t.{db.quote(key.name)} IS NULL" for key in self._keys if key.nullable]
            self._keyless = " OR ".join(nulls * (proof.own is None)) or self._keyless
        stays = f"s.{ROW} IS NOT NULL" + (f" AND NOT {is_delete}" if is_delete else "")
        db.execute(
            f"INSERT INTO {self.listed.sql} ({db.names(self._keys)}, {_MATCH}, {ROW}) "
            f"SELECT {db.names(self._keys, 't.')}, CASE WHEN {stays} THEN s.{ROW} END, "
            f"row_number() OVER () FROM {self._table} {'LEFT ' * bool(proof)}JOIN {stage.sql} AS s "
            f"ON {stage.on} WHERE {current} AND "
            f"({live} AND ({' OR '.join(going) or '1 = 0'}) OR {stays} AND ({unequal}))"
        )
        self.listed.filled()
        ((rows, changed),) = db.rows(f"SELECT count(*), count({_MATCH}) FROM {self.listed.sql}")
        self.changed, self.gone = int(changed), int(rows) - int(changed)
        for each in others:
            each.drop()

    def _staged(self, batches: Iterable[pa.RecordBatch]) -> Stage | None:
        """Keys that the table's columns cannot hold are in none of its rows."""
        db, found, rows = self._db, None, 0
        for batch in batches:
            arrays = self._stage.plan.converted(batch)
            wrong = pa.array(list(misfits(db, self._keys, arrays)), pa.int64())
            fits = pc.invert(pc.is_in(pa.arange(0, batch.num_rows), wrong))
            if not fits.true_count:
                continue
            found = found or self._like(self._keys)
            arrays = [*(a.filter(fits) for a in arrays), pa.arange(rows, rows + fits.true_count)]
            columns, rows = [*self._keys, _NUMBERS[1]], rows + fits.true_count
            with db.timed(f"LOAD {found.sql}"):
                db.send_all(found.sql, columns, [db.encode(columns, arrays)])
        if found:
            found.filled()
        return found

    def held(self) -> int:
        """The number of the table's rows that are not deleted."""
        if self._held is None:
            self._held = self._db.count(f"{self._table} WHERE {self._rules.live}")
        return self._held

    def going(self) -> list[str]:
        """Conditions on the table for the rows that are gone. One with OR would use no index."""
        found, live = [self._among(f"s.{_MATCH} IS NULL")], self._rules.live
        return [f"{live} AND ({each})" for each in (*found, self._keyless) if each != "1 = 0"]

    def changing(self) -> str:
        """A condition on the table for the rows that differ."""
        return self._among(f"s.{_MATCH} IS NOT NULL")

    def forget_current(self, open_end: Column) -> None:
        """Takes the keys off the list that have a row in which this column is null."""
        same = f"{self._stage.on} AND s.{self._db.quote(open_end.name)} IS NULL"
        found = f"EXISTS (SELECT 1 FROM {self._stage.table.own} AS s WHERE {same})"
        self._db.execute(self._db.delete_from(self.listed.sql, found))

    def _among(self, which: str) -> str:
        db, listed = self._db, f"{self.listed.sql} AS s"
        if any(key.folds for key in self._keys):
            return f"EXISTS (SELECT 1 FROM {listed} WHERE {self._stage.on} AND {which})"
        theirs, ours = (db.names(self._keys, alias) for alias in ("t.", "s."))
        # For EXISTS, SQLite would read the whole table.
        return f"({theirs}) IN (SELECT {ours} FROM {listed} WHERE {which})"

    def to_write(self, size: int, is_indexed: bool) -> list[tuple[Stage, Merged]]:
        """Of `size` records, those that differ and those that are new.

        Without an index on the keys they come apart, so that none has to be looked up.
        """
        db, stage, (current, _, _, is_delete) = self._db, self._stage, self._rules
        columns = [*stage.plan.columns, *stage.plan.hidden]
        names, changed, new = f"{db.names(columns)}, {ROW}", self._like(columns), 0
        added = changed if is_indexed else self._like(columns)
        insert = f"({names}) SELECT {names} FROM {stage.sql} AS s WHERE"
        if self.changed:
            differing = f"s.{ROW} IN (SELECT {_MATCH} FROM {self.listed.sql})"
            db.execute(f"INSERT INTO {changed.sql} {insert} {differing}")
        if not (self._is_complete and self.held() - self.gone == size):
            keys = None if is_indexed else self._current_keys()
            known = stage.in_target(current)
            known = f"EXISTS (SELECT 1 FROM {keys.sql} AS t WHERE {stage.on})" if keys else known
            lacking = f"NOT {known}" + (f" AND NOT {is_delete}" if is_delete else "")
            new = db.execute(f"INSERT INTO {added.sql} {insert} {lacking}")
            if keys:
                keys.drop()
        changed.filled()
        if is_indexed:
            return [(changed, Merged(new, self.changed))]
        added.filled()
        return [(changed, Merged(0, self.changed)), (added, Merged(new, 0))]

    def _like(self, columns: Sequence[Column]) -> Stage:
        made = copy(self._stage)
        made.sql = self._db.create_stage(columns, self._keys)
        return made

    def _current_keys(self) -> Stage:
        found, names = self._like(self._keys), self._db.names(self._keys)
        self._db.execute(
            f"INSERT INTO {found.sql} ({names}, {ROW}) SELECT {names}, row_number() OVER () "
            f"FROM {self._table} WHERE {self._rules.current}"
        )
        found.filled()
        return found
