"""Retries, resume, and being stopped."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from levada.errors import JobError
from levada_engine import Journal
from levada_toolkit.threads import in_background
from tests.conftest import LEVADA
from tests.workflow.support import (
    eventually,
    mapping,
    outcomes,
    put,
    recorded,
    run,
    statuses,
    workflow,
)

AT_ONCE = {"retries": 2, "retry_delay_seconds": 0}


@pytest.mark.parametrize(("failures", "last"), [(2, "succeeded"), (3, "failed")])
def test_each_try_is_an_attempt_in_the_journal(api, failures, last):
    api.before = lambda _: 500 if len(api.got) <= failures else None
    mapping("get.yaml", api.reader(a=1), "got.csv")
    workflow({"run": "get.yaml", **AT_ONCE})
    (task,) = run().details["tasks"]
    for attempts in (task["attempts"], recorded(task["run"])["attempts"]):
        assert [attempt["status"] for attempt in attempts] == ["failed", "failed", last]
    assert (task["status"], len(api.got)) == (last, 3)


@pytest.mark.parametrize(
    ("status", "sent", "outcome"), [(429, "1223", "committed"), (500, "123", "in doubt")]
)
def test_a_retry_resends_only_what_surely_did_not_arrive(api, status, sent, outcome):
    put("three.csv", "id\n1\n2\n3\n")
    api.before = lambda _: status if len(api.posted) == 2 else None
    mapping("send.yaml", "three.csv", api.writer())
    workflow({"run": "send.yaml", **AT_ONCE})
    assert outcomes(run()) == {"send/out": outcome}
    assert "".join(str(record["id"]) for record in api.posted) == sent


def test_a_retry_adds_no_committed_row_again():
    put("four.csv", "id\n1\n2\n3\n4\n")
    target = {"write": "sql", "url": "sqlite:///a.db", "table": "t", "mode": "append"}
    mapping("add.yaml", "four.csv", target | {"commit_every": 2, "after_sql": "SELECT nothing"})
    workflow({"run": "add.yaml", **AT_ONCE})
    report = run()
    assert outcomes(report) == {"add/out": "partly written"}
    assert len(report.details["tasks"][0]["attempts"]) == 3
    with closing(sqlite3.connect("a.db")) as db:
        counts = db.execute("SELECT count(*), count(DISTINCT id) FROM t").fetchone()
    assert counts == (report.written, report.written)


def test_a_retry_sends_only_what_is_missing(api):
    api.before = lambda _: 429 if len(api.posted) == 2 else None
    mapping("send.yaml", "two.csv", api.writer())
    workflow({"run": "send.yaml", **AT_ONCE})
    assert outcomes(run()) == {"send/out": "committed"}
    assert api.posted == [{"id": 1}, {"id": 2}, {"id": 2}]


@pytest.mark.parametrize("cure", ["the input", "the job"])
def test_resume_skips_what_succeeded_also_in_a_nested_workflow(api, cure):
    mapping("get.yaml", api.reader(day="${day}"), "got.csv")
    workflow({"run": "get.yaml"}, {"run": "bad.yaml", "after": "get"}, file="inner.yaml")
    workflow(
        {"run": "inner.yaml"},
        {"run": "get.yaml", "after": "inner"},
        params={"day": "(%now|date%)"},
    )
    first = run(now="2026-03-01")
    assert statuses(first) == [("inner", "failed"), ("get", "skipped")]
    with pytest.raises(JobError, match="parameters have changed"):
        run(params={"day": "another"}, resume=True)
    if cure == "the input":
        put("late.csv", "id\n1\n2\n")
    else:
        mapping("bad.yaml", "two.csv", "bad.csv")
    second = run(resume=True)
    assert (second.run, second.status, second.written) == (first.run, "succeeded", 4)
    assert api.got == [{"day": "2026-03-01"}] * 2
    assert [attempt["status"] for attempt in recorded()["attempts"]] == ["failed", "succeeded"]
    with pytest.raises(JobError, match="nothing to resume"):
        run(resume=True)
    assert run(params={"day": "another"}, resume=True).run != first.run


def test_starting_over_after_a_failure_is_pointed_out():
    workflow({"run": "good.yaml"}, {"run": "bad.yaml"})
    assert run().warnings == []
    assert "--start-over delivers every record anew" in run(start_over=True).warnings[0]


def test_a_workflow_that_was_killed_on_its_way_out_resumes_to_nothing(api):
    mapping("get.yaml", api.reader(n=1), "got.csv")
    workflow({"run": "get.yaml"})
    killed = "import os, levada.cli\ntry: levada.cli.main()\nfinally: os._exit(9)"
    subprocess.run([sys.executable, "-c", killed, "run", "flow.yaml"])
    assert (run(resume=True).status, len(api.got)) == ("succeeded", 1)


@pytest.fixture
def stuck_at_two(api):
    api.before = lambda query: api.hold() if query["n"] == "2" else None
    mapping("get.yaml", api.reader(n="${item}"), "${item}.csv")
    workflow({"run": "get.yaml", "for_each": [1, 2, 3], **AT_ONCE}, concurrency=1)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_workflow_resumes(api, stuck_at_two, how):
    with subprocess.Popen([LEVADA, "run", "flow.yaml"], stderr=subprocess.PIPE, text=True) as job:
        eventually(lambda: len(api.got) == 2)
        job.send_signal(how)
        said = job.communicate()[1]
    assert how == signal.SIGKILL or (job.returncode == 130 and "1.csv: committed" in said)
    assert recorded()["status"] == "interrupted"
    api.released.set()
    assert run(resume=True).written == 3
    assert [query["n"] for query in api.got] == ["1", "2", "2", "3"]


def test_the_journal_shows_progress_and_can_cancel(api, stuck_at_two):
    going = in_background(run)
    eventually(lambda: len(api.got) == 2)
    now = ["succeeded", "running", "pending"]
    eventually(lambda: [t["status"] for t in recorded()["report"]["details"]["tasks"]] == now)
    with Journal() as journal:
        journal.cancel(recorded()["id"])
    assert going.result(60).exit_code == 130
    assert len(api.got) == 2
    assert not Path("3.csv").exists()
