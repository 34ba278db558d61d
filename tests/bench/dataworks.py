"""Times scripts beside mappings written by hand for the same work, and checks what both wrote.

python -m tests.bench.dataworks [--rows 1000000] [--runs 3]

The API serves a tenth of the rows, in 200 pages that take 50 ms each.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests import servers
from tests.bench.api import PAGES
from tests.bench.data import CHECK, COLUMNS, orders, totals
from tests.bench.measure import LEVADA, ROOT, compile_levada, duckdb, measure, median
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


def race(reader, writer, rows, runs, server, url):
    jobs = {"script": datax(reader[0], writer[0]), "mapping": {"steps": [reader[1], writer[1]]}}
    timings = {name: [] for name in jobs}
    for _ in range(runs):
        for name, job in jobs.items():
            Path("job.json").write_text(json.dumps(job))
            shutil.rmtree("out", ignore_errors=True)
            columns = COLUMNS.replace(
                "timestamp", "timestamptz" if "rest" in reader[1].values() else "timestamp"
            )
            server.sql(url, "DROP TABLE IF EXISTS target", f"CREATE TABLE target ({columns})")
            timings[name].append(measure([LEVADA, "run", "job.json"]))
            if Path("out").exists():
                found = duckdb(CHECK.format("read_csv('out/*')"))
            else:
                found = str([tuple(map(int, server.sql(url, CHECK.format("target"))[0]))])
            if found != str([totals(rows)]):
                sys.exit(f"The {name} wrote {found}, not {totals(rows)}.")
    return {name: median(each) for name, each in timings.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="A multiple of 2,000.")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = arguments.rows
    compile_levada()
    with tempfile.TemporaryDirectory() as folder, servers.postgres(durable=True) as server:
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = str(Path(folder, "home"))
        url, text = server.database(), file_ends(orders(rows, "csv"))
        server.sql(url, f"CREATE TABLE orders ({COLUMNS})")
        measure([LEVADA, "copy", orders(rows, "csv"), url, "--table", "orders"])
        command = [sys.executable, ROOT / "tests/bench/api.py", orders(rows, "jsonl")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as api:
            pages = api_ends(api.stdout.readline().strip() + "/numbered")
            target = table_ends(url, "write", "target")
            workloads = {
                "REST to PostgreSQL": (pages, target, rows // 10),
                "Text to PostgreSQL": (text, target, rows),
                "PostgreSQL to text": (table_ends(url, "read", "orders"), output_ends(), rows),
                "Text to text": (text, output_ends(), rows),
            }
            for name, workload in workloads.items():
                script, mapping = race(*workload, arguments.runs, server, url).values()
                print(
                    f"{name}: script {script.seconds:.2f} s ({script.cpu_seconds:.2f} s of CPU), "
                    f"mapping {mapping.seconds:.2f} s ({mapping.cpu_seconds:.2f}), "
                    f"{script.seconds / mapping.seconds:.2f}x as long"
                )


if __name__ == "__main__":
    main()
