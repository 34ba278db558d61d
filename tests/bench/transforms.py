"""Races of transforms, beside the same query in DuckDB."""

from tests.bench.contenders import job
from tests.bench.measure import duckdb, duckdb_command
from tests.bench.race import Race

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
DIGEST = "SELECT count(*), sum(hash(id, qty, price::DOUBLE, updated, note, name)) FROM "


def _race(track, rows, customers, steps, query, order, goal):
    sizes = {"rows": track.rows(rows), "customers": track.rows(customers)}
    duckdb(f"COPY ({ORDERS.format(**sizes)}) TO 'orders.csv'")
    duckdb(f"COPY ({CUSTOMERS.format(**sizes)}) TO 'customers.csv'")
    sources = [{"name": n, "read": "csv", "path": f"{n}.csv"} for n in ("customers", "orders")]

    def target(name):
        return track.target("parquet").replace("orders", name)

    def found(path):
        backwards = f"SELECT 1 FROM '{path}' QUALIFY {order} < lag({order}) OVER () LIMIT 1"
        # DuckDB's join need not keep the order.
        return duckdb(f"{DIGEST} '{path}'"), "DuckDB" in path or duckdb(backwards) == "[]"

    commands = {
        "levada": lambda path: job(*sources, *steps, {"write": "parquet", "path": path}),
        "DuckDB": lambda path: duckdb_command(f"COPY ({query}) TO '{path}'"),
    }
    return Race(commands, target, found, (duckdb(f"{DIGEST} ({query})"), True), goal)


def enriching(track):
    steps = [
        {"transform": "filter", "where": "qty >= 5"},
        {"transform": "derive", "columns": {"total": "qty * price"}},
        {"transform": "lookup", "with": "customers", "keys": ["customer_id"]},
    ]
    return _race(track, 1_000_000, 10_000, steps, ENRICHED, "id", 2)


def sorting(track):
    names = ["orders", "customers"]
    step = {"transform": "sql", "from": names, "query": SORTED.format(*names)}
    query = SORTED.format("'orders.csv'", "'customers.csv'")
    return _race(track, 1_000_000, 100_000, [step], query, "(updated, id)", 2)
