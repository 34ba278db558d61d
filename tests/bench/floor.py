"""The shortest script for a workload on Levada's libraries: SOURCE TARGET [upsert].

It has no checks, retries or atomic commit, and so shows what is left to gain.
"""

import glob
import sys

import pyarrow as pa
import pyarrow.csv

source, target, *upsert = sys.argv[1:]


def flat(table):
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def read(source):
    if "*" in source:
        return pa.concat_tables(map(read, sorted(glob.glob(source))))
    if source.endswith(".csv"):
        skipping = pa.csv.ParseOptions(invalid_row_handler=lambda row: "skip")
        return pa.csv.read_csv(source, parse_options=skipping if "dirty" in source else None)
    if source.endswith(".parquet"):
        from pyarrow import parquet

        return parquet.ParquetFile(source).read()
    if source.endswith(".json"):
        import msgspec

        with open(source, "rb") as file:
            return flat(pa.Table.from_pylist(msgspec.json.decode(file.read())))
    if source.endswith(".jsonl"):
        from pyarrow import json

        return flat(json.read_json(source))
    if source.startswith("sqlite"):
        import sqlite3

        rows = sqlite3.connect(source.removeprefix("sqlite:///")).execute("SELECT * FROM orders")
        return pa.table(list(zip(*rows, strict=True)), [each[0] for each in rows.description])
    if source.endswith(".xlsx"):
        from python_calamine import CalamineWorkbook

        names, *rows = CalamineWorkbook.from_path(source).get_sheet_by_index(0).to_python()
        columns = dict(zip(names, zip(*rows, strict=True), strict=True))
        return pa.table(columns | {"updated": list(map(str, columns["updated"]))})
    if source.startswith("postgresql"):
        from adbc_driver_postgresql import dbapi

        cursor = dbapi.connect(source).cursor()
        cursor.execute("SELECT * FROM orders")
        table = cursor.fetch_arrow_table()
        return table.set_column(5, "price", table["price"].cast(pa.string()))
    return flat(pa.Table.from_pylist(list(fetch())))


def fetch():
    from concurrent.futures import ThreadPoolExecutor

    import httpx
    import msgspec

    client = httpx.Client()

    def get(**query):
        return msgspec.json.decode(client.get(source, params=query).content)

    if source.endswith("numbered"):
        for page in ThreadPoolExecutor(8).map(lambda n: get(page=n), range(1, 202)):
            yield from page["data"]
        return
    page = {"next": "c0"}
    while page["next"]:
        page = get(cursor=page["next"])
        yield from page["data"]


def to_postgresql(table):
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(target) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("staged" if upsert else "orders", table, temporary=bool(upsert))
        if upsert:
            changes = ", ".join(f"{name} = excluded.{name}" for name in table.column_names[1:])
            merge = f"ON CONFLICT (id) DO UPDATE SET {changes}"
            cursor.execute(f"INSERT INTO orders SELECT * FROM staged {merge}")
        connection.commit()


def is_odd(kind):
    return pa.types.is_temporal(kind) or pa.types.is_decimal(kind)


def to_sqlite(table):
    import sqlite3

    with sqlite3.connect(target.removeprefix("sqlite:///")) as db:
        db.execute(f"CREATE TABLE orders {tuple(table.column_names)}")
        insert = f"INSERT INTO orders VALUES ({','.join('?' * table.num_columns)})"
        for batch in table.to_batches(50_000):
            plain = (c.cast("string") if is_odd(c.type) else c for c in batch.columns)
            db.executemany(insert, zip(*(column.to_pylist() for column in plain), strict=True))


def to_mysql(table):
    from urllib.parse import urlsplit

    import pymysql

    from tests.bench.data import COLUMNS

    url = urlsplit(target)
    table = table.set_column(6, "paid", table["paid"].cast("int8"))
    pa.csv.write_csv(table, "floor.csv", pa.csv.WriteOptions(include_header=False))
    login = {"user": url.username, "password": url.password, "database": url.path[1:]}
    db = pymysql.connect(
        host=url.hostname, port=url.port, local_infile=True, ssl_disabled=True, **login
    )
    db.query(f"CREATE TABLE orders ({COLUMNS.replace('timestamp', 'datetime')})")
    db.query(
        "LOAD DATA LOCAL INFILE 'floor.csv' INTO TABLE orders"
        " FIELDS TERMINATED BY ',' ENCLOSED BY '\"'"
    )
    db.commit()


def to_rest(table):
    from concurrent.futures import ThreadPoolExecutor

    import httpx
    import msgspec

    client = httpx.Client()
    bodies = (
        msgspec.json.encode(batch.to_pylist()) for batch in table.combine_chunks().to_batches(250)
    )
    list(ThreadPoolExecutor(8).map(lambda body: client.post(target, content=body), bodies))


def to_file(table):
    if target.endswith(".csv"):
        pa.csv.write_csv(table, target)
    elif target.endswith(".jsonl"):
        import msgspec

        with open(target, "wb") as file:
            for batch in table.to_batches(20_000):
                file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))
    elif target.endswith(".xlsx"):
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in [table.column_names, *zip(*table.to_pydict().values(), strict=True)]:
            sheet.append(row)
        book.save(target)
    else:
        from pyarrow import parquet

        parquet.write_table(table, target)


writers = {"postgresql": to_postgresql, "sqlite": to_sqlite, "mysql": to_mysql, "http": to_rest}
writers.get(target.partition(":")[0], to_file)(read(source))
