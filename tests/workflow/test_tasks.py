"""Order, conditions, parameters and mistakes."""

import os
import shutil
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from tests.workflow.support import (
    mapping,
    outcomes,
    put,
    recorded,
    run,
    statuses,
    stored_in,
    workflow,
)

EXAMPLES = Path(__file__).parents[2] / "docs/examples/workflow"


def good(name, **more):
    return {"name": name, "run": "good.yaml", "params": {"to": name}, **more}


def test_the_example(levada):
    shutil.copytree(EXAMPLES, "jobs")
    done = levada("run", "jobs/nightly.yaml", "--json")
    assert Path("jobs/totals.csv").read_text() == "region,qty\nnorth,17\nsouth,10\n"
    assert (done.report["written"], done.report["status"]) == (5 + 3 + 2, "succeeded")
    assert "Task alert was skipped. `load.status = 'failed'` is false" in done.stderr
    Path("jobs/sales.csv").write_text("id,day,region,qty\n1,2,3,4,5\n")
    flow = Path("jobs/nightly.yaml")
    flow.write_text(flow.read_text().replace("retries: 2", "retries: 0"))
    assert statuses(run(flow))[-2:] == [("publish", "skipped"), ("alert", "succeeded")]
    assert b"Sales from 2026-03-01 to 2026-03-03 did not load" in stored_in("jobs/alerts")


def test_a_handled_failure_still_fails_and_lists_every_target(levada):
    workflow(
        {"run": "bad.yaml"},
        good("next", after=["bad"]),
        good("last", after=["next"]),
        good("alert", after=["bad"], when="bad.status = 'failed'"),
    )
    done = levada("run", "flow.yaml", "--json", code=1)
    tasks = done.report["details"]["tasks"]
    assert [task["status"] for task in tasks] == ["failed", "skipped", "skipped", "succeeded"]
    assert [task["decision"] for task in tasks[1:3]] == ['"bad" failed.', '"next" was skipped.']
    for line in ("bad.csv: unchanged", "next.csv: unchanged", "alert.csv: committed, 2 written"):
        assert line in done.stderr
    assert 'task "bad" failed: there is no file' in done.stderr
    assert recorded()["status"] == "failed"
    assert recorded(tasks[3]["run"])["parent"] == done.report["run"]


@pytest.mark.parametrize(("concurrency", "at_once"), [(None, 4), (2, 2)])
def test_tasks_run_at_once_up_to_the_limit(api, concurrency, at_once):
    together, inside, most = threading.Barrier(at_once, timeout=30), [], []

    def meet(query):
        inside.append(query)
        together.wait()
        most.append(len(inside))
        together.wait()
        inside.remove(query)

    api.before = meet
    mapping("get.yaml", api.reader(n="${n}"), "${n}.csv")
    tasks = [{"name": f"t{n}", "run": "get.yaml", "params": {"n": n}} for n in range(8)]
    workflow(*tasks, concurrency=concurrency)
    assert run().written == 8
    assert max(most) == at_once


@settings(max_examples=15, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 4))), min_size=1, max_size=6))
@example([(True, set()), (True, {0}), (True, {0}), (True, {1, 2}), (False, {3}), (True, {4})])
def test_any_graph_keeps_its_order_and_skips_after_failures(shape):
    tasks, expected = [], {}
    for index, (works, before) in enumerate(shape):
        name, after = f"t{index}", [f"t{other}" for other in before if other < index]
        tasks.append(good(name, after=after) | ({} if works else {"run": "bad.yaml", "params": {}}))
        runs = all(expected[other] == "succeeded" for other in after)
        expected[name] = ("succeeded" if works else "failed") if runs else "skipped"
    workflow(*reversed(tasks))
    report = run()
    assert dict(statuses(report)) == expected
    assert report.exit_code == ("failed" in expected.values())
    ran = {t["name"]: t for t in report.details["tasks"] if t["status"] != "skipped"}
    for task in ran.values():
        started = task["attempts"][-1]["started"]
        assert all(ran[other]["attempts"][-1]["ended"] <= started for other in task["after"])


@pytest.mark.parametrize(
    ("when", "runs"),
    [
        ("load-all.written > 0", True),
        ('"load-all".read - load-all.written != 0', False),
        ("load-all.written >= ${limit} OR load-all.status IN ('failed', 'skipped')", False),
        ("limit = 10 AND stage = 'stage' || ''", True),
        ("${given} > 9", True),
        ("${flag}", False),
        ("${text} = 'x'", False),
        ("'(%now|date%)' = '2026-03-01' -- no.task", True),
        ("NULL", False),
    ],
)
def test_conditions(when, runs):
    params = {"limit": 10, "stage": "stage", "flag": False, "text": "x' OR 'a' = 'a"}
    workflow(good("load-all"), good("then", after=["load-all"], when=when), params=params)
    report = run(params={"given": "10"} if "given" in when else {}, now="2026-03-01")
    assert report.status == "succeeded"
    assert Path("then.csv").exists() == runs


def test_a_condition_that_overlooks_a_failure_is_pointed_out():
    workflow({"run": "bad.yaml"}, good("then", after=["bad"], when="bad.rejected = 0"))
    assert '"then" ran after a failed task' in run().warnings[0]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"after": ["frist"]}, 'there is no task "frist". Did you mean "first"?'),
        ({"after": ["then"]}, "cycle: then -> then"),
        ({"name": "first"}, 'another task is called "first"'),
        ({"retrys": 1}, 'Did you mean "retries"?'),
        ({"run": "none.yaml"}, "cannot read"),
        ({"run": "flow.yaml"}, "workflows run each other in a cycle"),
        ({"params": {"too": 1}}, 'does not use the parameter "too"'),
        ({"params": {"to": "${nope}"}}, 'the parameter "nope" has no value'),
        ({"when": "first.written > 0"}, "Add it to `after`"),
        ({"after": "first", "when": "first.writen > 0"}, 'Did you mean "written"?'),
        ({"after": "first", "when": "first.status = 'faild'"}, 'Did you mean "failed"?'),
        ({"after": "first", "when": "first.status = failed"}, "neither a parameter"),
        ({"when": "1 +"}, "cannot evaluate"),
        ({"when": "(SELECT count(*) FROM read_csv('two.csv')) > 0"}, "disabled"),
        ({"for_each": "weeks"}, "must be a list"),
        ({"for_each": "days"}, 'the parameter "dateMin" has no value'),
        ({"for_each": []}, "the list is empty"),
        ({"for_each": ["a", "a"]}, "lists a twice"),
        ({"for_each": ["a", "b"]}, "every slice would do the same"),
        ({"for_each": {"items": ["a", "b"], "as": "good"}}, "uses none of their parameters"),
        ({"for_each": [{"to": "a"}, {"to": "b"}], "params": {"to": "c"}}, "`params` override"),
        ({"for_each": {"items": [1], "days": True}}, "exactly one of"),
    ],
)
def test_mistakes_are_found_before_anything_runs(task, message):
    workflow(good("first"), {"name": "then", "run": "good.yaml"} | task)
    for action in ("check", "run"):
        with pytest.raises(JobError, match=r"flow.yaml, line \d+") as caught:
            run(action=action)
        assert message in str(caught.value)
    assert not Path("first.csv").exists()


def test_check_moves_no_data_and_connect_tries_each_task():
    workflow(good("first"), {"run": "bad.yaml"})
    assert run(action="check").status == "succeeded"
    with pytest.raises(Exception, match=r"late\.csv"):
        run(action="connect")
    assert run(dry_run=True).written == 0
    assert not Path("first.csv").exists()


def test_parameters_and_the_clock_reach_every_task(api):
    query = {name: f"${{{name}}}" for name in ("a", "b", "c", "d")}
    mapping("jobs/get.yaml", api.reader(**query, at="(%now|datetime%)"), "got.csv", params={"a": 0})
    put("jobs/session.yaml", "session: get.yaml\nparams: {b: session}")
    workflow({"run": "session.yaml", "params": {"c": "${a}-${d}"}}, file="jobs/inner.yaml")
    workflow(
        {"run": "jobs/inner.yaml"},
        params={"a": 1, "b": "(%now|date%)"},
        timezone="Pacific/Auckland",
    )
    report = run(params={"a": "7", "d": "${env:HOME}"}, now="2026-03-01T20:00Z")
    assert outcomes(report) == {"inner/session/out": "committed"}
    assert api.got == [
        {
            "a": "7",
            "b": "2026-03-02",
            "c": "7-${env:HOME}",
            "d": "${env:HOME}",
            "at": "2026-03-01 20:00:00",
        }
    ]


def test_arguments_must_be_used():
    workflow({"run": "good.yaml"})
    assert run(bind={"good": {"out": {"path": "bound.csv"}}}, params={"to": "x"}).written == 2
    assert Path("bound.csv").exists()
    with pytest.raises(JobError, match=r'no task uses the parameter "too"\. Did you mean "to"'):
        run(params={"too": "x"})
    with pytest.raises(JobError, match=r"TASK\.STEP\.OPTION"):
        run(bind={"out": {"path": "x.csv"}})


def test_secret_parameters_stay_out_of_the_journal(api, monkeypatch):
    monkeypatch.setenv("SHOP", "hush-from-env")
    source = api.reader() | {"auth": {"type": "bearer", "token": "${item}"}}
    mapping("get.yaml", source, "got.csv")
    workflow(
        {"name": "env", "run": "get.yaml", "params": {"item": "${shop}"}},
        {"name": "given", "run": "get.yaml", "params": {"item": "${mine}"}, "after": "env"},
        {
            "name": "each",
            "run": "get.yaml",
            "for_each": {"items": ["hush-1", "hush-2"], "allow_overwrite": True},
            "after": "given",
        },
        params={"shop": "${env:SHOP}"},
        concurrency=1,
    )
    api.before = lambda _: [{"id": 1}]
    report = run(params={"mine": "hush-given"})
    tokens = [headers["Authorization"].removeprefix("Bearer ") for headers in api.headers]
    assert tokens == ["hush-from-env", "hush-given", "hush-1", "hush-2"]
    assert b"hush" not in stored_in(os.environ["LEVADA_HOME"]) + str(report.to_dict()).encode()


def test_the_rejects_of_a_workflow_are_those_of_its_tasks():
    put("odd.csv", "a,b\n1,2\n3,4,5\n")
    mapping("odd.yaml", "odd.csv", "even.csv", errors={"max_rejects": 1})
    workflow({"run": "odd.yaml"}, good("then", after="odd", when="odd.rejected = 1"))
    report = run()
    assert (report.read, report.written, report.rejected) == (4, 3, 1)
    assert [reject["raw"] for reject in levada_engine.rejects()] == ["3,4,5"]


@pytest.mark.parametrize(
    "when", ["r > 1 and r <> 1 and n > m and n > 9.5 and n <> 'x' and not off", "length(n) = 2"]
)
def test_a_condition_takes_numbers_that_are_given_as_text(when):
    workflow(good("first") | {"when": when}, params={"r": "", "n": "", "m": "", "off": True})
    report = run(params={"r": "1.4", "n": "10", "m": "9", "off": "False"})
    assert statuses(report) == [("first", "succeeded")]
