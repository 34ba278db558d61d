"""Throwaway servers on loopback, from the programs in LEVADA_TEST_SERVERS or the installed ones.

server = shared(postgres)  # Or `with postgres() as server`, for one of its own.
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
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import pytest

PASSWORD = "throwaway-password"
# Autovacuum would visit each of the hundreds of databases that tests leave, every minute.
QUICK_POSTGRES = ["-F", "--autovacuum=off"]
_numbers = itertools.count(1)
shared_servers = ExitStack()


@cache
def shared(start, *arguments):
    """The one server of this kind in a test process. It runs until the last test has ended."""
    return shared_servers.enter_context(start(*arguments))


class Server:
    creation = ""  # Options of CREATE DATABASE.

    def __init__(self, scheme, port, first_database):
        self.scheme, self.port = scheme, port
        self.url = self.url_of(first_database)

    def url_of(self, database, user="levada", password=PASSWORD):
        return f"{self.scheme}://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(_numbers)}"
        self.sql(self.url, f"CREATE DATABASE {name} {self.creation}")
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


def _chosen(name):
    """A program in the folder LEVADA_TEST_SERVERS: a server's own, or one laid out like `/`."""
    if not (top := os.environ.get("LEVADA_TEST_SERVERS")):
        return None
    assert os.path.isdir(top), f"LEVADA_TEST_SERVERS names no folder: {top}"
    places = ("", "bin", "sbin", "usr/bin", "usr/sbin", "usr/lib/postgresql/*/bin")
    folders = [found for place in places for found in glob.glob(os.path.join(top, place))]
    return shutil.which(name, path=os.pathsep.join(folders))


def is_real_mysql():
    """Whether `mariadb()` starts MySQL itself."""
    return bool(_chosen("mysqld")) and not _chosen("mariadbd")


def _program(name, package):
    folders = [os.environ.get("PATH", ""), "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    if found := _chosen(name) or shutil.which(name, path=os.pathsep.join(folders)):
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
    log, processes = folder / "server.log", []

    def start():
        with log.open("w") as output:
            processes.append(subprocess.Popen(command, stdout=output, stderr=output, **how))
        deadline = time.monotonic() + 90
        while True:
            try:
                return server.sql(server.url, "SELECT 1")
            except Exception:
                assert processes[-1].poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)

    def end(number=stop):
        for process in processes[-1:]:
            process.send_signal(number)
            process.wait()

    @contextmanager
    def stopped(number=stop):
        end(number)
        try:
            yield
        finally:
            start()

    server.stopped = stopped
    try:
        start()
        yield server
    finally:
        end()


@contextmanager
def postgres(durable=False, settings=()):
    """`durable` keeps the server's own settings, as a benchmark should."""
    initdb = _program("initdb", "postgresql")
    with _folder() as (folder, how):
        data, secret, port = folder / "data", folder / "password", _free_port()
        secret.write_text(PASSWORD)
        secret.chmod(0o644)
        setup = ["-U", "levada", f"--pwfile={secret}", "-A", "md5", "-E", "UTF8", "--no-locale"]
        _prepare([initdb, "-D", data, "--no-sync", *setup], how)
        command = [Path(initdb).with_name("postgres"), "-D", data, "-p", str(port), "-k", ""]
        command += ["-h", "127.0.0.1", *([] if durable else QUICK_POSTGRES)]
        command += [f"--{setting}" for setting in settings]
        server = Server("postgresql", port, "postgres")
        server.programs = Path(initdb).resolve().parent
        if not durable and int((data / "PG_VERSION").read_text()) >= 15:
            server.creation = "STRATEGY FILE_COPY"  # Not each page of the template through the log.
        with _running(command, folder, how, server, signal.SIGQUIT):
            yield server


def _install_mariadb(common, how, durable):
    install = _program("mariadb-install-db", "mariadb-server")
    common = [*common, *([] if durable else ["--innodb-log-file-size=16M", "--debug-no-sync"])]
    _prepare([install, *common, "--skip-test-db", "--skip-name-resolve"], how)
    return [_program("mariadbd", "mariadb-server"), *common]


def _install_mysql(common, how, durable):
    program = Path(_chosen("mysqld"))
    command = [program, *common, f"--basedir={program.parents[1]}", "--mysqlx=0"]
    command += ["--secure-file-priv=NULL"]  # Debian's default is a folder that may not be there.
    if not durable:
        command += ["--sync-binlog=0", "--innodb-doublewrite=0", "--innodb-flush-method=nosync"]
    _prepare([*command, "--initialize-insecure"], how)
    return command


@contextmanager
def mariadb(durable=False, settings=()):
    """MariaDB, or MySQL with its own defaults if LEVADA_TEST_SERVERS has that."""
    with _folder() as (folder, how):
        port, first = _free_port(), folder / "first.sql"
        common = ["--no-defaults", f"--datadir={folder / 'data'}", f"--tmpdir={folder}"]
        common += [] if durable else ["--innodb-flush-log-at-trx-commit=0"]
        command = (_install_mysql if is_real_mysql() else _install_mariadb)(common, how, durable)
        first.write_text(
            f"CREATE USER levada IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO levada WITH GRANT OPTION;\n"
        )
        first.chmod(0o644)
        command += [f"--port={port}", "--bind-address=127.0.0.1", "--skip-name-resolve"]
        command += [f"--socket={folder / 'socket'}", f"--init-file={first}"]
        command += ["--character-set-server=utf8mb4", *settings]
        server = Server("mysql", port, "mysql")
        with _running(command, folder, how, server, signal.SIGKILL):
            yield server


@contextmanager
def pgbouncer(behind, pool_size=1):
    """A pooler in transaction mode for every database of a PostgreSQL server."""
    program = _program("pgbouncer", "pgbouncer")
    with _folder() as (folder, how):
        port = _free_port()
        (folder / "users").write_text(f'"levada" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={behind.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = md5\nauth_file = users\npool_mode = transaction\n"
            f"default_pool_size = {pool_size}\nquery_wait_timeout = 20\n"
        )
        server = Server("postgresql", port, "postgres")
        with _running([program, "pgbouncer.ini"], folder, how, server, signal.SIGKILL):
            yield server


@contextmanager
def replica(primary):
    """A hot standby of a PostgreSQL server, with all that it holds now."""
    backup = Path(_program("initdb", "postgresql")).resolve().with_name("pg_basebackup")
    with _folder() as (folder, how):
        data, port = folder / "data", _free_port()
        _prepare([backup, "-d", primary.url, "-D", data, "-R", "--no-sync", "-c", "fast"], how)
        command = [backup.with_name("postgres"), "-D", data, "-p", str(port), "-k", "", "-F"]
        server = Server("postgresql", port, "postgres")
        with _running([*command, "-h", "127.0.0.1"], folder, how, server, signal.SIGQUIT):
            yield server
