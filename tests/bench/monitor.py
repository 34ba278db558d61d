"""Times the monitor's pages over a large journal: `python -m tests.bench.monitor`.

The journal has 100,000 copies of real runs, among them workflows with their tasks, and one run with
a million rejects. It is made in format 1. Each page is judged by its slowest request.
"""

import argparse
import html
import os
import re
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from datetime import date, timedelta

import httpx

import levada_engine
from levada_engine.journal.formats import MIGRATIONS
from tests.monitor.helpers import MAPPING, ORDERS, sign_in, started, write

GOAL_SECONDS = 0.2
OPENING = {"Sec-Fetch-Mode": "navigate"}  # As a browser opens a page.
FILES, TASKS = 50, 9
NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT ?1)"
COLUMNS = "job, kind, parent, fingerprint, status, started, seconds, read, written, request, report"


def fill_journal(runs, jobs, rejects):
    """Returns the ids of a run that has the rejects, and of a workflow's."""
    flow = "workflow:\n" + "".join(f"  - {{name: t{n}, run: job-0.yaml}}\n" for n in range(TASKS))
    mappings = {f"job-{n}.yaml": MAPPING for n in range(FILES)}
    write({"orders.csv": ORDERS, "flow.yaml": f"concurrency: 1\n{flow}"} | mappings)
    write({"session.yaml": "session: job-0.yaml\nparams: {min_qty: 3}\n"})
    workflow, run = (levada_engine.run(job).run for job in ("flow.yaml", "job-0.yaml"))
    real, os.environ["LEVADA_HOME"] = levada_engine.home() / "journal.db", os.path.abspath(".old")
    os.mkdir(".old")
    with closing(sqlite3.connect(".old/journal.db")) as db:
        db.executescript(f"{MIGRATIONS[0]}; PRAGMA user_version = 1; ATTACH '{real}' AS real")
        # Half are of one job that never failed, the worst case for the filters; a third are tasks.
        is_flow, is_task = "n % 30 = 20", "n % 30 > 20"
        db.execute(
            f"{NUMBERS} INSERT INTO runs (id, {COLUMNS}) SELECT 'run-' || n,"
            f" iif({is_flow}, 'flow-' || (n % 7), iif(n % 2, 'orders', 'job-' || (n / 2 % ?4))),"
            f" kind, iif({is_task}, 'run-' || (n - n % 30 + 20), NULL), fingerprint,"
            " iif(n % 4, 'succeeded', 'failed'), started - (?1 - n) * 300, n % 97, n, n, request,"
            f" report FROM numbers CROSS JOIN real.runs WHERE id = iif({is_flow}, ?3, ?2)",
            (runs, run, workflow, jobs),
        )
        db.execute(
            "INSERT INTO attempts SELECT id, 1, started, started + seconds, status, NULL FROM runs"
        )
        db.execute(f"INSERT INTO runs (id, {COLUMNS}) SELECT id, {COLUMNS} FROM real.runs")
        db.execute("INSERT INTO attempts SELECT * FROM real.attempts")
        db.execute(
            f"{NUMBERS} INSERT INTO rejects SELECT ?2, 'orders', 'orders',"
            " 'orders.csv, line ' || n,"
            " 'column \"qty\": expected an integer, found \"x' || n || '\"',"
            " n || ',x' || n || ',' || hex(randomblob(40)) FROM numbers",
            (rejects, run),
        )
        db.execute("UPDATE runs SET rejected = ? WHERE id = ?", (rejects, run))
        db.commit()
    began = time.perf_counter()
    with levada_engine.Journal():
        print(f"The journal was upgraded in {time.perf_counter() - began:.1f} s.")
    return run, workflow


def timed(client, path):
    """The seconds of each request. A search is followed to its end."""
    while path:
        began = time.perf_counter()
        text = client.get(path, headers=OPENING).raise_for_status().text
        yield time.perf_counter() - began
        onward = re.search(r'data-unfinished href="([^"]+)"', text)
        path = onward and client.base_url.join(html.unescape(onward[1]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--rejects", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = f"{folder}/.home"
        run, workflow = fill_journal(given.runs, given.jobs, given.rejects)
        day = date.today() - timedelta(minutes=given.runs * 4)
        pages = {
            "overview": "/",
            "overview, last": f"/?skip={min(given.jobs // 2, given.runs // 4)}",
            "runs": "/runs",
            "runs, oldest": "/runs?before=60",
            "runs of a job": "/runs?job=orders",
            "runs by status": "/runs?status=failed",
            "runs by both, none": "/runs?job=orders&status=failed",
            "runs of a day": f"/runs?since={day}&until={day}",
            "runs since 2000": "/runs?since=2000-01-01",
            "the run": f"/runs/{run}",
            "an old failure": "/runs/run-4",
            "a workflow": f"/runs/{workflow}",
            "its log": f"/runs/{workflow}/log",
            "rejects": f"/runs/{run}/rejects",
            "rejects, last": f"/runs/{run}/rejects?row={given.rejects - 50}",
            "search, common": f"/runs/{run}/rejects?q=integer",
            "search, last one": f"/runs/{run}/rejects?q=x{given.rejects}",
            "search, none": f"/runs/{run}/rejects?q=café",
            "jobs": "/jobs",
            "a job": "/job?file=job-0.yaml",
            "its run form": "/job/run?file=job-0.yaml",
            "with new parameters": "/job/run?file=session.yaml",
            "a workflow's form": "/job/run?file=flow.yaml",
            "and its forecast": "/job/run?file=flow.yaml&wait=1",
            "its edit form": "/job/edit?file=job-0.yaml",
            "run again": f"/runs/{run}/again",
            "new job": "/new",
        }
        worst = 0
        with started() as address, httpx.Client(trust_env=False, timeout=60) as client:
            sign_in(client, address)
            first, checked = (sum(timed(client, path)) for path in ("/jobs", "/jobs?wait=1"))
            print(f"Jobs first opened in {first:.2f} s, and were checked {checked:.1f} s later.")
            print(f"{'page':20}{'median ms':>10}{'slowest ms':>12}{'requests':>10}")
            for name, path in pages.items():
                seconds = [each for _ in range(given.repeats) for each in timed(client, path)]
                median, requests = statistics.median(seconds), len(seconds) / given.repeats
                print(f"{name:20}{median * 1000:10.0f}{max(seconds) * 1000:12.0f}{requests:10.0f}")
                worst = max(worst, *seconds)
    print(f"Slowest: {worst * 1000:.0f} ms; the goal is {GOAL_SECONDS * 1000:.0f} ms.")
    sys.exit(int(worst > GOAL_SECONDS))


if __name__ == "__main__":
    main()
