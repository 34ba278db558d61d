"""Makes a run's stored request whole again. The journal has its secrets only as masks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import evolve

from levada.secrets import MASK
from levada_engine import Request
from levada_monitor.jobs.prompts import Question, about_variables
from levada_monitor.masking import with_texts


def why_not_repeatable(run: dict[str, Any]) -> str | None:
    steps = run["report"]["steps"]
    if run["parent"]:
        return "A task is resumed or run again with its workflow."
    if any(step["component"] == "memory" or step["where"] == "-" for step in steps):
        return "Its records came from, or went to, the program that started it."
    return None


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
        request, variables = self._filled(form, [])
        given = {q.subject: form.get(q.name, "") for q in self.questions if q.kind == "env"}
        return request, variables | {name: value for name, value in given.items() if value}

    def _filled(
        self, form: Mapping[str, str], asked: list[Question]
    ) -> tuple[Request, dict[str, str]]:
        """Adds a question to `asked` for each mask, and puts its answer in its place."""
        variables: dict[str, str] = {}

        def unmasked(name: str, text: str, by_variable: bool = True) -> str:
            filled, *rest = text.split(MASK)
            for piece in rest:
                variable = f"LEVADA_SECRET_{len(variables) + 1}"
                label = f"{name} ({len(variables) + 1})" if variables else name
                hint = "" if text == MASK else f"The hidden part of {text}"
                asked.append(Question("masked", name, label, hint, secret=True, required=True))
                variables[variable] = form.get(asked[-1].name, "")
                filled += (f"${{env:{variable}}}" if by_variable else variables[variable]) + piece
            return filled

        request = self.request
        params = with_texts(request.params, lambda name, text: unmasked(name, text, False))
        job = request.job and {  # A copy's name repeats its URLs, and is masked in any case.
            key: value if key == "name" else with_texts(value, unmasked, key)
            for key, value in request.job.items()
        }
        bind = with_texts(request.bind, unmasked)
        return evolve(request, params=params, job=job, bind=bind), variables
