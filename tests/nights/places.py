"""Sources and targets with one face. A record is a dict; `u` is its cursor and `v` its value."""

import json
import os
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import levada_engine
from levada.errors import JobError

_EAST = timezone(timedelta(hours=2))
_OLD = datetime(2025, 3, 1, 10, tzinfo=UTC)
_RECENT = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=10)
# A column's type, and the nth value of it.
CURSORS = {
    "integer": ("bigint", lambda n: 5000 + n),
    "timestamp": ("timestamp", lambda n: f"{_OLD + timedelta(seconds=n):%Y-%m-%d %H:%M:%S}"),
    "recent": ("timestamp", lambda n: f"{_RECENT + timedelta(seconds=n):%Y-%m-%d %H:%M:%S}"),
    "instant": (
        "timestamptz",
        lambda n: (_OLD + timedelta(seconds=n)).astimezone(_EAST).isoformat(),
    ),
    "date": ("date", lambda n: f"{_OLD + timedelta(days=n):%Y-%m-%d}"),
    "text": ("text", lambda n: f"01HQ{n:04}"),
    "unix": ("bigint", lambda n: int(_OLD.timestamp()) + n),
}


def run(*steps, job=None, **request):
    return levada_engine.run({"name": "test", "steps": list(steps), **(job or {})}, **request)


def refusal(*steps, **more):
    try:
        run(*steps, **more)
    except levada_engine.RunFailed as error:
        return error.report.error
    except JobError as error:
        return str(error)
    raise AssertionError("the run succeeded")


def records(*rows, cursor=lambda n: n):
    """From (id, u, v)."""
    return [{"id": id_, "u": cursor(u), "v": v} for id_, u, v in rows]


class Place:
    def reader(self, field="u", **options):
        return self.source() | {"incremental": {"field": field}} | options

    def values(self):
        return sorted(record["v"] for record in self.written())


class Table(Place):
    def __init__(self, db):
        self.db = db

    def hold(self, held, u="bigint", key=True):
        db = self.db
        if db.engine == "mysql":
            u = {"timestamp": "datetime", "timestamptz": "varchar(40)"}.get(u, u)
        if "t" not in db.tables():
            db.sql(f"CREATE TABLE t (id bigint {'PRIMARY KEY' * key}, u {u}, v text)")
        values = ", ".join(repr(tuple(record.values())) for record in held)
        db.sql("DELETE FROM t", *[f"INSERT INTO t VALUES {values}"] * bool(held))

    def source(self):
        return self.db.reader()

    def writer(self, mode="append"):
        return self.db.writer(mode=mode, **({"keys": ["id"]} if mode == "upsert" else {}))

    def written(self):
        return [{"v": v} for (v,) in self.db.rows(columns="v")]


class Files(Place):
    def __init__(self, extension):
        self.format = {"jsonl": "json"}.get(extension, extension)
        self.path = Path(f"{os.urandom(4).hex()}/t.{extension}")
        self.path.parent.mkdir()

    def hold(self, held, **_):
        if self.format == "json":
            self.path.write_text(lines(held))
        else:
            write = pa.csv.write_csv if self.format == "csv" else pa.parquet.write_table
            write(pa.Table.from_pylist(held), self.path)

    def source(self):
        return {"read": self.format, "path": str(self.path)}

    def writer(self, mode="append"):
        return {"write": self.format, "path": str(self.path.with_stem("t-{uuid}"))}

    def written(self):
        return levada_engine.read(f"{self.path.parent}/", read=self.format).read_all().to_pylist()


class Objects(Place):
    def __init__(self, bucket):
        self.bucket = bucket

    def hold(self, held, **_):
        self.bucket.put("in.jsonl", lines(held))

    def source(self):
        return {"read": "json", **self.bucket.step("in.jsonl")}

    def writer(self, mode="append"):
        return {"write": "json", **self.bucket.step("out/t-{uuid}.jsonl")}

    def written(self):
        found = levada_engine.read(
            self.bucket.url("out/**"), read="json", storage=self.bucket.options
        )
        return found.read_all().to_pylist()


class Api(Place):
    """GET gives the records from `since` on. POST adds one, and PUT replaces one."""

    def __init__(self, serve):
        self.held, self.taken = [], {}
        self.server = serve(self.answer)

    def answer(self, request):
        if request.method != "GET":
            self.taken[request.path if request.method == "PUT" else len(self.taken)] = request.json
            return {}
        since = request.query.get("since")
        return [r for r in self.held if since is None or r["u"] >= type(r["u"])(since)]

    def hold(self, held, **_):
        self.held = held

    def source(self):
        return {"read": "rest", "url": f"{self.server.url}/t"}

    def reader(self, field="u", **options):
        asked = {"param": "since"} if field == "u" else {}
        return self.source() | {"incremental": {"field": field, **asked}} | options

    def writer(self, mode="append"):
        if mode == "upsert":
            return {"write": "rest", "url": f"{self.server.url}/t/{{id}}", "method": "PUT"}
        return {"write": "rest", "url": f"{self.server.url}/t"}

    def written(self):
        return list(self.taken.values())


def lines(held):
    return "".join(f"{json.dumps(record)}\n" for record in held)
