"""The list of runs, one run, and what can be had from it."""

import json
import os
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from levada_engine import Journal, Report
from levada_monitor import graph
from levada_monitor.jobs.rerun import resumption, why_not_repeatable
from levada_monitor.runs import rejects as search
from levada_monitor.runs.outputs import outputs_of, why_not_downloadable
from levada_monitor.web import Visit, see

STATUSES = ("running", "succeeded", "failed", "interrupted")
RUNS_A_PAGE, REJECTS_A_PAGE, REJECTS_IN_A_RUN = 50, 100, 5
CHARTS, RUNS_A_CHART = 8, 30
MAX_JOBS = 1000
MAX_ROWS = 200  # Of each table about a run, until all are asked for.
MAX_SEARCH = 500


def listing(visit: Visit) -> Response:
    journal, job, status = visit.journal, visit.asked("job"), visit.asked("status")
    # A run that was killed or cancelled has not succeeded either.
    statuses = ("failed", "interrupted") if status == "failed" else (status or None,)
    before, name = visit.number("before"), job or None
    found = (journal.runs(RUNS_A_PAGE + 1, before, job=name, status=each) for each in statuses)
    runs = sorted(chain(*found), key=lambda run: -run["number"])
    shown = runs[:RUNS_A_PAGE]
    recent = list(dict.fromkeys(run["job"] for run in shown))
    return visit.page(
        "runs",
        runs=shown,
        older=shown[-1]["number"] if runs[RUNS_A_PAGE:] else None,
        jobs=sorted({*journal.job_names(MAX_JOBS), *recent, job} - {""}, key=visit.folder.short),
        statuses=STATUSES,
        charts={name: journal.runs(RUNS_A_CHART, job=name)[::-1] for name in recent[:CHARTS]},
    )


def one(visit: Visit) -> Response:
    run = visit.run()
    report, most = run["report"], None if visit.asked("all") else MAX_ROWS
    tasks, steps = _tasks_of(run), report["steps"]
    is_workflow = bool(tasks)
    targets = [step for step in steps if step["kind"] == "writer"]
    files = outputs_of(run)
    if most and len(tasks) > most:  # What went wrong must not be among what is left out.
        tasks.sort(key=lambda task: task["status"] in ("succeeded", "pending", "skipped"))
        targets.sort(key=lambda step: step["outcome"] in ("committed", "unchanged"))
    lanes = tasks if is_workflow else [{"attempts": _ended(run["attempts"], run)}]
    attempts = [attempt for lane in lanes for attempt in lane["attempts"]]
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
    )


def _tasks_of(run: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        task | {"status": _status(task, run), "attempts": _ended(task["attempts"], run)}
        for task in Report.from_dict(run["report"]).tasks
    ]


def _status(part: dict[str, Any], run: dict[str, Any]) -> str:
    """A dead run's last report still says that its parts are running; a stopped task, failed."""
    died = part["status"] == "running" and run["status"] != "running"
    last = part.get("attempts", [])[-1:]
    was_stopped = part["status"] == "failed" and last and last[0]["status"] == "interrupted"
    return "interrupted" if died or was_stopped else str(part["status"])


def _ended(attempts: list[dict[str, Any]], run: dict[str, Any]) -> list[dict[str, Any]]:
    """An attempt without an end is drawn until now, or until its run was last heard of."""
    heard = run["attempts"][-1]["started"] + run["seconds"]
    limit = time.time() if run["status"] == "running" else heard
    followers = [attempt["started"] for attempt in attempts[1:]] + [limit]
    return [
        attempt
        | {"status": _status(attempt, run), "is_open": not attempt["ended"]}
        | {"ended": attempt["ended"] or max(attempt["started"], following)}
        for attempt, following in zip(attempts, followers, strict=False)
    ]


def rejects(visit: Visit) -> Response:
    run, start = visit.run(), search.Cursor(visit.number("task"), visit.number("row"))
    found = search.find(visit.journal, run["id"], _wanted(visit), start, REJECTS_A_PAGE)
    share = None  # Of a search that has neither filled its page nor ended.
    if found.next and len(found.rejects) < REJECTS_A_PAGE:
        share = search.share_before(visit.journal, run["id"], found.next)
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
