"""Tables in a bucket."""

import io
import os

import pyarrow as pa
import pytest

import levada_engine
from tests.lakes.rest_catalog import behind_rest
from tests.lakes.test_delta import delete_by_vector
from tests.lakes.test_nights import before_commit, feed
from tests.storage.servers import S3

UPSERT = {"mode": "upsert", "keys": ["id"]}


@pytest.fixture
def bucket(server):
    port, bare = server("s3")
    folder = os.urandom(4).hex()
    return bare, folder, S3.credentials | {"endpoint": f"http://127.0.0.1:{port}"}


def test_delta(delta, bucket):
    bare, folder, storage = bucket
    settings = {"delta.enableDeletionVectors": "true", "delta.checkpointInterval": "3"}
    delta.create(
        pa.table({"id": [7, 8], "v": ["x/y"] * 2}), configuration=settings, partition_by="v"
    )
    delete_by_vector(delta, [0])
    for path in filter(os.path.isfile, delta.folder.rglob("*")):
        bare.put(f"{folder}/{path.relative_to(delta.folder)}", io.BytesIO(path.read_bytes()))
    delta.options = {"path": f"s3://lake/{folder}", "storage": storage}
    with before_commit(lambda: delta.load([{"id": 9, "v": "b"}], mode="append")):
        delta.load(feed(1), mode="append")
    assert f"{folder}/_delta_log/{3:020}.checkpoint.parquet" in bare.keys(folder)
    assert delta.load(feed(2), mode="append").written == 1
    levada_engine.write([{"id": 8, "v": "z"}], delta.options["path"], storage=storage, **UPSERT)

    from deltalake import DeltaTable

    keys = {"access_key_id": storage["access_key"], "secret_access_key": storage["secret_key"]}
    keys |= {"endpoint": storage["endpoint"], "region": storage["region"], "allow_http": "true"}
    theirs = pa.table(DeltaTable(delta.options["path"], storage_options=keys).scan())
    ours = levada_engine.read(delta.options["path"], storage=storage).read_all()
    for table in (theirs, ours):
        assert sorted(zip(*table.to_pydict().values(), strict=True)) == [
            (0, "a"),
            (1, "a"),
            (8, "z"),
            (9, "b"),
        ]


def test_iceberg_with_the_credentials_that_its_catalog_hands_out(iceberg, bucket):
    _, folder, storage = bucket
    names = {"endpoint": "endpoint", "region": "region"}
    names |= {"access-key-id": "access_key", "secret-access-key": "secret_key"}
    access = {f"s3.{name}": storage[option] for name, option in names.items()}
    iceberg.properties |= access | {"warehouse": f"s3://lake/{folder}"}
    iceberg.load(feed(1), mode="append")
    with behind_rest(iceberg) as rest:
        rest.config = access
        iceberg.load("id,v\n0,z\n5,z\n", mode="upsert", keys=["id"])
        expected = {"id": [0, 5], "v": ["z", "z"]}
        assert iceberg.read().to_pydict() == iceberg.library().to_pydict() == expected
        rest.config = {"s3.endpoint": storage["endpoint"]}
        with pytest.raises(levada_engine.RunFailed, match="no S3 credentials"):
            iceberg.load(feed(2), mode="append")
        rest.credentials = [{"prefix": f"s3://lake/{folder}/shop/new/", "config": access}]
        assert iceberg.load("id\n1\n", table="shop.new").written == 1
