"""A rerun under other credentials: a renewed one goes on, and another account gets its own."""

import json
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.accounts import accounts, bearer
from tests.engine.support import mapping
from tests.workflow.support import eventually, put, recorded, run, serving, workflow

CSV = {"read": "csv", "path": "in.csv", "name": "in"}
DELTA = CSV | {"incremental": {"field": "id"}}


@pytest.fixture
def api(monkeypatch):
    put("in.csv", "id\n1\n2\n3\n4\n")
    with accounts() as found:
        found.records["a"] = [{"id": number} for number in (1, 2, 3, 4)]
        found.records["b"] = [{"id": number} for number in (1, 7, 8)]
        found.use = lambda **values: [monkeypatch.setenv(*each) for each in values.items()]
        found.use(A="token-of-a", B="token-of-b", IN="source-a", OUT="target-a")
        found.fail(3)
        yield found


def both_ends(api):
    return mapping(api.reader(**bearer("${env:IN}")), write=api.writer(**bearer("${env:OUT}")))


@pytest.mark.parametrize("resume", [False, True])
def test_each_account_gets_its_own_records_once(api, resume):
    job = both_ends(api)
    first = run(job)
    api.use(IN="source-b", OUT="target-b")
    assert "credential" in run(job, resume=resume).notes[0]
    assert (api.ids("a"), api.ids("b")) == ("12", "178")
    assert resume or recorded(first.run)["status"] == "failed"
    api.use(IN="source-a", OUT="target-a")
    assert (run(job).status, api.ids("a"), api.ids("b")) == ("succeeded", "1234", "178")


def test_also_by_a_cursor(api):
    job = both_ends(api)
    job["steps"][0]["incremental"] = {"field": "id"}
    for account, count in (("a", 4), ("b", 2)):
        api.records[account] = [{"id": n, "name": f"{account}{n}"} for n in range(count)]
    statuses = []
    for account in "abab":
        api.use(IN=f"source-{account}", OUT=f"target-{account}")
        statuses.append(run(job).status)
    assert (statuses.count("failed"), api.ids("a"), api.ids("b")) == (1, "0123", "01")


@pytest.mark.parametrize("renewed", ["IN", "OUT"])
def test_two_machines_with_a_token_each_do_not_both_send(api, renewed, monkeypatch):
    monkeypatch.setattr("levada_engine.resume.loads.BEAT_SECONDS", 0.05)
    api.fail(0)
    with serving() as source, ThreadPoolExecutor() as pool:
        source.before = lambda _: (len(source.got) == 1 and source.hold() and None) or None
        job = both_ends(api) | {"state": "state"}
        job["steps"][0] |= source.reader(id=1)
        first = pool.submit(run, job)
        eventually(lambda: source.got)
        api.use(LEVADA_HOME=str(Path("other").absolute()), **{renewed: "renewed-a"})
        second = run(job)
        source.released.set()
        assert (first.result().status, second.exit_code, api.ids("a")) == ("succeeded", 1, "1")


def test_a_resumed_workflow_does_not_send_what_it_staged_for_another_account(api):
    staging = {"write": "csv", "path": "in.csv"}
    put("get.json", mapping(api.reader(**bearer("${env:IN}")), write=staging))
    put("send.json", mapping(CSV, write=api.writer(**bearer("${env:OUT}"))))
    workflow({"run": "get.json"}, {"run": "send.json", "after": "get"})
    api.records["b"] = [{"id": 7}]
    assert run().status == "failed"
    api.use(IN="source-b", OUT="target-b")
    assert (run(resume=True).status, api.ids("b")) == ("succeeded", "7")


@pytest.mark.parametrize(
    "login",
    [
        bearer("${env:OUT}"),
        {"headers": {"X-Api-Key": "${env:OUT}"}},
        {"auth": {"type": "basic", "username": "${env:OUT}"}},
    ],
    ids=["bearer", "header", "key as user"],
)
def test_a_renewed_credential_goes_on(api, login):
    job = mapping(CSV, write=api.writer(**login))
    api.fail(3, 401)
    run(job)
    api.use(OUT="renewed-a")
    assert "count as the same account's" in run(job).notes[1]
    assert (api.ids("a"), run(job).written) == ("1234", 4)


def test_so_do_two_if_the_same_records_come(api):
    run(job := both_ends(api))
    api.use(IN="renewed-source-a", OUT="renewed-target-a")
    assert (run(job).written, api.ids("a"), run(job).written) == (2, "1234", 4)


def test_if_only_most_of_them_come_the_user_is_asked(api):
    api.fail(4)
    run(job := both_ends(api))
    api.use(IN="renewed-source-a", OUT="renewed-target-a")
    del api.records["a"][0]
    assert "If that was the same account, --resume" in run(job).error
    assert (run(job, resume=True).status, api.ids("a")) == ("succeeded", "1234")


def jwt(subject, issued):
    claims = urlsafe_b64encode(json.dumps({"sub": subject, "iat": issued}).encode())
    return f"eyJhbGciOiJIUzI1NiJ9.{claims.decode().rstrip('=')}.signed-{subject}"


@pytest.mark.parametrize("source", [CSV, DELTA], ids=["full", "incremental"])
@pytest.mark.parametrize("way", ["job", "same variable", "session", "tenant", "subject"])
def test_one_file_goes_whole_to_each_account(api, source, way):
    def call(account, issued):
        api.use(OUT=jwt(account, issued) if way == "subject" else f"token-of-{account}")
        login = bearer(f"${{env:{account.upper()}}}" if way == "job" else "${env:OUT}")
        if way == "tenant":
            login = {"headers": {"X-Tenant": "${env:OUT}"}}
        file = f"{account}.json" if way in ("job", "same variable") else "job.json"
        put(file, mapping(source, write=api.writer(name="out", **login)))
        if way == "session":
            session = {"session": file, "bind": {"out": bearer(f"token-of-{account}")}}
            put(file := f"{account}.json", session)
        return run(file).status

    assert [call("a", 1), call("b", 2), call("a", 3)] == ["failed", "succeeded", "succeeded"]
    assert (api.ids("a"), api.ids("b")) == ("1234", "1234")


@pytest.mark.parametrize("source", [CSV, DELTA], ids=["full", "incremental"])
def test_a_moved_job_with_a_renewed_credential_is_the_same(api, source):
    put("old.json", mapping(source, write=api.writer(**bearer("${env:OUT}"))))
    run("old.json")
    Path("old.json").rename("new.json")
    api.use(OUT="renewed-a")
    assert (run("new.json").status, api.ids("a")) == ("succeeded", "1234")


@pytest.mark.parametrize("source", [CSV, DELTA], ids=["full", "incremental"])
@pytest.mark.parametrize("second", ["${env:B}", "token-of-b", "${env:A}"])
def test_two_targets_may_have_one_address(api, source, second):
    first = "token-of-a" if second == "token-of-b" else "${env:A}"
    targets = [api.writer(**bearer(token)) | {"from": "in"} for token in (first, second)]
    api.fail(7)
    job = {"steps": [source, *targets]}
    assert [run(job).status, run(job).status] == ["failed", "succeeded"]
    assert sorted(api.ids("a") + api.ids("b")) == sorted("11223344")
    assert api.ids("b") == ("" if second == "${env:A}" else "1234")


def test_slices_with_masked_values_are_separate_loads(api):
    put("job.json", mapping(CSV, write=api.writer(**bearer("${token}"))))
    each = {"items": ["token-of-a", "token-of-b"], "as": "token"}
    workflow({"run": "job.json", "for_each": each}, concurrency=1)
    assert [run().status, run().status] == ["failed", "succeeded"]
    assert (api.ids("a"), api.ids("b")) == ("1234", "1234")


def test_an_added_header_goes_on_but_a_changed_one_stops(api):
    run(mapping(CSV, write=api.writer(headers={"X-Tenant": "a"})))
    other = mapping(CSV, write=api.writer(headers={"X-Tenant": "b"}))
    assert "Undo the change" in run(other).error
    repaired = mapping(CSV, write=api.writer(headers={"X-Tenant": "a", "Accept": "*/*"}))
    assert (run(repaired).status, api.ids("a"), api.ids("b")) == ("succeeded", "1234", "")


@pytest.mark.parametrize("name", ["app_id", "key"])
@pytest.mark.parametrize("in_workflow", [False, True])
def test_a_masked_parameter_tells_calls_apart(api, name, in_workflow):
    put("job.json", mapping(CSV | {"path": f"${{{name}}}.csv"}, write=api.writer()))
    workflow({"run": "job.json"})
    for value in ("one", "two"):
        put(f"{value}.csv", "id\n1\n2\n3\n")
    file = "flow.yaml" if in_workflow else "job.json"
    first, second = run(file, {name: "one"}), run(file, {name: "two"})
    assert (second.run != first.run, api.ids()) == (True, "11223")
    assert (run(file, {name: "one"}).run, api.ids()) == (first.run, "112233")


def test_a_workflow_resumes_with_a_renewed_parameter(api):
    put("job.json", mapping(CSV, write=api.writer(**bearer("${login}"))))
    workflow({"run": "job.json"})
    first = run(params={"login": "token-of-a"})
    assert (run(params={"login": "renewed-a"}, resume=True).run, api.ids("a")) == (
        first.run,
        "1234",
    )
