"""The servers, inputs and targets that races share. Each is made when one first needs it."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from ast import literal_eval
from contextlib import ExitStack, chdir, closing, contextmanager
from functools import cached_property
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

from tests import servers
from tests.bench.data import CHECK, COLUMNS, orders
from tests.bench.measure import LEVADA, ROOT, compile_levada, duckdb, measure
from tests.relay import relay

SERVERS = ("postgresql", "mariadb")
FAR_SECONDS = 0.02


class _Refusing(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


def clear():
    for folder in ("dlt-work", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir("out")


def columns_for(server):
    return COLUMNS.replace("timestamp", "datetime") if server.scheme == "mysql" else COLUMNS


def drop(server, url):
    server.sql(server.url, f"DROP DATABASE {url.rpartition('/')[2]}")


class Track:
    def __init__(self, stack, scale):
        self.keep, self._scale = stack.enter_context, scale
        self._callback, self._made, self._ways = stack.callback, {}, {}

    def rows(self, full_size):
        return max(int(full_size * self._scale), 1)

    def once(self, key, make):
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @cached_property
    def postgresql(self):
        return self.keep(servers.postgres(durable=True))

    @cached_property
    def mariadb(self):
        return self.keep(servers.mariadb(durable=True))

    @cached_property
    def api(self):
        command = [sys.executable, ROOT / "tests/bench/api.py", orders(self.rows(200_000), "jsonl")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return self.keep(subprocess.Popen(command, **pipes)).stdout.readline().strip()

    @cached_property
    def peer_settings(self):
        """No telemetry, and Sling's look for updates ends at a server that refuses it."""
        proxy = self.keep(HTTPServer(("127.0.0.1", 0), _Refusing))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        self._callback(proxy.shutdown)
        return {
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            "DATA_WRITER__DISABLE_COMPRESSION": "true",
            "SLING_DISABLE_TELEMETRY": "true",
            "SQLITE_PATH": shutil.which("sqlite3") or "sqlite3",
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_port}",
            "PYTHONPATH": str(ROOT),
        }

    def far(self, url):
        """The same place, 20 ms away."""
        if (port := urlsplit(url).port) not in self._ways:
            self._ways[port] = self.keep(relay(port, FAR_SECONDS))
        return url.replace(f":{port}", f":{self._ways[port].port}")

    def round_trips(self):
        """To all that is far, since the last call."""
        count = sum(way.round_trips for way in self._ways.values())
        for way in self._ways.values():
            way.asked.clear()
        return count

    def filled(self, kind, rows, key=""):
        """The URL of a database with the table `orders`. Races only read it."""

        def fill():
            url = server.database()
            server.sql(url, f"CREATE TABLE orders ({columns_for(server)}{key})")
            copy = [LEVADA, "copy", orders(rows, "csv"), url, "--table", "orders"]
            measure([*copy, "-w", "remember=false"])
            if kind == "postgresql":
                server.sql(url, "VACUUM ANALYZE orders", "CHECKPOINT")
            return url

        server = getattr(self, kind)
        return self.once((kind, rows, key), fill)

    def copy_of(self, url):
        """A PostgreSQL database like that one, at the URL that it had the last time."""
        server, name = self.postgresql, url.rpartition("/")[2]
        create = f"CREATE DATABASE {name}_copy TEMPLATE {name} STRATEGY file_copy"
        server.sql(server.url, f"DROP DATABASE IF EXISTS {name}_copy", create)
        return f"{url}_copy"

    def target(self, kind):
        """The path or URL of an empty one."""
        clear()
        if kind in SERVERS:
            return getattr(self, kind).database()
        if kind == "rest":
            return f"{self.api}/sink"
        path = Path("out", f"orders.{kind}").absolute()
        return f"sqlite:///{path}" if kind == "sqlite" else str(path)

    def received(self):
        """How many records the API has got since the last call."""
        return json.load(urlopen(f"{self.api}/count"))

    def found(self, kind, target, check=CHECK):
        """The row that `check` gives for the orders at a target. A server's is dropped."""
        if kind == "rest":
            row = json.load(urlopen(f"{self.api}/received"))
        elif kind == "sqlite":
            with closing(sqlite3.connect(target.removeprefix("sqlite:///"))) as db:
                row = db.execute(check.format("orders")).fetchone()
        elif kind in SERVERS:
            (row,) = getattr(self, kind).sql(target, check.format("orders"))
            drop(getattr(self, kind), target)
        elif kind == "duckdb":
            (row,) = literal_eval(duckdb(f"ATTACH '{target}' AS db; {check.format('db.orders')}"))
        else:
            (row,) = literal_eval(duckdb(check.format(f"'out/**/*.{kind}'")))
        return tuple(map(int, row))


@contextmanager
def new_track(scale=1):
    """Works in a temporary folder, with a journal of its own."""
    compile_levada()
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        os.environ["LEVADA_PASSWORD"] = servers.PASSWORD  # Where a saved job looks for it.
        yield Track(stack, scale)
