"""A plain rerun of a workflow that did not finish."""

import time
from pathlib import Path

import pytest

from levada.errors import LevadaError
from levada_engine.resume import recovery
from levada_toolkit.threads import in_background
from tests.e2e.trial import killed
from tests.engine.support import into_sqlite, rows
from tests.workflow.support import eventually, mapping, put, run, workflow

APPEND = into_sqlite(mode="append")


def count():
    return rows("SELECT count(*) FROM t")[0][0]


@pytest.fixture(autouse=True)
def add(isolated):
    mapping("add.yaml", "two.csv", APPEND)


@pytest.mark.parametrize("nested", [False, True])
def test_a_rerun_finishes_a_workflow_that_has_appended(nested):
    workflow({"run": "add.yaml"}, file="inner.yaml")
    workflow({"run": "inner.yaml" if nested else "add.yaml"}, {"run": "bad.yaml"})
    first = run()
    put("late.csv", "id\n1\n")
    second = run()
    assert (second.run, second.status, count()) == (first.run, "succeeded", 2)
    assert (run().warnings, count()) == ([], 4)


def test_also_one_that_was_killed_at_a_commit():
    workflow({"run": "add.yaml"}, {"run": "good.yaml", "after": "add"})
    assert killed("after commit", 1, "run", "flow.yaml")
    assert (run().status, count(), Path("good.csv").exists()) == ("succeeded", 2, True)


def test_a_rerun_takes_the_mended_file_and_the_new_one():
    mapping("add.yaml", "${item}", APPEND)
    workflow({"run": "add.yaml", "for_each": {"files": "in/*.csv"}})
    put("in/a.csv", "id\n1\n")
    put("in/b.csv", "id\n2,2\n")
    assert run().status == "failed"
    put("in/b.csv", "id\n2\n")
    put("in/c.csv", "id\n3\n")
    assert run().status == "succeeded"
    assert sorted(rows("SELECT id FROM t")) == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("way_out", "total"), [({}, 2), ({"resume": True}, 2), ({"start_over": True}, 4)]
)
def test_a_change_to_one_task_repeats_no_other(way_out, total):
    put("other.csv", "id\n1\n")
    mapping("other.yaml", "other.csv", "copy.csv")
    workflow({"run": "add.yaml"}, {"run": "other.yaml"}, {"run": "bad.yaml"})
    run()
    put("other.csv", "id\n22\n")
    run(**way_out)
    assert (count(), "22" in Path("copy.csv").read_text()) == (total, "resume" not in way_out)


def test_a_dropped_table_is_loaded_again():
    workflow({"run": "add.yaml"}, {"run": "bad.yaml"})
    run()
    rows("DROP TABLE t")
    run()
    assert count() == 2


def test_a_workflow_that_keeps_failing_repeats_its_alert_and_nothing_else(api, monkeypatch):
    mapping("get.yaml", api.reader(id=1), "staged.csv")
    mapping("add.yaml", "staged.csv", APPEND)
    mapping("alert.yaml", "two.csv", api.writer())
    workflow(
        {"run": "add.yaml", "after": "get"},
        {"run": "get.yaml"},
        {"run": "bad.yaml", "after": "add"},
        {"run": "alert.yaml", "after": "bad", "when": "bad.status = 'failed'"},
    )
    first = run()
    assert (run().run, count()) == (first.run, 1)
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 86_400)
    assert "committed (1 written)" in run().notes[0]
    assert (count(), len(api.posted)) == (1, 6)


def test_a_workflow_that_appends_runs_once_at_a_time(api):
    api.before = lambda _: api.hold() and None
    mapping("get.yaml", api.reader(id=1), "got.csv")
    workflow({"run": "get.yaml"}, {"run": "add.yaml", "after": "get"})
    first = in_background(run)
    eventually(lambda: api.got)
    with pytest.raises(LevadaError, match="still going"):
        run()
    api.released.set()
    assert (first.result(60).status, count()) == ("succeeded", 2)


@pytest.mark.parametrize("target", ["append", "replace", "file", "api"])
def test_a_retry_within_a_rerun_delivers_the_source_as_it_is_now(api, target):
    writers = {"file": "out.csv", "api": api.writer()}
    source = api.reader(q=1) | {"paginate": {"type": "none"}}
    mapping("get.yaml", source, writers.get(target) or into_sqlite(mode=target))
    workflow({"run": "get.yaml", "retries": 1, "retry_delay_seconds": 0}, {"run": "bad.yaml"})
    replies = iter([[{"id": 1}], 500, [{"id": 1}, {"id": 2}]])
    api.before = lambda data: next(replies) if "q" in data else None
    run()
    put("late.csv", "id\n1\n")
    report = run()
    assert (report.status, report.tasks[0]["written"]) == ("succeeded", 2)
    if target == "file":
        assert Path("out.csv").read_text().split() == ["id", "1", "2"]
    else:
        assert (len(api.posted) if target == "api" else count()) == 2


def test_resuming_a_rerun_runs_the_tasks_that_it_had_not_reached():
    mapping("get.yaml", "in.csv", "staged.csv")
    mapping("add.yaml", "staged.csv", APPEND)
    workflow({"run": "get.yaml"}, {"run": "add.yaml", "after": "get"}, {"run": "bad.yaml"})
    put("in.csv", "id\n1\n")
    run()
    Path("in.csv").unlink()
    run()
    put("in.csv", "id\n1\n2\n")
    assert (run(resume=True).status, count()) == ("failed", 2)
    put("late.csv", "id\n1\n")
    report = run(resume=True)
    assert (report.status, count(), len(report.tasks[1]["attempts"])) == ("succeeded", 2, 2)


def test_a_rerun_leaves_newer_records_to_the_next_daily_file():
    source = {"read": "csv", "path": "two.csv", "incremental": {"field": "id"}}
    mapping("add.yaml", source, "out/(%now|date%).csv")
    workflow({"run": "add.yaml"}, {"run": "bad.yaml", "after": "add"})
    run(now="2026-03-01")
    put("two.csv", "id\n1\n2\n3\n")
    put("late.csv", "id\n1\n")
    assert [run(now=day).status for day in ("2026-03-01", "2026-03-02")] == ["succeeded"] * 2
    found = [path.read_text().split()[1:] for path in sorted(Path("out").glob("*.csv"))]
    assert found == [["1", "2"], ["3"]]


def test_a_retry_of_a_task_that_could_not_begin_does_not_count_its_earlier_success(monkeypatch):
    workflow({"run": "add.yaml", "retries": 1, "retry_delay_seconds": 0}, {"run": "bad.yaml"})
    run()
    put("two.csv", "id\n1\n2\n3\n")

    def fail_once(*_):
        monkeypatch.setattr(recovery, "recover", recover)
        raise LevadaError("the target does not answer.")

    recover = recovery.recover
    monkeypatch.setattr(recovery, "recover", fail_once)
    assert (run().tasks[0]["status"], count()) == ("succeeded", 3)


@pytest.mark.parametrize(
    ("when", "total"),
    [
        ("good.written > 0 OR bad.written > 0", 2),
        ("bad.written = 0", 4),
        ("later.status != 'succeeded'", 4),
    ],
)
def test_only_tasks_that_ran_because_of_a_failure_deliver_again(when, total):
    workflow(
        {"run": "good.yaml"},
        {"run": "bad.yaml"},
        {"name": "later", "run": "good.yaml", "after": "bad"},
        {"run": "add.yaml", "after": ["good", "later" if "later" in when else "bad"], "when": when},
        {"name": "more", "run": "add.yaml", "after": "add"},
    )
    run()
    run()
    assert count() == 2 * total


def test_only_the_user_resumes_a_task_whose_target_cannot_be_added_to():
    mapping("add.yaml", "two.csv", APPEND | {"before_sql": "SELECT 1"})
    workflow({"run": "add.yaml", "retries": 1, "retry_delay_seconds": 0}, {"run": "bad.yaml"})
    run()
    put("two.csv", "id\n1\n2\n3\n")
    put("late.csv", "id\n1\n")
    assert "--resume leaves that target" in run().error
    assert (run(resume=True).status, count()) == ("succeeded", 2)


def test_slices_whose_logs_are_gone_after_a_kill_at_the_very_end_can_be_resumed(api):
    mapping("add.yaml", api.reader(id="${item}") | {"paginate": {"type": "none"}}, APPEND)
    workflow({"run": "add.yaml", "for_each": [1, 2]})
    assert killed("before telling", 1, "run", "flow.yaml")
    assert "as it is with --resume" in run().error
    assert (run(resume=True).status, count()) == ("succeeded", 2)
