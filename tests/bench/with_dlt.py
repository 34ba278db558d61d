"""One workload in dlt's fastest documented set-up, in its own venv: SOURCE TARGET [FLAG]."""

import os
import sys

import dlt

source, target, *flags = sys.argv[1:]


def arrow_batches():
    if source.endswith(".xlsx"):
        import pandas

        yield pandas.read_excel(source, engine="calamine")
        return
    import pyarrow.csv

    yield from pyarrow.csv.open_csv(source, pyarrow.csv.ReadOptions(block_size=16 << 20))


def json_lines():
    from dlt.common import json

    with open(source, "rb") as file:
        while lines := file.readlines(4 << 20):
            yield [json.loadb(line) for line in lines]


def pages():
    from dlt.sources.helpers.rest_client import RESTClient, paginators

    paginator = paginators.PageNumberPaginator(base_page=1, total_path=None)
    if source.endswith("cursor"):
        paginator = paginators.JSONResponseCursorPaginator(cursor_path="next")
    yield from RESTClient(source, paginator=paginator, data_selector="data").paginate("")


def posting():
    import requests

    session = requests.Session()

    @dlt.destination(batch_size=250, loader_file_format="parquet")
    def sink(items, table):
        body = dlt.common.json.dumpb(items.to_pylist())
        session.post(target, body, headers={"Content-Type": "application/json"}).raise_for_status()

    return sink


if source.startswith(("postgresql", "mysql")):
    from dlt.sources.sql_database import sql_database, sql_table

    url = source.replace("postgresql:", "postgresql+psycopg2:").replace("mysql:", "mysql+pymysql:")
    if "all" in flags:
        data = sql_database(url, backend="pyarrow").parallelize()
    else:
        data = sql_table(url, "orders", backend="connectorx", backend_kwargs={"conn": source})
else:
    rows = (
        pages if source.startswith("http") else json_lines if "jsonl" in source else arrow_batches
    )
    data = dlt.resource(rows, name="orders")

file_format = "parquet"
if target.startswith("postgresql"):
    destination = dlt.destinations.postgres(target)
    file_format = "csv" if source.startswith("http") or "jsonl" in source else "parquet"
elif target.startswith(("sqlite", "mysql")):
    destination = dlt.destinations.sqlalchemy(target.replace("mysql:", "mysql+pymysql:"))
elif target.startswith("http"):
    destination = posting()
elif target in ("delta", "iceberg"):
    destination = dlt.destinations.filesystem(os.path.abspath("out"))
    data.apply_hints(table_format=target)
else:
    folder, name = os.path.split(os.path.abspath(target))
    destination = dlt.destinations.filesystem(folder, layout="{table_name}.{ext}")
    file_format = name.rpartition(".")[2]

dataset = {"postg": "public", "sqlit": "main", "mysql": target.rpartition("/")[2]}.get(
    target[:5], "dlt"
)
pipeline = dlt.pipeline("bench", "dlt-work", destination=destination, dataset_name=dataset)
merge = {"write_disposition": "merge", "primary_key": "id"} if "upsert" in flags else {}
pipeline.run(data, loader_file_format=file_format, **merge)
