"""Moves rows from a temporary table into the target, by whole sets."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from levada_sql.database import ROW, Column, Database, Merge, Refuse, Refused, Table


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
            refuse(start, error.reason)
            return
    middle = (start + stop) // 2
    apply_or_bisect(db, apply, start, middle, refuse)
    apply_or_bisect(db, apply, middle, stop, refuse)


class Stage:
    """A temporary table whose rows meet the target's on the `matched` columns."""

    def __init__(
        self, db: Database, table: Table, columns: Sequence[Column], matched: Sequence[Column]
    ) -> None:
        self._db, self._table, self._columns, self._matched = db, table, columns, matched
        self.sql = db.create_stage(columns, matched)
        self._on = " AND ".join(f"t.{name} = s.{name}" for name in self._quoted())

    def _quoted(self) -> list[str]:
        return [self._db.quote(column.name) for column in self._matched]

    def filled(self) -> None:
        self._db.staged(self.sql, self._matched)

    def drop(self) -> None:
        self._db.later(f"{self._db.drop_stage} {self.sql}")

    def _ranked(self, last: bool) -> str:
        """To be followed by a test of each row's place among those with its key."""
        keys, order = self._db.names(self._matched), f"{ROW} DESC" if last else ROW
        place = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order}) AS _levada_place"
        return f"(SELECT s.*, {place} FROM {self.sql} AS s) AS r WHERE _levada_place"

    def repeats(self) -> list[int]:
        found = self._db.rows(f"SELECT {ROW} FROM {self._ranked(False)} > 1 ORDER BY 1")
        return [int(row) for (row,) in found]

    def keep_one_for_each_key(self, rows: int, last: bool) -> int:
        """Returns the number of rows left."""
        db, keys, ranked = self._db, self._db.names(self._matched), self._ranked(last)
        distinct = f"SELECT count(*) FROM (SELECT 1 AS one FROM {self.sql} GROUP BY {keys}) AS g"
        if [column.kind for column in self._matched] == ["integer"]:  # Sorts, three times as fast.
            distinct = f"SELECT count(DISTINCT {keys}) FROM {self.sql}"
        if (left := int(db.rows(distinct)[0][0])) == rows:
            return left
        kept, names = db.create_stage(self._columns, self._matched), db.names(self._columns)
        db.execute(f"INSERT INTO {kept} ({names}, {ROW}) SELECT {names}, {ROW} FROM {ranked} = 1")
        self.drop()
        self.sql = kept
        self.filled()
        return left

    def in_target(self) -> str:
        """A condition on the stage, as `s`."""
        table = f"{self._table.sql} AS t"
        if self._db.can_look_up(self._matched):
            return f"EXISTS (SELECT 1 FROM {table} WHERE {self._on})"
        return f"s.{ROW} IN (SELECT s.{ROW} FROM {self.sql} AS s JOIN {table} ON {self._on})"

    def in_stage(self, nulls: Sequence[bool] = ()) -> str:
        """A condition on the target, as `t`. `nulls` tells which columns are null on both sides."""
        pairs = list(zip_longest(self._quoted(), nulls))
        inside = [f"s.{name} IS NULL" if null else f"s.{name} = t.{name}" for name, null in pairs]
        exists = f"EXISTS (SELECT 1 FROM {self.sql} AS s WHERE {' AND '.join(inside)})"
        return " AND ".join([exists, *(f"t.{name} IS NULL" for name, null in pairs if null)])

    def partitions(self) -> list[str]:
        """Conditions for the target's rows that have the values of a staged one, null included.

        There is one for each pattern of nulls, since a join with OR compares every pair of rows.
        """
        tests = ", ".join(f"{name} IS NULL" for name in self._quoted())
        patterns = self._db.rows(f"SELECT DISTINCT {tests} FROM {self.sql}")
        return [self.in_stage([bool(int(null)) for null in pattern]) for pattern in patterns]

    def merge(self, rows: range, changing: Sequence[Column] | None, refuse: Refuse) -> int:
        """Returns the number inserted. Unless None, `changing` is set where a key exists."""
        db, table, inserted, ranged = self._db, self._table.sql, 0, False
        insert = db.insert_verb.format(table=table, names=db.names(self._columns))
        insert += f" SELECT {db.names(self._columns, 's.')} FROM {self.sql} AS s WHERE "
        absent = "" if changing is None else f" AND NOT {self.in_target()}"
        keys = () if changing is None else self._matched
        merge = Merge(self._table, self.sql, self._columns, keys, changing or ())

        def apply(start: int, stop: int) -> None:
            nonlocal inserted
            within = f"s.{ROW} >= {start} AND s.{ROW} < {stop}" if ranged else "1 = 1"
            if changing:
                update = db.update_from(merge, f"{self._on} AND {within}")
                # MySQL would miss a required column even with no row to insert.
                if db.execute(update) == db.count(f"{self.sql} AS s WHERE {within}"):
                    return
            inserted += db.execute(f"{insert}{within}{absent} ORDER BY s.{ROW}")

        if (count := db.merge(merge, refuse)) is not None:
            return count
        try:
            with db.attempt():
                apply(rows.start, rows.stop)
        except Refused:
            ranged = True
            db.before_ranges(self.sql)
            apply_or_bisect(db, apply, rows.start, rows.stop, refuse)
        return inserted
