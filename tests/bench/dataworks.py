"""Times scripts beside mappings written by hand for the same work, and checks what both wrote.

The API serves 200 pages that take 50 ms each.
"""

import json
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from tests.bench.api import PAGES
from tests.bench.contenders import job
from tests.bench.data import COLUMNS, orders, totals
from tests.bench.measure import LEVADA
from tests.bench.race import Race, print_beside_others
from tests.dataworks.scripts import datax

NAMES = ["id", "customer", "email", "city", "qty", "price", "paid", "day", "updated", "note"]
TYPES = "long string string string long double boolean date date string".split()  # noqa: SIM905
PATHS = ["id", "customer.name", "customer.email", "customer.address.city", *NAMES[4:]]


def api_ends(url):
    """Like each function here, it gives a script's end and then a mapping's step."""
    loop = {"requestTimes": "multiple", "requestParam": "page", "startIndex": 1, "endIndex": PAGES}
    columns = [{"name": path, "type": kind} for path, kind in zip(PATHS, TYPES, strict=True)]
    request = {"url": url, "method": "get", "dataMode": "multiData", "dataPath": "data", **loop}
    fields = [{"name": name, "path": path} for name, path in zip(NAMES, PATHS, strict=True)]
    step = {"read": "rest", "url": url, "records": "data", "fields": fields}
    step["paginate"] = {"type": "page", "end": PAGES}
    return ("restapi", request | {"column": columns}), step


def file_ends(path):
    columns = [{"index": index, "type": kind} for index, kind in enumerate(TYPES)]
    parameter = {"path": path, "skipHeader": True, "nullFormat": "", "column": columns}
    return ("txtfile", parameter), {"read": "csv", "path": path}


def table_ends(url, verb, table):
    parts = urlsplit(url)
    jdbc = f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}"
    parameter = {"username": parts.username, "password": parts.password, "column": NAMES}
    parameter["connection"] = [{"jdbcUrl": jdbc, "table": table}]
    return ("postgresql", parameter), {verb: "sql", "url": url, "table": table}


def output_ends():
    parameter = {"path": "out", "fileName": "orders", "writeMode": "truncate", "header": NAMES}
    parameter |= {"fileFormat": "csv", "nullFormat": ""}
    return ("txtfile", parameter), {"write": "csv", "path": "out/orders.csv"}


def race_of(kind, to, track):
    rows = track.rows(20_000 if kind == "rest" else 1_000_000)
    reader = {
        "rest": lambda: api_ends(f"{track.api}/numbered"),
        "text": lambda: file_ends(orders(rows, "csv")),
        "postgresql": lambda: table_ends(track.filled(kind, rows), "read", "orders"),
    }[kind]()

    def writer(target):
        return output_ends() if to == "text" else table_ends(target, "write", "orders")

    def by_script(target):
        Path("script.json").write_text(json.dumps(datax(reader[0], writer(target)[0])))
        return [LEVADA, "run", "script.json"]

    def new_target(_):
        target = track.target(to)
        if to == "postgresql":
            columns = COLUMNS.replace("timestamp", "timestamptz") if kind == "rest" else COLUMNS
            track.postgresql.sql(target, f"CREATE TABLE orders ({columns})")
        return target

    def found(target):
        if to == "text":
            return track.found("csv", next(Path("out").glob("orders*")).rename("out/orders.csv"))
        return track.found(to, target)

    commands = {"levada": by_script, "mapping": lambda target: job(reader[1], writer(target)[1])}
    return Race(commands, new_target, found, totals(rows), 1.0)


PAIRS = ("rest-postgresql", "text-postgresql", "postgresql-text", "text-text")

if __name__ == "__main__":
    races = {pair: partial(race_of, *pair.split("-")) for pair in PAIRS}
    print_beside_others("dataworks", __doc__, races)
