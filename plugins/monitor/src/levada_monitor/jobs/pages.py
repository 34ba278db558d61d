"""The list of jobs, one job, and the forms that start a run."""

from pathlib import Path
from typing import Any

from attrs import evolve
from starlette.exceptions import HTTPException
from starlette.responses import Response

from levada.errors import LevadaError
from levada.secrets import redact
from levada_engine import Request
from levada_monitor import launching
from levada_monitor.forecast import Forecast
from levada_monitor.jobs import prompts
from levada_monitor.jobs.folder import JobFile
from levada_monitor.jobs.rerun import Repetition, resumption, why_not_repeatable
from levada_monitor.web import Visit, link, see

RECENT_RUNS = 10


def listing(visit: Visit) -> Response:
    folder = visit.folder
    jobs = list(map(folder.at_once, folder.files())) if visit.is_hurried else folder.jobs()
    last = {job.file: visit.journal.listed(1, _listed_as(visit, job)) for job in jobs}
    return visit.page("jobs", jobs=jobs, last=last, folder=folder.path.name)


def one(visit: Visit) -> Response:
    job = (visit.folder.at_once if visit.is_hurried else visit.folder.job)(visit.job_file())
    name = _listed_as(visit, job)
    return visit.page("job", job=job, name=name, runs=visit.journal.listed(RECENT_RUNS, name))


def _listed_as(visit: Visit, job: JobFile) -> str:
    return str((visit.folder.path / job.file).resolve()) if job.kind == "session" else job.name


def run(visit: Visit) -> Response:
    path, form = visit.job_file(), visit.form
    request = Request(
        file=str(path),
        profile=form.get("profile") or None,
        dry_run="dry_run" in form,
    )
    job = visit.folder.at_once(path)
    questions = prompts.questions(request, None if request.profile else job.check)
    page: dict[str, Any] = {
        "title": f"Run {visit.asked('file')}",
        "verb": "Run",
        "back": link("/job", file=visit.asked("file")),
        "questions": questions,
        "is_new": True,
        "kind": job.kind,
    }
    held = prompts.held_back(questions, form, visit.uploads, visit.folder.passwords.get(path, {}))
    request, variables = prompts.answered(request, questions, form, held)
    if not visit.is_post:
        return _foreseen(visit, request, path.parent, variables, page, held, Forecast())
    return _start(visit, request, path.parent, variables, page, held)


def run_again(visit: Visit) -> Response:
    return _repeat(visit, "Run again")


def resume(visit: Visit) -> Response:
    return _repeat(visit, "Resume")


def _repeat(visit: Visit, verb: str) -> Response:
    earlier = visit.run()
    if why := why_not_repeatable(earlier):
        raise HTTPException(400, why)
    job = earlier["request"].get("session") or earlier["job"]
    repetition = Repetition(earlier, resume=verb == "Resume")
    page: dict[str, Any] = {
        "title": f"{verb}: {visit.folder.short(job)}",
        "verb": verb,
        "back": link(f"/runs/{earlier['id']}"),
        "questions": repetition.questions,
        "kind": earlier["kind"],
        "repeated": repetition.request,
        "params": earlier["report"]["params"],
        "again": link(f"/runs/{earlier['id']}/again"),
    }
    expected = resumption(visit.journal, earlier) if verb == "Resume" else Forecast()
    remembered = visit.folder.passwords.get(Path(repetition.request.file or ""), {})
    held = prompts.held_back(repetition.questions, visit.form, {}, remembered)
    if not expected.is_possible:
        return _form(visit, page, expected, held)
    if any(q.required and q.name not in {**visit.form, **held} for q in repetition.questions):
        return _form(visit, page, expected, held)
    request, variables = repetition.answered({**visit.form, **held})
    if not visit.is_post:
        return _foreseen(visit, request, repetition.folder, variables, page, held, expected)
    return _start(visit, request, repetition.folder, variables, page, held, expected)


def _foreseen(
    visit: Visit,
    request: Request,
    folder: Path,
    variables: dict[str, str],
    page: dict[str, Any],
    held: dict[str, str],
    expected: Forecast,
) -> Response:
    # An unchecked job may be a workflow. A backfill's day is looked for among all its job's runs.
    is_slow = page["kind"] in ("workflow", "") or request.now
    if visit.is_hurried and (is_slow or launching.needs_process(request, folder, variables)):
        return _form(visit, page | {"is_pending": True}, expected, held)
    try:
        return _form(visit, page, launching.foresee(request, folder, variables) or expected, held)
    except LevadaError as error:
        return _form(visit, page | {"unforeseen": redact(str(error))}, expected, held)


def _start(
    visit: Visit,
    request: Request,
    folder: Path,
    variables: dict[str, str],
    page: dict[str, Any],
    held: dict[str, str],
    expected: Forecast | None = None,
) -> Response:
    ticked = {flag: True for flag in ("full_refresh", "start_over") if flag in visit.form}
    request, adopts = evolve(request, **ticked), "adopt" in visit.form  # type: ignore[arg-type]
    try:
        if adopts and request.dry_run:
            raise LevadaError("a dry run changes nothing, so it cannot keep the cursor.")
        run = launching.start(request, folder, variables, visit.form.get("agreed"), adopts)
    except LevadaError as error:
        return _form(visit, page | {"error": str(error)}, expected or Forecast(), held)
    return _form(visit, page, run, held) if isinstance(run, Forecast) else see(f"/runs/{run}")


def _form(visit: Visit, page: dict[str, Any], outlook: Forecast, held: dict[str, str]) -> Response:
    is_refused = "error" in page or (visit.is_post and not outlook.is_possible)
    return visit.page(
        "start",
        400 if is_refused else 200,
        form=visit.form,
        forecast=outlook,
        **prompts.carried(held),
        **page,
    )
