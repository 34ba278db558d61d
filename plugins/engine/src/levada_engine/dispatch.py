"""Carries out a request: here, on a worker, or by the plugin that knows its kind of job."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from attrs import evolve

from levada.errors import JobError
from levada.registry import registry
from levada_engine.alerts import telling
from levada_engine.alerts.telling import Alerts
from levada_engine.folders import provide_temporary_folder
from levada_engine.jobs.document import located
from levada_engine.jobs.loading import load
from levada_engine.jobs.mapping import Flawed, build_job
from levada_engine.jobs.places import written_in
from levada_engine.journal import Journal
from levada_engine.observing import observing
from levada_engine.report import Report
from levada_engine.request import Request
from levada_toolkit import installed
from levada_toolkit.logs import timed
from levada_toolkit.memory import small_pages
from levada_toolkit.options import build
from levada_toolkit.values import scheme_of

Watcher = Callable[[Report], None]


@small_pages()
def execute(
    request: Request,
    watch: Watcher | None = None,
    journal: Journal | None = None,
    alerts: Alerts | None = None,
) -> Report:
    """Raises if nothing ran; a run that failed is a report. `watch` sees it twice a second.

    A worker passes a `journal` that stands for its caller's, and leaves the alerts to the caller.
    """
    is_task = telling.current.get() is not None
    with ExitStack() as stack:
        alerts = alerts or Alerts()
        if not is_task:
            provide_temporary_folder()
            stack.callback(telling.current.reset, telling.current.set(alerts))
        if request.action != "run":
            report = _carry_out(request, watch, journal)
            report.notes += alerts.describe() if request.action == "connect" else []
            return report
        if not is_task:
            stack.enter_context(observing())
        facts = stack.enter_context(timed("run", lambda: request.task or "run"))
        if is_task or journal or request.dry_run:
            facts["report"] = report = _carry_out(request, watch, journal)
            return report
        try:
            facts["report"] = report = _carry_out(request, watch, None, alerts.tell_of_kills)
        except (Exception, KeyboardInterrupt) as error:
            alerts.tell_of_error(error, request)
            raise
        return alerts.tell(report)


def _carry_out(
    request: Request,
    watch: Watcher | None,
    journal: Journal | None,
    when_begun: Callable[[], None] = lambda: None,
) -> Report:
    def show(report: dict[str, Any]) -> None:
        when_begun()  # A workflow knows its tasks' channels only now.
        if watch:
            watch(Report.from_dict(report))

    loaded = load(request)
    if request.resume and request.start_over:
        raise JobError("--resume and --start-over exclude each other.")
    if loaded.format == "steps":
        when_begun()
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
        # The worker has another working folder.
        data, bind = written_in([loaded.data, loaded.request.bind], Path.cwd())
        sent = evolve(loaded.request, job=data, bind=bind)
        return Report.from_dict(executor.run(sent.to_dict(), show))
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

    report = check_job(job, connect=request.action == "connect")
    if request.foresee:
        from levada_engine.running.start import foresee

        report.details["decision"] = foresee(job)
    return report
