"""Delta tables that other engines have made or changed."""

import datetime as dt
import json
import struct
import zlib
from base64 import b85encode
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap64

import levada_engine
from levada.errors import JobError, LevadaError
from levada.registry import registry
from levada_delta.version import _FROM_Z85
from tests.lakes.test_modes import reasons


def actions(delta, kind):
    lines = (line for f in sorted(delta.folder.glob("_delta_log/*.json")) for line in f.open())
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(delta, *new):
    path = delta.folder / f"_delta_log/{delta.commits():020}.json"
    path.write_text("".join(json.dumps(action) + "\n" for action in new))


def delete_by_vector(delta, rows):
    """As Spark does it, after the protocol's "Deletion Vector Format"."""
    add, name = actions(delta, "add")[-1], uuid4()
    content = struct.pack("<i", 1681511377) + BitMap64(rows).serialize()
    checked = struct.pack(">i", len(content)) + content + struct.pack(">I", zlib.crc32(content))
    (delta.folder / "ab").mkdir(exist_ok=True)
    (delta.folder / f"ab/deletion_vector_{name}.bin").write_bytes(b"\1" + checked)
    text = b85encode(name.bytes).decode().translate({v: k for k, v in _FROM_Z85.items()})
    vector = {"storageType": "u", "pathOrInlineDv": f"ab{text}", "offset": 1}
    vector |= {"sizeInBytes": len(content), "cardinality": len(rows)}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit(delta, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def test_renamed_columns_and_deleted_rows(delta):
    settings = {"delta.columnMapping.mode": "name", "delta.enableDeletionVectors": "true"}
    table = pa.table({"id": [1, 2, 3], "s": [{"x": 1}] * 3, "p": ["a b"] * 3})
    delta.create(table, configuration=settings, partition_by=["p"])
    (metadata,) = actions(delta, "metaData")
    renamed = metadata["schemaString"].replace('"x"', '"y"').replace('"name":"id"', '"name":"k"')
    commit(delta, {"metaData": metadata | {"schemaString": renamed}})
    delete_by_vector(delta, [1])
    rows = [{"k": k, "s": {"y": 1}, "p": "a b"} for k in (1, 3)]
    assert delta.read().to_pylist() == rows
    moment = dt.datetime(2026, 1, 1)
    delta.load(pa.table({"k": [3], "at": [moment]}), mode="upsert", keys=["k"])
    expected = [rows[0] | {"at": None}, rows[1] | {"at": moment}]
    assert delta.read().to_pylist() == delta.library().to_pylist() == expected


def test_paths_are_removed_as_the_log_spells_them(delta):
    delta.create(pa.table({"id": [1]}))
    for number, path in enumerate(["n%C3%A9%20a%253A.parquet", "né+=b.parquet"], 2):
        file = delta.folder / ("né a%3A.parquet" if number == 2 else path)
        pq.write_table(pa.table({"id": [number]}), file)
        add = {"path": path, "size": file.stat().st_size, "partitionValues": {}}
        commit(delta, {"add": add | {"modificationTime": 1, "dataChange": True}})
    assert sorted(delta.read()["id"].to_pylist()) == [1, 2, 3]
    delta.load("id\n4\n", mode="replace")
    paths = [{each["path"] for each in actions(delta, kind)} for kind in ("remove", "add")]
    assert paths[0] < paths[1] and delta.pairs() == [(4,)]


def test_constraints_and_partitions_that_would_be_null_are_rejects(delta):
    delta.create(pa.table({"n": [1], "p": ["a"]}), partition_by=["p"])
    delta.table().alter.add_constraint({"positive": "n > 0"})
    delta.load('n,p\n-1,a\n2,""\n3,__HIVE_DEFAULT_PARTITION__\n4,\n', mode="append", rejects=3)
    assert "positive (n > 0)" in reasons()[0] and "would be read as null" in reasons()[1]
    assert delta.pairs() == [(1, "a"), (4, None)]
    assert "positive" in delta.failure("p\nb\n", mode="upsert", keys=["p"])
    delta.load('n,p\n1,""\n', mode="mirror", keys=["n"], rejects=1)
    assert delta.pairs() == [(1, "a")]


def test_a_column_that_a_record_lacks_gets_its_default(delta):
    def column(name, arrow, default):
        return pa.field(name, arrow, metadata={"CURRENT_DEFAULT": default})

    fields = [("id", pa.int64()), column("s", pa.string(), "'new'"), column("n", pa.int64(), "1+1")]
    delta.create(pa.table({"id": [1], "s": ["old"], "n": [0]}, pa.schema(fields)))
    assert "1+1" in delta.failure("id\n2\n", mode="append")
    delta.load("id,n\n2,0\n", mode="append")
    records = [{"id": 1, "n": 5}, {"id": 3, "n": 5}, {"id": 4, "s": None, "n": 5}]
    delta.load(records, mode="upsert", keys=["id"])
    assert delta.pairs() == [(1, "old", 5), (2, "new", 0), (3, "new", 5), (4, None, 5)]


def test_the_change_feed_has_only_the_rows_that_changed(delta):
    delta.create(
        pa.table({"id": [1, 2, 3], "v": [*"abc"]}),
        configuration={"delta.enableChangeDataFeed": "true"},
    )
    delta.load("id,v\n1,a\n2,x\n4,d\n", mode="mirror", keys=["id"])
    delta.load("id,v\n5,d\n", mode="replace", replace_by=["v"])
    feed = pa.table(delta.table().load_cdf(1)).select(["_commit_version", "id", "_change_type"])
    assert sorted(tuple(row.values()) for row in feed.to_pylist()) == [
        (1, 2, "update_postimage"),
        (1, 2, "update_preimage"),
        (1, 3, "delete"),
        (1, 4, "insert"),
        (2, 4, "delete"),
        (2, 5, "insert"),
    ]


def test_what_it_cannot_honour_stops_it(delta):
    delta.create(pa.table({"id": [1]}), configuration={"delta.appendOnly": "true"})
    assert "appendOnly" in delta.failure("id\n2\n", mode="replace")
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7}
    commit(delta, {"protocol": protocol | {"writerFeatures": ["rowTracking", "domainMetadata"]}})
    assert "uses rowTracking" in delta.failure("id\n2\n", mode="append")
    assert delta.pairs() == [(1,)] and not delta.data_files()
    unknown = {"minReaderVersion": 3, "readerFeatures": ["x"], "writerFeatures": ["x"]}
    commit(delta, {"protocol": protocol | unknown})
    with pytest.raises(LevadaError, match="Delta table"):
        delta.read()


def test_statistics_skip_no_file_that_has_a_row(delta):
    at = dt.datetime(2026, 1, 1, 0, 0, 0, 999, dt.UTC)
    row = {"n": 2**53 + 1, "at": at, "text": "é", "long": "z" * 99, "x": 0.5, "day": at.date()}
    delta.load(pa.Table.from_pylist([row]))
    for name, value in row.items():
        found = delta.table().to_pyarrow_dataset().to_table(filter=pa.compute.field(name) == value)
        assert len(found) == 1, name
    assert not delta.table().file_uris(file_pruning_predicate="n < 5")


def test_it_writes_checkpoints(delta):
    delta.create(pa.table({"id": [0]}), configuration={"delta.checkpointInterval": "2"})
    for number in (1, 2, 3):
        delta.load(f"id\n{number}\n", mode="append")
    for old in sorted(delta.folder.glob("_delta_log/*.json"))[:2]:
        old.unlink()
    assert delta.pairs() == [(0,), (1,), (2,), (3,)]


def test_in_commit_timestamps_never_go_back(delta):
    delta.create(pa.table({"id": [0]}))
    (metadata,), ahead = actions(delta, "metaData"), 2**42
    protocol = {
        "minReaderVersion": 1,
        "minWriterVersion": 7,
        "writerFeatures": ["inCommitTimestamp"],
    }
    metadata["configuration"] = {"delta.enableInCommitTimestamps": "true"}
    commit(
        delta,
        {"commitInfo": {"inCommitTimestamp": ahead}},
        {"protocol": protocol},
        {"metaData": metadata},
    )
    delta.load("id\n1\n", mode="append")
    assert actions(delta, "commitInfo")[-1]["inCommitTimestamp"] == ahead + 1


def test_a_folder_with_other_files_is_refused(delta):
    delta.folder.mkdir()
    (delta.folder / "part-0.parquet").touch()
    assert "has other files" in delta.failure("id\n1\n", mode="append")


def test_copy_knows_a_delta_folder_of_any_name(levada, monkeypatch):
    Path("in.csv").write_text("id\n1\n")
    folder = "né 5%20#[x].parquet"
    levada("copy", "in.csv", folder, "--to", "delta", anew=True)
    levada_engine.write([{"id": 2}], folder, mode="append")
    assert levada("copy", folder, "-").stdout.split() == ['{"id":1}', '{"id":2}']
    monkeypatch.delitem(registry().entries, ("reader", "delta"))
    with pytest.raises(JobError, match=r"Install `levada\[delta\]`"):
        levada_engine.read(folder)


def test_an_added_column_takes_no_values_from_one_of_a_like_name(delta):
    delta.create(pa.table({"n": ["x"]}))
    delta.create(pa.table({"n": ["y"], " n": ["z"]}), mode="append", schema_mode="merge")
    assert set(delta.read().column(1).to_pylist()) == {None, "z"}


def test_an_upsert_that_only_inserts_is_no_blind_append(delta):
    """Spark would let a merge of the same key commit beside it."""
    delta.load("id\n1\n", mode="append")
    delta.load("id\n2\n", mode="upsert", keys=["id"])
    assert [each["isBlindAppend"] for each in delta.table().history()] == [False, True]
