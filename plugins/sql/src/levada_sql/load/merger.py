"""Moves rows from a stage into the target, and counts what the server confirms."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from levada_sql.database import (
    ROW,
    Column,
    Database,
    DatabaseError,
    Lost,
    Merge,
    Name,
    Refuse,
    Refused,
)
from levada_sql.load import parking
from levada_sql.load.stage import Stage

MANY = 32  # Rows, past which a refusal is worth a search by whole sets.
_ROUNDS, _MOST_REFUSED = 5, 1000  # So that rows that will never fit do not take long.
_PASSED_OVER = "the server passed over it, as it does where a policy forbids the change"


def apply_or_bisect(
    db: Database, apply: Callable[[int, int], object], start: int, stop: int, refuse: Refuse
) -> None:
    """Apply a range of rows. If some are refused, halve it until they stand alone."""
    try:
        with db.attempt():
            apply(start, stop)
        return
    except Refused as error:
        if stop - start == 1:
            refuse({start: error.reason})
            return
    middle = (start + stop) // 2
    apply_or_bisect(db, apply, start, middle, refuse)
    apply_or_bisect(db, apply, middle, stop, refuse)


class Merged(NamedTuple):
    inserted: int
    updated: int  # Also the rows that are there, and have nothing to change.

    def without(self, lost: Lost | None, changing: Callable[[], Sequence[Column]]) -> "Merged":
        """The rows that triggers have deleted again."""
        if not lost:
            return self
        gone = lost(self.inserted + (self.updated if self.updated and changing() else 0))
        return Merged(max(self.inserted - gone, 0), self.updated - max(gone - self.inserted, 0))


class Merger:
    def __init__(
        self, db: Database, stage: Stage, changing: Sequence[Column] | None, refuse: Refuse
    ) -> None:
        """Unless None, `changing` is set where a key exists."""
        self._db, self._stage, self._changing, self._refuse = db, stage, changing, refuse
        absence, keys = stage.plan.absence, () if changing is None else stage.matched
        absent = {column.name: absence.condition(column) for column in absence.columns}
        columns = stage.plan.columns
        self._merge = Merge(stage.table, stage.sql, columns, keys, changing or (), absent=absent)
        self._inserted = self._updated = 0
        self._but = ""  # Ends a condition on the stage, to leave out some rows.

    def run(self, name: Name, rows: range, size: int) -> Merged:
        """The stage has `size` of these rows."""
        db, refused = self._db, dict[int, str]()

        def refuse(reasons: Mapping[int, str]) -> None:
            refused.update(reasons)
            self._refuse(reasons)

        if (inserted := db.merge(self._merge._replace(rows=size), refuse)) is not None:
            return Merged(inserted, size - len(refused) - inserted)
        if merged := self._at_once(size):
            return merged
        contested, watched = parking.contested(db, name, self._stage, self._changing or ())
        if watched:
            more, plainly = parking.why_not_swapped(db, self._stage, watched), self._refuse
            self._refuse = lambda reasons: plainly(
                {
                    row: why.rstrip(".") + more[row] if row in more else why
                    for row, why in reasons.items()
                }
            )
        return self._with_swaps(contested, rows, size) or self.sift(rows)

    def _at_once(self, size: int) -> Merged | None:
        with suppress(Refused), self._db.attempt():
            self._apply("1 = 1", size)
            return Merged(self._inserted, self._updated)
        return None

    def _with_swaps(self, contested: Sequence[Column], rows: range, size: int) -> Merged | None:
        """Rows give up their unique values first, so that they can trade them."""
        db, stage, refused = self._db, self._stage, dict[int, str]()

        def note(reasons: Mapping[int, str]) -> None:
            refused.update(reasons)
            if len(refused) > _MOST_REFUSED:
                raise Refused(db.address, "")

        # A row that is refused must have its value back, for which another may then be refused.
        for _ in range(_ROUNDS if contested else 0):
            trial, before = Merger(db, stage, self._changing, note), len(refused)
            trial._but = f" AND s.{ROW} NOT IN ({', '.join(map(str, refused))})" * bool(refused)
            with suppress(Refused), db.attempt():
                if not parking.park(db, stage, contested, stage.on + trial._but):
                    return None
                merged = trial._at_once(size - before) or trial.sift(rows)
                if len(refused) > before:
                    raise Refused(db.address, "")
            if len(refused) > _MOST_REFUSED:
                break
            if len(refused) == before:
                self._refuse(refused)
                return merged
        return None

    def sift(self, rows: range) -> Merged:
        """Where the table is known to refuse some."""
        db, stage = self._db, self._stage
        db.before_ranges(stage.sql)
        if db.can_sift(stage.table):
            present = self._present("1 = 1") if self._changing == [] else 0
            counts = db.sift(self._statements, rows, self._refuse)
            updated = counts.pop(0) if self._changing else present
            return Merged(sum(counts), updated)
        if self._changing is None and len(rows) > MANY and not stage.table.triggers:
            with suppress(DatabaseError), db.attempt():  # One who may only insert cannot look.
                stage.refuse_taken(self._refuse)
        apply_or_bisect(db, self._apply_range, rows.start, rows.stop, self._refuse)
        return Merged(self._inserted, self._updated)

    def _present(self, within: str) -> int:
        return self._db.count(
            f"{self._stage.sql} AS s WHERE {within} AND {self._stage.in_target()}"
        )

    def _apply_range(self, start: int, stop: int) -> None:
        within = f"s.{ROW} >= {start} AND s.{ROW} < {stop}"
        self._apply(within, self._db.count(f"{self._stage.sql} AS s WHERE {within}{self._but}"))

    def _apply(self, within: str, size: int) -> None:
        db, table, inserts = self._db, self._stage.table, self._statements(within)
        updated = db.execute(inserts.pop(0)) if self._changing else 0
        if self._changing == [] and table.triggers:
            updated = self._present(within)
        # MySQL would miss a required column even with no row to insert.
        inserted = sum(map(db.execute, inserts)) if updated < size else 0
        if self._changing == [] and not table.triggers:
            updated = size - inserted
        # Trying again also mends a key that another session added between the two statements.
        if updated + inserted < size and (table.policies or not table.triggers):
            raise Refused(db.address, _PASSED_OVER)
        self._inserted += inserted
        self._updated += updated

    def _statements(self, within: str) -> list[str]:
        """An UPDATE if there is anything to change, and then the INSERTs."""
        stage, within = self._stage, within + self._but
        update = (
            [self._db.update_from(self._merge, f"{stage.on} AND {within}")]
            if self._changing
            else []
        )
        new = "" if self._changing is None else f" AND NOT {stage.in_target()}"
        return update + [f"{each}{within}{new} ORDER BY s.{ROW}" for each in self._inserts]

    @cached_property
    def _inserts(self) -> list[str]:
        """One for each set of defaults that records need, as it may not name those columns."""
        db, (table, stage, columns, *_), found = self._db, self._merge, []
        absent = self._merge.absent
        tests = {c.name: absent[c.name] for c in columns if c.defaulted and c.name in absent}
        flags = ", ".join(f"CASE WHEN {test} THEN 1 ELSE 0 END" for test in tests.values())
        for pattern in db.rows(f"SELECT DISTINCT {flags} FROM {stage} AS s") if tests else [()]:
            lacking = {name for name, flag in zip(tests, pattern, strict=True) if int(flag)}
            alike = "".join(f"{'NOT ' * (n not in lacking)}({t}) AND " for n, t in tests.items())
            named = [column for column in columns if column.name not in lacking]
            insert = db.insert_verb.format(table=table.sql, names=db.names(named))
            found.append(f"{insert} SELECT {db.names(named, 's.')} FROM {stage} AS s WHERE {alike}")
        return found
