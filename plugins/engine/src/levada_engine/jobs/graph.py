"""The steps of a mapping and how they are joined."""

from collections import Counter
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from attrs import Factory, define, evolve

from levada.errors import JobError, Problem, suggest
from levada_engine.jobs.document import located
from levada_engine.jobs.formats import VERBS
from levada_toolkit.options import build

REJECTS = "rejects"
MAX_CHAIN = 100


class Link(NamedTuple):
    """A step's output, or a `part` of it: one of its tables, or its rejects."""

    step: str
    part: str | None = None

    def __str__(self) -> str:
        return f"{self.step}.{self.part}" if self.part else self.step


@define
class Step:
    name: str
    kind: str
    component_name: str
    raw: dict[str, Any]  # As written, for the lines in messages.
    component: Any = None
    variants: dict[str, Any] = Factory(dict)  # A writer with the options of single tables.
    sources: list[Link] = Factory(list)
    others: list[Link] = Factory(list)
    uses: set[str] = Factory(set)  # Parameters, but for those that stand for a date or a variable.

    @property
    def inputs(self) -> list[Link]:
        return self.sources + self.others

    def problems(self, error: JobError) -> list[Problem]:
        return located(error.problems, self.raw, f'step "{self.name}"')


def name_steps(raw_steps: list[Any], problems: list[Problem]) -> dict[str, Step]:
    """A step without a name takes its component's, with a number if that is taken."""
    steps: dict[str, Step] = {}
    blocks = [raw if isinstance(raw, dict) else {"": raw} for raw in raw_steps]
    chosen = Counter(str(block["name"]) for block in blocks if "name" in block)
    for number, block in enumerate(blocks, 1):
        verbs = [verb for verb in VERBS if verb in block]
        if len(verbs) != 1 or not isinstance(block[verbs[0]], str):
            hints = (suggest(str(key), VERBS) for key in block if not verbs)
            hint = next((f" {hint}" for hint in hints if hint.endswith("?")), "")
            message = f"needs exactly one of `read`, `transform` and `write`, with a name.{hint}"
            problems += located([Problem(message)], block, f"step {number}")
            continue
        component = str(block[verbs[0]])
        name, suffix = str(block.get("name", component)), 1
        if "name" in block and name in steps:
            problems += located([Problem(f'"{name}" names two steps.', ("name",))], block)
        while name in steps or ("name" not in block and name in chosen):
            suffix += 1
            name = f"{component}_{suffix}"
        steps[name] = Step(name, VERBS[verbs[0]], component, block)
    return steps


def _link(name: str, steps: Mapping[str, Step]) -> Link:
    step, _, part = name.partition(".")
    link = Link(name) if name in steps else Link(step, part or None)
    if link.step not in steps:
        raise JobError(Problem(f'there is no step "{step}". {suggest(step, steps)}', ("from",)))
    if steps[link.step].kind == "writer" and link.part != REJECTS:
        raise JobError(
            Problem(f'"{link.step}" is a target, and passes on only its rejects.', ("from",))
        )
    return link


def _join(step: Step, above: Step | None, steps: Mapping[str, Step]) -> None:
    if step.kind == "reader":
        if "from" in step.raw:
            raise JobError(Problem("a step that reads takes no `from`.", ("from",)))
        return
    if "from" in step.raw:
        step.sources = [_link(name, steps) for name in build(list[str], step.raw["from"])]
    elif above:  # Targets in a row all get the same records.
        step.sources = list(above.sources) if above.kind == "writer" else [Link(above.name)]
    if not step.sources:
        raise JobError("has nothing to read from. Put a `read` step above it, or give `from`.")
    if step.component is None:
        return
    if step.kind == "transform":
        step.others = [_link(name, steps) for name in step.component.other_inputs()]
    if len(step.sources) > 1 and not (step.kind == "transform" and step.component.joins):
        raise JobError(Problem("takes one step. Join several with a `union` first.", ("from",)))
    if len(set(step.sources)) < len(step.sources):
        raise JobError(Problem("names a step twice.", ("from",)))


def connect(steps: dict[str, Step], problems: list[Problem], needs_target: bool) -> dict[str, Step]:
    """The steps with their links, each after those that it reads from."""
    listed, sound = list(steps.values()), not problems
    for above, step in zip([None, *listed], listed, strict=False):
        try:
            _join(step, above, steps)
        except JobError as error:
            problems += step.problems(error)
            sound = False
    feeds, depths = {s.name: [link.step for link in s.inputs] for s in listed}, dict[str, int]()
    try:
        for name in TopologicalSorter(feeds).static_order():
            depths[name] = 1 + max(map(depths.__getitem__, feeds[name]), default=0)
            if depths[name] > MAX_CHAIN:
                message = f"ends a chain of more than {MAX_CHAIN} steps. Split the job."
                raise JobError(*problems, *steps[name].problems(JobError(message)))
    except CycleError as error:
        cycle = error.args[1]
        problems += steps[cycle[0]].problems(JobError(f"is in a cycle: {' -> '.join(cycle)}."))
        return steps
    used = {link.step for step in listed for link in step.inputs}
    for step in listed if sound and needs_target else ():
        if step.kind != "writer" and step.name not in used:
            problems += step.problems(JobError("nothing uses its records. Add a `write` step."))
    return {step.name: step for last in listed for step in upstream(last, steps)}


def built_steps(steps: Mapping[str, Step]) -> dict[str, Step]:
    """Those whose options are in order, without their links to the others."""
    built = {name: step for name, step in steps.items() if step.component is not None}

    def kept(links: list[Link]) -> list[Link]:
        return [link for link in links if link.step in built]

    return {n: evolve(s, sources=kept(s.sources), others=kept(s.others)) for n, s in built.items()}


def feeders(step: Step, steps: Mapping[str, Step]) -> list[Step]:
    """It and the steps whose records reach it, other than by being looked up or rejected."""
    feeding = {step.name}
    for each in reversed(list(upstream(step, steps))):
        if each.name in feeding:
            feeding.update(link.step for link in each.sources if link.part != REJECTS)
    return [each for each in steps.values() if each.name in feeding]


def sources_of(step: Step, steps: Mapping[str, Step]) -> list[Step]:
    return [each for each in feeders(step, steps) if each.kind == "reader"]


def upstream(step: Step, steps: Mapping[str, Step]) -> Iterator[Step]:
    """The steps that feed a step, sources first, and then the step itself."""
    seen: set[str] = set()

    def visit(current: Step) -> Iterator[Step]:
        seen.add(current.name)
        for link in current.inputs:
            if link.step not in seen:
                yield from visit(steps[link.step])
        yield current

    return visit(step)
