"""Databases 20 ms away, beside pg_dump, dlt and Sling: whole processes, each result checked.

python -m tests.bench.far [WORKLOAD ...] [--against dump,dlt,sling] [--runs 3]
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import threading
from contextlib import ExitStack
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

from tests import servers
from tests.bench import contenders
from tests.bench.data import CHECK, COLUMNS, orders, totals
from tests.bench.measure import LEVADA, ROOT, compile_levada, measure, median
from tests.relay import relay

ROWS = 1000
OTHERS = ("dump", "dlt", "sling")


class Workload(NamedTuple):
    server: str
    tables: int  # With none, the source is a CSV file.
    goal: float | None = None  # Levada's time over the fastest other's, at most.
    is_unchanged: bool = False  # Whether it is an incremental run that finds nothing new.


WORKLOADS = {
    "tables-postgresql": Workload("postgres", 100, 0.25),
    "csv-postgresql": Workload("postgres", 0, 0.8),
    "unchanged-postgresql": Workload("postgres", 100, is_unchanged=True),
    "tables-mariadb": Workload("mariadb", 100),
    "csv-mariadb": Workload("mariadb", 0),
    "unchanged-mariadb": Workload("mariadb", 100, is_unchanged=True),
}


class Refusing(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


def names(workload):
    return [f"orders_{number}" for number in range(workload.tables)] or ["orders"]


def filled(server, workload):
    url, (first, *rest) = server.database(), names(workload)
    columns = COLUMNS.replace("timestamp", "datetime") if server.scheme == "mysql" else COLUMNS
    server.sql(url, *(f"CREATE TABLE {n} ({columns}, PRIMARY KEY (id))" for n in (first, *rest)))
    measure([LEVADA, "copy", orders(ROWS, "csv"), url, "--table", first, "-w", "remember=false"])
    server.sql(url, *(f"INSERT INTO {name} SELECT * FROM {first}" for name in rest))
    return url


def nightly(source, target):
    reader = {"read": "sql", "url": source, "tables": "*", "incremental": {"field": "updated"}}
    steps = [reader, {"write": "sql", "url": target, "mode": "upsert"}]
    Path("nightly.yaml").write_text(json.dumps({"steps": steps}))
    measure(command := [LEVADA, "run", "nightly.yaml"])
    return command


def command_of(name, workload, source, target):
    """None if that contender does not take part."""
    if workload.is_unchanged:
        return nightly(source, target) if name == "levada" else None
    if not workload.tables:
        return None if name == "dump" else contenders.CONTENDERS[name](source, target, False)
    if name == "levada":
        return [LEVADA, "copy", source, target]
    if workload.server != "postgres":
        return None
    if name == "dump":
        script = 'set -o pipefail; pg_dump "$0" | psql -q -v ON_ERROR_STOP=1 "$1"'
        return ["bash", "-c", script, source, target]
    if name == "dlt":
        python = contenders.dlt(source, target, False)[0]
        return [python, ROOT / "tests/bench/with_dlt.py", source, target, "all"]
    streams = {f"public.{table}": None for table in names(workload)}
    job = {
        "source": f"{source}?sslmode=disable",
        "target": f"{target}?sslmode=disable",
        "defaults": {"mode": "full-refresh", "object": "public.{stream_table}"},
        "streams": streams,
    }
    Path("sling.yaml").write_text(json.dumps(job))
    command = contenders.sling(source, target, False)
    return [*command[: command.index("run") + 1], "-r", "sling.yaml"]


def race(server, way, workload, chosen, runs, peers):
    source = way.url(filled(server, workload)) if workload.tables else orders(ROWS, "csv")
    timings, trips = {}, 0
    for name in chosen * runs:
        target = server.database()
        shutil.rmtree("dlt-work", ignore_errors=True)
        if command := command_of(name, workload, source, way.url(target)):
            os.sync()
            way.asked.clear()
            timings.setdefault(name, []).append(measure(command, {} if name == "levada" else peers))
            trips = way.round_trips if name == "levada" else trips
            found = server.sql(target, " UNION ALL ".join(map(CHECK.format, names(workload))))
            if {tuple(map(int, row)) for row in found} != {totals(ROWS)}:
                sys.exit(f"{name} did not deliver every row.")
        server.sql(server.url, f"DROP DATABASE {target.rpartition('/')[2]}")
    return {name: median(each) for name, each in timings.items()}, trips


def table_row(name, results, trips):
    ours, others = results["levada"], [results[n].seconds for n in OTHERS if n in results]
    seconds = [f"{results[n].seconds:.2f}" if n in results else "" for n in ("levada", *OTHERS)]
    ratio = f"{ours.seconds / min(others):.2f}" if others else ""
    cells = [name, *seconds, ratio, WORKLOADS[name].goal or "", trips, f"{ours.cpu_seconds:.2f}"]
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of: {', '.join(WORKLOADS)}")
    parser.add_argument("--against", default=",".join(OTHERS), help="the other contenders")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ms", type=float, default=20, help="what a round trip takes")
    arguments = parser.parse_args()
    chosen = ["levada", *filter(None, arguments.against.split(","))]
    compile_levada()
    print("| Workload | Levada | pg_dump | dlt | Sling | Ratio | Goal | Round trips | CPU s |")
    print("|---" * 9 + "|")
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        # A peer's look for updates ends here, as this server refuses every request.
        proxy = stack.enter_context(HTTPServer(("127.0.0.1", 0), Refusing))
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        stack.callback(proxy.shutdown)
        peers = contenders.peer_settings(f"http://127.0.0.1:{proxy.server_port}")

        @cache
        def distant(kind):
            server = stack.enter_context(getattr(servers, kind)(durable=True))
            return server, stack.enter_context(relay(server.port, arguments.ms / 1000))

        for name in arguments.workloads or WORKLOADS:
            workload = WORKLOADS[name]
            results = race(*distant(workload.server), workload, chosen, arguments.runs, peers)
            print(table_row(name, *results), flush=True)


if __name__ == "__main__":
    main()
