import os
import signal
import socket
import subprocess
import threading
from email import message_from_bytes, policy
from pathlib import Path

import pytest
import yaml
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

import levada_engine
from levada.errors import JobError
from levada.secrets import redact
from levada_engine import Report
from levada_engine.alerts import telling
from levada_engine.alerts.channels import channels_in
from levada_engine.alerts.message import message_of
from levada_toolkit import installed
from tests.bench.measure import LEVADA
from tests.rest.jobs import files_holding
from tests.rest.server import Reply

KEY = "T01/B02/xYz123abcDEF"


def job(file, source="in.csv", reader=None, **top):
    steps = [reader or {"read": "csv", "path": source, "types": {"id": "integer"}}]
    steps.append({"write": "json", "path": f"{file}.jsonl", "overwrite": True})
    Path(file).write_text(yaml.safe_dump({"steps": steps} | top))
    return file


@pytest.fixture
def hook(serve, monkeypatch):
    api = serve(Reply(b"ok"))
    monkeypatch.setenv("HOOK", f"{api.url}/services/{KEY}")
    return api


def told(hook):
    return [request.json["report"]["status"] for request in hook.requests]


def test_each_event_tells_only_those_who_asked(hook):
    notify = [{"url": f"{hook.url}/{on}", "on": on} for on in ("failure", "success", "rejects")]
    levada_engine.run(job("a.yaml", notify=notify))
    levada_engine.run(job("a.yaml", notify=notify), dry_run=True)
    assert [request.path for request in hook.requests] == ["/success"]
    levada_engine.run(job("b.yaml", "bad.csv", notify=notify), check=False)
    assert sorted(request.path for request in hook.requests[1:]) == ["/failure", "/rejects"]


def test_a_message_has_the_cause_and_neither_a_value_nor_markup(hook):
    file = job("a.yaml", "bad.csv", name="<!channel> & co", notify=[{"url": "${env:HOOK}"}])
    report = levada_engine.run(file, check=False)
    (request,) = hook.requests
    assert "PRIVATE" in report.error and b"PRIVATE" not in request.body
    assert request.json["text"].startswith("Levada: &lt;!channel&gt; &amp; co failed.\nThe first")
    assert request.json["report"]["run"] == report.run


@pytest.mark.parametrize(
    "error",
    [
        'x, page 2: the server answered HTTP 500 Internal Server Error: PRIVATE\n"more"',
        "x: Duplicate entry 'PRIVATE' for key 'PRIMARY'",
        "x: a conflict. Key (email)=(PRIVATE) already exists.",
        'x: invalid input syntax for type integer: "line\nPRIVATE"',
        "x: expected a number, found PRIVATE",
        "x: KeyError('PRIVATE')",
        "x.json, line 1: not valid JSON (invalid character), near `[1,PRIVATE]`.",
        "x, line 2, PUT https://shop.example/people/PRIVATE: the reply broke off.",
        "x: https://shop.example/people/PRIVATE/orders, people record 1, page 1: no answer.",
        "x has more than one record with the key email = PRIVATE. Put a `dedupe` step before it.",
    ],
)
def test_what_an_error_quotes_is_left_out(error):
    text, data = message_of(Report(run="1", status="failed", error=error, warnings=[error]))
    assert "PRIVATE" not in f"{text} {data}" and "\nx" in text


@pytest.mark.parametrize(
    "error",
    [
        'connection to server at "db", port 5432 failed: FATAL: no password for user "bot".',
        "Access denied for user 'bot'@'10.0.0.7' (using password: YES).",
        'shop.db has no table "orders". Its tables: people.',
        "https://shop.example/v2/orders, page 3: no answer in 30 s.",
    ],
)
def test_a_cause_that_quotes_only_names_is_whole(error):
    assert error in message_of(Report(run="1", status="failed", error=error))[0]


def test_an_error_may_quote_its_job_but_no_record(hook):
    source = {"read": "csv", "path": "bad.csv", "incremental": {"field": "id"}}
    target = {"write": "sql", "url": "sqlite:///a.db", "mode": "append"}
    file = job("a.yaml", steps=[source, target], notify=["${env:HOOK}"])
    assert '"1"' in levada_engine.run(file, check=False).error
    text = hook.requests[0].json["text"]
    assert 'the order of "id" is unclear' in text and '"1"' not in text


def test_each_failed_task_has_its_cause(hook):
    tasks = [{"run": job("a.yaml", "bad.csv")}, {"run": job("b.yaml", "missing.csv")}]
    levada_engine.run({"workflow": tasks, "notify": ["${env:HOOK}"]}, check=False)
    text = hook.requests[0].json["text"]
    assert 'task "a" failed: The first reject is at line 3: column "id": expected an int' in text
    assert 'task "b" failed: there is no file' in text and "PRIVATE" not in text


def test_a_job_that_fails_its_check_tells(hook):
    notify = [{"url": "${env:HOOK}"}, {"url": "${env:UNSET}"}, {"url": "irc://a/b"}]
    for top in ({"notify": notify[:1], "timezone": "Mars", "sped": 1}, {"notify": notify}):
        with pytest.raises(JobError):
            levada_engine.run(job("a.yaml", **top))
    first, second = (request.json["text"] for request in hook.requests)
    assert "Mars" in first and "UNSET" in second and "no installed listener" in second


def test_a_workflow_tells_once_and_a_later_task_sees_the_error(hook):
    notify = ["${env:HOOK}"]
    job("load.yaml", "missing.csv", notify=notify)
    Path("session.yaml").write_text(yaml.safe_dump({"session": "load.yaml", "notify": notify}))
    job("log.yaml", reader={"read": "sql", "url": "sqlite:///a.db", "query": "SELECT ${why} AS w"})
    Path("a.db").touch()
    later = {"run": "log.yaml", "after": ["load"], "when": "load.status == 'failed'"}
    later["params"] = {"why": "${load.written} ${load.run} ${load.error}"}
    tasks = [{"name": "load", "run": "session.yaml", "retries": 1, "retry_delay_seconds": 0}, later]
    Path("flow.yaml").write_text(yaml.safe_dump({"workflow": tasks}))
    for _ in range(2):
        report = levada_engine.run("flow.yaml", check=False)
        said = Path("log.yaml.jsonl").read_text()
        assert f"0 {report.tasks[0]['run']} " in said and "missing.csv" in said
    assert told(hook) == ["failed"] * 2 and "Task load failed" in hook.requests[0].json["text"]
    Path("in.csv").rename("missing.csv")
    levada_engine.run("flow.yaml", resume=True)
    later["after"], later["when"] = [], "true"
    Path("flow.yaml").write_text(yaml.safe_dump({"workflow": tasks}))
    with pytest.raises(JobError, match=r"load\.written"):
        levada_engine.run("flow.yaml")


def test_a_channel_that_is_down_only_warns_and_stays_secret(serve, monkeypatch):
    monkeypatch.setattr(telling, "DEADLINE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = [serve(Reply(status=500)).url, f"http://127.0.0.1:{silent.getsockname()[1]}"]
        notify = [{"url": f"{host}/services/{KEY}", "on": ["success"]} for host in hosts]
        steps = yaml.safe_load(Path(job("a.yaml")).read_text())
        report = levada_engine.run(steps | {"notify": notify})
    assert [w.startswith("The alert to http://127") for w in report.warnings] == [True, True]
    assert not files_holding("xYz123abcDEF")


def test_check_names_each_channel_and_sends_nothing(hook, levada):
    file = job("a.yaml", notify=[{"url": "${hook}", "on": ["success", "failure"]}])
    said = levada("check", file, "--connect", "-vv", "-p", f"hook={os.environ['HOOK']}").stderr
    assert f"Alerts go to {hook.url}, on failure and success." in said
    assert "xYz" not in said and not hook.requests


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_or_killed_is_told_of_once(hook, serve, stop):
    asked, goes_on = threading.Event(), threading.Event()
    api = serve(lambda _: (asked.set(), goes_on.wait(20), [{"id": 1}])[2])
    file = job("a.yaml", reader={"read": "rest", "url": api.url}, notify=[{"url": "${env:HOOK}"}])
    if stop == signal.SIGKILL:  # Only its task names the channel.
        Path(file := "flow.yaml").write_text("workflow: [{run: a.yaml}]")
    with subprocess.Popen([LEVADA, "run", file], stderr=subprocess.DEVNULL) as process:
        assert asked.wait(30)
        process.send_signal(stop)
    assert told(hook) == ["failed"] * (stop == signal.SIGTERM)
    goes_on.set()
    levada_engine.run(file)
    levada_engine.run(file)
    assert told(hook) == ["failed"]
    assert ("killed" if stop == signal.SIGKILL else "interrupted") in hook.requests[0].json["text"]


def test_mail():
    got = []

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            got.append(envelope)
            return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = Controller(
        Mailbox(),
        hostname="127.0.0.1",
        port=port,
        auth_require_tls=False,
        authenticator=lambda *given: AuthResult(success=given[-1].password == "pä@ss".encode()),
    )
    server.start()
    try:
        url = f"smtp://bot:pä%40ss@127.0.0.1:{port}?to=ops+a@example.com,b@example.com"
        name = "née\r\nBcc: c@example.com"
        levada_engine.run(job("a.yaml", "bad.csv", name=name, notify=[url]), check=False)
    finally:
        server.stop()
    (envelope,) = got
    message = message_from_bytes(envelope.content, policy=policy.default)
    assert envelope.rcpt_tos == ["ops+a@example.com", "b@example.com"]
    assert (message["Subject"], message["Bcc"]) == ("Levada: née", None)
    assert "1 record was rejected" in message.get_content()


def test_a_plugin_s_url_may_have_its_key_anywhere(monkeypatch):
    monkeypatch.setattr(installed, "claims", lambda *_: {"chat": ["webhook"]})
    (channel,) = channels_in(["chat://s3cret@r00m"], [])
    assert (channel.name, redact(f"no way to {channel.url}")) == ("chat://", "no way to ***")
