"""`run`, `copy` and `check`."""

import gc
import os
import re
import sys
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from levada.errors import Interrupted, JobError, LevadaError
from levada.hooks import hookimpl
from levada.secrets import redact
from levada_engine.commands import arguments as a
from levada_engine.commands.output import Progress, say
from levada_engine.commands.shutdown import Shutdown
from levada_engine.commands.startup import import_libraries, keep_to_the_cores

if TYPE_CHECKING:
    from levada_engine.alerts.telling import Alerts
    from levada_engine.report import Report


def _start(as_json: bool) -> Shutdown:
    keep_to_the_cores()
    return Shutdown(as_json)


def _execute(
    shutdown: Shutdown, bind: list[str] | None = None, every: float | None = None, /, **fields: Any
) -> None:
    """With `every`, the job is run again and again."""
    progress, file = Progress(), fields.get("file")

    def watch(report: "Report") -> None:
        shutdown.report = report
        progress(report)

    try:
        import_libraries()
        from levada_engine.alerts.telling import Alerts
        from levada_engine.dispatch import execute
        from levada_engine.jobs.document import assignments
        from levada_engine.jobs.places import for_job_at
        from levada_engine.request import Request

        # Threads hand the GIL over at every Arrow call; the default wait of 5 ms would starve them.
        sys.setswitchinterval(0.0005)
        gc.freeze()  # The collector need not look at what has been imported.
        request = Request(bind=assignments(bind or (), "--bind"), **fields)
        request = request if request.file is None else for_job_at(request.file, request)
        if request.action == "run" and not request.dry_run:
            shutdown.alerts = Alerts()
        if every is not None:
            from levada_engine.commands.following import Follower

            report = Follower(shutdown, request, every).run()
        else:
            with closing(progress):
                report = execute(request, watch, alerts=shutdown.alerts)
        valid = [*report.notes, *report.warnings, f"{request.file or report.job} is valid."]
        shutdown.tell(report, None if request.action == "run" else valid)
    except JobError as error:
        if shutdown.alerts and file and os.path.isfile(file) and not fields.get("resume"):
            _record_refusal(os.path.realpath(file), shutdown.alerts, error)
        raise
    except KeyboardInterrupt:
        raise Interrupted("the run was interrupted.") from None
    raise typer.Exit(report.exit_code)


def _record_refusal(file: str, alerts: "Alerts", error: JobError) -> None:
    """Or a scheduled job would look as if it had not been due.

    The call is not stored: a job that was not built has not said which of its values are secrets.
    """
    from levada_engine import Journal, Report, Request

    report = Report(job=alerts.job or file, kind="check", status="failed", error=str(error))
    report.exit_code = error.exit_code
    with suppress(LevadaError), Journal() as journal:
        journal.start(report, Request(file=file, session=alerts.session))
        journal.finish(report)


def run(
    file: a.File,
    param: a.Params = None,
    profile: a.Profile = None,
    bind: a.Bind = None,
    worker: a.Worker = None,
    now: a.Now = None,
    dry_run: a.DryRun = False,
    resume: a.Resume = False,
    start_over: a.StartOver = False,
    full_refresh: a.FullRefresh = False,
    follow: Annotated[
        bool, Option("--follow", help="Repeat an incremental or capturing job until stopped.")
    ] = False,
    every: Annotated[
        float | None,
        Option(min=0, max=1e6, metavar="SECONDS", help="How often to repeat it; 1 if unset."),
    ] = None,
    as_json: a.AsJson = False,
    verbose: a.Verbose = 0,
    log_format: a.LogFormat = a.LogFormats.TEXT,
    env_file: a.EnvFile = None,
) -> None:
    """Run a mapping, session, workflow or script."""
    if every is not None and not (follow and every >= 0):
        raise JobError("--every takes a number of seconds, and needs --follow.")
    _execute(
        _start(as_json),
        bind,
        1.0 if follow and every is None else every,
        file=file,
        params=a.params_of(param),
        profile=profile,
        worker=worker,
        now=now,
        dry_run=dry_run,
        resume=resume,
        start_over=start_over,
        full_refresh=full_refresh,
    )


def check(
    file: a.File,
    param: a.Params = None,
    profile: a.Profile = None,
    bind: a.Bind = None,
    worker: a.Worker = None,
    now: a.Now = None,
    connect: Annotated[bool, Option("--connect", help="Also try each connection.")] = False,
    as_json: a.AsJson = False,
    verbose: a.Verbose = 0,
    log_format: a.LogFormat = a.LogFormats.TEXT,
    env_file: a.EnvFile = None,
) -> None:
    """Validate a job without moving data."""
    action = "connect" if connect else "check"
    _execute(
        _start(as_json),
        bind,
        file=file,
        action=action,
        worker=worker,
        params=a.params_of(param),
        profile=profile,
        now=now,
    )


def copy(
    source: Annotated[str, Argument(help="A path, glob, database URL, web URL or -.")],
    target: Annotated[str, Argument(help="A path, database URL, web URL or -.")],
    reader: a.ReaderName = None,
    writer: Annotated[str | None, Option("--to", help="The writer to use.")] = None,
    source_table: a.SourceTable = None,
    query: a.Query = None,
    table: Annotated[str | None, Option(help="The table to write.")] = None,
    mode: Annotated[str | None, Option(help="append, replace, upsert, mirror or history.")] = None,
    key: Annotated[
        list[str] | None, Option(help="A field that identifies a row; repeat, or use commas.")
    ] = None,
    r: a.ReaderOptions = None,
    w: Annotated[list[str] | None, Option("-w", help="A writer option: key=value.")] = None,
    max_rejects: Annotated[int | None, Option(help="Rejects to allow; none if unset.")] = None,
    save: Annotated[
        str | None, Option(help="Write the job to this file instead of running it.")
    ] = None,
    dry_run: a.DryRun = False,
    resume: a.Resume = False,
    start_over: a.StartOver = False,
    full_refresh: a.FullRefresh = False,
    as_json: a.AsJson = False,
    verbose: a.Verbose = 0,
    log_format: a.LogFormat = a.LogFormats.TEXT,
    env_file: a.EnvFile = None,
) -> None:
    """Copy records from a source to a target."""
    shutdown = _start(as_json)
    import_libraries()
    from levada_engine.jobs import probing, shorthand
    from levada_engine.jobs.document import assignments

    reading = shorthand.source_options(r or (), source_table, reader, query)
    keys = [name for names in key or () for name in names.split(",")]
    flags = {"write": writer, "table": table, "mode": mode, "keys": keys}
    writing = {name: value for name, value in flags.items() if value} | assignments(w or (), "-w")
    with probing.source_step(source, reading) as step:
        job = shorthand.copy_job(step, probing.target_step(target, writing))
        if max_rejects is not None:
            job["errors"] = {"max_rejects": max_rejects}
        if save is None:
            recovery = {"resume": resume, "start_over": start_over, "full_refresh": full_refresh}
            _execute(shutdown, job=job, dry_run=dry_run, **recovery)
        if os.path.lexists(save or ""):
            raise JobError(f"{save} exists already. Choose another name, or remove it.")
        if probing.is_web(source) and "url" in job["steps"][0]:
            job["steps"][0] |= _found_for(job["steps"][0])
    from levada_engine.jobs.saving import save_job

    variables = save_job(job, save or "")
    say(
        f"Saved {save}." + (f" Before running it, set {', '.join(variables)}." if variables else "")
    )


def _found_for(step: dict[str, Any]) -> dict[str, Any]:
    from levada_engine.jobs.probing import found_options

    try:
        return found_options(step) or {}
    except (Interrupted, JobError):
        raise
    except LevadaError as error:
        say(
            f"Warning: the source could not be tried, so each run will try it: {redact(str(error))}"
        )
        return {}


@hookimpl
def levada_commands() -> dict[str, Any]:
    # An unknown option stops the parser before it gets to any option's callback.
    if re.search(r"\0--log-format[=\0]json\b", "\0".join(sys.argv)):
        from levada_engine.commands.logs import show_log

        show_log(as_json=True)
    return {"run": run, "copy": copy, "check": check}
