"""Whole processes: kills, restarts and signals."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import levada_engine
from tests.bench.measure import ROOT
from tests.capture.bank import RUN, Bank, following, until
from tests.capture.helper import LOG
from tests.sql.helper import failure, run


def entries():
    with levada_engine.Journal() as journal:
        return journal.runs(100)


def stopped(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(10) == 0, Path("said.txt").read_text()
    return json.loads(Path("report.json").read_text())


@pytest.mark.usefixtures("source")
def test_a_bank_stays_whole_through_kills_and_a_restart(logging_server):
    bank = Bank(logging_server, logging_server, accounts=500)
    with bank.trading(rate=100):
        for moment in ("after staging", "after commit"):
            dying = [sys.executable, ROOT / "tests/e2e/dying.py", moment, "1", *RUN[1:]]
            assert subprocess.run(dying, capture_output=True).returncode == -signal.SIGKILL
            bank.require_whole_transactions()
            assert len(bank.slots()) == 1
    with following("--every", "0.2") as process:
        until(bank.is_equal)
        with logging_server.stopped(signal.SIGINT):
            until(lambda: "Trying again." in Path("said.txt").read_text())
        assert bank.pgbench("-t20").wait() == 0
        until(bank.is_equal)
        assert stopped(process)["status"] == "succeeded"


def test_an_incremental_job_follows_in_one_entry_of_the_journal(lite, new_database):
    lite.sql("CREATE TABLE t (id integer PRIMARY KEY)")
    copy = new_database("sqlite")
    steps = [lite.reader(incremental={"field": "id"}), copy.writer(mode="append")]
    Path("job.json").write_text(json.dumps({"steps": steps}))
    with following("--every", "0.05") as process:
        for number in range(1, 5):
            lite.sql(f"INSERT INTO t VALUES ({number})")
            until(lambda: copy.tables() and copy.rows() == lite.rows())
        first = entries()[-1]
        until(lambda: entries()[-1]["id"] != first["id"])
        report = stopped(process)
    assert (report["status"], report["written"]) == ("succeeded", 4)
    assert [(entry["status"], entry["written"]) for entry in entries()] == [("succeeded", 4)]
    assert len(Path("said.txt").read_text().splitlines()) < 10
    with levada_engine.Journal() as journal:  # A link to an earlier round leads to the entry.
        (writer,) = journal.run(first["id"])["report"]["steps"][1:]
    assert (writer["details"]["tables"]["t"]["inserted"], writer["cursors"]["t"]["cursor"]) == (
        4,
        "4",
    )


def test_a_failure_that_is_no_outage_ends_it(source):
    source.sql("CREATE TABLE t (id int PRIMARY KEY)")
    Path("job.json").write_text(json.dumps({"steps": [source.reader(), LOG]}))
    levada_engine.run("job.json")
    with levada_engine.Journal() as journal:
        copied = journal.run("last")
    as_of = copied["report"]["steps"][1]["cursors"]["t"]["time"]
    assert copied["started"] <= as_of <= copied["ended"]
    source.sql(f"SELECT pg_drop_replication_slot('{source.slots()[0][0]}')")
    with following() as process:
        assert process.wait(60) == 1
    assert "--full-refresh" in json.loads(Path("report.json").read_text())["error"]
    assert [entry["status"] for entry in entries()] == ["failed", "succeeded"]


def test_a_job_that_would_repeat_its_records_cannot_follow(lite):
    lite.sql("CREATE TABLE t (id integer)", "INSERT INTO t VALUES (1)")
    report = run(lite.reader(), lite.writer(table="copy", mode="append"), follows=True)
    assert "`incremental` or `capture`" in failure(report)
    assert (report.exit_code, lite.tables()) == (2, ["t"])
