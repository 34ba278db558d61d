"""One run, and what can be had from it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from levada_engine import Journal
from levada_monitor import graph
from levada_monitor.jobs.rerun import resumption, why_not_repeatable
from levada_monitor.runs import rejects as search
from levada_monitor.runs.doubts import heir
from levada_monitor.runs.outputs import outputs_of, why_not_downloadable
from levada_monitor.runs.tasks import tasks_of, with_ends
from levada_monitor.web import Visit, see

REJECTS_A_PAGE, REJECTS_IN_A_RUN, LOG_LINES = 100, 5, 50
MAX_ROWS = 200  # Of each table about a run, until all are asked for.
MAX_SEARCH = 500


def one(visit: Visit) -> Response:
    run = visit.run()
    report, most = run["report"], None if visit.asked("all") else MAX_ROWS
    tasks, steps = tasks_of(run), report["steps"]
    is_workflow = bool(tasks)
    targets = [step for step in steps if step["kind"] == "writer"]
    files = outputs_of(run)
    if most and len(tasks) > most:  # What went wrong must not be among what is left out.
        tasks.sort(key=lambda task: task["status"] in ("succeeded", "pending", "skipped"))
        targets.sort(key=lambda step: step["outcome"] in ("committed", "unchanged"))
    lanes = tasks if is_workflow else [{"attempts": with_ends(run["attempts"], run)}]
    attempts = [attempt for lane in lanes for attempt in lane["attempts"]]
    lines = visit.journal.log(run["id"], LOG_LINES + 1)
    return visit.page(
        "run",
        run=run,
        report=report,
        graph=graph.of_tasks(tasks) if is_workflow else graph.of_steps(steps),
        tasks=tasks[:most],
        attempts=[] if is_workflow else attempts,
        began=min((attempt["started"] for attempt in attempts), default=0),
        ended=max((attempt["ended"] for attempt in attempts), default=0),
        steps=steps[:most],
        targets=targets[:most],
        files=[file | {"obstacle": why_not_downloadable(run, file)} for file in files[:most]],
        cut_at=most if most and max(len(tasks), len(steps), len(files)) > most else None,
        found=search.find(visit.journal, run["id"], "", search.Cursor(), REJECTS_IN_A_RUN),
        resumption=resumption(visit.journal, run),
        unrepeatable=why_not_repeatable(run),
        heir=heir(visit.journal, run),
        changes=_changes(targets)[:most],
        log=lines[-LOG_LINES:],
        has_more_log=len(lines) > LOG_LINES,
        job_file=_job_file(visit, run),
        is_latest=visit.journal.is_latest(run["number"]),
    )


def _changes(targets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """What became of each table's rows and columns, where its writer tells."""
    listed = (step["details"].get("tables") for step in targets)
    return [
        {"table": name} | facts
        for tables in listed
        for name, facts in (tables.items() if isinstance(tables, dict) else ())
        if isinstance(facts, dict) and "inserted" in facts
    ]


def _job_file(visit: Visit, run: dict[str, Any]) -> str | None:
    """From the folder of jobs, if it is among them."""
    file = run["request"].get("session") or run["request"]["file"]
    paths = (path for path in visit.folder.files() if file in (str(path), str(path.resolve())))
    return next((path.relative_to(visit.folder.path).as_posix() for path in paths), None)


def log(visit: Visit) -> Response:
    run = visit.run()
    return visit.page("log", run=run, log=visit.journal.log(run["id"]))


def rejects(visit: Visit) -> Response:
    run, start = visit.run(), search.Cursor(*map(visit.number, search.Cursor._fields))
    found = search.find(visit.journal, run["id"], _wanted(visit), start, REJECTS_A_PAGE)
    share = None  # Of a search that has neither filled its page nor ended.
    if found.next and len(found.rejects) < REJECTS_A_PAGE:
        share = min(found.next.seen / (run["rejected"] or 1), 1)
    return visit.page("rejects", run=run, found=found, share=share)


def _wanted(visit: Visit) -> str:
    if len(text := visit.asked("q")) > MAX_SEARCH or "\0" in text:
        raise HTTPException(400, f"Search for plain text of at most {MAX_SEARCH} characters.")
    return text


def download_rejects(visit: Visit) -> Response:
    run, text = visit.run()["id"], _wanted(visit)

    def lines() -> Iterator[str]:
        with Journal() as journal:  # The visit's own is closed before the reply is sent.
            for batch in search.every(journal, run, text):
                yield "".join(f"{json.dumps(reject)}\n" for reject in batch)

    headers = {"Content-Disposition": f'attachment; filename="rejects-{run}.jsonl"'}
    return StreamingResponse(lines(), media_type="application/x-ndjson", headers=headers)


def download_file(visit: Visit) -> Response:
    run, number = visit.run(), visit.request.path_params["number"]
    if number >= len(files := outputs_of(run)):
        raise HTTPException(404, "The run has no such output.")
    if why := why_not_downloadable(run, files[number]):
        raise HTTPException(410, f"This output cannot be downloaded: {why}.")
    # The file that is checked is the one that is sent, though a run may replace it meanwhile.
    path = Path(files[number]["path"])
    file = path.open("rb")
    if why := why_not_downloadable(run, files[number], file.fileno()):
        file.close()
        raise HTTPException(410, f"This output cannot be downloaded: {why}.")

    def chunks() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(1 << 20), b"")

    name = quote(path.name, errors="replace")
    said = f'filename="{name}"' if name == path.name else f"filename*=utf-8''{name}"
    size = os.fstat(file.fileno()).st_size
    headers = {"Content-Disposition": f"attachment; {said}", "Content-Length": str(size)}
    return StreamingResponse(chunks(), media_type="application/octet-stream", headers=headers)


def cancel(visit: Visit) -> Response:
    run = visit.run()
    visit.journal.cancel(run["id"])
    return see(f"/runs/{run['id']}")
