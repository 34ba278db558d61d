"""`mirror` and `history` of a CSV onto its table in PostgreSQL, beside the same by hand in psql.

Of the rows, 1% have changed and 1% are gone.

python -m tests.bench.deletes [MODE ...] [--runs 3] [--rows 1000000]
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests import servers
from tests.bench.data import COLUMNS, FLAT, orders
from tests.bench.measure import LEVADA, compile_levada, duckdb, measure, median

NAMES = [part.split()[0] for part in COLUMNS.replace("12, 2", "").split(",")]
ALL, THEIRS, OURS = (", ".join(alias + name for name in NAMES) for alias in ("", "t.", "s."))
STAGE = (
    f"BEGIN; CREATE TEMP TABLE s ({COLUMNS});\n\\copy s FROM 'orders.csv' CSV HEADER\nANALYZE s;"
)
BY_HAND = {
    "mirror": f"""{STAGE}
        DELETE FROM orders t WHERE NOT EXISTS (SELECT FROM s WHERE s.id = t.id);
        MERGE INTO orders t USING s ON s.id = t.id
        WHEN MATCHED AND ({THEIRS}) IS DISTINCT FROM ({OURS}) THEN UPDATE SET ({ALL}) = ({OURS})
        WHEN NOT MATCHED THEN INSERT VALUES ({OURS}); COMMIT;""",
    "history": f"""{STAGE}
        UPDATE orders t SET _valid_to = now() WHERE _valid_to IS NULL AND NOT EXISTS
            (SELECT FROM s WHERE s.id = t.id AND ({THEIRS}) IS NOT DISTINCT FROM ({OURS}));
        INSERT INTO orders SELECT *, now() FROM s WHERE NOT EXISTS
            (SELECT FROM orders t WHERE s.id = t.id AND _valid_to IS NULL); COMMIT;""",
}
ENDS = {
    "mirror": "PRIMARY KEY (id)",
    "history": "_valid_from timestamptz, _valid_to timestamptz, PRIMARY KEY (id, _valid_from)",
}


def levada(url, mode):
    return [LEVADA, "copy", "orders.csv", url, "--table", "orders", "--mode", mode, "--key", "id"]


def race(server, mode, rows, runs):
    qty = "* REPLACE (qty + (id % 100 = 1)::INT AS qty)"
    flat = FLAT.format(rows=rows, first=0, more=0)
    duckdb(f"COPY (SELECT {qty} FROM ({flat}) WHERE id % 100 <> 2) TO 'later.csv'")
    left = [n for n in range(rows) if n % 100 != 2]
    expected = len(left), sum(n % 20 + (n % 100 == 1) for n in left)
    Path("by_hand.sql").write_text(BY_HAND[mode])
    timings = [], []
    for _ in range(runs):
        for found in timings:
            url = server.database()
            server.sql(url, f"CREATE TABLE orders ({COLUMNS}, {ENDS[mode]})")
            shutil.copy(orders(rows, "csv"), "orders.csv")
            measure(levada(url, mode))
            server.sql(url, "VACUUM ANALYZE orders", "CHECKPOINT")
            shutil.copy("later.csv", "orders.csv")
            os.sync()
            by_hand = ["psql", url, "-q", "-v", "ON_ERROR_STOP=1", "-f", "by_hand.sql"]
            found.append(measure(levada(url, mode) if found is timings[0] else by_hand))
            current = " WHERE _valid_to IS NULL" * (mode == "history")
            (totals,) = server.sql(url, f"SELECT count(*), sum(qty) FROM orders{current}")
            if tuple(totals) != expected:
                sys.exit(f"{mode}: found {totals}, not {expected}.")
            server.sql(server.url, f"DROP DATABASE {url.rpartition('/')[2]}")
    return map(median, timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", help=f"of: {', '.join(BY_HAND)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    compile_levada()
    print("| Mode | Levada | psql | Ratio | CPU s | Peak MB |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder, servers.postgres(durable=True) as server:
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        for mode in arguments.modes or BY_HAND:
            ours, own = race(server, mode, arguments.rows, arguments.runs)
            times = f"{ours.seconds:.2f} | {own.seconds:.2f} | {ours.seconds / own.seconds:.2f}x"
            print(f"| {mode} | {times} | {ours.cpu_seconds:.2f} | {ours.peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    main()
