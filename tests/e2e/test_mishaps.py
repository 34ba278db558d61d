"""Signals, full disks, closed pipes, servers that die, and runs that meet."""

import json
import os
import resource
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from levada_engine import Journal, run
from tests import servers
from tests.conftest import LEVADA
from tests.e2e.places import PAGE, api
from tests.e2e.trial import last_run, spools
from tests.engine.support import into_sqlite, mapping, rows

CSV = {"read": "csv", "path": "in.csv"}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture(autouse=True)
def records(isolated):
    Path("in.csv").write_text("id,v\n1,a\n")


@pytest.fixture(scope="module")
def postgres():
    return servers.shared(servers.postgres)


@contextmanager
def started(job, **how):
    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background job would ignore it.
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    room = how.pop("room", resource.RLIM_INFINITY)
    Path("job.json").write_text(json.dumps(job))
    how = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | how
    command = [LEVADA, "run", "job.json", "--json"]
    with subprocess.Popen(command, preexec_fn=prepare, **how) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_under_way():
    with Journal() as journal:
        return any(each["seconds"] for each in journal.runs())


def stop(process, number=signal.SIGINT):
    """What it waits for would never end, so any exit is the signal's doing."""
    process.send_signal(number)
    assert process.wait(20) == 130
    assert b"Traceback" not in process.stderr.read()
    assert last_run()["status"] == "interrupted"
    return json.loads(process.stdout.read().splitlines()[-1])


@pytest.mark.parametrize(
    ("job", "number"),
    [
        (mapping({"read": "json", "path": "-"}), signal.SIGTERM),
        (mapping(CSV, write=into_sqlite(before_sql=ENDLESS)), signal.SIGINT),
        (mapping(CSV, {"transform": "sql", "query": ENDLESS}), signal.SIGTERM),
    ],
    ids=["standard input", "SQLite", "DuckDB"],
)
def test_a_signal_stops_a_run_that_waits_for(job, number):
    with started(job) as process:
        until(is_under_way)
        assert stop(process, number)["steps"][-1]["outcome"] == "unchanged"
    assert not list(Path().glob("*.jsonl")) + list(Path().glob(".levada*"))


def test_a_signal_leaves_a_stuck_request_in_doubt():
    with api() as server:
        released = threading.Event()
        server.before = lambda _: released.wait()
        with started(
            mapping(CSV, write={"write": "rest", "url": server.url, "batch_size": 5})
        ) as p:
            until(lambda: server.stored)
            assert stop(p)["steps"][-1]["outcome"] == "in doubt"
        released.set()


def test_a_signal_stops_a_commit_that_is_stuck():
    os.mkfifo("pipe")  # Nobody reads it.
    with started(mapping(CSV, write={"write": "csv", "path": "pipe"})) as process:
        until(lambda: is_under_way() and last_run()["report"]["steps"][1]["outcome"] == "in doubt")
        report = stop(process, signal.SIGTERM)
    assert (report["steps"][-1]["outcome"], report["in_doubt"]) == ("in doubt", 1)


def test_a_signal_ends_a_statement_on_the_server_too(postgres):
    url = postgres.database()
    sleeping = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    sleeping += " AND datname = current_database()"
    source = {"read": "sql", "url": url, "query": "SELECT pg_sleep(600)::text AS n"}
    with started(mapping(source)) as process:
        until(lambda: postgres.sql(url, sleeping))
        stop(process)
    until(lambda: not postgres.sql(url, sleeping))


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_database_that_dies_in_mid_stream_leaves_the_old_rows(postgres, side):
    url = postgres.database()
    postgres.sql(
        url,
        "CREATE TABLE t (id int)",
        "INSERT INTO t VALUES (0)",
        "CREATE TABLE doomed AS SELECT 4000 AS id",
        "CREATE FUNCTION dies(n int) RETURNS bool LANGUAGE sql AS $$ SELECT CASE WHEN n IN "
        "(TABLE doomed) THEN pg_terminate_backend(pg_backend_pid()) ELSE true END $$",
        *(["ALTER TABLE t ADD CHECK (dies(id))"] if side == "target" else []),
    )
    query = "SELECT id FROM generate_series(1, 9000) id" + " WHERE dies(id)" * (side == "source")
    target = {"write": "sql", "url": url, "table": "t", "mode": "replace"}
    job = mapping({"read": "sql", "url": url, "query": query}, write=target)
    failed = run(job, check=False)
    assert (failed.exit_code, failed.steps[1].outcome) == (1, "unchanged")
    assert postgres.sql(url, "DELETE FROM doomed", "SELECT * FROM t") == [(0,)]
    run(job, resume=True)
    assert postgres.sql(url, "SELECT count(*), min(id) FROM t") == [(9000, 1)]


@pytest.mark.parametrize("full", ["spool", "out.jsonl", "journal"])
def test_a_full_disk_is_named_and_changes_nothing(full):
    numbers = [f"{number:0300}" for number in range(5000)]
    pq.write_table(pa.table({"n": numbers}), "in.parquet")
    Path("in.csv").write_text("n\n" + "\n".join(numbers))
    Path("out.jsonl").write_text("old")
    source = CSV if full == "spool" else {"read": "parquet", "path": "in.parquet"}
    source = source | ({"types": {"n": "date"}} if full == "journal" else {})
    job = mapping(source, errors={"max_rejects": None})
    with started(job, room=500_000) as process:
        report = json.loads(process.communicate()[0])
    assert process.returncode == 1
    assert report["error"].startswith("cannot write") and full in report["error"]
    assert Path("out.jsonl").read_text() == "old"
    assert spools() + list(Path().glob(".levada*")) == []
    assert run("job.json", resume=True).read == 5000


def test_closed_pipes_do_not_make_a_success_look_like_a_failure():
    with started(mapping(CSV, write=into_sqlite())) as process:
        process.stdout.close()
        process.stderr.close()
        assert process.wait() == 0
    assert rows("SELECT id FROM t") == [(1,)]


def test_a_run_whose_output_was_closed_keeps_no_spool():
    with started(mapping(CSV, write={"write": "json", "path": "-"})) as process:
        process.stdout.close()
        assert process.wait() == 1
    assert spools() == []


def test_of_two_runs_of_an_incremental_job_the_second_fails_at_once():
    with api() as server:
        released = threading.Event()
        server.records, server.before = [{"id": 1}], lambda _: released.wait()
        source = server.reader | {"incremental": {"field": "id"}}
        with started(mapping(source, write=into_sqlite(mode="append"))) as first:
            until(lambda: server.asked)
            assert "already loading" in run("job.json", check=False).error
            released.set()
            assert first.wait() == 0
    assert rows("SELECT id FROM t") == [(1,)]


def test_twenty_jobs_share_a_new_journal(levada):
    Path("in.csv").write_text("id\n" + "1\n" * PAGE)
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda number: levada("copy", "in.csv", f"out/{number}.csv"), range(20)))
    with Journal() as journal:
        assert [(each["status"], each["written"]) for each in journal.runs(30)] == [
            ("succeeded", PAGE)
        ] * 20
    assert (len(os.listdir("out")), spools()) == (20, [])
