"""Django REST Framework, Strawberry and Datasette, read as a new user would: with no options."""

import subprocess
import sys
from pathlib import Path

import pytest
import trustme

import levada_engine
from tests.rest.jobs import failure, ids, load, loaded, send

ALL = list(range(1, 58))
TREES = "query($after: String) { trees(after: $after) { edges { node { height } } %s } }"
PAGE_INFO = "pageInfo { hasNextPage endCursor }"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("servers")


@pytest.fixture(scope="module")
def servers(folder):
    command = [sys.executable, "-P", Path(__file__).with_name("real_servers.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        yield [f"http://127.0.0.1:{int(port)}" for port in process.stdout.readline().split()]


@pytest.mark.parametrize("style", ["page", "offset", "cursor"])
def test_django_rest_framework(servers, style):
    assert ids(f"{servers[0]}/{style}")[:57] == ALL


def test_a_mirror_to_django_rest_framework(servers, levada):
    url, one = f"{servers[0]}/tags/", "/tags/{remote_id}/"
    flags = ["--mode=mirror", "--key=model", "-w", f"update.url={one}", "-w", f"delete.url={one}"]
    for text, changes in ("a,x\nb,x\nc,x\n", (3, 0)), ("d,x\nb,y\nc,x\n", (2, 1)):
        Path("tags.csv").write_text(f"model,app_label\n{text}")
        report = levada("copy", "tags.csv", url, *flags, "--json").report
        assert (report["written"], report["deleted"]) == changes
        assert levada_engine.diff("tags.csv", url, "model", ["id"]).equal


def test_the_job_of_a_live_spec_loads_every_row(servers, levada, monkeypatch):
    Path("job.yaml").write_text(levada("import", "openapi", f"{servers[0]}/schema").stdout)
    monkeypatch.setenv("API_CLIENT_ID", "levada")
    monkeypatch.setenv("API_CLIENT_SECRET", "throwaway-secret")
    levada_engine.run("job.yaml")

    def rows(table):
        return levada_engine.read("api.db", table=table).read_all().to_pylist()

    for table in ("trees", "offset", "cursor"):
        assert [tree["id"] for tree in rows(table)][:57] == ALL
    pairs = [(tree["_trees_id"], tree["id"]) for tree in rows("trees_younger")]
    assert pairs == [(old, young) for old in ALL for young in ALL[old : old + 2]]


def test_a_cut_csv_reply_with_no_way_on_fails(servers):
    assert "larger page" in failure(f"{servers[1]}/park/trees.csv?_sort=kind")


def test_oauth2(servers):
    assert "401" in failure(f"{servers[0]}/private")
    client = {"client_id": "levada", "client_secret": "throwaway-secret"}
    auth = {"type": "oauth2", "token_url": f"{servers[0]}/token"} | client
    assert ids(f"{servers[0]}/private", auth=auth)[:57] == ALL
    assert "403" in load(f"{servers[0]}/private", auth=auth | {"params": {"scope": "write"}}).error


def test_a_service_account(servers, folder):
    own, other = (trustme.CA().private_key_pem for _ in range(2))
    own.write_to_path(folder / "account.pem")
    auth = {"type": "jwt", "algorithm": "ES256", "claims": {"iss": "robot"}}
    auth |= {"token_url": "/assertion", "key": other.bytes().decode()}
    assert "invalid_grant" in failure(f"{servers[0]}/private", auth=auth)
    assert ids(f"{servers[0]}/private", auth=auth | {"key": own.bytes().decode()})[:57] == ALL


def test_only_the_invalid_records_of_a_batch_are_rejects(servers):
    records, url = [{"name": "ash"}, {"name": "tree 3"}, {"name": "yew"}], f"{servers[0]}/page"
    report = send(records, url, errors={"max_rejects": 1}, batch_size=3)
    assert (report.written, report.rejected) == (2, 1)
    load(url)
    assert [tree["name"] for tree in loaded()[57:]] == ["ash", "yew"]


def test_strawberry(servers):
    url = f"{servers[0]}/graphql"
    assert "$after" in failure(
        url, json={"query": f"{{ trees {{ edges {{ cursor }} {PAGE_INFO} }} }}"}
    )
    report = load(url, json={"query": TREES % PAGE_INFO}, records="$.data.trees.edges[*].node")
    assert [tree["height"] for tree in loaded()] == ALL
    assert "type: relay" in report.notes[0]


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("trees.json", 57),
        ("trees.json?_shape=array", 57),
        ("ponds.json", 3),
        ("trees.json?kind=elm", 28),
        ("trees.csv", 57),
        ("ponds.csv", 3),
    ],
)
def test_datasette(servers, path, count):
    trees = levada_engine.read(f"{servers[1]}/park/{path}").read_all()
    assert len(set(trees["id"].to_pylist())) == len(trees) == count and "kind" in trees.schema.names
