"""A report as it may leave the machine: with counts and causes, and no record's values."""

from collections.abc import Iterable
from typing import Any

from levada_engine.alerts.values import without_values
from levada_engine.report import COUNTS, Report

_OF_A_RUN = ("run", "job", "kind", "status", "exit_code", "error", "seconds", "now", "profile")
_OF_A_STEP = ("name", "kind", "component", "where", "outcome", "cut_short", "tables")
_OF_A_TASK = ("name", "status", "run")
_MOST_CHARACTERS = 2000


def message_of(report: Report, jobs: Iterable[Any] = ()) -> tuple[str, dict[str, Any]]:
    """The text for a person, and the report for a program."""
    report = without_values(Report.from_dict(report.to_dict()), jobs)
    lines = [f"Levada: {report.job} {report.status}.", (report.error or "")[:_MOST_CHARACTERS]]
    if report.run:
        lines += [f"Task {t['name']} failed." for t in report.tasks if t["status"] == "failed"][:20]
        lines += [step.left + "." for step in report.steps if step.outcome][:20]
        named = (name for name in COUNTS if name != "deleted" or report.deleted)
        counts = (f"{name.replace('_', ' ')} {getattr(report, name):,}" for name in named)
        lines += [f"Run {report.run}: {', '.join(counts)}."]
    else:
        lines += ["Nothing was run."]
    whole = report.to_dict()

    def chosen(data: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        return {name: data[name] for name in (*names, *COUNTS)}

    data = chosen(whole, (*_OF_A_RUN, "notes", "warnings"))
    data["steps"] = [chosen(step, _OF_A_STEP) for step in whole["steps"]]
    data["tasks"] = [chosen(task, _OF_A_TASK) for task in report.tasks]
    return "\n".join(filter(None, lines)), data
