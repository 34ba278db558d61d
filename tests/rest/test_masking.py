"""Secrets in parameters and addresses. With a program as its argument, it makes the stored state:

python -m tests.rest.test_masking PATH/TO/0.1.0/levada
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import levada_engine
from tests.rest.jobs import files_holding, ids, load, loaded
from tests.rest.server import Api, Reply, rows

KEY = "k3y7Fq92xz"
RELEASED = Path(__file__).with_name("masked_state.sql")


def job_file(source, **more):
    target = {"write": "json", "path": "out.jsonl", "overwrite": True}
    Path("job.json").write_text(json.dumps({"steps": [source, target]} | more))
    return "job.json"


def test_parameters_are_masked_by_their_names(levada):
    secret = {name: f"{name}-value" for name in ("pwd", "access_key", "pass", "appid", "jwt")}
    ordinary = {name: f"{name}-value" for name in ("page_token", "sort_key", "author", "keys")}
    Path("in.json").write_text(json.dumps([{"text": value} for value in secret.values()]))
    job = job_file({"read": "json", "path": "in.json"}, params=dict.fromkeys(secret | ordinary, ""))
    given = [f"-p{name}={value}" for name, value in (secret | ordinary).items()]
    done = levada("run", job, *given, "--json")
    assert done.report["params"] == dict.fromkeys(secret, "***") | ordinary
    assert [record["text"] for record in loaded()] == list(secret.values())
    for value in secret.values():
        assert value not in done.stdout + done.stderr
        assert {file.name for file in files_holding(value)} == {"in.json", "out.jsonl"}


@pytest.mark.parametrize("status", [200, 404])
@pytest.mark.parametrize(
    "source",
    [
        {"read": "rest", "url": "${env:HOOK_URL}"},
        {"read": "rest", "base_url": "${env:HOOK_URL}", "url": "more"},
        {"read": "rest", "base_url": "${env:HOST}", "url": "/v6/${env:K}/latest"},
        {"read": "rest", "url": "${env:HOST}/v6", "query": {"appid": "${it}"}},
        {"read": "rest", "url": "${env:HOST}/v6", "headers": {"X-Auth-Key": "${it}"}},
        {"read": "json", "path": "${env:HOOK_URL}/all.json", "incremental": True},
    ],
    ids=str,
)
def test_a_key_in_a_request_is_nowhere_else(serve, monkeypatch, source, status):
    api = serve(Reply(rows(1) if status == 200 else {"error": f"unknown key {KEY}"}, status))
    for name, value in {"HOOK_URL": f"{api.url}/hooks/{KEY}", "HOST": api.url, "K": KEY}.items():
        monkeypatch.setenv(name, value)
    target = {"write": "sql", "url": "sqlite:///shop.db", "table": "t"}
    params = {"it": KEY} if "${it}" in str(source) else {}
    report = levada_engine.run({"steps": [source, target]}, params=params, check=False)
    assert KEY in api.requests[0].target + str(api.requests[0].headers)
    assert KEY not in json.dumps(report.to_dict()) and files_holding(KEY) == []
    if status == 200:
        assert report.written == 1
    else:
        assert api.url in report["error"] and "404" in report["error"]


def test_the_name_of_a_copy_is_masked(serve, levada):
    done = levada("copy", f"{serve(rows(1)).url}/weather?appid={KEY}", "out.jsonl", "--json")
    assert "weather?appid=***" in done.report["job"]
    assert KEY not in done.stdout + done.stderr and files_holding(KEY) == []


def test_a_short_secret_does_not_make_credentials_of_other_parameters(serve):
    def answer(request):
        if "after" in request.query:
            return rows(2)
        return Reply(rows(1), headers={"Link": '<?after=1>; rel="next"'})

    api = serve(answer)
    assert ids(f"{api.url}/?pin=1&page=1") == [1, 2]
    assert api.requests[1].query == {"after": "1", "pin": "1"}


def test_links_that_repeat_a_masked_path_can_be_resumed(serve, monkeypatch):
    def answer(request):
        page = int(request.query.get("page", 1))
        if page == 3:
            return Reply(status=400) if len(api.requests) == 3 else rows(3)
        link = f'<{api.url}/{KEY}/all?page={page + 1}>; rel="next"'
        return Reply(rows(page), headers={"Link": link})

    api = serve(answer)
    monkeypatch.setenv("URL", f"{api.url}/{KEY}/all")
    assert load("${env:URL}").status == "failed" and files_holding(KEY) == []
    assert load("${env:URL}", {"resume": True}).written == 3
    assert [request.target for request in api.requests[3:]] == [f"/{KEY}/all?page=3"]


# The loopback server is their proxy, so that no port or folder is part of a key.
VARIABLES = {"URL": f"http://api.test/hooks/{KEY}?code={KEY}", "K": KEY}
BY_ID = {"read": "rest", "incremental": {"field": "id"}}
FEEDS = {
    "whole": BY_ID | {"url": "${env:URL}"},
    "path": BY_ID | {"url": "http://api.test/v6/${env:K}/latest"},
    "query": BY_ID | {"url": "http://api.test/v6", "query": {"appid": KEY, "token": "t0k3n"}},
    "parameter": BY_ID | {"url": "http://api.test/v8?for=${access_key}&by=${api_key}"},
    "copy http://api.test/v7?jwt=" + KEY: BY_ID | {"url": f"http://api.test/v7?jwt={KEY}"},
    "file": {"read": "json", "path": f"http://api.test/a.json?jwt={KEY}", "incremental": True},
    "link": {"read": "json", "path": "${env:URL}", "incremental": True},
}


def feed(name, **changes):
    target = {"write": "rest", "url": "http://crm.test/in"}
    params = {"access_key": KEY, "api_key": "4p1k3y"}
    return {"name": name, "params": params, "steps": [FEEDS[name] | changes, target]}


def test_masking_more_does_not_orphan_the_state_of_0_1_0(serve, monkeypatch):
    records = rows(1, 2)
    api = serve(lambda request: records if request.method == "GET" else {})
    for name, value in (VARIABLES | {"HTTP_PROXY": api.url}).items():
        monkeypatch.setenv(name, value)
    with closing(sqlite3.connect(Path(os.environ["LEVADA_HOME"], "journal.db"))) as journal:
        journal.executescript(RELEASED.read_text())

    def written():
        return {name: levada_engine.run(feed(name)).written for name in FEEDS}

    assert written() == dict.fromkeys(FEEDS, 0)
    records += rows(3)
    assert written() == dict.fromkeys(FEEDS, 1)
    # A masked value may as well select records.
    with pytest.raises(levada_engine.RunFailed, match="a masked value has changed"):
        levada_engine.run(feed("query", query={"appid": "other", "token": "t0k3n"}))
    monkeypatch.setenv("K", "other")
    records += rows(0)
    assert levada_engine.run(feed("path")).written == 2  # No state names record 1.


def make(program):
    api = Api(lambda request: rows(1, 2) if request.method == "GET" else {})
    with TemporaryDirectory() as home:
        variables = VARIABLES | {"HTTP_PROXY": api.url, "LEVADA_HOME": home}
        for name in FEEDS:
            (job := Path(home, "job.json")).write_text(json.dumps(feed(name)))
            subprocess.run([program, "run", job], env=variables, check=True)
        with closing(sqlite3.connect(Path(home, "journal.db"))) as journal:
            kept = (s for s in journal.iterdump() if "INSERT" not in s or '"attempts"' not in s)
            version = journal.execute("PRAGMA user_version").fetchone()[0]
            dump = "\n".join([*kept, f"PRAGMA user_version = {version};\n"])
            RELEASED.write_text(dump.replace(home, "/jobs").replace(os.getcwd(), "/jobs"))


if __name__ == "__main__":
    make(*sys.argv[1:])
