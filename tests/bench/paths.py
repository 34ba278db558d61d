"""Every transform, mode and store beside its floor: whole processes, each result checked."""

import json
import os
import uuid
from ast import literal_eval
from functools import partial
from pathlib import Path

from tests.bench import far, modes
from tests.bench.cases import CSV, ROWS, bare, case, fill_inbox, inputs, put
from tests.bench.contenders import job
from tests.bench.data import CHECK, orders, totals
from tests.bench.measure import LEVADA, duckdb, duckdb_command, measure
from tests.bench.race import Race, parser_of, print_header, print_row, results
from tests.storage.servers import S3, serving

PARQUET = {"write": "parquet", "path": "out/orders.parquet"}
SIDE = {"name": "side", "read": "csv", "path": "side.csv"}
SUMS = "SELECT min(id) AS id, sum(qty) AS qty, email AS note FROM {} GROUP BY email"
# The options of each, and the same in DuckDB.
TRANSFORMS = {
    "select": ({"fields": ["id", "qty", "note"]}, "SELECT id, qty, note FROM 'in.csv'"),
    "rename": ({"names": {"city": "town"}}, "SELECT * RENAME city AS town FROM 'in.csv'"),
    "filter": ({"where": "qty >= 5 and paid"}, "FROM 'in.csv' WHERE qty >= 5 and paid"),
    "derive": (
        {"columns": {"each": "price / (qty + 1)", "town": "upper(city)"}},
        "SELECT *, price / (qty + 1) AS each, upper(city) AS town FROM 'in.csv'",
    ),
    "cast": (
        {"types": {"price": "float", "day": "timestamp"}},
        "SELECT * REPLACE (price::DOUBLE AS price, day::TIMESTAMP AS day) FROM 'in.csv'",
    ),
    "validate": (
        {"rules": ["qty >= 0"], "required": ["email"], "unique": ["id"]},
        "SELECT DISTINCT ON (id) * FROM 'in.csv' WHERE qty >= 0 AND email IS NOT NULL",
    ),
    "lookup": (
        {"with": "side", "keys": ["email"]},
        "FROM 'in.csv' LEFT JOIN 'side.csv' USING (email)",
    ),
    "union": ({"from": ["main", "side"]}, "FROM 'in.csv' UNION ALL BY NAME FROM 'side.csv'"),
    "dedupe": (
        {"keys": ["email"], "order_by": "id desc"},
        "SELECT DISTINCT ON (email) * FROM 'in.csv' ORDER BY id DESC",
    ),
    "dedupe-whole": ({}, "SELECT DISTINCT * FROM 'in.csv'"),
    "sql-sum": ({"query": SUMS.format("main")}, SUMS.format("'in.csv'")),
    "sql-sort": ({"query": "FROM main ORDER BY updated"}, "FROM 'in.csv' ORDER BY updated"),
    "explode": (
        {"field": "lines"},
        "SELECT id, note, unnest(lines, recursive := true) FROM 'in.jsonl'",
    ),
}
TAP = """#!/bin/sh
echo '{"type":"SCHEMA","stream":"orders","schema":{"type":"object"},"key_properties":["id"]}'
exec cat messages
"""


def into_parquet(track, steps, floor, expected):
    target, found = partial(track.target, "parquet"), partial(track.found, "parquet")
    return case(lambda _: [*steps, PARQUET], lambda _: floor, target, found, expected)


def transforming(name, track):
    (options, query), rows = TRANSFORMS[name], track.rows(ROWS)
    steps = [CSV | {"name": "main"}, {"transform": name.partition("-")[0], **options}]
    put(orders(rows, "csv"))
    if "side" in query:
        steps.insert(0, SIDE)
        duckdb("COPY (SELECT email, count(*) AS n FROM 'in.csv' GROUP BY 1) TO 'side.csv'")
    if name == "explode":
        steps[0] = {"read": "json", "path": "in.jsonl"}
        lines = "[{sku: 's' || n, qty: n, price: n / 4} FOR n IN range(id % 6)] AS lines"
        duckdb(
            f"COPY (SELECT id, note, {lines} FROM 'in.csv' WHERE id < {rows // 2}) TO 'in.jsonl'"
        )
    (expected,) = literal_eval(duckdb(CHECK.format(f"({query})")))
    floor = duckdb_command(f"COPY ({query}) TO '{PARQUET['path']}'")
    return into_parquet(track, steps, floor, expected)


def _packed_rows(suffix, track):
    return track.rows(ROWS // 10 if suffix in ("bz2", "xz") else ROWS)


def unpacking(suffix, track):
    put(orders(rows := _packed_rows(suffix, track), "csv"))
    measure(job(CSV, {"write": "csv", "path": (path := f"packed.csv.{suffix}")}))
    floor = bare("unpack", path, PARQUET["path"])
    return into_parquet(track, [CSV | {"path": path}], floor, totals(rows))


def packing(suffix, track):
    def found(path):
        measure(bare("unpack", path, PARQUET["path"]))
        return track.found("parquet", path)

    put(orders(rows := _packed_rows(suffix, track), "csv"))
    return case(
        lambda path: [CSV, {"write": "csv", "path": path}],
        lambda path: bare("pack", path),
        partial(track.target, f"csv.{suffix}"),
        found,
        totals(rows),
    )


def _bucket(track):
    """The endpoint of a distant S3, a step's options for it, and a client nearby."""
    near = track.once("s3", lambda: f"http://127.0.0.1:{track.keep(serving(S3))}")
    return track.far(near), {"storage": {"endpoint": track.far(near), **S3.credentials}}, S3(near)


def from_s3(files, track):
    (endpoint, storage, client), prefix = _bucket(track), uuid.uuid4().hex
    fill_inbox(rows := track.rows(ROWS), min(files, rows))
    for path in Path("inbox").iterdir():
        client.put(f"{prefix}/{path.name}", path.read_bytes())
    reader = {"read": "csv", "path": f"s3://lake/{prefix}/*.csv", **storage}
    return into_parquet(track, [reader], bare("s3", "get", endpoint, prefix), totals(rows))


def to_s3(kind, track):
    (endpoint, storage, client), rows = _bucket(track), track.rows(ROWS)
    nights = inputs(orders(rows, "csv"), orders(rows, "csv", rows))

    def writer(prefix):
        url, catalog = f"s3://lake/{prefix}", {"uri": modes.ICEBERG["uri"]}
        return {
            "put": {"write": "parquet", "path": f"{url}/orders.parquet"},
            "days": {"write": "parquet", "path": url, "partition_by": ["day"]},
            "delta": {"write": "delta", "path": url, "mode": "append"},
            "iceberg": {"write": "iceberg", "table": "shop.t", "mode": "append"}
            | {"catalog": catalog | {"warehouse": url}},
        }[kind] | storage

    def new_prefix():
        track.target(kind)
        return uuid.uuid4().hex

    def found(prefix):
        for number, key in enumerate(k for k in client.keys(prefix) if k.endswith(".parquet")):
            with open(f"out/{number}.parquet", "wb") as file:
                client.get(key, file)
        return track.found("parquet", prefix)

    nights = nights if (is_lake := kind in ("delta", "iceberg")) else nights[:1]
    floor = partial(bare, "s3", "commit" if is_lake else kind, endpoint)
    expected = totals(rows * len(nights))
    return case(lambda prefix: [CSV, writer(prefix)], floor, new_prefix, found, expected, nights)


def tapping(track):
    with open(orders(rows := track.rows(ROWS), "jsonl")) as lines, open("messages", "w") as file:
        file.writelines(f'{{"type":"RECORD","stream":"orders","record":{n[:-1]}}}\n' for n in lines)
    Path("tap").write_text(TAP)
    os.chmod("tap", 0o755)
    reader = {"read": "singer", "tap": "./tap", "catalog_flag": "none", "streams": ["orders"]}
    return into_parquet(track, [reader], bare("singer", PARQUET["path"]), totals(rows))


def analyzing(track):
    put(orders(rows := track.rows(ROWS), "csv"))
    summary = "COPY (SELECT max(count) AS rows, list(COLUMNS(*)) FROM (SUMMARIZE 'in.csv')) TO '{}'"
    return Race(
        {
            "levada": lambda path: [
                "sh",
                "-c",
                f'exec "$0" analyze in.csv --json > {path}',
                LEVADA,
            ],
            "floor": lambda path: duckdb_command(summary.format(path)),
        },
        lambda _: track.target("json"),
        lambda path: json.loads(Path(path).read_text())["rows"],
        rows,
    )


def workflow(track):
    """A task for each of 100 files."""
    fill_inbox(rows := track.rows(ROWS // 3), files := track.rows(100))
    steps = [CSV | {"path": "inbox/${item}.csv"}, PARQUET | {"path": "out/${item}.parquet"}]
    Path("task.json").write_text(json.dumps({"steps": steps}))
    task = {"run": "task.json", "for_each": [f"{n:04}" for n in range(files)]}
    Path("flow.json").write_text(json.dumps({"workflow": [task]}))
    return Race(
        {"levada": lambda _: [LEVADA, "run", "flow.json"], "floor": lambda _: bare("each_file")},
        lambda _: track.target("parquet"),
        partial(track.found, "parquet"),
        totals(rows),
    )


KEYED = ("upsert", "mirror", "history")
MODES = {
    "postgresql": ("append", "replace", "replace_by", *KEYED),
    "sqlite": KEYED,
    "duckdb": KEYED,
    "mariadb": KEYED,
}
LAKE_MODES = {
    "delta": ("append", "replace_by", "upsert", "mirror"),
    "iceberg": ("append", "upsert", "mirror"),
    "parquet": ("append", "replace_by"),
}
CASES = {
    **{f"transform:{name}": partial(transforming, name) for name in TRANSFORMS},
    **{f"{k}:{m}": partial(modes.in_database, k, m, False) for k in MODES for m in MODES[k]},
    **{f"{k}:{m}": partial(modes.in_lake, k, m) for k in LAKE_MODES for m in LAKE_MODES[k]},
    **{f"{kind}:read": partial(modes.from_lake, kind, "read") for kind in LAKE_MODES},
    "parquet:read-some": partial(modes.from_lake, "parquet", "read-some"),
    "incremental:append-first": partial(modes.by_cursor, "append", True),
    "incremental:append": partial(modes.by_cursor, "append", False),
    "incremental:upsert": partial(modes.by_cursor, "upsert", False),
    "incremental:files-first": partial(modes.by_file, True),
    "incremental:files": partial(modes.by_file, False),
    "api:mirror-first": partial(modes.to_api, True),
    "api:mirror": partial(modes.to_api, False),
    **{f"unpack:{suffix}": partial(unpacking, suffix) for suffix in ("gz", "zst", "bz2", "xz")},
    **{f"pack:{suffix}": partial(packing, suffix) for suffix in ("gz", "zst", "bz2", "xz")},
    "singer": tapping,
    "analyze": analyzing,
    "workflow": workflow,
    **{f"far:postgresql:{m}": partial(modes.in_database, "postgresql", m, True) for m in KEYED},
    "far:postgresql:capture": modes.capturing,
    "far:postgresql:unchanged": partial(far.unchanged, "postgresql"),
    "far:mariadb:unchanged": partial(far.unchanged, "mariadb"),
    "far:mariadb:tables": partial(far.tables, "mariadb", None),
    "far:mariadb:csv": partial(far.one_file, "mariadb", None),
    "far:s3:get": partial(from_s3, 1),
    "far:s3:get-100": partial(from_s3, 100),
    **{f"far:s3:{kind}": partial(to_s3, kind) for kind in ("put", "days", "delta", "iceberg")},
}


def main():
    arguments = parser_of(__doc__, CASES, runs=1).parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print_header("Path", "Levada", "API", "Floor", "Ratio", "CPU s", "Peak MB", "Round trips")
    for name, result in results("paths", CASES, arguments, is_sampled=False):
        (seconds, cpu, peak), floor = result.levada, {"floor", "near"} & set(result.others)
        beside = ["", ""]
        for other in floor:
            beside = [result.seconds(other), f"{seconds / result.others[other]:.1f}"]
        costs = f"{cpu:.2f}", f"{peak:.0f}", result.round_trips or ""
        print_row(name, f"{seconds:.2f}", result.seconds("api"), *beside, *costs)


if __name__ == "__main__":
    main()
