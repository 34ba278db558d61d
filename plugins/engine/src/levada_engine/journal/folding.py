"""Keeps one entry for many rounds of `--follow`."""

import time
from typing import Any

from levada_engine.journal.journal import Journal
from levada_engine.report import Report

_ENTRY_SECONDS = 3600
_IDS_KEPT = 100_000  # Of folded rounds, as links and messages name them.
_STEP_COUNTS = ("read", "passed", "written", "rejected", "filtered", "deleted")


def _added(earlier: Any, later: Any) -> Any:
    """What a writer has told of its tables: counts, and lists of columns."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return {key: _added(earlier.get(key), later.get(key)) for key in earlier | later}
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + [each for each in later if each not in earlier]
    if type(earlier) is type(later) is int:
        return earlier + later
    return earlier if later is None else later


def summed(earlier: Report, later: Report) -> Report:
    """The later one, with the counts of both."""
    total = Report.from_dict(later.to_dict())
    steps = {step.name: step for step in earlier.steps}
    for step in (step for step in total.steps if step.name in steps):
        before = steps[step.name]
        for name in _STEP_COUNTS:
            setattr(step, name, getattr(step, name) + getattr(before, name))
        step.tables = {name: n + before.tables.get(name, 0) for name, n in step.tables.items()}
        if tables := _added(before.details.get("tables"), step.details.get("tables")):
            step.details = step.details | {"tables": tables}
        step.outcome = step.outcome if step.touched else before.outcome
    total.add_up()
    total.seconds = round(earlier.seconds + later.seconds, 3)
    total.notes = list(dict.fromkeys(earlier.notes + later.notes))[-20:]
    total.warnings = list(dict.fromkeys(earlier.warnings + later.warnings))[-20:]
    total.details = later.details | {"rounds": earlier.details.get("rounds", 1) + 1}
    return total


class FoldingJournal(Journal):
    def fold(self, earlier: str, later: Report) -> None:
        """The later round takes the place of the earlier, unless either needs looking at."""
        if earlier == later.run or not (found := self.find(earlier)):
            return
        before = Report.from_dict(found["report"])
        is_alike = (before.status, before.error) == (later.status, later.error)
        has_left = any(step.touched for step in before.steps + later.steps) and later.error
        is_recent = time.time() - found["started"] < _ENTRY_SECONDS
        if not (is_alike and is_recent) or has_left or before.rejected or later.rejected:
            return
        self.save(summed(before, later))
        with self._transaction() as db:
            db.execute("UPDATE runs SET started = ? WHERE id = ?", (found["started"], later.run))
            db.execute("DELETE FROM attempts WHERE run = ?", (earlier,))
            db.execute("DELETE FROM runs WHERE id = ?", (earlier,))
            row = db.execute("INSERT INTO folded VALUES (?, ?)", (earlier, found["started"]))
            db.execute("DELETE FROM folded WHERE rowid <= ? - ?", (row.lastrowid, _IDS_KEPT))
