import itertools
import random
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import levada_engine
from levada.errors import LevadaError
from tests.contrib.helper import loaded
from tests.contrib.sftp_server import key, serving

ROWS = [{"id": 1}]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with serving(tmp_path / "served") as server:
        (server.root / "a.csv").write_text("id\n1\n")
        yield server


def read(server, name="a.csv", **storage):
    return loaded({"read": "csv", "path": server.url(name), "storage": storage or server.options})


def write(server, name="a.csv", storage=None, **options):
    Path("new.csv").write_text("id\n2\n")
    target = {"write": "csv", "path": server.url(name), "storage": server.options | (storage or {})}
    steps = [{"read": "csv", "path": "new.csv"}, target | options]
    return levada_engine.run({"steps": steps}, check=False)


def trust(server, owner):
    Path(".ssh").mkdir()
    line = f"[127.0.0.1]:{server.port} {key(owner).get_name()} {key(owner).get_base64()}\n"
    Path(".ssh/known_hosts").write_text(line)


def test_a_file_is_read_only_once_a_change_would_show_in_its_time(server, monkeypatch):
    waits, second = [], int((server.root / "a.csv").stat().st_mtime)
    clock = SimpleNamespace(time=lambda: second + 0.75, sleep=waits.append)
    monkeypatch.setattr("levada_sftp.storage.time", clock)
    monkeypatch.setattr("levada_sftp.storage.TICK_SECONDS", 1)
    assert read(server) == ROWS and set(waits) == {0.25}


def test_a_key_in_known_hosts_is_trusted(server):
    trust(server, "server")
    assert read(server, password=server.password) == ROWS


@pytest.mark.parametrize("case", ["unknown", "changed", "pinned otherwise"])
def test_no_login_goes_to_a_server_with_another_key(server, case):
    if case != "unknown":
        trust(server, "other" if case == "changed" else "server")
    pin = {"host_key": key("other").fingerprint} if case == "pinned otherwise" else {}
    with pytest.raises(LevadaError, match="No login was tried") as caught:
        read(server, password=server.password, **pin)
    assert key("server").fingerprint in str(caught.value)
    assert server.logins == []


def test_a_private_key_logs_in(server):
    key("ann").write_private_key_file("id", "open sesame")
    options = {"private_key": "id", "host_key": key("server").fingerprint}
    assert read(server, passphrase="open sesame", **options) == ROWS
    with pytest.raises(LevadaError, match="`passphrase` does not unlock it"):
        read(server, passphrase="wrong words", **options)


def test_a_wrong_password_is_explained_by_the_command_and_not_shown(server, levada):
    options = [f"-rstorage.{k}={v}" for k, v in (server.options | {"password": "not-this"}).items()]
    done = levada("copy", server.url("a.csv"), "out.csv", *options, code=1)
    assert 'did not let "ann" in' in done.stderr
    assert "not-this" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sftp://ann:words@127.0.0.1:1/a.csv", "takes no password"),
        ("sftp://127.0.0.1:1/a.csv", "names no user"),
        ("sftp:///a.csv", "expected sftp://user@host"),
    ],
)
def test_a_bad_url_is_explained(url, message):
    with pytest.raises(LevadaError, match=message):
        loaded({"read": "csv", "path": url, "storage": {"password": "dummy"}})


def test_a_silent_server_meets_the_deadline(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server.port = silent.getsockname()[1]
        with pytest.raises(LevadaError, match="cannot connect"):
            read(server, timeout_seconds=0.1, **server.options)


def test_a_stalled_read_meets_the_deadline(server):
    released = threading.Event()
    server.faults["read"] = released.wait
    with pytest.raises(LevadaError, match="no answer within timeout_seconds"):
        read(server, timeout_seconds=0.5, **server.options)
    released.set()


def test_many_files_are_read_at_once_through_links_without_looping(server):
    for number in range(2, 10):
        (server.root / f"b{number}.csv").write_text(f"id\n{number}\n")
    (server.root / "again").symlink_to(server.root)
    assert read(server, "**/*.csv") == [{"id": number} for number in range(1, 10)]


@pytest.mark.parametrize("fault", [None, "hang up", "grow", "refuse"])
def test_a_long_file_arrives_whole_or_the_run_fails(server, fault, monkeypatch):
    monkeypatch.setattr("levada_sftp.storage._WINDOW_BYTES", 100_000)
    texts = [f"x{random.Random(number).randbytes(50).hex()}" for number in range(3000)]
    (server.root / "a.csv").write_text("\n".join(["text", *texts]))
    if not fault:
        assert read(server) == [{"text": text} for text in texts]
        return

    def grow():
        with (server.root / "a.csv").open("a") as file:
            file.write("\nlate")

    def refuse():
        server.faults["read"] = refuse
        raise OSError("bad sector")

    reads, act = itertools.count(), {"hang up": server.hang_up, "grow": grow, "refuse": refuse}
    server.faults["read"] = lambda: next(reads) == 5 and act[fault]()
    with pytest.raises(LevadaError, match=r"cannot read|broke off|has changed"):
        read(server)


def test_a_replaced_file_keeps_its_mode_and_nothing_else_is_left(server):
    (server.root / "a.csv").chmod(0o600)
    assert write(server, if_absent=True).status == "failed"
    assert write(server).status == "succeeded"
    (file,) = server.root.iterdir()
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("id\n2\n", 0o600)


def test_a_name_that_is_taken_at_the_last_moment_is_kept(server):
    server.faults["rename"] = lambda: (server.root / "b.csv").write_text("theirs")
    report = write(server, "b.csv", if_absent=True)
    assert (report.status, report.steps[-1].outcome) == ("failed", "unchanged")
    assert {file.name: file.read_text() for file in server.root.iterdir()} == {
        "a.csv": "id\n1\n",
        "b.csv": "theirs",
    }


@pytest.mark.parametrize("failing", [0, 1])
def test_a_block_that_the_server_fails_to_write_fails_the_run(server, failing):
    writes = itertools.count()

    def fail():
        if next(writes) == failing:
            raise OSError("disk full")

    server.faults["write"] = fail
    with pytest.raises(LevadaError, match="cannot write"):
        levada_engine.write([{"a": "x" * 100_000}], server.url("b.csv"), storage=server.options)
    assert [file.name for file in server.root.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("moment", "outcome", "content"),
    [("write", "unchanged", "id\n1\n"), ("reply to posix_rename", "in doubt", "id\n2\n")],
)
def test_a_lost_connection_is_reported_as_what_it_is(server, moment, outcome, content):
    server.faults[moment] = server.hang_up
    report = write(server)
    assert (report.status, report.steps[-1].outcome) == ("failed", outcome)
    assert (server.root / "a.csv").read_text() == content
