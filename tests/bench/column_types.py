"""Every type of column on every path: CPU milliseconds for an id and three such columns."""

import argparse
import gc
import os
import sqlite3
import sys
import time
from contextlib import closing
from fnmatch import fnmatch
from functools import partial
from itertools import product
from typing import NamedTuple

from levada_engine.commands.startup import import_libraries
from tests import servers
from tests.bench.modes import PLACES
from tests.bench.race import print_header, print_row
from tests.bench.track import SERVERS, clear, drop, new_track

ROWS = 50_000


class Type(NamedTuple):
    value: str  # In DuckDB's SQL. `n` is an integer of nine digits or fewer that no two rows share.
    postgresql: str
    mariadb: str
    duckdb: str
    declared: object = None  # For a reader's `types`.
    is_key: bool = False


_MOMENT = "timestamp '2000-01-01' + to_microseconds(n * 999983)"
_LOCAL = "timestamp '2020-06-01' + to_seconds(n % 9999999)"
_HEX = "md5(n::varchar)"
_UUID = f"({_HEX}[:12] || '4' || {_HEX}[14:16] || '8' || {_HEX}[18:])::uuid"
_JSON = "{id: n, name: 'x' || n % 99, tags: ['a', 'b']}"
_OBJECTS = "struct(a bigint, b text)[]"
_LABELS = "enum('new', 'paid', 'sent')"
TYPES = {
    "integer": Type("n", "bigint", "bigint", "bigint", "integer", True),
    "text": Type("'name ' || n", "text", "varchar(40)", "text", "text", True),
    "char": Type("'C' || lpad(n::text, 9, '0')", "char(10)", "char(10)", "text", None, True),
    "long": Type(f"repeat({_HEX} || ' and ', 8)", "text", "text", "text"),
    "sparse": Type("if(n % 200 = 0, 'gift ' || n, NULL)", "text", "text", "text"),
    "enum": Type(f"['new', 'paid', 'sent'][n % 3 + 1]::{_LABELS}", "status", _LABELS, _LABELS),
    "boolean": Type("n % 2 = 0", "boolean", "boolean", "boolean", "boolean"),
    "decimal": Type("(n * 0.01)::dec(12,2)", *["dec(14,4)"] * 3, "decimal", True),
    "numeric": Type(
        "(n * 1.0000000001)::dec(38,10)",
        *("numeric", "dec(40,12)", "dec(38,12)"),
        {"type": "decimal", "round": 2},
    ),
    "double": Type("n / 1000003", "float8", "double", "double", "float"),
    "real": Type("(n / 1000003)::real", "real", "float", "real"),
    "date": Type("date '2000-01-01' + (n % 9999)::int", "date", "date", "date", "date"),
    "time": Type(f"({_MOMENT})::time", "time", "time(6)", "time", "time"),
    "timestamp": Type(
        _LOCAL,
        *("timestamp", "datetime", "timestamp"),
        {"type": "timestamp", "timezone": "Europe/Lisbon"},
    ),
    "timestamptz": Type(
        f"({_MOMENT})::timestamptz", "timestamptz", "timestamp(6)", "timestamptz", "timestamp", True
    ),
    "unix": Type("n + 1000000000", *["bigint"] * 3, {"type": "timestamp", "format": "unix"}),
    "interval": Type("to_seconds(n % 9999999)", "interval", "text", "interval"),
    "uuid": Type(_UUID, "uuid", "uuid", "uuid", None, True),
    "inet": Type("concat_ws('.', 10, n % 251, n % 241, n % 239)", "inet", "inet4", "text"),
    "binary": Type(f"unhex({_HEX})", "bytea", "varbinary(16)", "blob", "binary", True),
    "json": Type(f"to_json({_JSON})", "jsonb", "json", "json", "json"),
    "integers": Type("[n, n % 999, 7][:n % 4]", "bigint[]", "json", "bigint[]"),
    "texts": Type("['tag ' || n, 'b', 'c'][:n % 4]", "text[]", "json", "text[]"),
    "objects": Type("[{a: n, b: 'x'}, {a: 7, b: 'y'}][:n % 3]", "jsonb", "json", _OBJECTS),
}
FILES = ("csv", "jsonl", "parquet")
DATABASES = (*SERVERS, "sqlite", "duckdb")
STORES = (*DATABASES, "delta", "iceberg")
BESIDE_DUCKDB = ("csv:parquet", "jsonl:parquet", "parquet:csv", "parquet:jsonl")
PATHS = [
    *BESIDE_DUCKDB,
    "declared:csv",
    *map(":".join, product(("new",), (*STORES, "xlsx"))),
    *map(":".join, product(("existing",), STORES)),
    *map(":".join, product(("read",), (*STORES, "xlsx"))),
    *map(":".join, product(("postgresql",), ("csv", "mariadb", "duckdb", "delta"))),
    *map(":".join, product(("upsert", "mirror"), STORES)),
    *map(":".join, product(("diff",), ("postgresql", "sqlite"))),
]


class Table:
    """One type's rows as files and in each store. Each is made when a path first needs it."""

    def __init__(self, track, name, rows):
        self.track, self.name, self.type, self.rows = track, name, TYPES[name], rows
        self.urls, self.made = {}, set()
        clear()

    def file(self, kind):
        path = f"out/source.{kind}"
        if kind == "parquet" and not os.path.exists(path):
            one = "(SELECT {} FROM (SELECT (id * 7654321 + {}) % 999999937 AS n)) AS c{}"
            cells = ", ".join(one.format(self.type.value, 1234567 * c, c) for c in range(3))
            _in_duckdb(f"COPY (SELECT id, {cells} FROM range({self.rows}) t(id)) TO '{path}'")
        elif not os.path.exists(path):
            self.copy(self.file("parquet"), _file(path))
        return _file(path)

    def place(self, kind, table):
        if kind == "xlsx":
            return {"is": "excel", "path": f"out/{table}.xlsx"}
        if kind in PLACES:
            own = {"path": f"out/{table}"} if kind == "delta" else {"table": f"shop.{table}"}
            return {"is": kind, **PLACES[kind], **own}
        if kind not in self.urls:
            is_file = kind not in SERVERS
            self.urls[kind] = (
                f"{kind}:///out/t.{kind}" if is_file else getattr(self.track, kind).database()
            )
            if kind == "postgresql":
                self.sql(kind, f"CREATE TYPE status AS {_LABELS}")
        return {"is": "sql", "url": self.urls[kind], "table": table}

    def sql(self, kind, statement):
        if kind in SERVERS:
            getattr(self.track, kind).sql(self.urls[kind], statement)
        else:
            connect = sqlite3.connect if kind == "sqlite" else servers.duckdb
            with closing(connect(f"out/t.{kind}")) as db:
                db.execute(statement)

    def empty(self, kind, table, key=""):
        """With the store's own type for it. A lake's table takes the types of the Parquet file."""
        place = self.place(kind, table)
        if kind in DATABASES:
            declared = getattr(self.type, "duckdb" if kind == "sqlite" else kind)
            declared = "text" if kind == "sqlite" and declared[-1] in "])" else declared
            columns = ", ".join(f"c{c} {declared}" for c in range(3))
            self.sql(kind, f"CREATE TABLE {table} (id bigint, {columns}{key})")
        else:
            self.copy(self.file("parquet"), place)
        return place

    def filled(self, kind, table):
        """`new` is made by a load, `fitted` is filled from CSV, and `keyed` has c0 for a key."""
        if (kind, table) not in self.made:
            self.loading(kind, table)()
        return self.place(kind, table)

    def loading(self, kind, table):
        self.made.add((kind, table))
        if table == "new":
            return partial(self.copy, self.file("parquet"), self.place(kind, table))
        place = self.empty(kind, table, ", PRIMARY KEY (c0)" * (table == "keyed"))
        mode = "append" if kind in DATABASES else "replace"
        return partial(self.copy, self.file("csv"), place | {"mode": mode})

    def copy(self, source, target):
        report = _run(_step("read", source), _step("write", target))
        assert report.read == self.rows, f"{self.name}: {report.read} records of {self.rows}"

    def compare(self, place):
        import levada_engine

        options = {"table": place["table"]}
        found = levada_engine.diff("out/source.csv", place["url"], ["id"], target_options=options)
        assert found.equal, f"{self.name}: {found.examples}"

    def prepared(self, path):
        """What to time; None where the path is not for this type."""
        way, kind = path.split(":")
        result = _file("out/result.parquet") | {"mode": "replace"}
        if way in FILES:
            return partial(self.copy, self.file(way), _file(f"out/{way}.{kind}"))
        if way == "declared":
            types = {f"c{c}": self.type.declared for c in range(3)}
            timed = partial(self.copy, self.file(kind) | {"types": types}, result)
            return timed if self.type.declared else None
        if way in ("new", "existing"):
            return self.loading(kind, "fitted" if way == "existing" else way)
        if way == "postgresql":
            target = _file("out/moved.csv") if kind == "csv" else self.place(kind, "moved")
            return partial(self.copy, self.filled(way, "fitted"), target)
        if way in ("read", "diff"):
            place = self.filled(kind, "fitted" if kind in DATABASES else "new")
            self.file("csv")
            return (
                partial(self.copy, place, result) if way == "read" else partial(self.compare, place)
            )
        if not self.type.is_key:
            return None
        target = self.filled(kind, "keyed") | {"mode": way, "keys": ["c0"]}
        return partial(self.copy, self.file("parquet"), target)

    def close(self):
        for kind in self.urls.keys() & SERVERS:
            drop(getattr(self.track, kind), self.urls[kind])


def _file(path):
    return {"is": path.rpartition(".")[2].replace("jsonl", "json"), "path": path}


def _step(role, place):
    return {role if name == "is" else name: value for name, value in place.items()}


def _run(*steps):
    import levada_engine

    report = levada_engine.run({"steps": list(steps)})
    assert not report.error, report.error
    return report


def _in_duckdb(statement):
    import duckdb

    duckdb.execute(statement)


def _milliseconds(action):
    gc.freeze()  # As the command does, so that no case pays for the objects of another.
    started = time.process_time()
    action()
    return (time.process_time() - started) * 1000


def cell_of(table, path):
    if not (timed := table.prepared(path)):
        return ""
    cell = f"{_milliseconds(timed):.0f}"
    if path in BESIDE_DUCKDB:
        statement = "COPY (FROM 'out/source.{}') TO 'out/floor.{}'".format(*path.split(":"))
        cell += f" ({_milliseconds(partial(_in_duckdb, statement)):.0f})"
    return cell


def cells_of(table, paths):
    with closing(table):
        return {path: cell_of(table, path) for path in paths}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="patterns of TYPE:WAY:STORE, as in 'uuid:read:*'")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    arguments = parser.parse_args()
    import_libraries()
    gc.set_threshold(200_000)
    sys.setswitchinterval(0.0005)  # As the command does.
    patterns = arguments.names or "*"
    chosen = [c for c in product(TYPES, PATHS) if any(fnmatch(":".join(c), p) for p in patterns)]
    cells = {}
    with new_track(arguments.scale) as track:
        names, paths = (list(dict.fromkeys(each)) for each in zip(*chosen, strict=True))
        paths.sort(key=PATHS.index)
        cells_of(Table(track, "integer", 100), paths)  # This pays for the imports.
        for name in names:
            own = [path for path in paths if (name, path) in chosen]
            cells[name] = cells_of(Table(track, name, track.rows(ROWS)), own)
    for way in dict.fromkeys("" if p in BESIDE_DUCKDB else p.split(":")[0] for p in paths):
        shown = [p for p in paths if (p.startswith(f"{way}:") if way else p in BESIDE_DUCKDB)]
        print()
        print_header("Type", *shown)
        for name in names:
            if any(row := [cells[name].get(path, "") for path in shown]):
                print_row(name, *row)


if __name__ == "__main__":
    main()
