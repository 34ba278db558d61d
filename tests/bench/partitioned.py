"""CSV to partitioned Parquet, beside DuckDB's own COPY: whole processes, each result checked.

python -m tests.bench.partitioned [SHAPE ...] [--runs 5] [--scale 1]
"""

import argparse
import os
import shutil
import sys
import tempfile
from ast import literal_eval

from tests.bench.data import CHECK, FLAT, totals
from tests.bench.measure import LEVADA, compile_levada, duckdb, duckdb_command, measure, median

SHAPES = {  # Rows, and countries in random order.
    "million": (1_000_000, 20),
    "ten-million": (10_000_000, 20),
    "ten-thousand-partitions": (1_000_000, 10_000),
}


def race(rows, countries, runs):
    orders = FLAT.format(rows=rows, first=0, more=0)
    country = f"'C' || hash(id, 7) % {countries} AS country"
    duckdb(f"COPY (SELECT * EXCLUDE city, {country} FROM ({orders})) TO 'in.csv'")
    commands = [[LEVADA, "copy", "in.csv", "out", "--to", "parquet", "-w", "partition_by=country"]]
    if countries <= 100:  # Beyond that it writes a file for each batch.
        own = "COPY (FROM 'in.csv') TO 'out' (FORMAT parquet, PARTITION_BY country)"
        commands.append(duckdb_command(own))
    timings = [[] for _ in commands]
    for _ in range(runs):
        for command, found in zip(commands, timings, strict=True):
            shutil.rmtree("out", ignore_errors=True)
            os.sync()
            found.append(measure(command))
            if literal_eval(duckdb(CHECK.format("'out/*/*.parquet'"))) != [totals(rows)]:
                sys.exit(f"{command[0]} wrote other rows.")
    return list(map(median, timings))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of: {', '.join(SHAPES)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    compile_levada()
    print("| Shape | Seconds (DuckDB) | Ratio | CPU s | Peak MB |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        for shape in arguments.shapes or SHAPES:
            rows, countries = SHAPES[shape]
            ours, *own = race(int(rows * arguments.scale), countries, arguments.runs)
            cells = [
                f"{v:.2f}" + "".join(f" ({t[i]:.2f})" for t in own) for i, v in enumerate(ours)
            ]
            cells.insert(1, "".join(f"{ours.seconds / t.seconds:.2f}x" for t in own))
            print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
