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


def why_not_repeatable(run: dict[str, Any]) -> str | None:
    steps = run["report"]["steps"]
    if run["kind"] == "check":
        return "Nothing ran. Put the job right, and run it."
    if run["parent"]:
        return "A task is resumed or run again with its workflow."
    if any(step["component"] == "memory" or step["where"] == "-" for step in steps):
        return "Its records came from, or went to, the program that started it."
    return None


def _work(run: Mapping[str, Any]) -> object:
    """Alike also after an edit, or from another upload."""
    report, request = Report.from_dict(run["report"]), run["request"]
    targets = {step.where for step in report.steps if step.kind == "writer"}
    return targets, report.params, report.profile, report.dry_run, request["now"]


def resumption(journal: Journal, run: dict[str, Any]) -> Forecast:
    """As far as the journal tells, without the job's secrets."""
    newer = ""
    if run["status"] != "succeeded":
        newer = journal.successor(cast(Run, run), lambda other: _work(other) == _work(run))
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
