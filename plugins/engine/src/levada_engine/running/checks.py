"""Finds what is wrong with a job before any data moves."""

import re
from collections.abc import Iterator
from typing import Literal

import pyarrow as pa

from levada.contract import Reader
from levada.errors import JobError, LevadaError, Problem, suggest
from levada.shape import Incremental
from levada_engine.jobs.graph import REJECTS, Step, sources_of
from levada_engine.running.context import Scope
from levada_engine.running.records import with_position
from levada_engine.running.source import declared_types
from levada_toolkit.columns import POSITION, Column, batch_of, json_field, match_name
from levada_toolkit.projection import with_types
from levada_toolkit.settle import Settler
from levada_toolkit.values import zone_named


def load_kind(scope: Scope, incremental: bool) -> Literal["full", "delta", "refresh"]:
    if not incremental:
        return "full"
    return "refresh" if scope.job.request.full_refresh else "delta"


def check_reader(reader: Reader) -> None:
    if isinstance(reader.incremental, Incremental):
        from levada_engine.state.cursor import check_lookback

        check_lookback(reader.incremental)
    for name, declared in reader.types.items():
        zone_named(declared.timezone or "UTC", "types", name)
    for number, field in enumerate(reader.fields or ()):
        zone_named(field.timezone or "UTC", "fields", number)
    names = [field.name for field in reader.fields or ()]
    if twice := {name for name in names if names.count(name) > 1}:
        raise JobError(Problem(f'names "{min(twice)}" twice.', ("fields",)))


def check_components(scope: Scope, targets: bool = True) -> None:
    if problems := component_problems(scope, targets):
        raise JobError(*problems)


def component_problems(scope: Scope, targets: bool = True) -> list[Problem]:
    problems, steps = [], scope.job.steps
    for name, step in steps.items():
        if step.kind == "writer" and not targets:
            continue
        context = scope.contexts[name]
        sources = (source.component for source in sources_of(step, steps))
        context.load = load_kind(scope, any(reader.incremental for reader in sources))
        try:
            if step.kind == "reader":
                check_reader(step.component)
            # Options for single tables may cure what the step's own would be refused for.
            for component in step.variants.values() or [step.component]:
                if step.variants:
                    context.load = "full"
                component.check(context)
            if step.kind == "writer" and not step.variants and context.load != "full":
                _check_needs(step, steps)
        except JobError as error:
            problems += step.problems(error)
    return problems


def _check_needs(step: Step, steps: dict[str, Step]) -> None:
    from levada_engine.state.needs import need_of, refuse_blind, refuse_mixture, tells_deletes

    sources = {source.name: source.component for source in sources_of(step, steps)}
    new = [name for name, reader in sources.items() if reader.incremental]
    for name in new:
        need_of(name, step, step.component, steps)
        if sources[name].is_one_table and not tells_deletes(sources[name]):
            refuse_blind(step.component, name)
    for name in (name for name in sources if name not in new and sources[name].is_one_table):
        if new:
            refuse_mixture(step.component, new[0], name)


def settled(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    settler = Settler()
    added = [settler.add(batch) for batch in batches]
    settler.settle(lambda: added)
    return settler.conform(added[0])


def _declared(step: Step) -> pa.RecordBatch:
    reader = step.component
    if not reader.fields or reader.exclude or not reader.is_one_table:
        return batch_of([], 0)  # With no fields at all, any name is taken to be null.
    empty = [Column(json_field(field.name), pa.nulls(0, pa.string())) for field in reader.fields]
    return settled([with_types(settled([batch_of(empty, 0)]), declared_types(reader))[0]])


def check_fields(scope: Scope) -> None:
    """Runs the transforms on no rows, as far as the sources declare their fields."""
    known: dict[str, pa.RecordBatch] = {}
    problems = []
    for name, step in scope.job.steps.items():
        inputs = {
            str(link): known.get(link.step) if link.part != REJECTS else None
            for link in step.inputs
        }
        if step.kind == "reader":
            known[name] = _declared(step)
        elif any(batch is None for batch in inputs.values()):
            continue
        elif step.kind == "writer":
            problems += step.problems(JobError(*_unknown_keys(step, *inputs.values())))
        else:
            try:
                known[name] = settled(list(_on_no_rows(scope, step, inputs)))
            except LevadaError as error:
                problems += step.problems(
                    error if isinstance(error, JobError) else JobError(str(error))
                )
    if problems:
        raise JobError(*problems)


def _unknown_keys(step: Step, batch: pa.RecordBatch) -> Iterator[Problem]:
    names = batch.schema.names
    for key in step.component.record_keys if names else ():
        if not (match_name(key, names) or match_name(re.split(r"__|\.", key)[0], names)):
            yield Problem(f'there is no field "{key}". {suggest(key, names)}', ("keys",))


def _on_no_rows(
    scope: Scope, step: Step, inputs: dict[str, pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    given = {
        name: [with_position(batch, pa.nulls(0, pa.int64()))] for name, batch in inputs.items()
    }
    for item in step.component.apply(scope.contexts[step.name], given):
        if isinstance(item, pa.RecordBatch):
            yield item.select([name for name in item.schema.names if name != POSITION]).slice(0, 0)


def check_keys(scope: Scope, may_connect: bool) -> None:
    """A run finds this out from its records. Sources that can tell their deletes have keys."""
    from levada_engine.state.needs import mirrors, tells_deletes

    for name, step in (steps := scope.job.steps).items():
        if mirrors(step.component) and not (step.variants or step.component.record_keys):
            readers = [source.component for source in sources_of(step, steps)]
            if all(r.is_one_table and not (r.keys or tells_deletes(r)) for r in readers):
                try:
                    step.component.check_own_keys(scope.contexts[name], may_connect)
                except JobError as error:
                    raise JobError(*step.problems(error)) from None


def check_connections(scope: Scope) -> None:
    failures = []
    for name, step in scope.job.steps.items():
        try:
            with scope.contexts[name].attributing():
                step.component.connect(scope.contexts[name])
        except LevadaError as error:
            failures.append(f'step "{name}": {error}')
    if failures:
        raise LevadaError("\n".join(failures))
