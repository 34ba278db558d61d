"""Servers on loopback with a certificate that they signed themselves."""

import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from levada.errors import JobError
from levada_sql.database import Address
from levada_toolkit.values import Url
from tests import servers
from tests.sql.helper import Database, failure, ok

TRUST = {"postgres": "sslrootcert", "mysql": "ssl_ca"}
CLEAR = {"postgres": "sslmode=disable", "mysql": "ssl_disabled=true"}
AUTHORITY = {"postgres": "sslmode=verify-ca", "mysql": "ssl-mode=VERIFY_CA"}
ACCEPT = {"postgres": "sslmode=require", "mysql": "ssl_verify_cert=false"}


@pytest.fixture(scope="module")
def certificates():
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        for own in ("server", "other"):
            command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
            command += f"-subj /CN={own} -addext subjectAltName=IP:127.0.0.1 "
            command += f"-keyout {own}.key -out {own}.pem"
            subprocess.run(command.split(), cwd=name, check=True, capture_output=True)
        yield Path(name)


@pytest.fixture(params=["postgres", "mysql"])
def secured(request, certificates):
    both = (certificates / "server.pem").read_text() + (certificates / "server.key").read_text()
    if request.param == "mysql":
        (certificates / "both.pem").write_text(both)
        settings = [f"--ssl-{part}={certificates}/both.pem" for part in ("cert", "key")]
        with servers.mariadb(settings=settings) as server:
            yield Database("mysql", server.database(), server)
        return
    server = request.getfixturevalue("postgres_server")
    ((folder,),) = server.sql(server.url, "SHOW data_directory")
    for name in ("server.crt", "server.key"):  # The server wants a key that only it can read.
        lines = f"SELECT unnest(ARRAY{both.splitlines()})"
        server.sql(server.url, f"COPY ({lines}) TO '{folder}/{name}'")
        Path(folder, name).chmod(0o600)

    def switch(to):
        server.sql(server.url, f"ALTER SYSTEM SET ssl = {to}", "SELECT pg_reload_conf()")
        while server.sql(server.url, "SHOW ssl") != [(to,)]:
            time.sleep(0.01)

    switch("on")
    yield Database("postgres", server.database(), server)
    switch("off")


def load(db, settings=""):
    return db.load("n\n1\n", url=f"{db.url}?{settings}", mode="append")


def pretend_remote(monkeypatch):
    monkeypatch.setattr(Address, "is_local", staticmethod(lambda _: False))


def test_a_server_is_verified_unless_it_is_local(secured, certificates, monkeypatch):
    trust, accept = TRUST[secured.engine], ACCEPT[secured.engine]
    ok(load(secured))
    assert "verify failed" in failure(load(secured, f"{trust}={certificates}/other.pem"))
    pretend_remote(monkeypatch)
    assert accept in failure(load(secured))
    ok(load(secured, accept))
    trusted = f"{trust}={certificates}/server.pem"
    ok(load(secured, trusted))
    secured.url = secured.url.replace("127.0.0.1", "localhost")
    assert AUTHORITY[secured.engine] in failure(load(secured, trusted))
    ok(load(secured, f"{trusted}&{AUTHORITY[secured.engine]}"))
    if secured.engine == "mysql":
        ok(load(secured, "ssl-mode=REQUIRED"))
        assert "verify failed" in failure(load(secured, "ssl-mode=VERIFY_CA"))


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_only_a_local_server_may_lack_tls_unasked(new_database, engine, certificates, monkeypatch):
    if engine == "mysql" and servers.is_real_mysql():
        pytest.skip("MySQL makes a certificate for itself")
    db = new_database(engine)
    ok(load(db))
    assert "SSL" in failure(load(db, f"{TRUST[engine]}={certificates}/server.pem"))
    pretend_remote(monkeypatch)
    for settings in ("", ACCEPT[engine]):
        assert CLEAR[engine] in failure(load(db, settings))
    ok(load(db, CLEAR[engine]))
    assert db.rows() == [(1,), (1,)]


def test_ssl_mode_means_what_it_does_to_the_mysql_client(my, monkeypatch):
    if not servers.is_real_mysql():  # That makes a certificate for itself.
        assert "SSL is required" in failure(load(my, "ssl-mode=REQUIRED"))
    pretend_remote(monkeypatch)
    for settings in ("ssl-mode=preferred", "sslMode=DISABLED"):
        ok(load(my, settings))
    with pytest.raises(JobError, match="VERIFY_IDENTITY"):
        load(my, "ssl-mode=require")


def test_a_misspelt_switch_does_not_turn_verification_off(my):
    with pytest.raises(JobError, match="true or false"):
        load(my, "ssl_verify_cert=ture")


def test_only_sockets_and_loopback_are_local():
    assert all(map(Address.is_local, ["", "localhost", "127.0.0.2", "::1", "/run/postgresql"]))
    assert not any(map(Address.is_local, ["db", "localhost.example", "127.0.0.1.example"]))


def test_a_missing_file_or_an_impossible_port_is_an_invalid_job(my):
    with pytest.raises(JobError, match=r"no file absent\.pem"):
        load(my, "ssl_ca=absent.pem")
    with pytest.raises(JobError, match="at most 65535"):
        Address.of(Url("mysql://localhost:65536/shop"))
