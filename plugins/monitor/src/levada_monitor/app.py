"""Puts the pages together behind the guard."""

import threading
from collections.abc import Awaitable, Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from levada.errors import LevadaError
from levada.secrets import redact
from levada_engine import Journal, recount
from levada_monitor.editor import pages as editor
from levada_monitor.guard import ROOT, Guard
from levada_monitor.jobs import pages as jobs
from levada_monitor.jobs.folder import Folder
from levada_monitor.jobs.state import state
from levada_monitor.runs import doubts, listing, overview
from levada_monitor.runs import pages as runs
from levada_monitor.web import Visit, page

MAX_FIELDS = 50_000
MAX_FIELD_BYTES = 50_000_000
Page = Callable[[Visit], Response]
PAGES: dict[str, Page] = {
    "GET /": overview.overview,
    "GET /runs": listing.listing,
    "GET /runs/{run}": runs.one,
    "GET /runs/{run}/rejects": runs.rejects,
    "GET /runs/{run}/rejects.jsonl": runs.download_rejects,
    "GET /runs/{run}/files/{number:int}": runs.download_file,
    "GET /runs/{run}/log": runs.log,
    "POST /runs/{run}/cancel": runs.cancel,
    "POST /runs/{run}/retire": overview.retire,
    "GET,POST /runs/{run}/resolve": doubts.resolve,
    "GET,POST /runs/{run}/again": jobs.run_again,
    "GET,POST /runs/{run}/resume": jobs.resume,
    "GET /jobs": jobs.listing,
    "GET /job": jobs.one,
    "GET,POST /job/run": jobs.run,
    "GET,POST /job/state": state,
    "GET /job/edit": editor.open_job,
    "GET /new": editor.new_job,
    "POST /draft": editor.change,
}


def make_app(jobs_folder: Path, port: int, token: str) -> ASGIApp:
    with Journal():  # If it cannot be opened, say so now and not on every page.
        folder = Folder(jobs_folder)
    threading.Thread(target=folder.jobs, daemon=True).start()

    def endpoint(show: Page) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            async with request.form(max_fields=MAX_FIELDS, max_part_size=MAX_FIELD_BYTES) as sent:
                form = {k: v.replace("\r\n", "\n") for k, v in sent.items() if isinstance(v, str)}
                uploads = {
                    k: v for k, v in sent.items() if isinstance(v, UploadFile) and v.filename
                }

                def work() -> Response:
                    with Journal() as journal:
                        recount(journal)
                        return show(Visit(request, form, uploads, journal, folder))

                return await run_in_threadpool(work)

        return respond

    routes = [
        Route(address.split()[1], endpoint(show), methods=address.split()[0].split(","))
        for address, show in PAGES.items()
    ]
    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    handlers = dict.fromkeys((HTTPException, LevadaError, Exception), _failure)
    app = Starlette(routes=[Mount(ROOT, routes=[*routes, static])], exception_handlers=handlers)
    return Guard(app, port, token)


def _failure(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return page("error", error.status_code, message=error.detail)
    if isinstance(error, LevadaError):
        return page("error", 400, message=redact(str(error)))
    return page("error", 500, message="The monitor failed here. Its terminal has the details.")
