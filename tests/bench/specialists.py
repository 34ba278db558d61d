"""Levada beside what an expert would use for that one job: whole processes, each result checked."""

import sys
from functools import partial
from pathlib import Path

from tests.bench import far
from tests.bench.contenders import environment, levada
from tests.bench.data import COLUMNS, FLAT, orders, totals
from tests.bench.measure import duckdb, duckdb_command
from tests.bench.race import Race, print_beside_others
from tests.bench.track import SERVERS

CREATE = f"CREATE TABLE orders ({COLUMNS})"
PIPE = f"""psql "$0" -c 'COPY orders TO STDOUT (FORMAT binary)' |
psql "$1" -c '{CREATE}' -c 'COPY orders FROM STDIN (FORMAT binary)'"""
CONNECTORX = """import sys, connectorx, pyarrow.parquet
table = connectorx.read_sql(sys.argv[1], "SELECT * FROM orders", return_type="arrow")
pyarrow.parquet.write_table(table, sys.argv[2])
"""
INTO_DUCKDB = """import sys, duckdb
with duckdb.connect(sys.argv[2]) as connection:
    connection.execute("SET enable_progress_bar = false")
    connection.execute("CREATE TABLE orders AS FROM read_csv(?)", sys.argv[1:2])
"""


def by_duckdb(source, target):
    if target.endswith(".duckdb"):
        return [sys.executable, "-c", INTO_DUCKDB, source, target]
    return duckdb_command(f"COPY (FROM '{source}') TO '{target}'")


def by_psql(source, target):
    if source.endswith(".csv"):
        return ["psql", target, "-c", CREATE, "-c", f"\\copy orders FROM '{source}' CSV HEADER"]
    if target.endswith(".csv"):
        return ["psql", source, "-o", target, "-c", "COPY orders TO STDOUT (FORMAT csv, HEADER)"]
    return ["sh", "-c", PIPE, source, target]


def by_connectorx(source, target):
    return [environment("dlt") / "bin/python", "-c", CONNECTORX, source, target]


SPECIALISTS = {"DuckDB": by_duckdb, "psql": by_psql, "connectorx": by_connectorx}


def copying(kind, to, specialist, goal, track):
    rows = track.rows(500_000 if kind == "jsonl" else 1_000_000)
    source = track.filled(kind, rows) if kind in SERVERS else orders(rows, kind)
    commands = {"levada": levada, specialist: SPECIALISTS[specialist]}
    return Race(
        {name: partial(command, source) for name, command in commands.items()},
        lambda _: track.target(to),
        partial(track.found, to),
        totals(rows),
        goal,
    )


def partitioning(countries, goal, track):
    """The countries come in random order."""
    rows, source = track.rows(1_000_000), Path(f"countries_{countries}.csv")
    flat, country = FLAT.format(rows=rows, first=0, more=0), f"'C' || hash(id, 7) % {countries}"
    duckdb(f"COPY (SELECT * EXCLUDE city, {country} AS country FROM ({flat})) TO '{source}'")
    own = f"COPY (FROM '{source}') TO 'out/t' (FORMAT parquet, PARTITION_BY country)"
    ours = [*levada(str(source), "out/t"), "--to", "parquet", "-w", "partition_by=country"]
    return Race(
        {"levada": lambda _: ours, "DuckDB": lambda _: duckdb_command(own)},
        lambda _: track.target("parquet"),
        partial(track.found, "parquet"),
        totals(rows),
        goal,
    )


RACES = {
    "csv-parquet": partial(copying, "csv", "parquet", "DuckDB", 1.0),
    "jsonl-parquet": partial(copying, "jsonl", "parquet", "DuckDB", 1.25),
    "parquet-csv": partial(copying, "parquet", "csv", "DuckDB", 1.0),
    "csv-duckdb": partial(copying, "csv", "duckdb", "DuckDB", 1.25),
    "csv-partitioned": partial(partitioning, 20, 1.25),
    "csv-postgresql": partial(copying, "csv", "postgresql", "psql", 0.9),
    "postgresql-parquet": partial(copying, "postgresql", "parquet", "connectorx", 0.5),
    "postgresql-csv": partial(copying, "postgresql", "csv", "psql", None),
    "postgresql-postgresql": partial(copying, "postgresql", "postgresql", "psql", 1.3),
    "far-tables-postgresql": partial(far.tables, "postgresql", 0.25),
    "far-csv-postgresql": partial(far.one_file, "postgresql", 0.8),
}

if __name__ == "__main__":
    print_beside_others("specialists", __doc__, RACES)
