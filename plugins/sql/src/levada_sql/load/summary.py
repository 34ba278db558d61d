"""What a load tells the report."""

from collections import Counter

from levada_sql.database import Name
from levada_sql.load.plan import Plan
from levada_sql.load.session import Step
from levada_toolkit.deletes import DELETE


def summarise(step: Step, name: Name, plan: Plan, counts: Counter[str], first_wins: bool) -> None:
    is_log = DELETE in (column.name for column in plan.marks)  # Its keys are meant to come again.
    note = step.context.note
    totals = {
        "inserted": counts["inserted"],
        "updated": counts["written"] - counts["inserted"],
        "deleted": counts["deleted"],
        "collapsed": counts["collapsed"],
    }
    added, widened = step.altered.pop(name, ([], []))
    changes = {
        "added": [column.name for column in added + plan.added],
        "missing": plan.missing,
        "widened": widened + plan.widenings,
        "left to the database to compute": plan.computed,
        "renamed": [
            f"{field} to {column.name}"
            for field, column in plan.targets.items()
            if field.casefold() != column.name.casefold()
        ],
    }
    if step.context.dry_run:
        wording = "would insert {inserted:,}, update {updated:,} and delete {deleted:,} rows."
        note(f"{name}: {wording.format(**totals)}")
    if counts["collapsed"] and first_wins:
        note(f"{name}: {counts['collapsed']:,} left out, as the table already had the key.")
    elif counts["collapsed"] and not is_log:
        note(f"{name}: {counts['collapsed']:,} duplicates collapsed; the last one won.")
    if counts["dropped"]:
        step.context.warn(
            f"{name}: a trigger or a rule dropped {counts['dropped']:,} rows, or sent them "
            "elsewhere. They count as filtered."
        )
    for change, names in changes.items():
        if names:
            note(f"{name}: columns {change}: {', '.join(names)}.")
    columns = {f"columns_{change}": changes[change] for change in ("added", "missing")}
    columns |= {"columns_widened": changes["widened"]} if changes["widened"] else {}
    step.details.setdefault("tables", {})[str(name)] = totals | columns
