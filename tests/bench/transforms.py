"""Measures the transforms' two goals, as whole processes, and checks what they wrote.

python -m tests.bench.transforms speed [--rows 1000000]     within 2x of bare DuckDB
python -m tests.bench.transforms memory [--rows 20000000]   under 1 GB
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from tests.bench.measure import LEVADA, compile_levada, duckdb, duckdb_command, measure, median

ORDERS = """
    SELECT i AS id, hash(i) % {customers} AS customer_id, 'SKU-' || hash(i, 1) % 50000 AS sku,
        hash(i, 2) % 20 AS qty, (hash(i, 3) % 100000 * 0.01)::DECIMAL(9, 2) AS price,
        i % 3 = 0 AS paid, DATE '2026-01-01' + (i % 365)::INT AS day,
        TIMESTAMP '2026-01-01' + to_seconds(hash(i, 4) % 31536000) AS updated,
        ['new', 'sent', 'returned'][i % 3 + 1] AS status, md5(i::VARCHAR) AS note
    FROM range({rows}) AS numbers(i)
"""
CUSTOMERS = """
    SELECT i AS customer_id, 'Customer ' || i AS name, ['PT', 'IE', 'BR'][i % 3 + 1] AS country
    FROM range({customers}) AS numbers(i)
"""
ENRICHED = """
    SELECT o.*, qty * price AS total, name, country
    FROM 'orders.csv' o LEFT JOIN 'customers.csv' USING (customer_id) WHERE qty >= 5
"""
SORTED = "SELECT * FROM {} JOIN {} USING (customer_id) ORDER BY updated, id"
TRANSFORMS = {
    "speed": [
        {"transform": "filter", "where": "qty >= 5"},
        {"transform": "derive", "columns": {"total": "qty * price"}},
        {"transform": "lookup", "with": "customers", "keys": ["customer_id"]},
    ],
    "memory": [
        {
            "transform": "sql",
            "from": ["orders", "customers"],
            "query": SORTED.format("orders", "customers"),
        }
    ],
}


def check(goal, query):
    digest = "SELECT count(*), sum(hash(id, qty, price::DOUBLE, updated, note, name)) FROM "
    if duckdb(digest + "'levada.parquet'") != duckdb(f"{digest} ({query})"):
        sys.exit("The output differs from DuckDB's.")
    key = "id" if goal == "speed" else "(updated, id)"
    steps = f"SELECT {key} < lag({key}) OVER () AS back FROM 'levada.parquet'"
    if duckdb(f"SELECT count(*) FROM ({steps}) WHERE back") != "[(0,)]":
        sys.exit("The output is out of order.")


def race(goal, rows):
    sizes = {"rows": rows, "customers": max(rows // (100 if goal == "speed" else 10), 1)}
    duckdb(f"COPY ({ORDERS.format(**sizes)}) TO 'orders.csv'")
    duckdb(f"COPY ({CUSTOMERS.format(**sizes)}) TO 'customers.csv'")
    sources = [{"name": n, "read": "csv", "path": f"{n}.csv"} for n in ("customers", "orders")]
    steps = [*sources, *TRANSFORMS[goal], {"write": "parquet", "path": "levada.parquet"}]
    Path("job.json").write_text(json.dumps({"steps": steps}))
    query = ENRICHED if goal == "speed" else SORTED.format("'orders.csv'", "'customers.csv'")
    commands = {"levada": [LEVADA, "run", "job.json"]}
    if goal == "speed":
        commands["duckdb"] = duckdb_command(f"COPY ({query}) TO 'duckdb.parquet'")
    runs = {name: [] for name in commands}
    for _ in range(3 if goal == "speed" else 1):
        for name, command in commands.items():
            Path(f"{name}.parquet").unlink(missing_ok=True)
            runs[name].append(measure(command))
        check(goal, query)
    return {name: median(runs[name]) for name in runs}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("goal", choices=TRANSFORMS)
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    rows = arguments.rows or (1_000_000 if arguments.goal == "speed" else 20_000_000)
    compile_levada()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = str(Path(folder, "home"))
        results = race(arguments.goal, rows)
    for name, (seconds, cpu, peak) in results.items():
        print(f"{name}: {rows:,} rows, {seconds:.2f} s, {cpu:.2f} s of CPU, peak {peak:.0f} MB")
    if "duckdb" in results:
        print(f"levada takes {results['levada'][0] / results['duckdb'][0]:.2f}x as long")


if __name__ == "__main__":
    main()
