"""The floors of paths.py: FUNCTION ARGUMENT...

Each is the shortest script on Levada's libraries, with no checks, retries or atomic commit.
"""
# ruff: noqa: RET503

import os
import sys

NAMES = "id, customer, email, city, qty, price, paid, day, updated, note"
OLD, NEW = (", ".join(f"{alias}.{name}" for name in NAMES.split(", ")) for alias in ("orders", "s"))
SAME = f"s.id = orders.id AND ({OLD}) IS NOT DISTINCT FROM ({NEW})"
INSERT = f"INSERT INTO orders ({NAMES}) SELECT * FROM s"
ON_CONFLICT = ", ".join(f"{name} = excluded.{name}" for name in NAMES.split(", ")[1:])
ON_DUPLICATE = ", ".join(f"{name} = s.{name}" for name in NAMES.split(", ")[1:])
AFTER_STAGING = {
    "replace_by": ["DELETE FROM orders WHERE day IN (SELECT day FROM s)", INSERT],
    "upsert": [f"{INSERT} WHERE true ON CONFLICT (id) DO UPDATE SET {ON_CONFLICT}"],
    "mirror": [
        f"DELETE FROM orders WHERE NOT EXISTS (SELECT 1 FROM s WHERE {SAME})",
        f"{INSERT} WHERE NOT EXISTS (SELECT 1 FROM orders WHERE s.id = orders.id)",
    ],
    "history": [
        "UPDATE orders SET _valid_to = '2026-01-01' "
        f"WHERE _valid_to IS NULL AND NOT EXISTS (SELECT 1 FROM s WHERE {SAME})",
        f"{INSERT} WHERE id NOT IN (SELECT id FROM orders WHERE _valid_to IS NULL)",
    ],
}


def _csv(source):
    import pyarrow.csv

    return pyarrow.csv.read_csv(source)


def _parquet(table, target):
    import pyarrow.parquet

    pyarrow.parquet.write_table(table, target)


def _connected(url):
    """A cursor, and a function that loads in.csv into a table."""
    if url.startswith("postgresql"):
        import psycopg

        def load(table):
            statement = f"COPY {table} FROM STDIN (FORMAT csv, HEADER)"
            with cursor.copy(statement) as copy, open("in.csv", "rb") as file:
                while chunk := file.read(1 << 20):
                    copy.write(chunk)

        return (cursor := psycopg.connect(url, autocommit=True).cursor()), load
    if url.startswith("sqlite"):
        import sqlite3

        def load(table):
            for batch in _csv("in.csv").to_batches():
                plain = (c.cast("string") if "[" in str(c.type) else c for c in batch.columns)
                rows = zip(*(column.to_pylist() for column in plain), strict=True)
                db.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * 10)})", rows)

        return (db := sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)), load
    if url.startswith("mysql"):
        from urllib.parse import urlsplit

        import pymysql

        at = urlsplit(url)
        login = {"user": at.username, "password": at.password, "database": at.path[1:]}
        db = pymysql.connect(host=at.hostname, port=at.port, local_infile=True, **login).cursor()
        statement = f"""LOAD DATA LOCAL INFILE 'in.csv' INTO TABLE {{}} FIELDS TERMINATED BY ','
            ENCLOSED BY '"' IGNORE 1 LINES ({NAMES.replace("paid", "@p")}) SET paid = @p = 'true'"""
        return db, lambda table: db.execute(statement.format(table))
    import duckdb

    return (db := duckdb.connect(url)), lambda table: db.execute(f"COPY {table} FROM 'in.csv'")


def sql(url, mode, columns):
    db, load = _connected(url)
    key = (
        ", _valid_to date" if mode == "history" else ", PRIMARY KEY (id)" * (mode in AFTER_STAGING)
    )
    db.execute("BEGIN")
    db.execute(f"CREATE TABLE IF NOT EXISTS orders ({columns}{key * (mode != 'replace_by')})")
    if mode == "replace":
        db.execute("DELETE FROM orders")
    if mode in AFTER_STAGING:
        is_scanned = url.startswith(("sqlite", "mysql"))  # These have no hash join.
        db.execute(f"CREATE TEMPORARY TABLE s ({columns}{', PRIMARY KEY (id)' * is_scanned})")
    load("s" if mode in AFTER_STAGING else "orders")
    for statement in AFTER_STAGING.get(mode, ()):
        if url.startswith("mysql"):
            statement = statement.replace("IS NOT DISTINCT FROM", "<=>").replace(
                f"ON CONFLICT (id) DO UPDATE SET {ON_CONFLICT}",
                f"ON DUPLICATE KEY UPDATE {ON_DUPLICATE}",
            )
        if url.startswith("postgresql"):  # It hashes NOT IN only within work_mem.
            statement = statement.replace("id NOT IN (SELECT id", "NOT EXISTS (SELECT 1").replace(
                "IS NULL)", "IS NULL AND id = s.id)"
            )
        db.execute(statement)
    db.execute("COMMIT")


def newer(source, target, columns):
    """The rows past the target's highest id, from one PostgreSQL database to another."""
    import psycopg

    with psycopg.connect(source) as old, psycopg.connect(target) as new:
        new.execute(f"CREATE TABLE IF NOT EXISTS orders ({columns}, PRIMARY KEY (id))")
        (last,) = new.execute("SELECT coalesce(max(id), -1) FROM orders").fetchone()
        query = f"COPY (SELECT * FROM orders WHERE id > {last}) TO STDOUT (FORMAT binary)"
        into = "COPY orders FROM STDIN (FORMAT binary)"
        with old.cursor().copy(query) as rows, new.cursor().copy(into) as copy:
            for row in rows:
                copy.write(row)


def new_files(folder):
    import pyarrow as pa

    names = [name for name in os.listdir("inbox") if not os.path.exists(f"{folder}/{name}.done")]
    os.makedirs(folder, exist_ok=True)
    _parquet(pa.concat_tables(_csv(f"inbox/{n}") for n in names), f"{folder}/{names[0]}.parquet")
    for name in names:
        os.close(os.open(f"{folder}/{name}.done", os.O_CREAT))


def _merged(old, new, mode):
    import pyarrow as pa
    import pyarrow.compute as pc

    if mode not in ("upsert", "replace_by"):
        return new
    key, old = "id" if mode == "upsert" else "day", old()
    return pa.concat_tables(
        [old.filter(pc.invert(pc.is_in(old[key], new[key]))), new.cast(old.schema)]
    )


def delta(mode):
    import pyarrow as pa
    from deltalake import DeltaTable, write_deltalake

    def held():
        table = DeltaTable("out/t")
        return pa.table(table.scan()).cast(pa.schema(table.schema().to_arrow()))

    if mode == "read":
        return _parquet(held(), "out/read/orders.parquet")
    new = _merged(held, _csv("in.csv"), os.path.exists("out/t") and mode)
    write_deltalake("out/t", new, mode="append" if mode == "append" else "overwrite")


def iceberg(mode):
    from pyiceberg.catalog.sql import SqlCatalog

    place = {"uri": "sqlite:///out/catalog.db", "warehouse": os.path.abspath("out/warehouse")}
    catalog = SqlCatalog("default", **place)
    if mode == "read":
        return _parquet(catalog.load_table("shop.t").scan().to_arrow(), "out/read/orders.parquet")
    new = _csv("in.csv")
    if not catalog.table_exists("shop.t"):
        catalog.create_namespace("shop")
        return catalog.create_table("shop.t", new.schema).append(new)
    table = catalog.load_table("shop.t")
    (table.append if mode == "append" else table.overwrite)(
        _merged(table.scan().to_arrow, new, mode)
    )


def data_set(mode):
    import pyarrow as pa
    from pyarrow import dataset

    if mode.startswith("read"):
        where = dataset.field("day") < "2026-02-01" if mode == "read-some" else None
        found = dataset.dataset("out/t", partitioning="hive").to_table(filter=where)
        return _parquet(found, "out/read/orders.parquet")
    dataset.write_dataset(
        (new := _csv("in.csv")).take(pa.compute.sort_indices(new["day"])),
        "out/t",
        format="parquet",
        partitioning=["day"],
        partitioning_flavor="hive",
        basename_template=f"{os.getpid()}-{{i}}.parquet",
        existing_data_behavior="overwrite_or_ignore" if mode == "append" else "delete_matching",
    )


def _opened(path, mode):
    import lzma

    import pyarrow as pa

    if path.endswith(".xz"):
        return lzma.open(path, mode)
    return pa.input_stream(path) if mode == "rb" else pa.output_stream(path)


def unpack(source, target):
    _parquet(_csv(_opened(source, "rb")), target)


def pack(target):
    import pyarrow.csv

    with _opened(target, "wb") as file:
        pyarrow.csv.write_csv(_csv("in.csv"), file)


def s3(action, endpoint, prefix):
    """`put` uploads one Parquet file, `commit` also a log entry, and `days` a file a day."""
    import io
    from concurrent.futures import ThreadPoolExecutor

    import boto3
    import pyarrow as pa
    import pyarrow.compute as pc

    keys = {"aws_access_key_id": "dummy-id", "aws_secret_access_key": "dummy-secret"}
    sdk, pool = (
        boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys),
        ThreadPoolExecutor(8),
    )

    def get(found):
        return _csv(pa.py_buffer(sdk.get_object(Bucket="lake", Key=found["Key"])["Body"].read()))

    def put(name, table):
        _parquet(table, body := io.BytesIO())
        sdk.put_object(Bucket="lake", Key=f"{prefix}/{name}.parquet", Body=body.getvalue())

    if action == "get":
        found = sdk.list_objects_v2(Bucket="lake", Prefix=prefix)["Contents"]
        return _parquet(pa.concat_tables(pool.map(get, found)), "out/orders.parquet")
    table = _csv("in.csv")
    if action == "days":
        days = pc.unique(table["day"])
        return list(pool.map(lambda day: put(day, table.filter(pc.equal(table["day"], day))), days))
    put(os.getpid(), table)
    if action == "commit":
        sdk.list_objects_v2(Bucket="lake", Prefix=f"{prefix}/log")
        sdk.put_object(Bucket="lake", Key=f"{prefix}/log/{os.getpid()}", Body=b"{}")


def singer(target):
    import subprocess

    import msgspec
    import pyarrow as pa

    messages = msgspec.json.Decoder().decode_lines(subprocess.check_output(["./tap"]))
    records = [message["record"] for message in messages if message["type"] == "RECORD"]
    _parquet(pa.Table.from_struct_array(pa.array(records)).flatten().flatten(), target)


def api_mirror(url):
    """What was sent is kept in a Parquet file."""
    from functools import reduce

    import httpx
    import msgspec
    import pyarrow.compute as pc
    import pyarrow.parquet

    due = [(new := _csv("in.csv"), 250)]
    if os.path.exists("out/sent.parquet"):
        old = pyarrow.parquet.read_table("out/sent.parquet").cast(new.schema)
        gone = old.select(["id"]).join(new.select(["id"]), "id", join_type="left anti")
        pairs = new.join(old, "id", right_suffix="_old")
        unequal = (pc.not_equal(pairs[n], pairs[f"{n}_old"]) for n in new.column_names[1:])
        due = [(gone, 1), (pairs.filter(reduce(pc.or_kleene, unequal)).select(range(10)), 250)]
    with httpx.Client() as client:
        for batch in (b for table, size in due for b in table.combine_chunks().to_batches(size)):
            client.post(url, content=msgspec.json.encode(batch.to_pylist()))
    _parquet(new, "out/sent.parquet")


def each_file():
    for name in os.listdir("inbox"):
        _parquet(_csv(f"inbox/{name}"), f"out/{name}.parquet")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
