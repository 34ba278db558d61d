"""`levada diff` of two PostgreSQL tables, beside Levada's copy of one of them.

python -m tests.bench.diff [--runs 5] [--scale 10]
"""

import argparse
import os
import tempfile
from contextlib import ExitStack

from tests.bench.__main__ import Track, Workload
from tests.bench.contenders import levada
from tests.bench.measure import LEVADA, compile_levada, measure, median


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    arguments = parser.parse_args()
    compile_levada()
    rows, copies, diffs = int(1_000_000 * arguments.scale), [], []
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        track, workload = Track(stack, arguments.scale), Workload(*["postgresql"] * 2, rows, None)
        source = track.source(workload, rows)
        for _ in range(arguments.runs):
            target = track.target(workload, rows, "")
            os.sync()
            copies.append(measure(levada(source, target, False)))
            track.postgresql.sql(target, "VACUUM orders")
            # It fails unless the tables are equal.
            diffs.append(
                measure([LEVADA, "diff", source, target, "--source-table=orders", "--key=id"])
            )
    for name, run in ("copy", median(copies)), ("diff", median(diffs)):
        print(f"{name}: {run.seconds:.2f} s, {run.cpu_seconds:.2f} CPU s, {run.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
