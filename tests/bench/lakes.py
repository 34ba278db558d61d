"""The time and memory of loads into Delta and Iceberg, one run each. Each result is checked."""

import argparse
import os
import subprocess
import sys
from ast import literal_eval

from tests.bench.data import CHECK, orders, totals, upserted
from tests.bench.measure import LEVADA, ROOT, measure
from tests.bench.race import print_header, print_row
from tests.bench.track import clear, new_track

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


def held(kind):
    command = [sys.executable, "-c", _CHECK_BY_LIBRARY, kind, os.path.abspath("out"), CHECK]
    return literal_eval(subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1])[0]


def merge(rows):
    """The upsert changes a tenth of the rows, and adds as many."""
    print_header("Target", "Load", "Seconds", "CPU s", "Peak MB")
    whole, (part, merged) = orders(rows, "csv"), upserted(rows, rows // 5)
    loads = {
        "by day": (whole, ["-w", "partition_by=[day]"], totals(rows)),
        "append": (whole, ["--mode", "append"], totals(rows)),
        "upsert": (part, ["--key", "id", "--mode", "upsert"], merged),
        "mirror": (whole, ["--key", "id", "--mode", "mirror"], totals(rows)),
    }
    for kind in TARGETS:
        for name, (source, options, expected) in loads.items():
            if "--key" not in options:
                clear()
            seconds, cpu, peak = measure(copy(source, kind, *options))
            if (found := held(kind)) != expected:
                sys.exit(f"found {found}, and expected {expected}.")
            print_row(kind, name, f"{seconds:.2f}", f"{cpu:.2f}", f"{peak:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with new_track():
        merge(parser.parse_args().rows)
