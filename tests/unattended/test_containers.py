import json
import os
import tempfile
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError
from levada_engine.commands.rejects import csv_lines
from levada_toolkit import machine
from tests.rest.jobs import files_holding
from tests.rest.server import Reply

JOB = "steps: [{read: csv, path: in.csv}, {write: json, path: out.jsonl}]\n"


def test_a_job_on_standard_input_keeps_its_unused_passwords(levada):
    unused = "profiles: {prod: {shop: {password: pr0d-password}}}"
    assert levada("run", "-", "--json", input=JOB + unused).report["written"] == 2
    assert not files_holding("pr0d-password")


def test_a_job_in_a_storage(serve):
    store = serve(lambda r: Reply(JOB.encode()) if r.path == "/a.yaml" else Reply(status=404))
    report = levada_engine.run(f"{store.url}/a.yaml?sig=s1gnature")
    assert (report.job, report.written) == (f"{store.url}/a.yaml", 2)
    with pytest.raises(JobError, match="cannot read the job"):
        levada_engine.run(f"{store.url}/b.yaml")


def test_a_workflow_s_tasks_and_a_script_in_a_storage(serve):
    reader = {"name": "txtfilereader", "parameter": {"path": ["${from}"], "column": ["*"]}}
    writer = {"name": "streamwriter", "parameter": {"print": False}}
    files = {
        "/a.yaml": JOB.encode(),
        "/b.json": {"job": {"content": [{"reader": reader, "writer": writer}]}},
    }
    store = serve(lambda request: Reply(files[request.path]))
    files["/c.yaml"] = {"session": f"{store.url}/a.yaml"}
    files["/flow.yaml"] = {"workflow": [{"run": f"{store.url}/c.yaml"}]}
    assert levada_engine.run(f"{store.url}/flow.yaml").written == 2
    assert levada_engine.run(f"{store.url}/b.json", {"from": "in.csv"}).read == 3


def test_without_a_home_only_a_job_that_needs_one_is_refused(serve, monkeypatch, tmp_path):
    monkeypatch.delenv("LEVADA_HOME")
    monkeypatch.setenv("XDG_STATE_HOME", "/nonexistent")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    access = os.access  # Root may write anywhere.
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != "/" and access(path, mode))
    source, api = {"read": "csv", "path": "in.csv"}, serve(Reply(status=201))
    assert levada_engine.run({"steps": [source, {"write": "sql", "url": "sqlite:///a"}]}).written
    job = {"steps": [source, {"write": "rest", "url": api.url}]}
    assert "LEVADA_HOME" in levada_engine.run(job, check=False).error and not api.requests
    assert levada_engine.run(job | {"state": "state/"}).written == 2


@pytest.mark.parametrize(
    ("groups", "files", "limits"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/memory.max": 512 << 20}, (1, 512)),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (64, None)),
        (
            "2:cpu,cpuacct:/pod\n1:memory:/pod",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 250000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 9223372036854771712,
            },
            (3, None),
        ),
    ],
)
def test_a_cgroup_s_limits(tmp_path, monkeypatch, groups, files, limits):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | {"proc/self/cgroup": groups}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert (machine.cores(tmp_path), machine.memory_mb(tmp_path)) == limits


def test_rejects_are_corrected_as_csv_and_loaded_alone(levada):
    lines = [{"id": "x1", "note": "=1+1"}, {"id": 2}, {"id": "x3", "note": "'=a,\n"}]
    Path("in.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    source, target = {"types": {"id": "integer"}}, {"write": "sql", "url": "sqlite:///a.db"}
    target["mode"] = "append"
    steps = [source | {"name": "t", "read": "json", "path": "in.jsonl"}, target]
    levada_engine.run({"steps": steps, "errors": {"max_rejects": 2}})
    listed = levada("rejects", "--csv").stdout
    assert listed.startswith("\ufeffid,note,_position,_reason,_raw\nx1,'=1+1,")
    Path("fixed.csv").write_text(listed.replace("\nx", "\n"))
    fixed = {"for_excel": True, "exclude": ["_position", "_reason", "_raw"]}
    steps[0] = source | {"name": "t", "read": "csv", "path": "fixed.csv"} | fixed
    levada_engine.run({"steps": steps})
    rows = levada_engine.read("a.db", table="t").read_all().sort_by("id").to_pylist()
    assert [row["note"] for row in rows] == ["=1+1", None, "'=a,\n"]


def test_odd_rejects_lose_nothing_as_csv(capsys):
    record = {"id": "1", "=a": {"b": [1, None]}, "_reason": "", "__reason": None, "p": "***"}
    raws = [json.dumps(record), '{"id": 1, "id": 2}']
    rejects = [{"table": "t", "position": "here", "reason": "why", "raw": raw} for raw in raws]
    header, whole, repeated = csv_lines(lambda: rejects)
    assert repeated.endswith('"{""id"": 1, ""id"": 2}"') and "1 of these" in capsys.readouterr().err
    Path("fixed.csv").write_text(f"{header}\n{whole}\n")
    source = {"read": "csv", "path": "fixed.csv", "for_excel": True}
    source["types"] = {"id": "text", "=a": "json"}
    source["exclude"] = ["___position", "___reason", "___raw"]
    levada_engine.run({"steps": [source, {"write": "json", "path": "out.jsonl"}]})
    assert json.loads(Path("out.jsonl").read_text()) == record
