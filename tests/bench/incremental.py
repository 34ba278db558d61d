"""What a long past costs: whole processes, each result checked.

python -m tests.bench.incremental [quiet] [ties] [deliveries] [--scale 0.1]
"""

import argparse
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests import servers
from tests.bench.contenders import job
from tests.bench.data import orders
from tests.bench.measure import LEVADA, duckdb, measure, median
from tests.bench.track import new_track

RUN = [LEVADA, "run", "job.json"]


def show(name, timing, beside=None):
    ratio = f"{timing.seconds / beside.seconds:.2f}x" if beside else ""
    print(f"| {name} | {timing.seconds:.2f} | {ratio} | {timing.peak_mb:.0f} |", flush=True)


def expect(found, rows):
    if found != [(rows, rows)]:
        sys.exit(f"found {found}, not {rows} rows.")


def fill(server, rows, stamp):
    url = server.database()
    server.sql(
        url,
        f"CREATE TABLE orders AS SELECT id, 'name ' || id AS name, now() - {stamp} AS changed "
        f"FROM generate_series(1, {rows}) AS id",
        "ALTER TABLE orders ADD PRIMARY KEY (id)",
        "CREATE INDEX ON orders (changed)",
        "VACUUM ANALYZE orders",
    )
    return url


def nights(server, name, rows, stamp, runs):
    source = fill(server, rows, stamp)
    for mode, keys in (("append", {}), ("upsert", {"keys": ["id"]})):
        target = server.database()
        job(
            {"read": "sql", "url": source, "table": "orders", "incremental": {"field": "changed"}},
            {"write": "sql", "url": target, "mode": mode} | keys,
        )
        show(f"{name}, {mode}: first run", measure(RUN))
        server.sql(target, "VACUUM ANALYZE", "CHECKPOINT")
        copy = [LEVADA, "copy", orders(2, "csv"), "two.csv", "--mode", "replace"]
        again, two = zip(*((measure(RUN), measure(copy)) for _ in range(runs)), strict=True)
        show(f"{name}, {mode}: nothing new", median(again), median(two))
        expect(server.sql(target, "SELECT count(*), count(DISTINCT id) FROM orders"), rows)


def quiet(scale):
    rows = int(10_000_000 * scale)
    with servers.postgres(durable=True) as server:
        nights(server, f"{rows:,} rows", rows, f"({rows} - id) * interval '1 second'", 7)


def ties(scale):
    rows = int(1_100_000 * scale)
    with servers.postgres(durable=True) as server:
        nights(server, f"{rows:,} under one cursor", rows, "interval '1 hour'", 1)


def deliveries(scale):
    """The second target fails after the first has committed, and the source gains a row."""
    rows = int(10_000_000 * scale)
    duckdb(f"COPY (SELECT range AS id, 'name ' || range AS name FROM range({rows})) TO 'in.csv'")
    targets = [
        {"write": "sql", "url": f"sqlite:///{name}.db", "table": "t", "mode": "append"}
        for name in ("first", "second")
    ]
    job({"read": "csv", "path": "in.csv"}, *targets)
    dying = [sys.executable, str(Path(__file__).parents[1] / "e2e/dying.py"), "before commit", "2"]
    show(f"{rows:,} delivered: killed", measure([*dying, *RUN[1:]], killed=True))
    with open("in.csv", "a") as file:
        file.write("-1,last\n")
    show(f"{rows:,} delivered: rerun", measure(RUN))
    for name in ("first", "second"):
        with closing(sqlite3.connect(f"{name}.db")) as db:
            expect(db.execute("SELECT count(*), count(DISTINCT id) FROM t").fetchall(), rows + 1)


def main():
    cases = {case.__name__: case for case in (quiet, ties, deliveries)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(cases)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    arguments = parser.parse_args()
    print("| Case | Seconds | Over the two-row copy | Peak MB |\n" + "|---" * 4 + "|")
    with new_track():
        for name in arguments.cases or cases:
            cases[name](arguments.scale)


if __name__ == "__main__":
    main()
