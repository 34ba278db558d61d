"""What lies around Levada, when the fixtures are made and when they are used."""

import csv
import json
import os
import sqlite3
import time
import tomllib
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qsl

import httpx

from tests.servers import PASSWORD

HERE = Path(__file__).parent
STORED = HERE / "stored"
ENGINES = ("sqlite", "postgresql", "mariadb")
VARIABLES = {"SHOP_PASSWORD": PASSWORD, "FIRST_REFRESH_TOKEN": "refresh-token-0"}
FILE_TIME = 1_740_830_400  # 0.1.0 knows a file by its size and time, and git keeps no times.

# All are of one day. Orders 4 to 6 share a time, and so do 7 and 8, at the cursor.
ORDERS = {
    1: ("north", "08:00"),
    2: ("south", "08:30"),
    3: ("north", "09:30"),
    4: ("north", "10:00"),
    5: ("south", "10:00"),
    6: ("north", "10:00"),
    7: ("south", "10:30"),
    8: ("south", "10:30"),
}


class Database:
    def __init__(self, url, server=None):
        self.url, self._server = url, server

    def sql(self, *statements):
        """The rows of the last statement."""
        if self._server:
            return self._server.sql(self.url, *statements)
        with closing(sqlite3.connect(self.url, isolation_level=None)) as connection:
            return [connection.execute(statement).fetchall() for statement in statements][-1]

    def ids(self, table):
        return [id_ for (id_,) in self.sql(f"SELECT id FROM {table} ORDER BY id")]

    def add_orders(self, orders):
        rows = (
            f"({id_}, '{region}', {id_}.25, '2025-03-01 {at}:00', "
            + ("NULL)" if id_ % 2 else "'café')")
            for id_, (region, at) in orders.items()
        )
        self.sql(f"INSERT INTO orders VALUES {', '.join(rows)}")


class Api:
    """Stores what is posted, honours idempotency keys, and takes each refresh token once."""

    def __init__(self, received=(), keys=(), refreshes=0):
        self.received = defaultdict(list, received)
        self.keys, self.refreshes = list(keys), refreshes
        self.tickets = {1: "09:00", 2: "10:00", 3: "10:00"}
        self.trouble = None  # The id from which on to answer with another status, and that status.
        self.page_seconds = 0
        self._access_token = None

    def state(self):
        return {"received": self.received, "keys": self.keys, "refreshes": self.refreshes}

    def __call__(self, request):
        name = request.url.path[1:]
        pages = {"token": self._token, "tickets": self._tickets, "pages": self._page}
        return pages[name](request) if name in pages else self._store(name, request)

    def _token(self, request):
        form = dict(parse_qsl(request.content.decode()))
        if form["refresh_token"] != f"refresh-token-{self.refreshes}":
            return httpx.Response(400, json={"error": "invalid_grant"})
        self.refreshes += 1
        self._access_token = f"access-token-{self.refreshes}"
        tokens = {
            "access_token": self._access_token,
            "refresh_token": f"refresh-token-{self.refreshes}",
        }
        return httpx.Response(200, json=tokens | {"token_type": "Bearer", "expires_in": 600})

    def _tickets(self, request):
        if request.headers.get("Authorization") != f"Bearer {self._access_token}":
            return httpx.Response(401)
        tickets = (
            {"id": id_, "updated_at": f"2025-03-01T{at}:00Z", "owner": {"name": "Zoë"}}
            for id_, at in self.tickets.items()
        )
        since = request.url.params.get("since", "")
        return httpx.Response(200, json=[each for each in tickets if each["updated_at"] >= since])

    def _page(self, request):
        time.sleep(self.page_seconds)
        after = int(request.url.params.get("after", 0))
        records = [{"id": id_} for id_ in range(after + 1, 8)][:2]
        return httpx.Response(200, json={"data": records, "next": after + 2 if after < 6 else None})

    def _store(self, name, request):
        body = json.loads(request.content)
        records = body if isinstance(body, list) else [body]
        status = self.trouble[1] if self.trouble and records[0]["id"] >= self.trouble[0] else 201
        key = request.headers.get("Idempotency-Key")
        if status in (201, 502) and key not in self.keys:  # A gateway's 502 hides a success.
            self.received[name] += records
            self.keys += [key] if key else []
        headers = {"Retry-After": "0"} if status in (429, 503) else {}
        return httpx.Response(status, json={}, headers=headers)


def ids_in(files):
    texts = (file.read_text("utf-8").splitlines() for file in files)
    return sorted(int(row["id"]) for lines in texts for row in csv.DictReader(lines))


def files_in(folder):
    found = (path for path in sorted(folder.rglob("*")) if "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path for path in found if path.is_file()}


def fill(text, places):
    for name, place in places.items():
        text = text.replace(f"<{name}>", place)
    return text


def copy_jobs(folder, places):
    for name, path in files_in(HERE / "jobs").items():
        write(folder / name, fill(path.read_text("utf-8"), places).encode())
        os.utime(folder / name, (FILE_TIME, FILE_TIME))


def write(path, content):
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_bytes(content)


def project_of(plugin):
    return tomllib.loads((plugin / "pyproject.toml").read_text("utf-8"))["project"]


def install(site, plugins):
    """The folders for PYTHONPATH that make these plugins installed, as if by `pip install -e`."""
    for project in map(project_of, plugins):
        name, version = project["name"], project["version"]
        info = site / f"{name.replace('-', '_')}-{version}.dist-info"
        write(info / "METADATA", f"Name: {name}\nVersion: {version}\n".encode())
        ((group, entries),) = project["entry-points"].items()
        lines = [f"[{group}]", *(f"{entry} = {module}" for entry, module in entries.items())]
        write(info / "entry_points.txt", "\n".join(lines).encode())
    sources = (plugin / "src" if (plugin / "src").is_dir() else plugin for plugin in plugins)
    return os.pathsep.join(map(str, [site, *sources]))
