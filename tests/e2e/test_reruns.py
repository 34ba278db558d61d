"""A plain rerun after a failure, and two runs of one job at once."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import levada_engine
from tests.e2e.places import api
from tests.e2e.trial import spools
from tests.engine.support import into_sqlite, mapping, rows
from tests.workflow.support import eventually, run, serving

CSV = {"read": "csv", "path": "in.csv"}


@pytest.fixture
def half_sent():
    """A job whose first run has delivered one of three records."""
    Path("in.csv").write_text("id\n1\n2\n3\n")
    with serving() as server:
        server.before = lambda _: 429 if len(server.posted) == 2 else None
        server.job = mapping(CSV, write=server.writer())
        server.sent = lambda: "".join(str(record["id"]) for record in server.posted[2:])
        assert run(server.job).steps[1].outcome == "partly written"
        yield server


def test_a_rerun_sends_only_what_a_failed_run_left(half_sent):
    report = run(half_sent.job)
    assert (report.written, half_sent.sent(), spools()) == (3, "23", [])
    assert "partly written (1 written), so this call finishes it" in report.notes[0]


@pytest.mark.parametrize("change", ["tuning", "touched", "edited", "spool", "age"])
def test_nothing_but_the_records_decides_what_is_missing(half_sent, change, monkeypatch):
    job, clock = half_sent.job, time.time
    if change == "tuning":
        job["steps"][1] |= {"retries": 1, "max_requests_per_second": 50}
    elif change == "touched":
        Path("in.csv").touch()
    elif change == "edited":
        Path("in.csv").write_text("id\n2\n1\n3\n\n")
    elif change == "spool":
        shutil.rmtree(spools()[0])
    else:
        monkeypatch.setattr(time, "time", lambda: clock() + 3 * 86_400)
    assert (run(job).status, half_sent.sent()) == ("succeeded", "23")


def test_a_run_that_starts_over_says_what_had_been_delivered(half_sent):
    assert run(half_sent.job, dry_run=True).warnings == []
    report = run(half_sent.job, start_over=True)
    assert (report.status, half_sent.sent()) == ("succeeded", "123")
    assert "partly written (1 written). This run starts over" in report.warnings[0]


def test_a_rerun_goes_on_after_the_batches_that_were_committed():
    Path("in.csv").write_text("id\n1\n2\n3\n4\n")
    rows("CREATE TABLE t (id integer PRIMARY KEY)")
    rows("INSERT INTO t VALUES (4)")
    job = mapping(CSV, write=into_sqlite(mode="append", commit_every=2))
    assert run(job).written == 2
    rows("DELETE FROM t WHERE id = 4")
    assert run(job).status == "succeeded"
    assert rows("SELECT id FROM t") == [(1,), (2,), (3,), (4,)]


def refusing(record):
    return 422 if record.get("v") == "bad" else None


def stored(server):
    return "".join(sorted(str(each["id"]) for each in server.posted if not refusing(each)))


@pytest.mark.parametrize("in_workflow", [False, True])
@pytest.mark.parametrize(
    ("reading", "writing", "then", "expected"),
    [
        ({}, {}, "1,a\n2,b\n3,c\n", "123"),
        ({}, {}, "1,a\n3,c\n", "13"),
        ({}, {"concurrency": 3}, "1,a\n2,b\n3,c\n", "123"),
        ({"incremental": True}, {}, "1,a\n2,b\n3,c\n", "123"),
        ({}, {}, "7,a\n8,b\n", "178"),
    ],
    ids=["corrected", "removed", "out of order", "incremental", "another file"],
)
def test_a_rerun_goes_on_with_a_mended_source(reading, writing, then, expected, in_workflow):
    Path("in.csv").write_text("id,v\n1,a\n2,bad\n3,c\n")
    with serving() as server:
        server.before = refusing
        job = mapping(CSV | reading, write=server.writer(**writing))
        if in_workflow:
            Path("task.json").write_text(json.dumps(job))
            job = {"workflow": [{"name": "task", "run": "task.json"}]}
        assert run(job).rejected == 1
        Path("in.csv").write_text(f"id,v\n{then}")
        assert (run(job).status, stored(server), spools()) == ("succeeded", expected, [])


def test_a_rerun_knows_delivered_records_that_have_moved_up():
    Path("in.csv").write_text("id,v\n1,bad\n2,b\n3,bad\n")
    with serving() as server:
        server.before = refusing
        job = mapping(CSV, write=server.writer(), errors={"max_rejects": 1})
        assert run(job).written == 1
        Path("in.csv").write_text("id,v\n2,b\n3,c\n")
        assert (run(job).written, stored(server)) == (2, "23")


def test_an_incremental_api_is_read_again_after_a_bad_record():
    with serving() as source, serving() as server:
        records = [{"id": 1, "v": "a"}, {"id": 2, "v": "bad"}]
        source.before, server.before = lambda _: records, refusing
        job = mapping(source.reader() | {"incremental": {"field": "id"}}, write=server.writer())
        assert run(job).status == run(job).status == "failed"
        records[1:] = [{"id": 2, "v": "b"}, {"id": 3, "v": "c"}]
        assert (run(job).written, run(job).written, stored(server)) == (2, 0, "123")


def test_batches_that_were_committed_are_not_loaded_again_from_a_mended_file():
    Path("in.csv").write_text("id,v\n1,a\n2,b\n3,\n")
    rows("CREATE TABLE t (id integer, v text CHECK (v IS NOT NULL))")
    job = mapping(CSV, write=into_sqlite(mode="append", commit_every=2))
    assert run(job).written == 2
    Path("in.csv").write_text("id,v\n1,a\n2,b\n3,c\n")
    assert (run(job).written, rows("SELECT id FROM t")) == (3, [(1,), (2,), (3,)])


@pytest.mark.parametrize("resume", [False, True])
def test_a_failed_day_of_a_backfill_is_finished_after_later_days(resume):
    Path("2026-03-01.csv").write_text("id\n1\n2\n")
    Path("2026-03-02.csv").write_text("id\n3\n")
    with serving() as server:
        server.before = lambda _: 429 if len(server.posted) == 2 else None
        job = mapping(CSV | {"path": "(%now|date%).csv"}, write=server.writer())
        assert run(job, now="2026-03-01").status == "failed"
        assert run(job, now="2026-03-02").written == 1
        assert run(job, now="2026-03-01", resume=resume).written == 2
        assert (stored(server), spools()) == ("1223", [])  # The first 2 was turned down.


def test_an_incremental_upsert_that_failed_reads_its_mended_source_anew():
    Path("in.csv").write_text("id,v\n1,a\n2,\n")
    rows("CREATE TABLE t (id integer PRIMARY KEY, v text CHECK (v IS NOT NULL))")
    target = into_sqlite(mode="upsert", keys=["id"], commit_every=1)
    job = mapping(CSV | {"incremental": True}, write=target)
    assert run(job).steps[1].outcome == "partly written"
    Path("in.csv").write_text("id,v\n1,a\n2,b\n")
    assert (run(job).status, rows("SELECT v FROM t")) == ("succeeded", [("a",), ("b",)])


@pytest.mark.parametrize("incremental", [False, {"field": "id"}])
def test_a_second_run_is_turned_away_and_does_not_hide_the_first(incremental):
    Path("in.csv").write_text("id\n1\n2\n")
    with serving() as server, ThreadPoolExecutor() as pool:
        server.before = lambda record: (server.hold() or 429) if len(server.posted) == 2 else None
        job = mapping(CSV | {"incremental": incremental}, write=server.writer())
        first = pool.submit(run, job)
        eventually(lambda: len(server.posted) == 2)
        assert "already loading" in run(job).error
        server.released.set()
        assert first.result().written == 1
        assert run(job).status == "succeeded"
        assert [record["id"] for record in server.posted] == [1, 2, 2]


@pytest.mark.parametrize(
    "target",
    [
        into_sqlite(mode="replace"),
        into_sqlite(mode="upsert", keys=["id"]),
        {"write": "csv", "path": "out/t.csv"},
    ],
    ids=["replace", "upsert", "file"],
)
def test_two_runs_that_are_harmless_to_repeat_both_succeed(target):
    """The first is in mid-read while the second starts, prunes, commits and ends."""
    with api() as server, ThreadPoolExecutor() as pool:
        released = threading.Event()
        server.records = [{"id": number} for number in range(120)]
        server.before = lambda number: number == 2 and released.wait(60)
        job = mapping(server.reader, write=target)
        first = pool.submit(run, job)
        eventually(lambda: len(server.asked) == 2)
        second = run(job)
        assert len(spools()) == 1
        released.set()
        for report in (first.result(), second):
            assert (report.written, report.notes, report.warnings) == (120, [], [])
    table = {"table": "t"} if "url" in target else {}
    found = levada_engine.read(target.get("url") or target["path"], **table).read_all()
    assert (found.to_pylist(), spools()) == (server.records, [])


def test_a_usage_error_ends_with_a_report_and_shows_no_password(levada):
    done = levada("copy", "a.csv", "b.csv", "postgresql://me:hunter22@db/x", "--json", code=2)
    assert (done.report["status"], done.report["written"]) == ("failed", 0)
    assert "extra argument" in done.report["error"]
    assert "hunter22" not in done.stdout + done.stderr


def test_two_runs_do_not_mix_their_parts():
    with serving() as server, ThreadPoolExecutor() as pool:
        server.before = lambda _: server.hold() and None
        target = {"write": "csv", "path": "t-{part}.csv", "max_file_mb": 1}
        job = mapping(server.reader(id=1), write=target)
        first = pool.submit(run, job)
        eventually(lambda: server.got)
        assert "already loading" in run(job).error
        server.released.set()
        assert first.result().written == 1
