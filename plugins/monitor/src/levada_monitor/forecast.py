"""What a run would do, as the engine's `decide` sees it before anything is written."""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve

from levada.errors import JobError
from levada.secrets import redact
from levada_engine import Request, StepReport, execute, load


class Forecast(NamedTuple):
    action: str = "new"
    why: str = ""
    run: str = ""  # The earlier run that it is about.
    targets: tuple[str, ...] = ()
    replaced: tuple[str, ...] = ()  # Those of the targets that lose what they hold.
    mirrored: tuple[str, ...] = ()  # Those that lose what the source no longer has.

    @property
    def is_possible(self) -> bool:
        return self.action not in ("wait", "refuse", "nothing")

    @property
    def gist(self) -> str:
        """What the user agrees to. A run with another gist is asked about again."""
        return f"{'continue' if self.action in ('finish', 'replay') else self.action} {self.run}"


def forecast(request: Request) -> Forecast | None:
    """None for a job that fails its check: the run says why, unless its worker knows better."""
    try:
        # Only its worker can look at the input and targets of a run that is to go on there.
        is_blind = request.resume and load(request).request.worker not in (None, "local")
        check = evolve(request, action="check", worker="local", foresee=not is_blind, skims=True)
        report = execute(check)
    except JobError:
        return None
    if any(step.where == "-" for step in report.steps):
        why = "this job uses standard input or output, so it can only run in a terminal."
        return Forecast("refuse", why)
    assumed = {"action": "replay", "run": request.run} if request.resume else {}
    decision = redact(report.details.get("decision", assumed))
    return Forecast(
        **decision,
        targets=_places(step for step in report.steps if step.kind == "writer"),
        replaced=_places(step for step in report.steps if step.overwrites),
        mirrored=_places(step for step in report.steps if step.mirrors),
    )


def _places(steps: Iterable[StepReport]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.where or step.name for step in steps))
