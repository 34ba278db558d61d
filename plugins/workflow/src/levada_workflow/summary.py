"""Adds a workflow's tasks up into its report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from levada.secrets import redact
from levada_engine import Report
from levada_workflow.conditions import COUNTS
from levada_workflow.slices import overwriting
from levada_workflow.unit import Unit

MAX_ERRORS = 10
MAX_MESSAGES = 200
_WORST_FIRST = ("running", "pending", "failed", "skipped")
Units = Mapping[str, Sequence[Unit]]


def _overwriting(units: Sequence[Unit]) -> str | None:
    committed = ([step for step in unit.steps() if step.outcome == "committed"] for unit in units)
    return overwriting(units[0].task.for_each, committed) if units else None


def result_of(units: Sequence[Unit]) -> dict[str, Any]:
    """A task as `when` sees it: it succeeded if all of its slices did."""
    statuses = {unit.status for unit in units} | ({"failed"} if _overwriting(units) else set())
    status = next((status for status in _WORST_FIRST if status in statuses), "succeeded")
    return {"status": status} | {name: sum(u.counts[name] for u in units) for name in COUNTS}


def facts_of(units: Sequence[Unit]) -> dict[str, Any]:
    """A task as `${TASK.error}` and the like see it. Of slices, the first failure speaks."""
    first = next((unit for unit in units if unit.error), units[0] if units else None)
    error = redact(first and first.error) or ""
    # A NUL marks a placeholder in parameters.
    return result_of(units) | {"error": error.replace("\0", ""), "run": (first and first.run) or ""}


def update(report: Report, tasks: Units) -> None:
    units = [unit for task in tasks.values() for unit in task]
    report.steps = [step for unit in units for step in unit.steps()]
    report.tasks = [unit.entry() for unit in units]
    report.add_up()


def conclude(report: Report, tasks: Units, stopped: bool) -> None:
    update(report, tasks)
    units = [unit for task in tasks.values() for unit in task]
    for kind in ("notes", "warnings"):
        said = (f"{u.task.name}: {text}" for u in units for text in getattr(u.report, kind, ()))
        getattr(report, kind).extend(list(dict.fromkeys(said))[:MAX_MESSAGES])
    report.notes += [f"Task {name} {_told(task)}" for name, task in tasks.items()]
    failed = [unit for unit in units if unit.status == "failed"]
    stopped = stopped and any(unit.status in ("failed", "pending") for unit in units)
    complaints = {name: _overwriting(task) for name, task in tasks.items()}
    lines = [f'task "{name}" failed: {text}' for name, text in complaints.items() if text]
    if not (failed or stopped or lines):
        report.status = "succeeded"
        return
    lines += ["the workflow was interrupted."] if stopped else []
    lines += [f'task "{unit.label}" failed: {unit.error}' for unit in failed[:MAX_ERRORS]]
    if len(failed) > MAX_ERRORS:
        lines.append(
            f"{len(failed):,} failed in all; `levada runs {report.run} --json` lists them."
        )
    if failed or stopped:
        lines.append("Run it again to finish it; `--resume` also skips the tasks that succeeded.")
    report.error = "\n".join(lines)
    report.status, report.exit_code = "failed", 130 if stopped else 1


def _told(units: Sequence[Unit]) -> str:
    result = result_of(units)
    if result["status"] == "skipped":
        return f"was skipped. {units[0].decision}"
    if all(unit.status == "pending" for unit in units) and units:
        return "did not start."
    status = "did not finish" if result["status"] == "pending" else result["status"]
    facts = [f"read {result['read']:,}", f"written {result['written']:,}"]
    if len(units) != 1 or units[0].part.params:
        statuses = Counter(unit.status for unit in units)
        facts.append(f"{statuses['succeeded']:,} of {len(units):,} slices succeeded")
    elif len(units[0].attempts) > 1:
        facts.append(f"{len(units[0].attempts)} attempts")
    return f"{status}: {', '.join(facts)}."
