from pathlib import Path

import keyring
import pytest
import yaml

import levada_engine
from levada.errors import JobError
from levada_engine.jobs.secret_files import FileSecret
from tests.rest.jobs import files_holding
from tests.rest.server import Reply

VALUE = "pl4in-looking"


@pytest.fixture
def echo(serve):
    return serve(lambda request: Reply({"you said": request.headers["X-Thing"]}, 400))


def job(api, value, file="jobs/a.yaml", **top):
    source = {"read": "rest", "url": api.url, "headers": {"X-Thing": value}}
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(yaml.safe_dump({"steps": [source, {"write": "csv", "path": "o"}]} | top))
    return file


@pytest.mark.parametrize("saved", [f"{VALUE}\n", f"\ufeff{VALUE}\r\n", VALUE])
def test_a_file_beside_the_job(echo, saved):
    file = job(echo, "${file:key}")
    Path("jobs/key").write_text(saved, newline="")
    assert '"you said": "***"' in levada_engine.run(file, check=False).error
    assert echo.requests[0].headers["X-Thing"] == VALUE
    assert files_holding(VALUE) == [Path("jobs/key")]


def test_a_workflow_s_file_reaches_a_task_in_another_folder(echo):
    Path("key").write_text(VALUE)
    tasks = [{"run": job(echo, "${thing}"), "params": {"thing": "${file:key}"}}]
    Path("flow.yaml").write_text(yaml.safe_dump({"workflow": tasks}))
    levada_engine.run("flow.yaml", check=False)
    assert echo.requests[0].headers["X-Thing"] == VALUE
    assert files_holding(VALUE) == [Path("key")]


@pytest.mark.parametrize(
    ("value", "why"),
    [("${file:none}", "cannot read"), ("${file:.}", "not a plain file"), ("${vault:a}", "keyring")],
)
def test_a_secret_that_cannot_be_had_is_a_mistake_in_the_job(echo, value, why):
    with pytest.raises(JobError, match=why):
        levada_engine.run(job(echo, value))


def test_a_source_that_gives_nothing_is_not_the_word_none(echo, monkeypatch):
    monkeypatch.setattr(FileSecret, "get", lambda *_: None)
    with pytest.raises(JobError, match="has no text"):
        levada_engine.run(job(echo, "${file:key}"))


def test_an_env_file(echo, levada):
    Path("a.env").write_text(
        f'\ufeff# keys\r\nexport A="{VALUE} $x"\r\nB=file # old\r\n', newline=""
    )
    file = job(echo, "${env:A}|${env:B}")
    said = levada("run", file, "--env-file", "a.env", env={"B": "set"}, code=1).stderr
    assert echo.requests[0].headers["X-Thing"] == f"{VALUE} $x|set" and VALUE not in said
    Path("a.env").write_text(f'A=1\nB="{VALUE}\n')
    said = levada("run", file, "--env-file", "a.env", code=2).stderr
    assert "a.env, line 2" in said and VALUE not in said


def test_the_keyring(echo, monkeypatch):
    class Ring(keyring.backend.KeyringBackend):
        priority = 0

        def get_password(self, service, username):
            return {("shop/eu", "api"): VALUE}.get((service, username))

        def set_password(self, service, username, password):
            raise NotImplementedError

    monkeypatch.setattr(keyring.core, "_keyring_backend", Ring())
    assert VALUE not in levada_engine.run(job(echo, "${keyring:shop/eu/api}"), check=False).error
    assert echo.requests[0].headers["X-Thing"] == VALUE
    with pytest.raises(JobError, match="keyring set shop api"):
        levada_engine.run(job(echo, "${keyring:shop/api}"))


def test_secrets_that_a_run_is_given_and_does_not_use(echo):
    steps = [{"read": "rest", "url": echo.url}, {"write": "csv", "path": "o"}]
    unused = {"crm": {"auth": {"type": "bearer", "token": "unused-one"}}}
    params = {"accounts": [{"user": "a", "password": "unused-two"}], "token": ["unused-three"]}
    levada_engine.run({"connections": unused, "params": params, "steps": steps}, check=False)
    assert files_holding("unused-") == []
    with pytest.raises(JobError, match=r"user=a&password=\*\*\* by"):
        levada_engine.write([{"id": 1}], "jdbc:postgresql://db/shop?user=a&password=unused-four")
