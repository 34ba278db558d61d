"""Makes a run's stored request whole again. The journal has its secrets only as masks."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from attrs import evolve

from levada.secrets import MASK
from levada_engine import Facts, Journal, LastRun, Report, Request, Run, decide
from levada_monitor.forecast import Forecast
from levada_monitor.jobs.prompts import Question, about_variables
from levada_monitor.masking import with_texts
from levada_toolkit.values import scheme_of

_RUNS_COMPARED = 20


def why_not_repeatable(run: dict[str, Any]) -> str | None:
    steps = run["report"]["steps"]
    if run["kind"] == "check":
        return "Nothing ran. Put the job right, and run it."
    if run["parent"]:
        return "A task is resumed or run again with its workflow."
    if any(step["component"] == "memory" or step["where"] == "-" for step in steps):
        return "Its records came from, or went to, the program that started it."
    return None


def successor(journal: Journal, run: dict[str, Any]) -> str:
    """The later run that has done this one's work, also after an edit or from another upload.

    Or, whatever its parameters, one that has filled a target which this one would replace.
    """

    def work(run: Mapping[str, Any]) -> tuple[set[str], object]:
        report, request = Report.from_dict(run["report"]), run["request"]
        targets = {step.where for step in report.steps if step.kind == "writer"}
        return targets, (report.params, report.profile, report.dry_run, request["now"])

    steps = () if run["request"]["dry_run"] else Report.from_dict(run["report"]).steps
    due = {s.where for s in steps if s.overwrites and s.outcome != "committed"}
    due = {where for where in due if MASK not in where}  # It may stand for another place.

    def supersedes(other: Mapping[str, Any]) -> bool:
        is_real = not other["request"]["dry_run"]
        return work(other) == work(run) or (is_real and bool(work(other)[0] & due))

    later = journal.runs(_RUNS_COMPARED, job=run["job"], status="succeeded")
    alike = (journal.run(each["id"]) for each in later if each["number"] > run["number"])
    same = journal.superseded_by(cast(Run, run))
    return same or next((each["id"] for each in alike if supersedes(each)), "")


def resumption(journal: Journal, run: dict[str, Any]) -> Forecast:
    """As far as the journal tells, without the job's secrets."""
    newer = successor(journal, run) if run["status"] != "succeeded" else ""
    action, why = decide(Facts("resume", LastRun(run["id"], "unfinished", superseded_by=newer)))
    return Forecast(action, why if newer else "", newer or run["id"])


class Repetition:
    def __init__(self, run: dict[str, Any], resume: bool) -> None:
        origin = dict(run["request"]["origin"])
        self.folder = Path(origin.pop("folder"))
        file = origin["file"] and str(self.folder / origin["file"])
        self.request = evolve(
            Request(**origin), file=file, resume=resume, run=run["id"] if resume else None
        )
        self.questions = about_variables(self.request, [])
        self._filled({}, self.questions)

    def answered(self, form: Mapping[str, str]) -> tuple[Request, dict[str, str]]:
        """The request with the answers in it, and the variables for its process."""
        given = {q.subject: form.get(q.name, "") for q in self.questions if q.kind == "env"}
        return self._filled(form, []), {name: value for name, value in given.items() if value}

    def _filled(self, form: Mapping[str, str], asked: list[Question]) -> Request:
        """Adds a question to `asked` for each mask, and puts its answer in its place.

        Written out as it was, or the engine would take the call for another job's.
        """
        numbers = count(1)

        def unmasked(name: str, text: str, is_job_text: bool = True) -> str:
            filled, *rest = text.split(MASK)
            for piece in rest:
                label = name if (number := next(numbers)) == 1 else f"{name} ({number})"
                hint = "" if text == MASK else f"The hidden part of {text}"
                asked.append(Question("masked", name, label, hint, secret=True, required=True))
                answer = form.get(asked[-1].name, "")
                if is_job_text:
                    answer = quote(answer, safe="") if scheme_of(filled) else answer
                    answer = answer.replace("${", "$${").replace("(%", "(%%")
                filled += answer + piece
            return filled

        request = self.request
        params = with_texts(request.params, lambda name, text: unmasked(name, text, False))
        job = request.job and {  # A copy's name repeats its URLs, and is masked in any case.
            key: value if key == "name" else with_texts(value, unmasked, key)
            for key, value in request.job.items()
        }
        bind = with_texts(request.bind, unmasked)
        return evolve(request, params=params, job=job, bind=bind)
