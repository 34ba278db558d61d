"""Delta and Iceberg: a load beside dlt, and the time and memory of merges. Each result is checked.

python -m tests.bench.lakes [load] [merge] [--rows 1000000] [--runs 3]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from ast import literal_eval

from tests.bench.contenders import environment, peer_settings
from tests.bench.data import CHECK, orders, totals
from tests.bench.measure import LEVADA, ROOT, compile_levada, duckdb, measure, median

CATALOG = "catalog={uri: 'sqlite:///out/catalog.db', warehouse: out/warehouse}"
TARGETS = {"delta": ["out/t"], "iceberg": ["shop.t", "-w", CATALOG]}
_CHECK_BY_LIBRARY = """
import sys, duckdb
from tests.lakes.formats import FORMATS
found = FORMATS[sys.argv[1]](sys.argv[2]).library()
print(duckdb.execute(sys.argv[3].format("found")).fetchall())
"""


def copy(source, kind, *options):
    return [LEVADA, "copy", source, *TARGETS[kind], "--to", kind, *options]


def check(found, expected):
    if literal_eval(found) != [expected]:
        sys.exit(f"found {found}, and expected {expected}.")


def held(kind):
    command = [sys.executable, "-c", _CHECK_BY_LIBRARY, kind, os.path.abspath("out"), CHECK]
    return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1]


def clear():
    for folder in ("out", "dlt-work"):
        shutil.rmtree(folder, ignore_errors=True)
    os.sync()


def load(rows, runs):
    print("| Target | Levada | dlt | Ratio | CPU s | Peak MB |\n" + "|---" * 6 + "|")
    source, python = orders(rows, "csv"), environment("dlt-lakes") / "bin/python"
    for kind in TARGETS:
        commands = copy(source, kind), [python, ROOT / "tests/bench/with_dlt.py", source, kind]
        timings = [], []
        for _ in range(runs):
            for command, found in zip(commands, timings, strict=True):
                clear()
                found.append(measure(command, peer_settings("")))
                check(duckdb(CHECK.format("'out/**/*.parquet'")), totals(rows))
        ours, dlt = map(median, timings)
        times = f"{ours.seconds:.2f} | {dlt.seconds:.2f} | {ours.seconds / dlt.seconds:.2f}x"
        costs = f"{ours.cpu_seconds:.2f} ({dlt.cpu_seconds:.2f}) | "
        print(f"| {kind} | {times} | {costs}{ours.peak_mb:.0f} ({dlt.peak_mb:.0f}) |", flush=True)


def merge(rows, _):
    """One run each. The upsert changes a tenth of the rows, and adds as many."""
    print("| Target | Load | Seconds | CPU s | Peak MB |\n" + "|---" * 5 + "|")
    tenth, keyed = rows // 10, ["--key", "id", "--mode"]
    whole, part = orders(rows, "csv"), orders(2 * tenth, "csv", rows - tenth, more=1)
    merged = tuple(
        map(sum, zip(totals(rows - tenth), totals(2 * tenth, rows - tenth, 1), strict=True))
    )
    loads = {
        "by day": (whole, ["-w", "partition_by=[day]"], totals(rows)),
        "append": (whole, ["--mode", "append"], totals(rows)),
        "upsert": (part, [*keyed, "upsert"], merged),
        "mirror": (whole, [*keyed, "mirror"], totals(rows)),
    }
    for kind in TARGETS:
        for name, (source, options, expected) in loads.items():
            if "--key" not in options:
                clear()
            seconds, cpu, peak = measure(copy(source, kind, *options))
            check(held(kind), expected)
            print(f"| {kind} | {name} | {seconds:.2f} | {cpu:.2f} | {peak:.0f} |", flush=True)


def main():
    parts = {"load": load, "merge": merge}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of: {', '.join(parts)}")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    compile_levada()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        for name in arguments.parts or parts:
            parts[name](arguments.rows, arguments.runs)


if __name__ == "__main__":
    main()
