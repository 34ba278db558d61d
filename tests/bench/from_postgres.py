"""Out of PostgreSQL, beside a specialist for each target: whole processes, each result checked.

python -m tests.bench.from_postgres [TARGET ...] [--runs 5] [--scale 10]
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack

from tests.bench.__main__ import Track, Workload
from tests.bench.contenders import environment, levada
from tests.bench.data import COLUMNS, totals
from tests.bench.measure import compile_levada, measure, median

PIPE = f"""psql "$0" -c 'COPY orders TO STDOUT (FORMAT binary)' |
psql "$1" -c 'CREATE TABLE orders ({COLUMNS})' -c 'COPY orders FROM STDIN (FORMAT binary)'"""
TO_CSV = """psql "$0" -c 'COPY orders TO STDOUT (FORMAT csv, HEADER)' > "$1" """
CONNECTORX = """import sys, connectorx, pyarrow.parquet
table = connectorx.read_sql(sys.argv[1], "SELECT * FROM orders", return_type="arrow")
pyarrow.parquet.write_table(table, sys.argv[2])
"""
SPECIALISTS = {
    "postgresql": lambda: ["sh", "-c", PIPE],
    "parquet": lambda: [environment("dlt") / "bin" / "python", "-c", CONNECTORX],
    "csv": lambda: ["sh", "-c", TO_CSV],
}


def race(track, kind, rows, runs):
    workload, specialist = Workload("postgresql", kind, rows, None), SPECIALISTS[kind]()
    source, timings = track.source(workload, rows), ([], [])
    for _ in range(runs):
        for is_ours, found in zip((True, False), timings, strict=True):
            target = track.target(workload, rows, "")
            os.sync()
            command = levada(source, target, False) if is_ours else [*specialist, source, target]
            found.append(measure(command))
            if (delivered := tuple(map(int, track.found(workload, target)))) != totals(rows):
                sys.exit(f"{command[0]} delivered {delivered}.")
    return map(median, timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of: {', '.join(SPECIALISTS)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    arguments = parser.parse_args()
    compile_levada()
    print("| Target | Levada | Specialist | Ratio | CPU s | Peak MB |\n" + "|---" * 6 + "|")
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        track = Track(stack, arguments.scale)
        for kind in arguments.targets or SPECIALISTS:
            ours, other = race(track, kind, int(1_000_000 * arguments.scale), arguments.runs)
            times = (
                f"{ours.seconds:.2f} | {other.seconds:.2f} | {ours.seconds / other.seconds:.2f}x"
            )
            cpu = f"{ours.cpu_seconds:.2f} ({other.cpu_seconds:.2f})"
            print(f"| {kind} | {times} | {cpu} | {ours.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
