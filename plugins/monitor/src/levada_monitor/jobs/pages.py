"""The list of jobs, one job, and the forms that start a run."""

from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from levada.errors import LevadaError
from levada_engine import Request
from levada_monitor import launching
from levada_monitor.jobs import prompts
from levada_monitor.jobs.rerun import Repetition, why_not_repeatable
from levada_monitor.web import Visit, link, see

RECENT_RUNS = 10


def listing(visit: Visit) -> Response:
    jobs = visit.folder.jobs()
    last = {job.file: visit.journal.runs(1, job=job.name) for job in jobs}
    return visit.page("jobs", jobs=jobs, last=last, folder=visit.folder.path.name)


def one(visit: Visit) -> Response:
    job = visit.folder.job(visit.job_file())
    return visit.page("job", job=job, runs=visit.journal.runs(RECENT_RUNS, job=job.name))


def run(visit: Visit) -> Response:
    path, form = visit.job_file(), visit.form
    request = Request(
        file=str(path),
        profile=form.get("profile") or None,
        dry_run="dry_run" in form,
        full_refresh="full_refresh" in form,
    )
    questions = prompts.questions(request)
    page: dict[str, Any] = {
        "title": f"Run {visit.asked('file')}",
        "verb": "Run",
        "back": link("/job", file=visit.asked("file")),
        "questions": questions,
        "is_new": True,
    }
    if not visit.is_post:
        return visit.page("start", form={}, **page)
    request, variables = prompts.answered(request, questions, form, visit.uploads)
    response = _start(visit, request, path.parent, variables, page)
    if response.status_code == 400:
        prompts.discard_uploads(request)
    return response


def run_again(visit: Visit) -> Response:
    return _repeat(visit, "Run again")


def resume(visit: Visit) -> Response:
    return _repeat(visit, "Resume")


def _repeat(visit: Visit, verb: str) -> Response:
    """Starts at once, unless the run needs a secret that the monitor lacks."""
    earlier = visit.run()
    if why := why_not_repeatable(earlier):
        raise HTTPException(400, why)
    repetition = Repetition(earlier, resume=verb == "Resume")
    page: dict[str, Any] = {
        "title": f"{verb}: {visit.folder.short(earlier['job'])}",
        "verb": verb,
        "back": link(f"/runs/{earlier['id']}"),
        "questions": repetition.questions,
    }
    unasked = any(q.required and q.name not in visit.form for q in repetition.questions)
    if unasked or not visit.is_post:
        return visit.page("start", form={}, **page)
    request, variables = repetition.answered(visit.form)
    return _start(visit, request, repetition.folder, variables, page)


def _start(
    visit: Visit, request: Request, folder: Path, variables: dict[str, str], page: dict[str, Any]
) -> Response:
    try:
        return see(f"/runs/{launching.start(request, folder, variables)}")
    except LevadaError as error:
        return visit.page("start", 400, form=visit.form, error=str(error), **page)
