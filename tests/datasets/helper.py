"""Loads into a data set, and what Levada, DuckDB and Arrow then read."""

import json
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from tests.files.helper import move, save


def source(records):
    """CSV text, an Arrow table or a list of objects."""
    if isinstance(records, pa.Table):
        pq.write_table(records, "in.parquet")
        return {"read": "parquet", "path": "in.parquet"}
    if isinstance(records, str):
        return {"read": "csv", "path": save("in.csv", records)}
    return {
        "read": "json",
        "path": save("in.jsonl", "".join(json.dumps(r) + "\n" for r in records)),
    }


def write(records, by=(), path="lake/", writer="parquet", rejects=0, **options):
    target = {"write": writer, "path": path, "partition_by": list(by), **options}
    return move(source(records), target, errors={"max_rejects": rejects})


def read(path="lake", reader="parquet", **options):
    target = {"write": "parquet", "path": "back.parquet"}
    move({"read": reader, "path": path, **options}, target, name="back")
    return pq.read_table("back.parquet")


def bag(table, names=None):
    names = names or table.column_names
    return Counter(zip(*(table[name].to_pylist() for name in names), strict=True))


def files(folder="lake", extension="parquet"):
    return sorted(Path(folder).rglob(f"*.{extension}"))


def folders(folder="lake", extension="parquet"):
    return sorted(path.parent.relative_to(folder).as_posix() for path in files(folder, extension))


def by_duckdb(folder="lake", more=""):
    with duckdb.connect(config={"threads": 1}) as db:
        query = f"FROM read_parquet('{folder}/**/*.parquet'{more})"
        return db.sql(query).to_arrow_table()


def agreed(names, folder="lake"):
    """The rows, which all three readers must give alike."""
    ours = read(folder)
    keys = [part.partition("=")[0] for part in folders(folder)[0].split("/") if "=" in part]
    hive = ds.partitioning(pa.schema(map(ours.schema.field, keys)), flavor="hive")
    texts = ", ".join(f"'{key}': VARCHAR" for key in keys if ours[key].type == pa.string())
    rows = bag(ours, names)
    assert rows == bag(by_duckdb(folder, f", hive_types={{{texts}}}" if texts else ""), names)
    assert rows == bag(ds.dataset(folder, partitioning=hive).to_table(), names)
    return rows


def types(name, folder="lake"):
    return {pq.read_schema(path).field(name).type for path in files(folder)}


def tree(folder="lake"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
