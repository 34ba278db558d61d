"""The Python API."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from attrs import evolve

from levada.contract import Form
from levada.errors import JobError, LevadaError
from levada.secrets import redact
from levada_engine.dispatch import execute
from levada_engine.jobs import probing, shorthand
from levada_engine.jobs.loading import load_mapping
from levada_engine.jobs.placeholders import mask_within
from levada_engine.jobs.places import for_job_at
from levada_engine.journal import Journal
from levada_engine.report import Report, RunFailed
from levada_engine.request import Request

if TYPE_CHECKING:
    import pyarrow as pa

    from levada_engine.running.sampling import Sample

Where = str | os.PathLike[str]


def _request(
    job: Where | Mapping[str, Any], params: Mapping[str, Any] | None, **more: Any
) -> Request:
    more = {name: value for name, value in more.items() if value is not None}
    if isinstance(more.get("now"), datetime):
        more["now"] = more["now"].isoformat()
    request = Request(params=dict(params or {}), **more)
    if isinstance(job, Mapping):
        mask_within([job.get("connections"), job.get("profiles")])  # The journal keeps the unused.
        return evolve(request, job=dict(job))
    return for_job_at(os.fspath(job), request)


def run(
    job: Where | Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
    check: bool = True,
    **request: Any,
) -> Report:
    """Run a job file, or a mapping given as a dict. `request` takes the fields of Request.

    Raises JobError if the job is invalid and, unless `check` is false, RunFailed if it fails.
    """
    try:
        report = execute(_request(job, params, **request))
    except JobError as error:
        raise JobError(*redact([str(problem) for problem in error.problems])) from None
    if check and report.status != "succeeded":
        raise RunFailed(report)
    return report


@contextmanager
def sample(
    source: Where | Mapping[str, Any],
    options: Mapping[str, Any] | None = None,
    step: str | None = None,
    table: str | None = None,
    params: Mapping[str, Any] | None = None,
    limit: int | None = None,
    form: Form = "nested",
    profile: str | None = None,
) -> "Iterator[dict[str, Sample]]":
    """The tables of a source, or of a job's step, with at most `limit` rows read of each."""
    from levada_engine.running.sampling import sample_job

    options, bind = dict(options or {}), {}
    with ExitStack() as spools:
        with ExitStack() as trial:
            if not isinstance(source, Mapping) and (
                "read" in options or not shorthand.is_job_file(os.fspath(source))
            ):
                reading = trial.enter_context(probing.source_step(os.fspath(source), options))
                source = {"steps": [reading]}
            elif options := {k: v for k, v in options.items() if k != "table" or not (table := v)}:
                job = load_mapping(_request(source, params, profile=profile), needs_target=False)
                bind = {step or next(iter(job.steps)): options}
            request = _request(source, params, bind=bind, profile=profile)
            job = load_mapping(request, needs_target=False)
            tables = spools.enter_context(sample_job(job, step, table, limit, form))
        yield tables


def read(source: Where, **options: Any) -> "pa.RecordBatchReader":
    """A source's records as an Arrow stream. `read="csv"` names the reader outright."""
    import pyarrow as pa

    with ExitStack() as stack:
        try:
            tables = stack.enter_context(sample(source, options))
        except LevadaError as error:
            raise type(error)(redact(str(error))) from None
        if len(tables) != 1:
            raise JobError(f"choose one table with table=: {', '.join(tables) or 'there is none'}.")
        (records,) = tables.values()
        if records.first_reject:
            raise LevadaError(records.first_reject)
        spool = stack.pop_all()

    def batches() -> Iterator[pa.RecordBatch]:
        with spool:
            yield None
            yield from records

    started = batches()
    next(started)  # Once started, the generator removes the spool even if it is never read.
    return pa.RecordBatchReader.from_batches(records.schema, started)


def write(data: Any, target: Where, **options: Any) -> Report:
    """Write Arrow data, a dataframe or dicts. `write="csv"` names the writer outright."""
    from levada_engine.memory import Held

    source = {"name": "records", "read": "memory", "records": Held(data)}
    job = shorthand.copy_job(source, probing.target_step(os.fspath(target), options, once=True))
    # A target remembers what a job wrote before, and these records owe nothing to an earlier call.
    return run(job | {"name": f"{job['name']} ({os.urandom(3).hex()})"})


def find_files(pattern: str, storage: Mapping[str, Any] | None = None) -> list[str]:
    """The files that an absolute path, glob or URL names, in any storage."""
    from levada_engine.running.looking import any_context

    with any_context() as context:
        return [entry.path for entry in context.storage(pattern, storage).find(context, pattern)]


def rejects(run: str = "last") -> Iterator[dict[str, Any]]:
    """A run's rejects: step, table, position, reason and raw."""
    with Journal() as journal:
        yield from journal.rejects(journal.run(run)["id"])
