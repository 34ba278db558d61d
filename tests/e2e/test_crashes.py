"""SIGKILL at commit and at random; tests/bench/kills.py runs the same trials by the hundred."""

import json
import os
import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from levada.errors import JobError
from levada_engine import run
from tests.e2e.places import PAGE, TARGETS, Services, api
from tests.e2e.trial import Kill, attempt, killed, random_kill, recovery_from, spools
from tests.engine.support import into_sqlite, mapping, rows

APPEND = into_sqlite(mode="append")
AT_COMMIT = [
    Kill("file", "new", "csv", "after publishing", "rerun"),
    Kill("file", "replace", "api", "after finish", "resume"),
    Kill("file", "delta", "csv", "after commit", "rerun"),
    Kill("parts", "new", "api", "after publishing", "resume", 2),
    Kill("parts", "delta", "csv", "after publishing", "resume", 2),
    Kill("s3", "delta", "csv", "after publishing", "rerun"),
    Kill("data set", "append", "csv", "after placing", "rerun", 2),
    Kill("data set", "replace_by", "api", "before logging", "rerun"),
    Kill("data set", "delta", "csv", "after logging", "resume"),
    Kill("sqlite", "new", "csv", "after commit", "rerun"),
    Kill("sqlite", "append", "csv", "after telling", "rerun"),
    Kill("sqlite", "append in steps", "csv", "after transaction", "rerun"),
    Kill("postgresql", "append", "api", "after commit", "rerun"),
    Kill("postgresql", "replace", "csv", "before commit", "resume"),
    Kill("mariadb", "new", "csv", "before commit", "rerun"),
    Kill("mariadb", "delta", "csv", "after commit", "resume"),
    Kill("duckdb", "append", "csv", "after commit", "rerun"),
    Kill("duckdb", "upsert delta", "api", "before commit", "resume"),
    Kill("delta", "append", "csv", "after log", "rerun"),
    Kill("delta", "delta", "csv", "after table", "resume"),
    Kill("iceberg", "delta", "csv", "after catalog", "rerun"),
    Kill("postgresql", "mirror", "api", "before commit", "resume"),
    Kill("mariadb", "history", "csv", "after commit", "rerun"),
    Kill("several", "new", "csv", "after commit", "resume"),
    Kill("several", "delta", "api", "after settling", "rerun"),
    Kill("rest", "append without a key", "csv", "after request", "resume", 3),
    Kill("rest", "delta", "api", "before commit", "rerun"),
    Kill("rest mirror", "mirror", "csv", "before reply", "resume", 10),
]


@pytest.fixture(scope="module")
def services():
    with Services() as started:
        yield started


@pytest.mark.parametrize("kill", AT_COMMIT, ids=str)
def test_a_kill_at_commit_loses_and_doubles_nothing(kill, services):
    assert attempt(kill, services)


@pytest.mark.parametrize(
    ("kill", "way"),
    [
        (Kill("rest", "append without a key", "api", "before reply", "rerun", 2), "resolved"),
        (Kill("rest", "append without a key", "csv", "before request", "resume", 2), "finished"),
        (Kill("rest", "append", "csv", "before reply", "resume", 2), "finished"),
        (Kill("sqlite", "append", "api", "before start", "resume"), "refused"),
    ],
    ids=str,
)
def test_a_kill_may_leave_a_doubt_or_nothing_to_resume(kill, way, services):
    assert recovery_from(kill, services) == way


@pytest.mark.parametrize("target", ["file", "sqlite", "postgresql", "duckdb", "rest"])
def test_nor_does_a_seeded_one(target, services):
    rng = random.Random(target)
    kills = (random_kill(rng, target, rng.choice(TARGETS[target].modes), 0) for _ in range(50))
    # A kill by the clock may come before the run or after it, and then shows nothing.
    assert attempt(next(kill for kill in kills if isinstance(kill.moment, str)), services)


def save(source, target=APPEND):
    Path("in.csv").write_text("id\n1\n")
    Path("job.json").write_text(json.dumps(mapping(source, write=target)))


CSV = {"read": "csv", "path": "in.csv"}


def test_only_the_call_after_a_kill_is_taken_for_its_retry():
    save(CSV)
    assert killed("after commit", 1, "run", "job.json")
    assert "finishes it" in run("job.json").notes[0]
    assert "nothing was loaded" in run("job.json", resume=True).notes[0]
    assert rows("SELECT id FROM t") == [(1,)]
    run("job.json")
    assert rows("SELECT id FROM t") == [(1,), (1,)]


def test_a_rerun_loads_a_table_that_was_dropped_since():
    save(CSV)
    assert killed("after finish", 1, "run", "job.json")
    rows("DROP TABLE t")
    run("job.json")
    assert rows("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("moment", ["before commit", "after commit"])
def test_a_changed_input_is_not_resumed_but_loaded_by_a_rerun(moment):
    save(CSV)
    assert killed(moment, 1, "run", "job.json")
    Path("in.csv").write_text("id\n22\n")
    if moment == "before commit":
        with pytest.raises(JobError, match="input has changed"):
            run("job.json", resume=True)
    run("job.json")
    assert rows("SELECT id FROM t") == [(1,)] * (moment == "after commit") + [(22,)]
    assert spools() == []


def test_resume_loads_what_a_call_that_left_no_trace_was_to_load():
    save(CSV)
    run("job.json")
    Path("in.csv").write_text("id\n22\n")
    assert run("job.json", resume=True).written == 1
    assert rows("SELECT id FROM t") == [(1,), (22,)]


def test_a_resumed_copy_does_not_take_anothers_file_for_its_own(levada):
    save(CSV)
    assert killed("before publishing", 1, "copy", "in.csv", "out.csv")
    Path("out.csv").write_text("id\n7\n")
    assert "already exists" in levada("copy", "in.csv", "out.csv", "--resume", code=1).stderr
    assert Path("out.csv").read_text() == "id\n7\n"


def zeroed(path):
    content = path.read_bytes()
    path.write_bytes(content[:-200] + bytes(100) + content[-100:])


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize(
    ("damage", "suffix"), [(None, ""), (zeroed, "arrow"), (cut, "arrow"), (zeroed, "log")]
)
def test_saved_pages_are_fetched_again_only_if_the_spool_is_damaged(damage, suffix):
    with api() as server:
        server.records = [{"id": number} for number in range(10 * PAGE)]
        server.before = lambda number: number == 7 and 1 / 0
        job = mapping(server.reader | {"retries": 0}, write=APPEND)
        assert run(job, check=False).exit_code == 1
        for file in spools()[0].glob(f"*.{suffix}"):
            damage(file)
        run(job, resume=True)
    assert rows("SELECT id FROM t") == [(number,) for number in range(10 * PAGE)]
    assert (server.asked[7] < 6 * PAGE) == bool(damage)


def test_a_spool_without_checksums_is_not_trusted_after_a_restart(monkeypatch):
    save(CSV)
    Path("in.csv").write_text("id\n" + "12345\n" * 1000)
    assert killed("before commit", 1, "run", "job.json")
    (data,) = spools()[0].glob("*.arrow")
    zeroed(data)
    data.write_bytes(data.read_bytes().replace(b"12345", b"99999"))
    monkeypatch.setattr("levada_engine.running.spool._booted", time.time)
    run("job.json", resume=True)
    assert rows("SELECT id, count(*) FROM t GROUP BY id") == [(12345, 1000)]


def test_a_failed_run_of_local_files_leaves_no_spool():
    save(CSV)
    assert run(mapping(CSV, expect={"rows": 2}), check=False).exit_code == 1
    assert spools() == []


def test_old_runs_spools_and_locks_are_pruned():
    home = Path(os.environ["LEVADA_HOME"])
    save(CSV)
    assert killed("before commit", 1, "copy", "in.csv", "out/abandoned.csv")
    run("job.json")
    assert (len(spools()), len(os.listdir("out"))) == (1, 1)
    for path in (*spools(), *home.glob("locks/*")):
        os.utime(path, (0, 0))
    with closing(sqlite3.connect(home / "journal.db")) as journal, journal:
        journal.execute("UPDATE runs SET started = 0")
    newest = run("job.json").run
    assert spools() + os.listdir("out") + list(home.glob("locks/*-*")) == []
    assert rows("SELECT id FROM runs", home / "journal.db") == [(newest,)]
