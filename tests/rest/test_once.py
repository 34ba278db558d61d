"""A record is sent once, also under a new host name and across a power cut."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from attrs import frozen

import levada_engine
from levada.contract import Writer
from levada.registry import registry
from levada_engine.jobs.loading import load_mapping
from levada_engine.request import Request
from levada_engine.state.editing import adopt, job_states
from tests.rest.jobs import query, send
from tests.rest.server import Reply, rows

ONE = {"url": "/{id}"}


def night(api, host, incremental, **request):
    url = api.url.replace("127.0.0.1", host)
    reader = {"read": "json", "path": "day-*.jsonl", "incremental": incremental}
    writer = {"write": "rest", "url": url, "retries": 0, "concurrency": 1}
    Path("job.json").write_text(json.dumps({"steps": [reader, writer]}))
    return levada_engine.run("job.json", check=False, **request)


@pytest.mark.parametrize("incremental", [True, False])
def test_a_new_host_name_is_the_same_api_or_another(serve, incremental):
    replies = iter([{}, Reply(status=403)])
    api = serve(lambda _: next(replies, {}))
    Path("day-1.jsonl").write_text('{"id":1}\n{"id":2}\n')
    assert night(api, "127.0.0.1", incremental).written == 1
    error = night(api, "localhost", incremental).error
    assert "state adopt" in error and "--start-over" in error and len(api.requests) == 2
    job_states(load_mapping(Request(file="job.json")), edit=adopt)
    assert night(api, "localhost", incremental).written == 1
    assert [each.json["id"] for each in api.requests] == [1, 2, 2]
    if incremental:
        assert night(api, "127.0.0.1", True).written == 0
        assert "state adopt" in night(api, "127.1", True).error
        assert night(api, "127.1", True, start_over=True).written == 2
        assert [night(api, host, True).written for host in ("localhost", "127.1")] == [0, 0]


@pytest.fixture
def synced(monkeypatch):
    """How many requests the logs knew of at each sync."""

    def sync(_):
        logs = query("SELECT value FROM state WHERE key LIKE '%/load:%'", journal())
        counts.append(sum(json.loads(log).get("sent", 0) for (log,) in logs))

    counts = [0]
    monkeypatch.setattr(os, "fdatasync", sync, raising=False)
    return counts


def journal():
    return levada_engine.home() / "journal.db"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"idempotency_header": "Key"},
        {"mode": "mirror", "keys": ["id"], "update": ONE, "delete": ONE},
    ],
)
def test_no_request_leaves_before_its_log_is_synced(serve, synced, options):
    def answer(request):
        is_covered.append(len(api.requests) <= max(synced))
        return request.json

    is_covered, api = [], serve(answer)
    report = send([{"id": n} for n in range(12)], api.url, concurrency=4, **options)
    assert report.written == 12 and is_covered == [True] * 12, report.error


def test_a_plugin_that_asks_for_its_key_once_gets_a_sync(monkeypatch, synced):
    @frozen
    class Keyed(Writer):
        streaming, itemized, resumable, rerun_takes = False, True, True, "missing"

        def begin(self, context):
            return SimpleNamespace(commit=lambda: None, abort=lambda: None)

        def write(self, transaction, stream):
            for row in range(sum(map(len, stream))):
                stream.log.send([row])
                covered.append(max(synced))
                stream.log.settle([row], arrived=True)

    covered = []
    monkeypatch.setitem(registry().stand_ins, ("writer", "keyed"), Keyed)
    Path("in.csv").write_text("id\n1\n2\n3\n")
    levada_engine.run({"steps": [{"read": "csv", "path": "in.csv"}, {"write": "keyed"}]})
    assert covered == [1, 2, 3]


def test_a_log_that_a_power_cut_set_back_gives_no_key_to_another_request(serve):
    def answer(request):
        states.append(query("SELECT * FROM state", journal()))
        return Reply(status=403 if len(states) == 3 else 200)

    states, api = [], serve(answer)
    options = {"method": "PUT", "idempotency_header": "Key", "concurrency": 1}
    assert send(rows(1, 2, 3), api.url, **options).written == 2
    with closing(sqlite3.connect(journal())) as database, database:
        database.execute("DELETE FROM state")
        database.executemany("INSERT INTO state VALUES (?, ?)", states[0])
    assert send(rows(1, 2, 3), api.url, **options).written == 3
    sent = {(request.headers["Key"], request.body) for request in api.requests}
    assert len(dict(sent)) == len(sent)
