"""Throwaway PostgreSQL and MariaDB servers on loopback, from the installed programs.

with postgres() as server:
    url = server.database()  # Of a new, empty database.
    server.sql(url, "SELECT 1")
"""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

PASSWORD = "throwaway-password"
_numbers = itertools.count(1)


class Server:
    def __init__(self, scheme, port, first_database):
        self.scheme, self.port = scheme, port
        self.url = self.url_of(first_database)

    def url_of(self, database, user="levada", password=PASSWORD):
        return f"{self.scheme}://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(_numbers)}"
        self.sql(self.url, f"CREATE DATABASE {name}")
        return self.url_of(name)

    def connect(self, url):
        """A DB-API connection that commits each statement."""
        if self.scheme == "postgresql":
            import psycopg

            return psycopg.connect(url, autocommit=True)
        import pymysql

        parts = urlsplit(url)
        return pymysql.connect(
            host=parts.hostname,
            port=parts.port,
            user=parts.username,
            password=parts.password,
            database=parts.path[1:],
            autocommit=True,
            ssl_disabled=True,
        )

    def sql(self, url, *statements):
        """The rows of the last statement."""
        with closing(self.connect(url)) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []


def duckdb(path):
    """A connection that downloads nothing, and joins the instance that a run has open, if any."""
    import duckdb

    return duckdb.connect(f"duckdb:{path}", config={"autoinstall_known_extensions": False})


def _program(name, package):
    folders = [os.environ.get("PATH", ""), "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    hint = f"{name} is not installed; on Debian or Ubuntu: apt-get install {package}"
    return (pytest.fail if os.environ.get("LEVADA_REQUIRE_SERVERS") else pytest.skip)(hint)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _folder():
    """A folder for a server, and the arguments that run it there. Neither will run as root."""
    with tempfile.TemporaryDirectory(prefix="levada-server-") as name:
        how = {"cwd": name}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            shutil.chown(name, "nobody")
            how["user"] = "nobody"
        yield Path(name), how


def _prepare(command, how):
    done = subprocess.run(command, capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _running(command, folder, how, server, stop):
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **how)
    try:
        deadline = time.monotonic() + 90
        while True:
            try:
                server.sql(server.url, "SELECT 1")
                break
            except Exception:
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
        yield server
    finally:
        process.send_signal(stop)
        process.wait()


@contextmanager
def postgres(durable=False):
    """`durable` keeps the server's own settings, as a benchmark should."""
    initdb = _program("initdb", "postgresql")
    with _folder() as (folder, how):
        data, secret, port = folder / "data", folder / "password", _free_port()
        secret.write_text(PASSWORD)
        secret.chmod(0o644)
        setup = ["-U", "levada", f"--pwfile={secret}", "-A", "md5", "-E", "UTF8", "--no-locale"]
        _prepare([initdb, "-D", data, "--no-sync", *setup], how)
        command = [Path(initdb).with_name("postgres"), "-D", data, "-p", str(port), "-k", ""]
        command += ["-h", "127.0.0.1", *([] if durable else ["-F"])]
        server = Server("postgresql", port, "postgres")
        with _running(command, folder, how, server, signal.SIGQUIT):
            yield server


@contextmanager
def mariadb(durable=False, settings=()):
    install = _program("mariadb-install-db", "mariadb-server")
    program = _program("mariadbd", "mariadb-server")
    with _folder() as (folder, how):
        port, first = _free_port(), folder / "first.sql"
        common = ["--no-defaults", f"--datadir={folder / 'data'}", f"--tmpdir={folder}"]
        if not durable:
            common += ["--innodb-flush-log-at-trx-commit=0", "--innodb-log-file-size=16M"]
            common += ["--debug-no-sync"]
        _prepare([install, *common, "--skip-test-db", "--skip-name-resolve"], how)
        first.write_text(
            f"CREATE USER levada IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO levada WITH GRANT OPTION;\n"
        )
        first.chmod(0o644)
        command = [program, *common, f"--port={port}", "--bind-address=127.0.0.1"]
        command += [f"--socket={folder / 'socket'}", f"--init-file={first}", "--skip-name-resolve"]
        command += ["--character-set-server=utf8mb4", *settings]
        server = Server("mysql", port, "mysql")
        with _running(command, folder, how, server, signal.SIGKILL):
            yield server
