"""Levada beside dlt, Sling and a bare script: whole processes, each result checked."""

import shutil
from functools import partial
from typing import NamedTuple

from tests.bench import contenders
from tests.bench.data import orders, totals, upserted
from tests.bench.measure import measure
from tests.bench.race import COSTS, Race, parser_of, print_header, print_row, results
from tests.bench.track import SERVERS, clear


class Workload(NamedTuple):
    source: str
    target: str
    rows: int
    goal: float  # Times as fast as the faster peer.
    upsert: bool = False


WORKLOADS = {
    "rest-sqlite": Workload("cursor", "sqlite", 200_000, 7),
    "rest-postgresql": Workload("cursor", "postgresql", 200_000, 7),
    "slow-rest-postgresql": Workload("numbered", "postgresql", 20_000, 7),
    "csv-rest": Workload("csv", "rest", 100_000, 7),
    "csv-postgresql": Workload("csv", "postgresql", 1_000_000, 2.5),
    "csv-sqlite": Workload("csv", "sqlite", 1_000_000, 6),
    "csv-parquet": Workload("csv", "parquet", 1_000_000, 3),
    "jsonl-postgresql": Workload("jsonl", "postgresql", 500_000, 10),
    "xlsx-postgresql": Workload("xlsx", "postgresql", 100_000, 3),
    "postgresql-csv": Workload("postgresql", "csv", 1_000_000, 4),
    "postgresql-mariadb": Workload("postgresql", "mariadb", 1_000_000, 11),
    "mariadb-csv": Workload("mariadb", "csv", 1_000_000, 2),
    "upsert-postgresql": Workload("csv", "postgresql", 200_000, 2.5, upsert=True),
    "two-rows": Workload("csv", "csv", 2, 1),
}


def to_upsert_into(track, rows, contender):
    def by_dlt():
        url = track.postgresql.database()
        measure(contenders.dlt(orders(rows, "csv"), url, True), track.peer_settings)
        track.postgresql.sql(url, "VACUUM ANALYZE orders", "CHECKPOINT")
        shutil.move("dlt-work", "dlt-filled")
        return url

    clear()
    if contender != "dlt":
        return track.copy_of(track.filled("postgresql", rows, ", PRIMARY KEY (id)"))
    url = track.once("dlt", by_dlt)  # It merges only into a table of its own making.
    shutil.copytree("dlt-filled", "dlt-work")
    return track.copy_of(url)


def race_of(workload, paginate, track):
    kind, to, rows, goal, upsert = workload
    rows = track.rows(rows) if rows > 2 else rows
    expected = totals(rows)
    if kind in ("cursor", "numbered"):
        source = f"{track.api}/{kind}"
    elif kind in SERVERS:
        source = track.filled(kind, rows)
    elif upsert:  # Half of its rows are new.
        source, expected = upserted(rows * 5, rows)
    else:
        source = orders(rows, kind)
    tools = contenders.CONTENDERS | {"levada": partial(contenders.levada, paginate=paginate)}
    if source.startswith("http") or to in ("rest", "parquet"):
        del tools["sling"]  # Its public build has no API source, and Parquet needs a download.
    return Race(
        {name: partial(tool, source, upsert=upsert) for name, tool in tools.items()},
        partial(to_upsert_into, track, rows * 5) if upsert else lambda _: track.target(to),
        partial(track.found, to),
        expected,
        goal,
    )


def main():
    parser = parser_of(__doc__, WORKLOADS)
    parser.add_argument("--no-paginate", action="store_true", help="Levada finds the paging")
    arguments = parser.parse_args()
    races = {n: partial(race_of, w, not arguments.no_paginate) for n, w in WORKLOADS.items()}
    print_header("Workload", "Levada", "Floor", "dlt", "Sling", "Ahead", "Goal", *COSTS)
    for name, result in results("peers", races, arguments):
        ours, others = result.levada.seconds, map(result.seconds, ("floor", "dlt", "sling"))
        peers = [seconds for peer, seconds in result.others.items() if peer != "floor"]
        ahead = f"{min(peers) / ours:.1f}x" if peers else ""
        print_row(name, f"{ours:.2f}", *others, ahead, f"{result.goal}x", *result.costs())


if __name__ == "__main__":
    main()
