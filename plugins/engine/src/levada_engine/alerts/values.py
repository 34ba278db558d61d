"""Takes records' values out of a report's messages, and leaves their causes in."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from attrs import evolve

from levada_engine.report import Report
from levada_toolkit.text import Text

_REJECTED = re.compile(r"^[\d,]+ records? w(?:as|ere) rejected, and the job allows.*", re.MULTILINE)
# What is safe of a reject's position and reason. The rest may be a server's or a trigger's words.
_REASON = re.compile(
    r'\b(?:line|record|row) \d+(?=: )(?:: (?:column "[^"\n]*": expected .*?(?=, found)|HTTP \d{3}'
    r"|expected \d+ fields, found \d+|not a JSON object|breaks the rule (?:unique|.*)"
    r"|(?:UNIQUE|CHECK|NOT NULL|FOREIGN KEY) constraint failed|Duplicate entry"
    r'|(?:duplicate key value|new row for relation "\w+") violates \w+ constraint "\w+"))?'
)
_NAME = (
    r"(?:column|table|relation|constraint|index|schema|database|user|role|field|step|task|sheet"
    r"|host|host name|server at|server on) (?:@?(?:\"[^\"]*\"|'[^']*'))+"
)
# Where a message begins to quote: a value, a server's reply, or a key as a database spells it.
_QUOTING = re.compile(
    rf'(?P<name>(?i:\b{_NAME})|`[^`]*`)|"(?P<quoted>[^"]*)"|(?<=HTTP \d{{3}})[\w ]*(?=:)(?P<reply>)'
    r"""|["{<]|\[(?!Errno|SSL)|(?<!\w)'|[,;] found (?!\d+\.$)|,? (?:and )?starts:|, near | = """
    r"|(?<=page's token)|\btoken,|\b(DETAIL|CONTEXT|Key \(|Failing row)"
)
_TASK = r'task "[^"\n]*" failed: '
_WEB_PATH = re.compile(r"(https?://[^/\s]+)(/\S*?)(?=[:,.]?(?:\s|$))(?=(, page \d)?)")


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in [*data, *data.values()] if isinstance(data, dict) else data:
            yield from _texts_in(item)
    elif isinstance(data, Text) and data.folder:  # As a file has it: a program's may be records.
        yield data


def without_values(report: Report, jobs: Iterable[Any] = ()) -> Report:
    """Each of its messages ends where it would quote anything but a name, or a text of `jobs`."""
    names = {"", *_texts_in(list(jobs)), *(task["name"] for task in report.tasks)}
    for step in report.steps:
        names.update(step.name.split("/"), step.tables, re.split("[/?]", step.where or ""))

    def plain_path(match: re.Match[str]) -> str:
        """A record's field may have been put into it, unless it is a table's own page."""
        if match[3]:
            return match[0]
        return match[1] + "/".join(part if part in names else "…" for part in match[2].split("/"))

    def cut(line: str) -> str:
        for match in _QUOTING.finditer(line):
            if match["reply"] is not None:
                return f"{line[: match.end()]} …"
            if not (match["name"] or match["quoted"] in names):
                return f"{line[: match.start()].rstrip()} …"
        return line

    def cleaned(text: str) -> str:
        if counts := _REJECTED.search(text):
            reason = _REASON.search(text.partition("\n")[0])
            task = "".join(re.findall(f"^(?:{_TASK})+", text))
            return task + (f"The first reject is at {reason[0]}.\n" if reason else "") + counts[0]
        kept = []
        for line in _WEB_PATH.sub(plain_path, text).splitlines():
            kept.append(cut(line))
            if kept[-1] != line:  # A value may go on for several lines.
                break
        return "\n".join(kept)

    error = report.error
    if error and (report.run or report.exit_code != 2):  # A job's mistake quotes only the job.
        parts = re.split(f"\n(?={_TASK})", error) if report.tasks else [error]
        error = "\n".join(map(cleaned, parts))
    return evolve(
        report,
        error=error,
        notes=list(map(cleaned, report.notes)),
        warnings=list(map(cleaned, report.warnings)),
        steps=[evolve(step, stopped=list(map(cleaned, step.stopped))) for step in report.steps],
    )
