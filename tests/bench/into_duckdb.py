"""CSV into DuckDB, beside its own CREATE TABLE AS: whole processes, each result checked.

python -m tests.bench.into_duckdb [SHAPE ...] [--runs 5]
"""

import argparse
import os
import sys
import tempfile
from ast import literal_eval
from pathlib import Path

from tests.bench.data import CHECK, orders, totals
from tests.bench.inputs import rows_of, source_of
from tests.bench.measure import LEVADA, compile_levada, duckdb, measure, median

ORDERS = {"million": 1_000_000, "ten-million": 10_000_000}
SHAPES = [*ORDERS, "orders", "small", "floats", "prose", "wide", "long"]
OWN = """import sys, duckdb
with duckdb.connect("out.duckdb") as connection:
    connection.execute("SET enable_progress_bar = false")
    connection.execute("CREATE TABLE t AS FROM read_csv(?)", sys.argv[1:])
"""


def check(shape):
    query, expected = "SELECT count(*) FROM db.t", None
    if shape in ORDERS:
        query, expected = CHECK.format("db.t"), totals(ORDERS[shape])
    (found,) = literal_eval(duckdb(f"ATTACH 'out.duckdb' AS db; {query}"))
    if found != (expected or (rows_of(shape),)):
        sys.exit(f"{shape}: found {found}.")


def race(shape, runs):
    source = orders(ORDERS[shape], "csv") if shape in ORDERS else source_of(None, shape, "csv")
    commands = (
        [LEVADA, "copy", source, "out.duckdb", "--table", "t"],
        [sys.executable, "-c", OWN, source],
    )
    timings = [], []
    for _ in range(runs):
        for command, found in zip(commands, timings, strict=True):
            Path("out.duckdb").unlink(missing_ok=True)
            os.sync()
            found.append(measure(command))
            check(shape)
    return map(median, timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of: {', '.join(SHAPES)}")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    compile_levada()
    print("| Shape | Levada | DuckDB | Ratio | CPU s | Peak MB |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        for shape in arguments.shapes or SHAPES:
            ours, own = race(shape, arguments.runs)
            times = f"{ours.seconds:.2f} | {own.seconds:.2f} | {ours.seconds / own.seconds:.2f}x"
            costs = f"{ours.cpu_seconds:.2f} ({own.cpu_seconds:.2f}) | "
            costs += f"{ours.peak_mb:.0f} ({own.peak_mb:.0f})"
            print(f"| {shape} | {times} | {costs} |", flush=True)


if __name__ == "__main__":
    main()
