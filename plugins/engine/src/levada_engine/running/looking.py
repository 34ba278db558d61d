"""A job's steps, ready to be read, with no run in the journal."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from levada_engine.jobs.mapping import Job, build_job
from levada_engine.journal import Journal, new_run_id
from levada_engine.request import Request
from levada_engine.running.context import Scope, StepContext
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.pruning import remove_spool


@contextmanager
def looking(
    job: Job, limit: int | None = None, journal: Journal | None = None
) -> Iterator[tuple[Scope, Flow, Ledger]]:
    scope = Scope(job, new_run_id(), journal)
    ledger = Ledger(scope, None)
    flow = Flow(scope, ledger, limit, keep_all=True)
    with ExitStack() as stack:
        stack.callback(remove_spool, scope.run)
        for closable in (ledger, flow, scope):
            stack.enter_context(closing(closable))
        yield scope, flow, ledger


@contextmanager
def any_context() -> Iterator[StepContext]:
    """A storage needs a step's context, and any step will do."""
    data = {"steps": [{"read": "memory", "records": None}]}
    with looking(build_job(data, Request(job=data), needs_target=False)) as (scope, _, _):
        yield next(iter(scope.contexts.values()))
