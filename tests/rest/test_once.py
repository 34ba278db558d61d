"""A record is sent once, also under a new host name and across a power cut."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import levada_engine
from levada_engine.jobs.loading import load_mapping
from levada_engine.request import Request
from levada_engine.state.editing import adopt, job_states
from tests.rest.jobs import send
from tests.rest.server import Reply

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


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"idempotency_header": "Key"},
        {"mode": "mirror", "keys": ["id"], "update": ONE, "delete": ONE},
    ],
)
def test_no_request_leaves_before_its_log_is_synced(serve, monkeypatch, options):
    def sync(_):
        with closing(sqlite3.connect(levada_engine.home() / "journal.db")) as journal:
            logs = journal.execute("SELECT value FROM state WHERE key LIKE '%/load:%'")
            synced.append(sum(json.loads(log).get("sent", 0) for (log,) in logs))

    def answer(request):
        is_covered.append(len(api.requests) <= max(synced, default=0))
        return request.json

    synced, is_covered, api = [], [], serve(answer)
    monkeypatch.setattr(os, "fdatasync", sync, raising=False)
    report = send([{"id": n} for n in range(12)], api.url, concurrency=4, **options)
    assert report.written == 12 and is_covered == [True] * 12, report.error
