"""One scheduler and two workers. Only the second has the secret and an extra plugin."""

import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

import levada_engine
from levada.errors import JobError
from levada_dask.cluster import connect
from levada_engine import Journal, Request, execute
from levada_toolkit.threads import in_background
from tests.conftest import LEVADA
from tests.dask.cluster import Cluster
from tests.workflow.support import eventually, mapping, put, recorded, run, stored_in, workflow

PLUGIN = """
from attrs import frozen
from levada.contract import Reader
from levada.hooks import hookimpl

@frozen
class Rare(Reader):
    def read(self, context, split):
        yield [{"id": 1}]

@hookimpl
def levada_readers():
    return {"rare": Rare}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    put(folder / "site/rare.py", PLUGIN)
    put(folder / "site/rare-1.dist-info/METADATA", "Name: rare\nVersion: 1\n")
    put(folder / "site/rare-1.dist-info/entry_points.txt", "[levada.v1]\nreader.rare = rare\n")
    put(folder / "rich.env", "SHOP=hush-there\n")
    with Cluster(folder) as cluster:
        cluster.plain = cluster.join("plain")
        cluster.rich = cluster.join(
            "rich",
            flags=["--env-file", folder / "rich.env", "-vv", "--log-format", "json"],
            PYTHONPATH=os.pathsep.join([str(folder / "site"), os.environ.get("PYTHONPATH", "")]),
        )
        yield cluster


def test_the_example_gives_what_it_gives_here(cluster, levada):
    reports = []
    for worker in ("local", cluster.address):
        jobs = shutil.copytree(Path(__file__).parents[2] / "docs/examples/workflow", worker[:3])
        report = levada("run", f"{jobs}/nightly.yaml", "--worker", worker, "--json").report
        names = ("name", "read", "passed", "written", "filtered", "outcome")
        steps = [[step[name] for name in names] for step in report["steps"]]
        reports.append((steps, Path(jobs, "totals.csv").read_text()))
    assert reports[0] == reports[1]
    task = recorded(report["details"]["tasks"][0]["run"])
    assert (task["status"], task["written"], task["parent"]) == ("succeeded", 2, report["run"])
    assert (task["request"]["worker"], task["request"]["job"]) == (cluster.address, None)


def test_slices_spread_over_the_workers(cluster, api):
    together = threading.Barrier(2, timeout=30)
    api.before = lambda _: [{"n": together.wait()}]
    mapping("get.yaml", api.reader(n="${item}"), "${item}.csv")
    put("far.yaml", {"session": "get.yaml", "worker": cluster.address})
    workflow({"run": "far.yaml", "for_each": [1, 2]})
    tasks = run().details["tasks"]
    assert [task["status"] for task in tasks] == ["succeeded"] * 2
    assert {recorded(task["run"])["report"]["worker"] for task in tasks} == set(cluster.workers)


def test_rejects_reach_the_caller_but_not_the_scheduler(cluster):
    bad = [f"{n},{os.urandom(500).hex()},x" for n in range(3000)]
    put("odd.csv", "\n".join(["a,b", *["1,2"] * 4000, *bad, ""]))
    steps = [
        {"name": "in", "read": "csv", "path": "odd.csv"},
        {"write": "csv", "path": "even.csv"},
        {"write": "json", "path": "odd.jsonl", "from": "in.rejects"},
    ]
    put("job.yaml", {"steps": steps})
    before = bytes_received(cluster)
    assert run("job.yaml", worker=cluster.address).rejected == 3000
    assert bytes_received(cluster) - before < 500_000
    assert [reject["raw"] for reject in levada_engine.rejects()] == bad
    assert len(Path("odd.jsonl").read_text().splitlines()) == 3000


def bytes_received(cluster):
    """The sizes of all that the scheduler has been asked to queue, from the first call on."""

    def count(dask_scheduler):
        if not hasattr(dask_scheduler, "queued"):
            dask_scheduler.queued, put = [], dask_scheduler.handlers["queue_put"]

            async def counted(data=None, **more):
                dask_scheduler.queued.append(len(data or b""))
                await put(data=data, **more)

            dask_scheduler.handlers["queue_put"] = counted
        return sum(dask_scheduler.queued)

    return connect(cluster.address).run_on_scheduler(count)


def test_incremental_state_is_the_callers(cluster):
    source = {"read": "csv", "path": "in/*.csv", "incremental": True}
    mapping("job.yaml", source, "out/${n}-(%now|timestamp%).csv", params={"n": "x"})
    for day, worker in enumerate([cluster.address, "local", cluster.address], 1):
        put(f"in/{day}.csv", f"id\n{day}\n")
        assert run("job.yaml", worker=worker, now=f"2026-03-0{day}").written == 1


def test_the_callers_state_store_outlasts_its_home(cluster, api, monkeypatch):
    put("two.csv", "id\n1\n2\n")
    mapping("a.yaml", {"read": "csv", "path": "two.csv", "incremental": True}, api.writer())
    monkeypatch.setenv("LEVADA_STATE", "state")
    for home in ("first", "second"):
        monkeypatch.setenv("LEVADA_HOME", os.path.abspath(home))
        assert run("a.yaml", worker=cluster.address).status == "succeeded"
    assert (len(api.posted), Path("state").is_dir()) == (2, True)


def test_a_job_goes_only_where_it_can_run(cluster):
    mapping("job.yaml", {"read": "rare"}, "${item}.csv")
    workflow({"run": "job.yaml", "for_each": [1, 2, 3]})
    tasks = run(worker=cluster.address).details["tasks"]
    assert [recorded(task["run"])["report"]["worker"] for task in tasks] == [cluster.rich] * 3


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ({"read": "unheard"}, 'no reader named "unheard"'),
        ({"read": "sql", "url": "oracle+oracledb://127.0.0.1:1/x", "table": "t"}, "oracledb"),
        ({"read": "csv", "path": "${env:NOWHERE}"}, "NOWHERE is not set"),
    ],
)
def test_a_job_that_none_can_run_is_refused_up_front(cluster, source, missing):
    mapping("job.yaml", source, "out.csv")
    mapping("first.yaml", put("in.csv", "id\n1\n").name, "first.csv")
    workflow({"run": "first.yaml"}, {"run": "job.yaml", "after": "first"})
    for file in ("job.yaml", "flow.yaml"):
        with pytest.raises(JobError, match="no worker can run this job") as caught:
            run(file, worker=cluster.address)
        assert all(text in str(caught.value) for text in (missing, *cluster.workers))
    assert not Path("first.csv").exists()


def test_streams_and_relative_paths_are_not_taken_for_the_worker_s_own(cluster):
    put("two.csv", "id\n1\n2\n")
    for ends in (("-", "out.csv"), ("two.csv", "-")):
        with pytest.raises(JobError, match="standard stream"):
            run(mapping("a.yaml", *ends), worker=cluster.address)
    steps = [{"read": "csv", "path": "two.csv"}, {"name": "out", "write": "csv", "path": "x.csv"}]
    report = run({"steps": steps}, bind={"out": {"path": "bound.csv"}}, worker=cluster.address)
    assert (report.error, Path("bound.csv").read_text()) == (None, "id\n1\n2\n")


def test_secrets_resolve_on_the_worker_and_stay_there(cluster, api, monkeypatch):
    monkeypatch.setenv("SHOP", "hush-here")
    api.before = lambda _: 400
    mapping("get.yaml", api.reader(token="${a}", api_key="${b}"), "out.csv")
    workflow({"run": "get.yaml"}, params={"a": "${env:SHOP}"})
    report = run(params={"b": "hush-given"}, worker=cluster.address)
    assert api.got == [{"token": "hush-there", "api_key": "hush-given"}]
    assert "400" in report.error
    logged = (cluster.folder / "rich.log").read_text()
    assert f'"run": "{report.tasks[0]["run"]}"' in logged and '"status": 400' in logged
    assert "hush" not in logged
    assert b"hush" not in stored_in(os.environ["LEVADA_HOME"]) + str(report.to_dict()).encode()


def test_progress_reaches_the_caller(cluster, api):
    api.before = lambda _: api.hold()
    job = mapping("send.yaml", put("in.csv", "id\n1\n2\n").name, api.writer())
    seen = []
    going = in_background(
        lambda: execute(Request(file=str(job), worker=cluster.address), seen.append)
    )
    eventually(lambda: seen and seen[-1].read == 2)
    assert (recorded()["status"], recorded()["read"]) == ("running", 2)
    api.released.set()
    assert going.result(60).written == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_job_stops_with_its_caller(cluster, api, how):
    api.before = lambda _: api.hold()
    mapping("get.yaml", api.reader(n=1), "out.csv")
    command = [LEVADA, "run", "get.yaml", "--worker", cluster.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as caller:
        eventually(lambda: api.got)
        caller.send_signal(how)
        said = caller.communicate()[1]
    assert how == signal.SIGKILL or (caller.returncode == 130 and "out.csv: unchanged" in said)
    api.released.set()
    eventually(lambda: not list(cluster.folder.glob("*/locks/spool-*")))
    assert (recorded()["status"], Path("out.csv").exists()) == ("interrupted", False)
    assert run("get.yaml", worker=cluster.address, resume=True).written == 1


def test_slices_wait_for_a_worker_and_can_be_stopped_there(cluster, api):
    api.before = lambda _: api.hold()
    mapping("get.yaml", api.reader(n="${item}"), "${item}.csv")
    workflow({"run": "get.yaml", "for_each": [1, 2, 3, 4]})
    going = in_background(lambda: run(worker=cluster.address))
    eventually(lambda: len(api.got) == 2)

    def statuses():
        return sorted(task["status"] for task in recorded()["report"]["details"]["tasks"])

    eventually(lambda: statuses() == ["pending", "pending", "running", "running"])
    with Journal() as journal:
        journal.cancel(recorded()["id"])
    assert going.result(60).exit_code == 130
    api.released.set()
    assert run(worker=cluster.address, resume=True).written == 4


def test_it_listens_on_one_loopback_port_each(cluster):
    for process in (cluster.scheduler, *cluster.workers.values()):
        sockets = psutil.Process(process.pid).net_connections()
        assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]


def test_a_rerun_asks_the_workers_whether_a_task_would_double(cluster, api):
    put("one.csv", "id\n1\n")
    mapping("send.yaml", "one.csv", api.writer(headers={"Key": "${env:SHOP}"}))
    mapping("late.yaml", "late.csv", "copy.csv")
    workflow({"run": "send.yaml"}, {"run": "late.yaml"})
    assert run(worker=cluster.address).status == "failed"
    put("late.csv", "id\n1\n")
    assert (run(worker=cluster.address).error, api.posted) == (None, [{"id": 1}])
