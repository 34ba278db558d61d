"""Workers that are killed in the middle of a run."""

import sqlite3
from contextlib import closing

import pytest

from levada_toolkit.threads import in_background
from tests.dask.cluster import Cluster
from tests.workflow.support import eventually, mapping, outcomes, put, recorded, run


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def run_and_kill(cluster, api, homes, when):
    """Kills the job's worker while the API holds back its reply."""
    for home in homes[len(cluster.workers) :]:
        cluster.join(home)
    going = in_background(lambda: run("job.yaml", worker=cluster.address))
    eventually(when)
    cluster.kill(recorded()["report"]["worker"])
    api.released.set()
    return going.result(90)


def ids(api):
    return [record["id"] for record in api.posted]


def test_a_load_goes_on_elsewhere_and_doubles_nothing(scheduler, api):
    def page(query):
        number = int(query["page"])
        if number == 3:
            api.hold()
        return [{"id": number}] if number <= 4 else []

    api.before = page
    target = {"write": "sql", "url": "sqlite:///a.db", "table": "t", "mode": "append"}
    mapping("job.yaml", api.reader() | {"paginate": {"type": "page", "start": 1}}, target)
    report = run_and_kill(scheduler, api, ["a", "b"], lambda: {"page": "3"} in api.got)
    assert (report.status, report.written) == ("succeeded", 4)
    assert [attempt["status"] for attempt in recorded()["attempts"]] == ["failed", "succeeded"]
    with closing(sqlite3.connect("a.db")) as db:
        assert db.execute("SELECT id FROM t").fetchall() == [(1,), (2,), (3,), (4,)]


@pytest.fixture
def sending(api):
    api.before = lambda record: api.hold() if record["id"] == 2 else None
    mapping("job.yaml", put("in.csv", "id\n1\n2\n3\n").name, api.writer())


def test_another_worker_goes_on_from_what_the_lost_one_had_sent(scheduler, api, sending):
    report = run_and_kill(scheduler, api, ["c", "d"], lambda: ids(api) == [1, 2])
    assert (report.exit_code, outcomes(report), ids(api)) == (1, {"out": "in doubt"}, [1, 2, 3])
    assert f"levada resolve {report.run}" in report.error
    assert recorded()["report"]["error"] == report.error
    assert (report.written, report.in_doubt, ids(api)) == (2, 1, [1, 2, 3])
