"""A run's rejects, in the order of their source whichever step or thread refused them."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from levada_engine.journal.database import Database
from levada_engine.journal.rows import FoundReject
from levada_engine.journal.search import search_for

REJECT_FIELDS = ("step", "table", "position", "reason", "raw")
# A position is an origin and a number. Shorter origins come first, so page 9 is before page 10.
# It is spelt as in the index `rejects_in_order`.
_ORIGIN = "rtrim(position, '0123456789')"
_PLACE = (
    f"""printf('%s %4d%s%12s', "table", length({_ORIGIN}), {_ORIGIN},"""
    f" substr(position, length({_ORIGIN}) + 1))"
)
# A run's rejects in order, from the one in a row on; from the first, if that is none of them.
_START = f"coalesce((SELECT {_PLACE} FROM rejects WHERE rowid = ?2 AND run = ?1), '')"
_ONWARD = (
    f"SELECT rowid FROM rejects WHERE run = ?1 AND {_PLACE} >= {_START}"
    f" AND (rowid >= ?2 OR {_PLACE} > {_START}) ORDER BY {_PLACE}, rowid"
)
# What a task's earlier runs rejected is out of date, unless its cursor has moved past it.
_TASKS = (
    "SELECT id FROM runs WHERE parent = ?1 AND (number IN (SELECT max(number) FROM runs"
    " WHERE parent = ?1 GROUP BY coalesce(json_extract(request, '$.task'), id))"
    " OR EXISTS (SELECT 1 FROM json_each(report, '$.steps') WHERE json_extract(value, '$.is_delta')"
    " AND json_extract(value, '$.outcome') = 'committed')) ORDER BY number"
)


class Rejects(Database):
    def add_rejects(self, run: str, rejects: Iterable[Sequence[str | None]]) -> None:
        with self._transaction() as db:
            rows = ((run, *reject) for reject in rejects)
            db.executemany("INSERT INTO rejects VALUES (?, ?, ?, ?, ?, ?)", rows)

    def forget_rejects(self, run: str, steps: Iterable[str], table: str | None = None) -> None:
        for step in steps:
            where = 'run = ? AND step = ? AND "table" = coalesce(?, "table")'
            self._query(f"DELETE FROM rejects WHERE {where}", run, step, table)

    def rejects(self, run: str, step: str | None = None) -> Iterator[dict[str, Any]]:
        """A run's rejects, and then those of its tasks."""
        columns = ", ".join(f'"{name}"' for name in REJECT_FIELDS)
        statement = f"SELECT {columns} FROM rejects WHERE run = ?1 AND step = coalesce(?2, step)"
        with closing(sqlite3.connect(self.path, 30, check_same_thread=False)) as reading:
            for row in reading.execute(f"{statement} ORDER BY {_PLACE}, rowid", (run, step)):
                yield dict(zip(REJECT_FIELDS, row, strict=True))
        for task in self.tasks(run):
            yield from self.rejects(task, step)

    def tasks(self, run: str) -> list[str]:
        return [task["id"] for task in self._query(_TASKS, run)]

    def reject_after(self, run: str, row: int, count: int) -> int | None:
        """The row of the reject that comes `count` places after the one in `row`."""
        found = self._query(f"{_ONWARD} LIMIT 1 OFFSET ?3", run, row, count)
        return found[0]["rowid"] if found else None

    def search_rejects(
        self, run: str, row: int, count: int, text: str, limit: int, characters: int
    ) -> list[FoundReject]:
        """Of `count` rejects from the one in `row` on, those that hold `text` in any case.

        It gives at most `limit`, each with the first `characters` of its record.
        """
        test, patterns = search_for(text, 6)
        statement = (
            'SELECT rejects.rowid, step, "table", position, reason, substr(raw, 1, ?4) AS raw'
            f" FROM ({_ONWARD} LIMIT ?3) AS stretch CROSS JOIN rejects"
            f" ON rejects.rowid = stretch.rowid WHERE {test} LIMIT ?5"
        )
        return self._query(statement, run, row, count, characters, limit, *patterns)
