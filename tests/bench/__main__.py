"""Levada beside dlt, Sling and a bare script: whole processes, each result checked."""

import argparse
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from ast import literal_eval
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from tests import servers
from tests.bench.contenders import CONTENDERS, peer_settings
from tests.bench.data import CHECK, COLUMNS, orders, totals
from tests.bench.measure import LEVADA, ROOT, compile_levada, duckdb, measure, median


class Workload(NamedTuple):
    source: str
    target: str
    rows: int
    goal: float | None  # Times as fast as the faster peer.
    upsert: bool = False


WORKLOADS = {
    "rest-sqlite": Workload("cursor", "sqlite", 200_000, 5),
    "rest-postgresql": Workload("cursor", "postgresql", 200_000, 5),
    "slow-rest-postgresql": Workload("numbered", "postgresql", 20_000, 5),
    "csv-rest": Workload("csv", "rest", 100_000, 5),
    "csv-postgresql": Workload("csv", "postgresql", 1_000_000, 2),
    "csv-sqlite": Workload("csv", "sqlite", 1_000_000, 4),
    "csv-parquet": Workload("csv", "parquet", 1_000_000, 2),
    "jsonl-postgresql": Workload("jsonl", "postgresql", 500_000, 5),
    "xlsx-postgresql": Workload("xlsx", "postgresql", 100_000, 2.5),
    "postgresql-csv": Workload("postgresql", "csv", 1_000_000, 2),
    "postgresql-mariadb": Workload("postgresql", "mariadb", 1_000_000, 6),
    "mariadb-csv": Workload("mariadb", "csv", 1_000_000, 2),
    "upsert-postgresql": Workload("csv", "postgresql", 200_000, 2, upsert=True),
    "two-rows": Workload("csv", "csv", 2, None),
}


class Track:
    """The servers and inputs, each made when a workload first needs it."""

    def __init__(self, stack, scale):
        self._stack, self._scale, self._filled = stack, scale, {}

    @cached_property
    def postgresql(self):
        return self._stack.enter_context(servers.postgres(durable=True))

    @cached_property
    def mariadb(self):
        return self._stack.enter_context(servers.mariadb(durable=True))

    @cached_property
    def api(self):
        command = [
            sys.executable,
            ROOT / "tests/bench/api.py",
            orders(int(200_000 * self._scale), "jsonl"),
        ]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        return self._stack.enter_context(process).stdout.readline().strip()

    def _fill(self, server, rows, key=""):
        url = server.database()
        columns = COLUMNS.replace("timestamp", "datetime") if server.scheme == "mysql" else COLUMNS
        server.sql(url, f"CREATE TABLE orders ({columns}{key})")
        measure([LEVADA, "copy", orders(rows, "csv"), url, "--table", "orders"])
        if server.scheme == "postgresql":
            server.sql(url, "VACUUM ANALYZE orders", "CHECKPOINT")
        return url

    def source(self, workload, rows):
        if workload.source in ("cursor", "numbered"):
            return f"{self.api}/{workload.source}"
        if workload.source in ("postgresql", "mariadb"):
            if workload.source not in self._filled:
                self._filled[workload.source] = self._fill(getattr(self, workload.source), rows)
            return self._filled[workload.source]
        # Half of an upsert's rows are new.
        return orders(rows, workload.source, *([rows * 9 // 2, 1] if workload.upsert else []))

    def target(self, workload, rows, contender):
        shutil.rmtree("dlt-work", ignore_errors=True)
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        if workload.upsert and contender == "dlt":  # It merges only into a table of its own making.
            url = self.postgresql.database()
            measure(CONTENDERS["dlt"](orders(rows * 5, "csv"), url, True), peer_settings(self.api))
            self.postgresql.sql(url, "VACUUM ANALYZE orders", "CHECKPOINT")
            return url
        if workload.upsert:
            return self._fill(self.postgresql, rows * 5, ", PRIMARY KEY (id)")
        if workload.target in ("postgresql", "mariadb"):
            return getattr(self, workload.target).database()
        path = str(Path("out", f"orders.{workload.target}").absolute())
        return {"rest": f"{self.api}/sink", "sqlite": f"sqlite:///{path}"}.get(
            workload.target, path
        )

    def found(self, workload, target):
        if workload.target == "rest":
            return json.load(urlopen(f"{self.api}/received"))
        if workload.target == "sqlite":
            with closing(sqlite3.connect(target.removeprefix("sqlite:///"))) as db:
                return db.execute(CHECK.format("orders")).fetchone()
        if workload.target in ("csv", "parquet"):
            return literal_eval(duckdb(CHECK.format(f"'out/**/orders*.{workload.target}'")))[0]
        server = getattr(self, workload.target)
        (row,) = server.sql(target, CHECK.format("orders"))
        server.sql(server.url, f"DROP DATABASE {target.rpartition('/')[2]}")
        return row


def race(track, workload, contenders, runs, scale):
    rows = int(workload.rows * scale) if workload.goal else workload.rows
    expected = totals(rows)
    if workload.upsert:
        expected = tuple(
            map(sum, zip(totals(rows * 9 // 2), totals(rows, rows * 9 // 2, 1), strict=True))
        )
    source, timings = track.source(workload, rows), {}
    for _ in range(runs):
        for name in contenders:
            if (
                CONTENDERS[name](
                    source, f"{workload.target.replace('rest', 'http')}.{workload.target}", False
                )
                is None
            ):
                continue
            target = track.target(workload, rows, name)
            os.sync()
            settings = peer_settings(track.api) if name != "levada" else {}
            timing = measure(CONTENDERS[name](source, target, workload.upsert), settings)
            if (found := tuple(map(int, track.found(workload, target)))) != expected:
                sys.exit(f"{name} delivered {found}, not {expected}.")
            timings.setdefault(name, []).append(timing)
    return {name: median(each) for name, each in timings.items()}


def table_row(name, workload, results):
    ours = results["levada"]
    seconds = [f"{results[each].seconds:.2f}" if each in results else "" for each in CONTENDERS]
    peers = [results[peer].seconds for peer in ("dlt", "sling") if peer in results]
    ahead = f"{min(peers) / ours.seconds:.1f}x" if peers else ""
    goal = f"{workload.goal}x" if workload.goal else ""
    cells = [name, *seconds, ahead, goal, f"{ours.cpu_seconds:.2f}", f"{ours.peak_mb:.0f}"]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of: {', '.join(WORKLOADS)}")
    parser.add_argument("--against", default="floor,dlt,sling", help="the other contenders")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    parser.add_argument("--no-paginate", action="store_true", help="Levada finds the paging")
    arguments = parser.parse_args()
    CONTENDERS["levada"] = partial(CONTENDERS["levada"], paginate=not arguments.no_paginate)
    contenders = ["levada", *filter(None, arguments.against.split(","))]
    compile_levada()
    print("| Workload | Levada | Floor | dlt | Sling | Ahead | Goal | CPU s | Peak MB |")
    print("|---" * 9 + "|")
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        track = Track(stack, arguments.scale)
        for name in arguments.workloads or WORKLOADS:
            results = race(track, WORKLOADS[name], contenders, arguments.runs, arguments.scale)
            print(table_row(name, WORKLOADS[name], results), flush=True)


if __name__ == "__main__":
    main()
