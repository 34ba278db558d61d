"""Each kind of target gives the options that write it, and the (id, name, v) rows that it holds."""

import csv
import io
import json
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime
from itertools import pairwise

import pyarrow.parquet as pq

from tests.lakes.formats import FORMATS


class Sqlite:
    is_atomic, is_file = True, False

    def __init__(self, name, setup, folder, services):
        self.name, self.setup, self.folder, self.services = name, setup, folder, services
        self.url, self._ended = f"sqlite:///{folder}/{name}.db", set()

    def writer(self):
        options = {
            "append": {"mode": "append"},
            "upsert": {"mode": "upsert", "keys": ["id"]},
            "sum": {"mode": "upsert", "keys": ["id"]},
            "mirror": {"mode": "mirror", "keys": ["id"], "max_delete_ratio": 1},
            "history": {"mode": "history", "keys": ["id"], "max_delete_ratio": 1},
            "replace": {"mode": "replace", "allow_empty": True},
            "replace_by": {"mode": "replace", "replace_by": ["region", "day"]},
        }[self.setup.mode.removeprefix("full ")]
        return {"write": "sql", "url": self.url, "table": "t"} | options

    def rows(self):
        with closing(sqlite3.connect(self.folder / f"{self.name}.db")) as db:
            exists = db.execute("select 1 from sqlite_master where name = 't'").fetchall()
            return self._current(exists and db.execute("select * from t"))

    def _current(self, rows):
        """Versions follow each other, and one that has ended stays as it is."""
        if not (rows and self.setup.mode.endswith("history")):
            return _counted(rows)
        named = [dict(zip([each[0] for each in rows.description], r, strict=True)) for r in rows]
        rows = [
            (r["id"], r["name"], r["v"], _instant(r["_valid_from"]), _instant(r["_valid_to"]))
            for r in named
        ]
        rows.sort(key=lambda row: (row[0], row[3]))
        for old, new in pairwise(rows):
            assert old[0] != new[0] or old[3] < old[4] <= new[3], f"overlap: {old}, {new}"
        ended = {row for row in rows if row[4]}
        assert not (touched := self._ended - ended), f"touched: {touched}"
        self._ended = ended
        return _counted(row for row in rows if not row[4])


class Postgres(Sqlite):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.url, self._db = self.services.emptied(self.name)

    def rows(self):
        (exists,) = self._db.execute("select to_regclass('t')").fetchone()
        # Its columns differ from one history to the next, which a prepared query would refuse.
        return self._current(exists and self._db.execute("select * from t", prepare=False))


def _instant(value):
    return value and datetime.fromisoformat(str(value))


def _row(values):
    return int(values[0]), values[1], int(values[2])


def _counted(rows):
    return Counter(map(_row, rows or ()))


class Delta(Sqlite):
    format = "delta"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        (folder := self.folder / self.name).mkdir(exist_ok=True)
        self._lake = FORMATS[self.format](folder)

    def writer(self):
        options = {k: v for k, v in super().writer().items() if k not in ("url", "table")}
        return options | {"write": self.format, **self._lake.options}

    def rows(self):
        found = self._lake.library().to_pylist() if self._lake.commits() else ()
        return _counted([*row.values()] for row in found)


class Iceberg(Delta):
    format = "iceberg"


class Files(Sqlite):
    is_file = True

    def writer(self):
        replaces = self.setup.mode == "full replace"
        path = f"{self.folder}/{self.name}/t{'' if replaces else '-{uuid}'}.csv"
        return {"write": "csv", "path": path, "overwrite": replaces}

    def rows(self):
        texts = (path.read_text() for path in (self.folder / self.name).glob("t*.csv"))
        return _counted(row for text in texts for row in list(csv.reader(text.splitlines()))[1:])


class DataSet(Sqlite):
    """A load that is committed counts whole, as the next run puts the rest of it in place."""

    def writer(self):
        options = {k: v for k, v in super().writer().items() if k not in ("url", "table")}
        path = f"{self.folder}/{self.name}"
        return options | {"write": "parquet", "path": path, "partition_by": ["region"]}

    def rows(self):
        root = self.folder / self.name
        contents = {path: path.read_bytes() for path in root.glob("region=*/*")}
        states = sorted(root.glob("_levada/set.state/state.versions/0*"))
        if load := states and json.loads(states[-1].read_bytes())["value"].get("load"):
            with (root / "_levada/set.state" / load["pack"]).open("rb") as pack:
                contents |= {root / path: pack.read(size) for path, size in load["files"].items()}
            for path in load["stale"]:
                contents.pop(root / path, None)
        tables = (pq.read_table(io.BytesIO(content)) for content in contents.values())
        return _counted(list(row.values()) for table in tables for row in table.to_pylist())


class Rest(Sqlite):
    """It stores a request once for each idempotency key."""

    is_atomic, header = False, {"idempotency_header": "Key"}

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._stored, self._keys = [], set()
        self.answer = lambda: (True, 200)  # Whether to store a request, and its status.
        self.services.api.routes[f"/{self.name}"] = self._store

    def writer(self):
        url = f"http://127.0.0.1:{self.services.api.server_port}/{self.name}"
        upsert = {"mode": "upsert", "keys": ["id"], "provider_enforces_unique": True}
        options = self.header if self.setup.appends else upsert
        return {"write": "rest", "url": url, "batch_size": 2, "retries": 0} | options

    def _store(self, _, records, headers):
        stores, status = self.answer()
        if stores and (not headers["Key"] or headers["Key"] not in self._keys):
            self._keys.add(headers["Key"])
            self._stored += [(record["id"], record["name"], record["v"]) for record in records]
        return status, {}

    def rows(self):
        rows = list(map(_row, self._stored))
        return Counter(rows if self.setup.appends else {row[0]: row for row in rows}.values())


class RestWithoutKeys(Rest):
    header = {}


class RestMirror(Rest):
    """A create never looks for its key, so one that goes twice shows."""

    def writer(self):
        url = super().writer()["url"]
        forms = {each: {"url": f"{url}?{each}={{id}}"} for each in ("update", "delete")}
        options = {"mode": "mirror", "keys": ["id"], "max_delete_ratio": 1, "retries": 0}
        return {"write": "rest", "url": url} | options | forms

    def _store(self, query, record, _):
        others = [row for row in self._stored if str(row[0]) not in query.values()]
        if query and others == self._stored:
            return 404, {}
        stores, status = self.answer()
        if stores:
            self._stored = others + (
                [(record["id"], record["name"], record["v"])] if record else []
            )
        return status, {}

    def rows(self):
        return _counted(self._stored)


TARGETS = {
    "sqlite": Sqlite,
    "postgresql": Postgres,
    "delta": Delta,
    "iceberg": Iceberg,
    "files": Files,
    "data set": DataSet,
    "rest": Rest,
    "rest mirror": RestMirror,
    "rest without keys": RestWithoutKeys,
}
