"""A temporary table for a load's rows, in which they are compared by whole sets."""

from collections.abc import Sequence
from itertools import zip_longest

from levada_sql.database import ROW, Column, Database, Merge, Refuse, Table
from levada_sql.load.plan import Plan


class Stage:
    """A temporary table whose rows meet the target's on the `matched` columns."""

    def __init__(self, db: Database, table: Table, plan: Plan, matched: Sequence[Column]) -> None:
        self._db, self.table, self.plan, self.matched = db, table, plan, matched
        self._columns = [*plan.columns, *plan.hidden]
        self.sql = db.create_stage(self._columns, matched)
        self.on = " AND ".join(map(self._equal, matched))
        self._partition = ", ".join(db.sort_key(c, self._exact(c, "")) for c in matched)
        self.in_order = f"OVER (PARTITION BY {self._partition} ORDER BY {ROW})"  # Key by key.
        self.keys = ", ".join(self._exact(column, "") for column in matched)

    def _exact(self, column: Column, alias: str) -> str:
        """Keys that differ stay apart, whatever a collation makes of them."""
        name = alias + self._db.quote(column.name)
        return (self._db.snapshot.bytewise or "{}").format(name) if column.folds else name

    def _equal(self, column: Column) -> str:
        name = self._db.quote(column.name)
        exactly = f" AND {self._exact(column, 't.')} = {self._exact(column, 's.')}"
        return f"t.{name} = s.{name}" + exactly * column.folds  # Only the first can use an index.

    def _quoted(self) -> list[str]:
        return [self._db.quote(column.name) for column in self.matched]

    def filled(self) -> None:
        self._db.staged(self.sql, self.matched)

    def drop(self) -> None:
        self._db.later(f"{self._db.drop_stage} {self.sql}")

    def _ranked(self, last: bool, within: str = "1 = 1") -> str:
        """To be followed by a test of each row's place among those with its key."""
        keys, order = self._partition, f"{ROW} DESC" if last else ROW
        place = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order}) AS _levada_place"
        return f"(SELECT s.*, {place} FROM {self.sql} AS s WHERE {within}) AS r WHERE _levada_place"

    def repeats(self) -> list[int]:
        found = self._db.rows(f"SELECT {ROW} FROM {self._ranked(False)} > 1 ORDER BY 1")
        return [int(row) for (row,) in found]

    def keep_one_for_each_key(self, rows: int, last: bool, refuse: Refuse) -> int:
        """Returns the number of rows left."""
        db, keys = self._db, self.keys
        distinct = f"SELECT count(*) FROM (SELECT 1 AS one FROM {self.sql} GROUP BY {keys}) AS g"
        if [column.kind for column in self.matched] == ["integer"]:  # Sorts, three times as fast.
            distinct = f"SELECT count(DISTINCT {keys}) FROM {self.sql}"
        if (left := int(db.rows(distinct)[0][0])) == rows:
            return left
        for spelling in self.plan.spellings:
            self._refuse_respelt(spelling.name, refuse)
        kept = self._copy(f"{self._ranked(last)} = 1")
        if last and self.plan.absence.columns:
            self._move_to(self._copy(f"{self._ranked(last)} > 1"))
            self._complete(kept)
        self._move_to(kept)
        return left

    def _copy(self, rows: str) -> str:
        db, names = self._db, f"{self._db.names(self._columns)}, {ROW}"
        stage = db.create_stage(self._columns, self.matched)
        db.execute(f"INSERT INTO {stage} ({names}) SELECT {names} FROM {rows}")
        db.staged(stage, self.matched)
        return stage

    def _move_to(self, stage: str) -> None:
        self.drop()
        self.sql = stage

    def _refuse_respelt(self, spelling: str, refuse: Refuse) -> None:
        first = f"first_value({spelling}) {self.in_order}"
        found = self._db.rows(
            f"SELECT * FROM (SELECT {ROW}, {spelling} AS own, {first} AS other FROM {self.sql}) "
            "AS r WHERE own <> other ORDER BY 1"
        )
        reason = 'the key "{}" and an earlier record\'s "{}" are one key to the table'
        self._remove({int(row): reason.format(*texts) for row, *texts in found}, refuse)

    def refuse_taken(self, refuse: Refuse) -> None:
        """The rows with a unique value that the table has, all at once."""
        primary = frozenset(column.name for column in self.table.primary)
        for unique in filter(None, dict.fromkeys([primary, *self.table.uniques])):
            columns = [column for column in self.plan.columns if column.name in unique]
            if len(columns) == len(unique) and self._db.can_look_up(columns):
                same = " AND ".join(map(self._equal, columns))
                taken = f"EXISTS (SELECT 1 FROM {self.table.own} AS t WHERE {same})"
                found = self._db.rows(f"SELECT {ROW} FROM {self.sql} AS s WHERE {taken} ORDER BY 1")
                reason = f"the table already has this unique ({self._db.names(columns)})"
                self._remove({int(row): reason for (row,) in found}, refuse)

    def _remove(self, reasons: dict[int, str], refuse: Refuse) -> None:
        refuse(reasons)
        rows = list(map(str, reasons))
        for start in range(0, len(rows), 1000):
            listed = ", ".join(rows[start : start + 1000])
            self._db.execute(f"DELETE FROM {self.sql} WHERE {ROW} IN ({listed})")

    def _complete(self, kept: str) -> None:
        """What a key's last record lacks is taken from the latest of these that has it."""
        db, absence = self._db, self.plan.absence
        for column in absence.columns:
            word, bit = absence.bit(column)
            latest = f"{self._ranked(True, f'NOT ({absence.condition(column)})')} = 1"
            given = f"(SELECT {db.names([*self.matched, column])} FROM {latest})"
            lacking = f"{self.on} AND {absence.condition(column, 't.')}"
            merge = Merge(Table(kept, ()), given, (), self.matched, [column])
            cleared = {word.name: f"t.{word.name} - {bit}"}
            db.execute(db.update_from(merge._replace(also=cleared), lacking))

    def in_target(self, among: str = "") -> str:
        """A condition on the stage, as `s`. `among` is one on the target's rows."""
        table, on = f"{self.table.own} AS t", " AND ".join(filter(None, [self.on, among]))
        if self._db.can_look_up(self.matched):
            return f"EXISTS (SELECT 1 FROM {table} WHERE {on})"
        return f"s.{ROW} IN (SELECT s.{ROW} FROM {self.sql} AS s JOIN {table} ON {on})"

    def in_stage(self, nulls: Sequence[bool] = ()) -> str:
        """A condition on the target, as `t`. `nulls` tells which columns are null on both sides."""
        pairs = list(zip_longest(self._quoted(), nulls))
        inside = [
            f"s.{name} IS NULL" if null else self._equal(column)
            for column, (name, null) in zip(self.matched, pairs, strict=True)
        ]
        exists = f"EXISTS (SELECT 1 FROM {self.sql} AS s WHERE {' AND '.join(inside)})"
        return " AND ".join([exists, *(f"t.{name} IS NULL" for name, null in pairs if null)])

    def partitions(self) -> list[str]:
        """Conditions for the target's rows that have the values of a staged one, null included.

        There is one for each pattern of nulls, since a join with OR compares every pair of rows.
        """
        tests = ", ".join(f"{name} IS NULL" for name in self._quoted())
        patterns = self._db.rows(f"SELECT DISTINCT {tests} FROM {self.sql}")
        return [self.in_stage([bool(int(null)) for null in pattern]) for pattern in patterns]
