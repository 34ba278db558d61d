"""A report as it may leave the machine: with counts and causes, and no record's values."""

import re
from typing import Any

from attrs import evolve

from levada_engine.report import COUNTS, Report

_REJECTED = re.compile(r"^[\d,]+ records? w(?:as|ere) rejected, and the job allows.*", re.MULTILINE)
# Where a message begins to quote: a value, a server's reply, or a key as a database spells it.
_QUOTING = re.compile(
    r'"(?P<quoted>[^"]*)"|`[^`]*`|(?<=HTTP \d{3})[\w ]*(?=:)(?P<reply>)'
    r"""|["{<]|\[(?!Errno|SSL)|(?<!\w)'|[,;] found |starts:|token,"""
    r"|\b(DETAIL|CONTEXT|Key \(|Failing row)"
)
_OF_A_RUN = ("run", "job", "kind", "status", "exit_code", "error", "seconds", "now", "profile")
_OF_A_STEP = ("name", "kind", "component", "where", "outcome", "cut_short", "tables")
_OF_A_TASK = ("name", "status", "run")
_MOST_CHARACTERS = 2000


def without_values(report: Report) -> Report:
    """Each line of its messages ends where it would quote anything but a name of the job's."""
    names = {task["name"] for task in report.tasks}
    for step in report.steps:
        names.update(step.name.split("/"), step.tables)

    def cut(line: str) -> str:
        for match in _QUOTING.finditer(line):
            if match["reply"] is not None:
                return f"{line[: match.end()]} …"
            if not (match[0].startswith("`") or match["quoted"] in names):
                return f"{line[: match.start()].rstrip()} …"
        return line

    def cleaned(text: str) -> str:
        if counts := _REJECTED.findall(text):  # The line before each gives a reject's reason.
            return "\n".join(counts)
        kept = []
        for line in text.splitlines():
            kept.append(cut(line))
            if kept[-1] != line:  # A value may go on for several lines.
                break
        return "\n".join(kept)

    return evolve(
        report,
        error=report.error and cleaned(report.error) if report.run else report.error,
        notes=list(map(cleaned, report.notes)),
        warnings=list(map(cleaned, report.warnings)),
        steps=[evolve(step, stopped=list(map(cleaned, step.stopped))) for step in report.steps],
    )


def message_of(report: Report) -> tuple[str, dict[str, Any]]:
    """The text for a person, and the report for a program."""
    report = without_values(Report.from_dict(report.to_dict()))
    lines = [f"Levada: {report.job} {report.status}.", (report.error or "")[:_MOST_CHARACTERS]]
    if report.run:
        lines += [f"Task {t['name']} failed." for t in report.tasks if t["status"] == "failed"][:20]
        lines += [step.left + "." for step in report.steps if step.outcome][:20]
        counts = (f"{name.replace('_', ' ')} {getattr(report, name):,}" for name in COUNTS)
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
