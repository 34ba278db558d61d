"""Where each target table's load is logged, if it is."""

import os
from contextlib import nullcontext

from msgspec import structs

from levada.contract import Writer
from levada.errors import JobError
from levada_engine.jobs.graph import Step
from levada_engine.jobs.mapping import Job, digest
from levada_engine.jobs.selection import as_json
from levada_engine.journal import Journal
from levada_engine.report import Report
from levada_engine.resume import loads
from levada_engine.resume.holdings import LastingLoad
from levada_engine.resume.loads import Load
from levada_engine.resume.model import MIRROR, LoadName
from levada_engine.running.context import Scope
from levada_engine.running.flow import Flow
from levada_engine.running.looking import looking
from levada_engine.state.model import HEAD, head_of
from levada_engine.state.needs import mirrors
from levada_engine.state.planning import changing, own_shelf, route_of, store_shelf
from levada_engine.state.shelves import Shelf, StoreShelf
from levada_engine.state.signature import signature_of


def load_of(
    step: Step, table: str, scope: Scope, flow: Flow, in_store: bool = False, is_sure: bool = True
) -> Load:
    """Not yet opened. A delta's load is the same on any day, as its feed is.

    One whose source's account is not sure has a name of its own, and is found by its records.
    """
    job, context = scope.job, scope.contexts[step.name]
    writer: Writer = step.variants.get(table, step.component)
    origins = flow.origins(step.sources[0], table)
    is_delta = any(flow.incremental(*origin) for origin in origins)
    routes = [
        route_of(job.timeless if is_delta else job, scope, flow, o, step, table) for o in origins
    ]
    found = [signature_of(route, job, dated_target=True).digests for route in routes]
    if not is_sure:
        found = [structs.replace(each, account=scope.run) for each in found]
    dates = [] if is_delta else [each.dates for each in found]
    piped = any(route.reader.is_piped for route in routes)  # It may be other records each time.
    task = "" if is_delta else job.request.task
    selected = [[d.source, d.filters, d.server, d.account] for d in found] or [
        [str(step.sources[0])]
    ]
    twin = job.twin_number(step.name)
    audience, login = _audience(routes[0].writer if routes else writer), job.logins[step.name]
    selection = digest(selected, dates, task, twin, audience, piped and os.urandom(8).hex())
    key = digest(selection, login.digest)
    place = digest(job.name, [[d.server, d.account, d.environment] for d in found])
    name = LoadName(
        digest([each.params for each in found], dates, task, twin)[:12],
        digest([each.source for each in found])[:12],
        "" if piped else place[:12],
        selection[:12],
        digest(job.name)[:8],
        digest([each.account for each in found])[:8],
        audience,
        login,
        digest([each.source for each in found], twin, audience)[:12] if is_delta else "",
    )
    shelf: Shelf | None = None
    if writer.rerun_takes != "all" and (writer.streaming or writer.itemized) and not in_store:
        shelf = own_shelf(writer, context, table)
    in_its_place = store_shelf(scope, step, table)
    if shelf and writer.streaming:  # A user who may not write the target's state has it there.
        head = head_of(in_its_place.get(HEAD))
        shelf = None if key in (*head.loads, head.finished) else shelf
    return Load(shelf or in_its_place, key, name, scope, context)


def is_replica(writer: Writer) -> bool:
    """Whether only the engine knows what the target holds."""
    return mirrors(writer) and writer.itemized and not writer.keeps_state


def lasting_load(step: Step, table: str, scope: Scope) -> LastingLoad:
    """That of the same account, on any day and whatever is selected for it."""
    job, timeless = scope.job, scope.job.timeless.steps[step.name]
    audience = _audience(timeless.variants.get(table, timeless.component))
    sender, login = digest(job.name, step.name)[:8], job.logins[step.name]
    place = digest(sender, job.timeless.params)[:12]
    name = LoadName(MIRROR, "", place, digest(audience)[:12], sender, "", audience, login)
    key = digest(MIRROR, audience, login.digest)
    shelf, context = store_shelf(scope, step, table), scope.contexts[step.name]
    if (first := context.shared((MIRROR, shelf.name), lambda: nullcontext(table))) != table:
        raise JobError(
            f'"{first}" and "{table}" would be mirrored to one list. Put {{table}} in its address.'
        )
    return LastingLoad(shelf, key, name, scope, context)


def _audience(writer: Writer) -> dict[str, str]:
    """Digests of what tells apart the receivers at one address, such as each header."""
    selection, found = writer.selects(), dict[str, str]()
    for part, value in as_json(selection.filters).items() if selection else ():
        is_pairs = isinstance(value, list) and all(isinstance(p, list) and p for p in value)
        for name, *rest in value if is_pairs else [["", value]]:
            found[digest(part, name)[:6]] = digest(rest)[:8]
    return found


def reference(load: Load) -> str:
    """For a report, so that the load is found again without its source."""
    return f"{load.shelf.name}/{load.key}" if isinstance(load.shelf, StoreShelf) else load.key


def release(job: Job, report: Report, journal: Journal) -> None:
    """Says to each target that a run has finished, so that the next call is a new load."""
    with looking(job, journal=journal) as (scope, _, _):
        for step in (step for step in report.steps if step.loads and step.name in job.steps):
            context, definition = scope.contexts[step.name], job.steps[step.name]
            for table, found in step.loads.items():
                target, _, key = found.rpartition("/")
                writer = definition.variants.get(table, definition.component)
                shelf = (
                    StoreShelf(scope.store, context, target)
                    if target
                    else own_shelf(writer, context, table)
                )
                if shelf and key in head_of(shelf.get(HEAD)).loads:
                    with context.attributing(), changing(shelf, job, journal):
                        loads.finish(shelf, key, keep=True)
