"""Checks a workflow and every job in it, before any task runs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, cast

from attrs import Factory, define, evolve

from levada.errors import JobError, Problem, suggest
from levada.secrets import MASK, conceal, redact
from levada_engine import Report, Request, StepReport, digest, execute, load, located
from levada_toolkit.options import build
from levada_toolkit.secrets import only_these
from levada_toolkit.values import scheme_of
from levada_workflow.conditions import COUNTS, Condition
from levada_workflow.options import ForEach, Task, Workflow
from levada_workflow.parameters import Parameters, without_credentials
from levada_workflow.repeats import Call, repeats
from levada_workflow.slices import Slice, overwriting, slices_of

_ANY_DAY = "2000-01-01T00:00:00+00:00"
_NO_RESULT = {"status": "succeeded", "error": "", "run": ""} | dict.fromkeys(COUNTS, 0)
Results = Mapping[str, Mapping[str, Any]]


@define
class PlannedTask:
    name: str
    options: Task
    condition: Condition | None = None
    slices: list[Slice] = Factory(list)
    steps: list[StepReport] = Factory(list)  # As the check of its first slice found them.
    remote: bool = False

    @property
    def for_each(self) -> ForEach | None:
        return cast(ForEach | None, self.options.for_each)

    @property
    def over_files(self) -> bool:
        return self.for_each is not None and self.for_each.files is not None


class Plan:
    """Raises a JobError with all of the workflow's mistakes."""

    def __init__(self, workflow: Workflow, request: Request) -> None:
        self.request, self._workflow = request, workflow
        self.folder = Path(request.file).absolute().parent if request.file else Path.cwd()
        self.parameters = Parameters(workflow.params, workflow.timezone, request)
        self.tasks: dict[str, PlannedTask] = {}
        self.warnings: list[str] = []  # Those of the jobs' checks, which their runs repeat.
        self.own_warnings: list[str] = []
        self.uses = set(workflow.params)
        self.credentials: set[str] = set()  # The parameters that may change while the records stay.
        self.runs_alone = False  # Whether any of its jobs must.
        self._problems = list(self.parameters.problems)
        for index, options in enumerate(workflow.workflow):
            name = options.name or Path(options.run).stem
            if name in self.tasks:
                message = f'another task is called "{name}". Give each its own `name`.'
                self._problems.append(Problem(message, ("workflow", index)))
            self.tasks[name] = PlannedTask(name, options)
        self._raise()
        earlier = self.earlier = self._order()
        self._raise()
        for index, task in enumerate(self.tasks.values()):
            with self._noting("workflow", index, "when"):
                if (text := task.options.when) is not None:
                    task.condition = Condition(
                        text, self.parameters, earlier[task.name], self.tasks
                    )
            with self._noting("workflow", index, "for_each"):
                task.slices = slices_of(task.for_each, self.parameters)
            self._check_jobs(task, index)
        self.uses |= self.parameters.used
        self._check_arguments()
        self._raise()

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the call, but not with its dates or credentials."""
        request, workflow = self.request, self._workflow
        timeless = Parameters(workflow.params, workflow.timezone, evolve(request, now=_ANY_DAY))
        values = {
            n: MASK if n in self.credentials else v for n, v in sorted(timeless.values.items())
        }
        bind = without_credentials(request.bind)
        asked = [values, request.profile, bind, request.dry_run, request.full_refresh]
        with only_these(set()):  # That leaves the passwords in URLs to be masked.
            return digest(redact(asked), str(self.folder))

    def request_for(
        self, task: PlannedTask, part: Slice, results: Results | None = None
    ) -> Request:
        """Without `results`, as for a check, the earlier tasks have done nothing."""
        parameters = self.parameters
        known = {
            f"{name}.{fact}": value
            for name in (self.earlier[task.name] if task.options.params else ())
            for fact, value in (results or {}).get(name, _NO_RESULT).items()
        }
        file = build(str, parameters.here(task.options.run, part.params))
        return evolve(
            self.request,
            file=str(file if scheme_of(file) else self.folder / file),
            job=None,
            session=None,
            inherited=parameters.values | part.params,
            params=parameters.for_task(task.options.params, known | part.params),
            bind=self.request.bind.get(task.name, {}),
            now=parameters.now.isoformat(),
            foresee=False,
            resume=False,
            run=None,
            earlier=None,
        )

    @contextmanager
    def _noting(self, *path: str | int) -> Iterator[None]:
        try:
            yield
        except JobError as error:
            self._problems += error.under(*path)

    def _raise(self) -> None:
        if self._problems:
            raise JobError(*located(self._problems, load(self.request).data))

    def _order(self) -> dict[str, set[str]]:
        """The tasks that have ended by the time that each one starts."""
        after = {name: task.options.after for name, task in self.tasks.items()}
        for index, names in enumerate(after.values()):
            for name in (name for name in names if name not in after):
                message = f'there is no task "{name}". {suggest(name, after)}'
                self._problems.append(Problem(message, ("workflow", index, "after")))
        earlier: dict[str, set[str]] = {}
        try:
            for name in TopologicalSorter(after).static_order():
                direct = after.get(name, [])
                earlier[name] = set(direct).union(*(earlier[other] for other in direct))
        except CycleError as error:
            cycle = error.args[1]
            message = f"the tasks wait for each other in a cycle: {' -> '.join(cycle)}."
            self._problems.append(Problem(message, ("workflow", list(after).index(cycle[0]))))
        return earlier

    def _check_jobs(self, task: PlannedTask, index: int) -> None:
        """Checks the first slice of each job file that the task runs."""
        by_file: dict[str | None, list[Call]] = {}
        with self._noting("workflow", index):
            for part in task.slices:
                request = self.request_for(task, part)
                by_file.setdefault(request.file, []).append((part, request))
        for calls in by_file.values():
            part, request = calls[0]
            if task.over_files and request.file == part.value:  # The files are the jobs.
                task.remote = self.request.worker not in (None, "local")
                self.uses |= set(self.request.params)
                self.parameters.taken |= {(name, "") for name in self.parameters.values}
                continue
            with self._noting("workflow", index, "run"):
                report = self._check(task, request)
                task.steps = task.steps or report.steps
                self.uses |= set(report.uses)
                self.credentials |= set(report.credential_params)
                self.runs_alone |= report.runs_alone
                self.warnings += [f"{task.name}: {warning}" for warning in report.warnings]
                if task.for_each:
                    self._check_slice(task, part, report)
                    self._drop_repeats(task, calls, report)
                    self._check_targets(task, task.for_each, part, report)

    def _check(self, task: PlannedTask, request: Request) -> Report:
        loaded = load(request)
        worker = loaded.request.worker
        task.remote = worker not in (None, "local")
        if request.action in ("run", "release"):  # Naming the worker has the check made there.
            request = evolve(request, action="check", worker=worker)
        report = execute(request)
        report.uses = sorted({*report.uses, *loaded.uses})
        # A script uses up all parameters in its own way, some under other names.
        used_up = loaded.uses | (request.inherited.keys() - loaded.request.inherited.keys())
        report.placeholders += [[name, ""] for name in used_up]
        self.parameters.taken |= {(text, zone) for text, zone in report.placeholders}
        return report

    def _drop_repeats(self, task: PlannedTask, calls: list[Call], report: Report) -> None:
        """Slices that differ only in what their job ignores would each load the same records."""
        found = list(repeats(calls, report, partial(self._check, task)))
        dropped = {id(part) for _, part in found}
        task.slices = [part for part in task.slices if id(part) not in dropped]
        for first, part in found[:1]:
            self.own_warnings.append(
                f"{task.name}: {len(found):,} of {len(calls):,} slices are left out, as each would "
                f"do the same as another: {redact(part.value)} as {redact(first.value)}."
            )

    def _check_slice(self, task: PlannedTask, part: Slice, report: Report) -> None:
        options = task.options
        own = repr([options.run, options.params])
        passed = (n for n in part.params if re.search(rf"(\$\{{|\(%)\s*{re.escape(n)}\b", own))
        used = part.params.keys() & report.uses
        if not (used - options.params.keys() or list(passed)):
            why = "the task's `params` override" if used else "the job uses none of"
            raise JobError(
                f"every slice would do the same, as {why} their parameters: "
                f"{', '.join(sorted(used) or part.params)}."
            )
        # What the check took for a secret in the first slice is one in all of them.
        for name, value in part.params.items():
            if isinstance(value, str) and redact(value) == MASK:
                for other in task.slices:
                    conceal(other.params.get(name, ""))

    def _check_targets(
        self, task: PlannedTask, for_each: ForEach, part: Slice, report: Report
    ) -> None:
        """Compares two slices. The report of the run compares them all."""
        other = next((other for other in task.slices if other is not part), None)
        if task.over_files:
            folder, name = os.path.split(part.value)
            other = Slice(None, {for_each.as_: f"{folder}/another-{name}"})
        if other and any(step.overwrites for step in report.steps):
            second = self._check(task, self.request_for(task, other))
            if complaint := overwriting(for_each, [report.steps, second.steps]):
                raise JobError(complaint)

    def _check_arguments(self) -> None:
        bind: dict[str, Any] = self.request.bind
        for name in bind.keys() - self.tasks.keys():
            self._problems.append(
                Problem(
                    f'there is no task "{name}" to bind; write TASK.STEP.OPTION=VALUE. '
                    f"{suggest(name, self.tasks)}"
                )
            )
        for name in () if self._problems else self.request.params.keys() - self.uses:
            hint = suggest(name, self.uses, "They use")
            self._problems.append(Problem(f'no task uses the parameter "{name}". {hint}'))
