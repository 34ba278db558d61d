"""Rows that a table takes, and that its triggers delete again."""

from collections.abc import Callable
from functools import partial

from levada_sql.database import Lost, Name, Table
from levada_sql.load.session import Step


def watch(step: Step, name: Name, table: Table) -> Lost | None:
    """Just before rows are written."""
    if not table.reaps or step.context.dry_run:
        return None
    if table.reaps_late:
        step.session.deferred[name] = partial(_watch_deferred, step, name, table)
    return step.session.db.watch(table)


def _watch_deferred(step: Step, name: Name, table: Table) -> Callable[[], None]:
    lost = step.session.db.watch(table)

    def count() -> None:
        if not (gone := min(lost(0), step.written - step.committed)):
            return
        step.written, step.collapsed = step.written - gone, step.collapsed + gone
        if totals := step.details.get("tables", {}).get(str(name)):
            totals["updated"] -= max(gone - totals["inserted"], 0)
            totals["inserted"] = max(totals["inserted"] - gone, 0)
        step.session.filled[name] = None
        step.context.warn(
            f"{name}: a deferred trigger dropped {gone:,} rows, or sent them elsewhere. "
            "They count as filtered."
        )

    return count
