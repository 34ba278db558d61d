from pathlib import Path

import pytest

from levada.errors import JobError
from tests.workflow.support import mapping, put, run


@pytest.fixture
def shop(api):
    source = {"read": "rest", "connection": "shop", "url": "/", "query": {"n": "${n}"}}
    mapping(
        "jobs/get.yaml",
        source,
        "got.csv",
        params={"n": 1},
        connections={"shop": {"base_url": api.url, "query": {"stage": "dev"}}},
        profiles={name: {"shop": {"query": {"stage": name}}} for name in ("prod", "test")},
    )
    put(
        "sessions/prod.yaml",
        "session: ../jobs/get.yaml\nparams: {n: 5}\nprofile: prod\n"
        "bind: {out: {path: 'from-${n}.csv'}}",
    )
    return api


def test_a_session_binds_parameters_profile_and_files(shop):
    run("jobs/get.yaml")
    run("sessions/prod.yaml")
    assert shop.got == [{"n": "1", "stage": "dev"}, {"n": "5", "stage": "prod"}]
    assert Path("jobs/got.csv").exists()
    assert Path("sessions/from-5.csv").read_text() == "n,stage\n5,prod\n"


def test_the_command_line_overrides_a_session(shop, levada):
    put("sessions/far.yaml", "session: prod.yaml\nworker: tcp://127.0.0.1:1")
    flags = ["-p", "n=7", "--profile", "test", "--bind", "out.path=here.csv", "--worker", "local"]
    levada("run", "sessions/far.yaml", *flags)
    assert Path("here.csv").read_text() == "n,stage\n7,test\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("session: good.yaml\nbind: {ot: {path: x}}", r's.yaml, line 2.*Did you mean "out"'),
        ("session: good.yaml\nbind: {out: {pth: x}}", r's.yaml, line 2.*Did you mean "path"'),
        ("session: good.yaml\nparms: {}", r's.yaml, line 2.*Did you mean "params"'),
        ("session: good.yaml\nparams: {too: 1}", 'parameter "too"'),
        ("session: good.yaml\nprofile: none", "no profile"),
        ("session: none.yaml", "s.yaml, line 1.*no file"),
        ("session: s.yaml", "circle"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(JobError, match=message):
        run(put("s.yaml", text))
