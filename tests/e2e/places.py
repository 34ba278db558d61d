"""An API, and each kind of target: its options for a mode, and the (id, v) rows that it holds."""

import csv
import io
import json
import os
import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pyarrow.parquet as pq

from tests import servers
from tests.lakes.formats import FORMATS
from tests.storage.servers import S3, serving

PAGE = 50


class Api:
    """GET pages through `records`. POST stores, once for each idempotency key."""

    def __init__(self):
        self.records, self.stored, self.asked, self.keys = [], [], [], set()
        self.held = {}
        self.before = lambda number: None  # Sees each request's number; may raise to hang up.

    def get(self, offset):
        self.asked.append(offset)
        self.before(len(self.asked))
        more = offset + PAGE < len(self.records)
        return {
            "data": self.records[offset : offset + PAGE],
            "next": offset + PAGE if more else None,
        }

    def post(self, records, key):
        if key is None or key not in self.keys:
            self.keys.add(key)
            self.stored += [(record["id"], record["v"]) for record in records]
        self.before(len(self.stored) // PAGE)

    def change(self, method, name, record, key):
        """A mirror's request. Gives the API's id of the record, if there is one."""
        if method == "POST" and key not in self.keys:
            self.keys.add(key)
            self.held[key] = record
        elif method != "POST" and self.held.pop(name, None) is None:
            return None
        self.held |= {name: record} if method == "PUT" else {}
        return {"id": key if method == "POST" else name}

    @property
    def reader(self):
        paginate = {"type": "cursor", "cursor_path": "next", "cursor_param": "at"}
        return {"read": "rest", "url": self.url, "records": "data", "paginate": paginate}


@contextmanager
def api():
    found = Api()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(found.get(int(dict(parse_qsl(urlsplit(self.path).query)).get("at", 0))))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            if isinstance(body, list):
                return self.reply(found.post(body, self.headers["Key"]))
            one = found.change(self.command, self.path[7:], body, self.headers["Key"])
            return self.reply(one, 200 if one else 404)

        do_PUT = do_DELETE = do_POST

        def reply(self, data, status=200):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body := json.dumps(data).encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # Its clients are killed in mid-sentence.
        found.url = f"http://127.0.0.1:{server.server_port}/items"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield found
        finally:
            server.shutdown()


class Services(ExitStack):
    """Each server starts when it is first needed."""

    @cached_property
    def postgresql(self):
        return servers.shared(servers.postgres)

    @cached_property
    def mariadb(self):
        return servers.shared(servers.mariadb)

    @cached_property
    def s3(self):
        endpoint = f"http://127.0.0.1:{self.enter_context(serving(S3))}"
        return endpoint, S3(endpoint)


def _parsed(text):
    return [(int(row["id"]), row["v"]) for row in csv.DictReader(io.StringIO(text))]


class File:
    modes = ("new", "replace", "delta")
    calls = ("publishing",)
    name, folder = "t{}.csv", "out/"

    def __init__(self, services, api):
        self.services = services

    def is_atomic(self, mode):
        return True

    def steps(self, mode):
        path = self.folder + self.name.format("-{uuid}" * (mode == "delta"))
        condition = {"new": {"if_absent": True}, "replace": {"overwrite": True}}.get(mode, {})
        return [{"write": "csv", "path": path} | condition]

    def rows(self):
        return [row for path in Path("out").glob("t*.csv") for row in _parsed(path.read_text())]

    def leftovers(self):
        kept = [*Path("out").glob("*"), *Path("out").glob("_levada/*/pending-*")]
        return [p for p in kept if p.suffix not in (".csv", ".json") and p.name != "_levada"]


class Parts(File):
    name = "t{}-{{part}}.csv"

    def is_atomic(self, mode):
        return False

    def steps(self, mode):
        manifest = "out/m-{uuid}.json" if mode == "delta" else "out/m.json"
        self.replaces = mode == "replace"
        return [super().steps(mode)[0] | {"max_file_mb": 0.001, "manifest": manifest}]

    def rows(self):
        for manifest in () if self.replaces else Path("out").glob("m*.json"):
            for file in json.loads(manifest.read_text())["files"]:
                assert len(_parsed(Path(file["path"]).read_text())) == file["rows"]
        return super().rows()


class Objects(File):
    def steps(self, mode):
        self.prefix = os.urandom(4).hex()
        self.folder = f"s3://lake/{self.prefix}/"
        storage = S3.credentials | {"endpoint": self.services.s3[0]}
        return [super().steps(mode)[0] | {"storage": storage}]

    def rows(self):
        store, rows = self.services.s3[1], []
        for key in (key for key in store.keys(self.prefix) if "/_levada/" not in key):
            store.get(key, content := io.BytesIO())
            rows += _parsed(content.getvalue().decode())
        return rows


class DataSet(File):
    modes = ("new", "append", "replace", "replace_by", "delta")
    calls = ("logging", "placing", "removing")

    def is_atomic(self, mode):
        return False

    def steps(self, mode):
        options = {"mode": mode.removesuffix("_by")} if mode not in ("new", "delta") else {}
        options |= {"replace_by": ["id"]} if mode == "replace_by" else {}
        return [{"write": "parquet", "path": self.folder, "partition_by": ["v"]} | options]

    def contents(self):
        return {str(path): path.read_bytes() for path in Path("out").glob("v=*/*")}

    def rows(self):
        return [
            (number, path.partition("v=")[2].partition("/")[0])
            for path, content in self.contents().items()
            for number in pq.read_table(io.BytesIO(content))["id"].to_pylist()
        ]

    def leftovers(self):
        return [*Path("out").rglob("unfinished-*"), *Path("out").rglob("pending-*")]


class ObjectDataSet(DataSet):
    def steps(self, mode):
        self.prefix = os.urandom(4).hex()
        self.folder = f"s3://lake/{self.prefix}/"
        storage = S3.credentials | {"endpoint": self.services.s3[0]}
        return [super().steps(mode)[0] | {"storage": storage}]

    def contents(self):
        store, found = self.services.s3[1], {}
        for key in (key for key in store.keys(self.prefix) if "/_levada/" not in key):
            store.get(key, content := io.BytesIO())
            found[key] = content.getvalue()
        return found


class Sqlite:
    modes = ("new", "append", "replace", "upsert", "delta", "upsert delta", "append in steps")
    modes += ("mirror", "history")
    calls = ("transaction",)
    url = "sqlite:///out.db"
    listing = "SELECT name FROM sqlite_master WHERE type = 'table'"

    def __init__(self, services, api):
        pass

    def is_atomic(self, mode):
        return mode != "append in steps"

    def steps(self, mode):
        options = (
            {"mode": "append" if mode == "delta" else mode.split()[0]} if mode != "new" else {}
        )
        options |= {"keys": ["id"]} if mode.startswith(("upsert", "mirror", "history")) else {}
        options |= {"max_delete_ratio": 1} if mode in ("mirror", "history") else {}
        self.current = " WHERE _valid_to IS NULL" * (mode == "history")
        options |= {"commit_every": 2 * PAGE} if "steps" in mode else {}
        return [{"write": "sql", "url": self.url, "table": "t"} | options]

    def sql(self, statement):
        with closing(sqlite3.connect("out.db")) as db:
            return db.execute(statement).fetchall()

    def rows(self, table="t"):
        query = f"SELECT id, v FROM {table}{self.current}"
        return self.sql(query) if (table,) in self.sql(self.listing) else []

    def leftovers(self):
        return [
            name for (name,) in self.sql(self.listing) if name not in ("t", "u", "_levada_state")
        ]


class DuckDb(Sqlite):
    url, listing = "duckdb:///out.duckdb", "SELECT table_name FROM duckdb_tables()"

    def sql(self, statement):
        if not os.path.exists("out.duckdb"):
            return []
        with closing(servers.duckdb(os.path.realpath("out.duckdb"))) as db:
            return db.execute(statement).fetchall()


class Postgres(Sqlite):
    service = "postgresql"
    listing = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"

    def __init__(self, services, api):
        self.server = getattr(services, self.service)
        self.url = self.server.database()

    def sql(self, statement):
        return self.server.sql(self.url, statement)


class MariaDb(Postgres):
    service, listing = "mariadb", "SHOW TABLES"


class Delta:
    """The files that a killed run has written stay until a vacuum, as with any engine."""

    modes = ("new", "append", "replace", "upsert", "mirror", "delta", "upsert delta")
    calls, format = ("table", "log"), "delta"

    def __init__(self, services, api):
        pass

    def is_atomic(self, mode):
        return True

    def steps(self, mode):
        self.lake = FORMATS[self.format](Path.cwd())
        (table,) = Sqlite.steps(Sqlite, mode)
        options = {name: value for name, value in table.items() if name not in ("url", "table")}
        return [options | {"write": self.format, **self.lake.options}]

    def rows(self):
        found = self.lake.library().to_pylist() if self.lake.commits() else []
        return [(row["id"], row["v"]) for row in found]

    def leftovers(self):
        return list(self.lake.folder.rglob(".levada-*"))


class Iceberg(Delta):
    calls, format = ("table", "catalog"), "iceberg"


class Several(Sqlite):
    """Two tables, which share a transaction, and a file. Its rows are those that all three hold."""

    modes = ("new", "delta")
    calls = ("transaction", "publishing")

    def is_atomic(self, mode):
        return False

    def steps(self, mode):
        (table,) = super().steps(mode)
        self.file = File(None, None)
        return [table, table | {"table": "u"}, *self.file.steps(mode)]

    def rows(self):
        each = sorted(
            map(sorted, (super().rows("t"), super().rows("u"), self.file.rows())), key=len
        )
        return each[0] if each[0] == each[-1] else [*each[0], (-1, "the targets differ")]

    def leftovers(self):
        return super().leftovers() + self.file.leftovers()


class Rest:
    modes = ("append", "delta", "append without a key")
    calls = ("request", "reply")

    def __init__(self, services, api):
        self.api = api

    def is_atomic(self, mode):
        return False

    def steps(self, mode):
        key = {} if "without" in mode else {"idempotency_header": "Key"}
        return [{"write": "rest", "url": self.api.url, "batch_size": PAGE} | key]

    def rows(self):
        return list(self.api.stored)

    def leftovers(self):
        return []


class RestMirror(Rest):
    modes, page = ("mirror",), 1

    def steps(self, mode):
        one = {"url": "/items/{remote_id}"}
        forms = {"update": one, "delete": one, "idempotency_header": "Key", "max_delete_ratio": 1}
        return [{"write": "rest", "url": self.api.url, "mode": mode, "keys": ["id"]} | forms]

    def rows(self):
        return [(record["id"], record["v"]) for record in self.api.held.values()]


TARGETS = {
    "file": File,
    "parts": Parts,
    "s3": Objects,
    "data set": DataSet,
    "s3 data set": ObjectDataSet,
    "sqlite": Sqlite,
    "postgresql": Postgres,
    "mariadb": MariaDb,
    "duckdb": DuckDb,
    "delta": Delta,
    "iceberg": Iceberg,
    "several": Several,
    "rest": Rest,
    "rest mirror": RestMirror,
}
