"""The manual's recipes, against models of their services."""

import gzip
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from textwrap import indent
from urllib.parse import urlencode

import jwt
import pytest
import trustme

import levada_engine
from tests.rest.server import Reply, rows

PAGE = (Path(__file__).parents[2] / "docs/connectors/rest-recipes.md").read_text()


@pytest.fixture
def run(serve, monkeypatch):
    def run(title, answer):
        step = re.search(rf"(?s)## {title}.*?```yaml\n(.*?)```", PAGE)[1]
        for name in re.findall(r"env:(\w+)", step):
            monkeypatch.setenv(name, f"value-of-{name}")
        step = re.sub(r"https://[^/\s]+", serve(answer).url, step).replace(
            "second: 0.5", "second: 999"
        )
        target = "- {write: json, path: out-(%now|%Y%m%d%H%M%S%).jsonl}"
        Path("job.yaml").write_text(f"steps:\n-\n{indent(step, '  ')}{target}")
        levada_engine.run("job.yaml", now=datetime(2026, 1, 20, tzinfo=UTC))
        return list(map(json.loads, next(Path().glob("out-*")).read_text().splitlines()))

    return run


def test_github_search(run):
    def answer(request):
        since, until = request.query["q"].split("updated:")[1].split("..")
        found = [each for each in issues if since <= each["updated_at"] <= until]
        page = int(request.query.get("page", 1))
        link = f'<{request.path}?{urlencode(request.query | {"page": page + 1})}>; rel="next"'
        body = {"total_count": len(found), "incomplete_results": False}
        body["items"] = found[page * 100 - 100 : page * 100]
        return Reply(body, 200, {"Link": link} if found[page * 100 : 1000] else {})

    issues = [{"id": n, "updated_at": f"2026-01-{n // 99 + 1:02}T08:00:00Z"} for n in range(1300)]
    assert run("GitHub", answer) == issues


def test_salesforce(run):
    def answer(request):
        if not request.path.endswith("/results"):
            return {"id": "750", "state": "JobComplete", "numberRecordsProcessed": 2}
        part = request.query.get("locator", "first")
        headers = {
            "Content-Type": "text/csv",
            "Sforce-Locator": "MTA" if part == "first" else "null",
        }
        return Reply(f'"Id","Name"\n"{part}","Ana"\n'.encode(), 200, headers)

    assert [each["Id"] for each in run("Salesforce", answer)] == ["first", "MTA"]


def test_auth0(run):
    def answer(request):
        if request.path == "/oauth/token":
            return {"access_token": "t0ken"} if "audience" in request.form else Reply(status=403)
        if request.path == "/acme.json.gz":
            return Reply(gzip.compress(b'{"user_id":"a"}\n'))
        return {"id": "job_1", "status": "completed", "location": "/acme.json.gz"}

    assert run("Auth0", answer) == [{"user_id": "a"}]


def test_google_drive(run):
    def answer(request):
        if request.form:
            claims = jwt.decode(request.form["assertion"], options={"verify_signature": False})
            assert claims["iss"] == "a@b" and claims["scope"].endswith("drive.readonly")
            return {"access_token": "t0ken", "expires_in": 3600}
        more = {} if request.query else {"nextPageToken": "next"}
        return {"files": rows(len(request.query)), "incompleteSearch": False} | more

    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    Path("service-account.json").write_text(json.dumps({"private_key": key, "client_email": "a@b"}))
    assert run("Google", answer) == rows(0, 1)
