"""Cases of paths.py: a second night's load into a target that holds the first's."""

import shutil
from ast import literal_eval
from functools import partial
from pathlib import Path

from tests import servers
from tests.bench import lakes
from tests.bench.cases import CSV, ROWS, bare, case, fill_inbox, inputs
from tests.bench.contenders import job
from tests.bench.data import CHECK, COLUMNS, changed, orders, totals, upserted
from tests.bench.measure import LEVADA, duckdb, measure
from tests.bench.race import Race
from tests.bench.track import SERVERS, columns_for

ICEBERG = {"uri": "sqlite:///out/catalog.db", "warehouse": "out/warehouse"}
PLACES = {
    "delta": {"path": "out/t"},
    "iceberg": {"table": "shop.t", "catalog": ICEBERG},
    "parquet": {"path": "out/t"},
}


def second_night(mode, rows):
    """The writer's options, the nights, and the totals after them."""
    first, options = orders(rows, "csv"), {"mode": mode, "keys": ["id"]}
    if mode == "append":
        later, expected = orders(rows, "csv", rows), totals(2 * rows)
    elif mode == "upsert":
        later, expected = upserted(rows, rows // 5)
    elif mode == "replace_by":
        later, expected = Path("january.csv").absolute(), totals(rows)
        duckdb(f"COPY (FROM '{first}' WHERE month(day) = 1) TO '{later}'")
        options = {"mode": "replace", "replace_by": ["day"]}
    else:
        later, expected = changed(rows)
    return (
        {"mode": mode} if mode in ("append", "replace") else options,
        inputs(first, later),
        expected,
    )


def in_database(kind, mode, is_far, track):
    options, nights, expected = second_night(mode, track.rows(ROWS))
    way, check = (
        track.far if is_far else str,
        CHECK + " WHERE _valid_to IS NULL" * (mode == "history"),
    )
    columns = columns_for(getattr(track, kind)) if kind in SERVERS else COLUMNS
    scheme = "duckdb:///" * (kind == "duckdb")
    return case(
        lambda url: [CSV, {"write": "sql", "url": scheme + way(url), "table": "orders", **options}],
        lambda url: bare("sql", way(url), mode, columns),
        partial(track.target, kind),
        partial(track.found, kind, check=check),
        expected,
        nights,
    )


def _writer(kind, options):
    return {"write": kind, **PLACES[kind], **options} | (
        {"partition_by": ["day"]} if kind == "parquet" else {}
    )


def _floor(kind, mode):
    return bare("data_set" if kind == "parquet" else kind, mode)


def in_lake(kind, mode, track):
    """`parquet` is a data set with a partition for each of 365 days."""
    options, nights, expected = second_night(mode, track.rows(ROWS))
    return case(
        lambda _: [CSV, _writer(kind, options)],
        lambda _: _floor(kind, mode),
        partial(track.target, kind),
        partial(track.found, kind) if kind == "parquet" else lambda _: lakes.held(kind),
        expected,
        nights,
    )


def from_lake(kind, mode, track):
    source, is_part = orders(track.rows(ROWS), "csv"), mode == "read-some"
    where = "day < '2026-02-01'" if is_part else "true"

    def check(rows):
        return literal_eval(duckdb(CHECK.format(rows)))

    def new_target():
        shutil.rmtree("out/read", ignore_errors=True)
        Path("out/read").mkdir()

    track.target(kind)
    measure(job(CSV | {"path": source}, _writer(kind, {})))
    steps = [{"read": kind, **PLACES[kind]}, *[{"transform": "filter", "where": where}] * is_part]
    return case(
        lambda _: [*steps, {"write": "parquet", "path": "out/read/orders.parquet"}],
        lambda _: _floor(kind, mode),
        new_target,
        lambda _: check("'out/read/orders.parquet'"),
        check(f"'{source}' WHERE {where}"),
    )


def by_cursor(mode, is_first, track):
    """From PostgreSQL to PostgreSQL: all rows, or the 1% that are new."""
    server, rows = track.postgresql, track.rows(ROWS)
    whole = track.filled("postgresql", rows, ", PRIMARY KEY (id)")
    source, cut = track.copy_of(whole), rows - rows // 100
    server.sql(source, f"CREATE TABLE late AS SELECT * FROM orders WHERE id >= {cut}")
    nights = [f"DELETE FROM orders WHERE id >= {cut}", "INSERT INTO orders TABLE late"]
    reader = {"read": "sql", "url": source, "table": "orders", "incremental": {"field": "id"}}
    return case(
        lambda url: [reader, {"write": "sql", "url": url, "table": "orders", "mode": mode}],
        lambda url: bare("newer", source, url, COLUMNS),
        partial(track.target, "postgresql"),
        partial(track.found, "postgresql"),
        totals(rows),
        [] if is_first else [partial(server.sql, source, night) for night in nights],
    )


def by_file(is_first, track):
    """A folder of 300 files: all, or the one that is new."""
    rows = track.rows(ROWS)
    fill_inbox(rows, files := track.rows(300) + 1)
    last = Path(f"inbox/{files - 1:04}.csv")
    nights = [partial(last.rename, "late"), partial(Path("late").rename, last)]
    reader = {"read": "csv", "path": "inbox/*.csv", "incremental": True}
    return case(
        lambda _: [reader, {"write": "parquet", "path": "out/t/", "mode": "append"}],
        lambda _: bare("new_files", "out/t"),
        partial(track.target, "parquet"),
        partial(track.found, "parquet"),
        totals(rows),
        [] if is_first else nights,
    )


def to_api(is_first, track):
    """A mirror, 250 records or one delete a request, checked by how many the API gets."""
    rows, url = track.rows(ROWS // 3), f"{track.api}/quick"
    forms = {"create": {"url": url}, "update": {"url": url, "method": "POST"}}
    forms["delete"] = {"url": url, "method": "POST", "json": {"id": "{id}"}}
    forms["provider_enforces_unique"] = True
    writer = {"write": "rest", "mode": "mirror", "keys": ["id"], "batch_size": 250, **forms}
    first, later = inputs(orders(rows, "csv"), changed(rows)[0])

    def new_target():
        shutil.rmtree("home", ignore_errors=True)
        return track.target("rest")

    return case(
        lambda _: [CSV, writer],
        lambda _: bare("api_mirror", url),
        new_target,
        lambda _: track.received(),
        rows if is_first else len(range(1, rows, 100)) + len(range(2, rows, 100)),
        [first] if is_first else [first, lambda: (track.received(), later())],
    )


def capturing(track):
    """1% of the rows change. There is no short script for that, so it races itself nearby."""
    server, rows = track.keep(servers.postgres(True, ["wal_level=logical"])), track.rows(ROWS)
    server.sql(source := server.database(), f"CREATE TABLE orders ({COLUMNS}, PRIMARY KEY (id))")
    measure([LEVADA, "copy", orders(rows, "csv"), source, "--table", "orders"])

    def command(way, target):
        reader = {"read": "sql", "url": way(source), "table": "orders", "capture": True}
        return job(reader, {"write": "sql", "url": way(target), "mode": "mirror"})

    def prepared(name):
        measure(commands[name](target := server.database()))
        server.sql(source, "UPDATE orders SET qty = qty + 1 WHERE id % 100 = 1")
        return target

    def is_equal(target):
        measure([LEVADA, "state", "reset", "job.json"])
        return (
            len({tuple(server.sql(url, CHECK.format("orders"))) for url in (source, target)}) == 1
        )

    commands = {"levada": partial(command, track.far), "near": partial(command, str)}
    return Race(commands, prepared, is_equal, True)
