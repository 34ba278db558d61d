"""Carries out a request: here, on a worker, or by the plugin that knows its kind of job."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from levada.errors import JobError
from levada.registry import registry
from levada_engine.jobs.document import located
from levada_engine.jobs.loading import load
from levada_engine.jobs.mapping import Flawed, build_job
from levada_engine.journal import Journal
from levada_engine.report import Report
from levada_engine.request import Request
from levada_toolkit import installed
from levada_toolkit.options import build
from levada_toolkit.values import scheme_of


def execute(
    request: Request, watch: Callable[[Report], None] | None = None, journal: Journal | None = None
) -> Report:
    """Raises if nothing ran; a run that failed is a report. `watch` sees it twice a second.

    A worker passes a `journal` that stands for its caller's.
    """

    def show(report: dict[str, Any]) -> None:
        if watch:
            watch(Report.from_dict(report))

    if request.resume and request.start_over:
        raise JobError("--resume and --start-over exclude each other.")
    loaded = load(request)
    worker = loaded.request.worker
    if loaded.format != "steps":
        try:
            runner = build(registry().load("format", loaded.format), loaded.data)
        except JobError as error:
            raise JobError(*located(error.problems, loaded.data)) from None
        return Report.from_dict(runner.run(loaded.request.to_dict(), show))
    # A plain check contacts nothing, unless the caller names the worker.
    if worker not in (None, "local") and (request.action != "check" or request.worker):
        names = installed.claims("executor", "scheme").get(scheme_of(worker) or "tcp")
        if not names:
            raise JobError(
                f"no installed plugin can run a job on {worker}. Install the `dask` extra."
            )
        executor = registry().load("executor", names[0])()
        return Report.from_dict(
            executor.run(evolve(loaded.request, job=loaded.data).to_dict(), show)
        )
    try:
        job = build_job(loaded.data, loaded.request)
    except Flawed as error:
        from levada_engine.running.checks import component_problems
        from levada_engine.running.context import Scope

        raise JobError(*error.problems, *component_problems(Scope(error.rest, ""))) from None
    if request.action == "run":
        from levada_engine.running.start import run_mapping

        return run_mapping(job, watch, journal)
    if request.action == "release":
        from levada_engine.resume.planning import release

        with journal or Journal() as own:
            report = Report.from_dict(own.run(str(request.earlier))["report"])
            release(job, report, own)
        return report
    from levada_engine.running.sampling import check_job

    return check_job(job, connect=request.action == "connect")
